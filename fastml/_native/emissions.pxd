# What a hidden Markov model's states emit, as the trellis sees it. The implementation is src/chain/emissions.pyx.
#
# Rows of per-state values are aligned, and `stride` apart. `work` is a thread's own memory: what `weigh`
# leaves there, `tally` may use for the same rows.

from runtime.scratch cimport Scratch


cdef class Emissions:
    cdef readonly Py_ssize_t n_rows, n_states, stride
    cdef readonly Py_ssize_t n_sums  # doubles of sufficient statistics, a multiple of the stride
    cdef readonly Py_ssize_t row_cost  # roughly, in multiply-adds
    cdef const double* X
    cdef Py_ssize_t n_columns
    cdef tuple owned

    # Makes the `work` for up to n_rows at a time. It serves any emissions of the same kind and shape.
    cdef void* open(self, Scratch* scratch, Py_ssize_t n_rows) except NULL nogil

    # Each row's log-probabilities less their largest, and unless `evidence` is NULL their exponentials. The
    # spare lanes get -inf and 0. Returns the sum of what was subtracted, which is -inf if a row is impossible.
    cdef double weigh(
        self, Py_ssize_t start, Py_ssize_t n_rows, double* logs, double* evidence, void* work
    ) noexcept nogil

    # Adds the rows' statistics, weighted by the posteriors of the states.
    cdef void tally(
        self, Py_ssize_t start, Py_ssize_t n_rows, const double* posteriors, double* sums, void* work
    ) noexcept nogil
