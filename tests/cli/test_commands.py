import io
import json
import os
import re
import select
import subprocess
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import kernels
from minitransformer.autograd import rules
from minitransformer.cli import translate
from minitransformer.data import copy_task
from minitransformer.explain import gradient_checks
from minitransformer.runs.folder import Folder

from ..helpers import (
    ROOT,
    command,
    flags,
    number_pairs,
    refusal,
    run,
    spawn,
    train_args,
    write_corpus,
)

SAVED = ROOT / "tests/saved/format-1/run"


def feed(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def translated(capsys, monkeypatch, text, *flags, folder=SAVED):
    feed(monkeypatch, text)
    capsys.readouterr()
    assert run("translate", folder, "--device", "cpu", *flags) == 0
    return capsys.readouterr().out.splitlines()


@pytest.mark.parametrize("reverse", [False, True])
def test_copy_learns_and_leaves_an_ordinary_run(tmp_path, capsys, monkeypatch, reverse):
    options = ["--reverse"] * reverse
    assert run("copy", "--out", tmp_path / "run", "--device", "cpu", *options) == 0
    out, err = capsys.readouterr()
    assert int(re.search(r"(\d+) of 1000", out)[1]) >= 995
    assert "\r" not in err and len(err.splitlines()) < 8  # no progress bar in a log
    found = translated(capsys, monkeypatch, "3 1 4 1 5\n", folder=tmp_path / "run")
    assert found == ["5 1 4 1 3" if reverse else "3 1 4 1 5"]
    feed(monkeypatch, "3\nthree\n")
    assert "line 2: a copy model reads only digits" in refusal(
        capsys, "translate", tmp_path / "run"
    )


def test_a_short_copy_training_on_the_device(plain_device, tmp_path):
    assert (
        run("copy", "--out", tmp_path, "--device", plain_device, "--steps", 40, "--d-model", 16)
        == 0
    )
    metrics = Folder(tmp_path).read_metrics()
    assert metrics[-1]["loss"] < 0.85 * metrics[0]["loss"]


@pytest.mark.simulated
def test_copy_takes_the_same_steps_as_the_rules_on_the_cpu(device, tmp_path, monkeypatch):
    draw = copy_task.draw  # the simulator takes half a minute over the usual 1,200 test sequences
    monkeypatch.setattr(copy_task, "draw", lambda count, *args: draw(min(count, 64), *args))

    def losses(name, *options):
        size = flags(steps=8, batch_sentences=8, d_model=16, d_ff=16, log_every=1, split=1)
        assert run("copy", "--out", tmp_path / name, *size, *options) == 0
        return [line["loss"] for line in Folder(tmp_path / name).read_metrics()]

    flag = "--kernels" if kernels.guard.enabled.get() else "--no-kernels"
    expected = losses("expected", "--device", "cpu", "--no-kernels")
    assert len(expected) == 8
    np.testing.assert_allclose(losses("found", "--device", device, flag), expected, rtol=1e-4)


def test_check_passes_with_no_extras():
    absent = "torch pytest hypothesis sentencepiece sacrebleu matplotlib graphviz cupy mpi4py"
    program = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
    program += "import minitransformer.__main__"
    done = spawn([sys.executable, "-c", program, "check"], text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^(\d{3}) of \1 gradient checks passed$", done.stdout, re.MULTILINE)


def test_check_fails_on_a_wrong_rule(plain_device, capsys, monkeypatch):
    monkeypatch.setattr(
        rules, "exp", lambda x: (np.exp(x), lambda grad: (grad * np.exp(x) * 1.001,))
    )
    chosen = [
        c for c in gradient_checks.checks(plain_device) if c.name in ("exp", "linear", "Linear")
    ]
    monkeypatch.setattr(gradient_checks, "checks", lambda device: chosen)
    assert run("check", "--device", plain_device) == 1
    out, err = capsys.readouterr()
    assert [line.split()[0] for line in out.splitlines() if "FAILED" in line] == ["exp"]
    assert "the rule of exp is wrong: input 0, element (0,)" in err and "kernel of" not in err


@pytest.mark.parametrize(("in_value", "in_gradient"), [(1, 1.01), (1.01, 1.01)])
def test_check_names_a_wrong_kernel(capsys, monkeypatch, in_value, in_gradient):
    right = mt.kernels.KERNELS["cpu"]["layer_norm"]

    def wrong(*arrays, **options):
        value, pullback = right(*arrays, **options)
        return value * in_value, lambda grad: pullback(grad * in_gradient)

    monkeypatch.setitem(mt.kernels.KERNELS["cpu"], "layer_norm", wrong)
    chosen = [check for check in gradient_checks.checks("cpu") if check.name == "layer_norm"]
    monkeypatch.setattr(gradient_checks, "checks", lambda device: chosen)
    assert run("check", "--device", "cpu") == 1
    error = capsys.readouterr().err
    assert "the kernel of layer_norm is wrong" in error and "rule of" not in error


def test_train_writes_a_run_folder(tmp_path, capsys):
    valid = write_corpus(tmp_path, 10, 1, "valid")
    valid[0].write_text(valid[0].read_text("utf-8").replace("eins", "Ω"), "utf-8")
    assert (
        run(*train_args(tmp_path, steps=None, epochs=2, valid_src=valid[0], valid_tgt=valid[1]))
        == 0
    )
    assert capsys.readouterr().out == ""
    config = json.loads((tmp_path / "run/config.json").read_text())
    assert (config["format_version"], config["model"]["d_model"], config["training"]["split"]) == (
        2,
        16,
        1,
    )
    tokenizer, last = (
        mt.load(tmp_path / "run").tokenizer,
        Folder(tmp_path / "run").read_metrics()[-1],
    )
    targets = tokenizer.encode([tgt for _, tgt in number_pairs(120)])
    assert last["tokens"] == 2 * sum(len(ids) + 1 for ids in targets)
    assert last.keys() >= {"step", "loss", "lr", "seconds", "valid_loss", "valid_bleu"}
    assert 3 in tokenizer.encode(["Ω"])[0]  # the validation text taught it nothing


def test_text_with_no_spaces_is_learnt(tmp_path, capsys):
    rng, table = np.random.default_rng(0), str.maketrans("一二三四五", "いろはにほ")
    lines = ["".join(rng.choice(list("一二三四五"), rng.integers(1, 4))) for _ in range(300)]
    (tmp_path / "zh.tsv").write_text(
        "".join(f"{x}\t{x.translate(table)}\n" for x in lines), "utf-8"
    )
    settings = {
        "src": None,
        "tgt": None,
        "pairs": tmp_path / "zh.tsv",
        "vocab_size": 15,
        "dropout": 0,
    }
    assert (
        run(
            *train_args(
                tmp_path,
                **settings,
                steps=400,
                cooldown_start=200,
                cooldown_end=400,
                warmup=50,
                lr_factor=0.5,
                valid_every=400,
                d_model=32,
            )
        )
        == 0
    )
    assert "holding out 15 of the 300" in capsys.readouterr().err
    assert mt.load(tmp_path / "run").translate(["三一五"]) == ["はいほ"]


def test_flags_override_a_toml_file_which_overrides_the_preset(tmp_path):
    text = '\ufeffpreset = "base"\r\nepochs = 9\r\nlr-factor = 2\r\n'
    text += "[model]\r\nd_ff = 99\r\ndropout = 0.2"
    (tmp_path / "recipe.toml").write_bytes(text.encode())
    assert run(*train_args(tmp_path, config=tmp_path / "recipe.toml", steps=1)) == 0
    saved = Folder(tmp_path / "run").read_run()
    assert (saved.model.norm_first, saved.model.dropout, saved.model.d_ff) == (False, 0.2, 24)
    assert (saved.training.lr_factor, saved.training.steps, saved.training.epochs) == (2, 1, None)


@pytest.mark.parametrize(
    ("changes", "toml", "message"),
    [
        ({}, "dropuot = 0.1", "'dropuot'; the nearest is 'dropout'"),
        ({}, 'smoothing = "a lot"', "smoothing must be a number"),
        ({}, "steps = ", "not valid TOML"),
        ({"dropuot": 0.1}, "", "--dropout"),
        ({"heads": 3}, "", "must divide"),
        ({"steps": 0}, "", "steps must be at least 1"),
        ({"lr_factor": "nan"}, "", "must be finite"),
        ({"epochs": 2}, "", "either steps or epochs"),
        ({"preset": "smal"}, "", "nearest is 'small'"),
        ({"tgt": None}, "", "both --src and --tgt"),
        ({"src": "absent.de"}, "", "cannot read absent.de"),
        ({"vocab_size": 8}, "", "vocab_size must be at least"),
        ({"precision": "tf32"}, "", "needs an NVIDIA GPU"),
        ({"positions": "learned", "max_positions": 3}, "", "learned positions"),
        ({"device": "tpu"}, "", "unknown device"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(tmp_path, capsys, changes, toml, message):
    (tmp_path / "recipe.toml").write_text(toml)
    assert message in refusal(
        capsys, *train_args(tmp_path, config=tmp_path / "recipe.toml", **changes)
    )
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_names_the_install_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    assert 'pip install ".[text]"' in refusal(capsys, *train_args(tmp_path))


def test_translate_keeps_order_and_blank_lines_across_chunks(capsys, monkeypatch):
    monkeypatch.setattr(translate, "CHUNK", 2)
    lines = ["zwölf eins acht", "", "drei fünf", " \t", "drei"]
    expected = ["twelve one eight", "", "three five", "", "three"]
    assert translated(capsys, monkeypatch, "\r\n".join(lines)) == expected
    assert mt.load(SAVED).translate(lines, beam=1, batch_tokens=4, workers=2) == expected
    assert translated(capsys, monkeypatch, "") == mt.load(SAVED).translate([]) == []

    rows = [
        row.split("\t") for row in translated(capsys, monkeypatch, "\n".join(lines), "--n-best", 2)
    ]
    assert [row[0] for row in rows] == list("11233455")
    assert rows[3][2] == "three five" != rows[4][2] and 0 > float(rows[3][1]) > float(rows[4][1])


def test_a_long_line_is_refused_by_number_before_any_work(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(translate, "CHUNK", 2)
    for long in ("eins " * 1025, "x" * 10**6):
        (tmp_path / "in").write_text("eins\n" * 4 + long)
        assert run("translate", SAVED, "--input", tmp_path / "in", "--device", "cpu") == 1
        out, err = capsys.readouterr()
        assert out == "" and "line 5 is over 1024 tokens" in err
    with pytest.raises(mt.InputError, match="line 2 is over 2 tokens"):
        mt.load(SAVED).translate(["eins", "eins zwei drei"], max_tokens=2)
    with pytest.raises(mt.InputError, match="not one string"):
        mt.load(SAVED).translate("eins")


def test_utf8_under_an_ascii_locale(tmp_path):
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    (tmp_path / "t.tsv").write_text("Männer\tMänner\n" * 40, "utf-8")
    args = train_args(
        tmp_path, src=None, tgt=None, pairs=tmp_path / "t.tsv", steps=30, valid_every=30
    )
    assert spawn(command(*args), env).returncode == 0
    done = spawn(
        command("translate", tmp_path / "run", "--device", "cpu"), env, input="Männer".encode()
    )
    assert done.stdout.decode().splitlines() == ["Männer"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_at_a_terminal_translate_answers_each_line_and_train_shows_a_bar(tmp_path):
    ours, theirs = os.openpty()
    argv = command("translate", SAVED, "--device", "cpu")
    with subprocess.Popen(argv, stdin=theirs, stdout=subprocess.PIPE, cwd=ROOT) as process:
        os.write(ours, b"drei\n")
        ready = select.select([process.stdout], [], [], 120)[0]
        os.write(ours, b"\x04")
        assert ready and process.stdout.readline() == b"three\n"
    pytest.importorskip("termios").tcsetwinsize(theirs, (24, 120))
    subprocess.run(command(*train_args(tmp_path)), stderr=theirs, cwd=ROOT, check=True, timeout=120)
    shown = b""
    while select.select([ours], [], [], 0.2)[0]:
        shown += os.read(ours, 1 << 16)
    assert re.search(rb"step 8/8, \S+ left, loss \S+, rate \S+, \S+ tokens/s", shown)


def test_evaluate_prints_sacrebleus_scores(tmp_path, capsys):
    import sacrebleu

    sources, references = (
        ["zwölf eins acht drei", "drei fünf"],
        ["twelve one eight three", "three five."],
    )
    (tmp_path / "src").write_text("\n".join(sources), "utf-8")
    (tmp_path / "ref").write_text("\n".join(references))
    outputs = mt.load(SAVED).translate(sources)
    args = (
        "evaluate",
        SAVED,
        "--src",
        tmp_path / "src",
        "--ref",
        tmp_path / "ref",
        "--device",
        "cpu",
    )
    for tokenize in ("13a", "none"):
        assert run(*args, "--tokenize", tokenize) == 0
        out = capsys.readouterr().out
        expected = sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenize).score
        assert expected > 0 and f"BLEU = {expected:.2f}" in out and f"|tok:{tokenize}|" in out
        assert f"chrF2 = {sacrebleu.corpus_chrf(outputs, [references]).score:.2f}" in out
        bleu = sacrebleu.BLEU(tokenize=tokenize).corpus_score(outputs, [references], 1000)
        assert f"95% confidence interval: {bleu._mean:.2f} ± {bleu._ci:.2f}" in out and bleu._ci
