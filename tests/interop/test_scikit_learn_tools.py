"""Every exported estimator inside the scikit-learn tools that its kind is used with."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib.externals.loky import get_reusable_executor
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from promises.catalog import PACKAGE_OF, answers, assert_same, build, problem, takes_queries, takes_weights
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_clusterer, is_outlier_detector, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.inspection import DecisionBoundaryDisplay, partial_dependence
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NAMES = list("pqrs")


def quick(kind):
    """The answers are compared with the same model's, so a loose fit will do."""
    model = build(kind)
    return model.set_params(tol=1e-2) if "tol" in model.get_params() else model


def each(condition):
    kinds = [kind for kind in PACKAGE_OF if condition(build(kind))]
    return pytest.mark.parametrize("kind", kinds, ids=[kind.__name__ for kind in kinds])


def frames(model, library=pd):
    X, y, queries = problem(model, 60, len(NAMES))
    y = y + 4 if is_regressor(model) else y  # positive, for the log-link models
    X, queries = (library.DataFrame(dict(zip(NAMES, rows.T, strict=True))) for rows in (X, queries))
    return X, y, queries


def is_supervised(model):
    return is_classifier(model) or is_regressor(model)


def gives_a_graph(model):
    """A sparse result, which no frame holds."""
    return "NeighborsTransformer" in type(model).__name__


@each(takes_queries)
def test_last_step_of_a_pipeline_with_named_columns(kind):
    model = quick(kind)
    X, y, queries = frames(model)
    columns = ColumnTransformer(
        [("scaled", MinMaxScaler((0, 9), clip=True), ["q", "p"])], remainder="passthrough"
    )
    pipeline = Pipeline([("columns", columns.set_output(transform="pandas")), ("model", model)]).fit(X, y)
    assert list(model.feature_names_in_) == ["scaled__q", "scaled__p", "remainder__r", "remainder__s"]
    alone = clone(model).fit(columns.transform(X), y)
    assert_same(answers(model, columns.transform(queries)), answers(alone, columns.transform(queries)))
    if hasattr(model, "predict"):
        assert_array_equal(pipeline.predict(queries), alone.predict(columns.transform(queries)))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
@each(lambda model: hasattr(model, "transform") and not gives_a_graph(model))
def test_set_output_in_a_column_transformer(kind, library):
    model = quick(kind)
    X, y, queries = frames(model, library)
    columns = ColumnTransformer([("own", model, NAMES[:3])], remainder="passthrough")
    got = columns.set_output(transform=library.__name__).fit_transform(X, y)
    expected = clone(model).set_output(transform="default").fit_transform(X[NAMES[:3]], y)
    assert type(got) is library.DataFrame
    assert list(got.columns) == list(columns.get_feature_names_out())
    assert_array_equal(got.to_numpy()[:, :-1], expected)
    assert list(columns.transform(queries).columns) == list(got.columns)


@each(lambda model: not gives_a_graph(model))
def test_frames_as_the_global_output_change_no_answer(kind):
    """An estimator that uses a transformer inside must not trip over the frames that it then gets."""
    X, y, queries = frames(model := quick(kind))
    expected = answers(clone(model).fit(X, y), queries)
    with config_context(transform_output="pandas"):
        assert_same(answers(model.fit(X, y), queries), expected)


@pytest.fixture
def workers():
    yield 2
    get_reusable_executor(reuse=True).shutdown()


def test_grid_search_in_worker_processes(workers):
    """One search over all of them, since starting the workers is what takes time."""
    for condition in (is_regressor, lambda model: not is_regressor(model)):
        models = [model for model in map(quick, PACKAGE_OF) if hasattr(model, "score") and condition(model)]
        X, y, _ = frames(models[0])
        split = np.arange(45), np.arange(45, 60)
        options = {"cv": [split], "n_jobs": workers, "error_score": "raise", "refit": False}
        search = GridSearchCV(Pipeline([("model", models[0])]), {"model": models}, **options).fit(X, y)
        expected = [model.fit(X[:45], y[:45]).score(X[45:], y[45:]) for model in models]
        assert_allclose(search.cv_results_["mean_test_score"], expected, rtol=1e-6)


@each(is_classifier)
def test_calibration(kind):
    X, y, queries = frames(model := quick(kind))
    calibrated = CalibratedClassifierCV(model, cv=2, ensemble=False).fit(X, np.array(["a", "b", "c"])[y])
    assert_allclose(calibrated.predict_proba(queries).sum(axis=1), 1)
    inner = calibrated.calibrated_classifiers_[0].estimator
    assert_array_equal(inner.predict(queries), calibrated.classes_[model.fit(X, y).predict(queries)])


@each(takes_weights)
def test_weights_are_routed(kind):
    X, y, queries = frames(model := quick(kind))
    weights = 1 + np.arange(len(y)) % 4
    expected = answers(clone(model).fit(X, y, sample_weight=weights), queries)
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight="counts")
        pipeline = clone(Pipeline([("same", FunctionTransformer()), ("model", model)]))
        assert_same(answers(pipeline.fit(X, y, counts=weights)[-1], queries), expected)


@each(lambda model: takes_weights(model) and is_supervised(model))
def test_weights_reach_fit_and_score_in_a_search(kind):
    X, y, _ = frames(model := quick(kind))
    weights, (train, test) = 1 + np.arange(len(y)) % 4, next(KFold(4).split(X))
    expected = clone(model).fit(X.iloc[train], y[train], sample_weight=weights[train])
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(model, {}, cv=[(train, test)], refit=False).fit(X, y, sample_weight=weights)
    assert_allclose(search.best_score_, expected.score(X.iloc[test], y[test], sample_weight=weights[test]))


@pytest.fixture(scope="module")
def ax():
    return Figure().subplots()


@each(
    lambda model: (
        hasattr(model, "predict")
        and (is_supervised(model) or is_clusterer(model) or is_outlier_detector(model))
    )
)
def test_decision_boundary_display(kind, ax):
    X, y, _ = frames(model := quick(kind))
    X = X[["p", "q"]]
    options = {"grid_resolution": 5, "eps": 0, "ax": ax, "response_method": "predict"}
    display = DecisionBoundaryDisplay.from_estimator(model.fit(X, y), X, **options)
    grid = pd.DataFrame({"p": display.xx0.ravel(), "q": display.xx1.ravel()})
    assert_array_equal(display.response.ravel(), model.predict(grid))
    if is_classifier(model):
        shown = DecisionBoundaryDisplay.from_estimator(model, X, **options | {"response_method": "auto"})
        assert shown.response.shape == (5, 5, 3)


@each(is_supervised)
def test_partial_dependence(kind):
    X, y, _ = frames(model := quick(kind))
    found = partial_dependence(model.fit(X, y), X, ["q"], custom_values={"q": [3.0, 8.0]})
    method = next(
        getattr(model, name)
        for name in ("predict_proba", "decision_function", "predict")
        if hasattr(model, name)
    )
    expected = np.column_stack(
        [np.atleast_1d(method(X.assign(q=value)).mean(axis=0)) for value in (3.0, 8.0)]
    )
    assert_allclose(found["average"], expected)
