"""An induction head continues a text that it has seen. Hooks find such heads, and ablate them."""

import numpy as np

import minitransformer as mt

MODEL = "hf:distilbert/distilgpt2"
LENGTH = 30
HEADS = 4

model = mt.load(MODEL).model.requires_grad_(False)
patterns = [layer.self_attn.pattern for layer in model.layers]

# Random tokens, said twice. Only a model that looks back can predict the second half.
once = np.random.default_rng(0).integers(model.config.vocab_size, size=(8, LENGTH))
ids = np.hstack([once, once])
repeats = np.broadcast_to(np.arange(2 * LENGTH) > LENGTH, ids.shape)

# An induction head looks at the token that followed this token the last time.
scores, queries = [], np.arange(LENGTH, 2 * LENGTH)


def measure(module, inputs, weights):
    scores.append(weights.numpy()[:, :, queries, queries - LENGTH + 1].mean(axis=(0, 2)))


hooks = [pattern.register_forward_hook(measure) for pattern in patterns]
model(ids)
for hook in hooks:
    hook.remove()
ranked = sorted(np.ndindex(np.shape(scores)), key=lambda head: -scores[head[0]][head[1]])


def loss_without(heads):
    hooks = []
    for layer, head in heads:
        keep = (np.arange(model.config.heads) != head)[:, None, None]
        hooks.append(patterns[layer].register_forward_hook(lambda _, x, out, keep=keep: out * keep))
    loss = model.loss(ids[:, :-1], ids[:, 1:], counted=repeats[:, 1:]).item()
    for hook in hooks:
        hook.remove()
    return loss


whole, ablated, control = map(loss_without, ([], ranked[:HEADS], ranked[-HEADS:]))
print("induction heads, as (layer, head):", ranked[:HEADS])
print(f"loss {whole:.2f}; without those {ablated:.2f}; without {HEADS} others {control:.2f}")
