"""Every class that converts, in both directions, and what each family must refuse."""

import pickle
from importlib import import_module

import numba
import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal
from promises.catalog import answers
from scipy.sparse import csr_array
from sklearn.base import clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

import fastml
from fastml import cluster, ensemble, neighbors, svm
from fastml.interop import from_sklearn, to_sklearn
from fastml.interop._convert import _FAMILY_OF

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The `probability` parameter:FutureWarning"
)
SMALL = {"random_state": 0, "n_estimators": 5, "n_clusters": 3, "n_components": 3, "radius": 6.0, "nu": 0.3}
CONVERTERS = {"fastml": to_sklearn, "sklearn": from_sklearn}
both_ways = pytest.mark.parametrize("library", CONVERTERS)


def build(library, name, **parameters):
    model = getattr(import_module(f"{library}.{_FAMILY_OF[name].package}"), name)()
    parameters = (
        {"alphas": [0.01, 0.1], "cv": 2} if name in ("LassoCV", "ElasticNetCV") else {}
    ) | parameters
    return model.set_params(**{key: SMALL[key] for key in SMALL.keys() & model.get_params()} | parameters)


def problem(model, n_classes=3, n_columns=4):
    rng = np.random.default_rng(0)
    labels = np.arange(130) % n_classes
    X = rng.normal(size=(130, n_columns)) + rng.normal(size=(n_classes, n_columns))[labels]
    y = np.exp(X[:, 0] / 3) + rng.random(130) if is_regressor(model) else np.array(list("abcd"))[labels]
    return X[:90], y[:90], X[90:]


def assert_same_answers(got, expected, queries, tolerance=1e-7):
    found = answers(got, queries)
    for name, value in answers(expected, queries).items():
        if value.dtype.kind == "f":
            assert_allclose(found[name], value, rtol=tolerance, atol=tolerance, err_msg=name)
        else:
            assert_array_equal(found[name], value, err_msg=name)


def check_conversion(model, X, y, queries, tolerance=1e-7):
    library = type(model).__module__.partition(".")[0]
    converted = CONVERTERS[library](model.fit(X, y))
    assert_same_answers(converted, model, queries, tolerance)
    return converted


@both_ways
@pytest.mark.parametrize("name", _FAMILY_OF)
def test_a_converted_model_is_the_same_model(name, library, tmp_path):
    model = build(library, name)
    X, y, queries = problem(model)
    X, queries = (pd.DataFrame(rows, columns=list("pqrs")) for rows in (X, queries))
    converted = check_conversion(model, X, y, queries)
    other = "sklearn" if library == "fastml" else "fastml"
    assert type(converted) is type(build(other, name))
    assert list(converted.feature_names_in_) == list("pqrs")
    assert_same_answers(CONVERTERS[other](pickle.loads(pickle.dumps(converted))), model, queries)
    if other == "fastml":
        fastml.save(converted, tmp_path / "model")
        assert_same_answers(fastml.load(tmp_path / "model"), model, queries)
    if hasattr(model, "get_feature_names_out"):
        assert_array_equal(converted.get_feature_names_out(), model.get_feature_names_out())
    if hasattr(model, "score"):
        assert_allclose(converted.score(X, y), model.score(X, y))
    arrays = [value for value in vars(model).values() if isinstance(value, np.ndarray)]
    assert not any(
        np.shares_memory(a, b) for a in arrays for b in vars(converted).values() if type(b) is np.ndarray
    )
    clone(converted).fit(X, y)


@both_ways
@pytest.mark.parametrize("name", _FAMILY_OF)
def test_float32_rows(name, library):
    model = build(library, name)
    X, y, queries = problem(model)
    check_conversion(model, X.astype(np.float32), y, queries.astype(np.float32), tolerance=1e-3)


@both_ways
@pytest.mark.parametrize("name", _FAMILY_OF)
def test_two_classes_and_sparse_rows(name, library):
    model = build(library, name)
    X, y, queries = problem(model, 2)
    if get_tags(model).input_tags.sparse:
        X, queries = csr_array(X * (X > -1)), csr_array(queries * (queries > -1))
        vars(model).update({"svd_solver": "covariance_eigh"} if name == "PCA" else {})
    if name == "PCA":  # scikit-learn's score_samples takes no sparse rows
        queries = queries.toarray()
    check_conversion(model, X, y, queries)


@both_ways
@pytest.mark.parametrize(
    "name", [name for name in _FAMILY_OF if hasattr(build("sklearn", name), "partial_fit")]
)
def test_a_stream_goes_on_after_conversion(name, library):
    model = build(library, name, **({"average": True} if "SGD" in name else {}))
    X, y, _ = problem(model)
    converted = CONVERTERS[library](model.fit(X, y)).partial_fit(X[:30], y[:30])
    state = next(key for key in ("coef_", "components_", "cluster_centers_") if hasattr(model, key))
    expected = getattr(model.partial_fit(X[:30], y[:30]), state)
    assert_allclose(getattr(converted, state), expected, atol=0.1 * abs(expected).max())


@both_ways
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", lambda A, B: (A @ B.T) * 0.5])
@pytest.mark.parametrize("name", ["SVC", "NuSVR"])
def test_kernels(name, kernel, sparse, library):
    model = build(library, name, kernel=kernel, gamma=0.1, coef0=0.5)
    X, y, queries = problem(model, 4)
    check_conversion(model, csr_array(X) if sparse else X, y, csr_array(queries) if sparse else queries)


@both_ways
def test_precomputed_kernel_and_no_support_vectors(library):
    X, y, queries = problem(svm.SVC())
    check_conversion(build(library, "SVC", kernel="precomputed"), X @ X.T, y, queries @ X.T)
    for form in (np.array, csr_array):
        check_conversion(build(library, "SVR", epsilon=50), form(X), X[:, 0], form(queries))


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities(n_classes, form):
    """LIBSVM stops coupling the pairs' probabilities at an error of about 0.005."""
    X, y, _ = problem(svm.SVC(), n_classes)
    X, queries = form(X), form(np.random.default_rng(1).normal(size=(500, 4)))
    ours = svm.SVC(probability=True, random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match="counts votes"):
        exported = to_sklearn(ours)
    assert_allclose(exported.predict_proba(queries), ours.predict_proba(queries), atol=0.005)
    theirs = sklearn.svm.SVC(probability=True, random_state=0).fit(X, y)
    imported = from_sklearn(theirs)
    assert_allclose(imported.predict_proba(queries), theirs.predict_proba(queries), atol=0.005)
    assert_array_equal(imported.predict(queries), theirs.predict(queries))
    assert_array_equal(imported.fit(X, y).predict(queries), ours.predict(queries))


def test_a_search_becomes_its_best_machine():
    X, y, queries = problem(svm.SVC())
    search = svm.SVCCV(Cs=[0.5, 2], gammas=2)
    converted = check_conversion(search, X, y, queries)
    assert (type(converted), converted.C, converted.gamma) == (sklearn.svm.SVC, search.C_, search.gamma_)


def test_extreme_units_and_float32_far_from_the_origin_are_refused():
    X, y, _ = problem(svm.SVC())
    for model in (cluster.KMeans(3), neighbors.KNeighborsClassifier()):
        with pytest.raises(ValueError, match="squares"):
            to_sklearn(model.fit(X * 1e-200, y))
    with pytest.raises(ValueError, match="float32"):
        to_sklearn(build("fastml", "PCA").fit(np.float32(X + 1e5)))


def test_a_kernel_of_two_rows_is_refused():
    model = svm.SVC().fit([[0], [1]], [0, 1]).set_params(kernel=numba.njit(lambda a, b: a[0] * b[0]))
    with pytest.raises(ValueError, match="njit"):
        to_sklearn(model)


def test_a_class_without_weight():
    X, y, queries = problem(svm.SVC())
    ours = svm.SVC().fit(X, y, y != "a")
    assert_same_answers(to_sklearn(ours), ours, queries)
    with pytest.raises(ValueError, match="no weight"):
        from_sklearn(sklearn.svm.SVC().fit(X, y, y != "a"))


@pytest.mark.parametrize(
    "parameters",
    [
        {"metric": "cosine", "algorithm": "kd_tree"},
        {"metric": "correlation"},
        {"metric": "haversine"},
        {"metric": "seuclidean"},
        {"metric": "mahalanobis"},
        {"metric": "nan_euclidean"},
        {"p": 3, "metric_params": {"w": np.array([1.0, 0, 2, 3])}},
        {"metric": "manhattan", "weights": "distance"},
    ],
    ids=str,
)
def test_metrics_and_several_outputs(parameters):
    model = neighbors.KNeighborsRegressor(**parameters)
    X, y, queries = problem(model, n_columns=2 if parameters.get("metric") == "haversine" else 4)
    X, queries = X / 4, queries / 4
    assert_same_answers(from_sklearn(check_conversion(model, X, np.c_[y, -y], queries)), model, queries)


@both_ways
@pytest.mark.parametrize("name", ["KNeighborsClassifier", "RandomForestClassifier", "RidgeClassifier"])
def test_several_labels(name, library):
    X, _, queries = problem(svm.SVC())
    check_conversion(build(library, name), X, (X[:, :3] > 0).astype(int), queries)


@both_ways
@pytest.mark.parametrize("n_columns", [4, 100])
def test_predictive_deviations(n_columns, library):
    model = build(library, "BayesianRidge")
    X, y, queries = problem(model, n_columns=n_columns)
    converted = check_conversion(model, X, y, queries)
    assert_allclose(converted.predict(queries, True)[1], model.predict(queries, True)[1], rtol=1e-6)


@both_ways
def test_whitening(library):
    model = build(library, "PCA", whiten=True)
    X, _, queries = problem(model)
    assert_allclose(CONVERTERS[library](model.fit(X)).transform(queries), model.transform(queries))
    with pytest.raises(ValueError, match="whiten"):
        CONVERTERS[library](model.fit(X * 1e-20))


@both_ways
def test_pipelines_convert_step_by_step(library):
    columns = ColumnTransformer(
        [("near", build(library, "KMeans"), ["p", "q"]), ("unused", build(library, "PCA"), [])],
        remainder=build(library, "PCA", n_components=1),
    )
    union = make_union(StandardScaler(), build(library, "PCA"))
    model = make_pipeline(columns, "passthrough", union, build(library, "SVC")).set_output(transform="pandas")
    X, y, queries = problem(model)
    X, queries = (pd.DataFrame(rows, columns=list("pqrs")) for rows in (X, queries))
    converted = CONVERTERS[library](model.fit(X, y))
    assert_same_answers(converted, model, queries)
    assert (b"fastml" in pickle.dumps(converted)) == (library == "sklearn")
    assert type(model[-1]).__module__.startswith(library)


@pytest.mark.parametrize(
    ("model", "offset", "weighted", "reason"),
    [
        (cluster.KMeans(3, metric="cosine"), 0, False, "cosine"),
        (cluster.KMeans(3), 1.7e9, False, "expands squares"),
        (neighbors.KNeighborsClassifier(), 0, True, "sample_weight"),
        (neighbors.KNeighborsClassifier(algorithm="brute"), 1.7e9, False, "sums of squares"),
        (svm.SVC(kernel="linear"), 1.7e9, False, "far from 0"),
    ],
)
def test_what_scikit_learn_cannot_hold_is_refused(model, offset, weighted, reason):
    X, y, _ = problem(model)
    model.fit(X + offset, y, sample_weight=1 + np.arange(len(y)) % 2 if weighted else None)
    with pytest.raises(ValueError, match=f"scikit-learn cannot hold this .*{reason}"):
        to_sklearn(model)


@pytest.mark.parametrize("model", [svm.SVC(), neighbors.KNeighborsClassifier()])
def test_a_far_origin_is_no_obstacle_where_differences_are_direct(model):
    X, y, queries = problem(model)
    check_conversion(model, X + 1.7e9, y, queries + 1.7e9)


def test_wrong_arguments():
    class Mine(svm.SVC):
        pass

    X, y, _ = problem(svm.SVC())
    for convert, model in [(to_sklearn, svm.SVC()), (from_sklearn, make_pipeline(sklearn.svm.SVC()))]:
        with pytest.raises(NotFittedError):
            convert(model)
    for model in (ensemble.RandomFernsClassifier(), sklearn.svm.SVC(), Mine(), None):
        with pytest.raises(TypeError, match=type(model).__name__):
            to_sklearn(model)
    with pytest.raises(TypeError, match="LocalOutlierFactor"):
        from_sklearn(sklearn.neighbors.LocalOutlierFactor())
    with pytest.raises(TypeError, match="SelectFromModel"):
        to_sklearn(make_pipeline(SelectFromModel(svm.LinearSVC()), svm.SVC()).fit(X, y))
