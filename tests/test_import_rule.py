"""scikit-learn supplies the estimator protocol, through public names, and never does fastml's work."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROTOCOL = re.compile(
    r"sklearn\.(base|exceptions|utils|model_selection|callback|metrics|get_config|config_context)(\.|$)"
)
ALGORITHMS = re.compile(r"pairwise|_distances|silhouette|extmath\.randomized|utils\.(graph|optimize)")
CONVERSION = "fastml/interop"  # builds scikit-learn's own estimators from fastml's


def imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_forbidden(name):
    if name.partition(".")[0] != "sklearn":
        return False
    return not PROTOCOL.match(name) or "._" in name or bool(ALGORITHMS.search(name))


def imports_under(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for name in imported_names(path.read_text(encoding="utf-8")):
            yield path.relative_to(ROOT).as_posix(), name


def test_fastml_imports_only_the_protocol():
    found = [(path, name) for path, name in imports_under("fastml") if not path.startswith(CONVERSION)]
    assert [(path, name) for path, name in found if is_forbidden(name)] == []


def test_kernels_import_nothing_from_scikit_learn():
    kernels = ROOT.glob("src/*/*.p[xy][dxi]")
    assert [path for path in kernels if re.search(r"(from|import) sklearn", path.read_text("utf-8"))] == []


def test_oracles_import_nothing_from_fastml():
    assert [(path, name) for path, name in imports_under("tests/oracles") if "fastml" in name] == []


@pytest.mark.parametrize(
    ("line", "forbidden"),
    [
        ("import sklearn", True),
        ("from sklearn import svm", True),
        ("from sklearn.metrics import pairwise_distances", True),
        ("from sklearn.utils.validation import _check_sample_weight", True),
        ("from sklearn.metrics import accuracy_score", False),
        ("from sklearn.base import clone", False),
    ],
)
def test_the_rule_itself(line, forbidden):
    assert any(map(is_forbidden, imported_names(line))) == forbidden
