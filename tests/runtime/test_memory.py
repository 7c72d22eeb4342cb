import sys

import numpy as np
import psutil
import pytest
from promises.catalog import exit_code_in_fork

from fastml._runtime import memory
from fastml._runtime.inputs import check_matrix

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these limits are read on Linux only")


def test_refusal_gives_the_size_and_the_advice():
    with pytest.raises(MemoryError, match=r"The table would need 1,000,000.00 GB .* available. Use less."):
        memory.require_memory(1e15, "The table", "Use less.")


def test_input_too_large_to_convert_is_refused():
    with pytest.raises(MemoryError, match=r"800,000.00 GB"):
        check_matrix(np.broadcast_to(np.uint8(1), (10**7, 10**7)))


@on_linux
def test_container_limit_is_respected(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "limit").write_text(f"{psutil.Process().memory_info().rss + 10**8}\n")
    monkeypatch.setattr(memory, "_CGROUP_LIMITS", [tmp_path / name for name in ("absent", "none", "limit")])
    assert memory.available_memory() == pytest.approx(1e8, rel=0.5)


@on_linux
def test_address_space_limit_is_respected():
    import resource

    def limited():
        limit = psutil.Process().memory_info().vms + 10**8
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        assert memory.available_memory() == pytest.approx(1e8, rel=0.5)

    assert exit_code_in_fork(limited) == 0
