"""Linear maps of centred rows, Y = (X - mean) W', a block at a time, so that no centred copy is made.

`apply` writes Y. `round_trip` keeps it in cache and sums g(Y)' (X - mean): with g(y) = y that is W times the
scatter matrix, for Lanczos, and with a contrast's derivative it is FastICA's update.
"""

import numpy as np

from libc.string cimport memcpy, memset

from distance.tile cimport PRODUCTS, TILE_SIZE, inlined_void, round_up, tile
from fastml._native.pool cimport checkpoint, parallel_for
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vd_exp
from simd.lanes cimport get, lanes, put, splat, vec
from simd.vector cimport (
    D_LANES, F_LANES, TILE_ROWS, TILE_VECTORS, VECTOR_BYTES, prefetch, vd, vd_fma, vd_load, vd_load_floats,
    vd_min, vd_select, vd_splat, vd_store, vf, vf_load, vf_store, vl_iota, vl_lt, vl_splat,
)

cdef enum Contrast:
    IDENTITY, LOGCOSH, EXPONENTIAL, CUBE

cdef enum:
    FEWEST_ROWS = 24  # in a block. Both are whole tiles
    MOST_ROWS = 96
    BLOCK_BYTES = 1 << 14  # where those allow, the centred rows stay in L1
    TASK_WORK = 1 << 17  # multiply-adds
    MOST_SHARDS = 64
    SHARDS_BYTES = 1 << 25
    SHARD_ROWS = 512  # to repay clearing and merging a shard's sums

cdef struct Map:
    const void* packed  # panels of TILE_VECTORS vectors, and then of one
    const void* mean
    bint single
    Py_ssize_t k, d
    Py_ssize_t stride, block_rows  # of the centred rows

cdef struct Job:
    Map map
    const char* rows
    Py_ssize_t n, itemsize, n_tasks
    char* out
    bint finite
    Contrast contrast
    double alpha
    bint by_columns  # X is in Fortran order


cdef inline void centre_columns(const Job* job, Py_ssize_t first, Py_ssize_t n, vec* centred) noexcept nogil:
    cdef Py_ssize_t i, j, stride = job.map.stride
    cdef const char* x
    cdef double mean
    for j in range(job.map.d):
        x, mean = job.rows + (j * job.n + first) * job.itemsize, get(<const vec*>job.map.mean, j)
        for i in range(0, n * job.itemsize, 64):
            prefetch(x + n * job.itemsize + i)
        if job.itemsize == 4:
            for i in range(n):
                put(centred, i * stride + j, (<const float*>x)[i] - mean)
        else:
            for i in range(n):
                put(centred, i * stride + j, (<const double*>x)[i] - mean)


cdef inline void centre(const Job* job, Py_ssize_t first, Py_ssize_t n, vec* centred) noexcept nogil:
    """Whole vectors are read, running into the next row, except at the end of X."""
    cdef Py_ssize_t i, j, v, d = job.map.d, width = lanes(centred), n_vectors = (d + width - 1) // width
    cdef const vec* mean = <const vec*>job.map.mean
    cdef const char* x
    cdef vec* out
    if job.by_columns:
        centre_columns(job, first, n, centred)
        return
    for i in range(n):
        x, out = job.rows + (first + i) * d * job.itemsize, centred + i * (job.map.stride // width)
        if (job.n - first - i) * d < n_vectors * width:
            for j in range(d):
                put(out, j, ((<const float*>x)[j] if job.itemsize == 4 else (<const double*>x)[j]) - get(mean, j))
        elif vec is vf:
            for v in range(n_vectors):
                out[v] = vf_load(<const float*>x + v * F_LANES) - mean[v]
        elif job.itemsize == 4:
            for v in range(n_vectors):
                out[v] = vd_load_floats(<const float*>x + v * D_LANES) - mean[v]
        else:
            for v in range(n_vectors):
                out[v] = vd_load(<const double*>x + v * D_LANES) - mean[v]


cdef inline inlined_void multiply_panel(
    const Map* map, const vec* centred, Py_ssize_t n, Py_ssize_t first, int n_vectors, vec* y, const char* ahead,
    Py_ssize_t ahead_bytes,
) noexcept nogil:
    """Between tiles, it fetches `ahead_bytes` per row from `ahead` on."""
    cdef const vec* rows[TILE_ROWS]
    cdef vec sums[TILE_SIZE]
    cdef Py_ssize_t t, r, v, at, width = lanes(y), k = map.k, step = map.stride // width
    for t in range((n + TILE_ROWS - 1) // TILE_ROWS):
        for r in range(TILE_ROWS):
            rows[r] = centred + min(t * TILE_ROWS + r, n - 1) * step
        for at in range(0, TILE_ROWS * ahead_bytes, 64):
            prefetch(ahead + t * TILE_ROWS * ahead_bytes + at)
        tile(rows, <const vec*>map.packed + first * map.d, map.d, n_vectors, PRODUCTS, sums, n_vectors)
        for r in range(TILE_ROWS):
            for v in range(n_vectors):
                at = (t * TILE_ROWS + r) * k + (first + v) * width
                if vec is vf:
                    vf_store(<float*>y + at, sums[r * n_vectors + v])
                else:
                    vd_store(<double*>y + at, sums[r * n_vectors + v])


cdef void map_block(const Job* job, Py_ssize_t first, Py_ssize_t n, vec* centred, vec* y) noexcept nogil:
    """y has no padding. The last panel goes first, since its stores run over into the next row."""
    cdef Py_ssize_t end = (job.map.k + lanes(y) - 1) // lanes(y), row_bytes = job.map.d * job.itemsize
    cdef Py_ssize_t share = row_bytes // (end // TILE_VECTORS + end % TILE_VECTORS)
    cdef const char* ahead = job.rows + (first + n) * row_bytes
    centre(job, first, n, centred)
    while end:
        if end % TILE_VECTORS:
            end -= 1
            multiply_panel(&job.map, centred, n, end, 1, y, ahead, share)
        else:
            end -= TILE_VECTORS
            multiply_panel(&job.map, centred, n, end, TILE_VECTORS, y, ahead, share)
        ahead += n * share


cdef inline bint all_finite(vec* y, Py_ssize_t size) noexcept nogil:
    cdef vec zero = splat(0, y), total = zero
    cdef Py_ssize_t i
    for i in range(lanes(y)):
        put(y, size + i, 0)
    for i in range((size + lanes(y) - 1) // lanes(y)):
        total = total + y[i] * zero
    y[0] = total
    for i in range(lanes(y)):
        if get(y, i) != 0:
            return False
    return True


cdef inline void write_block(Job* job, Py_ssize_t first, Py_ssize_t n, vec* centred, vec* y) noexcept nogil:
    cdef Py_ssize_t row_bytes = job.map.k * (VECTOR_BYTES // lanes(y))
    map_block(job, first, n, centred, y)
    memcpy(job.out + first * row_bytes, y, n * row_bytes)
    if not all_finite(y, n * job.map.k):
        job.finite = False


cdef void apply_contrast(Contrast contrast, double alpha, vd* y, Py_ssize_t size, vd* slopes) noexcept nogil:
    """y becomes g(y), and g'(y) is added to `slopes`, place by place."""
    cdef vd one = vd_splat(1), x, slope, bell
    cdef Py_ssize_t i, n_vectors = (size + D_LANES - 1) // D_LANES
    for i in range(n_vectors if contrast == LOGCOSH else 0):  # apart from the division, more of these overlap
        y[i] = vd_exp(vd_min(vd_splat(700), vd_splat(-2 * alpha) * y[i]))
    for i in range(n_vectors):
        x = y[i]
        if contrast == LOGCOSH:
            y[i] = (one - x) / (one + x)
            slope = vd_splat(alpha) * (one - y[i] * y[i])
        elif contrast == EXPONENTIAL:
            bell = vd_exp(vd_splat(-0.5) * x * x)
            y[i], slope = x * bell, (one - x * x) * bell
        else:
            y[i], slope = x * x * x, vd_splat(3) * x * x
        slopes[i] = slopes[i] + vd_select(vl_lt(vl_iota(), vl_splat(size - i * D_LANES)), slope, vd_splat(0))


cdef inline inlined_void add_back(
    const Map* map, const double* y, const double* centred, Py_ssize_t n, int n_vectors, double* out
) noexcept nogil:
    """Adds y' centred, for some vectors of columns. Rows of `out` beyond k receive junk."""
    cdef vd sums[TILE_SIZE]
    cdef Py_ssize_t t, i, r, v, at, k = map.k, stride = map.stride
    for t in range((k + TILE_ROWS - 1) // TILE_ROWS):
        for at in range(TILE_ROWS * n_vectors):
            sums[at] = vd_splat(0)
        for i in range(n):
            for r in range(TILE_ROWS):
                for v in range(n_vectors):
                    sums[r * n_vectors + v] = vd_fma(
                        vd_splat(y[i * k + t * TILE_ROWS + r]),
                        vd_load(centred + i * stride + v * D_LANES),
                        sums[r * n_vectors + v],
                    )
        for r in range(TILE_ROWS):
            for v in range(n_vectors):
                at = (t * TILE_ROWS + r) * stride + v * D_LANES
                vd_store(out + at, vd_load(out + at) + sums[r * n_vectors + v])


cdef void return_block(
    const Job* job, Py_ssize_t first, Py_ssize_t n, vd* centred, vd* y, vd* slopes, double* out
) noexcept nogil:
    cdef Py_ssize_t j = 0
    map_block(job, first, n, centred, y)
    if job.contrast != IDENTITY:
        apply_contrast(job.contrast, job.alpha, y, n * job.map.k, slopes)
    while j + (TILE_VECTORS - 1) * D_LANES < job.map.d:
        add_back(&job.map, <double*>y, <double*>centred + j, n, TILE_VECTORS, out + j)
        j += TILE_VECTORS * D_LANES
    while j < job.map.d:
        add_back(&job.map, <double*>y, <double*>centred + j, n, 1, out + j)
        j += D_LANES


cdef inline Py_ssize_t sums_size(const Map* map) noexcept nogil:
    """Of a shard's products, which its k sums of slopes follow."""
    return round_up(map.k, TILE_ROWS) * map.stride


cdef inline void* take_zeros(Scratch* scratch, Py_ssize_t n_values) except NULL nogil:
    return memset(take(scratch, 8 * n_values + 128), 0, 8 * n_values + 128)


cdef int apply_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = job.n * task // job.n_tasks, end = job.n * (task + 1) // job.n_tasks
    cdef Py_ssize_t step = min(job.map.block_rows, end - first)
    cdef Scratch scratch = Scratch(NULL)
    try:
        centred = take(&scratch, 8 * step * job.map.stride)
        y = take(&scratch, 8 * round_up(step, TILE_ROWS) * job.map.k)
        while first < end:
            if job.map.single:
                write_block(job, first, min(step, end - first), <vf*>centred, <vf*>y)
            else:
                write_block(job, first, min(step, end - first), <vd*>centred, <vd*>y)
            first += step
    finally:
        release(&scratch)
    return 0


cdef int round_trip_task(void* context, Py_ssize_t shard, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t first = job.n * shard // job.n_tasks, end = job.n * (shard + 1) // job.n_tasks
    cdef Py_ssize_t i, c, k = job.map.k, step = max(job.map.block_rows, 2 * FEWEST_ROWS), size = sums_size(&job.map)
    cdef double* out = <double*>memset(job.out + 8 * shard * (size + k), 0, 8 * (size + k))
    cdef Scratch scratch = Scratch(NULL)
    try:
        centred = <vd*>take_zeros(&scratch, step * job.map.stride)
        y, slopes = <vd*>take_zeros(&scratch, step * k), <vd*>take_zeros(&scratch, step * k)
        while first < end:
            return_block(job, first, min(step, end - first), centred, y, slopes, out)
            first += step
            if k * job.map.d > 256 or first % 4096 < step:
                checkpoint()
        for i in range(step):
            for c in range(k):
                out[size + c] += (<double*>slopes)[i * k + c]
    finally:
        release(&scratch)
    return 0


cdef void pack(const double[:, :] weights, const double[::1] mean, vec* packed, vec* packed_mean) noexcept:
    cdef Py_ssize_t c, j, first, width, n_lanes = lanes(packed), k = weights.shape[0], d = weights.shape[1]
    cdef Py_ssize_t whole = (k + n_lanes - 1) // n_lanes // TILE_VECTORS * TILE_VECTORS * n_lanes
    for c in range(k):
        width = n_lanes * (TILE_VECTORS if c < whole else 1)
        first = c // width * width
        for j in range(d):
            put(packed, first * d + j * width + c - first, weights[c, j])
    for j in range(0 if mean is None else d):
        put(packed_mean, j, mean[j])


cdef class Projection:
    """k x d weights and a mean or None, packed for arithmetic in float64, or in float32 if `single`.

    Its methods take a checked dense matrix, in C or Fortran order.
    """

    cdef Map map
    cdef list owner

    def __init__(self, const double[:, :] weights, const double[::1] mean, bint single=False):
        cdef Py_ssize_t k = weights.shape[0], d = weights.shape[1], width = F_LANES if single else D_LANES
        cdef Py_ssize_t itemsize = 4 if single else 8, stride = round_up(d, width) + (16 if d % 128 == 0 else 0)
        if not (k and d) or (mean is not None and mean.shape[0] != d):
            raise ValueError("The components are empty, or do not match the mean.")
        self.owner = []
        packed = reserve(self.owner, itemsize * round_up(k, width) * d, True)
        packed_mean = reserve(self.owner, itemsize * stride, True)
        if single:
            pack(weights, mean, <vf*>packed, <vf*>packed_mean)
        else:
            pack(weights, mean, <vd*>packed, <vd*>packed_mean)
        cdef Py_ssize_t rows = BLOCK_BYTES // (itemsize * stride) // TILE_ROWS * TILE_ROWS
        self.map = Map(packed, packed_mean, single, k, d, stride, min(max(rows, FEWEST_ROWS), MOST_ROWS))

    cdef Job job_for(self, X) except *:
        if X.shape[1] != self.map.d or (self.map.single and X.itemsize != 4):
            raise ValueError(f"X has {X.shape[1]} features, but the components have {self.map.d}.")
        cdef Py_ssize_t n = X.shape[0], work = n * (self.map.d + 8) * (self.map.k + 8)
        cdef bint by_columns = not X.flags.c_contiguous
        cdef const char* rows = <const char*>address(X.T if by_columns else X)
        return Job(self.map, rows, n, X.itemsize, work // TASK_WORK, NULL, True, IDENTITY, 1, by_columns)

    def apply(self, X, int n_threads):
        """Y, and whether it is finite, which it is not if X holds NaN or infinity."""
        cdef Job job = self.job_for(X)
        out = np.empty((job.n, job.map.k), np.float32 if job.map.single else np.float64)
        job.out, job.n_tasks = <char*>address(out), max(1, min(job.n_tasks // 4, job.n // (4 * job.map.block_rows)))
        with nogil:
            parallel_for(apply_task, &job, job.n_tasks, n_threads)
        return out, job.finite

    def round_trip(self, X, int n_threads, Contrast contrast=IDENTITY, double alpha=1):
        """g(Y)' (X - mean), and the sums of the columns of g'(Y). For float64 arithmetic only."""
        cdef Job job = self.job_for(X)
        cdef Py_ssize_t size = sums_size(&job.map), k = job.map.k
        cdef Py_ssize_t most = min(job.n_tasks, job.n // SHARD_ROWS, MOST_SHARDS, max(SHARDS_BYTES // (8 * size), 2))
        job.n_tasks, job.contrast, job.alpha = max(1, most - most % 2), contrast, alpha
        shards = np.empty((job.n_tasks, size + k))
        job.out = <char*>address(shards)
        with nogil:
            parallel_for(round_trip_task, &job, job.n_tasks, n_threads)
        sums = np.add.reduce(shards)
        return sums[:size].reshape(-1, job.map.stride)[:k, : job.map.d], sums[size:]
