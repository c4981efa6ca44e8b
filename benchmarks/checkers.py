"""How often `mt.gradcheck` and PyTorch's gradcheck are wrong on hard cases, with their defaults."""

import argparse
import warnings
from collections import Counter
from typing import Any

import numpy as np

import minitransformer as mt

from . import race
from .gradient_cases import Case, cases


def ours(case: Case) -> bool | None:
    """Whether it passes, or None for "cannot tell"."""
    try:
        return bool(mt.gradcheck(case.forward, case.inputs, backward=case.backward))
    except mt.GradcheckError as error:
        return None if error.undecided else False


def pytorchs(case: Case) -> bool:
    import torch

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *tensors: Any) -> Any:
            context.arrays = [x.detach().numpy().copy() for x in tensors]
            return torch.tensor(np.array(case.forward(*context.arrays)))

        @staticmethod
        def backward(context: Any, grad: Any) -> Any:
            grads = case.backward(grad.numpy(), *context.arrays)
            return tuple(torch.tensor(np.array(x)) for x in grads)

    inputs = [torch.tensor(x, requires_grad=True) for x in case.inputs]
    return bool(torch.autograd.gradcheck(Function.apply, inputs, raise_exception=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the cases' inputs")
    every, rows = list(cases(parser.parse_args().seed)), []
    warnings.simplefilter("ignore", RuntimeWarning)
    for name, checker in (("mt.gradcheck", ours), ("PyTorch", pytorchs)):
        counts = Counter((case.is_right, checker(case)) for case in every)
        found = counts[True, False], counts[False, True], counts[True, None] + counts[False, None]
        rows.append([name, *map(str, found)])
    half = len(every) // 2
    print(
        race.table(
            ["Checker", f"Right refused, of {half}", f"Wrong passed, of {half}", "Undecided"], rows
        )
    )


if __name__ == "__main__":
    main()
