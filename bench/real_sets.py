"""Reads the real data sets: from the folder that FASTML_DATA names, or else from OpenML.

fashion_mnist, letter, shuttle, skin, adult and flights have classes; california_housing and flights_delay
have a numeric target; sms_spam and newsgroups3 are sparse term counts with classes; cities has no target.
digits comes with scikit-learn.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

Table = tuple[Any, Any, tuple[int, ...]]  # X, y, and the categorical columns

OPENML_IDS = {
    "fashion_mnist": 40996,
    "letter": 6,
    "shuttle": 40685,
    "adult": 1590,
    "skin": 1502,
    "california_housing": 537,
}
_OTHER_TARGETS = {"flights_delay": ("flights", "arr_delay")}
_NUMERIC_TARGETS = {"california_housing", "flights_delay"}


class DataUnavailable(Exception):
    """A real data set is neither on disk nor to be had from OpenML."""


def data_file(name: str) -> Path:
    """A file of the folder FASTML_DATA that has no other source."""
    path = Path(os.environ.get("FASTML_DATA", ""), name)
    if not path.exists():
        raise DataUnavailable(f"{name} is not in the folder FASTML_DATA")
    return path


@cache
def read(name: str) -> Table:
    stem, target = _OTHER_TARGETS.get(name, (name, "y"))
    folder = os.environ.get("FASTML_DATA")
    if name == "digits":
        from sklearn.datasets import load_digits

        return *load_digits(return_X_y=True), ()
    if folder and (path := Path(folder, f"{stem}.npz")).exists():
        X, y, categorical = _from_file(path, target)
    elif name in OPENML_IDS:
        X, y, categorical = _from_openml(name)
    else:
        raise DataUnavailable(f"{stem}.npz is not in the folder FASTML_DATA, and OpenML has no such set")
    if y is not None:
        y = y.astype(np.float64 if name in _NUMERIC_TARGETS else np.int64)
    return X, y, categorical


def _from_file(path: Path, target: str) -> Table:
    with np.load(path, allow_pickle=False) as arrays:
        X = arrays["X"] if "X" in arrays else scipy.sparse.csr_matrix(scipy.sparse.load_npz(path))
        return X, arrays.get(target), tuple(map(int, arrays.get("categorical", ())))


def _from_openml(name: str) -> Table:
    from sklearn.datasets import fetch_openml

    try:
        frame, y = fetch_openml(data_id=OPENML_IDS[name], as_frame=True, return_X_y=True, n_retries=1)
    except OSError as error:
        raise DataUnavailable(f"{name}.npz is not in the folder FASTML_DATA, and OpenML: {error}") from error
    categorical = tuple(j for j, dtype in enumerate(frame.dtypes) if dtype == "category")
    # A missing category has code -1, and becomes a category of its own.
    columns = [column.cat.codes + 1 if column.dtype == "category" else column for _, column in frame.items()]
    y = y.to_numpy() if name in _NUMERIC_TARGETS else y.astype("category").cat.codes.to_numpy()
    return np.column_stack(columns), y, categorical
