"""Structured problems that users define by their own functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastml._runtime.blocks import map_slices, slices
from fastml._runtime.jit import is_compiled
from fastml._runtime.memory import require_memory
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array

BLOCK_EXAMPLES = 64  # in one call of compiled code, which cannot be interrupted
ROUNDING = 1e-5  # of a score's terms: a decoder may work in single precision


@dataclass(frozen=True)
class StructuredModel:
    """A structured problem, for `StructuredSVM(model=...)`.

    If all four functions are `@numba.njit`, the loops that call them are compiled too, and decodings that
    do not depend on each other run on all threads. No function may change its arguments.

    Parameters
    ----------
    joint_feature : callable
        joint_feature(x, y) is a 1-D float array of fixed length. The score of y is its dot product with w.
    loss : callable
        loss(y_true, y) is at least 0, and 0 for y_true itself.
    loss_augmented_decode : callable
        loss_augmented_decode(x, y_true, w) is the y with the largest score plus loss.
    decode : callable
        decode(x, w) is the y with the largest score.
    """

    joint_feature: Callable[..., Any]
    loss: Callable[..., Any]
    loss_augmented_decode: Callable[..., Any]
    decode: Callable[..., Any]

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not callable(function):
                raise TypeError(f"{name} must be callable. Got {function!r} instead.")


class Loops(NamedTuple):
    step: Callable[..., bool]
    violate: Callable[..., None]
    predict: Callable[..., list[Any]]


def _loops(joint_feature: Any, loss: Any, loss_augmented_decode: Any, decode: Any, wrap: Any) -> Loops:
    """Written in the Python that Numba compiles. `wrap` is applied to each function."""

    @wrap
    def worst_output(x: Any, y: Any, w: Array) -> tuple[Array, float]:
        """f(y) - f(output) and the loss, of the output that violates the margin most."""
        output = loss_augmented_decode(x, y, w)
        right, wrong, error = joint_feature(x, y), joint_feature(x, output), float(loss(y, output))
        if len(right) != len(w) or len(wrong) != len(w):
            raise ValueError("joint_feature must return arrays of one length.")
        if not error >= 0:
            raise ValueError("loss must return a number that is 0 or more.")
        return np.asarray(right, np.float64) - np.asarray(wrong, np.float64), error

    @wrap
    def step(
        X: Any, Y: Any, costs: Array, w: Array, shares: Array, order: Array, gaps: Array, losses: Array
    ) -> bool:
        """Returns whether an output was worse than earlier ones, which an exact decoder's never is."""
        inexact = False
        for i in order:
            corner, error = worst_output(X[i], Y[i], w)
            share = shares[i]
            direction = corner - share
            gap = error - losses[i] - np.dot(direction, w)
            gaps[i] = costs[i] * max(gap, 0.0)
            if gap < 0 and -gap > ROUNDING * (
                error + losses[i] + np.dot(np.abs(corner) + np.abs(share), np.abs(w))
            ):
                inexact = True
            if gap > 0:
                length = gap / max(gap, costs[i] * np.dot(direction, direction))
                share += length * direction
                w += length * costs[i] * direction
                losses[i] += length * (error - losses[i])
        return inexact

    @wrap
    def violate(X: Any, Y: Any, w: Array, start: int, end: int, hinges: Array) -> None:
        for i in range(start, end):
            corner, error = worst_output(X[i], Y[i], w)
            hinges[i] = max(error - np.dot(corner, w), 0.0)

    @wrap
    def predict(X: Any, w: Array, start: int, end: int) -> list[Any]:
        return [decode(X[i], w) for i in range(start, end)]

    return Loops(step, violate, predict)


@lru_cache(maxsize=32)
def _compiled_loops(*functions: Any) -> Loops:
    import numba

    return _loops(*functions, wrap=numba.njit(nogil=True))  # type: ignore[misc]


class Runner:
    """A model's loops, compiled if its functions are."""

    def __init__(self, model: StructuredModel) -> None:
        functions = vars(model).values()
        self.compiled = all(map(is_compiled, functions))
        self.loops = _compiled_loops(*functions) if self.compiled else _loops(**vars(model), wrap=lambda f: f)

    def collection(self, examples: Any) -> Any:
        """An array or a list of examples, as the loops take it."""
        if not self.compiled or isinstance(examples, np.ndarray):
            return examples
        import numba

        return numba.typed.List(
            np.ascontiguousarray(x) if isinstance(x, list | np.ndarray) else x for x in examples
        )

    def in_blocks(self, task: Callable[[int, int], Any], n: int) -> list[Any]:
        blocks, n_threads = slices(n, 1, BLOCK_EXAMPLES), thread_count() if self.compiled else 1
        return map_slices(lambda block: task(block.start, min(block.stop, n)), blocks, n_threads)

    def predict(self, X: Any, weights: Array) -> list[Any]:
        X = self.collection(X)
        blocks = self.in_blocks(lambda start, end: self.loops.predict(X, weights, start, end), len(X))
        return [output for block in blocks for output in block]


class CustomProblem(Runner):
    """shares[i] is f(y[i]) - E[f] under example i's distribution."""

    def __init__(self, model: StructuredModel, X: Any, Y: Any, costs: Array) -> None:
        super().__init__(model)
        shape = np.shape(model.joint_feature(X[0], Y[0]))
        if len(shape) != 1 or not shape[0]:
            raise ValueError(f"joint_feature must return a 1-D array. Got one of shape {shape}.")
        if model.loss(Y[0], Y[0]) != 0:
            raise ValueError("loss must be 0 for the true output.")
        require_memory(8 * len(X) * shape[0], "A joint feature vector for each example")
        self.inexact = False
        self.X, self.Y, self.costs = self.collection(X), self.collection(Y), costs
        self.weights, self.shares = np.zeros(shape), np.zeros((len(X), *shape))

    def run(self, order: Array, gaps: Array, losses: Array) -> Array:
        for start in range(0, len(order), BLOCK_EXAMPLES):
            block = order[start : start + BLOCK_EXAMPLES]
            self.inexact |= self.loops.step(
                self.X, self.Y, self.costs, self.weights, self.shares, block, gaps, losses
            )
        return self.weights.copy()

    def hinges(self, weights: Array) -> Array:
        found = np.empty(len(self.costs))
        self.in_blocks(
            lambda start, end: self.loops.violate(self.X, self.Y, weights, start, end, found), len(found)
        )
        return found
