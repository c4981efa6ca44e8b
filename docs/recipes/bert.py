"""BERT is the paper's encoder under other names. transformers supplies the weights to load."""

import numpy as np
import transformers

from minitransformer import nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

NAMES = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


class Bert(nn.Module):
    """The paper's encoder, with learned positions, GELU, and a norm after the embeddings."""

    def __init__(self, c):
        self.word_embeddings = nn.Embedding(c.vocab_size, c.hidden_size)
        self.position_embeddings = nn.Embedding(c.max_position_embeddings, c.hidden_size)
        self.token_type_embeddings = nn.Embedding(c.type_vocab_size, c.hidden_size)
        self.LayerNorm = nn.LayerNorm(c.hidden_size, c.layer_norm_eps)
        sizes = c.hidden_size, c.num_attention_heads, c.intermediate_size
        layer = nn.TransformerEncoderLayer(*sizes, 0.1, "gelu", c.layer_norm_eps)
        self.encoder = nn.TransformerEncoder(layer, c.num_hidden_layers)

    def forward(self, ids, real):
        x = self.word_embeddings(ids) + self.position_embeddings(np.arange(ids.shape[1]))
        x = self.LayerNorm(x + self.token_type_embeddings([0]))
        return self.encoder(x, real[:, None, None, :])


def renamed(theirs, layers):
    ours = {k.removeprefix("embeddings."): x for k, x in theirs.items() if "embeddings." in k}
    for i in range(layers):
        old, new = f"encoder.layer.{i}", f"encoder.layers.{i}"
        for kind in ("weight", "bias"):
            qkv = [theirs[f"{old}.attention.self.{x}.{kind}"] for x in ("query", "key", "value")]
            ours[f"{new}.self_attn.in_proj_{kind}"] = np.concatenate(qkv)
            ours |= {f"{new}.{a}.{kind}": theirs[f"{old}.{b}.{kind}"] for a, b in NAMES.items()}
    return ours


published = transformers.AutoModel.from_pretrained(MODEL)
bert = Bert(published.config).eval()
bert.load_state_dict(renamed(published.state_dict(), published.config.num_hidden_layers))

sentences = ["A cat sits on the mat.", "Gradients flow back through the graph, one op at a time."]
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
inputs = tokenizer(sentences, padding=True, return_tensors="pt")
real = inputs.attention_mask.numpy() == 1
ours = bert(inputs.input_ids.numpy(), real).numpy()
gap = np.abs(ours - published(**inputs).last_hidden_state.detach().numpy())[real].max()
print(f"the embeddings are within {gap:.0e} of transformers'")
