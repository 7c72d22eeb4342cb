"""The single-tree estimators."""

from typing import Any, ClassVar, Self

from sklearn.base import clone
from sklearn.utils import Bunch, metadata_routing
from sklearn.utils.validation import check_is_fitted

from fastml._runtime.estimator import fitting
from fastml._runtime.parameters import DICT, NONE, Rule, instance, one_of
from fastml._runtime.targets import check_target, check_weights
from fastml._runtime.types import Array, Data, Matrix
from fastml.tree._base import (
    CLASSIFICATION_CRITERIA,
    GROWTH_RULES,
    REGRESSION_CRITERIA,
    ClassifyingModel,
    RegressingModel,
    TreeModel,
    counted_rows,
    growth_rules,
    seed_of,
)
from fastml.tree._categories import fit_features, predict_features
from fastml.tree._docs import documented
from fastml.tree._growth import Columns, Grower
from fastml.tree._structure import Tree

_TREE_RULES = {**GROWTH_RULES, "splitter": one_of("best", "random")}
_DESCRIPTION = ("n_features_in_", "is_categorical_", "categories_")
_UNROUTED = {"check_input": metadata_routing.UNUSED}


class BaseDecisionTree(TreeModel):
    """The methods of every single tree. Input is checked whatever `check_input` says."""

    __metadata_request__fit = _UNROUTED
    __metadata_request__predict = _UNROUTED
    splitter: str
    random_state: Any
    tree_: Tree
    max_features_: int | None

    def _random_cuts(self) -> bool:
        return self.splitter == "random"

    @fitting
    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Grow the tree. X may be sparse, or hold NaN for missing values; y may have several outputs."""
        X = fit_features(self, X)
        y = check_target(self, y, X.shape[0], numeric=isinstance(self, RegressingModel), multi_output=True)
        y, weights = self._learn_targets(y, check_weights(sample_weight, len(y)))
        grower = self._grower(Columns(X, self.is_categorical_), counted_rows(weights, len(y)))
        self.tree_ = grower.grow(y, weights, seed_of(self.random_state))
        return self

    def _describe_like(self, ensemble: Any) -> Self:
        """Makes this the template of an ensemble's members: one output, on the ensemble's columns."""
        self.is_categorical_ = self.categories_ = None
        self.__dict__.update(
            (name, ensemble.__dict__[name]) for name in _DESCRIPTION if name in ensemble.__dict__
        )
        self.n_outputs_ = 1
        return self

    def _grower(self, columns: Columns, n_rows: int, n_threads: int | None = None) -> Grower:
        """A grower for these parameters. Fractions of the rows are taken of `n_rows`."""
        rules = growth_rules(self, n_rows)
        self.max_features_ = rules.max_features
        return Grower(columns, rules, self._class_counts(), self.n_outputs_, n_threads)

    def _holding(self, tree: Tree, random_state: Any) -> Self:
        """A fitted copy of this template."""
        member = object.__new__(type(self))
        member.__dict__.update(self.__dict__, tree_=tree, random_state=random_state)
        member.__dict__.pop("_derived", None)
        return member

    def _mean_values(self, X: Matrix) -> Array:
        return self.tree_.walker.sums(X)

    def apply(self, X: Data, check_input: bool = True) -> Array:
        """The leaf that each row reaches, as an index into the arrays of `tree_`."""
        X = predict_features(self, X)
        return self.tree_.walker.leaves(X)[:, 0]

    def decision_path(self, X: Data, check_input: bool = True) -> Matrix:
        """A sparse (n_samples, n_nodes) matrix with ones at the nodes that each row passes."""
        leaves = self.apply(X)
        return self.tree_.paths_to(leaves)

    def get_depth(self) -> int:
        """The greatest number of splits above any leaf."""
        check_is_fitted(self)
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return self.tree_.n_leaves

    def cost_complexity_pruning_path(self, X: Data, y: Data, sample_weight: Data = None) -> Bunch:
        """`ccp_alphas` at which the full tree loses a branch, and its leaves' total `impurities` after."""
        alphas, impurities = (
            clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight).tree_.pruning_path()
        )
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the total decrease of impurity."""
        check_is_fitted(self)
        return self.tree_.compute_feature_importances()


@documented
class DecisionTreeClassifier(ClassifyingModel, BaseDecisionTree):
    """A classification tree whose every split is the best of an exact search."""

    __metadata_request__predict_proba = _UNROUTED
    _rules: ClassVar[dict[str, Rule]] = {
        **_TREE_RULES,
        "criterion": CLASSIFICATION_CRITERIA,
        "class_weight": DICT | instance(list, "a list of dicts") | one_of("balanced") | NONE,
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())

    def predict(self, X: Data, check_input: bool = True) -> Array:
        """The most probable class of each row, and of each output. Ties go to the first class."""
        return super().predict(X)

    def predict_proba(self, X: Data, check_input: bool = True) -> Any:
        """The classes' shares of each row's leaf, (n_samples, n_classes); for several outputs, a list."""
        return super().predict_proba(X)


@documented
class DecisionTreeRegressor(RegressingModel, BaseDecisionTree):
    """A regression tree whose every split is the best of an exact search."""

    _rules: ClassVar[dict[str, Rule]] = {**_TREE_RULES, "criterion": REGRESSION_CRITERIA}

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())

    def predict(self, X: Data, check_input: bool = True) -> Array:
        """The value of each row's leaf: (n_samples,), or (n_samples, n_outputs)."""
        return super().predict(X)


@documented
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A classification tree that draws one random cut for each drawn feature, and takes the best."""

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())


@documented
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A regression tree that draws one random cut for each drawn feature, and takes the best."""

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "random",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())
