"""A Sphinx extension that writes the API reference into api/, and links the manual's names to it.

It lists whatever the public modules have in `__all__`, so a new export needs no entry here.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

import fastml

INDEX = """\
API reference
=============

Every estimator also has scikit-learn's `get_params`, `set_params` and metadata routing. In a method, X has a row
per sample and a column per feature, y holds the rows' targets, and `sample_weight` says how many times each row
counts. `fit` and `partial_fit` return the estimator.

{rows}

.. toctree::
   :hidden:

{names}
"""
PROTOCOL = {"get_params", "set_params", "get_metadata_routing"}


def public_modules() -> list[ModuleType]:
    names = [found.name for found in pkgutil.walk_packages(fastml.__path__, "fastml.")]
    return [fastml, *(import_module(name) for name in names if "._" not in name)]


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("fastml")


@cache
def homes() -> dict[Any, str]:
    """Where each of fastml's classes and functions is described: in the innermost module that exports it."""
    exports = (
        (module, name, getattr(module, name)) for module in public_modules() for name in module.__all__
    )
    return {value: f"{module.__name__}.{name}" for module, name, value in exports if is_ours(value)}


def heading(text: str, underline: str) -> str:
    return f"{text}\n{underline * len(text)}"


def as_code(names: list[str]) -> str:
    return ", ".join(f"``{name}``" for name in names)


def class_body(kind: type) -> Iterator[str]:
    """fastml's methods and properties in full, and scikit-learn's by name."""
    ours, theirs = [], []
    for name in dir(kind):
        if name.startswith("_") or name.endswith(("_", "_request")) or name in PROTOCOL:
            continue  # fitted attributes are in the class's docstring
        owner = next(base for base in kind.__mro__ if name in vars(base))
        if owner.__module__.startswith("sklearn"):
            theirs.append(name)
        elif is_ours(owner) and callable(getattr(kind, name)):
            ours.append(f"   .. automethod:: {name}")
        elif is_ours(owner) and isinstance(vars(owner)[name], property) and vars(owner)[name].__doc__:
            ours.append(f"   .. autoproperty:: {name}")
    yield from ours
    if theirs:
        yield f"   From scikit-learn's base classes: {as_code(theirs)}."


def module_page(module: ModuleType) -> Iterator[str]:
    exports = {name: getattr(module, name) for name in sorted(module.__all__)}
    ours = {name: value for name, value in exports.items() if is_ours(value)}
    yield heading(module.__name__, "=")
    yield f".. automodule:: {module.__name__}"
    paths = (homes()[value].removeprefix(f"{module.__name__}.") for value in ours.values())
    yield ".. autosummary::\n   :signatures: none\n\n" + "\n".join(f"   ~{path}" for path in paths)
    if theirs := [
        name for name, value in exports.items() if name not in ours and not inspect.ismodule(value)
    ]:
        yield f"These are scikit-learn's own, under the same names: {as_code(theirs)}."
    for name, value in ours.items():
        if homes()[value] == f"{module.__name__}.{name}":
            yield heading(name, "-")
            if inspect.isclass(value):
                yield f".. autoclass:: {name}"
                yield from class_body(value)
            else:
                yield f".. autofunction:: {name}"


def write_pages(app: Sphinx) -> None:
    modules = {module.__name__: module for module in public_modules()}
    pages = {name: "\n\n".join(module_page(module)) + "\n" for name, module in modules.items()}
    summaries = {name: " ".join(module.__doc__.split("\n\n")[0].split()) for name, module in modules.items()}
    pages["index"] = INDEX.format(
        rows="\n".join(f":mod:`{name}`\n   {summary}" for name, summary in summaries.items()),
        names="\n".join(f"   {name.removeprefix('fastml.')} <{name}>" for name in modules),
    )
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.rst"):
        stale.unlink()
    for name, text in pages.items():
        (folder / f"{name}.rst").write_text(text, "utf-8")


def keep_formulas(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Outside backticks, |x|, coef_ and f(*data) are text, where reStructuredText would read them as markup."""
    code_or_sign = r"(``[^`]+``|`[^`]+`)|(\||(?<=\w)_\b|(?<=\()\*)"
    lines[:] = re.sub(code_or_sign, lambda found: found[1] or f"\\{found[2]}", "\n".join(lines)).split("\n")


@cache
def link_targets() -> dict[str, str]:
    """The full name for each way to write it: `SVC`, `svm.SVC` and `fastml.svm.SVC`."""
    targets = {module.__name__: module.__name__ for module in public_modules()}
    for full in sorted(homes().values(), key=lambda name: ".dask." not in name):  # namesakes outrank Dask's
        short = full.rpartition(".")[2]
        targets |= {full: full, full.removeprefix("fastml."): full}
        if short[0].isupper() or ("_" in short and ".dask." not in full):
            targets[short] = full
    return {
        written: full for written, full in targets.items() if not written.isalpha() or not written.islower()
    }


def link_names(app: Sphinx, page: nodes.document) -> None:
    """Turns a public name that a Markdown page sets as code into a link."""
    if app.env.docname.startswith("api/"):
        return
    for code in list(page.findall(nodes.literal)):
        target = link_targets().get(code.astext())
        if app.env.docname == "index":  # the README shortens a list of packages after the first
            target = target or link_targets().get(f"fastml.{code.astext()}")
        if target and isinstance(code.parent, nodes.paragraph):
            code.replace_self(
                pending_xref("", code.deepcopy(), refdomain="py", reftype="obj", reftarget=target)
            )


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", keep_formulas, priority=0)  # before numpydoc adds its markup
    app.connect("doctree-read", link_names)
    return {"parallel_read_safe": True}
