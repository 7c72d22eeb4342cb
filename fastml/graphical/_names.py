"""Between the user's variables and states, and the numbers that the kernels know them by."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from fastml._runtime.types import Array
from fastml.graphical._factors import starts

States = dict[Hashable, tuple[Hashable, ...]]
_SHOWN = 12  # choices that an error lists


def listing(choices: Sequence[Any]) -> str:
    return ", ".join(map(repr, choices[:_SHOWN])) + ", ..." * (len(choices) > _SHOWN)


def check_states(states: Any) -> States:
    """Each variable's states as a tuple. A number n stands for the states 0 to n - 1."""
    if not isinstance(states, Mapping) or not states:
        raise ValueError(
            "states must be a dict from each variable to its states, with at least one variable."
        )
    checked: States = {}
    for variable, given in states.items():
        if isinstance(given, str | set | frozenset) or not isinstance(given, Integral | Iterable):
            raise TypeError(f"The states of {variable!r} must be a list, or their number. Got {given!r}.")
        own = tuple(range(int(given)) if isinstance(given, Integral) else given)
        if not own or len(set(own)) < len(own):
            raise ValueError(f"{variable!r} needs at least one state, and no state twice. Got {given!r}.")
        checked[variable] = tuple(state.item() if isinstance(state, np.number) else state for state in own)
    return checked


class Names(ABC):
    sizes: Array

    @cached_property
    def state_start(self) -> Array:
        """Where each variable's states start in a flat array of marginals."""
        return starts(self.sizes)

    @abstractmethod
    def find(self, variable: Any) -> int | None:
        """The number of a variable, if it is one."""

    @abstractmethod
    def variable(self, v: int) -> Hashable: ...

    @abstractmethod
    def states(self, v: int) -> Sequence[Hashable]: ...

    @abstractmethod
    def marginals(self, flat: Array) -> Any: ...

    @abstractmethod
    def assignment(self, state: Array) -> Any: ...

    @abstractmethod
    def samples(self, codes: Array) -> Any:
        """`codes` has a row per sample."""

    def number(self, variable: Any) -> int:
        v = self.find(variable)
        if v is None:
            raise ValueError(f"The model has no variable {variable!r}.")
        return v

    def numbers(self, variables: Any) -> list[int]:
        """Of several distinct variables, or of one given alone."""
        if type(variables) is not list and (
            isinstance(variables, str)
            or not isinstance(variables, Iterable)
            or self.find(variables) is not None
        ):
            return [self.number(variables)]
        numbers = [self.number(variable) for variable in variables]
        if len(set(numbers)) < len(numbers):
            raise ValueError(f"A variable is repeated in {variables!r}.")
        return numbers

    def observe(self, evidence: Any) -> Array:
        """The number of each variable's state, or -1 where it is not observed."""
        state = np.full(len(self.sizes), -1, np.int32)
        if evidence is None:
            return state
        if not hasattr(evidence, "items"):
            raise TypeError(f"Expected a dict from variables to their states, not {type(evidence).__name__}.")
        for variable, value in evidence.items():
            v = self.number(variable)
            try:
                state[v] = self.states(v).index(value)
            except ValueError:
                known = listing(self.states(v))
                raise ValueError(f"{variable!r} has no state {value!r}. Its states are {known}.") from None
        return state


class Labels(Names):
    """Variables and states that are any hashable values."""

    def __init__(self, states: States) -> None:
        self.variables, self.state_lists = list(states), list(states.values())
        self.index = dict(zip(states, range(len(states)), strict=True))
        self.sizes = np.fromiter(map(len, self.state_lists), np.int32)
        if not states or not self.sizes.all():
            raise ValueError("A model needs a variable, and each variable a state.")

    def find(self, variable: Any) -> int | None:
        try:
            return self.index.get(variable)
        except TypeError:  # unhashable
            return None

    def variable(self, v: int) -> Hashable:
        return self.variables[v]

    def states(self, v: int) -> Sequence[Hashable]:
        return self.state_lists[v]

    def marginals(self, flat: Array) -> dict[Hashable, dict[Hashable, float]]:
        values = iter(flat.tolist())
        pairs = zip(self.variables, self.state_lists, strict=True)
        return {variable: dict(zip(states, values, strict=False)) for variable, states in pairs}

    def assignment(self, state: Array) -> dict[Hashable, Hashable]:
        triples = zip(self.variables, self.state_lists, state.tolist(), strict=True)
        return {variable: states[s] for variable, states, s in triples}

    @cached_property
    def _categories(self) -> list[Any]:
        import pandas

        return [pandas.CategoricalDtype(pandas.Index(own, tupleize_cols=False)) for own in self.state_lists]

    def samples(self, codes: Array) -> Any:
        try:
            import pandas
        except ImportError as error:
            raise ImportError(
                "A frame of samples needs pandas. Install it, or pass as_frame=False."
            ) from error
        columns = {
            v: pandas.Categorical.from_codes(codes[:, v], dtype=dtype, validate=False)
            for v, dtype in enumerate(self._categories)
        }
        frame = pandas.DataFrame(columns, copy=False)
        frame.columns = pandas.Index(self.variables, tupleize_cols=False)
        return frame


class Pixels(Names):
    """Variables that are the indices of an array, with the states 0 to n_labels - 1. Answers are arrays."""

    def __init__(self, shape: tuple[int, ...], n_labels: int) -> None:
        self.shape, self.n_labels = shape, n_labels
        self.sizes = np.full(shape, n_labels, np.int32).ravel()

    def find(self, variable: Any) -> int | None:
        index = variable if isinstance(variable, tuple) else (variable,)
        if len(index) != len(self.shape):
            return None
        inside = all(
            isinstance(i, Integral) and 0 <= int(i) < n for i, n in zip(index, self.shape, strict=True)
        )
        return int(np.ravel_multi_index(index, self.shape)) if inside else None

    def variable(self, v: int) -> Hashable:
        index = tuple(map(int, np.unravel_index(v, self.shape)))
        return index if len(index) > 1 else v

    def states(self, v: int) -> Sequence[Hashable]:
        return range(self.n_labels)

    def observe(self, evidence: Any) -> Array:
        if evidence is None or hasattr(evidence, "items"):
            return super().observe(evidence)
        labels = np.asarray(evidence)
        if labels.shape != self.shape or labels.dtype.kind not in "iub":
            got = f"{labels.dtype} with shape {labels.shape}"
            raise ValueError(f"Labels must be an array of integers with shape {self.shape}. Got {got}.")
        if labels.min() < -1 or labels.max() >= self.n_labels:
            raise ValueError(f"Labels must be from 0 to {self.n_labels - 1}, or -1 where unknown.")
        return labels.astype(np.int32, order="C").ravel()

    def marginals(self, flat: Array) -> Array:
        return flat.reshape(*self.shape, self.n_labels)

    def assignment(self, state: Array) -> Array:
        return state.reshape(self.shape)

    def samples(self, codes: Array) -> Array:
        return codes.reshape(-1, *self.shape)
