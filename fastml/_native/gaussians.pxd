# Gaussian components against blocks of rows. The implementation is src/mixture/gaussians.pyx.
#
#     open_block(&block, &scratch, d)                        once per task
#     load_block(&block, first_row, single, n)               n <= BLOCK_ROWS consecutive rows
#     log_densities(&components.view, &block, table)         table[c * BLOCK_ROWS + i]: component c, row i
#     add_block(&tally.view, &block, table, 0, totals)       the table now holds weights
#
# A table starts on a cache line. Both routines may write to its entries for rows n .. BLOCK_ROWS - 1.
# A row's log-densities do not depend on its position, or on the other rows.

from runtime.scratch cimport Scratch

cdef extern from *:
    enum:
        BLOCK_ROWS "128"

cdef enum Form:
    FULL, TIED, DIAGONAL, SPHERICAL

cdef struct Block:
    Py_ssize_t n
    Py_ssize_t d
    const double* rows  # row-major
    double* columns
    double* converted
    double* work

cdef struct ComponentSet:
    Form form
    Py_ssize_t k
    Py_ssize_t d
    const double* means  # TIED: whitened, relative to `anchor`
    const double* anchor
    const double* factors  # FULL and TIED: packed. DIAGONAL and SPHERICAL: 1 / standard deviation
    const double* peaks  # the log-density at each mean, plus the caller's offset

# Component c's totals are `size` doubles at totals + c * size: the weight, the d sums of x - origins[c], and
# then the sums of their products: none (order 0), the d squares (1), or a padded triangle (2).
# Totals start as zeros, and those of separate tasks add.
cdef struct TallyPlan:
    int order
    Py_ssize_t k
    Py_ssize_t d
    Py_ssize_t size
    const double* origins


cdef class Components:
    cdef ComponentSet view
    cdef list owner


cdef class Tally:
    cdef TallyPlan view
    cdef readonly object origins


cdef int open_block(Block* block, Scratch* scratch, Py_ssize_t d) except -1 nogil
cdef void load_block(Block* block, const void* rows, bint single, Py_ssize_t n) noexcept nogil
cdef void log_densities(const ComponentSet* components, Block* block, double* table) noexcept nogil

# Weights up to `negligible` may be skipped.
cdef void add_block(
    const TallyPlan* plan, Block* block, double* table, double negligible, double* totals
) noexcept nogil
