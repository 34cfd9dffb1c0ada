"""The resident memory of this process, in bytes. Linux only: elsewhere it is NaN."""

import ctypes
import gc
import math
from contextlib import suppress
from pathlib import Path


def reset_peak() -> None:
    """Hand freed memory back to the system, and restart the peak from what is left."""
    gc.collect()
    with suppress(OSError, AttributeError, TypeError):  # Only glibc has malloc_trim.
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def get_peak_bytes() -> float:
    """Return the most that was resident since `reset_peak`."""
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return math.nan
