"""What all kernel machines share: the kernel parameters, the fitted attributes, and their evaluation."""

from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from fastml._runtime import formats
from fastml._runtime.estimator import Estimator, derived
from fastml._runtime.inputs import check_matrix, fit_input, predict_input
from fastml._runtime.jit import is_compiled
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import (
    BOOLEAN,
    CALLABLE,
    VERBOSE,
    Rule,
    check_parameters,
    integer,
    one_of,
    real,
)
from fastml._runtime.progress import Reporting
from fastml._runtime.types import Array, Data, Matrix
from fastml.svm import _kernels
from fastml.svm._expansion import (
    CompiledExpansion,
    Expansion,
    KernelExpansion,
    LinearExpansion,
    PrecomputedExpansion,
    evaluator,
)
from fastml.svm._given import KernelMatrix, kernel_values, n_items
from fastml.svm._kernels import Gram, Kernel
from fastml.svm._layout import Layout
from fastml.svm._training import Formulation, Result, Task, warn_of_trouble

SINGLE_PRECISION_ROWS = 256  # fewer rows train in double precision throughout
PENALTY = real(0, ends="(]")
NU = real(0, 1, "(]")


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix, np.float64)


def as_csr(matrix: Any) -> Matrix:
    return formats.public_csr(matrix, dtype=np.float64)


class KernelMachine(Reporting, Estimator):
    """The base of the estimators that the SMO solver trains."""

    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": one_of("linear", "poly", "rbf", "sigmoid", "precomputed") | CALLABLE,
        "degree": integer(0),
        "gamma": one_of("scale", "auto") | real(0),
        "coef0": real(),
        "tol": real(0, ends="()"),
        "shrinking": BOOLEAN,
        "cache_size": real(0, ends="()"),
        "verbose": VERBOSE,
        "max_iter": integer(-1),
        "warm_start": BOOLEAN,
    }
    _formulation: ClassVar[Formulation]
    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    max_iter: int
    warm_start: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed" and not is_compiled(self.kernel)
        return tags

    # ---- Fitting

    @property
    def _takes_matrices(self) -> bool:
        """Whether the kernel is a plain function of two collections of rows."""
        return callable(self.kernel) and not is_compiled(self.kernel)

    def _input_options(self, X: Data) -> dict[str, Any]:
        given = self.kernel == "precomputed"
        if given and issparse(X):
            raise TypeError("A precomputed kernel must be a dense array.")
        compiled = callable(self.kernel)
        return {"sparse": False if given or compiled else "csr", "narrow": not compiled}

    def _training_input(self, X: Data) -> Matrix:
        """The checked rows, or else their kernel matrix."""
        if self._takes_matrices:
            self.__dict__.pop("n_features_in_", None)
            self.__dict__.pop("feature_names_in_", None)
            self._training_rows = X.copy() if hasattr(X, "copy") else X
            self.shape_fit_ = getattr(X, "shape", (n_items(X),))
            return self._call_kernel(X)
        self.__dict__.pop("_training_rows", None)
        X = fit_input(self, X, **self._input_options(X))
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be square in fit; X has shape {X.shape}.")
        self.shape_fit_ = X.shape
        return X

    def _call_kernel(self, X: Data) -> Matrix:
        """The kernel between X and the training rows: an array, if that fits in the cache."""
        n_bytes = 8 * n_items(X) * self.shape_fit_[0]
        if n_bytes > self.cache_size * 2**20:
            return KernelMatrix(self.kernel, X, self._training_rows)
        require_memory(n_bytes, "The kernel matrix", "Try a smaller cache_size.")
        return kernel_values(self.kernel, X, self._training_rows)

    def _layout(self, X: Matrix, ids: Array) -> Layout:
        """The origin may move if the kernel ignores it, or if it is linear and the coefficients sum to 0."""
        balanced = self._formulation != Formulation.ONE_CLASS
        return Layout(X, ids, centred=self.kernel == "rbf" or (self.kernel == "linear" and balanced))

    @property
    def _gamma_choice(self) -> float | str:
        return self.gamma

    def _resolve_gamma(self, gamma: float | str, layout: Layout, weights: Array) -> float:
        if gamma == "scale" and self.kernel != "linear":
            with np.errstate(all="ignore"):
                variance = layout.variance(weights / weights.max())
                lost = not variance > np.square(1e-14 * layout.origin)
            if lost and (rows := layout.X[layout.ids]).min() == rows.max():
                return 1.0
            gamma = 1 / (layout.n_features * variance) if variance else np.inf
            if not 0 < gamma < np.inf:
                raise ValueError("The variance of X is not finite, or too small for gamma='scale'. Scale X.")
        return 1 / layout.n_features if isinstance(gamma, str) else float(gamma)

    def _gram(self, X: Matrix, ids: Array, sample_weights: Array) -> Gram:
        """The kernel matrix of X, of which the rows `ids` take part, with those weights."""
        self._gamma = 0.0
        if is_compiled(self.kernel):
            diagonal = np.array([self.kernel(row, row) for row in X[ids[:: 1 + len(ids) // 100]]], float)
            bound = np.full(len(X), np.abs(diagonal).max())
            return _kernels.given_gram(
                _kernels.compiled_kernel(self.kernel, X, X), bound, _kernels.CALLBACK_COST
            )
        if isinstance(X, KernelMatrix):
            requested = _kernels.requested_kernel(X.block, *X.shape)
            return _kernels.given_gram(requested, X.diagonal(), _kernels.CALLBACK_COST)
        if self.kernel == "precomputed" or self._takes_matrices:
            return _kernels.given_gram(_kernels.lookup_kernel(X), X.diagonal(), _kernels.LOOKUP_COST)
        layout = self._layout(X, ids)
        self._gamma = self._resolve_gamma(self._gamma_choice, layout, sample_weights)
        return self._kernel(layout).gram(allow_single=len(ids) >= SINGLE_PRECISION_ROWS)

    def _kernel(self, layout: Layout) -> Kernel:
        return Kernel(self.kernel, float(self._gamma), float(self.coef0), int(self.degree), layout)

    def _task(self, ids: Array, weights: Array, sides: Any, **terms: Any) -> Task:
        cache_bytes = int(min(self.cache_size * 2**20, 2**60))
        sides = np.ascontiguousarray(sides, np.intp)
        settings = float(self.tol), int(self.max_iter), bool(self.shrinking), cache_bytes
        if len(sides) == 1:
            progress = self._progress(None, "rounds")
        else:
            progress = self._progress(len(sides) * self._n_trainings, "machines")
        return Task(self._formulation, ids, weights, sides, *settings, progress=progress, **terms)

    @property
    def _n_trainings(self) -> int:
        """How often a fit trains each machine, at most."""
        return 1

    def _previous_coefficients(self, n_slots: int, ids: Array, n_rows: int) -> Array | None:
        """With `warm_start`, the last fit's [slot, row] for the rows `ids`, feasible or not."""
        if not (self.warm_start and hasattr(self, "dual_coef_")):
            return None
        coefficients, support = dense(self.dual_coef_), np.asarray(self.support_)
        if coefficients.shape != (n_slots, len(support)) or not np.isfinite(coefficients).all():
            return None
        start = np.zeros((n_slots, n_rows))
        start[:, support[support < n_rows]] = coefficients[:, support < n_rows]
        return start[:, ids]

    def _set_model(self, X: Matrix, gram: Gram, ids: Array, coefficients: Array, intercepts: Array) -> None:
        """Sets the model from [slot, row] coefficients, once `n_support_` is set."""
        used = np.flatnonzero(coefficients.any(axis=0))
        self.support_ = ids[used].astype(np.int32 if X.shape[0] < 2**31 else np.int64)
        self.dual_coef_: Any = coefficients[:, used] + 0.0  # turns -0 into 0
        self.intercept_ = intercepts + 0.0
        self.support_vectors_: Any = np.empty((0, 0))
        if issparse(X):
            self.support_vectors_, self.dual_coef_ = as_csr(X[self.support_]), as_csr(self.dual_coef_)
        elif not (self.kernel == "precomputed" or self._takes_matrices):
            self.support_vectors_ = X[self.support_].astype(np.float64, copy=False)
        if self.kernel == "linear" and gram.layout is not None:  # undo the solver's shift of the origin
            columns, centre = gram.layout.centre_indices[:-1], gram.layout.centre_values[:-1]
            self.intercept_ -= (dense(self._linear_weights()[:, columns]) * centre).sum(axis=1)

    def _report(self, task: Task, result: Result) -> None:
        reports = result.reports[-1, 0]
        self.n_iter_: Any = reports["steps"].astype(np.int64)
        self.kkt_violation_: Any = reports["violation"].copy()
        self.duality_gap_: Any = reports["gap"].copy()
        self.fit_status_ = int(warn_of_trouble(task, result))

    # ---- Evaluating

    def _outputs(self, n_vectors: int) -> Array:
        """[slot, support vector]: the output to which each coefficient adds."""
        return np.zeros((1, n_vectors), np.intp)

    def _terms(self) -> tuple[Array, Array]:
        """The coefficients and their outputs, checked against the other attributes."""
        coefficients = dense(self.dual_coef_)
        outputs = self._outputs(len(self.support_))
        if coefficients.shape != outputs.shape or np.shape(self.intercept_) != (self._n_outputs,):
            raise self._altered()
        return coefficients, outputs

    @property
    def _n_outputs(self) -> int:
        return 1

    def _altered(self) -> ValueError:
        return ValueError(
            f"The fitted attributes of this {type(self).__name__} were altered, and their shapes disagree."
        )

    def _vectors(self) -> Matrix:
        if self.support_vectors_.shape != (len(self.support_), self.n_features_in_):
            raise self._altered()
        return check_matrix(self.support_vectors_, "support_vectors_", sparse="csr")

    def _linear_weights(self) -> Any:
        """[output, feature]. Where the coefficients sum to 0, centring keeps a far origin out of the sums."""
        coefficients, outputs = self._terms()
        if not coefficients.size:
            return np.zeros((self._n_outputs, self.n_features_in_))
        vectors, terms = self._vectors(), coefficients.nonzero()
        shape = self._n_outputs, vectors.shape[0]
        mixer = scipy.sparse.csr_array((coefficients[terms], (outputs[terms], terms[1])), shape)
        return mixer @ self._layout(vectors, np.arange(shape[1])).centred()

    @property
    def coef_(self) -> Any:
        """With the linear kernel, the weights of the features: a read-only row per machine."""
        if self.kernel != "linear":
            raise AttributeError("Only kernel='linear' has a coef_.")
        check_is_fitted(self)
        weights = self._linear_weights()
        weights = as_csr(weights) if issparse(self.support_vectors_) else dense(weights)
        values: Any = weights.data if issparse(weights) else weights
        values.flags.writeable = False
        return weights

    @property
    def _sign(self) -> float:
        """The factor from the fitted attributes to the outputs of `_expansion`."""
        return 1.0

    @derived
    def _expansion(self) -> Expansion:
        check_parameters(type(self).__name__, KernelMachine._rules, self.__dict__)
        coefficients, outputs = self._terms()
        coefficients, intercepts = self._sign * coefficients, self._sign * dense(self.intercept_)
        if self.kernel == "precomputed" or self._takes_matrices:
            ids = np.array(self.support_, np.intp).reshape(coefficients.shape[1])
            return PrecomputedExpansion(
                evaluator(ids, coefficients, outputs, intercepts), len(intercepts), ids
            )
        if self.kernel == "linear" or not coefficients.size:
            return LinearExpansion(self._sign * dense(self._linear_weights()), intercepts)
        vectors = self._vectors()
        ids = np.arange(vectors.shape[0])
        terms = evaluator(ids, coefficients, outputs, intercepts)
        if callable(self.kernel):
            return CompiledExpansion(terms, len(intercepts), self.kernel, dense(vectors))
        kernel = self._kernel(self._layout(vectors, ids))
        return KernelExpansion(terms, len(intercepts), kernel, coefficients, outputs, float(self.tol))

    def _queries(self, X: Data) -> Matrix:
        if self._takes_matrices:
            check_is_fitted(self)
            return self._call_kernel(X)
        return predict_input(self, X, **self._input_options(X))
