"""Sparse codes over a given dictionary."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastml._native.coding import METHODS, Codebook
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import check_matrix, fit_input, largest_magnitude, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    ARRAY_LIKE,
    BOOLEAN,
    N_JOBS,
    NONE,
    VERBOSE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data

TOLERANCE = 1e-8  # of coordinate descent
LARGEST_VALUE = 1e75  # the solvers form squares of products

_RULES = {
    "algorithm": one_of(*METHODS),
    "n_nonzero_coefs": integer(1) | NONE,
    "alpha": real(0) | NONE,
    "max_iter": integer(0),
}
CODING_RULES = {f"transform_{name}": rule for name, rule in _RULES.items()} | {
    "split_sign": BOOLEAN,
    "positive_code": BOOLEAN,
    "n_jobs": N_JOBS,
}


def check_scale(values: Array, name: str) -> Array:
    if largest_magnitude(values) > LARGEST_VALUE:
        raise ValueError(
            f"{name} has values above {LARGEST_VALUE:g}, whose products overflow. Scale it down."
        )
    return values


def check_atoms(dictionary: Data, name: str) -> Array:
    return check_scale(np.asarray(check_matrix(dictionary, name), np.float64), name)


@dataclass
class Encoder:
    """A dictionary, checked by `check_atoms`, and a method of coding with it."""

    atoms: Array
    algorithm: str
    n_nonzero_coefs: int | None
    alpha: float | None
    max_iter: int
    positive: bool
    n_jobs: int | None

    def __post_init__(self) -> None:
        n_atoms, n_features = self.atoms.shape
        self.penalty, self.limit = 1.0 if self.alpha is None else self.alpha, self.max_iter
        if self.algorithm in ("omp", "lars"):
            if self.positive:
                raise ValueError(f"{self.algorithm!r} cannot keep codes positive. Use a lasso algorithm.")
            wanted = self.n_nonzero_coefs or min(max(n_features // 10, 1), n_atoms)
            if wanted > n_atoms and self.algorithm == "omp":
                raise ValueError(f"n_nonzero_coefs is {wanted}, but the dictionary has only {n_atoms} atoms.")
            self.penalty, self.limit = 0.0, min(wanted, n_atoms, n_features)
        with_gram = self.algorithm != "threshold"
        require_memory(8 * n_atoms * (n_features + with_gram * n_atoms), f"The products of {n_atoms:,} atoms")
        self.codebook = Codebook(self.atoms, with_gram, thread_count(self.n_jobs))

    def fill(self, X: Array, codes: Array, warm: bool = False) -> int:
        """Writes the codes of a checked X. Returns for how many rows max_iter ran out."""
        if X.shape[1] != self.atoms.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but the dictionary has {self.atoms.shape[1]}.")
        warm = warm and self.algorithm == "lasso_cd"
        n_threads = thread_count(self.n_jobs)
        work, n_unfinished = self.codebook.encode(
            X, codes, self.algorithm, self.penalty, self.limit, TOLERANCE, self.positive, warm, n_threads
        )
        count("coding work", work)
        return n_unfinished

    def encode(self, X: Array, start: Data = None) -> Array:
        """The codes of a checked X, in its precision."""
        shape = len(X), len(self.atoms)
        require_memory(8 * shape[0] * shape[1], f"The codes of {len(X):,} rows")
        codes = np.empty(shape, X.dtype) if start is None else check_codes(start, shape, "init")
        if self.positive and start is not None:
            np.maximum(codes, 0, out=codes)
        warn_if_unfinished(self.fill(check_scale(X, "X"), codes, start is not None))
        return codes.astype(X.dtype, copy=False)


def check_codes(codes: Data, shape: tuple[int, int], name: str) -> Array:
    """A float64 copy."""
    checked = np.array(check_scale(check_matrix(codes, name), name), np.float64)
    if checked.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, a row per sample and a column per atom.")
    return checked


def warn_if_unfinished(n_rows: int) -> None:
    if n_rows:
        message = (
            f"{n_rows:,} codes had not converged when the iterations ran out. Allow more, or raise alpha."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)


def sparse_encode(
    X: Data,
    dictionary: Data,
    *,
    gram: Data = None,
    cov: Data = None,
    algorithm: str = "lasso_lars",
    n_nonzero_coefs: int | None = None,
    alpha: float | None = None,
    copy_cov: bool = True,
    init: Data = None,
    max_iter: int = 1000,
    n_jobs: int | None = None,
    check_input: bool = True,
    verbose: int = 0,
    positive: bool = False,
) -> Array:
    """Codes with few non-zero entries such that ``code @ dictionary`` is close to X.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    dictionary : array-like of shape (n_components, n_features)
        An atom per row. "omp", "lars" and "threshold" suit atoms of norm 1.
    algorithm : {"lasso_lars", "lasso_cd", "omp", "lars", "threshold"}, default="lasso_lars"
        The first two minimise ``|x - code @ dictionary|^2 / 2 + alpha |code|_1``, by following the path and
        by coordinate descent. Orthogonal matching pursuit and least angle regression admit an atom per
        step. "threshold" shrinks each product of a row with an atom by `alpha`.
    n_nonzero_coefs : int, default=None
        Steps of "omp" and "lars". None means a tenth of n_features.
    alpha : float, default=None
        For the other algorithms. None means 1.
    init : array-like of shape (n_samples, n_components), default=None
        Where "lasso_cd" starts. Without it, that follows the path first.
    max_iter : int, default=1000
        Steps or sweeps of the lasso, per row.
    n_jobs : int, default=None
        Threads. None means every usable core.
    positive : bool, default=False
        Allows no negative entry. Not for "omp" or "lars".
    gram, cov, copy_cov, check_input, verbose
        Without effect: the products are computed in float64, and input is always checked and left as it is.

    Returns
    -------
    code : ndarray of shape (n_samples, n_components)
    """
    rules = _RULES | {"n_jobs": N_JOBS, "positive": BOOLEAN, "verbose": VERBOSE}
    check_parameters("sparse_encode", rules, locals())
    atoms = check_atoms(dictionary, "dictionary")
    encoder = Encoder(atoms, algorithm, n_nonzero_coefs, alpha, max_iter, positive, n_jobs)
    return encoder.encode(check_matrix(X), init if algorithm == "lasso_cd" else None)


CODING_PARAMETERS = """\
transform_algorithm : {"omp", "lars", "lasso_lars", "lasso_cd", "threshold"}, default="omp"
        How `transform` finds the codes. See `sparse_encode`.
    transform_n_nonzero_coefs : int, default=None
        The most atoms in a code, for "omp" and "lars".
    transform_alpha : float, default=None
        The l1 penalty of the lasso codes, or the threshold.
    transform_max_iter : int, default=1000
        The most steps for a lasso code.
    positive_code : bool, default=False
        Whether to allow no negative entry in a code.
    split_sign : bool, default=False
        Whether `transform` gives the positive parts of the code, and then the negative parts' sizes.
    n_jobs : int, default=None
        Threads. None means every usable core."""


class Coding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    """`transform` and its inverse, for an estimator that has a dictionary."""

    transform_algorithm: str
    transform_n_nonzero_coefs: int | None
    transform_alpha: float | None
    transform_max_iter: int
    split_sign: bool
    positive_code: bool
    n_jobs: int | None

    @abstractmethod
    def _atoms(self) -> Array:
        """The dictionary, checked."""

    @derived
    def _encoder(self) -> Encoder:
        check_parameters(type(self).__name__, CODING_RULES, self.__dict__)
        return Encoder(
            self._atoms().copy(),
            self.transform_algorithm,
            self.transform_n_nonzero_coefs,
            getattr(self, "alpha", None) if self.transform_alpha is None else self.transform_alpha,
            self.transform_max_iter,
            self.positive_code,
            self.n_jobs,
        )

    def _split(self, codes: Array) -> Array:
        return np.hstack([np.maximum(codes, 0), np.maximum(-codes, 0)]) if self.split_sign else codes

    def inverse_transform(self, X: Data) -> Array:
        """The signals that the codes in X stand for."""
        check_is_fitted(self)
        codes, atoms = check_matrix(X), self._atoms()
        expected = len(atoms) * (1 + self.split_sign)
        if codes.shape[1] != expected:
            raise ValueError(f"X has {codes.shape[1]} columns, but a code has {expected}.")
        if self.split_sign:
            codes = codes[:, : len(atoms)] - codes[:, len(atoms) :]
        return codes @ atoms.astype(codes.dtype, copy=False)

    @property
    def _n_features_out(self) -> int:
        return len(self._atoms()) * (1 + self.split_sign)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class SparseCoder(Coding):
    __doc__ = f"""Writes each row as a combination of a few atoms of a fixed dictionary.

    Parameters
    ----------
    dictionary : array-like of shape (n_components, n_features)
        An atom in each row.
    {CODING_PARAMETERS}

    Attributes
    ----------
    n_components_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present if X had string column names.
    """

    _rules: ClassVar[dict[str, Rule]] = CODING_RULES | {"dictionary": ARRAY_LIKE}
    dictionary: Any

    def __init__(
        self,
        dictionary: Data,
        *,
        transform_algorithm: str = "omp",
        transform_n_nonzero_coefs: int | None = None,
        transform_alpha: float | None = None,
        split_sign: bool = False,
        n_jobs: int | None = None,
        positive_code: bool = False,
        transform_max_iter: int = 1000,
    ) -> None:
        self._store(locals())

    def _atoms(self) -> Array:
        return check_atoms(self.dictionary, "dictionary")

    @fitting
    def fit(self, X: Data, y: Data = None) -> Self:
        """Checks X against the dictionary. `transform` works without it."""
        X = fit_input(self, X)
        self.n_components_, n_features = self._atoms().shape
        if X.shape[1] != n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the dictionary has {n_features}.")
        return self

    def transform(self, X: Data, y: Data = None) -> Array:
        """The code of each row."""
        X = predict_input(self, X) if hasattr(self, "n_features_in_") else check_matrix(X)
        if not np.array_equal(self._encoder.atoms, self.dictionary):  # the caller has written into it
            self.dictionary = self.dictionary
        return self._split(self._encoder.encode(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
