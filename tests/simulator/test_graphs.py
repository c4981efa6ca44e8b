"""Stream capture and CUDA graphs."""

import numpy as np
import pytest


@pytest.fixture
def stream(cupy):
    """The current stream."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield stream


@pytest.fixture
def x(cupy):
    return cupy.ones((2, 2), np.float32)


def test_nothing_runs_until_the_graph_is_launched(cupy, simulator, stream, x):
    copy, total, cleared = cupy.zeros_like(x), cupy.zeros((), np.float32), x.copy()
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc):
        simulator.reset()
        stream.begin_capture()
        assert stream.is_capturing()
        x += 2
        x *= 3  # this scalar may well lie where the first one did
        copy[...] = x
        total += copy.sum()
        cleared.fill(0)
        graph = stream.end_capture()
    assert not stream.is_capturing() and pool.total_bytes() > 0
    assert set(simulator.counts) == {"recorded", "mallocs"}
    assert [array.get().max() for array in (x, copy, total, cleared)] == [1, 0, 0, 1]

    simulator.reset()
    graph.launch()
    graph.launch()
    assert simulator.counts == {"graphs": 2}
    assert [array.get().max() for array in (x, copy, total, cleared)] == [33, 33, 168, 0]


def test_a_graph_that_uses_freed_memory_faults(stream, x):
    stream.begin_capture()
    x += x * 2  # the product is freed at once
    graph = stream.end_capture()
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        graph.launch()


@pytest.mark.parametrize(
    "wait",
    [
        lambda cupy, stream: stream.synchronize(),
        lambda cupy, stream: stream.record().synchronize(),
        lambda cupy, stream: cupy.cuda.Device().synchronize(),
    ],
    ids=["stream", "event", "device"],
)
def test_a_wait_fails_and_spoils_the_capture(cupy, stream, wait):
    stream.begin_capture()
    with pytest.raises(RuntimeError, match=r"StreamCaptureUnsupported|CapturedEvent"):
        wait(cupy, stream)
    with pytest.raises(RuntimeError, match="StreamCaptureInvalidated"):
        stream.end_capture()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda cupy, x: cupy.asarray(np.ones(2)), "H2D"),
        (lambda cupy, x: x.get(), "D2H"),
        (lambda cupy, x: x @ x, "cuBLAS API during stream capture"),
    ],
)
def test_cupy_refuses_transfers_and_its_own_cublas(cupy, stream, x, action, message):
    stream.begin_capture()
    with pytest.raises(RuntimeError, match=message):
        action(cupy, x)
    stream.end_capture()


def test_a_second_stream_joins_the_capture_through_events(cupy, stream, x):
    side = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    x += 2
    assert not side.is_capturing()
    side.wait_event(stream.record())
    assert side.is_capturing()
    with side:
        x *= 3
    stream.wait_event(side.record())
    x += 2
    graph = stream.end_capture()
    assert not side.is_capturing() and x.get().max() == 1
    graph.launch()
    assert x.get().max() == 11


def test_work_that_is_not_joined_back_is_an_error(cupy, stream, x):
    side = cupy.cuda.Stream(non_blocking=True)
    stream.begin_capture()
    side.wait_event(stream.record())
    stream.wait_event(side.record())  # too early
    with side:
        x += 2
    with pytest.raises(RuntimeError, match="StreamCaptureUnjoined"):
        stream.end_capture()


def test_a_capture_cannot_wait_for_work_outside_it(stream):
    before = stream.record()
    stream.begin_capture()
    with pytest.raises(RuntimeError, match="StreamCaptureIsolation"):
        stream.wait_event(before)
    with pytest.raises(RuntimeError, match="StreamCaptureInvalidated"):
        stream.end_capture()


def test_the_default_stream_is_usable_only_beside_a_non_blocking_capture(cupy, stream, x):
    stream.begin_capture()
    with cupy.cuda.Stream.null:
        x += 2
        assert x.get().max() == 3
    stream.end_capture()

    blocking = cupy.cuda.Stream()
    blocking.begin_capture()
    with cupy.cuda.Stream.null, pytest.raises(RuntimeError, match="STREAM_CAPTURE_IMPLICIT"):
        x += 2
    with pytest.raises(RuntimeError, match="StreamCaptureInvalidated"):
        blocking.end_capture()
