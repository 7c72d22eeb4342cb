import joblib
import pytest

from fastml import thread_limit
from fastml._runtime import threads
from fastml._runtime.threads import thread_count


@pytest.fixture
def environment(monkeypatch):
    """A machine of 8 cores, and a function that sets its variables."""
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    for name in ("FASTML_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    threads._usable_cores.cache_clear()
    yield monkeypatch.setenv
    threads._usable_cores.cache_clear()


@pytest.mark.usefixtures("environment")
def test_n_jobs():
    assert [thread_count(n) for n in (None, -1, -2, -50, 1, 3, 50)] == [8, 8, 7, 1, 1, 3, 8]


@pytest.mark.parametrize(
    ("own", "openmp", "expected"),
    [("", "", 8), ("12", "2", 12), ("", "2", 2), ("", "3,1", 3), ("", "64", 8), ("", "0", 8), ("", "x", 8)],
)
def test_variables(environment, own, openmp, expected):
    environment("FASTML_NUM_THREADS", own)
    environment("OMP_NUM_THREADS", openmp)
    assert thread_count() == expected


@pytest.mark.parametrize("value", ["0", "-1", "two", "1.5"])
def test_bad_variable_is_named(environment, value):
    environment("FASTML_NUM_THREADS", value)
    with pytest.raises(ValueError, match="FASTML_NUM_THREADS"):
        thread_count()


@pytest.mark.usefixtures("environment")
def test_limits_nest_and_end_with_their_block():
    with thread_limit(4):
        with thread_limit(6):
            assert (thread_count(), thread_count(2), thread_count(7)) == (4, 2, 4)
        with pytest.raises(KeyError), thread_limit(1):
            raise KeyError
        assert thread_count() == 4
    assert thread_count() == 8


@pytest.mark.parametrize("value", [0, -1, 1.5, None])
def test_bad_limit(value):
    with pytest.raises(ValueError, match="n_threads"), thread_limit(value):
        pass


def test_joblib_workers_share_the_cores(python):
    code = (
        "from joblib import Parallel, cpu_count, delayed\n"
        "from fastml._runtime.threads import thread_count\n"
        "print(*Parallel(2)([delayed(thread_count)()]), max(1, cpu_count() // 2))"
    )
    got, share = python(code, FASTML_NUM_THREADS=None, OMP_NUM_THREADS=None).stdout.split()
    assert got == share
