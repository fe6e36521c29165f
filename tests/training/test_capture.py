"""The device path of training: one shard, no reads by the host, and steps with tensor inputs."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from device_support import ForbidHostData

import striate
from striate.images.patches import PatchSampler
from striate.models import outer_product, sparse_coding
from striate.models.image_source import ImageSource
from striate.runtime.devices import to_device
from striate.training import Schedule, trainer
from striate.training.capture import CapturedStep, can_capture
from striate.training.executor import compute_step

torch = pytest.importorskip("torch")
ESTIMATORS = [
    striate.OuterProduct(20, 4, max_shift=2, batch_size=1200, n_steps=200, random_state=0),
    striate.OuterProduct(20, None, batch_size=1200, n_steps=200, random_state=0),
    striate.SparseCoding(20, 0.5, batch_size=1200, random_state=0),
]


def start_training(estimator, images, device):
    whitener = striate.Whitener(n_components=10).fit(striate.sample_patches(images, 4, 2000, 0).reshape(-1, 16))
    source = ImageSource(PatchSampler(images, 4), whitener, True, device)
    state = estimator._create_initial_state(source, 0)
    schedule = Schedule(estimator.build_stages(10), estimator.n_steps, 0)
    return {name: to_device(array, device) for name, array in state.items()}, source, schedule


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_every_stage_runs_on_the_meta_device(estimator, photographs):
    state, source, schedule = start_training(estimator, photographs, "meta")
    for start, end in zip(schedule.starts, schedule.ends, strict=True):
        state, _ = compute_step(state, source, schedule[int(start)])
        step = schedule[int(start) + 1]
        assert can_capture(source, step)
        with ForbidHostData():
            state, _ = CapturedStep(state, source, step).take_step(step)
        state, metrics = compute_step(state, source, schedule[int(end) - 1])
        assert all(array.is_meta for array in (state | metrics).values())


@pytest.mark.parametrize("n_bases", [None, 14])
def test_hsbl_reads_from_the_device_only_at_the_start_of_a_stage(n_bases, photographs):
    estimator = striate.HSBL(n_bases, 3, batch_size=20, n_steps=20, random_state=0)
    state, source, schedule = start_training(estimator, photographs, "cpu")
    _, meta_source, _ = start_training(estimator, photographs, "meta")
    for start in schedule.starts:
        state, _ = compute_step(state, source, schedule[int(start)])
        meta_state = {name: array.to("meta") for name, array in state.items()}
        meta_state, metrics = compute_step(meta_state, meta_source, schedule[int(start) + 1])
        assert meta_state.keys() == state.keys()
        assert metrics["objective"].is_meta


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_one_shard_on_a_device_equals_several_in_numpy(estimator, photographs, monkeypatch):
    for module in (outer_product, sparse_coding):
        monkeypatch.setattr(module, "_TRAINING_TOL", 1e-5)
    expected, host_source, schedule = start_training(estimator, photographs, None)
    _, source, _ = start_training(estimator, photographs, "cpu")
    start = int(schedule.starts[-1])
    assert len(host_source.split_batch(schedule[start].stage)) > 1
    expected, _ = compute_step(expected, host_source, schedule[start])
    for name in expected.keys() & {"basis_activity", "unit_activity"}:
        expected[name][1] = -1  # The unit is dead, and is replaced.
    captured = CapturedStep(
        {name: torch.tensor(array) for name, array in expected.items()}, source, schedule[start + 1]
    )
    for index in range(start + 9, start + 12):
        expected, expected_metrics = compute_step(expected, host_source, schedule[index])
        actual, metrics = captured.take_step(schedule[index])
    assert float(metrics["objective"]) == pytest.approx(expected_metrics["objective"], rel=1e-3)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=5e-3, err_msg=name)


def test_a_device_step_is_one_shard_on_the_calling_thread(photographs):
    state, source, schedule = start_training(ESTIMATORS[2], photographs, "cpu")
    calls = []

    class RecordingStage(sparse_coding.SparseCodingStage):
        def compute_statistics(self, shared, batch, step, shard):
            calls.append((len(batch), threading.current_thread()))
            return super().compute_statistics(shared, batch, step, shard)

    compute_step(state, source, replace(schedule[0], stage=RecordingStage(**vars(schedule[0].stage))))
    assert calls == [(1200, threading.current_thread())]


def test_metrics_are_read_in_groups_and_the_history_is_complete(photographs, monkeypatch):
    group_sizes = []
    read_metrics = trainer.read_metrics
    monkeypatch.setattr(trainer, "_MAX_UNREAD_SECONDS", 1e6)
    monkeypatch.setattr(trainer, "read_metrics", lambda steps: group_sizes.append(len(steps)) or read_metrics(steps))
    model = striate.ImageModel(striate.SparseCoding(8, batch_size=20, n_steps=60, random_state=0, device="cpu"), 3)
    grouped = model.fit(photographs).estimator_.history_["objective"]
    assert [size for size in group_sizes if size] == [1, 50, 9]
    objectives = []
    model.fit(photographs, callback=lambda progress: objectives.append(progress.objective))
    np.testing.assert_array_equal(grouped, objectives)
