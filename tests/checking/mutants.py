"""Mutate every pullback and the walk, and see that `check` fails on each. It takes a minute:

python -m tests.checking.mutants
"""

import ast
import copy
import inspect
import sys
import textwrap
import types
import warnings

from minitransformer.autograd import graph, rules
from minitransformer.autograd.functions import elementwise, reductions
from minitransformer.autograd.tensor import Tensor
from minitransformer.checking import survey
from minitransformer.checking.cases import cases
from minitransformer.nn import activations, llama, losses
from minitransformer.nn import rules as layer_rules
from minitransformer.support import backend

HOMES = rules, elementwise, reductions, layer_rules, activations, losses, llama
TARGET = layer_rules.SmoothedTarget
WHOLE = [graph.backward, graph.newest_first, graph.pull, graph.unbroadcast, graph.for_parent]
WHOLE += [Tensor.backward, TARGET.dense]
WHOLE += [backend.zero_unless, backend.scatter_add.__wrapped__]
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
SWAPS |= {ast.Pow: ast.Mult, ast.FloorDiv: ast.Div, ast.Lt: ast.LtE, ast.Gt: ast.GtE}
SWAPS |= {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.In: ast.NotIn}
ABOUT_AN_ARRAY = "shape", "ndim", "dtype"
# These change no gradient. Each is the start of a mutant's name, with the reason.
HARMLESS = {
    "for_parent: summed if": "a copy",
    "scatter_add: False": "a copy",
    "newest_first: parent.number > since": "no node has the number `since`",
    "unbroadcast: grad.ndim > len(shape)": "a sum over no axis",
    "unbroadcast: grad.sum(axis=stretched, keepdims=True) if": "likewise",
    "zero_unless: x * keep if is_safe else np.where(keep, x, 0) -> np.where": "it is only slower",
    "nth_root: apply(no_derivative_at_zero, x) if isinstance(x, Tensor) else 0 -> a": "it is 0",
    "absolute: 0": "it is multiplied by a sign of 0",
    "weighted_cross_entropy: 0": "it is multiplied by a weight of 0",
    "masked_softmax: 0": "a softmax ignores a constant, in its input and in its gradient",
    "no_derivative_at_zero: grad": "only its shape is read",
}


def mutations(node):
    """Each wrong expression that could stand in this one's place."""
    if isinstance(node, ast.BinOp):
        yield from (node.left, node.right)
        if type(node.op) in SWAPS:
            yield ast.BinOp(node.left, SWAPS[type(node.op)](), node.right)
        if isinstance(node.op, ast.MatMult):
            yield ast.BinOp(node.right, node.op, node.left)
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
        yield ast.Compare(node.left, [SWAPS[type(node.ops[0])]()], node.comparators)
    elif isinstance(node, ast.UnaryOp) and not isinstance(node.operand, ast.Constant):
        yield node.operand
    elif isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        yield ast.Constant(not node.value if isinstance(node.value, bool) else node.value + 1)
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        if node.id == "grad":
            yield from (ast.parse(x, mode="eval").body for x in ("(0 * grad + 1)", "(1.01 * grad)"))
        if node.id == "axis":
            yield ast.Constant(-1)
    elif isinstance(node, ast.IfExp):
        yield from (node.body, node.orelse)
    elif isinstance(node, ast.Attribute) and node.attr == "T":
        yield node.value
    elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("np.where", "zero_unless"):
        yield from node.args[1:]
    elif isinstance(node, ast.Tuple) and len(node.elts) == 2 and isinstance(node.ctx, ast.Load):
        yield ast.Tuple(node.elts[::-1], node.ctx)


def open_to_change(tree, is_whole):
    """The expressions of each pullback, but for annotations and the guards that only raise."""
    parts = [tree] if is_whole else []
    for node in ast.walk(tree):
        named = isinstance(node, ast.FunctionDef) and node.name == "pullback"
        if named or (isinstance(node, ast.Lambda) and "grad" in ast.unparse(node.args)):
            parts.append(node)
    for part in parts:
        for statement in part.body if isinstance(part.body, list) else [part.body]:
            if not (isinstance(statement, ast.If) and isinstance(statement.body[0], ast.Raise)):
                nodes = list(ast.walk(statement))
                described = [x.value for x in nodes if getattr(x, "attr", "") in ABOUT_AN_ARRAY]
                yield from (x for x in nodes if x not in described)


def mutants_of(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for node in dict.fromkeys(open_to_change(tree, function in WHOLE)):
        for wrong in mutations(node):
            changed = ast.unparse(copy.deepcopy(tree, {id(node): wrong}))
            if changed == ast.unparse(tree):
                continue
            module = compile(
                "from __future__ import annotations\n" + changed, inspect.getfile(function), "exec"
            )
            (code,) = (x for x in module.co_consts if isinstance(x, types.CodeType))
            yield f"{function.__qualname__}: {ast.unparse(node)} -> {ast.unparse(wrong)}", code


def users(names):
    """By the code of each function, the cases that run it."""
    found = {}
    for case in (x for x in cases("cpu") if x.nests or x.promised is not None):
        if names and case.name.partition(",")[0] not in names:
            continue
        ran = set()
        sys.setprofile(lambda frame, *_, ran=ran: ran.add(frame.f_code))
        list(survey.of_a_case(case))
        sys.setprofile(None)
        for code in ran:
            found.setdefault(code, []).append(case)
    return found


def is_caught(its_cases):
    if survey.root_causes(list(survey.of_the_walk())):
        return True
    ways = [survey.WAYS[:1], survey.WAYS[2:]]
    return any(
        x.error is None for way in ways for case in its_cases for x in survey.of_a_case(case, way)
    )


def survivors(only=None):
    """The number of mutants, and those that `check` passes."""
    functions = [f for home in HOMES for f in vars(home).values() if inspect.isfunction(f)]
    functions = [f for f in functions if sys.modules[f.__module__] in HOMES]
    count, alive, cases_of = 0, [], users([f.__name__ for f in only or []])
    for function in only or dict.fromkeys([*WHOLE, *map(inspect.unwrap, functions)]):
        right = function.__code__
        for name, code in list(mutants_of(function)):
            count, function.__code__ = count + 1, code
            try:
                with warnings.catch_warnings(action="ignore"):
                    alive += [] if is_caught(cases_of.get(right, [])) else [name]
            finally:
                function.__code__ = right
    return count, alive


if __name__ == "__main__":
    count, alive = survivors()
    print(*alive, f"check fails on {count - len(alive)} of {count} mutants", sep="\n")
    if missed := [name for name in alive if not name.startswith(tuple(HARMLESS))]:
        sys.exit(f"and these change a gradient: {missed}")
