"""The chain and multiclass problems, which src/chain/chain_svm.pyx solves."""

import numpy as np

from fastml._native.chain_svm import Decoder, Trainer
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

# A batch is decoded with the same weights, so a larger one suits the threads but needs more passes.
BATCH_ROWS = 64
BATCH_EXAMPLES = 8  # at least, unless that leaves too few batches
FEWEST_BATCHES = 16  # in a pass
THREADED_WORK = 1 << 16  # multiply-adds in a batch
ADVICE = "Train on fewer rows, or on shorter sequences."


class BuiltInProblem:
    def __init__(
        self, X: Array, edges: Array, labels: Array, costs: Array, n_labels: int, chain: bool, intercept: bool
    ) -> None:
        (n_rows, d), n = X.shape, len(costs)
        batch = max(1, min(max(BATCH_ROWS * n // n_rows, BATCH_EXAMPLES), n // FEWEST_BATCHES))
        work = batch * n_rows // n * (n_labels + 4) * (d + chain * n_labels + 16)
        n_threads = thread_count() if work >= THREADED_WORK else 1
        lattices = 3 * min(thread_count(), n) * int(np.diff(edges).max())
        n_values = (n_labels + 8) * (2 * lattices + 8 * (d + chain * n_labels)) + 2 * n_rows + 16 * n
        require_memory(8 * n_values, "Training", ADVICE)
        self.X, self.edges = X, edges
        self.labels, self.costs = labels, costs
        self.shape = (n_labels, d, chain)
        self.trainer = Trainer(X, edges, labels, costs, n_labels, chain, intercept, batch, n_threads)

    def run(self, order: Array, gaps: Array, losses: Array) -> Array:
        require_memory(self.trainer.n_bytes, "More dual variables", ADVICE)
        self.trainer.run(order, gaps, losses)
        return self.trainer.weights()

    def hinges(self, weights: Array) -> Array:
        found = np.empty(len(self.costs))
        Decoder(weights, *self.shape).decode(self.X, self.edges, thread_count(), self.labels, found)
        return found
