"""The kernel behind every linear prediction."""

import numpy as np
import pytest
import scipy.sparse as sp

from fastml._moments.products import linear_scores

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("k", [1, 2, 3, 4, 7, 10, 26, 59])
@pytest.mark.parametrize(("n", "d"), [(1, 1), (5, 3), (199, 8), (9000, 13), (60, 301)])
def test_scores_and_winners(n, d, k):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d)).astype(np.float32)
    coef, intercept = rng.normal(size=(k, d)), rng.normal(size=k)
    for family in ([X.astype(float), X, np.asfortranarray(X), X.repeat(2, 1)[:, ::2]], [sp.csr_array(X)]):
        scores = linear_scores(family[0], coef, intercept)
        np.testing.assert_allclose(scores, X @ coef.T + intercept, atol=1e-12)
        for same in family:
            np.testing.assert_array_equal(linear_scores(same, coef, intercept), scores)
            np.testing.assert_array_equal(linear_scores(same[-1:], coef, intercept), scores[-1:])
            winners = linear_scores(same, coef, intercept, choose=True)
            np.testing.assert_array_equal(winners, scores.argmax(axis=1) if k > 1 else scores[:, 0] > 0)


def test_ties_go_to_the_first():
    assert linear_scores(np.ones((1, 2)), np.eye(2)[[0] * 11], [0] + [1] * 10, choose=True) == [1]


@pytest.mark.parametrize("k", [1, 9])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(("value", "complaint"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_value_under_a_zero_coefficient_is_refused(value, complaint, form, k):
    for row in (0, 250, 499):
        X = np.ones((500, 5))
        X[row, 4] = value
        with pytest.raises(ValueError, match=complaint):
            linear_scores(form(X), np.zeros((k, 5)), choose=True)


def test_values_outside_a_view_are_not_read():
    X = np.ones((500, 6))
    X[:, 5] = np.nan
    assert (linear_scores(X[:, :5], np.ones(5)) == 5).all()
