"""The threads of parallel jobs: reuse, nesting, forks and interpreter exit."""

import os
import threading
import weakref
from itertools import pairwise

import fresh_process
import numpy as np
import pytest

from nearkin.parallel import ParallelJob


def list_worker_threads(thread_count):
    barrier = threading.Barrier(thread_count)

    def get_thread(_):
        barrier.wait(60)
        return threading.current_thread()

    return set(ParallelJob(1.0, thread_count).map_tasks(get_thread, range(thread_count)))


def test_consecutive_jobs_use_the_same_threads():
    assert list_worker_threads(3) == list_worker_threads(3)


def test_nested_jobs_get_threads_of_their_own():
    results = ParallelJob(1.0, 2).map_tasks(lambda _: list_worker_threads(3), range(4))
    assert [len(threads) for threads in results] == [3] * 4


def test_idle_thread_does_not_retain_its_task():
    array = np.zeros(3)
    reference = weakref.ref(array)
    ParallelJob(1.0, 2).run(len, [array, array])
    del array
    assert reference() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_a_job_gives_no_warning():
    script = """
        import os, warnings
        from nearkin.parallel import ParallelJob
        ParallelJob(1.0, 2).run(str, range(4))
        with warnings.catch_warnings(record=True, action="always") as records:
            if os.fork() == 0:
                os._exit(ParallelJob(1.0, 2).map_tasks(abs, [-3, -4]) != [3, 4])
        print(os.wait()[1], len(records), ParallelJob(1.0, 2).map_tasks(abs, [-1, -2]))
    """
    process = fresh_process.start_process(script, OPENBLAS_NUM_THREADS=1)
    assert fresh_process.wait_for_output(process) == "0 0 [1, 2]"


def test_exit_waits_for_the_tasks_of_a_failed_job():
    script = """
        import threading, time
        from nearkin.parallel import ParallelJob
        started = threading.Event()

        def run_task(task):
            if task == 0:
                started.wait()
                raise KeyError
            started.set()
            time.sleep(0.3)
            print("finished")

        try:
            ParallelJob(1.0, 2).run(run_task, range(2))
        except KeyError:
            pass
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == "finished"


@pytest.mark.parametrize("thread_count", [1, 2, 7])
@pytest.mark.parametrize("count", [0, 1, 5, 999, 100_000])
@pytest.mark.parametrize(("max_size", "min_size"), [(1, 72), (100, 10), (2048, 72)])
def test_split_range_covers_the_range_within_max_size(thread_count, count, max_size, min_size):
    edges = ParallelJob(1.0, thread_count).split_range(count, max_size, min_size)
    assert (edges[0], edges[-1]) == (0, count)
    assert all(0 < stop - start <= max_size for start, stop in pairwise(edges))


def test_job_runs_while_the_interpreter_exits():
    script = """
        from nearkin.parallel import ParallelJob

        class Owner:
            def __del__(self, job=ParallelJob(1.0, 2)):
                print(job.map_tasks(abs, [-1, -2]))

        ParallelJob(1.0, 2).run(str, range(4))
        owner = Owner()
    """
    assert fresh_process.wait_for_output(fresh_process.start_process(script)) == "[1, 2]"
