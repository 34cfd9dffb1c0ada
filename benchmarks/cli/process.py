"""Measures a command as a whole process. Needs a POSIX system.

A child's peak memory starts at its parent's size, so this file is also the small parent.
"""

import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import NamedTuple


class Cost(NamedTuple):
    """Wall-clock and CPU seconds, and the most resident memory."""

    seconds: float
    cpu_seconds: float
    peak_bytes: float


def measure_process(*command: str | Path) -> Cost:
    """Run a command to its end, which must be a success."""
    process = subprocess.run(
        [sys.executable, "-I", __file__, *command], capture_output=True, text=True
    )
    if process.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{process.stderr}")
    return Cost(*map(float, process.stdout.split()))


if __name__ == "__main__":
    start = perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    unit = 1 if sys.platform == "darwin" else 1024
    print(perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit)
    sys.exit(os.waitstatus_to_exitcode(status))
