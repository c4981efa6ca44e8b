"""Stages 1 to 5: the graph, the rules, and the gradient checker."""

import functools
from typing import Any

import numpy as np

from .tools import checks, expect, expect_call, expect_rule, listed, normal

ONE = np.ones(())


def node(mt: Any, name: str, *parents: Any, slopes: tuple[float, ...] = ()) -> Any:
    """A Node made by hand, since no rule is written yet."""
    slopes = slopes or (1,) * len(parents)

    def pullback(grad: Any) -> tuple[Any, ...]:
        return tuple(grad if slope == 1 else np.asarray(grad * slope) for slope in slopes)

    return mt.autograd.graph.Node(name, ONE, parents, pullback if parents else None)


@checks(1, "newest_first")
def the_order(mt: Any) -> None:
    graph, a = mt.autograd.graph, node(mt, "a")
    c = node(mt, "c", b := node(mt, "b", a, None))
    node(mt, "unused", a)
    for parents in ((a, c, b), (b, a, c), (c, b, a, a)):
        what = f"the graph b(a, None), c(b), d({', '.join(x.name for x in parents)})"
        order = [x.name for x in graph.newest_first(node(mt, "d", *parents))]
        expect(what, order, list("dcba"), "list each node once, after every node that used it")
    order = [x.name for x in graph.newest_first(c, since=a.number)]
    expect("c(b), b(a), with since=a.number", order, ["c", "b"], "leave out what is not newer")
    chain = functools.reduce(lambda x, _: node(mt, "x", x), range(3000), a)
    expect("the length of a chain of 3,001", len(graph.newest_first(chain)), 3001, "visit them all")


@checks(1, "backward")
def the_walk(mt: Any) -> None:
    def walk(root: Any, seed: Any = ONE, **options: Any) -> dict[str, float]:
        found = mt.autograd.graph.backward(root, seed.copy(), **options)
        return dict(sorted((x.name, float(grad)) for x, grad in found.items()))

    a, b = node(mt, "a"), node(mt, "b")
    hint = "start from `grad`, and return the gradient of each node whose keeps_grad is true"
    found = walk(node(mt, "c", a, b, slopes=(2, 3)), 5 * ONE)
    expect("c = 2a + 3b, with grad = 5", found, {"a": 10.0, "b": 15.0}, hint)
    (kept := node(mt, "k", a, slopes=(2,))).keeps_grad = True
    found = walk(node(mt, "c", kept, slopes=(3,)))
    expect("c = 3k, k = 2a, where k keeps_grad", found, {"a": 6.0, "k": 3.0}, hint)

    twice = node(mt, "b", a, a, slopes=(2, 3))
    hint = "a value that is used twice gets the sum of both shares: add, and do not overwrite"
    found = walk(node(mt, "c", twice, twice, slopes=(4, 5)))
    expect("c = 4b + 5b, b = 2a + 3a", found, {"a": 45.0}, hint)
    hint = "`+=` changes an array that another node also holds; write `total = total + share`"
    found = walk(node(mt, "d", node(mt, "c", a, b), a))
    expect("d = c + a, c = a + b", found, {"a": 2.0, "b": 1.0}, hint)

    root, hint = node(mt, "b", a), "set a pullback to None after it has run, unless keep_graph"
    for keep in (True, False):
        walk(root, keep_graph=keep)
        is_left = bool(root.pullback)
        expect(f"whether a pullback is left, with keep_graph={keep}", is_left, keep, hint)
    a.written = (root := node(mt, "b", a)).number + 1
    try:
        outcome: Any = walk(root)
    except RuntimeError:
        outcome = "an error"
    expect("a graph whose leaf has since changed", outcome, "an error", "call check_usable first")


def elementwise(name: str, function: Any, count: int, hint: str, positive: bool = False) -> None:
    @checks(2, name)
    def check(mt: Any) -> None:
        inputs = [np.abs(x) if positive else x for x in normal(*[(5,)] * count)]
        chain = f"{hint}, and the chain rule multiplies that by grad"
        hints = f"the value is NumPy's {name}", chain
        expect_rule(getattr(mt.autograd.rules, name), inputs, function(*inputs), hints)


elementwise("add", np.add, 2, "each slope is 1")
elementwise("multiply", np.multiply, 2, "the slope in x is y, and in y it is x")
elementwise("divide", np.divide, 2, "the slopes are 1/y and −x/y²")
elementwise("exp", np.exp, 1, "the slope is the value itself")
elementwise("log", np.log, 1, "the slope is 1/x", positive=True)
elementwise("tanh", np.tanh, 1, "the slope is 1 − tanh(x)²")
elementwise("relu", lambda x: np.maximum(x, 0), 1, "the slope is 1 where x > 0, and 0 elsewhere")


@checks(3, "unbroadcast")
def copies_add(mt: Any) -> None:
    grad = np.arange(12.0).reshape(2, 2, 3)
    for shape in ((2, 3), (3,), (), (2, 1, 3), (2, 1), (1, 2, 1), (1,)):
        places = np.broadcast_to(np.arange(np.prod(shape, dtype=int)).reshape(shape), grad.shape)
        expected = np.bincount(places.ravel(), grad.ravel()).reshape(shape)
        hint = "sum away the axes in front, then sum each axis of length 1 with keepdims=True"
        expect_call(mt.autograd.graph.unbroadcast, [grad.copy(), shape], expected, hint)


@checks(3, "reduce_sum")
def a_sum(mt: Any) -> None:
    (x,) = normal((2, 3))
    back = "every element gets its sum's gradient: broadcast it to x's shape"
    hints = "sum with keepdims=True", back
    for axis in ((0,), (1,), (0, 1)):
        expect_rule(mt.autograd.rules.reduce_sum, [x], x.sum(axis, keepdims=True), hints, axis=axis)


@checks(3, "share_among")
def ties(mt: Any) -> None:
    x, grad = np.array([[3.0, 3, 1], [0, 2, 5]]), np.array([[4.0], [6]])
    (yours,) = mt.autograd.rules.reduce_max(x, axis=(1,))[1](grad)
    what = f"the gradient of reduce_max({listed(x, axis=(1,))}), with grad = {listed(grad)}"
    expect(what, yours, np.array([[2.0, 2, 0], [0, 0, 6]]), "divide by the ties along `axis`")


@checks(3, "transpose")
def moving_axes(mt: Any) -> None:
    (x,) = normal((2, 2, 2))
    hints = "the value is NumPy's", "the way back is the inverse order, np.argsort(axes)"
    for axes in ((0, 2, 1), (1, 2, 0)):
        expect_rule(mt.autograd.rules.transpose, [x], x.transpose(axes), hints, axes=axes)


@checks(4, "matmul")
def products(mt: Any) -> None:
    batch = "`.T` reverses every axis: use swapaxes(-1, -2)"
    vector = "first make the vector a matrix"
    for left, right, hint in (
        ((2, 2), (2, 2), "dx = grad·yᵀ, and dy = xᵀ·grad"),
        ((2, 2, 3), (2, 3, 1), batch),
        ((2, 1, 3), (3, 2), batch),
        ((2, 3), (3,), f"{vector}, a column, and give grad that axis too"),
        ((3,), (3, 2), f"{vector}, a row, and give grad that axis too"),
        ((3,), (3,), vector),
    ):
        x, y = normal(left, right)
        expect_rule(mt.autograd.rules.matmul, [x, y], x @ y, ("the value is x @ y", hint))


@checks(4, "getitem")
def indexing(mt: Any) -> None:
    (x,) = normal((3, 2))
    hints = "the value is x[index]", "add grad into zeros; what is picked twice needs scatter_add"
    rows_twice, element_twice = (np.array([0, 0, 2]),), (np.array([1, 1]), np.array([0, 0]))
    for index in ((slice(1, None), 0), rows_twice, element_twice):
        expect_rule(mt.autograd.rules.getitem, [x], x[index], hints, index=index)


@checks(5, "slope")
def a_difference(mt: Any) -> None:
    slope, x = mt.autograd.gradcheck.slope, mt.tensor(np.array([1.0, 2.0]))
    yours = slope(lambda: x * x * x, x, (1,), 0.5)
    hint = "step to both sides, and divide by the whole distance, 2ε"
    expect("x³ at [1, 2], element (1,), with ε = 0.5", yours, np.array([0, 12.25]), hint)
    expect("x afterwards", x.data, np.array([1.0, 2.0]), "put the element back")
    hint = "this f returns x's own memory, so copy each value before you move x again"
    expect("f(x) = x, element (0,)", slope(lambda: x, x, (0,), 0.5), np.array([1.0, 0]), hint)


@checks(5, "upstream_for")
def a_check_that_can_fail(mt: Any) -> None:
    first, second = (mt.autograd.gradcheck.upstream_for((2, 3)) for _ in range(2))
    expect("the shape of upstream_for((2, 3))", first.shape, (2, 3), "use `shape`")
    expect("a second call", second, first, "make a generator with a fixed seed in each call")
    hint = "with equal numbers, a wrong softmax passes"
    expect(f"how many numbers in {listed(first)} differ", len(set(first.ravel().tolist())), 6, hint)


@checks(5, "agree")
def tolerances(mt: Any) -> None:
    for analytic, numeric, expected, hint in (
        (1000.001, 1000.0, True, "a large gradient may be off by rtol times its size"),
        (-1000.001, -1000.0, True, "the size is |numeric|"),
        (1e-9, 0.0, True, "near 0, atol decides"),
        (1.0005, 1.0, False, "0.05% is more than rtol"),
        (0.5, 1.0, False, "the difference may be negative"),
        (np.nan, 1.0, False, "every comparison with NaN is false, so test for agreement"),
        (1.0, np.inf, False, "infinity is within any share of infinity"),
    ):
        yours = bool(mt.autograd.gradcheck.agree(analytic, numeric, 1e-5, 1e-8))
        expect(f"agree({analytic}, {numeric}, rtol=1e-5, atol=1e-8)", yours, expected, hint)
    yours = bool(mt.autograd.gradcheck.agree(2.0, 1.0, 0.6, 0.0))
    expect("agree(2.0, 1.0, rtol=0.6, atol=0.0)", yours, False, "rtol is a share of `numeric`")
