"""Race our decoding against torch's nn.Transformer and CTranslate2, on one run's weights."""

import argparse
import tempfile
from importlib.metadata import version
from typing import Any

import numpy as np

import minitransformer as mt
from minitransformer.cli import allocator
from minitransformer.data import text
from minitransformer.data.batches import Sentences, fill
from minitransformer.data.scores import exact_matches
from minitransformer.inference.translator import Search, search_tokens
from minitransformer.support import workers
from minitransformer.support.tokens import END, PAD, START, UNKNOWN

from . import race
from .trainers import as_the_command

Ids = list[list[int]]


class Ours:
    def __init__(self, run: str, ids: Ids) -> None:
        self.modes = as_the_command(1)
        self.model, self.ids = mt.load(run).model, ids

    def decode(self, beam: int) -> Ids:
        found = search_tokens(self.model, self.ids, Search(beam=beam), None)
        return [best.tokens for (best,) in found]


class Torch:
    """Greedy, with no cache. It has our batches, and finished sentences leave them."""

    def __init__(self, run: str, ids: Ids) -> None:
        import torch

        from .torch_model import TorchTransformer

        allocator.keep_freed_memory()
        torch.set_grad_enabled(False)
        ours, self.torch, self.sentences = mt.load(run).model, torch, Sentences(ids)
        self.model = TorchTransformer(ours.config).load(ours.state_dict()).eval()

    def decode(self, beam: int) -> Ids:
        torch, lengths = self.torch, self.sentences.lengths
        outputs: Ids = [[] for _ in lengths]
        for rows in fill(np.argsort(lengths, kind="stable"), lengths, Search.batch_tokens):
            src = torch.from_numpy(self.sentences.padded(rows))
            memory, tgt = self.model.encode(src), torch.full((len(rows), 1), START)
            while len(rows):
                logits = self.model.generator(self.model.decode(tgt, memory, src, False)[:, -1])
                tgt = torch.cat([tgt, logits[:, END:].argmax(-1, keepdim=True) + END], 1)
                done = (tgt[:, -1] == END).numpy() | (tgt.shape[1] > 2 * lengths[rows] + 10)
                for row, tokens in zip(rows[done], tgt[done, 1:].tolist(), strict=True):
                    outputs[row] = [token for token in tokens if token != END]
                if done.any():
                    rows, src, memory, tgt = rows[~done], src[~done], memory[~done], tgt[~done]
        return outputs


class CTranslate2:
    """In float32. `parallel` gives each core a batch of its own; otherwise they share each."""

    def __init__(self, run: str, ids: Ids, parallel: bool, batch_tokens: int) -> None:
        import ctranslate2

        allocator.keep_freed_memory()
        cores, self.batch_tokens = workers.usable_cores(), batch_tokens
        threads = (cores, 1) if parallel else (1, cores)
        with tempfile.TemporaryDirectory() as folder:
            convert(mt.load(run).model, folder)
            self.translator = ctranslate2.Translator(
                folder, compute_type="float32", inter_threads=threads[0], intra_threads=threads[1]
            )
        self.sources = [[str(i) for i in (*sentence, END)] for sentence in ids]

    def decode(self, beam: int) -> Ids:
        results = self.translator.translate_batch(
            self.sources,
            beam_size=beam,
            max_batch_size=self.batch_tokens // beam,
            batch_type="tokens",
            max_decoding_length=2 * max(map(len, self.sources)) + 10,
        )
        # It has one length limit for all sentences, where we have one for each.
        pairs = zip(results, self.sources, strict=True)
        return [list(map(int, r.hypotheses[0][: 2 * len(source) + 10])) for r, source in pairs]


def convert(model: mt.Transformer, folder: str) -> None:
    """Write our weights as a CTranslate2 model, whose tokens are our ids as text."""
    from ctranslate2 import specs

    c, state = model.config, model.state_dict()
    if c.window is not None or c.positions != "sinusoidal" or c.activation != "relu":
        raise SystemExit("this benchmark needs a model with ReLU, sinusoids and no window")
    spec = specs.TransformerSpec.from_config(
        (c.encoder_layers, c.decoder_layers), c.heads, pre_norm=c.norm_first
    )

    def linear(to: Any, name: str, rows: slice = slice(None)) -> None:
        to.weight, to.bias = state[name + "weight"][rows], state[name + "bias"][rows]

    def norm(to: Any, name: str) -> None:
        to.gamma, to.beta = state[name + ".weight"], state[name + ".bias"]

    for side, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        stack.position_encodings.encodings = mt.nn.sinusoidal_positions(2048, c.d_model)
        if c.norm_first:
            norm(stack.layer_norm, f"{side}.norm")
        for i, layer in enumerate(stack.layer):
            at = f"{side}.layers.{i}."
            linear(layer.self_attention.linear[0], at + "self_attn.in_proj_")
            linear(layer.self_attention.linear[1], at + "self_attn.out_proj.")
            norm(layer.self_attention.layer_norm, at + "norm1")
            linear(layer.ffn.linear_0, at + "linear1.")
            linear(layer.ffn.linear_1, at + "linear2.")
            norm(layer.ffn.layer_norm, at + ("norm2" if side == "encoder" else "norm3"))
            if side == "decoder":
                linear(layer.attention.linear[0], at + "multihead_attn.in_proj_", slice(c.d_model))
                linear(
                    layer.attention.linear[1],
                    at + "multihead_attn.in_proj_",
                    slice(c.d_model, None),
                )
                linear(layer.attention.linear[2], at + "multihead_attn.out_proj.")
                norm(layer.attention.layer_norm, at + "norm2")
    spec.encoder.embeddings[0].weight = state["src_embedding.weight"]
    spec.decoder.embeddings.weight = state["tgt_embedding.weight"]
    spec.decoder.projection.weight = state["generator.weight"]

    vocabulary = [str(i) for i in range(PAD, c.vocab_size)]
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    spec.config.bos_token = spec.config.decoder_start_token = str(START)
    spec.config.eos_token, spec.config.unk_token = str(END), str(UNKNOWN)
    spec.validate()
    spec.optimize()
    spec.save(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--input", required=True, help="sentences to translate")
    parser.add_argument("--beam", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    lines = [text.clean(line) for line in text.read_lines(args.input)]
    ids = mt.load(args.run).tokenizer.encode([line for line in lines if line])
    contenders = {
        "ours": (Ours,),
        "torch, no cache": (Torch,),
        "CTranslate2, a batch a core": (CTranslate2, True, 2048),
        "CTranslate2, cores sharing a batch": (CTranslate2, False, 4096),
    }
    print(f"{race.machine()}, torch {version('torch')}, CTranslate2 {version('ctranslate2')}\n")

    with race.processes() as running:
        for name, (build, *options) in contenders.items():
            running[name] = race.Process(build, args.run, ids, *options)
        for beam in args.beam:
            names = [name for name in running if beam == 1 or "torch" not in name]
            outputs = {name: running[name].call("decode", beam)[0] for name in names}  # a warm-up
            seconds: dict[str, list[float]] = {name: [] for name in names}
            for turn in range(args.rounds):
                for name in names[:: 1 if turn % 2 else -1]:
                    seconds[name].append(running[name].call("decode", beam)[1])
            rows = [
                [
                    name,
                    f"{len(ids) / np.median(took):,.0f}",
                    race.spread([a / b for a, b in zip(took, seconds["ours"], strict=True)]),
                    f"{exact_matches(outputs[name], outputs['ours'])} of {len(ids)}",
                ]
                for name, took in seconds.items()
            ]
            header = [f"Beam {beam}", "Sentences/s", "Our speed over it", "Outputs equal to ours"]
            print(race.table(header, rows) + "\n", flush=True)


if __name__ == "__main__":
    main()
