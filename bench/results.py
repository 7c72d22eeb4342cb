"""The results file: the machine, and the latest record of each case on it."""

import json
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from bench.race import Record

RESULTS = Path(__file__).with_name("results.json")
_PACKAGES = (
    *("numpy", "scipy", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "pykdtree"),
    *("lightgbm", "xgboost", "xgboost-cpu", "ydf", "numba"),
    *("skglm", "glum", "kmedoids", "hmmlearn", "pyAgrum", "PyMaxflow", "pyfim", "mlxtend", "dask"),
)


def _cpu() -> str:
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor() or platform.machine()


def conditions() -> Record:
    import fastml
    from fastml._native import LEVEL
    from fastml._runtime.threads import thread_count

    versions = {"fastml": fastml.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {"machine": {"cpu": _cpu(), "level": LEVEL, "threads": thread_count()}, "versions": versions}


def read(path: Path) -> Record:
    return json.loads(path.read_text())


def read_own(path: Path) -> Record:
    """The results in `path`, or empty ones. Times from another machine do not mix with this one's."""
    here = conditions()
    results = read(path) if path.exists() else {**here, "cases": {}}
    if results["machine"] != here["machine"]:
        raise SystemExit(
            f"{path} was measured on {results['machine']}, and this is {here['machine']}. "
            "Delete it, or name another file with --results."
        )
    return results | here


def _lines(value: Any, depth: int) -> str:
    """JSON with a line per entry, down to `depth`, so that a diff shows which records changed."""
    if not (depth and isinstance(value, dict)):
        return json.dumps(value)
    entries = (f"{json.dumps(key)}: {_lines(value[key], depth - 1)}" for key in sorted(value))
    return "{\n" + ",\n".join(entries) + "\n}"


def write(path: Path, content: Record) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_lines(content, depth=2) + "\n")
