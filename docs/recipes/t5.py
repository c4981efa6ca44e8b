"""T5, from our public layers. transformers supplies the weights, and numbers to compare with."""

from pathlib import Path

import numpy as np
import transformers

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F

MODEL = "google-t5/t5-small"
SENTENCES = "english.txt"
COUNT = 100
LONGEST = 48
START, END = 0, 1


class Attention(nn.Module):
    """The paper's, but with no biases, and no division by √d_k."""

    def __init__(self, c):
        self.heads, width = c.num_heads, c.num_heads * c.d_kv
        self.q, self.k, self.v = (nn.Linear(c.d_model, width, bias=False) for _ in range(3))
        self.o, self.norm = nn.Linear(width, c.d_model, False), norm(c)

    def forward(self, x, mask, memory=None):
        normed = self.norm(x)
        source = normed if memory is None else memory
        parts = self.q(normed), self.k(source), self.v(source)
        q, k, v = (y.reshape(*y.shape[:2], self.heads, -1).swapaxes(1, 2) for y in parts)
        heads = F.scaled_dot_product_attention(q, k, v, mask, scale=1.0)
        return x + self.o(heads.swapaxes(1, 2).reshape(*x.shape[:2], -1))


class FeedForward(nn.Module):
    def __init__(self, c):
        self.wi, self.wo = nn.Linear(c.d_model, c.d_ff, False), nn.Linear(c.d_ff, c.d_model, False)
        self.norm = norm(c)

    def forward(self, x):
        return x + self.wo(F.relu(self.wi(self.norm(x))))


class Stack(nn.Module):
    """No positions are added. Each head learns a bias for the distance from a query to a key."""

    def __init__(self, c, layers, is_decoder):
        self.c, self.is_decoder, self.norm = c, is_decoder, norm(c)
        self.distances = nn.Embedding(c.relative_attention_num_buckets, c.num_heads)
        kinds = [Attention] * (1 + is_decoder) + [FeedForward]
        self.layers = [[kind(c) for kind in kinds] for _ in range(layers)]

    def buckets(self, length):
        """Near distances each have a bucket, and far ones share them on a log scale."""
        ahead = np.arange(length) - np.arange(length)[:, None]  # (queries, keys)
        count = self.c.relative_attention_num_buckets // (1 if self.is_decoder else 2)
        near, distance = count // 2, abs(ahead)
        scale = (count - near) / np.log(self.c.relative_attention_max_distance / near)
        far = near + (np.log(np.maximum(distance, near) / near) * scale + 1e-9).astype(int)
        buckets = np.where(distance < near, distance, np.minimum(far, count - 1))
        return buckets if self.is_decoder else buckets + count * (ahead > 0)

    def forward(self, x, real, memory=None):
        padding, length = real[:, None, None, :], x.shape[1]
        bias = self.distances(self.buckets(length)).transpose(2, 0, 1)[None]
        mask = mt.where(nn.causal_mask(length) if self.is_decoder else padding, bias, -np.inf)
        for attention, *cross, feed_forward in self.layers:
            x = attention(x, mask)
            x = feed_forward(cross[0](x, padding, memory) if cross else x)
        return self.norm(x)


class T5(nn.Module):
    def __init__(self, c):
        self.shared = nn.Embedding(c.vocab_size, c.d_model)
        self.encoder = Stack(c, c.num_layers, is_decoder=False)
        self.decoder = Stack(c, c.num_decoder_layers, is_decoder=True)

    def logits(self, states):
        return F.linear(states * states.shape[-1] ** -0.5, self.shared.weight)

    def forward(self, src, real, tgt):
        memory = self.encoder(self.shared(src), real)
        return self.logits(self.decoder(self.shared(tgt), real, memory))

    @mt.no_grad()
    def greedy(self, src, real):
        memory, written = self.encoder(self.shared(src), real), np.full((len(src), 1), START)
        while written.shape[1] <= LONGEST and not (ended := (written == END).any(axis=1)).all():
            states = self.decoder(self.shared(written), real, memory)[:, -1]
            following = self.logits(states).numpy().argmax(axis=1)
            written = np.column_stack([written, np.where(ended, START, following)])
        return written


def norm(c):
    return nn.RMSNorm(c.d_model, c.layer_norm_epsilon)


def our_name(name):
    if "relative_attention_bias" in name:
        return f"{name.partition('.')[0]}.distances.weight"
    for theirs in ("layer", "SelfAttention", "EncDecAttention", "DenseReluDense"):
        name = name.replace(f".{theirs}.", ".")
    return name.replace("block", "layers").replace("final_", "").replace("layer_norm", "norm")


published = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL)
t5 = T5(published.config)
t5.load_state_dict({our_name(name): x for name, x in published.named_parameters()})

tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
lines = sorted(Path(SENTENCES).read_text("utf-8").splitlines()[:COUNT], key=len)
same, gap = 0, 0.0
for first in range(0, len(lines), 10):
    prompts = [f"translate English to German: {line}" for line in lines[first : first + 10]]
    inputs = tokenizer(prompts, padding=True, return_tensors="pt", return_token_type_ids=False)
    src, real = inputs.input_ids.numpy(), inputs.attention_mask.numpy() == 1
    ours = tokenizer.batch_decode(t5.greedy(src, real), skip_special_tokens=True)
    ids = published.generate(**inputs, max_new_tokens=LONGEST, num_beams=1, do_sample=False)
    theirs = tokenizer.batch_decode(ids, skip_special_tokens=True)
    same += sum(a == b for a, b in zip(ours, theirs, strict=True))
    logits = published(**inputs, decoder_input_ids=ids).logits.detach().numpy()
    gap = max(gap, np.abs(t5(src, real, ids.numpy()).numpy() - logits).max())
print(f"{lines[-1]}\n{ours[-1]}")
print(f"{same} of {len(lines)} translations equal transformers'; the logits are within {gap:.0e}")
