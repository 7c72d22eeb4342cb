"""The Bernoulli and categorical distributions, and their conjugate priors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.stats
from scipy.special import betaln, gammaln, xlog1py, xlogy
from sklearn.utils import check_array

from fastml._runtime.parameters import check_parameters, integer, real
from fastml._runtime.targets import check_weights, positions_among
from fastml._runtime.types import Array, Data

_RULES = {"p": real(0, 1, "[]"), "a": real(0, ends="()"), "b": real(0, ends="()"), "n_trials": integer(1)}


def _outcomes(x: Data) -> Array:
    x = check_array(x, ensure_2d=False, dtype=None, ensure_min_samples=0, input_name="x")
    if x.ndim != 1:
        raise ValueError(f"x must be a sequence of outcomes. Got an array of shape {x.shape}.")
    return x


def _counts(x: Data, categories: Array, sample_weight: Data) -> Array:
    """The total weight of each category."""
    x = _outcomes(x)
    if not len(x):
        return np.zeros(len(categories))
    weights = check_weights(sample_weight, len(x))
    return np.bincount(positions_among(categories, x, "x"), weights, len(categories)).astype(np.float64)


def _tosses(x: Data, sample_weight: Data) -> list[float]:
    """The total weights of the ones and of the zeros."""
    return _counts(x, np.array([1, 0]), sample_weight).tolist()


def _shares(counts: Array) -> Array:
    if not counts.any():
        raise ValueError("An estimate needs at least one observation in x.")
    return counts / counts.sum()


def _dirichlet_mode(concentration: Array) -> Array:
    """A concentration below 1 makes the density infinite where that category has probability 0."""
    excess = np.maximum(concentration - 1, 0)
    if not excess.any() and (concentration == 1).sum() == 1:
        excess = concentration == 1
    if not excess.any():
        raise ValueError("With no concentration above 1 there is no single mode. Observe some data first.")
    return excess / excess.sum()


def _log_rising(starts: Array, steps: Array) -> float:
    """The sum of log Gamma(start + step) / Gamma(start), which does not cancel after many observations."""
    starts, steps = starts[steps > 0], steps[steps > 0]
    return float((gammaln(steps) - betaln(starts, steps)).sum())


def _log_evidence(concentration: Array, counts: Array) -> float:
    return _log_rising(concentration, counts) - _log_rising(
        concentration.sum(keepdims=True), counts.sum(keepdims=True)
    )


def _categories(given: Data, size: int) -> Array:
    categories = np.arange(size) if given is None else _outcomes(given).copy()
    if not len(np.unique(categories)) == len(categories) == size:
        raise ValueError(f"categories must be {size} distinct values.")
    return categories


@dataclass(frozen=True)
class Bernoulli:
    """Outcomes that are 1 with probability `p`, and otherwise 0.

    Parameters
    ----------
    p : float
        The probability of a 1.
    """

    p: float

    def __post_init__(self) -> None:
        check_parameters("Bernoulli", _RULES, vars(self))

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, *, candidates: Data = None, prior: Data = None) -> Self:
        """The maximum-likelihood estimate.

        With `candidates`, the likeliest of those values of p; with their `prior` weights too, the most probable.
        """
        heads, tails = _tosses(x, sample_weight)
        if candidates is None:
            if prior is not None:
                raise ValueError("prior weighs the candidates. For a continuous prior, use BetaPrior.")
            return cls(float(_shares(np.array([heads, tails]))[0]))
        coins = [cls(p) for p in candidates]
        scores = np.array([coin._log_likelihood(heads, tails) for coin in coins])
        if prior is not None:
            prior = np.asarray(prior, np.float64)
            if prior.shape != scores.shape or not ((prior >= 0) & (prior < np.inf)).all():
                raise ValueError("prior must hold a finite weight of at least 0 for each candidate.")
            scores += xlogy(1, prior)
        if not np.isfinite(scores).any():
            raise ValueError("None of the candidates can have produced x.")
        return coins[scores.argmax()]

    def _log_likelihood(self, heads: float, tails: float) -> float:
        return float(xlogy(heads, self.p) + xlog1py(tails, -self.p))

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Of the outcomes, in the order given."""
        return self._log_likelihood(*_tosses(x, sample_weight))

    def predictive(self, n_trials: int = 1) -> Any:
        """The number of ones in further trials, as a `scipy.stats.binom`."""
        check_parameters("predictive", _RULES, locals())
        return scipy.stats.binom(n_trials, self.p)


@dataclass(frozen=True)
class BetaPrior:
    """A belief about a Bernoulli distribution, with density proportional to p^(a - 1) (1 - p)^(b - 1).

    Parameters
    ----------
    a, b : float, default=1.0
        Imagined counts of ones and of zeros.
    """

    a: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        check_parameters("BetaPrior", _RULES, vars(self))

    def update(self, x: Data, sample_weight: Data = None) -> Self:
        """The posterior, which is the prior for any further outcomes."""
        heads, tails = _tosses(x, sample_weight)
        return type(self)(self.a + heads, self.b + tails)

    def mode(self) -> Bernoulli:
        """The most probable distribution: after `update`, the MAP estimate."""
        return Bernoulli(float(_dirichlet_mode(np.array([self.a, self.b]))[0]))

    def distribution(self) -> Any:
        """The belief about p, as a `scipy.stats.beta`."""
        return scipy.stats.beta(self.a, self.b)

    def predictive(self, n_trials: int = 1) -> Any:
        """The number of ones in further trials, averaged over p, as a `scipy.stats.betabinom`."""
        check_parameters("predictive", _RULES, locals())
        return scipy.stats.betabinom(n_trials, self.a, self.b)

    def log_evidence(self, x: Data, sample_weight: Data = None) -> float:
        """The log probability of the outcomes in the order given, averaged over p."""
        return _log_evidence(np.array([self.a, self.b]), np.array(_tosses(x, sample_weight)))


@dataclass(frozen=True, eq=False)
class Categorical:
    """Outcomes from a finite set.

    Parameters
    ----------
    probabilities : array of shape (n_categories,)
        The probability of each category.
    categories : array of shape (n_categories,), optional
        Numbers or strings. By default 0, 1, 2 and so on.
    """

    probabilities: Array
    categories: Data = None

    def __post_init__(self) -> None:
        p = np.array(self.probabilities, np.float64)
        if p.ndim != 1 or not (p >= 0).all() or abs(p.sum() - 1) > 1e-6:
            raise ValueError("probabilities must be a sequence of numbers of at least 0 that sum to 1.")
        vars(self).update(probabilities=p / p.sum(), categories=_categories(self.categories, len(p)))

    @classmethod
    def fit(cls, x: Data, sample_weight: Data = None, *, categories: Data = None) -> Self:
        """The maximum-likelihood estimate. By default, the categories are the sorted values of x."""
        categories = np.unique(_outcomes(x)) if categories is None else _outcomes(categories)
        return cls(_shares(_counts(x, categories, sample_weight)), categories)

    def log_likelihood(self, x: Data, sample_weight: Data = None) -> float:
        """Of the outcomes, in the order given."""
        return float(xlogy(_counts(x, self.categories, sample_weight), self.probabilities).sum())

    def predictive(self, n_trials: int = 1) -> Any:
        """The count of each category in further trials, as a `scipy.stats.multinomial`."""
        check_parameters("predictive", _RULES, locals())
        return scipy.stats.multinomial(n_trials, self.probabilities)


@dataclass(frozen=True, eq=False)
class DirichletPrior:
    """A belief about a categorical distribution.

    Parameters
    ----------
    concentration : array of shape (n_categories,), or one number for all of `categories`
        An imagined count of each category. Ones make all distributions equally likely.
    categories : array of shape (n_categories,), optional
        Numbers or strings. By default 0, 1, 2 and so on.
    """

    concentration: Data
    categories: Data = None

    def __post_init__(self) -> None:
        counts = np.array(self.concentration, np.float64)
        if counts.ndim == 0 and self.categories is not None:
            counts = np.full(len(self.categories), counts)
        if counts.ndim != 1 or not counts.size or not ((counts > 0) & (counts < np.inf)).all():
            raise ValueError("concentration must hold a finite, positive number for each category.")
        vars(self).update(concentration=counts, categories=_categories(self.categories, len(counts)))

    def update(self, x: Data, sample_weight: Data = None) -> Self:
        """The posterior, which is the prior for any further outcomes."""
        return type(self)(self.concentration + _counts(x, self.categories, sample_weight), self.categories)

    def mode(self) -> Categorical:
        """The most probable distribution: after `update`, the MAP estimate."""
        return Categorical(_dirichlet_mode(self.concentration), self.categories)

    def distribution(self) -> Any:
        """The belief about the probabilities, as a `scipy.stats.dirichlet`."""
        return scipy.stats.dirichlet(self.concentration)

    def predictive(self, n_trials: int = 1) -> Any:
        """The count of each category in further trials, as a `scipy.stats.dirichlet_multinomial`."""
        check_parameters("predictive", _RULES, locals())
        return scipy.stats.dirichlet_multinomial(self.concentration, n_trials)

    def log_evidence(self, x: Data, sample_weight: Data = None) -> float:
        """The log probability of the outcomes in the order given, averaged over the probabilities."""
        return _log_evidence(self.concentration, _counts(x, self.categories, sample_weight))
