"""scikit-learn's splitters and searches, which work on fastml's estimators as they are."""

import sklearn.model_selection

__all__ = [name for name in sklearn.model_selection.__all__ if name in vars(sklearn.model_selection)]
globals().update({name: getattr(sklearn.model_selection, name) for name in __all__})
