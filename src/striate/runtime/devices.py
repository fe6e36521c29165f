"""Moving arrays to a PyTorch device and back. A device of None selects NumPy and does not import PyTorch."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from striate._validation import import_extra
from striate.exceptions import DeviceMemoryError, InvalidInputError, format_parameter
from striate.runtime.arrays import Array, get_namespace
from striate.runtime.shared_context import SharedContext
from striate.runtime.threads import limit_threads

# Only CUDA and XPU raise torch.OutOfMemoryError. The other backends raise RuntimeError with one of these texts.
_OUT_OF_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "not enough memory")
_initialization_lock = threading.Lock()


@contextmanager
def _configure_torch() -> Iterator[None]:
    """Make PyTorch serial, like BLAS, and disable TF32, whose 10-bit mantissa cannot reach the solvers' tolerances."""
    import torch

    backends: Any = torch.backends
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        # PyTorch's older `allow_tf32` property raises if `conv` and `rnn` differ.
        for backend in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        yield


_torch_configuration = SharedContext(_configure_torch)


def _is_out_of_memory(torch: Any, error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _OUT_OF_MEMORY_MESSAGES)


def _initialize_device(torch: Any, device: Any) -> None:
    """Raise InvalidInputError unless `device` can hold a tensor and return it to the host."""
    try:
        identity = torch.eye(1, device=device)
        identity.cpu()
    except Exception as error:  # Each backend raises its own type, including AssertionError.
        if _is_out_of_memory(torch, error):
            raise
        cause = str(error).partition("\n")[0].partition(". ")[0][:120]
        raise InvalidInputError(
            f"{format_parameter('device', device)} is not available ({cause}). "
            "Select a device that PyTorch finds on this machine, or omit it to use the CPU."
        ) from None
    if identity.is_cuda:
        # The first torch.linalg call loads a CUDA library, which is not thread-safe (pytorch/pytorch#90613).
        with _initialization_lock:
            torch.linalg.cholesky(identity)


@contextmanager
def use_device(device: Any, n_jobs: int | None) -> Iterator[None]:
    """Run the block under `limit_threads(n_jobs)`, with PyTorch configured for `device` unless that is None.

    An unavailable device raises InvalidInputError, and exhausted device memory raises DeviceMemoryError.
    """
    if device is None:
        with limit_threads(n_jobs):
            yield
        return
    torch = import_extra("torch", "torch", format_parameter("device", device))
    try:
        _initialize_device(torch, device)
        with _torch_configuration, limit_threads(n_jobs):
            yield
    except RuntimeError as error:
        if not _is_out_of_memory(torch, error):
            raise
        raise DeviceMemoryError(
            f"{format_parameter('device', device)} ran out of memory. "
            "Reduce the batch size or the model size, free memory on the device, or omit the device to use the CPU."
        ) from error


def to_device(array: Array, device: Any) -> Array:
    """Return a NumPy array as a tensor on `device`, or unchanged if `device` is None."""
    if device is None:
        return array
    import torch

    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    # CUDA stages pageable memory before it returns. MPS reads the source later, when it may have been freed or
    # reused (pytorch/pytorch#139550).
    return tensor.to(device, non_blocking=torch.device(device).type == "cuda")


def to_host(array: Array) -> np.ndarray:
    """Return a tensor on any device, or a NumPy array, as a NumPy array."""
    return array.detach().cpu().numpy() if hasattr(array, "cpu") else np.asarray(array)


def to_floats(scalars: list[Any]) -> list[float]:
    """Convert scalars to Python floats. Those on a device are read in one transfer."""
    tensors = [scalar for scalar in scalars if hasattr(scalar, "cpu")]
    transferred = iter(get_namespace(tensors[0]).stack(tensors).tolist() if tensors else ())
    return [next(transferred) if hasattr(scalar, "cpu") else float(scalar) for scalar in scalars]
