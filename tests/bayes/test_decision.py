import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator

from fastml.decision import MinimumRiskClassifier
from fastml.discriminant_analysis import LinearDiscriminantAnalysis

Y = np.arange(200) % 2
X = np.random.default_rng(0).normal(Y[:, None], 1, (200, 2))


def test_unequal_costs_move_the_threshold():
    fitted = LinearDiscriminantAnalysis().fit(X, Y)
    model = MinimumRiskClassifier(FrozenEstimator(fitted), loss=[[0, 1], [9, 0]]).fit(X[:5], Y[:5])
    p = fitted.predict_proba(X)[:, 1]
    assert_array_equal(model.predict(X), p > 0.1)
    assert_allclose(model.risk(X), np.column_stack([9 * p, 1 - p]))
    assert model.mean_loss(X, Y) == pytest.approx(np.mean(np.where(p > 0.1, 1 - Y, 9 * Y)))


@pytest.mark.parametrize(
    ("classes", "label", "shown"),
    [
        (np.uint8([0, 255]), None, -1),
        (["a", "b"], None, "reject"),
        ([0, 1], "ask", "ask"),
        (["a", "b"], 7, 7),
    ],
)
def test_doubtful_rows_are_rejected(classes, label, shown):
    y = np.array(classes)[Y]
    model = MinimumRiskClassifier(reject_cost=0.2, reject_label=label).fit(X, y)
    doubtful, plain = model.predict_proba(X).max(axis=1) < 0.8, model.estimator_.predict(X)
    assert 0 < doubtful.sum() < len(X)
    assert model.predict(X).tolist() == [
        shown if d else c for d, c in zip(doubtful, plain.tolist(), strict=True)
    ]
    assert model.score(X, y) == np.mean(~doubtful & (plain == y))
    assert model.mean_loss(X, y) == pytest.approx(np.mean(np.where(doubtful, 0.2, plain != y)))


def test_a_tie_is_decided_for_the_first_class():
    model = MinimumRiskClassifier(reject_cost=0.5).fit([[-1], [-2], [1], [2]], [0, 0, 1, 1])
    assert model.predict([[0]]) == 0


@pytest.mark.parametrize(
    "options", [{"loss": [[0, 1]]}, {"reject_cost": [1, np.nan]}, {"reject_label": 1, "reject_cost": 0.1}]
)
def test_bad_costs_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MinimumRiskClassifier(**options).fit(X, Y)
