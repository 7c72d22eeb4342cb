"""Splits a model's expected loss into the part it always makes and the part that depends on its training set."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_consistent_length, check_random_state, resample
from sklearn.utils.parallel import Parallel, delayed

from fastml._runtime.parameters import N_JOBS, NONE, RANDOM_STATE, Rule, check_parameters, integer, one_of
from fastml._runtime.targets import check_target
from fastml._runtime.types import Array, Data

_RULES = {
    "estimator": Rule("an estimator with predict", lambda v: hasattr(v, "fit") and hasattr(v, "predict")),
    "loss": one_of("squared_error", "zero_one") | NONE,
    "n_rounds": integer(2),
    "random_state": RANDOM_STATE,
    "n_jobs": N_JOBS,
}


class BiasVariance(NamedTuple):
    """What `bias_variance_decomposition` returns. Each figure is a mean over the test rows.

    Attributes
    ----------
    loss : float
        The loss of a copy of the model, averaged over the copies.
    bias : float
        The loss of the main prediction: the copies' mean, or their commonest label.
    variance : float
        The loss of a copy, measured against the main prediction.
    """

    loss: float
    bias: float
    variance: float


def _predictions(estimator: Any, X: Data, y: Data, X_test: Data, seed: int) -> Array:
    rng, model = np.random.RandomState(seed), clone(estimator)
    X, y = resample(X, y, random_state=rng)
    unseeded = [k for k, v in model.get_params().items() if k.split("__")[-1] == "random_state" and v is None]
    model.set_params(**{name: rng.randint(2**31) for name in unseeded})
    return np.asarray(model.fit(X, y).predict(X_test))


def _squared_error(rounds: Iterator[Array], truth: Array) -> BiasVariance:
    mean, squares = np.zeros(truth.shape), 0.0
    for n, predictions in enumerate(rounds, 1):  # Welford's update
        step = (predictions - truth) - mean
        mean += step / n
        squares += np.mean(step**2) * (n - 1) / n
    bias, variance = float(np.mean(mean**2)), float(squares / n)
    return BiasVariance(bias + variance, bias, variance)


def _zero_one(rounds: Iterator[Array], truth: Array) -> BiasVariance:
    votes: dict[Any, Array] = {}
    for predictions in rounds:
        for label in np.unique(predictions):
            votes[label] = votes.get(label, 0) + (predictions == label)
    labels = sorted(votes)
    counts = np.array([votes[label] for label in labels])
    shares, right = counts / counts.sum(axis=0), np.array([truth == label for label in labels])
    main_is_right = np.take_along_axis(right, shares.argmax(axis=0)[None], axis=0)
    accuracies = (shares * right).sum(axis=0), main_is_right, shares.max(axis=0)
    return BiasVariance(*(float(1 - each.mean()) for each in accuracies))


def bias_variance_decomposition(
    estimator: Any,
    X_train: Data,
    y_train: Data,
    X_test: Data,
    y_test: Data,
    *,
    loss: str | None = None,
    n_rounds: int = 200,
    random_state: Any = None,
    n_jobs: int | None = None,
) -> BiasVariance:
    """Fit copies of a model to bootstrap samples, and compare their predictions for the test rows.

    The main prediction for a row is the mean over the copies for squared error, and the commonest label for
    zero-one loss. The bias is its loss against `y_test`, and so includes any noise in `y_test`. The variance
    is the copies' mean loss against it. For squared error the two add up to the expected loss.

    Parameters
    ----------
    estimator : estimator
        It is not changed. Each `random_state` in it that is None is seeded anew for each round.
    X_train, y_train, X_test, y_test : array-like
    loss : {"squared_error", "zero_one"}, optional
        By default, zero-one for classifiers and otherwise squared error.
    n_rounds : int, default=200
        How many copies to fit.
    random_state : int or RandomState, optional
        Seeds the samples.
    n_jobs : int, optional
        Rounds to run at once through joblib, as in `cross_validate`. It does not change the result.

    Returns
    -------
    A named tuple of `loss`, `bias` and `variance`. For squared error, `bias` is the squared bias.
    """
    check_parameters("bias_variance_decomposition", _RULES, locals())
    check_consistent_length(X_test, y_test)
    squared = loss == "squared_error" or (loss is None and not is_classifier(estimator))
    truth = check_target(estimator, y_test, np.shape(y_test)[0], numeric=squared, multi_output=True)
    seeds = check_random_state(random_state).randint(2**31, size=n_rounds)
    rounds = Parallel(n_jobs, return_as="generator")(
        delayed(_predictions)(estimator, X_train, y_train, X_test, seed) for seed in seeds
    )
    return (_squared_error if squared else _zero_one)((each.reshape(truth.shape) for each in rounds), truth)
