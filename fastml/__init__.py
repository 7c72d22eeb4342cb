"""Classical machine learning with scikit-learn's API over compiled hot paths."""

from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

from fastml._runtime.config import show_config
from fastml._runtime.threads import thread_limit

if TYPE_CHECKING:
    from fastml._storage.files import load, save

__version__ = "0.1.0.dev0"
__all__ = ["load", "save", "show_config", "thread_limit"]


def __getattr__(name: str) -> Any:
    """Imports a public package on first use, so that `fastml.svm` works after `import fastml`."""
    if name in ("load", "save"):
        return getattr(import_module("fastml._storage.files"), name)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"fastml.{name}"):
        return import_module(f"fastml.{name}")
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Offers the packages for completion before they are imported."""
    packages = (package.name for package in iter_modules(__path__) if not package.name.startswith("_"))
    return [*__all__, *packages, *(name for name in globals() if name.startswith("__"))]
