import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minitransformer as mt
from minitransformer.support import slots
from minitransformer.support.modes import temporarily

from ..helpers import assert_close, leaf, padded_ids, small_model


def test_a_value_used_twice_gets_both_gradients(plain_device):
    a = leaf(1.0, plain_device)
    b = a + a
    (b + b).backward()
    assert_close(a.grad, 4.0, 0)


def test_a_long_chain_neither_recurses_nor_overflows_when_freed():
    x = y = leaf(1.0)
    for _ in range(100_000):
        y = y + 1
    y.backward()
    assert x.grad == 1
    last = weakref.ref(y.node)
    del y
    assert last() is None


def test_backward_twice_is_refused_and_changes_nothing():
    x = leaf([1.0, 2.0])
    shared = x * x
    shared.sum().backward()
    with pytest.raises(RuntimeError, match="already ran"):
        (shared.sum() + x.sum()).backward()
    assert x.grad.tolist() == [2, 4]


def test_two_graphs_from_one_leaf_add():
    x = leaf(3.0)
    first, second = x * 2, x * x
    first.backward()
    second.backward()
    assert x.grad == 8
    assert isinstance(x.grad, np.ndarray)


def test_gradients_do_not_share_memory():
    a, b, upstream = leaf([1.0]), leaf([1.0]), np.ones(1)
    (a + b).backward(upstream)
    a.grad *= 10
    assert b.grad == 1 and upstream == 1


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("runs_backward", [False, True])
def test_a_graph_has_no_reference_cycles(kernels, runs_backward):
    model, ids = small_model(dropout=0.1, attention_dropout=0.1), padded_ids([4, 2])
    with mt.use_kernels(kernels):
        model.loss(ids, ids, ids)  # which fills some caches
    gc.collect()
    gc.disable()
    try:
        with mt.use_kernels(kernels):
            loss = mt.checkpoint(model.loss, ids, ids, ids) + model.loss(ids, ids, ids)
            if runs_backward:
                loss.backward()
        del loss
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_backward_frees_what_pullbacks_hold():
    middle = leaf(np.ones(3)).exp()
    loss, held = middle.sum(), weakref.ref(middle.data)
    del middle
    assert held() is not None
    loss.backward()
    assert held() is None


def test_retain_grad_keeps_an_intermediate_gradient():
    x = leaf(2.0)
    kept, other = x * 3, x * 5
    kept.retain_grad()
    (kept * other).backward()
    assert (kept.grad, other.grad, x.grad) == (10, None, 60)


def test_a_user_op_runs_on_every_device_and_nests(plain_device):
    @mt.op
    def softplus(x, *, beta):
        return np.log(1 + np.exp(beta * x)) / beta, lambda grad: (grad / (1 + np.exp(-beta * x)),)

    x = leaf([0.0, 1.0], plain_device)
    assert mt.gradcheck(lambda x: softplus(x, beta=2.0), [x])
    assert mt.gradcheck(mt.grad(lambda x: softplus(x, beta=2.0).sum()), [x])


@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (lambda grad: grad, "tuple of 1"),
        (lambda grad: (grad, grad), "tuple of 1"),
        (lambda grad: (grad[0],), r"shape \(3,\) for an input of shape \(2, 3\)"),
        (lambda grad: (grad.T,), r"shape \(3, 2\)"),
        (lambda grad: (None,), "floats, not NoneType"),
        (lambda grad: (grad > 0,), "floats, not bool"),
    ],
)
def test_a_bad_pullback_is_named(pullback, message):
    @mt.op
    def faulty(x):
        return x, pullback

    with pytest.raises((TypeError, ValueError), match=f"pullback of faulty.*{message}"):
        faulty(leaf(np.ones((2, 3)))).sum().backward()


@given(threads=st.integers(2, 8))
def test_every_threads_gradient_arrives(threads):
    x = leaf(np.zeros(20_000))  # so large that NumPy lets go of the GIL as it adds
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda _: x.sum().backward(), range(100)))
    assert (x.grad == 100).all()


def test_a_graph_that_is_freed_in_the_middle_of_a_walk_is_refused():
    """As when two threads walk one graph. A pullback that calls `backward` fixes the order."""
    x = leaf(3.0)
    shared = x * x
    loss = shared + 0
    pullback = loss.node.pullback
    loss.node.pullback = lambda grad: shared.backward() or pullback(grad)
    with pytest.raises(RuntimeError, match=r"already ran through this graph \(at multiply\)"):
        loss.backward()
    assert x.grad == 6  # from the walk that finished


def test_backward_shows_its_root_to_an_inspector_first():
    x, seen = leaf(2.0), []
    with temporarily(slots.inspector, lambda root: seen.append((root, x.grad))):
        (y := x * x).backward()
    assert len(seen) == 1 and seen[0][0] is y.node and seen[0][1] is None
