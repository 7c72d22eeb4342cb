"""Weighted means and centred scatter in one pass over the rows.

Each block of rows is copied into strips, centred on its own mean while it is in cache, and added to the
scatter, together with the one row that accounts for the move of the running mean. No sum is ever taken
about a distant point, and nothing is subtracted from the scatter.

Threads share the work in one of two ways, chosen by shape alone, so the bits never depend on their number.
By rows: each part of the rows has sums of its own, and the parts merge in order. By cells, where the scatter
is too large to have many: a slab of blocks is centred, and then each thread adds it to its own cells.
"""

import numpy as np

from libc.string cimport memset

from fastml._native.pool cimport checkpoint, parallel_for
from moments.centring cimport centre_block, mean_size, merge_means
from moments.householder cimport reflect_block
from moments.scatter cimport (
    BLOCK_ROWS, PITCH, TILE_STRIPS, Lookahead, Span, add_products, block_bytes, count_tiles, strips,
)
from moments.table cimport Table, describe, padded, place, read_rows, row_address
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, vd, vd_fma, vd_load, vd_splat, vd_store

cdef enum Form:
    DIAGONAL
    FULL
    FACTOR

cdef enum:
    MOST_PARTS = 64
    PART_ROWS = 1024  # the fewest rows per class that repay clearing and merging a part's sums
    PART_VALUES = 1 << 15  # the fewest values that repay waking a thread
    PARTS_BYTES = 1 << 25  # for the sums of all parts
    WIDEST_BY_ROWS = 384  # beyond this, a block and its scatter leave L2
    CELL_COLUMNS = 48  # twice this where that still leaves many cells
    SLAB_BYTES = 1 << 23
    MOST_SLAB_BLOCKS = 32

cdef struct Job:
    Table table
    const Py_ssize_t* labels  # or NULL for one class
    Form form
    Py_ssize_t n_classes, width, n_parts
    Py_ssize_t class_step, part_step  # between scatters; class_step is 0 if the classes share one
    double* means  # part, class
    double* scatters

cdef struct Slab:
    const Job* job
    Py_ssize_t n_rows, cell_strips, n_bands
    Py_ssize_t* rows
    double* blocks
    double* means
    double* scatter


cdef inline double* mean_of(const Job* job, Py_ssize_t part, Py_ssize_t label) noexcept nogil:
    return job.means + (part * job.n_classes + label) * mean_size(job.width)


cdef inline double* scatter_of(const Job* job, Py_ssize_t part, Py_ssize_t label) noexcept nogil:
    return job.scatters + part * job.part_step + label * job.class_step


cdef void add_squares(const double* block, Py_ssize_t n, double* squares, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i, s
    cdef vd even, odd, x, z
    for s in range(width // D_LANES):
        even = odd = vd_splat(0)
        for i in range(0, n, 2):
            x = vd_load(block + s * PITCH + i * D_LANES)
            z = vd_load(block + s * PITCH + (i + 1) * D_LANES) if i + 1 < n else vd_splat(0)
            even, odd = vd_fma(x, x, even), vd_fma(z, z, odd)
        vd_store(squares + s * D_LANES, vd_load(squares + s * D_LANES) + (even + odd))


cdef void absorb(const Job* job, double* block, Py_ssize_t n, double* scatter, Lookahead ahead) noexcept nogil:
    cdef Span whole = Span(0, job.width // D_LANES)
    if job.form == FULL:
        add_products(block, n, whole, whole, scatter, job.width, ahead)
    elif job.form == FACTOR:
        reflect_block(block, n, scatter, job.width)
    else:
        add_squares(block, n, scatter, job.width)


cdef void read_centred(
    const Job* job, const Py_ssize_t* rows, Py_ssize_t n, double* block, double* mean
) noexcept nogil:
    """The padding in the last strip must be 0, and stays so."""
    read_rows(&job.table, rows, n, strips(block))
    centre_block(block, job.width, rows, n, job.table.weights, mean)


cdef int add_rows(
    const Job* job, Py_ssize_t part, Py_ssize_t label, const Py_ssize_t* rows, Py_ssize_t n, double* block
) except -1 nogil:
    """`block` has room for a mean after it."""
    cdef const Table* table = &job.table
    cdef double* mean = block + job.width // D_LANES * PITCH
    cdef Lookahead ahead = Lookahead(row_address(table, rows[n - 1] + 1), 0)
    if table.column_stride == 1:
        ahead.step = table.d * (4 if table.single else 8) // count_tiles(job.width // D_LANES)
    read_centred(job, rows, n, block, mean)
    merge_means(mean_of(job, part, label), mean, job.width, block + n * D_LANES)
    absorb(job, block, n + 1, scatter_of(job, part, label), ahead)
    return checkpoint() if job.width > 32 or rows[0] % 4096 < BLOCK_ROWS else 0


cdef int sum_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    """Rows wait with others of their class until they fill a block, so X is read nearly in order."""
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = job.table.n * part // job.n_parts, end = job.table.n * (part + 1) // job.n_parts
    cdef Py_ssize_t i, label, size
    cdef Scratch scratch = Scratch(NULL)
    cdef double* block
    cdef Py_ssize_t* waiting
    cdef Py_ssize_t* counts
    try:
        block = <double*>take(&scratch, block_bytes(job.width) + mean_size(job.width) * sizeof(double))
        memset(block + (job.width // D_LANES - 1) * PITCH, 0, PITCH * sizeof(double))
        waiting = <Py_ssize_t*>take(&scratch, job.n_classes * (BLOCK_ROWS + 1) * sizeof(Py_ssize_t))
        counts = <Py_ssize_t*>memset(waiting + job.n_classes * BLOCK_ROWS, 0, job.n_classes * sizeof(Py_ssize_t))
        while first < end and job.labels == NULL:
            size = min(<Py_ssize_t>BLOCK_ROWS, end - first)
            for i in range(size):
                waiting[i] = first + i
            add_rows(job, part, 0, waiting, size, block)
            first += size
        for i in range(first, end):
            label = job.labels[i]
            waiting[label * BLOCK_ROWS + counts[label]] = i
            counts[label] += 1
            if counts[label] == BLOCK_ROWS:
                add_rows(job, part, label, waiting + label * BLOCK_ROWS, BLOCK_ROWS, block)
                counts[label] = 0
        for label in range(job.n_classes):
            if counts[label]:
                add_rows(job, part, label, waiting + label * BLOCK_ROWS, counts[label], block)
    finally:
        release(&scratch)
    return 0


cdef void merge_part(const Job* job, Py_ssize_t part, double* block) noexcept nogil:
    cdef Py_ssize_t i, j, label, width = job.width, filled = 0
    cdef Lookahead nothing = Lookahead(<const char*>block, 0)
    cdef const double* sums = scatter_of(job, part, 0)
    for label in range(job.n_classes):
        merge_means(mean_of(job, 0, label), mean_of(job, part, label), width, block)
        absorb(job, block, 1, scatter_of(job, 0, label), nothing)
    if job.form != FACTOR:
        for i in range(job.part_step):
            job.scatters[i] += sums[i]
        return
    for i in range(job.part_step // width):  # the rows of each factor in turn
        for j in range(width):
            place(strips(block), j)[filled * D_LANES] = sums[i * width + j] if j >= i % width else 0
        filled += 1
        if filled == BLOCK_ROWS or (i + 1) % width == 0:
            absorb(job, block, filled, scatter_of(job, 0, i // width), nothing)
            filled = 0


cdef inline Py_ssize_t rows_in(const Slab* slab, Py_ssize_t b) noexcept nogil:
    return min(<Py_ssize_t>BLOCK_ROWS, slab.n_rows - b * BLOCK_ROWS)


cdef inline double* block_in(const Slab* slab, Py_ssize_t b) noexcept nogil:
    return slab.blocks + b * (slab.job.width // D_LANES) * PITCH


cdef int centre_in_slab(void* context, Py_ssize_t b, int worker) except -1 nogil:
    cdef const Slab* slab = <Slab*>context
    cdef double* mean = slab.means + b * mean_size(slab.job.width)
    read_centred(slab.job, slab.rows + b * BLOCK_ROWS, rows_in(slab, b), block_in(slab, b), mean)
    return 0


cdef int add_to_cell(void* context, Py_ssize_t cell, int worker) except -1 nogil:
    cdef const Slab* slab = <Slab*>context
    cdef Py_ssize_t b, size = slab.cell_strips, width = slab.job.width, n_strips = width // D_LANES
    cdef Py_ssize_t top = cell // slab.n_bands * size, left = cell % slab.n_bands * size
    cdef Span down = Span(top, min(top + size, n_strips)), across = Span(left, min(left + size, n_strips))
    cdef Lookahead ahead = Lookahead(NULL, TILE_STRIPS * sizeof(vd) // size)
    for b in range((slab.n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS if left >= top else 0):
        ahead.address = <const char*>(block_in(slab, b + 1) + top * PITCH)
        add_products(block_in(slab, b), rows_in(slab, b) + 1, down, across, slab.scatter, width, ahead)
    return 0


cdef int add_slab(Slab* slab, Py_ssize_t label, int n_threads) except -1 nogil:
    cdef Py_ssize_t b, width = slab.job.width, n_blocks = (slab.n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS
    cdef double* mean = mean_of(slab.job, 0, label)
    parallel_for(centre_in_slab, slab, n_blocks, n_threads)
    for b in range(n_blocks):
        merge_means(mean, slab.means + b * mean_size(width), width, block_in(slab, b) + rows_in(slab, b) * D_LANES)
    slab.scatter = scatter_of(slab.job, 0, label)
    parallel_for(add_to_cell, slab, slab.n_bands * slab.n_bands, n_threads)
    slab.n_rows = 0
    return 0


cdef int sum_by_cells(const Job* job, list memory, int n_threads) except -1:
    cdef Py_ssize_t i, label, n = job.table.n, size = block_bytes(job.width)
    cdef Py_ssize_t n_blocks = min(max(4, SLAB_BYTES // size), <Py_ssize_t>MOST_SLAB_BLOCKS, n // BLOCK_ROWS + 1)
    cdef Slab slab
    slab.job, slab.n_rows = job, 0
    slab.cell_strips = CELL_COLUMNS // D_LANES * (2 if job.width > 16 * CELL_COLUMNS else 1)
    slab.n_bands = (job.width // D_LANES + slab.cell_strips - 1) // slab.cell_strips
    slab.rows = <Py_ssize_t*>reserve(memory, n_blocks * BLOCK_ROWS * sizeof(Py_ssize_t), False)
    slab.blocks = <double*>reserve(memory, n_blocks * size, True)
    slab.means = <double*>reserve(memory, n_blocks * mean_size(job.width) * sizeof(double), False)
    with nogil:
        for label in range(job.n_classes):
            for i in range(n):
                if job.labels == NULL or job.labels[i] == label:
                    slab.rows[slab.n_rows] = i
                    slab.n_rows += 1
                if slab.n_rows == n_blocks * BLOCK_ROWS or (slab.n_rows and i == n - 1):
                    add_slab(&slab, label, n_threads)
    return 0


cdef int sum_by_rows(Job* job, list memory, int n_threads) except -1:
    cdef double* block = <double*>reserve(memory, block_bytes(job.width), False)
    cdef Py_ssize_t part
    with nogil:
        parallel_for(sum_part, job, job.n_parts, n_threads)
        for part in range(1, job.n_parts):
            merge_part(job, part, block)
            checkpoint()
    return 0


cdef Py_ssize_t count_parts(const Job* job) noexcept:
    """A power of two, which shares out evenly. 0 asks for cells instead."""
    cdef Py_ssize_t n = job.table.n, n_parts = 1, n_scatters = job.n_classes if job.class_step else 1
    cdef Py_ssize_t part_bytes = (job.part_step + job.n_classes * mean_size(job.width)) * sizeof(double)
    cdef Py_ssize_t fewest_rows = BLOCK_ROWS if job.form == DIAGONAL else max(<Py_ssize_t>PART_ROWS, 16 * job.width)
    cdef Py_ssize_t most = min(
        <Py_ssize_t>MOST_PARTS, PARTS_BYTES // part_bytes, n // (fewest_rows * n_scatters), n * job.width // PART_VALUES
    )
    while 2 * n_parts <= most:
        n_parts *= 2
    if job.form == FULL and (job.width > WIDEST_BY_ROWS or (n_parts < 4 and job.width > 2 * CELL_COLUMNS)):
        return 0
    return n_parts


cdef void copy_out(const Job* job, const double* sums, double* out, Py_ssize_t p) noexcept nogil:
    """Without the padding. A scatter is mirrored, in squares that stay in cache."""
    cdef Py_ssize_t i, j, top
    for i in range(1 if job.form == DIAGONAL else p):
        for j in range(i, p):
            out[i * p + j] = sums[i * job.width + j]
    for top in range(0, p if job.form == FULL else 0, 16):
        for j in range(top, p):
            for i in range(top, min(top + 16, j)):
                out[j * p + i] = out[i * p + j]


def accumulate(X, targets, weights, labels, Py_ssize_t n_classes, form, bint pooled, int n_threads):
    """Per class: weight, origin, offset, and the "diagonal" or "full" scatter or its "factor" (one if pooled).

    `labels` is None, or contiguous intp in range(n_classes).
    """
    cdef Job job
    cdef list memory = []
    describe(&job.table, X, targets, weights)
    cdef Py_ssize_t j, label, p = job.table.d + job.table.n_targets, n_scatters = 1 if pooled else n_classes
    job.labels, job.n_classes, job.width = <Py_ssize_t*>address(labels), n_classes, padded(p)
    job.form = DIAGONAL if form == "diagonal" else FULL if form == "full" else FACTOR
    cdef Py_ssize_t size = job.width if job.form == DIAGONAL else job.width * job.width
    job.class_step, job.part_step = 0 if pooled else size, n_scatters * size
    cdef Py_ssize_t n_parts = count_parts(&job)
    job.n_parts = max(1, n_parts)
    job.means = <double*>reserve(memory, job.n_parts * n_classes * mean_size(job.width) * sizeof(double), True)
    job.scatters = <double*>reserve(memory, job.n_parts * job.part_step * sizeof(double), True)
    if n_parts:
        sum_by_rows(&job, memory, n_threads)
    else:
        sum_by_cells(&job, memory, n_threads)

    totals, origins, offsets = np.empty(n_classes), np.empty((n_classes, p)), np.empty((n_classes, p))
    scatters = np.zeros((n_scatters, p)) if job.form == DIAGONAL else np.zeros((n_scatters, p, p))
    cdef double* origin = <double*>address(origins)
    cdef double* offset = <double*>address(offsets)
    cdef double* out = <double*>address(scatters)
    for label in range(n_classes):
        totals[label] = mean_of(&job, 0, label)[2 * job.width]
        for j in range(p):
            origin[label * p + j] = mean_of(&job, 0, label)[j]
            offset[label * p + j] = mean_of(&job, 0, label)[job.width + j]
    for label in range(n_scatters):
        copy_out(&job, scatter_of(&job, 0, label), out + label * (p if job.form == DIAGONAL else p * p), p)
    return totals, origins, offsets, scatters
