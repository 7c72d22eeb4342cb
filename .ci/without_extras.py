"""Imports every package, and fits, queries, saves and loads every estimator, where no extra is installed."""

import io
import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import fastml

EXTRAS = ("dask", "matplotlib", "numba", "pandas", "polars", "rich", "skops")
NEEDS = {"fastml.dask": "needs Dask", "fastml.frequent_patterns": "needs pandas"}


def set_aside(package: str, complaint: str) -> None:
    """Checks that the package says what it lacks, and leaves an empty one in its place."""
    try:
        module = import_module(package)
        getattr(module, module.__all__[0])
    except ImportError as error:
        if complaint not in str(error):
            raise
    sys.modules[package] = empty = ModuleType(package)
    empty.__all__ = []


def main() -> None:
    if present := [name for name in EXTRAS if find_spec(name)]:
        sys.exit(f"This check needs an environment without {', '.join(present)}.")
    for package, complaint in NEEDS.items():
        set_aside(package, complaint)
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from promises import catalog

    warnings.simplefilter("ignore")
    for kind in catalog.PACKAGE_OF:
        model = catalog.build(kind)
        X, y, queries = catalog.problem(model)
        expected = catalog.answers(model.fit(X, y), queries)
        if kind.__module__.startswith("fastml."):  # the tests' adapters cannot be saved
            fastml.save(model, file := io.BytesIO())
            file.seek(0)
            catalog.assert_same(catalog.answers(fastml.load(file), queries), expected)
    print(f"{len(catalog.PACKAGE_OF)} estimators work without extras.")


if __name__ == "__main__":
    main()
