"""Logistic, Poisson and Gamma regression reach the optimum of their objective, by every route."""

import numpy as np
import pytest
from oracles.glm import derivatives, newton, violation
from scipy.sparse import csr_array
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import d2_tweedie_score

import fastml
from fastml._glm import Shard, curvature, directions, solver
from fastml._loss import GammaLoss, LogisticLoss, MultinomialLoss, PoissonLoss
from fastml._runtime.counters import counting
from fastml.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

pytestmark = pytest.mark.filterwarnings("error")
EPOCH = 1.7e9
FORMS = {"dense": np.asarray, "float32": np.float32, "sparse": csr_array}
FORMS["sparse float32"] = lambda X: csr_array(np.float32(X))


def problem(kind, n, d, k=1, density=0.6):
    """X is exact in float32."""
    rng = np.random.default_rng(n + d)
    X = np.round(rng.normal(0.3, 1, (n, d)) * 64) / 64 * (rng.random((n, d)) < density)
    raw = X @ rng.normal(0, 1.5 / np.sqrt(d * density), (d, k))
    if kind == "multinomial":
        y = (raw + rng.gumbel(size=raw.shape)).argmax(axis=1)
    elif kind == "logistic":
        y = raw[:, 0] + rng.logistic(size=n) > 0
    else:
        y = rng.poisson(np.exp(raw[:, 0])) if kind == "poisson" else rng.gamma(2, np.exp(raw[:, 0]))
    return X, y.astype(float), rng.uniform(0.5, 2, n)


def theta_of(model):
    return np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])


def kind_of(k):
    return "logistic" if k == 1 else "multinomial"


@pytest.mark.kernel
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "loss"),
    [("logistic", LogisticLoss()), ("poisson", PoissonLoss()), ("gamma", GammaLoss())]
    + [("multinomial", MultinomialLoss(k)) for k in (3, 8, 13, 26)],
)
def test_a_shards_sums(kind, loss, form):
    k = loss.n_outputs
    for n, d in [(1, 1), (5, 2), (257, 7), (70, 8), (33, 17)] + [(2100, 33)] * (k < 4):
        X, y, weights = problem(kind, n, d, k)
        theta = np.random.default_rng(0).normal(0, 0.2, (k, d + 1))
        shard = Shard(FORMS[form](X), y, weights, loss, True)
        value, gradient, hessian = derivatives(kind, X, y, weights, theta)
        got = shard.gradient(theta)
        assert got[0] == pytest.approx(value)
        np.testing.assert_allclose(got[1], gradient, atol=1e-9)
        np.testing.assert_allclose(shard.moments(), [weights @ X, weights @ X**2], atol=1e-9)
        diagonal = hessian.diagonal().reshape(k, -1)
        np.testing.assert_allclose(shard.curved_moments()[1, :, :-1], diagonal[:, :-1], atol=1e-9)
        chosen = theta > 0
        chosen[:, -1] = True
        size, part = chosen.sum(), hessian[np.ix_(chosen.ravel(), chosen.ravel())]
        got = shard.hessian(chosen, 1, None, None)[0, :size, :size]
        np.testing.assert_allclose(np.triu(got), np.triu(part), atol=1e-9)


def test_a_sampled_hessian_keeps_rare_features():
    X, y, _ = problem("logistic", 4000, 5)
    X[:, 0] = np.arange(len(X)) == 1234
    shard, theta = Shard(X, y, None, LogisticLoss(), True), np.zeros((1, 6))
    shard.gradient(theta)
    got = shard.blocks(0.1, X.mean(axis=0), X.std(axis=0))[0].diagonal()[:6]
    np.testing.assert_allclose(got, derivatives("logistic", X, y, np.ones(len(X)), theta)[2].diagonal(), 0.2)


@pytest.mark.kernel
@pytest.mark.parametrize("form", ["dense", "sparse float32"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(("n", "d", "k"), [(300, 9, 1), (80, 250, 1), (300, 20, 4)])
def test_logistic_optimum(n, d, k, l1_ratio, intercept, form):
    X, y, weights = problem(kind_of(k), n, d, k)
    model = LogisticRegression(C=0.5, l1_ratio=l1_ratio, tol=1e-10, fit_intercept=intercept)
    theta = theta_of(model.fit(FORMS[form](X), y, weights))
    assert violation(kind_of(k), X, y, weights, theta, 2 * l1_ratio, 2 * (1 - l1_ratio), intercept) < 1e-9
    assert intercept or not model.intercept_.any()


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("k", [1, 3])
def test_optimum_where_no_hessian_fits(k, l1_ratio, monkeypatch):
    monkeypatch.setattr(curvature.Costs, "gram", lambda *_: (np.inf, 1))
    monkeypatch.setattr(curvature.Costs, "columns", lambda *_: np.inf)
    X, y, weights = problem(kind_of(k), 200, 60, k, density=0.2)
    model = LogisticRegression(l1_ratio=l1_ratio, tol=1e-8).fit(csr_array(X), y, weights)
    assert violation(kind_of(k), X, y, weights, theta_of(model), l1_ratio, 1 - l1_ratio) < 1e-7


@pytest.mark.kernel
@pytest.mark.parametrize("l1_ratio", [0.3, 1])
@pytest.mark.parametrize("intercept", [False, True])
def test_very_sparse_columns_need_no_hessian(intercept, l1_ratio):
    X, y, weights = problem("logistic", 601, 900, density=0.01)
    X[:, 0] = EPOCH * intercept + y + np.sin(np.arange(601)) * 3
    model = LogisticRegression(C=2, l1_ratio=l1_ratio, tol=1e-9, fit_intercept=intercept)
    with counting() as work:
        theta = theta_of(model.fit(csr_array(X), y, weights))
    assert work["glm_column_steps"] > work["glm_hessians"] == 0
    X[:, 0] -= EPOCH * intercept
    theta[:, -1] += theta[:, 0] * EPOCH * intercept
    assert violation("logistic", X, y, weights, theta, l1_ratio / 2, (1 - l1_ratio) / 2, intercept) < 1e-6


def test_optimum_from_a_block_per_class(monkeypatch):
    monkeypatch.setattr(directions.QuasiNewton, "details", tuple(curvature.Detail)[:2])
    X, y, weights = problem("multinomial", 400, 12, 5)
    model = LogisticRegression(tol=1e-9).fit(X, y, weights)
    assert violation("multinomial", X, y, weights, theta_of(model), 0, 1) < 1e-8


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("periodic", [False, True])
def test_start_from_a_sample(periodic, l1_ratio, monkeypatch):
    monkeypatch.setattr(solver, "STEP_OVERHEAD", 0)
    X, y, weights = problem("logistic", 30000, 6)
    y[:: solver.THINNING] *= not periodic
    model = LogisticRegression(l1_ratio=l1_ratio)
    theta = theta_of(model.fit(X, y, weights))
    assert violation("logistic", X, y, weights, theta, l1_ratio, 1 - l1_ratio) < 1e-4
    with fastml.thread_limit(1):
        np.testing.assert_array_equal(theta_of(model.fit(X, y, weights)), theta)


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize(
    ("kind", "model", "l2"),
    [
        ("logistic", LogisticRegression(), 1),
        ("poisson", PoissonRegressor(alpha=0.01), 3),
        ("gamma", GammaRegressor(alpha=0.01), 3),
    ],
)
def test_timestamps_and_mixed_units_with_default_settings(kind, model, l2, form):
    X, y, _ = problem(kind, 300, 4, density=1)
    X = X * [1e7, 1, 1, 1e3] + [EPOCH, 0, EPOCH, 0]
    np.testing.assert_allclose(model.fit(FORMS[form](X), y).coef_.ravel(), newton(kind, X, y, l2), 5e-3)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize(("kind", "model"), [("poisson", PoissonRegressor), ("gamma", GammaRegressor)])
def test_units_of_the_target_do_not_matter(kind, model, unit):
    X, y, _ = problem(kind, 200, 5)
    np.testing.assert_allclose(
        model(alpha=0).fit(X / unit, y * unit).coef_ / unit, newton(kind, X, y, 0), 5e-3
    )


def test_dependent_and_constant_columns_without_a_penalty():
    X, y, _ = problem("multinomial", 300, 3, 3)
    model, padded = LogisticRegression(C=np.inf, tol=1e-9), np.column_stack([X, X[:, 0], np.full(300, 0.1)])
    expected = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.fit(padded, y).predict_proba(padded), expected, atol=1e-7)
    assert not model.coef_[:, -1].any()


def test_separable_classes_without_a_penalty():
    X, _, _ = problem("logistic", 100, 3)
    assert LogisticRegression(penalty=None).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) == 1


def test_penalty_names_a_ratio():
    X, y, _ = problem("logistic", 100, 6)
    for penalty, same in [("l1", {"l1_ratio": 1}), ("l2", {}), (None, {"C": np.inf})]:
        expected = LogisticRegression(**same).fit(X, y).coef_
        np.testing.assert_array_equal(LogisticRegression(penalty).fit(X, y).coef_, expected)
    with pytest.warns(UserWarning, match="overrides l1_ratio"):
        LogisticRegression("l2", l1_ratio=0.5).fit(X, y)


def test_class_weights_are_row_weights():
    X, y, weights = problem("multinomial", 200, 4, 3)
    model = LogisticRegression(class_weight={0: 3, 2: 0.5}, tol=1e-9).fit(X, y, weights)
    assert (
        violation("multinomial", X, y, weights * np.choose(y.astype(int), [3, 1, 0.5]), theta_of(model), 0, 1)
        < 1e-8
    )


def test_a_class_with_no_weight_is_never_predicted():
    X, y, _ = problem("multinomial", 200, 4, 3)
    assert LogisticRegression().fit(X, y, y != 1).predict_proba(X)[:, 1].max() < 1e-9


def test_warm_start_and_the_limit_on_iterations():
    X, y, _ = problem("logistic", 200, 4)
    model = LogisticRegression(warm_start=True, max_iter=1)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X + EPOCH, y)
    assert model.set_params(max_iter=100).fit(X + EPOCH, y).n_iter_[0] > 0
    assert model.fit(X + EPOCH, y).n_iter_[0] == 0
    with pytest.raises(ValueError, match="shape"):
        model.fit(X[:, 1:], y)


@pytest.mark.kernel
@pytest.mark.parametrize("k", [1, 3, 9])
def test_probabilities(k):
    X, y, _ = problem(kind_of(k), 203, 5, k)
    model, queries = LogisticRegression().fit(X, y), np.vstack([X, 1e4 * X[:9]])
    scores = model.decision_function(queries)
    expected = softmax(scores if k > 1 else np.column_stack([0 * scores, scores]), axis=1)
    np.testing.assert_allclose(model.predict_proba(queries), expected, 1e-13, 1e-300)
    logarithms = model.predict_log_proba(queries)
    assert np.isfinite(logarithms).all()
    np.testing.assert_allclose(np.exp(logarithms), expected, 1e-12, 1e-300)


@pytest.mark.parametrize(
    ("kind", "model", "power"), [("poisson", PoissonRegressor, 1), ("gamma", GammaRegressor, 2)]
)
def test_score_and_range_of_the_target(kind, model, power):
    X, y, weights = problem(kind, 100, 3)
    fitted = model().fit(X, y)
    expected = d2_tweedie_score(y, fitted.predict(X), sample_weight=weights, power=power)
    assert fitted.score(X, y, weights) == pytest.approx(expected)
    for bad in (-y, 0 * y):
        with pytest.raises(ValueError, match="y"):
            fitted.fit(X, bad)


def test_raw_census_columns_take_few_passes(data_dir):
    data = np.load(data_dir / "adult.npz")
    X, y = data["X"][:8000].astype(float), data["y"][:8000]
    with counting() as work:
        model = LogisticRegression().fit(X, y)
    assert work["glm_values"] <= 20 * X.size
    np.testing.assert_allclose(model.coef_[0] * X.std(0), newton("logistic", X, y, 1) * X.std(0), atol=5e-3)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_separable_classes_in_large_units_reach_the_penalised_optimum(l1_ratio):
    X = np.random.default_rng(0).normal(size=(20, 40)) * np.logspace(-1, 4, 40)
    y = X[:, -1] > 0

    def objective(tol):
        model = LogisticRegression(C=300, l1_ratio=l1_ratio, tol=tol).fit(X, y)
        loss, w = np.logaddexp(0, np.where(y, -1, 1) * model.decision_function(X)).sum(), model.coef_
        return 300 * loss + l1_ratio * abs(w).sum() + (1 - l1_ratio) * np.square(w).sum() / 2

    assert objective(1e-4) < objective(1e-8) * (1 + 1e-4)


@pytest.mark.parametrize("seed", [41, 61, 65])
def test_an_old_hessian_does_not_end_a_fit_of_nearly_separable_classes(seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(20, 15)) + 3 * rng.normal(size=(20, 1))
    X = (Z + rng.choice([0, 0, 30], 15)) * 10 ** rng.uniform(-3, 4, 15)
    y = (Z @ rng.normal(size=15)).argsort().argsort() // 7

    def objective(tol):
        model = LogisticRegression(C=50, l1_ratio=1, tol=tol, max_iter=300).fit(X, y)
        return -50 * model.predict_log_proba(X)[np.arange(20), y].sum() + abs(model.coef_).sum()

    assert objective(1e-4) < objective(1e-10) * (1 + 5e-5)


@pytest.mark.parametrize("outlier", [4096.0, 1e-3])
@pytest.mark.parametrize("order", "CF")
def test_distant_float32_column_is_moved_exactly(order, outlier):
    X, y, weights = problem("logistic", 300, 4)
    X[:, 0] += 4096
    X[0, 0], weights[0], weights[1] = np.float32(outlier), 1e-9, 0
    single = np.array(X, np.float32, order=order)
    model, expected = (LogisticRegression(tol=1e-10).fit(rows, y, weights) for rows in (single, X))
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-8)
    np.testing.assert_array_equal(single, X)


@pytest.mark.kernel
def test_scores_that_overflow_share_their_row():
    model = LogisticRegression().fit(np.arange(6.0)[:, None], [0, 0, 1, 1, 2, 2])
    model.coef_ = np.array([[-1e300], [1e300], [1e300]])
    np.testing.assert_array_equal(model.predict_proba([[1e300], [-1e300]]), [[0, 0.5, 0.5], [1, 0, 0]])
