# Evaluates kernel expansions: out[query, output] = intercept[output] + sum coefficient * K(vector, query).
#
# The queries are the pivots. The support vectors pass by in chunks, and each chunk's block is multiplied
# at once by its non-zero coefficients. Each sum runs in the order of its terms, however the work is split.

from libc.stdint cimport int32_t

from fastml._native.pool cimport checkpoint, parallel_for
from simd.vector cimport (
    D_LANES, F_LANES, TILE_ROWS, TILE_VECTORS, real, vd, vd_fma, vd_load_real, vd_splat,
)
from smo.kernel_block cimport BATCH, BATCH_VECTORS, Kernel, Panel, entry_bytes, fill, pack

cdef enum:
    CHUNK = 16 * TILE_ROWS
    PANEL_SUMS = 2 * TILE_VECTORS  # vectors of doubles across one tile of floats

cdef struct Run:  # consecutive terms of one chunk and one output
    Py_ssize_t output, stop

cdef struct Expansion:
    const Kernel* kernel
    const Py_ssize_t* ids  # of the support vectors
    Py_ssize_t n_vectors, n_outputs, n_queries, batch
    const Py_ssize_t* first_run  # per chunk, and one more
    const Run* runs  # runs[-1] exists, and stops at 0
    const int32_t* term_rows  # within the chunk
    const double* coefficients  # per term
    const double* intercepts
    Panel* panels  # per worker
    vd* totals  # per worker: [output][batch]
    char* blocks  # for a few queries: the blocks of all chunks
    double* out


cdef inline void add_run(
    const Expansion* job, const Run* run, const real* block, Py_ssize_t width, int n_sums, vd* totals
) noexcept nogil:
    cdef vd sums[PANEL_SUMS]
    cdef Py_ssize_t term, v
    for v in range(n_sums):
        sums[v] = totals[v]
    for term in range((run - 1).stop, run.stop):
        for v in range(n_sums):
            sums[v] = vd_fma(
                vd_splat(job.coefficients[term]),
                vd_load_real(block + job.term_rows[term] * width + v * D_LANES),
                sums[v],
            )
    for v in range(n_sums):
        totals[v] = sums[v]


cdef inline void add_terms(
    const Expansion* job, Py_ssize_t chunk, const real* block, Py_ssize_t width, vd* totals
) noexcept nogil:
    cdef Py_ssize_t k, v, stride = width // D_LANES
    cdef const Run* run
    for k in range(job.first_run[chunk], job.first_run[chunk + 1]):
        run = job.runs + k
        if width == F_LANES:
            add_run(job, run, block, F_LANES, 2, totals + run.output * 2)
        for v in range(stride // PANEL_SUMS):
            add_run(job, run, block + v * PANEL_SUMS * D_LANES, width, PANEL_SUMS,
                    totals + run.output * stride + v * PANEL_SUMS)


cdef inline int fill_chunk(
    const Expansion* job, const Panel* panel, Py_ssize_t chunk, int worker, void* block
) except -1 nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>CHUNK, job.n_vectors - chunk * CHUNK)
    return fill(job.kernel, panel, job.ids + chunk * CHUNK, count, job.panels[worker].gathered, block)


cdef inline char* stored_block(const Expansion* job, Py_ssize_t chunk) noexcept nogil:
    return job.blocks + chunk * CHUNK * F_LANES * entry_bytes(job.kernel)


cdef inline int chunk_task(void* context, Py_ssize_t chunk, int worker) except -1 nogil:
    cdef Expansion* job = <Expansion*>context
    return fill_chunk(job, job.panels, chunk, worker, stored_block(job, chunk))


cdef inline int evaluate_batch(Expansion* job, Py_ssize_t batch, int worker, int n_threads) except -1 nogil:
    cdef Panel* panel = &job.panels[worker]
    cdef Py_ssize_t queries[BATCH]
    cdef vd own_block[CHUNK * BATCH_VECTORS]
    cdef void* block = own_block
    cdef Py_ssize_t q, k, n_chunks = (job.n_vectors + CHUNK - 1) // CHUNK, first = batch * job.batch
    cdef Py_ssize_t count = min(job.batch, job.n_queries - first)
    cdef vd* totals = job.totals + worker * job.n_outputs * (job.batch // D_LANES)
    for q in range(count):
        queries[q] = first + q
    pack(job.kernel, queries, count, panel)
    cdef Py_ssize_t stride = panel.width // D_LANES
    for k in range(job.n_outputs * stride):
        totals[k] = vd_splat(0)
    if job.blocks != NULL:
        parallel_for(chunk_task, job, n_chunks, n_threads)
    for k in range(n_chunks):
        if job.blocks != NULL:
            block = stored_block(job, k)
        else:
            fill_chunk(job, panel, k, worker, block)
            checkpoint()
        if job.kernel.single:
            add_terms(job, k, <float*>block, panel.width, totals)
        else:
            add_terms(job, k, <double*>block, panel.width, totals)
    cdef double* out = job.out + first * job.n_outputs
    for q in range(count):
        for k in range(job.n_outputs):
            out[q * job.n_outputs + k] = (<double*>totals)[k * panel.width + q] + job.intercepts[k]
    return 0


cdef inline int batch_task(void* context, Py_ssize_t batch, int worker) except -1 nogil:
    return evaluate_batch(<Expansion*>context, batch, worker, 1)


cdef inline int evaluate(Expansion* job, int n_threads) except -1 nogil:
    """Threads share out the queries, or, if `blocks` is set, the support vectors."""
    if job.blocks != NULL:
        return evaluate_batch(job, 0, 0, n_threads)
    return parallel_for(batch_task, job, (job.n_queries + job.batch - 1) // job.batch, n_threads)
