"""What the ensembles that list their members in `estimators_` share."""

from collections.abc import Iterator
from typing import Any

from scipy.sparse import issparse

from fastml._runtime.parameters import Rule
from fastml._runtime.types import Array, Matrix
from fastml.tree._base import MAX_SEED


class Members:
    """Makes an ensemble a sequence of its members."""

    estimators_: Any

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True


def having(*methods: str) -> Rule:
    return Rule(
        f"an object with {' and '.join(methods)}", lambda v: all(hasattr(v, name) for name in methods)
    )


def member_seeds(seed: int, first: int, count: int) -> list[int]:
    """Distinct seeds that depend only on the members' positions, so that a warm start continues a fit."""
    return [(seed * 48271 + position * 1_000_000_007) % MAX_SEED for position in range(first, first + count)]


def rows_of(X: Matrix, rows: Array) -> Matrix:
    """Some rows, listed in order, of a checked matrix: dense or CSR, and not copied if they are all."""
    X = X.tocsr() if issparse(X) else X
    return X if len(rows) == X.shape[0] else X[rows]
