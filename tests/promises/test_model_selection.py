"""Hold-out splits, cross-validation and validation curves work on every estimator."""

import numpy as np
import pytest
from promises.catalog import answers, each_estimator, problem
from sklearn.base import clone

from fastml.model_selection import KFold, cross_val_score, train_test_split, validation_curve

pytestmark = pytest.mark.filterwarnings("ignore")


def checksum(model, X, y=None):
    return sum(float(value.sum()) for value in answers(model, X).values())


@each_estimator()
def test_held_out_scores_agree(model):
    X, y, _ = problem(model, 60)
    folds = KFold(2)
    options = {"scoring": None if hasattr(model, "score") else checksum, "error_score": "raise"}
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, shuffle=False)
    held_out = (options["scoring"] or type(model).score)(clone(model).fit(X_train, y_train), X_test, y_test)
    scores = cross_val_score(model, X, y, cv=folds, **options)
    name, value = next(iter(model.get_params(deep=False).items()))
    _, curve = validation_curve(model, X, y, param_name=name, param_range=[value], cv=folds, **options)
    assert not np.isnan(held_out)
    assert scores[1] == held_out
    np.testing.assert_array_equal(curve, [scores])
