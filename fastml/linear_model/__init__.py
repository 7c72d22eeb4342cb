"""Linear models."""

from fastml.linear_model._lasso import ElasticNet, Lasso, enet_path, lasso_path
from fastml.linear_model._lasso_cv import ElasticNetCV, LassoCV

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "enet_path", "lasso_path"]
