"""Our two models, and telling them from a program's own.

A folder holds settings and weights, and never code. So a model that is not built in is recorded
by its class's name alone, and opens only into a class or an instance that the caller passes.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import nn
from ..models.config import Config
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn.module import about_to_load, is_built_in
from ..support import backend, streams
from ..support.errors import InputError
from ..support.modes import temporarily
from ..support.package import is_ours
from .state import Saved, State, without_state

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


def put_weights(model: nn.Module, weights: Weights) -> None:
    """The model takes these arrays over. A buffer may have been filled, or grown, in training."""
    for key, (module, name) in saved_buffers(model).items():
        if key in weights and getattr(getattr(module, name), "shape", None) != weights[key].shape:
            setattr(module, name, backend.on_device_of(model.parameters()[0], weights[key]))
    buffers = saved_buffers(model)  # which may change whenever the model runs, and so are copied
    copies = {key: weights[key].copy() for key in buffers if key in weights}
    model.load_state_dict(weights | copies, assign=True)


def overwrite_weights(model: nn.Module, weights: Weights) -> None:
    """The same, but into the arrays that the model has, of which the program may hold views."""
    tensors = [*model.parameters(), *(getattr(*at) for at in saved_buffers(model).values())]
    arrays = [(x, x.data) for x in tensors if x is not None]
    put_weights(model, weights)
    for x, old in arrays:
        if backend.is_array(old) and getattr(old.flags, "writeable", True):
            old[...] = x.data
            x.data = old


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
        if (saved := Saved.among(weights)).attributes:
            State(model).restore(saved)
        put_weights(model, without_state(weights))
    return model.eval()


def difference(model: LanguageModel | Transformer) -> str | None:
    """Why these settings and weights, in the built-in class, might not be this model."""
    base = LanguageModel if isinstance(model, LanguageModel) else Transformer
    try:
        built_in = build(base, model.config, weights_of(model))
    except InputError as error:
        return f"it has other weights than a built-in model: {error}"
    methods = [k for k, x in vars(base).items() if callable(x) and k not in ("__init__", "loss")]
    if own := [x for x in [*methods, "__call__"] if not is_ours(getattr(model, x))]:
        return f"it has a {own[0]} of its own"
    if model.forward_hooks or model.forward_pre_hooks:
        return "it has a hook"
    parts = dict(model.members())
    for path, ours in built_in.named_modules():
        theirs = parts.get(path, model)
        if path and not (type(theirs) is type(ours) and is_built_in(theirs)):
            return f"{path} has a hook, or is not the built-in module"
        if attributes_of(theirs, vars(ours)) != attributes_of(ours, vars(ours)):
            return f"{path or 'it'} has other settings than its Config gives"
    return None


def attributes_of(module: nn.Module, names: Iterable[str]) -> list[Any]:
    """Of those that matter outside training. A module or a weight counts only by its type."""
    values = (getattr(module, x, None) for x in names if x != "training" and "dropout" not in x)
    return [
        len(x) if isinstance(x, list) else type(x) if hasattr(x, "__dict__") else x for x in values
    ]
