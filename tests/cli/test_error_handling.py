import errno
import os
import re
import signal
from pathlib import Path

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and terminals")


def test_usage_error_exits_with_2_and_invalid_file_with_1(run_cli):
    assert "missing.csv" in run_cli("predict", "status.knn", "missing.csv", status=2).stderr
    assert "predict" in run_cli("predikt", status=2).stderr
    swapped = run_cli("predict", "new.csv", "status.knn", status=1)
    assert "new.csv" in swapped.stderr
    assert not swapped.stdout


@posix_only
def test_closed_pipe_exits_with_0_and_no_message(start_cli):
    process = start_cli("predict", "status.knn", "new.csv")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_full_standard_output_prints_one_error(start_cli):
    with open("/dev/full", "w") as full_device:
        process = start_cli("predict", "status.knn", "new.csv", stdout=full_device)
    assert re.fullmatch(r"Error: The disk is full[^\n]*\n", process.communicate()[1])
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (OSError(errno.ENOSPC, "No space"), "disk is full"),
        (KeyboardInterrupt(), "Interrupted"),
        (MemoryError(), "Error: There is not enough memory."),
    ],
)
def test_failed_write_prints_error_and_leaves_directory_unchanged(
    run_cli, monkeypatch, failure, expected
):
    def raise_failure(_):
        raise failure

    Path("out.csv").write_text("old")
    content = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(os, "fsync", raise_failure)
    assert expected in run_cli("predict", "status.knn", "new.csv", "-o", "out.csv", status=1).stderr
    assert (
        expected in run_cli("fit", "past.csv", "-t", "status", "-o", "status.knn", status=1).stderr
    )
    assert {path: path.read_bytes() for path in Path().iterdir()} == content


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_signal_is_reported_even_if_library_converts_exception(run_cli, monkeypatch, name):
    def raise_signal(*_):
        try:
            signal.raise_signal(getattr(signal, name))
        except KeyboardInterrupt:
            raise RuntimeError("Query interrupted") from None

    monkeypatch.setattr("nearkin.auto.model.AutoModel.predict_all", raise_signal)
    handler, files = signal.signal(signal.SIGINT, signal.default_int_handler), os.listdir()
    try:
        result = run_cli("predict", "status.knn", "new.csv", "-o", "out.csv", status=1)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert "Interrupted" in result.stderr
    assert os.listdir() == files


@posix_only
def test_closed_standard_output_exits_with_0(start_cli):
    process = start_cli("info", "status.knn", preexec_fn=lambda: os.close(1))
    assert process.wait() == 0, process.stderr.read()
