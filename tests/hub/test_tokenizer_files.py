"""A published tokenizer, a chat and a text to train on give the ids that transformers gives."""

import json

import numpy as np
import pytest
import tokenizers as lib

import minitransformer as mt
from minitransformer.data import answers, chat
from minitransformer.runs.folder import Folder
from minitransformer.runs.settings import Settings
from minitransformer.training.commands import sources

from ..helpers import refusal, run
from ..published_models import edit, make, transformers
from ..run_folders import CPU

TEXT = "Mango and the cat [INST] sat\n" * 9
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:GAP{{ m.content }}{{ eos_token }}"
TEMPLATE += "{{ image_token }}{% endfor %}{% if add_generation_prompt %}a:GAP{% endif %}"


def published(folder, kind, **settings):
    """Over bytes as GPT-2's tokenizer is, or as Llama 2's is in its tokenizer.json."""
    make(folder, kind)
    model = lib.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if kind == "llama":
        model = lib.Tokenizer(lib.models.BPE(byte_fallback=True))
        model.pre_tokenizer = lib.pre_tokenizers.Metaspace()
        special = ["<unk>", "<s>", "</s>"]
        letters = list(map(chr, range(128)))
        trainer = lib.trainers.BpeTrainer(
            vocab_size=200, special_tokens=special, initial_alphabet=letters
        )
        model.train_from_iterator([TEXT], trainer)
        spaces = [lib.normalizers.Prepend("▁"), lib.normalizers.Replace(" ", "▁")]
        model.normalizer, model.pre_tokenizer = lib.normalizers.Sequence(spaces), None
        model.post_processor = lib.processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    else:
        model.add_special_tokens(["<|endoftext|>"])
        model.normalizer = lib.normalizers.Lowercase()  # which transformers leaves out
    model.save(str(folder / "tokenizer.json"))
    if "added_tokens_decoder" in settings:  # as a real one does, it lists the others too
        listed = {str(i): x.__getstate__() for i, x in model.get_added_tokens_decoder().items()}
        settings["added_tokens_decoder"] = listed | settings["added_tokens_decoder"]
    name = {"llama": "LlamaTokenizer", "gpt2": "GPT2Tokenizer"}[kind]
    edit(folder / "tokenizer_config.json", tokenizer_class=name, **settings)
    return mt.load(folder).tokenizer, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"add_prefix_space": True, "legacy": True},
        {"add_prefix_space": False, "legacy": False},
        {"added_tokens_decoder": {"999": {"content": "<|im_start|>", "special": True}}},
        {"extra_special_tokens": {"image_token": "<|im_start|>"}},
        {"additional_special_tokens": ["<|im_start|>"], "pad_token": "[INST]"},
        {"pad_token": {"__type": "AddedToken", "content": "[INST]", "lstrip": True}},
        {"extra_special_tokens": [{"__type": "AddedToken", "content": "[INST]", "rstrip": True}]},
    ],
    ids=str,
)
def test_the_files_beside_tokenizer_json_count(tmp_path, kind, settings):
    ours, theirs = published(tmp_path, kind, chat_template=TEMPLATE, **settings)
    for text in ("the cat", " the  cat", "<|im_start|>the</s>cat<|endoftext|>Mango [INST] sat"):
        assert ours.encode(text) == (ids := theirs(text).input_ids)
        assert ours.decode(ids) == theirs.decode(ids)
    asked = [{"role": "user", "content": "the cat"}]
    expected = theirs.apply_chat_template(asked, add_generation_prompt=True, return_dict=True)
    assert chat.prompt_ids(ours, asked) == expected["input_ids"]


def test_a_tokenizer_that_splits_its_special_tokens_is_refused(tmp_path):
    with pytest.raises(mt.InputError, match="split_special_tokens"):
        published(tmp_path, "gpt2", split_special_tokens=True)


def exchanges(tokenizer, path, rows, **settings):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = Settings(pairs=str(path), valid_pairs=str(path), **settings)
    return sources.read_answers(settings, 999, None, tokenizer, print).data.train


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("gap", ["\n", " "])
def test_each_reply_is_learnt_with_the_ids_of_the_whole_conversation(tmp_path, kind, gap):
    ours, theirs = published(tmp_path, kind, chat_template=TEMPLATE.replace("GAP", gap))
    roles = ["system", *["user", "assistant"] * 3]
    messages = [{"role": x, "content": "Mango" if x == "assistant" else "the cat"} for x in roles]
    messages[4]["weight"] = 0
    found = exchanges(ours, tmp_path / "a.jsonl", [{"messages": messages}], chat=True)
    for (prompt, answer), turns in zip(found, (3, 7), strict=True):
        expected = theirs.apply_chat_template(messages[:turns], return_dict=True)["input_ids"]
        assert prompt + answer == expected
        assert ours.decode(answer).strip() == "Mango" + theirs.eos_token


def test_a_template_sees_the_whole_row(tmp_path):
    template = TEMPLATE.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    ours, theirs = published(tmp_path, "gpt2", chat_template="{{ tools | tojson }}" + template)
    reply = {"role": "assistant", "content": "sat", "reasoning_content": "so ", "weight": None}
    row = {"messages": [{"role": "user", "content": "cat"}, reply], "tools": [{"name": "look"}]}
    ((prompt, answer),) = exchanges(ours, tmp_path / "a.jsonl", [row], chat=True)
    expected = theirs.apply_chat_template(row["messages"], tools=row["tools"], return_dict=True)
    assert prompt + answer == expected["input_ids"]
    assert "look" in ours.decode(prompt) and ours.decode(answer).startswith("so sat")


def test_alpacas_system_and_history_are_turns_of_a_chat(tmp_path):
    ours, theirs = published(tmp_path, "gpt2", chat_template=TEMPLATE)
    row = {"instruction": "d", "output": "e", "system": "a", "history": [["b", "c"]]}
    roles = ["system", *["user", "assistant"] * 2]
    messages = [{"role": x, "content": text} for x, text in zip(roles, "abcde", strict=True)]
    _, (prompt, answer) = exchanges(ours, tmp_path / "a.jsonl", [row], chat=True)
    assert prompt + answer == theirs.apply_chat_template(messages, return_dict=True)["input_ids"]
    with pytest.raises(mt.InputError, match="give --chat"):
        exchanges(ours, tmp_path / "a.jsonl", [row])


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_prompt_and_its_answer_stay_exact(tmp_path, kind):
    ours, _ = published(tmp_path, kind)
    pair = {"prompt": "Write  f7: ", "completion": "def f():\n    return 7"}
    ((prompt, answer),) = exchanges(ours, tmp_path / "a.jsonl", [pair])
    assert prompt == ours.encode(pair["prompt"])
    assert ours.decode(prompt + answer[:-1]).endswith("".join(pair.values()))
    assert answers.continuing(ours, "") == []


def test_messages_need_chat(tmp_path, capsys):
    said = [{"role": role, "content": "a"} for role in ("user", "assistant")]
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"messages": said}))
    assert "give --chat" in refusal(capsys, "train", "--pairs", path, "--out", tmp_path / "run")


def test_with_a_start_token_validation_and_score_agree(tmp_path):
    published(tmp_path, "llama")
    (text := tmp_path / "text").write_text(TEXT.strip())
    args = "--init", tmp_path, "--text", text, "--valid-text", text, "--steps", 2, *CPU
    assert run("train", *args, "--out", tmp_path / "run") == 0
    (log_p,) = mt.load(tmp_path / "run").score([TEXT.strip()])
    valid = Folder(tmp_path / "run").read_metrics()[-1]
    assert len(log_p) > 24 and valid["valid_loss"] == pytest.approx(-np.mean(log_p), 1e-5)


def test_a_null_rate_of_dropout_is_none_at_all(tmp_path):
    make(tmp_path, "llama")
    edit(tmp_path / "config.json", attention_dropout=None)
    assert mt.load(tmp_path).model.config.attention_dropout == 0


def test_a_subclass_is_exported_only_if_nothing_that_it_computes_is_its_own(tmp_path):
    class Windowed(mt.LanguageModel):
        def forward(self, ids):
            return super().forward(np.asarray(ids)[:, -16:])

    class Trained(mt.LanguageModel):
        def loss(self, *args):
            return 2 * super().loss(*args)

    make(tmp_path / "in")
    with pytest.raises(mt.InputError, match="a forward of its own"):
        mt.load(tmp_path / "in", model=Windowed).export(tmp_path / "out")
    (loaded := mt.load(tmp_path / "in", model=Trained)).export(tmp_path / "out")
    loaded.model.layers[1].norm2.eps *= 2
    with pytest.raises(mt.InputError, match=r"layers\.1\.norm2 has other settings"):
        loaded.export(tmp_path / "other")
