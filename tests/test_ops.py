"""The chain of trust, for every op in the table, on every device, with and without kernels."""

import inspect

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import minitransformer as mt
from minitransformer import kernels
from minitransformer.autograd import rules
from minitransformer.autograd.functions import elementwise, reductions
from minitransformer.checking import cases
from minitransformer.nn import llama, losses
from minitransformer.nn import rules as layer_rules
from minitransformer.support import backend, streams
from minitransformer.support.modes import temporarily
from minitransformer.support.slots import observer

from .helpers import assert_close, host
from .op_table import OPS, SEED

each_op = pytest.mark.parametrize("name", OPS)
LAYOUTS = ["contiguous", "transposed", "strided", "reversed"]
RULE_OF = {"cross_entropy": "weighted_cross_entropy"}
SLOTS = {x.__name__: x for x in kernels.switch.BY_DEVICE}
FUSED = [
    name for name in OPS if RULE_OF.get(name, name) in SLOTS or name.endswith(("softmax", "_kl"))
]


def lay_out(array, layout, device):
    """The same values on the device, with other strides."""
    if layout == "transposed":
        return backend.to_device(array.T.copy(), device).T
    if layout == "strided":
        return backend.to_device(np.stack([array, -array], -1), device)[..., 0]
    if layout == "reversed" and array.ndim:
        return backend.to_device(array[::-1].copy(), device)[::-1]
    return backend.to_device(array.copy(), device)


class Example:
    def __init__(self, name, data, device, dtypes=(np.float64,), layouts=LAYOUTS):
        self.case, self.device = OPS[name](data.draw), device
        self.rng = np.random.default_rng(data.draw(st.integers(0, 999)))
        self.dtype = data.draw(st.sampled_from(dtypes))
        self.arrays = [self.normal(shape) for shape in self.case.shapes]
        for i in self.case.positive:
            self.arrays[i] = np.asarray(np.abs(self.arrays[i]) + 0.5)
        self.layouts = [data.draw(st.sampled_from(layouts)) for _ in self.arrays]
        pairs = zip(self.arrays, self.layouts, strict=True)
        self.ours = [mt.Tensor(lay_out(x, how, device), requires_grad=True) for x, how in pairs]
        self.theirs = [torch.tensor(host(x), requires_grad=True) for x in self.arrays]

    def normal(self, shape):
        return np.asarray(self.rng.standard_normal(shape), self.dtype)

    def run(self, *inputs):
        with streams.using(SEED):
            return self.case.ours(*inputs)

    def run_torch(self):
        return (self.case.theirs or self.case.ours)(*self.theirs)


@each_op
@given(data=st.data())
def test_value_and_gradient_match_torch(name, plain_device, data):
    with mt.use_kernels(False):
        matches_torch(name, plain_device, data)


@pytest.mark.parametrize("name", FUSED)
@given(data=st.data())
def test_a_kernels_value_and_gradient_match_torch(name, kernel_device, data):
    matches_torch(name, kernel_device, data)


def matches_torch(name, device, data):
    example = Example(name, data, device, (np.float32, np.float64))
    tolerance = 1e-4 if example.dtype == np.float32 else 1e-11
    out, expected = example.run(*example.ours), example.run_torch()
    assert out.dtype == example.dtype
    assert_close(out, expected, tolerance)

    upstream = example.normal(out.shape)
    handed = lay_out(upstream, example.layouts[0], device)
    value = host(out)
    found = mt.autograd.graph.backward(out.node, handed)
    expected.backward(torch.tensor(host(upstream)))
    for x, twin, original in zip(example.ours, example.theirs, example.arrays, strict=True):
        assert found[x.node].dtype == example.dtype
        assert_close(found[x.node], twin.grad, tolerance)
        assert_close(x, original, 0)  # nothing was written to
    assert_close(handed, upstream, 0)
    assert_close(out, value, 0)


@pytest.mark.simulated
@each_op
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
@settings(max_examples=1)
@given(data=st.data())
def test_each_op_once(name, dtype, tolerance, plain_device, data):
    """One example, because on the simulator each new shape and layout has kernels to compile."""
    example = Example(name, data, plain_device, (dtype,), ["contiguous"])
    assume(max(x.size for x in example.arrays) > 1)
    out, expected = example.run(*example.ours), example.run_torch()
    assert out.dtype == (np.float32 if name.endswith("_kl") else dtype)
    assert_close(out, expected, tolerance)

    upstream = example.normal(out.shape)
    out.backward(upstream)
    expected.backward(torch.tensor(host(upstream)))
    for x, twin in zip(example.ours, example.theirs, strict=True):
        assert x.grad.dtype == dtype
        assert_close(x.grad, twin.grad, tolerance)


@each_op
@settings(max_examples=4)
@given(data=st.data())
def test_16_bit_floats_keep_their_dtype_and_stay_close(name, plain_device, data):
    example = Example(name, data, plain_device, (np.float16, ml_dtypes.bfloat16))
    out, expected = example.run(*example.ours), example.run_torch()
    assume(host(expected).max(initial=0) < 1e3)
    assert out.dtype == (np.float32 if name.endswith("_kl") else example.dtype)
    assert_close(out, expected, 0.05)
    out.backward(np.ones(out.shape))
    assert all(x.grad.dtype == example.dtype and x.grad.shape == x.shape for x in example.ours)


@each_op
@settings(max_examples=6)
@given(data=st.data())
def test_gradient_matches_finite_differences(name, plain_device, data):
    example = Example(name, data, plain_device)
    assume(example.case.is_a_derivative and sum(x.size for x in example.ours) <= 40)
    assert mt.gradcheck(example.run, example.ours).elements == sum(x.size for x in example.ours)


@each_op
@settings(max_examples=6)
@given(data=st.data())
def test_second_order_matches_torch(name, plain_device, data):
    """A Hessian-vector product through two nested calls of mt.grad, with all inputs as one."""
    example = Example(name, data, plain_device)
    edges = np.cumsum([0, *(x.size for x in example.arrays)]).tolist()
    direction = example.normal(edges[-1])

    def loss(flat):
        spans = zip(edges, edges[1:], example.arrays, strict=False)
        return example.run(*(flat[a:b].reshape(x.shape) for a, b, x in spans)).sin().sum()

    def slope_along(flat):
        return (mt.grad(loss)(flat) * backend.to_device(direction, plain_device)).sum()

    flat = np.concatenate([x.reshape(-1) for x in example.arrays])
    product = mt.grad(slope_along)(backend.to_device(flat, plain_device))

    first = torch.autograd.grad(example.run_torch().sin().sum(), example.theirs, create_graph=True)
    slope = torch.cat([g.reshape(-1) for g in first]) @ torch.tensor(direction)
    slope = slope + 0 * sum(x.sum() for x in example.theirs)  # the slope of x**0 is a constant
    expected = torch.cat([g.reshape(-1) for g in torch.autograd.grad(slope, example.theirs)])
    assert_close(product, expected, 1e-9)


@pytest.mark.parametrize("name", [name for name in FUSED if name != "linear_kl"])
@given(data=st.data())
def test_hand_derived_pullback_matches_the_engines(name, data):
    """Run a fused rule's forward half on Tensors, and the primitives derive its gradient."""
    example = Example(name, data, "cpu")
    assume(example.case.is_a_derivative)
    calls = []

    def record(rule):
        def recorded(*arrays, **options):
            calls.append((rule, arrays, options))
            return rule(*arrays, **options)

        return recorded

    with temporarily(observer, record):
        example.run(*example.ours)
    calls = [call for call in calls if call[0].__name__ == RULE_OF.get(name, name)]
    assume(calls)  # cross_entropy of probabilities is made of primitives
    rule, arrays, options = calls[-1]
    tensors = [None if x is None else mt.tensor(x, requires_grad=True) for x in arrays]
    with mt.use_kernels(False):
        derived, (value, pullback) = rule(*tensors, **options)[0], rule(*arrays, **options)
    upstream = example.normal(np.shape(value))
    derived.backward(upstream)
    for x, by_hand in zip(tensors, pullback(upstream), strict=True):
        if x is not None:
            assert_close(mt.autograd.graph.for_parent(by_hand, x.node, name), x.grad, 1e-10)


def all_rules():
    return {
        name
        for module in (rules, layer_rules, losses, llama, elementwise, reductions)
        for name, f in inspect.getmembers(module, inspect.isfunction)
        if f.__annotations__.get("return") is rules.Result
    } - {"gelu_tanh", "gelu", "silu"}  # reached only through `activation`


def rules_used_by(action):
    used = set()
    with temporarily(observer, lambda rule: used.add(rule.__name__) or rule):
        action()
    return used


def test_every_rule_is_in_the_table():
    @settings(max_examples=3)
    @given(data=st.data())
    def use_op(name, data):
        example = Example(name, data, "cpu")
        mt.grad(lambda *inputs: example.run(*inputs).sin().sum())(*example.ours)

    def use_every_op():
        for name in OPS:
            use_op(name)

    assert len(all_rules()) > 35
    assert all_rules() - rules_used_by(use_every_op) == set()


def test_every_rule_is_in_the_check_command():
    def use_every_op():
        for check in cases.cases("cpu"):
            if check.nests:
                mt.grad(lambda *inputs, f=check.f: f(*inputs).sin().sum())(*check.inputs)

    assert all_rules() - rules_used_by(use_every_op) == set()


def test_every_kernel_is_in_the_table_and_has_its_rules_signature():
    helpers = {"adam_for_each", "squared_norm", "pack", "best_tokens", "append"}  # see kernels/
    for table in (kernels.cpu.KERNELS, kernels.cuda.KERNELS):
        assert set(table) - helpers <= {RULE_OF.get(name, name) for name in FUSED}
        for name in set(table) - helpers - {"linear_kl"}:
            plain = list(inspect.signature(SLOTS[name]).parameters)
            assert list(inspect.signature(table[name]).parameters)[: len(plain)] == plain
