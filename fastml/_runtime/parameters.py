"""Rules for parameters, and the error that a broken one raises."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or lies outside its range."""


@dataclass(frozen=True)
class Rule:
    """What a parameter may be. Join alternatives with `|`."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}", lambda v: self.accepts(v) or other.accepts(v)
        )


def integer(low: int, high: int = 2**63 - 1) -> Rule:
    limits = f"of at least {low}" if high == 2**63 - 1 else f"from {low} to {high}"
    return Rule(f"an integer {limits}", lambda v: isinstance(v, int | Integral) and low <= int(v) <= high)


def real(low: float = -math.inf, high: float = math.inf, ends: str = "[)") -> Rule:
    """A number between `low` and `high`. A square bracket in `ends` includes that end."""
    if low == -math.inf:
        ends = "(" + ends[1]

    def accepts(v: Any) -> bool:
        if not isinstance(v, float | Real):
            return False
        return low < float(v) < high or (v == low and ends[0] == "[") or (v == high and ends[1] == "]")

    return Rule(f"a number in {ends[0]}{low:g}, {high:g}{ends[1]}", accepts)


def one_of(*names: str) -> Rule:
    return Rule(f"one of {', '.join(map(repr, names))}", lambda v: isinstance(v, str) and v in names)


def instance(kind: Any, description: str) -> Rule:
    return Rule(description, lambda v: isinstance(v, kind))


NONE = Rule("None", lambda v: v is None)
BOOLEAN = instance(bool | np.bool_, "a boolean")
CALLABLE = Rule("a callable", callable)
DICT = instance(dict, "a dict")
ARRAY_LIKE = Rule(
    "an array", lambda v: not np.isscalar(v) and (hasattr(v, "__len__") or hasattr(v, "__array__"))
)
VERBOSE = integer(0) | BOOLEAN
RANDOM_STATE = integer(0, 2**32 - 1) | instance(np.random.RandomState, "a RandomState") | NONE
N_JOBS = Rule("a non-zero integer", lambda v: isinstance(v, Integral) and v != 0) | NONE


def check_parameters(owner: str, rules: Mapping[str, Rule], values: Mapping[str, Any]) -> None:
    """Checks each of `values` that has a rule."""
    for name, rule in rules.items():
        if name in values and not rule.accepts(values[name]):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {rule.description}. Got {values[name]!r} instead."
            )
