import gc
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import minitransformer as mt
from minitransformer.data.batches import Batch
from minitransformer.training import loop, precision
from minitransformer.training.commands.setup import Command
from minitransformer.training.parallel.micro_batches import MicroBatches
from minitransformer.training.parallel.ranks import Ranks

from ..devices import SIMULATE
from ..helpers import BATCH, assert_close, host, job_for, small_model, spawn, stepping


def flat(arrays):
    return np.concatenate([host(x).ravel() for x in arrays])


def weights(job):
    return flat(job.model.parameters())


def means(job):
    return flat(state["mean"] for state in job.optimizer.state.values())


def trained(steps=3, **options):
    with stepping(**options) as job:
        losses = [float(loop.step(job, BATCH, number)) for number in range(steps)]
    return job, losses


@pytest.mark.parametrize("split", [1, 2, 4, 50])
def test_accumulation_equals_the_large_batch(device, split):
    with stepping(device, split=split) as job:
        total = MicroBatches(job).summed(BATCH.split(split), [0])
    mt.manual_seed(0)
    model = small_model()
    loss = model.loss(BATCH.src, BATCH.inputs, BATCH.targets)
    loss.backward()
    expected = np.concatenate([*(x.grad.ravel() for x in model.parameters()), [loss.item()]])
    assert_close(flat(total), expected, 1e-6)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_frozen_and_unused_parameters_are_left_alone(device, precision):
    def train(model):
        job = job_for(model, device, split=2, clip_norm=0.1, precision=precision)
        for number in range(2):
            loop.step(job, BATCH, number)
        return job.model.state_dict()

    results = []
    for unused in (False, True):
        mt.manual_seed(0)
        model = small_model()
        model.encoder.layers[0].linear1.weight.requires_grad = False
        if unused:
            model.encoder.spare = mt.nn.Linear(2, 2)
        before = model.state_dict()
        results.append(train(model))
    still = {name for name, x in results[1].items() if np.array_equal(x, before[name])}
    assert still == {
        "encoder.layers.0.linear1.weight",
        "encoder.spare.weight",
        "encoder.spare.bias",
    }
    assert all(np.array_equal(x, results[1][name]) for name, x in results[0].items())


def test_checkpointing_runs_each_layer_twice():
    calls = []
    with stepping(checkpoint_activations=True) as job:
        job.model.decoder.layers[1].norm1.register_forward_hook(lambda *_: calls.append(1))
        loop.step(job, BATCH, 1)
    assert len(calls) == 2


@pytest.mark.parametrize(
    "how",
    [{"workers": 2}, {"workers": 3}, {"workers": 9}, {"checkpoint_activations": True}],
    ids=str,
)
def test_given_the_split_any_workers_train_the_same_bits(how):
    options = {"split": 4, "clip_norm": 0.5, "model": {"dropout": 0.2, "attention_dropout": 0.1}}
    assert_close(weights(trained(**options, **how)[0]), weights(trained(**options)[0]), 0)


@pytest.mark.parametrize(
    ("cores", "ranks", "given", "expected"),
    [
        (2, 1, {}, (2, 2)),
        (16, 1, {}, (8, 8)),
        (64, 1, {}, (8, 8)),
        (64, 1, {"batch_tokens": 512}, (2, 2)),
        (1, 2, {}, (1, 2)),
        (4, 3, {"workers": 2}, (2, 6)),
        (2, 1, {"split": 8}, (2, 8)),
    ],
)
def test_default_workers_and_split(cores, ranks, given, expected):
    job = Ranks()
    job.cores, job.size = cores, ranks
    _, settings = Command(given, "cpu", job).settings(None)
    assert (settings.workers, settings.split) == expected


def test_memory_stays_flat_with_the_collector_off():
    with stepping(workers=2, split=2, model={"dropout": 0.1}) as job:
        gc.disable()
        tracemalloc.start()
        try:
            held = []
            for number in range(40):
                loop.step(job, BATCH, number)
                held.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
            gc.enable()
    assert held[-1] - held[19] < 100_000  # one step's graph is several times this


def test_word_dropout_hides_both_inputs_but_no_target_and_only_in_training():
    seen = []
    with stepping(word_dropout=0.9) as job:
        job.model.loss = lambda *arrays: seen.append(arrays[:3])
        for model in map(job.model.train, (True, False)):
            job.task.loss(model, BATCH)
    whole = BATCH.src, BATCH.inputs, BATCH.targets
    assert [list(map(np.array_equal, x, whole)) for x in seen] == [[0, 0, 1], [1, 1, 1]]


def test_muon_takes_the_layers_matrices_and_never_waits(simulator):
    with stepping("cuda", optimizer="muon", word_dropout=0.1, clip_norm=1.0) as job:
        simulator.reset()
        losses = [loop.step(job, BATCH, number) for number in range(6)]
    assert simulator.counts["waits"] == simulator.counts["float64"] == 0
    assert float(losses[-1]) < float(losses[0])
    stacked = {name: job.optimizer.matrices.get(x) for name, x in job.model.named_parameters()}
    assert stacked["decoder.layers.1.multihead_attn.in_proj_weight"] == [16, 32]
    assert stacked["encoder.layers.0.linear1.weight"] == 1
    assert len(job.optimizer.matrices) == 2 * 4 + 2 * 6


@pytest.mark.parametrize(
    ("kernels", "precision"), [(False, "fp32"), (True, "fp32"), (True, "bf16")]
)
def test_a_tiny_step_on_the_device_never_waits(simulator, kernels, precision):
    tiny = {"encoder_layers": 4, "decoder_layers": 4, "d_model": 128, "d_ff": 256, "heads": 4}
    options = {"model": {**tiny, "dropout": 0.1}, "clip_norm": 1.0, "precision": precision}
    with mt.use_kernels(kernels), stepping("cuda", **options) as job:
        for number in (1, 2):  # the first also makes Adam's averages
            simulator.reset()
            loss = loop.step(job, Batch(BATCH.src[:2, :3], BATCH.targets[:2, :2]), number)
            assert simulator.counts["waits"] == 0
    assert simulator.counts["waits"] == simulator.counts["float64"] == 0
    assert simulator.counts["uploads"] < 50  # CuPy silently uploads a host array used as an index
    assert 300 < simulator.counts["launches"] <= (800 if kernels else 4500)
    assert 0 < float(loss) < 10


@pytest.mark.parametrize(("name", "dtype"), [("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_16_bit_training_follows_float32(device, name, dtype):
    job, losses = trained(8, device=device, precision=name, clip_norm=1.0)
    with precision.mixed(name):
        assert job.model(BATCH.src, BATCH.inputs).dtype == dtype
    assert all(x.dtype == np.float32 for x in job.model.parameters())
    taken = losses[-job.optimizer.steps :]  # float16 skips its first steps, while the scale settles
    assert len(taken) >= 4 and taken[-1] < taken[0] - 0.2
    assert_close(taken, trained(len(taken), clip_norm=1.0)[1], 0.02)


def test_an_overflowing_step_is_skipped_and_the_scale_adapts(device, monkeypatch):
    monkeypatch.setattr(precision.LossScale, "PATIENCE", 2)
    with stepping(device, precision="fp16") as job:
        scale, optimizer = job.scale, job.optimizer
        before, scale.value = weights(job), 2.0**30
        loop.step(job, BATCH, 1)
        assert (scale.value, optimizer.steps, optimizer.state) == (2.0**29, 0, {})
        assert_close(weights(job), before, 0)
        scale.value = 64.0
        loop.step(job, BATCH, 2)
        assert_close(means(job), means(trained(1)[0]), 1e-3)  # the scale was undone
        loop.step(job, BATCH, 3)
        assert (scale.value, optimizer.steps) == (128, 2)


def test_16_bit_sums_are_taken_in_float32(device):
    def halves(*shape, value):
        return mt.tensor(np.full(shape, value), dtype=np.float16, device=device)

    functional = mt.nn.functional
    loss = functional.label_smoothed_kl(halves(1, 70_000, value=0), [5], 0.0)  # a sum past 65,504
    assert loss.dtype == np.float32 and loss.item() == pytest.approx(np.log(70_000), 1e-5)
    assert host(functional.softmax(halves(70_000, value=0))).sum() == pytest.approx(1, 0.01)
    x = mt.tensor([300, -300], dtype=np.float16, device=device)  # squares past 65,504
    assert_close(functional.layer_norm(x, halves(2, value=1), halves(2, value=0)), [1, -1], 1e-3)


def test_a_precision_that_the_device_lacks_is_refused():
    with pytest.raises(mt.InputError, match="tf32 needs an NVIDIA GPU"):
        precision.prepare("tf32", "cpu")


def test_an_older_gpu_has_only_float16(simulator):
    program = """
from minitransformer import InputError
from minitransformer.training import precision
for name in ("fp16", "tf32", "bf16"):
    try:
        print(precision.prepare(name, "cuda") or name)
    except InputError as error:
        print(error)
"""
    done = spawn([SIMULATE, sys.executable, "-c", program], {"CUPY_ON_CPU_ARCH": "75"}, text=True)
    refused = "precision {} needs compute capability 8.0, and this GPU has 7.5"
    assert done.stdout.splitlines() == ["fp16", *map(refused.format, ("tf32", "bf16"))]


def test_tf32_is_on_only_when_asked_for(cupy):
    x = cupy.full((2, 2), 1 + 2**-12, np.float32)  # TF32 has only 10 bits after the point
    for name, expected in (("tf32", 2), ("fp32", 2 + 2**-10)):
        precision.prepare(name, "cuda")
        assert_close(x @ x, np.full((2, 2), expected), 1e-6)
