"""Measures fastml alone in a new process, which can run another build or another vector level."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from bench import meter
from bench.case import OURS, Case, select
from bench.data import load
from bench.race import Record
from bench.real_sets import DataUnavailable

ROOT = Path(__file__).parents[1]
N_SAMPLES = 3


def measure(ids: list[str], n_samples: int = N_SAMPLES, root: Path = ROOT, **environment: str) -> Record:
    """The vector level, and for each case its counts and best time, an "error", or why it was "skipped"."""
    if folder := os.environ.get("FASTML_DATA"):
        environment["FASTML_DATA"] = os.path.abspath(folder)
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer.json")
        command = [sys.executable, "-m", "bench.worker", answer, str(n_samples), *ids]
        subprocess.run(command, cwd=root, env=os.environ | environment, check=True)
        return json.loads(answer.read_text())


def _sample(call: Callable[[], Any]) -> tuple[float, float]:
    """Seconds per call, and how many of them lie outside the pool's regions."""
    from fastml._native.pool import seconds_in_regions as shared

    meter.settle()
    start, before = perf_counter(), shared()
    seconds, _ = meter.sample(call)
    return seconds, seconds * (1 - (shared() - before) / (perf_counter() - start))


def _measure_case(case: Case, n_samples: int) -> Record:
    from fastml._runtime.counters import counting

    try:
        call = case.contestants[OURS](load(case.data))
        with counting() as counts:
            call()
        seconds, serial_seconds = min((_sample(call) for _ in range(n_samples)), default=(None, None))
    except DataUnavailable as error:
        return {"skipped": str(error)}
    except Exception as error:  # an older revision may lack the estimator
        return {"error": repr(error)}
    counts = {name: int(amount) for name, amount in counts.items()}
    return {"counts": counts, "seconds": seconds, "serial_seconds": serial_seconds}


if __name__ == "__main__":
    from fastml._native import LEVEL

    warnings.simplefilter("ignore")
    answer, n_samples, *ids = sys.argv[1:]
    cases = {case.id: _measure_case(case, int(n_samples)) for case in select() if case.id in ids}
    Path(answer).write_text(json.dumps({"level": LEVEL, "cases": cases}))
