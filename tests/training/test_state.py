"""Whatever a model holds, a resumed run equals an unbroken one, or is refused by name."""

import collections
import contextlib
import enum
import itertools
import random
import signal
import tempfile
import threading
import types

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.runs.folder import Folder

from ..helpers import refusal, run
from ..run_folders import language_args
from .test_changed_code import flag

STEPS = 5
Point, Colour = collections.namedtuple("Point", "x"), enum.Enum("Colour", "RED GREEN")
Box = types.SimpleNamespace


def add(x, key):
    x[key] = x[key] + 1
    return x


def grown(x):
    x += 1
    return x


def drawn(x):
    x.random()
    return x


def spawned(x):
    x.spawn(1)
    return x


def copy_of(x):
    return np.random.default_rng(x.bit_generator.state["state"]["state"]).random()


def twice(x):
    return [x, x]


# How each kind of state begins, how a step changes it, and the number that the model reads of it.
PLAIN = {
    "count": (lambda: 0, lambda x: x + 1, float),
    "huge": (lambda: 3**99, lambda x: x * 5, lambda x: x % 7),
    "flag": (lambda: False, lambda x: not x, float),
    "late": (lambda: None, lambda x: (x or "") + "é", len),
    "scalar": (lambda: np.float16(1), lambda x: x / 3, float),
    "array": (lambda: np.zeros(2), grown, np.sum),
    "complex": (lambda: np.ones(2, complex), lambda x: x * (1 + 1j), lambda x: x[0].imag),
    "tensor": (lambda: mt.tensor([1.0]), lambda x: x * 0.9, float),
    "list": (list, lambda x: x.append(len(x)) or x, sum),
    "tuple": (lambda: ([0], 1), lambda x: (add(x[0], 0), x[1] * 2), lambda x: x[0][0] + x[1]),
    "dict": (lambda: {(1, 2): 0, 3: np.inf}, lambda x: add(x, (1, 2)), lambda x: x[1, 2]),
    "aliased": (
        lambda: twice([0]),
        lambda x: twice(add([*x[0]], 0)),
        lambda x: add(x[0], 0) and x[1][0],
    ),
    "generator": (lambda: np.random.default_rng(0), drawn, copy_of),
    "spawning": (
        lambda: np.random.default_rng(0),
        spawned,
        lambda x: x.bit_generator.seed_seq.n_children_spawned,
    ),
}
OTHER = {
    "legacy": (lambda: np.random.RandomState(0), drawn, lambda x: x.get_state()[2]),
    "random": (lambda: random.Random(0), drawn, lambda x: x.getstate()[1][-1]),
    "listed": (lambda: [Box(n=0)], lambda x: add(vars(x[0]), "n") and x, lambda x: x[0].n),
    "nested": (lambda: Box(x=Box(n=0)), lambda x: add(vars(x.x), "n") and x, lambda x: x.x.n),
    "ordered": (lambda: collections.OrderedDict(n=0), lambda x: add(x, "n"), lambda x: x["n"]),
    "set": (set, lambda x: x | {len(x)}, len),
    "named": (lambda: Point(0), lambda x: Point(x.x + 1), lambda x: x.x),
    "enum": (lambda: None, lambda x: Colour.GREEN if x else Colour.RED, lambda x: x.value),
    "dtype": (lambda: None, lambda x: np.dtype("f8" if x is None else "f4"), lambda x: x.itemsize),
    "counter": (itertools.count, lambda x: (next(x), x)[1], lambda x: len(repr(x)) + next(x)),
    "objects": (lambda: np.array([0], object), grown, np.sum),
}
KINDS = PLAIN | OTHER


def advance(owner, kinds):
    total = 0.0
    for kind in kinds:
        _, change, read = KINDS[kind]
        setattr(owner, kind, change(getattr(owner, kind)))
        total += float(read(getattr(owner, kind)))
    return np.sin(total)


class Holder(nn.Module):
    def __init__(self, kinds, shared):
        self.layer, self.kinds, self.shared = nn.Linear(2, 2), sorted(kinds), shared
        self.harmless = [threading.Lock(), Box(unchanged=1), print, lambda: None]
        vars(self).update({kind: KINDS[kind][0]() for kind in kinds})

    def forward(self, x):
        return self.layer(x) + advance(self, self.kinds) + add(self.shared, "calls")["calls"] / 9


class HoldingSGD(optim.SGD):
    def __init__(self, params, kinds):
        super().__init__(params, 0.05, momentum=0.5)
        self.kinds = sorted(kinds)
        vars(self).update({kind: KINDS[kind][0]() for kind in kinds})

    def step(self):
        self.lr = 0.9 * self.lr + advance(self, self.kinds) / 1000
        super().step()


def program(in_model, in_optimizer=()):
    mt.manual_seed(0)
    shared = {"calls": 0}
    model = nn.Sequential(Holder((), shared), Holder(in_model, shared))
    return model, HoldingSGD(model.parameters(), in_optimizer)


def train(objects, out, stop=None, **options):
    def loss(model, step):
        if step == stop:  # after the model has changed, and so with no checkpoint
            model(np.ones(2, "f"))
            raise ZeroDivisionError
        return model(np.full(2, step, "f")).tanh().sum()

    with pytest.raises(ZeroDivisionError) if stop else contextlib.nullcontext():
        mt.train(objects[0], int, loss, out, STEPS, objects[1], save_every=2, **options)
    return [x.data.tobytes() for x in objects[0].parameters()]


def with_each_kind(test):
    for kind in KINDS:
        test = example({kind}, set(), 4, False)(test)
    return example(set(PLAIN), set(PLAIN), 4, True)(test)


SOME = st.sets(st.sampled_from([*PLAIN] * 4 + [*OTHER]), max_size=3)


@pytest.mark.filterwarnings("ignore:Pickle, copy, and deepcopy support")
@settings(max_examples=40)
@given(SOME, SOME, st.integers(3, STEPS), st.booleans())
@with_each_kind
def test_resuming_is_exact_or_names_what_is_unsaved(in_model, in_optimizer, stop, same_objects):
    expected = train(program(in_model, in_optimizer), None)
    unsaved = [f"model.1.{x}" for x in in_model & {*OTHER}]
    unsaved += [f"optimizer.{x}" for x in in_optimizer & {*OTHER}]
    with tempfile.TemporaryDirectory() as out:
        train(objects := program(in_model, in_optimizer), out, stop)
        assert mt.load(out, model=program(in_model)[0])[0].shared == {"calls": (stop - 1) // 2 * 4}
        objects = objects if same_objects else program(in_model, in_optimizer)
        if unsaved:
            with pytest.raises(mt.InputError, match="get_extra_state") as error:
                train(objects, out, resume=True)
            assert all(name in str(error.value) for name in unsaved)
            train(objects, out, resume="anyway")
        else:
            assert train(objects, out, resume=True) == expected


def test_the_first_save_names_what_is_unsaved_once(tmp_path, capsys):
    model, optimizer = program({"random"})
    model.register_forward_hook(lambda x, *_: setattr(x, "mask", nn.Mask(after=0)))
    train((model, optimizer), tmp_path)
    (said,) = (x for x in capsys.readouterr().err.splitlines() if "cannot be saved" in x)
    assert "model.1.random" in said and "model.mask" in said


class Plateau:
    def __init__(self):
        self.lr = 0.1

    def rate(self, step):
        self.lr /= 2
        return self.lr


def test_a_schedule_with_state_of_its_own_is_named(tmp_path):
    def objects():
        model = nn.Linear(2, 2)
        return model, optim.SGD(model.parameters(), Plateau().rate)

    train(objects(), tmp_path, stop=4)
    with pytest.raises(mt.InputError, match=r"optimizer\.lr changed"):
        train(objects(), tmp_path, resume=True)


def test_extra_state_saves_a_helper_object(tmp_path):
    class Saving(HoldingSGD):
        def get_extra_state(self):
            return {"state": self.random.getstate()}

        def set_extra_state(self, state):
            self.random.setstate(state["state"])

    def objects():
        return (model := program(())[0]), Saving(model.parameters(), {"random"})

    train(objects(), tmp_path, stop=4)
    assert train(objects(), tmp_path, resume=True) == train(objects(), None)


def test_any_error_from_batch_leaves_a_checkpoint(tmp_path):
    with pytest.raises(IndexError):
        mt.train(nn.Linear(1, 1), range(8).__getitem__, lambda x, _: x.bias.sum(), tmp_path)
    assert Folder(tmp_path).steps_of("checkpoints") == [7]


def test_the_kept_model_has_the_state_of_its_own_step(tmp_path):
    losses, (model, optimizer) = iter([2.0, 1.0, 3.0]), program({"count", "array"})
    train((model, optimizer), tmp_path, validate=lambda _: {"loss": next(losses)}, valid_every=2)
    for kept in (model, mt.load(tmp_path, model=program({"count", "array"})[0])):
        assert (kept[1].count, kept[1].array[0]) == (4, 4)


GROWING = """
import random
import minitransformer as mt

class Mine(mt.LanguageModel):
    def __init__(self, config):
        super().__init__(config)
        self.n, self.rng = 0, random.Random(0)

    def forward(self, ids):
        if self.training:
            self.n += 1
            self.rng.random()
        return super().forward(ids) * self.n
"""


def test_validation_and_the_loaded_model_see_what_a_commands_class_counted(tmp_path, capsys):
    (text := tmp_path / "valid").write_text("\nthe cat")  # `score` starts a text with a newline
    mine = flag(tmp_path, GROWING)
    args = *language_args(tmp_path, steps=6, workers=None, average=1), "--valid-text", text, *mine
    assert run(*args) == 0
    namespace = {}
    exec(GROWING, namespace)
    loaded = mt.load(tmp_path / "run", model=namespace["Mine"])
    assert loaded.model.n == 6
    reported = Folder(tmp_path / "run").read_metrics()[-1]["valid_loss"]
    assert reported == pytest.approx(-np.mean(loaded.score(["the cat"])[0]), 1e-5)
    assert "model.rng changed" in refusal(capsys, *args, "--steps", 7, "--resume")
    assert run(*args, "--steps", 7, "--resume-anyway") == 0


def test_validation_calls_train_and_gives_each_module_its_own_mode_back():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.is_merged = not mode
            return super().train(mode)

    model, seen = nn.Sequential(Merging(1, 1), nn.Dropout(0.5)).train(), []
    model[1].eval()

    def loss(model, _):
        seen.append((model[0].is_merged, model[1].training))
        return model[0].bias.sum()

    def validate(model):
        assert model[0].is_merged
        return {"loss": model.eval()[0].bias.item()}

    mt.train(model, int, loss, None, 3, validate=validate, valid_every=1)
    assert seen == [(False, False)] * 3 and not model[0].is_merged


def test_a_schedule_that_has_ended_is_refused():
    model, _ = program(())
    objects = model, optim.SGD(model.parameters(), lambda step: max(0, STEPS - step) / 100)
    train(objects, None)
    with pytest.raises(mt.InputError, match="rate of 0 at each of the optimizer's steps 6 to 10"):
        train(objects, None)


def test_a_signal_handler_that_python_did_not_set_is_no_error(monkeypatch):
    """As in a program that embeds Python, where `signal` gives None for it."""
    set_handler = signal.signal

    def foreign(number, handler):
        set_handler(number, set_handler(number, handler))  # None is a TypeError here

    monkeypatch.setattr(signal, "signal", foreign)
    monkeypatch.setattr(signal, "getsignal", lambda number: None)
    assert train(program(()), None)


@pytest.mark.simulated
def test_a_model_stays_on_its_device(plain_device):
    model = nn.Linear(1, 1).to(plain_device)
    mt.train(model, int, lambda model, _: model.bias.sum(), None, 1)
    assert model.bias.device.startswith(plain_device)
