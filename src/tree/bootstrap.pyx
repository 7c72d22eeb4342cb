"""Draws a bootstrap sample without the GIL."""

from libc.stdint cimport int32_t, uint64_t

from fastml._native.pool cimport checkpoint
from tree.seeds cimport random_below, random_fraction


def draw_rows(uint64_t seed, Py_ssize_t n_draws, const double[::1] shares, const Py_ssize_t[::1] guide,
              double[::1] counts, int32_t[::1] drawn):
    """Adds each draw to `counts`, and lists the draws in `drawn` unless that is None.

    Rows are equally likely if `shares` is None. Otherwise it holds their cumulative probabilities, ending
    in 1, and guide[k] is the first row whose share exceeds k / len(guide), a power of two.
    """
    cdef Py_ssize_t k, row
    cdef double u
    cdef bint uniform = shares is None, listed = drawn is not None
    with nogil:
        for k in range(n_draws):
            if uniform:
                row = random_below(~seed, k, counts.shape[0])
            else:
                u = random_fraction(~seed, k)
                row = guide[<Py_ssize_t>(u * guide.shape[0])]
                while shares[row] <= u:
                    row += 1
            counts[row] += 1
            if listed:
                drawn[k] = row
            if k & 0xFFFFF == 0xFFFFF:
                checkpoint()
