"""Hidden Markov models of real-valued rows."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastml._gaussian import FORMS, MATRIX_FORMS, factors_of_precisions
from fastml._runtime.estimator import derived
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import NONE, Rule, integer, one_of, real
from fastml._runtime.tables import finite_numbers, finite_table
from fastml._runtime.types import Array, Data
from fastml.hmm._base import PRIOR, BaseHMM, Emitter, Update
from fastml.hmm._mixtures import MixtureEmitter, MixtureUpdate, Priors
from fastml.hmm._starts import Sample, mixture_centres
from fastml.hmm._tables import distributions, prior

MIN_COVAR = 1e-3  # of a column's variance


class BaseGaussianHMM(BaseHMM):
    """Moves between the attributes' shapes and those of fastml/hmm/_mixtures.py."""

    _rules: ClassVar[dict[str, Rule]] = BaseHMM._rules | {
        "covariance_type": one_of(*FORMS),
        "min_covar": real(0) | NONE,
        "means_prior": PRIOR,
        "means_weight": PRIOR,
        "covars_prior": PRIOR | NONE,
    }
    covariance_type: str
    min_covar: float | None
    covars_prior: Any
    covars_weight: Any
    means_: Array

    @derived
    def n_features(self) -> int:
        """The number of columns."""
        return np.shape(self.means_)[-1]

    @property
    def _is_matrix(self) -> bool:
        return self.covariance_type in MATRIX_FORMS

    @abstractmethod
    def _components(self) -> tuple[int, ...]:
        """The leading axes of means_."""

    @abstractmethod
    def _priors(self, first: MixtureEmitter) -> Priors: ...

    @abstractmethod
    def _weights(self) -> Array: ...

    def _covars_shapes(self, d: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """As users set it, and as the emitter has it. "tied" shares along the last axis of the components."""
        axes, tied = self._components(), self.covariance_type == "tied"
        tail = (d, d) if self._is_matrix else (d,) if self.covariance_type == "diag" else ()
        own = axes[: len(axes) - tied]
        return own + tail, (*own, 1, 1)[:2] + (tail or (1,))

    def _emitter(self) -> Emitter:
        means = finite_table(self.means_, "means_", (*self._components(), None))
        weights, d = self._weights(), means.shape[-1]
        public, inner = self._covars_shapes(d)
        covariances = finite_table(
            self.__dict__[self._stored["c"]], f"covars_ of type {self.covariance_type!r}", public
        )
        factors_of_precisions(self.covariance_type, covariances, "covars_")  # refuses any not definite

        def publish(emitter: MixtureEmitter) -> dict[str, Array]:
            found = {
                "means_": emitter.means.reshape(means.shape),
                self._stored["c"]: emitter.covariances.reshape(public),
            }
            return found | {"weights_": emitter.weights} if "w" in self._stored else found

        return MixtureEmitter(weights, means.reshape(*weights.shape, d), covariances.reshape(inner), publish)

    def _prepare(self, X: Array, letters: set[str], rng: np.random.RandomState) -> Callable[..., Update]:
        (k, n_mix, *_), d = (*self._components(), 1), X.shape[1]
        require_memory(8 * 8 * k * n_mix * d * (d if self._is_matrix else 1), "The covariances")
        sample = Sample.of(X, k * n_mix, rng if "m" in letters else None)
        if "w" in letters:
            self.weights_ = np.full((k, n_mix), 1 / n_mix)
        if "m" in letters:
            self.means_ = self._first_means(sample, k, n_mix, rng).reshape(*self._components(), d)
        if "c" in letters:
            self.__dict__[self._stored["c"]] = self._first_covariances(sample)
        return lambda first, X: MixtureUpdate(X, self.params, self._priors(first), sample.local_variances())

    def _first_means(self, sample: Sample, k: int, n_mix: int, rng: np.random.RandomState) -> Array:
        units = sample.scales.max() if self.covariance_type == "spherical" else sample.scales
        return sample.origin + mixture_centres(sample.rows * (sample.scales / units), k, n_mix, rng) * units

    def _first_covariances(self, sample: Sample) -> Array:
        """That of all the rows, unless outliers make it too wide to tell the other states apart."""
        scales, shape = sample.bulk_scales(), self._covars_shapes(len(sample.scales))[0]
        variances = scales**2
        extra = MIN_COVAR * variances if self.min_covar is None else np.full(len(variances), self.min_covar)
        if self._is_matrix:
            correlated = np.where(scales == sample.scales, scales, 0)
            overall = sample.bulk.T @ sample.bulk / len(sample.rows) * np.outer(correlated, correlated)
            np.fill_diagonal(overall, variances + extra)
        else:
            overall = variances + extra if self.covariance_type == "diag" else np.mean(variances + extra)
        return np.broadcast_to(overall, shape).copy()


class GaussianHMM(BaseGaussianHMM):
    """A hidden Markov model whose states emit rows from one Gaussian each.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : {"diag", "full", "spherical", "tied"}, default="diag"
        "tied" is one full matrix for all states.
    min_covar : float, optional
        Added to the initial variances. By default, a thousandth of each column's variance.
    means_prior, means_weight : float or array, default=0
        Each mean is pulled towards `means_prior`, as if by `means_weight` more rows.
    covars_prior : float or array, optional
        Added to each state's sum of squares, in the data's units. By default there is none.
    covars_weight : float, default=1
        What exceeds 1, or n_features for a matrix, is added to the number of rows that divides that sum.
    params, init_params : str, default="stmc"
        What `fit` updates, and what it initialises: s for startprob_, t for transmat_, m for means_, c for covars_.
    {parameters}

    Attributes
    ----------
    means_ : array of shape (n_components, n_features)
    covars_ : array of shape (n_components, n_features, n_features)
        It is set in the shape of its type: (n_components, n_features) for "diag", (n_components,) for
        "spherical", and (n_features, n_features) for "tied".
    {attributes}
    """

    _rules: ClassVar[dict[str, Rule]] = BaseGaussianHMM._rules | {"covars_weight": real()}
    _stored: ClassVar[dict[str, str]] = {"s": "startprob_", "t": "transmat_", "m": "means_", "c": "_covars_"}

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | None = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = None,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    @property
    def covars_(self) -> Array:
        """As full matrices. Unless those are what is stored, it is read-only: assign to it instead."""
        stored = self._covars_
        if self.covariance_type == "full":
            return stored
        d = self.n_features if self.covariance_type == "spherical" else stored.shape[-1]
        matrices = (
            stored if self.covariance_type == "tied" else stored.reshape(len(stored), 1, -1) * np.eye(d)
        )
        return np.broadcast_to(matrices, (self.n_components, d, d))

    @covars_.setter
    def covars_(self, value: Data) -> None:
        given = finite_numbers(value, "covars_")
        if given.ndim == 3 and given.size and self.covariance_type != "full":  # as it is read
            reduced = given[0] if self.covariance_type == "tied" else given.diagonal(0, 1, 2)
            expanded = (
                reduced if self.covariance_type == "tied" else reduced[:, None] * np.eye(reduced.shape[1])
            )
            given = (
                reduced.copy() if given.shape[1] == given.shape[2] and (given == expanded).all() else given
            )
        if (
            given.ndim == 2
            and given.size
            and self.covariance_type == "spherical"
            and (given == given[:, :1]).all()
        ):
            given = given[:, 0].copy()
        self._covars_ = given

    def _components(self) -> tuple[int, ...]:
        return (self.n_components,)

    def _weights(self) -> Array:
        return np.ones((self.n_components, 1))

    def _priors(self, first: MixtureEmitter) -> Priors:
        k, _, d = first.means.shape
        public, inner = self._covars_shapes(d)
        count = max(self.covars_weight - (d if self._is_matrix else 1), 0)
        scatter = 0.0 if self.covars_prior is None else prior(self, "covars_prior", public).reshape(inner)
        pooled = d if self.covariance_type == "spherical" else 1
        mean, weight = prior(self, "means_prior", (k, d)), prior(self, "means_weight", (k, 1), 0)
        return Priors(first.weights, mean[:, None], weight[:, None], scatter * pooled, count * pooled)


class GMMHMM(BaseGaussianHMM):
    """A hidden Markov model whose states emit rows from a mixture of Gaussians each.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    n_mix : int, default=1
        The number of Gaussians in each state's mixture.
    covariance_type : {"diag", "full", "spherical", "tied"}, default="diag"
        "tied" is one full matrix for each state.
    min_covar : float, optional
        Added to the initial variances. By default, a thousandth of each column's variance.
    weights_prior : float or array, default=1.0
        Dirichlet concentrations.
    means_prior, means_weight : float or array, default=0.0
        Each mean is pulled towards `means_prior`, as if by `means_weight` more rows.
    covars_prior, covars_weight : float or array, optional
        For "full" and "tied", the scale and the degrees of freedom of an inverse Wishart prior. Otherwise the
        shape and the scale of an inverse gamma prior. By default there is none.
    params, init_params : str, default="stmcw"
        What `fit` updates, and what it initialises: s for startprob_, t for transmat_, m for means_, c for
        covars_, w for weights_.
    {parameters}

    Attributes
    ----------
    weights_ : array of shape (n_components, n_mix)
    means_ : array of shape (n_components, n_mix, n_features)
    covars_ : array
        Of shape (n_components, n_mix) for "spherical", with n_features once more for "diag" and twice more for
        "full". For "tied", (n_components, n_features, n_features).
    {attributes}
    """

    _rules: ClassVar[dict[str, Rule]] = BaseGaussianHMM._rules | {
        "n_mix": integer(1),
        "weights_prior": PRIOR,
        "covars_weight": PRIOR | NONE,
    }
    _stored: ClassVar[dict[str, str]] = GaussianHMM._stored | {"c": "covars_", "w": "weights_"}
    n_mix: int
    covars_: Array

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float | None = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    def _components(self) -> tuple[int, ...]:
        return self.n_components, self.n_mix

    def _weights(self) -> Array:
        return distributions(self.weights_, "weights_", self._components())

    def _priors(self, first: MixtureEmitter) -> Priors:
        k, n_mix, d = first.means.shape
        public, inner = self._covars_shapes(d)

        def given(name: str, factor: float, offset: float, per_matrix: bool = False) -> Array | float:
            if getattr(self, name) is None:
                return 0.0
            shapes = (public[:-2], (*inner[:2], 1, 1)) if per_matrix else (public, inner)
            return factor * prior(self, name, shapes[0]).reshape(shapes[1]) + offset

        if self._is_matrix:
            n_means = n_mix if self.covariance_type == "tied" else 1
            scatter = given("covars_prior", 1, 0)
            count = given("covars_weight", 1, n_means + d + 1, per_matrix=True)
        else:
            n_means = d if self.covariance_type == "spherical" else 1
            scatter, count = given("covars_weight", 2, 0), given("covars_prior", 2, n_means + 2)
        mean, weight = prior(self, "means_prior", (k, n_mix, d)), prior(self, "means_weight", (k, n_mix), 0)
        return Priors(prior(self, "weights_prior", (k, n_mix), 0), mean, weight[..., None], scatter, count)
