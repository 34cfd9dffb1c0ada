"""Directories and media files on the command line."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from media_files import draw_shape
from sklearn.model_selection import cross_val_score

import nearkin
from nearkin.cli import batch_prediction, main
from nearkin.cli.progress import _ProgressBar
from nearkin.cli.training import parse_encoders
from nearkin.features.image import ImageExtractor
from nearkin.io.table_reader import open_table

SHAPES = ("ellipse", "rectangle")


def write_images(directory, count, seed, shape, color="navy"):
    rng = np.random.default_rng(seed)
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        draw_shape(shape, color, rng).save(Path(directory, f"{index:02}.png"))


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def shapes_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shapes")
    for seed, shape in enumerate(SHAPES):
        write_images(directory / "train" / shape, 12, seed, shape)
        write_images(directory / "new" / shape, 3, seed + 10, shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        result = CliRunner().invoke(main, ["fit", "train/"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "encoder" not in result.output
    return directory


@pytest.fixture(autouse=True)
def _copy_shapes(_use_temporary_directory, shapes_directory):
    shutil.copytree(shapes_directory, ".", dirs_exist_ok=True)


def test_predict_writes_path_prediction_and_probabilities_without_training_files(run_cli):
    shutil.rmtree("train")
    rows = parse_csv(run_cli("predict", "train.knn", "new").stdout)
    assert list(rows[0]) == ["path", "prediction", "probability_ellipse", "probability_rectangle"]
    assert len(rows) == 6
    assert [row["prediction"] for row in rows] == [Path(row["path"]).parent.name for row in rows]
    assert parse_csv(run_cli("predict", "train.knn", rows[4]["path"]).stdout) == [rows[4]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_predict_writes_file_name_that_is_not_utf8(run_cli, suffix):
    os.rename(b"new/ellipse/00.png", b"new/ellipse/\xff.png")
    run_cli("predict", "train.knn", "new", "-o", f"out.{suffix}")
    with open_table(f"out.{suffix}") as table:
        assert "new/ellipse/\\xff.png" in table.read_all().get_values("path")


def test_predict_extracts_bounded_batches_and_names_all_unreadable_files(run_cli, monkeypatch):
    batch_sizes, extract = [], ImageExtractor.extract

    def record_size(self, cells, *arguments):
        batch_sizes.append(len(cells))
        return extract(self, cells, *arguments)

    monkeypatch.setattr(ImageExtractor, "extract", record_size)
    monkeypatch.setattr(batch_prediction, "MAX_MEDIA_BATCH_ROWS", 3)
    Path("new/a.png").write_text("text")
    Path("new/z.jpg").touch()
    error = run_cli("predict", "train.knn", "new", "-o", "out.csv", status=1).stderr
    assert "2 files are unreadable" in error
    assert '"new/a.png" is not' in error
    assert '"new/z.jpg" is empty' in error
    assert [size for size in batch_sizes if size] == [3, 3, 2]
    assert not Path("out.csv").exists()
    result = run_cli("predict", "train.knn", "new", "--on-invalid", "missing")
    assert len(parse_csv(result.stdout)) == 8


def test_fit_skips_system_files_and_leaves_out_unreadable_ones(run_cli):
    Path("train/.DS_Store").touch()
    Path("train/ellipse/broken.png").write_text("text")
    assert "broken.png" in run_cli("fit", "train", status=1).stderr
    result = run_cli("fit", "train", "--on-invalid", "missing", "--json")
    assert 'Skipped 1 hidden or system file: "train/.DS_Store"' in result.stderr
    summary = json.loads(result.stdout)
    assert (summary["rows"], summary["file"]) == (24, "train")
    assert [column["role"] for column in summary["columns"]] == ["image"]


def test_fit_reads_numbered_directories_as_classes_and_suggests_encoder(run_cli):
    for label in range(14):
        write_images(f"ages/{20 + 3 * label}", 2, label, "ellipse")
    result = run_cli("fit", "ages")
    assert "label: classification" in result.stdout
    assert "--encoder facebook/dinov2-small" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("fit", "train/ellipse"), 1, "has no subdirectories of image files"),
        (("fit", "train", "--role", "path=text"), 2, "pass one of image, audio and video"),
        (("fit", "train", "--role", "audio"), 1, "holds no audio files"),
        (("evaluate", "train.knn", "new/ellipse/00.png"), 1, "the classes are unknown"),
        (("predict", "status.knn", "new"), 1, "this model needs a table"),
    ],
)
def test_unsuitable_input_is_rejected(run_cli, arguments, status, message):
    assert message in " ".join(run_cli(*arguments, status=status).stderr.split())


def test_fit_rejects_directory_with_one_class(run_cli):
    shutil.move("train", "archive/train")
    assert '"archive/train" is the only class' in run_cli("fit", "archive", status=1).stderr


def test_evaluate_scores_directory_and_detects_training_files(run_cli):
    scores = json.loads(run_cli("evaluate", "train.knn", "new", "--json").stdout)
    assert (scores["rows"], scores["accuracy"]) == (6, 1)
    assert "too optimistic" in run_cli("evaluate", "train.knn", "train").stderr


def test_explain_prints_whole_paths(run_cli):
    output = run_cli("explain", "train.knn", "new/ellipse/01.png", COLUMNS="40").stdout
    assert "this  new/ellipse/01.png" in output
    assert "train/ellipse/" in output
    (entry,) = json.loads(run_cli("explain", "train.knn", "new/ellipse/01.png", "--json").stdout)
    expected = [f"train/ellipse/{neighbor['row'] - 1:02}.png" for neighbor in entry["neighbors"]]
    assert entry["blocks"][0]["values"][0] == expected[0]


def test_audit_names_mislabeled_and_duplicate_files(run_cli):
    shutil.copy("new/ellipse/00.png", "train/rectangle/wrong.png")
    shutil.copy("train/ellipse/03.png", "train/ellipse/copy.png")
    run_cli("fit", "train")
    audit = json.loads(run_cli("audit", "train.knn", "--json").stdout)
    assert [entry["id"] for entry in audit["doubtful"]] == ["train/rectangle/wrong.png"]
    assert "train/ellipse/copy.png" in [entry["id"] for entry in audit["duplicates"]]
    assert "4 (train/ellipse/03.png)" in run_cli("audit", "train.knn").stdout


def test_update_adds_class_and_forgets_by_path(run_cli):
    write_images("more/red", 3, 20, "ellipse", "red")
    write_images("query", 1, 21, "ellipse", "red")
    arguments = "--add", "more", "--forget", "train/ellipse/00.png"
    assert 'New classes: "red"' in run_cli("update", "train.knn", *arguments).stdout
    assert b"train/ellipse/00.png" not in Path("train.knn").read_bytes()
    assert parse_csv(run_cli("predict", "train.knn", "query").stdout)[0]["prediction"] == "red"
    shutil.copytree("train", "renamed")
    assert "already holds" in run_cli("update", "train.knn", "--add", "renamed", status=1).stderr


def test_report_shows_thumbnails_unless_rows_are_hidden(run_cli):
    run_cli("report", "train.knn", "new", "-o", "rows.html")
    run_cli("report", "train.knn", "--no-rows", "-o", "private.html")
    for text in 'src="data:image/jpeg', ".png":
        assert text in Path("rows.html").read_text()
        assert text not in Path("private.html").read_text()


def test_table_paths_are_relative_to_table_and_its_model_takes_directories(run_cli, write_csv):
    files = sorted(Path("train").glob("*/*.png"))
    rows = [{"photo": file.relative_to("train"), "shape": file.parent.name} for file in files]
    write_csv("train/index.csv", rows)
    run_cli("fit", "train/index.csv", "-t", "shape", "--role", "photo=image")
    assert parse_csv(run_cli("predict", "index.knn", "new").stdout)[0]["path"].startswith("new")
    assert json.loads(run_cli("evaluate", "index.knn", "new", "--json").stdout)["accuracy"] == 1


def test_models_of_directories_move_between_python_and_command_line(run_cli):
    X_new, y_new = nearkin.read_directory("new")
    assert nearkin.load("train.knn").predict(X_new).tolist() == y_new.tolist()
    nearkin.AutoKNNClassifier().fit(*nearkin.read_directory("train")).save("python.knn")
    rows = parse_csv(run_cli("predict", "python.knn", "new").stdout)
    assert [row["prediction"] for row in rows] == y_new.tolist()


def test_role_survives_scikit_learn_splits_and_data_frames():
    X, y = nearkin.read_directory("train")
    assert cross_val_score(nearkin.AutoKNNClassifier(k=3), X, y, cv=2).min() > 0.8
    frame = pd.DataFrame({"photo": X, "size": np.arange(len(X)) % 5})
    model = nearkin.AutoKNNClassifier(k=3).fit(frame, y)
    assert [block["role"] for block in model.explain(frame[:1])[0].to_dict()["blocks"]] == ["image"]


def test_parse_encoders_takes_one_name_or_one_per_column():
    names = ["Photo", "note"]
    assert parse_encoders(names, []) is None
    assert parse_encoders(names, ["a/b"]) == "a/b"
    assert parse_encoders(names, ["photo=a/b", "note=c"]) == {"Photo": "a/b", "note": "c"}
    with pytest.raises(click.BadParameter, match="is not like"):
        parse_encoders(names, ["a/b", "c"])


def test_progress_counts_extracted_files_across_batches():
    bar = _ProgressBar("Predicting", 4000)
    bar.set_progress(2000, None)
    bar.set_extracted_count(1000, 2000)
    assert bar.describe_progress() == ("Predicting: 3,000 of 4,000", 0.75)
