"""Itemsets and rules by enumeration, in exact arithmetic."""

from fractions import Fraction
from itertools import combinations


def itemset_counts(table, min_count, max_len=None):
    """{columns: count}, by length and then by columns."""
    found, level = {}, [()]
    while level and len(level[0]) != max_len:
        longer = [(*s, j) for s in level for j in range(s[-1] + 1 if s else 0, table.shape[1])]
        counts = {s: int(table[:, s].all(axis=1).sum()) for s in longer}
        level = [s for s in longer if counts[s] >= min_count]
        found |= {s: counts[s] for s in level}
    return found


def rules(counts, n):
    """{(antecedent, consequent): {measure: Fraction}}, without the measures that are undefined."""
    found = {}
    for itemset, count in counts.items():
        for left in (part for size in range(1, len(itemset)) for part in combinations(itemset, size)):
            right = tuple(j for j in itemset if j not in left)
            s, a, c = Fraction(count, n), Fraction(counts[left], n), Fraction(counts[right], n)
            measures = {"antecedent support": a, "consequent support": c, "support": s, "representativity": 1}
            measures |= {"confidence": s / a, "lift": s / a / c, "leverage": s - a * c}
            measures |= {"jaccard": s / (a + c - s), "kulczynski": (s / a + s / c) / 2}
            measures["conviction"] = (1 - c) / (1 - s / a) if s < a else float("inf")
            measures["certainty"] = (s / a - c) / (1 - c) if c < 1 else 0
            spread = max(s * (1 - a), a * (c - s))
            measures["zhangs_metric"] = (s - a * c) / spread if spread else 0
            found[frozenset(left), frozenset(right)] = measures
    return found
