"""A run that began in format 4 resumes with the pairs that it began with, however it read them."""

import json
import types

import pytest

import minitransformer as mt
from minitransformer.runs.settings import Settings
from minitransformer.training.commands import sources

from ..data.test_tables import CODE, as_csv, as_lines

DOLLY = {"instruction": "Who fed it?", "context": "Ola fed it.", "response": "Ola"}
CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "extra": "c"}]
FILES = {
    "wide.csv": "id,de,en\ns001,Hund,dog\ns002,Katze,cat\n",
    "stray.tsv": "a\tb\nc\td\te\nf\tg\n",
    "words.tsv": "a\tb\nc\td\ninput\toutput\ne\tf\n",
    "code.csv": as_csv([("prompt", "completion"), *[("Add", CODE)] * 40]),
    "dolly.jsonl": as_lines([DOLLY]),
    "chat.json": json.dumps([{"messages": CHAT, "tools": [{"name": "look"}]}]),
}
# As release 0.4.0 read each file: its digest, and its first pair.
RELEASED = {
    "wide.csv": ("ddf47966977751b2558fec6e3e63d7d784c4cea6b22511715f623eaa376e1d52", ("id", "de")),
    "stray.tsv": ("7aa31506bd02bc169aa235d3daea7b5f9e5ed740586301f3012d7b32eaea65cb", ("a", "b")),
    "words.tsv": ("3d2c7f6dd1e329d27c7e47c007c49b4831f00c00c178b84b32a8e2b720aee463", ("e", "f")),
    "code.csv": (
        "4b9fb563687b5096e52df64970711af925767e77fdf152fde7f2818cbfd29182",
        ('Add,"int y = 0', " // add"),
    ),
    "dolly.jsonl": (
        "bbbe246656b2355c9a7c4341cedb47b4f43d8c6ff10c5c6007a19f24312b9156",
        ("Who fed it?", "Ola"),
    ),
    "chat.json": (
        "5030dd5147fd5711779df449b6df8592fbc18319a71266aa3382226b2e804fc7",
        (
            {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]},
            "b",
        ),
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_table_is_read_as_its_run_first_read_it(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILES[name].encode())
    settings = Settings(pairs=str(path), valid_pairs=str(path), chat=True)
    digest, first = RELEASED[name]
    run = types.SimpleNamespace(begun_in=4, data_sha256=digest)
    assert sources.read_both_pairs(settings, run, str, print)[0][0] == first
    run.data_sha256 = "of other text"
    with pytest.raises(mt.InputError, match="changed"):
        sources.read_both_pairs(settings, run, str, print)
