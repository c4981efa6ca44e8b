"""`mt.train` is the five-line loop, whatever a program does in it, and wherever it is stopped."""

import signal
import tempfile
import types
from collections import deque

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.nn import functional as F

STEPS, SEED = 6, 3


class Net(nn.Module):
    def __init__(self, traits):
        self.traits = sorted(traits)
        self.first, self.second, self.teacher = (nn.Linear(3, 3) for _ in range(3))
        self.drop, self.teachers_drop = nn.Dropout(0.3), nn.Dropout(0.5)
        self.a, self.b = nn.Parameter(np.ones(3, "f")), nn.Parameter(np.zeros(3, "f"))
        self.register_buffer("mean", np.zeros(3, "f"))
        self.register_buffer("late", None)
        self.register_buffer("queue", np.zeros((0, 3), "f"), persistent=False)
        self.gain, self.helper = 1.0, types.SimpleNamespace(recent=deque([0.0], 2))
        self.rng = np.random.default_rng(0)
        self.second.weight = self.first.weight if "shared" in traits else self.second.weight
        self.first.bias.requires_grad = "frozen" not in traits
        self.teachers_drop.train("eval" not in traits)

    def forward(self, x):
        h = self.drop(self.first(x)).tanh() * self.gain + (self.a + self.b)
        if "buffers" in self.traits:
            self.mean = 0.9 * self.mean + 0.1 * h.detach().mean(0)
            self.queue = np.concatenate([self.queue, h.detach()[:1]])
            self.late = self.queue.sum(0) if len(self.queue) == 3 else self.late
            h = h - self.mean + self.queue.mean(0) + (0 if self.late is None else self.late)
        if "attributes" in self.traits:
            self.gain *= 0.9
            self.helper.recent.append(h.sum().item())
            h = h + 0.1 * sum(self.helper.recent) + self.rng.normal()
        return self.second(h) - self.teachers_drop(self.teacher(x))

    def get_extra_state(self):
        return list(self.helper.recent)

    def set_extra_state(self, recent):
        self.helper.recent = deque(recent, 2)


class Scaling(optim.Optimizer):
    """It changes the gradient, which `a + b` gives as one array, and has an awkward key."""

    def update(self, weight, grad, state, lr, decay):
        grad *= lr
        state["weights"] = 0.5 * state.get("weights", 0) + grad
        weight -= state["weights"]


class Keeping(optim.SGD):
    """It keeps state of its own, by parameter, and more through its own `state_dict`."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.slow, self.count = {}, 0

    def step(self):
        super().step()
        for x in (x for x in self.groups if x.grad is not None):
            self.slow[x] = 0.5 * (self.slow.get(x, 0) + x.data)
            x.data += 0.01 * (self.slow[x] + self.count % 2)
        self.count += 1

    def state_dict(self):
        return super().state_dict() | {"place": [self.count, "a list"]}

    def load_state_dict(self, state):
        assert state["place"] == [int(state["steps"]), "a list"]
        super().load_state_dict({key: x for key, x in state.items() if key != "place"})


OPTIMIZERS = {
    "default": lambda weights: None,
    "clipped": lambda weights: optim.SGD(weights, 0.1, 0.9, max_grad_norm=0.5),
    "muon": lambda weights: optim.Muon(weights[::-1][:5], 0.01),
    "scaling": lambda weights: Scaling(weights, 0.01),
    "keeping": lambda weights: Keeping(weights, 0.01),
}
TRAITS = "shared", "frozen", "eval", "buffers", "attributes", "schedule", "average"


def program(traits, kind, stop=None):
    mt.manual_seed(0)
    model = Net(traits)
    optimizer = OPTIMIZERS[kind](model.parameters())

    def batch(step):
        if step == stop:
            signal.raise_signal(signal.SIGINT)
        if step == 3 and "schedule" in traits:
            model.first.bias.requires_grad = True
            model.drop.eval()
            if optimizer:
                optimizer.lr /= 10
        return np.random.default_rng(step).normal(size=(4, 3)).astype("f")

    def loss(model, x):
        if "average" in traits:
            with mt.no_grad():
                model.teacher.weight += 0.1 * (model.first.weight - model.teacher.weight)
        return (model(x) ** 2).mean()

    return model, batch, loss, optimizer


@settings(max_examples=40)
@given(
    st.sets(st.sampled_from(TRAITS)), st.sampled_from([*OPTIMIZERS]), st.sets(st.integers(1, STEPS))
)
@example(set(TRAITS), "keeping", {1, 4, 5})
@example(set(TRAITS), "scaling", {2, 3})
def test_the_weights_are_those_of_a_loop_by_hand(traits, kind, stops):
    expected, batch, loss, optimizer = program(traits, kind)
    optimizer = optimizer or optim.AdamW(expected.parameters(), 1e-3)
    for step in range(1, STEPS + 1):
        x = batch(step)
        mt.manual_seed([SEED, step])
        optimizer.zero_grad()
        loss(expected, x).backward()
        optimizer.step()

    with tempfile.TemporaryDirectory() as out:
        for stop in sorted(stops):
            model, batch, loss, optimizer = program(traits, kind, stop)
            with pytest.raises(KeyboardInterrupt):
                mt.train(model, batch, loss, out, STEPS, optimizer, resume=True, seed=SEED)
        model, batch, loss, optimizer = program(traits, kind)
        mt.train(model, batch, loss, out, STEPS, optimizer, resume=True, seed=SEED)
        opened = mt.load(out, model=Net(traits))
    for each in (model, opened):
        np.testing.assert_equal(each.state_dict(), expected.state_dict())
    assert [x.training for x in model.modules()] == [x.training for x in expected.modules()]


def line():
    return nn.Linear(1, 1), lambda step: np.ones((1, 1), "f"), lambda model, x: model(x).sum()


def test_batches_that_run_out_leave_a_checkpoint_and_an_error(tmp_path):
    model, batch, loss = line()
    for count, out in ((25, tmp_path / "some"), (0, tmp_path / "none")):
        batches = iter([batch(0)] * count)
        with pytest.raises(mt.InputError, match=f"no batch for step {count + 1}"):
            mt.train(model, lambda _, batches=batches: next(batches), loss, out)
        assert (out / "model.safetensors").exists() == bool(count)
    assert [x["step"] for x in mt.train(model, batch, loss, tmp_path / "some", 26, resume=True)][
        -2:
    ] == [25, 26]


def test_a_weight_that_the_run_cannot_save_is_named():
    (model, batch, loss), head = line(), nn.Linear(1, 1)
    with pytest.raises(mt.InputError, match=r"a Tensor of shape \(1,.* gets a gradient"):
        mt.train(model, batch, lambda model, x: head(model(x)).sum(), None, 1)
    model.gain = mt.tensor(2.0, requires_grad=True)
    with pytest.raises(mt.InputError, match=r"model\.gain gets a gradient"):
        mt.train(model, batch, lambda model, x: loss(model, x) * model.gain, None, 1)
    assert mt.train(model, lambda step: mt.tensor(batch(step), True), loss, None, 1)


@pytest.mark.parametrize("limit", [None, 1.0])
def test_a_nan_gradient_at_the_last_step_keeps_the_last_good_checkpoint(tmp_path, limit):
    model, _, _ = line()

    def loss(model, step):
        return (model.weight * 0 + (step < 4)).sqrt().sum()

    sgd = optim.SGD(model.parameters(), 0.1, max_grad_norm=limit)
    with pytest.raises(mt.Diverged, match="not finite"):
        mt.train(model, int, loss, tmp_path, 4, sgd, save_every=3, keep_checkpoints=1)
    assert [x.name for x in tmp_path.glob("checkpoints/*")] == ["step-00000003.safetensors"]
    assert np.isfinite(mt.load(tmp_path, model=nn.Linear(1, 1)).weight).all()


def test_in_16_bits_a_change_to_a_weight_is_kept():
    model, batch, _ = line()
    model.average = nn.Parameter(np.ones(1, "f"), requires_grad=False)

    def loss(model, x):
        with mt.no_grad():
            model.average += 2.0**-12
        assert model(x).dtype.name == "bfloat16"
        return F.mse_loss(model(x), x)

    mt.train(model, batch, loss, None, 4, precision="bf16")
    assert model.average.item() == 1 + 2.0**-10


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_stops_a_batch_that_blocks(tmp_path, number):
    def blocked(step):
        for _ in range(2):
            signal.raise_signal(number)
        pytest.fail("it would have gone on waiting")

    model, _, loss = line()
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        mt.train(model, blocked, loss, tmp_path)


def test_a_parent_calls_its_childs_own_train():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    assert nn.Sequential(nn.Sequential(child := Merging(1, 1))).eval() and child.is_merged
