"""The stages and the projects: what a student writes in each, and must know to write it."""

from typing import NamedTuple

from ..support.errors import InputError
from ..support.fields import check_known

PACKAGE = "mytransformer"


class Stage(NamedTuple):
    title: str
    guide: str  # a page of docs/guide
    blanks: dict[str, str]


RULE = "Return the value, and a pullback that returns a tuple with one gradient for each input. "
RULE += "Change no array in place: a pullback may run more than once."

# Each stage's blanks, in the order to write them: "file function", and a note for its body.
WALK = {
    "autograd/graph.py newest_first": "Include `root`. A parent may be None. Use a loop, since a "
    "graph can be deeper than Python's stack. A higher `number` is newer. Follow only parents "
    "whose `number` is above `since`. Return a list in which each node comes before its parents.",
    "autograd/graph.py backward": "`pull(node, grad)` gives (parent, share) pairs. Return {node: "
    "gradient} for the nodes whose `keeps_grad` is true, and set no `.grad`. First call "
    "`check_usable` on every node. Unless `keep_graph`, set each pullback to None once it has run.",
}
OPS = ("add", "multiply", "divide", "exp", "log", "tanh", "relu")
ELEMENTWISE = {f"autograd/rules.py {name}": RULE for name in OPS}
REDUCTIONS = {
    "autograd/graph.py unbroadcast": "`grad` has at least as many axes as `shape`.",
    "autograd/rules.py reduce_sum": "`axis` is a tuple. Keep those axes, at length 1.",
    "autograd/rules.py share_among": "Return the pullback of a maximum or minimum. `chosen` is "
    "True where the input equals it; ties along `axis` share equally.",
    "autograd/rules.py transpose": f"`axes` is np.transpose's, never negative. {RULE}",
}
MATMUL = {
    "autograd/rules.py matmul": "Either side may be a vector, or have batch axes. The graph undoes "
    "broadcasting for you.",
    "autograd/rules.py getitem": "`index` is a tuple, and may pick an element twice.",
}
CHECKER = {
    "autograd/gradcheck.py slope": "`f()` takes no argument, reads x, and returns a Tensor. Its "
    "`.numpy()` may be a view of x.",
    "autograd/gradcheck.py upstream_for": "",
    "autograd/gradcheck.py agree": "",
}
MLP = {
    "nn/rules.py linear": "x is (..., in) and the weight is (out, in). `bias` may be None; return "
    "three gradients even so, of which the third may then be None.",
    "nn/layers.py xavier_uniform": "Return (fan_out, fan_in) uniform numbers, drawn from "
    "`streams.generator()`, which is a NumPy Generator.",
    "optim/rules.py sgd": "Change `weight` and `velocity` in place. With no momentum, `velocity` "
    "is None.",
}
LOSSES = {
    "nn/rules.py softmax": RULE,
    "nn/rules.py log_softmax": RULE,
    "nn/rules.py label_smoothed_kl": "The logits are (tokens, vocabulary). Of `target`, whose "
    "class is above, you need `entropy`, `dot`, `dense`, `without_padding` and `tokens`. "
    "The pullback's `grad` is one number, which scales the result.",
}
NORM = {
    "nn/rules.py layer_norm": "Normalise the last axis; the variance divides by d, not by d − 1. "
    "The graph sums dw and db over the tokens for you.",
    "nn/rules.py dropout": "`streams.keep_mask(seed, rate, x.shape, device_of(x))` is True for the "
    "elements to keep. The rate may be 0, and is below 1.",
}
ATTENTION = {
    "nn/masks.py causal_mask": "Return booleans: True means that the query may attend.",
    "nn/rules.py attention_weights": "q is (..., queries, d_k) and k is (..., keys, d_k). Add "
    "`mask.bias(scores)` to the scores, and finish with "
    "`softmax_or_zeros`.",
    "nn/rules.py attention": "Between P and its product with V, apply your `dropout` rule.",
    "nn/rules.py split_heads": "Head h has features h·d_k to (h + 1)·d_k. x may be a Tensor.",
    "nn/rules.py merge_heads": "x may be a Tensor.",
}
TRANSFORMER = {
    "nn/positions.py sinusoids": "`positions` is an array of any shape, and d_model may be odd. "
    "Return float32.",
    "nn/blocks.py Layer.residual": "`self.norm_first` chooses. x + dropout(y) is `F.add_dropout(x, "
    "y, self.dropout, self.training)`.",
    "nn/blocks.py Layer.feed_forward": "Between `self.linear1` and `self.linear2`, apply "
    "`F.activation(x, self.activation, self.activation_dropout, self.training)`.",
    "nn/blocks.py TransformerEncoderLayer.forward": "Use `self.residual` with `self.norm1` and "
    "then `self.norm2`. Give `self.self_attn` `mask=` and `cache=`.",
    "nn/blocks.py TransformerDecoderLayer.forward": "As the encoder's, with "
    "`self.multihead_attn(x, memory, ...)` in between, under `memory_mask`. Use norms 1, 2 and 3 "
    "in order, and none on the memory. Both attentions take `cache=`.",
}
ADAM = {
    "optim/rules.py adam": "Change `mean`, `square` and `weight` in place. The gradient to use is "
    "`grad * scale`. `step` counts from 1.",
    "optim/schedules.py noam_rate": "",
}
DECODING = {
    "decoding/beam.py length_penalty": "The 5 is `offset`, and the 6 is `offset + 1`. `length` "
    "may be an array.",
    "decoding/greedy.py greedy": "See Decoder in decoder.py; here the width is 1. Feed "
    "`special.start` first, which is one token or one for each row. Take the likeliest token that "
    "is not in `special.never`, and stop at `special.end`. Every limit is at least 1.",
}

STAGES = [
    Stage("the backward walk", "1-chain-rule.md#the-real-walk", WALK),
    Stage("elementwise rules", "2-tensors.md#a-rule-is-a-value-and-a-pullback", ELEMENTWISE),
    Stage("broadcasting and reductions", "2-tensors.md#broadcasting-is-copying", REDUCTIONS),
    Stage("matmul and indexing", "2-tensors.md#matrix-products", MATMUL),
    Stage("a gradient checker", "3-checking.md#finite-differences", CHECKER),
    Stage("an MLP with SGD", "4-mlp.md#a-linear-layer", MLP),
    Stage("softmax and the losses", "5-pullbacks.md#softmax", LOSSES),
    Stage("LayerNorm and dropout", "5-pullbacks.md#layernorm", NORM),
    Stage("attention and masks", "6-attention.md#the-formula", ATTENTION),
    Stage("the Transformer", "7-transformer.md#tokens-and-positions", TRANSFORMER),
    Stage("Adam and Noam", "8-training.md#adam", ADAM),
    Stage("decoding, then the copy task", "9-decoding.md#greedy-decoding", DECODING),
    Stage("GPT-2's published weights", "10-language-models.md#gpt-2-itself", {}),
]
# A stage's `guide` is for its first function. These go on to another section of the same page.
SECTIONS = {
    "getitem": "indexing",
    "upstream_for": "a-check-must-be-able-to-fail",
    "xavier_uniform": "the-initial-weights",
    "sgd": "gradient-descent",
    "label_smoothed_kl": "the-label-smoothed-kl-loss",
    "dropout": "dropout",
    "causal_mask": "masks",
    **dict.fromkeys(["split_heads", "merge_heads"], "heads"),
    **dict.fromkeys(["Layer.residual", "Layer.feed_forward"], "layers"),
    **{f"Transformer{kind}Layer.forward": "layers" for kind in ("Encoder", "Decoder")},
    "noam_rate": "the-noam-schedule",
    "length_penalty": "beam-search",
}
REQUIRED = len(STAGES) - 1  # the last needs the `hub` extra and a download

# Each project's functions, in the order in which they are checked.
PROJECTS = {
    "loop": ("batches", "validate", "decode", "train"),
    "bpe": ("learn", "encode", "decode"),
    "gpt": ("GPT",),
    "sampling": ("probabilities", "forward", "generate"),
}
Part = int | str  # a stage's number, or a project's name

# For --no-formulas: docstrings that say what a rule computes, and nothing of its gradient.
FORWARD_ONLY = {
    "autograd/rules.py matmul": "out[i, j] = Σₖ x[i, k]·y[k, j].",
    "autograd/rules.py getitem": "x[index].",
    "autograd/graph.py unbroadcast": "The gradient of a value of this shape, from that of its "
    "broadcast copy.",
    "nn/layers.py xavier_uniform": "The variance is 2 / (fan_in + fan_out).",
    "nn/rules.py linear": "y = x·Wᵀ + b.",
    "nn/rules.py softmax": "pᵢ = exp(xᵢ) / Σ exp(xⱼ).",
    "nn/rules.py log_softmax": "yᵢ = xᵢ − log Σ exp(xⱼ).",
    "nn/rules.py label_smoothed_kl": "Σ t·log t − Σ t·log p, averaged over the tokens that are "
    "not padding.",
    "nn/losses.py weighted_cross_entropy": "Each row's −Σ t·log p, times its weight.",
    "nn/rules.py layer_norm": "y = w·(x − μ) / √(variance + ε) + b.",
    "nn/rules.py rms_norm": "y = w·x / √(mean(x²) + ε).",
    "nn/rules.py dropout": "y = x·keep / (1 − rate).",
    "nn/rules.py attention": "O = P·V, where P = softmax(Q·Kᵀ/√d_k + mask).",
}
# Their pullbacks would give away those of layer_norm and the loss, so the engine derives them.
DERIVED = {
    "nn/rules.py rms_norm": """\
return vjp(lambda x, w: x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps) * w, x, weight)""",
    "nn/losses.py weighted_cross_entropy": """\
def loss(logits):
    log_p = apply(rules.log_softmax, np.where(weights[:, None] > 0, logits, 0), axis=1)
    losses = (smoothing - 1) * log_p[np.arange(len(ids)), ids] * weights
    losses = losses - smoothing * log_p.mean(axis=1) * weights if smoothing else losses
    return losses.sum() if summed else losses

return vjp(loss, logits)""",
}


def files_of(part: Part) -> dict[str, str]:
    """For each function that the student writes, its file."""
    if isinstance(part, str):
        return dict.fromkeys(PROJECTS[part], f"{part}.py")
    places = (place.split() for place in STAGES[part - 1].blanks)
    return {symbol: f"{PACKAGE}/{file}" for file, symbol in places}


def title_of(part: Part) -> str:
    return f"project {part}" if isinstance(part, str) else f"stage {part}, {STAGES[part - 1].title}"


def guide_for(part: Part, symbol: str | None = None) -> str:
    if isinstance(part, str):
        return f"projects/{part}.md"
    page, first = STAGES[part - 1].guide.split("#")
    return f"{page}#{SECTIONS.get(symbol or '', first)}"


def check_number(stage: int) -> int:
    if not 1 <= stage <= len(STAGES):
        raise InputError(f"the stage must be from 1 to {len(STAGES)}, not {stage}")
    return stage


def find_function(name: str, project: str | None) -> tuple[Part, str]:
    """The part that has this function, and its whole name: `residual` is `Layer.residual`."""
    parts: list[Part] = [project] if project else [*range(1, len(STAGES))]
    known = {symbol: (part, symbol) for part in parts for symbol in files_of(part)}
    known |= {x.removeprefix("Layer."): known[x] for x in known}
    check_known("function", name, known)
    return known[name]
