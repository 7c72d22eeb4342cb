"""Naive Bayes and discriminant analysis, none of which scikit-learn-intelex has. The fits are closed forms,
so their quality is the likelihood of held-out labels, to rounding.
"""

from typing import Any

import numpy as np
import scipy.sparse

from bench.case import ACCURACY, Case, Job, Quality, fit, models, predict
from bench.data import Dataset, Source, blobs, real, source, split

JOB = Job("Bayes classifiers", mean=3, worst=1)


def _mean_probability(data: Dataset, probabilities: Any) -> float:
    rows = np.arange(len(probabilities))
    return probabilities[rows, data.y_test[rows]].mean()


PROBABILITY = Quality("probability of the truth", _mean_probability, 1e-4)
FITTED = Quality(
    PROBABILITY.name, lambda data, m: _mean_probability(data, m.predict_proba(data.X_test)), 1e-4
)


@source
def overlapping(n_train: int, n_features: int, n_classes: int) -> Dataset:
    """Gaussian classes so close that their probabilities are far from 0 and 1."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_train + n_train // 4)
    centres = rng.normal(0, 2 / n_features**0.5, (n_classes, n_features))
    return split(centres[y] + rng.standard_normal((len(y), n_features)), y, n_train)


@source
def documents(n_train: int, n_words: int, n_topics: int, length: int) -> Dataset:
    """Integer word counts that follow Zipf's law. A tenth of each document's words mark its topic."""
    rng, n = np.random.default_rng(0), 2 * n_train
    y = rng.integers(n_topics, size=n)
    words = (n_words ** rng.random((n, length))).astype(np.int32)
    words[:, ::10] = (words[:, ::10] + 97 * y[:, None]) % n_words
    X = scipy.sparse.csr_matrix((np.ones(words.size), words.ravel(), np.arange(n + 1) * length), (n, n_words))
    X.sum_duplicates()
    return split(X, y, n_train, np.int64)


def both(
    path: str, small: tuple[str, Source], large: tuple[str, Source], quick: bool = False, **options: Any
) -> list[Case]:
    contestants = models(path, "sklearn", **options)
    few, many = (f"{path.rpartition('.')[2]}, {name}" for name, _ in (small, large))
    return [
        Case(JOB, f"{few}, fit", small[1], fit(contestants), FITTED, quick=quick),
        Case(JOB, f"{few}, one row", small[1], predict(contestants, n_rows=1), ACCURACY),
        Case(JOB, f"{many}, fit", large[1], fit(contestants), FITTED),
        Case(JOB, f"{many}, probabilities", large[1], predict(contestants, "predict_proba"), PROBABILITY),
    ]


tiny = "300 x 8", blobs(300, 8, 3)
tall = "200k x 50", overlapping(200_000, 50, 10)
messages = "SMS", real("sms_spam", 4000)
text = "50k documents", documents(50_000, 50_000, 20, 100)
pixels = "Fashion-MNIST 20k", real("fashion_mnist", 20_000, 10_000)
letters = "letter 1k", real("letter", 1000)
codes = "skin", real("skin", 180_000, 60_000)
LDA, QDA = (f"discriminant_analysis.{kind}DiscriminantAnalysis" for kind in ("Linear", "Quadratic"))
shrunk = models(LDA, "sklearn", solver="lsqr", shrinkage="auto")

CASES = [
    *both("naive_bayes.GaussianNB", tiny, tall, quick=True),
    *both("naive_bayes.MultinomialNB", messages, text),
    *both("naive_bayes.ComplementNB", messages, text),
    *both("naive_bayes.BernoulliNB", messages, pixels, binarize=0.5),
    *both("naive_bayes.CategoricalNB", letters, codes, min_categories=256),
    *both(LDA, tiny, tall, solver="lsqr"),
    *both(QDA, tiny, tall, solver="eigen"),
    Case(JOB, "LinearDiscriminantAnalysis, 200k x 50, Ledoit-Wolf fit", tall[1], fit(shrunk), FITTED),
]
