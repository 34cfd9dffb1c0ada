"""Fits the scikit-learn pipeline that the peer's script loads, in its quickest form."""

import pickle
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from benchmarks.accuracy.methods import _build_encoder
from benchmarks.cli.loans import ID, TARGET

SCRIPT = Path(__file__).with_name("peer_predict.py")

_PROBED_ROWS = 2000
_FORMS = [("brute", "float32"), ("brute", "float64"), ("kd_tree", "float64")]
_FORMS += [("ball_tree", "float64")]


def fit_fastest(training: Path, queries: pd.DataFrame, model_path: Path) -> str:
    """Pickle the pipeline that predicts a sample soonest, and say which it is."""
    rows = pd.read_csv(training)
    timed = {}
    for algorithm, dtype in _FORMS:
        model = _build_pipeline(algorithm, dtype).fit(rows.drop(columns=[ID, TARGET]), rows[TARGET])
        model.predict_proba(queries[:10])
        start = perf_counter()
        model.predict_proba(queries[:_PROBED_ROWS])
        timed[perf_counter() - start] = model, f"{algorithm}, {dtype}"
    model, form = timed[min(timed)]
    model_path.write_bytes(pickle.dumps(model))
    return form


def _build_pipeline(algorithm: str, dtype: str) -> Pipeline:
    cast = FunctionTransformer(np.asarray, kw_args={"dtype": dtype})
    knn = KNeighborsClassifier(algorithm=algorithm, n_jobs=-1)
    return make_pipeline(_build_encoder(StandardScaler()), cast, knn)
