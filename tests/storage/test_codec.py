"""Values keep their type and content through a model file."""

import datetime as dt
import pickle
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from nearkin import InputError
from nearkin.storage import model_file

MATRIX = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def round_trip(tmp_path):
    def write_and_read(value):
        model_file.write_model(tmp_path / "file", "Test", {"value": value})
        return model_file.read_model(
            tmp_path / "file", lambda _, reader: reader.read_value("value")
        )

    return write_and_read


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 2**80, 0.1, -0.0, 5e-324, float("inf"), float("nan")],
        ["", "naïve 東京 \0 \ud800", '"nearkin":"{\\"sha256\\":\\"', b"\xff\0"],
        {"a": {"$array": "a"}, "": {}},
        {0: 1.5, True: 2, None: 3, ("a", 1): 4, 2.5: []},
        [(1, (2,)), {1, 2}, range(1, 30, 2), Fraction(1, 3), Decimal("1.10"), UUID(int=7)],
        [
            dt.date(2024, 2, 29),
            dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
            dt.time(1),
            dt.timedelta(-1),
        ],
        [np.float32(0.1), np.float64(2), np.uint64(2**63), np.True_, np.datetime64("2024-01-02")],
        [f"level {index}" for index in range(3000)],
        np.array(["a", "東京"]),
        np.array([[b"a"], [b"bc"]]),
        np.array(["a", 1, None, np.int8(3)], object),
        np.array(["2024-01-01", "NaT"], "M8[s]"),
        np.array([True, False]),
        np.array(1.5, np.float16),
        np.empty((0, 3), np.int32),
        np.empty(0, "U3"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_value_round_trips(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "array", [MATRIX.T, MATRIX[::2, ::-1], MATRIX.astype(">f4"), pd.Series([1, 2]), MATRIX[:, 1]]
)
def test_array_round_trips_with_any_strides_or_byte_order(round_trip, array):
    assert np.array_equal(round_trip(array), array)


def test_arrays_with_colliding_names_stay_distinct(round_trip):
    value = {"a.b": MATRIX, "a": {"b": -MATRIX}, "é": 2 * MATRIX, "è": 3 * MATRIX}
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "source",
    [
        np.random.RandomState(1),
        np.random.RandomState(np.random.PCG64(1)),
        np.random.default_rng(2),
        np.random.Generator(np.random.Philox(3)),
        np.random.SFC64(4),
        np.random.SeedSequence([5, 6]),
    ],
    ids=lambda source: type(source).__name__,
)
def test_random_generator_resumes_from_saved_state(round_trip, source):
    def draw_samples(source):
        if isinstance(source, np.random.RandomState):
            return [source.normal()]
        rng = np.random.default_rng(source)
        return [rng.normal(), rng.spawn(1)[0].normal()]

    draw_samples(source)
    copy = round_trip(source)
    assert type(copy) is type(source)
    assert draw_samples(copy) == draw_samples(pickle.loads(pickle.dumps(source)))


@pytest.mark.parametrize(
    ("value", "description"),
    [(len, "a function"), (object(), "of type object"), (MATRIX * 1j, "complex")],
)
def test_unserializable_value_raises_with_field_path_before_writing(tmp_path, value, description):
    with pytest.raises(InputError, match=f"outer.inner is .*{description}"):
        model_file.write_model(tmp_path / "file", "Test", {"outer": {"inner": value}})
    assert not list(tmp_path.iterdir())
