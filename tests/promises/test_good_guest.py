"""P6 and P9: unfinished fits, Ctrl-C, fork and concurrent calls."""

import pickle
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from promises.catalog import (
    answers,
    assert_close,
    assert_same,
    each_estimator,
    exit_code_in_fork,
    problem,
    takes_queries,
    threaded_problem,
)
from promises.exceptions import QUADRATIC
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

RUN_SECONDS = 0.4
ANSWER_SECONDS = 0.5 + 0.5  # the promise, and slack for a loaded machine


@each_estimator()
def test_concurrent_queries(model):
    X, y, queries = threaded_problem(model)
    expected = answers(model.fit(X, y), queries)
    cold = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as threads:
        for got in threads.map(lambda _: answers(cold, queries), range(8)):
            assert_same(got, expected)


@each_estimator()
def test_fit_in_a_forked_child(model):
    X, y, queries = threaded_problem(model)
    expected = answers(model.fit(X, y), queries)
    assert exit_code_in_fork(lambda: assert_same(answers(clone(model).fit(X, y), queries), expected)) == 0


@each_estimator(lambda model: "max_iter" in vars(model))
def test_a_fit_that_is_cut_short_says_so(model):
    X, y, queries = problem(model)
    with warnings.catch_warnings(action="ignore"):
        finished = answers(model.fit(X, y), queries)
    with warnings.catch_warnings(record=True, action="always") as caught:
        got = answers(model.set_params(max_iter=1).fit(X, y), queries)
    if not any(w.category is ConvergenceWarning and "max_iter" in str(w.message) for w in caught):
        assert_close(got, finished)


@pytest.fixture
def interrupt(alarm):
    """interrupt(work) repeats work until Ctrl-C, and returns the longest wait for a signal to be heard."""

    def run(work):
        times = [(time.perf_counter(), time.process_time())]

        def tick(*_):
            times.append((time.perf_counter(), time.process_time()))
            if times[-1][0] - times[0][0] > RUN_SECONDS:
                raise KeyboardInterrupt
            alarm(0.01)

        signal.signal(signal.SIGALRM, tick)
        try:
            tick()
            while time.perf_counter() - times[0][0] < 100 * RUN_SECONDS:
                work()
            pytest.fail("KeyboardInterrupt was swallowed")
        except KeyboardInterrupt:
            times.append((time.perf_counter(), time.process_time()))
        return np.diff(times, axis=0).min(axis=1).max()  # time spent waiting for a core does not count

    return run


@pytest.mark.filterwarnings("ignore")
@each_estimator()
def test_ctrl_c_is_answered_and_leaves_a_whole_model(model, interrupt):
    X, y, queries = problem(model)
    expected = answers(model.fit(X, y), queries)
    rng = np.random.default_rng(0)
    n_rows = 2000 if type(model).__name__ in QUADRATIC else 60_000
    large_X, large_y = 30 * rng.random((n_rows, 24)), rng.choice(y, n_rows)

    assert interrupt(lambda: answers(model.fit(large_X, large_y), large_X[:1500])) < ANSWER_SECONDS
    if model.n_features_in_ == X.shape[1]:
        assert_same(answers(model, queries), expected)
    else:  # a fit had finished
        n_answers = 2 if takes_queries(model) else n_rows
        assert all(len(value) == n_answers for value in answers(model, large_X[:2]).values())
