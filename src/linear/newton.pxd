# Newton's method on the primal of margin_problem.pxd, with an exact line search.
#
# With the residual r = t - Xw, a row's coefficient is b = clip(soft_threshold(r, epsilon) / softness). The
# gradient is w - X'b, and the Hessian I + sum(x x' / softness) over the rows whose b is free. The Hessian
# is kept up to date and factorised if it is small, and otherwise applied within conjugate gradients.
# The method stops when a step promises less than tol^2 of the objective.
#
# The losses that are not squared borrow some softness, around an anchor: b = clip(anchor + ...). Moving the
# anchor to each solution is the proximal point method. It stops when softness |b - anchor|, which is the
# violation of the true problem's optimality conditions, is at most tol.

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint, parallel_for
from linear.margin_problem cimport MarginProblem
from linear.normal_matrix cimport Symmetric, add_rows, factorise, solve_factored
from linear.rows cimport Rows, dense_add, dense_dot, row_add, row_dot, row_start, stored_value
from simd.vector cimport (
    D_LANES, vd, vd_abs, vd_load, vd_lt, vd_max, vd_min, vd_select, vd_splat, vd_store, vd_sum,
)

cdef enum:
    TASK_VALUES = 1 << 15
    SEARCH_STEPS = 60
    GRADIENT_STEPS = 500  # of conjugate gradients, per direction
    STIFFENING = 4  # of the borrowed softness, per anchor
    ROW_ARRAYS = 7
    FEATURE_ARRAYS = 6

cdef struct Newton:
    MarginProblem* problem
    bint direct  # whether to factorise
    Symmetric hessian, factor
    int n_threads
    Py_ssize_t n_steps
    # per row
    double* stiffness  # 1 / softness
    double* anchor
    double* residual
    double* shift  # X @ direction
    double* curvature  # the stiffness where b is free, else 0
    double* summed  # the curvatures that the Hessian holds
    double* changes
    # per feature
    double* descent  # minus the gradient
    double* direction
    double* work  # four arrays

cdef struct Product:
    const Rows* rows
    const double* vectors
    Py_ssize_t n_vectors, task_rows
    const double* wanted  # per row, or NULL for all
    double* out


cdef inline int product_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef const Product* job = <Product*>context
    cdef Py_ssize_t i, c
    for i in range(task * job.task_rows, min((task + 1) * job.task_rows, job.rows.n)):
        if job.wanted == NULL or job.wanted[i] != 0:
            for c in range(job.n_vectors):
                job.out[i * job.n_vectors + c] = row_dot(job.rows, i, job.vectors + c * (job.rows.d + 1))
    return 0


cdef inline int multiply(
    const Rows* rows, const double* vectors, Py_ssize_t n_vectors, const double* wanted, double* out,
    int n_threads,
) except -1 nogil:
    """out[i, c] = x_i . vectors[c]"""
    cdef Py_ssize_t task_rows = 1 + TASK_VALUES // (n_vectors * (8 + row_start(rows, rows.n) // rows.n))
    cdef Product job = Product(rows, vectors, n_vectors, task_rows, wanted, out)
    return parallel_for(product_task, &job, (rows.n + task_rows - 1) // task_rows, n_threads)


cdef inline int add_transposed(const Rows* rows, const double* amounts, double* out) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(rows.n):
        if amounts[i] != 0:
            row_add(rows, i, amounts[i], out)
        if i & 1023 == 0:
            checkpoint()
    return 0


cdef inline vd coefficients(const Newton* state, Py_ssize_t i, vd residual, vd* curvature) noexcept nogil:
    """b, for the vector of rows from i on."""
    cdef vd stiffness = vd_load(state.stiffness + i), tube = stiffness * vd_splat(state.problem.epsilon)
    cdef vd lower = vd_load(state.problem.lower + i), upper = vd_load(state.problem.upper + i)
    cdef vd pull = vd_load(state.anchor + i) + stiffness * residual
    cdef vd beta = pull - vd_min(vd_max(pull, -tube), tube)
    curvature[0] = vd_select(
        vd_lt(lower, beta) & vd_lt(beta, upper) & ~vd_lt(vd_abs(pull), tube), stiffness, vd_splat(0)
    )
    return vd_min(vd_max(beta, lower), upper)


cdef inline double linearise(Newton* state) except -1 nogil:
    """Sets b, the curvatures and the gradient from the residuals. Returns the scale of the objective."""
    cdef MarginProblem* problem = state.problem
    cdef vd beta, r, curvature = vd_splat(0), loss = vd_splat(0)
    cdef Py_ssize_t j, i = 0, size = problem.rows.d + 1
    while i < problem.rows.n:
        r = vd_load(state.residual + i)
        beta = coefficients(state, i, r, &curvature)
        vd_store(problem.beta + i, beta)
        vd_store(state.curvature + i, curvature)
        loss += vd_abs(beta * (vd_abs(r) - vd_splat(problem.epsilon)))
        i += D_LANES
    for j in range(size):
        state.descent[j] = -problem.w[j]
    add_transposed(problem.rows, problem.beta, state.descent)
    return (dense_dot(problem.w, problem.w, size) + vd_sum(loss)) / 2


cdef inline int direct_direction(Newton* state) except -1 nogil:
    cdef const Rows* rows = state.problem.rows
    cdef Py_ssize_t i, n_changed = 0, n_free = 0
    for i in range(rows.n):
        state.changes[i], state.summed[i] = state.curvature[i] - state.summed[i], state.curvature[i]
        n_changed += state.changes[i] != 0
        n_free += state.curvature[i] != 0
    if n_changed >= n_free:
        memset(state.hessian.values, 0, state.hessian.stride * state.hessian.stride * sizeof(double))
    if n_changed or not n_free:
        add_rows(&state.hessian, rows, state.curvature if n_changed >= n_free else state.changes)
        factorise(&state.hessian, NULL, &state.factor)
    memcpy(state.direction, state.descent, (rows.d + 1) * sizeof(double))
    solve_factored(&state.factor, state.direction)
    return 0


cdef inline void hessian_diagonal(const Newton* state, double* diagonal) noexcept nogil:
    cdef const Rows* rows = state.problem.rows
    cdef Py_ssize_t i, k, first
    for k in range(rows.d + 1):
        diagonal[k] = 1
    for i in range(rows.n):
        if state.curvature[i] != 0:
            first = row_start(rows, i)
            for k in range(first, row_start(rows, i + 1)):
                diagonal[k - first if rows.starts == NULL else rows.indices[k]] += (
                    state.curvature[i] * stored_value(rows, k) * stored_value(rows, k)
                )
            diagonal[rows.d] += state.curvature[i] * rows.bias * rows.bias


cdef inline int iterative_direction(Newton* state) except -1 nogil:
    """Conjugate gradients, preconditioned by the diagonal, until their steps add little."""
    cdef const Rows* rows = state.problem.rows
    cdef Py_ssize_t i, j, step, size = rows.d + 1
    cdef double* diagonal = state.work
    cdef double* remainder = diagonal + size
    cdef double* search = remainder + size
    cdef double* product = search + size
    cdef double length, norm, last_norm = INFINITY, gain = 0
    hessian_diagonal(state, diagonal)
    for j in range(size):
        remainder[j], state.direction[j], search[j] = state.descent[j], 0, 0
    for step in range(GRADIENT_STEPS):
        for j in range(size):
            product[j] = remainder[j] / diagonal[j]
        norm = dense_dot(remainder, product, size)
        if not norm > 0:
            break
        for j in range(size):
            product[j] = search[j] = product[j] + norm / last_norm * search[j]
        multiply(rows, search, 1, state.curvature, state.changes, state.n_threads)
        for i in range(rows.n):
            state.changes[i] *= state.curvature[i]
        add_transposed(rows, state.changes, product)
        length, last_norm = norm / dense_dot(search, product, size), norm
        dense_add(search, length, state.direction, size)
        dense_add(product, -length, remainder, size)
        gain += length * norm
        if 50 * (step + 1) * length * norm < gain:
            break
    return 0


cdef inline double search_line(const Newton* state, double decrement) noexcept nogil:
    """The step at which the slope, a rising broken line, crosses 0: Newton's method within a bracket."""
    cdef Py_ssize_t i, size = state.problem.rows.d + 1
    cdef double along = dense_dot(state.problem.w, state.direction, size)
    cdef double squared = dense_dot(state.direction, state.direction, size)
    cdef double slope, length = 1, low = 0, high = INFINITY
    cdef vd z, pull, bend, curvature = vd_splat(0)
    for _ in range(SEARCH_STEPS):
        i, pull, bend = 0, vd_splat(0), vd_splat(0)
        while i < state.problem.rows.n:
            z = vd_load(state.shift + i)
            pull += z * coefficients(state, i, vd_load(state.residual + i) - vd_splat(length) * z, &curvature)
            bend += z * z * curvature
            i += D_LANES
        slope = along + length * squared - vd_sum(pull)
        if fabs(slope) <= decrement / 1000:
            return length
        low, high = (length, high) if slope < 0 else (low, length)
        length -= slope / (squared + vd_sum(bend))
        if not low < length < high:
            length = (low + high) / 2
    return low


cdef inline int minimise(Newton* state, double tol, Py_ssize_t max_steps) except -1 nogil:
    """Returns whether it converged."""
    cdef MarginProblem* problem = state.problem
    cdef Py_ssize_t size = problem.rows.d + 1
    cdef double decrement, length, objective = linearise(state)
    while state.n_steps < max_steps:
        state.n_steps += 1
        if state.direct:
            direct_direction(state)
        else:
            iterative_direction(state)
        decrement = dense_dot(state.descent, state.direction, size)
        if not decrement > 1e-28 * objective:
            return decrement == decrement
        multiply(problem.rows, state.direction, 1, NULL, state.shift, state.n_threads)
        length = search_line(state, decrement)
        dense_add(state.direction, length, problem.w, size)
        dense_add(state.shift, -length, state.residual, problem.rows.n)
        objective = linearise(state)
        if decrement <= max(tol * tol, 1e-18) * objective:
            return True
    return False


cdef inline int minimise_proximally(
    Newton* state, double tol, double spread, Py_ssize_t max_steps
) except -1 nogil:
    """`spread` is the scale of the targets, and `tol` is relative to it. Returns whether it converged."""
    cdef MarginProblem* problem = state.problem
    cdef Py_ssize_t i
    cdef double violation, width = spread / STIFFENING  # of residuals over which b crosses its range
    while True:
        for i in range(problem.rows.n):
            state.anchor[i] = problem.beta[i]
            state.stiffness[i] = max(problem.upper[i], -problem.lower[i]) / width
        if not minimise(state, min(tol, 1e-4), max_steps):
            return False
        violation = 0
        for i in range(problem.rows.n):
            if state.stiffness[i] > 0:
                violation = max(violation, fabs(problem.beta[i] - state.anchor[i]) / state.stiffness[i])
        if violation <= max(tol, 1e-13) * spread:
            return True
        width = max(width / STIFFENING, 1e-6 * spread)


cdef inline void lay_out(
    Newton* state, double* per_row, Py_ssize_t n_padded, double* per_feature
) noexcept nogil:
    """Shares out zeroed space for ROW_ARRAYS and FEATURE_ARRAYS arrays."""
    cdef Py_ssize_t size = state.problem.rows.d + 1
    state.stiffness, state.anchor, state.residual = per_row, per_row + n_padded, per_row + 2 * n_padded
    state.shift, state.curvature = per_row + 3 * n_padded, per_row + 4 * n_padded
    state.summed, state.changes = per_row + 5 * n_padded, per_row + 6 * n_padded
    state.descent, state.direction, state.work = per_feature, per_feature + size, per_feature + 2 * size
