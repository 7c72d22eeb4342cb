import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian_process as oracle

from fastml.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    DotProduct,
    ExpSineSquared,
    Matern,
    RationalQuadratic,
    WhiteKernel,
)
from fastml.metrics import pairwise_kernels

pytestmark = pytest.mark.kernel

LENGTHS = np.array([0.5, 2.0, 1.3])
FORMULAS = [
    (RBF(0.7), lambda A, B: oracle.rbf(A, B, 0.7)),
    (RBF(LENGTHS), lambda A, B: oracle.rbf(A, B, LENGTHS)),
    (Matern(0.7, nu=np.inf), lambda A, B: oracle.rbf(A, B, 0.7)),
    *(
        (Matern(length, nu=nu), lambda A, B, length=length, nu=nu: oracle.matern(A, B, length, nu))
        for nu in (0.02, 0.5, 1, 1.5, 2.5, 3.5, 20)
        for length in (0.9, LENGTHS)
    ),
    (RationalQuadratic(0.8, 0.3), lambda A, B: oracle.rational_quadratic(A, B, 0.8, 0.3)),
    (RationalQuadratic(LENGTHS, 4), lambda A, B: oracle.rational_quadratic(A, B, LENGTHS, 4)),
    (ExpSineSquared(0.8, 1.7), lambda A, B: oracle.periodic(A, B, 0.8, 1.7)),
    (DotProduct(2) ** 3, lambda A, B: (4 + A @ B.T) ** 3),
    (
        (3 * RBF(2, "fixed") + 0.5) ** 1.5 * Matern(LENGTHS) + DotProduct(),
        lambda A, B: (3 * oracle.rbf(A, B, 2) + 0.5) ** 1.5 * oracle.matern(A, B, LENGTHS, 1.5) + 1 + A @ B.T,
    ),
]


def rows(n, seed=0):
    return np.random.default_rng(seed).normal(size=(n, 3))


@pytest.mark.parametrize(("kernel", "formula"), FORMULAS, ids=[repr(kernel) for kernel, _ in FORMULAS])
def test_values_and_derivatives(kernel, formula):
    for n, m in ((1, 1), (7, 63), (25, 65)):
        A, B = rows(n), rows(m, 1)
        assert_allclose(kernel(A, B), formula(A, B), rtol=1e-12, atol=1e-13)
    B[5] = B[64]
    values, gradient = kernel(B, eval_gradient=True)
    assert_allclose(values, formula(B, B), rtol=1e-12, atol=1e-13)
    assert_array_equal(values, values.T)
    assert_allclose(kernel.diag(B), values.diagonal())
    expected = oracle.derivatives(lambda theta: kernel.clone_with_theta(theta)(B), kernel.theta)
    assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)


def test_white_noise_is_only_between_a_row_and_itself():
    X, kernel = rows(131), WhiteKernel(2.0) * 3
    assert_array_equal(kernel(X), 6 * np.eye(131))
    assert not kernel(X, X).any()
    assert_array_equal(kernel(["text", "of any length"]), 6 * np.eye(2))


@pytest.mark.parametrize("kernel", [RBF(0.3), Matern(LENGTHS), ExpSineSquared(1, 0.7)], ids=repr)
def test_origin_changes_no_bit(kernel):
    X = np.round(rows(20) * 64) / 64
    assert_array_equal(kernel(X + 1.7e9), kernel(X))


def test_matern_of_high_order_tends_to_rbf():
    assert_allclose(Matern(nu=1e7)(rows(9)), RBF()(rows(9)), atol=1e-6)


def test_distant_rows_are_uncorrelated():
    for kernel in (RBF(), Matern(nu=2.5), Matern(nu=1), RationalQuadratic()):
        assert_allclose(kernel([[0.0], [1e200]]), np.eye(2), atol=1e-200)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (RBF([1, 2]), "3 features"),
        (RBF(0), "positive"),
        (Matern(nu=0), "nu"),
        (ExpSineSquared(LENGTHS), "one number"),
        (ConstantKernel(np.nan), "finite"),
    ],
)
def test_bad_hyperparameters_are_named(kernel, cause):
    with pytest.raises(ValueError, match=cause):
        kernel(rows(4))


def test_repr_keeps_the_grouping():
    assert (
        repr((RBF() + 4) * DotProduct() ** 2) == "(RBF(length_scale=1) + 2**2) * DotProduct(sigma_0=1) ** 2"
    )


def test_kernel_serves_as_a_pairwise_metric():
    X, kernel = rows(5), RBF() + WhiteKernel()
    assert_array_equal(pairwise_kernels(X, metric=kernel), kernel(X))
    assert_array_equal(pairwise_kernels(X, X[:2], metric=kernel), kernel(X, X[:2]))
