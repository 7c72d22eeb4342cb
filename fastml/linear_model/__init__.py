"""Linear models."""

from fastml.linear_model._bayesian import BayesianLinearRegression
from fastml.linear_model._bayesian_ridge import BayesianRidge
from fastml.linear_model._lasso import ElasticNet, Lasso, enet_path, lasso_path
from fastml.linear_model._lasso_cv import ElasticNetCV, LassoCV
from fastml.linear_model._log_link import GammaRegressor, PoissonRegressor
from fastml.linear_model._logistic import LogisticRegression
from fastml.linear_model._ordinary import LinearRegression
from fastml.linear_model._polynomial import PolynomialRegression
from fastml.linear_model._ridge import Ridge, RidgeClassifier
from fastml.linear_model._ridge_cv import RidgeClassifierCV, RidgeCV
from fastml.linear_model._sgd import SGDClassifier, SGDRegressor

__all__ = [
    "BayesianLinearRegression",
    "BayesianRidge",
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "PolynomialRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
    "SGDRegressor",
    "enet_path",
    "lasso_path",
]
