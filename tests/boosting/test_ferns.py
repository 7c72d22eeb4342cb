import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.boosting import fern_cells, fern_posterior
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from fastml.ensemble import RandomFernsClassifier, _ferns


def problem(n, dtype=float):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 5)).round(1)
    y = (X[:, 0] > 0) + (X[:, 1] > 0.5) * 1
    y[:3] = 0, 1, 2
    X[rng.random(X.shape) < 0.05] = np.nan
    return X.astype(dtype), y, rng.integers(1, 4, n) / 2


@pytest.mark.kernel
@pytest.mark.parametrize("questions", ["threshold", "pair"])
@pytest.mark.parametrize(
    ("n", "depth", "dtype"), [(3, 1, "f8"), (64, 16, "f4"), (65, 3, "f8"), (1025, 5, "f4")]
)
def test_cells_and_posterior_match_the_oracle(questions, n, depth, dtype):
    X, y, w = problem(n, dtype)
    model = RandomFernsClassifier(7, depth=depth, questions=questions, alpha=0.5, random_state=0).fit(X, y, w)
    cells = fern_cells(X, model.features_, model.other_features_, model.thresholds_)
    assert_array_equal(model.apply(X), cells)
    assert_allclose(
        model.predict_proba(X)[-40:],
        fern_posterior(cells, y, w, cells[-40:], model.alpha_, model.evidence_scale_),
        rtol=1e-10,
    )


def test_chunks_threads_and_rows_of_weight_zero_change_no_bit(monkeypatch):
    X, y, w = problem(2500)
    w[::3] = 0
    want = RandomFernsClassifier(20, random_state=0).fit(X[w > 0], y[w > 0], w[w > 0]).predict_log_proba(X)
    monkeypatch.setattr(_ferns, "CHUNK_CELLS", 20 * 333)
    model = RandomFernsClassifier(20, random_state=0, n_jobs=1).fit(X, y, w)
    assert_array_equal(model.predict_log_proba(X), want)


@pytest.mark.parametrize("questions", ["threshold", "pair"])
def test_reads_digits(questions):
    X, y = load_digits(return_X_y=True)
    model = RandomFernsClassifier(questions=questions, random_state=0).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.95


def test_the_scale_minimises_the_loss_of_rows_left_out():
    X, y, w = problem(90)
    model = RandomFernsClassifier(15, depth=3, random_state=0).fit(X, y, w)
    cells, prior = model.apply(X), np.bincount(y, w) / w.sum()

    def loss(scale):
        left_out = [
            fern_posterior(cells, y, w * (np.arange(90) != i), cells[[i]], model.alpha_, scale, prior)
            for i in range(90)
        ]
        return log_loss(y, np.vstack(left_out), sample_weight=w)

    assert loss(model.evidence_scale_) < min(
        loss(0.9 * model.evidence_scale_), loss(1.1 * model.evidence_scale_)
    )
    assert model.set_params(calibrate=False).fit(X, y, w).evidence_scale_ == 1


def test_small_weights_are_not_drowned_by_alpha():
    X, y, _ = problem(200)
    model = RandomFernsClassifier(10, random_state=0)
    assert_allclose(
        model.fit(X, y, np.full(200, 2.0**-40)).predict_proba(X), model.fit(X, y).predict_proba(X)
    )


def test_no_question_is_wasted_on_constant_columns():
    x = 1.7e9 + np.arange(60) % 2 * 2.0**-22  # neighbouring floats
    X, y = np.c_[np.ones((60, 4)), x], np.arange(60) % 2
    model = RandomFernsClassifier(10, depth=2, random_state=0).fit(X, y)
    assert (model.features_ == 4).all()
    assert model.score(X, y) == 1


def test_a_class_of_weight_zero_is_never_predicted():
    X, y, _ = problem(200)
    model = RandomFernsClassifier(10, random_state=0).fit(X, y, y != 1)
    assert not model.predict_proba(X)[:, 1].any()


@pytest.mark.parametrize("name", ["features_", "other_features_", "cell_counts_"])
def test_overwritten_attributes_are_refused(name):
    X, y, _ = problem(50)
    model = RandomFernsClassifier(3, depth=4).fit(X, y)
    setattr(model, name, model.cell_counts_[:, :2] if name == "cell_counts_" else model.features_ + 5)
    with pytest.raises(ValueError, match=name):
        model.predict(X)


def test_tables_too_large_are_refused():
    X, y, _ = problem(50)
    with pytest.raises(MemoryError, match="ferns"):
        RandomFernsClassifier(10**9, depth=16).fit(X, y)
