"""The driver of the SMO solver: states a set of machines, spreads them over the threads, reports trouble."""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._native import smo
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.progress import UNWATCHED, Progress
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.svm._kernels import Gram

RESOLUTION = 1e12  # of a coefficient times a kernel entry: beyond it, rounding swamps a margin of 1
THREADED_VARIABLES = 2000  # a smaller machine gains little from threads of its own
BASE_STEPS, STEPS_PER_VARIABLE = 2_000_000, 1000  # the patience of max_iter=-1

REPORT = np.dtype(
    [(name, float) for name in ("intercept", "violation", "gap", "objective", "outcome", "steps")]
)
CONVERGED, OUT_OF_STEPS, OUT_OF_DIGITS = range(3)


class Formulation(IntEnum):
    C_SVC, NU_SVC, ONE_CLASS, EPSILON_SVR, NU_SVR = range(5)


@dataclass
class Task:
    """Machines to train, as the fields of Plan in machine.pxd describe. Arrays are contiguous."""

    formulation: Formulation
    ids: Array
    weights: Array
    sides: Array  # [machine, side, (start, stop, slot)]
    tol: float
    max_iter: int
    shrinking: bool
    cache_bytes: int
    path: Array = field(default_factory=lambda: np.ones(1))
    targets: Array | None = None
    nu: float = 0.0
    epsilon: float = 0.0
    start: Array | None = None  # [slot, row]
    trains: Array | None = None
    keeps_folds: bool = False
    fold_tol: float = 0.0
    ceiling: float = np.inf
    progress: Progress = UNWATCHED  # steps once per round of a lone machine, or else once per machine

    @property
    def sizes(self) -> Array:
        return (self.sides[:, :, 1] - self.sides[:, :, 0]).sum(axis=1)

    @property
    def max_steps(self) -> int:
        if self.max_iter >= 0:
            return min(self.max_iter, 2**60)
        return BASE_STEPS + STEPS_PER_VARIABLE * int(self.sizes.max())


class Result(NamedTuple):
    coefficients: Array  # [C, solution, slot, row]; solution 0 is on all rows, and the folds follow
    reports: Array  # [C, solution, machine]
    sigmoids: Array  # [machine, (A, B)]


def _schedule(task: Task, gram: Gram, machines: Array) -> list[tuple[Array, int, int]]:
    """Batches of (machines, how many run at once, threads within each), the largest machines first.

    Machines run side by side, except those that would outlast the rest or need more than their share of
    the cache.
    """
    n_threads, sizes = thread_count(), task.sizes
    order = machines[np.argsort(-sizes[machines], kind="stable")]
    sizes = sizes[order].astype(np.float64)
    work_left = np.cumsum(sizes[::-1] ** 2)[::-1]
    if gram.cost >= smo.COSTLY_CYCLES or task.trains is not None:
        wanted = 4 * sizes * np.maximum(sizes / 4, smo.FEWEST_CACHED_COLUMNS)
    else:
        wanted = 16 * sizes + 128  # the solver needs room for one column
    at_once = np.clip(task.cache_bytes // (wanted + 1), 1, n_threads).astype(int)
    alone = (2 * at_once <= n_threads) | ((sizes**2 * n_threads > work_left) & (sizes >= THREADED_VARIABLES))
    n_alone = len(sizes) if alone.all() else int(alone.argmin())
    batches = [(order[:n_alone], 1, n_threads)] if n_alone else []
    if n_alone < len(sizes):
        n_solvers = min(int(at_once[n_alone]), len(sizes) - n_alone)
        batches.append((order[n_alone:], n_solvers, n_threads if n_solvers == 1 else 1))
    return batches


def _ceiling(task: Task, gram: Gram) -> float:
    """The largest useful coefficient. It follows the usual rows, lest an outlier lower C for all."""
    magnitudes = np.sort(gram.magnitude[task.ids])  # each is sqrt(its own diagonal entry * the largest)
    usual, top = float(magnitudes[len(magnitudes) * 9 // 10]), float(magnitudes[-1])
    diagonal = usual / top * usual if usual else top
    spread = 1.0 if task.targets is None else float(np.ptp(task.targets)) or 1.0
    return min(RESOLUTION * spread / (diagonal or 1.0), 1e150)


def _listeners(task: Task) -> tuple[Any, ...]:
    """What the solver calls after each round, and after each machine."""
    if not task.progress.watched:
        return ()
    if len(task.sides) == 1:
        return (lambda gap: task.progress.step(KKT_violation=gap),)
    return lambda gap: task.progress.stopped, task.progress.step


def train(task: Task, gram: Gram, chosen: Array | None = None) -> Result:
    """Trains the `chosen` machines: by default, all."""
    chosen = np.arange(len(task.sides)) if chosen is None else chosen
    n_solutions = 1 + (len(task.trains) if task.keeps_folds and task.trains is not None else 0)
    shape = (len(task.path), n_solutions, int(task.sides[:, :, 2].max()) + 1, len(task.ids))
    largest = int(task.sizes.max())
    needed = 8 * int(np.prod(shape)) + min(task.cache_bytes, 8 * largest**2)
    require_memory(needed, "The dual coefficients and the kernel cache", "Try a smaller cache_size.")
    result = Result(
        np.zeros(shape), np.zeros((*shape[:2], len(task.sides)), REPORT), np.zeros((len(task.sides), 2))
    )
    if task.start is not None:
        result.coefficients[0, 0] = task.start
    if task.formulation not in (Formulation.NU_SVC, Formulation.ONE_CLASS):
        task.ceiling = _ceiling(task, gram)
    for machines, n_solvers, threads_each in _schedule(task, gram, chosen):
        size = int(task.sizes[machines[0]])
        batch = machines, size, n_solvers, threads_each
        for work in smo.train_machines(task, result, *gram[:4], *batch, *_listeners(task)):
            count("smo_steps", work["n_steps"])
            count("smo_rounds", work["n_rounds"])
            count("kernel_entries", work["n_entries"])
    if not (np.isfinite(result.coefficients).all() and np.isfinite(result.reports["intercept"]).all()):
        raise ValueError("The solution has overflowed. Scale X, y and the weights.")
    return result


def warn_of_trouble(task: Task, result: Result) -> bool:
    """Warns if some solution is not the one asked for, and returns whether it did."""
    if task.progress.stopped:
        return False
    outcomes = result.reports["outcome"]
    violation = (
        f"the optimality conditions hold to {result.reports['violation'].max():.2g}, not to tol={task.tol:g}"
    )
    cure = "Scale the features, for instance with StandardScaler, or " + (
        "raise nu." if task.formulation in (Formulation.NU_SVC, Formulation.ONE_CLASS) else "lower C."
    )
    capped = float(task.path[-1]) * float(task.weights.max()) > task.ceiling
    if task.max_iter >= 0 and (outcomes == OUT_OF_STEPS).any():
        message = f"Solver terminated early (max_iter={task.max_iter}): {violation}. Raise max_iter. {cure}"
    elif capped and np.abs(result.coefficients).max() >= task.ceiling:
        message = (
            "The data are not separable by this kernel, and C is infinite or too large for the scale of the "
            f"features. The fit used C={task.ceiling:.2g}, the most that double precision resolves. {cure}"
        )
    elif (outcomes == OUT_OF_STEPS).any():
        message = f"The problem is ill-conditioned: after {task.max_steps:,} steps, {violation}. {cure}"
    elif (outcomes == OUT_OF_DIGITS).any():
        message = f"Rounding errors limit the solution: {violation}. Raise tol. {cure}"
    else:
        return False
    warnings.warn(message, ConvergenceWarning, stacklevel=6)
    return True
