"""A subclass writes one update, and gets the rest."""

import functools

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import optim

from ..helpers import assert_close, leaf


class Plain(optim.Optimizer):
    def update(self, weight, grad, state, lr, decay):
        weight -= lr * (grad + decay * weight)


class Untidy(optim.Optimizer):
    """It keeps a number and a smaller array, and declares neither."""

    def update(self, weight, grad, state, lr, decay):
        state["rows"] = state.get("rows", 0) + (grad * grad).sum(axis=-1, keepdims=True)
        state["gain"] = state.get("gain", 1.0) * 0.9
        weight -= lr * state["gain"] * grad / np.sqrt(state["rows"])


def test_groups_rates_and_clipping_come_with_the_base_class(plain_device):
    a, b = leaf([1.0], plain_device), leaf([1.0], plain_device)
    groups = [{"params": a, "lr": lambda step: 0.5 * step}, {"params": b, "weight_decay": 1.0}]
    optimizer = Plain(groups, 0.1, max_grad_norm=1.0)
    (3 * a + 4 * b).sum().backward()
    optimizer.step()
    assert_close(mt.stack([a, b]), [[1 - 0.5 * 0.6], [1 - 0.1 * (0.8 + 1)]])


def test_whatever_an_update_keeps_is_saved(plain_device):
    def trained(restarts):
        x = leaf([[1, 2, 3], [4, 5, 6]], plain_device, np.float32)
        optimizer = Untidy([x], 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (x**3).sum().backward()
            optimizer.step()
            if restarts:
                saved, optimizer = optimizer.state_dict(), Untidy([x], 0.1)
                optimizer.load_state_dict(saved)
        return x.numpy().tobytes()

    assert trained(True) == trained(False)


def test_a_subclass_of_adam_is_not_skipped_by_the_kernel():
    class Backwards(optim.Adam):
        def update(self, weight, grad, state, lr, decay):
            super().update(weight, -grad, state, lr, decay)

    x = leaf([1.0], dtype=np.float32)
    x.sum().backward()
    with mt.use_kernels(True):
        Backwards([x], 0.5).step()
    assert_close(x, [1.5])


def test_an_update_that_is_missing_or_returns_another_array_is_refused():
    class Returns(optim.Optimizer):
        def update(self, weight, grad, state, lr, decay):
            return weight - lr * grad

    x = leaf([1.0])
    x.sum().backward()
    with pytest.raises(mt.InputError, match="in place"):
        Returns([x], 0.1).step()
    with pytest.raises(NotImplementedError, match="must define update"):
        optim.Optimizer([x], 0.1).step()


def test_muon_takes_every_matrix_unless_it_is_told_which():
    matrix, other, vector = leaf(np.eye(2)), leaf(np.eye(2)), leaf([1.0])
    assert list(optim.Muon([matrix, other, vector], 0.1).matrices) == [matrix, other]
    assert optim.Muon([matrix, other], 0.1, matrices=[other]).matrices == {other: 1}
    with pytest.raises(mt.InputError, match="two axes"):
        optim.Muon([matrix, vector], 0.1, matrices=[vector])


def stepped(weight, grad, lr):
    weight = weight - lr * grad


def renames(weight, grad, state, lr, decay):
    w = weight
    w = w - lr * grad


def documented(weight, grad, state, lr, decay):
    """
    weight = weight - lr * grad
    """
    weight -= lr * grad
    return weight


def waits(weight, grad, state, lr, decay, until):
    weight -= lr * grad * (state["step"] > until)


def run_with(update, lr, steps):
    optimizer = type("Own", (optim.Optimizer,), {"update": staticmethod(update)})(
        [x := leaf([1.0])], lr
    )
    x.sum().backward()
    for _ in range(steps):
        optimizer.step()
    return x.item()


@pytest.mark.parametrize("lr", [0.1, lambda step: 0.1 * (step > 3)])
@pytest.mark.parametrize("update", [renames, lambda w, g, state, lr, decay: stepped(w, g, lr)])
def test_an_update_that_moves_no_weight_is_refused(update, lr):
    with pytest.raises(mt.InputError, match=r"100 step.*weight -= step"):
        run_with(update, lr, 103)


@pytest.mark.parametrize("update", [documented, functools.partial(waits, until=98)])
def test_a_right_update_trains_however_it_is_written(update):
    assert run_with(update, 0.1, 110) < 0
    assert run_with(update, 0.0, 110) == 1
