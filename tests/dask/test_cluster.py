"""Every fit on the cluster is compared with the same fit in this process."""

import gc
import io
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import Counter
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from promises.catalog import SANITIZED
from sklearn.base import clone
from sklearn.callback import FitCallback
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml._runtime import counters, threads

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
fd = fastml.dask

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore:Sending large graph",
    "ignore:Some rows were drawn",
)

WORKER_MEMORY = 0 if SANITIZED else 600e6  # 0 is no limit
CHUNKS = (1, 350, 0, 49, 500)
N = sum(CHUNKS)
OFFSET = np.array([1.7e9, 0, 0, 0])


@pytest.fixture(scope="module", autouse=True)
def client():
    """Two worker processes on loopback, which a nanny restarts if they die."""
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        mock.patch.dict(os.environ),  # a nanny sets the workers' thread counts in this process's environment
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=WORKER_MEMORY, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def lazy(values, chunks=CHUNKS):
    return da.from_array(values, (chunks, *values.shape[1:]))


def table(offset=OFFSET):
    """Sorted labels, so that blocks lack classes. One block has no weight."""
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(3, size=N))
    X = rng.normal(size=(N, 4)) + 1.5 * rng.normal(size=(3, 4))[labels]
    weights = rng.integers(4, size=N) * rng.uniform(0.5, 1, N)
    weights[351:400] = 0
    return (
        X + offset,
        np.array(["ant", "bee", "horse"])[labels],
        X @ [1, -2, 3, 0] + rng.normal(size=N),
        weights,
    )


def assert_same(model, expected, rtol=1e-9):
    names = {name for name in vars(expected) if name.endswith("_")}
    assert names == {name for name in vars(model) if name.endswith("_")}
    for name in names:
        got, wanted = np.asarray(getattr(model, name)), np.asarray(getattr(expected, name))
        assert (got.shape, got.dtype.kind) == (wanted.shape, wanted.dtype.kind), name
        if wanted.dtype.kind == "f":
            assert_allclose(got, wanted, rtol=rtol, atol=rtol, err_msg=name)
        else:
            assert_array_equal(got, wanted, err_msg=name)


def fit_both(model, *arguments, chunks=CHUNKS, **keywords):
    expected = clone(model).to_local().fit(*arguments, **keywords)
    model.fit(*(lazy(a, chunks) for a in arguments), **{k: lazy(v, chunks) for k, v in keywords.items()})
    return model, expected


def mixture(X, form):
    precisions = {"full": np.tile(np.eye(4), (3, 1, 1)), "tied": np.eye(4), "diag": np.ones((3, 4))}[form]
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": X[::300], "precisions_init": precisions}
    return fd.GaussianMixture(3, covariance_type=form, max_iter=4, **start)


MODELS = {
    "least squares": lambda X: fd.LinearRegression(),
    "non-negative": lambda X: fd.LinearRegression(positive=True),
    "ridge": lambda X: fd.Ridge(3.0),
    "logistic": lambda X: fd.LogisticRegression(class_weight="balanced"),
    "logistic, l1": lambda X: fd.LogisticRegression(l1_ratio=1, C=0.1),
    "naive Bayes": lambda X: fd.GaussianNB(),
    "k-means": lambda X: fd.KMeans(5, init=X[::180]),
    "full mixture": lambda X: mixture(X, "full"),
    "tied mixture": lambda X: mixture(X, "tied"),
    "diagonal mixture": lambda X: mixture(X, "diag"),
}


@pytest.mark.parametrize("name", MODELS)
def test_weighted_fit_far_from_the_origin_equals_one_machine(name):
    X, labels, y, weights = table()
    model = MODELS[name](X)
    target = labels if hasattr(model, "predict_log_proba") else y
    assert_same(*fit_both(model, X, target, sample_weight=weights), rtol=1e-6 if "mixture" in name else 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pca(dtype):
    X = table(0 if dtype == np.float32 else OFFSET)[0].astype(dtype)
    model, expected = fit_both(fd.PCA(0.9), X)
    assert_same(model, expected, 1e-6)
    assert model.components_.dtype == dtype
    assert_allclose(model.transform(lazy(X)).compute(), expected.transform(X), atol=1e-5)


def test_nearly_dependent_columns_get_further_passes():
    X, _, y, _ = table(0)
    X[:, 3] = X[:, 0] + 1e-7 * X[:, 3]
    assert_same(*fit_both(fd.LinearRegression(), X, np.column_stack([y, X[:, 1]])), rtol=1e-6)
    model, expected = fit_both(fd.PCA(), X)
    assert_allclose(model.singular_values_, expected.singular_values_, rtol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_regression_takes_the_same_samples_of_the_rows(n_classes):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(60_000, 30)) @ rng.normal(size=(30, 30)) / 5
    y = (X[:, :n_classes] + rng.gumbel(size=(len(X), n_classes))).argmax(axis=1)
    assert_same(*fit_both(fd.LogisticRegression(), X, y, chunks=(5, 3, 39_991, 20_001)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_empty_clusters_are_refilled_as_on_one_machine(metric):
    X = np.random.default_rng(2).integers(-1, 3, size=(N, 4)) * [1, np.pi, np.e, 2**0.5]
    X[7] = 0
    model, expected = fit_both(fd.KMeans(6, init=X[[0, 0, 0, 1, 1, 2]], metric=metric, tol=0), X)
    assert_same(model, expected)
    assert model.score(lazy(X)) == pytest.approx(expected.score(X))


def test_kmeans_iterations_keep_their_bounds_and_make_no_tasks(client):
    def work():
        totals = counters._listeners.pop() if counters._listeners else Counter()
        return totals["screened distances"] + totals["exact distances"]

    def n_tasks(dask_scheduler):
        return dask_scheduler.n_tasks

    X, tasks, distances = table(0)[0], [], []
    for n_iter in (1, 12):
        client.run(lambda: counters._listeners.append(Counter()))
        before = client.run_on_scheduler(n_tasks)
        model = fd.KMeans(8, init=X[:8], max_iter=n_iter, tol=0).fit(lazy(X))
        tasks.append(client.run_on_scheduler(n_tasks) - before)
        distances.append(sum(client.run(work).values()))
    assert model.n_iter_ == 12
    assert tasks[1] <= tasks[0] + len(CHUNKS)
    assert distances[0] < distances[1] < 0.7 * 13 * N * 8


def test_seeding_finds_a_small_far_cluster():
    X = np.random.default_rng(3).normal(size=(50_000, 2))
    X[31_000] += 1e4
    model = fd.KMeans(2, max_iter=1, random_state=0).fit(da.from_array(X, (20_000, 1)))
    assert sorted(np.bincount(model.labels_)) == [1, len(X) - 1]


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_mixture_starts_ignore_rows_without_weight(start):
    X, _, _, weights = table(0)
    X[weights == 0] = 1e6
    model = fd.GaussianMixture(2, init_params=start, max_iter=2, random_state=0)
    assert abs(model.fit(lazy(X), sample_weight=weights).means_).max() < 10
    assert model.bic(lazy(X), weights) == pytest.approx(model.bic(X, weights))


def test_tied_mixture_by_subtraction_and_warm_start():
    X = np.random.default_rng(5).normal(size=(N, 16)) + np.arange(N)[:, None] % 3
    expected = fastml.mixture.GaussianMixture(
        3, covariance_type="tied", max_iter=2, warm_start=True, random_state=0
    )
    model = fd.GaussianMixture(**expected.get_params()).fit(X)
    assert_same(model.fit(lazy(X)), expected.fit(X).fit(X))


def test_a_fit_leaves_nothing_on_the_workers(client):
    def n_blocks():
        return sum("fastml-block" in str(key) for keys in client.has_what().values() for key in keys)

    gc.collect()
    X, labels, _, _ = table()
    models = [MODELS[name](X).fit(lazy(X), labels) for name in ("k-means", "logistic", "tied mixture")]
    deadline = time.monotonic() + 10
    while n_blocks() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert n_blocks() == 0, models


def test_frames_with_names_text_labels_and_other_partitions():
    X, labels, _, weights = table()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=labels)
    parts = dd.from_pandas(frame, npartitions=4)
    parts, frame = parts[parts.label != "bee"], frame[frame.label != "bee"]
    rows, weights = frame[list("abcd")], weights[: len(frame)]
    expected = fastml.naive_bayes.GaussianNB().fit(rows, frame.label, weights)
    model = fd.GaussianNB().fit(
        parts[list("abcd")], parts.label.repartition(npartitions=3), da.from_array(weights, 77)
    )
    assert_same(model, expected)
    assert_array_equal(model.predict(parts[list("abcd")]).compute(), expected.predict(rows))
    assert model.score(parts[list("abcd")], parts.label) == expected.score(rows, frame.label)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(parts[list("dcba")])


def test_naive_bayes_in_batches():
    X, labels, _, _ = table()
    model = fd.GaussianNB().partial_fit(X[:100], labels[:100], np.unique(labels))
    model.partial_fit(da.from_array(X[100:], (300, 4)), labels[100:])
    assert_same(model, fastml.naive_bayes.GaussianNB().fit(X, labels))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "mahalanobis"])
def test_neighbours(metric):
    X = table(0)[0] if metric == "mahalanobis" else table()[0].round()  # with many ties
    model = fd.NearestNeighbors(n_neighbors=7, radius=1.0, metric=metric).fit(lazy(X))
    expected = fastml.neighbors.NearestNeighbors(**model.get_params()).fit(X)
    for queries, same in ((X[:20], X[:20]), (None, None), (da.from_array(X[:20], (15, 4)), X[:20])):
        (distances, indices), wanted = model.kneighbors(queries), expected.kneighbors(same)
        assert_array_equal(indices, wanted[1])
        assert_allclose(distances, wanted[0], atol=1e-12)
    graphs = [each.radius_neighbors_graph(sort_results=True) for each in (model, expected)]
    assert_array_equal(graphs[0].indptr, graphs[1].indptr)
    assert_array_equal(graphs[0].indices, graphs[1].indices)
    with pytest.raises(TypeError, match="on the cluster"):
        pickle.dumps(model)
    with pytest.raises(TypeError, match="ShardedIndex"):
        fastml.save(model, io.BytesIO())


@pytest.mark.parametrize("form", [np.asarray, lazy])
def test_forests_and_pairs_have_the_bits_of_one_machine(form):
    X, labels, y, weights = table()
    for model, target, method in (
        (fd.RandomForestClassifier(41, oob_score=True, random_state=0), labels, "predict_proba"),
        (fd.ExtraTreesRegressor(3, keep_targets=True, random_state=0), y, "predict_quantiles"),
        (fd.SVC(probability=True, random_state=0), labels, "predict_proba"),
    ):
        expected = clone(model).to_local().fit(X, target, weights)
        model.fit(form(X), form(target), form(weights))
        assert_array_equal(getattr(model, method)(form(X)), getattr(expected, method)(X))
        assert getattr(model, "oob_score_", None) == getattr(expected, "oob_score_", None)
    assert_same(model, expected, rtol=0)
    assert not hasattr(fd.SVC(), "predict_proba")
    with pytest.warns(ConvergenceWarning):
        fd.SVC(max_iter=2).fit(form(X), labels)


def test_any_model_predicts_block_by_block():
    X, labels, y, _ = table()
    model = fastml.tree.DecisionTreeClassifier(max_depth=3).fit(X, labels)
    result, expected = fd.predict(model, lazy(X), "predict_proba"), model.predict_proba(X)
    model.fit(X, y > 0)
    assert result.chunks == (tuple(filter(None, CHUNKS)), (3,))
    assert_array_equal(result.compute(), expected)


def test_a_fitted_model_is_an_ordinary_one(tmp_path):
    X, labels, _, _ = table()
    models = [fd.KMeans(2, max_iter=2).fit(lazy(X)), fd.RandomForestClassifier(2).fit(X, labels)]
    for model in models:
        fastml.save(model, tmp_path / "model")
        loaded = fastml.load(tmp_path / "model")
        assert type(loaded) is type(model.to_local())
        assert_array_equal(loaded.predict(X), model.predict(X))
    code = "import pickle, sys; sys.modules['dask'] = None; import fastml.dask; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(models), check=True)
    assert type(pickle.loads(pickle.dumps(fd.KMeans()))) is fd.KMeans


def test_bad_input_leaves_the_model_as_it_was():
    X, _, y, _ = table()
    model = fd.Ridge().fit(lazy(X), y)
    before, holed = vars(model).copy(), np.where(np.arange(N)[:, None] == 600, np.nan, X)[:, :3]
    for arguments, message in (
        ((lazy(holed), y), "NaN"),
        ((lazy(X), y[1:]), "inconsistent numbers"),
        ((lazy(X), None), "requires y"),
        ((lazy(X), y, np.zeros(N)), "Every weight"),
        ((lazy(X), y, -np.ones(N)), "Negative"),
        ((lazy(y), y), "2 dimensions"),
        ((lazy(X)[:0], y[:0]), "no rows"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
        assert vars(model).keys() == before.keys()
        assert model.coef_ is before["coef_"]


def test_a_block_runs_on_one_thread(client):
    from fastml.dask._shards import Shards

    def offer_threads():
        os.environ["FASTML_NUM_THREADS"] = "8"
        threads._usable_cores.cache_clear()
        return threads.thread_count()

    assert set(client.run(offer_threads).values()) == {8}
    assert set(Shards(fd.PCA(), lazy(table()[0])).map(lambda block: threads.thread_count())) == {1}


@pytest.mark.skipif(SANITIZED, reason="AddressSanitizer alone would fill a worker")
def test_data_larger_than_a_workers_memory():
    n_copies, block = 40, np.random.default_rng(4).normal(size=(32_000, 64))

    def make():
        return np.random.default_rng(4).normal(size=(32_000, 64))

    X = da.map_blocks(make, chunks=((len(block),) * n_copies, (64,)), meta=block[:0])
    assert X.nbytes > WORKER_MEMORY
    model = fd.KMeans(4, init=block[:4], max_iter=2).fit(X)
    expected = clone(model).fit(block)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-13)
    assert_array_equal(model.labels_, np.tile(expected.labels_, n_copies))


class Killer(FitCallback):
    """A callback that kills one of the workers after a fit's first step."""

    def __init__(self, client):
        self.pids = list(client.run(os.getpid).values())[:1]

    def setup(self, estimator, context):
        pass

    teardown = setup

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        if self.pids and context.parent is not None:
            os.kill(self.pids.pop(), signal.SIGKILL)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("name", ["k-means", "logistic", "forest"])
def test_a_worker_killed_in_mid_fit_changes_nothing(client, name):
    X, labels, _, weights = table()
    client.wait_for_workers(2)
    if name == "forest":
        model, rows, method = fd.RandomForestClassifier(200, random_state=0), X, "predict_proba"
    else:
        model, rows, method = MODELS[name](X), lazy(X), "transform" if name == "k-means" else "predict_proba"
    expected, killer = clone(model).fit(rows, labels, weights), Killer(client)
    model.set_callbacks(killer).fit(rows, labels, weights)
    assert not killer.pids
    assert_array_equal(getattr(model, method)(X), getattr(expected, method)(X))
