# Applies a loss (formulas.pxd) to a block of rows: its total, and each row's weighted derivatives.

from libc.math cimport INFINITY

from loss.formulas cimport LOGISTIC, POISSON, Terms, power, terms
from simd.elementary cimport vd_exp, vd_log1p
from simd.vector cimport (
    D_LANES, vd, vd_abs, vd_eq, vd_fma, vd_lane, vd_load, vd_lt, vd_max, vd_select, vd_splat, vd_store,
    vd_sum, vl, vl_iota, vl_lt, vl_splat,
)


cdef enum:
    CHUNK_ROWS = 512  # whose powers are held at a time; a product of so many factors up to 2 cannot overflow


cdef struct Job:
    int formula
    double parameter
    Py_ssize_t n_rows, n_outputs, block_rows
    const double* y
    const double* weights  # or NULL
    const double* raw
    Py_ssize_t raw_stride
    double* derivatives  # or NULL
    Py_ssize_t output_stride, row_stride, order_stride
    double* totals  # per block: the loss, then the absolute gradients and the hessians of each output
    double* scratch
    Py_ssize_t scratch_stride


cdef inline vd load_some(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double padded[D_LANES]
    cdef Py_ssize_t lane
    if count >= D_LANES:
        return vd_load(values)
    for lane in range(D_LANES):
        padded[lane] = values[lane] if lane < count else 0
    return vd_load(padded)


cdef inline Terms weighted(Terms row, const Job* job, Py_ssize_t i, Py_ssize_t count) noexcept nogil:
    """Rows of weight 0, and lanes past the end, give 0 even where the formula overflows."""
    if job.weights == NULL and count >= D_LANES:
        return row
    cdef vd zero = vd_splat(0), w = vd_splat(1) if job.weights == NULL else load_some(job.weights + i, count)
    cdef vl present = vd_lt(zero, w) & vl_lt(vl_iota(), vl_splat(count))
    return Terms(
        vd_select(present, w * row.value, zero),
        vd_select(present, w * row.gradient, zero),
        vd_select(present, w * row.hessian, zero),
    )


cdef inline void store(
    Terms row, const Job* job, Py_ssize_t k, Py_ssize_t i, Py_ssize_t count
) noexcept nogil:
    cdef double* out
    cdef int lane
    if job.derivatives != NULL:
        out = job.derivatives + k * job.output_stride + i * job.row_stride
        if job.row_stride == 1 and count >= D_LANES:
            vd_store(out, row.gradient)
            vd_store(out + job.order_stride, row.hessian)
            return
        for lane in range(D_LANES):
            if count >= D_LANES or lane < count:
                out[lane * job.row_stride] = vd_lane(row.gradient, lane)
                out[lane * job.row_stride + job.order_stride] = vd_lane(row.hessian, lane)


cdef inline vd log_terms(
    const Job* job, const double* odds, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """The weighted sum of log(1 + odds). Without weights it is the logarithm of one product."""
    cdef vd total = vd_splat(0), x
    cdef Py_ssize_t i = 0
    while i < count:
        x = load_some(odds + i, count - i)
        if job.weights == NULL:
            total = vd_fma(total, x + vd_splat(1), x)  # the product less 1, which keeps small odds
        else:
            total = vd_fma(load_some(job.weights + first + i, count - i), vd_log1p(x), total)
        i += D_LANES
    return vd_log1p(total) if job.weights == NULL else total


cdef inline void add_chunk(const Job* job, Py_ssize_t first, Py_ssize_t count, Terms* total) noexcept nogil:
    cdef double powers[CHUNK_ROWS]
    cdef const double* y = job.y + first
    cdef const double* raw = job.raw + first
    cdef Py_ssize_t i = 0
    cdef Terms row
    while i < count and job.formula >= POISSON:
        vd_store(powers + i, power(job.formula, load_some(y + i, count - i), load_some(raw + i, count - i)))
        i += D_LANES
    i = 0
    while i < count:
        row = terms(
            job.formula, job.parameter, load_some(y + i, count - i), load_some(raw + i, count - i),
            vd_load(powers + i) if job.formula >= POISSON else vd_splat(0),
        )
        row = weighted(row, job, first + i, count - i)
        store(row, job, 0, first + i, count - i)
        total.value += row.value
        total.gradient += vd_abs(row.gradient)
        total.hessian += row.hessian
        i += D_LANES
    if job.formula == LOGISTIC:
        total.value += log_terms(job, powers, first, count)


cdef inline int single_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t first = block * job.block_rows, end = min(first + job.block_rows, job.n_rows)
    cdef Terms total = Terms(vd_splat(0), vd_splat(0), vd_splat(0))
    while first < end:
        add_chunk(&job, first, min(<Py_ssize_t>CHUNK_ROWS, end - first), &total)
        first += CHUNK_ROWS
    job.totals[3 * block] = vd_sum(total.value)
    job.totals[3 * block + 1] = vd_sum(total.gradient)
    job.totals[3 * block + 2] = vd_sum(total.hessian)
    return 0


cdef inline vd softmax_rows(const Job* job, Py_ssize_t i, Py_ssize_t count, double* scratch) noexcept nogil:
    """The weighted log-sum-exp(r) - r[y] of some rows. Scratch has three vectors per class: its odds against
    the likeliest class, and the running sums of its absolute gradients and of its hessians."""
    cdef vd zero = vd_splat(0), one = vd_splat(1), y = load_some(job.y + i, count)
    cdef vd top = vd_splat(-INFINITY), total = zero, own = zero, r, p
    cdef Terms row
    cdef Py_ssize_t k
    for k in range(job.n_outputs):
        top = vd_max(top, load_some(job.raw + k * job.raw_stride + i, count))
    for k in range(job.n_outputs):
        r = load_some(job.raw + k * job.raw_stride + i, count) - top
        own = vd_select(vd_eq(y, vd_splat(k)), r, own)
        p = vd_exp(r)
        vd_store(scratch + 3 * k * D_LANES, p)
        total = total + p
    row = weighted(Terms(vd_log1p(total - one) - own, zero, zero), job, i, count)
    own, total = row.value, one / total
    for k in range(job.n_outputs):
        p = vd_load(scratch) * total
        row = Terms(zero, p - vd_select(vd_eq(y, vd_splat(k)), one, zero), p * vd_abs(one - p))
        row = weighted(row, job, i, count)
        store(row, job, k, i, count)
        vd_store(scratch + D_LANES, vd_load(scratch + D_LANES) + vd_abs(row.gradient))
        vd_store(scratch + 2 * D_LANES, vd_load(scratch + 2 * D_LANES) + row.hessian)
        scratch += 3 * D_LANES
    return own


cdef inline int multinomial_block(void* argument, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job job = (<Job*>argument)[0]
    cdef Py_ssize_t k, i = block * job.block_rows, end = min(i + job.block_rows, job.n_rows)
    cdef double* scratch = job.scratch + worker * job.scratch_stride
    cdef double* totals = job.totals + block * (1 + 2 * job.n_outputs)
    cdef vd value = vd_splat(0)
    for k in range(3 * job.n_outputs * D_LANES):
        scratch[k] = 0
    while i < end:
        value = value + softmax_rows(&job, i, end - i, scratch)
        i += D_LANES
    totals[0] = vd_sum(value)
    for k in range(job.n_outputs):
        totals[1 + 2 * k] = vd_sum(vd_load(scratch + (3 * k + 1) * D_LANES))
        totals[2 + 2 * k] = vd_sum(vd_load(scratch + (3 * k + 2) * D_LANES))
    return 0
