"""The step of docs/recipes/lora.py in a plain Python loop, and the same in torch."""

from typing import Any

import numpy as np

import minitransformer as mt
from minitransformer import nn
from minitransformer.training.step import take_step

from . import race

RANK = 8
IDS = np.random.default_rng(0).integers(0, 50257, (4, 64))


def with_lora(lib: Any, base: Any, inputs: int, outputs: int) -> Any:
    class LoRA(lib.Module):
        def __init__(self) -> None:
            super().__init__()
            self.base = base
            self.down, self.up = lib.Linear(inputs, RANK, False), lib.Linear(RANK, outputs, False)
            self.up.weight.data[...] = 0

        def forward(self, x: Any) -> Any:
            return self.base(x) + self.up(self.down(x))

    return LoRA()


class Ours:
    """With the allocator as it is in a user's script."""

    def __init__(self, name: str) -> None:
        self.model = model = mt.load(f"hf:{name}").model.requires_grad_(False)
        d, wide = model.config.d_model, model.config.d_ff
        for layer in model.layers:
            layer.linear1 = with_lora(nn, layer.linear1, d, wide)
            layer.linear2 = with_lora(nn, layer.linear2, wide, d)
        self.adam = mt.optim.AdamW(model.train().parameters(), 1e-3)

    def loss(self, model: Any, rows: np.ndarray) -> Any:
        return model.loss(rows[:, :-1], rows[:, 1:])

    def loss_without_dropout(self) -> float:
        with nn.module.evaluating(self.model.modules()):
            return float(self.loss(self.model, IDS))

    def train(self, steps: int) -> None:
        for _ in range(steps):
            take_step(self.model, self.adam, self.loss, IDS)

    def memory(self) -> float:
        return race.peak_megabytes()


class Torch:
    def __init__(self, name: str) -> None:
        import torch

        from .language import theirs

        self.torch, self.model = torch, theirs(name).requires_grad_(False)
        for mlp in (block.mlp for block in self.model.transformer.h):
            mlp.c_fc = with_lora(torch.nn, mlp.c_fc, *mlp.c_fc.weight.shape)
            mlp.c_proj = with_lora(torch.nn, mlp.c_proj, *mlp.c_proj.weight.shape)
        trained = [x for x in self.model.parameters() if x.requires_grad]
        self.adam = torch.optim.AdamW(trained, 1e-3, fused=True)

    def loss(self) -> Any:
        ids = self.torch.from_numpy(IDS)
        logits = self.model(ids[:, :-1], use_cache=False).logits.flatten(0, 1)
        return self.torch.nn.functional.cross_entropy(logits, ids[:, 1:].flatten())

    def loss_without_dropout(self) -> float:
        self.model.eval()
        with self.torch.no_grad():
            return float(self.loss())

    def train(self, steps: int) -> None:
        self.model.train()
        for _ in range(steps):
            self.loss().backward()
            self.adam.step()
            self.adam.zero_grad()

    def memory(self) -> float:
        return race.peak_megabytes()
