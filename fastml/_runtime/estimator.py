"""The base of every estimator: all-or-nothing fits, and packed forms that follow the attributes."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Generic, TypeVar, cast

from sklearn.base import BaseEstimator

from fastml._runtime.parameters import Rule, check_parameters
from fastml._runtime.progress import Reporting
from fastml._runtime.versions import FORMAT, check_format

Method = TypeVar("Method", bound=Callable[..., Any])
Value = TypeVar("Value")

TRANSIENT = ("_derived", "_watch")


class Derives:
    """Owns the cache behind `derived`. A model that is not an estimator inherits only this."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if "_derived" in self.__dict__:
            self.__dict__["_derived"] = {}

    def __getstate__(self) -> dict[str, Any]:
        state = cast(dict[str, Any], super().__getstate__())
        return {name: value for name, value in state.items() if name not in TRANSIENT} | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.pop("_format", FORMAT))
        self.__dict__.update(state)

    def _forget_all_but(self, name: str) -> None:
        """Drops the other derived forms, after an attribute was changed in place."""
        cache = self.__dict__.get("_derived", {})
        self.__dict__["_derived"] = {build: cache[build] for build in cache if build.__name__ == name}


class Estimator(Derives, BaseEstimator):
    """scikit-learn's protocol, plus a rule per parameter in `_rules`."""

    _rules: ClassVar[dict[str, Rule]] = {}
    n_features_in_: int

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keeps a constructor's arguments, given as its `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")


class derived(Generic[Value]):
    """A cached property that is never pickled, and is rebuilt after any attribute is assigned."""

    def __init__(self, build: Callable[[Any], Value]) -> None:
        self.build = build
        self.__doc__ = build.__doc__

    def __get__(self, estimator: Any, owner: type | None = None) -> Value:
        if estimator is None:
            return cast(Value, self)
        cache = estimator.__dict__.setdefault("_derived", {})
        if self.build not in cache:
            cache[self.build] = self.build(estimator)
        return cache[self.build]


def fitting(method: Method) -> Method:
    """Marks a method that fits: parameters are checked first, and any exception restores the estimator.

    The snapshot is shallow, so the method must replace fitted arrays rather than write into them.
    """

    @wraps(method)
    def all_or_nothing(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        check_parameters(type(self).__name__, self._rules, before)
        try:
            self.__dict__["_derived"] = {}
            if isinstance(self, Reporting) and self._needs_watch():
                return self._run_watched(method, *args, **kwargs)
            return method(self, *args, **kwargs)
        except BaseException:
            object.__setattr__(self, "__dict__", before)
            raise

    return cast(Method, all_or_nothing)
