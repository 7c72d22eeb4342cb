"""The passes that a Gaussian process makes over pairs of rows.

With K the covariance of the n training rows, Y their T targets and A = K^-1 Y, the log marginal likelihood has

    d/d theta = 1/2 sum_ij (A A' - T K^-1)_ij dK_ij / d theta        (Rasmussen and Williams, equation 5.9)

`contract` takes that sum over one triangle while it recomputes dK patch by patch, so dK is never stored.
All arrays are C-ordered float64, with shapes that the caller has checked.
"""

from libc.string cimport memcpy

from distance.tile cimport D_PANEL, round_up
from fastml._native.pool cimport checkpoint, parallel_for
from gaussian_process.expression cimport (
    BUFFER, N_ROLES, STRIP, WEIGHT, Expression, Node, Patch, buffer, differentiate, evaluate, fill,
)
from linear.rows cimport dense_dot
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, TILE_ROWS, vd

cdef enum:
    BLOCK = 4 * TILE_ROWS  # rows per task
    THREADED_WORK = 1 << 17  # pairs times (nodes + columns), from which waking the pool pays

cdef struct Job:
    Expression expression
    const double* rows
    const double* panels
    const double* squares  # between all rows, if they are known
    Py_ssize_t n_rows, n_columns, d
    bint same  # the rows are the columns, so white noise appears on the diagonal
    bint triangle  # only pairs on and below the diagonal count
    double* matrix  # written; but `contract` reads K^-1 here
    const double* dual  # A', of shape (T, n_columns)
    Py_ssize_t n_targets
    double* means
    double* gradient
    Py_ssize_t n_slots
    double diagonal_weight


cdef class Columns:
    """Rows packed into panels, to stand as the columns of a covariance matrix."""

    cdef double* panels
    cdef list memory
    cdef readonly Py_ssize_t n, d
    cdef public object squares  # the rows' squared distances from each other, if they are worth keeping

    def __cinit__(self, const double[:, ::1] X):
        cdef Py_ssize_t i, j, n = X.shape[0], d = X.shape[1]
        self.n, self.d, self.memory = n, d, []
        self.panels = <double*>reserve(self.memory, round_up(n, D_PANEL) * d * sizeof(double), False)
        for i in range(round_up(n, D_PANEL)):
            for j in range(d):
                self.panels[(i - i % D_PANEL) * d + j * D_PANEL + i % D_PANEL] = X[min(i, n - 1), j]


cdef void deliver(const Job* job, Patch* patch, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """Writes the patch at row i and column j to whichever outputs the job has."""
    cdef const vd* values = evaluate(&job.expression, patch, job.gradient != NULL)
    cdef const double* row
    cdef Py_ssize_t r, t
    for r in range(patch.n_rows):
        row = <const double*>(values + r * patch.width)
        if job.matrix:
            memcpy(job.matrix + (i + r) * job.n_columns + j, row, patch.n_columns * sizeof(double))
        for t in range(job.n_targets):
            job.means[(i + r) * job.n_targets + t] += dense_dot(row, job.dual + t * job.n_columns + j, patch.n_columns)
    if job.gradient:
        patch.n_slots, patch.gradient_stride = job.n_slots, job.n_columns * job.n_slots
        patch.gradient = job.gradient + i * patch.gradient_stride + j * job.n_slots
        fill(buffer(patch, job.expression.n_nodes - 1, WEIGHT), patch.n_rows * patch.width, 1)
        differentiate(&job.expression, patch)


cdef void contract_patch(const Job* job, Patch* patch, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef Py_ssize_t r, t, c, count, n = job.n_columns
    cdef double* weight
    cdef double own
    evaluate(&job.expression, patch, True)
    for r in range(patch.n_rows):
        weight = <double*>(buffer(patch, job.expression.n_nodes - 1, WEIGHT) + r * patch.width)
        count = max(0, min(patch.n_columns, patch.diagonal + r + 1))
        for c in range(count):
            weight[c] = -job.n_targets * job.matrix[(i + r) * n + j + c]
        for t in range(job.n_targets):
            own = job.dual[t * n + i + r]
            for c in range(count):
                weight[c] += own * job.dual[t * n + j + c]
        for c in range(count, patch.width * D_LANES):
            weight[c] = 0
        if count and count == patch.diagonal + r + 1:
            weight[count - 1] *= job.diagonal_weight
    patch.gradient, patch.n_slots = job.gradient + i // BLOCK * job.n_slots, 0
    differentiate(&job.expression, patch)


cdef int run_block(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = ((job.n_rows - 1) // BLOCK - task) * BLOCK  # a triangle's long rows go first
    cdef Py_ssize_t i, j, r, strip, group, last = min(first + BLOCK, job.n_rows), end = job.n_columns
    cdef Scratch scratch = Scratch(NULL)
    cdef Patch patch
    patch.d, patch.known_stride = job.d, job.n_columns
    patch.buffers = <double*>take(&scratch, (job.expression.n_nodes + 1) * N_ROLES * BUFFER * sizeof(double))
    try:
        for strip in range(((last if job.triangle else end) + STRIP - 1) // STRIP):
            j = strip * STRIP
            patch.panels = <const vd*>(job.panels + j * job.d)
            for group in range((last - first + TILE_ROWS - 1) // TILE_ROWS):
                i = first + group * TILE_ROWS
                patch.n_rows = min(<Py_ssize_t>TILE_ROWS, last - i)
                patch.n_columns = min(<Py_ssize_t>STRIP, (i + patch.n_rows if job.triangle else end) - j)
                if patch.n_columns <= 0:
                    continue
                patch.width = round_up(patch.n_columns, D_PANEL) // D_LANES
                patch.known = job.squares + i * job.n_columns + j if job.squares else NULL
                patch.diagonal = i - j if job.same else STRIP
                for r in range(TILE_ROWS):
                    patch.rows[r] = <const vd*>(job.rows + min(i + r, last - 1) * job.d)
                if job.diagonal_weight:
                    contract_patch(job, &patch, i, j)
                else:
                    deliver(job, &patch, i, j)
            if strip % 64 == 63:
                checkpoint()
    finally:
        release(&scratch)
    return 0


cdef Job new_job(program, X, Columns columns) except *:
    cdef Expression expression = Expression(
        <const Node*>address(program.nodes), len(program.nodes), <const double*>address(program.numbers),
        <const int*>address(program.slots),
    )
    return Job(
        expression, <const double*>address(X), columns.panels, NULL, len(X), columns.n, columns.d, False, False,
        NULL, NULL, 0, NULL, NULL, program.n_free, 0,
    )


cdef run(Job* job, int n_threads):
    if (job.n_rows * job.n_columns >> job.triangle) * (job.expression.n_nodes + job.d) < THREADED_WORK:
        n_threads = 1
    with nogil:
        parallel_for(run_block, job, (job.n_rows + BLOCK - 1) // BLOCK, n_threads)


def fill_own(program, X, Columns columns, matrix, gradient, bint triangle, int n_threads):
    """The covariance of X with itself, and its derivatives, of shape (n, n, n_free), unless `gradient` is None."""
    cdef Job job = new_job(program, X, columns)
    job.same, job.triangle, job.squares = True, triangle, <const double*>address(columns.squares)
    job.matrix, job.gradient = <double*>address(matrix), <double*>address(gradient)
    run(&job, n_threads)


def fill_cross(program, X, Columns columns, matrix, dual, means, int n_threads):
    """Writes the covariances to `matrix`, and adds their product with dual' to `means`. Either may be None."""
    cdef Job job = new_job(program, X, columns)
    job.matrix = <double*>address(matrix)
    if means is not None:
        job.dual, job.n_targets, job.means = <const double*>address(dual), len(dual), <double*>address(means)
    run(&job, n_threads)


def contract(program, X, Columns columns, inverse, dual, double jitter, int n_threads):
    """The likelihood's gradient, from the lower triangle of K^-1. K's diagonal was scaled by 1 + jitter."""
    import numpy

    cdef Job job = new_job(program, X, columns)
    sums = numpy.zeros(((job.n_rows + BLOCK - 1) // BLOCK, job.n_slots))
    job.same, job.triangle, job.diagonal_weight = True, True, (1 + jitter) / 2
    job.squares = <const double*>address(columns.squares)
    job.matrix, job.gradient = <double*>address(inverse), <double*>address(sums)
    job.dual, job.n_targets = <const double*>address(dual), len(dual)
    run(&job, n_threads)
    return sums.sum(0)
