import io

import numpy as np
import pytest
from oracles.lasso import least_angle, matching_pursuit, violation
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastml
from fastml.decomposition import (
    DictionaryLearning,
    MiniBatchDictionaryLearning,
    SparseCoder,
    dict_learning,
    sparse_encode,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

ALGORITHMS = ["omp", "lars", "lasso_lars", "lasso_cd", "threshold"]
LASSOS = ["lasso_lars", "lasso_cd"]
each_shape = pytest.mark.parametrize(("n_atoms", "length"), [(1, 4), (7, 9), (32, 16), (65, 21), (130, 30)])


def problem(n_atoms, length, n=26, seed=0):
    rng = np.random.default_rng(seed)
    atoms = rng.normal(size=(n_atoms, length)) + 0.5
    return rng.normal(size=(n, length)), atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def planted(n, n_atoms=24, length=16):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(n_atoms, length))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    chosen = rng.permuted(np.tile(np.arange(n_atoms) < 2, (n, 1)), axis=1)
    codes = chosen * rng.uniform(1, 2, chosen.shape) * rng.choice([-1, 1], chosen.shape)
    return codes @ atoms + 0.01 * rng.normal(size=(n, length)), atoms


@pytest.mark.kernel
@each_shape
@pytest.mark.parametrize(("algorithm", "oracle"), [("omp", matching_pursuit), ("lars", least_angle)])
def test_greedy_codes_match_the_oracle(n_atoms, length, algorithm, oracle):
    X, atoms = problem(n_atoms, length)
    k = min(n_atoms, length - 2, 12)
    codes = sparse_encode(X, atoms, algorithm=algorithm, n_nonzero_coefs=k)
    np.testing.assert_allclose(codes, [oracle(atoms, x, k) for x in X], atol=1e-9)


@pytest.mark.kernel
@each_shape
@pytest.mark.parametrize("algorithm", LASSOS)
@pytest.mark.parametrize(("alpha", "positive"), [(0.5, False), (0.01, False), (0.05, True), (0, False)])
def test_lasso_codes_are_optimal(n_atoms, length, algorithm, alpha, positive):
    X, atoms = problem(n_atoms, length)
    codes = sparse_encode(X, atoms, algorithm=algorithm, alpha=alpha, positive=positive)
    assert max(violation(atoms.T, x, w, alpha, 0, positive) for x, w in zip(X, codes, strict=True)) < 1e-7


@pytest.mark.parametrize("algorithm", LASSOS)
@pytest.mark.parametrize("positive", [False, True])
def test_ties_and_dependent_atoms(algorithm, positive):
    rng = np.random.default_rng(0)
    atoms, X = rng.integers(-1, 2, (40, 6)) + 0.0, rng.integers(-2, 3, (300, 6)) + 0.0
    atoms = np.vstack([atoms, atoms[:5], -atoms[:5], np.zeros(6)])
    codes = sparse_encode(X, atoms, algorithm=algorithm, alpha=0.1, positive=positive)
    assert max(violation(atoms.T, x, w, 0.1, 0, positive) for x, w in zip(X, codes, strict=True)) < 1e-7


@pytest.mark.parametrize("positive", [False, True])
def test_threshold(positive):
    X, atoms = problem(70, 9)
    products = X @ atoms.T
    expected = np.maximum(products - 0.4, 0) + (not positive) * np.minimum(products + 0.4, 0)
    codes = sparse_encode(X, atoms, algorithm="threshold", alpha=0.4, positive=positive)
    np.testing.assert_allclose(codes, expected, atol=1e-14)


def test_matching_pursuit_ends_when_nothing_is_left():
    _, atoms = problem(20, 12)
    codes = sparse_encode(np.vstack([3 * atoms[4], np.zeros(12)]), atoms, algorithm="omp", n_nonzero_coefs=6)
    assert np.argwhere(codes).tolist() == [[0, 4]]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_units_batches_and_precision_do_not_matter(algorithm):
    X, atoms = problem(40, 20, n=60)
    X, options = X.astype(np.float32), {"algorithm": algorithm, "n_nonzero_coefs": 5}
    codes = sparse_encode(X.astype(float), atoms, alpha=0.25, **options)
    np.testing.assert_array_equal(
        sparse_encode(X[31:], atoms, alpha=0.25, **options), codes[31:].astype(X.dtype)
    )
    for unit in (2.0**-60, 2.0**60):
        np.testing.assert_array_equal(
            sparse_encode(X.astype(float) * unit, atoms, alpha=unit / 4, **options), codes * unit
        )


@pytest.mark.parametrize("algorithm", LASSOS)
def test_running_out_of_iterations_warns(algorithm):
    with pytest.warns(ConvergenceWarning):
        sparse_encode(*problem(40, 20), algorithm=algorithm, alpha=0.01, max_iter=1)


def test_descent_starts_from_init():
    X, atoms = problem(40, 20)
    codes = sparse_encode(X, atoms, alpha=0.1)
    resumed = sparse_encode(X, atoms, algorithm="lasso_cd", alpha=0.1, init=codes, max_iter=1)
    np.testing.assert_allclose(resumed, codes, atol=1e-10)
    far = sparse_encode(X, atoms, algorithm="lasso_cd", alpha=0.1, init=np.ones_like(codes))
    np.testing.assert_allclose(far, codes, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "omp", "positive": True}, "positive"),
        ({"algorithm": "omp", "n_nonzero_coefs": 9}, "only 8 atoms"),
        ({"algorithm": "lasso_cd", "init": np.zeros((2, 8))}, "init"),
        ({"dictionary": np.ones((8, 4))}, "features"),
        ({"dictionary": np.full((8, 5), 1e200)}, "overflow"),
        ({"alpha": -1}, "alpha"),
    ],
)
def test_bad_arguments(options, message):
    X, atoms = problem(8, 5)
    with pytest.raises(ValueError, match=message):
        sparse_encode(X, **{"dictionary": atoms} | options)


def test_the_coder_follows_its_dictionary():
    X, atoms = problem(12, 12)
    coder = SparseCoder(atoms, transform_n_nonzero_coefs=12, split_sign=True)
    codes = coder.transform(X)
    assert codes.min() == 0
    assert len(coder.fit(X).get_feature_names_out()) == codes.shape[1] == 24
    np.testing.assert_allclose(coder.inverse_transform(codes), X, atol=1e-8)
    fastml.save(coder, file := io.BytesIO())
    np.testing.assert_array_equal(fastml.load(io.BytesIO(file.getvalue())).transform(X), coder.transform(X))
    atoms *= 2
    np.testing.assert_allclose(coder.transform(X), codes / 2)


@pytest.mark.parametrize(
    "model",
    [
        DictionaryLearning(24, alpha=0.3, tol=1e-5, random_state=0),
        DictionaryLearning(24, alpha=0.3, tol=1e-5, fit_algorithm="cd", random_state=0),
        MiniBatchDictionaryLearning(30, alpha=0.3, batch_size=100, tol=0, max_iter=20, random_state=0),
    ],
)
def test_planted_atoms_are_recovered(model):
    X, atoms = planted(1500)
    likeness = abs(atoms @ clone(model).fit(X).components_.T).max(axis=1)
    assert np.mean(likeness > 0.99) >= 0.9


@pytest.mark.parametrize("positive", [False, True])
def test_the_objective_falls_and_is_reported_truly(positive):
    X, _ = planted(200)
    options = {"positive_code": positive, "positive_dict": positive}
    with pytest.warns(ConvergenceWarning, match="max_iter=15"):
        codes, atoms, errors = dict_learning(X, 20, alpha=0.2, max_iter=15, random_state=0, **options)
    assert (np.diff(errors) < 0).all()
    cost = ((X - codes @ atoms) ** 2).sum() / 2 + 0.2 * abs(codes).sum()
    assert errors[-1] == pytest.approx(cost, rel=1e-10)
    assert np.linalg.norm(atoms, axis=1).max() < 1 + 1e-12
    assert (min(codes.min(), atoms.min()) >= 0) == positive


def test_partial_fits_equal_one_pass():
    X, atoms = planted(120)
    options = {"alpha": 0.2, "dict_init": atoms + 0.1, "random_state": 0}
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        whole = MiniBatchDictionaryLearning(24, batch_size=40, shuffle=False, max_iter=1, **options).fit(X)
    model = MiniBatchDictionaryLearning(24, **options)
    for batch in np.split(X, 3):
        model.partial_fit(batch)
    np.testing.assert_array_equal(model.components_, whole.components_)
    model.components_ = model.components_[:5]
    with pytest.raises(ValueError, match="components_"):
        model.partial_fit(X)


def test_an_outlier_does_not_make_the_other_atoms_count_as_unused():
    rng = np.random.default_rng(0)
    X = np.vstack([np.eye(5)[rng.integers(4, size=200)] * rng.uniform(2, 4, (200, 1)), [0, 0, 0, 0, 1e9]])
    model = DictionaryLearning(5, alpha=0.1, dict_init=np.eye(5), max_iter=3, random_state=0).fit(X)
    np.testing.assert_allclose(model.components_, np.eye(5), atol=1e-9)
