"""On a card's first use, the kernels are compared with their rules, and used only if all agree."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain, kernels
from minitransformer.kernels import vetting
from minitransformer.kernels.cuda import launch, layers
from minitransformer.nn import functional as F
from minitransformer.support import streams
from minitransformer.support.modes import temporarily
from minitransformer.training import loop

from ..helpers import BATCH, assert_close, stepping

X = np.array([[1.0, 2.0, 6.0]], np.float32)
NORMED = (X - X.mean()) / np.sqrt(X.var() + 1e-5)


@pytest.fixture
def comparisons(cuda_kernels, tmp_path, monkeypatch):
    """A card that was never used, with no flag given. Lists the dtype of each comparison."""
    made, first_wrong = [], vetting.first_wrong
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "new"))  # CuPy itself has read it already
    monkeypatch.setattr(vetting, "vetted", {})
    monkeypatch.setattr(vetting, "first_wrong", lambda x: made.append(x) or first_wrong(x))
    with mt.use_kernels(None):
        yield made


def normalise(dtype=np.float32):
    """The result of LayerNorm and ReLU on the GPU, and the kernels that ran."""
    x, ones, ran = (*(mt.tensor(a, dtype=dtype, device="cuda") for a in (X, [1, 1, 1])), [])
    with temporarily(kernels.switch.log, ran):
        return F.relu(F.layer_norm(x, ones, ones * 0)), ran


def plant_a_fault(monkeypatch):
    """LayerNorm's kernel gets a wrong ε, as if the card computed it badly."""

    def faulty(name, *grid, **given):
        launch.launch(name, *grid, **given | ({"eps": 1.0} if "eps" in given else {}))

    monkeypatch.setattr(layers, "launch", faulty)


@pytest.mark.simulated
def test_kernels_that_agree_run_with_no_flag_and_are_compared_once(comparisons, caplog):
    for _ in range(2):
        vetting.vetted.clear()  # as in a new process
        out, ran = normalise()
        assert_close(out, np.maximum(NORMED, 0))
        assert ran == ["layer_norm", "activation"]
    assert comparisons == [np.float32] and not caplog.records


@pytest.mark.simulated
def test_one_wrong_kernel_turns_all_off_with_one_note(comparisons, monkeypatch, caplog):
    plant_a_fault(monkeypatch)
    for process in (1, 2):
        vetting.vetted.clear()
        for dtype in (np.float32, np.float32, np.float16):
            out, ran = normalise(dtype)
            assert_close(out, np.maximum(NORMED, 0), 1e-3)
            assert ran == []
        assert len(caplog.records) == process and "kernel for layer_norm" in caplog.messages[-1]
    assert comparisons == [np.float32]


@pytest.mark.simulated
def test_the_flags_decide_without_a_comparison(comparisons, monkeypatch):
    plant_a_fault(monkeypatch)
    for on in (True, False):
        with mt.use_kernels(on):
            out, ran = normalise()
        assert bool(ran) == on and np.allclose(out.numpy(), np.maximum(NORMED, 0)) != on
    assert not comparisons


@pytest.mark.simulated
def test_a_step_takes_the_rules_after_a_wrong_kernel(comparisons, monkeypatch, caplog):
    plant_a_fault(monkeypatch)
    with stepping("cuda") as on_gpu, temporarily(kernels.switch.log, ran := []):
        loss = float(loop.step(on_gpu, BATCH, 1))
    with stepping("cpu") as on_cpu:
        assert loss == pytest.approx(float(loop.step(on_cpu, BATCH, 1)), 1e-5)
    assert not set(ran) & set(kernels.cuda.KERNELS) and len(caplog.records) == 1


@pytest.mark.simulated
@pytest.mark.parametrize("name", kernels.cuda.KERNELS)
@pytest.mark.parametrize("fault", ["a wrong result", "no result"])
def test_a_fault_in_any_kernel_is_found(cuda_kernels, name, fault, monkeypatch):
    kernel = kernels.cuda.KERNELS[name]

    def faulty(first, *rest, **options):
        first.reshape(-1)[::2] += 1 if fault == "a wrong result" else np.nan
        return kernel(first, *rest, **options)

    monkeypatch.setattr(kernels.cuda, "KERNELS", {name: kernel})
    assert vetting.first_wrong(np.dtype(np.float32)) == vetting.ALL_AGREE
    kernels.cuda.KERNELS[name] = faulty
    assert vetting.first_wrong(np.dtype(np.float32)) == name


@pytest.mark.simulated
def test_a_wrong_gradient_is_found_when_the_value_is_right(cuda_kernels, monkeypatch):
    def faulty(*arrays):
        y, pullback = layers.linear(*arrays)
        return y, lambda grad: (pullback(grad)[0], *pullback(grad * 1.01)[1:])

    monkeypatch.setitem(kernels.cuda.KERNELS, "linear", faulty)
    assert vetting.first_wrong(np.dtype(np.float32)) == "linear"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
def test_right_kernels_pass_in_each_dtype(cuda_kernels, dtype):
    assert vetting.first_wrong(np.dtype(dtype)) == vetting.ALL_AGREE


@pytest.mark.simulated
def test_the_comparison_leaves_the_callers_modes_and_random_stream_alone(comparisons):
    state = streams.generator().bit_generator.state
    with mt.no_grad(), explain.profile() as table:
        normalise()
    assert comparisons and streams.generator().bit_generator.state == state
    assert {row["op"] for row in table} == {"layer_norm", "activation", "multiply"}


@pytest.mark.simulated
def test_the_verdict_is_for_one_card_version_source_and_dtype(cuda_kernels, monkeypatch):
    cupy, dtype = mt.support.backend.namespace("cuda"), np.dtype(np.float32)
    files = {vetting.verdict_file(x) for x in (dtype, dtype, np.dtype(np.float16))}
    for owner, name, value in [
        (cupy, "__version__", "99"),
        (cupy.cuda.runtime, "getDeviceProperties", lambda _: {"name": b"Another card"}),
        (launch, "source", lambda _: "// edited"),
    ]:
        monkeypatch.setattr(owner, name, value)
        files.add(vetting.verdict_file(dtype))
    assert len(files) == 5


@pytest.mark.simulated
def test_a_verdict_that_is_damaged_or_cannot_be_kept_is_made_again(comparisons, tmp_path):
    normalise()
    (path,) = (tmp_path / "new").glob("minitransformer-*")
    for damage in (lambda: path.write_bytes(b"\xff"), lambda: (path.unlink(), path.mkdir())):
        damage()
        vetting.vetted.clear()
        assert normalise()[1] == ["layer_norm", "activation"]
    assert len(comparisons) == 3


@pytest.mark.simulated
def test_a_passing_error_is_shown_and_is_not_kept_as_a_verdict(comparisons, monkeypatch, caplog):
    def full(*_, **__):
        raise mt.support.backend.namespace("cuda").cuda.driver.CUDADriverError(2)

    with monkeypatch.context() as patch:
        patch.setattr(layers, "launch", full)
        out, ran = normalise()
    assert_close(out, np.maximum(NORMED, 0))
    assert ran == [] and "CUDADriverError" in caplog.text and "disagrees" not in caplog.text
    vetting.vetted.clear()  # as in a new process
    assert normalise()[1] == ["layer_norm", "activation"]
