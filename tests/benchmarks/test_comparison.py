from contextlib import closing

from benchmarks.comparison import Protocol, compare_contenders, get_fastest_peer
from benchmarks.contenders import CONTENDERS
from benchmarks.datasets import make_normal
from benchmarks.worker import Worker
from benchmarks.workloads import Workload


def test_compare_contenders_times_and_verifies_both_sides():
    workers = [Worker(c) for c in CONTENDERS if c.name in ("Index", "cKDTree")]
    workload = Workload("small", None, target=1, metric="cosine")
    with closing(workers[0]), closing(workers[1]):
        result, peer = compare_contenders(
            workload, make_normal(300, 8, 20), workers, Protocol(rounds=2, threads=1)
        ).results
    assert get_fastest_peer([result, peer]) is peer
    assert len(result.times) == len(peer.times) == 2
    assert peer.agreement == 1
