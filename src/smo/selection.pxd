# Chooses each round's working set: the free members of the last one, and the worst violators.

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport uint64_t
from libc.string cimport memset

from simd.vector cimport D_LANES, lowest_bit, vd, vd_load, vd_lt, vd_max, vd_splat, vl_bits
from smo.problem cimport Problem, Solver, is_free, lanes_before, take, take_doubles, take_indices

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


cdef inline double guess_threshold(
    const double* rates, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t k, double* scratch
) noexcept nogil:
    """A rate that k variables exceed, and few more: the median of the maxima of 2k interleaved runs."""
    cdef Py_ssize_t v, n_vectors = (k + D_LANES - 1) // D_LANES
    cdef vd* tops = <vd*>scratch
    for v in range(2 * n_vectors):
        tops[v] = vd_splat(-INFINITY)
    while start + 2 * n_vectors * D_LANES <= stop:
        for v in range(2 * n_vectors):
            tops[v] = vd_max(vd_load(rates + start + v * D_LANES), tops[v])
        start += 2 * n_vectors * D_LANES
    return nextafter(kth_largest(scratch, 2 * n_vectors * D_LANES, k - 1), -INFINITY)


cdef inline Py_ssize_t find_largest(
    Solver* solver, const double* rates, Py_ssize_t start, Py_ssize_t stop, double least, Py_ssize_t k,
    Py_ssize_t* found,
) except -1 nogil:
    """Lists up to k variables whose rates are the largest, and above `least`. `found` holds 4k + 64."""
    cdef char* mark = solver.stack
    cdef double* scratch = take_doubles(solver, 8 * k + 128)
    cdef Py_ssize_t i = start, n = 0
    cdef double threshold = max(least, guess_threshold(rates, start, stop, k, scratch))
    cdef unsigned bits
    while i < stop:
        bits = vl_bits(vd_lt(vd_splat(threshold), vd_load(rates + i))) & lanes_before(stop, i)
        while bits:
            found[n], n, bits = i + lowest_bit(bits), n + 1, bits & (bits - 1)
        if n > 4 * k:
            threshold, n = keep_largest(rates, found, n, k, scratch), k
        i += D_LANES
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
    cdef Py_ssize_t a, g, i, side, n_found, word, byte
    cdef uint64_t bits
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
    for word in range((problem.n + 7) // 8):
        bits = (<const uint64_t*>chosen.marks)[word]
        while bits:
            byte = lowest_bit(bits) // 8
            i, bits = 8 * word + byte, bits & ~(<uint64_t>255 << 8 * byte)
            chosen.members[chosen.n], chosen.ages[chosen.n], chosen.marks[i] = i, chosen.marks[i] - 1, 0
            chosen.n += 1
    solver.stack = mark
    return 0


cdef inline int start_selection(
    Solver* solver, const Problem* problem, Py_ssize_t largest_size, Selection* chosen
) except -1 nogil:
    cdef Py_ssize_t room = min(problem.n, largest_size) + 1
    chosen.n, chosen.members, chosen.ages = 0, take_indices(solver, room), take_indices(solver, room)
    chosen.marks = <unsigned char*>take(solver, problem.n)
    memset(chosen.marks, 0, (problem.n + 7) // 8 * 8)
    return 0
