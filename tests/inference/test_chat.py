"""Chat templates give transformers' tokens, and cannot leave their sandbox."""

import json

import pytest
import torch

import minitransformer as mt
from minitransformer.data import chat

from ..helpers import refusal, run
from ..published_models import edit, make, transformers
from ..run_folders import CPU, feed

TEMPLATE = """\
{% for m in messages %}
    {% if m.role == "tool" %}{{ raise_exception("no tools") }}{% endif %}
{{ m.role[0] }}{% generation %}{{ m.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}a{% endif %}"""
MESSAGES = [{"role": "user", "content": "{{1}}"}]


def with_template(folder, template=TEMPLATE):
    model = make(folder, "llama")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "#"}
    edit(folder / "tokenizer_config.json", chat_template=template, **settings)
    return model


def test_the_greedy_reply_is_transformers(tmp_path):
    model, loaded = with_template(tmp_path), mt.load(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    options = {"add_generation_prompt": True, "return_dict": True}
    ids = tokenizer.apply_chat_template(MESSAGES, **options)["input_ids"]
    assert chat.prompt_ids(loaded.tokenizer, MESSAGES) == ids
    assert loaded.tokenizer.decode(ids) == "u{{1}}#\na"
    written = model.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)[0, len(ids) :]
    assert loaded.chat(MESSAGES, max_new_tokens=8, temperature=0) == tokenizer.decode(written)


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", MESSAGES, "unsafe"),
        ("{{ messages.clear() }}", MESSAGES, "unsafe"),
        ("{% for %}", MESSAGES, "the chat template failed"),
        ("", MESSAGES, "gave no text"),
        (None, MESSAGES, "no chat template"),
        (TEMPLATE, [{"role": "tool", "content": ""}], "no tools"),
        (TEMPLATE, "Hi", "messages must be a list"),
    ],
)
def test_what_cannot_be_rendered_is_refused(tmp_path, template, messages, cause):
    with_template(tmp_path, template)
    with pytest.raises(mt.InputError, match=cause):
        mt.load(tmp_path).chat(messages)


def test_a_conversation_remembers_its_turns(tmp_path, capsys, monkeypatch):
    with_template(tmp_path)
    loaded, messages, options = mt.load(tmp_path), [], {"max_new_tokens": 3, "temperature": 0}
    for line in ("a", "b"):
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": loaded.chat(messages, **options)})
    feed(monkeypatch, "a\n\nb\n")
    capsys.readouterr()
    assert run("generate", tmp_path, "--chat", "--max-new-tokens", 3, "--temperature", 0, *CPU) == 0
    assert capsys.readouterr().out == "".join(x["content"] + "\n" for x in messages[1::2])


def test_a_model_learns_to_answer_through_its_template(tmp_path, capsys):
    with_template(tmp_path / "base")
    for name in ("config.json", "generation_config.json"):  # only the tokenizer names an end
        edit(tmp_path / "base" / name, eos_token_id=None)
    (pairs := tmp_path / "pairs.tsv").write_text("x\tyes\ny\tno\n")
    args = ["train", "--init", tmp_path / "base", "--pairs", pairs, "--valid-pairs", pairs, *CPU]
    args += ["--chat", "--steps", 60, "--lr", 0.03, "--workers", 1, "--select", "exact"]
    assert run(*args, "--out", tmp_path / "run") == 0
    last = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert last["valid_exact"] == 100 and last["tokens"] == 60 * len("yes#no#")
    assert mt.load(tmp_path / "run").tokenizer.ends == (2,)  # "#", and not a line break
    capsys.readouterr()
    options = ["--chat", "--prompt", "y", "--temperature", 0, *CPU]
    assert run("generate", tmp_path / "run", *options) == 0
    assert run("generate", tmp_path / "run", *options, "--samples", 2) == 0
    assert capsys.readouterr().out == "no\n" * 3
    make(tmp_path / "base2")
    args[2] = tmp_path / "base2"
    assert "no chat template" in refusal(capsys, *args, "--out", tmp_path / "other")
