"""Rows, as the solver sees them. Each result is a sum over the rows, so those of several shards add up."""

from functools import cached_property

import numpy as np
from scipy.sparse import issparse

from fastml._loss import ClassLoss, Loss, Totals
from fastml._native import glm, lasso
from fastml._runtime.blocks import slices
from fastml._runtime.counters import count
from fastml._runtime.inputs import check_matrix, copy_rows
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix

NEARLY_ZERO = 1e-300  # stands in for a count of 0, which has no logarithm
BLOCK_VALUES = 1 << 17
COUNTED_VALUES = 1 << 14  # from which the columns' lengths are estimated


class Shard:
    """A checked matrix, its targets as floats, and positive weights or None.

    Curvatures are those at the coefficients of the last call of `gradient`. A `private` X is a dense copy that
    nobody else reads.
    """

    def __init__(
        self, X: Matrix, y: Array, weights: Array | None, loss: Loss, intercept: bool, private: bool = False
    ) -> None:
        self.private = private
        self.X, self.y, self.weights, self.loss, self.intercept = X, y, weights, loss, intercept
        self.n_rows, self.n_features = X.shape
        self.n_outputs, self.sparse = loss.n_outputs, issparse(X)
        self.n_values: int = X.size
        self.weight = float(self.n_rows if weights is None else weights.sum())
        require_memory(8 * self.n_outputs * (4 * self.n_rows + 40 * self.n_features), "The solver's arrays")
        self._derivatives = np.empty((2, self.n_outputs, self.n_rows))
        self.importance: Array | None = None  # per row. The first sample takes a pass to find it
        self.sampling_plan: Array | None = None  # for `sample_rows`, if this is one shard of several
        self._passes = glm.Passes(X, intercept, self.n_outputs, thread_count())
        self._passes.set_loss(loss.formula, y, weights, self._derivatives)

    @cached_property
    def _plain_passes(self) -> glm.Passes:
        return self._passes if self.n_outputs == 1 else glm.Passes(self.X, self.intercept, 1, thread_count())

    def every(self, step: int, first: int = 0) -> "Shard":
        """One row in `step`."""
        rows = slice(first, None, step)
        X = self.X[rows] if self.sparse else copy_rows(self.X[rows])
        weights = None if self.weights is None else self.weights[rows].copy()
        return Shard(X, self.y[rows].copy(), weights, self.loss, self.intercept)

    def typical_row(self) -> Array:
        """The heaviest row, with 0 for a column that is not stored in every row."""
        i = 0 if self.weights is None else int(self.weights.argmax())
        if not self.sparse:
            return self.X[i].astype(np.float64)
        full = np.bincount(self.X.indices, minlength=self.n_features) == self.n_rows
        return np.where(full, self.X[i : i + 1].toarray()[0], np.float64(0))

    def _moves_exactly(self, origin: Array) -> bool:
        """Whether float32 rows can stay so: two floats within a factor of 2 have an exact difference."""
        if self.X.dtype != np.float32 or (origin.astype(np.float32) != origin).any():
            return False
        far = np.flatnonzero(origin)
        for rows in slices(self.n_rows, len(far) or 1, BLOCK_VALUES):
            ratios = self.X[rows, far] / origin[far]
            if not ((ratios > 0.5) & (ratios < 2)).all():
                return False
        return True

    def moved(self, origin: Array) -> "Shard":
        """The rows less `origin`, which is 0 wherever `typical_row` is. A private X may be overwritten."""
        if self.sparse:
            X = type(self.X)(
                (self.X.data - origin[self.X.indices], self.X.indices, self.X.indptr), self.X.shape
            )
        else:
            dtype = self.X.dtype if self._moves_exactly(origin) else np.dtype(np.float64)
            X = self.X if self.private and dtype == self.X.dtype else copy_rows(self.X, dtype)
            X -= origin.astype(dtype)
        return Shard(X, self.y, self.weights, self.loss, self.intercept)

    @cached_property
    def _distinct_targets(self) -> tuple[Array, Array | None]:
        if not isinstance(self.loss, ClassLoss):
            return self.y, self.weights
        totals = np.bincount(self.y.astype(np.intp), self.weights, max(self.n_outputs, 2))
        return np.arange(float(len(totals))), totals.astype(np.float64)

    def target_sums(self) -> Array:
        """The weight of each class, or the weighted sum of y."""
        y, weights = self._distinct_targets
        if weights is not None and isinstance(self.loss, ClassLoss):
            return weights
        return (y if weights is None else y * weights).sum()

    def constant_model(self, intercepts: Array) -> Totals:
        y, weights = self._distinct_targets
        return self.loss.evaluate(y, intercepts[:, np.newaxis].repeat(len(y), axis=1), weights)

    @cached_property
    def least_loss(self) -> float:
        """That of predicting every target exactly."""
        if isinstance(self.loss, ClassLoss):
            return 0.0
        return self.loss.evaluate(self.y, self.loss.link(np.maximum(self.y, NEARLY_ZERO)), self.weights).loss

    def moments(self) -> Array:
        """[order, feature]: the weighted sums of x and of x^2. It refuses an X that is not finite."""
        count("glm_values", self.n_values)
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        sums = self._plain_passes.moments(weights)[:, 0, :-1]
        if not np.isfinite(sums).all():
            check_matrix(self.X, sparse="csr")
            raise ValueError("X has values whose squares overflow. Scale the features.")
        return sums

    def gradient(self, theta: Array) -> tuple[float, Array]:
        """The loss and its gradient."""
        count("glm_values", self.n_values)
        return self._passes.gradient(theta)

    def curved_moments(self) -> Array:
        """[order, output, feature + 1]: `moments`, weighted by curvature. The last sum of x is that of 1."""
        count("glm_values", self.n_values)
        return self._passes.moments(self._derivatives[1])

    @cached_property
    def column_lengths(self) -> Array:
        """About how many values each column of a sparse X stores."""
        counted = self.X.indices[:COUNTED_VALUES]
        return np.bincount(counted, minlength=self.n_features) * (self.n_values / max(len(counted), 1))

    @cached_property
    def _by_columns(self) -> tuple[Array, Array, Array]:
        require_memory(40 * self.n_values, "A copy of X by columns")
        X = self.X.tocsc()
        return np.asarray(X.data, np.float64), np.asarray(X.indices, np.int32), np.asarray(X.indptr, np.int64)

    def improve(self, features: Array, start: Array, l1: float, l2: float, goal: float, hard: bool) -> Array:
        """Newton steps on some columns of a sparse X, from their coefficients and the intercept of one output.

        Unlike the other results, this is no sum over the rows.
        """
        w, problem = start.copy(), (self.loss.formula, self.y, self.weights, self.intercept, l1, l2)
        n_steps, work = lasso.newton_steps(self._by_columns, features, *problem, goal, hard, w)
        count("glm_column_steps", n_steps)
        count("glm_column_work", work)
        return w

    def _sampled(self, curvatures: Array, share: float, centre: Array, spread: Array) -> Array:
        """Curvatures of which about `share` are not 0.

        A row's chance grows with its standardised length, so that a rare feature keeps its few rows.
        """
        if share >= 1:
            return curvatures
        curvatures = curvatures.copy()
        glm.sample_rows(
            curvatures, self._importance_of(centre, spread), share * self.n_rows, self.sampling_plan
        )
        return curvatures

    @property
    def has_sampled(self) -> bool:
        return self.importance is not None

    def _importance_of(self, centre: Array, spread: Array) -> Array:
        if self.importance is None:
            precision = spread**-2
            self.importance = np.full(self.n_rows, 1 + (centre**2 * precision).sum())
            self._plain_passes.add_quadratic(-2 * centre * precision, precision, self.importance)
            count("glm_values", self.n_values)
        return self.importance

    def sampling_masses(self, joint: bool, centre: Array, spread: Array) -> Array:
        """[line, row]: what the chances are proportional to, in `blocks` or, if `joint`, in `hessian`."""
        curvatures = self._derivatives[1].sum(axis=0, keepdims=True) if joint else self._derivatives[1]
        return curvatures * self._importance_of(centre, spread)

    def _grams(self, chosen: Array, weights: Array, factors: Array | None = None) -> Array:
        outputs, columns = chosen.nonzero()
        bounds = outputs.searchsorted(np.arange(self.n_outputs + 1))
        numbers = None
        if self.sparse:
            numbers = np.full(chosen.shape, -1, np.intc)
            numbers[chosen] = np.arange(len(columns))
        count("glm_hessians", 1)
        return self._passes.grams(weights, bounds, columns.copy(), numbers, factors, thread_count())

    def blocks(self, share: float, centre: Array, spread: Array) -> Array:
        """Each output's own block of the Hessian, from a share of the rows: a padded upper triangle."""
        everything = np.ones((self.n_outputs, self.n_features + 1), bool)
        return self._grams(everything, self._sampled(self._derivatives[1], share, centre, spread))

    def hessian(self, chosen: Array, share: float, centre: Array, spread: Array) -> Array:
        """Likewise one matrix over the chosen coefficients, which include the intercepts."""
        slopes, curvatures = self._derivatives
        if self.n_outputs == 1:
            return self._grams(chosen, self._sampled(curvatures, share, centre, spread))
        traces = curvatures.sum(axis=0, keepdims=True)
        boosts = self._sampled(traces, share, centre, spread) / np.where(traces > 0, traces, np.inf)
        probabilities = slopes.copy() if self.weights is None else slopes / self.weights
        probabilities[self.y.astype(np.intp), np.arange(self.n_rows)] += 1
        hessian = self._grams(
            chosen, -boosts if self.weights is None else -boosts * self.weights, probabilities
        )
        first = 0
        for block, size in zip(
            self._grams(chosen, curvatures * boosts), chosen.sum(axis=1).tolist(), strict=True
        ):
            hessian[0, first : first + size, first : first + size] = block[:size, :size]
            first += size
        return hessian
