"""What classifiers that apply Bayes' rule to a model of each class have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from fastml._gaussian import Gaussians
from fastml._moments import Moments
from fastml._native import posteriors
from fastml._runtime.estimator import Estimator, derived
from fastml._runtime.inputs import check_matrix, predict_input
from fastml._runtime.scores import Classifier
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data


def normalised(scores: Array, logs: bool) -> Array:
    """The softmax of each row, or its logarithm. The scores, C-ordered float64, are overwritten."""
    if not posteriors.normalise(scores, logs, thread_count()):
        raise ValueError("A row of X is so large that its class scores overflow float64.")
    return scores


def log(probabilities: Data) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def checked_priors(priors: Data, n_classes: int, name: str = "priors") -> Array:
    values = np.array(priors, np.float64)
    if values.shape != (n_classes,):
        raise ValueError(
            f"{name} must have an entry for each of the {n_classes} classes. Got shape {values.shape}."
        )
    if not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise ValueError(f"{name} must be finite and at least 0, and not all 0.")
    return values


def class_means(classes: list[Moments]) -> tuple[Array, Array, Array]:
    """Each class's weight; an origin among the data; and each mean less that origin, with all its digits."""
    weights = np.array([each.weight for each in classes])
    origins = np.array([each.origin for each in classes])
    origin = origins[weights.argmax()]
    shifts = (origins - origin) + np.array([each.offset for each in classes])
    shifts[weights == 0] = 0
    return weights, origin, shifts


class BayesClassifier(Classifier, Estimator, ABC):
    classes_: Array

    @abstractmethod
    def _joint(self, X: Data) -> Array:
        """log P(x, class) for each row and class, in a new array."""

    def predict(self, X: Data) -> Array:
        """The most probable class of each row."""
        scores = self._joint(X)
        winners = np.empty(len(scores), np.intp)
        posteriors.choose(scores, winners, thread_count())
        return self.classes_.take(winners)

    def predict_proba(self, X: Data) -> Array:
        """P(class | x) for each row, in the order of `classes_`."""
        return normalised(self._joint(X), logs=False)

    def predict_log_proba(self, X: Data) -> Array:
        """log P(class | x), which stays finite where the probability underflows."""
        return normalised(self._joint(X), logs=True)


class GaussianClassifier(BayesClassifier):
    """Each class is a Gaussian."""

    @abstractmethod
    def _components(self) -> Gaussians:
        """The classes' densities, with their log priors as offsets."""

    @derived
    def _gaussians(self) -> Gaussians:
        return self._components()

    def _compare(self, method: Callable[[Gaussians, Array], Array], X: Data) -> Array:
        """These methods refuse NaN and infinity as they go, so X is scanned only to explain a refusal."""
        X = predict_input(self, X, allow_nan=True, allow_infinity=True)
        try:
            return method(self._gaussians, X)
        except ValueError:
            check_matrix(X, estimator=self)
            raise

    def _joint(self, X: Data) -> Array:
        X = predict_input(self, X)
        return self._gaussians.log_densities(X)

    def predict(self, X: Data) -> Array:
        """The most probable class of each row."""
        winners = self._compare(Gaussians.best, X)
        return self.classes_.take(winners)

    def predict_proba(self, X: Data) -> Array:
        """P(class | x) for each row, in the order of `classes_`."""
        return self._compare(Gaussians.responsibilities, X)
