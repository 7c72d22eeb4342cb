"""Every contestant of every case under pytest-benchmark: `pytest bench -m quick -k fastml`."""

from typing import Any

import pytest

from bench.case import OURS, Case, select
from bench.data import load
from bench.real_sets import DataUnavailable

ENTRIES = [
    pytest.param(case, name, id=f"{case.id}-{name}", marks=[pytest.mark.quick] if case.quick else [])
    for case in select()
    for name in case.contestants
]


@pytest.mark.parametrize(("case", "name"), ENTRIES)
def test_speed(benchmark: Any, case: Case, name: str) -> None:
    absent = (DataUnavailable,) if name == OURS else (DataUnavailable, ImportError)
    try:
        data = load(case.data)
        call = case.contestants[name](data)
    except absent as error:
        pytest.skip(str(error))
    benchmark.group = case.id
    benchmark.extra_info[case.quality.name] = float(case.quality.measure(data, benchmark(call)))
