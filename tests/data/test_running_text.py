import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data.running_text import RunningText, cover, read_text


@pytest.mark.parametrize(
    ("parts", "whole"),
    [(["a", "b"], "a\nb"), (["a\r\n", "b\n"], "a\nb\n"), (["", "a", "", "b"], "a\nb")],
)
def test_the_lines_of_two_files_stay_apart(tmp_path, parts, whole):
    for i, part in enumerate(parts):
        (tmp_path / str(i)).write_bytes(part.encode())
    assert read_text([str(tmp_path / str(i)) for i in range(len(parts))]) == whole


@given(st.integers(2, 60), st.integers(1, 20), st.integers(1, 5))
def test_windows_stay_inside_the_text_and_validation_covers_it_once(size, context, count):
    data = RunningText(None, np.arange(size), np.arange(size), context, "")
    epochs = [np.concatenate(data.epoch([seed], count)) for seed in range(3)]
    assert all(len(x) == len(epochs[0]) and x.max() + data.longest < size for x in epochs)
    targets = [x.ids[:, 1:].ravel() for x in cover(data.valid, context, count)]
    assert np.concatenate(targets).tolist() == list(range(1, size))
