"""Searches across threads and processes: forks, interrupts, core limits and the kernel cache."""

import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fresh_process
import numba
import numpy as np
import pytest
from cases import assert_results_equal, make_table

import nearkin
from nearkin import Index
from nearkin.parallel import ParallelJob, count_allowed_cores

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

SMALL_SEARCH_SCRIPT = (
    "import nearkin; print(nearkin.Index([[0], [5], [9]]).query([[6]], 2)[1].tolist())"
)


def test_concurrent_queries_match_serial_result():
    X = make_table("normal", 20_000, 16)[0]
    index = Index(X, threads=2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: index.query(X[:1500], 5), range(8)))
    for result in results:
        assert_results_equal(result, Index(X, threads=1).query(X[:1500], 5))


@requires_posix
def test_forked_child_matches_parent():
    script = """
        import os, numpy as np, nearkin
        X = np.random.default_rng(0).normal(size=(20_000, 16))
        index = nearkin.Index(X, threads=2)
        ids = index.query(X[:2000], 5)[1]
        if os.fork() == 0:
            results = [index.query(X[:2000], 5), nearkin.Index(X, threads=2).query(X[:2000], 5)]
            os._exit(0 if all((result[1] == ids).all() for result in results) else 1)
        print(os.wait()[1])
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == "0"


@requires_posix
def test_forked_child_can_limit_blas_threads_while_parent_thread_does():
    script = """
        import os, signal, threading, threadpoolctl
        from nearkin.parallel import limit_blas_threads

        def get_thread_counts():
            return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

        def limit_repeatedly():
            while True:
                with limit_blas_threads():
                    pass

        threadpoolctl.threadpool_limits(2)
        expected = get_thread_counts()
        threading.Thread(target=limit_repeatedly, daemon=True).start()
        statuses = set()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(20)
                with limit_blas_threads():
                    pass
                os._exit(0 if get_thread_counts() == expected else 1)
            statuses.add(os.wait()[1])
        print(statuses, flush=True)
        os._exit(0)
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == "{0}"


@requires_posix
@pytest.mark.parametrize(("metric", "threads"), [("minkowski", 1), ("hamming", 2)])
def test_sigint_interrupts_long_query(metric, threads):
    script = f"""
        import os, signal, threading, numpy as np, nearkin
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((600_000, 64), np.float32)
        index = nearkin.Index(X, "{metric}", 0.3, threads={threads})
        expected = index.query(X[:1], 3)[1]
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            index.query(X, 3)
        except KeyboardInterrupt:
            print("usable" if (index.query(X[:1], 3)[1] == expected).all() else "broken")
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == "usable"


def test_failing_task_cancels_parallel_job():
    job, started = ParallelJob(10.0, 2), threading.Event()

    def run_task(task):
        if task == 0:
            started.wait()
            raise KeyError("the cause")
        started.set()
        while not job.cancelled[0]:
            threading.Event().wait(0.001)

    with pytest.raises(KeyError, match="the cause"):
        job.run(run_task, range(100))
    assert job.cancelled[0]


@pytest.mark.parametrize("value", ["1", " 1,4"])
def test_omp_num_threads_limits_only_default_thread_count(monkeypatch, value):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (ParallelJob(10.0, None).threads, ParallelJob(10.0, 3).threads) == (1, 3)


@pytest.mark.parametrize("value", ["", "0", "many", "100000"])
def test_invalid_omp_num_threads_is_ignored(monkeypatch, value):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    core_count = count_allowed_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert count_allowed_cores() == core_count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cpu_affinity_limits_core_count():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert count_allowed_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@requires_posix
def test_query_works_without_writable_directory(tmp_path):
    # A file at the path of the directory blocks writes even for root.
    package = tmp_path / "nearkin"
    shutil.copytree(Path(nearkin.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    blocked_path = package / "kernels" / "__pycache__"
    blocked_path.touch()
    environment = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), blocked_path / "home"
    )
    process = fresh_process.start_process(SMALL_SEARCH_SCRIPT, sys_path=[tmp_path], **environment)
    assert fresh_process.wait_for_output(process) == "[[1, 2]]"
    assert not list(tmp_path.rglob("*.nbc"))


def test_concurrent_processes_share_empty_cache(tmp_path):
    processes = [
        fresh_process.start_process(SMALL_SEARCH_SCRIPT, NUMBA_CACHE_DIR=tmp_path) for _ in range(8)
    ]
    assert [fresh_process.wait_for_output(process) for process in processes] == ["[[1, 2]]"] * 8
    print_hits = "; print(*nearkin.kernels.distance.search_brute_force.stats.cache_hits.values())"
    process = fresh_process.start_process(
        SMALL_SEARCH_SCRIPT + print_hits, NUMBA_CACHE_DIR=tmp_path
    )
    assert fresh_process.wait_for_output(process).split("\n") == ["[[1, 2]]", "1"]


def test_query_does_not_import_scikit_learn():
    script = SMALL_SEARCH_SCRIPT + "; import sys; print('sklearn' in sys.modules)"
    assert fresh_process.wait_for_output(fresh_process.start_process(script)).endswith("False")


@pytest.mark.parametrize(
    ("name", "column_count"),
    [("quantized_search.scan_quantized", 120), ("kd_tree_search.search_kd_tree", 3)],
)
def test_unchecked_kernels_receive_constant_signature(name, column_count, monkeypatch):
    module, function = f"nearkin.engines.{name}".rsplit(".", 1)
    kernel, signatures = getattr(sys.modules[module], function), []

    def record_signature(*arguments):
        signatures.append(tuple(map(numba.typeof, arguments)))
        return kernel(*arguments)

    monkeypatch.setattr(sys.modules[module], function, record_signature)
    X = make_table("normal", 300, column_count)[0] * 20
    for dtype, metric in [("f4", "cosine"), ("i2", "manhattan"), ("f8", "chebyshev")]:
        index = Index(np.round(X).astype(dtype), metric)
        index.query(None, 2), index.query(X[::-2], 35), index.query_radius(X[:1], 1)
    assert len(signatures) >= 9
    assert len(set(signatures)) == 1
