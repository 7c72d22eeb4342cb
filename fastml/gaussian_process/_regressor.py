"""Regression with a Gaussian process."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import check_matrix, fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    CALLABLE,
    NONE,
    RANDOM_STATE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.scores import Regressor
from fastml._runtime.targets import check_target
from fastml._runtime.types import Array, Data
from fastml.gaussian_process._algebra import is_kernel
from fastml.gaussian_process._evidence import EPSILON, Observations, evidence, prepared
from fastml.gaussian_process._posterior import Posterior, square_root
from fastml.gaussian_process._translate import translated
from fastml.gaussian_process._tuning import best_theta
from fastml.gaussian_process.kernels import RBF, ConstantKernel


class GaussianProcessRegressor(MultiOutputMixin, Regressor, Estimator):
    """Exact Gaussian-process regression, with the kernel tuned by marginal likelihood.

    Parameters
    ----------
    kernel : Kernel, optional
        From `fastml.gaussian_process.kernels` or from scikit-learn. The default is `ConstantKernel() * RBF()`.
    alpha : float or array of shape (n_samples,), default=1e-10
        The known variance of the noise in the targets. Add a `WhiteKernel` to learn it instead.
    optimizer : "fmin_l_bfgs_b", callable or None, default="fmin_l_bfgs_b"
        A function is called as optimizer(cost, theta, bounds=...), and returns the best theta and its cost.
        cost(theta, eval_gradient=True) gives the value and the gradient. None leaves the kernel as it is.
    n_restarts_optimizer : int, default=0
        How many more searches to start from hyperparameters drawn log-uniformly between their bounds.
    normalize_y : bool, default=False
        Fit targets of mean 0 and variance 1, and scale the predictions back.
    copy_X_train : bool, default=True
        If False, the model may share memory with X, which must then not change.
    n_targets : int, optional
        The number of targets, for predictions from the prior before any fit.
    random_state : int or RandomState, optional
        Draws the restarts.

    Attributes
    ----------
    kernel_ : Kernel
        With the tuned hyperparameters.
    X_train_, y_train_ : arrays
        The training data, after `normalize_y`. Repeated inputs with negligible noise are merged into one row.
    L_ : array of shape (n_samples, n_samples)
        The lower Cholesky factor of the training covariance K, noise included.
    alpha_ : array shaped like y_train_
        K^-1 y.
    log_marginal_likelihood_value_ : float
    jitter_ : float
        The share by which K's diagonal was raised, if rounding had made K singular, and otherwise 0.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": Rule("a kernel", is_kernel) | NONE,
        "alpha": real(0) | ARRAY_LIKE,
        "optimizer": one_of("fmin_l_bfgs_b") | CALLABLE | NONE,
        "n_restarts_optimizer": integer(0),
        "normalize_y": BOOLEAN,
        "copy_X_train": BOOLEAN,
        "n_targets": integer(1) | NONE,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        kernel: Any = None,
        *,
        alpha: Any = 1e-10,
        optimizer: Any = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool = False,
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.kernel, self.alpha, self.optimizer = kernel, alpha, optimizer
        self.n_restarts_optimizer, self.normalize_y = n_restarts_optimizer, normalize_y
        self.copy_X_train, self.n_targets, self.random_state = copy_X_train, n_targets, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    @fitting
    def fit(self, X: Data, y: Data) -> Self:
        """Tune the kernel, and condition on the data. All columns of y share the one kernel."""
        kernel = self._prior_kernel()
        if kernel.requires_vector_input:
            X = fit_input(self, X).astype(np.float64, copy=self.copy_X_train)
        else:
            X = validate_data(self, X, dtype=None, ensure_2d=False, copy=self.copy_X_train)
        y = self._standardised(check_target(self, y, len(X), numeric=True, multi_output=True))
        data = prepared(kernel, Observations(X, y, self._noise(len(X))))
        likelihood = evidence(kernel, data, with_gradient=self.optimizer is not None)
        theta = None
        if self.optimizer is not None:
            theta = best_theta(likelihood, self.optimizer, self.n_restarts_optimizer, self.random_state)
        if theta is not None:
            kernel.theta = theta
        value = likelihood.value(theta, clean=True)
        if value == -math.inf:
            raise np.linalg.LinAlgError(
                f"The covariance that {kernel} gives these rows is not finite and positive definite, or the "
                "targets overflow beside it. Raise alpha, rescale the data, or choose another kernel."
            )
        self.kernel_, self.X_train_, self.y_train_ = kernel, data.X, data.y
        self.L_, self.alpha_ = likelihood.matrix, likelihood.dual.reshape(data.y.shape)
        self.log_marginal_likelihood_value_, self.jitter_ = value + data.log_constant, likelihood.jitter
        self._train_noise, self._log_constant = data.noise, data.log_constant
        return self

    def _prior_kernel(self) -> Any:
        return ConstantKernel() * RBF() if self.kernel is None else translated(self.kernel)

    def _noise(self, n_rows: int) -> Array:
        noise = np.asarray(self.alpha, np.float64)
        if noise.shape not in ((), (1,), (n_rows,)) or not 0 <= noise.min() <= noise.max() < math.inf:
            raise ValueError(
                f"alpha must be a finite variance of at least 0, or {n_rows} of them: one per row."
            )
        return np.full(n_rows, noise)

    def _standardised(self, y: Array) -> Array:
        columns = y.reshape(len(y), -1)
        if self.n_targets not in (None, columns.shape[1]):
            raise ValueError(f"y has {columns.shape[1]} targets, but n_targets is {self.n_targets}.")
        mean, scale = np.zeros(columns.shape[1]), np.ones(columns.shape[1])
        if self.normalize_y:
            mean = columns[0] + (columns - columns[0]).mean(axis=0)
            deviation = columns.std(axis=0, mean=mean[None])
            scale = np.where(deviation > EPSILON * abs(mean), deviation, 1)
        self._y_train_mean, self._y_train_std = mean, scale
        return ((columns - mean) / scale).reshape(y.shape)

    @derived
    def _posterior(self) -> Posterior:
        return Posterior(self.kernel_, self.X_train_, self.alpha_, self.L_)

    def _moments(self, X: Data, spread: str | None) -> tuple[Array, Any, Array]:
        """The means, a column per target; the "variances" or "covariance" that all share; each one's scale."""
        if not hasattr(self, "X_train_"):
            return self._prior_moments(X, spread)
        if self.kernel_.requires_vector_input:
            X = predict_input(self, X).astype(np.float64, copy=False)
        else:
            X = validate_data(self, X, dtype=None, ensure_2d=False, reset=False)
        if spread is None:
            means, shared = self._posterior.means(X), None
        elif spread == "variances":
            means, shared = self._posterior.with_variances(X)
        else:
            means, shared = self._posterior.with_covariance(X)
        return means * self._y_train_std + self._y_train_mean, shared, self._y_train_std

    def _prior_moments(self, X: Data, spread: str | None) -> tuple[Array, Any, Array]:
        check_parameters(type(self).__name__, self._rules, vars(self))
        kernel, n_targets = self._prior_kernel(), self.n_targets or 1
        X = check_matrix(X, estimator=self) if kernel.requires_vector_input else X
        shared = None if spread is None else kernel.diag(X) if spread == "variances" else kernel(X)
        return np.zeros((len(X), n_targets)), shared, np.ones(n_targets)

    def predict(self, X: Data, return_std: bool = False, return_cov: bool = False) -> Any:
        """The posterior mean, or the prior's before a fit; and, if asked, its deviations or its covariance.

        With several targets, each result has one more axis at its end.
        """
        if return_std and return_cov:
            raise RuntimeError("Ask for return_std or for return_cov, not both.")
        spread = "covariance" if return_cov else "variances" if return_std else None
        means, shared, scale = self._moments(X, spread)
        targets = 0 if len(scale) == 1 else slice(None)
        if spread is None:
            return means[:, targets]
        scaled = shared[..., None] * scale**2 if return_cov else np.sqrt(shared)[:, None] * scale
        return means[:, targets], scaled[..., targets]

    def sample_y(self, X: Data, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Functions drawn at X, of shape (n_rows, n_samples), or (n_rows, n_targets, n_samples)."""
        check_parameters("sample_y", {"n_samples": integer(1)}, {"n_samples": n_samples})
        means, shared, scale = self._moments(X, "covariance")
        require_memory(24 * means.size * n_samples, f"{n_samples:,} samples")
        root = square_root(shared)
        normals = check_random_state(random_state).standard_normal((len(scale), root.shape[1], n_samples))
        samples = (root @ normals).transpose(1, 0, 2) * scale[:, None] + means[..., None]
        return samples[:, 0] if len(scale) == 1 else samples

    def log_marginal_likelihood(
        self, theta: Data = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """The training data's log likelihood at `theta`, and with `eval_gradient` its gradient too.

        Without `theta`, that of `kernel_`. With `clone_kernel=False`, `kernel_` takes on `theta`.
        """
        check_is_fitted(self, "kernel_")
        if theta is None:
            if eval_gradient:
                raise ValueError("eval_gradient needs a theta, such as kernel_.theta.")
            return self.log_marginal_likelihood_value_
        theta, kernel = np.asarray(theta, np.float64), translated(self.kernel_)
        kernel.theta = theta
        if not clone_kernel:
            self.kernel_.theta = theta
        if not len(self.X_train_) == len(self.y_train_) == len(self._train_noise):
            raise ValueError("X_train_ and y_train_ no longer have the rows that were fitted.")
        likelihood = evidence(
            kernel, Observations(self.X_train_, self.y_train_, self._train_noise), eval_gradient
        )
        if not eval_gradient:
            return likelihood.value() + self._log_constant
        value, gradient = likelihood.with_gradient(theta)
        return value + self._log_constant, gradient
