"""The wording of the engine's errors. None of this runs until something has gone wrong."""

from typing import Any

from ..support.errors import InputError


def already_freed(node: Any) -> Exception:
    return RuntimeError(
        f"backward already ran through this graph (at {node.name}) and freed it; "
        "run the forward pass again"
    )


def changed_since(node: Any) -> Exception:
    return RuntimeError(
        f"a parameter of {node.name} was changed after the forward pass, by an optimizer "
        "step or by loading weights; run the forward pass again"
    )


def wrong_count(node: Any) -> Exception:
    return TypeError(
        f"the pullback of {node.name} must return a tuple of {len(node.parents)} "
        "gradient(s), one for each input"
    )


def not_floats(name: str, share: Any) -> Exception:
    found = getattr(share, "dtype", type(share).__name__)
    return TypeError(f"the pullback of {name} must return arrays of floats, not {found}")


def wrong_shape(name: str, share: Any, parent: Any) -> Exception:
    return ValueError(
        f"the pullback of {name} returned a gradient of shape {share.shape} "
        f"for an input of shape {parent.shape}"
    )


def lost_gradient(what: str) -> Exception:
    return TypeError(
        f"{what} would lose its gradient. To keep it, use NumPy's functions in place of "
        "math's, and np.stack in place of filling an array. To drop it, use .item() or .detach()"
    )


def update_while_recording(symbol: str) -> Exception:
    return RuntimeError(
        f"to update a weight with {symbol}=, do it inside `with mt.no_grad():`; "
        f"for a new Tensor, write x = x {symbol} y"
    )


def bad_update(symbol: str, weight: Any, result: Any) -> Exception:
    if result.requires_grad:  # a frozen weight, and something that is not
        return RuntimeError(f"{symbol}= would lose a gradient here; write x = x {symbol} y")
    return ValueError(
        f"{symbol}= cannot change a weight's shape, {weight.shape}, to {result.shape}"
    )


def not_in_place(evidence: str) -> Exception:
    return InputError(
        f"{evidence}; update must change the weight in place, as `weight -= step` does, "
        "while `weight = weight - step` makes a new array, and trains nothing"
    )
