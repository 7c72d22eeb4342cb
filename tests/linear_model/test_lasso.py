import numpy as np
import pytest
import scipy.sparse as sp
from oracles.lasso import centred, objective, violation
from sklearn import config_context
from sklearn import linear_model as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import fastml
from fastml._runtime.counters import counting
from fastml.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV, enet_path, lasso_path

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

FORMS = {"rows": np.asarray, "columns": np.asfortranarray, "csr": sp.csr_array, "csc": sp.csc_array}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
tall_and_wide = pytest.mark.parametrize("shape", [(150, 12), (45, 130)], ids=["tall", "wide"])


def problem(n, p, density=0.4, correlation=0.6, seed=0):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + correlation * rng.normal(size=(n, 1))) * (rng.random((n, p)) < density)
    return X, X[:, :8] @ rng.normal(size=min(p, 8)) + 0.3 * rng.normal(size=n) + 2


def breach(model, X, y, weights=None):
    l1, l2 = model.alpha * model.l1_ratio, model.alpha * (1 - model.l1_ratio)
    return violation(*centred(X, y, weights, model.fit_intercept), model.coef_, l1, l2, model.positive)


@pytest.mark.kernel
@each_form
@pytest.mark.parametrize("shape", [(1, 3), (30, 1), (200, 64), (37, 65), (257, 300), (61, 1100)])
@pytest.mark.parametrize(
    ("l1_ratio", "positive", "plain"), [(1, False, True), (0.5, True, False), (0, False, False)]
)
def test_the_solution_is_optimal(form, shape, l1_ratio, positive, plain):
    X, y = problem(*shape)
    weights = None if plain else np.random.default_rng(1).integers(len(y) == 1, 4, len(y))
    model = ElasticNet(0.02, l1_ratio=l1_ratio, positive=positive, tol=1e-10).fit(form(X), y, weights)
    assert breach(model, X, y, weights) < 1e-8
    assert np.average(y - model.predict(X), weights=weights) == pytest.approx(0, abs=1e-10)


@each_form
@tall_and_wide
def test_single_precision_and_no_intercept(form, shape):
    X, y = problem(*shape)
    X = X.astype(np.float32)
    model = Lasso(0.02, fit_intercept=False).fit(form(X), y)
    assert (model.coef_.dtype, model.intercept_) == (np.float32, 0)
    assert breach(model, X, y) < 1e-5


@each_form
@tall_and_wide
def test_raw_columns_reach_the_optimum_by_default(form, shape):
    X, y = problem(*shape)
    X[:, 0] = 1.7e9 + X[:, 0]
    X[:, 1] = 1.7e18 + 1e15 * X[:, 1]
    X[:, 2] *= 1e-9
    X[:, 9] = 0.1
    model = Lasso(0.01).fit(form(X), y + 1e6)
    assert breach(model, X, y + 1e6) < 1e-8
    assert model.coef_[9] == 0
    assert np.mean(y + 1e6 - model.predict(X)) == pytest.approx(0, abs=1e-5)


def test_nearly_collinear_columns_take_few_sweeps():
    t = np.linspace(1, 2, 200)
    X, y = t[:, None] ** np.arange(1, 9), np.sin(6 * t)
    model = Lasso(1e-6).fit(X, y)
    assert breach(model, X, y) < 1e-8
    assert model.n_iter_ < 30


@tall_and_wide
def test_duplicate_columns(shape):
    X, y = problem(*shape)
    X = np.hstack([X, X[:, :5], -X[:, :2]])
    assert breach(Lasso(0.003).fit(X, y), X, y) < 1e-8


@each_form
def test_no_penalty_is_least_squares(form):
    X, y = problem(280, 270)
    np.testing.assert_allclose(
        Lasso(0).fit(form(X), y).coef_, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean())[0], atol=1e-6
    )


@tall_and_wide
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
def test_an_unfinished_fit_warns_and_its_gap_is_a_bound(shape, l1_ratio):
    X, y = problem(*shape, density=1, correlation=3)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        rough = ElasticNet(0.002, l1_ratio=l1_ratio, max_iter=1, tol=1e-12).fit(X, y)
    exact = ElasticNet(0.002, l1_ratio=l1_ratio).fit(X, y)
    values = [
        objective(*centred(X, y), m.coef_, 0.002 * l1_ratio, 0.002 * (1 - l1_ratio)) for m in (rough, exact)
    ]
    assert 0 < values[0] - values[1] <= rough.dual_gap_
    assert rough.n_iter_ == 1


@tall_and_wide
def test_targets_are_fitted_apart_and_start_warm(shape):
    X, y = problem(*shape)
    Y = np.column_stack([y, X[:, 3] - y, np.full(len(y), 0.1)])
    model = Lasso(0.02, warm_start=True).fit(X, Y)
    np.testing.assert_allclose(model.coef_, [Lasso(0.02).fit(X, column).coef_ for column in Y.T], atol=1e-9)
    assert max(model.n_iter_) > 1
    assert max(model.fit(X, Y).n_iter_) == 1
    with pytest.raises(ValueError, match="warm start"):
        model.fit(X[:, 1:], Y)


@each_form
@tall_and_wide
def test_bad_values_are_refused_even_at_weight_zero(form, shape):
    X, y = problem(*shape)
    with pytest.raises(ValueError, match="overflow"):
        Lasso().fit(form(X * 1e200), y)
    X[3, -1] = np.nan
    for weights in (None, np.arange(len(y)) != 3):
        with pytest.raises(ValueError, match="NaN"):
            Lasso().fit(form(X), y, weights)


def test_threads_do_not_change_a_bit_of_a_wide_fit():
    X, y = problem(300, 2100)
    with fastml.thread_limit(1):
        expected = Lasso(0.01).fit(X, y).coef_
    np.testing.assert_array_equal(Lasso(0.01).fit(X, y).coef_, expected)


@each_form
@tall_and_wide
def test_every_step_of_a_path_is_optimal(form, shape):
    X, y = problem(*shape)
    with counting() as work:
        alphas, coefs, _ = lasso_path(form(X), y, alphas=30, tol=1e-9)
    assert not coefs[:, 0].any()
    assert coefs[:, 1].any()
    assert alphas[-1] == pytest.approx(alphas[0] / 1000)
    assert (
        max(violation(*centred(X, y, None, False), w, a) for a, w in zip(alphas, coefs.T, strict=True)) < 1e-7
    )
    assert work["descent passes"] <= 60


@pytest.mark.parametrize("form", [np.asarray, sp.csc_array])
@tall_and_wide
def test_a_path_of_several_targets_shares_its_support(form, shape):
    X, y = problem(*shape)
    Y, options = np.column_stack([y, X[:, 3] - y]), {"alphas": 5, "eps": 0.05, "tol": 1e-10}
    for got, expected in zip(
        enet_path(form(X), Y, **options), theirs.enet_path(X, Y, **options), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@tall_and_wide
@pytest.mark.parametrize(
    ("cv", "intercept"),
    [
        (3, True),
        (KFold(2, shuffle=True, random_state=0), False),
        (TimeSeriesSplit(2), True),
        (ShuffleSplit(2, random_state=0), False),
    ],
)
def test_held_out_errors_are_those_of_separate_fits(form, shape, cv, intercept):
    X, y = problem(*shape)
    weights, options = (
        np.random.default_rng(0).integers(0, 4, len(y)),
        {"fit_intercept": intercept, "tol": 1e-10},
    )
    model = ElasticNetCV(l1_ratio=[0.4, 1], alphas=4, eps=0.02, cv=cv, **options).fit(form(X), y, weights)
    expected = np.empty_like(model.mse_path_)
    kept = np.flatnonzero(weights)
    splits = [(kept[a], kept[b]) for a, b in KFold(3).split(kept)] if cv == 3 else list(cv.split(X))
    for which, step, fold in np.ndindex(expected.shape):
        (train, test), alpha = splits[fold], model.alphas_[which, step]
        alone = ElasticNet(alpha, l1_ratio=model.l1_ratio[which], **options).fit(
            X[train], y[train], weights[train]
        )
        expected[which, step, fold] = np.average(
            (alone.predict(X[test]) - y[test]) ** 2, weights=weights[test]
        )
    np.testing.assert_allclose(model.mse_path_, expected, rtol=1e-6)
    assert model.alpha_ == model.alphas_.flat[expected.mean(axis=2).argmin()]
    refit = ElasticNet(model.alpha_, l1_ratio=model.l1_ratio_, **options).fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), refit.predict(X), atol=1e-6)


def test_folds_read_the_rows_once():
    X, y = problem(500, 20)
    with counting() as work:
        LassoCV().fit(X, y)
    assert work["moment rows"] == 500


def test_groups_reach_the_splitter():
    X, y = problem(60, 5)
    groups = np.arange(60) % 4
    expected = LassoCV(cv=list(GroupKFold(2).split(X, y, groups))).fit(X, y)
    with config_context(enable_metadata_routing=True):
        np.testing.assert_array_equal(
            LassoCV(cv=GroupKFold(2)).fit(X, y, groups=groups).mse_path_, expected.mse_path_
        )
    with pytest.raises(ValueError, match="routing"):
        LassoCV().fit(X, y, groups=groups)


def test_raw_housing_data(data_dir):
    with np.load(data_dir / "california_housing.npz") as data:
        X, y = data["X"], data["y"].astype(float)
    assert breach(Lasso().fit(X, y), X, y) < 1e-10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": [1, np.nan]}, "alphas"),
        ({"alphas": [-1]}, "alphas"),
        ({"alphas": []}, "alphas"),
        ({"l1_ratio": 0}, "alphas"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio"),
        ({"cv": [(np.arange(20), np.arange(0))]}, "no fold"),
    ],
)
def test_bad_searches_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ElasticNetCV(**options).fit(*problem(20, 3))


@each_form
@tall_and_wide
def test_a_constant_target_gives_the_constant(form, shape):
    X, _ = problem(*shape)
    model = LassoCV(alphas=3).fit(form(X), np.full(len(X), 0.1))
    assert (model.coef_.any(), model.intercept_) == (False, 0.1)
