"""Model files, pickle and joblib carry one state, and no file can send a kernel out of bounds."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from promises.catalog import answers, assert_same, each_estimator, problem, takes_sparse
from promises.forgery import crashes
from promises.specimens import SPECIMENS
from scipy.sparse import csr_array, issparse

import fastml

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def saved(model):
    fastml.save(model, file := io.BytesIO())
    return file.getvalue()


@each_estimator()
def test_a_loaded_model_is_the_same_model(model):
    assert repr(fastml.load(io.BytesIO(saved(model)))) == repr(model)
    X, y, queries = problem(model)
    for form in (np.float32, pd.DataFrame, *[csr_array] * takes_sparse(model)):
        named = {"columns": list("abcde")} if form is pd.DataFrame else {}
        content = saved(model.fit(form(X, **named), y))
        expected, loaded = answers(model, form(queries, **named)), fastml.load(io.BytesIO(content))
        assert_same(answers(loaded, form(queries, **named)), expected)
        assert vars(loaded).keys() - {"_derived"} == vars(model).keys() - {"_derived"}
        assert saved(model) == content  # queries leave no packed form behind in the state


def plain(answer):
    if issparse(answer):
        return answer.toarray()
    is_ragged = isinstance(answer, tuple) or getattr(answer, "dtype", None) == np.dtype(object)
    return list(map(plain, answer)) if is_ragged else answer


@pytest.mark.parametrize("name", SPECIMENS)
def test_files_pickles_and_memory_maps_give_the_same_answers(name, tmp_path):
    model, calls = SPECIMENS[name](False)
    joblib.dump(model, tmp_path / "model")
    copies = (
        fastml.load(io.BytesIO(saved(model))),
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model", mmap_mode="r"),
    )
    for method, call in [*calls.items(), *list(calls.items())[:1]]:  # the first again, after any refit
        expected = plain(call(model))
        for copy in copies:
            np.testing.assert_equal(plain(call(copy)), expected, err_msg=method)


@pytest.mark.parametrize("name", SPECIMENS)
def test_an_altered_file_does_not_crash(name):
    found = crashes(*SPECIMENS[name](False), *SPECIMENS[name](True))
    assert not found
