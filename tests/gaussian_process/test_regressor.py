import tracemalloc
import warnings

import numpy as np
import pytest
import sklearn.gaussian_process as theirs
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian_process as oracle

from fastml._runtime.counters import counting
from fastml.gaussian_process import GaussianProcessRegressor, kernels
from fastml.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def problem(n, d=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, -1] + 0.1 * rng.normal(size=n)


class Ours(RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return super().__call__(2 * X, None if Y is None else 2 * Y, eval_gradient)


class Foreign(theirs.kernels.RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return super().__call__(2 * X, None if Y is None else 2 * Y, eval_gradient)


@pytest.mark.kernel
@pytest.mark.parametrize("n", [1, 6, 25, 64, 65, 131])
@pytest.mark.parametrize("base", [Matern, Ours])
def test_likelihood_gradient_and_posterior(n, base):
    (X, y), (queries, _) = problem(n), problem(27, seed=1)
    Y, noise = np.column_stack([y, y**2]), np.linspace(0.01, 0.1, n)
    kernel = 2 * base([0.7, 1.5]) + DotProduct() ** 2 * ConstantKernel(0.1, "fixed") + WhiteKernel(0.2)
    model = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X, Y)

    def likelihood(theta):
        return oracle.log_likelihood(kernel.clone_with_theta(theta)(X) + np.diag(noise), Y)

    value, gradient = model.log_marginal_likelihood(kernel.theta, eval_gradient=True)
    assert_allclose([value, model.log_marginal_likelihood_value_], likelihood(kernel.theta))
    assert_allclose(gradient, oracle.derivatives(likelihood, kernel.theta), rtol=1e-5, atol=1e-6)
    K = kernel(X) + np.diag(noise)
    assert_allclose(model.L_, np.linalg.cholesky(K), atol=1e-10)
    mean, covariance = oracle.posterior(K, kernel(queries, X), kernel(queries), Y)
    assert_allclose(model.predict(queries), mean, atol=1e-10)
    assert_allclose(model.predict(queries, return_cov=True)[1][..., 1], covariance, atol=1e-10)
    for rows in (slice(1), slice(None)):
        deviations = model.predict(queries[rows], return_std=True)[1]
        assert_allclose(deviations[:, 0] ** 2, covariance.diagonal()[rows])


@pytest.mark.parametrize(
    "kernel",
    [
        2 * theirs.kernels.RBF(0.5) + theirs.kernels.WhiteKernel(),
        2 * theirs.kernels.RBF(0.5) + WhiteKernel(),
        2 * Ours() + WhiteKernel(),
        2 * Foreign() + WhiteKernel(),
    ],
    ids=["scikit-learn's", "mixed", "our subclass", "their subclass"],
)
def test_kernels_of_any_origin(kernel):
    X, y = problem(40)
    expected = GaussianProcessRegressor(2 * RBF(0.5) + WhiteKernel()).fit(X, y)
    model = GaussianProcessRegressor(kernel).fit(X, y)
    assert type(model.kernel_) is kernels.Sum
    assert_allclose(model.predict(X, return_std=True), expected.predict(X, return_std=True), atol=1e-4)


def test_repeated_inputs_with_a_large_signal():
    X = np.repeat(np.arange(5.0), 3)[:, None]
    y = 1e4 * np.sin(X[:, 0])
    model = GaussianProcessRegressor(ConstantKernel(1e8) * RBF(), optimizer=None)
    assert_allclose(model.fit(X, y).predict(X), y, atol=1e-6)
    assert (model.jitter_, len(model.X_train_)) == (0, 5)
    assert_allclose(model.set_params(alpha=0).fit(X, y).predict(X), y, atol=1e-6)
    nearly = X + 1e-13 * np.arange(15)[:, None]
    assert_allclose(model.fit(nearly, y).predict(X), y, atol=1e-3)
    assert 0 < model.jitter_ < 1e-10


def test_merging_repeats_keeps_the_likelihood_and_the_posterior():
    X, y = problem(12)
    X[8:], noise = X[[0, 0, 3, 5]], np.r_[1e-7, np.linspace(0.1, 0.5, 11)]
    model = GaussianProcessRegressor(RBF(), alpha=noise, optimizer=None).fit(X, y)
    K = RBF()(X) + np.diag(noise)
    assert len(model.X_train_) == 8
    assert model.log_marginal_likelihood([0.0]) == pytest.approx(oracle.log_likelihood(K, y))
    assert_allclose(model.predict(X + 0.1), oracle.posterior(K, RBF()(X + 0.1, X), 0, y)[0])


def test_disagreeing_repeats_do_not_blind_the_optimiser():
    X, y = problem(15)
    expected = GaussianProcessRegressor().fit(X, y)
    model = GaussianProcessRegressor().fit(np.vstack([X, X]), np.r_[y - 0.3, y + 0.3])
    assert_allclose(model.kernel_.theta, expected.kernel_.theta, atol=1e-3)


@pytest.mark.parametrize(
    ("kernel", "units"),
    [
        (None, 3000),
        (1.0 * RBF() + WhiteKernel(), 3e-5),
        (1.0 * Matern() + WhiteKernel(), 3000),
        (1.0 * RBF([1, 1]) + WhiteKernel(), [3000, 0.01]),
    ],
)
def test_rows_far_from_the_first_length_scale_are_still_learnt(kernel, units):
    (X, y), (queries, truth) = problem(80), problem(50, seed=1)
    model = GaussianProcessRegressor(kernel, alpha=0.01).fit(X * units, y)
    assert model.score(queries * units, truth) > 0.95


def test_deviations_do_not_depend_on_the_blocks(monkeypatch):
    X, y = problem(30)
    model = GaussianProcessRegressor(alpha=0.1).fit(X, y)
    expected = model.predict(X[:15], return_std=True)
    monkeypatch.setattr("fastml.gaussian_process._posterior.BLOCK_VALUES", 1)
    monkeypatch.setattr("fastml.gaussian_process._posterior.FEWEST_QUERIES", 7)
    assert_allclose(model.predict(X[:15], return_std=True), expected)


def test_search_on_noiseless_data_ends_quietly_at_rounding_level():
    X = np.linspace(0, 10, 40)[:, None]
    with warnings.catch_warnings(action="error"), counting() as totals:
        model = GaussianProcessRegressor().fit(X, np.sin(X[:, 0]))
    assert totals["Gaussian process factorisations"] < 50
    assert_allclose(model.predict(X + 0.1), np.sin(X[:, 0] + 0.1), atol=1e-4)


def test_search_may_start_at_zero():
    X, y = problem(30)
    fitted = [GaussianProcessRegressor(DotProduct(s) + WhiteKernel()).fit(X, y) for s in (0, 1e-5)]
    assert_allclose(fitted[0].kernel_.theta, fitted[1].kernel_.theta)


def test_indefinite_kernel_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        GaussianProcessRegressor(kernels.ExpSineSquared(), optimizer=None).fit(*problem(60))


def test_samples_have_the_posterior_moments():
    X, y = problem(10)
    model = GaussianProcessRegressor(RBF(), alpha=0.1, normalize_y=True, optimizer=None).fit(X, 5 * y)
    queries = X[[0, 1, 1, 2]] + 0.5
    mean, covariance = model.predict(queries, return_cov=True)
    samples = model.sample_y(queries, 40_000)
    assert_allclose(samples.mean(axis=1), mean, atol=0.1)
    assert_allclose(np.cov(samples), covariance, atol=0.03 * covariance.max())
    assert_array_equal(samples, model.sample_y(queries, 40_000))


def test_memory_is_one_matrix_and_too_much_is_refused():
    X, y = problem(400, 8)
    model = GaussianProcessRegressor(RBF(np.ones(8)) + WhiteKernel(), optimizer=None).fit(X, y)
    tracemalloc.start()
    model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * 8 * 400**2
    with pytest.raises(MemoryError, match="GB"):
        GaussianProcessRegressor(WhiteKernel()).fit(np.zeros((2_000_000, 1)), np.zeros(2_000_000))


def test_mauna_loa_reaches_scikit_learns_likelihood(data_dir):
    with np.load(data_dir / "mauna_loa_co2.npz") as data:
        X, y = data["X"][::19], data["y"][::19]
    k = theirs.kernels
    seasons = 2.0**2 * k.RBF(100.0) * k.ExpSineSquared(1.0, 1.0, periodicity_bounds="fixed")
    noise = 0.1**2 * k.RBF(0.1) + k.WhiteKernel(0.1**2)
    kernel = 50.0**2 * k.RBF(50.0) + seasons + 0.5**2 * k.RationalQuadratic() + noise
    reference = theirs.GaussianProcessRegressor(kernel).fit(X, y - y.mean())
    model = GaussianProcessRegressor(kernel).fit(X, y - y.mean())
    assert reference.log_marginal_likelihood(model.kernel_.theta) > reference.log_marginal_likelihood() - 1e-3


def test_interrupted_fit_leaves_the_model_whole(alarm):
    X, y = problem(20)
    model = GaussianProcessRegressor(RBF() + WhiteKernel()).fit(X, y)
    expected = model.predict(X, return_std=True)
    alarm(0.05)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(n_restarts_optimizer=1000).fit(*problem(500, 3))
    assert_array_equal(model.predict(X, return_std=True), expected)


@pytest.mark.kernel
@pytest.mark.parametrize("n", [5, 67, 130])
def test_kept_distances_give_the_likelihood_and_its_gradient(n):
    X, y = problem(n, 30)
    model = GaussianProcessRegressor(RBF() + WhiteKernel(), alpha=0, optimizer=None).fit(X + 1e6, y)

    def likelihood(theta):
        length, noise = np.exp(theta)
        return oracle.log_likelihood(oracle.rbf(X, X, length) + noise * np.eye(n), y[:, None])

    theta = np.log([6, 0.3])
    value, gradient = model.log_marginal_likelihood(theta, eval_gradient=True)
    assert_allclose(value, likelihood(theta), rtol=1e-8)
    assert_allclose(gradient, oracle.derivatives(likelihood, theta), rtol=1e-5)
