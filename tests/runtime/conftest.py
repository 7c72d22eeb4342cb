import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastml


@pytest.fixture
def python():
    """Runs code in a new interpreter. A variable given as None is removed from its environment."""

    def run(code, folder=None, **variables):
        environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
        folder = folder or Path(fastml.__file__).parents[1]
        command = [sys.executable, "-c", code]
        return subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
        )

    return run
