"""A kernel flattened into the nodes and numbers that src/gaussian_process evaluates."""

import math
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from fastml._native import covariance
from fastml._runtime.inputs import check_matrix
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data

Kind = IntEnum("Kind", "CONSTANT WHITE DOT SUM PRODUCT POWER PERIODIC RBF MATERN MIXTURE RATIONAL", start=0)


class Builder:
    """Collects what each part of a kernel adds to a program, for rows of `n_features` columns."""

    def __init__(self, n_features: int) -> None:
        self.n_features = n_features
        self.nodes: list[tuple[int, ...]] = []
        self.numbers: list[float] = []
        self.free: list[int] = []

    def node(self, kind: int, at: int = 0, size: int = 1, a: int = 0, b: int = 0) -> int:
        self.nodes.append((kind, at, size, a, b))
        return len(self.nodes) - 1

    def constants(self, values: list[float]) -> int:
        self.numbers += values
        return len(self.numbers) - len(values)

    def hyperparameter(self, kernel: Any, name: str, positive: bool = True, per_column: bool = False) -> int:
        """Checks and adds one hyperparameter, and returns its position."""
        given = getattr(kernel, name)
        values = [given] if isinstance(given, float) else np.asarray(given, np.float64).ravel().tolist()
        owner = f"The {name} of {type(kernel).__name__}"
        if len(values) != 1 and not (per_column and len(values) == self.n_features):
            choice = f", or one for each of the {self.n_features} features" if per_column else ""
            raise ValueError(f"{owner} must be one number{choice}. Got {len(values)}.")
        if not all(math.isfinite(value) and (value > 0 or not positive) for value in values):
            raise ValueError(f"{owner} must be finite{' and positive' * positive}. Got {given!r}.")
        at = self.constants(values)
        if not isinstance(getattr(kernel, f"{name}_bounds"), str):
            self.free += range(at, at + len(values))
        return at

    def length_scales(self, kernel: Any) -> tuple[int, int]:
        """Their position and their count."""
        at = self.hyperparameter(kernel, "length_scale", per_column=True)
        return at, len(self.numbers) - at


class Program:
    def __init__(self, kernel: Any, n_features: int) -> None:
        builder = Builder(n_features)
        kernel._compile(builder)
        self.nodes = np.array(builder.nodes, np.intc)
        self.numbers = np.array(builder.numbers, np.float64)
        self.free, self.n_free = np.array(builder.free, np.intp), len(builder.free)
        self.slots = np.full(len(self.numbers), -1, np.intc)
        self.slots[self.free] = np.arange(self.n_free)
        self.has_white_noise = any(node[0] == Kind.WHITE for node in builder.nodes)
        self.takes_distances = any(
            kind >= Kind.PERIODIC and size == 1 for kind, _, size, _, _ in builder.nodes
        )

    def length_slots(self) -> list[Array]:
        """For each radial part whose length scales are free, their positions in theta."""
        radial = self.nodes[self.nodes[:, 0] >= Kind.RBF].tolist()
        return [self.slots[at : at + size] for _, at, size, _, _ in radial if self.slots[at] >= 0]

    def set_theta(self, theta: Array) -> None:
        self.numbers[self.free] = np.exp(theta)


@lru_cache(maxsize=16)
def matern_terms(nu: float) -> list[float]:
    """Pairs (rate, weight) whose sum of weight * exp(-rate r^2) is the Matern function, to about 1e-15.

    That function is the mean of exp(-r^2 / 2t) over t ~ Gamma(nu, rate nu). In u = log t the integrand is
    analytic and decays fast, so the trapezoid rule converges geometrically. Unlike r^nu K_nu(r), the sum
    neither overflows for large nu nor loses positive definiteness.
    """
    step, reach = 0.7 / math.sqrt(nu + 12), 40 / nu
    u = np.arange(
        math.log1p(2 * reach + math.sqrt(2 * reach)), -min(reach + math.sqrt(2 * reach), 600), -step
    )
    weights = np.exp(nu * (u - np.expm1(u)))
    beyond = weights[-1] / math.expm1(min(nu * step, 700))  # terms that count only at distance 0
    return np.column_stack([np.exp(-u) / 2, weights / (weights.sum() + beyond)]).ravel().tolist()


def as_rows(X: Data, name: str, vectors: bool) -> Array:
    """Checked float64 rows. A kernel that does not take `vectors` needs only their number."""
    if not vectors:
        return np.zeros((np.shape(X)[0] if hasattr(X, "shape") else len(X), 1))
    return np.asarray(check_matrix(X if np.ndim(X) == 2 else np.atleast_2d(X), name), np.float64)


def evaluate(kernel: Any, X: Data, Y: Data, eval_gradient: bool) -> Any:
    """`kernel(X, Y, eval_gradient)`, compiled."""
    vectors = kernel.requires_vector_input
    rows = as_rows(X, "X", vectors)
    columns = covariance.Columns(rows if Y is None else as_rows(Y, "Y", vectors))
    if columns.d != rows.shape[1]:
        raise ValueError(f"X has {rows.shape[1]} features, and Y has {columns.d}.")
    program, shape = Program(kernel, columns.d), (len(rows), columns.n)
    require_memory(8 * math.prod(shape) * (1 + eval_gradient * program.n_free), "This kernel matrix")
    matrix = np.empty(shape)
    if Y is not None:
        covariance.fill_cross(program, rows, columns, matrix, None, None, thread_count())
        return matrix
    gradient = np.empty((*shape, program.n_free)) if eval_gradient else None
    wanted = gradient if program.n_free else None
    covariance.fill_own(program, rows, columns, matrix, wanted, False, thread_count())
    return (matrix, gradient) if eval_gradient else matrix
