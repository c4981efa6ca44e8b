import shutil
import unicodedata

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st

import minitransformer as mt
from benchmarks.torch_language import TorchLanguageModel
from minitransformer.data.running_text import RunningText, cover
from minitransformer.runs.folder import Folder
from minitransformer.runs.settings import resolve

from ..helpers import ROOT, assert_close, command, flags, number_pairs, refusal, run
from ..training.test_ranks import mpiexec  # noqa: F401
from ..training.test_resume import outcome

TEXT = "".join(f"{de}  = {en}\n" for de, en in number_pairs(60))
CPU = ("--device", "cpu")
SAVED = ROOT / "tests/saved/format-1"


def args(folder, out="run", text=TEXT, **changes):
    (folder / "text").write_bytes(text.encode())
    given = {"text": folder / "text", "out": folder / out, "decoder_layers": 1, "d_model": 16}
    given |= {"d_ff": 16, "heads": 2, "context": 16, "batch_tokens": 96, "steps": 8, "warmup": 2}
    return ["train", *flags(**given | {"workers": 1, "device": "cpu"} | changes)]


def test_the_default_recipe_is_within_its_budget():
    config, settings = resolve({"text": "any"})
    model = mt.LanguageModel(mt.Config.preset(settings.preset, vocab_size=65))
    assert sum(x.size for x in model.parameters()) <= 850_000 and config.max_positions == 64
    assert settings.steps * settings.batch_tokens <= 1_540_000


def test_the_real_loop_is_a_plain_torch_loop(tmp_path):
    assert run(*args(tmp_path, log_every=1, lr=0.01, weight_decay=0.5, split=2)) == 0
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
    assert run(*args(tmp_path, "whole", **extra)) == run(*args(tmp_path, steps=4, **extra)) == 0
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 8, *CPU) == 0
    assert outcome(tmp_path / "run")[:2] == outcome(tmp_path / "whole")[:2]


def test_ranks_train_the_same_bits_as_workers(tmp_path, mpiexec):  # noqa: F811
    options = {"tokenizer": "bpe", "vocab_size": 270, "freeze": "norm"}
    done = mpiexec(2, command(*args(tmp_path, "ranks", **options)))
    assert done.returncode == run(*args(tmp_path, workers=2, **options)) == 0, done.stderr
    assert outcome(tmp_path / "ranks")[:2] == outcome(tmp_path / "run")[:2]


@pytest.mark.parametrize("kernels", ["--kernels", "--no-kernels"])
def test_a_step_on_the_device_never_waits(tmp_path, simulator, kernels):
    waits = []
    for steps in (2, 4):
        simulator.reset()
        assert (
            run(*args(tmp_path, str(steps), device="cuda", steps=steps, kv_heads=1), kernels) == 0
        )
        waits.append(simulator.counts["waits"])
    assert waits[0] == waits[1] > 0


def test_a_file_as_people_save_it_trains_the_same_model(tmp_path):
    saved = "\ufeff" + unicodedata.normalize("NFD", TEXT).replace("\n", "\r\n")
    assert run(*args(tmp_path, "clean")) == run(*args(tmp_path, text=saved)) == 0
    assert outcome(tmp_path / "run")[0] == outcome(tmp_path / "clean")[0]


@given(st.integers(2, 60), st.integers(1, 20), st.integers(1, 5))
def test_windows_stay_inside_the_text_and_validation_covers_it_once(size, context, count):
    data = RunningText(None, np.arange(size), np.arange(size), context, "")
    epochs = [np.concatenate(data.epoch([seed], count)) for seed in range(3)]
    assert all(len(x) == len(epochs[0]) and x.max() + data.longest < size for x in epochs)
    targets = [x.ids[:, 1:].ravel() for x in cover(data.valid, context, count)]
    assert np.concatenate(targets).tolist() == list(range(1, size))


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
        ({"init": SAVED / "run"}, "is a translator"),
        ({"freeze": "*"}, "no weight to train"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(tmp_path, capsys, changes, message):
    assert message in refusal(capsys, *args(tmp_path, **changes))
    assert not (tmp_path / "run").exists()


def printed(capsys, *line):
    capsys.readouterr()
    assert run(*line) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_the_commands_on_a_trained_model(tmp_path, capsys, tokenizer):
    assert run(*args(tmp_path, tokenizer=tokenizer, context=10**4)) == 0  # longer than the text
    model, lines, loaded = tmp_path / "run", ["eins =", "", "zwölf"], mt.load(tmp_path / "run")
    (tmp_path / "lines").write_text("\n".join(lines) + "\n", "utf-8")
    expected, how = loaded.generate(lines, 30, seed=3), ["--max-new-tokens", 30, "--seed", 3, *CPU]
    assert printed(capsys, "generate", model, "--prompt", lines[0], *how) == expected[0]
    rows = printed(capsys, "generate", model, "--input", tmp_path / "lines", *how)
    assert rows == "".join(
        x.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r") + "\n" for x in expected
    )

    rows = printed(
        capsys, "score", model, "--text", tmp_path / "lines", "--per-line", *CPU
    ).splitlines()
    figures = dict(row.split() for row in rows[3:])
    assert rows[1] == "line 2 tokens 0"
    assert_close(float(figures["loss"]), -np.concatenate(loaded.score(lines)).mean())
    assert_close(np.log(float(figures["perplexity"])), float(figures["loss"]), 1e-4)

    facts = dict(row.split(" ", 1) for row in printed(capsys, "info", model).splitlines())
    assert (facts["kind"], facts["step"], facts["layers.*.linear1.weight"]) == (
        "language model",
        "8",
        "32x16",
    )
    assert run("plot", "training", model, "--out", tmp_path / "a.png") == 0
    assert (
        run("plot", "attention", model, "--text", "eins\nzwei", "--out", tmp_path / "b.svg", *CPU)
        == 0
    )
    assert "use generate" in refusal(capsys, "translate", model)

    transformers = pytest.importorskip("transformers")
    assert run("export", model, "--out", tmp_path / "out") == 0
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    (ids,) = loaded.tokenizer.encode([TEXT[:50]])
    assert theirs(TEXT[:50]).input_ids == ids and theirs.decode(ids) == TEXT[:50]
    logits = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")(
        torch.tensor([ids])
    ).logits
    assert_close(loaded.model([ids]), logits)
    assert mt.load(tmp_path / "out").generate(lines, 30, seed=3) == expected


def test_a_model_that_transformers_lacks_is_not_exported(tmp_path, capsys):
    assert run(*args(tmp_path, steps=1, norm="layer")) == 0
    assert "needs norm = 'rms'" in refusal(
        capsys, "export", tmp_path / "run", "--out", tmp_path / "out"
    )


def test_a_translator_is_scored_and_fine_tuned(tmp_path, capsys):
    loaded = mt.load(SAVED / "run")
    right, wrong = loaded.score(["drei fünf", "eins"], ["three five", "two two two"])
    (best,) = loaded.n_best(["drei fünf"], 1, alpha=0.0)[0]
    assert_close(right.sum(), best.score)
    assert (len(right), len(wrong)) == (3, 4) and wrong.mean() < right.mean() - 1
    for name, text in (("src", "drei fünf"), ("tgt", "three five")):
        (tmp_path / name).write_text(text, "utf-8")
    out = printed(
        capsys, "score", SAVED / "run", "--src", tmp_path / "src", "--tgt", tmp_path / "tgt", *CPU
    )
    assert_close(float(dict(map(str.split, out.splitlines()))["loss"]), -right.mean())

    start = ["--init", SAVED / "run", "--pairs", SAVED / "pairs.tsv", "--steps", 1, *CPU]
    assert run("train", *start, "--out", tmp_path / "run") == 0
    assert mt.load(tmp_path / "run").translate(["drei fünf"]) == ["three five"]


def test_a_saved_language_model_of_format_2_opens_and_resumes(tmp_path):
    """Every later release must pass this on the same files."""
    shutil.copytree(ROOT / "tests/saved/format-2/language", tmp_path / "run")
    assert mt.load(tmp_path / "run").generate(["zwöl"], 1, temperature=0) == ["f"]
    text = ("--text", SAVED / "pairs.tsv")
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 202, *text, *CPU) == 0
