"""Fits on a real Dask scheduler with two worker processes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest import mock

import distributed.comm
import numpy as np
import pytest
from distributed import Client, LocalCluster
from PIL import Image
from sklearn.base import clone

import striate
from striate.cli import main
from striate.models.registry import MODELS, get_model_class
from striate.training import cluster, connection

pytestmark = pytest.mark.xdist_group("cluster")


@contextmanager
def start_cluster(n_workers):
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # Dask's nanny sets OMP_NUM_THREADS and other variables in the process that starts it.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=n_workers, **settings) as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with start_cluster(2) as client:
        yield client


@pytest.fixture
def image_directory(photographs, tmp_path, monkeypatch):
    """A relative path, which does not resolve in a worker's own working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for index, image in enumerate(photographs[:3]):
        Image.fromarray(np.uint8(255 * image)).save(f"photos/{index}.png")
    return "photos"


def create_model(n_steps=10):
    return striate.ImageModel(striate.OuterProduct(12, 3, batch_size=1500, n_steps=n_steps, random_state=0), 4)


def assert_same_state(actual, expected):
    for name, array in expected.get_state().items():
        np.testing.assert_allclose(actual.get_state()[name], array, rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_cluster_fit_equals_local_fit(name, client, rng):
    estimator = get_model_class(name)(n_steps=4, random_state=0)
    sizes = {"n_bases": 12, "n_units": 2, "batch_size": 300 if name == "covariance" else 2600}
    estimator.set_params(**{key: value for key, value in sizes.items() if key in estimator.get_params()})
    X = rng.laplace(size=(4000, 12))
    assert_same_state(clone(estimator).fit(X, client=client), estimator.fit(X))


def test_fit_uses_both_workers_and_survives_a_killed_one(client, image_directory):
    def kill_worker(progress):
        if progress.step == 4:
            counts = client.run(lambda dask_worker: (os.getpid(), dask_worker.state.executed_count))
            assert all(counts[worker][1] >= initial_counts[worker] + 4 for worker in initial_counts)
            os.kill(min(counts.values())[0], signal.SIGKILL)

    initial_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    actual = create_model().fit(image_directory, client=client, callback=kill_worker)
    assert_same_state(actual.estimator_, create_model().fit(image_directory).estimator_)
    client.wait_for_workers(2)


def test_killed_client_resumes(client, image_directory, tmp_path):
    arguments = ["fit", image_directory, "--patch-size", "4", "--bases", "12", "--units", "3", "--steps", "40"]
    arguments += ["--scheduler", client.scheduler.address]
    with subprocess.Popen([sys.executable, "-m", "striate", *arguments]) as process:
        while not (tmp_path / "run/checkpoint.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert len(striate.load("run/checkpoint.npz").estimator_.history_["stage"]) < 40
    assert main([*arguments, "--resume"]) == 0
    expected = create_model(40).set_params(estimator__batch_size=1000).fit(image_directory)
    assert_same_state(striate.load("run/model.npz").estimator_, expected.estimator_)


@pytest.mark.parametrize(("change", "expected"), [("remove", "cannot read the images"), ("replace", "other images")])
def test_workers_with_different_images_raise(change, expected, client, image_directory, tmp_path, monkeypatch):
    def change_image_and_submit(*arguments, submit=cluster.DaskExecutor.submit):
        (tmp_path / "photos/0.png").unlink()
        if change == "replace":
            Image.fromarray(np.eye(30, dtype=np.uint8)).save("photos/0.png")
        return submit(*arguments)

    monkeypatch.setattr(cluster.DaskExecutor, "submit", change_image_and_submit)
    with pytest.raises(ValueError, match=expected):
        create_model().fit(image_directory, client=client)


def test_unreachable_workers_warn_once_and_use_the_scheduler(client, image_directory, monkeypatch):
    monkeypatch.setattr(connection, "WORKER_PROBE_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved, mock.patch.object(client, "gather", wraps=client.gather) as gather:
        reserved.bind(("127.0.0.1", 0))  # Not listening, so it refuses connections as a firewall would.
        closed_address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        connect = distributed.comm.connect
        monkeypatch.setattr(distributed.comm, "connect", lambda _, **options: connect(closed_address, **options))
        with pytest.warns(RuntimeWarning, match="is not reachable") as records:
            actual = create_model().fit(image_directory, client=client)
    assert len(records) == 1
    assert [call.kwargs["direct"] for call in gather.call_args_list] == [False] * 10
    assert_same_state(actual.estimator_, create_model().fit(image_directory).estimator_)


def test_worker_with_another_version_raises(client, image_directory):
    def set_version(version):
        import striate

        striate.__version__ = version

    client.run(set_version, "0.0.1")
    try:
        with pytest.raises(ConnectionError, match=r"worker at tcp://127\.0\.0\.1:\d+ has striate 0\.0\.1"):
            create_model().fit(image_directory, client=client)
    finally:
        client.run(set_version, striate.__version__)


def test_scheduler_without_striate_is_refused_in_one_line(image_directory, capsys):
    code = """
import sys
sys.modules["striate"] = None  # This makes `import striate` fail.
from distributed import LocalCluster
with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", silence_logs=60) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scheduler:
        address = scheduler.stdout.readline().decode().strip()
        assert main(["fit", image_directory, "--patch-size", "4", "--scheduler", address]) == 2
        scheduler.stdin.close()
    [line] = capsys.readouterr().err.splitlines()
    assert f"scheduler at {address} cannot import striate" in line


def test_absent_scheduler_writes_nothing(image_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved:  # Bound, so that no other process has the port, but not listening.
        reserved.bind(("127.0.0.1", 0))
        assert main(["fit", image_directory, "--scheduler", f"tcp://127.0.0.1:{reserved.getsockname()[1]}"]) == 2
    assert "Cannot connect to a Dask scheduler" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_cluster_without_workers_raises(image_directory, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_WAIT_TIMEOUT_SECONDS", 0.3)
    with start_cluster(0) as client, pytest.raises(ConnectionError, match="no worker"):
        create_model().fit(image_directory, client=client)


def test_cluster_with_device_raises(client, image_directory):
    with pytest.raises(ValueError, match="not both"):
        create_model().set_params(estimator__device="cpu").fit(image_directory, client=client)
