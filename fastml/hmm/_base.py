"""What all hidden Markov models share: the chain of states, Baum-Welch, and the queries."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags, check_random_state

from fastml._native.emissions import Emissions
from fastml._native.stochastic import draw_path
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import check_matrix, fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    check_parameters,
    instance,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.sequences import sequence_edges
from fastml._runtime.types import Array, Data
from fastml.hmm._inference import Chain, Inference
from fastml.hmm._tables import cumulative, dirichlet_mode, distributions, prior

PRIOR = real() | ARRAY_LIKE
ALGORITHM = one_of("viterbi", "map")

PARAMETERS_DOC = """startprob_prior, transmat_prior : float or array, default=1.0
        Dirichlet concentrations. 1 is no prior, and more keeps every probability above 0.
    algorithm : {"viterbi", "map"}, default="viterbi"
        What `predict` gives: the most probable path, or the most probable state of each row.
    random_state : int, RandomState or None, default=None
        Seeds the initial parameters, and `sample`.
    n_iter : int, default=10
        The most iterations of Baum-Welch.
    tol : float, default=0.01
        The fit stops when an iteration gains less log-likelihood than this.
    verbose : bool, default=False
        Whether to show the progress.
    implementation : {"log", "scaling"}, default="log"
        Accepted for compatibility. Scaling is used where it is provably safe, and logarithms elsewhere."""
ATTRIBUTES_DOC = """startprob_ : array of shape (n_components,)
    transmat_ : array of shape (n_components, n_components)
        The probability of moving from state i to state j.
    monitor_ : Monitor
        The log-likelihood before each iteration (`history`), their number (`iter`), and `converged`.
    n_features_in_, feature_names_in_"""


@dataclass
class Monitor:
    """How a fit went. `converged` says that it stopped by `tol`."""

    tol: float
    n_iter: int
    history: list[float]

    @property
    def iter(self) -> int:
        return len(self.history)

    @property
    def converged(self) -> bool:
        return self.iter > 1 and self.history[-1] - self.history[-2] < self.tol


class Emitter(ABC):
    """Checked parameters of the emissions. They never change."""

    n_columns: int

    @abstractmethod
    def checked(self, X: Array) -> Array:
        """A checked matrix of the right width as `bind` takes it, or an error if it cannot be emitted."""

    @abstractmethod
    def bind(self, X: Array) -> Emissions: ...

    @abstractmethod
    def draw(self, states: Array, rng: np.random.RandomState) -> Array: ...

    @abstractmethod
    def attributes(self) -> dict[str, Array]: ...

    @abstractmethod
    def n_free(self) -> int:
        """The number of free parameters."""


Expectation = Callable[[Emissions], Array]  # runs the E-step, and returns the sums of the emissions
Update = Callable[[Any, Expectation], Emitter]  # from one emitter to the next


class BaseHMM(Reporting, Estimator, ABC):
    """A subclass supplies the emissions."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": integer(1),
        "startprob_prior": PRIOR,
        "transmat_prior": PRIOR,
        "algorithm": ALGORITHM,
        "random_state": RANDOM_STATE,
        "n_iter": integer(0),
        "tol": real(ends="[]") | Rule("-inf", lambda v: isinstance(v, float) and v == -math.inf),
        "verbose": VERBOSE,
        "params": instance(str, "a string"),
        "init_params": instance(str, "a string"),
        "implementation": one_of("log", "scaling"),
    }
    _stored: ClassVar[dict[str, str]]  # for each letter of `params`, the entry of __dict__ that holds it
    n_components: int
    algorithm: str
    random_state: Any
    n_iter: int
    tol: float
    params: str
    init_params: str
    startprob_: Array
    transmat_: Array

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{parameters}", PARAMETERS_DOC).replace(
                "{attributes}", ATTRIBUTES_DOC
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _emitter(self) -> Emitter:
        """From the attributes."""

    @abstractmethod
    def _prepare(self, X: Array, letters: set[str], rng: np.random.RandomState) -> Callable[..., Update]:
        """Sets the initial emission attributes for these letters. Returns f(first emitter, X), the update."""

    def _first_moves(self, X: Array, rng: np.random.RandomState) -> Array:
        """Uniform, where the initial emissions already tell the states apart."""
        return np.full((self.n_components, self.n_components), 1 / self.n_components)

    def _chain(self) -> Chain:
        k = self.n_components
        return Chain(
            distributions(self.startprob_, "startprob_", (k,)),
            distributions(self.transmat_, "transmat_", (k, k)),
        )

    @derived
    def _cache(self) -> dict[Any, tuple[Chain, Emitter]]:
        return {}

    def _model(self) -> tuple[Chain, Emitter]:
        """Users edit these arrays in place, so the cache goes by their contents."""
        if absent := [name.lstrip("_") for name in self._stored.values() if name not in self.__dict__]:
            raise NotFittedError(
                f"This {type(self).__name__} lacks {', '.join(absent)}. Fit it, or set them."
            )
        cache = self._cache
        key = tuple(np.asarray(self.__dict__[name]).tobytes() for name in self._stored.values())
        if (found := cache.get(key)) is None:
            check_parameters(type(self).__name__, self._rules, self.__dict__)
            found = self._chain(), self._emitter()
            cache.clear()
            cache[key] = found
        return found

    def _checked(self, emitter: Emitter, X: Array) -> Array:
        if X.shape[1] != emitter.n_columns:
            raise ValueError(
                f"X has {X.shape[1]} features, but this {type(self).__name__} emits {emitter.n_columns}."
            )
        return emitter.checked(X)

    @fitting
    def fit(self, X: Data, lengths: Data = None) -> Self:
        """Estimate the parameters by Baum-Welch.

        X holds the sequences one after another, and `lengths` their lengths; None means one sequence. NaN is a
        missing value. An attribute whose letter is not in `init_params` starts from its present value.
        """
        X = fit_input(self, X, allow_nan=True)
        edges = sequence_edges(lengths, len(X))
        k = self.n_components
        rng = check_random_state(self.random_state)
        require_memory(8 * 8 * k * k, f"A chain of n_components={k} states")
        letters = {
            c for c, name in self._stored.items() if c in self.init_params or name not in self.__dict__
        }
        make_update = self._prepare(X, letters, rng)
        if "s" in letters:
            self.startprob_ = np.full(k, 1 / k)
        if "t" in letters:
            self.transmat_ = self._first_moves(X, rng)
        emitter = self._emitter()
        self._iterate(self._checked(emitter, X), edges, emitter, make_update)
        return self

    def _iterate(self, X: Array, edges: Array, emitter: Emitter, make_update: Callable[..., Update]) -> None:
        chain, update, inference = self._chain(), make_update(emitter, X), Inference(edges, emitter.bind(X))
        priors = (
            prior(self, "startprob_prior", chain.start.shape, 0),
            prior(self, "transmat_prior", chain.moves.shape, 0),
        )
        monitor, progress = Monitor(self.tol, self.n_iter, []), self._progress(self.n_iter, "iterations")
        found: list[Any] = []

        def expect(emissions: Emissions) -> Array:
            found[:] = inference.expect(chain, emissions)
            return found[3]

        for _ in progress.count(self.n_iter):
            emitter = update(emitter, expect)
            parts = zip("st", found[1:3], priors, chain, strict=True)
            chain = Chain(*(dirichlet_mode(n, a, old) if c in self.params else old for c, n, a, old in parts))
            monitor.history.append(found[0])
            if (
                progress.step(partial(_attributes, chain, emitter), log_likelihood=found[0])
                or monitor.converged
            ):
                break
        count("iterations", monitor.iter)
        self.__dict__.update(_attributes(chain, emitter))
        self.monitor_ = monitor
        if self.n_iter and self.tol > -math.inf and not (monitor.converged or progress.stopped):
            message = (
                f"Baum-Welch had not converged after n_iter={self.n_iter} iterations. Raise n_iter or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _query_matrix(self, X: Data) -> Array:
        if "n_features_in_" in self.__dict__:
            return predict_input(self, X, allow_nan=True)
        return check_matrix(X, estimator=self, allow_nan=True)

    def _query(self, X: Data, lengths: Data) -> tuple[Inference, Chain, Emissions]:
        chain, emitter = self._model()
        X = self._query_matrix(X)
        emissions = emitter.bind(self._checked(emitter, X))
        return Inference(sequence_edges(lengths, len(X)), emissions), chain, emissions

    def score(self, X: Data, lengths: Data = None) -> float:
        """The log-likelihood of the sequences, which is -inf if one is impossible."""
        return Inference.score(*self._query(X, lengths))

    def score_samples(self, X: Data, lengths: Data = None) -> tuple[float, Array]:
        """The log-likelihood, and `predict_proba`."""
        return Inference.smooth(*self._query(X, lengths))

    def predict_proba(self, X: Data, lengths: Data = None) -> Array:
        """The probability of each state at each row, given the row's whole sequence."""
        return Inference.smooth(*self._query(X, lengths))[1]

    def decode(self, X: Data, lengths: Data = None, algorithm: str | None = None) -> tuple[float, Array]:
        """A figure of merit, and a state for each row.

        For "viterbi" the figure is the joint log-probability of the path and X. For "map" it is, as in hmmlearn,
        the expected number of right states.
        """
        check_parameters("decode", {"algorithm": ALGORITHM | NONE}, {"algorithm": algorithm})
        if (algorithm or self.algorithm) == "viterbi":
            return Inference.decode(*self._query(X, lengths))
        posteriors = Inference.smooth(*self._query(X, lengths))[1]
        states = posteriors.argmax(axis=1)
        return float(np.take_along_axis(posteriors, states[:, None], 1).sum()), states

    def predict(self, X: Data, lengths: Data = None) -> Array:
        """The states that `decode` gives."""
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Array, Array]:
        """One random sequence and its states. It begins in `currstate`, if that is given."""
        chain, emitter = self._model()
        rules = {"n_samples": integer(1), "currstate": integer(0, len(chain.start) - 1) | NONE}
        check_parameters("sample", rules, {"n_samples": n_samples, "currstate": currstate})
        require_memory(8 * int(n_samples) * (4 + 3 * emitter.n_columns), f"{n_samples} samples")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        if currstate is None:
            currstate = int(cumulative(chain.start).searchsorted(rng.random_sample(), side="right"))
        states = draw_path(cumulative(chain.moves), rng.random_sample(n_samples - 1), currstate)
        return emitter.draw(states, rng), states

    def get_stationary_distribution(self) -> Array:
        """A distribution that the transitions leave unchanged. If there are several, one that mixes them all."""
        if "transmat_" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} lacks transmat_. Fit it, or set that.")
        k = self.n_components
        flows = distributions(self.transmat_, "transmat_", (k, k)) * (1 - np.eye(k))
        # Solved for the flow out of each state, which keeps the digits of states that are seldom left.
        scales = np.where(flows.any(axis=1), flows.sum(axis=1), 1)
        jumps = (flows - np.diag(flows.sum(axis=1))) / scales[:, None]
        outflow = np.linalg.lstsq(np.vstack([jumps.T, np.ones(k)]), np.eye(k + 1)[k])[0]
        shares = np.where(outflow > k * np.finfo(float).eps, outflow, 0) * (scales.min() / scales)
        return shares / shares.sum()

    def _n_free(self) -> int:
        return self.n_components**2 - 1 + self._model()[1].n_free()

    def aic(self, X: Data, lengths: Data = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self.score(X, lengths) + 2 * self._n_free()

    def bic(self, X: Data, lengths: Data = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return -2 * self.score(X, lengths) + math.log(len(X)) * self._n_free()


def _attributes(chain: Chain, emitter: Emitter) -> dict[str, Array]:
    return {"startprob_": chain.start, "transmat_": chain.moves} | emitter.attributes()
