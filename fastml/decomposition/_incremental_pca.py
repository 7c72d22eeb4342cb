"""PCA of rows that arrive in batches (Ross, Lim, Lin and Yang 2008)."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from sklearn.utils import Tags, gen_batches
from sklearn.utils.metadata_routing import UNUSED

from fastml._moments import Moments, moments
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, NONE, Rule, integer
from fastml._runtime.types import Array, Data, Matrix
from fastml.decomposition._linear import PrincipalComponents
from fastml.decomposition._products import Centred
from fastml.decomposition._spectrum import Spectrum, decompose, spectrum_of


class IncrementalPCA(PrincipalComponents):
    """PCA by batches. Between them only the components are kept, so memory does not grow with the rows.

    Parameters
    ----------
    n_components : int, optional
        By default, as many as the first batch allows.
    whiten : bool, default=False
        Scale the outputs to variance 1.
    copy : bool, default=True
        Accepted for compatibility. X is never changed.
    batch_size : int, optional
        `fit` then equals `partial_fit` on batches of this many rows. By default it streams through all the rows
        before dropping any component, and gives the exact PCA.

    Attributes
    ----------
    components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_ : array
        As in `PCA`.
    var_ : array of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components that the last batch dropped.
    n_components_, n_samples_seen_, batch_size_, n_features_in_, feature_names_in_
    """

    __metadata_request__partial_fit: ClassVar[dict[str, str]] = {"check_input": UNUSED}
    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": NONE | integer(1),
        "whiten": BOOLEAN,
        "copy": BOOLEAN,
        "batch_size": NONE | integer(1),
    }
    n_components: int | None
    batch_size: int | None
    singular_values_: Array
    var_: Array
    n_samples_seen_: int
    _origin: Array
    _offset: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Find the components of the rows X, which may be sparse or mapped from a file."""
        X = fit_input(self, X, sparse="csr", in_place=True)
        n, d = X.shape
        self.batch_size_ = self.batch_size or 5 * d
        drops_nothing = (self.n_components or min(self.batch_size_, d)) == d
        if self.batch_size is None or drops_nothing:
            return self._start(X)
        batches = gen_batches(n, self.batch_size_, min_batch_size=self.n_components or 0)
        self._start(X[next(batches)])
        for rows in batches:
            self._update(X[rows])
        return self

    @fitting
    def partial_fit(self, X: Data, y: Data = None, check_input: bool = True) -> Self:
        """Add a batch of rows. They are checked on the way, so `check_input` saves nothing and has no effect."""
        if not hasattr(self, "components_"):
            return self._start(fit_input(self, X, sparse="csr", in_place=True))
        if self.n_components not in (None, len(self.components_)):
            raise ValueError(f"n_components cannot change from {len(self.components_)} between batches.")
        return self._update(predict_input(self, X, sparse="csr", in_place=True))

    def _start(self, X: Matrix) -> Self:
        (n, d), k = X.shape, self.n_components or min(X.shape)
        if k > min(n, d):
            raise ValueError(f"n_components={k} exceeds the first batch's n_samples={n} or n_features={d}.")
        spectrum = decompose(X, k)
        return self._adopt(spectrum, spectrum.columns, n)

    def _update(self, X: Matrix) -> Self:
        """The old components, the centred batch and the move of the mean, as rows, have the new scatter."""
        (n, d), k, n_seen = X.shape, len(self.components_), self.n_samples_seen_
        seen = Moments(n_seen, self._origin, self._offset, self.var_ * n_seen, "diagonal")
        kept = self.components_ * self.singular_values_[:, None]
        if n + k >= d:
            batch = moments(X)
            old = replace(seen, spread=np.vstack([kept, np.zeros((d - k, d))]), form="factor")
            merged = replace(seen, spread=kept.T @ kept, form="full").merge(batch)
            spectrum = spectrum_of(merged, k, lambda: old.merge(moments(X, form="factor")))
            batch = replace(batch, spread=batch.squares, form="diagonal")
        else:
            require_memory(16 * (k + n + 1) * d, "A dense copy of the batch", "Use smaller batches.")
            batch = moments(X, form="diagonal")
            move = np.sqrt(n_seen * n / (n_seen + n)) * batch.mean_minus(seen)
            spectrum = decompose(np.vstack([kept, Centred(X, batch).dense, move]), k, centre=False)
        return self._adopt(spectrum, seen.merge(batch), k + n + 1)

    def _adopt(self, spectrum: Spectrum, seen: Moments, n_stacked: int) -> Self:
        n, (k, d) = round(seen.weight), spectrum.vectors.shape
        self._set_spectrum(spectrum, n, min(n_stacked, d) - k, np.float64)
        self.n_samples_seen_, self.mean_, self.var_ = n, seen.mean, seen.squares / n
        self._origin, self._offset = seen.origin, seen.offset  # the mean, with the digits that its sum loses
        self.explained_variance_ratio_ = spectrum.values**2 / (seen.squares.sum() or 1)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
