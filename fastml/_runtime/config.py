"""A report on the build and the machine."""

import platform
from importlib.metadata import version

from fastml import _native
from fastml._runtime.threads import thread_count


def show_config() -> None:
    """Print the vector level, the number of threads and the versions in use."""
    from fastml import __version__

    facts = {
        "fastml": __version__,
        "vector level": f"{_native.LEVEL} (usable here: {', '.join(_native.USABLE_LEVELS)})",
        "threads": thread_count(),
        "platform": platform.platform(),
        "python": platform.python_version(),
        **{package: version(package) for package in ("numpy", "scipy", "scikit-learn")},
    }
    for name, value in facts.items():
        print(f"{name:>12}: {value}")
