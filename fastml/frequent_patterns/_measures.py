"""The measures of a rule A -> C.

Each is one division of products of counts, so it is correctly rounded, and a rule exactly at a threshold
reaches it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._runtime.types import Array


class Counts(NamedTuple):
    """Per rule. Without missing values, `known` is n, `a_tested` is `a`, and `c_tested` is `c`."""

    n: float  # all baskets
    both: Array  # those that hold A and C, scaled up to n from those that know all their items
    a: Array
    c: Array
    a_tested: Array  # those that hold A and know C's items, scaled like `both`
    c_tested: Array
    known: Any


def as_written(threshold: float) -> float:
    """float32's 0.1 means a tenth, though it is a little more."""
    return float(str(threshold) if isinstance(threshold, np.floating) else threshold)


def _ratio(top: Array, bottom: Array, undefined: float = 0.0) -> Array:
    return np.divide(top, bottom, out=np.full(len(top), undefined), where=bottom > 0)


def _excess(k: Counts) -> Array:
    return k.n * k.both - k.a * k.c


MEASURES: dict[str, Callable[[Counts], Array]] = {
    "antecedent support": lambda k: k.a / k.n,
    "consequent support": lambda k: k.c / k.n,
    "support": lambda k: k.both / k.n,
    "confidence": lambda k: _ratio(k.both, k.a_tested),
    "lift": lambda k: _ratio(k.n * k.both, k.a_tested * k.c),
    "representativity": lambda k: np.full(len(k.both), k.known / k.n),
    "leverage": lambda k: _excess(k) / (k.n * k.n),
    "conviction": lambda k: _ratio((k.n - k.c) * k.a_tested, k.n * (k.a_tested - k.both), np.inf),
    "zhangs_metric": lambda k: _ratio(_excess(k), np.maximum(k.both * (k.n - k.a), k.a * (k.c - k.both))),
    "jaccard": lambda k: _ratio(k.both, k.a + k.c - k.both),
    "certainty": lambda k: _ratio(k.n * k.both - k.a_tested * k.c, k.a_tested * (k.n - k.c)),
    "kulczynski": lambda k: _ratio(k.both * (k.a_tested + k.c_tested), 2 * k.a_tested * k.c_tested),
}
