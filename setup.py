"""Builds the extensions. Everything else is in pyproject.toml.

`src/<engine>/<name>.pyx` becomes `fastml._native.<name>`. A module outside `src/runtime` that uses the
vector header is translated once and compiled once per CPU level, into `fastml/_native/<level>/`.
`FASTML_BUILD_LEVELS=avx2` (a comma-separated list) builds fewer levels while developing.
"""

import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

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
    x86 = {"avx2": AVX2, "avx512": AVX512}
    target = sysconfig.get_platform()
    if target.endswith(("x86_64", "amd64")):
        flags |= x86
    elif target.endswith("universal2") and platform.machine() == "x86_64":
        for level, own in x86.items():  # one call of Apple's compiler builds for Arm as well
            flags[level] = [word for flag in own for word in ("-Xarch_x86_64", flag)]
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


def find_clang_cl() -> str:
    """On the path, or where LLVM's installer puts it."""
    installed = Path(os.environ.get("PROGRAMFILES", ""), "LLVM", "bin")
    found = shutil.which("clang-cl") or shutil.which("clang-cl", path=installed)
    if found is None:
        raise PlatformError(
            "On Windows, fastml needs clang-cl beside Visual Studio's build tools, whose own compiler has no "
            "vector types. Install LLVM, or put the folder of clang-cl.exe on the PATH."
        )
    return found


class ParallelBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or CORES

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            self.use_clang_cl()
        else:  # unless it is named, exp and log bind to glibc's oldest versions, which auditwheel cannot see
            self.compiler.add_library("m")
        super().build_extensions()

    def use_clang_cl(self) -> None:
        """Replaces Microsoft's compiler, and keeps its headers, libraries and linker."""
        if not self.compiler.initialized:
            self.compiler.initialize()
        self.compiler.cc = find_clang_cl()
        self.compiler.compile_options.remove("/GL")
        for module in self.extensions:
            module.extra_compile_args = [f"/clang:{flag}" for flag in module.extra_compile_args]

    def copy_extensions_to_source(self) -> None:
        for level in levels():
            Path("fastml", "_native", level).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


if __name__ == "__main__":
    # Installers ask for metadata and the sdist in calls of their own, which need no translation.
    only_describing = len(sys.argv) > 1 and sys.argv[1] in ("egg_info", "dist_info", "sdist")
    compiling = not only_describing or "bdist_wheel" in sys.argv
    setup(ext_modules=extensions() if compiling else [], cmdclass={"build_ext": ParallelBuild})
