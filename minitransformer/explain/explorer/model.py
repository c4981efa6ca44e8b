"""Recording a model as it reads a text: its attention, its predictions and its gradients."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ... import nn
from ...autograd import graph
from ...autograd.tensor import Tensor
from ...data.text import printable
from ...nn import functional as F
from ...nn.module import evaluating
from ...support.errors import InputError
from ...support.modes import paused, temporarily
from ..labels import reads_leftward
from ..modules import attention_weights
from ..reading import KINDS, Reading
from ..tracing import size_of
from .arrays import encoded

LIKELIEST = 5  # tokens at each position
SPELLINGS = re.compile(r"⟨.*?⟩( of )?|\\(x..|.)")  # whose letters are not the text's


def record(model: Any, reading: Reading, name: str = "") -> dict[str, Any]:
    with evaluating(model.modules()):
        layers = predictions(model, reading)
        chosen = reading.written or [guesses[0][0] for guesses in layers[-1]]
        maps, gradients = attention(model, reading), input_gradients(model, reading, chosen)

    shown, size = reading.label, sum(x.size for x in model.parameters())
    about = f"{type(model).__name__}, {size:,} parameters"
    texts = {side: SPELLINGS.sub("", "".join(x)) for side, x in reading.labels.items()}
    return {
        "model": f"{printable(name)} ({about})" if name else about,
        "tokens": reading.labels,
        "leftward": {side: reads_leftward(text) for side, text in texts.items()},
        "cut": reading.is_cut,
        "layers": [[[(shown(token), p) for token, p in x] for x in layer] for layer in layers],
        "attention": maps,
        "chosen": list(map(shown, chosen)),
        "gradients": gradients,
    }


def predictions(model: Any, reading: Reading) -> list[list[list[tuple[int, float]]]]:
    """The logit lens: what the model would predict if it stopped early, and last what it does."""
    stack, states = getattr(model, "decoder", model), []
    with contextlib.ExitStack() as hooks:
        for layer in stack.layers[:-1]:
            hooks.enter_context(layer.register_forward_hook(lambda _, __, x: states.append(x)))
        logits = model(*reading.inputs)
    if not np.isfinite(logits.numpy().max(axis=-1)).all():
        raise InputError("the model's outputs are not finite; its weights are damaged")
    early = [likeliest(model.generator(stack.norm(x) if stack.norm else x)) for x in states]
    return [*early, likeliest(logits)]


def likeliest(logits: Tensor) -> list[list[tuple[int, float]]]:
    found = []
    for p in F.softmax(logits[0]).numpy():
        best = np.argpartition(-p, min(LIKELIEST, len(p)) - 1)[:LIKELIEST].tolist()
        found.append([(i, round(float(p[i]), 6)) for i in sorted(best, key=lambda i: (-p[i], i))])
    return found


def attention(model: Any, reading: Reading) -> list[dict[str, Any]]:
    """Each kind's maps, a layer at a time, with the weights as 16-bit fractions of 1."""
    kinds: dict[str, list[dict[str, Any]]] = {"cross": [], "decoder": [], "encoder": []}
    maps = {}
    with contextlib.suppress(InputError):  # a model of one's own may have no attention
        maps = attention_weights(model, *reading.inputs, by_module=True)
    for path, weights in maps.items():
        kind = "cross" if "multihead_attn" in path else "decoder"
        kind = "encoder" if path.startswith("encoder") else kind
        shape = tuple(len(reading.labels.get(side, ())) for side in reading.sides(kind))
        if isinstance(weights, np.ndarray) and weights.shape[-2:] == shape:
            heads = np.round(weights.astype(float).clip(0, 1) * 0xFFFF).astype("<u2")
            layer = re.search(r"\blayers\.(\d+)", path)
            name = f"Layer {int(layer[1]) + 1}" if layer else path
            kinds[kind].append({"name": name, "heads": [*map(encoded, heads.reshape(-1, *shape))]})
    return [
        {"title": KINDS[kind], "sides": reading.sides(kind), "layers": layers}
        for kind, layers in kinds.items()
        if layers
    ]


def input_gradients(model: Any, reading: Reading, chosen: list[int]) -> dict[str, Any]:
    """For each position, the norm of ∂ log p(chosen token) / ∂ embedding, for each input token."""
    tables = {"read": "embedding"}
    if "source" in reading.labels:
        tables = {"source": "src_embedding", "read": "tgt_embedding"}
    leaves: dict[str, Any] = {}

    def becomes_a_leaf(side: str) -> Any:
        return lambda _, __, x: leaves.setdefault(side, Tensor(x.data, requires_grad=True))

    with contextlib.ExitStack() as modes:
        for side, name in tables.items():
            modes.enter_context(getattr(model, name).register_forward_hook(becomes_a_leaf(side)))
        modes.enter_context(frozen(model))
        modes.enter_context(temporarily(paused, -1))  # even inside the caller's no_grad
        log_p = F.log_softmax(model(*reading.inputs)[0])[np.arange(len(chosen)), chosen]
        outputs = list(log_p)
    found: dict[str, Any] = {side: [] for side in leaves}
    for output in outputs:
        grads = graph.backward(output.node, np.ones_like(output.data), True) if output.node else {}
        for side, leaf in leaves.items():
            rows = grads.get(leaf.node, np.zeros_like(leaf.data))[0]
            found[side].append([f"{size_of(row):.6g}" for row in rows])
    return found


@contextlib.contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """No weight's gradient is computed. Each weight then gets its own node, and `.grad`, back."""
    nodes = [(x, x.node) for x in model.parameters()]
    try:
        model.requires_grad_(False)
        yield
    finally:
        for parameter, node in nodes:
            parameter.node = node
