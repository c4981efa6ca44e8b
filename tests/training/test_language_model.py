import unicodedata

import numpy as np
import pytest
import safetensors.numpy
import torch

import minitransformer as mt
from benchmarks.torch_language import TorchLanguageModel
from minitransformer.data.running_text import RunningText
from minitransformer.runs.folder import Folder
from minitransformer.runs.settings import resolve

from ..helpers import assert_close, command, refusal, run
from ..run_folders import CPU, SAVED, TEXT, language_args, outcome


def test_the_default_recipe_is_within_its_budget():
    config, settings = resolve({"text": "any"})
    model = mt.LanguageModel(mt.Config.preset(settings.preset, vocab_size=65))
    assert sum(x.size for x in model.parameters()) <= 850_000 and config.max_positions == 64
    assert settings.steps * settings.batch_tokens <= 1_540_000


def test_the_real_loop_is_a_plain_torch_loop(tmp_path):
    assert run(*language_args(tmp_path, log_every=1, lr=0.01, weight_decay=0.5, split=2)) == 0
    ours, lines = mt.load(tmp_path / "run"), Folder(tmp_path / "run").read_metrics()
    mt.manual_seed(1)
    theirs, start = TorchLanguageModel(ours.model.config), mt.LanguageModel(ours.model.config)
    theirs.load_state_dict({k: torch.tensor(x) for k, x in start.state_dict().items()})
    groups = [{"params": x, "weight_decay": 0.5 * (x.ndim > 1)} for x in theirs.parameters()]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    train, valid = np.split(ours.tokenizer.encode([TEXT])[0], [len(TEXT) * 9 // 10])

    def total_loss(ids):
        ids = torch.tensor(np.array(ids))
        return torch.nn.functional.cross_entropy(
            theirs(ids[:, :-1]).mT, ids[:, 1:], reduction="sum"
        )

    for line, starts in zip(
        lines, RunningText(None, train, valid, 16, "").epoch([1, 0, 0, 1], 6), strict=False
    ):
        adam.zero_grad()
        (loss := total_loss([train[i : i + 17] for i in starts]) / 96).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        fall = 0.02 + 0.98 * (1 + np.cos(np.pi * (line["step"] - 2) / 6)) / 2
        for group in adam.param_groups:
            group["lr"] = 0.01 * (line["step"] / 2 if line["step"] < 2 else fall)
        adam.step()
        assert_close([line["loss"], line["lr"]], [loss.item(), group["lr"]], 1e-5)
    for name, value in safetensors.numpy.load_file(tmp_path / "run/model.safetensors").items():
        assert_close(value, theirs.get_parameter(name), 1e-4)
    total = sum(total_loss([valid[i : i + 17]]) for i in range(0, len(valid) - 1, 16))
    assert_close(lines[-1]["valid_loss"], total / (len(valid) - 1))


@pytest.mark.parametrize(
    "extra",
    [{}, {"tokenizer": "bpe", "vocab_size": 280}, {"precision": "bf16", "dropout": 0.1}],
    ids=str,
)
def test_four_steps_then_four_more_equal_eight(tmp_path, extra):
    extra = extra | {"workers": 2, "cosine_end": 8, "batch_tokens": 400}
    assert (
        run(*language_args(tmp_path, "whole", **extra))
        == run(*language_args(tmp_path, steps=4, **extra))
        == 0
    )
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 8, *CPU) == 0
    assert outcome(tmp_path / "run")[:2] == outcome(tmp_path / "whole")[:2]


def test_ranks_train_the_same_bits_as_workers(tmp_path, mpiexec):
    options = {"tokenizer": "bpe", "vocab_size": 270, "freeze": "norm"}
    done = mpiexec(2, command(*language_args(tmp_path, "ranks", **options)))
    assert done.returncode == run(*language_args(tmp_path, workers=2, **options)) == 0, done.stderr
    assert outcome(tmp_path / "ranks")[:2] == outcome(tmp_path / "run")[:2]


@pytest.mark.parametrize("kernels", ["--kernels", "--no-kernels"])
def test_a_step_on_the_device_never_waits(tmp_path, simulator, kernels):
    waits = []
    for steps in (2, 4):
        simulator.reset()
        assert (
            run(
                *language_args(tmp_path, str(steps), device="cuda", steps=steps, kv_heads=1),
                kernels,
            )
            == 0
        )
        waits.append(simulator.counts["waits"])
    assert waits[0] == waits[1] > 0


def test_a_file_as_people_save_it_trains_the_same_model(tmp_path):
    saved = "\ufeff" + unicodedata.normalize("NFD", TEXT).replace("\n", "\r\n")
    assert run(*language_args(tmp_path, "clean")) == run(*language_args(tmp_path, text=saved)) == 0
    assert outcome(tmp_path / "run")[0] == outcome(tmp_path / "clean")[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": "abc"}, "validation text is too short"),
        ({"text": ""}, "two different characters"),
        ({"src": "x"}, "--src does not go with --text"),
        ({"vocab_size": 300}, "needs --tokenizer bpe"),
        ({"tokenizer": "bpe", "vocab_size": 99}, "at least 256"),
        ({"optimizer": "adam", "weight_decay": 0.1}, "needs optimizer adamw"),
        ({"lr": 0.1, "lr_factor": 1}, "either lr or lr_factor"),
        ({"init": SAVED}, "is a translator"),
        ({"freeze": "*"}, "no weight to train"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(tmp_path, capsys, changes, message):
    assert message in refusal(capsys, *language_args(tmp_path, **changes))
    assert not (tmp_path / "run").exists()
