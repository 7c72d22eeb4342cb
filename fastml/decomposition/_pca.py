"""Principal component analysis."""

import math
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln

from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.estimator import derived, fitting
from fastml._runtime.formats import dense
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.parameters import BOOLEAN, NONE, RANDOM_STATE, Rule, integer, one_of, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data, Matrix
from fastml.decomposition._linear import PrincipalComponents
from fastml.decomposition._products import LinearMap
from fastml.decomposition._spectrum import Spectrum, decompose, power_budget

SCORE_CHUNK = 1 << 16  # values held at a time
NULL_VARIANCE = 1e-24  # of the largest


def minka_dimension(variances: Array, n: int) -> int:
    """The rank of greatest evidence, by equation 30 of Minka, "Automatic choice of dimensionality for PCA" (2000)."""
    d = len(variances)
    if d == 1 or not variances[0]:
        return 1
    variances = np.maximum(variances / variances[0], NULL_VARIANCE)
    k, logs = np.arange(1, d), np.log(variances)
    noise = variances[:0:-1].cumsum()[::-1] / (d - k)
    n_angles, halves = d * k - k * (k + 1) / 2, (d - k + 1) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.triu(np.log(variances[:, None] - variances), 1)
        among_kept = np.triu(gaps - logs - logs[:, None], 1).sum(axis=0).cumsum()[:-1]
        to_noise = np.triu(np.log(1 / noise - 1 / variances[:-1, None])).sum(axis=0)
        log_hessian = (
            gaps.sum(axis=1).cumsum()[:-1] + among_kept + (d - k) * to_noise + n_angles * math.log(n)
        )
        evidence = (
            (gammaln(halves) - halves * math.log(math.pi) - math.log(2)).cumsum()
            - n / 2 * (logs.cumsum()[:-1] + (d - k) * np.log(noise))
            + ((n_angles + k) * math.log(2 * math.pi) - log_hessian - k * math.log(n)) / 2
        )
    evidence[~np.isfinite(evidence) | (variances[:-1] <= NULL_VARIANCE)] = -np.inf
    return int(evidence.argmax()) + 1


class PCA(PrincipalComponents):
    """Principal component analysis, accurate whatever the origin and the scales of the columns.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        How many to keep: all by default. A fraction keeps the fewest that explain more than that share of the
        variance, and "mle" uses Minka's rule.
    copy : bool, default=True
        Accepted for compatibility. X is never changed.
    whiten : bool, default=False
        Scale the outputs to variance 1.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        The method is chosen by cost. "randomized" allows an approximation, as does "auto" for a few components of
        a large dense matrix, unless it has at most 1000 columns and ten times as many rows. The others are exact.
    tol : float, default=0.0
        The accuracy at which an iterative method may stop.
    iterated_power : int or "auto", default="auto"
        With `n_oversamples`, the effort spent on an approximation.
    n_oversamples : int, default=10
        An approximation is at least about as good as that many power iterations on that many spare vectors.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Accepted for compatibility. The basis is always orthonormal.
    random_state : int or RandomState, optional
        For the start of an iterative method. None is a fixed start.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features)
        Orthonormal, by falling variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : array of shape (n_components_,)
    mean_ : array of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components that were dropped.
    n_components_, n_samples_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": NONE | integer(0) | real(0, 1, "()") | one_of("mle"),
        "copy": BOOLEAN,
        "whiten": BOOLEAN,
        "svd_solver": one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": real(0),
        "iterated_power": one_of("auto") | integer(0),
        "n_oversamples": integer(1),
        "power_iteration_normalizer": one_of("auto", "QR", "LU", "none"),
        "random_state": RANDOM_STATE,
    }
    n_components: Any
    svd_solver: str
    tol: float
    iterated_power: Any
    n_oversamples: int
    random_state: Any

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Find the components of the rows X, which may be sparse."""
        X = fit_input(self, X, sparse="csr", in_place=True)
        k = self._n_needed(*X.shape)
        spectrum = decompose(
            X, k, tol=min(self.tol, 1) ** 2, budget=self._budget(X, k), random_state=self.random_state
        )
        return self._adopt(spectrum, X.dtype)

    def _n_needed(self, n: int, d: int) -> int:
        """How many components `_adopt` must be given."""
        if self.n_components == "mle" and n < d:
            raise ValueError(
                f'n_components="mle" needs at least as many rows as columns; X has shape {(n, d)}.'
            )
        if not isinstance(self.n_components, Integral):
            return min(n, d)
        if int(self.n_components) > min(n, d):
            raise ValueError(f"n_components={self.n_components} exceeds n_samples={n} or n_features={d}.")
        return max(int(self.n_components), 1)

    def _budget(self, X: Matrix, k: int) -> float:
        n, d = X.shape
        large = isinstance(X, np.ndarray) and max(n, d) > 500 and (d > 1000 or n < 10 * d)
        if not (self.svd_solver == "randomized" or (self.svd_solver == "auto" and large)):
            return math.inf
        n_iter = (7 if k < min(n, d) / 10 else 4) if self.iterated_power == "auto" else self.iterated_power
        return power_budget(k, n_iter, self.n_oversamples)

    def _adopt(self, spectrum: Spectrum, dtype: Any) -> Self:
        """Sets the attributes. With `spectrum_of`, this fits from moments that were gathered elsewhere."""
        n, k = round(spectrum.columns.weight), len(spectrum.values)
        if self.n_components == "mle":
            k = minka_dimension(spectrum.values**2, n)
        elif isinstance(self.n_components, Integral):
            k = int(self.n_components)
        elif self.n_components is not None:
            shares = (spectrum.values**2).cumsum() / (spectrum.total or 1)
            k = min(int(shares.searchsorted(self.n_components, side="right")) + 1, k)
        self._set_spectrum(spectrum.leading(k), n, min(n, spectrum.vectors.shape[1]) - k, dtype)
        self.n_samples_, self.mean_ = n, spectrum.columns.mean.astype(dtype, copy=False)
        return self

    @derived
    def _plain_maps(self) -> tuple[LinearMap, LinearMap]:
        components = self.components_.astype(np.float64)
        return LinearMap(components, self.mean_), LinearMap(components.T)

    def score_samples(self, X: Data) -> Array:
        """Each row's log-density under probabilistic PCA (Tipping and Bishop). -inf if the model is singular."""
        X = predict_input(self, X, sparse="csr")
        (n, d), (variances, n_across), (forward, backward) = X.shape, self._variances(), self._plain_maps
        constant = self._log_determinant() + d * math.log(2 * math.pi)
        if constant == -math.inf:
            return np.full(n, constant)

        def squares(rows: slice) -> Array:
            block = dense(X[rows])
            along = forward(block)
            total = np.einsum("ij,ij,j->i", along, along, 1 / variances)
            if n_across:
                gaps = backward(along)
                gaps -= np.subtract(block, self.mean_, dtype=float)
                total += np.einsum("ij,ij->i", gaps, gaps) / self.noise_variance_
            return (total + constant) / -2

        return np.concatenate(map_slices(squares, slices(n, d, SCORE_CHUNK), thread_count()))

    def score(self, X: Data, y: Data = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())
