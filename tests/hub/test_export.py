"""A model's special tokens and chat template, from its folder through training to its export."""

import json

import pytest
import tokenizers

import minitransformer as mt
from minitransformer.data.exact_tokenizers import Pieces
from minitransformer.hub import layouts

from ..helpers import assert_close, run
from ..published_models import edit, make, transformers
from ..run_folders import CPU, SAVED

TEMPLATE = "{% for x in messages %}{{ bos_token + x.content + eos_token }}{% endfor %}"
TOKENS = {"bos_token": "<go>", "eos_token": "<stop>", "pad_token": "<|endoftext|>"}
GENERAL = {"tokenizer_class": "PreTrainedTokenizerFast"}


def with_special_tokens(folder):
    """They take the ids 257 to 259."""
    model = make(folder)
    tokenizer = tokenizers.Tokenizer.from_str(Pieces.learn("the cat " * 9, 257).to_json())
    tokenizer.add_special_tokens(list(TOKENS.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def in_one_file(folder):
    edit(folder / "tokenizer_config.json", **GENERAL, **TOKENS, chat_template=TEMPLATE)


def in_several_files(folder):
    edit(folder / "tokenizer_config.json", **GENERAL, chat_template="outdated")
    edit(folder / "special_tokens_map.json", **{k: {"content": x} for k, x in TOKENS.items()})
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def with_a_second_template(folder):
    in_several_files(folder)
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("tools")


@pytest.mark.parametrize("describe", [in_one_file, in_several_files, with_a_second_template])
def test_special_tokens_and_the_chat_template_survive_fine_tuning(tmp_path, describe):
    source, out, text = tmp_path / "in", tmp_path / "out", tmp_path / "text"
    with_special_tokens(source)
    describe(source)
    edit(source / "config.json", bos_token_id=257, eos_token_id=258, pad_token_id=259)
    edit(source / "generation_config.json", bos_token_id=257, eos_token_id=[258, 259])
    text.write_text("the cat sat on the mat\n" * 9)
    args = ["--text", text, "--init", source, "--out", tmp_path / "run", "--steps", 1, *CPU]
    assert run("train", *args) == run("export", tmp_path / "run", "--out", out) == 0

    before, after = map(transformers.AutoTokenizer.from_pretrained, (source, out))
    assert after.special_tokens_map == before.special_tokens_map == TOKENS
    assert after.chat_template == before.chat_template
    said = after.apply_chat_template([{"role": "user", "content": "hi"}], tokenize=False)
    assert said == "<go>hi<stop>"
    model = transformers.AutoModelForCausalLM.from_pretrained(out)
    c = model.config
    assert (c.bos_token_id, c.eos_token_id, c.pad_token_id) == (257, 258, 259)
    assert model.generation_config.eos_token_id == [258, 259]


def test_an_exported_gpt2_is_given_no_token_types_and_keeps_its_assumed_tokens(tmp_path):
    theirs = with_special_tokens(tmp_path / "in")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.DS_Store").touch()
    assert run("export", tmp_path / "in", "--out", tmp_path / "out") == 0
    settings = json.loads((tmp_path / "out/tokenizer_config.json").read_text())
    assert settings["model_input_names"] == ["input_ids", "attention_mask"]  # transformers 4 asks

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer.bos_token == tokenizer.eos_token == tokenizer.unk_token == "<|endoftext|>"
    ours = mt.load(tmp_path / "in")
    logits = theirs(**tokenizer("the cat", return_tensors="pt")).logits
    assert_close(ours.model(ours.tokenizer.encode(["the cat"])), logits)


@pytest.mark.parametrize(
    ("config", "generation", "start", "ends"),
    [
        ({}, {"bos_token_id": ..., "eos_token_id": None}, 1, (2,)),
        ({}, {"bos_token_id": 7, "eos_token_id": [8, 9]}, 7, (8, 9)),
        ({"bos_token_id": ..., "eos_token_id": ...}, None, 1, (2,)),  # Llama's defaults
        ({"bos_token_id": None, "eos_token_id": None}, None, 198, ()),  # a line break
        ({"bos_token_id": -1}, None, 198, (2,)),
    ],
)
def test_the_start_and_end_tokens_are_read_and_exported(tmp_path, config, generation, start, ends):
    make(source := tmp_path / "in", "llama")
    edit(source / "config.json", **config)
    if generation:
        edit(source / "generation_config.json", **generation)
    else:
        (source / "generation_config.json").unlink()
    assert run("export", source, "--out", tmp_path / "out") == 0
    for folder in (source, tmp_path / "out"):
        tokenizer = mt.load(folder).tokenizer
        assert (tokenizer.start, tokenizer.ends) == (start, ends)


@pytest.mark.parametrize(("ends", "written"), [([8], 8), ([8, 9], [8, 9])])
def test_a_tokenizer_saved_with_its_ids_alone_still_exports_them(tmp_path, ends, written):
    make(tmp_path / "in")
    loaded = mt.load(tmp_path / "in")
    saved = {"tokenizer": loaded.tokenizer.to_json(), "start": 7, "ends": ends}
    loaded.tokenizer = Pieces(json.dumps(saved).encode())
    assert Pieces.of(*saved.values()).saved == loaded.tokenizer.saved  # so its digest stands
    loaded.export(tmp_path / "out")
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert (config["bos_token_id"], config["eos_token_id"]) == (7, written)


def test_a_model_with_no_tokenizer_keeps_its_ids(tmp_path):
    make(tmp_path / "in")
    (tmp_path / "in/tokenizer.json").unlink()
    assert run("export", tmp_path / "in", "--out", tmp_path / "out") == 0
    assert transformers.AutoConfig.from_pretrained(tmp_path / "out").eos_token_id == 2


def test_our_exported_tokenizer_composes_accents_as_we_do(tmp_path):
    loaded = mt.load(SAVED.parents[1] / "format-2/language")
    loaded.export(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert [theirs("zwo\u0308lf").input_ids] == loaded.tokenizer.encode(["zw\xf6lf"])


def test_a_tokenizers_own_truncation_and_padding_are_not_applied():
    plain = Pieces.learn("abc", 256)
    tokenizer = tokenizers.Tokenizer.from_str(plain.to_json())
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    assert Pieces.of(tokenizer.to_str()).encode(["abcd"]) == plain.encode(["abcd"])


@pytest.mark.parametrize("change", [{"window": 4}, {"norm_first": False}, {"gated": True}])
def test_a_setting_that_transformers_would_lose_is_refused(change):
    with pytest.raises(mt.InputError, match=f"needs {next(iter(change))} = "):
        layouts.to_their_config(mt.Config.preset("gpt2", **change))
