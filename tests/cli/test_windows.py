"""Windows behavior, simulated with mocks."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from nearkin.cli import main
from nearkin.cli.error_handling import ErrorHandlingGroup


def test_output_name_is_not_expanded_as_glob(monkeypatch):
    Path("out1.csv").write_text("unrelated")
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    arguments = ["nearkin", "predict", "status.knn", "new.csv", "-o", "out[1].csv"]
    monkeypatch.setattr(sys, "argv", arguments)
    main(standalone_mode=False)
    assert Path("out1.csv").read_text() == "unrelated"
    assert "prediction" in Path("out[1].csv").read_text()


@pytest.mark.parametrize(
    ("platform", "filename", "expected_status"),
    [("win32", None, 0), ("win32", "out?.csv", 1), ("linux", None, 1)],
)
def test_einval_from_pipe_is_success_on_windows(monkeypatch, platform, filename, expected_status):
    @click.command
    def raise_einval():
        monkeypatch.setattr(sys, "platform", platform)
        raise OSError(errno.EINVAL, "Invalid argument", filename)

    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "w") as pipe, pytest.raises(SystemExit) as exit_info:  # noqa: PT012
        monkeypatch.setattr(sys, "stdout", pipe)
        ErrorHandlingGroup(commands=[raise_einval]).main(["raise-einval"], "nearkin")
    monkeypatch.undo()
    assert exit_info.value.code == expected_status
