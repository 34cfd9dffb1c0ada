import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import nearkin
from nearkin.tables.schema import infer_schema


def to_arrow_backed_frame(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("is_ordered", [False, True])
def test_auto_classifier_accepts_arrow_backed_categoricals(tmp_path, is_ordered):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["L", "S", None] * 10, ["S", "M", "L"], ordered=is_ordered),
            "label": pd.Categorical(["x", "y", "y"] * 10),
        }
    )
    frame.to_parquet(tmp_path / "in.parquet")
    arrow_frame = pd.read_parquet(tmp_path / "in.parquet", dtype_backend="pyarrow")
    model = nearkin.AutoKNNClassifier().fit(arrow_frame[["size"]], arrow_frame["label"])
    assert infer_schema(arrow_frame)[0].columns == infer_schema(frame)[0].columns
    assert model.predict(arrow_frame[["size"]][:2]).tolist() == ["x", "y"]
    assert model.score(arrow_frame[["size"]], arrow_frame["label"]) == model.score(
        frame[["size"]], frame["label"]
    )


@pytest.mark.parametrize("convert", [pa.table, to_arrow_backed_frame])
def test_chunks_may_have_different_dictionaries_with_nulls(convert):
    levels = [[f"{prefix}{index}" for index in range(99)] + [None] for prefix in "ab"]
    chunks = [
        pa.DictionaryArray.from_arrays(np.arange(100, dtype=np.int8), values) for values in levels
    ]
    schema, table = infer_schema(convert(pa.table({"x": pa.chunked_array(chunks)})))
    known_levels = schema.columns[0].levels
    assert [known_levels[c] if c >= 0 else None for c in table.codes[:, 0]] == levels[0] + levels[1]


@pytest.mark.parametrize("convert", [pa.table, to_arrow_backed_frame])
def test_arrow_periods_and_intervals_parse_like_pandas_dtypes(convert):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2019-12", periods=30, freq="M"),
            "quarter": pd.period_range("2019Q4", periods=30, freq="Q"),
            "band": pd.interval_range(0, 3).repeat(10),
        }
    )
    frame.loc[3, "month"] = None
    expected_schema, expected = infer_schema(frame)
    schema, table = infer_schema(convert(pa.table(frame)))
    assert schema == expected_schema
    assert table.numbers[0, 0] == pd.Timestamp("2019-12-01").timestamp()
    assert_array_equal(table.numbers, expected.numbers)
    assert_array_equal(table.codes, expected.codes)
