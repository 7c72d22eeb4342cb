"""The one hook through which a long fit reports: to the `verbose` display, and to scikit-learn's callbacks.

An estimator inherits `Reporting`, and inside a `@fitting` method:

    progress = self._progress(self.max_iter, "iterations")
    for iteration in progress.count(self.max_iter):
        ...
        if progress.step(lambda: {"means_": means}, log_likelihood=bound):
            break

`@fitting` closes it. Unless the fit is watched, these calls do nothing, so a figure that costs something is
given as a function. A kernel that runs many steps per call runs one while `progress.watched`.
"""

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sklearn.callback import CallbackSupportMixin, with_callbacks

from fastml._runtime.display import Bar, Lines, open_display

Attributes = Callable[[], dict[str, Any]]
Figure = float | Callable[[], float]


class Progress:
    """The progress of a fit that nobody watches."""

    watched = False
    stopped = False  # whether a callback has asked the fit to stop

    def count(self, n_steps: int) -> Iterable[int]:
        """range(n_steps), telling the callbacks as each step begins."""
        return range(n_steps)

    def step(self, attributes: Attributes | None = None, **figures: Figure) -> bool:
        """Ends a step, from any thread, and returns whether the fit should stop.

        `attributes` gives the fitted attributes that the estimator would have if it stopped here.
        """
        return False


UNWATCHED = Progress()


class _Watched(Progress):
    watched = True

    def __init__(self, estimator: Any, data: dict[str, Any]) -> None:
        self.estimator, self.data = estimator, data
        self.lock = threading.Lock()
        self.done, self.figures = 0, dict[str, Figure]()
        self.display: Lines | Bar | None = None
        self.root: Any = None
        self.current: Any = None

    def start(self, total: int | None, unit: str) -> None:
        self.unit = unit
        self.root = self.estimator._init_callback_context(max_subtasks=total)
        self.root.call_on_fit_task_begin(estimator=self.estimator, **self.data)
        if verbose := getattr(self.estimator, "verbose", 0):
            self.display = open_display(type(self.estimator).__name__, total, unit, verbose)

    def _begin_step(self) -> None:
        if self.current is None and self.estimator._has_callbacks:
            self.current = self.root.subcontext(task_name=self.unit)
            self.current.call_on_fit_task_begin(estimator=self.estimator, **self.data)

    def count(self, n_steps: int) -> Iterator[int]:
        for index in range(n_steps):
            self._begin_step()
            yield index

    def step(self, attributes: Attributes | None = None, **figures: Figure) -> bool:
        with self.lock:
            self._begin_step()
            self.done += 1
            if self.display and self.display.wants(self.done):
                self.figures = {
                    name: value() if callable(value) else value for name, value in figures.items()
                }
                self.display.show(self.done, self._caption())
            else:
                self.figures = {name: value for name, value in figures.items() if not callable(value)}
            if ended := self.current:
                self.current = None
                self.stopped |= ended.call_on_fit_task_end(
                    estimator=self.estimator, reconstruction_attributes=attributes, **self.data
                )
            return self.stopped

    def _caption(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {value:.6g}" for name, value in self.figures.items())

    def close(self, finished: bool) -> None:
        if self.display:
            self.display.close(self.done, self._caption(), finished)
        if finished and self.root:
            if self.current:
                self.current.call_on_fit_task_end(estimator=self.estimator, **self.data)
            self.root.call_on_fit_task_end(
                estimator=self.estimator, reconstruction_attributes={}, **self.data
            )


class Reporting(CallbackSupportMixin):
    """An estimator whose fit can be watched, by `verbose` or by `set_callbacks`."""

    @property
    def _has_callbacks(self) -> bool:
        return bool(self.__dict__.get("_skl_callbacks"))

    def _progress(self, total: int | None, unit: str) -> Progress:
        """Starts the report of a fit of at most `total` steps. `unit` names them, in the plural."""
        watch = self.__dict__.get("_watch")
        if watch is None:
            return UNWATCHED
        if watch.root is None:
            watch.start(total, unit)
        return watch

    def _needs_watch(self) -> bool:
        return bool(self.__dict__.get("verbose") or self._has_callbacks) and "_watch" not in self.__dict__

    @with_callbacks
    def _run_watched(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(method).bind(self, *args, **kwargs).arguments
        metadata = {name: given[name] for name in ("sample_weight", "lengths") if given.get(name) is not None}
        watch = _Watched(self, {"X": given.get("X"), "y": given.get("y"), "metadata": metadata})
        self.__dict__["_watch"], finished = watch, False
        try:
            result, finished = method(self, *args, **kwargs), True
        finally:
            del self.__dict__["_watch"]
            watch.close(finished)
        return result
