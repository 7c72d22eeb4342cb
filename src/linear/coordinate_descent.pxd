# Coordinate descent for two kinds of linear machine. Each visits its coordinates in random order, stops
# when none violates the optimality conditions by more than `tol`, and returns its number of epochs, or one
# more than `max_epochs` if those ran out.

from libc.math cimport INFINITY, copysign, fabs
from libc.stdint cimport uint64_t

from fastml._native.pool cimport checkpoint
from linear.margin_problem cimport MarginProblem, shuffle
from linear.rows cimport Rows, prefetch_row, row_add, row_dot

cdef enum:
    CHECKPOINT_MASK = 255
    PREFETCH_AHEAD = 3


cdef inline double soft_threshold(double x, double threshold) noexcept nogil:
    return copysign(max(fabs(x) - threshold, 0), x)


cdef inline double visit_row(MarginProblem* problem, Py_ssize_t i) noexcept nogil:
    """Minimises over b_i. Returns its violation, which is negative by the slack if it rests at a bound."""
    cdef double beta = problem.beta[i], epsilon = problem.epsilon
    cdef double r = problem.targets[i] - row_dot(problem.rows, i, problem.w) - problem.softness[i] * beta
    cdef double rise = r + (epsilon if beta < 0 else -epsilon) if beta < problem.upper[i] else -INFINITY
    cdef double sink = (epsilon if beta > 0 else -epsilon) - r if beta > problem.lower[i] else -INFINITY
    cdef double curvature = max(problem.squared_norms[i] + problem.softness[i], 1e-300), best
    if max(rise, sink) > 0:
        best = soft_threshold(r + curvature * beta, epsilon) / curvature
        problem.beta[i] = min(max(best, problem.lower[i]), problem.upper[i])
        row_add(problem.rows, i, problem.beta[i] - beta, problem.w)
    return max(rise, sink)


cdef inline Py_ssize_t descend_dual(
    MarginProblem* problem, double tol, Py_ssize_t max_epochs, Py_ssize_t* order, uint64_t seed
) except -1 nogil:
    """The dual of margin_problem.pxd. Rows that rest at a bound with room to spare sit out for a while."""
    cdef Py_ssize_t a, epoch, n_kept, n = problem.rows.n, n_active = n
    cdef double violation, worst, slack = INFINITY, recheck = 0
    for a in range(n):
        order[a] = a
    for epoch in range(max_epochs):
        shuffle(order, n_active, &seed)
        worst, n_kept = 0, 0
        for a in range(n_active):
            prefetch_row(problem.rows, order[min(a + PREFETCH_AHEAD, n - 1)])
            violation = visit_row(problem, order[a])
            worst = max(violation, worst)
            order[a], order[n_kept] = order[n_kept], order[a]
            n_kept += not violation < -slack
            if a & CHECKPOINT_MASK == 0:
                checkpoint()
        if n_active == n:
            if worst <= tol:
                return epoch + 1
            recheck = max(tol / 2, worst / 100)
        n_active, slack = n if worst <= recheck else n_kept, worst / 4
    return max_epochs + 1


# ---- Crammer and Singer: minimise sum_c |w_c|^2 / 2 - sum_i b[i, y_i], where w_c = X'b[:, c], each row of b
# adds up to 0, b[i, y_i] <= its bound, and the row's other entries are at most 0.

cdef struct JointProblem:
    const Rows* rows
    const Py_ssize_t* labels
    const double* bounds
    const double* squared_norms
    Py_ssize_t n_classes
    double* beta  # [row, class]
    double* w  # [class, feature]
    double* scratch  # per class


cdef inline double visit_joint_row(JointProblem* problem, Py_ssize_t i) noexcept nogil:
    """Minimises over one row of b, which is a projection onto a simplex. Returns the row's violation."""
    cdef Py_ssize_t c, k = problem.n_classes, stride = problem.rows.d + 1, n_inside = k + 1, count
    cdef double* beta = problem.beta + i * k
    cdef double* room = problem.scratch  # between each entry's bound and its unconstrained optimum
    cdef double slope, top, total, best, highest = -INFINITY, lowest = INFINITY, level = -INFINITY
    for c in range(k):
        slope = row_dot(problem.rows, i, problem.w + c * stride) - (c == problem.labels[i])
        top = problem.bounds[i] if c == problem.labels[i] else 0
        highest, lowest = max(highest, slope), min(lowest, slope) if beta[c] < top else lowest
        room[c] = top - beta[c] + slope / problem.squared_norms[i]
    if not highest > lowest:
        return 0
    while True:  # Michelot's method
        total, count = -problem.bounds[i], 0
        for c in range(k):
            total += room[c] if room[c] > level else 0
            count += room[c] > level
        if count >= n_inside or count == 0:
            break
        level, n_inside = total / count, count
    for c in range(k):
        best = (problem.bounds[i] if c == problem.labels[i] else 0) - max(room[c] - level, 0)
        if best != beta[c]:
            row_add(problem.rows, i, best - beta[c], problem.w + c * stride)
            beta[c] = best
    return highest - lowest


cdef inline Py_ssize_t descend_joint(
    JointProblem* problem, double tol, Py_ssize_t max_epochs, Py_ssize_t* order, uint64_t seed
) except -1 nogil:
    """An epoch is a pass over all rows, then passes over those that moved, for about as long again."""
    cdef Py_ssize_t a, epoch, budget, n_active, n_kept, n = 0
    cdef double violation, worst
    for a in range(problem.rows.n):
        order[n] = a
        n += problem.bounds[a] > 0 and problem.squared_norms[a] > 0
    for epoch in range(max_epochs):
        n_active, budget = n, 4 * n + 1000
        while budget > 0:
            shuffle(order, n_active, &seed)
            worst, n_kept = 0, 0
            for a in range(n_active):
                violation = visit_joint_row(problem, order[a])
                worst = max(violation, worst)
                order[a], order[n_kept] = order[n_kept], order[a]
                n_kept += violation > 0
                if a & CHECKPOINT_MASK == 0:
                    checkpoint()
            if worst <= tol and n_active == n:
                return epoch + 1
            budget, n_active = 0 if worst <= tol else budget - n_active, n_kept
    return max_epochs + 1
