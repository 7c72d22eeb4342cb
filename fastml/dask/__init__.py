"""Fits on a Dask cluster, with the kernels and drivers of one machine. It needs the extra `dask`."""

# _workers.py      runs a function on blocks where they lie, and survives the loss of workers
# _shards.py       turns Dask collections into checked blocks
# _estimator.py    what the estimators share, and _prediction.py their lazy predictions
# _moments.py, _kmeans.py, _logistic.py, _mixture.py, _neighbors.py    drivers' views of sharded rows
# _spread.py       forests and SVMs, whose members each see all rows

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastml.dask._kmeans import KMeans
    from fastml.dask._logistic import LogisticRegression
    from fastml.dask._mixture import GaussianMixture
    from fastml.dask._moments import PCA, GaussianNB, LinearRegression, Ridge
    from fastml.dask._neighbors import NearestNeighbors
    from fastml.dask._prediction import predict
    from fastml.dask._spread import (
        SVC,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        NuSVC,
        RandomForestClassifier,
        RandomForestRegressor,
    )

__all__ = [
    "PCA",
    "SVC",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GaussianMixture",
    "GaussianNB",
    "KMeans",
    "LinearRegression",
    "LogisticRegression",
    "NearestNeighbors",
    "NuSVC",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Ridge",
    "predict",
]
_MODULES = ("_prediction", "_moments", "_kmeans", "_logistic", "_mixture", "_neighbors", "_spread")


def __getattr__(name: str) -> Any:
    """Imports Dask on first use."""
    if name not in __all__:
        raise AttributeError(f"module 'fastml.dask' has no attribute {name!r}")
    try:
        import_module("distributed")
    except ImportError as error:
        raise ImportError(
            'fastml.dask needs Dask: pip install "dask[array,dataframe,distributed]".'
        ) from error
    found = (vars(import_module(f"fastml.dask.{module}")).get(name) for module in _MODULES)
    return next(value for value in found if value is not None)
