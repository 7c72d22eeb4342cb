"""The survey's data: one generator that the cases do not use, held in the forms that users have."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy.sparse

N_FACTORS = 5
ENTRIES_PER_ROW = 25  # of a sparse matrix


@dataclass(frozen=True)
class Table:
    X: Any
    labels: Any
    values: Any


def mixed_columns(n_rows: int, n_columns: int, n_classes: int = 3) -> Table:
    """Noisy mixtures of a few factors, with a third of the columns skewed and a third rounded."""
    rng = np.random.default_rng(1)
    labels = rng.permutation(n_rows) % n_classes
    factors = rng.standard_normal((n_rows, N_FACTORS)) + rng.standard_normal((n_classes, N_FACTORS))[labels]
    X = factors @ rng.standard_normal((N_FACTORS, n_columns)) + 1.5 * rng.standard_normal((n_rows, n_columns))
    X[:, 1::3] = np.exp(X[:, 1::3] / 8)
    X[:, 2::3] = np.round(X[:, 2::3])
    values = factors[:, 0] + np.tanh(factors[:, 1] * factors[:, 2]) + 0.3 * rng.standard_normal(n_rows)
    return Table((X - X.mean(axis=0)) / X.std(axis=0), labels, values / values.std())


def terms(n_rows: int, n_columns: int) -> Table:
    """CSR rows of unit length, whose columns are as unequally common as words."""
    rng = np.random.default_rng(1)
    labels, rows = rng.permutation(n_rows) % 3, np.repeat(np.arange(n_rows), ENTRIES_PER_ROW)
    topical = labels[rows] * (rng.random(len(rows)) < 0.3)
    columns = ((n_columns * rng.random(len(rows)) ** 3).astype(int) + 7 * topical) % n_columns
    X = scipy.sparse.csr_matrix((rng.random(len(rows)) + 0.5, (rows, columns)), (n_rows, n_columns))
    X = scipy.sparse.csr_matrix(X / scipy.sparse.linalg.norm(X, axis=1)[:, None])
    values = X @ rng.standard_normal(n_columns) + 0.3 * rng.standard_normal(n_rows)
    return Table(X, labels, values / values.std())


def digits(n_rows: int, n_columns: int) -> Table:
    """scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak), scaled to [0, 1]."""
    from sklearn.datasets import load_digits

    X, labels = load_digits(return_X_y=True)
    return Table(X[:n_rows, :n_columns] / 16, labels[:n_rows], (labels[:n_rows] - 4.5) / 3)


def as_frame(X: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(X, columns=[f"column {j}" for j in range(X.shape[1])])


def as_names(labels: Any) -> Any:
    import pandas as pd

    return pd.Series(labels).map("class {}".format)


@dataclass(frozen=True)
class Form:
    name: str
    n_rows: int
    n_columns: int
    make: Callable[[int, int], Table] = mixed_columns
    hold: Callable[[Any], Any] = lambda X: X
    hold_labels: Callable[[Any], Any] = lambda labels: labels
    use: str = "defaults"  # or "options" (other parameters, and weights), "search" or "classes" (classifiers)


@lru_cache(maxsize=1)
def table_of(form: Form) -> Table:
    return form.make(form.n_rows, form.n_columns)


FORMS = [
    Form("200 x 6", 200, 6),
    Form("200 x 1,500", 200, 1500),
    Form("300 x 16, 25 classes", 300, 16, partial(mixed_columns, n_classes=25), use="classes"),
    Form("digits", 1797, 64, digits),
    Form("5,000 x 30, frame", 5000, 30, hold=as_frame, hold_labels=as_names),
    Form("5,000 x 200, float32", 5000, 200, hold=lambda X: X.astype(np.float32)),
    Form("5,000 x 3,000, sparse", 5000, 3000, terms),
    Form("50,000 x 16, Fortran order", 50_000, 16, hold=np.asfortranarray),
    Form("500,000 x 8", 500_000, 8),
    Form("5,000 x 12, options", 5000, 12, use="options"),
    Form("2,000 x 12, grid search", 2000, 12, use="search"),
]
