import numpy as np
import pandas as pd
import pytest

import nearkin


def create_frame():
    generator = np.random.default_rng(0)
    sizes = {"a": 30, "b": 60}
    return pd.concat(pd.DataFrame({"x": generator.random(n), "y": y}) for y, n in sizes.items())


@pytest.mark.parametrize("index_kind", ["repeated", "named", "dates", "multi"])
def test_fit_excludes_index_and_predict_preserves_it(run_cli, tmp_path, index_kind):
    frame = create_frame()
    frame.index = {
        "repeated": frame.index,
        "named": frame.index.rename("position"),
        "dates": pd.to_datetime(frame.index, unit="D").as_unit("us"),
        "multi": pd.MultiIndex.from_arrays([frame["y"], frame.index], names=["source", None]),
    }[index_kind]
    table, model, output = (tmp_path / name for name in ("in.parquet", "m.knn", "out.parquet"))
    frame.to_parquet(table)
    run_cli("fit", table, "--target", "y", "-o", model)
    assert [c.name for c in nearkin.load(model).columns_.values() if c.is_used] == ["x"]
    run_cli("predict", model, table, "-o", output)
    pd.testing.assert_frame_equal(pd.read_parquet(output)[["x", "y"]], frame)


def test_predict_skips_the_index_for_a_model_without_column_names(run_cli, tmp_path):
    frame = create_frame()
    model = nearkin.KNeighborsClassifier(1).fit(frame[["x"]].to_numpy(), frame["y"])
    model.save(tmp_path / "m.knn")
    frame[["x"]].to_parquet(tmp_path / "in.parquet")
    run_cli("predict", tmp_path / "m.knn", tmp_path / "in.parquet", "-o", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == frame["y"].tolist()
