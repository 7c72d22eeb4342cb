"""Boosting. Every library grows 100 trees of the same size, and none stops early."""

from collections.abc import Callable
from typing import Any

from bench.case import ACCURACY, R2, SCORE, Case, Job, Model, Quality, fit, models, predict
from bench.cases.tree import Ydf
from bench.data import Dataset, Source, continuous, real

EXACT_FIT = Job("AdaBoost and GradientBoosting, fit", mean=10, worst=5)
HIST_FIT = Job("HistGradientBoosting, fit", mean=2, worst=1)
HIST_PREDICT = Job("HistGradientBoosting, predict", mean=2, worst=1)

RESAMPLED = Quality("score", SCORE.measure, 0.1)  # AdaBoost.R2 draws rows, and its score swings with the seed

adult = real("adult", n_test=16000)
housing = real("california_housing", n_test=5000)


class BoostedYdf(Ydf):
    """YDF's gradient boosting, with exact splits."""

    def __init__(self, regression: bool, **options: Any) -> None:
        import ydf

        ydf.verbose(0)
        self.regression = regression
        self.learner = ydf.GradientBoostedTreesLearner(
            label="y",
            task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
            num_trees=100,
            validation_ratio=0.0,
            early_stopping="NONE",
            **options,
        )


class WithCategories(Model):
    """A model that is told the categorical columns, in parameters that `spell` makes of the data."""

    def __init__(self, build: str, spell: Callable[[Dataset], dict[str, Any]], **parameters: Any) -> None:
        super().__init__(build, **parameters)
        self.spell, self.fixed = spell, parameters

    def fitter(self, data: Dataset) -> Callable[[], Any]:
        self.parameters = self.fixed | (self.spell(data) if data.categorical else {})
        return super().fitter(data)


def _xgboost_categories(data: Dataset) -> dict[str, Any]:
    kinds = ["c" if column in data.categorical else "q" for column in range(data.X.shape[1])]
    return {"enable_categorical": True, "feature_types": kinds}


def histogram_boosters(kind: str) -> dict[str, Model]:
    alike = {
        library: WithCategories(
            f"{library}.ensemble.HistGradientBoosting{kind}",
            lambda data: {"categorical_features": list(data.categorical)},
            early_stopping=False,
            random_state=0,
        )
        for library in ("fastml", "sklearn")
    }
    shape = {"learning_rate": 0.1, "max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide"}
    return alike | {
        "lightgbm": WithCategories(
            f"lightgbm.LGBM{kind}", lambda data: {"cat_column": list(data.categorical)}, verbose=-1
        ),
        "xgboost": WithCategories(f"xgboost.XGB{kind}", _xgboost_categories, **shape),
    }


def exact_cases(name: str, data: Source, kind: str) -> list[Case]:
    """Category codes count as numbers, as scikit-learn's exact boosters need."""
    alike = models(f"ensemble.GradientBoosting{kind}", "sklearn", random_state=0)
    shape = {"learning_rate": 0.1, "max_depth": 3}
    exact = alike | {
        "xgboost": Model(f"xgboost.XGB{kind}", tree_method="exact", **shape),
        "ydf": Model(
            BoostedYdf, regression=kind == "Regressor", max_depth=4, min_examples=1
        ),  # counts the root
    }
    binned = {
        "fastml": alike["fastml"],
        "lightgbm": Model(f"lightgbm.LGBM{kind}", num_leaves=8, verbose=-1, **shape),
        "xgboost": Model(f"xgboost.XGB{kind}", **shape),
    }
    adaboost = models(f"ensemble.AdaBoost{kind}", "sklearn", random_state=0)
    return [
        Case(
            EXACT_FIT, f"{name}, AdaBoost", data, fit(adaboost), SCORE if kind == "Classifier" else RESAMPLED
        ),
        Case(EXACT_FIT, f"{name}, GradientBoosting", data, fit(exact), SCORE, apart="exact peers only"),
        Case(EXACT_FIT, f"{name}, GradientBoosting against bins", data, fit(binned), SCORE),
    ]


def histogram_cases(name: str, data: Source, kind: str = "Classifier", quick: bool = False) -> list[Case]:
    boosters = histogram_boosters(kind)
    return [
        Case(HIST_FIT, name, data, fit(boosters), SCORE, quick=quick),
        Case(
            HIST_PREDICT, name, data, predict(boosters), ACCURACY if kind == "Classifier" else R2, quick=quick
        ),
    ]


small = continuous(2000, 10, 4000)
CASES = [
    *exact_cases("adult", adult, "Classifier"),
    *exact_cases("California housing", housing, "Regressor"),
    *exact_cases("continuous 100k x 30", continuous(100_000, 30, 30000), "Classifier"),
    *(
        Case(
            EXACT_FIT, f"continuous 2,000 x 10, {family}", small, fit(found), SCORE, True, "scikit-learn only"
        )
        for family in ("AdaBoost", "GradientBoosting")
        for found in [models(f"ensemble.{family}Classifier", "sklearn", random_state=0)]
    ),
    *histogram_cases("flights", real("flights", n_test=30000)),
    *histogram_cases("adult", adult),
    *histogram_cases("continuous 500k x 30", continuous(500_000, 30, 100_000)),
    *histogram_cases("California housing", housing, "Regressor"),
    *histogram_cases("continuous 10,000 x 10", continuous(10_000, 10, 10_000), quick=True),
]
