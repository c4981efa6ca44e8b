"""Stages 2 to 5: the primitives' rules, and the gradient checker."""

import itertools
from typing import Any

import numpy as np

from . import tools
from .rules import RANKS, ZEROS, Rule, expect_tuple, summed_to
from .tools import call, checks, expect, expect_true, formula, normal, trying, with_zeros

BROADCAST = "the inputs are broadcast; return gradients of grad's shape, and the graph sums them"
EXTREME = "these numbers are very large or very small, so nothing may be clipped, or padded with ε"
WIDE = np.array([1e-30, 1e-12, 3e-7, 1.0, 4e8, 1e30])


def elementwise(name: str, reference: Any, value: str, slope: str, *extreme: np.ndarray) -> None:
    @checks(2, name)
    def check(mt: Any) -> None:
        hints = f"the value is {value}", f"{slope}, and the chain rule multiplies that by grad"
        rule, count = Rule(mt, getattr(mt.autograd.rules, name), reference, *hints), len(extreme)

        def inputs(*shapes: tuple[int, ...]) -> list[Any]:
            return [np.asarray(abs(x)) if name == "log" else x for x in normal(*shapes[:count])]

        rule.check(inputs((5,), (5,)))
        for shape in ((2, 2), (2, 1, 3, 2), ()):
            rule.check(inputs(shape, shape), RANKS)
        if count == 2:
            for shapes in (((2, 3), (3,)), ((3, 1), (1, 3)), ((), (2, 2)), ((2, 1, 2), ())):
                rule.check(inputs(*shapes), BROADCAST)
        if name != "log":
            x, *rest = inputs((6,), (6,))
            zeroed = [*with_zeros(x), *rest] if name == "divide" else with_zeros(x, *rest)
            rule.check(zeroed, "at 0, relu's slope is taken to be 0" if name == "relu" else ZEROS)
        if name == "tanh":
            rule.check([*extreme], "exp overflows at these numbers, though tanh does not")
        else:
            rule.in_float64([*extreme], EXTREME, small=True)


def relu(x: np.ndarray) -> np.ndarray:
    return np.where(x.real > 0, x, 0)


elementwise("add", np.add, "x + y", "each slope is 1", WIDE, 2 * WIDE)
elementwise("multiply", np.multiply, "x·y", "the slopes are y and x", WIDE, -WIDE)
elementwise("divide", np.divide, "x/y", "the slopes are 1/y and −x/y²", WIDE[::-1], -WIDE)
elementwise("exp", np.exp, "eˣ", "the slope is eˣ", np.array([-300.0, -40, 1e-9, 40, 100, 600]))
elementwise("log", np.log, "the natural logarithm", "the slope is 1/x", WIDE**8 * 2)
elementwise("tanh", np.tanh, "tanh(x)", "the slope is 1 − tanh²", np.array([-1e3, -90, 5, 90, 1e3]))
elementwise("relu", relu, "max(x, 0)", "the slope is 1 or 0", np.append(WIDE, -WIDE) ** 7)


def subsets(axes: int) -> list[tuple[int, ...]]:
    sizes = [*range(1, axes + 1), 0]
    return [x for size in sizes for x in itertools.combinations(range(axes), size)]


@checks(3, "unbroadcast")
def copies_add(mt: Any) -> None:
    hint = formula("sum away the axes in front, then sum each axis of length 1 with keepdims=True")
    for whole in ((2, 3), (3, 3), (2, 2, 3), (1, 3), (3, 1, 1), (2, 2, 2, 2), (1, 2, 1, 3), ()):
        (grad,) = normal(whole)
        for tail in (whole[i:] for i in range(len(whole) + 1)):
            for stretched in subsets(len(tail)):
                shape = tuple(1 if i in stretched else n for i, n in enumerate(tail))
                places = np.arange(np.prod(shape, dtype=int)).reshape(shape) + np.zeros(whole, int)
                expected = np.bincount(places.ravel(), grad.ravel()).reshape(shape)
                tools.expect_call(mt.autograd.graph.unbroadcast, [grad, shape], expected, hint)


@checks(3, "reduce_sum")
def a_sum(mt: Any) -> None:
    def reference(x: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
        return x.sum(axis, keepdims=True)

    back = "every element gets its sum's gradient, so broadcast that to x's shape"
    rule = Rule(
        mt, mt.autograd.rules.reduce_sum, reference, "sum each axis, with keepdims=True", back
    )
    for shape in ((2, 3), (3,), (2, 2, 2), (2, 1, 3, 2), ()):
        for axis in subsets(len(shape)):
            hint = "" if axis else "`axis` is empty, so nothing is summed"
            rule.check(normal(shape), hint, axis=axis)
    rule.check(with_zeros(*normal((2, 3, 2))), ZEROS, axis=(2, 0))


@checks(3, "share_among")
def ties(mt: Any) -> None:
    rng, hint = np.random.default_rng(0), formula("divide by the ties along all of `axis`")
    cases: list[Any] = [(np.array([[3, 3, 1], [0, 2, 5]]), (1,)), (np.ones((2, 300)), (1,))]
    for shape in ((3, 3), (4,), (3, 2, 3), (2, 3, 1, 2), ()):
        cases += [(rng.integers(0, 3, shape), axis) for axis in subsets(len(shape))]
    for x, axis in cases:
        chosen = np.asarray(x == x.max(axis, keepdims=True))
        what = trying(f"share_among({tools.listed(chosen, axis)})", chosen)
        pullback = mt.autograd.rules.share_among(given := chosen.copy(), axis)
        expect_true(callable(pullback), "it must return the pullback alone, which is a function")
        counts = chosen.sum(axis, keepdims=True)
        for grad in normal(counts.shape, counts.shape):
            back = tools.going_on(f"{what}, with grad = {tools.shown(grad)}", chosen, grad)
            expect_tuple(shares := pullback(handed := grad.copy()), 1)
            expect(back, summed_to(shares[0], x.shape), np.asarray(chosen * grad / counts), hint)
            is_same = (handed == grad).all() and (given == chosen).all()
            expect_true(is_same, "it changed `grad` or `chosen`, which others may still use")


@checks(3, "transpose")
def moving_axes(mt: Any) -> None:
    hints = "the value is x.transpose(axes)", "the way back is the inverse order, np.argsort(axes)"
    rule = Rule(mt, mt.autograd.rules.transpose, lambda x, axes: x.transpose(axes), *hints)
    for shape in ((2, 2, 2), (2, 3), (3,), (2, 1, 3, 2), ()):
        for axes in itertools.permutations(range(len(shape))):
            rule.check(normal(shape), axes=axes)


@checks(4, "matmul")
def products(mt: Any) -> None:
    hints = "the value is x @ y", "dx = grad·yᵀ, and dy = xᵀ·grad"
    rule = Rule(mt, mt.autograd.rules.matmul, np.matmul, *hints)
    for shapes in (((2, 2), (2, 2)), ((2, 3), (3, 4)), ((1, 3), (3, 1)), ((2, 1), (1, 3))):
        rule.check(normal(*shapes))
    rule.check(with_zeros(*normal((2, 3), (3, 2))), ZEROS)
    batch = "any number of batch axes may come first, of any length, so transpose only the last two"
    vector = "a vector counts as a row on the left, and a column on the right; grad lacks that axis"
    lefts = (2, 2, 3), (2, 3), (2, 2, 2, 3), (3, 1, 1, 3), (1, 3), (3,)
    rights = (2, 3, 2), (3, 2), (1, 2, 3, 1), (1, 3, 3), (3,)
    for left, right in itertools.product(lefts, rights):
        rule.check(normal(left, right), vector if (3,) in (left, right) else batch)
    rule.check(normal((1,), (1,)), vector)


@checks(4, "getitem")
def indexing(mt: Any) -> None:
    hints = "the value is x[index]", "each element's gradient goes back to where it came from"
    rule = Rule(mt, mt.autograd.rules.getitem, lambda x, index: x[index], *hints)
    (x,), at, whole = normal((3, 2, 2)), np.array, slice(None)
    plain = (slice(1, None), 0), (-1, 1, 0), (slice(None, None, -2),), (..., None, 1), ()
    for index in (*plain, (x > 0,), (whole, at([True, False])), (at([2, 0]),)):
        rule.check([x], index=index)
    rule.check(with_zeros(x), ZEROS, index=(slice(1, None),))
    hint = "this index picks an element twice, and `zeros[index] += grad` adds only once"
    rows = at([0, 0, 2]), at([2, -1]), at([[0, 1], [1, 0]])
    twice = (at([1, 1]), at([0, 0])), (whole, at([1, 1, 0])), (at([0, 0]), whole, at([1, 1]))
    for repeats in (*((x,) for x in rows), *twice, (..., at([1, 1])), (0, at([1, 1]))):
        rule.check([x], hint, index=repeats)


@checks(5, "slope")
def a_difference(mt: Any) -> None:
    def check(data: Any, element: tuple[int, ...], eps: float, cubed: bool, hint: str) -> None:
        def f(x: Any) -> Any:
            return x * x * x + x.sum() ** 2 if cubed else x

        x, step = mt.tensor(data := np.array(data, float)), np.zeros(np.shape(data))
        step[element] = eps
        name = "x³ + (Σx)²" if cubed else "x itself"
        what = f"{name} at {tools.listed(data, element=element, eps=eps)}"
        x.data = data.copy("K")
        trying(what, data)
        yours = mt.autograd.gradcheck.slope(lambda: mt.Tensor(f(x.data)), x, element, eps)
        expect(what, yours, np.asarray((f(data + step) - f(data - step)) / (2 * eps)), hint)
        advice = "save the element and assign it back, since adding and subtracting ε rounds it"
        expect(f"x after {what}", x.data.tolist(), data.tolist(), advice)

    hint = "move the element by ε to each side, and divide by the whole distance, 2ε"
    check([1, 2], (1,), 0.5, True, hint)
    check([1, 2], (0,), 0.5, False, "this f returns x's own memory, so copy each value at once")
    check([[1e-20, 0.1], [0, -7.3]], (1, 1), 1e-3, True, RANKS)
    flat = "x is a transposed array here, and flattening it makes a copy; index it with `element`"
    check(np.arange(6).reshape(2, 3).T, (0, 1), 0.5, True, flat)
    check(0.7, (), 0.25, True, RANKS)
    for element in ((0, 0), (0, 1), (1, 0)):
        check([[1e-20, 0.1], [0, -7.3]], element, 1e-6, False, f"{hint}, all in float64")


@checks(5, "upstream_for")
def a_check_that_can_fail(mt: Any) -> None:
    stream = mt.support.streams.generator().bit_generator
    for shape in ((2, 3), (1,), (), (2, 1, 3, 2), (50, 40)):
        before = stream.state
        first, second = (np.array(call(mt.autograd.gradcheck.upstream_for, shape)) for _ in "12")
        expect_true(stream.state == before, "it used the model's random stream; make your own")
        expect(f"the shape of upstream_for({shape})", first.shape, shape, "use `shape`")
        expect("a second call", second, first * 1.0, "make a generator with a fixed seed each time")
        expect_true(first.all(), "it has a 0, so that output's gradient would never be checked")
        is_varied = len(np.unique(first)) >= 0.99 * first.size
        expect_true(is_varied, "its numbers repeat, so a wrong gradient could pass")


@checks(5, "agree")
def tolerances(mt: Any) -> None:
    usual, finite = (1e-5, 1e-8), "both must be finite; every comparison with NaN is false"
    for analytic, numeric, limits, expected, hint in (
        (1000.001, 1000.0, usual, True, "a large gradient may be off by rtol times its size"),
        (-1000.001, -1000.0, usual, True, "the size is |numeric|"),
        (1e-9, 0.0, usual, True, "near 0, atol decides"),
        (-1e-9, 1e-9, usual, True, "near 0, atol decides"),
        (1e-7, 0.0, usual, False, "near 0, atol decides"),
        (1.0005, 1.0, usual, False, "0.05% is more than rtol"),
        (0.5, 1.0, usual, False, "the difference may be negative"),
        (-1.0, 1.0, usual, False, "the sign counts"),
        (2.0, 1.0, (0.6, 0.0), False, "rtol is a share of `numeric`"),
        (1.0, 2.0, (0.6, 0.0), True, "rtol is a share of `numeric`"),
        (1.5, 1.0, (0.3, 0.3), True, "the two tolerances add up"),
        (3.0, 3.0, (0.0, 0.0), True, "the difference may equal the tolerance"),
        *((x, 1.0, usual, False, finite) for x in (np.nan, np.inf)),
        *((1.0, x, usual, False, finite) for x in (np.nan, np.inf, -np.inf)),
        *((x, x, usual, False, finite) for x in (np.nan, np.inf)),
    ):
        tools.expect_call(mt.autograd.gradcheck.agree, [analytic, numeric, *limits], expected, hint)
