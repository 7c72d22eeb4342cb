import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier, DummyRegressor

from fastml import stats
from fastml.model_selection import bias_variance_decomposition
from fastml.tree import DecisionTreeRegressor

SAMPLE = np.random.default_rng(0).normal(3, 2, 40)


def test_jackknife_is_exact_for_the_mean_and_the_variance():
    assert stats.jackknife(np.mean, SAMPLE).standard_error == pytest.approx(SAMPLE.std(ddof=1) / 40**0.5)
    error = stats.jackknife(np.var, SAMPLE)
    assert error.reference - error.bias == pytest.approx(SAMPLE.var(ddof=1))


def test_bootstrap_approaches_its_exact_values():
    options = {"n_resamples": 20_000, "random_state": 0}
    assert stats.bootstrap(np.mean, SAMPLE, **options).variance == pytest.approx(SAMPLE.var() / 40, rel=0.03)
    assert stats.bootstrap(np.var, SAMPLE, **options).bias == pytest.approx(-SAMPLE.var() / 40, rel=0.15)


def test_rows_are_drawn_together_however_they_are_held():
    options, frame = {"n_resamples": 30, "random_state": 0}, pd.DataFrame({"a": SAMPLE, "b": 2 * SAMPLE})
    expected = stats.bootstrap(np.mean, SAMPLE, **options).replicates
    paired = stats.bootstrap(lambda rows, x: [(rows.b - x).mean(), x.mean()], frame, list(SAMPLE), **options)
    assert_allclose(paired.replicates, np.column_stack([expected, expected]))
    with pytest.raises(ValueError, match="inconsistent"):
        stats.bootstrap(np.dot, SAMPLE, SAMPLE[1:])


def test_simulation_finds_the_bias_of_the_likeliest_variance():
    error = stats.simulate(np.var, lambda rng: rng.normal(size=4), 1, n_resamples=5000, random_state=0)
    assert_allclose(
        [error.bias, error.variance, error.mean_squared_error], [-1 / 4, 6 / 16, 7 / 16], rtol=0.1
    )


def test_decomposition_of_the_sample_mean():
    X = np.zeros((40, 1))
    parts = bias_variance_decomposition(
        DummyRegressor(), X, SAMPLE, X[:2], [0, 1], n_rounds=400, random_state=0
    )
    assert parts.bias == pytest.approx(np.mean((SAMPLE.mean() - [0, 1]) ** 2), rel=0.03)
    assert parts.variance == pytest.approx(SAMPLE.var() / 40, rel=0.2)
    assert parts.loss == parts.bias + parts.variance


def test_decomposition_of_random_guesses():
    X, y = np.zeros((40, 1)), np.array(["a"] * 30 + ["b"] * 10)
    guesser = DummyClassifier(strategy="stratified")
    parts = bias_variance_decomposition(guesser, X, y, X, y, n_rounds=100, random_state=0)
    assert_allclose(parts, [3 / 8, 1 / 4, 1 / 4], atol=0.03)
    assert parts == bias_variance_decomposition(guesser, X, y, X, y, n_rounds=100, random_state=0)


def test_depth_trades_bias_for_variance():
    X = np.linspace(0, 1, 80)[:, None]
    truth = np.sin(6 * X[:, 0])
    y = truth + np.random.default_rng(0).normal(0, 0.4, 80)
    stump, deep = (
        bias_variance_decomposition(
            DecisionTreeRegressor(max_depth=depth), X, y, X, truth, n_rounds=30, random_state=0
        )
        for depth in (1, 5)
    )
    assert stump.bias > deep.bias
    assert stump.variance < deep.variance


def test_labelled_results_are_matched_by_label():
    votes = pd.Series(["a"] * 51 + ["b"] * 49)
    found = stats.bootstrap(
        lambda each: each.value_counts(normalize=True), votes, n_resamples=50, random_state=0
    )
    expected = stats.bootstrap(lambda each: (each == "a").mean(), votes, n_resamples=50, random_state=0)
    assert_allclose(found.replicates[:, 0], expected.replicates)


def test_a_statistic_of_changing_shape_is_refused():
    with pytest.raises(ValueError, match="same shape"):
        stats.bootstrap(np.unique, np.arange(20), random_state=0)
