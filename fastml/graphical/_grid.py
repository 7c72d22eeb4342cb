"""Markov random fields on the pixels of a signal, an image or a volume."""

import math
import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._native import expansion
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.estimator import derived
from fastml._runtime.inputs import copy_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph, as_table, check_energies, frozen, starts
from fastml.graphical._junction import JunctionTree, impossible
from fastml.graphical._model import check_options
from fastml.graphical._names import Pixels
from fastml.graphical._undirected import Field

MAX_PIXELS = 2**31 - 1
NODE_BYTES = 84  # of the flow network and the labels, per pixel, at most
ROUNDING = 1e-13  # of a sum of energies, relative to the largest
HARD_RATIO = 1e6  # of an edge's energy to the usual unary one, from which its rounding may hide real gains
WINDOW_PIXELS = 4096
_TRIPLES_PER_BLOCK = 1 << 18

Slices = tuple[slice, ...]


def _edges(n_axes: int) -> Iterator[tuple[int, Slices, Slices]]:
    """Each axis, with the slices that hold the first and the second pixel of the edges along it."""
    for axis in range(n_axes):
        yield axis, (*[slice(None)] * axis, slice(-1)), (*[slice(None)] * axis, slice(1, None))


def _check_shape(unary: Array) -> None:
    if not 2 <= unary.ndim <= 4 or not 0 < math.prod(unary.shape[:-1]) <= MAX_PIXELS or not unary.size:
        raise ValueError(
            f"unary must have 1 to 3 axes of pixels, at most {MAX_PIXELS:,} in all, and then an axis of labels. "
            f"Got shape {unary.shape}."
        )


def _check_pairwise(pairwise: Any, n_labels: int) -> Array:
    if isinstance(pairwise, Real):
        require_memory(48 * n_labels**2, f"The pairwise energies of {n_labels} labels")
        pairwise = np.where(np.eye(n_labels, dtype=bool), 0.0, float(pairwise))
    table = as_table(pairwise, (n_labels, n_labels), "pairwise").copy()
    if not np.isfinite(table).all():
        raise ValueError("pairwise must be finite.")
    return table


def _stack_weights(weights: Any, shape: tuple[int, ...]) -> Array:
    """[axis, pixel] is the weight of the edge from that pixel onwards, or 0 at the border."""
    if not hasattr(weights, "__len__") or len(weights) != len(shape):
        raise ValueError(
            f"weights must be a list with a number or an array for each of the {len(shape)} axes."
        )
    require_memory(8 * len(shape) * math.prod(shape), "The weights")
    stacked = np.zeros((len(shape), *shape))
    for axis, first, _ in _edges(len(shape)):
        own, edges = weights[axis], stacked[axis][first]
        edges[...] = own if isinstance(own, Real) else as_table(own, edges.shape, f"weights[{axis}]")
    return stacked


def _check_expandable(pairwise: Array) -> None:
    """Refuses energies for which some move is not a minimum cut."""
    n = len(pairwise)
    slack = ROUNDING * abs(pairwise).max()
    for via in slices(n, n**2, _TRIPLES_PER_BLOCK):
        detour = pairwise.T[via, :, None] + pairwise[via, None, :] - pairwise.diagonal()[via, None, None]
        if (broken := pairwise > detour + slack).any():
            c, a, b = np.argwhere(broken)[0] + (via.start, 0, 0)
            raise ValueError(
                f"Graph cuts need pairwise[a, b] + pairwise[c, c] <= pairwise[a, c] + pairwise[c, b], as holds for a "
                f"metric, but it fails for a={a}, b={b}, c={c}. Use a metric, or `loopy_marginals`."
            )


class MarkovGrid(Field):
    """A Markov random field on a grid of pixels.

    Its energy is

        sum over pixels p of unary[p, x[p]]  +  sum over neighbours p, q of weight[p, q] * pairwise[x[p], x[q]],

    where q is one step after p along an axis. It answers the queries of `MarkovRandomField`, with arrays for
    dicts: labels have the grid's shape, and marginals that of `unary`. A variable is a pixel's index.
    Evidence is a dict, or an array of labels with -1 where they are unknown.

    Parameters
    ----------
    unary : array of shape (*grid, n_labels)
        The energy of each label at each pixel of a grid with 1 to 3 axes. +inf forbids a label.
    pairwise : float or array of shape (n_labels, n_labels)
        The energy of two neighbours' labels. A number is the energy of any disagreement: the Potts model.
    weights : list, optional
        For each axis, the non-negative weights of the edges along it: a number, or an array with the shape
        of `np.diff(labels, axis=axis)`. By default all are 1.

    Attributes
    ----------
    unary, pairwise : array
        Read-only.
    shape : tuple
        Of the grid.
    """

    _advice = "Use `graph_cut`, `loopy_marginals` or `gibbs`."

    def __init__(self, unary: Any, pairwise: Any, weights: Any = None) -> None:
        if np.ma.is_masked(unary):
            raise ValueError(
                "unary has masked entries. Fill them with 0 for no preference, or inf to forbid."
            )
        unary = np.asarray(unary)
        if unary.dtype.kind not in "fiub":
            raise TypeError(f"unary must hold real numbers, not {unary.dtype}.")
        _check_shape(unary)
        self._unary = copy_rows(unary, np.float64)
        self._pairwise = _check_pairwise(pairwise, unary.shape[-1])
        self._weights = None if weights is None else _stack_weights(weights, self.shape)
        self._arrays  # noqa: B018

    @property
    def shape(self) -> tuple[int, ...]:
        return self._unary.shape[:-1]

    @property
    def unary(self) -> Array:
        return frozen(self._unary)

    @property
    def pairwise(self) -> Array:
        return frozen(self._pairwise)

    def graph_cut(self, evidence: Any = None, *, init: Any = None, max_iter: int = 50) -> Array:
        """Labels of low energy: the least of all for two labels, and otherwise a result of alpha-expansion.

        `pairwise` must satisfy the triangle inequality, as a metric does.

        Parameters
        ----------
        evidence : dict or array, optional
            Labels that are fixed.
        init : array, optional
            The labels that alpha-expansion starts from. By default, those of least unary energy.
        max_iter : int
            The most cycles over the labels. Reaching it gives a ConvergenceWarning.
        """
        check_options("graph_cut", max_iter=max_iter)
        n_labels, negligible = len(self._arrays[1]), self._negligible_gain
        require_memory(NODE_BYTES * math.prod(self.shape), "The flow network")
        state = None if evidence is None else self._names.observe(evidence)
        labels = self._start(state, None if init is None else self._complete(init, "init"))
        if n_labels == 2:
            self._expand(state, labels, 1, 1, negligible)
            return labels.reshape(self.shape)
        moves_left, energy = max_iter * n_labels, math.inf
        while True:
            settled, n_moves = self._expand(state, labels, 0, moves_left, negligible)
            if not (settled and self._has_hard_edges and (lower := self._energy(labels)) < energy):
                break
            moves_left, energy = moves_left - n_moves, lower
        if not settled:
            message = (
                f"Alpha-expansion was still lowering the energy after {max_iter} cycles. Raise max_iter."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return labels.reshape(self.shape)

    def _expand(
        self, state: Array | None, labels: Array, first_label: int, max_moves: int, negligible: float
    ) -> tuple[bool, int]:
        """Improves `labels`. Returns whether the last cycle's gains were negligible, and the number of moves."""
        (unary, pairwise, weights), shape = self._arrays, self.shape
        if len(shape) == 1:
            shape, weights = (*shape, 1), None if weights is None else np.vstack([weights, weights])
        settled, n_moves, n_paths = expansion.expand(
            shape, unary, pairwise, weights, state, labels, first_label, max_moves, negligible, thread_count()
        )
        count("minimum cuts", n_moves)
        count("augmenting paths", n_paths)
        return settled, n_moves

    def _start(self, state: Array | None, init: Array | None) -> Array:
        """Labels of finite energy that agree with the evidence. The exact cut for two labels starts from 0."""
        unary = self._arrays[0]
        if self._forbids:
            allowed = np.isfinite(unary)
            if state is not None:
                allowed[state >= 0] &= state[state >= 0, None] == np.arange(unary.shape[1])
            if not allowed.any(axis=1).all():
                raise impossible()
        if unary.shape[1] == 2:
            return np.zeros(len(unary), np.int32)
        labels = unary.argmin(axis=1).astype(np.int32) if init is None or self._forbids else init
        if init is not None and self._forbids:
            labels = np.where(np.isinf(unary[np.arange(len(unary)), init]), labels, init)
        return labels if state is None else np.where(state >= 0, state, labels)

    def __repr__(self) -> str:
        return f"<MarkovGrid of shape {self.shape} with {len(self._pairwise)} labels>"

    @derived
    def _arrays(self) -> tuple[Array, Array, Array | None]:
        """The checked energies, with a row of `unary` per pixel."""
        _check_shape(self._unary)
        n_labels, weights = self._unary.shape[-1], self._weights
        unary = np.require(self._unary, np.float64, ["C", "A"]).reshape(-1, n_labels)
        check_energies(unary, "unary")
        if weights is not None:
            weights = np.require(
                as_table(weights, (len(self.shape), *self.shape), "weights"), None, ["C", "A"]
            )
            if not 0 <= weights.min() <= weights.max() < math.inf:
                raise ValueError("weights must be finite, and not negative.")
        return unary, _check_pairwise(self._pairwise, n_labels), weights

    @derived
    def _forbids(self) -> bool:
        return bool(self._arrays[0].max() == math.inf)

    @derived
    def _has_hard_edges(self) -> bool:
        """Whether some energies are so large, as for a constraint, that only the energy itself shows progress."""
        unary = self._arrays[0]
        spreads = np.ptp(unary[:: 1 + len(unary) // WINDOW_PIXELS].clip(max=1e300), axis=1)
        largest = self._negligible_gain / ROUNDING
        return bool(largest / HARD_RATIO > np.median(spreads))

    @derived
    def _negligible_gain(self) -> float:
        """The fall in energy that rounding could feign. Raises unless graph cuts apply."""
        _, pairwise, weights = self._arrays
        largest = float(abs(pairwise).max()) * (1 if weights is None else float(weights.max()))
        if largest > 1e300:
            raise ValueError("The pairwise energies times their weights are too large to add up.")
        _check_expandable(pairwise)
        return ROUNDING * largest

    def _build_names(self) -> Pixels:
        return Pixels(self.shape, len(self._arrays[1]))

    def _build_graph(self) -> FactorGraph:
        unary, pairwise, weights = self._arrays
        n = len(unary)
        require_memory(unary.nbytes + 64 * n * (1 + len(self.shape)), "The factors of the grid")
        index = np.arange(n, dtype=np.int32).reshape(self.shape)
        edges = list(_edges(index.ndim))
        pairs = np.concatenate([np.stack([index[p], index[q]], axis=-1) for _, p, q in edges], axis=None)
        n_edges = len(pairs) // 2
        if weights is not None:
            weights = np.concatenate([np.ones(n), *(weights[axis][p] for axis, p, _ in edges)], axis=None)
        return FactorGraph(
            self._names.sizes,
            starts(np.repeat([1, 2], [n, n_edges])),
            np.concatenate([index, pairs], axis=None),
            np.concatenate(
                [np.arange(0, unary.size, len(pairwise)), np.full(n_edges, unary.size)], dtype=np.int64
            ),
            np.concatenate([unary, pairwise], axis=None),
            weights,
            energies=True,
        )

    def _tree(self, state: Array, targets: list[int] | None = None, joint: bool = False) -> JunctionTree:
        """Tries the least observed window of a large grid first: if that is too wide, so is the whole."""
        if len(state) > 4 * WINDOW_PIXELS and len(self.shape) > 1:
            side, observed = round(WINDOW_PIXELS ** (1 / len(self.shape))), state.reshape(self.shape)
            n_free = observed < 0
            for axis, length in enumerate(self.shape):
                n_free = np.add.reduceat(n_free, range(0, length, side), axis, np.int32)
            corner = np.unravel_index(n_free.argmax(), n_free.shape)
            window = tuple(slice(side * k, side * (k + 1)) for k in corner)
            MarkovGrid(self._unary[window], self._pairwise)._tree(observed[window].ravel())
        return super()._tree(state, targets, joint)

    def _energy(self, state: Array) -> float:
        unary, pairwise, weights = self._arrays
        labels = state.reshape(self.shape)
        total = unary[np.arange(len(unary)), state].sum()
        for axis, first, second in _edges(labels.ndim):
            energies = pairwise[labels[first], labels[second]]
            total += (energies if weights is None else energies * weights[axis][first]).sum()
        return float(total)
