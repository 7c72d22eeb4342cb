"""The exact queries that every graphical model answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from itertools import product
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from fastml._native import families
from fastml._runtime.estimator import Derives, derived
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, DICT, NONE, RANDOM_STATE, check_parameters, integer, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array
from fastml.graphical._factors import FactorGraph, code_type
from fastml.graphical._junction import MAX_ENTRIES, JunctionTree, TooWideError
from fastml.graphical._names import Names

MAX_TREES = 64  # plans that a model keeps, one per pattern of evidence
_BYTES_PER_ANSWER = 200  # of one item in a dict of joint probabilities

_RULES = {
    "n_samples": integer(1),
    "random_state": RANDOM_STATE,
    "as_frame": BOOLEAN,
    "burn_in": integer(0, 2**31),
    "thin": integer(1, 2**31),
    "max_iter": integer(1, 2**31),
    "tol": real(0),
    "damping": real(0, 1),
    "prior": real(0) | DICT,
    "max_parents": integer(0) | NONE,
}


def check_options(method: str, **options: Any) -> None:
    check_parameters(method, _RULES, options)


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**63 - 1, dtype=np.int64))


class GraphicalModel(Derives, ABC):
    """A product of factors over discrete variables."""

    _advice: ClassVar[str]  # for a model that is too wide

    @abstractmethod
    def _build_names(self) -> Names: ...

    @abstractmethod
    def _build_graph(self) -> FactorGraph:
        """Checks the model's attributes, and packs them."""

    @derived
    def _names(self) -> Names:
        return self._build_names()

    @derived
    def _graph(self) -> FactorGraph:
        return self._build_graph()

    @derived
    def _trees(self) -> dict[Any, JunctionTree]:
        return {}

    def _relevant(self, state: Array, targets: list[int] | None) -> tuple[Array, Array]:
        """The variables to sum over and the factors to use, for a query on `targets` (None for all)."""
        return state < 0, np.arange(len(self._graph.table_start), dtype=np.int32)

    def _tree(self, state: Array, targets: list[int] | None = None, joint: bool = False) -> JunctionTree:
        key = ((state < 0).tobytes(), None if targets is None else tuple(targets), joint)
        trees = self._trees
        tree = trees.get(key)
        if tree is None:
            free, active = self._relevant(state, targets)
            pattern = np.where(free & (self._names.sizes > 1), np.int32(-1), np.int32(0))
            tree = JunctionTree(
                self._graph, pattern, active, targets if joint and targets else [], self._advice
            )
            if len(trees) >= MAX_TREES:
                trees.clear()
            trees[key] = tree
        return tree

    def _write_marginals(self, state: Array, targets: list[int] | None, out: Array) -> None:
        self._tree(state, targets).marginals(state, self._names.state_start, out)

    def marginals(self, evidence: Any = None, variables: Any = None) -> Any:
        """The exact distribution of each variable given the evidence, as {variable: {state: probability}}.

        Parameters
        ----------
        evidence : dict, optional
            The state of each observed variable. Impossible evidence raises a ValueError.
        variables : list, optional
            The variables to answer for. By default, all of them.
        """
        names, state = self._names, self._names.observe(evidence)
        targets = None if variables is None else names.numbers(variables)
        start = names.state_start
        flat = np.zeros(start[-1])
        flat[start[:-1] + np.maximum(state, 0)] = 1
        self._write_marginals(state, targets, flat)
        if targets is None:
            return names.marginals(flat)
        return {
            names.variable(v): dict(zip(names.states(v), flat[start[v] : start[v + 1]].tolist(), strict=True))
            for v in targets
        }

    def joint(self, variables: Any, evidence: Any = None) -> dict[tuple[Hashable, ...], float]:
        """The exact joint distribution of `variables` given the evidence, as {their states: probability}."""
        names, state = self._names, self._names.observe(evidence)
        targets = names.numbers(variables)
        shape = names.sizes[targets].tolist()
        if math.prod(shape) > MAX_ENTRIES:
            raise TooWideError(
                f"These {len(shape)} variables have over {MAX_ENTRIES:,} joint states. Ask for fewer."
            )
        require_memory(
            math.prod(shape) * _BYTES_PER_ANSWER, "This joint distribution", "Ask for fewer variables."
        )
        tree = self._tree(state, targets, joint=True)
        table = np.zeros(shape)
        index = tuple(slice(None) if tree.free[v] else max(state[v], 0) for v in targets)
        table[index] = tree.joint_table(state, names.state_start)
        return dict(zip(product(*map(names.states, targets)), table.ravel().tolist(), strict=True))

    def most_probable_explanation(self, evidence: Any = None) -> Any:
        """The most probable states of all variables together, given the evidence, as {variable: state}."""
        state = self._names.observe(evidence)
        return self._names.assignment(self._tree(state).best(state))

    @abstractmethod
    def log_probability(self, evidence: Any) -> float:
        """The logarithm of the probability that these variables are in these states: -inf if they cannot be."""

    def _draw_posterior(self, tree: JunctionTree, state: Array, seed: int, codes: Array) -> None:
        order = np.arange(tree.free.sum(), dtype=np.int32)[::-1].copy()
        codes[~tree.free] = np.maximum(state[~tree.free, None], 0)
        families.draw(tree.conditionals(state), order, seed, codes, thread_count())

    def _draw(self, state: Array, seed: int, codes: Array) -> None:
        self._draw_posterior(self._tree(state), state, seed, codes)

    def _empty_codes(self, shape: tuple[int, int]) -> Array:
        dtype: np.dtype[Any] = np.dtype(code_type(self._names.sizes))
        require_memory(math.prod(shape) * dtype.itemsize, "The samples")
        return np.empty(shape, dtype)

    def sample(
        self, n_samples: int = 1, evidence: Any = None, *, random_state: Any = None, as_frame: bool = True
    ) -> Any:
        """Independent, exact samples given the evidence.

        The result is a pandas frame with a categorical column per variable, or with `as_frame=False` an
        array of shape (n_samples, n_variables) that holds the positions of the states.
        """
        check_options("sample", n_samples=n_samples, random_state=random_state, as_frame=as_frame)
        state = self._names.observe(evidence)
        codes = self._empty_codes((len(state), int(n_samples)))
        self._draw(state, draw_seed(random_state), codes)
        return self._names.samples(codes.T) if as_frame else codes.T
