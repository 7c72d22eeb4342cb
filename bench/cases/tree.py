"""Single trees and forests. Category codes count as numbers for every contestant, as scikit-learn's need."""

from typing import Any

import numpy as np

from bench.case import ACCURACY, R2, SCORE, Case, Job, Model, Quality, fit, models, predict
from bench.data import Source, continuous, real

ONE_TREE = Job("One tree, fit", mean=10, worst=4)
FOREST_FIT = Job("Forest fit", mean=3, worst=2)
FOREST_BATCH = Job("Forest predict, batch", mean=4, worst=2)
FOREST_ROW = Job("Forest predict, one row", mean=10, worst=5)

# Libraries break ties differently, which moves the test score of one full tree by a few points.
TREE_SCORE = Quality("score", SCORE.measure, 0.04)
ONE_ANSWER = Quality("answers", lambda data, predicted: len(predicted), 0)

CLASSIFICATION = {
    "letter": real("letter", n_test=4000),
    "adult": real("adult", n_test=16000),
    "flights": real("flights", n_test=30000),
    "Fashion-MNIST 20k": real("fashion_mnist", 20000, 10000),
    "continuous 200k x 30": continuous(200_000, 30, 30000),
    "letter, 2,000 rows": real("letter", 2000, 10000),
}
REGRESSION = {
    "California housing": real("california_housing", n_test=5000),
    "continuous 2,000 x 30, regression": continuous(2000, 30, 10000, regression=True),
}
LARGE = ("flights", "Fashion-MNIST 20k", "continuous 200k x 30")
QUICK = ("letter, 2,000 rows", "continuous 2,000 x 30, regression")


class Ydf:
    """YDF's forest behind fit, predict and score, growing full trees with exact splits."""

    def __init__(self, regression: bool, **options: Any) -> None:
        import ydf

        ydf.verbose(0)
        self.regression = regression
        self.learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
            max_depth=-1,
            min_examples=1,
            compute_oob_performances=False,
            **options,
        )

    def fit(self, X: Any, y: Any) -> "Ydf":
        self.model = self.learner.train({"x": X, "y": y})
        self.classes = None if self.regression else np.array(self.model.label_classes(), int)
        return self

    def predict(self, X: Any) -> Any:
        values = self.model.predict({"x": X})
        if self.classes is None:
            return values
        return self.classes[values.argmax(axis=1) if values.ndim == 2 else (values > 0.5).astype(int)]

    def score(self, X: Any, y: Any) -> float:
        predicted = self.predict(X)
        return 1 - np.mean((predicted - y) ** 2) / y.var() if self.regression else np.mean(predicted == y)


def _kind(regression: bool) -> str:
    return "Regressor" if regression else "Classifier"


def trees(regression: bool, **options: Any) -> dict[str, Model]:
    alone = Model(
        Ydf, regression=regression, num_trees=1, bootstrap_training_dataset=False, num_candidate_attributes=-1
    )
    return models(f"tree.DecisionTree{_kind(regression)}", "sklearn", random_state=0, **options) | {
        "ydf": alone
    }


def forests(family: str, regression: bool, n_trees: int) -> dict[str, Model]:
    path = f"ensemble.{family}{_kind(regression)}"
    found = models(path, "sklearn", "sklearnex", n_estimators=n_trees, n_jobs=-1, random_state=0)
    if family == "RandomForest":
        drawn = -1 if regression else 0  # all, or the square root
        found["ydf"] = Model(Ydf, regression=regression, num_trees=n_trees, num_candidate_attributes=drawn)
    return found


def cases_on(name: str, data: Source, regression: bool) -> list[Case]:
    n_trees, quick = 40 if name in LARGE else 100, name in QUICK
    forest, extra = (forests(family, regression, n_trees) for family in ("RandomForest", "ExtraTrees"))
    cases = [
        Case(ONE_TREE, name, data, fit(trees(regression)), TREE_SCORE, quick=quick),
        Case(
            FOREST_FIT, f"{name}, {n_trees} trees", data, fit(forest), SCORE, quick=quick and not regression
        ),
        Case(FOREST_FIT, f"{name}, {n_trees} extra trees", data, fit(extra), SCORE),
        Case(FOREST_BATCH, f"{name}, {n_trees} trees", data, predict(forest), R2 if regression else ACCURACY),
    ]
    if not regression and name not in QUICK:
        cases.append(
            Case(ONE_TREE, f"{name}, entropy", data, fit(trees(False, criterion="entropy")), TREE_SCORE)
        )
    if n_trees == 100 and not quick:
        cases.append(Case(FOREST_ROW, name, data, predict(forest, n_rows=1), ONE_ANSWER))
    return cases


CASES = [
    *(case for name, data in CLASSIFICATION.items() for case in cases_on(name, data, False)),
    *(case for name, data in REGRESSION.items() for case in cases_on(name, data, True)),
    Case(ONE_TREE, "flights, regression", real("flights_delay", n_test=30000), fit(trees(True)), TREE_SCORE),
    Case(
        ONE_TREE,
        "continuous 200k x 30, regression",
        continuous(200_000, 30, 30000, regression=True),
        fit(trees(True)),
        TREE_SCORE,
    ),
]
