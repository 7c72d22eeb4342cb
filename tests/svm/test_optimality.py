"""Every formulation meets its optimality conditions, recomputed in double precision from its attributes."""

import numpy as np
import pytest
import scipy.sparse
from oracles.svm import decisions, kernel_matrix, kkt_violation, solve_qp
from sklearn.base import clone, is_regressor

from fastml import thread_limit
from fastml._runtime.counters import counting
from fastml.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

pytestmark = [pytest.mark.kernel, pytest.mark.filterwarnings("error")]

MACHINES = [SVC(C=3), NuSVC(nu=0.55), SVR(C=2), NuSVR(C=2, nu=0.4), OneClassSVM(nu=0.3)]
each_machine = pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: type(machine).__name__)


def problem(machine, n, d, k=2, density=1.0):
    rng = np.random.default_rng(n + d)
    X = rng.normal(0.3, 1, (n, d)) * (rng.random((n, d)) < density)
    y = X[:, : max(1, d // 2)].sum(axis=1) / np.sqrt(d * density) + 0.2 * rng.normal(size=n)
    return X, y if is_regressor(machine) else y.argsort().argsort() * k // n


def raw_outputs(model, X):
    if hasattr(model, "decision_function_shape"):
        model.decision_function_shape = "ovo"
    return getattr(model, "decision_function", model.predict)(X).reshape(X.shape[0], -1)


def check(model, X, y, weights=None):
    model.fit(X, y, sample_weight=weights)
    assert kkt_violation(model, X, y, weights) <= model.tol
    assert np.max(model.kkt_violation_) <= model.tol
    np.testing.assert_allclose(raw_outputs(model, X), decisions(model, X), rtol=0, atol=model.tol / 10)


@each_machine
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("tol", [1e-3, 1e-8])
@pytest.mark.parametrize("sparse", [False, True])
def test_every_kernel(machine, kernel, tol, sparse):
    X, y = problem(machine, 500, 24, k=3, density=0.4 if sparse else 1)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 2], len(X))
    gamma = 0.01 if kernel == "sigmoid" else 0.05
    model = clone(machine).set_params(kernel=kernel, gamma=gamma, coef0=0.2, tol=tol)
    check(model, scipy.sparse.csr_array(X) if sparse else X, y, weights)


@pytest.mark.parametrize("n", [2, 5, 8, 9, 16, 17, 49, 64, 65, 128, 129, 193, 255, 256, 257, 1025])
@pytest.mark.parametrize("d", [1, 7, 33])
def test_sizes_around_each_block(n, d):
    check(SVC(gamma=1 / d), *problem(SVC(), n, d))


@each_machine
@pytest.mark.parametrize("cache_size", [1e-6, 0.4, 200])
@pytest.mark.parametrize("shrinking", [False, True])
def test_wide_rows_with_any_cache(machine, cache_size, shrinking):
    model = clone(machine).set_params(gamma=0.005, cache_size=cache_size, shrinking=shrinking)
    check(model, *problem(machine, 600, 170))


@pytest.mark.parametrize("C", [0.01, 1e3, 1e6])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_any_C(C, kernel):
    check(SVC(C=C, kernel=kernel, gamma=0.02), *problem(SVC(), 700, 5))


@pytest.mark.parametrize("density", [0.05, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_queries", [1, 4, 5, 8, 9, 16, 17, 63, 65, 130])
def test_queries_give_the_same_bits_in_any_batch(density, dtype, n_queries):
    X, y = problem(SVC(), 900, 40, k=4, density=density)
    X = X.astype(dtype)
    model = SVC(gamma=0.05, decision_function_shape="ovo").fit(X, y)
    np.testing.assert_array_equal(
        model.decision_function(X[:n_queries]), model.decision_function(X)[:n_queries]
    )


@pytest.mark.parametrize(
    ("n", "d", "k", "cache_size"), [(3000, 6, 2, 200), (1500, 170, 5, 1), (900, 170, 2, 1)]
)
def test_threads_change_neither_bits_nor_steps(n, d, k, cache_size):
    X, y = problem(SVC(), n, d, k)
    model = SVC(C=5, cache_size=cache_size, probability=True, random_state=0)
    with thread_limit(1):
        alone = clone(model).fit(X, y)
    model.fit(X, y)
    for name in ("dual_coef_", "intercept_", "n_iter_", "probA_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(alone, name))


@each_machine
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_against_a_general_qp_solver(machine, kernel):
    X, y = problem(machine, 30, 3)
    model = clone(machine).set_params(kernel=kernel, gamma=0.4, coef0=1, tol=1e-9).fit(X, y)
    K, n, name = kernel_matrix(X, X, kernel, 0.4, 1), len(X), type(machine).__name__
    if is_regressor(machine):
        up = np.arange(2 * n) < n
        groups = np.array([up, ~up], float) if name == "NuSVR" else np.ones((1, 2 * n))
        totals = np.array([1, -1]) * model.C * model.nu * n / 2 if name == "NuSVR" else 0
        gains = np.tile(y, 2) - np.where(up, 1, -1) * getattr(model, "epsilon", 0)
        both = solve_qp(np.tile(K, (2, 2)), gains, -model.C * ~up, model.C * up, groups, totals)
        expected = both[:n] + both[n:]
    elif name == "SVC":
        expected = solve_qp(K, 2.0 * y - 1, model.C * (y - 1.0), model.C * y, np.ones((1, n)), 0)
    elif name == "NuSVC":
        totals = np.array([1, -1]) * model.nu * n / 2
        expected = solve_qp(K, np.zeros(n), y - 1.0, y, np.array([y, 1 - y], float), totals)
        expected *= np.abs(model.dual_coef_).sum() / np.abs(expected).sum()
    else:
        expected = solve_qp(K, np.zeros(n), np.zeros(n), np.ones(n), np.ones((1, n)), model.nu * n)
    np.testing.assert_allclose(K[:, model.support_] @ model.dual_coef_[0], K @ expected, atol=1e-4)


def test_duality_gap_is_primal_less_dual():
    X, y = problem(SVC(), 300, 4)
    model = SVC(C=2, gamma=0.3, tol=0.1).fit(X, y)
    beta, vectors = model.dual_coef_[0], model.support_vectors_
    squared_norm = beta @ kernel_matrix(vectors, vectors, "rbf", 0.3) @ beta
    losses = (1 - (2 * y - 1) * decisions(model, X)[:, 0]).clip(min=0)
    gap = squared_norm + model.C * losses.sum() - np.abs(beta).sum()
    assert gap > 1e-3
    assert model.duality_gap_[0] == pytest.approx(gap, abs=1e-3)


@each_machine
def test_warm_start_resumes(machine):
    X, y = problem(machine, 600, 5, k=3)
    model = clone(machine).set_params(gamma=0.2, warm_start=True).fit(X, y)
    cold_steps = np.sum(model.n_iter_)
    check(model, X, y)
    assert np.sum(model.n_iter_) <= cold_steps / 10
    check(model.set_params(gamma=0.3), X[:400], y[:400])
    check(model, X[::-1], y[::-1])


def test_columns_are_computed_only_for_rows_that_move():
    X, y = problem(SVC(), 3000, 200)
    X[:, 0] += 30 * y
    with counting() as work:
        model = SVC().fit(X, y)
    assert work["kernel_entries"] < len(X) * (2 * len(model.support_) + 200) < len(X) ** 2 / 3


@pytest.mark.parametrize(("kernel", "stray"), [("poly", 0), ("rbf", 0), ("rbf", 0.37), ("rbf", 1e5)])
@pytest.mark.parametrize("d", [24, 25, 257])
def test_rows_on_a_grid_and_rows_that_only_seem_to_be(kernel, d, stray):
    X, y = problem(SVC(), 400, d, k=3)
    X = (np.round(X * 40) / 255).astype(np.float32)
    X[201, -1] += stray / 255
    check(SVC(kernel=kernel, gamma=20 / d, C=5), X, y)


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("d", [24, 131])
def test_votes_on_wide_rows_are_those_of_double_precision(k, d):
    X, y = problem(SVC(), 3000, d, k)
    X[-20:] *= np.logspace(0, 8, 20)[:, None]
    model = SVC(gamma=1 / d).fit(X[:500], y[:500])
    first_wins = decisions(model, X) * (-1 if k == 2 else 1) >= 0
    votes = np.where(first_wins, *np.triu_indices(k, 1))
    np.testing.assert_array_equal(model.predict(X), [np.bincount(row).argmax() for row in votes])
