"""Decisions from probabilities."""

from fastml.decision._risk import MinimumRiskClassifier

__all__ = ["MinimumRiskClassifier"]
