"""Generates the performance pages and their chart from a results file."""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.case import OURS, Case, Job
from bench.efficiency import HOT_PATHS
from bench.race import Record, duration
from bench.survey import pages
from bench.tables import rewrite, table

CHART = "performance.svg"


@dataclass(frozen=True)
class Summary:
    job: Job
    ratios: list[float]
    as_good: bool

    def cells(self, level: str) -> list[str]:
        mean, worst = geometric_mean(self.ratios), min(self.ratios)
        mean_target, worst_target = self.job.targets(level)
        met = self.as_good and mean >= mean_target and worst >= (worst_target or 0)
        return [
            *(self.job.name, str(len(self.ratios))),
            *(f"{mean:.2f}x", f"{mean_target:g}x"),
            *(f"{worst:.2f}x", f"{worst_target:g}x" if worst_target else ""),
            "yes" if met else "**no**",
        ]


def _by_job(cases: list[Case], records: dict[str, Record]) -> dict[Job, list[Case]]:
    jobs: dict[Job, list[Case]] = {}
    for case in cases:
        if case.id in records:
            jobs.setdefault(case.job, []).append(case)
    return jobs


def summaries(cases: list[Case], records: dict[str, Record]) -> list[Summary]:
    found = []
    for job, members in _by_job(cases, records).items():
        if counted := [records[c.id] for c in members if records[c.id]["ratio"] and not c.apart]:
            found.append(Summary(job, [r["ratio"] for r in counted], all(r["as_good"] for r in counted)))
    return found


def summary_table(cases: list[Case], records: dict[str, Record], level: str) -> str:
    header = ["Job", "Cases", "Geometric mean", "Target", "Worst", "Target", "Met"]
    return table(header, [summary.cells(level) for summary in summaries(cases, records)])


def _case_cells(case: Case, record: Record) -> list[str]:
    entries, rival = record["entries"], record["rival"]
    times = {name: f"{name} {duration(entry['seconds'])}" for name, entry in entries.items()}
    others = [
        f"{times[name]} ({entries[name]['quality']:.5g})" for name in entries if name not in (OURS, rival)
    ]
    qualities = " / ".join(f"{entries[name]['quality']:.5g}" for name in (OURS, rival) if name)
    return [
        case.name + (f" (apart from the mean: {case.apart})" if case.apart else ""),
        f"{record['ratio']:.2f}x" if rival else "",
        duration(entries[OURS]["seconds"]),
        times.get(rival, ""),
        f"{case.quality.name} {qualities}" + ("" if record["as_good"] else " **worse**"),
        ", ".join(others),
        f"{record['peak_mb']:.0f}",
    ]


def overview(cases: list[Case], results: Record) -> list[str]:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return [
        "## Ratios by job",
        f"![Speed-up over the fastest peer, by job]({CHART})",
        f"Measured on {machine['cpu']}, with {machine['threads']} threads, at vector level "
        f"`{machine['level']}`, by `python -m bench race --save`. Versions: {versions}.",
        "A ratio is the rival's time over fastml's, so one below 1 is a loss. The rival is the fastest "
        "peer whose result is as good as fastml's. [Benchmarks](benchmarks.md) describes the method.",
        summary_table(cases, results["cases"], machine["level"]),
    ]


def every_case(cases: list[Case], records: dict[str, Record]) -> list[str]:
    header = ["Case", "Ratio", OURS, "Rival", "Quality: fastml / rival", "Other peers (quality)", "Peak MB"]
    parts = []
    for job, members in _by_job(cases, records).items():
        parts += [f"## {job.name}", table(header, [_case_cells(c, records[c.id]) for c in members])]
    return parts


def efficiency(results: Record) -> list[str]:
    peaks, records = results["efficiency"]["peaks"], results["efficiency"]["paths"]
    level, rows = results["machine"]["level"], []
    for path in (path for path in HOT_PATHS if path.case in records):
        record, raced = records[path.case], results["cases"][path.case]
        seconds = record["seconds"]
        slowdowns = {name: seconds[name] / seconds[level] for name in ("avx2", "baseline") if name in seconds}
        rows.append(
            [
                path.case,
                f"{record['work'] / seconds[level] / peaks[path.limit]:.0%} of {path.limit}",
                path.meaning,
                *(
                    f"{raced['ratio'] / slowdowns[name]:.1f}x" if name in slowdowns else ""
                    for name in ("avx2", "baseline")
                ),
                f"{seconds['one thread'] / seconds[level]:.2f}x",
                f"{record['serial_seconds'] / seconds['one thread']:.1%}",
            ]
        )
    threads = f"1 to {results['machine']['threads']} threads"
    header = [
        "Case",
        "Share of peak",
        "Work counted",
        "Ratio, avx2",
        "Ratio, baseline",
        threads,
        "Serial share",
    ]
    return [
        "## Use of the machine",
        f"`python -m bench efficiency` measured peaks of {peaks['float32'] / 1e9:.0f} GFLOP/s in float32, "
        f"{peaks['float64'] / 1e9:.0f} in float64, and {peaks['memory'] / 1e9:.0f} GB/s from memory.",
        table(header, rows),
    ]


def draw(jobs: list[Summary], machine: Record, path: Path) -> None:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.3 + 0.32 * len(jobs)), layout="constrained")
    axes = figure.subplots()
    means = [geometric_mean(job.ratios) for job in jobs]
    axes.barh(range(len(jobs)), [mean - 1 for mean in means], 0.6, left=1, color="#8fbfe8")
    for row, job in enumerate(jobs):
        axes.plot(job.ratios, [row] * len(job.ratios), ".", color="#17406b", markersize=5)
    labels = [f"{job.job.name}: {mean:.1f}x" for job, mean in zip(jobs, means, strict=True)]
    axes.set_yticks(range(len(jobs)), labels, parse_math=False)
    axes.set(xscale="log", ylim=(len(jobs) - 0.5, -0.5))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed-up over the fastest peer (bar: geometric mean; dots: cases)")
    figure.suptitle(f"{machine['cpu']}, {machine['threads']} threads, {machine['level']}", fontsize=10)
    with rc_context({"svg.hashsalt": OURS, "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def write(cases: list[Case], results: Record, folder: Path) -> None:
    """Rewrites the pages in `folder`, keeping what stands above their markers, and the chart."""
    use = efficiency(results) if "efficiency" in results else []
    rewrite(folder / "performance.md", overview(cases, results) + use)
    rewrite(folder / "performance_cases.md", every_case(cases, results["cases"]))
    draw(summaries(cases, results["cases"]), results["machine"], folder / CHART)
    if "survey" in results and "growth" in results:
        rewrite(
            folder / "performance_survey.md",
            pages.speed(results["survey"]) + pages.scaling(results["growth"]),
        )
