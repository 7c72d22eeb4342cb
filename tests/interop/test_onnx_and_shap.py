"""The tools that conversion is for give fastml's own predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier, is_regressor
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml import cluster, decomposition, ensemble, linear_model, neighbors, svm, tree
from fastml.interop import to_sklearn

TREES = [
    tree.DecisionTreeClassifier(random_state=0),
    tree.DecisionTreeRegressor(random_state=0),
    ensemble.RandomForestClassifier(7, random_state=0),
    ensemble.RandomForestRegressor(7, random_state=0),
    ensemble.ExtraTreesClassifier(7, random_state=0),
    ensemble.ExtraTreesRegressor(7, random_state=0),
]
OTHERS = [
    svm.SVC(),
    svm.NuSVC(kernel="poly"),
    svm.SVC(probability=True, random_state=0),
    svm.SVR(),
    svm.OneClassSVM(),
    svm.LinearSVC(),
    svm.LinearSVR(),
    cluster.KMeans(3, random_state=0),
    neighbors.KNeighborsClassifier(),
    neighbors.KNeighborsRegressor(),
    decomposition.PCA(2, whiten=True),
    linear_model.LinearRegression(),
    linear_model.Ridge(),
    linear_model.Lasso(0.01),
    linear_model.LogisticRegression(),
    linear_model.PoissonRegressor(),
    make_pipeline(StandardScaler(), decomposition.PCA(3), svm.SVC()),
]


def problem(model):
    """Trees get decimals, which often lie on a threshold. The rest get rows without ties."""
    X, y = load_iris(return_X_y=True)
    noise = np.random.default_rng(0).normal(0, 0.1, (2, *X.shape)) * (model not in TREES)
    return X + noise[0], (y + X[:, 0] * X[:, 1] / 9 if is_regressor(model) else y), X + noise[1]


@pytest.mark.filterwarnings("ignore:.*counts votes", "ignore:Attribute `prob[AB]_`:FutureWarning")
@pytest.mark.parametrize("model", TREES + OTHERS, ids=lambda model: type(model).__name__)
def test_onnx(model):
    skl2onnx, onnxruntime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    X, y, queries = problem(model)
    graph = skl2onnx.to_onnx(to_sklearn(model.fit(X, y)), X[:1].astype(np.float32))
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    outputs = session.run(None, {"X": queries.astype(np.float32)})
    if getattr(model, "probability", False):
        assert_allclose([list(row.values()) for row in outputs[1]], model.predict_proba(queries), atol=0.005)
    elif is_classifier(model):
        assert_array_equal(outputs[0], model.predict(queries))
        if hasattr(model, "predict_proba"):
            assert_allclose(
                [list(row.values()) for row in outputs[1]], model.predict_proba(queries), atol=1e-5
            )
    else:
        expected = model.predict(queries) if hasattr(model, "predict") else model.transform(queries)
        assert_allclose(outputs[0].reshape(expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("model", TREES, ids=lambda model: type(model).__name__)
def test_shap_values_add_up_to_the_prediction(model):
    shap = pytest.importorskip("shap")
    X, y, _ = problem(model)
    X[::9, 2] = np.nan
    explainer = shap.TreeExplainer(to_sklearn(model.fit(X, y)))
    expected = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, expected, atol=1e-9)
