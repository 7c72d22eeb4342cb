# From a forward and a backward walk over the same rows to posteriors and expected moves:
#
#     P(state i at t) = alpha[t, i] beta[t, i] / Z[t]
#     P(i at t, k at t + 1) = alpha[t, i] M[i, k] ahead[t + 1, k] / Z[t]
#
# `ahead` is what leaves a row backwards. beta[t] = M ahead[t + 1] on one scale, so one Z[t] serves both.

from chain.recursion cimport Moves, level
from distance.tile cimport inlined_void
from simd.elementary cimport vd_exp
from simd.lanes cimport get
from simd.vector cimport vd, vd_fma, vd_lt, vd_select, vd_splat, vd_sum

from libc.stdint cimport int32_t

cdef extern from *:
    const double FAINT "0x1p-500"  # a smaller posterior is 0, which keeps its products clear of subnormals

cdef enum:
    OUTER_ROWS = 4  # of the result, by two vectors, are summed together
    OUTER_STEPS = 128  # that stay in cache while every tile of the result passes over them


cdef struct Lattice:
    Py_ssize_t n_rows
    Py_ssize_t n_moves  # out of those rows: as many if the sequence goes on, and one fewer if not
    vd* alpha  # overwritten
    const vd* beta
    const vd* ahead
    vd* posteriors


cdef inline inlined_void outer_tile(
    const double* left, Py_ssize_t stride, int n_left, const vd* right, Py_ssize_t width, int n_vectors,
    Py_ssize_t n_steps, vd* out,
) noexcept nogil:
    cdef vd sums[OUTER_ROWS * 2]
    cdef Py_ssize_t t, i, v
    for i in range(n_left):
        for v in range(n_vectors):
            sums[i * n_vectors + v] = out[i * width + v]
    for t in range(n_steps):
        for i in range(n_left):
            for v in range(n_vectors):
                sums[i * n_vectors + v] = vd_fma(
                    vd_splat(left[t * stride + i]), right[t * width + v], sums[i * n_vectors + v]
                )
    for i in range(n_left):
        for v in range(n_vectors):
            out[i * width + v] = sums[i * n_vectors + v]


cdef inline inlined_void outer_strip(
    const double* left, Py_ssize_t stride, int n_left, const vd* right, Py_ssize_t width, Py_ssize_t n_steps, vd* out
) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(0, width - 1, 2):
        outer_tile(left, stride, n_left, right + v, width, 2, n_steps, out + v)
    if width % 2:
        outer_tile(left, stride, n_left, right + width - 1, width, 1, n_steps, out + width - 1)


cdef inline void add_outer_products(
    const double* left, Py_ssize_t stride, Py_ssize_t n_left, const vd* right, Py_ssize_t width, Py_ssize_t n_steps,
    vd* out,
) noexcept nogil:
    """out[i, :] += the sum over t of left[t * stride + i] right[t, :], for each i below n_left."""
    cdef Py_ssize_t i, n
    while n_steps > 0:
        i, n = 0, min(n_steps, <Py_ssize_t>OUTER_STEPS)
        while i + OUTER_ROWS <= n_left:
            outer_strip(left + i, stride, OUTER_ROWS, right, width, n, out + i * width)
            i += OUTER_ROWS
        if i + 2 <= n_left:
            outer_strip(left + i, stride, 2, right, width, n, out + i * width)
            i += 2
        if i < n_left:
            outer_strip(left + i, stride, 1, right, width, n, out + i * width)
        left, right, n_steps = left + n * stride, right + n * width, n_steps - n


cdef inline void smooth_scaled(const Lattice* lattice, const Moves* moves, vd* pairs) noexcept nogil:
    """Adds to `pairs`, unless it is NULL, the expected moves before they are multiplied by M."""
    cdef Py_ssize_t t, v, width = moves.width
    cdef vd* alpha = lattice.alpha
    cdef const vd* beta = lattice.beta
    cdef vd* posteriors = lattice.posteriors
    cdef vd total, share
    for t in range(lattice.n_rows):
        total = vd_splat(0)
        for v in range(t * width, (t + 1) * width):
            total = vd_fma(alpha[v], beta[v], total)
        total = vd_splat(vd_sum(total))
        share = vd_splat(1) / total
        for v in range(t * width, (t + 1) * width):
            alpha[v] = vd_select(vd_lt(alpha[v] * beta[v], total * vd_splat(FAINT)), vd_splat(0), alpha[v]) * share
            posteriors[v] = alpha[v] * beta[v]
    if pairs:
        add_outer_products(
            <const double*>alpha, width * sizeof(vd) // sizeof(double), moves.n_states, lattice.ahead + width, width,
            lattice.n_moves, pairs,
        )


cdef inline void smooth_in_logs(const Lattice* lattice, const Moves* moves, vd* counts) noexcept nogil:
    """Adds the expected moves to `counts`, unless it is NULL."""
    cdef Py_ssize_t t, v, s, i, width = moves.width
    cdef const int32_t* sources
    cdef vd* posterior
    cdef vd total, onward
    for t in range(lattice.n_rows):
        posterior, total = lattice.posteriors + t * width, vd_splat(0)
        for v in range(width):
            posterior[v] = lattice.alpha[t * width + v] + lattice.beta[t * width + v]
        level(posterior, width)
        for v in range(width):
            posterior[v] = vd_exp(posterior[v])
            posterior[v] = vd_select(vd_lt(posterior[v], vd_splat(FAINT)), vd_splat(0), posterior[v])
            total += posterior[v]
        total = vd_splat(1 / vd_sum(total))
        for v in range(width):
            posterior[v] *= total
        for v in range(width if counts and t < lattice.n_moves else 0):
            sources = moves.sources + v * (moves.n_states + 1)
            for s in range(1, sources[0] + 1):
                i = sources[s]
                if get(posterior, i) > 0:  # then P(k at t + 1 | i at t) = M[i, k] ahead[t + 1, k] / beta[t, i]
                    onward = moves.logs[i * width + v] + lattice.ahead[(t + 1) * width + v]
                    onward = vd_exp(onward - vd_splat(get(lattice.beta + t * width, i)))
                    counts[i * width + v] = vd_fma(vd_splat(get(posterior, i)), onward, counts[i * width + v])
