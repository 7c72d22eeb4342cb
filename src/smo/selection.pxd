# Chooses each round's working set: the free members of the last one, and the worst violators.

from libc.math cimport INFINITY

from simd.vector cimport D_LANES, vd_load, vd_lt, vd_splat, vl_bits
from smo.problem cimport Problem, Solver, is_free, take, take_doubles, take_indices

cdef struct Selection:
    Py_ssize_t n
    Py_ssize_t* members  # ascending
    Py_ssize_t* ages  # rounds that each member has stayed
    unsigned char* marks  # per variable: 0, or 1 + age while a set is being chosen


cdef inline double kth_largest(double* values, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    """Quickselect, with k from 0. It overwrites `values` and needs room for n more after them."""
    cdef double* smaller = values + n
    cdef double pivot, value
    cdef Py_ssize_t i, n_larger, n_smaller
    while True:
        pivot, n_larger, n_smaller = values[n // 2], 0, 0
        for i in range(n):
            value = values[i]
            values[n_larger] = smaller[n_smaller] = value
            n_larger += value > pivot
            n_smaller += value < pivot
        if k < n_larger:
            n = n_larger
        elif k < n - n_smaller:
            return pivot
        else:
            values, smaller, k, n = smaller, values, k - (n - n_smaller), n_smaller


cdef inline double keep_largest(
    const double* rates, Py_ssize_t* found, Py_ssize_t n, Py_ssize_t k, double* scratch
) noexcept nogil:
    """Moves the k best of `found` to its front, earlier ones winning ties. Returns the least rate kept."""
    cdef Py_ssize_t a, n_kept = 0, n_ties = k
    cdef bint tie
    for a in range(n):
        scratch[a] = rates[found[a]]
    cdef double least = kth_largest(scratch, n, k - 1)
    for a in range(n):
        n_ties -= rates[found[a]] > least
    for a in range(n):
        tie = (rates[found[a]] == least) & (n_ties > 0)
        found[n_kept] = found[a]
        n_ties -= tie
        n_kept += tie | (rates[found[a]] > least)
    return least


cdef inline Py_ssize_t find_largest(
    Solver* solver, const double* rates, Py_ssize_t start, Py_ssize_t stop, double least, Py_ssize_t k,
    Py_ssize_t* found,
) except -1 nogil:
    """Lists up to k variables whose rates are the largest, and above `least`. `found` holds 4k + 64."""
    cdef char* mark = solver.stack
    cdef double* scratch = take_doubles(solver, 8 * k + 128)
    cdef Py_ssize_t i, n = 0
    while start < stop:
        if start + D_LANES > stop or vl_bits(vd_lt(vd_splat(least), vd_load(rates + start))):
            for i in range(start, min(start + D_LANES, stop)):
                found[n] = i
                n += rates[i] > least
            if n > 4 * k:
                least, n = keep_largest(rates, found, n, k, scratch), k
        start += D_LANES
    if n > k:
        keep_largest(rates, found, n, k, scratch)
    solver.stack = mark
    return min(n, k)


cdef inline Py_ssize_t retain(Problem* problem, Selection* chosen, Py_ssize_t room) noexcept nogil:
    """Marks up to `room` free members, youngest first, and hides them from the search. Returns how many."""
    cdef Py_ssize_t a, i, age, n = 0
    for age in range(4):
        for a in range(chosen.n):
            i = chosen.members[a]
            if (chosen.ages[a] == age) & is_free(problem, i) & (n < room):
                chosen.marks[i] = 1 + min(age + 1, 3)
                problem.rise[i] = problem.sink[i] = -INFINITY
                n += 1
    return n


cdef inline int choose(
    Solver* solver, Problem* problem, Selection* chosen, Py_ssize_t size, Py_ssize_t most_new
) except -1 nogil:
    """Replaces `chosen` by at most `size` variables of a measured problem. The rates are spoilt."""
    cdef Py_ssize_t a, g, i, side, n_found
    cdef Py_ssize_t n_new = min(most_new, size - retain(problem, chosen, size - min(most_new, size // 2)))
    cdef Py_ssize_t k = n_new // (2 * solver.n_groups)
    cdef char* mark = solver.stack
    cdef Py_ssize_t* found = take_indices(solver, 4 * k + 64)
    for g in range(solver.n_groups):
        for side in range(2):
            n_found = find_largest(
                solver, problem.sink if side else problem.rise, problem.bounds[g], problem.bounds[g + 1],
                -problem.top_rise[g] if side else -problem.top_sink[g], k, found,
            )
            for a in range(n_found):
                chosen.marks[found[a]] = 1
    chosen.n = 0
    for i in range(problem.n):
        chosen.members[chosen.n], chosen.ages[chosen.n] = i, chosen.marks[i] - 1
        chosen.n += chosen.marks[i] != 0
    for a in range(chosen.n):
        chosen.marks[chosen.members[a]] = 0
    solver.stack = mark
    return 0


cdef inline int start_selection(
    Solver* solver, const Problem* problem, Py_ssize_t largest_size, Selection* chosen
) except -1 nogil:
    cdef Py_ssize_t i, room = min(problem.n, largest_size) + 1
    chosen.n, chosen.members, chosen.ages = 0, take_indices(solver, room), take_indices(solver, room)
    chosen.marks = <unsigned char*>take(solver, problem.n)
    for i in range(problem.n):
        chosen.marks[i] = 0
    return 0
