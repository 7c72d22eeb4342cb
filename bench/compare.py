"""Compares two git revisions on this machine. Both run the cases of the present checkout, alternately."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import worker
from bench.race import Record, duration

THRESHOLD = 1.25
N_ROUNDS = 3  # a slowdown counts if it shows in every one

Timer = Callable[[list[str]], dict[str, Record]]


def build(revision: str, folder: Path) -> None:
    from fastml._native import LEVEL

    print(f"Building {revision}", flush=True)
    archive = folder.with_suffix(".tar")
    if subprocess.run(["git", "archive", "-o", archive, "--", revision], cwd=worker.ROOT).returncode:
        raise SystemExit(f"git cannot export the revision {revision!r}.")
    shutil.unpack_archive(archive, folder, filter="data")
    shutil.rmtree(folder / "bench", ignore_errors=True)
    shutil.copytree(worker.ROOT / "bench", folder / "bench")
    command = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
    environment = os.environ | {"FASTML_BUILD_LEVELS": LEVEL}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)


def slowdowns(ids: list[str], old: Timer, new: Timer, threshold: float = THRESHOLD) -> list[str]:
    """The cases that are slower, or newly fail, in every round. Only suspects run again."""
    for round_ in range(N_ROUNDS):
        if not ids:
            break
        print(f"Round {round_ + 1}", flush=True)
        answers = {timer: timer(ids) for timer in ((new, old) if round_ % 2 else (old, new))}
        ids = [name for name in ids if _suspect(name, answers[old][name], answers[new][name], threshold)]
    return ids


def _suspect(name: str, old: Record, new: Record, threshold: float) -> bool:
    if "seconds" not in old or "seconds" not in new:
        print(f"      - {name} | {new if 'seconds' in old else old}")
        return "seconds" in old
    ratio = new["seconds"] / old["seconds"]
    print(f"{ratio:6.2f}x {name} | {duration(old['seconds'])} -> {duration(new['seconds'])}")
    return ratio > threshold


def _time(root: Path, ids: list[str]) -> dict[str, Record]:
    return worker.measure(ids, root=root)["cases"]


def compare(ids: list[str], old: str, new: str, threshold: float = THRESHOLD) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        roots = Path(scratch, "old"), Path(scratch, "new")
        for revision, root in zip((old, new), roots, strict=True):
            build(revision, root)
        slower = slowdowns(ids, partial(_time, roots[0]), partial(_time, roots[1]), threshold)
    print("\n  ".join([f"Slower or failing in {new}:", *slower]) if slower else "No slowdown repeats.")
    return not slower
