import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracles import bayes as oracle
from scipy.special import log_softmax, softmax

from fastml.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB

DISCRETE = {
    MultinomialNB: oracle.multinomial,
    ComplementNB: oracle.complement,
    BernoulliNB: oracle.bernoulli,
    CategoricalNB: oracle.categorical,
}


def counts(n, d, k=3):
    rng = np.random.default_rng(0)
    y = np.arange(n) % k
    return rng.poisson(rng.uniform(0, 1.5, (k, d))[y]), y, rng.uniform(0.5, 2, n)


def unsorted(X):
    X = sp.csr_array(X[:, ::-1])
    return sp.csr_array((X.data, X.shape[1] - 1 - X.indices, X.indptr), X.shape)


@pytest.mark.kernel
@pytest.mark.parametrize("kind", DISCRETE)
@pytest.mark.parametrize(
    ("n", "d", "k"), [(7, 1, 2), (97, 3, 5), (200, 37, 9), (70, 1025, 33), (9000, 11, 3)]
)
def test_discrete_models_follow_their_definitions(kind, n, d, k):
    X, y, weights = counts(n, d, k)
    queries = X[:103] + (np.arange(d) == 0) * 3
    expected = DISCRETE[kind](X, y, weights, queries, 0.5)
    forms = [lambda a, dtype=dtype: a.astype(dtype) for dtype in ("f8", "f4", "i8", "i4", "u1")]
    for form in forms + ([] if kind is CategoricalNB else [sp.csr_array, unsorted]):
        model = kind(alpha=0.5).fit(form(X), y, weights)
        assert_allclose(model.predict_joint_log_proba(form(queries)), expected, rtol=1e-11, atol=1e-12)
    assert_allclose(model.predict_proba(queries), softmax(expected, axis=1), atol=1e-9)
    assert_allclose(model.predict_log_proba(queries), log_softmax(expected, axis=1), atol=1e-9)


@pytest.mark.kernel
def test_threshold_applies_to_the_sum_of_repeated_entries():
    X, y, weights = counts(50, 9)
    whole = sp.csr_array(X)
    halves = sp.csr_array((whole.data.repeat(2) / 2, whole.indices.repeat(2), 2 * whole.indptr), X.shape)
    model = BernoulliNB(binarize=1).fit(halves, y, weights)
    assert_allclose(model.predict_joint_log_proba(halves), oracle.bernoulli(X, y, weights, X, 1, threshold=1))


@pytest.mark.kernel
@pytest.mark.parametrize("kind", [MultinomialNB, CategoricalNB, lambda: BernoulliNB(binarize=None)])
@pytest.mark.parametrize(("value", "cause"), [(-1, "Negative"), (np.nan, "NaN"), (np.inf, "infinity")])
def test_bad_value_is_noticed_in_any_position(kind, value, cause):
    for at in range(21):
        X = np.ones((7, 3))
        X.flat[at] = value
        with pytest.raises(ValueError, match=cause):
            kind().fit(X, np.arange(7) % 2)


def test_integers_beyond_32_bits_are_counted():
    assert_array_equal(MultinomialNB().fit(np.array([[2**40, 1]]), [0]).feature_count_, [[2**40, 1]])


@pytest.mark.parametrize("kind", [*DISCRETE, GaussianNB])
def test_batches_equal_one_fit(kind):
    X, y, weights = counts(90, 6)
    X[-1, 0], y = 11, np.array(["a", "b", "c"])[np.sort(y)]
    model = kind()
    for rows in np.array_split(np.arange(90), 5):
        model.partial_fit(X[rows], y[rows], ["c", "a", "b"], weights[rows])
        assert set(model.predict(X)) <= set(y[: rows[-1] + 1]) or kind is ComplementNB
    expected = kind().fit(X, y, weights).predict_joint_log_proba(X)
    with pytest.raises(ValueError, match="'d'"):
        model.partial_fit(X[:1], ["d"])
    assert_allclose(model.predict_joint_log_proba(X), expected, rtol=1e-12)


@pytest.mark.parametrize("kind", [MultinomialNB, BernoulliNB, CategoricalNB])
def test_no_smoothing_gives_probabilities(kind):
    model = kind(alpha=0).fit([[1, 0], [1, 1]], [0, 1])
    probabilities = model.predict_proba([[1, 0], [1, 1], [0, 0]])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_allclose(probabilities[1], [0, 1], atol=1e-300)


def test_alpha_for_each_feature():
    X, y, _ = counts(30, 4)
    alpha = np.array([0.1, 1, 2, 3])
    for kind in (MultinomialNB, BernoulliNB):
        joint = kind(alpha=alpha).fit(X, y).predict_joint_log_proba(X)
        assert_allclose(joint, DISCRETE[kind](X, y, 1, X, alpha))


def gaussian_rows():
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    return rng.normal(4 * y[:, None], 1 + y[:, None] / 4, (300, 3)), y


def test_gaussian_follows_its_definition():
    (X, y), priors = gaussian_rows(), [0.2, 0.5, 0.3]
    covariances = (oracle.class_covariances(X, y) + 0.01 * X.var(axis=0).max()) * np.eye(3)
    model = GaussianNB(priors=priors, var_smoothing=0.01).fit(X, y)
    assert_allclose(model.predict_joint_log_proba(X), oracle.gaussian(X, y, X, covariances, priors))


def test_a_timestamp_does_not_drown_the_other_columns():
    X, y = gaussian_rows()
    X = np.column_stack([X, 1.7e9 + 1e7 * np.random.default_rng(1).random(300)])
    assert GaussianNB().fit(X, y).score(X, y) > 0.98


def test_constant_columns_leave_the_priors():
    for smoothing in (0, 1e-9):
        model = GaussianNB(var_smoothing=smoothing).fit(np.ones((4, 2)), [0, 1, 1, 1])
        assert_allclose(model.predict_proba([[1.0, 1.0]]), [[0.25, 0.75]])
