import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def client():
    """Two worker processes on the loopback address."""
    # An idle worker may be given a copy of a shard, which would change the tests' counts.
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
        ) as cluster,
        Client(cluster) as cluster_client,
    ):
        yield cluster_client


@pytest.fixture
def partition_array(client):
    """Return a function that splits an array into partitions of `sizes`, and a remainder."""

    def split_array(array, *sizes):
        array = np.asarray(array)
        return da.from_array(array, ((*sizes, len(array) - sum(sizes)), *array.shape[1:]))

    return split_array
