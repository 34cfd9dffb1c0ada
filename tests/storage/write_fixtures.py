"""Writes a model file of the newest version, with its outputs, for each sample that has none.

Run `PYTHONPATH=tests python -m storage.write_fixtures`. Existing files are never overwritten.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from storage.samples import NAMES, collect_outputs, get_sample

from nearkin.storage.migrations import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"


def deserialize_queries(serialized):
    return pd.DataFrame(serialized) if isinstance(serialized, dict) else np.array(serialized)


def to_json(value):
    return json.dumps(value, default=lambda array: array.tolist())


def _serialize_queries(queries):
    if not isinstance(queries, pd.DataFrame):
        return (queries.toarray() if issparse(queries) else queries).tolist()
    columns = json.loads(queries.to_json(date_format="iso"))
    return {name: list(values.values()) for name, values in columns.items()}


def main():
    directory = FIXTURES / f"v{FORMAT_VERSION}"
    directory.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        if not (path := directory / f"{name}.knn").exists():
            model, queries = get_sample(name)
            queries = _serialize_queries(queries)
            expected = collect_outputs(model, deserialize_queries(queries))
            record = {"kind": type(model).__name__, "queries": queries, "answers": expected}
            path.with_suffix(".json").write_text(to_json(record) + "\n")
            model.save(path)
            print(path)


if __name__ == "__main__":
    main()
