from minitransformer.support import workers


def test_each_worker_limits_its_own_blas_threads(monkeypatch):
    import threading

    limited, limit = set(), workers.blas().limit
    monkeypatch.setattr(
        workers.blas(), "limit", lambda **how: limited.add(threading.get_ident()) or limit(**how)
    )
    with workers.threads(2) as pool:
        assert set(pool.map(lambda _: threading.get_ident(), range(4))) <= limited
