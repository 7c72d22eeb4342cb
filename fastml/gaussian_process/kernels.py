"""Covariance functions for Gaussian processes.

Each hyperparameter `p` comes with `p_bounds`: the pair between which a fit may move it, or "fixed".
Below, r is the Euclidean distance between two rows, after each column is divided by its length scale.
"""

import math
from abc import abstractmethod
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from fastml._runtime.types import Array, Data
from fastml.gaussian_process._algebra import (
    Exponentiation,
    Hyperparameter,
    Kernel,
    KernelOperator,
    Product,
    Sum,
    check_call,
)
from fastml.gaussian_process._program import Builder, Kind, as_rows, evaluate, matern_terms
from fastml.metrics.pairwise import pairwise_kernels

__all__ = [
    "RBF",
    "ConstantKernel",
    "DotProduct",
    "ExpSineSquared",
    "Exponentiation",
    "GenericKernelMixin",
    "Hyperparameter",
    "Kernel",
    "KernelOperator",
    "Matern",
    "NormalizedKernelMixin",
    "PairwiseKernel",
    "Product",
    "RationalQuadratic",
    "StationaryKernelMixin",
    "Sum",
    "WhiteKernel",
]

_WIDE = (1e-5, 1e5)


class StationaryKernelMixin:
    """For kernels that depend only on the difference between two rows."""

    def is_stationary(self) -> bool:
        return True


class NormalizedKernelMixin:
    """For kernels with k(x, x) = 1."""

    def diag(self, X: Data) -> Array:
        return np.ones(len(X))


class GenericKernelMixin:
    """For kernels whose rows may be any objects."""

    @property
    def requires_vector_input(self) -> bool:
        return False


def _tunable(name: str) -> Any:
    def describe(kernel: Kernel) -> Hyperparameter:
        value = getattr(kernel, name)
        size = 1 if isinstance(value, float) else np.size(value)
        return Hyperparameter(name, "numeric", getattr(kernel, f"{name}_bounds"), size)

    return property(describe)


class _Elementary(Kernel):
    """A kernel that is one node of a program."""

    _in_repr: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _compile(self, builder: Builder) -> int:
        """Adds the hyperparameters in the order of `theta`, and then the node, which it returns."""

    def __call__(self, X: Data, Y: Data = None, eval_gradient: bool = False) -> Any:
        check_call(Y, eval_gradient)
        return evaluate(self, X, Y, eval_gradient)

    def __repr__(self) -> str:
        def shown(name: str) -> str:
            values = [f"{value:.3g}" for value in np.ravel(getattr(self, name))]
            return f"{name}={values[0]}" if len(values) == 1 else f"{name}=[{', '.join(values)}]"

        return f"{type(self).__name__}({', '.join(map(shown, self._in_repr))})"


class ConstantKernel(StationaryKernelMixin, GenericKernelMixin, _Elementary):
    """The same covariance for every pair. As a factor, it is the variance of the signal.

    Parameters
    ----------
    constant_value : float, default=1.0
        The covariance of any two rows.
    constant_value_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune it.
    """

    hyperparameter_constant_value = _tunable("constant_value")

    def __init__(self, constant_value: float = 1.0, constant_value_bounds: Any = _WIDE) -> None:
        self.constant_value, self.constant_value_bounds = constant_value, constant_value_bounds

    def _compile(self, builder: Builder) -> int:
        return builder.node(Kind.CONSTANT, builder.hyperparameter(self, "constant_value", positive=False))

    def diag(self, X: Data) -> Array:
        return np.full(len(X), self.constant_value, np.float64)

    def __repr__(self) -> str:
        value = np.ravel(self.constant_value)[0]
        return f"{math.sqrt(value):.3g}**2" if value >= 0 else f"{value:.3g}"


class WhiteKernel(StationaryKernelMixin, GenericKernelMixin, _Elementary):
    """Independent noise: `noise_level` on the diagonal of `kernel(X)`, and 0 in `kernel(X, Y)`.

    Parameters
    ----------
    noise_level : float, default=1.0
        The variance of the noise.
    noise_level_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune it.
    """

    _in_repr = ("noise_level",)
    hyperparameter_noise_level = _tunable("noise_level")

    def __init__(self, noise_level: float = 1.0, noise_level_bounds: Any = _WIDE) -> None:
        self.noise_level, self.noise_level_bounds = noise_level, noise_level_bounds

    def _compile(self, builder: Builder) -> int:
        return builder.node(Kind.WHITE, builder.hyperparameter(self, "noise_level", positive=False))

    def diag(self, X: Data) -> Array:
        return np.full(len(X), self.noise_level, np.float64)


class RBF(StationaryKernelMixin, NormalizedKernelMixin, _Elementary):
    """exp(-r^2 / 2), whose samples are infinitely smooth.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1.0
        The distance over which the covariance fades.
    length_scale_bounds : pair of floats, a pair per feature, or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune it.
    """

    _in_repr: ClassVar[tuple[str, ...]] = ("length_scale",)
    hyperparameter_length_scale = _tunable("length_scale")

    def __init__(self, length_scale: Any = 1.0, length_scale_bounds: Any = _WIDE) -> None:
        self.length_scale, self.length_scale_bounds = length_scale, length_scale_bounds

    @property
    def anisotropic(self) -> bool:
        """Whether each column has its own length scale."""
        return np.size(self.length_scale) > 1

    def _compile(self, builder: Builder) -> int:
        return builder.node(Kind.RBF, *builder.length_scales(self))


class Matern(RBF):
    """The Matern family, whose samples have ceil(nu) - 1 derivatives.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1.0
        The distance over which the covariance fades.
    length_scale_bounds : pair of floats, a pair per feature, or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune it.
    nu : float, default=1.5
        It is never tuned. 0.5 gives exp(-r) and infinity gives `RBF`. These, 1.5 and 2.5 are the fastest.
    """

    _in_repr = ("length_scale", "nu")

    def __init__(self, length_scale: Any = 1.0, length_scale_bounds: Any = _WIDE, nu: float = 1.5) -> None:
        super().__init__(length_scale, length_scale_bounds)
        self.nu = nu

    def _compile(self, builder: Builder) -> int:
        if not (isinstance(self.nu, Real) and self.nu > 0):
            raise ValueError(f"The nu of Matern must be a positive number. Got {self.nu!r}.")
        at, size = builder.length_scales(self)
        if self.nu > 1e16:  # RBF to the last digit
            return builder.node(Kind.RBF, at, size)
        if self.nu in (0.5, 1.5, 2.5):
            return builder.node(Kind.MATERN, at, size, int(2 * self.nu))
        terms = matern_terms(float(self.nu))
        return builder.node(Kind.MIXTURE, at, size, builder.constants(terms), len(terms) // 2)


class RationalQuadratic(StationaryKernelMixin, NormalizedKernelMixin, _Elementary):
    """(1 + r^2 / (2 alpha)) ^ -alpha: a mixture of RBF kernels of many length scales.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1.0
        The distance over which the covariance fades.
    alpha : float, default=1.0
        The larger it is, the less the length scales of the mixture vary.
    length_scale_bounds, alpha_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune each.
    """

    _in_repr = ("alpha", "length_scale")
    hyperparameter_alpha = _tunable("alpha")
    hyperparameter_length_scale = _tunable("length_scale")

    def __init__(
        self,
        length_scale: Any = 1.0,
        alpha: float = 1.0,
        length_scale_bounds: Any = _WIDE,
        alpha_bounds: Any = _WIDE,
    ) -> None:
        self.length_scale, self.length_scale_bounds = length_scale, length_scale_bounds
        self.alpha, self.alpha_bounds = alpha, alpha_bounds

    def _compile(self, builder: Builder) -> int:
        alpha = builder.hyperparameter(self, "alpha")
        return builder.node(Kind.RATIONAL, *builder.length_scales(self), alpha)


class ExpSineSquared(StationaryKernelMixin, NormalizedKernelMixin, _Elementary):
    """The periodic kernel exp(-2 sin^2(pi |x - z| / periodicity) / length_scale^2), meant for one column.

    Parameters
    ----------
    length_scale : float, default=1.0
        The smaller it is, the more the function can vary within a period.
    periodicity : float, default=1.0
        The distance after which the function repeats.
    length_scale_bounds, periodicity_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune each.
    """

    _in_repr = ("length_scale", "periodicity")
    hyperparameter_length_scale = _tunable("length_scale")
    hyperparameter_periodicity = _tunable("periodicity")

    def __init__(
        self,
        length_scale: float = 1.0,
        periodicity: float = 1.0,
        length_scale_bounds: Any = _WIDE,
        periodicity_bounds: Any = _WIDE,
    ) -> None:
        self.length_scale, self.length_scale_bounds = length_scale, length_scale_bounds
        self.periodicity, self.periodicity_bounds = periodicity, periodicity_bounds

    def _compile(self, builder: Builder) -> int:
        length = builder.hyperparameter(self, "length_scale")
        return builder.node(Kind.PERIODIC, length, a=builder.hyperparameter(self, "periodicity"))


class DotProduct(_Elementary):
    """sigma_0^2 + x.z: linear regression with unit normal priors on the slopes.

    Parameters
    ----------
    sigma_0 : float, default=1.0
        The prior deviation of the intercept.
    sigma_0_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune it.
    """

    _in_repr = ("sigma_0",)
    hyperparameter_sigma_0 = _tunable("sigma_0")

    def __init__(self, sigma_0: float = 1.0, sigma_0_bounds: Any = _WIDE) -> None:
        self.sigma_0, self.sigma_0_bounds = sigma_0, sigma_0_bounds

    def _compile(self, builder: Builder) -> int:
        return builder.node(Kind.DOT, builder.hyperparameter(self, "sigma_0", positive=False))

    def diag(self, X: Data) -> Array:
        rows = as_rows(X, "X", True)
        return np.einsum("ij,ij->i", rows, rows) + self.sigma_0**2

    def is_stationary(self) -> bool:
        return False


class PairwiseKernel(Kernel):
    """Any kernel of `fastml.metrics.pairwise_kernels`. Its gradient is a central difference.

    Parameters
    ----------
    gamma : float, default=1.0
        The metric's scale, if it has one.
    gamma_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range within which a fit may tune it.
    metric : str or callable, default="linear"
        As in `fastml.metrics.pairwise.pairwise_kernels`.
    pairwise_kernels_kwargs : dict, optional
        The metric's other parameters.
    """

    _STEP = 1e-5  # in log gamma: the cube root of the machine's precision balances the two errors
    _DIAGONAL_ROWS = 64
    hyperparameter_gamma = _tunable("gamma")

    def __init__(
        self,
        gamma: float = 1.0,
        gamma_bounds: Any = _WIDE,
        metric: Any = "linear",
        pairwise_kernels_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.gamma, self.gamma_bounds = gamma, gamma_bounds
        self.metric, self.pairwise_kernels_kwargs = metric, pairwise_kernels_kwargs

    def __call__(self, X: Data, Y: Data = None, eval_gradient: bool = False) -> Any:
        check_call(Y, eval_gradient)
        pair = as_rows(X, "X", True), None if Y is None else as_rows(Y, "Y", True)

        def matrix(step: float) -> Array:
            options = {"gamma": self.gamma * math.exp(step), **(self.pairwise_kernels_kwargs or {})}
            return pairwise_kernels(*pair, metric=self.metric, filter_params=True, **options)

        values = matrix(0)
        if not eval_gradient:
            return values
        if self.hyperparameter_gamma.fixed:
            return values, np.empty((*values.shape, 0))
        return values, ((matrix(self._STEP) - matrix(-self._STEP)) / (2 * self._STEP))[..., None]

    def diag(self, X: Data) -> Array:
        starts = range(0, len(X), self._DIAGONAL_ROWS)
        return np.concatenate([self(X[i : i + self._DIAGONAL_ROWS]).diagonal() for i in starts])

    def is_stationary(self) -> bool:
        return self.metric in ("rbf", "laplacian")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(gamma={self.gamma}, metric={self.metric})"
