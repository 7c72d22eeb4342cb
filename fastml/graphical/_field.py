"""Markov random fields over named variables."""

import math
from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph, as_table, check_energies, frozen, pack
from fastml.graphical._grid import MarkovGrid
from fastml.graphical._names import Labels, check_states
from fastml.graphical._undirected import Field


class MarkovRandomField(Field):
    """A discrete Markov random field: a product of factors, each over any number of variables.

    `MarkovRandomField.grid` declares a field on the pixels of an image from arrays, and adds graph cuts.

    Parameters
    ----------
    states : dict
        Each variable's list of states, or their number. Variables and states are any hashable values.
    factors : dict or list of pairs, optional
        The variables and the potentials of each factor, as for `add_factor`.

    Attributes
    ----------
    states : mapping
        Read-only.
    factors : list of (variables, energies)
        Read-only. An energy is minus the logarithm of a potential.
    """

    _advice = "Use `loopy_marginals` or `gibbs`, or observe more variables."

    def __init__(self, states: Mapping[Any, Any], factors: Any = ()) -> None:
        self._states = check_states(states)
        self._factors: list[tuple[tuple[Hashable, ...], Array]] = []
        for variables, potentials in factors.items() if isinstance(factors, Mapping) else factors:
            self.add_factor(variables, potentials)

    @staticmethod
    def grid(unary: Any, pairwise: Any, weights: Any = None) -> MarkovGrid:
        """A field on a grid, from arrays of energies. See `MarkovGrid`."""
        return MarkovGrid(unary, pairwise, weights)

    def add_factor(self, variables: Any, potentials: Any = None, *, energies: Any = None) -> Self:
        """Multiply the field by a table with an axis per variable.

        Give either its non-negative `potentials`, or its `energies`: minus their logarithms, so +inf forbids.
        """
        if (potentials is None) == (energies is None):
            raise TypeError("add_factor takes either potentials or energies.")
        what = f"The factor on {variables!r}"
        scope, table = self._check_factor(variables, potentials if energies is None else energies, what)
        if energies is None:
            if not 0 <= table.min() <= table.max() < math.inf:
                raise ValueError(f"{what} must hold finite potentials that are not negative.")
            with np.errstate(divide="ignore"):
                table = -np.log(table)
        check_energies(table, what)
        names = self._names
        self._factors.append((tuple(map(names.variable, scope)), table.copy()))
        self._forget_all_but("_names")
        return self

    @property
    def states(self) -> Mapping[Hashable, tuple[Hashable, ...]]:
        return MappingProxyType(self._states)

    @property
    def factors(self) -> list[tuple[tuple[Hashable, ...], Array]]:
        return [(variables, frozen(table)) for variables, table in self._factors]

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._states, twin._factors = self._states, list(self._factors)
        return twin

    def __repr__(self) -> str:
        return f"<MarkovRandomField of {len(self._states)} variables and {len(self._factors)} factors>"

    def _check_factor(self, variables: Any, values: Any, what: str) -> tuple[list[int], Array]:
        scope = self._names.numbers(variables)
        if not scope:
            raise ValueError("A factor needs at least one variable.")
        return scope, as_table(values, tuple(self._names.sizes[scope].tolist()), what)

    def _build_names(self) -> Labels:
        return Labels(self._states)

    def _build_graph(self) -> FactorGraph:
        checked = [
            self._check_factor(list(variables), table, "A factor") for variables, table in self._factors
        ]
        graph = pack(
            self._names.sizes, [scope for scope, _ in checked], [table for _, table in checked], True
        )
        check_energies(graph.tables, "A factor")
        return graph

    def _energy(self, state: Array) -> float:
        number = self._names.number
        return math.fsum(
            table[tuple(state[number(v)] for v in variables)] for variables, table in self._factors
        )
