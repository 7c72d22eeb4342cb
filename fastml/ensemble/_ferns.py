"""Random ferns: semi-naive Bayes over groups of random yes-or-no questions."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.utils import Tags, check_random_state

from fastml._loss import MultinomialLoss, midpoints
from fastml._native import ferns
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, N_JOBS, RANDOM_STATE, Rule, integer, one_of, real
from fastml._runtime.scores import Classifier
from fastml._runtime.targets import check_target, check_weights, encode_labels
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.ensemble._boosting import counted

MAX_DEPTH = 16  # a cell's number takes 16 bits
CHUNK_CELLS = 1 << 22  # rows times ferns, held at a time
MAX_DRAWS = 200  # tries at a question that tells two rows apart
CALIBRATION_ROWS = 2000


class RandomFernsClassifier(Classifier, Estimator):
    """Semi-naive Bayes over random ferns.

    A fern asks every row the same `depth` random questions, which sort the rows into ``2 ** depth`` cells.
    Fitting only counts the classes in each cell. A prediction adds the ferns' evidence to the log prior.

    Parameters
    ----------
    n_estimators : int, default=200
        The number of ferns.
    depth : int, default=10
        Questions per fern, from 1 to 16.
    questions : {"threshold", "pair"}, default="threshold"
        "threshold" compares a feature with the point halfway between two training rows. "pair" compares two
        features, which suits pixels and other columns that share a unit. A missing value answers no.
    alpha : float, default=0.1
        The weight of imaginary rows added to each cell, divided among the classes as the training rows are.
        If the rows' mean weight is below 1, it is multiplied by that.
    calibrate : bool, default=True
        Whether the evidence is scaled down to fit training rows that are left out one at a time. Otherwise
        the ferns count as independent, which makes the probabilities too sure and the prior too weak.
    random_state : int, RandomState or None, default=None
        Draws the questions.
    n_jobs : int or None, default=None
        Threads. None means every usable core.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    features_, other_features_, thresholds_ : ndarray of shape (n_estimators, depth)
        Each question is whether a feature exceeds the other feature or, where that is -1, the threshold.
    cell_counts_ : ndarray of shape (n_estimators, 2 ** depth, n_classes)
        The training weight of each class in each cell.
    alpha_ : float
        The weight added to each cell.
    evidence_scale_ : float
        Multiplies the sum of the ferns' evidence. It is at most 1.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_estimators": integer(1),
        "depth": integer(1, MAX_DEPTH),
        "questions": one_of("threshold", "pair"),
        "alpha": real(0, ends="()"),
        "calibrate": BOOLEAN,
        "random_state": RANDOM_STATE,
        "n_jobs": N_JOBS,
    }

    n_estimators: int
    depth: int
    questions: str
    alpha: float
    calibrate: bool
    random_state: Any
    n_jobs: int | None

    def __init__(
        self,
        n_estimators: int = 200,
        *,
        depth: int = 10,
        questions: str = "threshold",
        alpha: float = 0.1,
        calibrate: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Draw the questions, and count the classes in each cell."""
        X = fit_input(self, X, allow_nan=True, narrow=True)
        self.classes_, labels = encode_labels(check_target(self, y, len(X)))
        weights = check_weights(sample_weight, len(X))
        some = counted(weights, len(X))
        weights = np.ones(len(X)) if weights is None else weights
        shape = (int(self.n_estimators), 2 ** int(self.depth), len(self.classes_))
        require_memory(24.0 * np.prod(shape, dtype=float), "The ferns", "Lower depth or n_estimators.")
        rng = check_random_state(self.random_state)
        self._draw_questions(X, weights, rng)
        counts = np.zeros(shape)
        for rows, cells in self._cells(X):
            ferns.count_classes(cells, labels[rows], weights[rows], counts, thread_count(self.n_jobs))
        self.cell_counts_, self.evidence_scale_ = counts, 1.0
        self.alpha_ = self.alpha * min(1.0, weights.sum() / len(some))
        if self.calibrate:
            if len(some) > CALIBRATION_ROWS:
                some = some[rng.randint(len(some), size=CALIBRATION_ROWS)]
            self.evidence_scale_ = self._best_scale(X[some], labels[some], weights[some])
        return self

    def _draw_questions(self, X: Array, weights: Array, rng: np.random.RandomState) -> None:
        """Draws each question again until two rows, themselves drawn by weight, answer it differently."""
        shape = (self.n_estimators, self.depth)
        first, second, thresholds = np.zeros(shape, np.intp), np.full(shape, -1, np.intp), np.zeros(shape)
        running, pending = np.cumsum(weights), np.arange(first.size)
        for _ in range(MAX_DRAWS):
            rows = running.searchsorted(rng.random_sample((2, len(pending))) * running[-1], "right")
            first.flat[pending] = columns = rng.randint(X.shape[1], size=len(pending))
            values = X[rows, columns].astype(np.float64)
            if self.questions == "pair":
                second.flat[pending] = others = rng.randint(X.shape[1], size=len(pending))
                answers = values > X[rows, others]
            else:
                low, high = np.fmin(*values), np.fmax(*values)
                middle = midpoints(low, high)
                bars = np.where(np.isnan(values).any(axis=0), -np.inf, np.where(middle < high, middle, low))
                thresholds.flat[pending], answers = bars, values > bars
            pending = pending[answers[0] == answers[1]]
            if not len(pending):
                break
        self.features_, self.other_features_, self.thresholds_ = first, second, thresholds

    def _best_scale(self, X: Array, labels: Array, weights: Array) -> float:
        """The scale of least log loss on training rows, each taken out of the counts of its own class."""
        counts, n_ferns = self.cell_counts_, len(self.cell_counts_)
        log_prior, tables = self._evidence
        evidence, fern = np.zeros((len(X), len(log_prior))), np.arange(n_ferns)[:, np.newaxis]
        for rows, cells in self._cells(X):
            ferns.add_evidence(cells, tables, evidence[rows], thread_count(self.n_jobs))
            own, imaginary = counts[fern, cells, labels[rows]], self.alpha_ * np.exp(log_prior[labels[rows]])
            without = (np.maximum(own - weights[rows], 0) + imaginary) / (own + imaginary)
            evidence[np.arange(len(X))[rows], labels[rows]] += np.log(without).sum(axis=0)
        loss, y, by_class = MultinomialLoss(len(log_prior)), labels.astype(np.float64), evidence.T.copy()

        def left_out_loss(log_scale: float) -> float:
            return loss.evaluate(y, np.exp(log_scale) * by_class + log_prior[:, np.newaxis], weights).loss

        best = minimize_scalar(left_out_loss, bounds=(-np.log(n_ferns), 0), options={"xatol": 0.01})
        return float(np.exp(best.x))

    @derived
    def _packed_questions(self) -> tuple[Array, Array, Array, Array]:
        """The columns in use, each question's two positions among them, and its threshold."""
        pairs = np.array([self.features_, self.other_features_], np.intp)
        thresholds = np.array(self.thresholds_, np.float64, order="C")
        if not (
            pairs.ndim == 3
            and pairs.size
            and pairs.shape[1:] == thresholds.shape
            and pairs.shape[2] <= MAX_DEPTH
            and 0 <= pairs[0].min() <= pairs.max() < self.n_features_in_
        ):
            raise ValueError(
                "features_, other_features_ and thresholds_ do not describe ferns of this model."
            )
        columns = np.unique(pairs[pairs >= 0])
        first, second = np.ascontiguousarray(np.where(pairs < 0, -1, columns.searchsorted(pairs)))
        return columns, first, second, thresholds

    @derived
    def _evidence(self) -> tuple[Array, Array]:
        """The log prior, and for each cell the log of its smoothed posterior over the prior."""
        counts = np.ascontiguousarray(self.cell_counts_, np.float64)
        n_ferns, depth = self._packed_questions[1].shape
        if counts.shape != (n_ferns, 2**depth, len(self.classes_)):
            raise ValueError("cell_counts_ does not match the ferns and the classes of this model.")
        prior = counts[0].sum(axis=0) / counts[0].sum()
        ratios = counts / np.where(prior > 0, prior, 1)
        ratios += self.alpha_
        ratios /= counts.sum(axis=2, keepdims=True) + self.alpha_
        with np.errstate(divide="ignore"):
            return np.log(prior), np.log(ratios, out=ratios)

    def _cells(self, X: Array) -> Iterator[tuple[slice, Array]]:
        questions = self._packed_questions
        count("fern questions", len(X) * questions[1].size)
        for rows in slices(len(X), len(questions[1]), CHUNK_CELLS):
            raw = X[rows].view(np.uint8)
            yield rows, ferns.find_cells(raw, X.itemsize, *questions, thread_count(self.n_jobs))

    def _joint_log_proba(self, X: Data) -> Array:
        X = predict_input(self, X, allow_nan=True, narrow=True)
        log_prior, tables = self._evidence
        evidence = np.zeros((len(X), len(log_prior)))
        for rows, cells in self._cells(X):
            ferns.add_evidence(cells, tables, evidence[rows], thread_count(self.n_jobs))
        return self.evidence_scale_ * evidence + log_prior

    def apply(self, X: Data) -> Array:
        """The cell of each row in each fern, of shape (n_samples, n_estimators)."""
        X = predict_input(self, X, allow_nan=True, narrow=True)
        return np.concatenate([cells.T for _, cells in self._cells(X)], dtype=np.intp)

    def predict(self, X: Data) -> Array:
        """The likeliest class of each row."""
        best = self._joint_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Data) -> Array:
        """The classes' probabilities: (n_samples, n_classes)."""
        return softmax(self._joint_log_proba(X), axis=1)

    def predict_log_proba(self, X: Data) -> Array:
        """The logarithms of `predict_proba`, which stay finite where that rounds to 0."""
        return log_softmax(self._joint_log_proba(X), axis=1)
