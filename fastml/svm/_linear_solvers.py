"""The driver of the linear machines: chooses a method by its cost, and runs one class per thread."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from fastml._glm import Penalty, Shard, Solver
from fastml._loss import SquaredHingeLoss
from fastml._native import linear_svm, pool
from fastml._runtime.counters import count
from fastml._runtime.memory import require_memory
from fastml._runtime.progress import Progress
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Matrix
from fastml.svm._layout import Layout, matrix_parts

DIRECT_FEATURES = 2500  # the largest Hessian to factorise
WARM_UP_SHARE = 1 / 8  # of the cost of Newton's method, spent first on coordinate descent
LEAST_COST = 1e-300  # whose inverse, the l1 penalty, is still finite
MOST_EPOCHS = 300  # before Newton's method takes over


def design(X: Matrix, bias: float) -> linear_svm.Design:
    return linear_svm.Design(*matrix_parts(X), X.shape, bias)


def _cheapest_form(X: Matrix) -> Matrix:
    """X, as CSR if it is mostly zeros."""
    if scipy.sparse.issparse(X) or not (layout := Layout(X, np.arange(len(X)), centred=False)).sparse:
        return X
    return layout.centred()


@dataclass
class LinearTask:
    """What all machines of one fit share. Methods return weights [machine, feature + 1] and iterations."""

    X: Matrix
    bias: float
    tol: float
    max_iter: int
    seed: int
    start_progress: Callable[[int, str], Progress]

    def __post_init__(self) -> None:
        self.X = _cheapest_form(self.X)
        self.design = design(self.X, self.bias)
        self.squared_norms = self.design.squared_norms()
        if not self.squared_norms.max() < 1e150:
            raise ValueError("X has values too large for a linear machine. Scale the features.")

    def _weights(self, n_machines: int) -> Array:
        require_memory(8 * (n_machines + 8 * thread_count()) * self.X.shape[1], "The coefficients")
        return np.zeros((n_machines, self.X.shape[1] + 1))

    def _each(self, solve: Callable[[int, Array, int], int], n_machines: int) -> tuple[Array, Array]:
        weights, iterations = self._weights(n_machines), np.zeros(n_machines, np.intp)
        n_threads, progress = thread_count(), self.start_progress(n_machines, "machines")

        def run(machine: int) -> None:
            iterations[machine] = solve(machine, weights[machine], n_threads if n_machines == 1 else 1)
            progress.step()

        pool.run(run, n_machines, n_threads)
        count("linear_iterations", int(np.where(iterations < 0, self.max_iter, iterations).sum()))
        return weights, iterations

    def _method(self, squared: bool) -> tuple[int, bool]:
        """The epochs of coordinate descent to try first, and whether Newton's method then factorises."""
        n, d = self.X.shape
        sparse = scipy.sparse.issparse(self.X)
        length = self.X.nnz / n if sparse else d
        epoch = n * (40 + (3 * length if sparse else length / 2))  # cycles, like the next
        newton = n * min(length**2 if sparse else np.inf, d**2 / 16) + d**3 / 5
        if d > DIRECT_FEATURES or newton > 10 * MOST_EPOCHS * epoch + 1e8:
            return min(MOST_EPOCHS, self.max_iter // 2), False
        epochs = int(WARM_UP_SHARE * newton / epoch) + (0 if squared else 20)
        return min(epochs, MOST_EPOCHS, self.max_iter // 2), True

    def margins(
        self,
        problem: Callable[[int], tuple[Array, Array]],
        n_machines: int,
        squared: bool,
        epsilon: float | None,
    ) -> tuple[Array, Array]:
        """With the l2 penalty. problem(machine) gives its targets and costs; epsilon marks a regression."""
        n = self.X.shape[0]
        epochs, direct = self._method(squared)
        per_machine = 8 * (16 * n + direct * 2 * self.X.shape[1] ** 2)
        require_memory(min(n_machines, thread_count()) * per_machine, "The solvers' arrays")

        def solve(machine: int, w: Array, n_threads: int) -> int:
            targets, costs = problem(machine)
            terms = np.zeros((4, n + linear_svm.ROW_PADDING))
            bounds = np.where(costs > 0, np.inf, 0.0) if squared else costs
            terms[:3, :n] = targets, -bounds, bounds
            if squared:
                np.divide(0.5, costs, out=terms[3, :n], where=costs > 0)
            if epsilon is None:
                terms[1, :n][targets > 0] = terms[2, :n][targets < 0] = 0
            used = targets[costs > 0]
            spread = 1.0 if epsilon is None else float(np.ptp(used) / 4 or abs(used[0]) or 1.0)
            solver = linear_svm.MarginSolver(self.design, terms, self.squared_norms, epsilon or 0.0, w)
            if (taken := solver.descend(self.tol * spread, epochs, self.seed)) >= 0:
                return taken
            taken = solver.newton(squared, direct, self.tol, spread, self.max_iter - epochs, n_threads)
            return epochs + taken if taken >= 0 else -1

        return self._each(solve, n_machines)

    def _with_constant(self) -> Matrix:
        if not self.bias:
            return self.X
        n = self.X.shape[0]
        require_memory(16 * (self.X.size + n), "A copy of X with its constant feature")
        exact = float(self.X.dtype.type(self.bias)) == self.bias
        constant = np.full((n, 1), self.bias, self.X.dtype if exact else np.float64)
        if scipy.sparse.issparse(self.X):
            return scipy.sparse.hstack([self.X, scipy.sparse.csr_array(constant)], "csr")
        return np.hstack([self.X, constant])

    def sparse(self, problem: Callable[[int], tuple[Array, Array]], n_machines: int) -> tuple[Array, Array]:
        """With the l1 penalty and the squared hinge: a generalised linear model, whose constant is a column."""
        X = self._with_constant()

        def solve(machine: int, w: Array, n_threads: int) -> int:
            signs, costs = problem(machine)
            kept, unit = costs > 0, float(costs.max())
            weights = None if (costs[kept] == unit).all() else costs[kept] / unit
            labels = (signs[kept] > 0).astype(np.float64)
            shard = Shard(X if kept.all() else X[kept], labels, weights, SquaredHingeLoss(), intercept=False)
            solver, n_iter = Solver(shard, Penalty(1 / max(unit, LEAST_COST), 0.0), None, self.tol), 0
            while not solver.descent.finished and n_iter < self.max_iter:
                solver.iterate()
                n_iter += 1
            w[: X.shape[1]] = solver.theta[0, :-1]
            return n_iter if solver.descent.converged else -1

        return self._each(solve, n_machines)

    def joint(self, labels: Array, costs: Array, n_classes: int) -> tuple[Array, Array]:
        """Crammer and Singer's machine."""
        require_memory(8 * len(labels) * n_classes, "The dual coefficients")
        w, progress = self._weights(n_classes), self.start_progress(1, "machines")
        taken = linear_svm.solve_joint(
            self.design, labels, costs, self.squared_norms, w, self.tol, self.max_iter, self.seed
        )
        progress.step()
        return w, np.array([taken])
