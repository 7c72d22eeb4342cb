"""Association rules from a frame of itemsets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastml._native.itemsets import encode
from fastml._native.splits import Splitter
from fastml._runtime.memory import require_memory
from fastml._runtime.parameters import BOOLEAN, NONE, check_parameters, integer, one_of, real
from fastml._runtime.types import Array, Data
from fastml.frequent_patterns._baskets import read_baskets
from fastml.frequent_patterns._measures import MEASURES, Counts, as_written
from fastml.frequent_patterns._unknowns import Evidence

BLOCK_SPLITS = 1 << 15
LONGEST_ITEMSET = 40
RULE_BYTES = 120  # besides 8 for each measure: its parts, and the arrays that the measures are made from
ROUNDING = 1e-13  # allowed below the threshold, where the supports are not known as counts
_FALLING = {"support", "confidence", "lift", "leverage", "jaccard", "kulczynski"}  # as A or C gets commoner
_ADVICE = "Raise min_threshold, or mine with a higher min_support or a max_len."

_RULES = {
    "num_itemsets": integer(1) | NONE,
    "null_values": BOOLEAN,
    "metric": one_of(*MEASURES),
    "min_threshold": real(ends="(]"),
    "support_only": BOOLEAN,
}


def association_rules(
    df: pd.DataFrame,
    num_itemsets: int | None = 1,
    df_orig: Data = None,
    null_values: bool = False,
    metric: str = "confidence",
    min_threshold: float = 0.8,
    support_only: bool = False,
    return_metrics: Sequence[str] = tuple(MEASURES),
) -> pd.DataFrame:
    """Every rule A -> C that splits one of the itemsets, and whose `metric` is at least `min_threshold`.

    Parameters
    ----------
    df : DataFrame with the columns `support` and `itemsets`
        As `fpgrowth` returns it.
    num_itemsets : int, optional
        The number of baskets. fastml's own frames carry it.
    df_orig : one-hot frame, optional
        The table that was mined, for `null_values`.
    null_values : bool, default=False
        Take a rule's confidence among the baskets that have a value for each of its items.
    metric : str, default="confidence"
        Any of `return_metrics`' default names.
    min_threshold : float, default=0.8
        A rule exactly at the threshold is kept.
    support_only : bool, default=False
        Filter by support, and leave the other measures NaN. `df` then need not hold the rules' parts.
    return_metrics : list of str
        From "antecedent support", "consequent support", "support", "confidence", "lift", "representativity",
        "leverage", "conviction", "zhangs_metric", "jaccard", "certainty" and "kulczynski"; all by default.

    Returns
    -------
    DataFrame with the columns `antecedents`, `consequents` and the measures
    """
    check_parameters("association_rules", _RULES, locals())
    if unknown := [name for name in return_metrics if name not in MEASURES]:
        raise ValueError(f"return_metrics has {unknown}, but the measures are {list(MEASURES)}.")
    if null_values and df_orig is None:
        raise TypeError("null_values=True needs the table that was mined, as df_orig.")
    metric, min_threshold = "support" if support_only else metric, as_written(min_threshold)
    itemsets = _Itemsets(df, num_itemsets, df_orig if null_values else None, needs_parts=not support_only)
    threshold = min_threshold - (0 if itemsets.whole else ROUNDING * min(abs(min_threshold), 1e300))
    prunes = metric == "confidence" and not null_values
    rule_bytes = RULE_BYTES + 8 * len(return_metrics)
    require_memory(itemsets.fewest_rules(metric, threshold) * rule_bytes, "The rules", _ADVICE)
    kept, n_kept = [np.empty((4, 0), np.int64)], 0
    for splits in itemsets.splits(min_threshold * (1 - 2 * ROUNDING) if prunes else 0.0):
        kept.append(splits[:, MEASURES[metric](itemsets.counts(splits)) >= threshold])
        n_kept += kept[-1].shape[1]
        require_memory(n_kept * rule_bytes, "The rules found so far", _ADVICE)
    splits = np.concatenate(kept, axis=1)
    counts, (antecedents, consequents) = itemsets.counts(splits), itemsets.parts(splits)
    columns: dict[str, Any] = {
        "antecedents": pd.Series(antecedents, dtype=object, copy=False),
        "consequents": pd.Series(consequents, dtype=object, copy=False),
    }
    if support_only:
        columns |= {name: np.full(n_kept, np.nan) for name in return_metrics}
    columns |= {name: MEASURES[name](counts) for name in (["support"] if support_only else return_metrics)}
    return pd.DataFrame(columns, copy=False)


class _Itemsets:
    """A frame's itemsets. Splits are columns of (itemset, antecedent, consequent, mask), as Splitter gives."""

    def __init__(self, df: pd.DataFrame, n_baskets: int | None, table: Data, needs_parts: bool) -> None:
        if not {"support", "itemsets"} <= set(getattr(df, "columns", ())):
            raise ValueError("df must be a frame with the columns 'support' and 'itemsets'.")
        supports, listed = np.array(df["support"], np.float64), df["itemsets"].to_list()
        if not ((supports > 0) & (supports <= 1)).all():
            raise ValueError("Each support must be a share of the baskets, above 0 and at most 1.")
        if any(isinstance(itemset, str) for itemset in listed[:1]):
            raise TypeError(
                f"The itemsets are text, such as {listed[0]!r}, as after a CSV file. Make them sets."
            )
        self.sets = np.fromiter(map(frozenset, listed), object, len(listed))
        starts, codes, self.labels = encode(self.sets.tolist())
        self.table = csr_array((np.ones(len(codes), bool), codes, starts), (len(listed), len(self.labels)))
        self.table.sort_indices()
        if np.diff(starts).max(initial=0) > LONGEST_ITEMSET:
            raise ValueError(f"An itemset of more than {LONGEST_ITEMSET} items has too many rules to list.")
        self.needs_parts, self.evidence = needs_parts, None
        if table is not None:
            self.evidence = Evidence(read_baskets(table, set(self.labels) <= set(table.columns), True))
        self.n = float(getattr(df, "attrs", {}).get("n_baskets", n_baskets or 1))
        self.whole = table is None and bool((np.rint(supports * self.n) / self.n == supports).all())
        self.n = self.n if self.whole else 1.0
        self.count: Array = np.rint(supports * self.n) if self.whole else supports

    def fewest_rules(self, metric: str, threshold: float) -> float:
        """Counts the splits that would pass even if both parts were as common as the commonest itemset."""
        if metric not in _FALLING or self.evidence is not None:
            return 0
        top = np.full(len(self.count), self.count.max(initial=0))
        sure = MEASURES[metric](Counts(self.n, self.count, top, top, top, top, self.n)) >= threshold
        return float(np.ldexp(1.0, np.diff(self.table.indptr)[sure]).sum() - 2 * sure.sum())

    def splits(self, min_confidence: float) -> Iterator[Array]:
        arrays = self.table.indptr.astype(np.int64), self.table.indices.astype(np.int32)
        splitter = Splitter(*arrays, self.count, len(self.labels), min_confidence)
        block = np.empty((4, BLOCK_SPLITS), np.int64)
        while n_splits := splitter.fill(block):
            splits = block[:, :n_splits]
            if self.needs_parts and splits[1:3].min() < 0:
                side, split = np.argwhere(splits[1:3] < 0)[0]
                raise KeyError(
                    f"df lacks the support of {set(self._part(splits[:, split], side))}, a part of one of its "
                    "itemsets. Filter the rules rather than the itemsets, or pass support_only=True."
                )
            yield splits

    def _part(self, split: Array, side: int) -> frozenset[Any]:
        itemset, mask = split[::3]
        codes = self.table.indices[self.table.indptr[itemset] : self.table.indptr[itemset + 1]]
        return frozenset(self.labels[code] for k, code in enumerate(codes) if mask >> k & 1 == side)

    def parts(self, splits: Array) -> Array:
        """The antecedents and the consequents, as frozensets."""
        parts = self.sets[splits[1:3]]
        for side, split in np.argwhere(splits[1:3] < 0):
            parts[side, split] = self._part(splits[:, split], side)
        return parts

    def counts(self, splits: Array) -> Counts:
        both, a, c = self.count[splits[:3]]
        if self.evidence is None:
            return Counts(self.n, both, a, c, a, c, self.n)
        count = self.evidence.count
        found = [(count(A, C), count(C, A), count(knowing=A | C)) for A, C in self.parts(splits).T]
        a_tested, c_tested, known = np.array(found, np.float64).reshape(-1, 3).T
        return Counts(1.0, both, a, c, a_tested / known, c_tested / known, known / self.evidence.n_baskets)
