import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nearkin.tables.schema import infer_schema

FRAME_FACTORIES = {
    "pandas": pd.DataFrame,
    "pandas-object": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
}


@pytest.fixture(params=FRAME_FACTORIES)
def make_frame(request):
    """A function that builds a data frame from a dict of lists, in each library in turn."""
    return FRAME_FACTORIES[request.param]


@pytest.fixture
def infer_single_column():
    """A function that calls `infer_schema` on one column named "a"."""
    return lambda values, role=None: infer_schema(
        pd.DataFrame({"a": values}), {"a": role} if role else None
    )
