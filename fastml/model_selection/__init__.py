"""scikit-learn's splitters and searches, which work on fastml's estimators as they are; bias and variance."""

import sklearn.model_selection

from fastml.model_selection._decomposition import BiasVariance, bias_variance_decomposition

_REEXPORTED = [name for name in sklearn.model_selection.__all__ if name in vars(sklearn.model_selection)]
globals().update({name: getattr(sklearn.model_selection, name) for name in _REEXPORTED})

__all__ = ["BiasVariance", "bias_variance_decomposition", *_REEXPORTED]
