"""Kernels that do without most of the logits, which are by far a model's largest array."""

from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, apply
from ..decoding.scoring import of_targets
from ..decoding.shortcuts import LOGITS
from ..models.language import only_counted
from ..nn import checks
from ..nn import functional as F
from ..nn.layers import Linear
from ..nn.module import is_built_in
from ..nn.rules import SmoothedTarget
from . import cpu
from .cpu.common import supported

FEWEST_ROWS = 64  # or reading the generator's weights would take most of the time


def translation_loss(
    model: Any, src_ids: Any, tgt_ids: Any, targets: Any, smoothing: float = 0.1
) -> Any:
    if not has_a_plain_generator(model):
        return NotImplemented
    states = model.decode(tgt_ids, model.encode(src_ids), src_ids)
    return loss_of(states, model.generator, targets, smoothing, model.config.pad_id)


def language_loss(
    model: Any, ids: Any, targets: Any, smoothing: float = 0.0, counted: Any = None
) -> Any:
    if not has_a_plain_generator(model):
        return NotImplemented
    states, targets = only_counted(model.final_states(ids, None, None), targets, counted)
    return loss_of(states, model.generator, targets, smoothing, None)


def has_a_plain_generator(model: Any) -> bool:
    generator: Any = getattr(model, "generator", None)
    return type(generator) is Linear and generator.bias is None and is_built_in(model, generator)


def loss_of(
    x: Tensor, generator: Any, targets: Any, smoothing: float, pad_id: int | None
) -> Tensor:
    weight, kernel = generator.weight, cpu.KERNELS.get("linear_kl")
    ids = checks.targets(targets, (*x.shape[:-1], len(weight)))
    fits = supported(x.data, weight.data) and x.shape[-1:] == weight.shape[1:]
    if not (kernel and fits and (ids != pad_id).any()):
        return F.label_smoothed_kl(generator(x), targets, smoothing, pad_id)
    smoothing = checks.smoothing(smoothing, len(weight), pad_id)
    target = SmoothedTarget(ids, len(weight), smoothing, pad_id)
    return apply(kernel, x.reshape(-1, x.shape[-1]), weight, target=target, frozen=not weight.node)


def log_probabilities(model: Any, inputs: list[np.ndarray], targets: np.ndarray) -> Any:
    """All the states at once, and then their logits a few rows at a time."""
    if not has_a_plain_generator(model):
        return NotImplemented
    if len(inputs) == 1:
        states = model.final_states(inputs[0], None, None)
    else:
        states = model.decode(inputs[1], model.encode(inputs[0]), inputs[0])
    rows, ids = states.reshape(targets.size, -1), targets.ravel()
    size = max(LOGITS // model.config.vocab_size, FEWEST_ROWS)
    spans = (slice(start, start + size) for start in range(0, len(ids), size))
    found = [of_targets(model.generator(rows[x]), ids[x]) for x in spans]
    return np.concatenate(found).reshape(targets.shape)
