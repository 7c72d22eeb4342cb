"""The regression gate: the work that the quick cases report must not grow past the recorded baseline.

Counts may depend on the vector width, so the gate runs at AVX2 or below, where baselines are recorded.
"""

import platform
from pathlib import Path

from bench import results, worker
from bench.race import Record

BASELINE = Path(__file__).with_name("counts.json")
LEVELS = ("baseline", "avx2")
SLACK = 0.05  # for another compiler or NumPy, whose rounding can change a solver's path
FOREIGN_SLACK = 0.5  # for an architecture other than the baseline's
SMALL_CHANGE = 2
THREADS = "2"  # a neighbour scan divides its work by the thread count, and its counts follow


def record(ids: list[str], path: Path = BASELINE) -> None:
    baseline = results.read(path) if path.exists() else {}
    for cap in LEVELS:
        measured = worker.measure(ids, 0, FASTML_SIMD=cap, FASTML_NUM_THREADS=THREADS)
        if failed := {name: case for name, case in measured["cases"].items() if "counts" not in case}:
            raise SystemExit(f"Nothing was recorded, since these cases did not run: {failed}")
        cases = {name: case["counts"] for name, case in measured["cases"].items()}
        baseline[measured["level"]] = {"architecture": platform.machine(), "cases": cases}
    results.write(path, baseline)


def faults(measured: Record, recorded: Record | None, slack: float) -> list[str]:
    """What is wrong with one case's measurement, given its recorded counts."""
    if "counts" not in measured:
        return [measured["error"]] if "error" in measured else []
    if recorded is None:
        return ["no baseline is recorded"]
    return [
        f"{name} grew from {recorded.get(name, 0):,} to {amount:,}"
        for name, amount in measured["counts"].items()
        if amount > recorded.get(name, 0) * (1 + slack) + SMALL_CHANGE
    ] + [
        f"{name} is no longer counted"
        for name, amount in recorded.items()
        if amount and name not in measured["counts"] and slack == SLACK
    ]


def check(ids: list[str], path: Path = BASELINE) -> bool:
    measured = worker.measure(ids, 0, FASTML_SIMD=LEVELS[-1], FASTML_NUM_THREADS=THREADS)
    baseline = (results.read(path) if path.exists() else {}).get(measured["level"], {"cases": {}})
    slack = SLACK if baseline.get("architecture") == platform.machine() else FOREIGN_SLACK
    passed = True
    for name, case in measured["cases"].items():
        found = faults(case, baseline["cases"].get(name), slack)
        passed &= not found
        details = "; ".join(found) or case.get("skipped") or case["counts"]
        print(f"{'FAIL' if found else 'skip' if 'skipped' in case else 'ok':4} {name} | {details}")
    if not passed:
        print("If the change is meant, record it with `python -m bench counts --record`.")
    return passed
