"""What every kernel is, and the sums, products and powers of kernels."""

import inspect
from abc import ABC, abstractmethod
from collections import namedtuple
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from fastml._runtime.types import Array, Data
from fastml.gaussian_process._program import Builder, Kind, evaluate


class Hyperparameter(namedtuple("Hyperparameter", "name value_type bounds n_elements fixed")):
    """Describes one parameter of a kernel that a fit may tune.

    Parameters
    ----------
    name : str
        The kernel's attribute.
    value_type : str
        "numeric".
    bounds : pair of floats, array of shape (n_elements, 2), or "fixed"
        The range within which a fit may tune it.
    n_elements : int, default=1
        How many numbers it holds.
    fixed : bool, optional
        Whether fits leave it alone. By default, whether `bounds` is "fixed".
    """

    __slots__ = ()

    def __new__(cls, name: str, value_type: str, bounds: Any, n_elements: int = 1, fixed: Any = None) -> Self:
        if not isinstance(bounds, str):
            bounds = np.atleast_2d(bounds)
            if n_elements > 1 and len(bounds) == 1:
                bounds = bounds.repeat(n_elements, 0)
            elif n_elements > 1 and len(bounds) != n_elements:
                raise ValueError(f"{name} needs 1 or {n_elements} pairs of bounds. Got {len(bounds)}.")
        elif bounds != "fixed":
            raise ValueError(f"The bounds of {name} must be numbers or 'fixed'. Got {bounds!r}.")
        fixed = isinstance(bounds, str) if fixed is None else fixed
        return super().__new__(cls, name, value_type, bounds, n_elements, fixed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and len(other) == 5 and all(map(np.array_equal, self, other))


def is_kernel(value: Any) -> bool:
    """Whether `value` follows the protocol, as fastml's and scikit-learn's kernels do."""
    return not isinstance(value, type) and hasattr(value, "clone_with_theta")


def is_compiled(kernel: Any) -> bool:
    """Whether every part is built in. A subclass may change anything, so it is called like any user's kernel."""
    return "_compile" in vars(type(kernel)) and all(is_compiled(getattr(kernel, n)) for n in kernel._operands)


@cache
def _argument_names(kind: type) -> list[str]:
    arguments = inspect.signature(kind).parameters.values()
    if any(argument.kind == argument.VAR_POSITIONAL for argument in arguments):
        raise RuntimeError(
            f"{kind.__name__} takes *args, but a kernel's constructor must name its parameters."
        )
    return [argument.name for argument in arguments if argument.kind != argument.VAR_KEYWORD]


@cache
def _class_hyperparameters(kind: type) -> frozenset[str]:
    return frozenset(name for name in dir(kind) if name.startswith("hyperparameter_"))


def _as_kernel(value: Any) -> Any:
    from fastml.gaussian_process.kernels import ConstantKernel

    return value if is_kernel(value) else ConstantKernel(value)


class Kernel(ABC):
    """The base of covariance functions. Combine them with `+`, `*` and `**`.

    A subclass stores each argument of its constructor under the same name, defines `__call__`, `diag` and
    `is_stationary`, and has a property `hyperparameter_<name>` for each parameter to tune.

    Attributes
    ----------
    theta : array of shape (n_dims,)
        The logarithms of the hyperparameters that are not fixed. It can be assigned.
    bounds : array of shape (n_dims, 2)
        The logarithms of their bounds.
    hyperparameters : list of Hyperparameter
    """

    _operands: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def __call__(self, X: Data, Y: Data = None, eval_gradient: bool = False) -> Any:
        """The matrix k(X, Y), or k(X, X) with its white noise if Y is None.

        `eval_gradient` also returns the derivatives of k(X, X) by `theta`, of shape (n, n, n_dims).
        """

    @abstractmethod
    def diag(self, X: Data) -> Array:
        """The diagonal of `self(X)`."""

    @abstractmethod
    def is_stationary(self) -> bool:
        """Whether only the difference between two rows matters."""

    @property
    def requires_vector_input(self) -> bool:
        """False if rows may be any objects, such as strings."""
        return True

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments. `deep` adds those of operands, as `k1__length_scale`."""
        parameters = {name: getattr(self, name) for name in _argument_names(type(self))}
        for operand in self._operands if deep else ():
            parameters |= {f"{operand}__{k}": v for k, v in parameters[operand].get_params().items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Assign parameters by the names that `get_params` gives."""
        known = self.get_params(deep=False)
        for path, value in sorted(parameters.items(), key=lambda item: "__" in item[0]):
            name, _, rest = path.partition("__")
            if name not in known:
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}. It has {list(known)}.")
            if rest:
                getattr(self, name).set_params(**{rest: value})
            else:
                setattr(self, name, value)
        return self

    def clone_with_theta(self, theta: Array) -> Self:
        """A copy with other hyperparameters."""
        twin = clone(self)
        twin.theta = theta
        return twin

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        own = (name for name in vars(self) if name.startswith("hyperparameter_"))
        return [getattr(self, name) for name in sorted(_class_hyperparameters(type(self)).union(own))]

    @property
    def n_dims(self) -> int:
        return len(self.theta)

    @property
    def theta(self) -> Array:
        values = [getattr(self, each.name) for each in self.hyperparameters if not each.fixed]
        with np.errstate(divide="ignore"):
            return np.log(np.concatenate(values, axis=None)) if values else np.empty(0)

    @theta.setter
    def theta(self, theta: Array) -> None:
        free, values = [each for each in self.hyperparameters if not each.fixed], np.exp(theta)
        if len(values) != (size := sum(each.n_elements for each in free)):
            raise ValueError(f"theta must have {size} entries. Got {len(values)}.")
        for each in free:
            setattr(self, each.name, values[: each.n_elements] if each.n_elements > 1 else float(values[0]))
            values = values[each.n_elements :]

    @property
    def bounds(self) -> Array:
        pairs = [each.bounds for each in self.hyperparameters if not each.fixed]
        return np.log(np.concatenate(pairs)) if pairs else np.empty(0)

    def __add__(self, other: Any) -> "Sum":
        return Sum(self, _as_kernel(other))

    def __radd__(self, other: Any) -> "Sum":
        return Sum(_as_kernel(other), self)

    def __mul__(self, other: Any) -> "Product":
        return Product(self, _as_kernel(other))

    def __rmul__(self, other: Any) -> "Product":
        return Product(_as_kernel(other), self)

    def __pow__(self, exponent: float) -> "Exponentiation":
        return Exponentiation(self, exponent)

    def __eq__(self, other: Any) -> bool:
        if type(self) is not type(other):
            return False
        theirs = other.get_params(deep=False)
        return all(np.array_equal(value, theirs[name]) for name, value in self.get_params(deep=False).items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{value:.3g}' for value in self.theta)})"


def check_call(Y: Data, eval_gradient: bool) -> None:
    if eval_gradient and Y is not None:
        raise ValueError("eval_gradient is for the covariance of X with itself: leave Y as None.")


class _Composite(Kernel):
    """A kernel whose hyperparameters are those of its operands, in order."""

    @abstractmethod
    def _combine(self, *values: Array) -> Array:
        """The covariances, from those of the operands."""

    @abstractmethod
    def _slopes(self, *values: Array) -> tuple[Any, ...]:
        """The derivative of `_combine` by each operand."""

    @property
    def _parts(self) -> list[Any]:
        return [getattr(self, name) for name in self._operands]

    def __call__(self, X: Data, Y: Data = None, eval_gradient: bool = False) -> Any:
        check_call(Y, eval_gradient)
        if is_compiled(self):
            return evaluate(self, X, Y, eval_gradient)
        if not eval_gradient:
            return self._combine(*(part(X, Y) for part in self._parts))
        values, gradients = zip(*(part(X, eval_gradient=True) for part in self._parts), strict=True)
        chained = [np.atleast_3d(s) * g for s, g in zip(self._slopes(*values), gradients, strict=True)]
        return self._combine(*values), np.concatenate(chained, axis=2)

    def diag(self, X: Data) -> Array:
        return self._combine(*(part.diag(X) for part in self._parts))

    def is_stationary(self) -> bool:
        return all(part.is_stationary() for part in self._parts)

    @property
    def requires_vector_input(self) -> bool:
        return any(part.requires_vector_input for part in self._parts)

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        return [
            each._replace(name=f"{name}__{each.name}")
            for name in self._operands
            for each in getattr(self, name).hyperparameters
        ]

    @property
    def theta(self) -> Array:
        return np.concatenate([part.theta for part in self._parts])

    @theta.setter
    def theta(self, theta: Array) -> None:
        *others, last = self._parts
        for part in others:
            size = part.n_dims
            part.theta, theta = theta[:size], theta[size:]
        last.theta = theta

    def _shown(self, part: Any, looser: Any) -> str:
        return f"({part})" if isinstance(part, looser) else repr(part)


class KernelOperator(_Composite):
    """The base of `Sum` and `Product`.

    Parameters
    ----------
    k1, k2 : Kernel
        The operands.
    """

    _operands = ("k1", "k2")

    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1, self.k2 = k1, k2

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self._parts in (other._parts, other._parts[::-1])

    def _joined(self, builder: Builder, kind: int) -> int:
        a, b = (part._compile(builder) for part in self._parts)
        return builder.node(kind, a=a, b=b)


class Sum(KernelOperator):
    """k1(x, z) + k2(x, z), also written `k1 + k2`.

    Parameters
    ----------
    k1, k2 : Kernel
        The operands.
    """

    def _compile(self, builder: Builder) -> int:
        return self._joined(builder, Kind.SUM)

    def _combine(self, *values: Array) -> Array:
        return values[0] + values[1]

    def _slopes(self, *values: Array) -> tuple[Any, ...]:
        return 1.0, 1.0

    def __repr__(self) -> str:
        return f"{self.k1} + {self.k2}"


class Product(KernelOperator):
    """k1(x, z) k2(x, z), also written `k1 * k2`.

    Parameters
    ----------
    k1, k2 : Kernel
        The operands.
    """

    def _compile(self, builder: Builder) -> int:
        return self._joined(builder, Kind.PRODUCT)

    def _combine(self, *values: Array) -> Array:
        return values[0] * values[1]

    def _slopes(self, *values: Array) -> tuple[Any, ...]:
        return values[::-1]

    def __repr__(self) -> str:
        return f"{self._shown(self.k1, Sum)} * {self._shown(self.k2, Sum)}"


class Exponentiation(_Composite):
    """kernel(x, z) ^ exponent, also written `kernel ** exponent`.

    Parameters
    ----------
    kernel : Kernel
        The base.
    exponent : float
        It is never tuned.
    """

    _operands = ("kernel",)

    def __init__(self, kernel: Kernel, exponent: float) -> None:
        self.kernel, self.exponent = kernel, exponent

    def _compile(self, builder: Builder) -> int:
        base = self._parts[0]._compile(builder)
        return builder.node(Kind.POWER, builder.constants([float(self.exponent)]), a=base)

    def _combine(self, *values: Array) -> Array:
        return values[0] ** self.exponent

    def _slopes(self, *values: Array) -> tuple[Any, ...]:
        finite = (values[0] != 0) | (self.exponent >= 1)
        lower = np.power(values[0], self.exponent - 1.0, out=np.zeros(finite.shape), where=finite)
        return (self.exponent * lower,)

    def __repr__(self) -> str:
        return f"{self._shown(self.kernel, _Composite)} ** {self.exponent}"
