"""Fits four models to handwritten digits with scikit-learn and with fastml. Only the import differs."""

from importlib import import_module
from itertools import product
from time import perf_counter, sleep
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import shift
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, homogeneity_score
from sklearn.model_selection import train_test_split

import fastml

MODELS = [
    ("svm", "SVC", {"C": 10}, accuracy_score),
    ("neighbors", "KNeighborsClassifier", {"n_jobs": -1}, accuracy_score),
    ("cluster", "KMeans", {"n_clusters": 100, "random_state": 0}, homogeneity_score),
    ("tree", "DecisionTreeClassifier", {"random_state": 0}, accuracy_score),
]


def with_shifts(images: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each image as a row of pixels, in its own place and moved by one pixel in each direction."""
    moved = [shift(images, (0, *step), order=0) for step in product((-1, 0, 1), repeat=2)]
    return np.concatenate(moved).reshape(-1, images[0].size), np.tile(labels, len(moved))


def main() -> None:
    digits = load_digits()
    train, test, train_labels, test_labels = train_test_split(digits.images, digits.target, random_state=0)
    X, y = with_shifts(train, train_labels)
    X_test, y_test = with_shifts(test, test_labels)

    fastml.show_config()
    print(f"\nFit on {len(X):,} digits and predict {len(X_test):,}.")
    print("The score is accuracy, or for k-means the homogeneity of its clusters.\n")
    print(f"{'':24}{'scikit-learn':>20}{'fastml':>20}{'speed-up':>10}")
    for package, name, parameters, score in MODELS:
        row, seconds = f"{name:24}", {}
        for library in ("sklearn", "fastml"):
            model = getattr(import_module(f"{library}.{package}"), name)(**parameters)
            sleep(0.2)  # the other library's threads spin for a moment after their work
            start = perf_counter()
            predicted = model.fit(X, y).predict(X_test)
            seconds[library] = perf_counter() - start
            row += f"{seconds[library]:11.3f} s {score(y_test, predicted):6.3f}"
        print(f"{row}{seconds['sklearn'] / seconds['fastml']:9.1f}x")


if __name__ == "__main__":
    main()
