# Scores rows under the linear model of chain_svm.pyx, and finds the best path through those scores.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from chain.recursion cimport Moves, Walk, best_state, trace, walk_best
from distance.tile cimport inlined_void
from fastml._native.pool cimport checkpoint
from simd.lanes cimport get, put
from simd.vector cimport D_LANES, vd, vd_fma, vd_load, vd_splat, vd_sum

cdef enum:
    DOT_ROWS = 3
    DOT_LABELS = 4
    CHECK_ROWS = 3 << 10  # between looks for Ctrl-C
    CHECK_VECTORS = 1 << 23  # of moves, likewise


ctypedef fused label:
    int32_t
    Py_ssize_t


cdef struct Model:
    Py_ssize_t n_labels, n_features, span  # span: vectors in a row of coef, an even number
    bint is_chain
    vd* coef
    vd* intercept
    Moves moves  # its `logs` are the transition scores


cdef struct Examples:
    const double* X
    const Py_ssize_t* edges  # example i is rows edges[i] to edges[i + 1]
    const Py_ssize_t* labels  # NULL for plain decoding


cdef inline inlined_void dot_tile(const Model* model, const double* x, int n_rows, vd* scores) noexcept nogil:
    """Lanes run along the features, so that a step can add a row of X to a row of coef."""
    cdef vd sums[DOT_ROWS * DOT_LABELS]
    cdef const vd* coef
    cdef Py_ssize_t group, r, c, j, k, d = model.n_features, whole = d // D_LANES
    cdef double total
    for group in range((model.n_labels + DOT_LABELS - 1) // DOT_LABELS):
        coef = model.coef + group * DOT_LABELS * model.span
        for c in range(n_rows * DOT_LABELS):
            sums[c] = vd_splat(0)
        for j in range(whole):
            for c in range(DOT_LABELS):
                for r in range(n_rows):
                    k = r * DOT_LABELS + c
                    sums[k] = vd_fma(vd_load(x + r * d + j * D_LANES), coef[c * model.span + j], sums[k])
        for c in range(DOT_LABELS):
            k = group * DOT_LABELS + c
            for r in range(n_rows if k < model.n_labels else 0):
                put(scores + r * model.moves.width, k, vd_sum(sums[r * DOT_LABELS + c]) + get(model.intercept, k))
    for j in range(whole * D_LANES, d):
        for r in range(n_rows):
            for k in range(model.n_labels):
                total = get(scores + r * model.moves.width, k) + x[r * d + j] * get(model.coef + k * model.span, j)
                put(scores + r * model.moves.width, k, total)


cdef inline int score_rows(
    const Model* model, const Examples* data, Py_ssize_t start, Py_ssize_t n_rows, vd* scores
) except -1 nogil:
    """With labels, 1 is taken from the right one's score: the loss, less a constant."""
    cdef Py_ssize_t t, group, width = model.moves.width
    cdef const double* x
    for t in range(n_rows):
        scores[(t + 1) * width - 1] = vd_splat(-INFINITY)
    for group in range((n_rows + DOT_ROWS - 1) // DOT_ROWS):
        t = group * DOT_ROWS
        x = data.X + (start + t) * model.n_features
        if n_rows - t >= DOT_ROWS:
            dot_tile(model, x, DOT_ROWS, scores + t * width)
        elif n_rows - t == 2:
            dot_tile(model, x, 2, scores + t * width)
        else:
            dot_tile(model, x, 1, scores + t * width)
        if t and t % CHECK_ROWS == 0:
            checkpoint()
    for t in range(n_rows if data.labels else 0):
        put(scores + t * width, data.labels[start + t], get(scores + t * width, data.labels[start + t]) - 1)
    return 0


cdef inline int walk_in_stages(Walk walk, Py_ssize_t n_rows) except -1 nogil:
    """walk_best, looking for Ctrl-C on the way."""
    cdef Py_ssize_t n, width = walk.moves.width
    cdef Py_ssize_t stage = 1 + CHECK_VECTORS // (width * walk.moves.n_states)
    while n_rows:
        n = min(stage, n_rows)
        walk_best(&walk, n)
        walk.logs, walk.arriving = walk.logs + n * width, walk.arriving + n * width
        walk.leaving, n_rows = walk.leaving + n * width, n_rows - n
        walk.entry = walk.leaving - width
        checkpoint()
    return 0


cdef inline int best_path(
    const Model* model, const vd* scores, Py_ssize_t n_rows, vd* lattices, Py_ssize_t* path
) except -1 nogil:
    """`lattices` has room for 2 n_rows rows."""
    cdef Py_ssize_t width = model.moves.width
    cdef Walk walk = Walk(&model.moves, NULL, scores, NULL, lattices, lattices + n_rows * width, width, width, width, 0)
    if n_rows == 1:
        path[0] = best_state(scores, model.n_labels)
        return 0
    if n_rows * width * model.n_labels > CHECK_VECTORS:
        walk_in_stages(walk, n_rows)
    else:
        walk_best(&walk, n_rows)
    trace(&walk, n_rows, best_state(walk.leaving + (n_rows - 1) * width, model.n_labels), path)
    return 0


cdef inline double path_score(
    const Model* model, const vd* scores, Py_ssize_t n_rows, const label* path
) noexcept nogil:
    cdef Py_ssize_t t, width = model.moves.width
    cdef double total = get(scores, path[0])
    for t in range(1, n_rows):
        total += get(scores + t * width, path[t]) + get(model.moves.logs + path[t - 1] * width, path[t])
    return total
