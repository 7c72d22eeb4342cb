"""python -m bench: race the peers, survey all estimators, write the report, or look for regressions."""

import argparse
import sys
import traceback
import warnings
from pathlib import Path

from bench import compare, counts, efficiency, race, report, results
from bench.case import Case, declared, select
from bench.real_sets import DataUnavailable
from bench.survey import growth, timing
from bench.worker import ROOT


def selected(pattern: str, quick: bool) -> list[Case]:
    return select(pattern, quick) or sys.exit("No case matches.")


def run_race(options: argparse.Namespace) -> bool:
    saved = results.read_own(options.results) if options.save or options.alone else {}
    records, passed = {}, True
    for case in selected(options.k, options.quick):
        stored = saved["cases"].get(case.id, {}) if options.alone else None
        try:
            with warnings.catch_warnings(action="ignore"):
                records[case.id] = race.race(case, options.budget, options.peers, stored)
        except DataUnavailable as error:
            print(f"skipped {case.id} | {error}", flush=True)
            continue
        except Exception:
            print(f" FAILED {case.id}\n{traceback.format_exc()}", flush=True)
            passed = False
            continue
        print(race.line(case, records[case.id]), flush=True)
        if options.save:
            saved["cases"][case.id] = records[case.id]
            results.write(options.results, saved)
    print(f"\n{report.summary_table(declared(), records, results.conditions()['machine']['level'])}")
    return passed


def run_survey(options: argparse.Namespace) -> bool:
    saved = results.read_own(options.results) if options.save else {}
    passed = True
    with warnings.catch_warnings(action="ignore"):
        for name, record in options.module.survey(options.k):
            print(options.module.line(name, record), flush=True)
            saved.setdefault(options.section, {})[name] = record
            passed &= "refused" not in record
    if options.save:
        results.write(options.results, saved)
    return passed


def run_efficiency(options: argparse.Namespace) -> bool:
    saved = results.read_own(options.results) | {"efficiency": efficiency.measure()}
    results.write(options.results, saved)
    print(*report.efficiency(saved), sep="\n\n")
    return True


def run_report(options: argparse.Namespace) -> bool:
    if not options.results.exists():
        sys.exit(f"There is no {options.results}. Make it with `python -m bench race --save`.")
    report.write(declared(), results.read(options.results), options.pages)
    return True


def run_compare(options: argparse.Namespace) -> bool:
    ids = [case.id for case in selected(options.k, quick=not options.k)]
    return compare.compare(ids, options.old, options.new, options.threshold)


def run_counts(options: argparse.Namespace) -> bool:
    ids = [case.id for case in selected("", quick=True)]
    if options.record:
        counts.record(ids)
    return options.record or counts.check(ids)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("python -m bench", description=__doc__.partition(": ")[2])
    commands = top.add_subparsers(required=True)

    command = commands.add_parser("race", help="time fastml and its peers")
    command.add_argument("-k", default="", metavar="REGEX", help="only cases whose 'job: name' matches")
    command.add_argument("--quick", action="store_true", help="only the quick set")
    command.add_argument("--peers", nargs="*", help="only peers from these libraries")
    command.add_argument("--budget", type=float, default=race.BUDGET, help="seconds of repeats per case")
    command.add_argument("--results", type=Path, default=results.RESULTS)
    mode = command.add_mutually_exclusive_group()
    mode.add_argument("--save", action="store_true", help="merge the records into the results file")
    mode.add_argument("--alone", action="store_true", help="time only fastml, against the saved peers")
    command.set_defaults(run=run_race)

    for name, module, purpose in (
        ("survey", timing, "time every estimator and method on many forms of data"),
        ("growth", growth, "measure how every estimator's time and memory grow"),
    ):
        command = commands.add_parser(name, help=purpose)
        command.add_argument("-k", default="", metavar="REGEX", help="only those whose 'name: data' matches")
        command.add_argument("--results", type=Path, default=results.RESULTS)
        command.add_argument("--save", action="store_true", help="merge the records into the results file")
        command.set_defaults(run=run_survey, module=module, section=name)

    command = commands.add_parser("efficiency", help="measure the hot paths against the machine's peaks")
    command.add_argument("--results", type=Path, default=results.RESULTS)
    command.set_defaults(run=run_efficiency)

    command = commands.add_parser("report", help="generate the performance pages from the results file")
    command.add_argument("--results", type=Path, default=results.RESULTS)
    command.add_argument("--pages", type=Path, default=ROOT / "docs", metavar="FOLDER")
    command.set_defaults(run=run_report)

    command = commands.add_parser("compare", help="fail if NEW is repeatably slower than OLD")
    command.add_argument("old", metavar="OLD")
    command.add_argument("new", metavar="NEW")
    command.add_argument("-k", default="", metavar="REGEX", help="these cases instead of the quick set")
    command.add_argument("--threshold", type=float, default=compare.THRESHOLD, help="NEW's time over OLD's")
    command.set_defaults(run=run_compare)

    command = commands.add_parser("counts", help="fail if the quick set does more work than is recorded")
    command.add_argument("--record", action="store_true", help="make the present counts the baseline")
    command.set_defaults(run=run_counts)
    return top


if __name__ == "__main__":
    options = parser().parse_args()
    sys.exit(0 if options.run(options) else 1)
