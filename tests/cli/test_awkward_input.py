"""Input, files and machines that a command must cope with, or refuse by name."""

import errno
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import xml.etree.ElementTree as xml

import ml_dtypes
import numpy as np
import pytest
import sacrebleu
import safetensors.numpy

import minitransformer as mt
from minitransformer.data.tokenizers import Subwords
from minitransformer.explain import plots
from minitransformer.runs.folder import Folder
from minitransformer.support import workers
from minitransformer.training.tasks import Translation

from ..helpers import ROOT, command, refusal, run, small_model, spawn, train_args, write_corpus
from ..training.test_resume import BUSY, outcome, posix_only
from .test_commands import SAVED, feed, translated

CPU = ("--device", "cpu")


def test_repeated_corpora_are_joined(tmp_path, capsys):
    src, tgt = write_corpus(tmp_path, 40, 1, "more")
    assert run(*train_args(tmp_path, steps=1), "--src", src, "--tgt", tgt) == 0
    assert "8 of the 160 pairs" in capsys.readouterr().err
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 2, *CPU) == 0
    assert "equally often" in refusal(capsys, *train_args(tmp_path, "other"), "--src", src)


def test_every_reference_is_used(tmp_path, capsys):
    texts = {"src": "zwölf eins acht drei", "a": "twelve one eight three", "b": "no"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8")
    files = ["--src", tmp_path / "src", "--ref", tmp_path / "a", "--ref", tmp_path / "b"]
    assert run("evaluate", SAVED, *files, *CPU) == 0
    expected = sacrebleu.corpus_bleu(
        mt.load(SAVED).translate([texts["src"]]), [[texts["a"]], ["no"]]
    )
    out = capsys.readouterr().out
    assert "nrefs:2" in out and f"BLEU = {expected.score:.2f}" in out and expected.score > 0


def test_tokenised_references_get_our_advice_once(tmp_path, capsys, caplog):
    (tmp_path / "src").write_text("eins .\n" * 3)
    assert run("evaluate", SAVED, "--src", tmp_path / "src", "--ref", tmp_path / "src", *CPU) == 0
    assert capsys.readouterr().err.count("--tokenize none") == 1 and not caplog.records


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("section", "change"), [("model", {"heads": 4}), ("training", {"warmup": 7})]
)
def test_an_edited_config_is_refused(tmp_path, version, section, change):
    folder = shutil.copytree(ROOT / f"tests/saved/format-{version}/run", tmp_path / "run")
    content = json.loads((folder / "config.json").read_text())
    content["training"]["pairs"] = "moved.tsv"
    (folder / "config.json").write_text(json.dumps(content, sort_keys=True))
    assert mt.load(folder)
    content[section] |= change
    (folder / "config.json").write_text(json.dumps(content))
    with pytest.raises(mt.InputError, match=r"config\.json was edited"):
        mt.load(folder)


@pytest.mark.parametrize("kind", ["model.safetensors", "checkpoints/*", "snapshots/*"])
def test_one_flipped_byte_is_refused_by_name(tmp_path, capsys, kind):
    assert run(*train_args(tmp_path, steps=2, valid_every=2)) == 0
    (path,) = (tmp_path / "run").glob(kind)
    data = bytearray(path.read_bytes())
    data[-40] ^= 1
    path.write_bytes(data)
    args = (
        ["translate", tmp_path / "run"] if "*" not in kind else [*train_args(tmp_path), "--resume"]
    )
    assert f"{path} is damaged" in refusal(capsys, *args)


def test_bfloat16_weights_load_from_a_file(tmp_path):
    path = shutil.copytree(SAVED, tmp_path / "run") / "model.safetensors"
    weights = {
        k: x.astype(ml_dtypes.bfloat16) for k, x in safetensors.numpy.load_file(path).items()
    }
    safetensors.numpy.save_file(weights, path)
    done = spawn(command("translate", path.parent, *CPU), input=b"drei\n")
    assert done.stdout == b"three\n"


def test_resuming_goes_on_without_lost_snapshots(tmp_path, capsys):
    assert run(*train_args(tmp_path, steps=4, valid_every=2)) == 0
    shutil.rmtree(tmp_path / "run/snapshots")
    assert run(*train_args(tmp_path, valid_every=2), "--resume") == 0
    assert "snapshots of step(s) 2, 4 are missing" in capsys.readouterr().err


@posix_only
@pytest.mark.parametrize("call", [2, 4, 5], ids=["midway", "the last step's", "the average's"])
def test_ctrl_c_cuts_a_validation_short_and_loses_nothing(tmp_path, monkeypatch, capsys, call):
    assert run(*train_args(tmp_path, "whole", **BUSY)) == 0
    validate, calls = Translation.validate, []

    def interrupted(self, model):
        calls.append("began")
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGINT)
            calls.append("went on")
        return validate(self, model)

    monkeypatch.setattr(Translation, "validate", interrupted)
    assert run(*train_args(tmp_path, **BUSY)) == 130 and "went on" not in calls
    assert f"saved step {min(3 * call, 12)}" in capsys.readouterr().err
    assert run(*train_args(tmp_path, **BUSY), "--resume") == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


@posix_only
def test_ctrl_c_while_loading_prints_no_traceback(tmp_path):
    (tmp_path / "tqdm.py").write_text("import os; os.kill(os.getpid(), 2)")
    # A shell's background job would hand down its deafness to Ctrl-C.
    done = spawn(
        command("check"), cwd=tmp_path, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


@posix_only
def test_a_pipe_is_answered_line_by_line():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command("translate", SAVED, *CPU), cwd=ROOT, **pipes) as process:
        for word, expected in ((b"drei\n", b"three\n"), (b"eins\n", b"one\n")):
            process.stdin.write(word)
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline() == expected


def test_a_cut_translation_is_counted_and_the_limit_is_a_setting(capsys, monkeypatch, caplog):
    feed(monkeypatch, "zwölf eins acht\ndrei\n")
    assert run("translate", SAVED, "--max-output-ratio", 0, "--max-output-extra", 2, *CPU) == 0
    out, err = capsys.readouterr()
    assert out == "twelve one\nthree\n" and err.count("1 translation(s) were cut") == 1
    mt.load(SAVED).translate(["zwölf eins acht"], 1, max_output_ratio=0.4, max_output_extra=1)
    assert "1 translation(s) were cut" in caplog.text


@pytest.mark.parametrize("beam", [1, 8])
def test_translations_are_distinct_and_never_empty(beam):
    tokenizer = Subwords.learn(["ab ab a b"], 10)
    model = small_model(vocab_size=tokenizer.size, tie="none")
    likes = np.zeros(tokenizer.size, np.float32)
    likes[2], likes[3] = 9, -30  # the end token above all
    model.generator.register_forward_hook(lambda module, inputs, out: out * 0.1 + likes)
    translator = mt.Translator(model, tokenizer)
    (found,) = translator.n_best(["ab"], beam, beam)
    texts = [x.text.strip() for x in found]
    assert all(texts) and len(set(texts)) == beam
    assert translator.translate(["ab"], beam) == [found[0].text]


def test_bad_text_and_closed_streams_get_one_line(tmp_path, capsys, monkeypatch):
    out = ("--out", tmp_path / "p.png")
    assert "not valid UTF-8" in refusal(
        capsys, "plot", "attention", SAVED, "--text", "\udcff", *out
    )
    with pytest.raises(mt.InputError, match="line 2: the text is not valid UTF-8"):
        mt.load(SAVED).translate(["eins", "\udcff"])
    monkeypatch.setattr(sys, "stdin", None)
    assert "input is closed" in refusal(capsys, "translate", SAVED, *CPU)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert "output is closed" in refusal(capsys, "translate", SAVED, *CPU)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_output_gets_one_line():
    with open("/dev/full", "w") as full:
        argv = command("translate", SAVED, *CPU)
        done = subprocess.run(argv, input=b"eins", stdout=full, stderr=subprocess.PIPE, cwd=ROOT)
    assert done.returncode == 1 and b"Traceback" not in done.stderr
    assert os.strerror(errno.ENOSPC).encode() in done.stderr.splitlines()[-1]


def test_huge_settings_work(tmp_path, capsys, monkeypatch):
    assert translated(capsys, monkeypatch, "drei", "--batch-tokens", 10**30) == ["three"]
    assert run(*train_args(tmp_path, steps=1, batch_tokens=10**30, max_length=10**30)) == 0


def test_any_text_makes_a_valid_picture_and_one_note(tmp_path):
    notes, records = [], [{"step": 1, "loss": 1, "lr": 1, "valid_exact": 100}]
    figure = plots.training({"a\x1b[0m\udcff \U00013000\U00013001": records})
    plots.save(figure, str(tmp_path / "p.svg"), notes.append)
    assert xml.parse(tmp_path / "p.svg") and len(notes) == 1
    assert figure.axes[1].get_ylim() == (0, 105)
    assert figure.axes[1].get_xlim() == figure.axes[0].get_xlim()


@posix_only
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP, errno.EINVAL])
def test_training_saves_on_a_disk_with_no_sync_modes_or_locks(tmp_path, monkeypatch, number):
    def unsupported(*_, **__):
        raise OSError(number, os.strerror(number))

    for name in ("os.fsync", "fcntl.flock", "pathlib.Path.chmod"):
        monkeypatch.setattr(name, unsupported)
    assert run(*train_args(tmp_path, steps=2)) == run(*train_args(tmp_path), "--resume") == 0
    assert Folder(tmp_path / "run").steps_of("checkpoints") == [2, 8]


def test_a_pmix_launcher_is_noticed_and_a_missing_library_is_named(tmp_path, capsys, monkeypatch):
    def no_library(*_):
        raise RuntimeError("cannot load MPI library")

    monkeypatch.setenv("PMIX_RANK", "1")
    monkeypatch.setattr("minitransformer.training.ranks.require", no_library)
    assert "only train" in refusal(capsys, "copy")
    assert "no MPI library" in refusal(capsys, *train_args(tmp_path))


def test_each_worker_limits_its_own_blas_threads(monkeypatch):
    import threading

    limited, limit = set(), workers.blas().limit
    monkeypatch.setattr(
        workers.blas(), "limit", lambda **how: limited.add(threading.get_ident()) or limit(**how)
    )
    with workers.threads(2) as pool:
        assert set(pool.map(lambda _: threading.get_ident(), range(4))) <= limited
