"""What the survey times. Sizes and iteration counts are those that let the slowest peer finish in about a second."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import issparse

Parameters = dict[str, Any]  # a value may be a function of X


@dataclass(frozen=True)
class Subject:
    """An estimator, or a function of X, at the same `path` in fastml and in its peers.

    `options` are added in the form that tries other parameters. `others` maps the dotted names of further peers
    to their own parameters. `powers` gives the algorithm's time and memory as powers of a size, where not 1.
    """

    path: str
    parameters: Parameters = field(default_factory=dict)
    options: Parameters = field(default_factory=dict)
    rows: int = 500_000  # the most that it is given
    cells: int = 10**9  # likewise, rows times columns
    columns: int = 10**9  # a wider form is left out
    prepare: Callable[[Any], Any] = lambda X: X
    others: dict[str, Parameters] = field(default_factory=dict)
    powers: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]


def each(package: str, names: str, *parameters: Parameters, **keywords: Any) -> list[Subject]:
    return [Subject(f"{package}.{name}", *parameters, **keywords) for name in names.split()]


def reach(X: Any, n_neighbors: int = 20) -> float:
    """A radius within which the typical row has so many neighbours."""
    from sklearn.metrics import pairwise_distances

    return float(np.median(np.sort(pairwise_distances(X[:15], X))[:, n_neighbors])) * 1.001


def wide_reach(X: Any) -> float:
    return reach(X, X.shape[0] // 5)


def gamma(X: Any) -> float:
    return wide_reach(X) ** -2


def counts(X: Any) -> Any:
    return X.ceil() if issparse(X) else np.floor(np.minimum(2 * abs(X), 9))


def symbols(X: Any) -> Any:
    return counts(X[:, :1]).astype(int)


def with_gaps(X: Any) -> Any:
    return np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.nan, X)


def atoms(X: Any) -> Any:
    rows = np.random.default_rng(0).standard_normal((20, X.shape[1])).astype(X.dtype)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def some_rows(X: Any) -> Any:
    return X[:300].copy()


def few_rows(X: Any) -> Any:
    return X[:10].copy()


PAIRS = {"rows": (2, 1)}  # compares all pairs of rows
SQUARE = {"rows": (2, 2)}  # and holds them
SCATTER = {"columns": (2, 2)}
NEAR = {"rows": 50_000, "cells": 10**6 // 4, "powers": PAIRS}
KERNEL = {"rows": 3000, "cells": 4 * 10**5, "powers": SQUARE}  # whose cache grows up to its limit
SPECTRAL = {"rows": 1200, "powers": {"rows": (2, 2)}}
TREES = {"n_estimators": 4, "max_depth": 12}
SHALLOW = {"n_estimators": 8}
BINNED = {"max_iter": 15, "early_stopping": False}
LIGHT = {"n_estimators": 15, "verbose": -1}
EM = {"n_components": 3, "max_iter": 8, "tol": 0, "init_params": "random_from_data", "reg_covar": 1e-3}
CHAIN = {"n_components": 4, "n_iter": 4, "tol": -np.inf, "implementation": "scaling"}
EPOCHS = {"max_iter": 5, "tol": None}
THREE = {"n_components": 3}
BY_DISTANCE = {"weights": "distance", "metric": "manhattan"}

ESTIMATORS = [
    *each("neighbors", "KNeighborsClassifier KNeighborsRegressor", {}, BY_DISTANCE, **NEAR),
    *each("neighbors", "NearestNeighbors KNeighborsTransformer", {}, {"metric": "cosine"}, **NEAR),
    *each(
        "neighbors",
        "RadiusNeighborsClassifier RadiusNeighborsRegressor RadiusNeighborsTransformer",
        {"radius": reach},
        {"metric": "chebyshev"},
        **NEAR,
    ),
    Subject("neighbors.KernelDensity", {}, {"kernel": "epanechnikov"}, 2000, 10**5, powers=PAIRS),
    Subject("density.KNeighborsDensity", **NEAR),
    Subject("density.HistogramDensity", {"bins": 4}, columns=8),
    Subject("impute.KNNImputer", {}, {"weights": "distance"}, 1500, 10**5, prepare=with_gaps, powers=PAIRS),
    *each("svm", "SVC SVR", {}, {"kernel": "poly", "coef0": 1, "C": 0.3}, **KERNEL),
    *each("svm", "NuSVC NuSVR OneClassSVM", {}, {"kernel": "linear", "nu": 0.7}, **KERNEL),
    Subject("svm.SVCCV", {"Cs": 3, "gammas": 2}, **KERNEL),
    Subject("svm.LinearSVC", {"C": 0.1}, {"penalty": "l1"}, powers=SCATTER),
    Subject("svm.LinearSVR", {"C": 0.1}, {"loss": "squared_epsilon_insensitive"}, 50_000, powers=SCATTER),
    *each("tree", "DecisionTreeClassifier ExtraTreeClassifier", {"max_depth": 12}, {"criterion": "entropy"}),
    *each("tree", "DecisionTreeRegressor ExtraTreeRegressor", {"max_depth": 12}, {"max_leaf_nodes": 100}),
    *each("ensemble", "RandomForestClassifier ExtraTreesClassifier", TREES, {"class_weight": "balanced"}),
    *each(
        "ensemble",
        "RandomForestRegressor ExtraTreesRegressor",
        TREES | {"max_features": 0.3},
        {"ccp_alpha": 1e-4},
    ),
    Subject("ensemble.IsolationForest", {"n_estimators": 20}, {"contamination": 0.1, "max_features": 0.5}),
    Subject("ensemble.RandomFernsClassifier"),
    Subject("ensemble.AdaBoostClassifier", SHALLOW, {"learning_rate": 0.3}, 50_000),
    Subject("ensemble.AdaBoostRegressor", SHALLOW, {"loss": "square"}, 50_000, 5 * 10**5),
    Subject(
        "ensemble.GradientBoostingClassifier", SHALLOW, {"subsample": 0.6, "max_depth": 5}, 50_000, 10**5
    ),
    Subject("ensemble.GradientBoostingRegressor", SHALLOW, {"loss": "huber"}, 50_000, 3 * 10**5),
    Subject(
        "ensemble.HistGradientBoostingClassifier",
        BINNED,
        {"max_features": 0.5},
        columns=200,
        others={"lightgbm.LGBMClassifier": LIGHT},
    ),
    Subject(
        "ensemble.HistGradientBoostingRegressor",
        BINNED,
        {"loss": "absolute_error"},
        others={"lightgbm.LGBMRegressor": LIGHT},
    ),
    Subject("linear_model.LinearRegression", {}, {"positive": True}, powers=SCATTER),
    *each("linear_model", "Ridge RidgeClassifier", {}, {"fit_intercept": False}, powers=SCATTER),
    *each("linear_model", "RidgeCV RidgeClassifierCV", {}, {"cv": 3}, columns=1500, powers=SCATTER),
    Subject("linear_model.BayesianRidge", {}, {"compute_score": True}, powers=SCATTER),
    Subject("linear_model.BayesianLinearRegression", columns=1500, powers=SCATTER),
    Subject("linear_model.PolynomialRegression", columns=16, powers={"columns": (4, 4)}),
    *each("linear_model", "Lasso ElasticNet", {"alpha": 0.01}, {"positive": True}, powers=SCATTER),
    *each(
        "linear_model",
        "LassoCV ElasticNetCV",
        {"alphas": 15, "eps": 0.03, "cv": 3},
        {"positive": True},
        powers=SCATTER,
    ),
    Subject("linear_model.LogisticRegression", {}, {"l1_ratio": 0.5, "solver": "saga"}, powers=SCATTER),
    *each(
        "linear_model",
        "PoissonRegressor GammaRegressor",
        {"alpha": 0.01},
        {"solver": "newton-cholesky"},
        powers=SCATTER,
    ),
    Subject("linear_model.SGDClassifier", EPOCHS, {"loss": "log_loss", "average": True}),
    Subject("linear_model.SGDRegressor", EPOCHS | {"eta0": 1e-3}, {"penalty": "elasticnet"}),
    Subject(
        "gaussian_process.GaussianProcessRegressor",
        {"alpha": 0.1},
        {"normalize_y": True},
        1200,
        powers={"rows": (3, 2)},
    ),
    Subject(
        "discriminant_analysis.LinearDiscriminantAnalysis",
        {},
        {"solver": "eigen", "shrinkage": "auto"},
        powers=SCATTER,
    ),
    Subject(
        "discriminant_analysis.QuadraticDiscriminantAnalysis",
        {"reg_param": 0.1},
        {"store_covariance": True},
        columns=200,
        powers=SCATTER,
    ),
    Subject("naive_bayes.GaussianNB", {}, {"var_smoothing": 1e-3}),
    Subject("naive_bayes.BernoulliNB", {}, {"binarize": 0.5}),
    *each("naive_bayes", "MultinomialNB ComplementNB CategoricalNB", {}, {"alpha": 0.1}, prepare=counts),
    Subject("cluster.KMeans", {"n_clusters": 12, "max_iter": 20}, {"init": "random", "n_init": 3}),
    Subject(
        "cluster.MiniBatchKMeans",
        {"n_clusters": 12, "max_iter": 3, "max_no_improvement": None},
        {"batch_size": 128},
    ),
    Subject(
        "cluster.KMedoids",
        {"n_clusters": 12},
        {"metric": "manhattan"},
        3000,
        columns=1500,
        others={"kmedoids.KMedoids": {"n_clusters": 12, "metric": "euclidean"}},
        powers=SQUARE,
    ),
    Subject(
        "cluster.MeanShift", {"bandwidth": wide_reach}, {"bin_seeding": True}, 150, columns=200, powers=PAIRS
    ),
    Subject("cluster.AffinityPropagation", {}, {"damping": 0.8}, 500, powers=SQUARE),
    Subject(
        "cluster.SpectralClustering",
        {"n_clusters": 3, "gamma": gamma},
        {"affinity": "nearest_neighbors"},
        **SPECTRAL,
    ),
    Subject("mixture.GaussianMixture", EM, {"covariance_type": "tied"}, columns=200, powers=SCATTER),
    Subject("mixture.BayesianGaussianMixture", EM | {"covariance_type": "diag"}, {"covariance_type": "full"}),
    Subject("mixture.DirichletProcessMixture", {"n_sweeps": 3}, rows=20_000, columns=64, powers=SCATTER),
    Subject("decomposition.PCA", THREE, {"n_components": 0.9, "whiten": True}, powers=SCATTER),
    Subject(
        "decomposition.IncrementalPCA",
        THREE | {"batch_size": 2000},
        {"whiten": True},
        columns=1500,
        powers=SCATTER,
    ),
    Subject("decomposition.TruncatedSVD", THREE, {"algorithm": "arpack"}, powers=SCATTER),
    Subject(
        "decomposition.FastICA",
        THREE | {"max_iter": 15, "tol": 0},
        {"algorithm": "deflation", "fun": "cube"},
        powers=SCATTER,
    ),
    Subject(
        "decomposition.SparseCoder",
        {"dictionary": atoms, "transform_n_nonzero_coefs": 3},
        {"transform_algorithm": "lasso_cd"},
        2000,
    ),
    Subject(
        "decomposition.DictionaryLearning", {"n_components": 8, "max_iter": 2}, {"fit_algorithm": "cd"}, 300
    ),
    Subject(
        "decomposition.MiniBatchDictionaryLearning",
        {"n_components": 8, "max_iter": 1},
        {"fit_algorithm": "cd"},
        600,
    ),
    Subject("manifold.Isomap", {"n_neighbors": 10}, {"p": 1}, **SPECTRAL),
    Subject(
        "manifold.LocallyLinearEmbedding",
        {"n_neighbors": 10},
        {"method": "modified"},
        1000,
        powers={"rows": (3, 2)},
    ),
    Subject("manifold.SpectralEmbedding", {}, {"affinity": "rbf"}, **SPECTRAL),
    Subject("hmm.GaussianHMM", CHAIN, {"covariance_type": "full"}, 50_000, columns=64),
    Subject("hmm.GMMHMM", CHAIN | {"n_mix": 2}, {"covariance_type": "tied"}, 5000, columns=30),
    Subject("hmm.PoissonHMM", CHAIN, {"algorithm": "map"}, 5000, columns=64, prepare=counts),
    Subject("hmm.CategoricalHMM", CHAIN, {"algorithm": "map"}, columns=16, prepare=symbols),
    Subject("structured.StructuredSVM", {"model": "multiclass", "C": 0.01}, rows=5000, columns=200),
    Subject("decision.MinimumRiskClassifier"),
]

AGAINST = {"Y": some_rows}
MATRIX = {"rows": 5000}
FUNCTIONS = [
    Subject("metrics.pairwise_distances", AGAINST, {"metric": "minkowski", "p": 3}, **MATRIX),
    Subject("metrics.pairwise_kernels", AGAINST | {"metric": "rbf"}, {"metric": "laplacian"}, **MATRIX),
    *each(
        "metrics",
        "pairwise_distances_argmin pairwise_distances_argmin_min",
        {"Y": few_rows},
        {"metric": "cosine"},
    ),
    *each(
        "metrics.pairwise",
        "euclidean_distances manhattan_distances cosine_distances cosine_similarity linear_kernel polynomial_kernel "
        "sigmoid_kernel",
        AGAINST,
        **MATRIX,
    ),
    Subject("metrics.pairwise.chi2_kernel", {"Y": some_rows}, prepare=counts, rows=2000, columns=200),
    Subject("metrics.nan_euclidean_distances", AGAINST, prepare=with_gaps, columns=1500, **MATRIX),
    Subject("neighbors.kneighbors_graph", {"n_neighbors": 8}, {"mode": "distance"}, 5000),
    Subject("neighbors.radius_neighbors_graph", {"radius": reach}, {"mode": "distance"}, 5000),
    Subject("cluster.kmeans_plusplus", {"n_clusters": 12}, {"n_local_trials": 1}),
    Subject("cluster.estimate_bandwidth", {}, {"quantile": 0.1}, 1500, columns=1500),
]
