"""LoRA trains a correction beside each frozen matrix. Adding the two gives a usual model."""

from pathlib import Path

import numpy as np
import torch
import transformers

import minitransformer as mt
from minitransformer import nn

MODEL = "hf:distilbert/distilgpt2"
STEPS = 40
LENGTH = 64


class LoRA(nn.Module):
    """A frozen layer, plus a correction of low rank that starts at zero."""

    def __init__(self, base, rank=8):
        outputs, inputs = base.weight.shape
        self.base = base
        self.down, self.up = nn.Linear(inputs, rank, False), nn.Linear(rank, outputs, False)
        self.up.weight.data[...] = 0

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))

    def merged(self):
        self.base.weight.data += self.up.weight.data @ self.down.weight.data
        return self.base


gpt = mt.load(MODEL)
model = gpt.model.requires_grad_(False)  # and in evaluation mode, as any loaded model is
before = [(x, x.numpy().copy()) for x in model.parameters()]
mt.manual_seed(0)
for layer in model.layers:
    layer.linear1, layer.linear2 = LoRA(layer.linear1), LoRA(layer.linear2)

ids = np.array(gpt.tokenizer.encode(Path("shakespeare.txt").read_text("utf-8")[:200_000]))
windows = ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)
train, valid = windows[:-16], windows[-16:]


def batch(step):
    return np.random.default_rng(step).choice(train, 4)


def loss(model, rows):
    return model.loss(rows[:, :-1], rows[:, 1:])


def validate(model):
    return {"loss": loss(model, valid).item()}


first = validate(model)["loss"]
history = mt.train(model.train(), batch, loss, "runs/lora", STEPS, validate=validate)
last = history[-1]["valid_loss"]
changed = sum(not np.array_equal(x.numpy(), was) for x, was in before)

ours = model.eval()(valid[:1]).numpy()
for layer in model.layers:
    layer.linear1, layer.linear2 = layer.linear1.merged(), layer.linear2.merged()
gpt.export("merged")
theirs = transformers.AutoModelForCausalLM.from_pretrained("merged")(torch.tensor(valid[:1]))
gap = np.abs(ours - theirs.logits.detach().numpy()).max()
print(f"validation loss {first:.2f} to {last:.2f}; {changed} frozen weights changed; gap {gap:.0e}")
