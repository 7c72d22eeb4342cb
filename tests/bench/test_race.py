"""The race, on contestants that only move a fake clock."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from bench import meter, race, report, results, tables
from bench.case import Case, Job, Model, Quality, fit, predict
from bench.data import load, points

JOB = Job("Toy", mean=6, worst=3)
RETURNED = Quality("value", lambda data, result: result, 0.01)
DATA = points("gaussian", 20, 2, 5)


@pytest.fixture
def track(monkeypatch):
    track = SimpleNamespace(now=0.0, calls=[])
    monkeypatch.setattr(meter, "perf_counter", lambda: track.now)
    monkeypatch.setattr(meter, "settle", lambda: None)

    def contestant(name, seconds, quality=1.0, warm_up=0.0):
        def call():
            track.now += seconds + (0 if name in track.calls else warm_up)
            track.calls.append(name)
            return quality

        def set_up(data):
            track.now += 100
            return call

        return set_up

    track.case = lambda name="case", **specs: Case(
        JOB, name, DATA, {who: contestant(who, *spec) for who, spec in specs.items()}, RETURNED
    )
    return track


def test_rival_is_the_fastest_peer_of_equal_quality(track):
    record = race.race(track.case(fastml=[0.1], sloppy=[0.05, 0.9], good=[0.3], slow=[0.4]))
    assert (record["rival"], record["ratio"], record["as_good"]) == ("good", pytest.approx(3), True)
    assert track.calls[:8] == ["fastml", "sloppy", "good", "slow"] * 2


def test_worse_result_is_marked(track):
    case = track.case(fastml=[0.1, 0.9], peer=[0.3])
    assert "WORSE" in race.line(case, race.race(case))


def test_warm_up_is_not_counted_and_a_hopeless_peer_is_timed_once(track):
    record = race.race(track.case(fastml=[0.001], cold=[0.002, 1, 0.2], warm=[0.03], hopeless=[3]))
    assert (record["rival"], record["ratio"]) == ("cold", pytest.approx(2))
    assert Counter(track.calls)["hopeless"] == 1


def test_budget_ends_the_race(track):
    race.race(track.case(fastml=[1], peer=[2]), budget=1)
    assert track.calls == ["fastml", "peer"] * 2


def test_absent_or_failing_peer_is_left_out(track):
    case = track.case(fastml=[0.1])
    case.contestants.update(fit({"absent": Model("no_such_peer.Class"), "failing": Model(lambda: 1 / 0)}))
    record = race.race(case)
    assert record["ratio"] is None
    assert record["left_out"] == {"absent": "absent", "failing": "ZeroDivisionError('division by zero')"}


def test_stored_peers_are_not_run(track):
    stored = race.race(track.case(fastml=[0.2], peer=[0.4]))
    track.calls.clear()
    assert race.race(track.case(fastml=[0.1], peer=[9]), stored=stored)["ratio"] == pytest.approx(4)
    assert set(track.calls) == {"fastml"}


def test_predictions_reuse_the_fitted_model():
    fits = []
    fitted = SimpleNamespace(predict=len)
    toy = {"toy": Model(lambda: SimpleNamespace(fit=lambda X, y: fits.append(len(X)) or fitted))}
    assert [predict(toy, n_rows=n)["toy"](load(DATA))() for n in (None, 1)] == [5, 1]
    assert fits == [20]


def test_peak_memory_is_seen():
    with meter.resident_memory() as readings:
        block = np.ones(50_000_000, np.uint8)
    assert max(readings) - readings[0] >= 0.9 * block.nbytes


def test_targets_are_halved_without_avx512():
    assert JOB.targets("avx512") == (6, 3)
    assert JOB.targets("avx2") == (3, 1.5)
    assert Job("", 1.5).targets("baseline") == (1, None)
    assert Job("", 4, 2, without_avx512=(1.2, 1.2)).targets("avx2") == (1.2, 1.2)


def test_report_shows_losses_and_keeps_the_preface(track, tmp_path):
    cases = [track.case("win", fastml=[0.1], peer=[3.2]), track.case("a|loss", fastml=[0.2], peer=[0.1])]
    saved = results.read_own(tmp_path / "absent.json")
    saved["machine"]["level"], saved["cases"] = "avx2", {case.id: race.race(case) for case in cases}
    page = tmp_path / "performance.md"
    page.write_text(f"# Title\n\nPreface\n{tables.MARKER}\nstale")
    report.write(cases, saved, tmp_path)
    text = page.read_text()
    assert text.startswith("# Title\n\nPreface")
    assert "stale" not in text
    assert "| Toy | 2 | 4.00x | 3x | 0.50x | 1.5x | **no** |" in text
    assert r"| a\|loss | 0.50x | 200 ms | peer 100 ms |" in (tmp_path / "performance_cases.md").read_text()
    assert "Toy: 4.0x" in (tmp_path / report.CHART).read_text()


def test_results_from_another_machine_are_not_mixed_in(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"machine": {"cpu": "abacus"}, "cases": {}}))
    with pytest.raises(SystemExit, match="abacus"):
        results.read_own(tmp_path / "results.json")
