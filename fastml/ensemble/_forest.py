"""Random forests (Breiman 2001) and extremely randomised trees (Geurts, Ernst and Wehenkel 2006)."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import r2_score

from fastml._runtime.class_weights import balancing_factors
from fastml._runtime.estimator import derived
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, DICT, NONE, Rule, instance, one_of
from fastml._runtime.types import Array, Data
from fastml.ensemble._forest_base import FOREST_RULES, BaseForest
from fastml.ensemble._quantiles import LeafVotes, leaf_targets
from fastml.tree._base import CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA, ClassifyingModel, RegressingModel
from fastml.tree._classes import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from fastml.tree._docs import documented
from fastml.tree._growth import Grower


class ForestClassifier(ClassifyingModel, BaseForest):
    _rules: ClassVar[dict[str, Rule]] = {
        **FOREST_RULES,
        "criterion": CLASSIFICATION_CRITERIA,
        "class_weight": DICT
        | instance(list, "a list of dicts")
        | one_of("balanced", "balanced_subsample")
        | NONE,
    }

    def _balances_samples(self) -> bool:
        return self.bootstrap and self.class_weight == "balanced_subsample"

    def _class_weighting(self) -> Any:
        if self.warm_start and isinstance(self.class_weight, str):
            warnings.warn(
                f"class_weight={self.class_weight!r} balances the data of each fit on its own. "
                "With warm_start on changing data, pass fixed weights instead.",
                stacklevel=6,
            )
        return None if self._balances_samples() else self.class_weight

    def _outputs(self) -> list[Any]:
        return [classes.tolist() for classes in (self.classes_ if self.n_outputs_ > 1 else [self.classes_])]

    def _grow_member(
        self, template: Any, grower: Grower, y: Array, prepared: Array, weights: Array | None, seed: int
    ) -> Any:
        if weights is not None and self._balances_samples():
            weights = weights * balancing_factors(y, weights)
        return super()._grow_member(template, grower, y, prepared, weights, seed)

    def _publish_out_of_bag(self, means: Array, y: Array) -> tuple[Array, Array]:
        if self.n_outputs_ == 1:
            self.oob_decision_function_ = means
            return self.classes_[y[:, 0]], self._labels(means)
        if max(self.n_classes_) > 2:
            raise ValueError("With several outputs, oob_score needs each to have at most two classes.")
        self.oob_decision_function_ = np.zeros((len(y), 2, self.n_outputs_))
        for output, shares in enumerate(self._by_output(means)):
            self.oob_decision_function_[:, : shares.shape[1], output] = shares
        truth = np.column_stack([classes[column] for classes, column in zip(self.classes_, y.T, strict=True)])
        return truth, self._labels(means)

    def _default_score(self, truth: Array, predicted: Array, weights: Array | None) -> float:
        return float(np.average((truth == predicted).reshape(len(truth), -1).all(axis=1), weights=weights))


class ForestRegressor(RegressingModel, BaseForest):
    _rules: ClassVar[dict[str, Rule]] = {
        **FOREST_RULES,
        "criterion": REGRESSION_CRITERIA,
        "keep_targets": BOOLEAN,
    }
    keep_targets: bool

    def _grow_member(
        self, template: Any, grower: Grower, y: Array, prepared: Array, weights: Array | None, seed: int
    ) -> Any:
        if not self.keep_targets:
            return super()._grow_member(template, grower, y, prepared, weights, seed)
        leaves = np.empty(len(y), np.int32)
        member = template._holding(grower.grow(prepared, weights, seed, leaves=leaves, prepared=True), seed)
        member._leaf_targets = leaf_targets(leaves, y, weights)
        return member

    def _publish_out_of_bag(self, means: Array, y: Array) -> tuple[Array, Array]:
        self.oob_prediction_ = self._targets(means)
        return y.reshape(self.oob_prediction_.shape), self.oob_prediction_

    def _default_score(self, truth: Array, predicted: Array, weights: Array | None) -> float:
        return float(r2_score(truth, predicted, sample_weight=weights))

    @derived
    def _votes(self) -> LeafVotes:
        return LeafVotes(self.estimators_)

    def predict_quantiles(self, X: Data, quantiles: Data = (0.05, 0.5, 0.95)) -> Array:
        """Quantiles of the training targets that share leaves with each row.

        The result has the shape of `predict`'s, followed by that of `quantiles`, which lie in [0, 1]. Unless
        every leaf holds a single value, the forest must have been fitted with `keep_targets=True`.
        """
        q = np.asarray(quantiles, np.float64)
        if q.ndim > 1 or not ((q >= 0) & (q <= 1)).all():
            raise ValueError(f"quantiles must be a number or a list of numbers in [0, 1]; got {quantiles!r}.")
        leaves = self.apply(X)
        require_memory(8 * len(leaves) * (self.n_outputs_ * q.size + 2 * leaves.shape[1]), "The quantiles")
        found = self._targets(self._votes.quantiles(leaves, q.ravel()))
        return found if q.ndim else found[..., 0]


@documented
class RandomForestClassifier(ForestClassifier):
    """The mean of classification trees with exact splits, each on a bootstrap sample of the rows."""

    _member = DecisionTreeClassifier

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())


@documented
class RandomForestRegressor(ForestRegressor):
    """The mean of regression trees with exact splits, each on a bootstrap sample of the rows."""

    _member = DecisionTreeRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
        keep_targets: bool = False,
    ) -> None:
        self._store(locals())


@documented
class ExtraTreesClassifier(ForestClassifier):
    """The mean of classification trees that choose among random cuts."""

    _member = ExtraTreeClassifier

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
    ) -> None:
        self._store(locals())


@documented
class ExtraTreesRegressor(ForestRegressor):
    """The mean of regression trees that choose among random cuts."""

    _member = ExtraTreeRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Data = None,
        categorical_features: Data = "from_dtype",
        keep_targets: bool = False,
    ) -> None:
        self._store(locals())
