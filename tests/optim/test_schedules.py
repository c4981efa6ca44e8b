import pytest

from minitransformer import optim


def test_the_cosine_schedule():
    rates = [optim.cosine_rate(step, 1.0, 2, 6, 0.2) for step in (1, 2, 4, 6, 9)]
    assert rates == pytest.approx([0.5, 1, 0.6, 0.2, 0.2])


def test_the_noam_schedule():
    assert optim.noam_rate(1, 512) == pytest.approx(1.7469e-7, 1e-4)
    assert optim.noam_rate(100, 64, factor=2, warmup=10) == pytest.approx(2 / 8 / 10)
    assert max(range(1, 900), key=lambda step: optim.noam_rate(step, 64, warmup=400)) == 400
    with pytest.raises(ValueError, match="count from 1"):
        optim.noam_rate(0, 512)
