"""The logarithm of sum_i w_i K(r_i / h), where r_i is a query's distance to row i.

Kernels work on a reach v, which is r or r^2, whichever needs no root, and on the same power of h, `width`.
Those without an edge are summed relative to the least reach seen so far, so nothing underflows.

A query visits cells nearest first. The kernel's values at a cell's nearest and farthest corners bracket
those of its rows, and the cell is settled at their midpoint if the error is within its share, by weight,
of atol + rtol * (a lower bound on the sum). rtol is never below rounding. Under the top hat and the
Epanechnikov kernel, a cell that lies inside the edge is summed exactly from its moments.
"""

from libc.float cimport DBL_EPSILON, DBL_MAX
from libc.math cimport INFINITY, M_PI_2, exp, log
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from distance.cells cimport Cells, find_corners, first_lanes, lows_at, moments_at, node_at, view_cells
from distance.fold cimport (
    GROUP, GROUP_VECTORS, SQUARED, FusedSquare, Metric, fold, fold_norm, lanes_within, least_of_group, store_group,
    strike_lane,
)
from distance.kd_layout cimport FAN, FIRST, INNER, SIZE
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, doubles_of, read_row
from runtime.arrays cimport address
from runtime.atomic cimport fetch_add
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vd_exp
from simd.lanes cimport largest
from simd.vector cimport (
    D_LANES, lowest_bit, vd, vd_fma, vd_lane, vd_load, vd_lt, vd_max, vd_min, vd_select, vd_splat, vd_sqrt,
    vd_store, vd_sum, vl_bits,
)

# In the order of fastml.density._kernels.KERNELS.
cdef enum:
    GAUSSIAN, EXPONENTIAL, TOPHAT, EPANECHNIKOV, LINEAR, COSINE

cdef enum:
    BLOCK = 16  # queries
    LARGEST_LEAF = 256
    ROWS_PER_CHECKPOINT = 1 << 16

MAX_LEAF = LARGEST_LEAF

cdef struct Kernel:
    int shape
    bint arcs  # the metric gives squared chords of the unit sphere, which stand for squared angles
    bint root  # a reach is the root of the metric's value
    bint square  # or its square
    double width
    double rate  # of the exponent, or of the fall to the edge
    double log_atol  # in units of the sum
    double rtol
    double total_weight

# The sum is total * e^(-rate * least) without an edge, and `total` with one.
cdef struct Sum:
    const double* query
    double least
    double total
    double doubt  # the most by which `total` can be off
    double atol

cdef struct Job:
    Kernel kernel
    Cells cells
    Metric metric
    bint sweep
    const RowSet* queries
    double* out
    Py_ssize_t n_measured

cdef struct Walk:
    const Job* job
    double* corners  # 2 x d x FAN
    Py_ssize_t n_measured
    Py_ssize_t n_checked

cdef struct Bounds:
    double near[FAN]
    double far[FAN]
    unsigned waiting


cdef inline vd squared_arcs(vd chords) noexcept nogil:
    """(2 arcsin(c / 2))^2 from c^2, by its series, after halving long arcs three times."""
    cdef vd series = vd_splat(1), scale = vd_splat(1)
    cdef int n, _halving
    if vl_bits(vd_lt(vd_splat(0.16), chords)):
        chords, scale = vd_min(chords, vd_splat(4)), vd_splat(64)
        for _halving in range(3):
            chords = chords / (vd_splat(2) + vd_sqrt(vd_splat(4) - chords))
    for n in range(10, 0, -1):
        series = vd_fma(series, chords * vd_splat(n * n / ((2 * n + 1) * (2 * n + 2.0))), vd_splat(1))
    return scale * chords * series


cdef inline vd quarter_sine(vd share) noexcept nogil:
    """sin(share * pi / 2), for shares from 0 to 1."""
    cdef vd x = share * vd_splat(M_PI_2), square = x * x, series = vd_splat(1)
    cdef int n
    for n in range(10, 0, -1):
        series = vd_fma(series, square * vd_splat(-1.0 / (2 * n * (2 * n + 1))), vd_splat(1))
    return x * series


cdef inline vd height(const Kernel* kernel, int shape, double least, vd reach) noexcept nogil:
    cdef vd inside
    if shape <= EXPONENTIAL:
        return vd_exp((vd_splat(least) - reach) * vd_splat(kernel.rate))
    if shape == TOPHAT:
        return vd_select(vd_lt(reach, vd_splat(kernel.width)), vd_splat(1), vd_splat(0))
    inside = vd_max((vd_splat(kernel.width) - reach) * vd_splat(kernel.rate), vd_splat(0))
    return quarter_sine(inside) if shape == COSINE else inside


cdef inline void to_reaches(const Kernel* kernel, double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t v
    cdef vd value
    for v in range((count + D_LANES - 1) // D_LANES if kernel.arcs or kernel.root or kernel.square else 0):
        value = vd_load(values + v * D_LANES)
        value = squared_arcs(value) if kernel.arcs else value
        vd_store(values + v * D_LANES, vd_sqrt(value) if kernel.root else value * value if kernel.square else value)


cdef inline double weighted_heights(
    const Kernel* kernel, int shape, double least, const double* reaches, const double* weights, Py_ssize_t n_vectors
) noexcept nogil:
    cdef vd total = vd_splat(0), term
    cdef Py_ssize_t v
    for v in range(n_vectors):
        term = height(kernel, shape, least, vd_load(reaches + v * D_LANES))
        total = total + (term * vd_load(weights + v * D_LANES) if weights else term)
    return vd_sum(total)


cdef void add_values(
    const Kernel* kernel, Sum* sum, double* values, const double* weights, Py_ssize_t count
) noexcept nogil:
    """Adds `count` rows, given the metric's values. Both arrays must run on for a vector."""
    cdef Py_ssize_t v, n_vectors = (count + D_LANES - 1) // D_LANES
    cdef vd nearest = vd_splat(INFINITY)
    cdef double least, shrink
    to_reaches(kernel, values, count)
    v = (n_vectors - 1) * D_LANES
    vd_store(values + v, vd_select(first_lanes(count - v), vd_load(values + v), nearest))
    if kernel.shape > EXPONENTIAL:
        sum.total += weighted_heights(kernel, kernel.shape, 0, values, weights, n_vectors)
        return
    for v in range(n_vectors):
        nearest = vd_min(vd_load(values + v * D_LANES), nearest)
    least = -largest(-nearest)
    if least < sum.least:
        shrink = exp((least - sum.least) * kernel.rate)
        sum.least, sum.total, sum.doubt = least, sum.total * shrink, sum.doubt * shrink
        if kernel.log_atol > -INFINITY:
            sum.atol = exp(kernel.log_atol + least * kernel.rate)
    if (least - sum.least) * kernel.rate < 700:
        sum.total += weighted_heights(kernel, GAUSSIAN, sum.least, values, weights, n_vectors)


cdef inline Sum open_sum(const Kernel* kernel, const double* query) noexcept nogil:
    return Sum(query, DBL_MAX, 0, 0, exp(kernel.log_atol))


cdef inline double logarithm(const Kernel* kernel, const Sum* sum) noexcept nogil:
    return log(sum.total) - (sum.least * kernel.rate if kernel.shape <= EXPONENTIAL else 0)


cdef void measure(
    const Job* job, const double* query, const double* columns, Py_ssize_t count, double* values
) noexcept nogil:
    """The metric's values for `count` rows that lie side by side. Near an edge they must be exact.pxd's."""
    cdef vd vectors[GROUP_VECTORS]
    cdef Py_ssize_t group, n_groups = (count + GROUP - 1) // GROUP
    if job.metric.kind == SQUARED and job.kernel.shape <= EXPONENTIAL:
        for group in range(n_groups):
            fold(<FusedSquare*>NULL, query, columns + group * GROUP, count, job.cells.d, 1, vectors)
            store_group(vectors, values + group * GROUP)
    else:
        for group in range(n_groups):
            fold_norm(job.metric, query, columns + group * GROUP, count, job.cells.d, vectors)
            store_group(vectors, values + group * GROUP)


cdef int add_leaf(Walk* walk, Sum* sum, Py_ssize_t first, Py_ssize_t size) except -1 nogil:
    cdef const Cells* cells = &walk.job.cells
    cdef double values[LARGEST_LEAF]
    measure(walk.job, sum.query, cells.leaves + first * cells.d, size, values)
    add_values(&walk.job.kernel, sum, values, cells.weights + first if cells.weights else NULL, size)
    walk.n_measured += size
    if walk.n_measured > walk.n_checked + ROWS_PER_CHECKPOINT:
        walk.n_checked = walk.n_measured
        checkpoint()
    return 0


cdef void bound_children(Walk* walk, const Sum* sum, Py_ssize_t index, Bounds* bounds) noexcept nogil:
    cdef const Job* job = walk.job
    cdef double* farthest = walk.corners + job.cells.d * FAN
    bounds.waiting = find_corners(&job.cells, index, sum.query, walk.corners, farthest)
    measure(job, sum.query, walk.corners, FAN, bounds.near)
    measure(job, sum.query, farthest, FAN, bounds.far)
    to_reaches(&job.kernel, bounds.near, FAN)
    to_reaches(&job.kernel, bounds.far, FAN)
    if job.kernel.shape > EXPONENTIAL:
        bounds.waiting &= lanes_within(bounds.near, job.kernel.width, FAN)


cdef inline double summed_squares(
    const Cells* cells, Py_ssize_t index, Py_ssize_t child, const double* query
) noexcept nogil:
    """The weighted sum of the squared distances to a cell's rows."""
    cdef const double* moments = moments_at(cells, index) + child
    cdef double gap, total = moments[(cells.d + 1) * FAN]
    cdef Py_ssize_t j
    for j in range(cells.d):
        gap = lows_at(cells, index)[j * FAN + child] - query[j]
        total += gap * (2 * moments[j * FAN] + gap * moments[cells.d * FAN])
    return total


cdef bint settle(const Job* job, Sum* sum, Py_ssize_t index, Py_ssize_t child, const Bounds* bounds) noexcept nogil:
    """Adds a cell as a whole, if that is accurate enough. Returns whether it was."""
    cdef const Kernel* kernel = &job.kernel
    cdef double near = bounds.near[child], far = bounds.far[child], error
    cdef double mass = moments_at(&job.cells, index)[job.cells.d * FAN + child]
    cdef vd ends
    if kernel.shape <= EXPONENTIAL and near < sum.least:
        return False
    if kernel.shape == EPANECHNIKOV and job.metric.kind == SQUARED and not kernel.arcs and far < 0.99 * kernel.width:
        sum.total += mass - summed_squares(&job.cells, index, child, sum.query) * kernel.rate
        return True
    ends = height(kernel, kernel.shape, sum.least, vd_select(first_lanes(1), vd_splat(near), vd_splat(far)))
    error = (vd_lane(ends, 0) - vd_lane(ends, 1)) / 2
    if error * kernel.total_weight > sum.atol + kernel.rtol * (sum.total - sum.doubt):
        return False
    sum.total += mass * (vd_lane(ends, 1) + error)
    sum.doubt += mass * error
    return True


cdef int visit(Walk* walk, Sum* sum, Py_ssize_t index) except -1 nogil:
    cdef const int32_t* node = node_at(&walk.job.cells, index)
    cdef vd unvisited[GROUP_VECTORS]
    cdef Bounds bounds
    cdef Py_ssize_t child, v
    cdef unsigned nearest
    bound_children(walk, sum, index, &bounds)
    for v in range(GROUP_VECTORS):
        unvisited[v] = vd_load(bounds.near + v * D_LANES)
    while bounds.waiting:
        nearest = bounds.waiting & lanes_within(bounds.near, least_of_group(unvisited), FAN)
        child = lowest_bit(nearest if nearest else bounds.waiting)
        bounds.waiting &= ~(1u << child)
        strike_lane(unvisited, child)
        if settle(walk.job, sum, index, child, &bounds):
            continue
        if node[INNER + child]:
            visit(walk, sum, node[INNER + child])
        else:
            add_leaf(walk, sum, node[FIRST + child], node[SIZE + child])
    return 0


cdef int sweep(Walk* walk, Sum* sums, unsigned active, Py_ssize_t index) except -1 nogil:
    """`visit` for several queries, in the tree's order, so that wide rows are fetched once for all of them."""
    cdef const int32_t* node = node_at(&walk.job.cells, index)
    cdef Bounds bounds[BLOCK]
    cdef Py_ssize_t child, q
    cdef unsigned unsettled
    for q in range(BLOCK):
        bounds[q].waiting = 0
        if active >> q & 1:
            bound_children(walk, &sums[q], index, &bounds[q])
    for child in range(FAN):
        unsettled = 0
        for q in range(BLOCK):
            if bounds[q].waiting >> child & 1 and not settle(walk.job, &sums[q], index, child, &bounds[q]):
                unsettled |= 1u << q
                if not node[INNER + child]:
                    add_leaf(walk, &sums[q], node[FIRST + child], node[SIZE + child])
        if unsettled and node[INNER + child]:
            sweep(walk, sums, unsettled, node[INNER + child])
    return 0


cdef int sum_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t q, d = job.cells.d, first = block * BLOCK, count = min(<Py_ssize_t>BLOCK, job.queries.n - first)
    cdef Walk walk = Walk(job, <double*>take(&scratch, (2 * FAN + BLOCK) * d * sizeof(double)), 0, 0)
    cdef double* queries = walk.corners + 2 * FAN * d
    cdef Sum sums[BLOCK]
    try:
        for q in range(count):
            read_row(job.queries, first + q, queries + q * d, 1)
            sums[q] = open_sum(&job.kernel, queries + q * d)
            if not job.sweep:
                visit(&walk, &sums[q], 0)
        if job.sweep:
            sweep(&walk, sums, (1u << count) - 1, 0)
    finally:
        release(&scratch)
    for q in range(count):
        job.out[first + q] = logarithm(&job.kernel, &sums[q])
    fetch_add(&job.n_measured, walk.n_measured)
    return 0


cdef class Summer:
    """Sums one kernel. `squared` tells whether the metric's values are squares, and `power` is that of a reach."""

    cdef Job job
    cdef object tree

    def __cinit__(
        self, int shape, int power, bint squared, bint arcs, double width, double log_atol, double rtol,
        double total_weight,
    ):
        self.job.kernel = Kernel(
            shape, arcs, squared and power == 1, not squared and power == 2, width,
            (0.5 if shape == GAUSSIAN else 1) / width, log_atol, max(rtol, DBL_EPSILON / 2), total_weight,
        )

    def attach(self, tree, int kind, double p, bint sweep):
        """Takes the Cells to sum over, whose leaves have at most MAX_LEAF rows."""
        self.tree, self.job.metric, self.job.sweep = tree, Metric(kind, p), sweep
        view_cells(tree, &self.job.cells)

    def over_cells(self, Rows queries, out, int n_threads):
        """Writes each query's log sum. Returns the number of rows measured."""
        cdef Job job = self.job
        job.queries, job.out = &queries.view, <double*>address(out)
        with nogil:
            parallel_for(sum_block, &job, (job.queries.n + BLOCK - 1) // BLOCK, n_threads)
        return job.n_measured

    def over_distances(self, Rows distances, weights, out):
        """Writes the log sum of each row of float64 distances. `weights` is None, or runs on for GROUP values."""
        cdef const double* weighed = <double*>address(weights)
        cdef double* logs = <double*>address(out)
        cdef double values[LARGEST_LEAF]
        cdef Py_ssize_t i, first, count
        cdef Sum sum
        with nogil:
            for i in range(distances.view.n):
                sum, first = open_sum(&self.job.kernel, NULL), 0
                while first < distances.view.d:
                    count = min(<Py_ssize_t>LARGEST_LEAF, distances.view.d - first)
                    memcpy(values, doubles_of(&distances.view, i) + first, count * sizeof(double))
                    add_values(&self.job.kernel, &sum, values, weighed + first if weighed else NULL, count)
                    first += count
                logs[i] = logarithm(&self.job.kernel, &sum)
