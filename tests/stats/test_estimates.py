import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

from fastml import stats

TOSSES = [1] * 49 + [0] * 31
ROWS = np.random.default_rng(0).normal([1, -2], [1, 3], (12, 2))
MATRIX = np.array([[2, 0.5], [0.5, 1]])


def test_the_likeliest_of_three_coins():
    coins = [1 / 3, 1 / 2, 2 / 3]
    assert_allclose(
        [stats.Bernoulli(p).predictive(80).pmf(49) for p in coins], [0, 0.0118, 0.0545], atol=5e-5
    )
    assert stats.Bernoulli.fit(TOSSES, candidates=coins).p == 2 / 3
    assert stats.Bernoulli.fit(TOSSES, candidates=coins, prior=[0.05, 0.9, 0.05]).p == 1 / 2
    assert (
        stats.Bernoulli.fit(TOSSES)
        == stats.Bernoulli.fit([True, False], [49, 31])
        == stats.Bernoulli(49 / 80)
    )


def test_beta_posterior():
    posterior = stats.BetaPrior(2, 2).update(TOSSES)
    assert posterior.mode().p == pytest.approx(50 / 82)
    assert_allclose([posterior.predictive().pmf(1), posterior.distribution().mean()], 51 / 84)
    assert stats.BetaPrior(0.5, 0.5).update([1, 1]).mode().p == 1
    assert np.exp(stats.BetaPrior().log_evidence([1, 1, 0])) == pytest.approx(1 / 2 * 2 / 3 * 1 / 4)


def test_categorical_estimates():
    x, prior = list("abaca"), stats.DirichletPrior(2, categories=list("dcba"))
    assert_allclose(stats.Categorical.fit(x).probabilities, [0.6, 0.2, 0.2])
    assert stats.Categorical.fit(x).log_likelihood(x) == pytest.approx(np.log(0.6**3 * 0.2**2))
    assert stats.Categorical.fit(x).predictive(2).pmf([1, 1, 0]) == pytest.approx(0.24)
    assert_allclose(prior.update(x).mode().probabilities, np.array([1, 2, 2, 4]) / 9)
    assert_allclose(np.ravel(prior.update(x).predictive().mean()), np.array([2, 3, 3, 5]) / 13)
    assert np.exp(prior.log_evidence(["a", "a"])) == pytest.approx(2 / 8 * 3 / 9)


@pytest.mark.parametrize("x", [ROWS, ROWS[:, 0]], ids=["rows", "numbers"])
def test_gaussian_maximum_likelihood(x):
    weights = np.arange(12) % 3
    fitted = stats.Gaussian.fit(x + 1e9, weights, ddof=1)
    assert_allclose(fitted.covariance, np.cov(x.T, fweights=weights), rtol=1e-6)
    assert_allclose(fitted.mean - 1e9, np.average(x, 0, weights), atol=1e-6)
    assert fitted.log_likelihood(x + 1e9) == pytest.approx(fitted.predictive().logpdf(x + 1e9).sum())


@pytest.mark.parametrize(
    ("prior", "x"),
    [
        (stats.GaussianMeanPrior(0.5, 2, 3), ROWS[:, 0]),
        (stats.GaussianMeanPrior([0, 1], MATRIX, [1, 4]), ROWS),
        (stats.NormalInverseWishartPrior(0.5, 2, 3, 4), ROWS[:, 0]),
        (stats.NormalInverseWishartPrior([0, 1], 0.5, 3, MATRIX), ROWS),
    ],
)
def test_evidence_is_the_product_of_predictions(prior, x):
    belief, total = prior.update(x[:0]), 0
    for i in range(len(x)):
        total += belief.predictive().logpdf(x[i])
        belief = belief.update(x[i : i + 1])
    assert prior.log_evidence(x) == pytest.approx(total)
    for name, value in vars(prior.update(x)).items():
        assert_allclose(getattr(belief, name), value)


def test_posterior_of_a_mean_adds_precisions():
    posterior = stats.GaussianMeanPrior(0.5, 2, 3).update(ROWS[:, 0])
    variance = 1 / (1 / 2 + 12 / 3)
    assert_allclose(posterior.distribution().stats(), [variance * (0.5 / 2 + ROWS[:, 0].sum() / 3), variance])


def test_normal_inverse_gamma_posterior_on_a_grid():
    x = ROWS[:, 0]
    mean, variance = np.meshgrid(np.linspace(-2, 4, 601), np.linspace(0.02, 12, 600))
    density = scipy.stats.invgamma(1.5, scale=2).pdf(variance) * scipy.stats.norm(
        0.5, (variance / 2) ** 0.5
    ).pdf(mean)
    density *= (
        np.exp(-(((x - x.mean()) ** 2).sum() + 12 * (x.mean() - mean) ** 2) / variance / 2) / variance**6
    )
    posterior, top = stats.NormalInverseWishartPrior(0.5, 2, 3, 4).update(x), density.argmax()
    assert_allclose(
        [posterior.mode().mean, posterior.mode().covariance], [mean.flat[top], variance.flat[top]], atol=0.02
    )
    assert_allclose(posterior.covariance_distribution().mean(), np.average(variance, weights=density), 1e-3)
    assert_allclose(posterior.mean_distribution().var(), np.cov(mean.ravel(), aweights=density.ravel()), 1e-3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: stats.Bernoulli.fit([0, 2]), "holds"),
        (lambda: stats.Bernoulli.fit([]), "at least one"),
        (lambda: stats.Bernoulli.fit([0, 1], candidates=[0, 1]), "None of the candidates"),
        (lambda: stats.BetaPrior(0, 1), "'a'"),
        (lambda: stats.BetaPrior().mode(), "no single mode"),
        (lambda: stats.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: stats.DirichletPrior(1, ["a", "a"]), "distinct"),
        (lambda: stats.Gaussian.fit([1, np.nan]), "NaN"),
        (lambda: stats.Gaussian.fit([1, 1]).predictive(), "positive definite"),
        (lambda: stats.Gaussian([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: stats.GaussianMeanPrior(0, 1, 1).update(ROWS), "1 values"),
        (lambda: stats.NormalInverseWishartPrior([0, 0], 1, 1, 1), "degrees_of_freedom"),
    ],
)
def test_bad_input_is_explained(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_evidence_keeps_its_digits_after_many_observations():
    assert stats.BetaPrior(3e15, 1e15).log_evidence([1, 1, 0]) == pytest.approx(
        np.log(0.75**2 * 0.25), abs=1e-12
    )
    assert stats.DirichletPrior([1e14, 1e14, 2e14]).log_evidence([2]) == pytest.approx(np.log(0.5), abs=1e-12)


def test_students_t_in_unlike_units_names_the_way_out():
    with pytest.raises(ValueError, match="log_evidence"):
        stats.NormalInverseWishartPrior([0, 0], 1, 3, [1e-12, 1e12]).predictive()
