"""Search and prediction on a Dask cluster, bit-identical to a single machine.

Each partition of the rows becomes a shard, which is indexed and kept on its worker. Each block of
queries is sent to every shard, and the engines' top-k collector merges the results. No data is
scattered: every value comes from a task, which Dask runs again if its worker is lost.
"""

from importlib.util import find_spec

if not find_spec("distributed"):
    raise ImportError("nearkin.distributed needs Dask, which nearkin's extra 'dask' installs.")

from nearkin.distributed.estimators import KNeighborsClassifier, KNeighborsRegressor
from nearkin.distributed.frame_prediction import predict
from nearkin.distributed.index import Index

__all__ = ["Index", "KNeighborsClassifier", "KNeighborsRegressor", "predict"]
