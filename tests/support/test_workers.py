from minitransformer.support import workers


def test_each_worker_limits_its_own_blas_threads(monkeypatch):
    import threading

    limited, limit = set(), workers.blas().limit
    monkeypatch.setattr(
        workers.blas(), "limit", lambda **how: limited.add(threading.get_ident()) or limit(**how)
    )
    with workers.threads(2) as pool:
        assert set(pool.map(lambda _: threading.get_ident(), range(4))) <= limited


def test_workers_run_where_blas_cannot_be_limited(monkeypatch):
    """As with Apple's Accelerate, which threadpoolctl does not find."""
    nothing = workers.blas().select(user_api="none")
    monkeypatch.setattr(workers, "blas", lambda: nothing)
    with workers.threads(2) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]
