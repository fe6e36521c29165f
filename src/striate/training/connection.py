"""Connecting to a Dask scheduler, and checking that the cluster can run a fit.

A Dask scheduler or worker executes any code that it receives, so a connection that leaves this machine must use TLS,
which authenticates both ends.
"""

import asyncio
import ipaddress
import pkgutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from striate._validation import import_extra
from striate.exceptions import ClusterConnectionError, InvalidInputError, format_parameter
from striate.version import __version__

CONNECT_TIMEOUT_SECONDS = 5.0
WORKER_PROBE_TIMEOUT_SECONDS = 2.0

_TLS_SCHEMES = ("tls", "wss")
_TLS_VARIABLES = "DASK_DISTRIBUTED__COMM__TLS__CA_FILE, ..._TLS__CLIENT__CERT and ..._TLS__CLIENT__KEY"
# The standard library resolves this name, so asking for it works in a process that cannot import striate.
_VERSION_NAME = "striate:__version__"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _load_tls_context(security: Any) -> Any:
    """Return the client's SSL context from Dask's configuration, or None if it names no certificate."""
    try:
        return security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        paths = {security.tls_ca_file, security.tls_client_cert, security.tls_client_key} - {None}
        raise InvalidInputError(
            f"The TLS files {', '.join(sorted(paths))} cannot be loaded ({error}). Check {_TLS_VARIABLES}."
        ) from error


def _resolve_address(address: str, has_certificate: bool) -> str:
    """Return `address` with its scheme. Raise InvalidInputError unless it uses TLS or stays on this machine."""
    argument = format_parameter("scheduler", address)
    if "://" not in address:
        address = f"{'tls' if has_certificate else 'tcp'}://{address}"
    try:
        url = urlsplit(address)
    except ValueError as error:
        raise InvalidInputError(f"{argument} must have the form tls://HOST:PORT ({error}).") from error
    if url.scheme in _TLS_SCHEMES:
        if not has_certificate:
            raise InvalidInputError(f"{argument} requires a TLS client certificate. Set {_TLS_VARIABLES}.")
    elif not _is_loopback(url.hostname or ""):
        raise InvalidInputError(
            f"{argument} does not use TLS, so anyone who can reach that scheduler can run code as its owner. Start "
            f"the cluster with TLS as docs/scale.md shows and use tls://{url.netloc}, or connect through an SSH "
            "tunnel on 127.0.0.1."
        )
    return address


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Any]:
    """Yield a Dask client connected to `address`, or None if `address` is None.

    The TLS certificates come from Dask's own configuration. An address without TLS must be on the loopback interface.
    """
    if address is None:
        yield None
        return
    distributed = import_extra("distributed", "dask", format_parameter("scheduler", address))
    security = distributed.Security()
    address = _resolve_address(address, _load_tls_context(security) is not None)
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False, security=security)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error.__cause__ or error).partition("\n")[0].rpartition(">: ")[2]
        raise ClusterConnectionError(
            f"Cannot connect to a Dask scheduler at {address} ({cause}). Check that it is running there, and that it "
            "uses the same protocol and TLS certificate."
        ) from error
    with client:
        yield client


def _check_version(process: str, version: object) -> None:
    """Raise ClusterConnectionError if `version` is an ImportError or differs from this process's version."""
    if isinstance(version, ImportError):
        raise ClusterConnectionError(
            f"{process} cannot import striate ({version}). Start it from an environment with striate {__version__}."
        )
    if isinstance(version, str) and version != __version__:
        raise ClusterConnectionError(
            f"{process} has striate {version}, but this process has {__version__}. Install the same version on both."
        )


def check_scheduler_installation(client: Any) -> None:
    """Raise ClusterConnectionError unless the scheduler, which unpickles each task, has this version of striate."""
    try:
        version = client.run_on_scheduler(pkgutil.resolve_name, _VERSION_NAME)
    except ImportError as error:
        version = error
    _check_version(f"The Dask scheduler at {client.scheduler.address}", version)


def check_worker_installations(client: Any, workers: list[str]) -> None:
    """Raise ClusterConnectionError unless each of `workers` that responds has this version of striate."""
    for worker, version in client.run(pkgutil.resolve_name, _VERSION_NAME, workers=workers, on_error="return").items():
        _check_version(f"The Dask worker at {worker}", version)


def find_unreachable_workers(client: Any, workers: Iterable[str]) -> list[str]:
    """Return the `workers` whose ports do not accept a connection from this process. All are probed concurrently."""
    from distributed.comm import connect

    async def probe_worker(worker: str) -> str | None:
        try:
            connection = await connect(worker, timeout=WORKER_PROBE_TIMEOUT_SECONDS, **client.connection_args)
        except OSError:
            return worker
        await connection.close()
        return None

    async def probe_workers() -> list[str | None]:
        return await asyncio.gather(*map(probe_worker, workers))

    return [worker for worker in client.sync(probe_workers) if worker is not None]
