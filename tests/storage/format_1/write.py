"""Wrote the files in this folder: `PYTHONPATH=. python tests/storage/format_1/write.py`.

Format 1 is frozen, so they are never written again. Each `NAME.fastml` has a `NAME.npz` beside it, with the
queries and, under each method's name, its answer.
"""

from pathlib import Path

import numpy as np
from sklearn.base import is_regressor

import fastml
from fastml import (
    cluster,
    decision,
    decomposition,
    density,
    discriminant_analysis,
    ensemble,
    gaussian_process,
    graphical,
    hmm,
    impute,
    linear_model,
    manifold,
    mixture,
    naive_bayes,
    neighbors,
    stats,
    structured,
    svm,
    tree,
)
from fastml.gaussian_process.kernels import RBF, WhiteKernel

FOLDER = Path(__file__).parent
METHODS = ("predict", "predict_proba", "decision_function", "score_samples", "transform")
CATEGORIES = {"categorical_features": [3]}

ESTIMATORS = {
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=3),
    "bayesian_regression": linear_model.BayesianLinearRegression(),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=2, loss="huber"),
    "decision": decision.MinimumRiskClassifier(naive_bayes.GaussianNB()),
    "dictionary": decomposition.DictionaryLearning(3, max_iter=5, transform_algorithm="lasso_lars"),
    "discriminant": discriminant_analysis.QuadraticDiscriminantAnalysis(),
    "ferns": ensemble.RandomFernsClassifier(n_estimators=3, depth=3),
    "forest": ensemble.RandomForestClassifier(3),
    "gaussian_process": gaussian_process.GaussianProcessRegressor(2 * RBF() + WhiteKernel(), optimizer=None),
    "hist_boosting": ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=3, **CATEGORIES),
    "histogram": density.HistogramDensity(3, range=(-20, 20), smoothing=0.1),
    "imputer": impute.KNNImputer(missing_values=1, add_indicator=True),
    "isolation": ensemble.IsolationForest(n_estimators=3),
    "isomap": manifold.Isomap(n_neighbors=12),
    "kernel_density": neighbors.KernelDensity(),
    "kmeans": cluster.KMeans(3),
    "kmedoids": cluster.KMedoids(3, metric="manhattan"),
    "lasso": linear_model.Lasso(0.05),
    "logistic": linear_model.LogisticRegression(),
    "mixture": mixture.GaussianMixture(2),
    "naive_bayes": naive_bayes.CategoricalNB(),
    "neighbors": neighbors.KNeighborsClassifier(metric="mahalanobis"),
    "pca": decomposition.PCA(2, whiten=True),
    "polynomial": linear_model.PolynomialRegression(2),
    "structured": structured.StructuredSVM(C=0.01, tol=0.1),
    "svm": svm.SVC(),
    "tree": tree.DecisionTreeRegressor(max_depth=4, **CATEGORIES),
}


def write(name, model, queries, answers):
    fastml.save(model, FOLDER / f"{name}.fastml")
    np.savez(FOLDER / f"{name}.npz", queries=queries, **answers)


def write_arrays(name, model, queries, methods=METHODS):
    write(name, model, queries, {m: getattr(model, m)(queries) for m in methods if hasattr(model, m)})


def main():
    rng = np.random.default_rng(0)
    labels = np.arange(42) % 3
    rows = np.column_stack([abs(rng.normal(3 + labels[:, None], 1.5, (42, 3))), rng.integers(4, size=42)])
    X, queries, values = rows[:36], rows[36:], rows[:36] @ [1, -1, 0.5, 2] + rng.normal(size=36)
    for name, model in ESTIMATORS.items():
        if "random_state" in model.get_params():
            model.random_state = 0
        write_arrays(name, model.fit(X, values if is_regressor(model) else labels[:36]), queries)
    write_arrays(
        "hmm", hmm.GaussianHMM(2, n_iter=50, random_state=0).fit(X), queries, ("predict_proba", "score")
    )
    write_arrays(
        "stats", stats.NormalInverseWishartPrior(X[0], 1, 5, 2).update(X), queries, ("log_evidence",)
    )

    data = dict(zip("abc", rng.integers(3, size=(3, 100)), strict=True))
    grid = graphical.MarkovGrid(rng.random((3, 3, 2)), 0.3, [1.0, 2.0])
    write_arrays("grid", grid, np.array([[1, -1, -1], [-1, -1, -1], [-1, 0, -1]]), ("marginals", "graph_cut"))
    for name, model in {
        "network": graphical.BayesianNetwork.from_data(data, {"b": ["a"], "c": ["a", "b"]}, prior=1.0),
        "field": graphical.MarkovRandomField(
            dict.fromkeys("abc", 3), [(list(pair), rng.random((3, 3))) for pair in ("ab", "bc", "ca")]
        ),
    }.items():
        evidence = np.array((1, 2), [("a", np.int64), ("c", np.int64)])
        write(name, model, evidence, {"log_probability": model.log_probability({"a": 1, "c": 2})})


if __name__ == "__main__":
    main()
