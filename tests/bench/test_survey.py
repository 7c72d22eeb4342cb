"""The survey covers what fastml exports, and reports what it measured."""

import pytest
from promises.catalog import PACKAGE_OF

from bench.case import declared
from bench.efficiency import HOT_PATHS
from bench.survey import growth, pages, timing
from bench.survey.subjects import ESTIMATORS


def test_every_exported_estimator_is_surveyed():
    exported = {kind.__name__.removeprefix("Cosine") for kind in PACKAGE_OF}
    assert exported == {subject.name for subject in ESTIMATORS}


def test_hot_paths_are_declared_cases():
    assert {path.case for path in HOT_PATHS} <= {case.id for case in declared()}


@pytest.mark.filterwarnings("ignore")
def test_each_method_meets_a_peer():
    records = dict(timing.survey("^GaussianNB: 200 x 6$"))
    methods = records["GaussianNB: 200 x 6"]["methods"]
    assert set(methods) == {
        "fit",
        "predict",
        "predict_proba",
        "score",
        "one row",
        "partial_fit",
        "save",
        "load",
    }
    assert {entry[2] for entry in methods.values()} == {"sklearn"}


def test_page_lists_losses_and_what_had_no_peer():
    records = {
        "A: small": {"methods": {"fit": [1.0, 8.0, "peer"], "predict": [2.0, 1.0, "peer"]}},
        "A: large": {"methods": {"fit": [1.0, 2.0, "peer"]}},
        "B: small": {"methods": {"fit": [1.0]}},
    }
    text = "\n".join(pages.speed(records))
    assert "| A | 4.0x (2.00) | 0.5x (0.50) |" in text
    assert "| A | small | predict | 0.50x | 2 s | peer |" in text
    assert "without a peer: B." in text


def test_growth_is_judged_against_the_algorithm():
    assert not growth.is_excessive([90, 9, 100, 10])
    assert growth.is_excessive([90, 9, 10, 10])
    assert growth.is_excessive([90, 90, 100, 10])
