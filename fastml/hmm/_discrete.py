"""Hidden Markov models of symbols and of counts."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastml._native.emissions import LOG_OF_ZERO, Counts, Emissions, Symbols, largest_count, symbol_tables
from fastml._runtime.estimator import derived
from fastml._runtime.inputs import copy_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import NONE, Rule, integer
from fastml._runtime.tables import finite_table
from fastml._runtime.types import Array, Data
from fastml.hmm._base import PRIOR, BaseHMM, Emitter, Expectation, Update
from fastml.hmm._starts import Sample, clusters
from fastml.hmm._tables import dirichlet_mode, distributions, draw_from_rows, padded, prior, ratio

STAY = 0.5  # the share of a first transition matrix that goes to staying, if symbols tend to repeat
RATE_FLOOR = 0.01  # of a column's mean, added to its first rates so that no state rules a count out


def _whole_numbers(X: Array, what: str) -> tuple[Array, int]:
    """X as float64, and its largest value."""
    X = X if X.dtype == np.float64 else copy_rows(X, np.float64)
    if (largest := largest_count(X)) < 0:
        raise ValueError(f"X must hold {what}: whole numbers from 0 up, or NaN where one is missing.")
    return X, largest


class SymbolEmitter(Emitter):
    n_columns = 1

    def __init__(self, probabilities: Array) -> None:
        self.probabilities, self.tables = probabilities, symbol_tables(probabilities)

    def checked(self, X: Array) -> Array:
        if X.dtype == np.int64 and X.view(np.uint64).max() < self.probabilities.shape[1]:
            return X
        X, largest = _whole_numbers(X, "symbols")
        if largest >= (n := self.probabilities.shape[1]):
            raise ValueError(
                f"X has the symbol {largest}, but the model emits only 0 to {n - 1}. Raise n_features."
            )
        return X

    def bind(self, X: Array) -> Emissions:
        return Symbols(X, len(self.probabilities), self.tables)

    def draw(self, states: Array, rng: np.random.RandomState) -> Array:
        return draw_from_rows(self.probabilities, states, rng)[:, None]

    def attributes(self) -> dict[str, Array]:
        return {"emissionprob_": self.probabilities}

    def n_free(self) -> int:
        return self.probabilities.size - len(self.probabilities)


class CategoricalHMM(BaseHMM):
    """A hidden Markov model whose states emit symbols. X is one column of the numbers 0 to n_features - 1.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    emissionprob_prior : float or array, default=1.0
        Dirichlet concentrations. Above 1, a symbol that was never seen stays possible.
    n_features : int, optional
        The number of symbols. By default, the largest in X plus 1.
    params, init_params : str, default="ste"
        What `fit` updates, and what it initialises: s for startprob_, t for transmat_, e for emissionprob_.
    {parameters}

    Attributes
    ----------
    emissionprob_ : array of shape (n_components, n_features)
    {attributes}
    """

    _rules: ClassVar[dict[str, Rule]] = BaseHMM._rules | {
        "emissionprob_prior": PRIOR,
        "n_features": integer(1) | NONE,
    }
    _stored: ClassVar[dict[str, str]] = {"s": "startprob_", "t": "transmat_", "e": "emissionprob_"}
    n_features: int | None
    emissionprob_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    def _query_matrix(self, X: Data) -> Array:
        """A plain column of int64 needs no copy."""
        plain = type(X) is np.ndarray and X.dtype == np.int64 and X.shape[1:] == (1,) and X.size
        if plain and X.flags.c_contiguous and X.flags.aligned and "feature_names_in_" not in self.__dict__:
            return X
        return super()._query_matrix(X)

    def _emitter(self) -> Emitter:
        return SymbolEmitter(
            distributions(self.emissionprob_, "emissionprob_", (self.n_components, self.n_features))
        )

    def _prepare(self, X: Array, letters: set[str], rng: np.random.RandomState) -> Callable[..., Update]:
        if "e" in letters:
            n_symbols = self.n_features or _whole_numbers(X, "symbols")[1] + 1
            advice = "Number the symbols from 0, without gaps."
            require_memory(
                8 * 8 * (self.n_components + 8) * n_symbols, f"A table of {n_symbols} symbols", advice
            )
            weights = rng.standard_exponential((self.n_components, n_symbols))
            self.emissionprob_ = weights / weights.sum(axis=1, keepdims=True)
        return self._update

    def _first_moves(self, X: Array, rng: np.random.RandomState) -> Array:
        """Random. EM seldom turns a chain that alternates into one that lingers, so the data choose."""
        k, symbols = self.n_components, X[:100_000, 0]
        moves = rng.dirichlet(np.ones(k), k)
        repeats, by_chance = (
            np.count_nonzero(symbols[1:] == other) for other in (symbols[:-1], rng.permutation(symbols[1:]))
        )
        if repeats >= by_chance:
            return STAY * np.eye(k) + (1 - STAY) * moves
        np.fill_diagonal(moves, moves.min(axis=1) / 2)
        return moves / moves.sum(axis=1, keepdims=True)

    def _update(self, first: SymbolEmitter, X: Array) -> Update:
        concentrations = prior(self, "emissionprob_prior", first.probabilities.shape, 0)

        def update(old: SymbolEmitter, expect: Expectation) -> Emitter:
            counts = expect(old.bind(X))[:-1, : self.n_components].T
            return (
                SymbolEmitter(dirichlet_mode(counts, concentrations, old.probabilities))
                if "e" in self.params
                else old
            )

        return update


class CountEmitter(Emitter):
    def __init__(self, rates: Array) -> None:
        self.rates, self.n_columns = rates, rates.shape[1]
        logs = np.log(rates, out=np.full(rates.shape, LOG_OF_ZERO), where=rates > 0)
        self.tables = padded(rates.T, np.inf), padded(logs.T, 0.0)

    def checked(self, X: Array) -> Array:
        return _whole_numbers(X, "counts")[0]

    def bind(self, X: Array) -> Emissions:
        return Counts(X, len(self.rates), *self.tables)

    def draw(self, states: Array, rng: np.random.RandomState) -> Array:
        return rng.poisson(self.rates[states])

    def attributes(self) -> dict[str, Array]:
        return {"lambdas_": self.rates}

    def n_free(self) -> int:
        return self.rates.size


class PoissonHMM(BaseHMM):
    """A hidden Markov model whose states emit independent Poisson counts, one per column.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    lambdas_prior, lambdas_weight : float or array, default=0.0
        A gamma prior on each rate: as if `lambdas_prior` more events had been seen in `lambdas_weight` more rows.
    params, init_params : str, default="stl"
        What `fit` updates, and what it initialises: s for startprob_, t for transmat_, l for lambdas_.
    {parameters}

    Attributes
    ----------
    lambdas_ : array of shape (n_components, n_features)
    {attributes}
    """

    _rules: ClassVar[dict[str, Rule]] = BaseHMM._rules | {"lambdas_prior": PRIOR, "lambdas_weight": PRIOR}
    _stored: ClassVar[dict[str, str]] = {"s": "startprob_", "t": "transmat_", "l": "lambdas_"}
    lambdas_: Array

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._store(locals())

    @derived
    def n_features(self) -> int:
        """The number of columns."""
        return np.shape(self.lambdas_)[-1]

    def _emitter(self) -> Emitter:
        rates = finite_table(np.atleast_2d(self.lambdas_), "lambdas_", (self.n_components, None))
        if rates.min() < 0:
            raise ValueError("lambdas_ must be 0 or more.")
        return CountEmitter(rates)

    def _prepare(self, X: Array, letters: set[str], rng: np.random.RandomState) -> Callable[..., Update]:
        if "l" in letters:
            sample = Sample.of(_whole_numbers(X, "counts")[0], self.n_components, rng)
            roots = np.sqrt(np.maximum(sample.rows * sample.scales + sample.origin, 0))  # whose noise is even
            centres, labels = clusters(roots, self.n_components, rng)
            spread = np.mean((roots - centres[labels]) ** 2, axis=0)
            self.lambdas_ = centres**2 + spread + RATE_FLOOR * sample.origin
        return self._update

    def _update(self, first: CountEmitter, X: Array) -> Update:
        events, rows = (
            prior(self, name, first.rates.shape, 0) for name in ("lambdas_prior", "lambdas_weight")
        )

        def update(old: CountEmitter, expect: Expectation) -> Emitter:
            sums = expect(old.bind(X))[:, : self.n_components].T
            return (
                CountEmitter(ratio(events + sums[:, 1::2], rows + sums[:, ::2], old.rates))
                if "l" in self.params
                else old
            )

        return update
