"""Frequent itemsets and rules. Each library is given the baskets in the form that it takes."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.case import Case, Contestant, Job, Quality
from bench.data import Dataset, Source, source
from bench.real_sets import data_file

MINING = Job("Itemsets, mostly mining", mean=2, worst=1)
OUTPUT = Job("Itemsets, mostly output", mean=1, worst=1)
TUPLES = Job("Itemsets, mostly output, as tuples", mean=1, worst=1)
FRAMES = Job("Itemsets and rules from frames", mean=20, worst=1)
FOUND = Quality("rows found", lambda data, found: len(found), 0)


@source
def baskets(name: str) -> Dataset:
    with np.load(data_file(f"{name}.npz")) as arrays:
        return Dataset([part.tolist() for part in np.split(arrays["indices"], arrays["indptr"][1:-1])])


@source
def random_baskets(n_baskets: int, n_items: int, density: float) -> Dataset:
    table = np.random.default_rng(0).random((n_baskets, n_items)) < density * np.linspace(0.5, 1.5, n_items)
    return Dataset([np.flatnonzero(row).tolist() for row in table])


def from_lists(job: Job, name: str, data: Source, min_count: int, quick: bool = False) -> Case:
    def ours(data: Dataset) -> Callable[[], Any]:
        mine = import_module("fastml.frequent_patterns").fpgrowth
        return partial(mine, data.X, min_count / len(data.X), as_tuples=job is TUPLES)

    def pyfim(method: str, data: Dataset) -> Callable[[], Any]:
        # Without an empty basket, pyfim would leave out the itemsets that every basket holds.
        return partial(getattr(import_module("fim"), method), [*data.X, []], supp=-min_count, report="a")

    peers = {f"pyfim {method}": partial(pyfim, method) for method in ("fpgrowth", "eclat")}
    return Case(job, f"{name}, {min_count} baskets", data, {"fastml": ours} | peers, FOUND, quick)


def one_hot(data: Dataset) -> Any:
    import pandas as pd

    table = np.zeros((len(data.X), 1 + max(max(basket, default=0) for basket in data.X)), bool)
    for row, basket in zip(table, data.X, strict=True):
        row[basket] = True
    return pd.DataFrame(table)


def from_frame(min_support: float, rules: bool = False) -> dict[str, Contestant]:
    def contestant(library: str, method: str, data: Dataset) -> Callable[[], Any]:
        module = import_module(f"{library}.frequent_patterns")
        mine = partial(getattr(module, method), one_hot(data), min_support)
        return partial(module.association_rules, mine(), min_threshold=0.5001) if rules else mine

    methods = ["fpgrowth"] if rules else ["fpgrowth", "apriori"]
    peers = {f"mlxtend {method}": partial(contestant, "mlxtend", method) for method in methods}
    return {"fastml": partial(contestant, "fastml", "fpgrowth")} | peers


CASES = [
    from_lists(MINING, "retail", baskets("retail"), 88),
    from_lists(MINING, "retail", baskets("retail"), 15),
    from_lists(MINING, "groceries", baskets("groceries"), 20),
    from_lists(MINING, "mushroom", baskets("mushroom"), 2500),
    from_lists(MINING, "chess", baskets("chess"), 2900),
    from_lists(MINING, "random 50k x 200", random_baskets(50_000, 200, 0.1), 250),
    from_lists(MINING, "random 2k x 40", random_baskets(2000, 40, 0.2), 60, quick=True),
    from_lists(OUTPUT, "mushroom", baskets("mushroom"), 1200),
    from_lists(OUTPUT, "chess", baskets("chess"), 1900),
    from_lists(TUPLES, "mushroom", baskets("mushroom"), 1200),
    from_lists(TUPLES, "chess", baskets("chess"), 1900),
    Case(FRAMES, "groceries at 0.5%", baskets("groceries"), from_frame(0.005), FOUND),
    Case(FRAMES, "mushroom at 25%", baskets("mushroom"), from_frame(0.25), FOUND),
    Case(FRAMES, "chess at 80%", baskets("chess"), from_frame(0.8), FOUND),
    Case(FRAMES, "rules, groceries at 0.1%", baskets("groceries"), from_frame(0.001, rules=True), FOUND),
    Case(FRAMES, "rules, chess at 85%", baskets("chess"), from_frame(0.85, rules=True), FOUND),
]
