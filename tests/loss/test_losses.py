import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.loss import row_derivatives, row_losses

from fastml import _loss, thread_limit

pytestmark = pytest.mark.kernel

LOSSES = {
    "squared": _loss.SquaredError(),
    "absolute": _loss.AbsoluteError(),
    "pinball": _loss.PinballLoss(0.8),
    "huber": _loss.HuberLoss(0.7),
    "poisson": _loss.PoissonLoss(),
    "gamma": _loss.GammaLoss(),
    "logistic": _loss.LogisticLoss(),
    "exponential": _loss.ExponentialLoss(),
    "multinomial": _loss.MultinomialLoss(5),
}


def problem(loss, n):
    rng = np.random.default_rng(n)
    y = (
        rng.integers(max(loss.n_outputs, 2), size=n)
        if isinstance(loss, _loss.ClassLoss)
        else rng.gamma(2, size=n)
    )
    return y.astype(float), rng.normal(size=(loss.n_outputs, n)), rng.integers(4, size=n) / 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n", [1, 7, 8, 9, 769, 4096, 4097])
@pytest.mark.parametrize("name", LOSSES)
def test_values_and_derivatives_follow_the_definition(name, n, weighted):
    loss = LOSSES[name]
    y, raw, weights = problem(loss, n)
    w = weights if weighted else np.ones(n)
    got = np.full((loss.n_outputs, n, 2), np.nan)
    totals = loss.evaluate(y, raw, weights if weighted else None, got)
    want = row_derivatives(name, y, raw, loss.parameter)
    if name in ("absolute", "pinball"):
        want[..., 1] = 1
    assert_allclose(got, want * w[:, None], rtol=1e-4, atol=1e-4)
    assert_allclose(totals.loss, float(row_losses(name, y, raw, loss.parameter) @ w), rtol=1e-13)
    assert_allclose(totals.absolute_gradients, abs(got[..., 0]).sum(axis=1), rtol=1e-12)
    assert_allclose(totals.hessians, got[..., 1].sum(axis=1), rtol=1e-12)


@pytest.mark.parametrize("name", LOSSES)
def test_threads_and_layouts_change_no_bit(name):
    loss = LOSSES[name]
    y, raw, weights = problem(loss, 13_000)
    paired, apart = np.empty((loss.n_outputs, len(y), 2)), np.empty((2, len(y), loss.n_outputs)).T
    first = loss.evaluate(y, raw, weights, paired)
    with thread_limit(1):
        assert loss.evaluate(y, np.asfortranarray(raw), weights, apart).loss == first.loss
    assert_array_equal(paired, apart)


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "huber"])
def test_no_constant_beats_the_best_constant(name):
    loss = LOSSES[name]
    y, _, weights = problem(loss, 201)
    best = loss.best_constant(y, weights)[:, None] + np.zeros(len(y))
    for nudge in np.r_[np.eye(loss.n_outputs), -np.eye(loss.n_outputs)] * 1e-4:
        assert (
            loss.evaluate(y, best + nudge[:, None], weights).loss
            > loss.evaluate(y, best, weights).loss - 1e-11
        )
    assert_allclose(loss.link(loss.mean(best)), best, atol=1e-14)


@pytest.mark.parametrize("r", [-1e300, -600, -40, -1e-9, 0, 1e-9, 0.88, 0.89, 40, 600, 1e300])
def test_logistic_loss_keeps_its_digits_in_both_tails(r):
    got = np.empty((1, 1, 2))
    value = _loss.LogisticLoss().evaluate(np.ones(1), np.array([[float(r)]]), None, got).loss
    assert_allclose(value, np.logaddexp(0, -r), rtol=1e-14, atol=1e-300)
    assert_allclose(got[0, 0, 0], -np.exp(-np.logaddexp(0, r)), rtol=1e-13, atol=1e-300)


def test_a_row_of_weight_zero_cannot_overflow_the_total():
    assert _loss.PoissonLoss().evaluate(np.ones(2), np.array([[0, 1e4]]), np.array([1.0, 0])).loss == 1


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="shape"):
        _loss.SquaredError().evaluate(np.ones(3), np.ones((1, 4)))
    with pytest.raises(ValueError, match="shape"):
        _loss.SquaredError().evaluate(np.ones(3), np.ones((1, 3)), None, np.ones((1, 2, 2)))


@pytest.mark.parametrize(("average", "method"), [(True, "averaged_inverted_cdf"), (False, "inverted_cdf")])
@pytest.mark.parametrize("scale", [1, 0.1, 1e-20])
def test_weighted_quantiles_are_those_of_repeated_values(average, method, scale):
    rng = np.random.default_rng(0)
    values, counts, levels = rng.normal(size=32), np.tile([0, 1, 3, 4], 8), np.arange(17) / 16
    want = np.quantile(values.repeat(counts), levels, method=method)
    assert_allclose(_loss.weighted_quantiles(values, counts * scale, levels, average), want, rtol=1e-14)
    assert_allclose(_loss.weighted_quantiles(values.repeat(counts), None, levels, average), want, rtol=1e-14)
