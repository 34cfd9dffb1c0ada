"""Validates the `device` parameter. PyTorch is imported only if a GPU is requested."""

import re
from importlib.util import find_spec
from typing import Any

from nearkin.errors import InputError
from nearkin.parameter_names import format_parameter

# The oldest compute capability that Triton supports.
_MIN_COMPUTE_CAPABILITY = (8, 0)


def parse_device(device: Any) -> str:
    """Return "cpu", "cuda" or "cuda:N", whether or not this machine has that device."""
    name = str(device)  # A torch.device prints as its name.
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise InputError(
            f"{format_parameter('device')} must be 'cpu', 'cuda', or a numbered GPU such as "
            f"'cuda:1', not {device!r}."
        )
    return name


def validate_device(device: Any) -> str:
    """Return the name of a device that this machine can search on."""
    name = parse_device(device)
    if reason := _get_unavailable_reason(name):
        raise InputError(
            f"The device {name!r} cannot be used: {reason}. "
            "The device 'cpu' gives the same results."
        )
    return name


def get_device_or_cpu(device: str) -> str:
    """Return `device` if it is available, or "cpu", so that a saved model loads on any machine."""
    return "cpu" if _get_unavailable_reason(device) else device


def get_array_library(values: Any) -> str | None:
    """Return "torch" or "cupy" for an array of that library, without importing either."""
    packages = {cls.__module__.partition(".")[0] for cls in type(values).__mro__}
    return next((name for name in ("torch", "cupy") if name in packages), None)


def is_interpreted() -> bool:
    """Return whether TRITON_INTERPRET makes Triton run its kernels on the CPU."""
    from triton import knobs

    return bool(knobs.runtime.interpret)


def _get_unavailable_reason(name: str) -> str | None:
    if name == "cpu":
        return None
    if not (find_spec("torch") and find_spec("triton")):
        return "it needs PyTorch and Triton, which nearkin's extra 'gpu' installs"
    if is_interpreted():
        return None
    import torch

    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return "PyTorch finds no NVIDIA GPU with a working driver"
    if int(name.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        return f"this machine's GPUs are numbered from 0 to {count - 1}"
    if (capability := torch.cuda.get_device_capability(name)) < _MIN_COMPUTE_CAPABILITY:
        return f"its compute capability is {capability[0]}.{capability[1]}, and Triton needs 8.0"
    return None
