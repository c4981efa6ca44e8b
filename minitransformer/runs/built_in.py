"""Our two models, and telling them from a program's own.

A folder holds settings and weights, and never code. So a model that is not built in is recorded
by its class's name alone, and opens only into a class or an instance that the caller passes.
"""

from typing import Any

import numpy as np

from .. import nn
from ..models.config import Config
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn.module import about_to_load, evaluating
from ..support import backend, streams
from ..support.errors import InputError
from ..support.modes import temporarily

MODELS = (LanguageModel, Transformer)

Weights = dict[str, np.ndarray]


def saved_buffers(model: nn.Module) -> dict[str, tuple[nn.Module, str]]:
    """By its key in the state dict, each one's module and its name there. It may hold None."""
    return {
        f"{path}.{name}".lstrip("."): (module, name)
        for path, module in model.named_modules()
        for name, is_saved in module.buffer_names.items()
        if is_saved
    }


def weights_of(model: nn.Module) -> Weights:
    """Like `state_dict`, but a parameter is there once, and on a CPU nothing is copied."""
    buffers = {key: getattr(*place) for key, place in saved_buffers(model).items()}
    tensors = dict(model.named_parameters()) | buffers
    return {name: x.numpy() for name, x in tensors.items() if x is not None}


def put_weights(model: nn.Module, weights: Weights, empties: bool = False) -> None:
    """The model takes these arrays over. A buffer may have been filled, or grown, in training.

    With `empties`, a buffer that is not among them was None, and becomes so again.
    """
    for key, (module, name) in saved_buffers(model).items():
        if key in weights and getattr(getattr(module, name), "shape", None) != weights[key].shape:
            setattr(module, name, backend.on_device_of(model.parameters()[0], weights[key]))
        elif empties and key not in weights:
            setattr(module, name, None)
    buffers = saved_buffers(model)  # which may change whenever the model runs, and so are copied
    model.load_state_dict(
        {k: x.copy() if k in buffers else x for k, x in weights.items()}, assign=True
    )


def record_of(model: nn.Module) -> dict[str, Any]:
    """What config.json says of a model that is not built in."""
    return {"model": type(model).__name__, "parameters": sum(x.size for x in model.parameters())}


def check_kind(given: Any, base: type) -> None:
    """`given` is a class or an instance."""
    kind = given if isinstance(given, type) else type(given)
    if not issubclass(kind, base):
        raise InputError(f"the model must be a subclass of {base.__name__}, not {kind.__name__}")


def build(given: Any, config: Config | None, weights: Weights | None, seed: int = 0) -> Any:
    """From a class or into an instance. It takes over these weights, or draws its own."""
    model = given
    if isinstance(given, type):
        # A program's own class may need its random values for more than its parameters.
        skips = given in MODELS and (weights is not None or about_to_load.get())
        # A stream of its own leaves the caller's alone.
        with streams.using(seed), temporarily(about_to_load, skips):
            model = given(config) if config else given()
    elif config and isinstance(own := getattr(model, "config", None), Config):
        for name, value in vars(config).items():
            if getattr(own, name) != value and "dropout" not in name:
                raise InputError(f"{name} must be {value!r}, not {getattr(own, name)!r}")
    if weights is not None:
        put_weights(model, weights)
    return model.eval()


def difference(model: LanguageModel | Transformer) -> str | None:
    """Why these settings and weights, in the built-in class, would not be this model."""
    base, c = LanguageModel if isinstance(model, LanguageModel) else Transformer, model.config
    try:
        built_in = build(base, c, weights_of(model))
    except InputError as error:
        return f"it has other weights than a built-in model: {error}"
    words = min(c.vocab_size, c.src_vocab_size or c.vocab_size)
    ids = np.random.default_rng(0).integers(words, size=(1, min(c.max_positions, 16)))
    with evaluating(model.modules()), np.errstate(all="ignore"):
        inputs: Any = [ids] * (1 if base is LanguageModel else 2)
        ours, theirs = built_in(*inputs).numpy(), model(*inputs).numpy()
    rounds_more = backend.is_half(theirs) or model.parameters()[0].device != "cpu"  # as in tf32
    share = 0.05 if rounds_more else 1e-4
    if ours.shape != theirs.shape or np.abs(ours - theirs).max() > share * np.abs(ours).max():
        return "its logits are not those of a built-in model with the same weights"
    return None
