"""Connections to Dask schedulers that the tests start themselves, on loopback."""

import asyncio
import http.client
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import nullcontext, suppress
from pathlib import Path

import dask
import distributed
import distributed.comm
import numpy as np
import pytest

import striate
from striate.exceptions import ClusterConnectionError, InvalidInputError
from striate.training import connection
from striate.training.connection import connect_to_scheduler

SLURM_SCRIPT = Path(__file__).parents[2] / "examples/slurm_cluster.sh"


def configure_tls(ca_file, certificate, key):
    settings = {"ca-file": ca_file, "client.cert": certificate, "client.key": key}
    return dask.config.set({f"distributed.comm.tls.{name}": str(path) for name, path in settings.items()})


@pytest.fixture
def recorded_addresses(monkeypatch):
    """Replace the Dask client by a mock, so that nothing is contacted."""
    addresses = []
    monkeypatch.setattr(distributed, "Client", lambda address, **_: addresses.append(address) or nullcontext())
    return addresses


@pytest.fixture(scope="module")
def other_credentials(tmp_path_factory):
    """A certificate and a key that no scheduler trusts."""
    if shutil.which("openssl") is None:
        pytest.skip("requires openssl")
    certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("certificate.pem", "key.pem"))
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=striate"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("tcp://node1.invalid:8786", "does not use TLS.* use tls://node1.invalid:8786"),
        ("node1.invalid:8786", "does not use TLS"),
        ("tcp://127.0.0.1.invalid:8786", "does not use TLS"),
        ("ws://node1.invalid:8786", "does not use TLS"),
        ("tls://node1.invalid:8786", "requires a TLS client certificate. Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE"),
        ("tcp://[::1:8786", "must have the form"),
    ],
)
def test_insecure_address_is_refused_before_connecting(address, expected, recorded_addresses):
    with pytest.raises(InvalidInputError, match=expected), connect_to_scheduler(address):
        pass
    assert recorded_addresses == []


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:8786", "tcp://localhost:8786", "tcp://[::1]:8786", "127.0.0.1:1"])
def test_loopback_needs_no_certificate(address, recorded_addresses):
    with connect_to_scheduler(address):
        assert recorded_addresses == [f"tcp://{address.removeprefix('tcp://')}"]


def test_address_without_scheme_uses_tls_if_configured(recorded_addresses, other_credentials):
    with configure_tls(other_credentials[0], *other_credentials), connect_to_scheduler("node1.invalid:8786"):
        assert recorded_addresses == ["tls://node1.invalid:8786"]


def test_missing_certificate_file_is_named(recorded_addresses, tmp_path):
    with (
        configure_tls(*[tmp_path / "absent.pem"] * 3),
        pytest.raises(InvalidInputError, match=r"absent\.pem cannot be loaded"),
        connect_to_scheduler("tls://node1.invalid:8786"),
    ):
        pass


def open_connection(address, ssl_context):
    """Complete Dask's handshake with `address`, or raise OSError."""

    async def connect_and_close():
        await (await distributed.comm.connect(address, timeout=1, ssl_context=ssl_context)).close()

    asyncio.run(connect_and_close())


def get_http_status(port, path):
    http_connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        http_connection.request("GET", path)
        return http_connection.getresponse().status
    finally:
        http_connection.close()


@pytest.fixture
def slurm_job(tmp_path, photographs, other_credentials):
    """The job script on one node. It prints the scheduler's address and waits for a line before the fit starts."""
    substitutes = {
        "hostname": "echo 127.0.0.1",
        "srun": 'exec "$@" --host 127.0.0.1',
        "striate": 'echo "${@: -1}"; read -r; exec python -m striate "$@"',
    }
    (tmp_path / "bin").mkdir()
    for name, body in substitutes.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o700)
    np.save(tmp_path / "image.npy", photographs[0])
    environment = os.environ | {
        "PATH": os.pathsep.join([str(tmp_path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]]),
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_JOB_NUM_NODES": "1",
    }
    command = ["bash", SLURM_SCRIPT, "image.npy", "--model", "sparse-coding", "--patch-size", "4", "--bases", "8"]
    with subprocess.Popen(
        [*command, "--steps", "3"],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
        with suppress(ProcessLookupError):  # SLURM kills whatever remains when a job ends.
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.skipif(sys.platform != "linux", reason="the job script is for Linux")
def test_slurm_script_accepts_only_its_own_certificate(slurm_job, other_credentials, tmp_path, monkeypatch):
    address = slurm_job.stdout.readline().strip()
    assert address.startswith("tls://127.0.0.1:")
    [private_directory] = tmp_path.glob(".dask.*")
    assert private_directory.stat().st_mode & 0o077 == 0
    certificate = private_directory / "certificate.pem"

    with (
        configure_tls(certificate, certificate, private_directory / "key.pem"),
        connect_to_scheduler(address) as client,
    ):
        [(worker_address, worker)] = client.scheduler_info()["workers"].items()
        trusted_context = client.connection_args["ssl_context"]
    scheduler = json.loads((private_directory / "scheduler.json").read_text())
    for node in (scheduler, worker):
        assert [get_http_status(node["services"]["dashboard"], path) for path in ("/health", "/metrics")] == [404, 404]

    anonymous_context = ssl.create_default_context(cafile=certificate)
    anonymous_context.check_hostname = False
    for target in (address, worker_address):
        open_connection(target, trusted_context)
        with pytest.raises(OSError):  # noqa: PT011
            open_connection(target, anonymous_context)
        with pytest.raises(OSError):  # noqa: PT011
            open_connection(target.replace("tls://", "tcp://"), None)
    monkeypatch.setattr(connection, "CONNECT_TIMEOUT_SECONDS", 1)
    with (
        configure_tls(certificate, *other_credentials),
        pytest.raises(ClusterConnectionError, match="TLS certificate"),
        connect_to_scheduler(address),
    ):
        pass

    print(file=slurm_job.stdin, flush=True)
    assert slurm_job.wait(timeout=300) == 0
    assert striate.load(tmp_path / "run/model.npz").basis_images_.shape == (8, 4, 4)
    assert not private_directory.exists()
