"""Discrete Bayesian networks."""

import codecs
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from fastml._native import families
from fastml._runtime.estimator import derived
from fastml._runtime.targets import check_weights
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.graphical import _bif, _dag, _learning
from fastml.graphical._columns import columns_of, encode, n_rows_of
from fastml.graphical._factors import FactorGraph, as_table, frozen, pack
from fastml.graphical._junction import TooWideError
from fastml.graphical._model import GraphicalModel, check_options
from fastml.graphical._names import Labels, Names, States, check_states, listing

Prior = float | Mapping[Any, Any]

_ROUNDING = 1e-13  # a row whose sum is this close to 1 keeps its bits


def _number_parents(names: Names, parents: Any) -> list[list[int]]:
    """Checks that a dict of parents is a directed acyclic graph."""
    if not isinstance(parents, Mapping):
        raise TypeError(
            f"parents must be a dict from variables to their parents, not {type(parents).__name__}."
        )
    numbered: list[list[int]] = [[] for _ in range(len(names.sizes))]
    for variable, own in parents.items():
        if isinstance(own, set | frozenset):
            raise TypeError(
                f"The parents of {variable!r} order the axes of its table, so give a list, not a set."
            )
        if type(own) is tuple and all(names.find(parent) is not None for parent in own):
            own = list(own)  # even if the tuple is itself the name of a variable
        numbered[names.number(variable)] = names.numbers(own)
    if cycle := _dag.find_cycle(numbered):
        raise ValueError(f"The arcs form a cycle: {' -> '.join(repr(names.variable(v)) for v in cycle)}.")
    return numbered


def _check_table(variable: Hashable, values: Any, shape: tuple[int, ...]) -> Array:
    """A copy whose rows sum to 1."""
    table = as_table(values, shape, f"The table of {variable!r}, with an axis per parent and then its own,")
    if not table.min() >= 0:
        raise ValueError(f"The table of {variable!r} holds a negative number or NaN.")
    totals = table.sum(axis=-1, keepdims=True)
    errors = abs(totals - 1)
    if errors.max() > _bif.SUM_TOLERANCE:
        worst = totals.flat[errors.argmax()]
        raise ValueError(
            f"The table of {variable!r} must sum to 1 along its last axis, but a row sums to {worst:g}."
        )
    return table / np.where(errors > _ROUNDING, totals, 1)


def _check_prior(variable: Hashable, counts: Any, shape: tuple[int, ...]) -> Array:
    table = as_table(counts, () if np.isscalar(counts) else shape, f"The prior of {variable!r}")
    if not 0 <= table.min() <= table.max() < np.inf:
        raise ValueError(f"The prior of {variable!r} must hold finite counts that are not negative.")
    return table


def _weighted_rows(
    columns: dict[Hashable, Any], known: States, sample_weight: Data
) -> tuple[States, Array, Array | None]:
    """The states, the state numbers and the weights of the rows whose weight is positive."""
    weights = check_weights(sample_weight, n_rows_of(columns))
    kept = None if weights is None or weights.all() else weights > 0
    return *encode(columns, known, kept), weights if weights is None or kept is None else weights[kept]


class BayesianNetwork(GraphicalModel):
    """A discrete Bayesian network, with exact inference by junction tree.

    Build one from tables, or with `from_bif` or `from_data`.

    Parameters
    ----------
    states : dict
        Each variable's list of states, or their number. Variables and states are any hashable values.
    parents : dict
        Each variable's list of parents. Those without any may be left out.
    tables : dict
        Each variable's conditional probabilities: an array with an axis per parent, in order, and a last
        axis for the variable. Rows must sum to 1 within 0.01, and are rescaled.

    Attributes
    ----------
    states, parents, tables : mapping
        As above, for every variable. They are read-only: `set_table` and `fit` change the tables.
    arcs : list of (parent, child)
    n_parameters : int
        The number of free probabilities.
    """

    _advice = "Ask about fewer variables, observe more, or estimate the answer from `sample`."

    def __init__(
        self, states: Mapping[Any, Any], parents: Mapping[Any, Any], tables: Mapping[Any, Any]
    ) -> None:
        self._set_structure(check_states(states), parents)
        if not isinstance(tables, Mapping):
            raise TypeError(f"tables must be a dict from variables to arrays, not {type(tables).__name__}.")
        if odd := [name for name in (*self._states, *tables) if (name in tables) != (name in self._states)]:
            raise ValueError(f"states and tables must have the same variables, but differ in {listing(odd)}.")
        self._tables = {name: _check_table(name, tables[name], self._shape(name)) for name in self._states}

    def _set_structure(self, states: States, parents: Any) -> None:
        names = Labels(states)
        numbered = zip(states, _number_parents(names, parents), strict=True)
        self._states = states
        self._parents = {variable: tuple(names.variables[v] for v in own) for variable, own in numbered}

    @classmethod
    def from_bif(cls, path: Any, *, encoding: str = "utf-8") -> Self:
        """Read a network from a BIF file, given as a path or an open text file. Errors give the line."""
        is_path = isinstance(path, str | os.PathLike)
        source = os.fspath(path) if is_path else str(getattr(path, "name", "BIF"))
        content = Path(path).read_bytes() if is_path else path.read()
        if encoding == "utf-8" and content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = "utf-32" if content.startswith(codecs.BOM_UTF32_LE) else "utf-16"
        try:
            text = content if isinstance(content, str) else content.decode(encoding)
        except UnicodeDecodeError as error:
            line = 1 + content.count(b"\n", 0, error.start)
            advice = "Pass the file's own, such as encoding='cp1252' or 'utf-16'"
            raise ValueError(
                f"{source}, line {line}: the text is not in the encoding {encoding}. {advice}."
            ) from None
        return cls(*_bif.parse(text, source))

    def to_bif(self, path: str | os.PathLike[str] | None = None) -> str:
        """The network as BIF text, also written to `path` in UTF-8 if that is given. Names become strings."""
        text = _bif.write(self._states, self._parents, self._tables)
        if path is not None:
            Path(path).write_bytes(text.encode())
        return text

    @classmethod
    def from_data(
        cls,
        data: Data,
        parents: Mapping[Any, Any] | None = None,
        *,
        states: Mapping[Any, Any] | None = None,
        prior: Prior = 0.0,
        max_parents: int | None = None,
        sample_weight: Data = None,
    ) -> Self:
        """Learn a network with a variable for each column.

        Parameters
        ----------
        data : frame, dict of columns, or 2-D array
            Complete rows of states.
        parents : dict, optional
            The structure. By default it is learnt by hill climbing on the BIC.
        states : dict, optional
            The states of some variables. The others have their column's categories, or its distinct values.
        prior : float or dict
            A Dirichlet prior, as the count added to every entry of every table. 0 is maximum likelihood.
            A dict gives some variables a count of their own, or an array of counts shaped like their table.
        max_parents : int, optional
            The most parents that the search gives to one variable.
        sample_weight : array, optional
            How many times each row counts.
        """
        check_options("from_data", prior=prior, max_parents=max_parents)
        if parents is not None and max_parents is not None:
            raise ValueError("max_parents limits the search for a structure, so it cannot go with parents.")
        columns, known = columns_of(data), check_states(states) if states else {}
        if absent := [variable for variable in known if variable not in columns]:
            raise ValueError(f"data has no column for {listing(absent)}.")
        found, codes, weights = _weighted_rows(columns, known, sample_weight)
        if parents is None:
            names = Labels(found)
            learnt = zip(found, _learning.climb(codes, weights, names.sizes, max_parents), strict=True)
            parents = {variable: [names.variables[v] for v in own] for variable, own in learnt}
        network = cls.__new__(cls)
        network._set_structure(found, parents)
        return network._estimate(codes, weights, prior)

    def fit(self, data: Data, *, prior: Prior = 0.0, sample_weight: Data = None) -> Self:
        """Replace the tables with estimates from `data`, keeping the states and arcs. See `from_data`."""
        check_options("fit", prior=prior)
        return self._estimate(*self._encode(data, sample_weight), prior)

    def _encode(self, data: Data, sample_weight: Data) -> tuple[Array, Array | None]:
        return _weighted_rows(columns_of(data, list(self._states)), self._states, sample_weight)[1:]

    def _estimate(self, codes: Array, weights: Array | None, prior: Prior) -> Self:
        counts = _learning.count_families(codes, weights, self._names.sizes, self._numbered_parents)
        if isinstance(prior, Mapping):
            for variable, added in prior.items():
                own = counts[self._names.number(variable)]
                own += _check_prior(variable, added, own.shape)
            prior = 0.0
        self._tables = {
            name: _learning.estimate(own, prior) for name, own in zip(self._states, counts, strict=True)
        }
        return self

    def _log_likelihood(self, data: Data, sample_weight: Data) -> tuple[float, float]:
        """With the total weight."""
        codes, weights = self._encode(data, sample_weight)
        counts = _learning.count_families(codes, weights, self._names.sizes, self._numbered_parents)
        flat, tables = np.concatenate(counts, axis=None), np.concatenate(self._checked_tables(), axis=None)
        with np.errstate(divide="ignore"):
            return float(flat[flat > 0] @ np.log(tables[flat > 0])), float(counts[0].sum())

    def log_likelihood(self, data: Data, sample_weight: Data = None) -> float:
        """The sum over the rows of the logarithms of their probabilities."""
        return self._log_likelihood(data, sample_weight)[0]

    def bic(self, data: Data, sample_weight: Data = None) -> float:
        """The log-likelihood less n_parameters * log(n_rows) / 2. Higher is better."""
        likelihood, total = self._log_likelihood(data, sample_weight)
        return likelihood - _learning.parameter_price(total) * self.n_parameters

    @property
    def states(self) -> Mapping[Hashable, tuple[Hashable, ...]]:
        return MappingProxyType(self._states)

    @property
    def parents(self) -> Mapping[Hashable, tuple[Hashable, ...]]:
        return MappingProxyType(self._parents)

    @derived
    def _table_views(self) -> dict[Hashable, Array]:
        return {variable: frozen(table) for variable, table in self._tables.items()}

    @property
    def tables(self) -> Mapping[Hashable, Array]:
        return MappingProxyType(self._table_views)

    @property
    def arcs(self) -> list[tuple[Hashable, Hashable]]:
        return [(parent, child) for child, own in self._parents.items() for parent in own]

    @property
    def n_parameters(self) -> int:
        return sum(table.size - table.size // table.shape[-1] for table in self._tables.values())

    def set_table(self, variable: Hashable, table: Any) -> Self:
        """Replace one variable's conditional probabilities."""
        self._names.number(variable)
        self._tables = self._tables | {variable: _check_table(variable, table, self._shape(variable))}
        return self

    def d_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Whether the arcs make `first` independent of `second` given `given`. Each is a variable or a list."""
        sources, targets, observed = (set(self._names.numbers(group)) for group in (first, second, given))
        return targets.isdisjoint(_dag.d_connected(self._numbered_parents, sources - observed, observed))

    def log_probability(self, evidence: Any) -> float:
        """The logarithm of the probability that these variables are in these states: -inf if they cannot be."""
        state = self._names.observe(evidence)
        return self._tree(state, []).log_total(state)

    def __repr__(self) -> str:
        return f"<BayesianNetwork of {len(self._states)} variables and {len(self.arcs)} arcs>"

    def _shape(self, variable: Hashable) -> tuple[int, ...]:
        return tuple(len(self._states[member]) for member in (*self._parents[variable], variable))

    def _checked_tables(self) -> list[Array]:
        return [as_table(self._tables[name], self._shape(name), "A table") for name in self._states]

    def _build_names(self) -> Labels:
        return Labels(self._states)

    @derived
    def _numbered_parents(self) -> list[list[int]]:
        return _number_parents(self._names, {name: list(self._parents[name]) for name in self._states})

    def _build_graph(self) -> FactorGraph:
        scopes = [[v, *own] for v, own in enumerate(self._numbered_parents)]
        tables = [table.reshape(-1, table.shape[-1]).T for table in self._checked_tables()]
        return pack(self._names.sizes, scopes, tables)

    @derived
    def _order(self) -> Array:
        return np.array(_dag.topological_order(self._numbered_parents), np.int32)

    def _ancestry(self, state: Array, targets: list[int]) -> Array:
        """A mask of the targets, the evidence and their ancestors. Every other table sums out to 1."""
        mask = np.zeros(len(state), bool)
        mask[
            list(_dag.with_ancestors(self._numbered_parents, targets + np.flatnonzero(state >= 0).tolist()))
        ] = True
        return mask

    def _relevant(self, state: Array, targets: list[int] | None) -> tuple[Array, Array]:
        if targets is None:
            return super()._relevant(state, targets)
        kept = self._ancestry(state, targets)
        return kept & (state < 0), np.flatnonzero(kept).astype(np.int32)

    def _write_marginals(self, state: Array, targets: list[int] | None, out: Array) -> None:
        try:
            super()._write_marginals(state, targets, out)
        except TooWideError:  # each variable's own ancestry may still be narrow
            pending = np.isin(np.arange(len(state)), self._order if targets is None else targets)
            if pending.sum() < 2:
                raise
            for v in self._order[::-1].tolist():
                if pending[v]:
                    super()._write_marginals(state, [v], out)
                    pending &= ~self._ancestry(state, [v])

    def _draw(self, state: Array, seed: int, codes: Array) -> None:
        order = self._order
        if state.max() >= 0:
            self._draw_posterior(self._tree(state, []), state, seed, codes)
            order = order[~self._ancestry(state, [])[order]]
        families.draw(self._graph, order, seed, codes, thread_count())
