"""Shows a fit's progress: one bar in a terminal or a notebook, and plain lines anywhere else."""

import time
from importlib.util import find_spec


class Lines:
    """Steps 1 to 10, then every tenth, every hundredth and so on; or every step."""

    def __init__(self, title: str, total: int | None, unit: str, every_step: bool) -> None:
        self.title, self.unit, self.every_step = title, unit, every_step
        self.out_of = "" if total is None else f"/{total}"
        self.started = time.monotonic()

    def wants(self, done: int) -> bool:
        return self.every_step or done % 10 ** (len(str(done)) - 1) == 0

    def show(self, done: int, figures: str) -> None:
        self._write(f"{done}{self.out_of} {self.unit}", figures)

    def close(self, done: int, figures: str, finished: bool) -> None:
        self._write(f"{'finished' if finished else 'interrupted'} after {done} {self.unit}", figures)

    def _write(self, position: str, figures: str) -> None:
        facts = ", ".join(filter(None, [position, figures, f"{time.monotonic() - self.started:.2f} s"]))
        print(f"{self.title}: {facts}\n", end="", flush=True)  # one write, so that threads' lines stay whole


class Bar:
    """Redrawn in place, ten times a second."""

    SECONDS_BETWEEN_UPDATES = 0.1

    def __init__(self, title: str, total: int | None, unit: str) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn(unit),
            TimeElapsedColumn(),
            TextColumn("{task.fields[figures]}", markup=False),
        )
        self.task = self.bar.add_task(title, total=total, figures="")
        self.due = 0.0
        self.bar.start()

    def wants(self, done: int) -> bool:
        return time.monotonic() >= self.due

    def show(self, done: int, figures: str) -> None:
        self.due = time.monotonic() + self.SECONDS_BETWEEN_UPDATES
        self.bar.update(self.task, completed=done, figures=figures)

    def close(self, done: int, figures: str, finished: bool) -> None:
        self.bar.update(self.task, completed=done, total=done if finished else None, figures=figures)
        self.bar.refresh()  # in a notebook, stop() leaves the bar as it was last drawn
        self.bar.stop()


def open_display(title: str, total: int | None, unit: str, verbose: int) -> Lines | Bar:
    if find_spec("rich"):
        from rich import get_console

        console = get_console()
        if find_spec("ipywidgets") if console.is_jupyter else console.is_terminal:
            return Bar(title, total, unit)
    return Lines(title, total, unit, every_step=verbose > 1)
