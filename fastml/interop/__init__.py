"""Converts fitted models to scikit-learn's own classes, for tools that take no others."""

from fastml.interop._sklearn import to_sklearn

__all__ = ["to_sklearn"]
