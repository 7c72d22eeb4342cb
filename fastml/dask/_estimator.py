"""What the estimators of fastml.dask share: each is its namesake, with another way to fit."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from fastml._runtime.estimator import TRANSIENT, Method, fitting
from fastml._runtime.types import Data
from fastml.dask._prediction import predict
from fastml.dask._shards import in_memory, is_lazy

ROW_BY_ROW = (
    *("predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba", "predict_quantiles"),
    *("decision_function", "score_samples", "transform", "inverse_transform", "apply"),
)


class _Blockwise:
    """A method of the ordinary class that is lazy for a Dask collection, and absent whenever that one is."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: Any) -> Any:
        if estimator is None:
            return getattr(owner._ordinary, self.name)
        method = getattr(super(Distributed, estimator), self.name)

        @wraps(method)
        def call(X: Data, *args: Any, **kwargs: Any) -> Any:
            if not is_lazy(X):
                return method(X, *args, **kwargs)
            return predict(_Bound(estimator.to_local(), self.name, args, kwargs), X, "__call__")

        return call


class _Bound:
    def __init__(self, model: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.model, self.name, self.args, self.kwargs = model, name, args, kwargs

    def __call__(self, X: Data) -> Any:
        return getattr(self.model, self.name)(X, *self.args, **self.kwargs)


def _score(self: Any, X: Data, y: Data, sample_weight: Data = None) -> float:
    """The accuracy of a classifier, or the R^2 of a regressor. y and the predictions come to the client."""
    predicted, y, sample_weight = map(in_memory, (self.predict(X), y, sample_weight))
    metric = accuracy_score if isinstance(self, ClassifierMixin) else r2_score
    return float(metric(y, predicted, sample_weight=sample_weight))


class Distributed:
    """Comes first among the bases, and the ordinary class second."""

    _ordinary: ClassVar[Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        kind = cls.__bases__[-1]
        if not issubclass(kind, Distributed) and hasattr(kind, "fit"):
            cls._ordinary = kind
            for name in filter(lambda name: hasattr(kind, name), ROW_BY_ROW):
                setattr(cls, name, _Blockwise(name))
            if issubclass(kind, ClassifierMixin | RegressorMixin):
                cls.score = _score  # type: ignore[attr-defined]

    def to_local(self) -> Any:
        """The same model as an instance of the ordinary class, which shares its arrays."""
        local = self._ordinary.__new__(self._ordinary)
        vars(local).update((name, value) for name, value in vars(self).items() if name not in TRANSIENT)
        return local

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A fitted model unpickles as an ordinary one, which needs no Dask."""
        if vars(type(self)).get("_ordinary") and any(name.endswith("_") for name in vars(self)):
            return object.__new__, (self._ordinary,), self.to_local().__getstate__()
        return super().__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self.to_local()))
        return twin


def sharded(method: Method) -> Callable[..., Any]:
    """Marks a fit for a Dask collection. Any other X goes to the ordinary method of the same name."""
    on_cluster = fitting(method)

    @wraps(method)
    def either(self: Distributed, X: Data, *args: Any, **kwargs: Any) -> Any:
        return (on_cluster if is_lazy(X) else getattr(self._ordinary, method.__name__))(
            self, X, *args, **kwargs
        )

    return either
