"""Scores, posteriors, best paths and expected moves, against enumeration and against plain recursions."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.hmm import by_enumeration, by_recursion, emission_logs, path_score

import fastml
from fastml._runtime.counters import counting
from fastml.hmm import CategoricalHMM, GaussianHMM, PoissonHMM, _inference

pytestmark = pytest.mark.kernel


def check(model, X, lengths=None, oracle=by_recursion):
    chain, edges = (model.startprob_, model.transmat_), np.cumsum(lengths or [len(X)])[:-1]
    logs = np.split(emission_logs(model, X), edges)
    parts = [oracle(*chain, part) for part in logs]
    total, posteriors = model.score_samples(X, lengths)
    assert [total, model.score(X, lengths)] == pytest.approx(
        [sum(p.log_likelihood for p in parts)] * 2, rel=1e-12
    )
    assert_allclose(posteriors, np.vstack([p.posteriors for p in parts]), atol=1e-9)
    best, path = model.decode(X, lengths)
    walked = sum(path_score(*chain, *pair) for pair in zip(logs, np.split(path, edges), strict=True))
    assert [best, walked] == pytest.approx([sum(p.best_score for p in parts)] * 2, rel=1e-12)
    stepped = (
        copy.deepcopy(model).set_params(params="st", init_params="", n_iter=1, tol=-np.inf).fit(X, lengths)
    )
    moves = sum(p.moves for p in parts)
    assert_allclose(stepped.transmat_ * moves.sum(1, keepdims=True), moves, rtol=1e-8, atol=1e-9)
    assert_allclose(stepped.startprob_, np.mean([p.posteriors[0] for p in parts], 0), atol=1e-9)


def with_gaps(X, share=0.3):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def line_model(means, matrix, start=None):
    model = GaussianHMM(len(means), random_state=0)
    model.means_, model.covars_ = np.array(means, float)[:, None], np.ones((len(means), 1))
    model.transmat_, model.startprob_ = (
        np.array(matrix, float),
        np.eye(len(means))[0] if start is None else np.array(start),
    )
    return model


def left_to_right(k, leaving):
    matrix = (1 - leaving) * np.eye(k) + leaving * np.eye(k, k=1)
    matrix[-1, -1] = 1
    return matrix


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(_inference, "PIECE_ROWS", (600, 600))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("zeros", [False, True])
def test_against_enumeration(random_model, kind, gaps, zeros):
    model = random_model(kind, 3)
    if zeros:
        model.startprob_, model.transmat_ = (
            np.array([0.4, 0.6, 0]),
            np.array([[0, 0.7, 0.3], [0.5, 0.5, 0], [0, 0, 1]]),
        )
    X = model.sample(16)[0].astype(float)
    check(model, with_gaps(X) if gaps else X, [6, 1, 2, 7], by_enumeration)


@pytest.mark.parametrize("k", [1, 2, 4, 5, 8, 9, 13, 17, 26, 35])
def test_any_number_of_states(random_model, k):
    for kind in ("categorical", "poisson", "mixture diag"):
        model = random_model(kind, k)
        check(model, model.sample(170)[0], [131, 1, 38])


def test_long_sequences_among_short_ones(random_model, kind, short_pieces):
    model, lengths = random_model(kind, 5), [3, 601, 1, 1, 40, 1250]
    check(model, with_gaps(model.sample(sum(lengths))[0], 0.1), lengths)


def test_a_chain_that_forgets_is_not_swept(random_model):
    model = random_model("gaussian diag", 4)
    X = model.sample(40_000)[0]
    for method, walks in ((model.score, 1), (model.predict, 1), (model.predict_proba, 2)):
        with counting() as work:
            method(X)
        assert work["chain steps"] < (walks + 0.4) * len(X)
        assert work["chain steps in logarithms"] == 0


@pytest.mark.parametrize("k", [3, 10])
def test_a_state_that_underflows_and_proves_right(k, short_pieces):
    """The first state falls 20,000 nats behind, and cannot be entered again."""
    model = line_model(10 * np.arange(k), left_to_right(k, 0.01))
    X = np.r_[np.zeros(300), np.full(400, 10), np.zeros(900), np.full(200, 10)][:, None]
    check(model, X + np.random.default_rng(0).normal(size=X.shape))
    assert_array_equal(model.predict(X), np.arange(1800) >= 1600)


@pytest.mark.parametrize("k", [3, 9])
def test_states_that_cannot_be_reached_yet_need_no_logarithms(random_model, k):
    model = random_model("categorical", k)
    model.startprob_, model.transmat_ = np.eye(k)[0], left_to_right(k, 0.2)
    with counting() as work:
        check(model, model.sample(60)[0], [2, 18, 40])
    assert work["chain steps in logarithms"] == 0


def test_a_state_that_is_never_reached(short_pieces):
    model = line_model([0, 2, 30], [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0.5, 0.5]])
    X = model.sample(1500)[0]
    X[[100, 499, 900]] = 25
    check(model, X)


def test_states_that_are_never_left(short_pieces):
    model = line_model([0, 3, 6], np.eye(3), [0.2, 0.3, 0.5])
    check(model, np.r_[np.full(700, 6.0), np.zeros(701), np.full(300, 1.4)][:, None])


@pytest.mark.parametrize("leaving", [1e-30, 1e-130, 1e-290, 1e-320])
def test_rare_moves_and_outliers(leaving, short_pieces):
    model = line_model([0, 4, 40], np.eye(3) + leaving)
    rng = np.random.default_rng(0)
    X = np.repeat(rng.choice([0.0, 4, 40], 50), 30)[:, None] + rng.normal(size=(1500, 1))
    X[[0, 499, 500, 999, 1200]] = [[90], [60], [-50], [40], [-300]]
    check(model, X)
    check(model, X, [1] * 20 + [2] * 10 + [20] * 73)


def test_a_wrong_guess_is_caught(short_pieces):
    """Any moderate belief gives way within a run-up, but the true one is too firm."""
    model = line_model([0, 4], [[1, 1e-300], [0.5, 0.5]])
    X = np.r_[np.zeros(560), np.full(60, 4.0), np.zeros(580)][:, None]
    check(model, X)
    with counting() as work:
        model.score(X)
    assert work["chain steps"] > 2 * len(X)


def test_a_long_gap_in_a_slow_chain(short_pieces):
    model = line_model([0, 2], [[0.999, 0.001], [0.002, 0.998]])
    X = model.sample(2400)[0]
    X[500:1900] = np.nan
    check(model, X)


def test_tied_paths_are_joined_up(short_pieces):
    model = CategoricalHMM(3)
    model.startprob_, model.transmat_, model.emissionprob_ = (
        np.full(3, 1 / 3),
        (1 - np.eye(3)) / 2,
        np.ones((3, 1)),
    )
    check(model, np.zeros((1803, 1)))
    model.transmat_ = np.roll(np.eye(3), 1, axis=1)
    check(model, np.zeros((1803, 1)))
    model.transmat_ = np.full((3, 3), 1 / 3)
    assert not model.predict(np.zeros((1803, 1))).any()


def test_a_million_steps():
    """With states that are never left, the answers have a closed form."""
    X = np.random.default_rng(0).normal(size=(10**6, 1))
    X[:500_000] += 1
    X -= X.mean() - 0.5 - 1e-6
    model = line_model([0, 1], np.eye(2), [0.5, 0.5])
    totals = np.log(0.5) - 0.5 * ((X - [0, 1]) ** 2 + np.log(2 * np.pi)).T.copy().sum(1)
    tracemalloc.start()
    total, posteriors = model.score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * posteriors.nbytes
    assert total == pytest.approx(np.logaddexp(*totals), rel=1e-12)
    assert abs(posteriors[:, 1] - 1 / (1 + np.exp(-1))).max() < 1e-6
    assert model.predict(X).all()


def test_thread_count_does_not_change_a_bit(random_model, kind):
    def results():
        model = random_model(kind, 3, n_iter=2, tol=-np.inf).fit(X, lengths)
        return (
            model.transmat_,
            model.score(X, lengths),
            model.score_samples(X, lengths),
            model.decode(X, lengths),
        )

    lengths = [7000] + [10] * 300
    X = random_model(kind, 3, seed=1).sample(10_000)[0]
    with fastml.thread_limit(1):
        expected = results()
    np.testing.assert_equal(results(), expected)


def test_other_sequences_do_not_change_a_bit(random_model, kind):
    model = random_model(kind, 5)
    X = model.sample(3000)[0]
    assert_array_equal(model.predict_proba(X, [30] * 100)[-60:-30], model.predict_proba(X[-60:-30]))


@pytest.mark.parametrize("n_rows", [3, 5000])
def test_impossible_sequences(n_rows):
    symbols, counts = CategoricalHMM(2), PoissonHMM(2)
    symbols.emissionprob_, counts.lambdas_ = np.eye(2, 3), [[0, 1], [0, 2]]
    for model, odd in (
        (symbols, [1]),
        (symbols, [2]),
        (counts, [1, 0]),
        (line_model([0, 1], np.eye(2)), [1e200]),
    ):
        model.startprob_, model.transmat_ = [0.5, 0.5], np.eye(2)
        X = np.zeros((n_rows, len(odd)))
        assert np.isfinite(model.score(X))
        X[n_rows // 2] = odd
        assert model.score(X) == -np.inf
        for method in (model.predict, model.predict_proba):
            with pytest.raises(ValueError, match="probability 0"):
                method(X)


def test_map_decoding(random_model):
    model = random_model("gaussian diag", 4, algorithm="map")
    X = model.sample(200)[0]
    figure, states = model.decode(X)
    assert_array_equal(states, model.predict_proba(X).argmax(1))
    assert figure == pytest.approx(model.predict_proba(X).max(1).sum())
    assert model.decode(X, algorithm="viterbi")[0] < model.score(X)
