"""Plans a junction tree for one pattern of evidence, and runs exact queries on it.

Observed variables are cut out before the graph is triangulated, so evidence makes a model narrower.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from fastml._native import junction, triangulation
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph

MAX_ENTRIES = 1 << 28  # of all buckets together: 2 GiB
ENTRIES_PER_LINK = 200  # bucket entries that take as long to propagate as one link takes to triangulate twice
MAX_TRIALS = 24
SWEEP_ENTRIES = 1 << 20  # below this, a sweep could not save what it costs to find
SEARCH_LINKS = 1 << 20  # links triangulated over all trials, which bounds the wait for a refusal
_LAST = 1e30  # a bias that outweighs any score

Heuristic = tuple[Array, float, float]  # a bias per variable, and the prices of fill and of size


class TooWideError(ValueError):
    """Exact inference would need tables that are too large."""


def impossible() -> ValueError:
    return ValueError("The evidence is impossible: every assignment that agrees with it has probability 0.")


def _sweep(graph: FactorGraph) -> Array:
    """Each variable's rank in an order that crosses the graph from end to end, as suits long, thin ones."""
    n = len(graph.sizes)
    firsts = np.repeat(graph.scope[graph.scope_start[:-1]], np.diff(graph.scope_start))
    links = csr_array((np.ones(len(firsts), bool), (firsts, graph.scope)), shape=(n, n))
    return np.argsort(reverse_cuthill_mckee(links)).astype(np.float64)


def _alternatives(graph: FactorGraph, entries: float) -> Iterator[Heuristic]:
    n = len(graph.sizes)
    if entries > SWEEP_ENTRIES:
        yield _sweep(graph), 0.0, 0.0
    yield np.zeros(n), 0.5, 1.0
    yield np.zeros(n), 0.001, 1.0
    rng = np.random.default_rng(0)
    while True:
        yield rng.random(n) * rng.choice([0.5, 2.0]), 1.0, rng.choice([0.0, 0.3, 1.0])


def _triangulate(
    graph: FactorGraph, state: Array, active: Array, last: Array
) -> tuple[float, tuple[Array, ...] | None]:
    """Min-fill, and then other orders for as long as trying them is cheap beside one propagation."""

    def allocate(n_buckets: int, n_members: int) -> tuple[Array, ...]:
        position, scope = np.full(len(state), -1, np.int32), np.empty(n_members, np.int32)
        return position, np.empty(n_buckets + 1, np.int64), scope, np.empty(n_buckets, np.int64)

    def attempt(heuristic: Heuristic, limit: float) -> tuple[float, tuple[Array, ...] | None]:
        heuristic[0][last] = _LAST
        return triangulation.triangulate(graph, state, active, last, *heuristic, limit, allocate)

    entries, layout = attempt((np.zeros(len(state)), 1.0, 0.001), MAX_ENTRIES)
    n_links = 1 + len(graph.scope if layout is None else layout[2])
    alternatives = _alternatives(graph, entries)
    for trial in range(1, min(MAX_TRIALS, 2 + SEARCH_LINKS // n_links)):
        if layout is not None and entries < trial * n_links * ENTRIES_PER_LINK:
            break
        other = attempt(next(alternatives), min(entries - 1, MAX_ENTRIES))
        if other[1] is not None:
            entries, layout = other
    return entries, layout


class JunctionTree:
    """The buckets for the variables that are negative in `state`, and the factors listed in `active`.

    The variables in `joint` share a bucket. A tree holds no tables, so threads can share it.
    """

    def __init__(
        self, graph: FactorGraph, state: Array, active: Array, joint: list[int], advice: str
    ) -> None:
        self.graph, self.active, self.free = graph, active, state < 0
        self.floor = np.minimum(state, 0)  # puts variables that are neither free nor observed in state 0
        self.joint = [v for v in joint if self.free[v]]
        entries, layout = _triangulate(graph, state, active, np.array(self.joint, np.int32))
        if layout is None:
            raise TooWideError(
                "The model's tree width is too large for exact inference: its junction tree would hold over "
                f"{MAX_ENTRIES:,} numbers. {advice}"
            )
        self.n_entries, self.position, self.layout = int(entries), layout[0], layout[1:]

    def _collect(self, state: Array, maximise: bool = False) -> tuple[float, Array, FactorGraph]:
        require_memory(12 * self.n_entries, "The junction tree")
        count("junction tree entries", self.n_entries)
        scope_start, scope, table_start = self.layout
        buckets = FactorGraph(self.graph.sizes, scope_start, scope, table_start, np.empty(self.n_entries))
        state = np.maximum(state, self.floor)
        return (
            junction.collect(self.graph, self.active, state, buckets, self.position, maximise),
            state,
            buckets,
        )

    def log_total(self, state: Array) -> float:
        """The logarithm of the factors' product, summed over the free variables."""
        return self._collect(state)[0]

    def conditionals(self, state: Array) -> FactorGraph:
        """The posterior, as each free variable's distribution given those of later buckets."""
        log_total, _, buckets = self._collect(state)
        if log_total == -math.inf:
            raise impossible()
        return buckets

    def best(self, state: Array) -> Array:
        """`state` with the most probable states of the free variables."""
        log_best, best, _ = self._collect(state, maximise=True)
        if log_best == -math.inf:
            raise impossible()
        return best

    def marginals(self, state: Array, state_start: Array, out: Array) -> None:
        """Writes those of the free variables."""
        junction.distribute(self.conditionals(state), self.position, 0, state_start, out)

    def joint_table(self, state: Array, state_start: Array) -> Array:
        """The posterior of the free variables in `joint`, with their axes in that order."""
        buckets = self.conditionals(state)
        if not self.joint:
            return np.ones(())
        first = len(buckets.table_start) - len(self.joint)
        junction.distribute(buckets, self.position, first, state_start, np.empty(state_start[-1]))
        members = buckets.scope[buckets.scope_start[first] : buckets.scope_start[first + 1]].tolist()
        shape = buckets.sizes[members].tolist()
        table = buckets.tables[buckets.table_start[first] :][: math.prod(shape)].reshape(shape)
        return table.transpose([members.index(v) for v in self.joint])
