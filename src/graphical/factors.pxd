# The factor algebra: discrete tables, and the operations between a table and one over some of its variables.
#
# A model is a product of factors. Factor f is a C-ordered table whose axes are the variables
# scope[scope_start[f] : scope_start[f + 1]]. It holds potentials, or energies e that stand for exp(-weight e).
# A conditional distribution is a factor whose first variable is the one that it predicts.

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int8_t, int32_t, int64_t

from fastml._native.pool cimport checkpoint
from runtime.arrays cimport address

cdef enum:
    MAX_AXES = 64
    RUN = 256  # entries whose offsets are tabulated, so that short axes cost no loop overhead
    LONG_LOOP = 1 << 16  # entries between two looks for Ctrl-C

ctypedef fused code_t:  # a state's number in a column of data
    int8_t
    int32_t

cdef struct Factors:
    Py_ssize_t n_variables, n_factors
    const int32_t* sizes
    const int64_t* scope_start
    const int32_t* scope
    const int64_t* table_start  # factors may share a table
    double* tables
    const double* weights  # NULL for all 1
    bint energies

cdef struct Alignment:  # how far a step along each axis of a large table moves in a small one
    int n_axes
    Py_ssize_t sizes[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]

cdef enum Operation:
    ASSIGN, MULTIPLY, ADD  # the small table into the large one
    PROJECT  # adds the large table into the small one


cdef inline Factors unpack(graph) except *:
    """The view of a fastml.graphical._factors.FactorGraph, which must outlive it."""
    cdef Factors factors
    factors.n_variables, factors.n_factors = len(graph.sizes), len(graph.table_start)
    factors.sizes = <const int32_t*>address(graph.sizes)
    factors.scope_start = <const int64_t*>address(graph.scope_start)
    factors.scope = <const int32_t*>address(graph.scope)
    factors.table_start = <const int64_t*>address(graph.table_start)
    factors.tables = <double*>address(graph.tables)
    factors.weights = <const double*>address(graph.weights)
    factors.energies = graph.energies
    return factors


cdef inline int arity(const Factors* factors, Py_ssize_t f) noexcept nogil:
    return factors.scope_start[f + 1] - factors.scope_start[f]


cdef inline const int32_t* scope_of(const Factors* factors, Py_ssize_t f) noexcept nogil:
    return factors.scope + factors.scope_start[f]


cdef inline double* table_of(const Factors* factors, Py_ssize_t f) noexcept nogil:
    return factors.tables + factors.table_start[f]


cdef inline double weight_of(const Factors* factors, Py_ssize_t f) noexcept nogil:
    return factors.weights[f] if factors.weights else 1


cdef inline Py_ssize_t n_entries(const Factors* factors, Py_ssize_t f) noexcept nogil:
    cdef Py_ssize_t k, total = 1
    for k in range(factors.scope_start[f], factors.scope_start[f + 1]):
        total *= factors.sizes[factors.scope[k]]
    return total


cdef inline Py_ssize_t largest_table(const Factors* factors) noexcept nogil:
    cdef Py_ssize_t f, largest = 1
    for f in range(factors.n_factors):
        largest = max(largest, n_entries(factors, f))
    return largest


cdef inline Py_ssize_t most_states(const Factors* factors) noexcept nogil:
    cdef Py_ssize_t v, most = 1
    for v in range(factors.n_variables):
        most = max(most, factors.sizes[v])
    return most


cdef inline Py_ssize_t locate(const Factors* factors, Py_ssize_t f, const int32_t* state, int32_t variable,
                              Py_ssize_t* stride) noexcept nogil:
    """The entry of f at `state` with `variable` in its first state. Sets that variable's stride."""
    cdef const int32_t* scope = scope_of(factors, f)
    cdef Py_ssize_t entry = 0, step = 1
    cdef int axis
    for axis in range(arity(factors, f) - 1, -1, -1):
        if scope[axis] == variable:
            stride[0] = step
        else:
            entry += step * state[scope[axis]]
        step *= factors.sizes[scope[axis]]
    return entry


cdef inline void index_rows(const int32_t* variables, int n_variables, const int32_t* sizes, const code_t* columns,
                            Py_ssize_t column_stride, Py_ssize_t n_rows, int32_t* entries) noexcept nogil:
    """Each row's entry in a table over `variables`, which has fewer than 2^31 entries."""
    cdef const code_t* column
    cdef Py_ssize_t i
    cdef int32_t axis, size
    for i in range(n_rows):
        entries[i] = 0
    for axis in range(n_variables):
        column, size = columns + variables[axis] * column_stride, sizes[variables[axis]]
        for i in range(n_rows):
            entries[i] = entries[i] * size + column[i]


cdef inline void fill(double* values, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        values[i] = value


cdef inline double peak(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double even = values[0], odd = values[n - 1]
    cdef Py_ssize_t i
    for i in range(0, n - 1, 2):
        even, odd = max(even, values[i]), max(odd, values[i + 1])
    return max(even, odd)


cdef inline double exponentiate(const double* logs, Py_ssize_t n, double* out) noexcept nogil:
    """Sets out = exp(logs - shift), with the largest at 1 unless all are 0, and returns the shift."""
    cdef double shift = peak(logs, n)
    cdef Py_ssize_t i
    if shift == -INFINITY:
        shift = 0
    for i in range(n):
        out[i] = 1 if logs[i] == shift else exp(logs[i] - shift)
    return shift


cdef inline void load_logs(const Factors* factors, Py_ssize_t f, double* out) noexcept nogil:
    """The logarithms of a factor's potentials."""
    cdef const double* table = table_of(factors, f)
    cdef double weight = weight_of(factors, f)
    cdef Py_ssize_t i
    for i in range(n_entries(factors, f)):
        out[i] = -weight * table[i] if factors.energies else log(table[i])


cdef inline void _combine_run(Operation operation, double* large, double* small, const Py_ssize_t* offsets,
                              Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    if operation == ASSIGN:
        for i in range(n):
            large[i] = small[offsets[i] if offsets else i]
    elif operation == MULTIPLY:
        for i in range(n):
            large[i] *= small[offsets[i] if offsets else i]
    elif operation == ADD:
        for i in range(n):
            large[i] += small[offsets[i] if offsets else i]
    else:
        for i in range(n):
            small[offsets[i] if offsets else i] += large[i]


cdef inline int combine(Operation operation, double* large, double* small, const Alignment* axes,
                        Py_ssize_t* offsets) except -1 nogil:
    """Pairs each entry of `large` with its entry of `small`. `offsets` is scratch for RUN or the longest axis."""
    cdef Py_ssize_t counters[MAX_AXES]
    cdef Py_ssize_t i, s, run = 1, done = 0
    cdef int axis, n_outer = axes.n_axes
    cdef bint contiguous = True
    offsets[0] = 0
    while n_outer and (run == 1 or run * axes.sizes[n_outer - 1] <= RUN):
        n_outer -= 1
        contiguous &= axes.strides[n_outer] == run
        for s in range(1, axes.sizes[n_outer]):
            for i in range(run):
                offsets[s * run + i] = offsets[i] + s * axes.strides[n_outer]
        run *= axes.sizes[n_outer]
    for axis in range(n_outer):
        counters[axis] = 0
    while True:
        _combine_run(operation, large, small, NULL if contiguous else offsets, run)
        large, done = large + run, done + run
        if done > LONG_LOOP:
            done = checkpoint()
        axis = n_outer - 1
        while axis >= 0 and counters[axis] == axes.sizes[axis] - 1:
            small -= counters[axis] * axes.strides[axis]
            counters[axis] = 0
            axis -= 1
        if axis < 0:
            return 0
        counters[axis] += 1
        small += axes.strides[axis]
