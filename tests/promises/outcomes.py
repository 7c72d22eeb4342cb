"""The two ways in which a call may end: with a well-formed answer, or with a refusal that changes nothing."""

import dis
import pickle
from pathlib import Path

import numpy as np
import sklearn
from promises.catalog import answers, takes_queries
from promises.exceptions import LABELS_BEYOND_CLASSES
from sklearn.base import is_classifier
from sklearn.utils import get_tags

import fastml

EXPLAINERS = [Path(package.__file__).parent for package in (fastml, sklearn)]
LOGARITHMS = ("score_samples", "decision_function")  # infinite where a density or a prior is 0


def assert_deliberate(error):
    """An error that escapes from NumPy or SciPy, or from a slip in the code, explains nothing to the caller."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    if code.co_filename.endswith(".pyx"):
        return
    is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    if not (is_raised and any(map(Path(code.co_filename).is_relative_to, EXPLAINERS))):
        raise AssertionError(f"an accident, not a refusal: {error!r}") from error


def fits(model, *arguments, method="fit", **keywords):
    """Whether the model takes the data. If it does not, it has said why, and is as it was."""
    before = pickle.dumps(model)
    try:
        getattr(model, method)(*arguments, **keywords)
    except (ValueError, TypeError, MemoryError) as error:
        assert_deliberate(error)
        assert pickle.dumps(model) == before, "a refused fit changed the model"
        return False
    return True


def sound_answers(model, queries, may_overflow=False):
    """The model's answers, once they are seen to be well formed, or None if it refuses the queries."""
    try:
        found = answers(model, queries)
    except (ValueError, TypeError, MemoryError) as error:
        assert_deliberate(error)
        return None
    may_overflow = may_overflow or _is_unbounded(model)
    for name, value in found.items():
        assert not takes_queries(model) or len(value) == np.shape(queries)[0], f"{name} has other rows"
        if value.dtype.kind == "f" and not _may_be_missing(model):
            assert not np.isnan(value).any(), f"{name} holds NaN"
            assert may_overflow or name in LOGARITHMS or np.isfinite(value).all(), f"{name} holds infinity"
    if "predict_proba" in found:
        assert found["predict_proba"].min() >= 0, "a probability is negative"
        assert abs(found["predict_proba"].sum(axis=1) - 1).max() < 1e-5, "probabilities do not sum to 1"
    if is_classifier(model) and not any(getattr(model, p, None) is not None for p in LABELS_BEYOND_CLASSES):
        assert np.isin(found["predict"], model.classes_).all(), "a label is not among classes_"
    if "kneighbors" in found:
        assert (found["distances"][:, 1:] >= found["distances"][:, :-1]).all(), "neighbours are out of order"
        assert (np.diff(np.sort(found["kneighbors"])) > 0).all(), "a neighbour is listed twice"
        assert found["kneighbors"].min() >= 0, "a neighbour is no row"
    return found


def _is_unbounded(model):
    """An exponential overflows on ordinary numbers, and SciPy puts negative "probabilities" infinitely far."""
    return get_tags(model).target_tags.positive_only or getattr(model, "metric", None) == "jensenshannon"


def _may_be_missing(model):
    """The mean of no neighbours is NaN, with a warning, as in scikit-learn."""
    return type(model).__name__ == "RadiusNeighborsRegressor"
