"""The structured SVM has no peer. A training pass is raced against three decodings of the same words.

The timed calls are a whole fit of N_PASSES passes, its checks of the gap included, and 3 N_PASSES predictions.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.case import Case, Job, Quality
from bench.data import Dataset, source
from bench.real_sets import data_file

PASS = Job("Structured SVM pass", mean=1, worst=1)

N_PASSES = 20
DECODINGS_PER_PASS = 3


def _dataset(X: Any, y: Any, lengths: Any) -> Dataset:
    return Dataset(X.astype(np.float64), y, fitted={"lengths": lengths})


@source
def handwriting(n_folds: int) -> Dataset:
    with np.load(data_file("ocr_letters.npz")) as words:
        X, y, lengths, folds = words["X"], words["y"], np.diff(words["indptr"]), words["folds"]
    rows = np.repeat(folds < n_folds, lengths)
    return _dataset(X[rows], y[rows], lengths[folds < n_folds])


@source
def noisy_counting(n_words: int, length: int, n_labels: int, n_features: int) -> Dataset:
    """Each label is the one before plus 0, 1 or 2."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_words * length).cumsum() % n_labels
    X = 0.4 * rng.standard_normal((n_labels, n_features))[y] + rng.standard_normal((len(y), n_features))
    return _dataset(X, y, np.full(n_words, length))


def _train(data: Dataset) -> Callable[[], Any]:
    from fastml.structured import StructuredSVM

    def fit() -> Any:
        with warnings.catch_warnings(action="ignore"):
            return StructuredSVM(C=0.1, tol=0, max_iter=N_PASSES).fit(data.X, data.y, data.fitted["lengths"])

    return fit


def _decode(data: Dataset) -> Callable[[], Any]:
    model = _train(data)()

    def decode() -> Any:
        for _ in range(DECODINGS_PER_PASS * N_PASSES):
            model.predict(data.X, data.fitted["lengths"])
        return model

    return decode


CONTESTANTS = {"fastml": _train, "three decodings": _decode}
RIGHT = Quality("accuracy", lambda data, model: model.score(data.X, data.y, data.fitted["lengths"]), 0.01)
CASES = [
    Case(PASS, "OCR, one fold", handwriting(1), CONTESTANTS, RIGHT),
    Case(PASS, "OCR, all folds", handwriting(10), CONTESTANTS, RIGHT),
    Case(PASS, "200 x 12, 10 labels", noisy_counting(200, 12, 10, 32), CONTESTANTS, RIGHT, quick=True),
]
