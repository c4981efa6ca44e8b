"""The model imitates right answers. DPO then moves it, from a frozen copy, to those we prefer."""

import copy

import numpy as np

import minitransformer as mt
from minitransformer import optim
from minitransformer.nn import functional as F

DIGITS = 5
STEPS = 2000

# The task is to sort some digits. Both directions are right, but we prefer the rising one.
prompts = np.random.default_rng(0).permutation(list(np.ndindex(*[10] * DIGITS)))
held_out, train = prompts[:200], prompts[200:]


def examples(prompts):
    """Each prompt with the answer that we prefer, and with the other."""
    rising = np.sort(prompts)
    return np.hstack([prompts, rising]), np.hstack([prompts, rising[:, ::-1]])


def batch(step):
    return examples(np.random.default_rng(step).choice(train, 32))


def log_p(model, rows):
    """Of each row's answer."""
    logits = model(rows[:, :-1])[:, DIGITS - 1 :]
    return -F.cross_entropy(logits, rows[:, DIGITS:], reduction="none").sum(axis=1)


def imitation(model, pair):
    return -log_p(model, np.vstack(pair)).mean() / DIGITS


def margins(model, pair):
    """How much more than the reference the model favours the answer that we prefer."""
    chosen, rejected = (log_p(model, rows) - log_p(reference, rows) for rows in pair)
    return chosen - rejected


def dpo(model, pair):
    return F.softplus(-0.5 * margins(model, pair)).mean()


def shares(model):
    """Of the held-out prompts, those that the model sorts, and those that it sorts upwards."""
    answers = np.array(mt.generate(model, held_out, DIGITS, temperature=0))
    up, down = ((answers == rows[:, DIGITS:]).all(axis=1) for rows in examples(held_out))
    return (up | down).mean(), up.mean()


mt.manual_seed(0)
shape = {"vocab_size": 10, "decoder_layers": 2, "d_model": 64, "d_ff": 128}
model = mt.LanguageModel(mt.Config.preset("gpt", **shape))
untrained = shares(model)
adam = optim.AdamW(model.parameters(), lambda step: optim.cosine_rate(step, 0.003, 20, STEPS))
mt.train(model, batch, imitation, "runs/answers", STEPS, adam)
taught = shares(model)

reference = copy.deepcopy(model).requires_grad_(False)
mt.train(model, batch, dpo, "runs/dpo", 30, optim.AdamW(model.parameters(), 1e-4))
aligned, margin = shares(model), margins(model, examples(held_out)).mean().item()
for name, (right, rising) in {"untrained": untrained, "taught": taught, "DPO": aligned}.items():
    print(f"{name}: {right:.0%} sorted, {rising:.0%} upwards")
print(f"held-out margin 0 to {margin:.2f}")
