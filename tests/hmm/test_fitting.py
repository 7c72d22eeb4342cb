"""Baum-Welch, sampling and the interface."""

import copy
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.hmm import by_recursion, completed_moments, component_logs, emission_logs, mixture_parts
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastml
from fastml.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM

FORMS = ("diag", "spherical", "full", "tied")
ATTRIBUTES = ("startprob_", "transmat_", "emissionprob_", "lambdas_", "weights_", "means_", "covars_")
ONE_STEP = {"n_iter": 1, "tol": -np.inf}


def attributes(model):
    return {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}


def expected_gaussians(model, X, posteriors):
    weights, means, covariances = mixture_parts(model)
    shares = posteriors[..., None] * softmax(component_logs(model, X), axis=2)
    parts = [
        completed_moments(X, shares[:, i, j], means[i, j], covariances[i, j])
        for i, j in np.ndindex(weights.shape)
    ]
    counts, means, scatters = (
        np.reshape(part, old.shape)
        for part, old in zip(zip(*parts, strict=True), (weights, means, covariances), strict=True)
    )
    form, eye = model.covariance_type, np.eye(X.shape[1])
    pooled = () if form != "tied" else 1 if isinstance(model, GMMHMM) else 0
    full = scatters.sum(pooled, keepdims=True) / counts.sum(pooled, keepdims=True)[..., None, None]
    full = {"diag": full * eye, "spherical": np.trace(full, 0, 2, 3)[..., None, None] * eye / len(eye)}.get(
        form, full
    )
    return counts / counts.sum(1, keepdims=True), means, np.broadcast_to(full, covariances.shape)


@pytest.mark.kernel
@pytest.mark.parametrize("gaps", [0, 0.3])
def test_one_step(random_model, kind, gaps):
    model = random_model(kind, 3, d=4, **ONE_STEP)
    X = model.sample(140)[0].astype(float)
    X[np.random.default_rng(0).random(X.shape) < gaps] = np.nan
    posteriors = by_recursion(model.startprob_, model.transmat_, emission_logs(model, X)).posteriors
    fitted = copy.deepcopy(model).fit(X)
    if kind == "categorical":
        counts = posteriors.T @ (np.arange(5) == X)
        assert_allclose(fitted.emissionprob_, counts / counts.sum(1, keepdims=True))
    elif kind == "poisson":
        assert_allclose(fitted.lambdas_, posteriors.T @ np.nan_to_num(X) / (posteriors.T @ ~np.isnan(X)))
    else:
        for got, expected in zip(
            mixture_parts(fitted), expected_gaussians(model, X, posteriors), strict=True
        ):
            assert_allclose(got, expected, atol=1e-8)


def test_priors_and_iterates_are_hmmlearns(random_model, kind):
    peer = pytest.importorskip("hmmlearn.hmm")
    priors = {"startprob_prior": 1.5, "transmat_prior": 1 + np.eye(3), "n_iter": 3, "tol": -np.inf}
    if kind == "categorical":
        priors |= {"emissionprob_prior": 2.0}
    elif kind != "poisson":
        priors |= {
            "means_prior": 0.5,
            "means_weight": 2.0,
            "covars_prior": 0.25,
            "covars_weight": 6.0,
            "min_covar": 0,
        }
    if kind.startswith("mixture"):  # hmmlearn takes their scatter about the previous means
        priors |= {"weights_prior": 3.0, "params": "stcw" if "diag" in kind or "full" in kind else "stc"}
    ours = random_model(kind, 3, **priors)
    theirs = getattr(peer, type(ours).__name__)(**ours.get_params())
    vars(theirs).update(copy.deepcopy({n: v for n, v in vars(ours).items() if n.endswith("_")}))
    X, lengths = ours.sample(90)[0], [50, 40]
    ours.fit(X, lengths), theirs.fit(X, lengths)
    assert_allclose(ours.monitor_.history, list(theirs.monitor_.history), rtol=1e-9)
    for name, value in attributes(ours).items():
        if not (name == "covars_" and kind == "gaussian spherical"):  # of which hmmlearn repeats each
            assert_allclose(value, getattr(theirs, name), atol=1e-8, err_msg=name)
    if not kind.startswith("mixture"):
        assert [ours.aic(X), ours.bic(X)] == pytest.approx([theirs.aic(X), theirs.bic(X)])


def test_fit_from_scratch_matches_the_truth(random_model, kind):
    truth = random_model(kind, 2, d=4, seed=3)
    truth.transmat_ = np.array([[0.95, 0.05], [0.1, 0.9]])
    X = truth.sample(1500)[0].astype(float)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    model = clone(truth).set_params(n_iter=500).fit(X)
    assert model.monitor_.converged
    assert np.diff(model.monitor_.history).min() > -1e-7
    assert model.score(X) > truth.score(X) - (15 if kind.startswith("mixture") else 0)
    fastml.save(model, file := io.BytesIO())
    loaded = fastml.load(io.BytesIO(file.getvalue()))
    assert (loaded.score(X), loaded.monitor_) == (model.score(X), model.monitor_)


def test_components_that_lie_apart_but_occur_together():
    rng = np.random.default_rng(0)
    states = np.repeat(np.arange(40) % 2, 25)
    X = (6 * states + 30 * rng.integers(2, size=1000) + rng.normal(size=1000))[:, None]
    model = GMMHMM(2, 2, n_iter=100, random_state=0).fit(X)
    assert abs(np.mean(model.predict(X) == states) - 0.5) > 0.49


def test_a_chain_that_alternates_is_found(random_model):
    truth = random_model("categorical", 2, d=5)
    truth.transmat_ = np.array([[0.05, 0.95], [0.9, 0.1]])
    X = truth.sample(2000)[0]
    assert CategoricalHMM(2, n_iter=500, random_state=0).fit(X).score(X) > truth.score(X)


def test_only_the_chosen_parameters_move(random_model, kind):
    X = random_model(kind, 3, seed=1).sample(80)[0]
    before = attributes(random_model(kind, 3))
    for name in before:
        after = attributes(random_model(kind, 3, params=name[0], **ONE_STEP).fit(X))
        assert [n for n in before if not np.array_equal(before[n], after[n])] == [name]


def test_zeros_stay_and_an_unreachable_state_is_kept(random_model, kind):
    model = random_model(kind, 3, n_iter=3, tol=-np.inf, transmat_prior=2)
    model.startprob_, model.transmat_ = [1, 0, 0], np.array([[0.9, 0.1, 0], [0, 1, 0], [0.2, 0.3, 0.5]])
    X, before = model.sample(60)[0], attributes(model)
    model.fit(X)
    assert_array_equal(model.transmat_ == 0, before["transmat_"] == 0)
    for name in set(before) - {"startprob_", "transmat_", "covars_" if kind == "gaussian tied" else ""}:
        assert_allclose(getattr(model, name)[2], before[name][2], atol=1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_a_state_seen_only_at_the_last_step(form):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=40), rng.normal(size=40) + 20, 500][:, None]
    model = GaussianHMM(3, form, n_iter=20, random_state=0).fit(X)
    assert_allclose(model.transmat_.sum(1), 1)
    assert np.isfinite(model.score(X))
    assert sorted(np.bincount(model.predict(X))) == [1, 40, 40]


@pytest.mark.parametrize("family", [GaussianHMM, GMMHMM])
@pytest.mark.parametrize("form", FORMS)
def test_the_variance_of_small_returns(family, form):
    X = np.random.default_rng(0).normal(size=(400, 1)) * 1e-3
    assert family(covariance_type=form).fit(X).covars_.item() == pytest.approx(X.var(), rel=1e-9)


@pytest.mark.parametrize("form", ["diag", "full"])
def test_each_column_has_its_own_origin_and_units(random_model, form):
    X, units, origin = random_model(f"gaussian {form}", 3).sample(500)[0], [1e-9, 1, 1e12], [0, 1.7e9, 0]
    plain, moved = (GaussianHMM(3, form, n_iter=8, tol=-np.inf, random_state=0) for _ in range(2))
    other = X * units + origin
    assert_allclose(moved.fit(other).predict_proba(other), plain.fit(X).predict_proba(X), atol=1e-4)


def test_states_far_apart_keep_their_own_variance():
    noise = np.random.default_rng(0).normal(size=(2, 500))
    X = (noise + np.array([[0], [1e4]])).reshape(-1, 1)
    model = GaussianHMM(2, random_state=0).fit(X)
    assert_allclose(np.sort(model.covars_.ravel()), np.sort(noise.var(1)), rtol=1e-4)


def test_a_start_far_from_the_data():
    X = np.random.default_rng(0).normal(size=(300, 1)) + 1.7e9
    model = GaussianHMM(init_params="stc", **ONE_STEP)
    model.means_ = [[0]]
    assert model.fit(X).covars_.item() == pytest.approx(X.var(), rel=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("form", FORMS)
def test_degenerate_data(form):
    x = np.random.default_rng(0).normal(size=50)
    for X in (np.c_[x, 2 * x, np.full(50, 7.0)], np.zeros((20, 2)), np.c_[x > 0], np.ones((1, 2))):
        for model in (
            GaussianHMM(3, form, random_state=0),
            GMMHMM(2, 3, covariance_type=form, random_state=0),
        ):
            assert np.isfinite(model.fit(X).score(X))


def test_a_column_that_varies_in_one_row_keeps_its_units():
    X = np.random.default_rng(0).normal(size=(30_000, 2)) * [1e6, 0]
    X[12_346, 1] = 1e-3
    assert GaussianHMM().fit(X).covars_[0, 1, 1] == pytest.approx(X[:, 1].var())


def test_samples_follow_the_model(random_model, kind):
    model = random_model(kind, 2, d=2, seed=2)
    X, states = model.sample(20_000, currstate=1)
    assert states[0] == 1
    assert_allclose(np.bincount(states) / len(states), model.get_stationary_distribution(), atol=0.02)
    stepped = copy.deepcopy(model).set_params(params="tmcwel", **ONE_STEP).fit(X)
    assert 0 < stepped.score(X) - model.score(X) < 25


def test_stationary_distributions():
    model = CategoricalHMM(3)
    for matrix, expected in (
        ([[1, 1e-20, 0], [3e-20, 1, 0], [0.5, 0, 0.5]], [0.75, 0.25, 0]),
        (np.roll(np.eye(3), 1, 1), [1 / 3] * 3),
        ([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], [0, 0, 1]),
    ):
        model.transmat_ = matrix
        assert_allclose(model.get_stationary_distribution(), expected, atol=1e-12)


def test_edits_in_place_are_seen(random_model):
    model = random_model("gaussian diag", 2)
    X = model.sample(20)[0]
    before = model.score(X)
    model.means_[0] += 1
    assert model.score(X) == copy.deepcopy(model).score(X) != before
    with pytest.raises(ValueError, match="read-only"):
        model.covars_[0] = 1


@pytest.mark.parametrize("form", FORMS)
def test_covariances_can_be_set_as_they_are_read(random_model, form):
    model = random_model(f"gaussian {form}", 2)
    X = model.sample(20)[0]
    before, model.covars_ = model.score(X), model.covars_
    assert model.score(X) == before
    assert model.covars_.shape == (2, model.n_features, 3)


def test_running_out_of_iterations_is_reported(random_model):
    model = random_model("poisson", 3, n_iter=2, tol=0)
    with pytest.warns(ConvergenceWarning, match="n_iter=2"):
        model.fit(random_model("poisson", 3, seed=1).sample(100)[0])
    assert (model.monitor_.iter, model.monitor_.converged) == (2, False)


@pytest.mark.parametrize(
    "lengths", [[4], [2, 2, 2], [5, 0], [6, -1], [2.5, 2.5], [], 5, [[5]], ["5"], [2**63 - 1] * 2]
)
def test_bad_lengths(random_model, lengths):
    model = random_model("categorical", 2)
    for method in (model.fit, model.score):
        with pytest.raises(ValueError, match="lengths"):
            method(np.zeros((5, 1)), lengths)


@pytest.mark.parametrize(
    ("model", "X", "cause"),
    [
        (CategoricalHMM(), [[0], [-1]], "symbols"),
        (CategoricalHMM(), [[0], [0.5]], "symbols"),
        (CategoricalHMM(), [[0, 1]], "features"),
        (CategoricalHMM(n_features=2), [[2]], "symbol 2"),
        (PoissonHMM(), [[1.5]], "counts"),
        (PoissonHMM(transmat_prior=[1, 2, 3]), [[1]], "transmat_prior"),
        (GaussianHMM(), [[1, np.nan]], "Column 1"),
        (GaussianHMM(), [[1e300], [-1e300]], "overflows"),
        (GMMHMM(means_weight=-1), [[1.0]], "means_weight"),
    ],
)
def test_bad_fits(model, X, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X)
    with pytest.raises(NotFittedError):
        model.score(X)


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.float32])
def test_unknown_symbols_in_a_query(random_model, dtype):
    model = random_model("categorical", 2)
    assert model.score(np.array([[0], [3]], dtype)) == model.score([[0.0], [3.0]])
    for symbol in (-1, 4):
        with pytest.raises(ValueError, match="symbol"):
            model.score(np.array([[0], [symbol]], dtype))


def test_too_many_symbols_are_refused():
    with pytest.raises(MemoryError, match="symbols"):
        CategoricalHMM().fit([[2**45]])


def test_bad_attributes_are_named(random_model, kind):
    X = random_model(kind, 3).sample(5)[0]
    for name, value in attributes(random_model(kind, 3)).items():
        for bad in (value[:2], value * np.nan, *([-value] if name != "means_" else [])):
            model = random_model(kind, 3)
            with pytest.raises(ValueError, match=name):  # noqa: PT012
                setattr(model, name, bad if (name, kind) != ("covars_", "gaussian tied") else bad[:, :2])
                model.score(X)


@pytest.mark.parametrize("form", ["diag", "full", "spherical", "tied"])
@pytest.mark.parametrize(("apart", "outliers"), [(1e7, []), (4, [[1e9, 1e9]]), (4, [[99_999, 0]])])
def test_far_rows_do_not_widen_the_other_states(form, apart, outliers):
    rng = np.random.default_rng(0)
    states = np.repeat(rng.integers(2, size=100), 20)
    X = np.vstack([rng.normal(size=(2000, 2)) + apart * states[:, None], *outliers])
    model = GaussianHMM(2 + len(outliers), form, n_iter=50, random_state=0).fit(X)
    found = model.predict(X)[:2000]
    assert ((found == found[0]) == (states == states[0])).mean() > 0.99
    assert_allclose(model.covars_[np.unique(found), 0, 0], 1, atol=0.1)
