import shutil
from pathlib import Path

import pytest

import fastml
from fastml import _native

PRINT_LEVEL = "from fastml import _native; print(_native.LEVEL)"


@pytest.mark.parametrize("level", _native.USABLE_LEVELS)
def test_variable_caps_the_level(python, level):
    assert python(PRINT_LEVEL, FASTML_SIMD=level.upper()).stdout.strip() == level


@pytest.mark.parametrize("cap", [None, "avx512"])
def test_best_level_that_the_cpu_runs_is_chosen(python, cap):
    assert python(PRINT_LEVEL, FASTML_SIMD=cap).stdout.strip() == _native.USABLE_LEVELS[-1]


def test_unknown_level_is_refused(python):
    assert (
        "FASTML_SIMD must be one of baseline, avx2, avx512" in python(PRINT_LEVEL, FASTML_SIMD="sse").stderr
    )


def test_unbuilt_checkout_says_what_to_run(python, tmp_path):
    unbuilt = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(Path(fastml.__file__).parent, tmp_path / "fastml", ignore=unbuilt)
    assert "pip install -e ." in python("import fastml", tmp_path).stderr


def test_optional_packages_are_not_imported(python):
    code = (
        "import pkgutil, sys, fastml\n"
        "[getattr(fastml, p.name) for p in pkgutil.iter_modules(fastml.__path__) if p.name[0] != '_']\n"
        "print({'numba', 'matplotlib', 'polars', 'dask'} & set(sys.modules))"
    )
    assert python(code).stdout.strip() == "set()"


def test_unknown_attribute():
    assert not hasattr(fastml, "no_such_package")


def test_show_config(capsys):
    fastml.show_config()
    shown = capsys.readouterr().out
    assert all(fact in shown for fact in (fastml.__version__, _native.LEVEL, "threads", "scikit-learn"))


def test_dir_offers_the_public_names_alone():
    offered = {name for name in dir(fastml) if not name.startswith("_")}
    assert {"save", "load", "svm", "thread_limit"} <= offered
    assert all(hasattr(fastml, name) for name in offered)
    assert "import_module" not in offered
