"""Finds the shopping habits that were planted in 100,000 random baskets."""

import numpy as np

from fastml.frequent_patterns import association_rules, fpgrowth

HABITS = {("pasta",): "tomatoes", ("flour", "eggs"): "sugar", ("gin",): "tonic"}
GOODS = ["bread", "milk", "eggs", "apples", "pasta", "flour", "tomatoes", "sugar", "tea", "tonic", "gin"]

rng = np.random.default_rng(0)
bought = rng.random((100_000, len(GOODS))) < np.linspace(0.5, 0.03, len(GOODS))
baskets = [{good for good, taken in zip(GOODS, row, strict=True) if taken} for row in bought]
for basket in baskets:
    basket.update([extra for cues, extra in HABITS.items() if basket.issuperset(cues) and rng.random() < 0.8])

itemsets = fpgrowth(baskets, min_support=0.02, max_len=3)
rules = association_rules(itemsets, min_threshold=0.75)

# A longer rule adds nothing if a part of its antecedent already leads to the same goods.
found = list(zip(rules["antecedents"], rules["consequents"], strict=True))
shortest = rules[[not any(a < cues and c == goods for a, c in found) for cues, goods in found]]
print(f"{len(itemsets)} itemsets and {len(rules)} rules, of which the shortest are:")
for rule in shortest.sort_values("lift", ascending=False).itertuples():
    cues, goods = (" + ".join(sorted(items)) for items in (rule.antecedents, rule.consequents))
    print(f"  {cues} -> {goods}: confidence {rule.confidence:.2f}, lift {rule.lift:.1f}")
