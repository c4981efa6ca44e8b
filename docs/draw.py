"""Redraw docs/pictures and the notebook's outputs: python -m docs.draw (two minutes on 2 cores)."""

import tempfile
from pathlib import Path

import numpy as np

import minitransformer as mt
from minitransformer import cli, explain
from minitransformer.explain import figures
from minitransformer.runs.folder import Folder

from . import browser, notebook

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
    """Every box has a fixed place, so that no arrow crosses a label."""
    shapes, left, right = [], 150, 480

    def text(x: int, y: int, words: str, anchor: str = "middle") -> None:
        shapes.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>')

    def arrow(path: str, colour: str = "#333") -> None:
        style = f'fill="none" stroke="{colour}" stroke-width="1.5" marker-end="url(#tip)"'
        shapes.append(f'<path d="{path}" {style}/>')

    def box(x: int, y: int, words: str, fill: str = "#f3f4f6", up_to: int = 0) -> None:
        style = f'width="190" height="30" rx="6" fill="{fill}" stroke="#333"'
        shapes.append(f'<rect x="{x - 95}" y="{y - 15}" {style}/>')
        text(x, y + 5, words)
        if up_to:
            arrow(f"M{x} {y - 15}V{up_to + 15}")

    def stack(x: int, title: str, sublayers: list[str], up_to: int) -> None:
        top = 530 - 120 * len(sublayers)
        frame = f'width="280" height="{535 - top}" rx="8" fill="none" stroke="#888"'
        shapes.append(f'<rect x="{x - 125}" y="{top}" {frame} stroke-dasharray="5 4"/>')
        text(x + 150, top - 8, title, "end")
        for i, name in enumerate(sublayers):
            y = 485 - 120 * i
            box(x, y, name, "#fef3c7", y - 50)
            box(x, y - 50, "add, and LayerNorm", up_to=y - 120 if y - 120 > top else up_to)
            arrow(f"M{x} {y + 35}H{x + 125}V{y - 50}H{x + 95}", "#2563eb")

    for x, words in ((left, "Ein Hund rennt"), (right, "start A dog")):
        box(x, 630, words, "#dbeafe", 570)
        box(x, 570, "embedding + position", up_to=485)
    stack(left, "encoder layer × N", ["self-attention", "feed-forward"], 225)
    decoder = ["causal self-attention", "attention to the memory", "feed-forward"]
    stack(right, "decoder layer × N", decoder, 105)
    box(left, 225, "the memory", "#dbeafe")
    arrow(f"M{left + 95} 225H330V365H{right - 95}")
    text(290, 217, "keys, values")
    box(right, 105, "generator, then softmax", up_to=45)
    box(right, 45, "A dog runs", "#dbeafe")
    arrow("M30 45H70", "#2563eb")
    text(80, 50, "residual connection", "start")
    (PICTURES / "architecture.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="660" height="660" viewBox="0 0 660 660" '
        'font-family="Helvetica, Arial, sans-serif" font-size="14">\n'
        '<marker id="tip" markerWidth="6" markerHeight="6" refX="6" refY="3" orient="auto">'
        '<path d="M0 0L6 3L0 6Z" fill="#333"/></marker>\n'
        '<rect width="660" height="660" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n",
        "utf-8",
    )


def steps() -> None:
    """The error of a central difference, for x³ at 1.1."""
    figure, ((axis,),) = figures.grid(1, 1, 6, 3.3)
    sizes = np.logspace(-14, -0.5, 300)
    for number in (np.float32, np.float64):
        above, below = number(1.1 + sizes), number(1.1 - sizes)
        estimates = (above * above * above - below * below * below) / (2 * sizes)
        axis.loglog(sizes, abs(estimates / (3 * 1.1**2) - 1), label=number.__name__)
    axis.set(xlabel="step ε", ylabel="relative error", ylim=(1e-13, 10))
    axis.grid(alpha=0.3)
    axis.legend()
    figures.save(figure, str(PICTURES / "steps.png"))


def attention(scratch: Path) -> None:
    for name, flag in (("copy", ""), ("reverse", "--reverse")):
        command(f"copy --device cpu {flag} --out", scratch / name)
        picture = PICTURES / f"attention-{name}.png"
        command("plot attention --device cpu --text 31415926", scratch / name, "--out", picture)


def explorer(scratch: Path) -> None:
    command("explore --out", page := scratch / "example.html")
    with browser.chromium() as chromium:
        tab = chromium.new_page(viewport={"width": 1160, "height": 750})
        tab.goto(page.as_uri())
        tab.locator(".box", has_text="scores").click()
        tab.screenshot(path=PICTURES / "explorer.png")


def norms(scratch: Path) -> None:
    """Six layers on the copy task, at a low and at a high peak rate."""
    shape = "--encoder-layers 6 --decoder-layers 6 --d-model 32 --d-ff 64 --batch-sentences 32"
    figure, (axes,) = figures.grid(1, 2, 9, 3.2, sharey=True)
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
    figures.save(figure, str(PICTURES / "norms.png"))


if __name__ == "__main__":
    graphs()
    architecture()
    steps()
    for diagram in ("positions", "masks", "schedule", "smoothing"):
        command(f"plot {diagram} --out", PICTURES / f"{diagram}.png")
    with tempfile.TemporaryDirectory() as folder:
        attention(Path(folder))
        explorer(Path(folder))
        norms(Path(folder))
    notebook.save_outputs()
