"""A layered drawing of a directed acyclic graph, in the three steps of Sugiyama, Tagawa and Toda (1981).

1. Layers: every arc points down, and their total length is least. A long arc gets a bend in each layer that
   it passes, so that all links join adjacent layers.
2. Order: sweeps sort each layer by the mean position of its neighbours, and swap what then still crosses.
3. Positions: links are as upright as the widths allow, those between bends above all.

Steps 1 and 3 are linear programs, as in Gansner et al. (1993).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_array, csr_array, eye_array

from fastml._runtime.types import Array

SWEEPS = 6  # per start, down and up in turn
MOST_STARTS, LINK_BUDGET = 24, 2000  # larger graphs get fewer starts
STIFFNESS = np.array([1, 2, 8])  # of a link, by how many of its ends are bends
SHARED_SLANT = 0.5  # cost of a vertex's distance from the mean of its neighbours, which centres it


class Drawing(NamedTuple):
    """Points are the vertices, and then the bends."""

    x: Array
    layer: Array
    routes: list[list[int]]  # by arc: its points from tail to head


def _differences(pairs: Array, n: int) -> csr_array:
    """The matrix that gives x[second] - x[first] for each pair."""
    rows = np.arange(len(pairs)).repeat(2)
    return csr_array((np.tile([-1.0, 1.0], len(pairs)), (rows, pairs.ravel())), (len(pairs), n))


def _layers(arcs: Array, n: int) -> Array:
    lengths = _differences(arcs, n)
    upward = 0.5 / n**2  # too weak to lengthen an arc: it lifts what is free to move
    solution = linprog(lengths.sum(axis=0) + upward, -lengths, -np.ones(len(arcs)), method="highs-ds")
    return solution.x.round().astype(np.intp)


def _excess(left: list[int], right: list[int], place: list[int]) -> int:
    """How many crossings a swap of two adjacent points would save, among their links to one side."""
    return sum((place[a] > place[b]) - (place[a] < place[b]) for a in left for b in right)


def _crossings(rows: list[list[int]], below: list[list[int]], place: list[int]) -> int:
    total = 0
    for row in rows:
        ends = np.array([end for point in row for end in sorted(place[other] for other in below[point])])
        total += sum(int((ends[:i] > end).sum()) for i, end in enumerate(ends))
    return total


def _untangle(row: list[int], sides: list[list[list[int]]], place: list[int]) -> None:
    """Sorts a layer by its neighbours on the first side, and then swaps points for the sake of all."""
    linked = [point for point in row if sides[0][point]]
    linked.sort(key=lambda point: sum(place[other] for other in sides[0][point]) / len(sides[0][point]))
    moving = iter(linked)
    row[:] = [next(moving) if sides[0][point] else point for point in row]
    for first in range(1, len(row)):
        for i in range(first, 0, -1):
            if sum(_excess(side[row[i - 1]], side[row[i]], place) for side in sides) <= 0:
                break
            row[i - 1], row[i] = row[i], row[i - 1]
    for i, point in enumerate(row):
        place[point] = i


def _orders(layer: Array, links: Array) -> list[list[int]]:
    """Each layer's points from left to right."""
    above: list[list[int]] = [[] for _ in layer]
    below: list[list[int]] = [[] for _ in layer]
    for upper, lower in links.tolist():
        below[upper].append(lower)
        above[lower].append(upper)
    rng, best, fewest = np.random.default_rng(0), [], np.inf
    for start in range(min(MOST_STARTS, 1 + LINK_BUDGET // len(links))):
        place = (rng.permutation(len(layer)) if start else np.arange(len(layer))).tolist()
        rows = [
            sorted(np.flatnonzero(layer == i).tolist(), key=place.__getitem__) for i in range(max(layer) + 1)
        ]
        for sweep in range(SWEEPS):
            step = -1 if (start + sweep) % 2 else 1
            sides = [above, below][::step][: 1 + sweep]  # at first, the layers ahead are in no order
            for row in rows[::step]:
                _untangle(row, sides, place)
            if (crossings := _crossings(rows, below, place)) < fewest:
                best, fewest = [row.copy() for row in rows], crossings
            if not fewest:
                return best
    return best


def _positions(rows: list[list[int]], links: Array, widths: Array, n_vertices: int) -> Array:
    n = len(widths)
    beside = np.array([pair for row in rows for pair in pairwise(row)], np.intp).reshape(-1, 2)
    slants = _differences(links, n)
    fans = [
        csr_array((np.ones(len(links)), (end, np.arange(len(links)))), (n, len(links))) for end in links.T
    ]
    fans = [fan[fan.sum(axis=1) > 1] for fan in fans]
    terms = block_array([[slants], *([fan @ slants / fan.sum(axis=1)[:, None]] for fan in fans)])
    costs = np.full(terms.shape[0], SHARED_SLANT)
    costs[: len(links)] = STIFFNESS[(links >= n_vertices).sum(axis=1)]
    sizes = -eye_array(len(costs))  # one more variable bounds the magnitude of each term
    constraints = block_array([[terms, sizes], [-terms, sizes], [-_differences(beside, n), None]])
    limits = np.r_[np.zeros(2 * len(costs)), -widths[beside].mean(axis=1)]
    return linprog(np.r_[np.full(n, 0.01 / n), costs], constraints, limits).x[:n]


def draw_in_layers(arcs: Array, widths: Array, bend_width: float) -> Drawing:
    """`arcs` is (n_arcs, 2) of tails and heads, and `widths` the room that each vertex needs."""
    n = len(widths)
    if not len(arcs):
        layer, column = np.divmod(np.arange(n), int(np.ceil(np.sqrt(n))))
        return Drawing(column * widths.max(), layer, [])
    layers, routes = _layers(arcs, n).tolist(), []
    for tail, head in arcs.tolist():
        passed = range(layers[tail] + 1, layers[head])
        routes.append([tail, *range(len(layers), len(layers) + len(passed)), head])
        layers.extend(passed)
    layer, links = np.array(layers), np.array([link for route in routes for link in pairwise(route)])
    widths = np.r_[widths, np.full(len(layer) - n, bend_width)]
    return Drawing(_positions(_orders(layer, links), links, widths, n), layer, routes)
