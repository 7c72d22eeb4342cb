# Blocks of a kernel matrix: any rows against a batch of up to BATCH pivots.
#
# The pivots are packed side by side, one per vector lane. The rows are read where they lie, through a list
# of ids, so no subset of the data is ever copied. An entry's bits depend on its two rows alone: not on
# their places in the block, nor on which of them is the pivot.
#
# In single precision the rows come shifted and scaled, so that the kernels are
#
#     2^(x.z - |x|^2 / 2 - |z|^2 / 2)      (x.z + coef0)^degree      tanh(x.z + coef0)      x.z
#
# Wide rows may also come as 16-bit multiples of a step, two in a float's place, which multiply faster.
#
# In double precision gamma is applied here, and the RBF kernel rests on direct differences.

from libc.math cimport tanh
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from distance.tile cimport DIFFERENCES, PRODUCTS, SHORT_PRODUCTS, Operation, round_up, tile
from fastml._native.pool cimport checkpoint
from simd.elementary cimport vd_exp, vf_exp2
from simd.vector cimport (
    D_LANES, F_LANES, TILE_ROWS, TILE_VECTORS, vd, vd_load, vd_max, vd_splat, vf, vf_load, vf_min,
    vf_splat,
)
from simd.lanes cimport copy_value, fused_add, get, lanes, put, splat, splat_from, vec

cdef enum:
    BATCH = 64
    SPARSE_VECTORS = 8  # accumulators per sparse row: enough to hide the latency of an FMA
    LARGE_NORM = 1024  # beyond this gamma |x|^2, expanding |x - z|^2 costs double precision three digits
    NEGLIGIBLE_EXPONENT = 50

cdef extern from *:
    enum:
        BATCH_VECTORS "(64 / D_LANES)"  # of doubles

cdef enum Kind:
    LINEAR, POLY, RBF, SIGMOID, PRECOMPUTED, CALLBACK

cdef struct Table:  # a matrix: row-major, or CSR if it has `starts`
    const void* values
    const int32_t* indices
    const int64_t* starts
    const double* half_norms  # |x|^2 / 2, where the RBF kernel is expanded
    Py_ssize_t n_features
    bint single

cdef struct Kernel:
    Kind kind
    bint single
    Py_ssize_t degree
    double gamma, coef0
    double squared_step  # of 16-bit rows, or 0
    const double* centre  # subtracted from dense rows in double precision, unless NULL
    Table rows, pivots  # PRECOMPUTED reads pivots[pivot, row]
    void* callback  # CALLBACK: a Python function from row ids and pivot ids to their block
    double cost  # cycles per entry, roughly

cdef struct Panel:  # a batch of pivots, and the scratch space of one worker
    Py_ssize_t count, width  # width: the count in whole vectors, and the row stride of a block
    const Py_ssize_t* ids
    void* values  # dense: tile after tile, each [feature][lane]. Sparse: [slot][width], slot 0 all zeros
    int32_t* slot_of  # per feature
    int32_t* feature_of  # per slot
    Py_ssize_t n_slots
    double* gathered  # TILE_ROWS dense rows
    double half_norms[BATCH]
    float single_half_norms[BATCH]


cdef inline Py_ssize_t entry_bytes(const Kernel* kernel) noexcept nogil:
    return 4 if kernel.single else 8


cdef inline Py_ssize_t block_width(Py_ssize_t count) noexcept nogil:
    return F_LANES if count <= F_LANES else round_up(count, TILE_VECTORS * F_LANES)


cdef inline const double* double_row(
    const Table* table, Py_ssize_t id, const double* centre, double* buffer
) noexcept nogil:
    """A dense row less the centre, in place if it can be and else in `buffer`."""
    cdef Py_ssize_t j, d = table.n_features
    cdef const double* row = <const double*>table.values + id * d
    if table.single:
        for j in range(d):
            buffer[j] = (<const float*>table.values)[id * d + j]
        row = buffer
    if centre == NULL:
        return row
    for j in range(d):
        buffer[j] = row[j] - centre[j]
    return buffer


cdef inline const vec* dense_row(
    const Kernel* kernel, const Table* table, Py_ssize_t id, double* buffer, const vec* like
) noexcept nogil:
    if vec is vf:
        return <const vec*>(<const float*>table.values + id * table.n_features)
    else:
        return <const vec*>double_row(table, id, kernel.centre, buffer)


cdef inline void pack_dense(const Kernel* kernel, Panel* panel, vec* packed) noexcept nogil:
    cdef Py_ssize_t p, j, first, d = kernel.pivots.n_features
    cdef Py_ssize_t tile_width = min(panel.width, TILE_VECTORS * lanes(packed))
    cdef Py_ssize_t filled = panel.count // tile_width * tile_width
    cdef const vec* row
    memset(packed + filled * d // lanes(packed), 0, (panel.width - filled) * d * entry_bytes(kernel))
    for p in range(panel.count):
        row = dense_row(kernel, &kernel.pivots, panel.ids[p], panel.gathered, packed)
        first = p // tile_width * tile_width * d + p % tile_width
        for j in range(d):
            copy_value(packed, first + j * tile_width, row, j)


cdef inline void pack_sparse(const Table* table, Panel* panel, vec* packed) noexcept nogil:
    """Only features that some pivot has get a slot, which keeps the panel small however wide the data."""
    cdef Py_ssize_t p, k, feature, n_slots = 1
    for k in range(1, panel.n_slots):
        panel.slot_of[panel.feature_of[k]] = 0
    for p in range(panel.count):
        for k in range(table.starts[panel.ids[p]], table.starts[panel.ids[p] + 1]):
            feature = table.indices[k]
            if panel.slot_of[feature] == 0:
                panel.slot_of[feature], panel.feature_of[n_slots] = n_slots, feature
                n_slots += 1
    panel.n_slots = n_slots
    memset(packed, 0, n_slots * panel.width // lanes(packed) * sizeof(vec))
    for p in range(panel.count):
        for k in range(table.starts[panel.ids[p]], table.starts[panel.ids[p] + 1]):
            put(packed, panel.slot_of[table.indices[k]] * panel.width + p, get(<const vec*>table.values, k))


cdef inline void pack_as(const Kernel* kernel, Panel* panel, vec* packed) noexcept nogil:
    if kernel.pivots.starts == NULL:
        pack_dense(kernel, panel, packed)
    else:
        pack_sparse(&kernel.pivots, panel, packed)


cdef inline void pack(
    const Kernel* kernel, const Py_ssize_t* ids, Py_ssize_t count, Panel* panel
) noexcept nogil:
    """Makes 1 to BATCH pivots ready for `fill`. `ids` must outlive the panel's use."""
    cdef Py_ssize_t p
    panel.ids, panel.count, panel.width = ids, count, block_width(count)
    if kernel.kind >= PRECOMPUTED:
        return
    if kernel.pivots.half_norms != NULL:
        for p in range(panel.width):
            panel.half_norms[p] = kernel.pivots.half_norms[ids[p]] if p < count else 0
            panel.single_half_norms[p] = <float>panel.half_norms[p]
    if kernel.single:
        pack_as(kernel, panel, <vf*>panel.values)
    else:
        pack_as(kernel, panel, <vd*>panel.values)


cdef inline void dense_tiles(
    const vec** rows, const vec* packed, Py_ssize_t d, Operation operation, vec* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t v
    if stride < TILE_VECTORS:
        tile(rows, packed, d, F_LANES // lanes(out), operation, out, stride)
    for v in range(stride // TILE_VECTORS):
        tile(
            rows, packed + v * TILE_VECTORS * d, d, TILE_VECTORS, operation, out + v * TILE_VECTORS, stride
        )


cdef inline void dense_products(
    const Kernel* kernel, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, double* gathered,
    vec* out,
) noexcept nogil:
    cdef const vec* rows[TILE_ROWS]
    cdef const vec* packed = <const vec*>panel.values
    cdef Py_ssize_t r, first = 0, d = kernel.rows.n_features, stride = panel.width // lanes(out)
    while first < count:
        for r in range(TILE_ROWS):
            rows[r] = dense_row(kernel, &kernel.rows, ids[min(first + r, count - 1)], gathered + r * d, out)
        if vec is vd and kernel.kind == RBF:
            dense_tiles(rows, packed, d, DIFFERENCES, out + first * stride, stride)
        elif vec is vf and kernel.squared_step:
            dense_tiles(rows, packed, d, SHORT_PRODUCTS, out + first * stride, stride)
        else:
            dense_tiles(rows, packed, d, PRODUCTS, out + first * stride, stride)
        first += TILE_ROWS
    if vec is vf:
        for r in range(count * stride if kernel.squared_step else 0):
            out[r] = out[r] * splat(kernel.squared_step, out)


cdef inline Py_ssize_t sparse_tile(
    const Table* table, Py_ssize_t id, const Panel* panel, Py_ssize_t first, int n_vectors, vec* out
) noexcept nogil:
    """One sparse row against n_vectors vectors of pivots, from vector `first` on. Returns the next."""
    cdef vec sums[SPARSE_VECTORS]
    cdef const vec* pivots
    cdef Py_ssize_t k, v, stride = panel.width // lanes(out)
    for v in range(n_vectors):
        sums[v] = splat(0, out)
    for k in range(table.starts[id], table.starts[id + 1]):
        pivots = <const vec*>panel.values + first + panel.slot_of[table.indices[k]] * stride
        for v in range(n_vectors):
            sums[v] = fused_add(splat_from(<const vec*>table.values, k), pivots[v], sums[v])
    for v in range(n_vectors):
        out[first + v] = sums[v]
    return first + n_vectors


cdef inline void sparse_products(
    const Table* table, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, vec* out
) noexcept nogil:
    cdef Py_ssize_t r, v, stride = panel.width // lanes(out)
    for r in range(count):
        v = 0
        while v + SPARSE_VECTORS <= stride:
            v = sparse_tile(table, ids[r], panel, v, SPARSE_VECTORS, out + r * stride)
        if v + 4 <= stride:
            v = sparse_tile(table, ids[r], panel, v, 4, out + r * stride)
        if v + 2 <= stride:
            v = sparse_tile(table, ids[r], panel, v, 2, out + r * stride)
        if v < stride:
            sparse_tile(table, ids[r], panel, v, 1, out + r * stride)


cdef inline double sparse_distance(const Table* a, Py_ssize_t i, const Table* b, Py_ssize_t j) noexcept nogil:
    """|a_i - b_j|^2 by direct differences."""
    cdef Py_ssize_t p = a.starts[i], q = b.starts[j]
    cdef double difference, total = 0
    cdef bint in_a, in_b
    while p < a.starts[i + 1] or q < b.starts[j + 1]:
        in_a = q == b.starts[j + 1] or (p < a.starts[i + 1] and a.indices[p] <= b.indices[q])
        in_b = p == a.starts[i + 1] or (q < b.starts[j + 1] and b.indices[q] <= a.indices[p])
        difference = ((<const double*>a.values)[p] if in_a else 0) - (
            (<const double*>b.values)[q] if in_b else 0
        )
        total += difference * difference
        p, q = p + in_a, q + in_b
    return total


cdef inline void sparse_distances(
    const Kernel* kernel, const Panel* panel, Py_ssize_t id, vd* block_row
) noexcept nogil:
    """Turns one row of products into squared distances. Close rows far from the origin are redone."""
    cdef double own = kernel.rows.half_norms[id], norms
    cdef Py_ssize_t p
    for p in range(panel.width // D_LANES):
        block_row[p] = vd_splat(2) * vd_max(
            vd_splat(0), (vd_splat(own) + vd_load(&panel.half_norms[p * D_LANES])) - block_row[p]
        )
    if kernel.gamma * own < LARGE_NORM // 8:
        return
    for p in range(panel.count):
        norms = kernel.gamma * (own + panel.half_norms[p])
        if norms > LARGE_NORM and not kernel.gamma * get(block_row, p) > NEGLIGIBLE_EXPONENT + 1e-12 * norms:
            put(block_row, p, sparse_distance(&kernel.rows, id, &kernel.pivots, panel.ids[p]))


cdef inline void finish_rbf(
    const Kernel* kernel, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, vec* out
) noexcept nogil:
    cdef Py_ssize_t r, v, stride = panel.width // lanes(out)
    cdef vec own, minus_gamma = splat(-kernel.gamma, out)
    if vec is vf:
        for r in range(count):
            own = splat(kernel.rows.half_norms[ids[r]], out)
            for v in range(stride):
                out[v] = vf_exp2(out[v] - (own + vf_load(&panel.single_half_norms[v * F_LANES])))
            out += stride
    else:
        if kernel.rows.starts != NULL:
            for r in range(count):
                sparse_distances(kernel, panel, ids[r], out + r * stride)
        for v in range(count * stride):
            out[v] = vd_exp(minus_gamma * out[v])


cdef inline void finish_poly(const Kernel* kernel, Py_ssize_t n_vectors, vec* out) noexcept nogil:
    cdef vec base, power, gamma = splat(kernel.gamma, out), coef0 = splat(kernel.coef0, out)
    cdef Py_ssize_t v, bits, degree = kernel.degree
    for v in range(n_vectors):
        base, bits = fused_add(gamma, out[v], coef0), degree >> 1
        power = base if degree & 1 else splat(1, out)
        while bits:
            base = base * base
            if bits & 1:
                power = power * base
            bits >>= 1
        out[v] = power


cdef inline void finish_sigmoid(const Kernel* kernel, Py_ssize_t n_vectors, vec* out) noexcept nogil:
    cdef vf growth, x
    cdef Py_ssize_t v
    if vec is vf:
        for v in range(n_vectors):
            x = out[v] + splat(kernel.coef0, out)
            growth = vf_exp2(vf_min(vf_splat(100), vf_splat(2.88539008) * x))  # e^2x
            out[v] = (growth - vf_splat(1)) / (growth + vf_splat(1))
    else:
        for v in range(n_vectors * D_LANES):
            put(out, v, tanh(kernel.gamma * get(out, v) + kernel.coef0))


cdef inline void compute_block(
    const Kernel* kernel, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, double* gathered,
    vec* out,
) noexcept nogil:
    if kernel.rows.starts == NULL:
        dense_products(kernel, panel, ids, count, gathered, out)
    else:
        sparse_products(&kernel.rows, panel, ids, count, out)
    if kernel.kind == RBF:
        finish_rbf(kernel, panel, ids, count, out)
    elif kernel.kind == POLY:
        finish_poly(kernel, count * panel.width // lanes(out), out)
    elif kernel.kind == SIGMOID:
        finish_sigmoid(kernel, count * panel.width // lanes(out), out)


cdef inline void read_block(
    const Table* matrix, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t p, r, at
    for p in range(panel.count):
        for r in range(count):
            at = panel.ids[p] * matrix.n_features + ids[r]
            out[r * panel.width + p] = (
                (<const float*>matrix.values)[at] if matrix.single else (<const double*>matrix.values)[at]
            )


cdef inline int request_block(
    object callback, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, double* out
) except -1:
    cdef Py_ssize_t p, r
    cdef const double[:, ::1] block = callback(
        (<const char*>ids)[:count * sizeof(Py_ssize_t)],
        (<const char*>panel.ids)[:panel.count * sizeof(Py_ssize_t)],
    )
    for r in range(count):
        for p in range(panel.count):
            out[r * panel.width + p] = block[r, p]
    return 0


cdef inline int fill(
    const Kernel* kernel, const Panel* panel, const Py_ssize_t* ids, Py_ssize_t count, double* gathered,
    void* out,
) except -1 nogil:
    """out[r * panel.width + p] = K(row ids[r], pivot p), in the kernel's precision.

    `out` is aligned, with room for `count` rounded up to TILE_ROWS. `gathered` is the calling worker's.
    """
    if kernel.single:
        compute_block(kernel, panel, ids, count, gathered, <vf*>out)
    elif kernel.kind < PRECOMPUTED:
        compute_block(kernel, panel, ids, count, gathered, <vd*>out)
    else:
        memset(out, 0, count * panel.width * sizeof(double))
        if kernel.kind == PRECOMPUTED:
            read_block(&kernel.pivots, panel, ids, count, <double*>out)
        else:
            checkpoint()
            with gil:
                request_block(<object>kernel.callback, panel, ids, count, <double*>out)
    return 0
