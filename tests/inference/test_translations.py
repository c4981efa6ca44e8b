"""`mt.translate` gives what a loop by hand gives, for our Transformer and for anyone's model."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain, nn

from ..helpers import small_model

SOURCES = [[3, 4, 5, 6, 7], [8], [9, 0, 4], [5, 5, 5]]


class Bag(nn.Module):
    """It knows no padding: every id of the source counts."""

    def __init__(self):
        self.source, self.target = nn.Embedding(11, 11), nn.Embedding(11, 11)

    def forward(self, source, target):
        return (3 * self.source(source).sum(1, keepdims=True) + self.target(target).cumsum(1)).sin()


def by_hand(model, source, start, end):
    written = [start]
    with mt.no_grad():
        while len(written) <= 8 and end not in written[1:]:
            written.append(int(model.eval()([source], [written]).numpy()[0, -1].argmax()))
    return [token for token in written[1:] if token != end]


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("build", [lambda: small_model(tie="none", dropout=0.3), Bag])
def test_a_beam_of_one_is_a_greedy_loop_and_bans_no_id(build, kernels):
    seen = set()
    for seed, start, end in [(0, 1, 2), (1, 1, 2), (2, 7, 0), (3, 0, 10), (4, 1, 2), (5, 3, 3)]:
        mt.manual_seed(seed)
        model = build()
        with mt.use_kernels(kernels):
            written = mt.translate(model, SOURCES, 1, 8, start, end)
        assert model.training and written == [by_hand(model, x, start, end) for x in SOURCES]
        seen.update(*written)
    assert {0, 1} <= seen


def test_a_wide_beam_finds_the_best_sequence_which_may_be_empty():
    for seed in range(4):
        mt.manual_seed(seed)
        model = Bag()
        log_p = nn.functional.log_softmax(model([[8]] * 11, [[1, x] for x in range(11)])).numpy()
        scores = {(): log_p[0, 0, 2]}
        for a, b in np.ndindex(11, 11):
            ids = (a,) if b == 2 else (a, b)
            scores |= {} if a == 2 else {ids: (log_p[a, 0, a] + log_p[a, 1, b]) / (7 / 6)}
        assert mt.translate(model, [[8]], 121, 2) == [list(max(scores, key=scores.get))]


@pytest.mark.simulated
def test_a_model_is_decoded_and_drawn_on_its_device(plain_device):
    model = small_model(tie="none")
    expected = [mt.translate(model, [x], 2, 3)[0] for x in SOURCES]
    assert mt.translate(model.to(plain_device), SOURCES, 2, 3) == expected
    figure = explain.plot_attention(model, ([3, 4], [1, 5, 6]), labels="abcdefg".__getitem__)
    assert [x.get_text() for x in figure.axes[0].get_yticklabels()] == ["b", "f", "g"]


def test_each_door_points_to_the_other():
    language = mt.LanguageModel(mt.Config.preset("gpt", vocab_size=11, decoder_layers=1))
    for cause, call in {
        "use mt.translate": lambda: mt.generate(small_model(), SOURCES),
        "source, target.*use mt.generate": lambda: mt.translate(language, SOURCES),
        "a prompt, use mt.generate": lambda: mt.translate(nn.Embedding(11, 11), SOURCES),
        "source 1 must be a list": lambda: mt.translate(Bag(), [3, 4]),
        "beam must be at least 1": lambda: mt.translate(Bag(), SOURCES, 0),
    }.items():
        with pytest.raises(mt.InputError, match=cause):
            call()
    assert mt.translate(Bag(), []) == [] and mt.translate(Bag(), [[3]], max_new_tokens=0) == [[]]


def test_a_built_in_model_of_mt_train_is_loaded_by_its_name_and_plotted_by_label(tmp_path):
    def train(out):
        return mt.train(small_model(), int, lambda x, _: x.loss([[3]], [[1]], [[4]]), out, 2)

    histories = train(tmp_path), train(None), train(None)
    with pytest.raises(mt.InputError, match=r"give mt\.load model=mt\.Transformer, or"):
        mt.load(tmp_path)
    axis = explain.plot_training(tmp_path, *histories[1:], labels=[1, "_b", 1], metric="loss").axes[
        0
    ]
    assert [x.get_text() for x in axis.get_legend().get_texts()] == ["1", "_b"]
    mean = np.mean([[row["loss"] for row in x] for x in histories[::2]], axis=0)
    np.testing.assert_allclose(axis.lines[0].get_ydata(), mean)
    with pytest.raises(mt.InputError, match="one for each of the 1 run"):
        explain.plot_training(tmp_path, labels=["a", "b"])
