import numpy as np
import pandas as pd
import pytest
from oracles.itemsets import itemset_counts, rules

from fastml.frequent_patterns import _rules, association_rules, fpgrowth

TABLE = np.random.default_rng(0).random((70, 7)) < [0.3, 0.5, 0.5, 0.6, 0.7, 0.8, 1]
EXACT = rules(itemset_counts(TABLE, 4), 70)
ITEMSETS = fpgrowth(TABLE, 4 / 70)
MEASURES = list(next(iter(EXACT.values())))


def keyed(frame):
    return frame.set_index(["antecedents", "consequents"]).to_dict("index")


@pytest.mark.parametrize("metric", MEASURES)
def test_rules_and_measures_are_exact(metric, monkeypatch):
    monkeypatch.setattr(_rules, "BLOCK_SPLITS", 100)
    threshold = sorted(measures[metric] for measures in EXACT.values())[len(EXACT) // 2]
    expected = {
        rule: {name: float(value) for name, value in measures.items()}
        for rule, measures in EXACT.items()
        if measures[metric] >= threshold
    }
    assert keyed(association_rules(ITEMSETS, metric=metric, min_threshold=float(threshold))) == expected


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.6, 0.75, 0.8, 1.0])
def test_a_frame_from_elsewhere_keeps_the_rules_at_the_threshold(threshold):
    frame = pd.DataFrame(
        {"itemsets": map(list, ITEMSETS["itemsets"]), "support": ITEMSETS["support"].tolist()}
    )
    found = association_rules(
        pd.concat([frame, frame]).sample(frac=1, random_state=0), min_threshold=threshold
    )
    assert set(keyed(found)) == {rule for rule, m in EXACT.items() if float(m["confidence"]) >= threshold}


def test_parts_may_be_absent_only_for_support():
    pairs = ITEMSETS[ITEMSETS["itemsets"].map(len) == 2]
    with pytest.raises(KeyError, match="support_only"):
        association_rules(pairs)
    found = association_rules(pairs, support_only=True, min_threshold=0.5)
    expected = {(a, c) for (a, c), m in EXACT.items() if len(a | c) == 2 and m["support"] >= 0.5}
    assert set(keyed(found)) == expected
    assert found["confidence"].isna().all()


def test_confidence_is_taken_among_the_baskets_that_know():
    table = pd.DataFrame({"a": [1, 1, np.nan, 0, 1, 0], "b": [1, np.nan, 1, 1, 0, 1]})
    itemsets = fpgrowth(table, 0.2, null_values=True, use_colnames=True)
    found = keyed(association_rules(itemsets, 6, table, null_values=True, min_threshold=0))
    assert found[frozenset("a"), frozenset("b")]["confidence"] == pytest.approx(1 / 2)
    assert found[frozenset("b"), frozenset("a")]["confidence"] == pytest.approx(1 / 3)
    assert found[frozenset("b"), frozenset("a")]["representativity"] == pytest.approx(4 / 6)


def test_no_itemsets_give_no_rules():
    found = association_rules(ITEMSETS[:0], return_metrics=["lift"])
    assert (len(found), list(found.columns)) == (0, ["antecedents", "consequents", "lift"])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (ITEMSETS.astype({"itemsets": str}), "CSV"),
        (ITEMSETS.assign(support=7), "share"),
        (ITEMSETS[["support"]], "columns"),
        (pd.DataFrame({"support": [1.0], "itemsets": [range(64)]}), "too many"),
    ],
)
def test_bad_frames_are_refused_with_the_cause(frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        association_rules(frame)


def test_rules_that_are_sure_to_be_too_many_are_not_listed():
    itemsets = pd.DataFrame({"support": [0.5], "itemsets": [frozenset(range(40))]})
    with pytest.raises(MemoryError, match="The rules would need"):
        association_rules(itemsets, min_threshold=0.5, support_only=True)
    assert association_rules(itemsets[:0], min_threshold=0.5).empty


def test_a_float32_threshold_means_its_digits():
    itemsets = fpgrowth([["tea", "jam"]] * 4 + [["tea"]], 0.5)
    assert len(association_rules(itemsets, min_threshold=np.float32(0.8))) == 2


def test_tuples_give_the_same_itemsets_and_rules():
    tuples = fpgrowth(TABLE, 4 / 70, as_tuples=True)
    assert tuples["itemsets"].tolist() == [tuple(sorted(itemset)) for itemset in ITEMSETS["itemsets"]]
    assert tuples["support"].equals(ITEMSETS["support"])
    assert keyed(association_rules(tuples)) == keyed(association_rules(ITEMSETS))
