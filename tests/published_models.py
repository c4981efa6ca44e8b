"""Tiny random models, saved by transformers as the hub's are."""

import json

import pytest
import torch

from minitransformer.data.exact_tokenizers import Pieces

transformers = pytest.importorskip("transformers")
GPT2 = {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 24}
LLAMA = {"hidden_size": 16, "num_attention_heads": 4, "num_hidden_layers": 2}
LLAMA |= {"intermediate_size": 20, "max_position_embeddings": 24}
UNUSUAL = {"tie_word_embeddings": False, "activation_function": "gelu", "n_inner": 24}
UNUSUAL |= {"layer_norm_epsilon": 0.1, "embd_pdrop": 0.3}
KINDS = {
    "gpt2": ("gpt2", GPT2),
    "gpt2, untied": ("gpt2", GPT2 | UNUSUAL),
    "llama": ("llama", LLAMA | {"num_key_value_heads": 2, "rope_theta": 50.0, "rms_norm_eps": 0.1}),
    "llama, tied, with biases": (
        "llama",
        LLAMA | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
}


def make(folder, name="gpt2", dtype=torch.float32, **saving):
    family, settings = KINDS[name]
    torch.manual_seed(0)
    ids = {"vocab_size": 260, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **settings, **ids)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data = (parameter.data + 0.3 * torch.randn_like(parameter)).to(dtype)
    model.save_pretrained(folder, **saving)
    (folder / "tokenizer.json").write_text(Pieces.learn("the cat " * 9, 260).to_json(), "utf-8")
    return model.float()


def edit(path, **changes):
    """Change a JSON file, or make it. `...` removes a key."""
    content = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: x for key, x in content.items() if x is not ...}))
