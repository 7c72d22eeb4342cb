"""What logistic, Poisson and Gamma regression share."""

import math
import warnings
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import ConvergenceWarning

from fastml._glm import Penalty, Shard, Solver
from fastml._linear import LinearModel
from fastml._loss import Loss
from fastml._moments.rows import kept_rows
from fastml._runtime.formats import dense
from fastml._runtime.inputs import copy_rows, fit_input
from fastml._runtime.parameters import BOOLEAN, VERBOSE, Rule, integer, real
from fastml._runtime.progress import Reporting
from fastml._runtime.types import Array, Data, Matrix


def joined(coef: Any, intercept: Any, shape: tuple[int, int]) -> Array:
    """[output, feature + 1] from coefficients to start at, which must fit `shape` (outputs, features)."""
    coef = np.asarray(dense(coef), np.float64)
    intercept = np.asarray(intercept, np.float64)
    if coef.shape != shape and (shape[0] > 1 or coef.shape != shape[1:]):
        raise ValueError(
            f"The coefficients to start from have shape {coef.shape}, but this data needs {shape}."
        )
    if intercept.shape != shape[:1] and (shape[0] > 1 or intercept.ndim):
        raise ValueError(
            f"The intercept to start from has shape {intercept.shape}, but this data needs {shape[:1]}."
        )
    theta = np.empty((shape[0], shape[1] + 1))
    theta[:, :-1], theta[:, -1] = coef, intercept
    if not np.isfinite(theta).all():
        raise ValueError("The coefficients and the intercept to start from must be finite.")
    return theta


class GeneralisedLinearModel(Reporting, LinearModel):
    _rules: ClassVar[dict[str, Rule]] = {
        "fit_intercept": BOOLEAN,
        "tol": real(0),
        "max_iter": integer(0),
        "warm_start": BOOLEAN,
        "verbose": VERBOSE,
    }
    _cure: ClassVar[str]
    fit_intercept: bool
    tol: float
    max_iter: int
    warm_start: bool

    @abstractmethod
    def _attributes(self, theta: Array, n_iter: int) -> dict[str, Any]:
        """The fitted attributes for these coefficients."""

    def _rows(self, X: Data) -> Matrix:
        """A checked matrix, but that NaN and infinity are left for the first pass to notice."""
        return fit_input(self, X, sparse="csr", narrow=True, in_place=True)

    def _start(self, shard: Shard) -> Array | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        theta = joined(self.coef_, self.intercept_, (shard.n_outputs, shard.n_features))
        theta[:, -1] *= shard.intercept
        return theta

    def _minimise(self, X: Matrix, y: Array, weights: Array | None, loss: Loss, penalty: Penalty) -> None:
        """Fits the sum of the weighted losses, plus the penalty."""
        given = X
        if weights is not None:
            unit = float(weights.max())
            weights, penalty = weights / unit, Penalty(penalty.l1 / unit, penalty.l2 / unit)
            if not (kept := weights > 0).all():
                X, y, weights = kept_rows(X, kept), y[kept], weights[kept]
        if not (issparse(X) or X.flags.c_contiguous):
            X = copy_rows(X)
        private = X is not given and not issparse(X)
        self._descend(Shard(X, y, weights, loss, bool(self.fit_intercept), private), penalty)

    def _descend(self, shard: Shard, penalty: Penalty) -> None:
        if not math.isfinite(penalty.l1 + penalty.l2):
            raise ValueError("The penalty overflows against the weights. Weaken it, or scale sample_weight.")
        solver, n_iter = Solver(shard, penalty, self._start(shard), float(self.tol)), 0
        descent, progress = solver.descent, self._progress(self.max_iter, "iterations")
        for _ in progress.count(0 if descent.finished else self.max_iter):
            solver.iterate()
            n_iter += 1
            progress.step(
                lambda n_iter=n_iter: self._attributes(solver.theta, n_iter),  # type: ignore[misc]
                objective=descent.point.objective / shard.weight,
            )
            if descent.finished or progress.stopped:
                break
        self.__dict__.update(self._attributes(solver.theta, n_iter))
        if not (descent.converged or progress.stopped):
            message = f"{type(self).__name__} did not converge in {n_iter} iterations. {self._cure}"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)
