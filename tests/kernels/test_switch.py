"""Kernels run only where they are asked for, and never skip a user's code."""

import shutil

import pytest

import minitransformer as mt
from minitransformer.kernels import edits, switch
from minitransformer.nn import functional as F
from minitransformer.support.modes import temporarily

from ..helpers import ROOT, command, padded_ids, run, small_model, spawn, train_args
from ..run_folders import CPU, SAVED

SRC, TGT = padded_ids([5, 3, 4]), padded_ids([4, 4, 4], 1)


def kernels_run_by(work):
    with temporarily(switch.log, ran := []):
        work()
    return ran


def test_the_kernels_were_proven_against_todays_source():
    assert not edits.edited_files(), "run: python -m minitransformer.kernels"


def test_the_switch_is_off_but_for_one_block():
    for on in (True, None):
        with mt.use_kernels(on):
            assert kernels_run_by(lambda: F.relu([1.0])) == ["activation"]
            with mt.use_kernels(False):
                assert not kernels_run_by(lambda: F.relu([1.0]))
    assert not kernels_run_by(lambda: small_model().loss(SRC, TGT, TGT).backward())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("copy --steps 1 --d-model 8", "off"),
        ("copy --steps 1 --d-model 8 --kernels", "on"),
        ("explore RUN --text drei --out PAGE", "off"),
        ("translate RUN --input FILE", "on"),
        ("translate RUN --input FILE --no-kernels", "off"),
        ("evaluate RUN --src FILE --ref FILE", "on"),
        ("score RUN --src FILE --tgt FILE", "on"),
        ("score RUN --src FILE --tgt FILE --model MINE", "off, because of --model"),
        ("score RUN --src FILE --tgt FILE --model MINE --kernels", "on"),
    ],
)
def test_a_command_says_first_whether_it_uses_kernels(tmp_path, capsys, line, said):
    (file := tmp_path / "text").write_text("drei\n")
    source = "import minitransformer as mt\nclass Mine(mt.Transformer): pass\n"
    (mine := tmp_path / "mine.py").write_text(source)
    words = {"RUN": SAVED, "FILE": file, "MINE": f"{mine}:Mine", "PAGE": tmp_path / "a.html"}
    ran = kernels_run_by(lambda: run(*(words.get(x, x) for x in line.split()), *CPU))
    assert capsys.readouterr().err.splitlines()[0] == f"device: cpu, kernels: {said}"
    assert bool(ran) == (said == "on")


def test_an_edit_is_what_a_long_command_runs_and_its_run_records(tmp_path, caplog):
    package = shutil.copytree(ROOT / "minitransformer", tmp_path / "minitransformer")
    source, line = (package / "nn/rules.py").read_text("utf-8"), "    n = centred / sigma\n"
    assert source.count(line) == 1
    (package / "nn/rules.py").write_text(
        source.replace(line, line + "    print('mine')\n"), "utf-8"
    )
    argv = command(*train_args(tmp_path, steps=1, workers=None, batch_tokens=600))
    done = spawn(argv, cwd=tmp_path, text=True)
    assert done.stderr.startswith("device: cpu, kernels: off, because nn/rules.py was edited")
    assert "mine" in done.stdout and "1 worker(s)" in done.stderr
    mt.load(tmp_path / "run")
    assert "other code" in caplog.text and "nn/rules.py" in caplog.text


def test_comments_docstrings_and_windows_line_ends_are_no_edit():
    source = (ROOT / "minitransformer/nn/rules.py").read_text("utf-8")
    edited = source.replace("    n = centred", '    # it\'s "normal"\n\n    n = centred')
    edited = edited.replace("/ sigma\n", "/ sigma  # mine\n").replace("three roads", "3 roads")
    assert edits.digest_of(edited.replace("\n", "\r\n")) == edits.digest_of(source)
    assert edits.digest_of("x = '#a'") != edits.digest_of("x = '#b'")


@mt.use_kernels(True)
def test_a_hook_turns_off_only_the_kernels_that_would_skip_it():
    model = small_model()
    assert model.loss(SRC, TGT, TGT).node.name == "linear_kl"  # it never makes its logits
    model.generator.register_forward_hook(lambda *_: None)
    ran = set(kernels_run_by(lambda: model.loss(SRC, TGT, TGT)))
    assert "Transformer.loss" not in ran and {"MultiheadAttention.forward", "layer_norm"} <= ran
