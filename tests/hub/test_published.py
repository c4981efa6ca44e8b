"""Against transformers: tiny random models made here, and distilgpt2 where it can be downloaded."""

import fnmatch
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import minitransformer as mt
from benchmarks.torch_model import TorchTransformer
from minitransformer.hub import published
from minitransformer.runs import files

from ..helpers import ROOT, assert_close, refusal, run
from ..published_models import KINDS, edit, make, transformers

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
    assert mt.load(tmp_path / "out").model.config.embedding_dropout == getattr(
        theirs.config, "embd_pdrop", None
    )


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
        ("llama", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2}}, "rope_scaling"),
        ("llama", {"rope_scaling": "linear"}, "rope_scaling"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"is_causal": False}, "is_causal = False"),
        ("gpt2", {"is_causal": False}, "is_causal = False"),
        ("gpt2", {"is_causal": None}, "is_causal = None"),
        ("gpt2", {"scale_attn_weights": None}, "scale_attn_weights = None"),
        ("gpt2", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("gpt2", {"activation_function": ["gelu"]}, "activation_function"),
        ("gpt2", {"n_embd": None}, "must be a whole number, not None"),
        ("gpt2", {"vocab_size": 10**30}, "vocab_size"),
        ("gpt2", {"vocab_size": 10**15}, "vocab_size"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, name, change, message):
    make(tmp_path, name)
    edit(tmp_path / "config.json", **change)
    with pytest.raises(mt.InputError, match=message):
        mt.load(tmp_path)


NO_ROPE = {"rope_parameters": ..., "rope_theta": ...}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gpt2", {"predict_special_tokens": True, "n_special": 0, "num_labels": 3}),
        ("gpt2", {"do_sample": True, "max_length": 50, "some_trainers_version": "1.2"}),
        ("gpt2", {"is_causal": True, "pruned_heads": {}, "architectures": ["GPT2Model"]}),
        ("gpt2", {"num_attention_heads": 4}),  # which wins over n_head
        ("gpt2", {"activation_function": "swish"}),
        ("gpt2", {"activation_function": "gelu_fast"}),
        ("gpt2", dict.fromkeys(["activation_function", "layer_norm_epsilon", "n_inner"], ...)),
        ("llama", dict.fromkeys(["rms_norm_eps", "hidden_act", "head_dim"], ...) | NO_ROPE),
        ("llama", {"rope_scaling": {"rope_type": "default"}}),
        ("llama", NO_ROPE | {"rope_scaling": {"type": "default"}, "rope_theta": 20}),
        ("llama", {"rope_scaling": None, "sliding_window": None, "partial_rotary_factor": 1}),
        ("llama", {"layer_types": ["full_attention"] * 2, "attn_implementation": "eager"}),
    ],
)
def test_any_other_config_is_read_as_transformers_reads_it(tmp_path, name, change):
    kind = type(make(tmp_path, name))
    edit(tmp_path / "config.json", **change)
    ours, theirs = mt.load(tmp_path).model, kind.from_pretrained(tmp_path)
    assert_close(ours(IDS), logits_of(theirs))
    epsilon = theirs.config.layer_norm_epsilon if name == "gpt2" else theirs.config.rms_norm_eps
    assert ours.config.norm_eps == epsilon


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (published.INDEX, '{"weight_map": null}', "weight_map"),
        (published.INDEX, '{"weight_map": ["a"]}', "weight_map"),
        (published.INDEX, '{"weight_map": {"a": 1}}', "weight_map"),
        (published.INDEX, '{"weight_map": {"a": "../a"}}', "no file in its folder"),
        ("generation_config.json", '{"bos_token_id": [1, 2]}', "bos_token_id"),
        ("generation_config.json", '{"eos_token_id": "</s>"}', "eos_token_id"),
        ("generation_config.json", '{"eos_token_id": [[2]]}', "eos_token_id"),
        ("generation_config.json", "[]", "JSON object"),
        ("tokenizer_config.json", "{", "cannot read"),
    ],
)
def test_a_malformed_file_gets_one_line(tmp_path, capsys, file, content, message):
    make(tmp_path, max_shard_size="9KB")
    (tmp_path / file).write_text(content)
    assert message in refusal(capsys, "generate", tmp_path)


def store(folder, change):
    weights = safetensors.numpy.load_file(folder / published.WEIGHTS)
    safetensors.numpy.save_file(change(weights), folder / published.WEIGHTS)


EMBEDDING, HEAD = "transformer.wte.weight", "lm_head.weight"
STORED = {
    "with no prefix": lambda w: {key.removeprefix("transformer."): x for key, x in w.items()},
    "with a mask": lambda w: w | {"transformer.h.0.attn.bias": np.ones((1, 1, 24, 24), bool)},
    "as the head alone": lambda w: {HEAD if key == EMBEDDING else key: x for key, x in w.items()},
    "under both names": lambda w: w | {HEAD: w[EMBEDDING]},
}


@pytest.mark.parametrize("how", STORED)
def test_weights_load_however_they_are_stored(tmp_path, how):
    expected = logits_of(make(tmp_path))
    store(tmp_path, STORED[how])
    assert_close(mt.load(tmp_path).model(IDS), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w | {HEAD: w[EMBEDDING] + 1}, "values differ"),
        (lambda w: w | {EMBEDDING: w[EMBEDDING] * np.nan}, "wte.weight is not finite"),
    ],
)
def test_weights_that_cannot_be_right_are_refused(tmp_path, change, message):
    make(tmp_path)
    store(tmp_path, change)
    with pytest.raises(mt.InputError, match=message):
        mt.load(tmp_path)


@pytest.mark.parametrize("shard", ["1GB", "9KB"])
def test_a_download_takes_only_what_is_read_at_its_revision(tmp_path, monkeypatch, shard):
    remote, local, revisions = tmp_path / "remote", tmp_path / "local", set()
    expected = logits_of(make(remote, max_shard_size=shard))
    (remote / "chat_template.jinja").write_text("{{ messages }}")
    wanted = {path.name for path in remote.iterdir()}
    for name in ("model_fp16.safetensors", "model-9/model.safetensors", "model-9/config.json"):
        (remote / name).parent.mkdir(exist_ok=True)
        (remote / name).touch()

    def snapshot(repo_id, revision, allow_patterns):
        revisions.add((repo_id, revision))
        local.mkdir(exist_ok=True)
        for path in remote.rglob("*.*"):
            name = path.relative_to(remote).as_posix()
            if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
                shutil.copy(path, local / name.replace("/", " "))
        return local

    def one_file(repo_id, revision, filename):
        return snapshot(repo_id, revision, [filename]) / filename

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", one_file)
    assert_close(mt.load("hf:owner/name@refs/pr/1").model(IDS), expected)
    assert {path.name for path in local.iterdir()} == wanted
    assert revisions == {("owner/name", "refs/pr/1")}
    with pytest.raises(mt.InputError, match="after its @"):
        mt.load("hf:owner/name@")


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
    assert (tmp_path / "tokenizer.model").read_bytes() == (saved / "tokenizer.model").read_bytes()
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
