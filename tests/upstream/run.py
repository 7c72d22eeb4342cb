"""Runs scikit-learn's installed tests on fastml: `python tests/upstream/run.py [FAMILY] [pytest options]`.

Only the test modules see the swap. What they import from scikit-learn comes through a view that puts
fastml's classes and functions in place of their namesakes. scikit-learn itself is not patched. fastml words
its messages in its own way, so their text is not matched.
"""

import builtins
import os
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import compress
from pathlib import Path
from types import ModuleType

import pytest
import sklearn

HERE = Path(__file__).resolve().parent
SKLEARN = Path(sklearn.__file__).parent


def namesakes(packages):
    """fastml's object, by the id of the scikit-learn object that it replaces."""
    found = {}
    for package in packages:
        ours, theirs = import_module(f"fastml.{package}"), import_module(f"sklearn.{package}")
        found |= {id(getattr(theirs, n)): getattr(ours, n) for n in ours.__all__ if hasattr(theirs, n)}
    return found


def swapped(value, replacements):
    if not (isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "sklearn"):
        return replacements.get(id(value), value)

    class View:
        def __getattribute__(self, name):
            return swapped(getattr(value, name), replacements)

        def __setattr__(self, name, new):
            setattr(value, name, new)

    return View()


def swap_for_tests(replacements):
    plain_import = builtins.__import__

    def swapping_import(name, globals=None, locals=None, fromlist=(), level=0):
        module = plain_import(name, globals, locals, fromlist, level)
        importer = (globals or {}).get("__name__") or ""
        by_test = fromlist and importer.startswith("sklearn.") and ".tests." in importer
        return swapped(module, replacements) if by_test else module

    builtins.__import__ = swapping_import


def matches(pattern, test):
    """`*` stands for any text. A pattern may leave out the test's file, and its parameters."""
    text = ".*".join(map(re.escape, pattern.split("*")))
    return re.fullmatch(rf"(.*(::|/))?{text}(\[.*\])?", test) is not None


class Exclusions:
    """A pytest plugin that deselects the excluded tests, and reports exclusions that match none."""

    def __init__(self, reasons):
        self.patterns, self.unused = list(reasons), []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config, items):
        hits = {p: [item for item in items if matches(p, item.nodeid)] for p in self.patterns}
        self.unused = [pattern for pattern, matched in hits.items() if not matched]
        excluded = {item for matched in hits.values() for item in matched}
        config.hook.pytest_deselected(items=list(excluded))
        items[:] = [item for item in items if item not in excluded]

    def pytest_terminal_summary(self, terminalreporter):
        for pattern in self.unused:
            terminalreporter.line(f"This exclusion matches no test: {pattern}", yellow=True)


class AnyWording:
    """A pytest plugin under which tests check the kind of an error or a warning, but not its text."""

    @pytest.fixture(autouse=True)
    def any_wording(self, monkeypatch):
        for name, strict in (("raises", pytest.raises), ("warns", pytest.warns)):
            monkeypatch.setattr(pytest, name, lambda kind, match=None, strict=strict: strict(kind))


def run_family(family, options):
    os.environ.setdefault("SKLEARN_RUN_FLOAT32_TESTS", "1")
    swap_for_tests(namesakes(family["swap"]))
    files = [str(SKLEARN / file) for file in family["files"]]
    isolation = ["-c", os.devnull, f"--rootdir={SKLEARN}", f"--confcutdir={SKLEARN}", "-pno:cacheprovider"]
    arguments = [*files, *isolation, "-q", "--disable-warnings", "--tb=short", *options]
    return pytest.main(arguments, plugins=[Exclusions(family["excluded"]), AnyWording()])


def main(arguments):
    sys.path[0] = str(HERE.parents[1])
    families = tomllib.loads((HERE / "families.toml").read_text())
    if arguments and not arguments[0].startswith("-"):
        if arguments[0] not in families:
            return f"The families are {', '.join(families)}; got {arguments[0]!r}."
        return run_family(families[arguments[0]], arguments[1:])

    def fails(name):
        run = subprocess.run([sys.executable, __file__, name, *arguments], capture_output=True, text=True)
        print(f"== {name}\n{run.stdout}{run.stderr}", end="", flush=True)
        return run.returncode != 0

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the families run side by side
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        failed = list(compress(families, threads.map(fails, families)))
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
