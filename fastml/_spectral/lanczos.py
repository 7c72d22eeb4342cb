"""The leading eigenpairs of a symmetric matrix G, by block Lanczos with full reorthogonalisation and thick restarts.

Vectors are rows. A Ritz pair (t, v) has converged when |G v - t v| <= tol t. G is known only to eps times its
largest eigenvalue, so pairs far below that are found in a later round, with the earlier ones projected out.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array

EPS = np.finfo(np.float64).eps
ROUND_RANGE = 1e-6  # of the eigenvalues that one round accepts
NULL = 1e-26  # of the largest eigenvalue: below this, all is rounding
WELL_CONDITIONED = 1e-5  # a block whose Cholesky pivots span more is orthogonalised by reflections
NARROW = 8  # rows in a block: they cost little more than one
BUDGET_STEPS = 12
MOST_RESTARTS = 200
STEP_COST = 4e6  # multiply-adds that take as long as the Python in one step
CHECK_COST = 40  # multiply-adds of a product that take as long as one m^3 of the projected eigenproblem


def _by_cholesky(block: Array) -> Array | None:
    gram = block @ block.T
    try:
        root = np.linalg.cholesky(gram)
    except np.linalg.LinAlgError:
        return None
    if not root.diagonal().min() > WELL_CONDITIONED * math.sqrt(gram.diagonal().max()):
        return None
    return np.linalg.inv(root) @ block


def orthonormalised(block: Array, basis: Array, rng: np.random.RandomState) -> Array:
    """Gram-Schmidt on rows that `basis` has been projected out of once. Dependent rows get new directions."""
    result = _by_cholesky(block)
    if result is not None:
        overlap = result @ basis.T
        if np.square(overlap).sum() < 0.25 and (result := _by_cholesky(result - overlap @ basis)) is not None:
            return result
    lengths = np.linalg.norm(block, axis=1, keepdims=True)
    block = (
        block / np.where(lengths, lengths, 1)
        + rng.uniform(-4 * EPS, 4 * EPS, block.shape) / block.shape[1] ** 0.5
    )
    for _ in range(3):
        block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T
    return np.ascontiguousarray(block)


def block_width(k: int, budget: float) -> int:
    """Narrow blocks need the fewest products in all, and wide ones the fewest passes over the data."""
    if k <= NARROW // 2:
        return NARROW // 2
    return NARROW if budget == math.inf else NARROW * max(1, round(budget / BUDGET_STEPS / NARROW))


def capacity(k: int, width: int) -> int:
    """Of the basis."""
    return 4 * k + 16 * width


@dataclass
class Lanczos:
    """`times` multiplies rows by G, at `cost` multiply-adds a row. A round ends after `budget` rows at most."""

    times: Callable[[Array], Array]
    size: int
    cost: float
    tol: float
    budget: float
    rng: np.random.RandomState
    null: float = NULL
    converged: bool = False  # in the last round

    def in_one_round(self, k: int) -> tuple[Array, Array] | None:
        """`leading`, or None if that would take more than one round, or more than the budget."""
        values, vectors = self._round(k, NARROW, np.empty((0, self.size)), 0)
        simple = values[-1] > ROUND_RANGE * values[0] and not (k > NARROW and _has_repeats(values, NARROW))
        return (values, vectors) if self.converged and simple else None

    def leading(self, k: int, known: Array | None = None, width: int | None = None) -> tuple[Array, Array]:
        """k eigenvalues, falling, and their vectors, orthogonal to the `known` ones. Needs size >= 3 k."""
        values, width = np.empty(0), width or block_width(k, self.budget)
        vectors = np.empty((0, self.size)) if known is None else known
        while (wanted := k - len(values)) > 0:
            largest = values.max(initial=0)
            found, directions = self._round(wanted, min(width, k + NARROW), vectors, largest)
            null = found[0] <= self.null * largest
            if width < wanted and not null and _has_repeats(found, width):
                width = k  # a block finds no more copies of an eigenvalue than it has rows
                continue
            n_kept = wanted if null else np.count_nonzero(found >= ROUND_RANGE * found[0])
            values, vectors = np.append(values, found[:n_kept]), np.vstack([vectors, directions[:n_kept]])
        order = np.argsort(-values, kind="stable")
        return values[order].clip(0), vectors[-k:][order]

    def _round(self, k: int, width: int, locked: Array, largest: float) -> tuple[Array, Array]:
        """`largest` is the largest eigenvalue of the `locked` vectors, or 0."""
        room = min(capacity(k, width), self.size - len(locked) - width)
        require_memory(12 * (room + len(locked)) * self.size, "The Lanczos basis", "Lower n_components.")
        whole, projected = np.empty((len(locked) + room, self.size)), np.zeros((room, room))
        whole[: len(locked)], basis = locked, whole[len(locked) :]
        block = self.rng.uniform(-1, 1, (width, self.size))
        block = orthonormalised(block - block @ locked.T @ locked, locked, self.rng)
        m = n_products = last_check = coupled = 0
        while True:
            basis[m : m + width], block = block, self.times(block)
            m, n_products, known = m + width, n_products + width, whole[: len(locked) + m + width]
            near = known[coupled:]  # the block is orthogonal to the others but for rounding, which goes below
            overlaps = block @ near.T
            projected[m - width : m, coupled:m] = overlaps[:, len(locked) :]
            block -= overlaps @ near
            coupled = 0 if len(locked) else len(known) - width
            full, spent = m + width > room, n_products >= self.budget
            product_cost = self.cost + 4 * m * self.size + STEP_COST / width
            due = (n_products - last_check) * product_cost > CHECK_COST * max(m, 48) ** 3
            if m >= k + width and (full or spent or due):
                values, mixes = np.linalg.eigh(projected[:m, :m])
                values, mixes, last_check = values[::-1], mixes.T[::-1], n_products
                self.converged = self._within_tol(values[:k], mixes[:k, -width:], block, largest)
                if spent or self.converged:
                    break
                if n_products > MOST_RESTARTS * room:
                    message = (
                        "Lanczos had not converged, since the leading values lie close together. Raise tol."
                    )
                    warnings.warn(message, ConvergenceWarning, stacklevel=2)
                    break
            block = orthonormalised(block, known, self.rng)
            if full:
                kept = min(k + (m - k) // 3, room - width)
                basis[:kept] = np.ascontiguousarray(mixes[:kept]) @ basis[:m]
                projected[:kept, :kept], m = np.diag(values[:kept]), kept
                projected[kept:], coupled = 0, 0
        count("eigen_products", n_products)
        return values[:k], np.ascontiguousarray(mixes[:k]) @ basis[:m]

    def _within_tol(self, values: Array, last_parts: Array, remainder: Array, largest: float) -> bool:
        """A Ritz vector's residual is its part in the last block, times what G left over from that block."""
        if values[0] <= self.null * largest:
            return True
        remainder, shares = remainder / values[0], values / values[0]
        squares = (last_parts @ (remainder @ remainder.T) * last_parts).sum(axis=1)
        rounding = 16 * EPS * math.sqrt(max(largest / values[0], 1))
        return bool((squares <= (self.tol * shares + rounding) ** 2)[shares >= ROUND_RANGE].all())


def _has_repeats(values: Array, width: int) -> bool:
    """Whether `width` of them are equal, and above the last."""
    first, last = values[: 1 - width], values[width - 1 :]
    return bool(
        (
            (last > first * (1 - 1e-6)) & (last > values[-1] * (1 + 1e-6)) & (last > ROUND_RANGE * values[0])
        ).any()
    )
