"""P6 to P8 on what Hypothesis draws: shapes, types, layouts, awkward columns, weights and parameters."""

import re
import sys
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from promises.catalog import (
    LONG,
    assert_same,
    each_estimator,
    first_batch,
    problem,
    streams,
    takes_sparse,
    takes_weights,
)
from promises.layouts import LAYOUTS
from promises.outcomes import fits, sound_answers
from scipy.sparse import csr_array
from sklearn.base import clone, is_regressor

from fastml._runtime import memory

pytestmark = pytest.mark.filterwarnings("ignore")

N_EXAMPLES = 60 if LONG else 8  # per estimator and test
N_QUERIES = 6
ROOM = 50 << 20
# {name: what becomes of a column of whole numbers from 0 to 15}
COLUMNS = {
    "whole": lambda x, rng: x,
    "continuous": lambda x, rng: x + rng.random(len(x)),
    "signed": lambda x, rng: x - 8 + rng.random(len(x)),
    "flag": lambda x, rng: x > 6,
    "constant": lambda x, rng: 0 * x + 0.1,
    "zero": lambda x, rng: 0 * x,
    "mostly zero": lambda x, rng: x * (rng.random(len(x)) < 0.1),
    "row number": lambda x, rng: np.arange(len(x)),  # twice, it is a duplicate
    "timestamp": lambda x, rng: 1.7e9 + x,
    "tiny": lambda x, rng: 1e-12 * x,
    "heavy tail": lambda x, rng: np.exp(2 * x),
    "neighbouring floats": lambda x, rng: 1 + x * 2.0**-52,
}
WEIGHTS = {
    "none": lambda n, rng: None,
    "counts": lambda n, rng: rng.integers(0, 4, n),
    "one row": lambda n, rng: np.arange(n) == n // 2,
    "far apart": lambda n, rng: 10.0 ** rng.integers(-9, 9, n),
}
NUMBERS = (0, 1, 2, 3, 7, 50, -1, 0.0, 1e-9, 0.01, 0.3, 0.5, 0.99, 1.0, 2.5, 1e6)
ENDS = (0.0, 1e-300, 1 - 1e-16, 1e300, -1e300, np.inf)


@dataclass
class Table:
    """A recipe for data, so that a failure is reported in a line."""

    n_rows: int
    columns: list
    dtype: str
    n_classes: int
    weights: str
    seed: int

    def made_for(self, model):
        """X, y, the keywords of the fit, and queries."""
        rng = np.random.default_rng(self.seed)
        X, y, _ = problem(model, self.n_rows + N_QUERIES, max(2, len(self.columns)), self.seed)
        X = np.column_stack([COLUMNS[name](x, rng) for name, x in zip(self.columns, X.T, strict=False)])
        X = X.astype(self.dtype)
        y = y if is_regressor(model) else np.arange(len(y)) % self.n_classes
        keywords = {"sample_weight": WEIGHTS[self.weights](self.n_rows, rng)} if takes_weights(model) else {}
        return X[N_QUERIES:], y[N_QUERIES:], keywords, X[:N_QUERIES]


def tables(sizes, columns, weights):
    return st.builds(
        Table,
        st.sampled_from(sizes),
        st.lists(st.sampled_from(columns), min_size=1, max_size=9),
        st.sampled_from(["float64", "float32", "int64"]),
        st.sampled_from([2, 3, 5]),
        st.sampled_from(weights),
        st.integers(0, 99),
    )


AWKWARD = tables([17, 1, 2, 3, 5, 8, 33, 65], list(COLUMNS), list(WEIGHTS))
ORDINARY = tables([33, 12, 65], ["continuous", "whole", "signed", "flag", "zero"], ["none", "counts"])


def allowed_values(rule):
    """The names that a rule lists, and those among some usual values that it accepts."""
    flags = (False, True) if "boolean" in rule.description else ()
    return list(filter(rule.accepts, [*re.findall(r"'(\S+)'", rule.description), None, *flags, *NUMBERS]))


@st.composite
def parameters(draw, model):
    names = vars(model).keys() - {"random_state", "verbose"}
    choices = {name: allowed_values(rule) for name, rule in model._rules.items() if name in names}
    chosen = draw(st.lists(st.sampled_from(sorted(filter(choices.get, choices))), min_size=1, max_size=4))
    return {name: draw(st.sampled_from(choices[name])) for name in chosen}


@pytest.fixture
def for_all(model, monkeypatch):
    """for_all(*strategies) runs the function below it on examples that depend only on the estimator's name."""
    providers = sys.modules.get("hypothesis.internal.conjecture.providers")
    if hasattr(providers, "Constants"):  # or the examples would depend on the literals in every loaded module
        monkeypatch.setattr(providers, "_get_local_constants", providers.Constants, raising=False)
    monkeypatch.setattr(memory, "available_memory", lambda: ROOM)  # a category code may be in the millions
    configured = settings(
        max_examples=N_EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    seeded = seed(zlib.crc32(type(model).__name__.encode()))
    return lambda *strategies: lambda check: seeded(configured(given(*strategies)(check)))()


@each_estimator()
def test_any_table_in_any_layout(model, for_all):
    @for_all(AWKWARD, st.sampled_from([name for name in LAYOUTS if name != "list"]))
    def check(table, layout):
        X, y, keywords, queries = table.made_for(model)
        plain, other, form = clone(model), clone(model), LAYOUTS[layout]
        is_fitted = fits(plain, X, y, **keywords)
        assert fits(other, form(X), form(y), **keywords) == is_fitted
        if is_fitted:
            assert_same(sound_answers(other, form(queries)) or {}, sound_answers(plain, queries) or {})


@each_estimator()
def test_any_parameters_that_the_rules_allow(model, for_all):
    @for_all(parameters(model), ORDINARY, st.booleans())
    def check(chosen, table, as_sparse):
        X, y, keywords, queries = table.made_for(model)
        form = csr_array if as_sparse and takes_sparse(model) else np.asarray
        changed = clone(model).set_params(**chosen)
        if fits(changed, form(X), y, **keywords):
            sound_answers(changed, form(queries))


@each_estimator()
def test_each_parameter_at_the_ends_of_its_range(model, subtests):
    X, y, queries = problem(model, 24, 3)
    for name in sorted(model._rules.keys() & vars(model).keys()):
        for value in filter(model._rules[name].accepts, ENDS):
            with subtests.test(f"{name}={value}"):
                changed = clone(model).set_params(**{name: value})
                if fits(changed, X, y):
                    sound_answers(changed, queries, may_overflow=True)


@each_estimator(streams)
def test_any_batches(model, for_all):
    @for_all(AWKWARD, st.integers(1, 4))
    def check(table, n_batches):
        X, y, _, queries = table.made_for(model)
        stream = clone(model)
        for rows in np.array_split(np.arange(len(X)), n_batches):
            if fits(stream, X[rows], y[rows], method="partial_fit", **first_batch(model, y)):
                sound_answers(stream, queries)
