"""What the suite needs to know about particular estimators. In the keys, `*` stands for any text."""

# Parameters for every test, where the defaults and catalog.SMALL will not do.
PARAMETERS = {
    # Neighbours and clustering
    "KNeighborsTransformer": {"n_neighbors": 3},
    "HistogramDensity": {"bins": 80, "range": (-200, 200), "smoothing": 0.1},  # no score is infinite
    # Decompositions
    "*PCA": {"n_components": 2},
    # Mixtures
    "*GaussianMixture": {"n_components": 2},
    "DirichletProcessMixture": {"n_sweeps": 5},
    # Sequences
    "*HMM": {"n_components": 2, "n_iter": 4, "tol": float("-inf")},
    "GMMHMM": {"n_mix": 2, "covariance_type": "full"},
    "CategoricalHMM": {"n_features": 16, "emissionprob_prior": 1.5},
    "StructuredSVM": {"model": "multiclass", "C": 0.01, "tol": 0.1},
    # Support vector machines
    "*SV[CR]": {"tol": 1e-9},
    "OneClassSVM": {"tol": 1e-9},
    "NuSVC": {"nu": 0.3},
    "SVCCV": {"tol": 1e-9, "Cs": [0.5, 2], "gammas": 2},
    # Embeddings
    "Isomap": {"radius": None},
    # Lasso and sparse coding
    "*DictionaryLearning": {"max_iter": 5, "n_components": 4},
    "Lasso": {"alpha": 0.05},
    "ElasticNet": {"alpha": 0.05},
    # Generalised linear models
    "LogisticRegression": {"tol": 1e-11},
    "PoissonRegressor": {"tol": 1e-11},
    "GammaRegressor": {"tol": 1e-11},
    # Trees and forests
    "IsolationForest": {"n_estimators": 20},
    # Boosting and ferns
    "HistGradientBoosting*": {"max_iter": 10, "min_samples_leaf": 1},
}

# These hold an n x n array, so the tests on many rows give them fewer.
QUADRATIC = (
    "AffinityPropagation",
    "GaussianProcessRegressor",
    "Isomap",
    "SpectralClustering",
    "SpectralEmbedding",
)

TAKES_INFINITY = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")  # as in scikit-learn

LABELS_BEYOND_CLASSES = ("outlier_label", "reject_cost")  # parameters that add an answer to classes_

# Parameters that count rounds or draws, so that a large value asks for time and not for memory.
ROUNDS = (
    *("max_iter", "n_iter", "n_init", "n_sweeps", "n_split_merge", "n_restarts_optimizer"),
    *("iterated_power", "convergence_iter", "n_iter_no_change", "max_no_improvement", "max_samples"),
)

# Their time grows with rows times classes, so only the long run gives them 10,000 classes.
SLOW_WITH_MANY_CLASSES = (
    *("AdaBoostClassifier", "DecisionTreeClassifier", "RandomForestClassifier"),
    *("LinearSVC", "SGDClassifier", "StructuredSVM"),
)

IN_SEQUENCE = "A row's state depends on the rows around it."
RANDOMISED = "Weights equal repeated rows only in distribution, since the method draws rows at random."

# {estimators: {scikit-learn's check, or a test of this suite: why it cannot pass}}
EXPECTED_FAILURES = {
    # Neighbours and clustering
    "KNeighbors[CR]*": {"check_sample_weight_equivalence_*": "n_neighbors counts rows, not weight."},
    "KMedoids": {"check_sample_weight_equivalence_*": RANDOMISED},
    "*KMeans": {"check_sample_weight_equivalence_*": RANDOMISED},
    # Mixtures
    "*GaussianMixture": {
        "check_sample_weight_equivalence_*": RANDOMISED,
        "test_units_do_not_matter": "reg_covar is in the data's units.",
    },
    # Sequences
    "*HMM": {
        "test_batching_does_not_change_a_bit": IN_SEQUENCE,
        "check_methods_s*_invariance": IN_SEQUENCE,
    },
    "[CP]*HMM": {
        "test_origin_does_not_matter": "Symbols and counts have no origin.",
        "test_units_do_not_matter": "Symbols and counts have no units.",
    },
    "StructuredSVM": {
        "check_sample_weight_equivalence_*": "The two fits agree only to within the duality gap.",
        "test_origin_does_not_matter": "The objective penalises the intercept.",
        "test_units_do_not_matter": "The objective penalises the coefficients in the data's units.",
    },
    # Support vector machines
    "NuSVC": {"check_class_weight_classifiers": "With class weights this unequal, no useful nu is feasible."},
    "LinearSV[CR]": {
        "test_origin_does_not_matter": "The objective penalises the intercept.",
        "test_units_do_not_matter": "The objective penalises the coefficients in the data's units.",
    },
    # Gaussian processes and Bayes classifiers
    "BernoulliNB": {"test_origin_does_not_matter": "The threshold is a fixed value."},
    "C*NB": dict.fromkeys(["test_origin_*", "test_units_*"], "The values are counts or category codes."),
    "MultinomialNB": dict.fromkeys(["test_origin_*", "test_units_*"], "The values are counts."),
    "QuadraticDiscriminantAnalysis": {
        "test_units_do_not_matter": "decision_function is a log density. tests/bayes checks the probabilities."
    },
    "GaussianProcessRegressor": {
        "test_units_do_not_matter": "Length scales and their bounds are in the data's units.",
    },
    # Lasso and sparse coding
    "Lasso": {"test_units_do_not_matter": "alpha is in the data's units."},
    "CosineSparseCoder": {
        "test_a_loaded_model_*": "A file cannot hold this adapter. tests/decomposition saves one."
    },
    "ElasticNet*": {"test_units_do_not_matter": "The two penalties are in different units of the data."},
    # Generalised linear models and stochastic descent
    "LogisticRegression": {"test_units_do_not_matter": "The penalty is in the data's units."},
    "PoissonRegressor": {"test_units_do_not_matter": "The penalty is in the data's units."},
    "GammaRegressor": {"test_units_do_not_matter": "The penalty is in the data's units."},
    "SGD*": {
        "check_sample_weight_equivalence_*": "One step of weight k is not k steps.",
        "test_origin_does_not_matter": "The steps are defined on the columns as they are.",
        "test_units_do_not_matter": "Likewise.",
        "test_sparse_forms": "On sparse rows the intercept takes shorter steps, as in scikit-learn.",
    },
    # Trees and forests
    "*Forest*": {"check_sample_weight_equivalence_*": RANDOMISED},
    # Boosting and ferns
    "HistGradientBoosting*": {"test_a_fit_that_is_cut_short_*": "max_iter is the number of trees."},
    "AdaBoostRegressor": {"check_sample_weight_equivalence_*": RANDOMISED},
    "RandomFernsClassifier": {"check_sample_weight_equivalence_*": RANDOMISED},
    # Least squares
    "Ridge*": {"test_units_do_not_matter": "The objective penalises the coefficients in the data's units."},
    "Bayesian[LR]*": {"test_units_do_not_matter": "The priors are stated in the data's units."},
}
