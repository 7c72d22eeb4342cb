"""The generated parts of the survey's page."""

from collections import defaultdict
from statistics import geometric_mean, median

from bench.race import Record, duration
from bench.survey import growth
from bench.survey.timing import SCORE_SLACK, ratio
from bench.tables import table

COLUMNS = {
    "fit": ("fit", "partial_fit", "call"),
    "Queries": ("predict", "predict_proba", "transform", "score_samples", "kneighbors", "score"),
    "One row": ("one row",),
    "Grid search": ("search",),
    "save, load": ("save", "load"),
}


def _spread(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.1f}x ({min(ratios):.2f})" if ratios else ""


def _grouped(timings: list[tuple[str, str, float]], title: str) -> str:
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: {column: [] for column in COLUMNS})
    for group, method, value in timings:
        groups[group][next(column for column, methods in COLUMNS.items() if method in methods)].append(value)
    return table([title, *COLUMNS], [[name, *map(_spread, cells.values())] for name, cells in groups.items()])


def speed(records: dict[str, Record]) -> list[str]:
    raced = [
        (*name.split(": "), method, entry)
        for name, record in records.items()
        for method, entry in record["methods"].items()
        if entry[1:]
    ]
    ratios = [ratio(entry) for *_, entry in raced]
    losses = [
        [subject, form, method, f"{ratio(entry):.2f}x", duration(entry[0]), entry[2]]
        for subject, form, method, entry in sorted(raced, key=lambda timing: ratio(timing[3]))
        if ratio(entry) < 1
    ]
    worse = [
        f"{name} ({r['worse'][0]} against {r['worse'][1]})" for name, r in records.items() if "worse" in r
    ]
    alone = sorted({name.partition(":")[0] for name in records} - {subject for subject, *_ in raced})
    return [
        "## Speed",
        f"Of {len(raced):,} calls that have a peer, the median is {median(ratios):.1f}x as fast as the fastest one. "
        f"{sum(r < 2 for r in ratios)} are under 2x, and {len(losses)} of those under 1x. Each cell gives the "
        f"geometric mean and, in brackets, the worst ratio. Timed without a peer: {', '.join(alone)}.",
        _grouped([(form, method, ratio(entry)) for _, form, method, entry in raced], "Data"),
        _grouped(
            sorted((subject, method, ratio(entry)) for subject, _, method, entry in raced),
            "Estimator or function",
        ),
        f"fastml's `score` on its training rows was over {SCORE_SLACK} below scikit-learn's in: "
        f"{'; '.join(worse) or 'none'}.",
        "## Losses",
        table(["Estimator or function", "Data", "Call", "Ratio", "fastml", "Peer"], losses),
    ]


def scaling(records: dict[str, Record]) -> list[str]:
    def cell(entry: list[float] | None) -> str:
        if entry is None:
            return ""
        text = f"{entry[0]:.0f} / {entry[1]:.0f}" + (
            f" (of {entry[2]:g} / {entry[3]:g})" if entry[2] > growth.FACTOR else ""
        )
        return f"**{text}**" if growth.is_excessive(entry) else text

    sizes = ["rows", "columns", "classes", "clusters"]
    return [
        "## Growth",
        f"The factors by which time / peak memory grow, for a fit and its first query, when one size is "
        f"{growth.FACTOR} times as large. The algorithm explains {growth.FACTOR}, unless the cell gives more. "
        f"Bold is over {growth.SLACK} times that.",
        table(
            ["Estimator", *map(str.title, sizes)],
            [[name, *(cell(r.get(s)) for s in sizes)] for name, r in records.items()],
        ),
    ]
