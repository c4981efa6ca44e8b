"""Each program in docs/recipes makes its point, at a toy size."""

import re

import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import explain
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.runs.folder import Folder

from .helpers import ROOT, flags, run
from .published_models import make, transformers
from .run_folders import CPU, SAVED, TEXT, language_args

RECIPES = ROOT / "docs/recipes"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cooked(name, **constants):
    """The program's variables, after it has run with these constants."""
    source, names = (RECIPES / name).read_text("utf-8"), {}
    for key, value in constants.items():
        source, count = re.subn(rf"(?m)^{key} = .*", f"{key} = {value!r}", source)
        assert count == 1
    exec(compile(source, name, "exec"), names)
    return names


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.py")), ids=lambda path: path.name)
def test_a_recipe_is_on_the_page_and_imports_only_public_names(path):
    source = path.read_text("utf-8")
    assert f"(recipes/{path.name})" in (ROOT / "docs/own-models.md").read_text("utf-8")
    assert set(re.findall(r"minitransformer([\w.]*)", source)) <= {"", ".nn"}


def test_alibi_trains_resumes_generates_and_is_plotted_beside_the_built_in_model(tmp_path, capsys):
    alibi = ("--model", f"{RECIPES / 'alibi.py'}:Alibi")
    assert run(*language_args(tmp_path, "built_in")) == 0
    assert run(*language_args(tmp_path, positions="none", steps=4, cosine_end=40), *alibi) == 0
    assert run("train", "--out", "run", "--resume", "--steps", 40, *alibi, *CPU) == 0
    first, *_, last = Folder("run").read_metrics()
    assert last["step"] == 40 and last["valid_loss"] < 0.9 * first["loss"]
    capsys.readouterr()
    assert run("generate", "run", "--max-new-tokens", 20, *alibi, *CPU) == 0
    assert len(capsys.readouterr().out) == 20
    legend = explain.plot_training("built_in", "run").axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["built_in", "run"]
    loaded = mt.load("run", model=cooked("alibi.py")["Alibi"])
    first_head = explain.plot_attention(loaded, "eeee").axes[0].images[0].get_array()
    np.testing.assert_allclose(first_head[3, :3] / first_head[3, 1:], np.exp(-1 / 16), 1e-4)


@pytest.mark.parametrize(("name", "loss"), [("de-en", 3.1782), ("en-de", 1.9782)])
def test_the_code_that_gave_the_multi30k_scores_trained_as_this_does(name, loss):
    """If these numbers move, the scores in docs/translation.md must be measured again."""
    pairs = SAVED.with_name("pairs.tsv")
    small = flags(steps=6, warmup=3, workers=2, batch_tokens=512, max_length=4, vocab_size=100)
    data = flags(config=RECIPES / f"multi30k-{name}.toml", pairs=pairs, valid_pairs=pairs)
    assert run("train", "--out", "run", *data, *small, *CPU) == 0
    assert Folder("run").read_metrics()[-1]["valid_loss"] == pytest.approx(loss, abs=2e-3)


def test_the_differential_equation_is_solved():
    assert cooked("equation.py")["gap"] < 0.01


def test_lion_matches_torch():
    found = cooked("lion.py", STEPS=100)
    assert found["gap"] < 1e-9 and found["history"][-1]["loss"] < found["history"][0]["loss"] / 2


def test_lora_changes_only_the_adapters_and_merges_exactly(tmp_path):
    make(tmp_path / "base")
    (tmp_path / "shakespeare.txt").write_text(TEXT, "utf-8")
    found = cooked("lora.py", MODEL="base", STEPS=30, LENGTH=16)
    assert found["changed"] == 0 and found["gap"] < 1e-4 and found["last"] < found["first"] - 0.05


def test_accuracy_and_then_the_margin_rise():
    found = cooked("dpo.py", DIGITS=3, STEPS=250)
    assert found["untrained"][0] < 0.05 and found["taught"][0] > 0.2
    assert found["margin"] > 0.3 and found["aligned"][1] > found["taught"][1]


def test_grpo_raises_the_reward():
    found = cooked("grpo.py", DIGITS=2, STEPS=50)
    assert found["first"] < 0.2 and found["last"] > 0.35


def test_bert_matches_transformers(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 9}
    model = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=24))
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "the", "."]
    (tmp_path / "bert/vocab.txt").write_text("\n".join(words) + "\n")
    found = cooked("bert.py", MODEL="bert")
    assert found["gap"] < 1e-4 and not found["real"].all()


def test_ablating_the_head_that_looks_back_raises_the_loss():
    shape = {"vocab_size": 12, "decoder_layers": 1, "d_model": 32, "d_ff": 8, "heads": 2}
    model = mt.LanguageModel(mt.Config.preset("gpt2", **shape, dropout=0.0, max_positions=12))

    def loss(model, step):
        ids = np.tile(np.random.default_rng(step).integers(12, size=(16, 6)), 2)
        return model.loss(ids[:, :-1], ids[:, 1:])

    mt.train(model, int, loss, "trained", 200, mt.optim.Adam(model.parameters(), 0.01))
    mt.Generator(model, Characters.learn("abcdefghijkl")).save("saved")
    found = cooked("induction.py", MODEL="saved", LENGTH=6, HEADS=1)
    assert np.max(found["scores"]) > 0.8
    assert found["ablated"] > found["whole"] + 0.3 and found["ablated"] > found["control"]


def test_t5_matches_transformers(tmp_path):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 3}
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 16}
    config = transformers.T5Config(vocab_size=260, decoder_start_token_id=0, **sizes, **buckets)
    model = transformers.T5ForConditionalGeneration(config)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained("t5")
    pieces = Pieces.learn("the cat " * 9, 260).model
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="!").save_pretrained(
        "t5"
    )
    (tmp_path / "english.txt").write_text("A cat\nThe dog sat on the mat\nYes\n")
    found = cooked("t5.py", MODEL="t5", LONGEST=20)
    assert found["same"] == 3 and found["gap"] < 1e-4 and not found["real"].all()
