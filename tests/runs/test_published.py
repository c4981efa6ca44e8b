"""Against transformers: tiny random models made here, and distilgpt2 where it can be downloaded."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

import minitransformer as mt
from benchmarks.torch_model import TorchTransformer
from minitransformer.runs import files, published

from ..helpers import ROOT, assert_close, refusal, run
from ..published_models import KINDS, make, transformers

IDS = np.array([[0, 7, 0, 3, 250, 9], [5, 5, 1, 0, 2, 8]])  # 0 is a token like any other


def logits_of(model):
    return model(torch.tensor(IDS)).logits


@pytest.mark.parametrize("name", KINDS)
def test_logits_and_gradients_match_and_an_export_loads_back(tmp_path, device, name):
    theirs, ours = make(tmp_path / "in", name), mt.load(tmp_path / "in", device).model
    assert_close(ours(IDS), logits_of(theirs))
    theirs(torch.tensor(IDS), labels=torch.tensor(IDS)).loss.backward()
    ours.loss(IDS[:, :-1], IDS[:, 1:]).backward()
    assert_close(ours.embedding.weight.grad, theirs.get_input_embeddings().weight.grad)

    assert run("export", tmp_path / "in", "--out", tmp_path / "out") == 0
    again, report = type(theirs).from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values())
    assert_close(logits_of(again), logits_of(theirs), 1e-6)


def test_sharded_bfloat16_weights_load_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE", 100)
    theirs = make(tmp_path, "llama", torch.bfloat16, max_shard_size="4KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_close(mt.load(tmp_path).model(IDS), logits_of(theirs))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("gpt2", {"model_type": "bert"}, "model_type 'bert'"),
        ("gpt2", {"architectures": ["GPT2ForTokenClassification"]}, "GPT2ForTokenClassification"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights = False"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"activation_function": "mish"}, "activation_function = 'mish'"),
        ("gpt2", {"auto_map": {"AutoModel": "their.Code"}}, "auto_map"),
        ("gpt2", {"n_layer": 1}, "does not explain"),
        ("gpt2", {"n_layer": 3}, "lacks the weight transformer.h.2"),
        ("gpt2", {"n_positions": 9}, "do not fit"),
        ("llama", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 2}}, "rope_parameters"),
        ("llama", {"head_dim": 8}, "head_dim = 8"),
        ("llama", {"mlp_bias": True}, "mlp_bias = True"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, name, change, message):
    make(tmp_path, name)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(mt.InputError, match=message):
        mt.load(tmp_path)


def test_a_pickle_is_never_read_and_only_hf_reaches_the_network(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(published, "download", None)
    assert "not a run folder" in refusal(capsys, "info", "distilbert/distilgpt2")
    make(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    assert "tokenizer.json is missing" in refusal(capsys, "generate", tmp_path)
    assert "not an empty folder" in refusal(capsys, "export", tmp_path, "--out", tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    assert "pickle" in refusal(capsys, "info", tmp_path)


def test_fine_tuning_keeps_the_tokenizer_and_the_frozen_weights(tmp_path, capsys):
    make(tmp_path / "in")
    (tmp_path / "text").write_text("the cat sat on the mat\n" * 20)
    args = ["train", "--text", tmp_path / "text", "--init", tmp_path / "in", "--device", "cpu"]
    args += ["--out", tmp_path / "run", "--steps", 6, "--lr", 0.01, "--warmup", 1]
    assert "d_model cannot be 8" in refusal(capsys, *args, "--d-model", 8)
    assert "names no weight" in refusal(capsys, *args, "--freeze", "embeding")
    assert "context of 99" in refusal(capsys, *args, "--context", 99)
    assert run(*args, "--freeze", "layers.0", "--freeze", "*.norm2.*", "--dropout", 0) == 0

    before, after = mt.load(tmp_path / "in"), mt.load(tmp_path / "run")
    old, new = before.model.state_dict(), after.model.state_dict()
    still = {name for name in old if np.array_equal(old[name], new[name])}
    assert still == {name for name in old if "layers.0." in name or "norm2" in name}
    assert after.tokenizer.saved == before.tokenizer.saved and after.tokenizer.ends == (2,)
    assert after.score(["the cat sat"])[0].mean() > before.score(["the cat sat"])[0].mean()
    (tmp_path / "in").rename(tmp_path / "gone")
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 7, "--device", "cpu") == 0


def test_a_translators_export_loads_strictly_in_the_documented_torch_model(tmp_path):
    saved = ROOT / "tests/saved/format-1/run"
    assert run("export", saved, "--out", tmp_path) == 0
    theirs = TorchTransformer(mt.Config(**json.loads((tmp_path / "config.json").read_text())))
    theirs.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"))
    src, tgt = [[5, 6, 2]], [[1, 7]]
    assert_close(mt.load(saved).model(src, tgt), theirs(torch.tensor(src), torch.tensor(tgt)))


def test_distilgpt2():
    try:
        folder = published.download("distilbert/distilgpt2")
    except mt.InputError as error:
        pytest.skip(str(error))
    ours, theirs = mt.load(folder), transformers.GPT2LMHeadModel.from_pretrained(folder)
    (ids,) = ours.tokenizer.encode(["Hello! The gradient of"])
    written = theirs.generate(torch.tensor([ids]), max_new_tokens=8, do_sample=False)
    with mt.no_grad():
        assert (
            np.abs(
                ours.model(written.numpy()).numpy() - theirs(written).logits.detach().numpy()
            ).max()
            < 1e-3
        )
    expected = ours.tokenizer.decode(written[0, len(ids) :].tolist())
    assert ours.generate(["Hello! The gradient of"], 8, temperature=0) == [expected]
