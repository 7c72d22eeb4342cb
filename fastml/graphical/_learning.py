"""Learns a Bayesian network's tables and structure from columns of state numbers.

The structure search climbs the BIC from the empty graph, each step making the best addition, removal or
reversal of one arc, until none gains. The score is a sum over families, so a step rescores one or two.
"""

import math

import numpy as np

from fastml._native import families
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.graphical._dag import Parents, topological_order
from fastml.graphical._factors import FactorGraph, starts

MAX_BUNDLE_STATES = 127
ROWS_PER_BUNDLE_STATE = 100  # keeps a bundle's table of counts cheap beside the pass that fills it
MAX_TABLE_ENTRIES = 2**31 - 1
ROUNDING = 1e-12  # gains closer than this, per unit of weight, are tied


def count_families(codes: Array, weights: Array | None, sizes: Array, parents: Parents) -> list[Array]:
    """For each variable, the weight of the rows in each state of its parents and itself."""
    scopes = [[*own, v] for v, own in enumerate(parents)]
    size_of = sizes.tolist()
    shapes = [[size_of[u] for u in scope] for scope in scopes]
    lengths = [math.prod(shape) for shape in shapes]
    if max(lengths) > MAX_TABLE_ENTRIES:
        raise MemoryError(
            f"A table would hold over {MAX_TABLE_ENTRIES:,} numbers. Use fewer parents or states."
        )
    require_memory(32 * sum(lengths), "The tables", "Use fewer parents or states.")
    start = starts(np.array(lengths))
    members = np.array([u for scope in scopes for u in scope], np.int32)
    counts = np.zeros(start[-1])
    graph = FactorGraph(sizes, starts(np.array(list(map(len, scopes)))), members, start[:-1], counts)
    families.count_rows(graph, codes, weights, thread_count())
    return [counts[a:b].reshape(shape) for a, b, shape in zip(start, start[1:], shapes, strict=False)]


def estimate(counts: Array, prior: float) -> Array:
    """The posterior mean of each row. One that has neither counts nor a prior is uniform."""
    counts = counts + prior
    totals = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, totals, out=np.full(counts.shape, 1 / counts.shape[-1]), where=totals > 0)


def parameter_price(total_weight: float) -> float:
    return max(0.0, math.log(total_weight) / 2)


def _bundle(codes: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Appends the columns and sizes of bundles of consecutive variables, and says where each bundle starts."""
    most = min(MAX_BUNDLE_STATES, codes.shape[1] // ROWS_PER_BUNDLE_STATE)
    require_memory(2 * codes.nbytes, "The structure search")
    columns: list[Array] = []
    bundle_sizes: list[int] = []
    first = []
    for v, size in enumerate(sizes.tolist()):
        if columns and bundle_sizes[-1] * size <= most:
            columns[-1], bundle_sizes[-1] = columns[-1] * size + codes[v], bundle_sizes[-1] * size
        else:
            columns.append(codes[v])
            bundle_sizes.append(size)
            first.append(v)
    all_sizes = np.array([*sizes, *bundle_sizes], np.int32)
    return np.vstack([codes, *columns]), all_sizes, np.array([*first, len(sizes)], np.int64)


class _Climb:
    """Matrices are indexed [child, parent]."""

    def __init__(self, codes: Array, weights: Array | None, sizes: Array, max_parents: int) -> None:
        n = len(sizes)
        require_memory(30 * n * n, "The structure search")
        self.codes, self.sizes, self.bundle_start = _bundle(codes, sizes)
        self.weights, self.max_parents = weights, max_parents
        self.total = codes.shape[1] if weights is None else float(weights.sum())
        self.parents: list[list[int]] = [[] for _ in range(n)]
        self.arcs = np.zeros((n, n), bool)
        self.ancestors = np.zeros((n, n), bool)
        self.gains = np.empty((n, n))  # of adding the arc, or of removing it if it is there
        for v in range(n):  # between two lone variables, both directions gain the same
            self.rescore(v, np.arange(n) < v)
        self.gains = np.maximum(self.gains, self.gains.T)

    def rescore(self, v: int, wanted: Array) -> None:
        wanted = wanted & (len(self.parents[v]) < self.max_parents)
        family, gains = np.array([*self.parents[v], v], np.int32), self.gains[v]
        wanted[family] = False
        data = (self.codes, self.weights, self.sizes, self.bundle_start)
        families.score_parents(
            *data, self.total, parameter_price(self.total), family, wanted, gains, thread_count()
        )
        gains -= gains[v]
        gains[v] = -np.inf
        count("families rescored", 1)

    def toggle(self, child: int, parent: int) -> None:
        self.arcs[child, parent] ^= True
        self.parents[child] = np.flatnonzero(self.arcs[child]).tolist()
        self.rescore(child, ~self.arcs[child])
        if self.arcs[child, parent]:
            below = self.ancestors[:, child].copy()
            below[child] = True
            self.ancestors[below] |= self.ancestors[parent]
            self.ancestors[below, parent] = True
        else:
            for v in topological_order(self.parents):
                if v == child or self.ancestors[v, child]:
                    self.ancestors[v] = self.arcs[v] | self.ancestors[self.parents[v]].any(axis=0)

    def step(self) -> bool:
        """Makes the best move, if any gains. Ties go to the lowest parent, and reversals lose them."""
        slack = ROUNDING * self.total
        toggles = np.where(self.ancestors, -np.inf, self.gains.T)  # [parent, child]
        best = toggles.max()
        reversals = np.where(self.arcs, self.gains + self.gains.T, -np.inf)
        children, parents = np.nonzero(reversals > max(best, 0) + slack)
        legal = ~(self.arcs[children] & self.ancestors[:, parents].T).any(axis=1)  # no second path
        if legal.any():
            gains = np.where(legal, reversals[children, parents], -np.inf)
            k = np.argmax(gains >= gains.max() - slack)
            self.toggle(children[k], parents[k])
            self.toggle(parents[k], children[k])
            return True
        if best <= 2 * slack:
            return False
        parent, child = divmod(int(np.argmax(toggles >= best - slack)), len(toggles))
        self.toggle(child, parent)
        return True


def climb(codes: Array, weights: Array | None, sizes: Array, max_parents: int | None) -> list[list[int]]:
    """The parents of each variable at a local maximum of the BIC."""
    if weights is not None and weights.sum() < 2:
        raise ValueError("The BIC takes sample_weight as counts of rows, so it must sum to at least 2.")
    search = _Climb(codes, weights, sizes, len(sizes) if max_parents is None else max_parents)
    while search.step():
        pass
    return search.parents
