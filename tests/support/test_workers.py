import contextlib
import multiprocessing
import sys
import threading
import types

import pytest
import threadpoolctl

from minitransformer.support import workers


def test_each_worker_limits_its_own_blas_threads(monkeypatch):
    """As with MKL, whose limit belongs to one thread."""

    class Library(threading.local):
        num_threads = 2

    @contextlib.contextmanager
    def limit(limits):
        library.num_threads = limits
        yield
        library.num_threads = 2

    library = Library()
    fake = types.SimpleNamespace(lib_controllers=[library], limit=limit)
    monkeypatch.setattr(workers, "blas", lambda: fake)
    with workers.threads(2) as pool:
        assert [x[2] for x in pool.map(meet, [threading.Barrier(2)] * 2)] == [1, 1]


def test_workers_run_where_blas_cannot_be_limited(monkeypatch):
    """As with Apple's Accelerate, which threadpoolctl does not find."""
    nothing = workers.blas().select(user_api="none")
    monkeypatch.setattr(workers, "blas", lambda: nothing)
    with workers.threads(2) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    with threadpoolctl.threadpool_limits(2):
        if workers.blas_threads() != 2:
            pytest.skip("needs a BLAS whose threads can be set")
        yield


def meet(barrier):
    barrier.wait(60)
    return threading.get_ident(), workers.current().cores, workers.blas_threads()


def test_a_lone_worker_shares_with_sleeping_threads_and_not_with_blas(two_cores):
    with workers.threads(1):
        assert workers.blas_threads() == 2  # plain code in a program keeps them
    with workers.threads(1, hold_blas=True) as pool:
        assert set(pool.map(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}
        first, second = pool.share(meet, [threading.Barrier(2)] * 2)
        assert first[0] != second[0] and first[1:] == second[1:] == (1, 1)
    assert workers.blas_threads() == 2
    with workers.threads(1, share_cores=True), workers.threads(1) as beside_other_ranks:
        assert beside_other_ranks.cores == 1
    with threadpoolctl.threadpool_limits(1), workers.threads(1) as as_the_user_said:
        assert as_the_user_said.cores == 1


def test_blocks_that_overlap_leave_blas_as_it_was(two_cores):
    """As when two of a program's threads generate at once."""
    first, second = workers.one_blas_thread(), workers.one_blas_thread()
    with second, first:  # the first ends first
        assert workers.blas_threads() == 1
    assert workers.blas_threads() == 2


def test_an_error_in_either_thread_is_raised_and_stops_the_rest():
    for fails_in_main in (False, True):
        barrier, started = threading.Barrier(2), []

        def work(i, barrier=barrier, started=started, fails_in_main=fails_in_main):
            started.append(i)
            if i < 2:
                barrier.wait(60)
                if (threading.current_thread() is threading.main_thread()) == fails_in_main:
                    raise KeyError(i)

        with pytest.raises(KeyError), workers.threads(2) as pool:
            pool.map(work, range(10**6))
        assert len(started) < 10**6


def two_threads_meet():
    with workers.threads(2) as pool:
        pool.map(meet, [threading.Barrier(2)] * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_child_gets_threads_of_its_own():
    two_threads_meet()
    child = multiprocessing.get_context("fork").Process(target=two_threads_meet)
    child.start()
    child.join()
    assert child.exitcode == 0
