"""Races the contestants of one case, in alternating rounds. A contestant's time is its best round.

The rival is the fastest peer whose result is as good as fastml's, and the ratio is its time over fastml's.
"""

import math
from collections.abc import Callable, Collection
from typing import Any

from bench import meter
from bench.case import OURS, Case
from bench.data import Dataset, load

Record = dict[str, Any]

BUDGET = 1.5  # seconds of timed calls per case, after which no third or later round starts
MOST_ROUNDS = 7
FAR_BEHIND = 2  # a peer this many times slower than the rival is not timed again
WARM_UP = 0.25  # seconds by which a first call may be slower than the next
LONG_CALL = 4  # seconds beside which warm-up is noise, so that one timing will do


def race(
    case: Case, budget: float = BUDGET, peers: Collection[str] | None = None, stored: Record | None = None
) -> Record:
    """The record of one race. With `stored`, an earlier record, its peers' results stand in for them."""
    data = load(case.data)
    entries: dict[str, Record] = {}
    calls, left_out = {}, {}
    with_peers = [name for name in case.contestants if name != OURS and _is_wanted(name, peers)]
    calls[OURS] = case.contestants[OURS](data)
    with meter.resident_memory() as readings:
        seconds, result = _sample(calls[OURS])
    entries[OURS] = {"seconds": seconds, "quality": float(case.quality.measure(data, result))}
    for name in with_peers if stored is None else ():
        try:
            calls[name], entries[name] = _enter(case, name, data)
        except Exception as error:
            left_out[name] = "absent" if isinstance(error, ImportError) else repr(error)[:200]
    _later_rounds(case, calls, entries, budget)
    if stored is not None:
        entries |= {name: entry for name, entry in stored.get("entries", {}).items() if name != OURS}
    peak_mb = (max(readings) - readings[0]) / 1e6
    return {"entries": entries, "left_out": left_out, "peak_mb": peak_mb, **_verdict(case, entries)}


def _is_wanted(peer: str, libraries: Collection[str] | None) -> bool:
    """A peer's name is its library's, and then perhaps a method: "sklearn tree"."""
    return libraries is None or peer.split()[0] in libraries


def _sample(call: Callable[[], Any]) -> tuple[float, Any]:
    meter.settle()
    return meter.sample(call)


def _enter(case: Case, name: str, data: Dataset) -> tuple[Callable[[], Any], Record]:
    call = case.contestants[name](data)
    seconds, result = _sample(call)
    return call, {"seconds": seconds, "quality": float(case.quality.measure(data, result))}


def _later_rounds(
    case: Case, calls: dict[str, Callable[[], Any]], entries: dict[str, Record], budget: float
) -> None:
    spent = 0.0
    for round_ in range(1, MOST_ROUNDS):
        rival = _rival(case, entries)
        cutoff = FAR_BEHIND * entries[rival]["seconds"] if rival else math.inf
        cutoff = min(cutoff + (WARM_UP if round_ == 1 else 0), LONG_CALL)
        for name, call in calls.items():
            if name == OURS or entries[name]["seconds"] < cutoff:
                seconds, _ = _sample(call)
                entries[name]["seconds"] = min(entries[name]["seconds"], seconds)
                spent += max(seconds, meter.SHORTEST_SAMPLE) + meter.NAP
        if spent >= budget:
            return


def _rival(case: Case, entries: dict[str, Record]) -> str | None:
    """The fastest peer of equal quality or, failing that, the fastest peer."""
    peers = [name for name in entries if name != OURS]
    equal = [p for p in peers if case.quality.matches(entries[p]["quality"], entries[OURS]["quality"])]
    return min(equal or peers, key=lambda name: entries[name]["seconds"], default=None)


def _verdict(case: Case, entries: dict[str, Record]) -> Record:
    rival, ours = _rival(case, entries), entries[OURS]
    if rival is None:
        return {"rival": None, "ratio": None, "as_good": True}
    return {
        "rival": rival,
        "ratio": entries[rival]["seconds"] / ours["seconds"],
        "as_good": case.quality.matches(ours["quality"], entries[rival]["quality"]),
    }


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def line(case: Case, record: Record) -> str:
    """One race in one line. A star marks the rival, and a peer's quality is shown if it differs."""
    ours = record["entries"][OURS]["quality"]
    parts = []
    for name, entry in record["entries"].items():
        quality = entry["quality"]
        equal = case.quality.matches(quality, ours) and case.quality.matches(ours, quality)
        star = "*" if name == record["rival"] else ""
        parts.append(f"{star}{name} {duration(entry['seconds'])}" + ("" if equal else f" ({quality:.5g})"))
    parts += [f"{name} {reason[:60]}" for name, reason in record["left_out"].items()]
    ratio = f"{record['ratio']:6.2f}x" if record["ratio"] else "      -"
    quality = f"{case.quality.name} {ours:.5g}" + ("" if record["as_good"] else " WORSE")
    return f"{ratio} {case.id} | {', '.join(parts)} | {quality} | {record['peak_mb']:.0f} MB"
