import tracemalloc

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.support import streams

from ..helpers import assert_close, job_for, leaf, padded_ids, small_model


def gradients(model, run):
    model.zero_grad()
    with streams.using(3):
        run().backward()
        after = streams.generator().random()
    return [x.grad for x in model.parameters()], after


def test_same_gradients_and_same_stream_with_dropout_on(device):
    model = small_model(dropout=0.3, attention_dropout=0.2, activation_dropout=0.1).to(device)
    src, tgt = padded_ids([5, 3]), padded_ids([2, 4], 1)

    def loss(through):
        memory = through(model.encode, src)
        states = through(lambda: through(model.decode, tgt, memory, src).tanh())  # nested, too
        return states.sum() + memory.sum()

    plain, stream = gradients(model, lambda: loss(lambda f, *args: f(*args)))
    recomputed, stream_too = gradients(model, lambda: loss(mt.checkpoint))
    assert stream == stream_too
    for a, b in zip(plain, recomputed, strict=True):
        assert_close(a, b, 0 if device == "cpu" else 1e-5)


def test_base_holds_far_less_activation_memory():
    """The peak over forward and backward, of what is not weights or their gradients."""
    ids, peaks = padded_ids([16] * 12), []
    for on in (False, True):
        model = mt.Transformer(mt.Config.preset("base", vocab_size=11, d_model=64, d_ff=256))
        job_for(model, checkpoint_activations=on)
        for parameter in model.parameters():
            parameter.requires_grad = parameter.ndim == 1 or parameter is model.generator.weight
        tracemalloc.start()
        model.loss(ids, ids, ids).backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] > 2.5 * peaks[1]


def test_edge_cases():
    x, ops = leaf([1.0, 2.0]), iter([np.sin, np.cos])
    assert mt.checkpoint(lambda x: x, x) is x
    assert mt.grad(lambda x: mt.checkpoint(np.square, x))(3.0) == 6
    with pytest.raises(RuntimeError, match="something else the second time"):
        mt.checkpoint(lambda x: next(ops)(x), x).sum().backward()


def test_a_function_that_changed_since_the_forward_pass_is_refused():
    scale = [2.0]
    y = mt.checkpoint(lambda x: x * scale[0], leaf(1.0))
    scale[0] = 3.0
    with pytest.raises(RuntimeError, match="something else"):
        y.backward()


@pytest.mark.parametrize("nested", [False, True])
def test_another_mask_is_refused_though_the_value_is_the_same(nested):
    rng, up = np.random.default_rng(0), mt.tensor(np.zeros((8, 8)), requires_grad=True)

    def adapter(h):
        return h + (h * (rng.random(8) < 0.5)) @ up

    f = (lambda h: mt.checkpoint(adapter, h)) if nested else adapter
    out = mt.checkpoint(f, mt.tensor(np.ones((2, 8)), requires_grad=True))
    with pytest.raises(RuntimeError, match="computed something else"):
        out.sum().backward()


def test_a_lambda_that_now_reads_other_weights_is_refused(plain_device):
    x, gates = leaf([1.0, 2.0], plain_device), [leaf(0.0, plain_device) for _ in range(2)]
    for gate in gates:
        x = mt.checkpoint(lambda h: h + gate * h.tanh(), x)  # noqa: B023
    with pytest.raises(RuntimeError, match="read other Tensors"):
        x.sum().backward()
