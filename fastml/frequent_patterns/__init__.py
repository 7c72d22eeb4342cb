"""Frequent itemsets and association rules, with mlxtend's functions and frames. It needs pandas."""

from fastml.frequent_patterns._itemsets import apriori, fpgrowth
from fastml.frequent_patterns._rules import association_rules

__all__ = ["apriori", "association_rules", "fpgrowth"]
