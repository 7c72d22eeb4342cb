"""Brute force in extended precision, and awkward data to try it on."""

import numpy as np

LONG = np.longdouble


def distances(A, B, p=2):
    A, B = np.asarray(A, LONG), np.asarray(B, LONG)
    gaps = (np.abs(a - B) for a in A)
    if p == 2:
        return np.array([np.sqrt((gap * gap).sum(axis=1)) for gap in gaps])
    return np.array(
        [gap.max(axis=1) if p == np.inf else (gap**p).sum(axis=1) ** (1 / LONG(p)) for gap in gaps]
    )


def assert_nearest(found, true, rtol=1e-13, atol=0.0):
    """`found` is (distances, indices), and `true` all distances. Only ties at rounding level may differ."""
    values, indices = found
    wanted = np.sort(true, axis=1)[:, : indices.shape[1]].astype(float)
    np.testing.assert_allclose(values, wanted, rtol=rtol, atol=atol)
    np.testing.assert_allclose(
        np.take_along_axis(true, indices, 1).astype(float), wanted, rtol=rtol, atol=atol
    )
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()


def _outliers(rng, shape):
    X = rng.standard_normal(shape)
    X[:: max(2, len(X) // 5)] *= 10.0 ** rng.integers(5, 35, (1, shape[1]))
    return X


def _near_ties(rng, shape):
    return rng.integers(0, 2, shape) + 1e-9 * rng.standard_normal(shape)


AWKWARD = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "ties": lambda rng, shape: rng.integers(0, 3, shape).astype(float),
    "near ties": _near_ties,
    "duplicates": lambda rng, shape: rng.standard_normal((7, shape[1]))[rng.integers(0, 7, shape[0])],
    "constant": lambda rng, shape: np.full(shape, 0.1),
    "offset": lambda rng, shape: 1e9 + rng.standard_normal(shape) * 100,
    "far clusters": lambda rng, shape: 1e9 * rng.integers(0, 2, (shape[0], 1)) + rng.standard_normal(shape),
    "tiny": lambda rng, shape: 1e-30 * rng.standard_normal(shape),
    "huge": lambda rng, shape: 1e30 * rng.standard_normal(shape),
    "mixed scales": lambda rng, shape: rng.standard_normal(shape) * np.logspace(-30, 30, shape[1]),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "outliers": _outliers,
}


def awkward(kind, n_rows, n_columns, dtype=np.float64, seed=0):
    return AWKWARD[kind](np.random.default_rng(seed), (n_rows, n_columns)).astype(dtype)
