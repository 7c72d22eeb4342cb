"""Sphinx's settings. The pages are plain Markdown, the home page is the README, and reference.py adds the API."""

import re
import sys
from pathlib import Path

from sphinx.application import Sphinx

import fastml

sys.path.insert(0, str(Path(__file__).parent))

project, release = "fastml", fastml.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "reference"]

nitpicky = True
default_role = "py:obj"  # `name` in a docstring is code, and a link if the reference has that name
nitpick_ignore_regex = [("py:obj", ".*")]
smartquotes = False  # docstrings quote string values
myst_heading_anchors = 3

add_module_names = False
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries = False

html_theme = "furo"
html_title = "fastml"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = html_show_sphinx = False


def rebase_readme_links(app: Sphinx, path: Path, parent: str, text: list[str]) -> None:
    """The README's links start at the root of the repository, and the home page's in this folder."""
    text[0] = re.sub(r"\]\((?!https?:|#)", "](../", text[0]).replace("](../docs/", "](")


def setup(app: Sphinx) -> None:
    app.connect("include-read", rebase_readme_links)
