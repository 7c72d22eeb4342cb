"""Frequent itemsets. One search, in src/itemsets/eclat.pyx, serves under both of the usual names."""

import math
from functools import partial

import numpy as np
import pandas as pd

from fastml._native import eclat, pool
from fastml._native.itemsets import count_holders, itemsets_of
from fastml._runtime.counters import count
from fastml._runtime.memory import available_memory
from fastml._runtime.parameters import BOOLEAN, N_JOBS, NONE, VERBOSE, check_parameters, integer, real
from fastml._runtime.threads import thread_count
from fastml._runtime.types import Array, Data
from fastml.frequent_patterns._baskets import Baskets, read_baskets
from fastml.frequent_patterns._measures import as_written
from fastml.frequent_patterns._unknowns import Evidence

FROZENSET_BYTES, TUPLE_BYTES = (
    (250, 50),
    (100, 20),
)  # of an itemset and its row: for itself, and for each item
FEWEST_SHARED_ROWS = 1 << 13

_RULES = {
    "min_support": real(0, 1, "(]"),
    "max_len": integer(1) | NONE,
    "n_jobs": N_JOBS,
    "verbose": VERBOSE,
} | dict.fromkeys(("use_colnames", "null_values", "low_memory", "as_tuples"), BOOLEAN)


def fpgrowth(
    df: Data,
    min_support: float = 0.5,
    null_values: bool = False,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
    *,
    n_jobs: int | None = None,
    as_tuples: bool = False,
) -> pd.DataFrame:
    """Every set of items that at least the share `min_support` of the baskets hold.

    Parameters
    ----------
    df : one-hot frame, array or sparse matrix; or a list of baskets
        A table has a row per basket, a column per item, and only 0 and 1. A basket is any collection of
        hashable items: repeats count once, and None or NaN is padding.
    min_support : float, default=0.5
        An itemset with exactly this support is kept.
    null_values : bool, default=False
        Allow missing values in a table. An itemset's support is then taken among the baskets that have a value
        for each of its items. It must also be frequent among all baskets, with missing values counted as 1.
    use_colnames : bool, default=False
        Name a frame's items by their columns' names, not their positions. Listed items keep their names.
    max_len : int, optional
        The most items in an itemset.
    verbose : int, default=0
        Print how many itemsets there are of each length.
    n_jobs : int, optional
        The most threads to use.
    as_tuples : bool, default=False
        Give each itemset as a tuple. A huge answer is then built several times as fast, in far less memory.

    Returns
    -------
    DataFrame with the columns `support` and `itemsets`
        Frozensets, ordered by length and then by their columns.
    """
    check_parameters("fpgrowth", _RULES, locals())
    baskets = read_baskets(df, use_colnames, allow_unknown=null_values)
    n_baskets = len(baskets.starts) - 1
    min_support = as_written(min_support)
    min_count = _least_count(min_support, n_baskets)
    counts = count_holders(baskets.starts, baskets.codes, len(baskets.labels))
    frequent = baskets.in_order(np.flatnonzero(counts >= min_count))
    labels = [baskets.labels[item] for item in frequent.tolist()]
    evidence = None if baskets.unknown is None else Evidence(baskets)
    sizes, n_threads = TUPLE_BYTES if as_tuples else FROZENSET_BYTES, thread_count(n_jobs)
    levels = _mine(baskets, frequent, counts, min_count, max_len, sizes, n_threads) if len(frequent) else []
    del baskets  # makes room for the sets
    if verbose:
        print("\n".join(f"{len(rows):,} itemsets of length {rows.shape[1] - 1}" for rows in levels))
    itemsets = itemsets_of(levels, labels, as_tuples)
    if evidence is not None:
        supports = evidence.supports(itemsets)
        return _frame(supports[supports >= min_support], itemsets[supports >= min_support])
    frame = _frame(np.concatenate([np.empty(0), *(rows[:, 0] / n_baskets for rows in levels)]), itemsets)
    frame.attrs["n_baskets"] = n_baskets  # lets association_rules work in whole counts
    return frame


def apriori(
    df: Data,
    min_support: float = 0.5,
    use_colnames: bool = False,
    max_len: int | None = None,
    verbose: int = 0,
    low_memory: bool = False,
    n_jobs: int | None = None,
    *,
    as_tuples: bool = False,
) -> pd.DataFrame:
    """The same itemsets as `fpgrowth`, in the same time. `low_memory` has no effect: no candidates are stored."""
    check_parameters("apriori", _RULES, locals())
    return fpgrowth(
        df, min_support, False, use_colnames, max_len, verbose, n_jobs=n_jobs, as_tuples=as_tuples
    )


def _frame(supports: Array, itemsets: Array) -> pd.DataFrame:
    return pd.DataFrame(
        {"support": supports, "itemsets": pd.Series(itemsets, dtype=object, copy=False)}, copy=False
    )


def _least_count(min_support: float, n_baskets: int) -> int:
    """The least count whose support, as it is reported, reaches min_support. 0.07 * 100 is above 7."""
    least = max(1, math.ceil(min_support * n_baskets) - 1)
    while least <= n_baskets and least / n_baskets < min_support:
        least += 1
    return least


def _mine(
    baskets: Baskets,
    frequent: Array,
    counts: Array,
    min_count: int,
    max_len: int | None,
    sizes: tuple[int, int],
    n_threads: int,
) -> list[Array]:
    """For each length, sorted rows of a count and ascending positions in `frequent`. Overwrites the baskets."""
    by_rank = np.argsort(-counts[frequent], kind="stable").astype(np.int32)
    ranks = np.full(len(counts), len(frequent), np.int32)
    ranks[frequent[by_rank]] = np.arange(len(frequent))
    search = partial(
        eclat.mine, baskets.starts, baskets.codes, ranks, by_rank, min_count, max_len or len(frequent)
    )
    try:
        levels, work = search(available_memory, *sizes, n_threads)
    except eclat.TooManyItemsets:
        raise MemoryError(
            f"The frequent itemsets would need more than the {available_memory() / 1e9:,.2f} GB of memory that is "
            "available. Raise min_support, set max_len, or drop the items that nearly every basket holds."
        ) from None
    count("itemset_entries", work)

    def sort_level(level: int) -> None:
        levels[level] = _sorted(levels[level], len(frequent))

    pool.run(sort_level, len(levels), n_threads if sum(map(len, levels)) > FEWEST_SHARED_ROWS else 1)
    return levels


def _sorted(rows: Array, n_columns: int) -> Array:
    """By the columns, as many of which as fit are packed into each key."""
    bits = n_columns.bit_length()
    packs = [rows[:, first : first + 63 // bits] for first in range(1, rows.shape[1], 63 // bits)]
    keys = [pack @ (1 << bits * np.arange(pack.shape[1]))[::-1] for pack in packs]
    return rows.take(keys[0].argsort() if len(keys) == 1 else np.lexsort(keys[::-1]), axis=0)
