"""Large-margin learning of structured outputs."""

from fastml.structured._custom import StructuredModel
from fastml.structured._svm import StructuredSVM

__all__ = ["StructuredModel", "StructuredSVM"]
