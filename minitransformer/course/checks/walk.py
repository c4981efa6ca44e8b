"""Stage 1: the walk, on Nodes made by hand, since no rule is written yet."""

import functools
from typing import Any
from unittest import mock

import numpy as np

from .rules import summed_to
from .tools import Wrong, checks, expect, expect_true, note, trying

ONE = np.ones(())


def node(mt: Any, name: str, *parents: Any, slopes: tuple[float, ...] = (), like: Any = ONE) -> Any:
    slopes = slopes or (1,) * len(parents)

    def pullback(grad: Any) -> tuple[Any, ...]:
        made.runs += 1
        if made.runs > 2:  # one walk may keep the graph for a second
            raise Wrong(f"The pullback of {name} ran again and again. Each must run only once.")
        return tuple(grad if slope == 1 else np.asarray(grad * slope) for slope in slopes)

    made = mt.autograd.graph.Node(name, like, Parents(parents), pullback if parents else None)
    made.runs = 0
    return made


class Parents(tuple[Any, ...]):
    """Stops a walk that follows every path, since a graph can have 2⁴⁰ of them."""

    visits = 0

    def __iter__(self) -> Any:
        self.visits += 1
        if self.visits > 1000:
            raise Wrong("It visited one node 1,000 times. Remember the nodes that you have seen.")
        return super().__iter__()


def tangle(mt: Any, seed: int) -> list[Any]:
    """Three leaves, and 40 nodes of one name, which each use the one before and two others."""
    rng, nodes = np.random.default_rng(seed), [node(mt, name) for name in "abc"]
    for _ in range(40):
        parents = [nodes[-1], *(nodes[-i] for i in rng.integers(1, min(len(nodes), 6) + 1, 2))]
        parents = [[*parents, None][i] for i in rng.permutation(4)]
        nodes.append(node(mt, "add", *parents, slopes=tuple(rng.choice([1, 1, -0.5, 0.25], 4))))
    return nodes


def ancestors(nodes: list[Any]) -> list[Any]:
    """The last of `nodes`, and all that it depends on, newest first."""
    reached = {nodes[-1]}
    for each in reversed(nodes):
        reached.update(each.parents if each in reached else ())
    return [each for each in reversed(nodes) if each in reached]


@checks(1, "newest_first")
def the_order(mt: Any) -> None:
    def walked(what: str, root: Any, **options: Any) -> Any:
        trying(what)
        order = mt.autograd.graph.newest_first(root, **options)
        kind = "None, so a `return` is probably missing" if order is None else type(order).__name__
        expect_true(isinstance(order, list | tuple), f"it must return a list, and returned {kind}")
        return order

    def expect_names(what: str, root: Any, names: str, hint: str, **options: Any) -> None:
        expect(what, [x.name for x in walked(what, root, **options)], list(names), hint)

    c = node(mt, "c", b := node(mt, "b", None, a := node(mt, "a")))
    node(mt, "unused", a)
    hint = "list each node once, after every node that used it"
    for parents in ((a, c, b), (b, a, c), (c, b, a, a)):
        what = f"the graph b(None, a), c(b), d({', '.join(x.name for x in parents)})"
        expect_names(what, node(mt, "d", *parents), "dcba", hint)
    expect_names("a leaf alone", a, "a", "the root is always in the list")
    d = node(mt, "d", a, c, a)
    a.number, b.number, c.number, d.number = range(4)
    for since, names in ((1, "dc"), (0, "dcb"), (2, "d"), (-1, "dcba")):
        what = f"b(a), c(b), d(a, c, a), numbered 0 to 3, with since={since}"
        expect_names(what, d, names, "take just the nodes whose number is above", since=since)
    if not walked("a root that is not above `since`", d, since=3):
        note("newest_first should include the root even when its number is not above `since`.")
    visits = b.parents.visits
    walked("a graph with older nodes", d, since=2)
    if b.parents.visits > visits:
        note("newest_first walks through nodes that are not above `since`, which wastes time.")

    for seed in range(5):
        nodes = tangle(mt, seed)
        order = walked("a tangled graph, in which most nodes have one name", nodes[-1])
        is_whole = sorted(order, key=lambda x: -x.number) == ancestors(nodes)
        expect_true(is_whole, "the list must hold each node that the root depends on, once")
        is_late = any(order.index(x) < order.index(y) for y in order for x in y.parents if x)
        expect_true(not is_late, "a node comes after one of its parents")
    chain = functools.reduce(lambda x, _: node(mt, "x", x), range(3000), a)
    expect("a chain's length", len(walked("a chain of 3,001", chain)), 3001, "visit them all")


def walk(mt: Any, what: str, root: Any, grad: Any = ONE, **options: Any) -> dict[str, Any]:
    trying(what)
    found = mt.autograd.graph.backward(root, handed := grad.copy(), **options)
    expect_true(isinstance(found, dict), f"it must return a dict, not {type(found).__name__}")
    expect_true((handed == grad).all(), "it changed `grad`; write `total = total + share`")
    expect_true(all(x.grad is None for x in found), "it set a `.grad`, which is Tensor's job")
    return {x.name: np.asarray(found[x]).tolist() for x in sorted(found, key=lambda x: x.name)}


@checks(1, "backward")
def the_gradients(mt: Any) -> None:
    def check(what: str, root: Any, expected: Any, hint: str, grad: Any = ONE) -> None:
        expect(what, walk(mt, what, root, grad), expected, hint)

    a, b = node(mt, "a"), node(mt, "b")
    hint = "start from `grad`, and return the gradient of each node whose keeps_grad is true"
    root = node(mt, "c", a, None, b, slopes=(2, 7, 3))
    check("c = 2a + 3b, with grad = 5", root, {"a": 10, "b": 15}, hint, 5 * ONE)
    check("a leaf alone", a, {"a": 1}, hint)
    (kept := node(mt, "k", a, slopes=(2,))).keeps_grad = True
    root = node(mt, "c", kept, kept, slopes=(1, 2))
    check("c = k + 2k, k = 2a, where k keeps_grad", root, {"a": 6, "k": 3}, hint)
    root = node(mt, "c", node(mt, "b", a), slopes=(0,))
    check("c = 0·b, b = a", root, {"a": 0}, "a gradient of 0 is still a gradient, so pass it on")

    twice = node(mt, "b", a, a, slopes=(2, 3))
    hint = "a value that is used twice gets the sum of both shares"
    check("c = 4b + 5b, b = 2a + 3a", node(mt, "c", twice, twice, slopes=(4, 5)), {"a": 45}, hint)
    hint += ", and one array may go to several parents, so write `total = total + share`, not `+=`"
    root = node(mt, "e", node(mt, "d", node(mt, "c", a, b), a), slopes=(2,))
    check("e = 2d, d = c + a, c = a + b", root, {"a": 4, "b": 2}, hint)
    for seed in range(5):
        nodes = tangle(mt, seed)
        totals = dict.fromkeys(nodes, 0.0) | {nodes[-1]: 1.0}
        for each in reversed(nodes[3:]):
            for parent, slope in zip(each.parents, each.pullback(ONE), strict=True):
                totals[parent] = totals.get(parent, 0) + slope * totals[each]
            each.runs = 0
        found = walk(mt, "a tangled graph", nodes[-1])
        expected = np.array([totals[x] for x in ancestors(nodes)[::-1] if not x.parents])
        expect("the leaves of a tangled graph", list(found.values()), expected, hint)
        expect_true(max(x.runs for x in nodes) == 1, "a pullback ran twice; wait for all shares")

    row, hint = np.array([1.0, 0, 2]), "`pull` gives each share its parent's shape, so call it"
    root = node(mt, "c", v := node(mt, "v", like=row), a, v, like=row)
    with mock.patch.object(mt.autograd.graph, "unbroadcast", summed_to):  # it is stage 3's
        check("c = v + a + v, with grad = [1, 0, 2]", root, {"a": 3, "v": [2, 0, 4]}, hint, row)
    chain = functools.reduce(lambda x, _: node(mt, "x", x), range(3000), a)
    check("a chain of 3,001", chain, {"a": 1}, "visit them all")


@checks(1, "backward")
def the_graph_afterwards(mt: Any) -> None:
    nodes = [c := node(mt, "c", b := node(mt, "b", a := node(mt, "a"))), b]
    b.keeps_grad, hint = True, "set each pullback to None after it has run, unless keep_graph"
    for keep in (True, False):
        what = f"c(b(a)), with keep_graph={keep}"
        expect(what, walk(mt, what, c, keep_graph=keep), {"a": 1, "b": 1}, "keep no old results")
        left = [bool(x.pullback) for x in nodes]
        expect(f"whether c's and b's pullbacks are left after {what}", left, [keep] * 2, hint)

    def last(grad: Any) -> tuple[Any]:
        if root.pullback:
            note("backward should free each pullback as soon as it has run, which saves memory.")
        return (grad,)

    root = node(mt, "c", mt.autograd.graph.Node("b", ONE, [a], last))
    walk(mt, "c(b(a))", root)

    root = node(mt, "c", node(mt, "b", a))
    a.written = root.number + 1
    for keep in (True, False):
        try:
            walk(mt, "c(b(a)), where a has changed since b was made", root, keep_graph=keep)
        except RuntimeError as error:
            if "was changed" not in str(error):
                raise
            expect_true(not root.runs, "a pullback ran before every node had been checked")
        else:
            expect_true(False, "it must fail, as it does if you call check_usable on every node")
