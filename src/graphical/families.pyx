"""Rows of discrete data and conditional tables: sampling, counting, and the BIC of a variable's parents.

Data is one column of state numbers per variable. With counts N[s, j] of a child's r states in the q
configurations of its parents, the family's score is

    sum N[s, j] log(N[s, j] / N[., j]) - price * (r - 1) * q,        price = log(total weight) / 2.

To score every possible new parent, neighbouring columns are bundled into one, whose states are their
combinations. One pass over the rows counts a whole bundle, and each member's table is a projection.
"""

from libc.math cimport INFINITY, log
from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t

from fastml._native.pool cimport parallel_for
from graphical.factors cimport (
    PROJECT, RUN, Alignment, Factors, arity, code_t, combine, fill, index_rows, n_entries, scope_of, table_of, unpack,
)
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from tree.seeds cimport random_fraction

cdef enum:
    BLOCK_ROWS = 1024
    THREADED_CELLS = 1 << 15  # rows times columns that are worth waking a thread for
    MAX_COUNTS = 1 << 24  # entries of one table of counts

cdef double BELOW_ONE = 1 - 1e-11  # so that rounding in a row's sum never selects a state of probability 0

cdef struct Columns:
    void* codes
    bint narrow  # int8, or else int32
    Py_ssize_t n_rows
    const double* weights  # NULL for all 1

cdef struct TableJob:
    Factors tables
    Columns data
    const int32_t* order
    Py_ssize_t n_steps
    uint64_t seed

cdef struct ScoreJob:
    Columns data  # the variables, then the bundles
    const int32_t* sizes  # likewise
    Py_ssize_t n_variables
    const int64_t* bundle_start
    const int32_t* entries  # of each row, in the family's table
    Py_ssize_t n_states, n_configurations
    double total, price
    const int8_t* wanted
    double* scores


cdef Columns view(codes, weights) except *:
    return Columns(address(codes), codes.itemsize == 1, codes.shape[1], <const double*>address(weights))


cdef inline Py_ssize_t n_blocks(const Columns* data) noexcept nogil:
    return (data.n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS


cdef inline int threads_for(Py_ssize_t n_cells, int n_threads) noexcept nogil:
    return n_threads if n_cells >= THREADED_CELLS else 1


cdef void index(const Columns* data, const int32_t* variables, int n_variables, const int32_t* sizes,
                Py_ssize_t first, int32_t* entries) noexcept nogil:
    """The table entries of one block of rows."""
    cdef Py_ssize_t n = min(data.n_rows - first, <Py_ssize_t>BLOCK_ROWS)
    if data.narrow:
        index_rows(variables, n_variables, sizes, <int8_t*>data.codes + first, data.n_rows, n, entries)
    else:
        index_rows(variables, n_variables, sizes, <int32_t*>data.codes + first, data.n_rows, n, entries)


cdef void draw_column(const TableJob* job, Py_ssize_t f, Py_ssize_t first, code_t* codes) noexcept nogil:
    cdef int32_t[BLOCK_ROWS] entries
    cdef double[BLOCK_ROWS] left
    cdef const int32_t* scope = scope_of(&job.tables, f)
    cdef const double* table = table_of(&job.tables, f)
    cdef Py_ssize_t i, n_states = job.tables.sizes[scope[0]], stride = n_entries(&job.tables, f) // n_states
    cdef Py_ssize_t n = min(job.data.n_rows - first, <Py_ssize_t>BLOCK_ROWS), n_variables = job.tables.n_variables
    cdef code_t* column = codes + scope[0] * job.data.n_rows + first
    cdef uint64_t seed = job.seed, draw = first * n_variables + scope[0]
    index(&job.data, scope + 1, arity(&job.tables, f) - 1, job.tables.sizes, first, entries)
    for i in range(n):
        left[i], column[i] = BELOW_ONE * random_fraction(seed, draw + i * n_variables), 0
    for _ in range(n_states - 1):
        for i in range(n):
            left[i] -= table[entries[i]]
            column[i] += left[i] >= 0
        table += stride


cdef int draw_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const TableJob* job = <TableJob*>context
    cdef Py_ssize_t k
    for k in range(job.n_steps):
        if job.data.narrow:
            draw_column(job, job.order[k], block * BLOCK_ROWS, <int8_t*>job.data.codes)
        else:
            draw_column(job, job.order[k], block * BLOCK_ROWS, <int32_t*>job.data.codes)
    return 0


def draw(conditionals, order, uint64_t seed, codes, int n_threads):
    """Samples the variables of the conditionals in `order` into `codes`, which holds their parents by then."""
    cdef TableJob job = TableJob(unpack(conditionals), view(codes, None), <const int32_t*>address(order),
                                 len(order), seed)
    with nogil:
        parallel_for(draw_block, &job, n_blocks(&job.data), n_threads)


cdef void tally(const Columns* data, const int32_t* variables, int n_variables, const int32_t* sizes,
                const int32_t* inner, int32_t n_inner, double* counts) noexcept nogil:
    """Adds the rows to a table over `variables`, and over a last axis of entries `inner` unless that is NULL."""
    cdef int32_t[BLOCK_ROWS] entries
    cdef Py_ssize_t block, first, i, n
    for block in range(n_blocks(data)):
        first = block * BLOCK_ROWS
        n = min(data.n_rows - first, <Py_ssize_t>BLOCK_ROWS)
        index(data, variables, n_variables, sizes, first, entries)
        if inner:
            for i in range(n):
                entries[i] = entries[i] * n_inner + inner[first + i]
        for i in range(n):
            counts[entries[i]] += data.weights[first + i] if data.weights else 1


cdef int count_table(void* context, Py_ssize_t f, int worker) except -1 nogil:
    cdef const TableJob* job = <TableJob*>context
    tally(&job.data, scope_of(&job.tables, f), arity(&job.tables, f), job.tables.sizes, NULL, 1,
          table_of(&job.tables, f))
    return 0


def count_rows(families, codes, weights, int n_threads):
    """Adds each row's weight to its entry in every table."""
    cdef TableJob job = TableJob(unpack(families), view(codes, weights), NULL, 0, 0)
    with nogil:
        n_threads = threads_for(job.data.n_rows * job.tables.n_factors, n_threads)
        parallel_for(count_table, &job, job.tables.n_factors, n_threads)


cdef double bic(const double* counts, Py_ssize_t n_configurations, Py_ssize_t n_states, double price) noexcept nogil:
    """Of a table whose last axis is the child."""
    cdef double total, likelihood = 0
    cdef Py_ssize_t s
    for _ in range(n_configurations):
        total = 0
        for s in range(n_states):
            total += counts[s]
        for s in range(n_states):
            if 0 < counts[s] < total:
                likelihood += counts[s] * log(counts[s] / total)
        counts += n_states
    return likelihood - price * (n_states - 1) * n_configurations


cdef int project(double* counts, Py_ssize_t before, Py_ssize_t middle, Py_ssize_t after, Py_ssize_t inner,
                 bint keep_middle, double* out) except -1 nogil:
    """Of a table with these four axes, sums out `middle`, or with `keep_middle` the two around it."""
    cdef Alignment axes
    cdef Scratch scratch = Scratch(NULL)
    axes.n_axes = 4
    axes.sizes[0], axes.sizes[1], axes.sizes[2], axes.sizes[3] = before, middle, after, inner
    if keep_middle:
        axes.strides[0], axes.strides[1], axes.strides[2], axes.strides[3] = 0, inner, 0, 1
    else:
        axes.strides[0], axes.strides[1], axes.strides[2], axes.strides[3] = after * inner, 0, inner, 1
    fill(out, (middle if keep_middle else before * after) * inner, 0)
    try:
        return combine(PROJECT, counts, out, &axes,
                       <Py_ssize_t*>take(&scratch, sizeof(Py_ssize_t) * (RUN + before + middle + after + inner)))
    finally:
        release(&scratch)


cdef bint may_gain(const ScoreJob* job, Py_ssize_t v) noexcept nogil:
    """Whether the most that v could tell about the child would pay for the parameters that it adds."""
    cdef double added = <double>job.n_configurations * (job.n_states - 1) * (job.sizes[v] - 1)
    return job.wanted[v] and job.price * added < job.total * log(min(job.n_states, job.sizes[v]))


cdef int score_bundle(void* context, Py_ssize_t bundle, int worker) except -1 nogil:
    cdef const ScoreJob* job = <ScoreJob*>context
    cdef int32_t column = job.n_variables + bundle
    cdef Py_ssize_t v, before = 1, size = job.sizes[column], n_inner = job.n_configurations * job.n_states
    cdef Scratch scratch = Scratch(NULL)
    cdef double* counts = NULL
    try:
        for v in range(job.bundle_start[bundle], job.bundle_start[bundle + 1]):
            if may_gain(job, v) and size * n_inner <= MAX_COUNTS:
                if not counts:
                    counts = <double*>take(&scratch, 2 * size * n_inner * sizeof(double))
                    fill(counts, size * n_inner, 0)
                    tally(&job.data, &column, 1, job.sizes, job.entries, n_inner, counts)
                project(counts, before, job.sizes[v], size // before // job.sizes[v], n_inner, True,
                        counts + size * n_inner)
                job.scores[v] = bic(counts + size * n_inner, job.sizes[v] * job.n_configurations, job.n_states,
                                    job.price)
            before *= job.sizes[v]
    finally:
        release(&scratch)
    return 0


cdef int score_removals(ScoreJob* job, const int32_t* family, int n_parents, Scratch* scratch) except -1 nogil:
    cdef Py_ssize_t k, size, before = 1, n_counts = job.n_configurations * job.n_states
    cdef double* counts = <double*>take(scratch, 2 * n_counts * sizeof(double))
    fill(counts, n_counts, 0)
    tally(&job.data, NULL, 0, job.sizes, job.entries, n_counts, counts)
    job.scores[family[n_parents]] = bic(counts, job.n_configurations, job.n_states, job.price)
    for k in range(n_parents):
        size = job.sizes[family[k]]
        project(counts, before, size, job.n_configurations // before // size, job.n_states, False, counts + n_counts)
        job.scores[family[k]] = bic(counts + n_counts, job.n_configurations // size, job.n_states, job.price)
        before *= size
    return 0


def score_parents(codes, weights, sizes, bundle_start, double total, double price, family, wanted, scores,
                  int n_threads):
    """Scores `family` (parents, then the child) with each parent removed and each `wanted` variable added.

    scores[child] is that of the family as it is. Variables that are not wanted or cannot gain get -inf.
    """
    cdef const int32_t* members = <const int32_t*>address(family)
    cdef Py_ssize_t k, n_parents = len(family) - 1, n_bundles = len(bundle_start) - 1
    cdef Scratch scratch = Scratch(NULL)
    cdef int32_t* entries
    cdef ScoreJob job
    job.data, job.sizes, job.n_variables = view(codes, weights), <const int32_t*>address(sizes), len(scores)
    job.bundle_start, job.total, job.price = <const int64_t*>address(bundle_start), total, price
    job.wanted, job.scores = <const int8_t*>address(wanted), <double*>address(scores)
    job.n_states, job.n_configurations = job.sizes[members[n_parents]], 1
    try:
        with nogil:
            job.entries = entries = <int32_t*>take(&scratch, 4 * job.data.n_rows)
            for k in range(n_parents):
                job.n_configurations *= job.sizes[members[k]]
            for k in range(n_blocks(&job.data)):
                index(&job.data, members, n_parents + 1, job.sizes, k * BLOCK_ROWS, entries + k * BLOCK_ROWS)
            fill(job.scores, job.n_variables, -INFINITY)
            score_removals(&job, members, n_parents, &scratch)
            parallel_for(score_bundle, &job, n_bundles, threads_for(job.data.n_rows * n_bundles, n_threads))
    finally:
        release(&scratch)
