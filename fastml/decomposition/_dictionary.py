"""Dictionary learning: minimises |X - W D|^2 / 2 + alpha |W|_1 over codes W and atoms D of norm at most 1.

Codes and atoms are improved in turn. The atoms' step needs only `usage` = W'W and `pulls` = W'X.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._native.coding import summarise, update_atoms
from fastml._runtime.estimator import fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    CALLABLE,
    NONE,
    RANDOM_STATE,
    VERBOSE,
    Rule,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.types import Array, Data
from fastml.decomposition._sparse_coding import (
    CODING_PARAMETERS,
    CODING_RULES,
    Coding,
    Encoder,
    check_atoms,
    check_codes,
    check_scale,
    warn_if_unfinished,
)

UNUSED = 1e-10  # an atom with less than this share of the median usage is replaced
SEED_ROWS = 4096  # the first atoms are the principal directions of at most this many rows
SEED_ENTRIES = 1 << 21
WARM_UP_STEPS = 100

_PARAMETERS = f"""\
n_components : int, default=None
        The number of atoms. None means n_features.
    alpha : float, default=1
        The weight of the codes' l1 norm. It is also the default of `transform_alpha`.
    fit_algorithm : {{"lars", "cd"}}, default="lars"
        How the lasso is solved while fitting. Both reach the same codes.
    dict_init : array-like of shape (n_components, n_features), default=None
        The first atoms. None means the leading singular vectors of X, and then rows drawn from it.
    positive_dict : bool, default=False
        Allows no negative entry in an atom.
    {CODING_PARAMETERS}
    random_state : int or RandomState, default=None
        Seeds the first atoms, and those that are drawn anew.
    verbose : bool or int, default=False
        Whether to show the progress."""

_ATTRIBUTES = """\
components_ : ndarray of shape (n_components, n_features)
        The atoms.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present if X had string column names."""


def _drawn_atoms(X: Array, n_atoms: int, rng: np.random.RandomState) -> Array:
    """Rows of X at norm 1, with a little noise so that no two are equal."""
    atoms = X[rng.randint(len(X), size=n_atoms)].astype(np.float64)
    lengths = np.linalg.norm(atoms, axis=1, keepdims=True)
    atoms = atoms / np.where(lengths > 0, lengths, 1) + rng.normal(
        0, 0.01 / math.sqrt(X.shape[1]), atoms.shape
    )
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


def _singular_vectors(X: Array, n_atoms: int, rng: np.random.RandomState) -> Array:
    """Up to n_atoms leading right singular vectors of a sample, each turned towards the data."""
    n_rows = min(SEED_ROWS, max(SEED_ENTRIES // X.shape[1], 2 * n_atoms))
    sample = np.asarray(X if len(X) <= n_rows else X[rng.randint(len(X), size=n_rows)], np.float64)
    tall = len(sample) >= X.shape[1]
    squares, vectors = np.linalg.eigh(sample.T @ sample if tall else sample @ sample.T)
    leading = np.flatnonzero(squares > UNUSED * squares[-1])[::-1][:n_atoms]
    atoms = vectors[:, leading].T if tall else (vectors[:, leading] / np.sqrt(squares[leading])).T @ sample
    return atoms * np.where(atoms @ sample.sum(axis=0) < 0, -1, 1)[:, None]


def _as_attributes(atoms: Array, dtype: Any) -> dict[str, Array]:
    return {"components_": atoms.astype(dtype)}


class _Learning(Reporting, Coding):
    _rules: ClassVar[dict[str, Rule]] = CODING_RULES | {
        "n_components": integer(1) | NONE,
        "alpha": real(0),
        "max_iter": integer(0),
        "tol": real(0),
        "fit_algorithm": one_of("lars", "cd"),
        "dict_init": ARRAY_LIKE | NONE,
        "code_init": ARRAY_LIKE | NONE,
        "callback": CALLABLE | NONE,
        "verbose": VERBOSE,
        "random_state": RANDOM_STATE,
        "positive_dict": BOOLEAN,
        "batch_size": integer(1),
        "shuffle": BOOLEAN,
        "max_no_improvement": integer(0) | NONE,
    }
    n_components: int | None
    alpha: float
    max_iter: int
    tol: float
    fit_algorithm: str
    dict_init: Any
    callback: Callable[[dict[str, Any]], Any] | None
    random_state: Any
    positive_dict: bool
    components_: Array

    def _atoms(self) -> Array:
        return check_atoms(self.components_, "components_")

    def _first_atoms(self, X: Array, rng: np.random.RandomState) -> Array:
        n_atoms = self.n_components or X.shape[1]
        require_memory(32 * n_atoms * (n_atoms + X.shape[1]), f"A dictionary of {n_atoms:,} atoms")
        if self.dict_init is None:
            atoms = _singular_vectors(X, n_atoms, rng)
        else:
            atoms = check_atoms(self.dict_init, "dict_init")[:n_atoms]
            if atoms.shape[1] != X.shape[1]:
                raise ValueError(f"X has {X.shape[1]} features, but dict_init has {atoms.shape[1]}.")
        atoms = np.ascontiguousarray(np.vstack([atoms, _drawn_atoms(X, n_atoms - len(atoms), rng)]))
        return np.maximum(atoms, 0) if self.positive_dict else atoms

    def _warn_of_max_iter(self, stacklevel: int) -> None:
        if self.max_iter:
            message = f"The atoms were still changing after max_iter={self.max_iter}. Raise it, or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)

    def _lasso(self, atoms: Array) -> Encoder:
        method = f"lasso_{self.fit_algorithm}"
        return Encoder(
            atoms, method, None, self.alpha, self.transform_max_iter, self.positive_code, self.n_jobs
        )

    def _improved(
        self, atoms: Array, usage: Array, pulls: Array, X: Array, rng: np.random.RandomState
    ) -> tuple[Array, Array]:
        """New atoms, and the indices of the unused ones. Those are drawn anew, and their statistics zeroed."""
        atoms, used = atoms.copy(), usage.diagonal()
        unused = np.flatnonzero(
            used <= UNUSED * np.sort(used)[(len(used) - 1) // 2]
        )  # the largest may be an outlier's
        if len(unused):
            atoms[unused] = _drawn_atoms(X, len(unused), rng)
            usage[unused] = usage[:, unused] = pulls[unused] = 0
        update_atoms(atoms, usage, pulls, self.positive_dict)
        return atoms, unused

    def _cost(self, lasso: Encoder, usage: Array, pulls: Array, energy: float, size: float) -> float:
        error = energy - 2 * np.einsum("ij,ij", pulls, lasso.atoms) + lasso.codebook.squared_length(usage)
        return max(float(error), 0) / 2 + self.alpha * size

    def transform(self, X: Data) -> Array:
        """The code of each row."""
        X = predict_input(self, X)
        return self._split(self._encoder.encode(X))


class DictionaryLearning(_Learning):
    __doc__ = f"""Learns atoms of which each row is a sparse combination, from all rows at once.

    Minimises ``|X - code @ components_|^2 / 2 + alpha |code|_1`` over atoms of norm at most 1.

    Parameters
    ----------
    {_PARAMETERS}
    max_iter : int, default=1000
        The most passes over the rows.
    tol : float, default=1e-8
        Stops when an iteration lowers the objective by less than this share of it.
    code_init : array-like of shape (n_samples, n_components), default=None
        Where "cd" starts.
    callback : callable, default=None
        Called every fifth iteration with a dict of "ii", "dictionary", "code" and "current_cost".

    Attributes
    ----------
    {_ATTRIBUTES}
    error_ : list of float
        The objective after each iteration.
    n_iter_ : int
    """

    code_init: Any

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        max_iter: int = 1000,
        tol: float = 1e-8,
        fit_algorithm: str = "lars",
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        n_jobs: int | None = None,
        code_init: Data = None,
        dict_init: Data = None,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        verbose: bool | int = False,
        split_sign: bool = False,
        random_state: Any = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        transform_max_iter: int = 1000,
    ) -> None:
        self._store(locals())

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Learns the atoms."""
        self._learn(X)
        return self

    def _learn(self, X: Data) -> Array:
        """Fits, and returns the lasso codes of the last iteration."""
        X, rng = check_scale(fit_input(self, X), "X"), check_random_state(self.random_state)
        lasso = self._lasso(self._first_atoms(X, rng))
        codes = self._first_codes((len(X), len(lasso.atoms)))
        errors: list[float] = []
        n_unfinished = 0
        progress = self._progress(self.max_iter, "iterations")
        for iteration in progress.count(self.max_iter):
            n_unfinished = lasso.fill(X, codes, warm=True)
            usage, pulls, energy, size = summarise(X, codes)
            atoms, unused = self._improved(lasso.atoms, usage, pulls, X, rng)
            codes[:, unused] = 0
            lasso = self._lasso(atoms)
            errors.append(self._cost(lasso, usage, pulls, energy, size))
            stopped = progress.step(partial(_as_attributes, atoms, X.dtype), cost=errors[-1])
            if stopped or (iteration and errors[-2] - errors[-1] <= self.tol * errors[-1]):
                break
            if self.callback and iteration % 5 == 0:
                state = {"dictionary": atoms.copy(), "code": codes.copy(), "current_cost": errors[-1]}
                self.callback({"ii": iteration} | state)
        else:
            self._warn_of_max_iter(stacklevel=5)
        warn_if_unfinished(n_unfinished)
        self.components_, self.error_, self.n_iter_ = lasso.atoms.astype(X.dtype), errors, len(errors)
        return codes

    def _first_codes(self, shape: tuple[int, int]) -> Array:
        require_memory(8 * shape[0] * shape[1], f"The codes of {shape[0]:,} rows")
        if self.code_init is None:
            return np.zeros(shape)
        codes = check_codes(self.code_init, shape, "code_init")
        return np.maximum(codes, 0) if self.positive_code else codes


class _Plateau:
    """Counts the steps since a running mean of the batches' costs last reached a new low."""

    def __init__(self) -> None:
        self.mean: float | None = None
        self.lowest, self.length = math.inf, 0

    def add(self, cost: float, share: float) -> None:
        self.mean = cost if self.mean is None else self.mean + share * (cost - self.mean)
        self.length = 0 if self.mean < self.lowest else self.length + 1
        self.lowest = min(self.lowest, self.mean)


class MiniBatchDictionaryLearning(_Learning):
    __doc__ = f"""Learns atoms of which each row is a sparse combination, from a batch of rows at a time.

    It has the objective of :class:`DictionaryLearning`, and keeps only fading sums over past batches.

    Parameters
    ----------
    {_PARAMETERS}
    max_iter : int, default=1000
        Passes over the rows.
    batch_size : int, default=256
        The rows in one step.
    shuffle : bool, default=True
        Whether `fit` takes the rows in a random order.
    tol : float, default=1e-3
        Stops when a step moves the dictionary by a norm of at most ``tol * n_components``. 0 turns it off.
    max_no_improvement : int or None, default=10
        Stops after this many steps without a new low in the smoothed cost.
    callback : callable, default=None
        Called after each step with a dict of "i", "dictionary" and "batch_cost".

    Attributes
    ----------
    {_ATTRIBUTES}
    n_steps_ : int
        Batches seen.
    n_iter_ : int
        Passes begun.
    """

    batch_size: int
    shuffle: bool
    max_no_improvement: int | None

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 1,
        max_iter: int = 1000,
        fit_algorithm: str = "lars",
        n_jobs: int | None = None,
        batch_size: int = 256,
        shuffle: bool = True,
        dict_init: Data = None,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        verbose: bool | int = False,
        split_sign: bool = False,
        random_state: Any = None,
        positive_code: bool = False,
        positive_dict: bool = False,
        transform_max_iter: int = 1000,
        callback: Callable[[dict[str, Any]], Any] | None = None,
        tol: float = 1e-3,
        max_no_improvement: int | None = 10,
    ) -> None:
        self._store(locals())

    def _begin(self, X: Array) -> Array:
        self._rng = check_random_state(self.random_state)
        atoms = self._first_atoms(X, self._rng)
        self._usage, self._pulls, self.n_steps_ = np.zeros((len(atoms),) * 2), np.zeros(atoms.shape), 0
        return atoms

    def _step(self, atoms: Array, batch: Array) -> tuple[Array, float, int]:
        """The new atoms, the batch's mean cost under the old ones, and the number of unfinished codes."""
        n, step, lasso = len(batch), self.n_steps_, self._lasso(atoms)
        codes = np.empty((n, len(atoms)))
        n_unfinished = lasso.fill(batch, codes)
        usage, pulls, energy, size = summarise(batch, codes)
        cost = self._cost(lasso, usage, pulls, energy, size) / n
        # Early batches, coded with poor atoms, fade (Mairal et al. 2010).
        seen = (step + 1) * n if step < n - 1 else n * n + step + 1 - n
        for sums, past in ((usage, self._usage), (pulls, self._pulls)):
            sums /= n
            sums += (1 - n / (seen + 1)) * past
        self._usage, self._pulls, self.n_steps_ = usage, pulls, step + 1
        return self._improved(atoms, usage, pulls, batch, self._rng)[0], cost, n_unfinished

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Learns the atoms."""
        X = check_scale(fit_input(self, X), "X")
        atoms = self._begin(X)
        order = self._rng.permutation(len(X)) if self.shuffle else np.arange(len(X))
        batches = np.split(order, range(self.batch_size, len(X), self.batch_size))
        plateau, n_unfinished = _Plateau(), 0
        patience = math.inf if self.max_no_improvement is None else self.max_no_improvement
        progress = self._progress(self.max_iter * len(batches), "steps")
        for step in progress.count(self.max_iter * len(batches)):
            batch, before = X[batches[step % len(batches)]], atoms
            atoms, cost, n_unfinished = self._step(atoms, batch)
            if progress.step(partial(_as_attributes, atoms, X.dtype), batch_cost=cost):
                break
            if step + 1 > min(WARM_UP_STEPS, len(X) / len(batch)):
                plateau.add(cost, len(batch) / (len(X) + 1))
                moved = math.sqrt(np.square(atoms - before).sum()) / len(atoms)
                if (self.tol > 0 and moved <= self.tol) or plateau.length >= patience:
                    break
            if self.callback:
                self.callback({"i": step, "dictionary": atoms.copy(), "batch_cost": cost})
        else:
            if self.tol > 0 or patience < math.inf:
                self._warn_of_max_iter(stacklevel=4)
        warn_if_unfinished(n_unfinished)
        self.components_, self.n_iter_ = atoms.astype(X.dtype), math.ceil(self.n_steps_ / len(batches))
        return self

    @fitting
    def partial_fit(self, X: Data, y: Data = None) -> Self:
        """Takes one step, with all of X as the batch."""
        if hasattr(self, "_usage"):
            X, atoms = check_scale(predict_input(self, X), "X"), self._atoms()
            if (self._usage.shape, self._pulls.shape) != ((len(atoms),) * 2, atoms.shape):
                raise ValueError("components_ no longer has the shape that it was learnt with. Call fit.")
        else:
            X = check_scale(fit_input(self, X), "X")
            atoms = self._begin(X)
        require_memory(8 * len(X) * len(atoms), f"The codes of {len(X):,} rows")
        atoms, _, n_unfinished = self._step(atoms, X)
        warn_if_unfinished(n_unfinished)
        self.components_ = atoms.astype(X.dtype)
        return self


def dict_learning(
    X: Data,
    n_components: int,
    *,
    alpha: float,
    max_iter: int = 100,
    method: str = "lars",
    method_max_iter: int = 1000,
    return_n_iter: bool = False,
    **options: Any,
) -> tuple[Any, ...]:
    """The codes, the atoms and the errors of a :class:`DictionaryLearning` fit, and its iterations if asked.

    `method` is its `fit_algorithm`, and `method_max_iter` its `transform_max_iter`. `options` go to it too.
    """
    options |= {"fit_algorithm": method, "transform_max_iter": method_max_iter}
    model = DictionaryLearning(n_components, alpha=alpha, max_iter=max_iter, **options)
    codes = fitting(DictionaryLearning._learn)(model, X).astype(model.components_.dtype, copy=False)
    return (codes, model.components_, model.error_, model.n_iter_)[: 3 + bool(return_n_iter)]


def dict_learning_online(
    X: Data,
    n_components: int | None = 2,
    *,
    max_iter: int = 100,
    method: str = "lars",
    method_max_iter: int = 1000,
    return_code: bool = True,
    **options: Any,
) -> tuple[Array, Array] | Array:
    """The lasso codes and the atoms of a :class:`MiniBatchDictionaryLearning` fit, or the atoms alone.

    The arguments are named as for :func:`dict_learning`.
    """
    options |= {"fit_algorithm": method, "transform_max_iter": method_max_iter}
    model = MiniBatchDictionaryLearning(
        n_components, max_iter=max_iter, transform_algorithm=f"lasso_{method}", **options
    )
    model.set_output(transform="default").fit(X)
    return (model.transform(X), model.components_) if return_code else model.components_
