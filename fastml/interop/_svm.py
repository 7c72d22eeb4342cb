"""Support vector machines. Both libraries lay out the public attributes as LIBSVM does."""

import warnings
from copy import copy, deepcopy
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn.base import is_classifier

from fastml._runtime.jit import is_compiled
from fastml._runtime.types import Array, Matrix
from fastml.interop._family import STANDARDISE, Family, agree, probe_rows, refusal
from fastml.svm._machine import dense

_TRAINING_ROWS = "_BaseLibSVM__Xfit"  # where scikit-learn keeps them for a kernel function
_SEARCH_RESULTS = ("Cs_", "C_", "gammas_", "gamma_", "scores_", "best_score_")


def _with_int32_indices(matrix: Matrix) -> Matrix:
    parts = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return csr_matrix(parts, matrix.shape).sorted_indices()


def _with_stored_zeros(values: Array) -> Matrix:
    """LIBSVM reads a sparse model's coefficients straight from `data`."""
    matrix = csr_matrix(np.ones(values.shape))
    matrix.data[:] = values.ravel()
    return matrix


def _export_kernel_machine(model: Any, target: Any) -> None:
    if is_compiled(model.kernel):
        raise refusal(model, "its kernel functions take two matrices, and an @njit kernel takes two rows.")
    _ = model._expansion  # checks the shapes, which LIBSVM takes on trust
    if callable(model.kernel):
        setattr(target, _TRAINING_ROWS, deepcopy(model._training_rows))
    if type(model).__name__ == "SVCCV":
        target.C, target.gamma = model.C_, model.gamma_
    target._gamma, target._sparse = float(model._gamma), issparse(model.support_vectors_)
    target.support_ = np.array(model.support_, np.int32)
    target._n_support = np.tile(model.n_support_, 1 if is_classifier(model) else 2).astype(np.int32)
    target._num_iter = np.array(model.n_iter_, ndmin=1)
    target._intercept_ = model._sign * dense(model.intercept_)
    coefficients = np.ascontiguousarray(model._sign * dense(model.dual_coef_))
    if target._sparse:
        target.support_vectors_ = _with_int32_indices(model.support_vectors_)
        target._dual_coef_ = _with_stored_zeros(coefficients)
    else:
        target.support_vectors_ = np.array(model.support_vectors_, np.float64, order="C")
        target._dual_coef_ = coefficients
    target.dual_coef_ = model._sign * target._dual_coef_
    _export_sigmoids(model, target)
    _check_decisions(model, target)


def _export_sigmoids(model: Any, target: Any) -> None:
    target._probA, target._probB = (
        np.array(getattr(model, name, ()), float) for name in ("probA_", "probB_")
    )
    target._effective_probability = bool(len(target._probA))
    if is_classifier(model) and not model._has_probabilities():
        target.probability = type(target)().probability  # any other value warns in fit
    elif is_classifier(model) and model._predicts_most_probable():
        warnings.warn(
            "scikit-learn's predict counts votes even with probability=True, so near a boundary it can differ "
            "from this model's, which gives the most probable class. Take the argmax of predict_proba for that.",
            stacklevel=6,
        )


def _check_decisions(model: Any, target: Any) -> None:
    """fastml centres the rows of a linear kernel. LIBSVM does not, and far from the origin its sums cancel."""
    if model.kernel != "linear" or not len(model.support_):
        return
    rows = target.support_vectors_[probe_rows(len(model.support_))]
    unnamed = copy(target)
    vars(unnamed).pop("feature_names_in_", None)
    got = unnamed._decision_function(rows).reshape(rows.shape[0], -1)
    if not agree(got, model._sign * model._expansion.values(rows), least_size=model.tol):
        raise refusal(model, f"its linear kernel loses the digits of rows so far from 0. {STANDARDISE}")


def _import_kernel_machine(model: Any, target: Any) -> None:
    if callable(model.kernel):
        target._training_rows = deepcopy(getattr(model, _TRAINING_ROWS))
    target._gamma, target.n_support_ = float(model._gamma), model.n_support_.copy()
    if is_classifier(model):
        if len(model.n_support_) != len(model.classes_):
            raise refusal(
                model, "a class had no weight, so the machines do not match classes_. Drop its rows."
            )
        target.probA_, target.probB_ = model._probA.copy(), model._probB.copy()
        target._from_sklearn = True
    elif not len(model.support_):
        target.dual_coef_ = np.empty((1, 0))


def _nothing_more(model: Any, target: Any) -> None:
    """The public attributes are the whole model."""


KERNEL = Family(
    "svm",
    ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"),
    _export_kernel_machine,
    _import_kernel_machine,
    ("kkt_violation_", "duality_gap_", *_SEARCH_RESULTS),
)
LINEAR = Family("svm", ("LinearSVC", "LinearSVR"), _nothing_more, _nothing_more)
