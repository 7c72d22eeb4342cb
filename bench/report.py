"""Generates the performance page and its chart from a results file."""

from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from bench.case import OURS, Case, Job
from bench.race import Record, duration

MARKER = "<!-- `python -m bench report` generates everything below. -->"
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


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def summary_table(cases: list[Case], records: dict[str, Record], level: str) -> str:
    header = ["Job", "Cases", "Geometric mean", "Target", "Worst", "Target", "Met"]
    return _table(header, [summary.cells(level) for summary in summaries(cases, records)])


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


def page(cases: list[Case], results: Record) -> str:
    machine, records = results["machine"], results["cases"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [
        f"![Speed-up over the fastest peer, by job]({CHART})",
        f"Measured on {machine['cpu']}, with {machine['threads']} threads, at vector level "
        f"`{machine['level']}`, by `python -m bench race --save`. Versions: {versions}.",
        "A ratio is the rival's time over fastml's, so one below 1 is a loss. The rival is the fastest "
        "peer whose result is as good as fastml's. [Benchmarks](benchmarks.md) describes the method.",
        summary_table(cases, records, machine["level"]),
    ]
    header = ["Case", "Ratio", OURS, "Rival", "Quality: fastml / rival", "Other peers (quality)", "Peak MB"]
    for job, members in _by_job(cases, records).items():
        parts += [f"## {job.name}", _table(header, [_case_cells(c, records[c.id]) for c in members])]
    return "\n\n".join(parts) + "\n"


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


def write(cases: list[Case], results: Record, path: Path) -> None:
    """Rewrites the page at `path`, keeping what stands above the marker, and the chart beside it."""
    preface = path.read_text().partition(MARKER)[0] if path.exists() else "# Performance"
    path.write_text(f"{preface.rstrip()}\n\n{MARKER}\n\n{page(cases, results)}")
    draw(summaries(cases, results["cases"]), results["machine"], path.with_name(CHART))
