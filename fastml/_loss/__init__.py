"""The losses of boosting and of linear models. Their formulas are compiled, in src/loss."""

from fastml._loss.losses import (
    AbsoluteError,
    ClassLoss,
    ExponentialLoss,
    Formula,
    GammaLoss,
    HuberLoss,
    LogisticLoss,
    Loss,
    MultinomialLoss,
    PinballLoss,
    PoissonLoss,
    RobustLoss,
    SquaredError,
    SquaredHingeLoss,
    Totals,
    log_loss,
)
from fastml._loss.quantiles import midpoints, sorted_quantiles, weighted_quantiles

__all__ = [
    "AbsoluteError",
    "ClassLoss",
    "ExponentialLoss",
    "Formula",
    "GammaLoss",
    "HuberLoss",
    "LogisticLoss",
    "Loss",
    "MultinomialLoss",
    "PinballLoss",
    "PoissonLoss",
    "RobustLoss",
    "SquaredError",
    "SquaredHingeLoss",
    "Totals",
    "log_loss",
    "midpoints",
    "sorted_quantiles",
    "weighted_quantiles",
]
