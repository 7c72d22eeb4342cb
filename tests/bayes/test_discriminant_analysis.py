import numpy as np
import pytest
import sklearn.discriminant_analysis as theirs
from numpy.testing import assert_allclose
from oracles import bayes as oracle
from scipy.special import log_softmax
from sklearn.covariance import OAS

from fastml.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from fastml.discriminant_analysis import QuadraticDiscriminantAnalysis as QDA


def problem(n=200, d=5, k=4):
    rng, y = np.random.default_rng(0), np.arange(n) % (k + 1) % k
    rows = rng.normal(size=(n, d)) * (1 + y[:, None] / 3) + rng.normal(size=(k, d))[y]
    return rows @ rng.normal(size=(d, d)), y


def shrunk(C, amount):
    return (1 - amount) * C + amount * np.trace(C) / len(C) * np.eye(len(C))


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("solver", ["svd", "lsqr", "eigen"])
@pytest.mark.parametrize("amount", [0, 0.3])
def test_probabilities_follow_the_definitions(k, solver, amount):
    (X, y), priors = problem(k=k), np.arange(1, k + 1) / (k * (k + 1) / 2)
    each = [shrunk(C, amount) for C in oracle.class_covariances(X, y)]
    pooled = np.average(each, axis=0, weights=np.bincount(y) if solver == "svd" else priors)
    regularised = [0.9 * C + 0.1 * np.eye(5) for C in each]
    for model, covariances in ((LDA(solver), [pooled] * k), (QDA(reg_param=0.1), regularised)):
        model.set_params(shrinkage=amount, priors=priors).fit(X, y)
        expected = log_softmax(oracle.gaussian(X, y, X, covariances, priors), axis=1)
        assert_allclose(model.predict_log_proba(X), expected, atol=1e-8)
        assert_allclose(model.predict_proba(X), np.exp(expected), atol=1e-8)


@pytest.mark.parametrize("options", [{"shrinkage": "auto"}, {"covariance_estimator": OAS()}])
def test_estimated_shrinkage_is_scikit_learns(options):
    X, y = problem(60)
    for kind in (LDA, QDA):
        ours, reference = (
            each(solver="eigen", store_covariance=True, **options).fit(X, y)
            for each in (kind, getattr(theirs, kind.__name__))
        )
        assert_allclose(ours.covariance_, reference.covariance_)
        assert_allclose(ours.predict_proba(X), reference.predict_proba(X), atol=1e-9)
    assert_allclose(ours.scalings_, reference.scalings_)
    assert_allclose(ours.decision_function(X), reference.decision_function(X))


@pytest.mark.parametrize(("n", "d"), [(200, 5), (30, 80)])
def test_projection_and_scores_are_scikit_learns(n, d):
    X, y = problem(n, d)
    X = np.column_stack([X, X[:, 0] - X[:, 1], np.ones(n)])
    ours, reference = LDA().fit(X, y), theirs.LinearDiscriminantAnalysis().fit(X, y)
    assert_allclose(abs(ours.transform(X)), abs(reference.transform(X)), atol=1e-6)
    assert_allclose(ours.explained_variance_ratio_, reference.explained_variance_ratio_)
    assert_allclose(ours.decision_function(X + 1), reference.decision_function(X + 1), atol=1e-6)


@pytest.mark.parametrize(
    "model", [LDA(), LDA("lsqr"), LDA("eigen", "auto"), QDA(), QDA(shrinkage="auto")], ids=repr
)
def test_each_column_may_have_its_own_origin_and_unit(model):
    X, y = problem()
    expected = model.fit(X, y).predict_proba(X)
    raw = X * [1e-9, 1, 1e12, 1e-3, 1] + [0, 1.7e9, 0, 5, 0]
    assert_allclose(model.fit(raw, y).predict_proba(raw), expected, atol=1e-5)


@pytest.mark.parametrize(("n", "d"), [(200, 5), (30, 80)])
def test_column_that_varies_only_between_classes_decides(n, d):
    X, y = problem(n, d)
    noise = np.random.default_rng(1).normal(size=X.shape)
    model = LDA().fit(np.column_stack([noise, 0.1 * y, np.full(n, 0.1)]), y)
    assert model.score(np.column_stack([noise[::-1], 0.1 * y, np.full(n, 7)]), y) == 1


def test_singular_class_is_named():
    X, y = problem()
    X[y == 2, 3] = X[y == 2, 0] - 5 * X[y == 2, 1]
    with pytest.raises(np.linalg.LinAlgError, match="class 2, column 3"):
        QDA().fit(X, y)
    assert QDA(reg_param=1e-3).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("kind", [LDA, QDA])
@pytest.mark.parametrize("priors", [[0, 1], [1, 0], [0.5, 0, 0.5]])
def test_class_with_prior_zero_is_never_predicted(kind, priors):
    X, y = problem(k=len(priors))
    model = kind(priors=priors).fit(X, y)
    assert not model.predict_proba(X)[:, priors.index(0)].any()
    assert priors.index(0) not in model.predict(X)
