"""Redraw every picture in docs/pictures: python -m docs.draw (two minutes on 2 cores)."""

import tempfile
from pathlib import Path

import numpy as np

import minitransformer as mt
from minitransformer import cli, explain
from minitransformer.explain import plots
from minitransformer.runs.folder import Folder

PICTURES = Path(__file__).with_name("pictures")


def command(line: str, *more: object) -> None:
    if status := cli.main([*line.split(), *map(str, more)]):
        raise SystemExit(status)


def graphs() -> None:
    a, b = mt.tensor(2.0, requires_grad=True), mt.tensor(3.0, requires_grad=True)
    c = a * b
    loss = c * c + a
    explain.graph(loss, {"a": a, "b": b, "c": c, "loss": loss}).save(PICTURES / "graph.svg")
    mt.manual_seed(0)
    model = mt.Transformer(mt.Config(vocab_size=14, encoder_layers=2, decoder_layers=2)).eval()
    src, tgt = np.full((2, 7), 5), np.full((2, 6), 5)
    drawing = explain.model_graph(
        model, src, tgt, loss=lambda z: mt.nn.functional.label_smoothed_kl(z, tgt)
    )
    drawing.save(PICTURES / "model.svg")


def architecture() -> None:
    import graphviz

    def stack(name: str, title: str, *boxes: str) -> str:
        nodes = [f'{name}{i} [label="{box}" fillcolor="#fef3c7"]' for i, box in enumerate(boxes)]
        chain = " -> ".join(f"{name}{i}" for i in range(len(boxes)))
        return (
            f'subgraph cluster_{name} {{ label="{title}" labeljust=l {"; ".join(nodes)}; {chain} }}'
        )

    each = r"\n+ its input, and LayerNorm"
    network, own = f"feed-forward{each}", f"self-attention{each}"
    decoder = f"causal {own}", f"attention to the memory{each}", network
    source = f"""digraph {{ rankdir=BT; ranksep=0.3; fontname=Helvetica; style=dashed
        node [shape=box style="rounded,filled" fillcolor="#f3f4f6" fontname=Helvetica]
        src [label="Ein Hund rennt" fillcolor="#dbeafe"]
        tgt [label="start A dog" fillcolor="#dbeafe"]
        out [label="A dog runs" fillcolor="#dbeafe"]
        a, b [label="embedding + position"]
        generator [label="generator, then softmax"]
        {stack("e", "encoder layer × N", own, network)}
        {stack("d", "decoder layer × N", *decoder)}
        src -> a -> e0; e1 -> memory; tgt -> b -> d0; d2 -> generator -> out
        memory -> d1 [label=" keys, values " fontname=Helvetica constraint=false] }}"""
    (PICTURES / "architecture.svg").write_bytes(graphviz.Source(source).pipe(format="svg"))


def attention(scratch: Path) -> None:
    for name, flag in (("copy", ""), ("reverse", "--reverse")):
        command(f"copy --device cpu {flag} --out", scratch / name)
        picture = PICTURES / f"attention-{name}.png"
        command("plot attention --device cpu --text 31415926", scratch / name, "--out", picture)


def norms(scratch: Path) -> None:
    """Six layers on the copy task, at a low and at a high peak rate."""
    shape = "--encoder-layers 6 --decoder-layers 6 --d-model 32 --d-ff 64 --batch-sentences 32"
    figure, (axes,) = plots.grid(1, 2, 9, 3.2, sharey=True)
    for axis, peak in zip(axes, (0.002, 0.01), strict=True):
        factor = peak * (32 * 100) ** 0.5
        for label, flag in (("pre-norm", "--norm-first"), ("post-norm", "--no-norm-first")):
            out = scratch / f"{label}-{peak}"
            line = f"copy --device cpu --steps 300 --workers 1 {shape} {flag} --warmup 100"
            command(f"{line} --lr-factor {factor} --out", out)
            metrics = Folder(out).read_metrics()
            axis.plot([x["step"] for x in metrics], [x["loss"] for x in metrics], label=label)
        axis.set(title=f"peak rate {peak}, after 100 steps", xlabel="step", ylim=(0, 3))
        axis.grid(alpha=0.3)
    axes[0].set_ylabel("training loss")
    axes[0].legend()
    plots.save(figure, str(PICTURES / "norms.png"))


if __name__ == "__main__":
    graphs()
    architecture()
    for diagram in ("positions", "masks", "schedule", "smoothing"):
        command(f"plot {diagram} --out", PICTURES / f"{diagram}.png")
    with tempfile.TemporaryDirectory() as folder:
        attention(Path(folder))
        norms(Path(folder))
