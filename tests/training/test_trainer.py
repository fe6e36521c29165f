"""The training loop, on a stage that estimates a mean."""

from dataclasses import dataclass

import numpy as np
import pytest

import striate
from striate.training import ArraySource, Schedule, Trainer, TrainingStage, get_settings
from striate.training.checkpoint import Checkpoint

X = np.random.default_rng(0).standard_normal((300, 3)) + 2


class MeanStage(TrainingStage):
    def compute_statistics(self, shared, batch, step, shard):
        residual = batch[:, 0] - shared["mean"]
        return {"residual": residual.sum(0), "objective": (residual**2).sum()}

    def update(self, state, shared, means, step):
        return {"mean": state["mean"] + step.learning_rate * means["residual"]}, {"objective": means["objective"]}


@dataclass(frozen=True, kw_only=True)
class InPlaceStage(MeanStage):
    updates_in_place = True
    interrupted_index: int = -1
    overflowing_index: int = -1

    def update(self, state, shared, means, step):
        state["mean"] += step.learning_rate * means["residual"]
        if step.index == self.interrupted_index:
            raise KeyboardInterrupt
        if step.index == self.overflowing_index:
            state["unused"] += np.inf
        return state, {"objective": means["objective"]}


def build_snapshot(result):
    model = striate.Whitener()
    model.mean_ = result.parameters["mean"]
    return model


def run_trainer(stage=None, data=X, settings=None, **options):
    return Trainer(**{"n_steps": 20, "random_state": 0} | options).run(
        settings=settings or {"size": 1},
        build_source=lambda seed: ArraySource(data, device=options.get("device")),
        build_stages=lambda source: [stage or MeanStage(name="mean", batch_size=50, shard_size=20)],
        initialize_state=lambda source, seed: {"mean": np.zeros(3), "unused": np.zeros(1)},
        build_snapshot=build_snapshot,
    )


def interrupt_at(step):
    def callback(progress):
        if progress.step == step:
            raise KeyboardInterrupt

    return callback


def build_schedule(shares, n_steps, **options):
    return Schedule([MeanStage(name=name, share=shares[name], batch_size=1, **options) for name in shares], n_steps, 0)


@pytest.mark.parametrize(("n_steps", "lengths"), [(60, [40, 10, 10]), (3, [1, 1, 1]), (4, [2, 1, 1])])
def test_steps_are_proportional_to_shares_and_no_stage_is_skipped(n_steps, lengths):
    schedule = build_schedule({"a": 4, "b": 1, "c": 1}, n_steps)
    assert [schedule[index].stage.name for index in range(n_steps)] == list(np.repeat(list("abc"), lengths))
    assert schedule.estimate_time_fraction(n_steps) == 1


def test_learning_rate_is_constant_before_the_decay_fraction():
    schedule = build_schedule({"a": 1}, 8, learning_rate=2, decay_fraction=0.5)
    assert [schedule[index].learning_rate for index in range(8)] == [2, 2, 2, 2, 2, 1.5, 1, 0.5]


def test_learning_rate_decays_and_stays_positive():
    schedule = build_schedule({"a": 1}, 4, learning_rate=2)
    assert [schedule[index].learning_rate for index in range(6)] == [2, 1.5, 1, 0.5, 0.1, 0.1]


def test_statistics_are_averaged_over_all_shards():
    result = run_trainer(MeanStage(name="mean", batch_size=300, shard_size=7), n_steps=1)
    np.testing.assert_allclose(result.parameters["mean"], X.mean(axis=0))
    np.testing.assert_allclose(result.history["objective"], [np.sum(X**2) / 300])


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    path = tmp_path / "checkpoint.npz"
    with pytest.raises(KeyboardInterrupt):
        run_trainer(checkpoint=path, callback=interrupt_at(7))
    progress = []
    resumed = run_trainer(checkpoint=path, callback=progress.append)
    expected = run_trainer()
    assert [entry.step for entry in progress] == list(range(8, 21))
    np.testing.assert_equal((resumed.parameters, resumed.history), (expected.parameters, expected.history))
    np.testing.assert_array_equal(striate.load(path).mean_, expected.parameters["mean"])


@pytest.mark.parametrize(
    ("change", "message"), [({"settings": {"size": 2}}, "size=1, not 2"), ({"data": X + 1}, "other data")]
)
def test_incompatible_checkpoint_is_refused_or_replaced(change, message, tmp_path):
    path = tmp_path / "checkpoint.npz"
    run_trainer(checkpoint=path)
    with pytest.raises(ValueError, match=f"{message}.*resume=False"):
        run_trainer(checkpoint=path, **change)
    progress = []
    restarted = run_trainer(checkpoint=path, resume=False, callback=progress.append, **change)
    assert len(progress) == 20
    np.testing.assert_equal(restarted.parameters, run_trainer(**change).parameters)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_interrupted_in_place_update_is_not_saved(device, tmp_path, monkeypatch):
    if device:
        pytest.importorskip("torch")
    monkeypatch.setattr(Checkpoint, "is_due", False)
    options = {"checkpoint": tmp_path / "checkpoint.npz", "device": device}
    stage = InPlaceStage(name="mean", batch_size=50)
    with pytest.raises(KeyboardInterrupt):
        run_trainer(stage, callback=interrupt_at(3), **options)
    with pytest.raises(KeyboardInterrupt):
        run_trainer(InPlaceStage(name="mean", batch_size=50, interrupted_index=9), **options)
    np.testing.assert_equal(run_trainer(stage, **options).parameters, run_trainer(stage, device=device).parameters)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_non_finite_parameter_is_never_returned_or_saved(device, tmp_path):
    if device:
        pytest.importorskip("torch")
    path = tmp_path / "checkpoint.npz"
    with pytest.raises(FloatingPointError, match="a parameter is not finite"):
        run_trainer(InPlaceStage(name="mean", batch_size=50, overflowing_index=5), checkpoint=path, device=device)
    with np.load(path) as file:
        assert np.isfinite(file["loop/state/unused"]).all()


def test_settings_identify_arrays_by_value():
    def get_dictionary_setting(dictionary):
        return get_settings(striate.HSBL(dictionary=dictionary))["dictionary"]

    expected = get_dictionary_setting(X)
    assert get_dictionary_setting(X.tolist()) == get_dictionary_setting(np.asfortranarray(X)) == expected
    assert expected not in (get_dictionary_setting(X[::-1]), get_dictionary_setting(X.reshape(3, 300)))
