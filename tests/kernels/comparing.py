"""Running one op with kernels on a device, and with the plain code in float64 on the CPU."""

import numpy as np

import minitransformer as mt
from minitransformer import kernels
from minitransformer.autograd.tensor import apply
from minitransformer.kernels import layers, models
from minitransformer.nn import functional as F
from minitransformer.nn.mask_forms import as_mask
from minitransformer.support import streams
from minitransformer.support.modes import temporarily
from minitransformer.support.slots import offered

from ..helpers import assert_close, host, leaf

TOLERANCE = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def packed_attention(*packed, heads, mask=None, p=0.0):
    """What the kernel for attention's `forward` does between its projections."""
    scores = len(packed[0]), heads, packed[0].shape[1], packed[-1].shape[1]
    options = {"mask": as_mask(mask, scores, packed[0], True), **F.dropout_options(p)}
    return apply(layers.multi_head_attention, *packed, heads=heads, **options)


def fused_loss(x, weight, targets, smoothing, pad_id):
    """What the kernel for a model's `loss` does with its last states."""
    generator = mt.nn.Linear(1, 1, bias=False)
    vars(generator)["weight"] = weight
    if not offered.get():
        return F.label_smoothed_kl(generator(x), targets, smoothing, pad_id)
    return models.loss_of(x, generator, targets, smoothing, pad_id)


def compare(f, shapes, device="cpu", dtype=np.float32, scale=1.0):
    def normal(shape, seed):
        return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)

    arrays = [(scale * host(normal(shape, i))).astype(dtype) for i, shape in enumerate(shapes)]
    results, log = [], []
    for fast, inputs in (
        (True, [leaf(x, device, dtype) for x in arrays]),
        (False, [leaf(host(x)) for x in arrays]),
    ):
        with mt.use_kernels(fast), streams.using(0), temporarily(kernels.switch.log, log):
            out = f(*inputs)
            out.backward(host(normal(out.shape, 99)))
        results.append([out, *(x.grad for x in inputs)])
    assert len(log) == 1 or results[0][0].node.name == "linear_kl", "the kernel declined this input"
    for fast, readable in zip(*results, strict=True):
        assert_close(fast, readable, TOLERANCE[np.dtype(dtype).name])
    assert all(grad.dtype == dtype for grad in results[0][1:])
