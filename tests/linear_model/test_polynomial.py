"""PolynomialRegression, and the certified and published results for least squares."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles.least_squares import exact_powers, exact_solution

from fastml.linear_model import LinearRegression, PolynomialRegression, Ridge

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]
BISHOP = {
    0: [0.19],
    1: [0.82, -1.27],
    3: [0.31, 7.99, -25.43, 17.37],
    9: [
        0.35,
        232.37,
        -5321.83,
        48568.31,
        -231639.30,
        640042.26,
        -1061800.52,
        1042400.18,
        -557682.99,
        125201.43,
    ],
}


def terms(model):
    return np.r_[model.intercept_, model.coef_]


@pytest.mark.kernel
@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(name, data_dir):
    case = json.loads((data_dir / "nist_strd_linear.json").read_text())[name]
    X, y, first = np.reshape(case["X"], (len(case["y"]), -1)), case["y"], 0 if case["intercept"] else 1
    columns = X if name == "Longley" else X ** np.arange(1.0, case["degree"] + 1)
    model = LinearRegression(fit_intercept=case["intercept"]).fit(columns, y)
    tolerance = 1e-7 if name == "Filip" else 1e-10  # Filip's powers lose the rest when they are rounded
    assert_allclose(terms(model)[first:], case["coef"], rtol=tolerance)
    errors = np.r_[model.intercept_stderr_, model.coef_stderr_][first:]
    assert_allclose(errors, case["coef_sd"], rtol=10 * tolerance, atol=1e-16 * max(y))
    assert_allclose(model.residual_std_, case["residual_sd"], rtol=tolerance, atol=1e-16 * max(y))
    if case["intercept"] and name != "Longley":
        assert_allclose(terms(PolynomialRegression(case["degree"]).fit(X, y)), case["coef"], rtol=1e-11)


@pytest.mark.parametrize("degree", BISHOP)
def test_bishops_table(degree, data_dir):
    data = np.load(data_dir / "prml_curvefitting.npz")
    model = PolynomialRegression(degree).fit(data["X"], data["y"])
    assert_allclose(terms(model), BISHOP[degree], rtol=1e-5, atol=0.005)
    model.fit(np.arange(10)[:, None] / 9, data["y"])
    assert_allclose(terms(model), BISHOP[degree], rtol=2e-6, atol=0.005)


@pytest.mark.parametrize("penalize_intercept", [True, False])
@pytest.mark.parametrize("log_alpha", [-18, 0])
@pytest.mark.parametrize(("origin", "degree"), [(0, 0), (0, 9), (3, 5), (1990, 4), (1.7e9, 3)])
def test_weight_decay_against_rational_arithmetic(origin, degree, log_alpha, penalize_intercept):
    x, alpha = origin + np.arange(10) / 9, np.exp(log_alpha)
    y = np.sin(2 * np.pi * np.arange(10) / 9) + np.random.default_rng(0).normal(0, 0.3, 10)
    design = exact_powers(x, degree)
    exact = exact_solution(design, y, [alpha * penalize_intercept] + [alpha] * degree)
    model = PolynomialRegression(degree, alpha=alpha, penalize_intercept=penalize_intercept).fit(
        x[:, None], y
    )
    assert_allclose(model.predict(x[:, None]), (design @ exact).astype(float), atol=1e-8)
    if origin < 10:
        assert_allclose(terms(model), exact.astype(float), rtol=1e-7)


def test_timestamps_over_many_chunks():
    t = np.random.default_rng(0).integers(0, 2**20, (300_000, 1)) / 2**10
    y = np.polyval([1e-12, 0, -1e-6, 1e-3, 0.1, 4], t[:, 0])
    assert_allclose(PolynomialRegression(5).fit(t + 1.7e9, y).predict(t[:99] + 1.7e9), y[:99], rtol=1e-11)


@pytest.mark.parametrize("alpha", [0, 0.5])
def test_several_columns_and_targets(alpha):
    rng = np.random.default_rng(0)
    X, Y, weights = (
        rng.normal([1, -2, 0], [1, 3, 0.2], (80, 3)),
        rng.normal(size=(80, 2)),
        rng.integers(0, 3, 80),
    )
    model = PolynomialRegression(3, alpha=alpha).fit(X, Y, weights)
    assert len({tuple(term) for term in model.powers_ if 1 <= term.sum() <= 3}) == 19
    columns = np.prod(X[:, None] ** model.powers_, axis=2)
    expected = Ridge(alpha).fit(columns, Y, weights)
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    assert_allclose(model.predict(X), expected.predict(columns), atol=1e-9)


def test_more_terms_than_points_interpolates():
    x, y = np.arange(4.0)[:, None], [1, 3, -2, 0]
    assert_allclose(PolynomialRegression(9).fit(x, y).predict(x), y, atol=1e-12)
