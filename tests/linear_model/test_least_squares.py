"""LinearRegression and Ridge, on each of their solvers."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from oracles import least_squares as oracle
from sklearn.exceptions import ConvergenceWarning

from fastml._runtime.counters import counting
from fastml.linear_model import LinearRegression, Ridge, RidgeClassifier, RidgeCV

EPOCH = 1.7e9


def regression(n, d, density=1.0):
    rng = np.random.default_rng(n + d)
    X = rng.normal(1, 1, (n, d)) * (rng.random((n, d)) < density)
    return X, X @ rng.normal(size=(d, 2)) + rng.normal(3, 1, (n, 2)), rng.integers(0, 4, n) + 0.0


def model_for(alpha, **options):
    return Ridge(alpha, **options) if alpha else LinearRegression(**options)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 0.7])
@pytest.mark.parametrize(
    ("n", "d", "density"),
    [(40, 3, 1), (900, 20, 0.1), (6, 15, 1), (30, 90, 0.1), (1000, 400, 0.004), (400, 900, 0.002)],
)
def test_every_shape_reaches_the_shortest_minimiser(n, d, density, alpha, intercept):
    X, Y, weights = regression(n, d, density)
    coef, constant = oracle.ridge(X, Y, alpha, weights, intercept)
    for form in (np.asarray, sp.csr_array):
        model = model_for(alpha, fit_intercept=intercept, tol=1e-12).fit(form(X), Y, weights)
        error = (
            1e-8 * abs(coef).max()
        )  # the rows' products may lose 8 digits, and how many depends on the CPU
        assert_allclose(model.coef_, coef, atol=error)
        assert_allclose(model.intercept_, constant, atol=error * abs(X.mean(axis=0)).sum())


def test_timestamp_beside_a_flag():
    rng = np.random.default_rng(0)
    X = np.c_[EPOCH + rng.random(100) * 3e7, rng.integers(0, 2, 100)]
    y = 1e-7 * (X[:, 0] - EPOCH) + 5 * X[:, 1] + 0.1 * rng.normal(size=100)
    model = LinearRegression().fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], oracle.exact_ridge(X, y), rtol=1e-14)


@pytest.mark.parametrize("model", [Ridge(1.0), RidgeCV([1.0])])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_ridge_with_an_offset_column(model, form):
    X = np.random.default_rng(0).normal([EPOCH, 0], 1, (600, 2))
    y = 3 * (X[:, 0] - EPOCH) - 2 * X[:, 1]
    assert_allclose(model.fit(form(X), y).coef_, oracle.exact_ridge(X, y, 1.0)[1:], rtol=1e-13)


def test_iterative_solver_with_an_offset_column_of_large_units():
    X, Y, _ = regression(2000, 800, 0.005)
    X[:, 0] = EPOCH + 1e4 * Y[:, 1]
    model = Ridge(tol=1e-10).fit(sp.csr_array(X), Y[:, 0])
    assert model.solver_ == "sparse_cg"
    assert_allclose(model.coef_, Ridge().fit(X, Y[:, 0]).coef_, rtol=1e-5)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        Ridge(max_iter=2).fit(sp.csr_array(X), Y)


@pytest.mark.kernel
@pytest.mark.parametrize(("gap", "passes"), [(1, 1), (1e-4, 1), (1e-7, 2), (1e-11, 2)])
def test_nearly_dependent_columns(gap, passes):
    X, Y, _ = regression(400, 3)
    X[:, 2] = X[:, 0] - X[:, 1] + gap * X[:, 2]
    with counting() as work:
        model = LinearRegression().fit(X, Y[:, 0])
    assert_allclose([model.intercept_, *model.coef_], oracle.exact_ridge(X, Y[:, 0]), rtol=1e-8)
    assert work["moment rows"] >= passes * len(X)
    assert bool(work["refinement rows"]) == (gap < 1)


@pytest.mark.kernel
@pytest.mark.parametrize("n_targets", [1, 3, 6])
def test_iterative_solver_on_groups_of_targets(n_targets):
    rng = np.random.default_rng(0)
    X = sp.random_array((8000, 1200), density=0.004, format="csr", random_state=rng)
    Y, alphas = rng.normal(size=(8000, n_targets)) * (np.arange(n_targets) != 1), 1.0 + np.arange(n_targets)
    model = Ridge(alphas, tol=1e-10).fit(X, Y)
    assert model.solver_ == "sparse_cg"
    errors = Y - model.predict(X).reshape(Y.shape)
    assert_allclose(errors.T @ X, alphas[:, None] * model.coef_, atol=1e-8)


@pytest.mark.kernel
def test_refinement_over_many_parts():
    X, Y, weights = regression(30_000, 3)
    X = np.round(X * 2**10)
    X[:, 2] += 2**20 * X[:, 0]
    twice, noise = np.vstack([X, X]), np.r_[Y[:, 0], -Y[:, 0]].round() * 2**20  # orthogonal to every column
    model = LinearRegression().fit(twice, twice @ [3, -2, 1] + 7 + noise, np.tile(weights, 2))
    assert_allclose([model.intercept_, *model.coef_], [7, 3, -2, 1], rtol=1e-13)


def test_dummy_columns_beside_columns_of_extreme_units():
    X, Y, _ = regression(900, 2)
    X = np.c_[X, np.eye(3)[np.arange(900) % 3], np.full(900, 0.1)]
    y, units = Y[:, 0] + X[:, 2], np.array([1e-12, 1e12, 1, 1, 1, 1])
    model = LinearRegression().fit(X * units, y)
    coef, constant = oracle.ridge(X, y)
    assert model.rank_ == 4
    assert_allclose([model.intercept_, *(model.coef_ * units)], [constant, *coef], atol=1e-10)
    assert list(np.isnan(model.coef_stderr_)) == [False] * 2 + [True] * 4
    assert np.isnan(model.intercept_stderr_)


def test_wide_data_with_a_timestamp():
    X, Y, _ = regression(12, 70)
    X[:, 0] = EPOCH + 1e9 * X[:, 0]
    assert_allclose(LinearRegression().fit(X, Y).predict(X), Y, atol=1e-9)
    expected = oracle.exact_ridge(X[:, :20], Y[:, 0], 0.5)[1:]
    X[:, 20:] = 0
    for model in (Ridge(0.5), RidgeCV([0.5])):
        assert_allclose(model.fit(X, Y[:, 0]).coef_[:20], expected, rtol=1e-9)


@pytest.mark.parametrize("noise", [1, 1e-9])
def test_standard_errors_count_weights_as_repeats(noise):
    X, Y, weights = regression(700, 4)
    y = X.sum(axis=1) + noise * Y[:, 0] ** 2
    design, repeated = (a.repeat(weights.astype(int), axis=0) for a in (np.c_[X, np.ones(700)], y))
    variance = np.linalg.lstsq(design, repeated)[1] / (len(design) - 5)
    expected = np.sqrt(variance * np.linalg.inv(design.T @ design).diagonal())
    model = LinearRegression().fit(X, y, weights)
    assert_allclose([*model.coef_stderr_, model.intercept_stderr_], expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [(50, 5), (5, 9), (20, 80)])
def test_rank_and_singular_values(shape):
    X, Y, _ = regression(*shape)
    model = LinearRegression().fit(X, Y)
    assert model.rank_ == min(shape[0] - 1, shape[1])
    assert_allclose(model.singular_, np.linalg.svdvals(X - X.mean(axis=0)), atol=1e-12)


@pytest.mark.parametrize("alpha", [0, 2.0])
@pytest.mark.parametrize(("n", "d", "density"), [(60, 8, 1), (9, 30, 1), (300, 1100, 0.02)])
def test_positive_fit_meets_the_optimality_conditions(n, d, density, alpha):
    X, Y, weights = regression(n, d, density)
    model = model_for(alpha, positive=True, tol=1e-8).fit(sp.csr_array(X), Y, weights)
    gradient = (model.predict(X) - Y).T * weights @ X + alpha * model.coef_
    assert model.coef_.min() == 0
    assert abs(np.minimum(gradient, model.coef_)).max() < 1e-4


def test_an_alpha_per_target():
    X, Y, _ = regression(50, 4)
    expected = [oracle.ridge(X, y, alpha)[0] for y, alpha in zip(Y.T, [9, 0], strict=True)]
    assert_allclose(Ridge([9, 0]).fit(X, Y).coef_, expected)


def test_classifier_regresses_on_signs():
    X, Y, _ = regression(90, 4)
    labels = np.digitize(Y[:, 0], np.quantile(Y[:, 0], [0.2, 0.5]))
    weights = 30 / np.bincount(labels)[labels]
    model = RidgeClassifier(class_weight="balanced").fit(X, labels)
    assert_allclose(model.coef_, oracle.ridge(X, 2 * np.eye(3)[labels] - 1, 1, weights)[0])
    assert (model.predict(X) == model.decision_function(X).argmax(axis=1)).all()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_values_whose_squares_leave_float64_are_refused(unit):
    X, Y, _ = regression(50, 2)
    with pytest.raises(ValueError, match="flow"):
        LinearRegression().fit(X * [1, unit], Y)


def test_coefficients_may_be_edited_in_place():
    X, Y, _ = regression(50, 2)
    model = LinearRegression().fit(X, Y[:, 0])
    model.predict(X)
    model.coef_[:] = 0
    assert (model.predict(X) == model.intercept_).all()
