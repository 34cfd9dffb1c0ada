import os
from pathlib import Path

import pytest

import nearkin
from nearkin.cli import training

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and terminals")

FIT_ARGUMENTS = ("fit", "past.csv", "-t", "status", "-k", "3", "--no-learn-distance")


def assert_fit_keeps_file(run_cli, expected_reason):
    content = Path("past.knn").read_bytes()
    assert expected_reason in run_cli(*FIT_ARGUMENTS, status=2).stderr
    assert Path("past.knn").read_bytes() == content


@pytest.mark.parametrize("change", ["--add new.csv", "--forget 150", "--add new.csv --refit"])
def test_fit_replaces_updated_model_only_if_named(run_cli, change):
    run_cli(*FIT_ARGUMENTS)
    run_cli("update", "past.knn", *change.split())
    assert_fit_keeps_file(run_cli, "holds updates")
    run_cli(*FIT_ARGUMENTS, "-o", "past.knn")
    assert len(nearkin.load("past.knn").row_numbers_) == 150


@pytest.mark.parametrize("refit", [False, True])
def test_fit_keeps_model_updated_in_python(run_cli, refit):
    run_cli(*FIT_ARGUMENTS)
    model = nearkin.load("past.knn").forget([3])
    (model.refit() if refit else model).save("past.knn")
    assert_fit_keeps_file(run_cli, "holds updates")


def test_fit_keeps_files_that_it_did_not_write(run_cli):
    nearkin.Index([[0.0]]).save("past.knn")
    assert_fit_keeps_file(run_cli, "saved from Python")
    Path("past.knn").write_text("notes")
    assert_fit_keeps_file(run_cli, "is not a model")


def test_fit_replaces_model_without_updates(run_cli):
    run_cli(*FIT_ARGUMENTS)
    run_cli("update", "past.knn", "--refit")
    run_cli(*FIT_ARGUMENTS, "-k", "5")
    assert nearkin.load("past.knn").k_ == 5


def test_fit_keeps_model_updated_during_training(run_cli, monkeypatch):
    run_cli(*FIT_ARGUMENTS)
    fit_from_table = training.fit_from_table

    def update_and_fit(*arguments):
        nearkin.load("past.knn").forget([3]).save("past.knn")
        return fit_from_table(*arguments)

    monkeypatch.setattr(training, "fit_from_table", update_and_fit)
    run_cli(*FIT_ARGUMENTS, status=2)
    assert len(nearkin.load("past.knn").row_numbers_) == 149


def test_report_replaces_only_a_report_by_default(run_cli):
    Path("status.html").write_text("<p>My page</p>")
    assert "is not a nearkin report" in run_cli("report", "status.knn", status=2).stderr
    assert Path("status.html").read_text() == "<p>My page</p>"
    run_cli("report", "status.knn", "-o", "status.html", "--no-rows")
    run_cli("report", "status.knn", "--title", "Second version", "--no-rows")
    assert "Second version" in Path("status.html").read_text(encoding="utf-8")


@posix_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("input_path", ["new.csv", "status.knn"])
def test_output_linked_to_input_is_rejected(run_cli, link, input_path):
    content = Path(input_path).read_bytes()
    link(input_path, "link.csv")
    result = run_cli("predict", "status.knn", "new.csv", "-o", "link.csv", status=2)
    assert "also an input" in result.stderr
    assert Path(input_path).read_bytes() == content


def test_identical_outputs_are_rejected(run_cli):
    result = run_cli("fit", "past.csv", "-t", "status", "-o", "x", "--report", "./x", status=2)
    assert "another output" in result.stderr


@posix_only
def test_redirected_stream_on_same_file_is_rejected(start_cli):
    with open("new.csv") as source, open("new.csv", "a") as sink:
        appending = start_cli("predict", "status.knn", "new.csv", stdout=sink)
        replacing = start_cli("predict", "status.knn", "-", "-o", "new.csv", stdin=source)
    assert (appending.wait(), replacing.wait()) == (2, 2)
