"""Reading an optimizer's parameters, which may come in groups with settings of their own."""

from typing import Any

from ..autograd.tensor import Tensor
from ..nn.checks import at_least_zero, expect
from ..support.errors import InputError


def read_groups(params: Any) -> dict[Tensor, dict[str, Any]]:
    """Each parameter once, with what its group sets."""
    expect(not isinstance(params, Tensor), "an optimizer needs a list of Tensors, not one Tensor")
    found: dict[Tensor, dict[str, Any]] = {}
    for item in params:
        group: dict[str, Any] = dict(item) if isinstance(item, dict) else {"params": [item]}
        if group.keys() - {"lr", "weight_decay"} != {"params"}:
            raise InputError("a group holds 'params', and perhaps 'lr' and 'weight_decay'")
        members = group.pop("params")
        group = {name: value for name, value in group.items() if value is not None}
        for x in [members] if isinstance(members, Tensor) else members:
            expect(isinstance(x, Tensor), f"an optimizer trains Tensors, not {type(x)}")
            expect(not (x.node and x.node.parents), "an optimizer trains only leaves")
            expect(found.setdefault(x, group) == group, "a parameter is in two groups that differ")
    expect(found, "the optimizer got no parameters")
    return found


def check_rates(settings: dict[str, Any]) -> None:
    """A function of the step is checked as it is called."""
    for name, value in settings.items():
        if not callable(value):
            at_least_zero(name, value)
