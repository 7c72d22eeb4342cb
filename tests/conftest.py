import os
from pathlib import Path

import pytest

# More threads than most CI machines have cores, so that thread-count tests mean something anywhere.
os.environ.setdefault("FASTML_NUM_THREADS", "3")


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("FASTML_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FASTML_DATA does not name the folder of real data sets")
    return Path(folder)
