"""The compiled modules.

Vector modules exist once per CPU level, each level in its own folder. The chosen folder joins this
package's search path, so `from fastml._native import scan` finds the right build.
"""

import os
from importlib.util import find_spec

LEVELS = ("baseline", "avx2", "avx512")

if find_spec("fastml._native.cpu") is None:
    raise ImportError(
        f"fastml's compiled modules are missing from {__path__[0]}. In a source checkout, build them with "
        "`python -m pip install -e .`, or leave the checkout to use an installed copy."
    )


def _usable_levels() -> list[str]:
    from fastml._native.cpu import best_level

    supported = LEVELS[: best_level() + 1]
    return [level for level in supported if os.path.isdir(os.path.join(__path__[0], level))]


def _choose_level() -> str:
    cap = os.environ.get("FASTML_SIMD", "").strip().lower() or LEVELS[-1]
    if cap not in LEVELS:
        raise ImportError(f"FASTML_SIMD must be one of {', '.join(LEVELS)}; got {cap!r}.")
    allowed = [level for level in USABLE_LEVELS if LEVELS.index(level) <= LEVELS.index(cap)]
    if not allowed:
        raise ImportError(
            f"This build of fastml has no vector level up to {cap!r} that the CPU runs. "
            "Rebuild it without FASTML_BUILD_LEVELS."
        )
    return allowed[-1]


USABLE_LEVELS = _usable_levels()
LEVEL = _choose_level()
__path__.append(os.path.join(__path__[0], LEVEL))
