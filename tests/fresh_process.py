"""Runs a script in a new interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parent


def start_process(script, *, sys_path=(), **environment):
    """Start `script` with `sys_path`, the tests and the inherited PYTHONPATH on its path."""
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    path = os.pathsep.join(map(str, (*sys_path, TESTS, *inherited)))
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": path} | {key: str(v) for key, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    """Wait for a process to succeed, and return what it printed."""
    try:
        stdout, stderr = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return stdout.strip()
