"""Gaussian components against blocks of rows: their log-densities, and the sums that re-estimate them.

fastml/_native/gaussians.pxd shows the calls. Shapes are checked in fastml/_gaussian, which builds these objects.
"""

import numpy as np

from libc.math cimport M_PI, log
from libc.string cimport memcpy, memset

from mixture.density cimport COLUMN_STRIDE, GROUP_ROWS, block_densities, pack_factor
from mixture.tally cimport add_component
from moments.table cimport padded
from runtime.arrays cimport reserve
from runtime.scratch cimport Scratch, take


cdef double* copy_of(list owner, const double* values, Py_ssize_t n) except NULL:
    return <double*>memcpy(reserve(owner, 8 * n, False), values, 8 * n)


cdef double log_product(const double* values, Py_ssize_t n, Py_ssize_t step) noexcept:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(n):
        total += log(values[j * step])
    return total


cdef class Components:
    """k Gaussians, packed. `factors` is scikit-learn's precisions_cholesky_, flattened."""

    def __init__(self, Form form, const double[:, ::1] means, const double[::1] factors, const double[::1] offsets):
        cdef Py_ssize_t c, k = means.shape[0], d = means.shape[1], size = d * (d + 1) // 2, heaviest = 0
        self.owner = []
        cdef double* peaks = copy_of(self.owner, &offsets[0], k)
        cdef double* centres = copy_of(self.owner, &means[0, 0], k * d)
        cdef double* packed = <double*>reserve(self.owner, 8 * factors.shape[0], False)
        self.view = ComponentSet(form, k, d, centres, NULL, packed, peaks)
        if form == DIAGONAL or form == SPHERICAL:
            memcpy(packed, &factors[0], 8 * factors.shape[0])
        else:
            for c in range(k if form == FULL else 1):
                pack_factor(&factors[c * d * d], d, packed + c * size)
        for c in range(k):
            if form == SPHERICAL:
                peaks[c] += d * log(factors[c])
            elif form == DIAGONAL:
                peaks[c] += log_product(&factors[c * d], d, 1)
            else:
                peaks[c] += log_product(&factors[c * d * d if form == FULL else 0], d, d + 1)
            peaks[c] -= 0.5 * d * log(2 * M_PI)
            heaviest = c if offsets[c] > offsets[heaviest] else heaviest
        if form == TIED:
            self.view.anchor = copy_of(self.owner, &means[heaviest, 0], d)
            for c in range(k):
                whiten_mean(&means[c, 0], self.view.anchor, &factors[0], d, centres + c * d)


cdef void whiten_mean(
    const double* mean, const double* anchor, const double* factor, Py_ssize_t d, double* out
) noexcept:
    cdef Py_ssize_t a, b
    memset(out, 0, 8 * d)
    for a in range(d):
        for b in range(a, d):
            out[b] += (mean[a] - anchor[a]) * factor[a * d + b]


cdef class Tally:
    """The layout of the totals of k components, whose rows are measured from `origins`."""

    def __init__(self, origins, int order):
        cdef const double[:, ::1] values = origins
        cdef Py_ssize_t k = values.shape[0], d = values.shape[1]
        cdef Py_ssize_t size = 1 + d + (padded(d) * padded(d) if order == 2 else order * d)
        self.origins, self.view = origins, TallyPlan(order, k, d, size, &values[0, 0])

    @property
    def size(self):
        """The doubles in one set of totals."""
        return self.view.k * self.view.size

    def unpack(self, const double[:, ::1] totals):
        """Adds up sets of totals, in order. Returns the weights, the sums, and the products (zeros for order 0)."""
        cdef Py_ssize_t c, a, b, k = self.view.k, d = self.view.d, stride = padded(d)
        if totals.shape[1] != self.size:
            raise ValueError(f"Each set of totals must have {self.size} values.")
        merged = np.add.reduce(totals.base).reshape(k, -1)
        weights, sums = merged[:, 0].copy(), merged[:, 1 : d + 1].copy()
        if self.view.order < 2:
            return weights, sums, merged[:, d + 1 :].copy() if self.view.order else np.zeros((k, d))
        products = np.empty((k, d, d))
        cdef const double[:, ::1] triangles = merged
        cdef double[:, :, ::1] squares = products
        for c in range(k):
            for a in range(d):
                for b in range(a, d):
                    squares[c, a, b] = squares[c, b, a] = triangles[c, 1 + d + a * stride + b]
        return weights, sums, products


cdef int open_block(Block* block, Scratch* scratch, Py_ssize_t d) except -1 nogil:
    block.n, block.d = 0, d
    block.columns = <double*>take(scratch, 8 * d * COLUMN_STRIDE)
    block.converted = <double*>take(scratch, 8 * d * BLOCK_ROWS)
    block.work = <double*>take(scratch, 8 * padded(d) * (COLUMN_STRIDE + GROUP_ROWS))
    return 0


cdef void load_block(Block* block, const void* rows, bint single, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j, first, r, d = block.d, whole = n - n % 4
    cdef double* columns = block.columns
    cdef double* converted = block.converted
    cdef const double* x = converted if single else <const double*>rows
    if single:
        for i in range(n * d):
            converted[i] = (<const float*>rows)[i]
    block.n, block.rows = n, x
    for first in range(0, whole, 4):
        for j in range(d):
            for r in range(4):
                columns[j * COLUMN_STRIDE + first + r] = x[(first + r) * d + j]
    for i in range(whole, (n + GROUP_ROWS - 1) // GROUP_ROWS * GROUP_ROWS):  # spare lanes repeat the last row
        for j in range(d):
            columns[j * COLUMN_STRIDE + i] = x[min(i, n - 1) * d + j]


cdef void log_densities(const ComponentSet* components, Block* block, double* table) noexcept nogil:
    block_densities(components, block, table)


cdef void add_block(
    const TallyPlan* plan, Block* block, double* table, double negligible, double* totals
) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(plan.k):
        add_component(
            plan, block, plan.origins + c * plan.d, table + c * BLOCK_ROWS, negligible, totals + c * plan.size
        )
