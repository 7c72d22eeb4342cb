"""Imports every package, and fits, queries, saves and loads every estimator, where no extra is installed."""

import io
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

import fastml

EXTRAS = ("dask", "matplotlib", "numba", "pandas", "polars", "rich", "skops")


def main() -> None:
    if present := [name for name in EXTRAS if find_spec(name)]:
        sys.exit(f"This check needs an environment without {', '.join(present)}.")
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
