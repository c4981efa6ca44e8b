"""Twins that do without most of the logits, which are by far a model's largest array."""

from typing import Any

from ..autograd.tensor import Tensor, apply
from ..decoding.prompts import PromptDecoder
from ..models.language import only_counted
from ..nn import checks
from ..nn import functional as F
from ..nn.layers import Linear
from ..nn.losses import SmoothedTarget
from ..support.modes import temporarily
from . import cpu
from .cpu.common import supported
from .guard import allows_twins, can_skip, is_stock, trusted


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


def output_in_two_steps(model: Any, *ids: Any) -> tuple[Tensor, Any]:
    """`model(*ids)` as states, and a function that turns any of their rows into logits."""
    if not (allows_twins() and has_a_plain_generator(model)):
        return model(*ids), lambda logits: logits
    if len(ids) == 1:
        return model.final_states(ids[0], None, None), model.generator
    return model.decode(ids[1], model.encode(ids[0]), ids[0]), model.generator


def has_a_plain_generator(model: Any) -> bool:
    generator: Any = getattr(model, "generator", None)
    return type(generator) is Linear and generator.bias is None and can_skip(model, generator)


def loss_of(
    x: Tensor, generator: Any, targets: Any, smoothing: float, pad_id: int | None
) -> Tensor:
    weight, kernel = generator.weight, cpu.KERNELS.get("linear_kl")
    ids = checks.targets(targets, (*x.shape[:-1], len(weight)))
    fits = supported(x.data, weight.data) and x.shape[-1:] == weight.shape[1:]
    if not (kernel and fits and (ids != pad_id).any()):
        return F.label_smoothed_kl(generator(x), targets, smoothing, pad_id)
    target = SmoothedTarget(ids, len(weight), smoothing, pad_id)
    return apply(kernel, x.reshape(-1, x.shape[-1]), weight, target=target, frozen=not weight.node)


def last_logits(decoder: PromptDecoder) -> Any:
    """Only the last position of a prompt needs its logits."""
    model = decoder.model
    if not (is_stock(decoder) and has_a_plain_generator(model)):
        return NotImplemented
    ids, options = decoder.inputs()
    # Where no code of the user's can run, one look at the guard serves the whole step.
    with temporarily(trusted, can_skip(*decoder.modules)):
        return model.generator(model.final_states(ids, options.get("real"), decoder.cache)[:, -1])
