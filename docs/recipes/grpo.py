"""GRPO samples several answers, and makes the better ones likelier. It sees no right answer."""

import numpy as np

import minitransformer as mt
from minitransformer.nn import functional as F

DIGITS = 3
STEPS = 1200
SAMPLES = 8

mt.manual_seed(0)
shape = {"vocab_size": 10, "decoder_layers": 2, "d_model": 64, "d_ff": 128, "tie": "none"}
model = mt.LanguageModel(mt.Config.preset("gpt", **shape))
prompts = np.random.default_rng(0).permutation(list(np.ndindex(*[10] * DIGITS)))
held_out, train = prompts[: len(prompts) // 5], prompts[len(prompts) // 5 :]


def play(prompts, seed):
    """Sample answers. The reward is the share of digits that are right in the reversed prompt."""
    answers = np.array(mt.generate(model, prompts, DIGITS, seed=seed, samples=SAMPLES))
    prompts = prompts.repeat(SAMPLES, axis=0)
    rewards = (answers == prompts[:, ::-1]).mean(axis=1)
    return np.hstack([prompts, answers]), rewards.reshape(-1, SAMPLES)


def batch(step):
    """An answer's advantage is how much it beats the other answers to its prompt."""
    rows, rewards = play(np.random.default_rng(step).choice(train, 16), step)
    better = rewards - rewards.mean(axis=1, keepdims=True)
    return rows, (better / (rewards.std(axis=1, keepdims=True) + 1e-4)).reshape(-1, 1)


def loss(model, batch):
    """Each batch is used once, so GRPO's ratio is 1, and there is nothing to clip."""
    rows, advantages = batch
    logits = model(rows[:, :-1])[:, DIGITS - 1 :]
    return (F.cross_entropy(logits, rows[:, DIGITS:], reduction="none") * advantages).mean()


def validate(model):
    reward = play(held_out, 0)[1].mean()
    return {"loss": 1 - reward, "reward": reward}


first = validate(model)["reward"]
mt.train(model, batch, loss, "runs/grpo", STEPS, validate=validate)
last = validate(model)["reward"]
print(f"held-out reward {first:.2f} to {last:.2f}")
