import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from fastml import tree
from fastml.ensemble import RandomFernsClassifier
from fastml.interop import to_sklearn


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("name", [name for name in tree.__all__ if "Tree" in name])
def test_a_converted_tree_is_the_same_tree(name, n_outputs):
    rng = np.random.default_rng(0)
    X, y = rng.integers(20, size=(200, 4)).astype(float), rng.integers([3, 2], size=(200, 2))[:, :n_outputs]
    X[rng.random(X.shape) < 0.1] = np.nan
    ours = getattr(tree, name)(max_depth=5, random_state=0).fit(X, y.squeeze())
    theirs = to_sklearn(ours)
    assert type(theirs) is getattr(sklearn.tree, name)
    assert theirs.get_params().items() <= ours.get_params().items()
    assert_array_equal(theirs.apply(X), ours.apply(X))
    assert_array_equal(theirs.predict(X), ours.predict(X))
    assert_allclose(theirs.feature_importances_, ours.feature_importances_)
    assert sklearn.tree.export_text(theirs).count("\n") == 3 * ours.get_n_leaves() - 2


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(NotFittedError):
        to_sklearn(tree.DecisionTreeRegressor())
    with pytest.raises(ValueError, match="categorical"):
        to_sklearn(tree.DecisionTreeRegressor(categorical_features=[0]).fit([[0], [1]], [0, 1]))
    with pytest.raises(TypeError, match="RandomFernsClassifier"):
        to_sklearn(RandomFernsClassifier())
