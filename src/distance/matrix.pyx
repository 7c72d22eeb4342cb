"""All distances between two sets of dense rows.

Narrow rows and most metrics use direct differences (fold.pxd). Wide Euclidean rows are centred and use the
float64 dot-product tile, at a third of the work; a pair whose square has cancelled is measured again.
PRODUCT gives the dot products themselves, whose bits, unlike those of BLAS, do not depend on the batch.
"""

from distance.exact cimport squared_between
from distance.fold cimport (
    GROUP, GROUP_VECTORS, PRODUCT, SQUARED, Metric, fold_metric, mark_directionless, pack_group, store_group,
)
from distance.sparse_points cimport Points, measure_points, transpose
from distance.tile cimport D_PANEL, PRODUCTS, TILE_SIZE, round_up, strided_tile
from fastml._native.pool cimport checkpoint, parallel_for
from fastml._native.rows cimport Rows, RowSet, doubles_of, floats_of, read_row, scale_of
from runtime.arrays cimport reserve
from runtime.scratch cimport Scratch, release, take
from simd.elementary cimport vd_exp
from simd.vector cimport (
    D_LANES, TILE_ROWS, TILE_VECTORS, lowest_bit, real, vd, vd_fma, vd_load, vd_load_real, vd_lt, vd_splat, vd_sqrt,
    vd_store, vd_store_floats, vd_sum, vl_bits,
)

cdef enum:
    BLOCK = 240  # the most rows of each side per task: whole tiles and groups
    LEAST_SHARED = 1 << 19  # multiply-adds that are worth a thread
    MIRRORED = 12  # columns from which copying across the diagonal beats computing twice
    WIDE = 12  # columns from which the tile pays

cdef double TRUSTED_SHARE = 1e-3  # a square above this share of the norms has lost at most 3 digits

# out = factor * distance, after the root if `root`; and e to that power if `exponentiate`.
cdef struct Finish:
    bint root
    double factor
    bint exponentiate

cdef struct Job:
    const RowSet* A
    const RowSet* B
    Metric metric
    const double* origin
    Finish finish
    void* out
    bint single
    Py_ssize_t height, width  # of a patch
    bint mirrored

cdef struct Patch:
    Py_ssize_t a
    Py_ssize_t n_a
    Py_ssize_t b
    Py_ssize_t n_b


cdef inline vd finished(Finish finish, const double* values) noexcept nogil:
    cdef vd value = (vd_sqrt(vd_load(values)) if finish.root else vd_load(values)) * vd_splat(finish.factor)
    return vd_exp(value) if finish.exponentiate else value


cdef void write_row(const Job* job, Py_ssize_t at, double* values, Py_ssize_t count) noexcept nogil:
    cdef Finish finish = job.finish
    cdef float* floats = <float*>job.out + at if job.single else NULL
    cdef double* doubles = <double*>job.out + at
    cdef Py_ssize_t j, whole = count // D_LANES * D_LANES
    for j in range(count // D_LANES):
        if floats:
            vd_store_floats(floats + j * D_LANES, finished(finish, values + j * D_LANES))
        else:
            vd_store(doubles + j * D_LANES, finished(finish, values + j * D_LANES))
    if whole < count:
        vd_store(values + whole, finished(finish, values + whole))
    for j in range(whole, count):
        if floats:
            floats[j] = <float>values[j]
        else:
            doubles[j] = values[j]


cdef int fill_directly(const Job* job, Patch patch, Scratch* scratch) except -1 nogil:
    cdef Py_ssize_t i, group, d = job.A.d, n_groups = (patch.n_b + GROUP - 1) // GROUP
    cdef double* panels = <double*>take(scratch, (n_groups * GROUP + 1) * d * sizeof(double))
    cdef double* row = panels + n_groups * GROUP * d
    cdef double values[BLOCK]
    cdef vd vectors[GROUP_VECTORS]
    for group in range(n_groups):
        pack_group(job.B, NULL, patch.b + group * GROUP, panels + group * GROUP * d)
    for i in range(patch.a, patch.a + patch.n_a):
        read_row(job.A, i, row, 1)
        for group in range(n_groups):
            fold_metric(job.metric, row, panels + group * GROUP * d, d, vectors)
            store_group(vectors, values + group * GROUP)
        mark_directionless(job.A, i, job.B, patch.b, patch.n_b, values)
        write_row(job, i * job.B.n + patch.b, values, patch.n_b)
        if d > 1024:
            checkpoint()
    return 0


cdef inline double shift(const real* x, double scale, const double* origin, Py_ssize_t d, double* out) noexcept nogil:
    cdef vd value, even = vd_splat(0), odd = even
    cdef double square
    cdef Py_ssize_t j, whole = d // D_LANES
    for j in range(whole):
        value = vd_load_real(x + j * D_LANES) * vd_splat(scale) - vd_load(origin + j * D_LANES)
        vd_store(out + j * D_LANES, value)
        even, odd = odd, vd_fma(value, value, even)
    square = vd_sum(even + odd)
    for j in range(whole * D_LANES, d):
        out[j] = x[j] * scale - origin[j]
        square += out[j] * out[j]
    return square


cdef double centre(const Job* job, const RowSet* rows, Py_ssize_t i, double* out) noexcept nogil:
    """Writes row i less the origin, and returns its square."""
    if rows.single:
        return shift(floats_of(rows, i), scale_of(rows, i), job.origin, rows.d, out)
    return shift(doubles_of(rows, i), scale_of(rows, i), job.origin, rows.d, out)


cdef void expand_row(
    const Job* job, Patch patch, Py_ssize_t i, double square, const double* squares, double* values
) noexcept nogil:
    """Turns the dot products of row i into squared distances."""
    cdef Py_ssize_t j, at
    cdef unsigned doubtful
    cdef vd norms, value
    for j in range((patch.n_b + D_LANES - 1) // D_LANES):
        norms = vd_splat(square) + vd_load(squares + j * D_LANES)
        value = vd_fma(vd_splat(-2), vd_load(values + j * D_LANES), norms)
        vd_store(values + j * D_LANES, value)
        doubtful = vl_bits(~vd_lt(norms * vd_splat(TRUSTED_SHARE), value))
        while doubtful:
            at = min(j * D_LANES + lowest_bit(doubtful), patch.n_b - 1)
            values[at] = squared_between(job.A, i, job.B, patch.b + at)
            doubtful &= doubtful - 1
    mark_directionless(job.A, i, job.B, patch.b, patch.n_b, values)


cdef int fill_by_dots(const Job* job, Patch patch, Scratch* scratch) except -1 nogil:
    cdef Py_ssize_t i, j, r, v, skip, d = job.A.d, width = round_up(patch.n_b, D_PANEL)
    cdef double* panels = <double*>take(scratch, (width + TILE_ROWS) * d * sizeof(double))
    cdef double* rows = panels + width * d
    cdef double* values = <double*>take(scratch, (TILE_ROWS + 1) * width * sizeof(double))
    cdef double* b_squares = values + TILE_ROWS * width
    cdef double a_squares[TILE_ROWS]
    cdef vd dots[TILE_SIZE]
    cdef Patch rest
    for i in range(width):
        b_squares[i] = centre(job, job.B, patch.b + min(i, patch.n_b - 1), rows)
        for j in range(d):
            panels[(i - i % D_PANEL) * d + j * D_PANEL + i % D_PANEL] = rows[j]
    i = 0
    while i < patch.n_a:
        skip = i // D_PANEL * D_PANEL if job.mirrored and patch.a == patch.b else 0
        rest = Patch(patch.a, patch.n_a, patch.b + skip, patch.n_b - skip)
        for r in range(TILE_ROWS):
            a_squares[r] = centre(job, job.A, patch.a + min(i + r, patch.n_a - 1), rows + r * d)
        for j in range((width - skip) // D_PANEL):
            strided_tile(rows, d, panels + (skip + j * D_PANEL) * d, d, PRODUCTS, &dots[0])
            for r in range(TILE_ROWS):
                for v in range(TILE_VECTORS):
                    vd_store(values + r * width + j * D_PANEL + v * D_LANES, dots[r * TILE_VECTORS + v])
        for r in range(min(<Py_ssize_t>TILE_ROWS, patch.n_a - i)):
            if job.metric.kind == SQUARED:
                expand_row(job, rest, patch.a + i + r, a_squares[r], b_squares + skip, values + r * width)
            write_row(job, (patch.a + i + r) * job.B.n + rest.b, values + r * width, rest.n_b)
        i += TILE_ROWS
        checkpoint()
    return 0


cdef void mirror(real* out, Py_ssize_t n, Patch patch) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(patch.b, patch.b + patch.n_b):
        for i in range(patch.a, min(patch.a + patch.n_a, j)):
            out[j * n + i] = out[i * n + j]


cdef inline Py_ssize_t n_parts(Py_ssize_t n, Py_ssize_t size) noexcept nogil:
    return (n + size - 1) // size


cdef void choose_patches(Job* job, int n_threads) noexcept nogil:
    """Equal ones, and enough for all threads if the work repays that. No bit depends on their size."""
    cdef Py_ssize_t n_down = n_parts(job.A.n, BLOCK), n_across = n_parts(job.B.n, BLOCK)
    cdef double wanted = min(<double>n_threads, <double>job.A.n * job.B.n * job.A.d / LEAST_SHARED)
    job.mirrored = job.A == job.B and job.A.d >= MIRRORED
    while n_down * n_across < wanted:
        n_down, n_across = n_down + 1, n_across + job.mirrored
    job.width = round_up(n_parts(job.B.n, n_across), GROUP)
    job.height = job.width if job.mirrored else round_up(n_parts(job.A.n, n_down), TILE_ROWS)


cdef int fill_patch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef Py_ssize_t n_down = n_parts(job.A.n, job.height)
    cdef Py_ssize_t a = task % n_down * job.height, b = task // n_down * job.width
    cdef Patch patch = Patch(a, min(job.height, job.A.n - a), b, min(job.width, job.B.n - b))
    if job.mirrored and a > b:
        return 0
    try:
        if job.metric.kind == PRODUCT or (job.metric.kind == SQUARED and job.A.d >= WIDE):
            fill_by_dots(job, patch, &scratch)
        else:
            fill_directly(job, patch, &scratch)
    finally:
        release(&scratch)
    if job.mirrored:
        if job.single:
            mirror(<float*>job.out, job.A.n, patch)
        else:
            mirror(<double*>job.out, job.A.n, patch)
    return 0


cdef struct SparseJob:
    Job plain
    Points points


cdef int fill_sparse_rows(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const SparseJob* sparse = <SparseJob*>context
    cdef const Job* job = &sparse.plain
    cdef Scratch scratch = Scratch(NULL)
    cdef double* values = <double*>take(&scratch, job.B.n * sizeof(double))
    cdef Py_ssize_t i
    for i in range(block * BLOCK, min((block + 1) * BLOCK, job.A.n)):
        measure_points(job.A, i, &sparse.points, values)
        write_row(job, i * job.B.n, values, job.B.n)
    release(&scratch)
    return 0


def fill_to_points(Rows A, Rows B, const double[::1] squares, tuple finish, Rows out, int n_threads):
    """`fill` for squared distances from sparse rows A to dense float64 rows B, whose squares are given."""
    cdef SparseJob job
    cdef list owner = []
    cdef Py_ssize_t k = B.view.n, d = B.view.d
    cdef double* transposed = <double*>reserve(owner, 8 * d * round_up(k, D_LANES), False)
    job.points, job.plain = Points(doubles_of(&B.view, 0), &squares[0], transposed, k, d), Job(
        &A.view, &B.view, Metric(SQUARED, 2), NULL, Finish(finish[0], finish[1], finish[2]), <void*>out.view.values,
        out.view.single, 0, 0, False,
    )
    with nogil:
        transpose(job.points, n_threads)
        parallel_for(fill_sparse_rows, &job, (A.view.n + BLOCK - 1) // BLOCK, n_threads)


def fill(Rows A, Rows B, int kind, double p, const double[::1] origin, tuple finish, Rows out, int n_threads):
    """out[i, j] = the distance from A[i] to B[j], finished by (root, factor, exponentiate)."""
    cdef Job job = Job(
        &A.view, &B.view, Metric(kind, p), &origin[0], Finish(finish[0], finish[1], finish[2]),
        <void*>out.view.values, out.view.single, 0, 0, False,
    )
    with nogil:
        choose_patches(&job, n_threads)
        parallel_for(fill_patch, &job, n_parts(job.A.n, job.height) * n_parts(job.B.n, job.width), n_threads)
