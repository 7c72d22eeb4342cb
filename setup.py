"""Builds the extensions. Everything else is in pyproject.toml.

`src/<engine>/<name>.pyx` becomes `fastml._native.<name>`. A module outside `src/runtime` that uses the
vector header is translated once and compiled once per CPU level, into `fastml/_native/<level>/`.
`FASTML_BUILD_LEVELS=avx2` (a comma-separated list) builds fewer levels while developing.
"""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

GENERATED = Path("build", "cython")
SHARED_MODULE = "fastml._native.cython_shared"  # one copy of Cython's memoryview code for all modules
CORES = os.cpu_count() or 1

# Contraction is off so that a * b + c rounds the same everywhere; kernels ask for FMA by name.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-wrapv"]
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "cpow": True,
    "binding": False,
    "auto_pickle": False,
}


def levels() -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {"baseline": []}
    if sysconfig.get_platform().endswith(("x86_64", "amd64")):
        flags |= {"avx2": AVX2, "avx512": AVX512}
    wanted = os.environ.get("FASTML_BUILD_LEVELS")
    return {level: flags[level] for level in (wanted.split(",") if wanted else flags)}


def at_level(module: Extension, level: str, flags: list[str]) -> Extension:
    """`module` for one CPU level. A one-line source of its own gives it an object file of its own."""
    translated = Path(module.sources[0])
    source = translated.with_suffix(f".{level}.c")
    if not source.exists():
        source.write_text(f'#include "{translated.name}"\n')
    return Extension(
        f"fastml._native.{level}.{translated.stem}",
        [source.as_posix()],
        depends=[translated.as_posix(), *module.depends],
        include_dirs=module.include_dirs,
        extra_compile_args=FLAGS + flags,
    )


def extensions() -> list[Extension]:
    sources = {f"fastml._native.{path.stem}": path for path in sorted(Path("src").glob("*/*.pyx"))}
    modules = [
        Extension(name, [path.as_posix()], include_dirs=["src/simd"], extra_compile_args=FLAGS)
        for name, path in sources.items()
    ]
    modules.append(Extension(SHARED_MODULE, ["cython_shared.c"], extra_compile_args=["-O2", "-g0"]))
    built = []
    for module in cythonize(
        modules,
        build_dir=str(GENERATED),
        include_path=["src", "."],
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name=SHARED_MODULE,
        nthreads=CORES,
    ):
        uses_vectors = any(Path(header).name == "vector.h" for header in module.depends)
        if uses_vectors and sources[module.name].parent.name != "runtime":
            built += [at_level(module, level, flags) for level, flags in levels().items()]
        else:
            built.append(module)
    return built


class ParallelBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or CORES

    def copy_extensions_to_source(self) -> None:
        for level in levels():
            Path("fastml", "_native", level).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": ParallelBuild})
