"""Classical machine learning with scikit-learn's API over compiled hot paths."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from fastml._runtime.config import show_config
from fastml._runtime.threads import thread_limit

__version__ = "0.1.0.dev0"
__all__ = ["show_config", "thread_limit"]


def __getattr__(name: str) -> ModuleType:
    """Imports a public package on first use, so that `fastml.svm` works after `import fastml`."""
    if name.isidentifier() and not name.startswith("_") and find_spec(f"fastml.{name}"):
        return import_module(f"fastml.{name}")
    raise AttributeError(f"module 'fastml' has no attribute {name!r}")
