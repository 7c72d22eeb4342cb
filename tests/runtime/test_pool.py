import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from promises.catalog import exit_code_in_fork

from fastml._native import pool

PATIENCE = 30


def threads_that_meet(n_threads):
    """Finishes only if that many threads are inside the region at once."""
    barrier, seen = threading.Barrier(n_threads, timeout=PATIENCE), set()

    def task(block):
        seen.add(threading.get_ident())
        barrier.wait()

    pool.run(task, n_threads, n_threads)
    return seen


@pytest.mark.parametrize("n_blocks", [0, 1, 2, 1000])
@pytest.mark.parametrize("n_threads", [1, 2, 7])
def test_each_block_runs_once(n_blocks, n_threads):
    done = []
    pool.run(done.append, n_blocks, n_threads)
    assert sorted(done) == list(range(n_blocks))


def test_caller_works_beside_the_workers_awake_or_asleep():
    for pause in (0, 0, 0.05):
        time.sleep(pause)
        assert threading.get_ident() in threads_that_meet(4)


@pytest.mark.parametrize("n_threads", [1, 2])
def test_region_uses_no_more_threads_than_asked(n_threads):
    threads_that_meet(5)
    seen = set()
    pool.run(lambda block: (seen.add(threading.get_ident()), time.sleep(0.001)), 50, n_threads)
    assert len(seen) <= n_threads


@pytest.mark.parametrize("culprit", ["caller", "worker", "both"])
def test_error_reaches_the_caller_and_stops_the_region(culprit):
    caller, barrier, started = threading.get_ident(), threading.Barrier(2, timeout=PATIENCE), []

    def task(block):
        started.append(block)
        if block < 2:
            barrier.wait()
            if culprit in ("both", "caller" if threading.get_ident() == caller else "worker"):
                raise KeyError(culprit)
        time.sleep(0.001)

    with pytest.raises(KeyError, match=culprit):
        pool.run(task, 10_000, 2)
    assert len(started) < 10_000
    assert len(threads_that_meet(3)) == 3


def test_failed_region_keeps_nothing_alive():
    class Task:
        def __call__(self, block):
            raise KeyError

    task = Task()
    with pytest.raises(KeyError):
        pool.run(task, 10, 3)
    reference = weakref.ref(task)
    del task
    gc.collect()
    assert reference() is None


def test_nested_region_runs_inline():
    pairs = []

    def outer(block):
        own = threading.get_ident()
        pool.run(lambda inner: pairs.append((block, inner, threading.get_ident() == own)), 5, 3)

    pool.run(outer, 6, 3)
    assert sorted(pairs) == [(block, inner, True) for block in range(6) for inner in range(5)]


def test_concurrent_callers_get_only_their_own_results_and_errors():
    def call(index):
        done = []

        def task(block):
            time.sleep(0)
            if index % 3 == 0 and block == 7:
                raise KeyError(index)
            done.append(block)

        try:
            pool.run(task, 20, 3)
        except KeyError as error:
            return error.args[0]
        return sorted(done)

    with ThreadPoolExecutor(4) as threads:
        outcomes = list(threads.map(call, range(600)))
    assert outcomes == [index if index % 3 == 0 else list(range(20)) for index in range(600)]


@pytest.mark.usefixtures("alarm")
def test_ctrl_c_while_the_caller_waits_for_a_worker():
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def task(block):
        barrier.wait()
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.02)
            signal.raise_signal(signal.SIGALRM)
            pool.run(lambda inner: time.sleep(0.01), 100 * PATIENCE, 1)

    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        pool.run(task, 2, 2)
    assert time.perf_counter() - start < PATIENCE / 10
    assert len(threads_that_meet(3)) == 3


def test_child_forked_while_another_thread_owns_the_pool_gets_its_own():
    inside, release = threading.Event(), threading.Event()
    owner = threading.Thread(target=pool.run, args=(lambda _: (inside.set(), release.wait(PATIENCE)), 3, 3))
    owner.start()
    inside.wait(PATIENCE)
    exit_code = exit_code_in_fork(lambda: threads_that_meet(3))
    release.set()
    owner.join()
    assert exit_code == 0


def test_work_is_done_when_no_thread_can_start():
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def run_without_workers():
        threading.Thread.start, done = refuse, []
        pool.run(done.append, 10, 3)
        assert sorted(done) == list(range(10))

    assert exit_code_in_fork(run_without_workers) == 0


def test_idle_workers_sleep():
    def rest_after_work():
        threads_that_meet(4)
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(0.2)
        assert time.process_time() - before < 0.05

    assert exit_code_in_fork(rest_after_work) == 0


def test_workers_do_not_hold_up_exit(python):
    finished = python("from fastml._native import pool; pool.run(abs, 100, 4)")
    assert (finished.returncode, finished.stderr) == (0, "")
