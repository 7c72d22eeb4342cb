"""The manual's code runs, its links lead somewhere, and docstrings cover the parameters and attributes."""

import inspect
import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from promises.catalog import PACKAGE_OF, build, problem

import fastml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/index.md"})]
FRAGMENTS = ("benchmarks.md",)  # whose code is an excerpt
RECIPES = (
    "fastml/neighbors/_means.py",
    "src/moments/peaks.pyx",
    "fastml/_native/peaks.pyi",
)  # for the reader to write


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)(?:#[\w-]*)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if p.name not in FRAGMENTS], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))  # where pickle will look
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        exec(compile(block, page.name, "exec"), vars(script))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_paths_in_the_text_exist(page):
    paths = re.findall(r"`((?:fastml|src|tests|bench|examples|docs|\.ci)/[\w./]*)`", page.read_text("utf-8"))
    assert [path for path in paths if path not in RECIPES and not (ROOT / path).exists()] == []


def test_the_architecture_names_every_engine():
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    engines = {path.parent.name for path in ROOT.glob("src/*/*.p[xy][dx]")}
    assert [name for name in engines if not re.search(f"`(src/)?{name}`", text)] == []


def public_classes():
    """Dask's are left out: their docstrings point to their namesakes."""
    names = (found.name for found in pkgutil.walk_packages(fastml.__path__, "fastml."))
    for module in (import_module(name) for name in names if "._" not in name and name != "fastml.dask"):
        for value in (getattr(module, name) for name in module.__all__):
            is_model = inspect.isclass(value) and not issubclass(value, Exception)
            if is_model and value.__module__.startswith("fastml."):
                yield value


def entries(kind, section):
    """The names that head the entries of a numpydoc section."""
    found = re.search(
        rf"^{section}\n-+\n(.*?)(?=^\w+\n-+$|\Z)", inspect.getdoc(kind), re.DOTALL | re.MULTILINE
    )
    heads = re.findall(r"^(\w+(?:, \w+)*)(?: :.*)?$", found[1] if found else "", re.MULTILINE)
    return {name for head in heads for name in head.split(", ")}


@pytest.mark.parametrize("kind", list(public_classes()), ids=lambda kind: kind.__name__)
def test_a_docstring_lists_the_constructors_parameters(kind):
    accepted = set(inspect.signature(kind).parameters)
    fields_of_a_record = entries(kind, "Attributes") & accepted
    assert entries(kind, "Parameters") | fields_of_a_record == accepted


@pytest.mark.parametrize("kind", PACKAGE_OF, ids=lambda kind: kind.__name__)
def test_a_docstring_lists_the_fitted_attributes(kind):
    model = build(kind)
    model.fit(*problem(model)[:2])
    fitted = {name for name in dir(model) if re.fullmatch(r"[^_].*_", name) and hasattr(model, name)}
    unadapted = next(base for base in kind.__mro__ if base.__module__.startswith("fastml."))
    assert fitted - entries(unadapted, "Attributes") == set()
