"""Converts fitted models to and from scikit-learn's own classes, for tools that take no others."""

# Only this package may use scikit-learn's estimators and private names.

from fastml.interop._convert import from_sklearn, to_sklearn

__all__ = ["from_sklearn", "to_sklearn"]
