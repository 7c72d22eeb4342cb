import numpy as np
import pytest
from numba import njit

from fastml._runtime.jit import block_filler, is_compiled

A, B = np.arange(6.0).reshape(3, 2), np.arange(8.0).reshape(4, 2)


def affine_dot(a, b, scale=1.0, shift=0.5):
    if a[0] < 0:
        raise ValueError("negative")
    return scale * (a[0] * b[0] + a[1] * b[1]) + shift


COMPILED = njit(affine_dot)


def test_compiled_function_is_recognised():
    assert is_compiled(COMPILED)
    assert not is_compiled(affine_dot)


@pytest.mark.parametrize("function", [affine_dot, COMPILED], ids=["python", "njit"])
def test_every_pair_gets_the_keywords_and_errors_surface(function):
    out = np.empty((3, 4))
    for keywords, expected in ((None, A @ B.T + 0.5), ({"shift": 2.0}, A @ B.T + 2)):
        block_filler(function, keywords)(A, B, out)
        np.testing.assert_array_equal(out, expected)
    with pytest.raises(ValueError, match="negative"):
        block_filler(function)(-A, B, out)
    with pytest.raises(TypeError, match="unknown"):
        block_filler(function, {"unknown": 1})(A, B, out)
