from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
import sklearn.datasets

from bench.case import OURS, declared
from bench.data import load, real
from bench.real_sets import DataUnavailable, read


@pytest.fixture
def openml(monkeypatch):
    """No data folder, and a function that installs a stand-in for OpenML."""
    monkeypatch.delenv("FASTML_DATA", raising=False)
    read.cache_clear()
    yield lambda fetch: monkeypatch.setattr(sklearn.datasets, "fetch_openml", fetch)
    read.cache_clear()


def test_openml_frame_is_coded(openml):
    frame = pd.DataFrame({"age": [30, 40, 50], "job": pd.Categorical(["b", None, "a"])})
    openml(lambda **request: (frame, pd.Series([">50K", "<=50K", ">50K"], dtype="category")))
    np.testing.assert_equal(read("adult"), ([[30, 2], [40, 0], [50, 1]], [1, 0, 1], (1,)))


@pytest.mark.parametrize("name", ["letter", "cities"])
def test_set_that_cannot_be_had(openml, name):
    def offline(**request):
        raise URLError("offline")

    openml(offline)
    with pytest.raises(DataUnavailable, match="FASTML_DATA"):
        read(name)


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    ("name", "options", "n_columns"),
    [
        ("letter", {"scale": "max"}, 16),
        ("shuttle", {"scale": "standard"}, 9),
        ("skin", {}, 3),
        ("cities", {}, 2),
        ("adult", {"one_hot": True, "sparse": True, "scale": "standard"}, None),
        ("flights_delay", {}, 9),
        ("california_housing", {"standard_target": True}, 8),
        ("sms_spam", {"scale": "rows"}, 3722),
        ("newsgroups3", {"scale": "max"}, 16954),
    ],
)
def test_real_sets(name, options, n_columns):
    data = load(real(name, 300, 50, dtype=np.float32, **options))
    n_columns = n_columns or data.X.shape[1]
    assert (data.X.shape, data.X_test.shape, data.X.dtype) == ((300, n_columns), (50, n_columns), np.float32)
    assert name == "cities" or len(np.unique(data.y)) > 1


def test_every_case_has_fastml_and_every_counted_one_a_peer():
    assert [case.id for case in declared() if OURS not in case.contestants] == []
    assert [case.id for case in declared() if len(case.contestants) < 2 and not case.apart] == []
