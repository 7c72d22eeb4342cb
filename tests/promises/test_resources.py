"""P7 and P9: a job too large for memory is refused at once, and no job leaves memory or threads behind."""

import ctypes
import gc
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from promises.catalog import (
    LONG,
    SANITIZED,
    answers,
    each_estimator,
    exit_code_in_fork,
    problem,
    takes_queries,
    threaded_problem,
)
from promises.exceptions import QUADRATIC, ROUNDS, SLOW_WITH_MANY_CLASSES
from promises.outcomes import fits, sound_answers
from sklearn.base import clone, is_classifier

import fastml

pytestmark = pytest.mark.filterwarnings("ignore")

ROOM = 400 << 20
REFUSAL_SECONDS = 2  # of CPU time
N_CYCLES = 1000 if LONG else 4
N_TRIES = 3 if LONG else 50
SMALLEST_BLOCK = 16  # bytes: no leak is smaller
BLOCKS_PER_CYCLE = 1 if LONG else 16  # a short run cannot wait for Python's caches to fill


def assert_passes_under_a_cap(action):
    if sys.platform != "linux" or SANITIZED:
        pytest.skip("needs Linux's limit on address space, of which AddressSanitizer reserves terabytes")

    def capped():
        process = psutil.Process()
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + ROOM,) * 2)
        with fastml.thread_limit(1):  # each thread takes address space for its stack and its heap
            action()

    assert exit_code_in_fork(capped) == 0


def assert_refused_at_once(call, *arguments):
    start = time.process_time()
    with pytest.raises(MemoryError, match=r"would need [\d,.]+ GB"):
        call(*arguments)
    assert time.process_time() - start < REFUSAL_SECONDS


@each_estimator()
def test_oversized_jobs_are_refused(model):
    X, y, queries = problem(model, 30)
    model.fit(X, y)

    def too_much_data():
        assert_refused_at_once(model.fit, np.broadcast_to(np.float16(1), (30, 10**9)), y)
        if takes_queries(model):
            assert_refused_at_once(answers, model, np.broadcast_to(np.float16(1), (10**10, X.shape[1])))
        if type(model).__name__ in QUADRATIC:
            if type(model).__name__ == "SpectralEmbedding":
                model.affinity = "rbf"
            rng = np.random.default_rng(0)
            assert_refused_at_once(model.fit, rng.random((30_000, 2)), rng.random(30_000))

    def each_size_too_large():
        sizes = {name for name, rule in model._rules.items() if "integer" in rule.description}
        for name in sorted((sizes & vars(model).keys()) - {*ROUNDS, "verbose", "n_jobs"}):
            for size in (10**9, 2**62):
                print(f"{name}={size}", flush=True)
                changed = clone(model).set_params(**{name: size})
                if fits(changed, X, y):
                    sound_answers(changed, queries)

    assert_passes_under_a_cap(lambda: (each_size_too_large(), too_much_data()))


@each_estimator()
def test_a_square_of_the_columns_is_avoided_or_refused(model):
    X, y, queries = problem(model, 12, 12_000)
    assert_passes_under_a_cap(lambda: fits(model, X, y) and sound_answers(model, queries[:2]))


@each_estimator(is_classifier)
def test_ten_thousand_classes(model):
    n_classes = 500 if type(model).__name__ in SLOW_WITH_MANY_CLASSES and not LONG else 10_000
    y = np.arange(2 * n_classes) // 2
    X = np.c_[y // 100, y % 100] + np.random.default_rng(0).random((len(y), 2)) / 4
    if "max_iter" in vars(model):
        model.max_iter = 1

    def fit_and_query():
        if fits(model, X, y):
            assert len(model.classes_) == n_classes
            assert sound_answers(model, X[::499])

    assert_passes_under_a_cap(fit_and_query)


@each_estimator()
def test_a_limit_of_one_thread_starts_none(model):
    """This is the limit in a worker of joblib or Dask, when there is a worker per core."""
    X, y, queries = problem(model, 300) if type(model).__name__ in QUADRATIC else threaded_problem(model)

    def count_threads():
        before = threading.active_count()
        with fastml.thread_limit(1):
            answers(model.fit(X, y), queries)
        assert threading.active_count() == before

    assert exit_code_in_fork(count_threads) == 0


class MallocInfo(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),  # bytes in blocks that are mapped on their own
        ("between", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),  # bytes in the other blocks in use
        ("after", ctypes.c_size_t * 2),
    )


@pytest.fixture
def leaks():
    """leaks(cycle) says whether memory or threads grow with each call. Caches fill up, and a leak never does."""
    if sys.platform != "linux" or SANITIZED or not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs the counts of glibc's own allocator")
    libc.mallinfo2.restype = MallocInfo

    def in_use():
        gc.collect()
        heap = libc.mallinfo2()
        n_bytes = heap.uordblks + heap.hblkhd
        return np.array([n_bytes / SMALLEST_BLOCK, sys.getallocatedblocks()]), psutil.Process().num_threads()

    def grows(cycle):
        blocks, n_threads = in_use()
        for _ in range(N_CYCLES):
            cycle()
        blocks_after, n_threads_after = in_use()
        return (blocks_after - blocks).max() >= BLOCKS_PER_CYCLE * N_CYCLES or n_threads_after > n_threads

    def keeps_growing(cycle):
        cycle()
        return all(grows(cycle) for _ in range(N_TRIES))

    gc.freeze()  # so that a collection looks only at new objects
    yield keeps_growing
    gc.unfreeze()


@each_estimator()
def test_cycles_leak_nothing(model, leaks):
    X, y, queries = problem(model, 21, 3)
    assert not leaks(lambda: answers(model.fit(X, y), queries[:4]))


def test_a_leak_would_be_noticed(leaks):
    """A few cycles show a leak of kilobytes. It takes the long run to tell the smallest from a cache."""
    malloc, kept = ctypes.CDLL(None).malloc, []
    assert leaks(lambda: malloc(8 if LONG else 4000))
    assert leaks(lambda: kept.extend(object() for _ in range(2 if LONG else 50)))
