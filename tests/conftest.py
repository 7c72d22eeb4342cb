import os
import signal
from pathlib import Path

import pytest

# More threads than most CI machines have cores, so that thread-count tests mean something anywhere.
os.environ.setdefault("FASTML_NUM_THREADS", "3")


@pytest.fixture
def alarm():
    """Makes SIGALRM act as Ctrl-C. alarm(seconds) has it sent after that time."""
    if not hasattr(signal, "SIGALRM"):
        pytest.skip("this platform has no SIGALRM")
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("FASTML_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FASTML_DATA does not name the folder of real data sets")
    return Path(folder)
