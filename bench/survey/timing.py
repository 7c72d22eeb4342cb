"""Times the survey. A record maps each method to fastml's seconds, the fastest peer's, and that peer's name."""

import math
import re
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from bench import meter
from bench.case import OURS
from bench.race import Record, duration
from bench.survey.contest import Contest, rows_for
from bench.survey.forms import FORMS, table_of
from bench.survey.subjects import ESTIMATORS, FUNCTIONS

REPEAT_SECONDS = 0.015  # a call is repeated for this long, or until MOST_REPEATS
MOST_REPEATS = 20
CLOSE = 1.25  # a ratio below this is measured in a second round
SCORE_SLACK = 0.03


def best_time(call: Callable[[], Any]) -> tuple[float, Any]:
    times: list[float] = []
    while len(times) < MOST_REPEATS and sum(times[1:] or [t / 4 for t in times]) < REPEAT_SECONDS:
        start = perf_counter()
        result = call()
        times.append(perf_counter() - start)
    return min(times), result


class Round:
    """The best times so far in one contest, and the scores of supervised models."""

    def __init__(self, contest: Contest) -> None:
        self.contest, self.entrants = contest, contest.entrants()
        self.seconds: dict[str, dict[str, float]] = {library: {} for library in self.entrants}
        self.scores: dict[str, float] = {}

    def run(self, library: str, only: set[str] | None = None) -> None:
        meter.settle()
        for method, call in self.contest.calls(library, self.entrants[library]):
            if only is None or method in only or method == "fit":
                seconds, result = best_time(call)
                self.seconds[library][method] = min(seconds, self.seconds[library].get(method, math.inf))
                if method == "score" and len(call.args) == 2:
                    self.scores[library] = result

    def methods(self) -> dict[str, list[Any]]:
        found = {}
        for method, ours in self.seconds[OURS].items():
            peers = [
                (times[method], name)
                for name, times in self.seconds.items()
                if name != OURS and method in times
            ]
            rival = min(peers, default=None)
            found[method] = [_rounded(ours), *((_rounded(rival[0]), rival[1]) if rival else ())]
        return found


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.3g}")


def ratio(entry: list[Any]) -> float:
    return entry[1] / entry[0] if entry[1:] else math.inf


def measure(contest: Contest) -> Record:
    """A peer that raises takes part with the methods that it finished."""
    round_, refusals = Round(contest), {}
    for library in round_.entrants:
        try:
            round_.run(library)
        except Exception as error:
            refusals[library] = repr(error)[:160]
    close = {method: entry[2] for method, entry in round_.methods().items() if ratio(entry) < CLOSE}
    for library in (OURS, *set(close.values())) if close and not refusals else ():
        round_.run(library, set(close))
    record = {"rows": contest.X.shape[0], "methods": round_.methods()}
    if round_.scores.get(OURS, math.inf) < round_.scores.get("sklearn", -math.inf) - SCORE_SLACK:
        record["worse"] = [_rounded(round_.scores[library]) for library in (OURS, "sklearn")]
    if OURS in refusals and "sklearn" not in refusals:
        record["refused"] = refusals[OURS]
    return record


def survey(pattern: str) -> Iterator[tuple[str, Record]]:
    """The record of each "subject: form" that matches."""
    for form in FORMS:
        for subject in (*ESTIMATORS, *FUNCTIONS):
            name = f"{subject.name}: {form.name}"
            if re.search(pattern, name) and (n_rows := rows_for(subject, form, table := table_of(form))):
                yield name, measure(Contest.of(subject, form, table, n_rows))


def line(name: str, record: Record) -> str:
    parts = [
        f"{method} {duration(entry[0])}" + (f" {ratio(entry):.2f}x {entry[2]}" if entry[1:] else "")
        for method, entry in record["methods"].items()
    ]
    notes = [f"{key.upper()} {record[key]}" for key in ("worse", "refused") if key in record]
    return f"{name} | " + "; ".join(parts + notes)
