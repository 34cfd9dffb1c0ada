"""One CUDA device: its lock, its memory, and transfers to it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from nearkin.array_types import AnyArray
from nearkin.engines.device import is_interpreted

Tensor = Any

# Searches are serialized: each saturates the device, and relies on the memory that it found free.
_DEVICE_LOCK = threading.RLock()
# A larger workspace does not speed up a search.
_MAX_WORKSPACE_BYTES = 8 << 30
# In Triton's interpreter, host memory stands in for device memory.
_INTERPRETER_FREE_BYTES = 1 << 30
# Any other dtype becomes the narrowest of these that gives the same values as on the CPU.
_KERNEL_DTYPES = (torch.uint8, torch.float16, torch.float32, torch.float64)


class GpuContext:
    """The device called `name`, which `validate_device` has accepted."""

    def __init__(self, name: str) -> None:
        self.device = torch.device("cpu" if is_interpreted() else name)
        # The shared memory limit of a thread block. The interpreter uses that of an H100.
        self.shared_bytes = 227 << 10
        if self.device.type == "cuda":
            if self.device.index is None:  # The current device is thread-local.
                self.device = torch.device("cuda", torch.cuda.current_device())
            properties = torch.cuda.get_device_properties(self.device)
            self.shared_bytes = properties.shared_memory_per_block_optin

    @contextmanager
    def lock_device(self) -> Iterator[None]:
        """Hold the lock, launch kernels on this device, and synchronize on exit.

        The next holder may be another thread, with another stream.
        """
        is_cuda = self.device.type == "cuda"
        with _DEVICE_LOCK, torch.cuda.device(self.device) if is_cuda else nullcontext():
            yield
            if is_cuda:
                torch.cuda.current_stream().synchronize()

    def get_free_bytes(self) -> int:
        """Return the memory that is free or that PyTorch's allocator holds for reuse."""
        if self.device.type != "cuda":
            return _INTERPRETER_FREE_BYTES
        stats = torch.cuda.memory_stats_as_nested_dict(self.device)  # `memory_stats` is slower.
        reserved_bytes, allocated_bytes = (
            stats[f"{kind}_bytes"]["all"]["current"] for kind in ("reserved", "allocated")
        )
        return torch.cuda.mem_get_info(self.device)[0] + reserved_bytes - allocated_bytes

    def get_workspace_bytes(self) -> int:
        """Return the memory that one search may use."""
        return min(_MAX_WORKSPACE_BYTES, self.get_free_bytes() // 2)

    def to_device(self, values: AnyArray | Tensor, copy: bool = False) -> Tensor:
        """Return `values` as a C-contiguous tensor on the device, in a dtype that kernels read."""
        if isinstance(values, np.ndarray):
            # PyTorch rejects read-only arrays, swapped bytes, long doubles and negative strides.
            dtype = np.float64 if values.itemsize > 8 else values.dtype.type
            contiguous = np.require(values, dtype, ["C", "A", "W"])
            values = torch.from_numpy(contiguous.ravel()).view(values.shape)
        tensor = values.detach().to(self.device)
        return tensor.to(get_storage_dtype(tensor.dtype), copy=copy).contiguous()


def get_storage_dtype(dtype: Any) -> Any:
    """Return the dtype in which the device stores values of the PyTorch `dtype`."""
    if dtype in _KERNEL_DTYPES:
        return dtype
    if dtype == torch.bool:
        return torch.uint8
    return torch.float32 if dtype.itemsize <= 2 else torch.float64
