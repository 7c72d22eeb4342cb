"""Threaded passes of Gaussian components over the rows.

A block's log-densities become responsibilities in place, and are added to the totals while they are in cache,
so no n x k array exists. The rows are cut into shards that do not depend on the thread count. Each shard has
totals of its own.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from fastml._native.gaussians cimport (
    BLOCK_ROWS, FULL, TIED, Block, Components, ComponentSet, Tally, TallyPlan, add_block, load_block, log_densities,
    open_block,
)
from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vd_exp
from simd.logarithm cimport vd_log
from simd.vector cimport (
    D_LANES, vd, vd_fma, vd_lt, vd_max, vd_splat, vl, vl_select, vl_splat, vl_store,
)

cdef double NEGLIGIBLE = 2.0 ** -53  # a smaller responsibility does not change the row's sum of 1
cdef double SHARD_WORK = 1 << 17  # multiply-adds
cdef Py_ssize_t TOTALS_BYTES = 1 << 25
cdef Py_ssize_t MOST_SHARDS = 256
cdef Py_ssize_t BLOCKS_PER_TOTALS = 8  # to repay clearing and merging them

cdef struct Pass:
    const char* rows
    bint single
    Py_ssize_t n, d, k, n_shards
    const ComponentSet* components  # the source of the table, or else one of the next two
    const int32_t* given_labels
    const double* given_shares
    const double* weights
    const TallyPlan* plan
    double* totals
    double* figures  # per shard: the log-likelihood, and the entropy of the responsibilities
    double* densities  # outputs per row, where wanted
    double* shares
    double* scores
    int64_t* labels
    bint overflowed


cdef void normalise(double* table, Py_ssize_t k, Py_ssize_t n, double* scores, double* entropies) noexcept nogil:
    """Turns log-densities into responsibilities. A row's score is the log of the sum of its densities."""
    cdef Py_ssize_t v, c, step = BLOCK_ROWS // D_LANES
    cdef vd top, total, moment, gap, share, log_total
    cdef vd* cells
    for v in range((n + D_LANES - 1) // D_LANES):
        cells, top, total, moment = <vd*>table + v, vd_splat(-INFINITY), vd_splat(0), vd_splat(0)
        for c in range(k):
            top = vd_max(top, cells[c * step])
        for c in range(k):
            gap = vd_max(cells[c * step] - top, vd_splat(-701))
            share = vd_exp(gap)
            cells[c * step], total, moment = share, total + share, vd_fma(share, gap, moment)
        total = vd_max(total, vd_splat(1))
        log_total, share = vd_log(total), vd_splat(1) / total
        for c in range(k):
            cells[c * step] = cells[c * step] * share
        (<vd*>scores)[v], (<vd*>entropies)[v] = top + log_total, log_total - moment * share


cdef void find_best(const double* table, Py_ssize_t k, Py_ssize_t n, double* tops, int64_t* labels) noexcept nogil:
    cdef Py_ssize_t v, c
    cdef vd top, cell
    cdef vl best
    for v in range((n + D_LANES - 1) // D_LANES):
        top, best = vd_splat(-INFINITY), vl_splat(0)
        for c in range(k):
            cell = (<const vd*>(table + c * BLOCK_ROWS))[v]
            best, top = vl_select(vd_lt(top, cell), vl_splat(c), best), vd_max(cell, top)
        (<vd*>tops)[v] = top
        vl_store(labels + v * D_LANES, best)


cdef void write_rows(const double* table, Py_ssize_t k, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i, c
    for i in range(n):
        for c in range(k):
            out[i * k + c] = table[c * BLOCK_ROWS + i]


cdef void answer(Pass* job, Py_ssize_t first, Py_ssize_t n, double* table, double* scores) noexcept nogil:
    cdef int64_t labels[BLOCK_ROWS]
    cdef Py_ssize_t i
    if job.densities:
        write_rows(table, job.k, n, job.densities + first * job.k)
        return
    if job.labels:
        find_best(table, job.k, n, scores, labels)
    else:
        normalise(table, job.k, n, scores, scores + BLOCK_ROWS)
    if job.shares:
        write_rows(table, job.k, n, job.shares + first * job.k)
    for i in range(n):
        if job.labels:
            job.labels[first + i] = labels[i]
        elif job.scores:
            job.scores[first + i] = scores[i]
        if not scores[i] > -INFINITY:
            job.overflowed = True


cdef void read_shares(const Pass* job, Py_ssize_t first, Py_ssize_t n, double* table) noexcept nogil:
    cdef Py_ssize_t i, c
    if job.given_labels:
        memset(table, 0, 8 * job.k * BLOCK_ROWS)
    for i in range(n):
        if job.given_shares:
            for c in range(job.k):
                table[c * BLOCK_ROWS + i] = job.given_shares[(first + i) * job.k + c]
        elif 0 <= job.given_labels[first + i] < job.k:
            table[job.given_labels[first + i] * BLOCK_ROWS + i] = 1


cdef void add_figures(const double* scores, const double* weights, Py_ssize_t n, double* figures) noexcept nogil:
    cdef double likelihood = 0, entropy = 0, weight
    cdef Py_ssize_t i
    for i in range(n):
        weight = weights[i] if weights else 1
        likelihood += weight * scores[i]
        entropy += weight * scores[BLOCK_ROWS + i]
    figures[0] += likelihood
    figures[1] += entropy


cdef void weigh(double* table, Py_ssize_t k, Py_ssize_t n, const double* weights, double least) noexcept nogil:
    cdef Py_ssize_t i, c
    cdef double* shares
    for c in range(k):
        shares = table + c * BLOCK_ROWS
        for i in range(n):
            shares[i] = (shares[i] if shares[i] > least else 0) * weights[i]


cdef void tally_block(
    Pass* job, Py_ssize_t shard, Py_ssize_t first, Block* block, double* table, double* scores
) noexcept nogil:
    cdef const double* weights = job.weights + first if job.weights else NULL
    cdef double least = NEGLIGIBLE if job.components else 0
    if job.components:
        normalise(table, job.k, block.n, scores, scores + BLOCK_ROWS)
        add_figures(scores, weights, block.n, job.figures + 2 * shard)
    else:
        read_shares(job, first, block.n, table)
    if weights:
        weigh(table, job.k, block.n, weights, least)
    add_block(job.plan, block, table, 0 if weights else least, job.totals + shard * job.k * job.plan.size)


cdef int run_shard(void* context, Py_ssize_t shard, int worker) except -1 nogil:
    cdef Pass* job = <Pass*>context
    cdef Py_ssize_t b, first, n_blocks = (job.n + BLOCK_ROWS - 1) // BLOCK_ROWS
    cdef Scratch scratch = Scratch(NULL)
    cdef Block block
    cdef double* table
    try:
        open_block(&block, &scratch, job.d)
        table = <double*>take(&scratch, 8 * (job.k + 2) * BLOCK_ROWS)
        if job.plan:
            memset(job.totals + shard * job.k * job.plan.size, 0, 8 * job.k * job.plan.size)
        for b in range(shard * n_blocks // job.n_shards, (shard + 1) * n_blocks // job.n_shards):
            first = b * BLOCK_ROWS
            load_block(
                &block, job.rows + first * job.d * (4 if job.single else 8), job.single, min(BLOCK_ROWS, job.n - first)
            )
            if job.components:
                log_densities(job.components, &block, table)
            if job.plan:
                tally_block(job, shard, first, &block, table, table + job.k * BLOCK_ROWS)
            else:
                answer(job, first, block.n, table, table + job.k * BLOCK_ROWS)
            if job.k * job.d * job.d > SHARD_WORK or b % 64 == 63:
                checkpoint()
    finally:
        release(&scratch)
    return 0


cdef int plan_pass(Pass* job, X, Components components, Tally tally) except -1:
    memset(job, 0, sizeof(Pass))
    job.rows, job.single, job.n, job.d = <const char*>address(X), X.itemsize == 4, X.shape[0], X.shape[1]
    cdef Py_ssize_t n_blocks = (job.n + BLOCK_ROWS - 1) // BLOCK_ROWS
    cdef double row_work = 2 * job.d + 24
    if components is not None:
        job.components, job.k = &components.view, components.view.k
        if components.view.form == FULL or components.view.form == TIED:
            row_work += job.d * job.d / (2.0 if components.view.form == FULL else 2.0 * job.k)
    if tally is not None:
        job.plan, job.k = &tally.view, tally.view.k
    if (job.components and (job.components.d != job.d or job.components.k != job.k)) or (
        job.plan and job.plan.d != job.d
    ):
        raise ValueError(f"X has {job.d} features, which does not match the components.")
    job.n_shards = min(<Py_ssize_t>(row_work * job.n * job.k / SHARD_WORK), n_blocks, MOST_SHARDS)
    if tally is not None:
        job.n_shards = min(job.n_shards, max(n_blocks // BLOCKS_PER_TOTALS, 2), max(TOTALS_BYTES // 8 // tally.size, 2))
    job.n_shards = max(job.n_shards, 1)
    return 0


def accumulate(X, weights, Tally tally, Components components, labels, shares, int n_threads):
    """Each shard's totals, the log-likelihood and the entropy.

    Responsibilities come from `components`, or else from int32 `labels`, or else from the n x k `shares`.
    """
    cdef Pass job
    plan_pass(&job, X, components, tally)
    totals, figures = np.empty((job.n_shards, tally.size)), np.zeros((job.n_shards, 2))
    job.weights, job.totals = <double*>address(weights), <double*>address(totals)
    job.given_labels, job.given_shares = <int32_t*>address(labels), <double*>address(shares)
    job.figures = <double*>address(figures)
    with nogil:
        parallel_for(run_shard, &job, job.n_shards, n_threads)
    return totals, *np.add.reduce(figures).tolist()


def query(X, Components components, int n_threads, densities=None, shares=None, scores=None, labels=None):
    """Fills the one output given. Returns False if every density of some row underflowed its logarithm."""
    cdef Pass job
    plan_pass(&job, X, components, None)
    job.densities, job.shares = <double*>address(densities), <double*>address(shares)
    job.scores, job.labels = <double*>address(scores), <int64_t*>address(labels)
    with nogil:
        parallel_for(run_shard, &job, job.n_shards, n_threads)
    return not job.overflowed
