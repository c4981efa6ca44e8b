"""Project gpt, against the same model in plain NumPy."""

from typing import Any

import numpy as np

from ..attention import weights_of
from ..layers import log_probabilities, normalised
from ..tools import checks, expect, expect_true, normal, trying
from .english import english, windows

Weights = dict[str, np.ndarray]

# vocab_size, context, d_model, heads and layers
SIZES = (7, 5, 4, 1, 1), (7, 6, 12, 3, 2), (30, 40, 8, 4, 11)
# Weights of 0 turn parts of the model off, so that a wrong value points at one that is left.
ONLY_V = np.repeat([0, 0, 1], SIZES[1][2])
PARTS: list[tuple[dict[str, Any], str, str]] = [
    ({"out": 0, "down": 0}, "blocks add nothing", "check the positions, and the last norm's ε"),
    ({"out": 0}, "attention adds nothing", "add down(gelu_tanh(up(norm2(x)))), with that GELU"),
    ({"down": 0, "qkv": ONLY_V}, "q and k are 0", "v is the last third of qkv(norm1(x))"),
    ({"down": 0}, "blocks only attend", "q comes before k, and scores are divided by √(d / heads)"),
    ({"qkv": 1000}, "scores are huge", "only −∞, or a boolean mask, can hide a key"),
]


def some_weights(vocab_size: int, context: int, d: int, _: int, layers: int, **by: Any) -> Weights:
    """`by` multiplies the weights of the layers that it names."""
    block = {"norm1": (d,), "qkv": (3 * d, d), "out": (d, d), "norm2": (d,)}
    block |= {"up": (4 * d, d), "down": (d, 4 * d)}
    shapes = {f"blocks.{i}.{name}": shape for i in range(layers) for name, shape in block.items()}
    shapes |= {"norm": (d,), "tokens": (vocab_size, d), "positions": (context, d)}
    rng, weights = np.random.default_rng(d), {}
    for name, shape in shapes.items():
        is_norm, is_table = len(shape) == 1, name in ("tokens", "positions")
        # Small tables, so that the first norm's ε shows.
        spread = 0.3 if is_norm else 0.02 if is_table else 1.5 / shape[1] ** 0.5
        weights[f"{name}.weight"] = rng.normal(is_norm, spread, shape)
        if not is_table:
            weights[f"{name}.bias"] = rng.normal(0, 0.3, shape[0])
    weights["norm.weight"] *= 25  # and yet logits that differ
    weights = {name: (x.T * by.get(name.split(".")[-2], 1)).T for name, x in weights.items()}
    return {name: x.astype(np.float32) for name, x in weights.items()}


def reference(weights: Weights, heads: int, ids: Any, cache: Any = None) -> tuple[Any, list[Any]]:
    """The logits, and each block's keys and values. `cache` holds those of earlier tokens."""

    def layer(name: str, x: np.ndarray) -> np.ndarray:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return normalised(x, weight, bias, 1e-5) if "norm" in name else x @ weight.T + bias

    past, kept = cache[0][0].shape[1] if cache else 0, []
    places = past + np.arange(np.shape(ids)[-1])
    x = weights["tokens.weight"][ids] + weights["positions.weight"][places] * np.float64(1)
    for i in range(len(weights) // 12):
        thirds = np.split(layer(f"blocks.{i}.qkv", layer(f"blocks.{i}.norm1", x)), 3, -1)
        q, k, v = (np.stack(np.split(third, heads, -1), -3) for third in thirds)
        if cache:
            k, v = (np.concatenate(pair, -2) for pair in zip(cache[i], (k, v), strict=True))
        kept.append((k, v))
        attended = weights_of(q, k, after=0, offset=past) @ v
        x = x + layer(f"blocks.{i}.out", attended.swapaxes(-2, -3).reshape(x.shape))
        h = layer(f"blocks.{i}.up", layer(f"blocks.{i}.norm2", x))
        h = h / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3)))
        x = x + layer(f"blocks.{i}.down", h)
    return layer("norm", x) @ weights["tokens.weight"].T, kept


def made(mt: Any, gpt: Any, sizes: tuple[int, ...], **factors: Any) -> tuple[Any, Weights]:
    trying(f"GPT{sizes}")
    model, weights = gpt.GPT(*sizes), some_weights(*sizes, **factors)
    expect_true(isinstance(model, mt.nn.Module), "it must be a subclass of nn.Module")
    count = sum(x.size for x in model.parameters() if x.requires_grad)
    hint = "it has the table's weights and no others, each a Parameter; the last layer is tied"
    expect(f"the size of GPT{sizes}", count, sum(x.size for x in weights.values()), hint)
    trying(f"GPT{sizes}.load(weights)")
    model.load(given := {name: x.copy() for name, x in weights.items()})
    shares = (np.may_share_memory(x.data, y) for x in model.parameters() for y in given.values())
    expect_true(not any(shares), "it must copy the arrays, or training would change the caller's")
    return model.astype(np.float64), weights


def logits_of(model: Any, sizes: tuple[int, ...], ids: np.ndarray) -> Any:
    what = trying(f"the logits of GPT{sizes}, for ids of shape {ids.shape}")
    logits = model(given := ids.copy())
    expect_true(getattr(logits, "requires_grad", False), "they must be a Tensor with a gradient")
    expect(f"the shape of {what}", logits.shape, (*ids.shape, sizes[0]), "give every position's")
    expect_true((given == ids).all(), "it changed `ids`")
    return logits


@checks("gpt", "GPT")
def is_causal(mt: Any, gpt: Any) -> None:
    (model, _), ids = made(mt, gpt, SIZES[1]), np.arange(12).reshape(2, 6) % 7
    before = logits_of(model, SIZES[1], ids).numpy()
    for place in range(5, 0, -1):
        ids[0, place] += 1
        after, what = logits_of(model, SIZES[1], ids).numpy(), f"when row 0's token {place} changes"
        hint = "each position may attend only to itself and to those before it"
        expect(f"earlier logits {what}", after[0, :place], before[0, :place], hint, 1e-4)
        expect(f"row 1's logits {what}", after[1], before[1], "keep the rows apart", 1e-4)


@checks("gpt", "GPT")
def has_the_logits(mt: Any, gpt: Any) -> None:
    ids = np.array([[1, 5, 0, 3, 3, 6]])
    for factors, what, hint in PARTS:
        model, weights = made(mt, gpt, SIZES[1], **factors)
        logits, expected = logits_of(model, SIZES[1], ids), reference(weights, SIZES[1][3], ids)[0]
        expect(f"the logits of a GPT whose {what}", logits, expected, hint, 1e-4)

    hint = "each part was right alone, so check their order, and other sizes and numbers of blocks"
    for sizes in SIZES:
        (model, weights), rng = made(mt, gpt, sizes), np.random.default_rng(0)
        for shape in ((1, 1), (2, 3), (3, sizes[1]), (3, 3)):
            ids = rng.integers(0, sizes[0], shape)
            logits = logits_of(model.train(shape[0] > 2), sizes, ids)
            what = f"the logits of GPT{sizes}, for ids of shape {shape}"
            expect(what, logits, reference(weights, sizes[3], ids)[0], hint, 1e-4)


@checks("gpt", "GPT")
def has_the_gradients(mt: Any, gpt: Any) -> None:
    # However the model stores its weights, `load` puts a direction where the gradients are.
    sizes, ids = SIZES[1], np.array([[0, 3, 3, 6, 0, 1]])
    (model, weights), (holder, _) = made(mt, gpt, sizes), made(mt, gpt, sizes)
    (upstream,) = normal((*ids.shape, sizes[0]))
    logits_of(model, sizes, ids).backward(upstream)
    for name, x in weights.items():
        direction = normal(x.shape)[0].astype(np.float32)
        holder.load({key: 0 * y for key, y in weights.items()} | {name: direction})
        pairs = zip(model.parameters(), holder.parameters(), strict=True)
        yours = sum((a.grad * b.data).sum() for a, b in pairs if a.grad is not None)
        moved = reference(weights | {name: x + 1e-80j * direction.astype(float)}, sizes[3], ids)[0]
        hint = "work on Tensors throughout, since `.data`, `.numpy()` and `.detach()` cut the graph"
        expected = float((moved.imag * upstream).sum() / 1e-80)
        expect(f"the slope along a random change of {name}", yours, expected, hint, 1e-3)


def teach(mt: Any, model: Any, rows: np.ndarray, steps: int) -> None:
    adam = mt.optim.Adam(model.parameters(), lambda n: mt.optim.cosine_rate(n, 0.01, 30, steps))
    for step in range(steps):
        batch = rows.take(range(32 * step, 32 * step + 32), axis=0, mode="wrap")
        adam.zero_grad()
        mt.nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, 1:]).backward()
        adam.step()


@checks("gpt", "GPT")
def learns_english(mt: Any, gpt: Any) -> None:
    letters, rows = windows(english(), 17)
    (held_out, rows), sizes = np.split(rows, [1000]), (len(letters), 16, 48, 4, 2)
    trying(f"a new GPT{sizes}, after 300 steps on English")
    mt.manual_seed(0)
    teach(mt, model := gpt.GPT(*sizes), rows, 300)
    seen, following = held_out[:, :-1], held_out[:, 1:]
    with mt.no_grad():
        log_p = log_probabilities(model(seen).numpy())
    loss = -np.take_along_axis(log_p, following[..., None], -1).mean()
    counts = np.full((len(letters), len(letters)), 0.1)
    np.add.at(counts, (rows[:, :-1], rows[:, 1:]), 1)
    bar = -np.log(counts / counts.sum(1, keepdims=True))[seen, following].mean()
    problem = f"its validation loss is {loss:.2f}, and must be below a bigram model's {bar:.2f}"
    expect_true(loss < bar, f"{problem}. Given weights worked, so look at the initial ones")
