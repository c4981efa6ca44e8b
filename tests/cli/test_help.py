"""What --help prints is what a run gets."""

import argparse
import json
import re

import pytest

from minitransformer import cli
from minitransformer.runs.settings import FIELDS, FOR_PAIRS, FOR_TEXT
from minitransformer.training import loop

from ..helpers import run, write_corpus

# These depend on the data or the machine, or config.json has null for them.
IN_WORDS = {
    "columns",
    "select",
    "tokenizer",
    "valid_src",
    "valid_text",
    "context",
    "weight_decay",
    "cosine_end",
}
IN_WORDS |= {"split", "workers", "valid_every", "kv_heads", "embedding_dropout"}


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")

    def printed(*command):
        capsys.readouterr()
        assert run(*command, "--help") == 0
        return re.sub(r"\n {10,}", "  ", capsys.readouterr().out)  # one line for each flag

    return printed


def defaults_in(text, variant):
    """Each flag's default, as printed for a run with the flag `variant`, or for a plain one."""
    found = {}
    for flag, rest in re.findall(r"^  --([\w-]+)(.*)", text, re.MULTILINE):
        note = re.search(r"\(default: (.*?)(?:; with (--.*): (.*))?\)$", rest)
        value = "none" if not note else note[3] if variant and note[2] == variant else note[1]
        found[flag.replace("-", "_")] = value
    return found


def config_of(folder, monkeypatch, *args):
    """The config.json of a run with no other flags, which is stopped before its first step."""

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "run_steps", stop)
    assert run(*args, "--out", folder, "--device", "cpu") == 130
    return json.loads((folder / "config.json").read_text())


def assert_agree(printed, config, unused):
    real = config["model"] | config["training"]
    names = [x.name for x in FIELDS if x.name in printed and x.name not in unused]
    assert len(names) > 35
    for name in names:
        if name not in IN_WORDS or (name == "valid_every" and real[name]):
            assert printed[name] == str(real[name]).lower(), name


def test_a_translators_defaults(tmp_path, monkeypatch, help_of):
    src, tgt = write_corpus(tmp_path)
    config = config_of(tmp_path / "run", monkeypatch, "train", "--src", src, "--tgt", tgt)
    printed = defaults_in(help_of("train"), None)
    assert_agree(printed, config, {"src", "tgt", *FOR_TEXT, "norm", "gated", "bias"})
    assert (printed["optimizer"], printed["lr_factor"]) == ("adamw", "1.0")


def test_a_language_models_defaults(tmp_path, monkeypatch, help_of):
    text, _ = write_corpus(tmp_path)
    config = config_of(tmp_path / "run", monkeypatch, "train", "--text", text)
    printed = defaults_in(help_of("train"), "--text")
    assert_agree(printed, config, {"text", *FOR_PAIRS})
    assert (printed["tokenizer"], config["tokenizer"]) == ("char", "characters")


@pytest.mark.parametrize("variant", ["", "--preset annotated"])
def test_the_copy_tasks_defaults(tmp_path, monkeypatch, help_of, variant):
    config = config_of(tmp_path / "run", monkeypatch, "copy", *variant.split())
    assert_agree(defaults_in(help_of("copy"), variant), config, {"preset"} if variant else ())


def test_the_usual_flags_come_first_and_choices_are_listed(help_of):
    first, *others = help_of("train").split("\n\n")[2:]
    assert all(f"  --{x} " in first for x in ("out", "src", "tgt", "text", "preset", "steps"))
    assert first.count("  --") <= 10 and len(others) > 5
    assert "--tokenizer {char,bpe}" in "".join(others)


def test_every_argument_is_explained(help_of):
    commands = [((), cli.build_parser())]
    for path, parser in commands:
        assert help_of(*path).startswith("usage: ")
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                commands += [((*path, name), x) for name, x in action.choices.items()]
            else:
                assert action.help, (path, action.dest)
    assert len(commands) > len(cli.COMMANDS) + 1
