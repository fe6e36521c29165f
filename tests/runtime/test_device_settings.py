import numpy as np
import pytest

from striate.exceptions import DeviceMemoryError
from striate.runtime.devices import to_device, use_device

torch = pytest.importorskip("torch")


def get_settings():
    backends = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)
    return [torch.get_num_threads(), *(backend.fp32_precision for backend in backends)]


def test_overlapping_calls_disable_tf32_and_restore_the_settings():
    expected = get_settings()
    first = use_device("cpu", 1)
    first.__enter__()
    with use_device("cpu", 1):
        assert get_settings() == [1, "ieee", "ieee"]
    assert get_settings() == [1, "ieee", "ieee"]
    first.__exit__(None, None, None)
    assert get_settings() == expected


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("MPS backend out of memory")])
def test_exhausted_device_memory_is_refused_input(error):
    with pytest.raises(DeviceMemoryError, match=r"device='cpu' ran out of memory\. Reduce"), use_device("cpu", 1):
        raise error


def test_failed_allocation_is_refused_input():
    with pytest.raises(DeviceMemoryError), use_device("cpu", 1):
        torch.empty(2**60, dtype=torch.uint8)


def test_other_runtime_errors_propagate():
    with pytest.raises(RuntimeError, match="size"), use_device("cpu", 1):
        torch.ones(2) + torch.ones(3)


@pytest.mark.parametrize(("device", "expected"), [("mps", False), ("cpu", False), ("cuda:0", True)])
def test_only_cuda_transfers_are_asynchronous(device, expected, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda self, device, non_blocking: non_blocking)
    assert to_device(np.ones(3), device) is expected


def test_linalg_is_initialized_before_threads_start_on_cuda(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.linalg, "cholesky", calls.append)
    with use_device("cpu", 2):
        assert len(calls) == 1
