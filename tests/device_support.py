"""A guard against the copies from the host that a CUDA graph cannot capture."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")


def _is_host_data(value):
    if isinstance(value, tuple | list):
        return any(map(_is_host_data, value))
    return isinstance(value, np.ndarray) or (torch.is_tensor(value) and value.is_cpu and value.ndim > 0)


class ForbidHostData(torch.overrides.TorchFunctionMode):
    """Fails on any PyTorch call that takes an array from the host. The meta device itself raises on reads."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.tensor, torch.as_tensor, torch.asarray) and (kwargs or {}).get("device") != "cpu":
            assert torch.is_tensor(args[0]), f"{function.__name__} copies {args[0]!r} from the host."
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            assert not any(isinstance(index, list) for index in indices), "A list index is copied from the host."
        assert not _is_host_data(args), f"{function} takes an array on the host."
        return function(*args, **(kwargs or {}))
