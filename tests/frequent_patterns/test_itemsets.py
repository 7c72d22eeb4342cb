import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from oracles.itemsets import itemset_counts

import fastml
from fastml.frequent_patterns import _itemsets, apriori, fpgrowth


def random_table(n, densities, seed=0):
    return np.random.default_rng(seed).random((n, len(densities))) < densities


def listed(frame):
    return [(tuple(sorted(items)), support) for support, items in frame.itertuples(index=False)]


@pytest.mark.kernel
@pytest.mark.parametrize(
    ("n", "densities", "min_count", "max_len"),
    [
        *[(n, np.linspace(0.2, 0.9, 9), max(1, n // 10), None) for n in (1, 63, 64, 65, 200)],
        (3000, np.full(40, 0.25), 50, 3),  # bit sets that are worth closing up
        (3000, 0.5 / np.arange(1, 121), 3, None),  # lists, and then bits
        (6000, np.r_[np.full(70, 0.02), 0.6, 0.7], 2, 3),
        (100, np.full(5, 0.5), 1, 1),
    ],
)
def test_itemsets_are_those_of_enumeration(n, densities, min_count, max_len):
    table = random_table(n, densities)
    expected = [(items, count / n) for items, count in itemset_counts(table, min_count, max_len).items()]
    assert listed(fpgrowth(table, min_count / n, max_len=max_len)) == expected
    with fastml.thread_limit(1):
        assert listed(apriori(table, min_count / n, max_len=max_len)) == expected


def test_long_itemsets_over_many_columns_are_in_order():
    table = np.zeros((4, 5000), bool)
    table[:3, ::555] = True
    columns = [tuple(555 * j for j in items) for items in itemset_counts(table[:, ::555], 2)]
    assert [items for items, _ in listed(fpgrowth(table))] == columns


@pytest.mark.parametrize("count", range(1, 101))
def test_an_itemset_exactly_at_the_threshold_is_kept(count):
    table = np.arange(100)[:, None] < [count, count - 1]
    assert listed(apriori(table, float(f"{count / 100:.2f}"))) == [((0,), count / 100)]


FORMS = {
    "bool": lambda frame: frame,
    "by rows": lambda frame: pd.DataFrame(np.ascontiguousarray(frame), columns=frame.columns, copy=False),
    "int": lambda frame: frame.astype(int),
    "nullable": lambda frame: frame.astype("boolean"),
    "mixed": lambda frame: frame.astype({"a": float, "b": "uint8"}),
    "sparse": lambda frame: frame.astype(pd.SparseDtype(bool, False)),
    "sparse, filled with 1": lambda frame: frame.astype(int).astype(pd.SparseDtype(int, 1)),
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "lists": lambda frame: [list(frame.columns[row]) * 2 for row in frame.to_numpy()],
    "sets": lambda frame: (set(frame.columns[row]) for row in frame.to_numpy()),
    "series": lambda frame: pd.Series([frame.columns[row].to_numpy() for row in frame.to_numpy()]),
    "padded": lambda frame: np.where(frame, frame.columns, None),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_baskets_gives_the_same_frame(form):
    frame = pd.DataFrame(random_table(50, np.full(5, 0.5)), columns=list("abcde"))
    expected = [
        (tuple(frame.columns[list(s)]), c / 50) for s, c in itemset_counts(frame.to_numpy(), 5).items()
    ]
    assert listed(fpgrowth(FORMS[form](frame), 0.1, use_colnames=True)) == expected


def test_a_sparse_matrix_may_store_zeros():
    matrix = scipy.sparse.csr_array(np.ones((4, 2)))
    matrix.data[::2] = 0
    assert listed(fpgrowth(matrix)) == [((1,), 1.0)]
    assert matrix.nnz == 8


@pytest.mark.parametrize("nothing", [[], [[], []], np.zeros((3, 2)), np.zeros((0, 2)), pd.DataFrame()])
def test_no_itemsets_give_an_empty_frame(nothing):
    assert fpgrowth(nothing).shape == (0, 2)


@pytest.mark.parametrize(
    ("baskets", "message"),
    [
        (pd.DataFrame({"tea": [0, 2]}), "column 'tea' has 2"),
        (pd.DataFrame({"tea": [1, np.nan]}), "missing values"),
        (pd.DataFrame({"first": ["tea", "jam"]}), "list of baskets"),
        (pd.DataFrame([[1, 0]], columns=["tea", "tea"]), "share a name"),
        (["tea,jam", "milk"], "Basket 0 is 'tea,jam'"),
        ([[True, False, True], [False, False, True]], "one-hot"),
        ([[["tea"]]], "unhashable"),
        ("baskets.csv", "got a str"),
    ],
)
def test_bad_baskets_are_refused_with_the_cause(baskets, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fpgrowth(baskets, use_colnames=True)


def test_support_is_taken_among_the_baskets_that_know():
    frame = pd.DataFrame({"a": [1, 1, np.nan, 0, 1], "b": [1, np.nan, 1, 1, 0]})
    found = listed(fpgrowth(frame, 0.3, null_values=True, use_colnames=True))
    assert found == [(("a",), 3 / 4), (("b",), 3 / 4), (("a", "b"), 1 / 3)]


def test_an_answer_too_large_is_refused(monkeypatch):
    with pytest.raises(MemoryError, match="Raise min_support"):
        fpgrowth(np.ones((5, 200), bool))
    monkeypatch.setattr(_itemsets, "available_memory", lambda: 10**7)
    with pytest.raises(MemoryError, match=r"0\.01 GB"):
        fpgrowth(np.ones((5, 25), bool))


def test_candidates_take_no_memory():
    table = random_table(4000, np.full(150, 0.05))
    tracemalloc.start()
    n_found, peak = len(apriori(table, 0.02)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert n_found == 150
    assert peak < 5 * table.nbytes


@pytest.mark.parametrize(("name", "min_count"), [("mushroom", 1500), ("chess", 2400), ("retail", 40)])
def test_itemsets_equal_pyfims(data_dir, name, min_count):
    fim = pytest.importorskip("fim")
    with np.load(data_dir / f"{name}.npz") as arrays:
        baskets = [part.tolist() for part in np.split(arrays["indices"], arrays["indptr"][1:-1])]
    found = fpgrowth(baskets, min_count / len(baskets))
    counts = dict(zip(found["itemsets"], np.rint(found["support"] * len(baskets)), strict=True))
    # pyfim leaves out the itemsets that every basket holds; one empty basket more prevents that.
    assert counts == {
        frozenset(items): n for items, n in fim.fpgrowth([*baskets, []], supp=-min_count, report="a")
    }


def test_one_long_itemset_is_enough_for_a_refusal():
    started = time.process_time()
    with pytest.raises(MemoryError, match="Raise min_support"):
        fpgrowth(np.ones((100_000, 45), bool))
    assert time.process_time() - started < 5


@pytest.mark.parametrize(
    "rows",
    [
        [{"tea": True, "jam": False}, {"tea": False, "jam": False}],
        [[True, False], [True, True]],
        [[1.0, float("nan"), 0.0], [1.0, None, float("nan")]],
    ],
)
def test_the_rows_of_a_table_are_not_taken_for_baskets(rows):
    with pytest.raises((TypeError, ValueError), match="one-hot"):
        fpgrowth(rows)


def test_masked_cells_are_missing():
    table = np.ma.array([[1, 1], [1, 0], [0, 1]], mask=[[0, 0], [0, 1], [0, 0]])
    with pytest.raises(ValueError, match="missing values"):
        fpgrowth(table)
    assert listed(fpgrowth(table, 0.9, null_values=True)) == [((1,), 1.0)]


def test_a_float32_threshold_means_its_digits():
    assert len(fpgrowth([["tea"]] + [["jam"]] * 9, np.float32(0.1))) == 2


@pytest.mark.parametrize(
    "dtype", [bool, "Int8", pd.SparseDtype(float), pd.SparseDtype("float16", 0), pd.SparseDtype(bool, True)]
)
def test_a_partly_sparse_frame_is_never_dense(dtype):
    table = random_table(20_000, np.r_[0.5, np.full(200, 0.002)])
    frame = pd.DataFrame(table).astype(pd.SparseDtype(bool))
    frame[0] = pd.Series(table[:, 0]).astype(dtype)
    tracemalloc.start()
    found, peak = fpgrowth(frame, 0.001), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.equals(fpgrowth(table, 0.001))
    assert peak < table.size


def test_the_search_leaves_a_sparse_table_as_it_was():
    table = scipy.sparse.csr_array(dense := random_table(100, np.linspace(0.1, 0.9, 9)))
    fpgrowth(table, 0.3)
    assert (table.toarray() == dense).all()


def test_arrow_tables_and_lists():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"jam": [True, False], "tea": [True, True]})
    expected = [(("jam",), 0.5), (("tea",), 1.0), (("jam", "tea"), 0.5)]
    assert listed(fpgrowth(table, use_colnames=True)) == expected
    assert listed(fpgrowth(pa.array([["tea", "jam"], ["tea", None]]))) == expected
