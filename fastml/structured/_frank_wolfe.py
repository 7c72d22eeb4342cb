"""Block-coordinate Frank-Wolfe (Lacoste-Julien, Jaggi, Schmidt and Pletscher 2013) for

    minimise  |w|^2 / 2 + sum of c[i] max over y of H[i](y),    H[i](y) = loss(y[i], y) + w . (f(y) - f(y[i]))

where f is example i's joint feature map. The dual gives each example a distribution over its outputs:

    maximise  sum of c[i] E[loss] - |w|^2 / 2,    w = sum of c[i] (f(y[i]) - E[f])

A step decodes one example, and moves its distribution towards that output by the best amount. The
example's gap is c[i] (max H[i] - E[H[i]]). Every other pass draws the examples in proportion to their latest
gaps (Osokin and others 2016). The fit stops when primal - dual <= tol * primal, both computed in full.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml._runtime.counters import count
from fastml._runtime.progress import Progress
from fastml._runtime.types import Array

CHECK_PASSES = 10  # the primal costs a decoding, so it is computed this often, or when the gaps are small
AVERAGE_POWER = 3  # pass p counts about p^3 in the average of the weights


class Problem(Protocol):
    costs: Array

    def run(self, order: Array, gaps: Array, losses: Array) -> Array:
        """Steps on the examples in `order`, notes their gaps and expected losses, and returns a copy of w."""

    def hinges(self, weights: Array) -> Array:
        """max H[i] for each example."""


class Solution(NamedTuple):
    weights: Array
    objective: float
    gap: float
    n_passes: int
    converged: bool


def _order(gaps: Array, by_gap: bool, rng: np.random.Generator) -> Array:
    if not by_gap or not 0 < gaps.sum() < math.inf:
        return rng.permutation(len(gaps))
    visits = np.floor(np.cumsum(gaps / gaps.sum()) * len(gaps) + rng.random()).astype(np.intp)
    visits[1:] -= visits[:-1].copy()
    return rng.permutation(np.repeat(np.arange(len(gaps)), visits))


def _primal(problem: Problem, weights: Array) -> float:
    count("decodings", len(problem.costs))
    value = float(weights @ weights / 2 + problem.costs @ problem.hinges(weights))
    if not math.isfinite(value):
        raise ValueError("The objective is not finite. Scale the features in X, or lower C.")
    return value


def solve(
    problem: Problem,
    tol: float,
    max_passes: int,
    rng: np.random.Generator,
    progress: Progress,
    describe: Callable[[Array], dict[str, Any]],
) -> Solution:
    """The best weights that were checked, among the iterates and their running average."""
    gaps, losses = np.zeros((2, len(problem.costs)))
    average: Any = 0.0
    best: tuple[float, Any] = (math.inf, None)
    checked_at = 0
    for index in progress.count(max_passes):
        order, n_passes = _order(gaps, index % 2 == 1, rng), index + 1
        weights = problem.run(order, gaps, losses)
        count("decodings", len(order))
        average = average + (weights - average) * ((AVERAGE_POWER + 1) / (AVERAGE_POWER + n_passes))
        dual, estimate = float(problem.costs @ losses - weights @ weights / 2), float(gaps.sum())
        last = progress.step(partial(describe, average), dual=dual, estimated_gap=estimate)
        last |= n_passes == max_passes
        promising = estimate <= tol * dual and index % 2 == 0
        if last or promising or n_passes - checked_at >= CHECK_PASSES:
            checked_at = n_passes
            for candidate in (average, weights)[: 1 + (index > 0 and (promising or last))]:
                if (objective := _primal(problem, candidate)) < best[0]:
                    best = objective, candidate
            if (converged := best[0] - dual <= tol * best[0]) or last:
                break
    return Solution(best[1], best[0], max(best[0] - dual, 0.0), n_passes, converged)
