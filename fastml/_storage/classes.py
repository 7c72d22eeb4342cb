"""The classes that a file may name. A name is part of the format, so it stays when its class moves."""

import pkgutil
from functools import cache
from importlib import import_module

# Each exported class of these packages is stored under its public name, such as "svm.SVC".
PACKAGES = (
    *("cluster", "decision", "decomposition", "density", "discriminant_analysis", "ensemble"),
    *("gaussian_process", "gaussian_process.kernels", "graphical", "hmm", "impute", "linear_model"),
    *("manifold", "mixture", "naive_bayes", "neighbors", "stats", "structured", "svm", "tree"),
)

_METRICS = (
    *("Kind", "Metric", "Cosine", "Correlation", "Haversine", "Stretched", "Jaccard", "NanEuclidean"),
    *("Computed", "Precomputed"),
)
_LOSSES = (
    *("SquaredError", "AbsoluteError", "PinballLoss", "HuberLoss", "PoissonLoss", "GammaLoss"),
    *("LogisticLoss", "ExponentialLoss", "MultinomialLoss"),
)
_KERNELS = (
    *("ConstantKernel", "WhiteKernel", "RBF", "Matern", "RationalQuadratic", "ExpSineSquared", "DotProduct"),
    *("PairwiseKernel", "Sum", "Product", "Exponentiation"),
)
PARTS = {
    "Tree": "fastml.tree._structure:Tree",
    "ConstantGuess": "fastml.ensemble._exact_fit:ConstantGuess",
    "Moments": "fastml._moments.summary:Moments",
    "PolynomialBasis": "fastml.linear_model._polynomial:Basis",
    "Index": "fastml._distance.index:Index",
    "HMMMonitor": "fastml.hmm._base:Monitor",
    "MissingIndicator": "fastml.impute._knn:Indicator",
    "KernelSample": "fastml.density._sums:Sample",
    **{f"metric.{name}": f"fastml._distance.metrics:{name}" for name in _METRICS},
    **{f"loss.{name}": f"fastml._loss.losses:{name}" for name in _LOSSES},
    # scikit-learn's kernels, which a Gaussian process keeps as its parameter
    **{f"sklearn.{name}": f"sklearn.gaussian_process.kernels:{name}" for name in _KERNELS},
    # scikit-learn's containers, which may hold fastml's estimators
    "sklearn.Pipeline": "sklearn.pipeline:Pipeline",
    "sklearn.FeatureUnion": "sklearn.pipeline:FeatureUnion",
    "sklearn.ColumnTransformer": "sklearn.compose:ColumnTransformer",
    "sklearn.TransformedTargetRegressor": "sklearn.compose:TransformedTargetRegressor",
    "sklearn.SelectFromModel": "sklearn.feature_selection:SelectFromModel",
}


@cache
def class_named(name: str) -> type | None:
    if name in PARTS:
        return pkgutil.resolve_name(PARTS[name])
    package, _, member = name.rpartition(".")
    if package not in PACKAGES or member not in (module := import_module(f"fastml.{package}")).__all__:
        return None
    found = getattr(module, member)
    return found if isinstance(found, type) and found.__module__.startswith("fastml.") else None


@cache
def name_of(kind: type) -> str | None:
    kind = vars(kind).get("_ordinary", kind)  # an estimator of fastml.dask is stored as its namesake
    family = kind.__module__.removeprefix("fastml.").partition(".")[0]
    names = [f"{package}.{kind.__name__}" for package in PACKAGES if package.partition(".")[0] == family]
    names += [name for name, path in PARTS.items() if path.endswith(f":{kind.__name__}")]
    return next((name for name in names if class_named(name) is kind), None)
