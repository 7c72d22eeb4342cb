"""The bias and the variance of any statistic, from its values on other samples."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state

from fastml._runtime.blocks import slices
from fastml._runtime.parameters import CALLABLE, RANDOM_STATE, check_parameters, integer
from fastml._runtime.types import Array, Data

BATCH_VALUES = 1 << 16  # of resamples that a vectorised statistic gets at once, and that stay in cache
_RULES = {"statistic": CALLABLE, "draw": CALLABLE, "n_resamples": integer(2), "random_state": RANDOM_STATE}


@dataclass(frozen=True, eq=False)
class SamplingError:
    """How a statistic varies from sample to sample. Each figure has the statistic's own shape.

    Attributes
    ----------
    reference : float or array
        What the bias is measured from: the statistic of the data, or the truth in a simulation.
    bias, variance, standard_error, mean_squared_error : float or array
    replicates : array
        The statistic of each resample, along the first axis.
    """

    reference: Any
    bias: Any
    variance: Any
    replicates: Array = field(repr=False)

    @property
    def standard_error(self) -> Any:
        return np.sqrt(self.variance)

    @property
    def mean_squared_error(self) -> Any:
        return self.bias**2 + self.variance


def _stacked(values: list[Any], like: Any) -> Array:
    """pandas results are matched with `like` by label, since `value_counts`, say, changes their order."""
    if hasattr(like, "reindex_like"):
        values = [value.reindex_like(like) if hasattr(value, "reindex_like") else value for value in values]
    if len({np.shape(value) for value in values if not isinstance(value, float)}) > 1:
        raise ValueError("statistic must give a result of the same shape for every sample.")
    return np.array(values, np.float64)


def _around(reference: Data, values: list[Any]) -> SamplingError:
    replicates = _stacked(values, reference if np.ndim(reference) else values[0])
    if np.shape(reference) not in ((), replicates.shape[1:]):
        raise ValueError(
            f"The truth or reference has the shape {np.shape(reference)}, and the statistic {replicates.shape[1:]}."
        )
    reference = np.asarray(reference, np.float64)[()]
    return SamplingError(
        reference, (replicates - reference).mean(axis=0), replicates.var(axis=0, ddof=1), replicates
    )


def _samples(data: tuple[Data, ...]) -> list[Any]:
    samples = [each if hasattr(each, "iloc") else np.asanyarray(each) for each in data]
    if not samples or any(not each.ndim or len(each) < 2 for each in samples):
        raise ValueError("data must be one or more arrays, each with at least 2 observations.")
    check_consistent_length(*samples)
    return samples


def _takes_axis(statistic: Any) -> bool:
    try:
        return "axis" in inspect.signature(statistic).parameters
    except ValueError:  # some built-in functions have no signature
        return False


def _replicates(
    statistic: Any, samples: list[Any], count: int, rows_of: Callable[[Array], Array]
) -> list[Any]:
    """The statistic on `count` resamples. rows_of(their numbers) gives a row of positions for each."""
    flat = all(type(each) is np.ndarray and each.ndim == 1 for each in samples)
    vectorised = flat and _takes_axis(statistic) and np.ndim(statistic(*samples)) == 0
    values: list[Any] = []
    numbers = np.arange(count)
    for batch in slices(count, len(samples[0]), BATCH_VALUES):
        resamples = rows_of(numbers[batch])
        if vectorised:
            values.extend(statistic(*(each.take(resamples) for each in samples), axis=1))
        else:
            values.extend(statistic(*(each.take(rows, axis=0) for each in samples)) for rows in resamples)
    return values


def bootstrap(
    statistic: Any, *data: Data, n_resamples: int = 1000, random_state: Any = None
) -> SamplingError:
    """A statistic's error, from samples of the data drawn with replacement.

    Parameters
    ----------
    statistic : callable
        statistic(*data) gives a number or an array. If it gives a number for flat arrays and has an `axis`
        parameter, as NumPy's reductions do, it gets many resamples in each call. pandas results are matched by
        label, with NaN for a label that a resample lacks.
    *data : arrays or pandas objects
        With an observation in each row. Their rows are drawn together.
    n_resamples : int, default=1000
        How many samples to draw.
    random_state : int or RandomState, optional
        Seeds the draws.
    """
    check_parameters("bootstrap", _RULES, locals())
    samples, rng = _samples(data), check_random_state(random_state)
    n, generator = len(samples[0]), np.random.default_rng(rng.randint(2**31, size=4))
    replicates = _replicates(
        statistic, samples, n_resamples, lambda batch: generator.integers(n, size=(len(batch), n))
    )
    return _around(statistic(*samples), replicates)


def jackknife(statistic: Any, *data: Data) -> SamplingError:
    """A smooth statistic's error, from leaving out each observation in turn. It does not suit quantiles.

    The parameters are those of `bootstrap`.
    """
    check_parameters("jackknife", _RULES, locals())
    samples = _samples(data)
    n = len(samples[0])
    kept = np.arange(n - 1)
    replicates = _replicates(statistic, samples, n, lambda left_out: kept + (kept >= left_out[:, None]))
    plain = _around(statistic(*samples), replicates)
    return SamplingError(
        plain.reference, (n - 1) * plain.bias, (n - 1) ** 2 / n * plain.variance, plain.replicates
    )


def simulate(
    statistic: Any, draw: Any, truth: Data, *, n_resamples: int = 1000, random_state: Any = None
) -> SamplingError:
    """A statistic's error under a known model. With a fitted model, this is the parametric bootstrap.

    Parameters
    ----------
    statistic : callable
        Maps a sample to a number or an array.
    draw : callable
        Maps a RandomState to a new sample.
    truth : float or array
        What the statistic should estimate.
    n_resamples : int, default=1000
        How many samples to draw.
    random_state : int or RandomState, optional
        Seeds the draws.
    """
    check_parameters("simulate", _RULES, locals())
    rng = check_random_state(random_state)
    return _around(truth, [statistic(draw(rng)) for _ in range(n_resamples)])
