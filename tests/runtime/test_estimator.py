import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from fastml._runtime import parameters as rules
from fastml._runtime.counters import count, counting
from fastml._runtime.estimator import Estimator, derived, fitting
from fastml._runtime.inputs import fit_input, predict_input

X = np.arange(6.0).reshape(3, 2)


class Mean(Estimator):
    _rules: ClassVar = {"power": rules.integer(1) | rules.NONE}

    def __init__(self, power=1):
        self.power = power

    @fitting
    def fit(self, X, failure=None):
        self.mean_ = fit_input(self, X).mean()
        if failure:
            raise failure
        return self

    @derived
    def _raised(self):
        count("builds", 1)
        return self.mean_**self.power

    def predict(self, X):
        return np.full(len(predict_input(self, X)), self._raised)


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_failed_fit_restores_the_model(failure):
    for model in (Mean(), Mean().fit(X)):
        before = dict(vars(model))
        with pytest.raises(failure):
            model.fit(pd.DataFrame({"a": [9.0]}), failure)
        assert vars(model) == before


def test_derived_form_is_built_once_and_follows_the_attributes():
    model = Mean().fit(X)
    with counting() as counts:
        assert model.predict(X)[0] == model.predict(X)[0] == 2.5
        model.mean_ = 3
        assert model.predict(X)[0] == 3
        assert model.set_params(power=2).predict(X)[0] == 9
    assert counts == {"builds": 3}
    assert "_derived" not in vars(pickle.loads(pickle.dumps(model)))


def test_queries_must_have_the_fitted_columns():
    frame = pd.DataFrame(X, columns=["a", "b"])
    with pytest.raises(NotFittedError):
        Mean().predict(X)
    with pytest.raises(ValueError, match="expecting 2 features"):
        Mean().fit(X).predict(X[:, :1])
    with pytest.raises(ValueError, match="feature names"):
        Mean().fit(frame).predict(frame[["b", "a"]])
    with pytest.warns(UserWarning, match="feature names"):
        Mean().fit(frame).predict(X)
    assert not hasattr(Mean().fit(frame).fit(X), "feature_names_in_")


def test_bad_parameter_names_its_rule():
    with pytest.raises(ValueError, match=r"'power' .* Mean must be an integer of at least 1 or None. Got 0"):
        Mean(power=0).fit(X)


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (rules.integer(1, 3), [1, np.uint8(3)], [0, 4, 2.0, "2", None]),
        (rules.real(0, 1, "(]"), [1, np.float32(0.5)], [0, 1.1, np.nan, "1", 1j]),
        (rules.real(), [-1e300], [np.inf, -np.inf, np.nan]),
        (rules.real(0, np.inf, "[]"), [0, np.inf], [-1e-300]),
        (rules.one_of("a"), ["a"], ["b", np.array(["a"])]),
        (rules.ARRAY_LIKE, [[1], X], ["text", 1, None]),
        (rules.N_JOBS, [None, -1, 2], [0, 1.0]),
        (rules.RANDOM_STATE, [0, np.random.RandomState(0)], [-1, 2**32]),
    ],
)
def test_rules(rule, good, bad):
    assert all(map(rule.accepts, good))
    assert not any(map(rule.accepts, bad))


def test_counts_reach_every_open_block_and_no_other():
    count("rows", 1)
    with counting() as outer:
        count("rows", 2)
        with counting() as inner:
            count("rows", 4)
    count("rows", 8)
    assert (outer, inner) == ({"rows": 6}, {"rows": 4})
