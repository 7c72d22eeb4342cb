"""Finds the hyperparameters of greatest marginal likelihood."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import fmin_l_bfgs_b
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._runtime.types import Array
from fastml.gaussian_process._evidence import CompiledEvidence, Evidence

AT_BOUND = 1e-5  # in theta
LOWEST = -700.0  # likewise, for a hyperparameter that starts at 0
SHORT_STEP = 1e-3  # likewise
ROUGH_STEPS = 6
FLAT = 0.5  # a slope of the log likelihood in theta that is far within the data's own uncertainty
UNCORRELATED = 4.0  # length scales between neighbours, beyond which the likelihood hardly feels them
ALIKE = 0.01  # length scales across all the rows, below which the same holds
PROBES = (0.5, 2.0, 8.0)  # length scales to try then, in distances between neighbours
SPACING_ROWS = 15

Run = tuple[Array, float, bool]  # theta, its negative likelihood, and whether the search converged


class _RoundingReached(Exception):
    pass


class _Cost:
    """The negative likelihood for L-BFGS-B. It ends a search that has begun to chase rounding errors."""

    def __init__(self, evidence: Evidence, start: Array) -> None:
        self.evidence, self.n_rough = evidence, 0
        self.least, self.theta, self.slope = math.inf, start, np.zeros(len(start))

    def __call__(self, theta: Array) -> tuple[float, Array]:
        value, gradient = self.evidence.with_gradient(theta)
        cost, slope, step = -value, -gradient, theta - self.theta
        if cost == math.inf or not math.isfinite(after := slope @ step):
            # A line search backs away from a high wall, but takes an infinite one for the end.
            return self.least + 1 + abs(self.least), np.zeros(len(theta))
        if 0 < step @ step < SHORT_STEP**2:  # over which a smooth cost changes as its slopes say
            self.n_rough += abs(cost - self.least) > 2 * max(abs(self.slope @ step), abs(after))
        elif cost < self.least:
            self.n_rough = 0
        if cost < self.least:
            self.least, self.theta, self.slope = cost, theta.copy(), slope
        if self.n_rough == ROUGH_STEPS:
            raise _RoundingReached
        return cost, slope


def _climb(evidence: Evidence, start: Array, bounds: Array) -> Run:
    """L-BFGS-B takes the whole gradient for its first step, and may never recover from where that lands.

    If it stops on a slope, it starts again with theta stretched so that the first step is at most 1.
    """
    cost, stretch = _Cost(evidence, start.clip(*bounds.T).clip(LOWEST)), 1.0

    def stretched(point: Array) -> tuple[float, Array]:
        value, slope = cost(point / stretch)
        return value, slope / stretch

    for _ in range(2):
        settled, cost.n_rough = False, 0
        with suppress(_RoundingReached):
            limits = (bounds * stretch).tolist()
            outcome = fmin_l_bfgs_b(stretched, cost.theta * stretch, bounds=limits, pgtol=1e-5 / stretch)[2]
            settled = outcome["warnflag"] == 0
        movable = abs(cost.theta - (cost.theta - cost.slope).clip(*bounds.T)) >= FLAT
        if not movable.any():
            return cost.theta, cost.least, True
        stretch = math.sqrt(abs(cost.slope[movable]).max())
    return cost.theta, cost.least, settled


def _spacing(X: Array, units: Array) -> float:
    """The typical distance from a row to the nearest different one."""
    scaled = (X - X[0]) / units
    distances = cdist(scaled[:: 1 + len(X) // SPACING_ROWS], scaled)
    nearest = np.sort(distances.min(axis=1, initial=np.inf, where=distances > 0))
    return nearest[len(nearest) // 2]


def _is_flat(X: Array, lengths: Array) -> bool:
    """Whether the length scales make the rows all independent, or all alike."""
    extent = (np.ptp(X, axis=0) / lengths).max()
    return 0 < extent < ALIKE or UNCORRELATED < _spacing(X, lengths) < np.inf


def _leave_plateau(evidence: CompiledEvidence, run: Run, bounds: Array) -> Run:
    """Far from the scale of the rows, the likelihood has no slope in the length scales.

    Raw data often starts there, or is thrown there by the first step. Climb again if the data's scale does better.
    """
    (theta, cost, _), X, groups = run, evidence.X, evidence.program.length_slots()
    if not groups or not all(_is_flat(X, np.exp(theta[slots])) for slots in groups):
        return run
    starts, deviations = np.tile(theta, (len(PROBES), 1)), X.std(axis=0)
    for slots in groups:
        units = np.where(deviations > 0, deviations, 1) if len(slots) > 1 else np.ones(1)
        starts[:, slots] = np.log(np.outer(PROBES, units * _spacing(X, units)))
    starts = starts.clip(*bounds.T)
    costs = [-evidence.value(start) for start in starts]
    return _climb(evidence, starts[np.argmin(costs)], bounds) if min(costs) < cost else run


def _call_optimizer(optimizer: Any, evidence: Evidence, start: Array, bounds: Array) -> Run:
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
    if isinstance(evidence, CompiledEvidence) and not callable(optimizer):
        runs[0] = _leave_plateau(evidence, runs[0], bounds)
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
