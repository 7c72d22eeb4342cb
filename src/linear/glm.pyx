"""Passes over the rows of a generalised linear model. Coefficients are [output, feature + 1], intercept last.

The rows are cut into parts by their size alone. Each part has its own sums, and those are added in order.
"""

import numpy as np

from libc.string cimport memcpy, memset

from distance.tile cimport round_up
from fastml._native.pool cimport checkpoint, parallel_for
from linear.chunk_products cimport PADDING, Chunk, backward, chunk_of, copied, forward
from linear.design cimport as_rows
from linear.normal_matrix cimport DEPTH, Symmetric, padded_size
from linear.rows cimport Rows, dense_add, row_start
from linear.selected_gram cimport Entries, Selection, add_selected, mass_of, thin
from loss.formulas cimport MULTINOMIAL
from loss.sweep cimport Job, multinomial_block, single_block
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, vd, vd_load, vd_splat, vd_store, vd_sum

cdef enum:
    CHUNK_VALUES = 2048  # half of the first-level cache
    MOST_CHUNK_ROWS = 256
    TILED_CHUNK_ROWS = 48  # enough to repay loading and storing the sums of several outputs
    PART_WORK = 1 << 15  # values: the least that is worth a hand-over
    PART_RATIO = 8  # of a part's values to its features, so that adding the parts costs little
    MOST_PARTS = 128
    CHECKPOINT_MASK = 15

cdef enum Task:
    GRADIENT
    MOMENTS
    QUADRATIC

cdef struct Pass:
    Task task
    Rows rows
    Job loss  # for all rows
    Py_ssize_t n_outputs, width
    Py_ssize_t height  # of a table [feature, width]. Its last line belongs to the intercept
    Py_ssize_t chunk_rows, chunk_values, part_rows, n_parts
    double* coefficients  # two tables
    double* sums  # per part: two tables, then the loss
    Py_ssize_t sums_stride
    double* per_row  # [output, row]: the weights of MOMENTS, or the result of QUADRATIC
    double* scratch
    Py_ssize_t scratch_stride


cdef inline double total(const double* values, Py_ssize_t count) noexcept nogil:
    cdef vd lanes = vd_splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i
    for i in range(count // D_LANES):
        lanes += vd_load(values + i * D_LANES)
    for i in range(count - count % D_LANES, count):
        rest += values[i]
    return vd_sum(lanes) + rest


cdef const double* by_row(
    const Pass* job, const double* amounts, Py_ssize_t stride, Py_ssize_t count, double* table, double* sums
) noexcept nogil:
    """A chunk of an [output, row] array as [row, width]. Its totals are added to the intercept's sums."""
    cdef Py_ssize_t i, k, width = job.width
    for k in range(job.n_outputs):
        sums[(job.height - 1) * width + k] += job.rows.bias * total(amounts + k * stride, count)
        for i in range(count if width > 1 else 0):
            table[i * width + k] = amounts[k * stride + i]
    return table if width > 1 else amounts


cdef double softmax_chunk(const Pass* job, Job* loss, double* table) noexcept nogil:
    """Leaves `loss` pointing at a copy of the derivatives in the cache. Returns the loss."""
    cdef Py_ssize_t i, k, count = loss.n_rows, width = job.width, stride = job.chunk_rows + PADDING
    cdef double* raw = table + job.chunk_rows * width
    cdef double* kept = loss.derivatives
    for k in range(job.n_outputs):
        for i in range(count):
            raw[k * stride + i] = table[i * width + k]
    loss.raw, loss.raw_stride, loss.output_stride, loss.order_stride = raw, stride, stride, stride * job.n_outputs
    loss.derivatives, loss.totals = raw + stride * width, raw + 3 * stride * width
    loss.scratch = loss.totals + 3 * width
    multinomial_block(loss, 0, 0)
    for k in range(2 * job.n_outputs):
        memcpy(kept + k * job.rows.n, loss.derivatives + k * stride, count * sizeof(double))
    return loss.totals[0]


cdef double chunk_gradient(
    const Pass* job, const Chunk* chunk, Py_ssize_t first, double* table, double* sums
) noexcept nogil:
    """Margins, loss and gradient while the rows are in the cache. Returns the loss."""
    cdef Py_ssize_t i, v, count = chunk.rows.n, width = job.width
    cdef const double* intercepts = job.coefficients + (job.height - 1) * width
    cdef double intercept = intercepts[0]
    cdef double totals[3]
    cdef Job loss = job.loss
    for i in range(count if width == 1 else 0):
        table[i] = intercept
    for v in range(width // D_LANES):
        for i in range(count):
            vd_store(table + i * width + v * D_LANES, vd_load(intercepts + v * D_LANES))
    forward(chunk, job.coefficients, width, table)
    loss.n_rows, loss.block_rows, loss.raw, loss.totals = count, count, table, totals
    loss.y, loss.derivatives = loss.y + first, loss.derivatives + first
    if loss.weights != NULL:
        loss.weights += first
    if loss.formula == MULTINOMIAL:
        totals[0] = softmax_chunk(job, &loss, table)
    else:
        single_block(&loss, 0, 0)
    backward(chunk, by_row(job, loss.derivatives, loss.output_stride, count, table, sums), width, sums)
    return totals[0]


cdef int run_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    cdef const Pass* job = <Pass*>context
    cdef Py_ssize_t size = job.height * job.width, first = part * job.part_rows, n_chunks = 0
    cdef Py_ssize_t end = min(first + job.part_rows, job.rows.n)
    cdef double* sums = job.sums + part * job.sums_stride
    cdef double* values = job.scratch + worker * job.scratch_stride
    cdef double* table = values + job.chunk_values
    cdef const double* amounts
    cdef double loss = 0
    cdef Chunk chunk
    memset(sums, 0, (2 if job.task == MOMENTS else 1) * size * sizeof(double))
    while first < end:
        chunk = chunk_of(&job.rows, first, min(job.chunk_rows, end - first))
        if job.rows.single and job.width > 1:
            chunk = copied(chunk, False, values)
        if job.task == GRADIENT:
            loss += chunk_gradient(job, &chunk, first, table, sums)
        elif job.task == MOMENTS:
            amounts = by_row(job, job.per_row + first, job.rows.n, chunk.rows.n, table, sums)
            backward(&chunk, amounts, job.width, sums)
            chunk = copied(chunk, True, values)
            backward(&chunk, amounts, job.width, sums + size)
        else:
            forward(&chunk, job.coefficients, 1, job.per_row + first)
            chunk = copied(chunk, True, values)
            forward(&chunk, job.coefficients + size, 1, job.per_row + first)
        first, n_chunks = first + job.chunk_rows, n_chunks + 1
        if n_chunks & CHECKPOINT_MASK == 0:
            checkpoint()
    sums[job.sums_stride - 1] = loss
    return 0


cdef class Passes:
    """For a checked matrix followed by a column of `bias`, and a fixed number of outputs."""

    cdef Pass job
    cdef list owner
    cdef int n_threads

    def __init__(self, X, double bias, Py_ssize_t n_outputs, int n_threads):
        cdef Pass* job = &self.job
        self.owner = []
        job.rows, job.n_outputs = as_rows(X, bias, self.owner), n_outputs
        cdef Py_ssize_t i, n = job.rows.n, n_values = row_start(&job.rows, n)
        job.width = 1 if n_outputs == 1 else round_up(n_outputs, D_LANES)
        job.height = round_up(job.rows.d, PADDING) + 1
        job.chunk_rows = round_up(min(CHUNK_VALUES // (n_values // n + 1) + 1, <Py_ssize_t>MOST_CHUNK_ROWS), PADDING)
        if n_outputs > 1:
            job.chunk_rows = TILED_CHUNK_ROWS
        cdef Py_ssize_t n_parts = 1, work = (n_values + 16 * n) * (1 + n_outputs // 4)
        while 2 * n_parts <= min(work // PART_WORK, n_values // (PART_RATIO * job.height), <Py_ssize_t>MOST_PARTS):
            n_parts *= 2
        job.part_rows = round_up((n - 1) // n_parts + 1, job.chunk_rows)
        job.n_parts = (n - 1) // job.part_rows + 1
        self.n_threads, job.chunk_values = min(n_threads, job.n_parts), 0
        for i in range((n - 1) // job.chunk_rows + 1):
            n_values = row_start(&job.rows, min((i + 1) * job.chunk_rows, n))
            job.chunk_values = max(job.chunk_values, n_values - row_start(&job.rows, i * job.chunk_rows))
        job.chunk_values = round_up(job.chunk_values + PADDING, PADDING)
        job.sums_stride = round_up(2 * job.height * job.width + 1, PADDING)
        job.scratch_stride = round_up(job.chunk_values + 4 * (job.chunk_rows + 2 * PADDING) * job.width, 16)
        job.coefficients = <double*>reserve(self.owner, 8 * job.sums_stride, True)
        job.sums = <double*>reserve(self.owner, 8 * job.n_parts * job.sums_stride, False)
        job.scratch = <double*>reserve(self.owner, 8 * self.n_threads * job.scratch_stride, True)

    cdef int run(self, Task task, Py_ssize_t n_tables, double* out) except -1 nogil:
        """Runs a pass, and writes its leading tables of sums to out[table, output, feature + 1]."""
        cdef Pass* job = &self.job
        cdef Py_ssize_t j, k, table, part, d = job.rows.d, width = job.width, size = job.height * width
        cdef const double* sums
        job.task = task
        parallel_for(run_part, job, job.n_parts, self.n_threads)
        for part in range(1, job.n_parts):
            dense_add(job.sums + part * job.sums_stride, 1, job.sums, n_tables * size)
            job.sums[job.sums_stride - 1] += job.sums[(part + 1) * job.sums_stride - 1]
        for table in range(n_tables):
            for k in range(job.n_outputs):
                sums = job.sums + table * size + k
                for j in range(d):
                    out[j] = sums[j * width]
                out[d] = job.sums[size - width + k]
                out += d + 1
        return 0

    def set_loss(self, int formula, y, weights, derivatives):
        """Each gradient leaves the rows' weighted derivatives in derivatives[order, output, row]."""
        cdef Job* loss = &self.job.loss
        self.owner.append((y, weights, derivatives))
        loss.formula, loss.n_outputs = formula, self.job.n_outputs
        loss.y, loss.weights = <double*>address(y), <double*>address(weights)
        loss.derivatives, loss.row_stride = <double*>address(derivatives), 1
        loss.output_stride, loss.order_stride = self.job.rows.n, self.job.rows.n * loss.n_outputs

    def gradient(self, const double[:, ::1] theta):
        """The total loss and its gradient."""
        cdef Pass* job = &self.job
        cdef Py_ssize_t j, k, d = job.rows.d, width = job.width
        gradient = np.empty((job.n_outputs, d + 1))
        cdef double* out = <double*>address(gradient)
        with nogil:
            for k in range(job.n_outputs):
                for j in range(d):
                    job.coefficients[j * width + k] = theta[k, j]
                job.coefficients[(job.height - 1) * width + k] = job.rows.bias * theta[k, d]
            self.run(GRADIENT, 1, out)
        return job.sums[job.sums_stride - 1], gradient

    def moments(self, weights):
        """[order, output, feature + 1]: the sums of x and of x^2 under weights[output, row]."""
        sums = np.empty((2, self.job.n_outputs, self.job.rows.d + 1))
        cdef double* out = <double*>address(sums)
        self.job.per_row = <double*>address(weights)
        with nogil:
            self.run(MOMENTS, 2, out)
        return sums

    def add_quadratic(self, const double[::1] linear, const double[::1] square, out):
        """out[i] += x_i . linear + x_i^2 . square. For one output only."""
        self.job.per_row = <double*>address(out)
        with nogil:
            memcpy(self.job.coefficients, &linear[0], self.job.rows.d * sizeof(double))
            memcpy(self.job.coefficients + self.job.height, &square[0], self.job.rows.d * sizeof(double))
            self.run(QUADRATIC, 0, NULL)

    def grams(self, weights, const Py_ssize_t[::1] bounds, columns, numbers, factors, int n_threads):
        """Upper triangles over the selection of selected_gram.pxd, padded with rubbish.

        Without `factors` there is one per output, under weights[output, row]. With them one spans all outputs.
        """
        cdef Py_ssize_t k, n_outputs = bounds.shape[0] - 1, size = 0 if factors is None else bounds[n_outputs]
        for k in range(n_outputs):
            size = max(size, bounds[k + 1] - bounds[k])
        cdef Py_ssize_t n_matrices = n_outputs if factors is None else 1, stride = padded_size(size)
        out = np.zeros((n_matrices, stride, stride))
        cdef Selection chosen = Selection(
            &bounds[0], <Py_ssize_t*>address(columns), <int*>address(numbers), <double*>address(factors), 0, n_outputs
        )
        cdef Grams job = Grams(
            &self.job.rows, <double*>address(weights), chosen, <double*>address(out), stride, n_threads
        )
        if self.job.rows.n * size * n_matrices < PART_WORK:
            n_threads = 1
        with nogil:
            parallel_for(gram_task, &job, n_matrices, n_threads)
        return out


cdef struct Grams:
    const Rows* rows
    const double* weights
    Selection chosen
    double* out
    Py_ssize_t stride
    int n_threads


cdef int gram_task(void* context, Py_ssize_t k, int worker) except -1 nogil:
    cdef const Grams* job = <Grams*>context
    cdef Selection chosen = job.chosen
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t stride = job.stride, block = stride * <Py_ssize_t>DEPTH
    if chosen.factors == NULL:
        chosen.first, chosen.stop = k, k + 1
    cdef Py_ssize_t size = chosen.bounds[chosen.stop] - chosen.bounds[chosen.first]
    cdef double* left = <double*>take(&scratch, 16 * (block + stride))
    cdef Symmetric matrix = Symmetric(size, stride, job.out + k * stride * stride, left, &left[block], job.n_threads)
    cdef Entries entries = Entries(0, <Py_ssize_t*>&left[2 * block], &left[2 * block + stride])
    try:
        add_selected(&matrix, job.rows, job.weights + k * job.rows.n, chosen, entries)
    finally:
        release(&scratch)
    return 0


def sample_rows(double[:, ::1] weights, const double[::1] importance, double n_wanted, const double[:, ::1] plan):
    """Thins each line of weights, in place, to about `n_wanted` that are not 0.

    For rows that continue those of another shard, plan[line] gives the rate and the credit so far instead.
    """
    cdef Py_ssize_t k, n = weights.shape[1]
    cdef double mass
    with nogil:
        for k in range(weights.shape[0]):
            if plan is not None:
                thin(&weights[k, 0], &importance[0], n, plan[k, 0], plan[k, 1])
            elif (mass := mass_of(&weights[k, 0], &importance[0], n)) > 0:
                thin(&weights[k, 0], &importance[0], n, n_wanted / mass, 0.5)
