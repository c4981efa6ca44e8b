import numpy as np
import pytest
import safetensors.numpy

from minitransformer.runs.folder import Folder
from minitransformer.training import validations
from minitransformer.training.commands.text_tasks import Translation

from ..helpers import run, train_args


def scripted_validation(monkeypatch, scores):
    """Each validation gets the next score. Returns the weights that each was shown."""
    shown, scores = [], iter(scores)

    def validate(self, model):
        shown.append(model.state_dict())
        return {"loss": 1.0, self.select: next(scores)}

    monkeypatch.setattr(Translation, "validate", validate)
    return shown


@pytest.mark.parametrize(("score_of_average", "winner"), [(1, 1), (99, -1)])
def test_early_stopping_the_best_and_the_average(tmp_path, monkeypatch, score_of_average, winner):
    shown = scripted_validation(monkeypatch, [10, 30, 20, 20, 25, 30, score_of_average])
    args = train_args(tmp_path, steps=100, valid_every=2, patience=4, average=2, keep_checkpoints=1)
    assert run(*args) == 0
    folder = Folder(tmp_path / "run")
    assert folder.read_metrics()[-1]["step"] == 12
    assert (folder.steps_of("checkpoints"), folder.steps_of("snapshots")) == ([12], [4, 10, 12])
    for name, value in safetensors.numpy.load_file(folder.model).items():
        assert np.array_equal(value, shown[winner][name])
        assert np.array_equal(shown[-1][name], (shown[4][name] + shown[5][name]) / 2)


def scored(rows, select):
    return [validations.Result(step, {"loss": loss, "bleu": x}, select) for step, loss, x in rows]


def test_the_loss_breaks_a_tie_and_counts_as_a_gain():
    results = scored([(1, 3.0, 5), (2, 2.0, 5), (3, 1.0, 4), (4, 1.5, 4)], "bleu")
    assert validations.best_of(results).step == 2
    assert [validations.out_of_patience(results, patience) for patience in (0, 1, 2)] == [0, 1, 0]


def test_a_score_that_luck_could_give_does_not_outweigh_the_loss():
    assert validations.best_of(scored([(1, 3.0, 0.4), (2, 2.0, 0)], "bleu")).step == 2


def test_an_older_runs_bleu_is_not_taken_for_exact_matches():
    results = scored([(1, 3.0, 9.0), (2, 2.0, 0)], "exact")
    assert validations.best_of(results).step == 2 and results[0].scores == {
        "loss": 3.0,
        "bleu": 9.0,
    }


def test_training_on_the_device_waits_only_to_log(tmp_path, simulator):
    assert run(*train_args(tmp_path, device="cuda", steps=1)) == 0  # the kernels are vetted once
    waits = []
    for log_every in (100, 5):
        simulator.reset()
        args = train_args(tmp_path, str(log_every), device="cuda", steps=20, valid_every=100)
        assert run(*args, "--log-every", log_every) == 0
        waits.append(simulator.counts["waits"])
    assert waits[1] - waits[0] == 3
