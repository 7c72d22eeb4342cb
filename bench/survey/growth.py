"""How the cost of a fit and its first query grows with ten times the rows, columns, classes or clusters."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sklearn.base import is_classifier

from bench import meter
from bench.case import OURS
from bench.race import Record
from bench.survey.contest import Contest
from bench.survey.forms import Form, mixed_columns
from bench.survey.subjects import ESTIMATORS, Subject
from bench.survey.timing import best_time

FACTOR = 10
ROWS, COLUMNS, CLASSES = 20_000, 10, 3
SLACK = 2  # for logarithms, for leaving the caches, and for a few more iterations
SMALLEST_MB = 4  # memory is read too coarsely to divide by less


def _cost(subject: Subject, n_rows: int, n_columns: int, n_classes: int) -> tuple[float, float]:
    """Seconds and peak MB."""
    contest = Contest.of(
        subject, Form("", n_rows, n_columns), mixed_columns(n_rows, n_columns, n_classes), n_rows
    )
    entrant = contest.entrants()[OURS]

    def fit_and_query() -> None:
        for method, call in islice(contest.calls(OURS, entrant), 2):
            if method != "save":
                call()

    with meter.resident_memory() as readings:
        seconds, _ = best_time(fit_and_query)
    return seconds, max((max(readings) - readings[0]) / 1e6, SMALLEST_MB)


def measure(subject: Subject) -> Record:
    """For each size, the growth of time and of memory, and the most of each that the algorithm explains."""
    n_rows = min(ROWS, max(subject.rows // 4, 400))
    n_columns = min(COLUMNS, subject.columns // 4)
    larger = {"rows": (subject, FACTOR * n_rows, n_columns, CLASSES)}
    if subject.name != "HistogramDensity":  # its cells are exponential in the columns
        larger["columns"] = (subject, n_rows, FACTOR * n_columns, CLASSES)
    if is_classifier(Contest.of(subject, Form("", 1, 1), mixed_columns(200, 4), 200).entrants()[OURS]()):
        larger["classes"] = (subject, n_rows, n_columns, FACTOR * CLASSES)
    for name in ("n_clusters", "n_components"):
        if name in subject.parameters and not subject.path.startswith("decomposition."):
            more = replace(subject, parameters=subject.parameters | {name: FACTOR * subject.parameters[name]})
            larger["clusters"] = (more, n_rows, n_columns, CLASSES)
    usual = _cost(subject, n_rows, n_columns, CLASSES)
    record = {}
    for size, arguments in larger.items():
        growth = [round(after / before, 1) for after, before in zip(_cost(*arguments), usual, strict=True)]
        record[size] = [*growth, *(FACTOR**power for power in subject.powers.get(size, (1, 1)))]
    return record


def is_excessive(entry: list[float]) -> bool:
    time, memory, time_needed, memory_needed = entry
    return time > SLACK * time_needed or memory > SLACK * memory_needed


def survey(pattern: str) -> Iterator[tuple[str, Record]]:
    return ((subject.name, measure(subject)) for subject in ESTIMATORS if re.search(pattern, subject.name))


def line(name: str, record: Record) -> str:
    parts = [
        f"{size} {e[0]:g}x time {e[1]:g}x memory{' TOO MUCH' * is_excessive(e)}" for size, e in record.items()
    ]
    return f"{name} | " + "; ".join(parts)
