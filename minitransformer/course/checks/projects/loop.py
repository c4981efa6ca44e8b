"""Project loop. The model is the student's own, watched from outside."""

import copy
import functools
import types
from typing import Any

import numpy as np

from ..layers import log_probabilities
from ..tools import checks, expect, expect_true, is_same, trying

PAD, START, END, HELD_OUT = range(4)  # the last is a token that only validation sources have
Pairs = list[tuple[list[int], list[int]]]


def sequences(count: int, seed: int, shortest: int = 1) -> list[list[int]]:
    rng = np.random.default_rng(seed)
    return [rng.integers(4, 14, rng.integers(shortest, 7)).tolist() for _ in range(count)]


def unrelated(count: int, seed: int = 0) -> Pairs:
    return list(zip(sequences(count, seed), sequences(count, seed + 1), strict=True))


def copies(count: int, seed: int) -> Pairs:
    return [(x, list(x)) for x in sequences(count, seed)]


def a_model(mt: Any, **changes: Any) -> Any:
    mt.manual_seed(0)
    return mt.Transformer(mt.Config.preset("toy", **{"vocab_size": 14, "dropout": 0.05, **changes}))


def a_small_model(mt: Any) -> Any:
    return a_model(mt, d_model=16, d_ff=16, dropout=0.3, tie="none")


def logits_of(mt: Any, model: Any, source: list[int], written: list[int]) -> np.ndarray:
    with mt.no_grad():
        return np.array(model([[*source, END]], [[START, *written]]).numpy()[0], float)


def loss_of(mt: Any, model: Any, pairs: Pairs) -> float:
    @functools.cache
    def log_p(source: Any, target: Any) -> np.ndarray:
        rows = log_probabilities(logits_of(mt, model, source, target))
        return rows[range(len(rows)), [*target, END]]

    model.eval()
    return -float(np.concatenate([log_p(tuple(x), tuple(y)) for x, y in pairs]).mean())


def written_by(mt: Any, model: Any, source: list[int], limit: int) -> list[int]:
    written: list[int] = []
    while len(written) < limit:
        if (token := END + int(logits_of(mt, model, source, written)[-1, END:].argmax())) == END:
            break
        written.append(token)
    return written


def leaving_alone(model: Any, f: Any, data: Any, *rest: Any) -> Any:
    def state() -> list[Any]:
        return [
            [x.training for x in model.modules()],
            [(x.data, x.grad) for x in model.parameters()],
        ]

    before, result = copy.deepcopy(state()), f(model, given := copy.deepcopy(data), *rest)
    expect_true(is_same(given, data), "it changed the lists that it was given")
    expect_true(state()[0] == before[0], "it did not put the model's `training` mode back")
    expect_true(is_same(state(), before), "it changed the model's weights or gradients")
    return result


@checks("loop", "batches")
def an_epoch(_: Any, loop: Any) -> None:
    def epoch(pairs: Pairs, size: int, rng: Any) -> list[Any]:
        trying(f"batches({pairs if len(pairs) < 3 else f'{len(pairs)} pairs'}, {size}, rng)")
        batches = list(map(list, loop.batches(given := copy.deepcopy(pairs), size, rng)))
        expect_true(is_same(given, pairs), "it changed `pairs`; shuffle their indices, or a copy")
        for batch in batches:
            kinds = [(getattr(x, "dtype", np.dtype("O")).kind in "iu", np.ndim(x)) for x in batch]
            expect_true(kinds == [(True, 2)] * 3, "a batch must be three integer arrays of 2 axes")
            expect_true(all(x[:, -1].any() for x in batch), "pad only to each array's longest row")
        return [[x.tolist() for x in batch] for batch in batches]

    def unpadded(row: list[int]) -> list[int]:
        return list(np.trim_zeros(row, "b"))

    rng, hint = np.random.default_rng(0), "each pair appears once, laid out as the table shows"
    for pairs, size in (([([5, 6], [7, 8, 9])], 4), *((unrelated(23), n) for n in (5, 23, 1))):
        batches = epoch(pairs := pairs + pairs[1:3], size, rng)
        rows = [list(map(unpadded, row)) for batch in batches for row in zip(*batch, strict=True)]
        expected = [[[*x, END], [START, *y], [*y, END]] for x, y in pairs]
        expect("an epoch's rows, sorted and unpadded", sorted(rows), sorted(expected), hint)
        sizes = [min(size, len(pairs) - i) for i in range(0, len(pairs), size)]
        yours = sorted((len(batch[0]) for batch in batches), reverse=True)
        expect("the sizes of the batches", yours, sizes, "only one may have fewer than `size`")
    first, again, other = (epoch(unrelated(200), 8, np.random.default_rng(x)) for x in (1, 1, 2))
    expect_true(first == again, "the same seed gave other batches; shuffle with `rng`")
    groups = [sorted(sorted(batch[0]) for batch in x) for x in (first, other)]
    expect_true(groups[0] != groups[1], "another seed gave the same batches; shuffle the pairs")


@checks("loop", "validate")
def the_validation_loss(mt: Any, loop: Any) -> None:
    model = a_small_model(mt)
    for parameter in model.parameters():
        parameter.grad = np.ones_like(parameter.data)
    for pairs, hint in (
        (unrelated(1), "it is the cross-entropy, with no smoothing or dropout, and the end counts"),
        (unrelated(5), "padding does not count, and every other token counts equally"),
        (unrelated(30) * 70 + [([4], [5] * 12)] * 50, "weight each batch's loss by its tokens"),
    ):
        expected = loss_of(mt, model, pairs)
        for training in (True, False):
            what = trying(f"validate on {len(pairs)} pair(s), with training={training}")
            yours = leaving_alone(model.train(training), loop.validate, pairs)
            expect(what, yours, expected, hint, 1e-5)


@checks("loop", "decode")
def the_search(mt: Any, loop: Any) -> None:
    model, sources = a_small_model(mt), sequences(24, 3)
    table = model.generator.weight.data
    table[[PAD, START]] = 2 * table[4:6]  # so that they are often the likeliest
    table[END] = 1.1 * table[np.bincount(written_by(mt, model.eval(), sources[0], 9)).argmax()]
    hint = "take the likeliest token that is not padding or start, with no dropout, and stop each "
    hint += "sentence at its own end token or at `limit` tokens; a source ends in the end token"
    for chosen, limit, training in ((sources[:1], 1, 0), (sources, 8, 1), (sources[:6], 60, 0)):
        expected = [written_by(mt, model.eval(), source, limit) for source in chosen]
        what = trying(f"decode on {len(chosen)} source(s), with limit={limit}")
        yours = leaving_alone(model.train(bool(training)), loop.decode, chosen, limit)
        expect(f"the number of results of {what}", len(yours), len(chosen), "one for each source")
        for source, tokens, right in zip(chosen, yours, expected, strict=True):
            expect(f"the source {source}, in {what}", list(map(int, tokens)), right, hint)


def trained(mt: Any, loop: Any, model: Any, pairs: Pairs, held_out: Pairs, steps: int) -> Any:
    """Watches which updates `train` makes, and from what."""
    kind, given = type(model), copy.deepcopy([pairs, held_out])
    batches, modes, weights, validated = list[bytes](), [], [], dict[int, bytes]()

    def encode(self: Any, src: Any) -> Any:
        now = self.decoder.layers[0].linear1.weight.data.tobytes()
        if np.any(src == HELD_OUT):
            validated[len(batches)] = now
        else:
            batches.append(np.array(src).tobytes())
            modes.append(all(x.training for x in self.modules()))
            weights.append(now)
        return kind.encode(self, src)

    what = trying(f"train on {len(pairs)} pairs, for {steps} steps")
    model.encode = types.MethodType(encode, model)
    losses = loop.train(model.eval(), *given, steps, np.random.default_rng(0))
    del model.encode
    expect_true(is_same(given, [pairs, held_out]), "it changed the pairs that it was given")
    expect_true(all(modes), "dropout was off for a training batch; call model.train()")
    fits = len(modes) == steps and len(set(weights)) > steps * 0.9  # a rate of 0 changes nothing
    expect_true(fits, f"it read {len(modes)} batches of `pairs`, and must update on {steps}")
    repeats = any(batches[period:] == batches[:-period] for period in range(1, steps // 2 + 1))
    expect_true(not repeats, "every epoch had the same batches; shuffle again for each")
    hint = "validate after every 100th update and after the last, but only once for each"
    expected = [*range(100, steps, 100), steps]
    expect("the batches that were read before each validation", [*validated], expected, hint)
    is_updated = all(validated[step] == weights[step] for step in expected[:-1])
    expect_true(is_updated, "it validated before the 100th update, and not after it")
    expect(f"the number of losses from {what}", len(losses or []), len(expected), hint)
    expect(f"the last loss from {what}", losses[-1], loss_of(mt, model, held_out), hint, 1e-4)
    return model


@checks("loop", "train")
def the_loop(mt: Any, loop: Any) -> None:
    def marked(pairs: Pairs) -> Pairs:
        return [([HELD_OUT, *x], y) for x, y in pairs]

    first, second = (
        trained(mt, loop, a_small_model(mt), copies(50, 0), marked(unrelated(4, seed)), 103)
        for seed in (1, 5)
    )
    problem = "the same seeds gave another model when only `held_out` changed"
    expect_true(is_same(first.state_dict(), second.state_dict()), problem)

    model = trained(mt, loop, a_model(mt), copies(4000, 0), marked(copies(50, 1)), 400)
    seen = sequences(4000, 0)
    new = [x for x in sequences(400, 2, shortest=4) if x not in seen][:200]
    right = sum(written_by(mt, model, x, 7) == x for x in new)
    problem = f"the model copies {right} of 200 new sequences, and must copy 180. Does each step "
    expect_true(right >= 180, f"{problem}zero the gradients? Does the rate warm up, and then fall")
