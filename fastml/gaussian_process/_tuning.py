"""Finds the hyperparameters of greatest marginal likelihood."""

import math
import warnings
from typing import Any

import numpy as np
from scipy.optimize import fmin_l_bfgs_b
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._runtime.types import Array
from fastml.gaussian_process._evidence import Evidence

AT_BOUND = 1e-5  # in theta


def _climb(evidence: Evidence, start: Array, bounds: Array) -> tuple[Array, float, bool]:
    """L-BFGS-B: theta, its negative likelihood, and whether the search converged."""
    least = math.inf

    def cost(theta: Array) -> tuple[float, Array]:
        nonlocal least
        value, gradient = evidence.with_gradient(theta)
        if value == -math.inf or not math.isfinite(gradient.sum()):
            # A line search backs away from a high wall, but takes an infinite one for the end.
            return least + 1 + abs(least), np.zeros(len(theta))
        least = min(least, -value)
        return -value, -gradient

    theta, value, outcome = fmin_l_bfgs_b(cost, start, bounds=bounds.tolist())
    return theta, value, outcome["warnflag"] == 0


def _call_optimizer(
    optimizer: Any, evidence: Evidence, start: Array, bounds: Array
) -> tuple[Array, float, bool]:
    def cost(theta: Array, eval_gradient: bool = True) -> Any:
        if not eval_gradient:
            return -evidence.value(theta)
        value, gradient = evidence.with_gradient(theta)
        return -value, -gradient

    theta, value = optimizer(cost, start, bounds=bounds)
    return np.asarray(theta, np.float64), value, True


def _warn_at_bounds(kernel: Any, theta: Array, bounds: Array) -> None:
    at_bounds = np.argwhere(abs(bounds - theta[:, None]) <= AT_BOUND)
    if not len(at_bounds):
        return
    names = [
        f"{each.name}[{j}]" if each.n_elements > 1 else each.name
        for each in kernel.hyperparameters
        if not each.fixed
        for j in range(each.n_elements)
    ]
    for at, side in at_bounds:
        warnings.warn(
            f"{names[at]} ended at its {('lower', 'upper')[side]} bound, {math.exp(bounds[at, side]):.3g}. "
            "Wider bounds may give a higher likelihood.",
            ConvergenceWarning,
            stacklevel=5,
        )


def best_theta(evidence: Evidence, optimizer: Any, n_restarts: int, random_state: Any) -> Array | None:
    """The best of the climbs from the kernel's own theta and from random ones, or None if all is fixed."""
    with np.errstate(divide="ignore", invalid="ignore"):
        starts, bounds = [evidence.kernel.theta], evidence.kernel.bounds
    if not len(starts[0]):
        return None
    if np.isnan(starts[0]).any():
        raise ValueError(f"The kernel {evidence.kernel} has a negative hyperparameter that is not fixed.")
    if bounds.shape != (len(starts[0]), 2) or not (bounds[:, 0] <= bounds[:, 1]).all():
        raise ValueError("The kernel's bounds must be pairs (low, high), with 0 <= low <= high.")
    if n_restarts:
        if not np.isfinite(bounds).all():
            raise ValueError(
                "n_restarts_optimizer draws starts between the bounds, which must be finite and positive."
            )
        starts += list(check_random_state(random_state).uniform(*bounds.T, (n_restarts, len(bounds))))
    runs = [
        _call_optimizer(optimizer, evidence, start, bounds)
        if callable(optimizer)
        else _climb(evidence, start, bounds)
        for start in starts
    ]
    theta, _, converged = min(runs, key=lambda run: run[1])
    if not converged:
        warnings.warn(
            "The search for the kernel's hyperparameters stalled before it converged. The likelihood is rough "
            "when there is almost no noise: raise alpha, or add a WhiteKernel.",
            ConvergenceWarning,
            stacklevel=4,
        )
    _warn_at_bounds(evidence.kernel, theta, bounds)
    return theta
