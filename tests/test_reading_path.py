"""What a learner reads is what runs: the model calls all that is taught, and little else."""

import functools
import importlib
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import minitransformer as mt
from docs import refresh
from minitransformer import nn, optim
from minitransformer.course.stages import STAGES
from minitransformer.decoding import beam, decoder, greedy
from minitransformer.kernels import edits
from minitransformer.training.step import take_step

from .helpers import padded_ids, run, small_model

SRC, TGT = padded_ids([5, 3, 4]), padded_ids([4, 2, 3], 1)
FILES = [file for files in refresh.READING_PATH.values() for file in files]

BLANKS = {place for stage in STAGES for place in stage.blanks}
QUOTED = {
    f"{match[1]} {match[2]}"
    for page in refresh.PAGES
    for match in re.finditer(r"<!-- source: (\S+/\S+) (\S+) -->", page.read_text("utf-8"))
}
ALSO_TAUGHT = {
    *(f"nn/rules.py {x}" for x in ("embedding", "add_dropout", "activation")),
    *(f"nn/functional.py {x}" for x in ("linear", "layer_norm")),
    *(f"nn/rules.py SmoothedTarget.{x}" for x in ("dot", "dense", "without_padding")),
    *(f"models/transformer.py Transformer.{x}" for x in ("encode", "decode", "embed")),
    *("nn/functional.py label_smoothed_kl", "nn/masks.py padding_mask", "nn/masks.py Mask.bias"),
    *("nn/cache.py Cache.extend", "nn/cache.py Cache.once"),
}
# The guide teaches these as parts of the engine, or for other models.
NOT_OF_THE_MODEL = {
    *(f"autograd/rules.py {x}" for x in ("subtract", "divide", "exp", "log", "sin", "tanh")),
    *(f"autograd/rules.py {x}" for x in ("reduce_sum", "share_among", "matmul")),
    *(f"autograd/gradcheck.py {x}" for x in ("slope", "upstream_for", "agree")),
    *("autograd/transforms.py vjp", "autograd/transforms.py jvp", "optim/rules.py sgd"),
    *("decoding/sampling.py draw", "training/step.py take_step"),
}
TAUGHT = sorted((BLANKS | QUOTED | ALSO_TAUGHT) - NOT_OF_THE_MODEL)


def train(model, *ids):
    adam = optim.Adam(model.parameters(), lambda step: optim.noam_rate(step, 16, 1.0, 4))
    return take_step(model, adam, lambda model, ids: model.loss(*ids), ids).item()


def everything():
    """Numbers from a step of each kind of model, and from both searches."""
    mt.manual_seed(0)
    model, limits = small_model(dropout=0.1), np.full(3, 4)
    config = mt.Config.preset("gpt", vocab_size=11, decoder_layers=1, d_model=16, d_ff=8)
    found = [train(model, SRC, TGT, TGT), train(model, SRC, TGT, TGT)]
    found.append(train(mt.LanguageModel(config), TGT, TGT))
    found += np.concatenate(greedy.greedy(decoder.CachedDecoder(model, SRC), limits)).tolist()
    return found + [
        x.score for (x,) in beam.beam_search(decoder.CachedDecoder(model, SRC), limits, 2)
    ]


def spoil(result):
    """The same kind of thing, with other values."""
    if isinstance(result, tuple):
        return spoil(result[0]), *result[1:]
    if isinstance(result, dict):
        return {key: -x for key, x in result.items()}
    if isinstance(result, list):
        return [x[1:] if isinstance(x, list) else x * 0 for x in result]
    if getattr(result, "dtype", None) == np.bool_:
        return np.ones_like(result)
    return np.where(np.isinf(result), 0, result * 0.5 + 0.1)


def break_everywhere(monkeypatch, place):
    """Replace the function under each name that the package has for it."""
    file, symbol = place.split()
    *path, name = symbol.split(".")
    module = importlib.import_module(f"minitransformer.{file[:-3].replace('/', '.')}")
    owner = functools.reduce(getattr, path, module)
    right = vars(owner)[name]

    @functools.wraps(right)
    def wrong(*args, cache=None, **kwargs):
        if name == "adam":  # it returns nothing
            return None
        result = getattr(right, "plain", right)(
            *args, **kwargs, **({"cache": cache} if cache else {})
        )
        is_padding = name == "extend" and result[0].dtype == bool
        return result if is_padding else spoil(result)

    def raises(*args, **kwargs):
        raise ZeroDivisionError

    replacement = raises if name in ("apply", "unwrap", "newest_first") else wrong
    ours = [x for key, x in sys.modules.items() if key.startswith("minitransformer")]
    for holder in (owner, *ours):
        for key in [key for key, x in vars(holder).items() if x is right]:
            monkeypatch.setattr(holder, key, replacement)
    if name == "relu":
        monkeypatch.setitem(nn.rules.ACTIVATIONS, "relu", replacement)


@pytest.mark.parametrize("place", TAUGHT)
def test_break_anything_that_is_taught_and_the_model_breaks(place, monkeypatch):
    before = everything()
    break_everywhere(monkeypatch, place)
    if place.endswith((" apply", " unwrap", " newest_first")):  # these have no value to spoil
        with pytest.raises(ZeroDivisionError):
            everything()
    else:
        after = everything()
        assert len(after) != len(before) or np.abs(np.subtract(after, before)).max() > 1e-3


def calls_made_by(work):
    """Each function of the package that ran."""
    places, before = set(), sys.getprofile()

    def profile(frame, event, _):
        path = Path(frame.f_code.co_filename)
        if event == "call" and path.is_relative_to(refresh.PACKAGE):
            places.add(f"{path.relative_to(refresh.PACKAGE).as_posix()} {frame.f_code.co_qualname}")

    sys.setprofile(profile)
    try:
        work()
    finally:
        sys.setprofile(before)
    return places


def test_the_readmes_table_is_what_a_plain_step_and_greedy_decoding_run():
    model = small_model(dropout=0.1)
    adam = optim.Adam(model.parameters(), lambda step: optim.noam_rate(step, 16, 1.0, 4))
    search = decoder.CachedDecoder(model, SRC)

    def work():
        take_step(model, adam, lambda model, ids: model.loss(*ids), (SRC, TGT, TGT))
        greedy.greedy(search, np.full(3, 4))

    assert {place.split()[0] for place in calls_made_by(work)} == set(FILES)


def test_the_switch_watches_the_whole_path():
    assert set(FILES) <= set(edits.WATCHED)


def test_the_path_shows_nothing_of_the_kernels_but_one_decorator():
    for file in set(FILES) - {"support/slots.py"}:
        source = (refresh.PACKAGE / file).read_text("utf-8")
        assert "kernel" not in edits.REMARK.sub(r"\1", source).lower(), file


def test_a_default_copy_runs_what_is_taught():
    ran = calls_made_by(lambda: run("copy", "--steps=1", "--d-model=8", "--device=cpu"))
    rules = "linear", "softmax", "layer_norm", "dropout", "attention", "label_smoothed_kl"
    assert {f"nn/rules.py {name}" for name in rules} <= set(ran)
    assert {"autograd/tensor.py Tensor.backward", "optim/rules.py adam"} <= set(ran)
    assert {"training/step.py take_step", "models/transformer.py Transformer.forward"} <= set(ran)
    assert not [place for place in ran if place.startswith(("kernels/cpu", "kernels/layers"))]
