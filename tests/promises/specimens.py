"""Models for the tests of stored state, each with every call that reads it: all estimators, their other
settings, and the models that are not estimators."""

from contextlib import suppress
from functools import partial
from inspect import signature
from operator import methodcaller

import numpy as np
import sklearn.gaussian_process.kernels
from promises.catalog import METHODS, PACKAGE_OF, build, problem
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from fastml import graphical, stats
from fastml.gaussian_process import kernels

KINDS = {kind.__name__: kind for kind in PACKAGE_OF}
QUERIES = (
    *METHODS,
    *("apply", "decision_path", "radius_neighbors", "staged_predict", "predict_quantiles", "decode"),
)
# For whichever estimator takes them
QUICK = {"n_estimators": 2, "reg_param": 0.1, "cv": 2, "max_depth": 3, "keep_targets": True}
CATEGORIES = {"categorical_features": [0, 1]}
ALL_KERNELS = sum(
    (kernels.RationalQuadratic(), kernels.DotProduct() ** 2, kernels.WhiteKernel()),
    2 * kernels.Matern(nu=0.7),
)
THEIR_KERNEL = sklearn.gaussian_process.kernels.RBF(3.0) * 2 + sklearn.gaussian_process.kernels.WhiteKernel()

# "form" is how X is given, and no parameter.
SETTINGS = [
    *(("SVC", {"kernel": name}) for name in ("linear", "poly", "sigmoid")),
    ("SVC", {"kernel": "precomputed", "form": "products"}),
    ("SVC", {"form": "sparse"}),
    ("SVC", {"probability": True}),
    ("SVR", {"kernel": "linear", "form": "sparse"}),
    ("DecisionTreeClassifier", CATEGORIES),
    ("RandomForestRegressor", CATEGORIES),
    ("HistGradientBoostingClassifier", CATEGORIES),
    ("HistGradientBoostingRegressor", {"loss": "quantile", "quantile": 0.3}),
    ("GradientBoostingRegressor", {"loss": "huber"}),
    *(("KNeighborsRegressor", {"metric": name}) for name in ("mahalanobis", "seuclidean", "cosine")),
    ("KNeighborsRegressor", {"algorithm": "kd_tree", "weights": "distance", "p": 3}),
    ("KNeighborsRegressor", {"metric": "precomputed", "form": "distances"}),
    ("KNeighborsClassifier", {"form": "sparse"}),
    ("KMedoids", {"metric": "precomputed", "form": "distances"}),
    ("KMedoids", {"metric": "mahalanobis"}),
    ("Isomap", {"metric": "precomputed", "form": "distances"}),
    ("KernelDensity", {"kernel": "tophat", "metric": "mahalanobis", "bandwidth": 9}),
    ("KernelDensity", {"metric": "canberra"}),
    *(("GaussianMixture", {"covariance_type": name}) for name in ("tied", "diag")),
    ("GaussianHMM", {"covariance_type": "tied"}),
    ("StructuredSVM", {"model": "chain"}),
    ("SGDClassifier", {"average": True, "loss": "log_loss"}),
    ("KNNImputer", {"add_indicator": True, "missing_values": 3}),
    ("PCA", {"whiten": True}),
    ("GaussianProcessRegressor", {"kernel": ALL_KERNELS, "optimizer": None}),
    ("GaussianProcessRegressor", {"kernel": THEIR_KERNEL, "optimizer": None, "normalize_y": True}),
]


def _in_form(X, fitted, form):
    if form in ("products", "distances"):
        return X @ fitted.T / 100 if form == "products" else cdist(X, fitted)
    return csr_array(X) if form == "sparse" else X


def _ask(method, *arguments, **options):
    def call(model):
        answer = getattr(model, method)(*arguments, **options)
        return list(answer) if method.startswith("staged") else answer

    return call


def _warm_start(model, X, y):
    """One more round of fitting."""
    if hasattr(model, "n_estimators"):
        model.n_estimators += 1
    elif hasattr(model, "max_iter"):
        model.max_iter = model.max_iter + 1 if hasattr(model, "max_leaf_nodes") else 1
    model.warm_start = True
    model.fit(X, y)


def _calls(model, X, y, queries):
    calls = {name: _ask(name, queries) for name in QUERIES if hasattr(model, name)}
    if "predict_quantiles" in calls:
        calls["predict_quantiles"] = _ask("predict_quantiles", queries, [0.5])
    for first in list(calls)[:1]:
        calls[first] = _ask(first, queries[:1])  # against one row, more shapes broadcast
        with suppress(TypeError, ValueError):  # only some settings take sparse rows
            getattr(model, first)(csr_array(queries))
            calls["sparse"] = _ask(first, csr_array(queries))
    if "predict" in calls and "return_std" in signature(model.predict).parameters:
        calls["return_std"] = _ask("predict", queries, return_std=True)
    if hasattr(model, "inverse_transform"):
        calls["inverse_transform"] = _ask("inverse_transform", model.transform(queries))
    if hasattr(model, "sample") and getattr(model, "metric", "") != "canberra":
        seed = {"random_state": 0} if "random_state" in signature(model.sample).parameters else {}
        calls["sample"] = _ask("sample", 5, **seed)
    if hasattr(model, "kneighbors"):
        calls["own neighbours"] = _ask("kneighbors")
    if hasattr(model, "kernel_"):
        calls["likelihood"] = _ask("log_marginal_likelihood", model.kernel_.theta, eval_gradient=True)
    if hasattr(model, "feature_importances_"):
        calls["importances"] = lambda model: model.feature_importances_
    if hasattr(model, "partial_fit"):
        calls["partial_fit"] = lambda model: model.partial_fit(X, y) and None
    if hasattr(model, "warm_start") and not hasattr(model, "cv"):
        calls["warm_start"] = partial(_warm_start, X=X, y=y)
    return calls


def _estimator(name, settings, other):
    """`other` asks for the same model on more rows and columns, and with two classes in place of three."""
    model = build(KINDS[name]).set_params(**{k: v for k, v in settings.items() if k != "form"})
    X, y, queries = problem(model, 60, 19) if other else problem(model, 40)
    if name.startswith("HistGradient"):
        model.max_iter = 2
    if name.startswith(("SV", "NuSV", "OneClass")):
        model.tol = 1e-3
    y = y % 2 if other and y.dtype.kind == "i" else y
    model.set_params(**{k: v for k, v in QUICK.items() if k in model.get_params() and k not in settings})
    X, queries = (_in_form(rows, X, settings.get("form")) for rows in (X, queries[:7]))
    return model.fit(X, y), _calls(model, X, y, queries)


def _graph_calls(evidence, pair, *methods):
    options = {"random_state": 0, "as_frame": False}
    calls = {
        "marginals": _ask("marginals", evidence),
        "joint": _ask("joint", pair),
        "best": _ask("most_probable_explanation", evidence),
        "log_probability": _ask("log_probability", evidence),
        "sample": _ask("sample", 9, **options),
        "sample given": _ask("sample", 9, evidence, **options),
    }
    optional = {
        "gibbs": _ask("gibbs", 3, evidence, burn_in=2, **options),
        "loopy_marginals": _ask("loopy_marginals", evidence),
        "graph_cut": _ask("graph_cut", evidence),
    }
    return calls | {name: optional[name] for name in methods}


def _network(other):
    data = dict(zip("cab", np.random.default_rng(0).integers(2 + 3 * other, size=(3, 200)), strict=True))
    network = graphical.BayesianNetwork.from_data(data, {"b": ["a"], "c": ["a", "b"][other:]}, prior=1.0)
    return network, _graph_calls({"b": 1}, ["a", "c"]) | {"bic": _ask("bic", data)}


def _field(other):
    k, rng = 2 + 3 * other, np.random.default_rng(0)
    factors = [(list(pair), rng.random((k, k))) for pair in ("ab", "bc", "ca")]
    field = graphical.MarkovRandomField(dict.fromkeys("abc", k), factors)
    return field, _graph_calls({"b": 1}, ["a", "c"], "gibbs", "loopy_marginals")


def _grid(other):
    grid = graphical.MarkovGrid(np.random.default_rng(0).random((3, 3 + other, 3 - other)), 0.2, [1.0, 2.0])
    return grid, _graph_calls({(0, 1): 1}, [(0, 0), (1, 1)], "gibbs", "loopy_marginals", "graph_cut")


def _kernel(other):
    kernel = kernels.RBF([1.0, 2.0, 3.0][other:]) * kernels.ExpSineSquared() + ALL_KERNELS
    return kernel, {"gradient": methodcaller("__call__", np.eye(3 - other), eval_gradient=True)}


def _belief(belief, x, other):
    return belief, {"likelihood": _ask("log_evidence" if hasattr(belief, "update") else "log_likelihood", x)}


BELIEFS = [
    (stats.Bernoulli(0.3), [0, 1]),
    (stats.BetaPrior(2, 3), [0, 1]),
    (stats.Categorical([0.2, 0.8], ["a", "b"]), ["b"]),
    (stats.DirichletPrior([1, 2], ["a", "b"]), ["b"]),
    (stats.Gaussian([0, 1], 2), np.eye(2)),
    (stats.GaussianMeanPrior([0, 1], 2, 3), np.eye(2)),
    (stats.NormalInverseWishartPrior([0, 1], 1, 3, 2), np.eye(2)),
]


def _label(name, settings):
    return "-".join([name, *(v if isinstance(v, str) else k for k, v in settings.items())])


# {name: a function of `other` that gives a fitted model and its calls}
SPECIMENS = {
    **{name: partial(_estimator, name, {}) for name in KINDS if name != "CosineSparseCoder"},
    **{_label(name, settings): partial(_estimator, name, settings) for name, settings in SETTINGS},
    **{"BayesianNetwork": _network, "MarkovRandomField": _field, "MarkovGrid": _grid, "Kernel": _kernel},
    **{type(belief).__name__: partial(_belief, belief, x) for belief, x in BELIEFS},
}
