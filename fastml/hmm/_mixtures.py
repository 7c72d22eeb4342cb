"""Emissions from a mixture of Gaussians per state, and their M-step. One Gaussian is a mixture of one.

Means have the shape (states, mix, d). Covariances have (states, mix, d, d), or (states, mix, d) if diagonal,
with 1 in place of any axis along which they are shared: the states, the mix, or for spheres the columns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastml._gaussian import (
    Gaussians,
    Statistics,
    add_to_diagonal,
    precision_factors,
    precisions_of,
    tally_for,
)
from fastml._native.emissions import Emissions, Mixtures
from fastml._native.gaussians import Tally
from fastml._runtime.inputs import largest_magnitude
from fastml._runtime.types import Array
from fastml.hmm._base import Emitter, Expectation
from fastml.hmm._tables import dirichlet_mode, draw_from_rows, ratio

RIDGE = 1e-10  # of a column's local variance, added to each component's scatter so that none collapses
RECENTRINGS = 2  # of an E-step whose sums were taken too far from the new means


def has_gaps(X: Array) -> bool:
    return not math.isfinite(largest_magnitude(X))


@dataclass(frozen=True)
class MixtureEmitter(Emitter):
    weights: Array
    means: Array
    covariances: Array
    publish: Callable[["MixtureEmitter"], dict[str, Array]]

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        return self.means.shape[2]

    @cached_property
    def form(self) -> str:
        """That of the kernels."""
        if self.covariances.ndim == 3:
            return "diag"
        return "tied" if self.covariances.shape[:2] == (1, 1) else "full"

    @cached_property
    def centres(self) -> Array:
        return self.means.reshape(-1, self.n_columns)

    @cached_property
    def offsets(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.weights).reshape(-1)

    @cached_property
    def own_factors(self) -> Array:
        """Shaped like the covariances."""
        return precision_factors(self.form, self.covariances, "Scale X up, or drop its constant columns")

    @cached_property
    def factors(self) -> Array:
        """One for each component."""
        tail = (self.n_columns,) * (self.covariances.ndim - 2)
        factors = np.empty(self.weights.shape + tail)
        factors[...] = self.own_factors
        return factors.reshape(-1, *tail)

    @cached_property
    def gaussians(self) -> Gaussians:
        factors = self.own_factors[0, 0] if self.form == "tied" else self.factors
        return Gaussians(self.form, self.centres, factors, self.offsets)

    @cached_property
    def tally(self) -> Tally:
        return tally_for(self.form, self.centres)

    @cached_property
    def bells(self) -> tuple[Array | None, ...]:
        """For rows with gaps, as in src/chain/gaps.pxd."""
        if self.form == "diag":
            return self.centres, self.factors, None, np.log(self.factors), self.offsets
        log_scales = np.log(self.factors.diagonal(0, 1, 2).copy())
        return self.centres, self.factors, precisions_of("full", self.factors), log_scales, self.offsets

    def checked(self, X: Array) -> Array:
        return X

    def bind(self, X: Array, gaps: bool | None = None, tally: Tally | None = None) -> Emissions:
        bells = self.bells if (has_gaps(X) if gaps is None else gaps) else None
        return Mixtures(X, len(self.means), self.gaussians.packed, tally or self.tally, bells)

    def draw(self, states: Array, rng: np.random.RandomState) -> Array:
        chosen = states * self.weights.shape[1] + draw_from_rows(self.weights, states, rng)
        noise = rng.standard_normal((len(states), self.n_columns))
        if self.form == "diag":
            return self.centres[chosen] + noise / self.factors[chosen]
        for component, root in enumerate(np.linalg.inv(self.factors)):
            own = np.flatnonzero(chosen == component)
            noise[own] = noise[own] @ root
        return self.centres[chosen] + noise

    def attributes(self) -> dict[str, Array]:
        return self.publish(self)

    def n_free(self) -> int:
        d, size = self.n_columns, self.covariances.size
        return (
            self.weights.size
            - len(self.weights)
            + self.means.size
            + (size if self.form == "diag" else size // d * (d + 1) // 2)
        )


class Priors(NamedTuple):
    """A mean is pulled to `mean` as if by `mean_weight` rows. A covariance is (scatter + S) / (rows + n)."""

    concentrations: Array
    mean: Array
    mean_weight: Array  # (states, mix, 1)
    scatter: Array | float
    rows: Array | float


def _pooled(values: Array, shape: tuple[int, ...]) -> Array:
    """Summed over the axes along which `shape` is shared."""
    axes = tuple(axis for axis, size in enumerate(shape) if size < values.shape[axis])
    return values.sum(axis=axes, keepdims=True) if axes else values


class MixtureUpdate:
    """One iteration of EM on the emissions. `variances` are the local ones of the columns of X."""

    def __init__(self, X: Array, letters: str, priors: Priors, variances: Array) -> None:
        self.X = X
        self.gaps = has_gaps(X)
        self.letters, self.priors = letters, priors
        self.ridge = RIDGE * variances
        self.pulls_means = bool(priors.mean_weight.any())

    def _statistics(self, old: MixtureEmitter, expect: Expectation) -> Statistics:
        tally = old.tally
        for _ in range(1 + RECENTRINGS):
            totals = expect(old.bind(self.X, self.gaps, tally)).reshape(1, -1)
            found = Statistics.from_totals(old.form, tally, totals[:, : tally.size].copy())
            if self.gaps:
                k, d = found.sums.shape
                parts = totals[0, tally.size :][: k * (1 + d) + found.products.size].reshape(k, -1)
                products = parts[:, 1 + d :].reshape(found.products.shape)
                found += Statistics(old.form, tally.origins, parts[:, 0], parts[:, 1 : 1 + d], products)
            if "c" not in self.letters or not found.drifted(self.ridge):
                break
            tally = tally_for(old.form, found.means)
        return found

    def __call__(self, old: MixtureEmitter, expect: Expectation) -> Emitter:
        found, priors = self._statistics(old, expect), self.priors
        counts, centres = found.weights.reshape(old.weights.shape), found.means.reshape(old.means.shape)
        weights, means, covariances = old.weights, old.means, old.covariances
        if "w" in self.letters and weights.shape[1] > 1:
            weights = dirichlet_mode(counts, priors.concentrations, weights)
        if "m" in self.letters:
            means = centres
            if self.pulls_means:
                pull = ratio(priors.mean_weight, priors.mean_weight + counts[..., None], priors.mean_weight)
                means = centres + pull * (priors.mean - centres)
        if "c" in self.letters:
            scatters = found.scatters.reshape(counts.shape + found.products.shape[1:])
            if means is not centres:
                for weight, offset in (
                    (counts[..., None], centres - means),
                    (priors.mean_weight, priors.mean - means),
                ):
                    offset = offset * np.sqrt(weight)
                    scatters = scatters + (
                        offset**2 if old.form == "diag" else offset[..., None] * offset[..., None, :]
                    )
            covariances = self._covariances(old, counts, scatters)
        return replace(old, weights=weights, means=means, covariances=covariances)

    def _covariances(self, old: MixtureEmitter, counts: Array, scatters: Array) -> Array:
        shape = old.covariances.shape
        counts = (
            counts[..., None].repeat(old.n_columns, axis=2) if old.form == "diag" else counts[..., None, None]
        )
        divisors = _pooled(counts, shape) + self.priors.rows
        covariances = ratio(_pooled(scatters, shape) + self.priors.scatter, divisors, old.covariances)
        ridge = self.ridge if shape[-1] > 1 else self.ridge.mean()
        return add_to_diagonal(
            old.form, covariances, ridge / np.maximum(divisors if old.form == "diag" else divisors[..., 0], 1)
        )
