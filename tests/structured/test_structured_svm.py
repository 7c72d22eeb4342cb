import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.structured import joint_feature, objective, optimum, outputs
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml._runtime.counters import counting
from fastml.structured import StructuredModel, StructuredSVM

LENGTHS = [3, 1, 2, 3, 2, 3, 1, 2]


def words(k=3, d=2, lengths=LENGTHS):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(sum(lengths)) % k)
    return rng.normal(size=(k, d))[y] + rng.normal(size=(len(y), d)), y


def split(values, lengths=LENGTHS):
    return np.split(values, np.cumsum(lengths)[:-1])


def flat(model):
    k = len(model.classes_)
    return np.r_[
        model.coef_.ravel(), model.intercept_, getattr(model, "transition_", np.zeros((k, k))).ravel()
    ]


def enumerated_chain(k):
    def best(x, w, truth=None):
        every, features = outputs(x, k)
        return every[np.argmax(features @ w + (0 if truth is None else (every != truth).sum(1)))]

    return StructuredModel(
        lambda x, y: joint_feature(x, y, k), lambda a, b: (a != b).sum(), lambda x, y, w: best(x, w, y), best
    )


@pytest.mark.kernel
@pytest.mark.parametrize("model", ["chain", "multiclass"])
def test_the_gap_brackets_the_optimum(model):
    X, y = words()
    lengths = LENGTHS if model == "chain" else [1] * len(y)
    weights = 1.0 + np.arange(len(lengths)) % 3
    problem = split(X, lengths), split(y, lengths), 3, 0.3 * weights
    least = optimum(*problem)
    for tol in (0.2, 1e-3):
        fitted = StructuredSVM(model, C=0.3, tol=tol, max_iter=10_000).fit(X, y, LENGTHS, weights)
        assert fitted.objective_ == pytest.approx(objective(flat(fitted), *problem), rel=1e-12)
        assert fitted.objective_ - fitted.duality_gap_ - 1e-8 <= least <= fitted.objective_ + 1e-8
        assert fitted.duality_gap_ <= tol * fitted.objective_


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("k", "d"), [(2, 1), (3, 8), (5, 35), (9, 70), (17, 3)])
def test_decoding_is_exact(k, d):
    lengths = [1, 2, 3, 7, 5] if k < 4 else [1, 2] * 6 + [3] * (k < 6)
    X, y = words(k, d, lengths)
    model = StructuredSVM(max_iter=3).fit(X, y, lengths)
    problem = split(X, lengths), split(y, lengths), k, np.ones(len(lengths))
    assert model.objective_ == pytest.approx(objective(flat(model), *problem))
    queries = np.random.default_rng(1).normal(size=X.shape)
    expected = [enumerated_chain(k).decode(x, flat(model)) for x in split(queries, lengths)]
    assert_array_equal(model.predict(queries, lengths), np.concatenate(expected))


@pytest.mark.kernel
@pytest.mark.parametrize("d", [2, 70])
def test_a_users_chain_reaches_the_same_objective(d):
    X, y = words(d=d)
    built_in = StructuredSVM(C=0.1, tol=0.05).fit(X, y, LENGTHS)
    custom = StructuredSVM(enumerated_chain(3), C=0.1, tol=0.05).fit(X, y, LENGTHS)
    assert abs(custom.objective_ - built_in.objective_) <= max(custom.duality_gap_, built_in.duality_gap_)
    assert custom.objective_ == pytest.approx(objective(custom.coef_, split(X), split(y), 3, np.full(8, 0.1)))
    wrong = np.concatenate(custom.predict(split(X))) != y
    assert custom.score(X, y, LENGTHS) == -wrong.sum() / len(LENGTHS)


def ordinal_model(wrap):
    """Three ordered classes, where a larger miss costs more."""

    @wrap
    def feature(x, y):
        out = np.zeros((3, len(x)))
        out[y] = x
        return out.ravel()

    return StructuredModel(
        feature,
        wrap(lambda a, b: abs(a - b)),
        wrap(lambda x, y, w: np.argmax(w.reshape(3, -1) @ x + np.abs(np.arange(3) - y))),
        wrap(lambda x, w: np.argmax(w.reshape(3, -1) @ x)),
    )


def test_compiled_functions_give_the_same_model():
    X, y = words(d=4, lengths=[150])
    plain, compiled = (
        StructuredSVM(ordinal_model(wrap), C=0.01, tol=0.05).fit(X, y) for wrap in (lambda f: f, numba.njit)
    )
    assert_allclose(compiled.coef_, plain.coef_, atol=1e-9)
    assert compiled.predict(X) == compiled.predict(list(X)) == plain.predict(X)
    assert compiled.score(X, y) > -0.4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"joint_feature": lambda x, y: np.ones(6 + y)}, "one length"),
        ({"joint_feature": lambda x, y: np.ones((3, 2))}, "1-D"),
        ({"joint_feature": lambda x, y: np.full(6, np.nan)}, "not finite"),
        ({"loss": lambda a, b: -abs(a - b)}, "0 or more"),
        ({"loss": lambda a, b: 1}, "true output"),
    ],
)
def test_faulty_functions_are_named(change, cause):
    model = StructuredModel(**vars(ordinal_model(lambda f: f)) | change)
    with pytest.raises(ValueError, match=cause):
        StructuredSVM(model).fit(words()[0], np.arange(17) % 3)


def test_a_decoder_that_is_not_exact_is_reported():
    model = StructuredModel(
        **vars(ordinal_model(lambda f: f))
        | {
            "loss_augmented_decode": lambda x, y, w: np.argmin(
                w.reshape(3, -1) @ x - np.abs(np.arange(3) - y)
            )
        }
    )
    with pytest.warns(ConvergenceWarning, match="loss_augmented_decode"):
        StructuredSVM(model).fit(*words())


@pytest.mark.kernel
def test_batches_on_any_number_of_threads():
    lengths = [3, 2] * 80
    X, y = words(3, 600, lengths)
    X[:, 20:] /= 50
    y[::7] = 0
    with fastml.thread_limit(1):
        alone = StructuredSVM(C=0.02).fit(X, y, lengths)
    assert_array_equal(flat(StructuredSVM(C=0.02).fit(X, y, lengths)), flat(alone))
    tight = StructuredSVM(C=0.02, tol=1e-5).fit(X, y, lengths)
    least = objective(flat(tight), split(X, lengths), split(y, lengths), 3, np.full(160, 0.02))
    assert alone.objective_ - alone.duality_gap_ <= least <= alone.objective_


def test_a_sequence_of_weight_zero_is_dropped():
    X, y = words()
    weighted = StructuredSVM().fit(X, y, LENGTHS, [0] + [1] * 7)
    assert_array_equal(flat(weighted), flat(StructuredSVM().fit(X[3:], y[3:], LENGTHS[1:])))


def test_a_class_of_weight_zero_is_dropped():
    X, y = words()
    weighted = StructuredSVM().fit(X, np.r_[-1, -1, -1, y[3:]], LENGTHS, [0] + [1] * 7)
    dropped = StructuredSVM().fit(X[3:], y[3:], LENGTHS[1:])
    assert_array_equal(weighted.classes_, [-1, 0, 1, 2])
    assert_array_equal(weighted.coef_[1:], dropped.coef_)
    assert_array_equal(weighted.predict(-X, LENGTHS), dropped.predict(-X, LENGTHS))


def test_without_an_intercept():
    X, y = words()
    model = StructuredSVM("multiclass", fit_intercept=False).fit(X, y)
    assert not model.intercept_.any()
    assert_allclose(model.decision_function(X), X @ model.coef_.T)


def test_running_out_of_passes_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = StructuredSVM(max_iter=2, tol=0).fit(*words(), LENGTHS)
    assert model.n_iter_ == 2


def test_handwritten_words(data_dir):
    """Trained on one fold and tested on the other nine."""
    with np.load(data_dir / "ocr_letters.npz") as data:
        X, y, lengths, training = data["X"], data["y"], np.diff(data["indptr"]), data["folds"] == 1
    rows, scores = np.repeat(training, lengths), {}
    for name in ("chain", "multiclass"):
        with counting() as work:
            model = StructuredSVM(name, C=0.1).fit(X[rows], y[rows], lengths[training])
        scores[name] = model.score(X[~rows], y[~rows], lengths[~training])
        assert work["decodings"] < 250 * (training if name == "chain" else rows).sum()
    assert scores["chain"] >= max(0.77, scores["multiclass"] + 0.05)


@pytest.mark.kernel
def test_a_sequence_that_is_decoded_in_stages():
    rng, k = np.random.default_rng(0), 300
    X = rng.normal(size=(1000, 3))
    model = StructuredSVM(C=1e-9, tol=0.5).fit(X[:k], np.arange(k))
    model.coef_, model.transition_ = rng.normal(size=(k, 3)), rng.normal(size=(k, k))
    scores, path = X @ model.coef_.T + model.intercept_, model.predict(X)
    best = scores[0]
    for row in scores[1:]:
        best = (best[:, None] + model.transition_).max(axis=0) + row
    found = scores[np.arange(len(X)), path].sum() + model.transition_[path[:-1], path[1:]].sum()
    assert found == pytest.approx(best.max(), rel=1e-12)
