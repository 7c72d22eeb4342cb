import platform

import pytest

from bench import counts, results, worker
from bench.compare import slowdowns


def timer(**rounds):
    """Gives each case's next answer: a time, or None for an error."""

    def time(ids):
        answers = {name: rounds[name].pop(0) for name in ids}
        return {name: {"seconds": value} if value else {"error": ""} for name, value in answers.items()}

    return time


def test_only_a_slowdown_that_repeats_fails():
    old = timer(same=[1], noisy=[1, 1], slower=[1, 1, 1], added=[None], broken=[1, 1, 1])
    new = timer(same=[1.1], noisy=[2, 1], slower=[2, 2, 2], added=[1], broken=[None] * 3)
    assert slowdowns(["same", "noisy", "slower", "added", "broken"], old, new) == ["slower", "broken"]


@pytest.mark.parametrize(
    ("cases", "architecture", "passes"),
    [
        ({"a": {"counts": {"rows": 1040}}}, platform.machine(), True),
        ({"a": {"counts": {"rows": 500}}}, platform.machine(), True),
        ({"a": {"counts": {"rows": 1100}}}, platform.machine(), False),
        ({"a": {"counts": {"rows": 1100}}}, "other", True),
        ({"a": {"counts": {"rows": 2000}}}, "other", False),
        ({"a": {"counts": {"rows": 1000, "new": 50}}}, platform.machine(), False),
        ({"a": {"counts": {}}}, platform.machine(), False),
        ({"a": {"error": "raised"}}, platform.machine(), False),
        ({"a": {"skipped": "no data"}}, platform.machine(), True),
        ({"unrecorded": {"counts": {}}}, platform.machine(), False),
    ],
)
def test_count_gate(cases, architecture, passes, tmp_path, monkeypatch):
    path = tmp_path / "counts.json"
    results.write(path, {"avx2": {"architecture": architecture, "cases": {"a": {"rows": 1000}}}})
    monkeypatch.setattr(worker, "measure", lambda *args, **variables: {"level": "avx2", "cases": cases})
    assert counts.check(list(cases), path) == passes
