import numpy as np
import pytest
from media_directories import write_motion_directory, write_tickets

from benchmarks.media import sources
from benchmarks.media.__main__ import Results, main
from benchmarks.media.accuracy import Score


def test_person_splits_hold_out_each_person_once():
    X = np.array(["a/ann_1.wav", "b/ann_2.wav", "a/bo_1.wav"], object)
    splits = sources.iterate_person_splits(X, np.array(["a", "b", "a"]))
    assert [(list(split.X_train), list(split.X_test)) for split in splits] == [
        (list(X[2:]), list(X[:2])),
        (list(X[:2]), list(X[2:])),
    ]


def test_benchmark_prints_both_tables(tmp_path, capsys):
    for seed, name in enumerate(("train", "test")):
        write_tickets(tmp_path / f"{name}.csv", ("text", "category"), seed)
    write_motion_directory(tmp_path / "actions", count=2)
    main(["--banking77", str(tmp_path), "--actions", str(tmp_path / "actions")])
    output = capsys.readouterr().out
    assert "| Banking77 | 80 | 1.000 | 0.91 | linear SVM on TF-IDF: 1.000 |" in output
    assert "| Actions, each person held out | 6 |" in output
    assert "| Actions | 6 |" in output


def test_accuracy_row_names_missed_target():
    results = Results()
    for accuracy in np.array([0.948, 0.95]):
        results.add_score("Photos", Score(accuracy, 1, 153), 0.95)
    assert [row[3] for row in results.accuracy_rows] == ["0.95 (missed)", "0.95"]


def test_write_needs_every_data_set(capsys):
    with pytest.raises(SystemExit):
        main(["--series", "--write"])
    assert "needs every data set" in capsys.readouterr().err
