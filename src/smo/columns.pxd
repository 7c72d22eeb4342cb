# The solver's uses of the kernel: the block among a working set, and residuals less weighted columns.
#
# A column that costs more to compute than to read goes through the cache. Each residual is summed in a
# fixed order, so its bits depend neither on the threads nor on what the cache happens to hold.

from libc.string cimport memcpy, memset

from distance.tile cimport round_up
from fastml._native.pool cimport parallel_for
from linear.rows cimport dense_add, dense_dot, sparse_dot
from simd.vector cimport (
    D_LANES, TILE_ROWS, real, vd, vd_fma, vd_load, vd_load_real, vd_splat, vd_store, vd_sum,
)
from smo.kernel_block cimport (
    BATCH, BATCH_VECTORS, LINEAR, Kernel, Panel, Table, double_row, entry_bytes, fill, pack,
)
from smo.problem cimport Cache, Problem, Solver, take_doubles, take_indices

cdef enum:
    STRIP_ROWS = 8 * TILE_ROWS  # filled and consumed within the L1 cache
    TASK_ROWS = 4 * STRIP_ROWS
    STORED_ROWS = 2 * STRIP_ROWS  # whole cache lines of each column
    CACHED_TASK_ROWS = 2048
    MIRROR_COST = 3  # cycles; a cheaper entry is computed twice rather than copied across the diagonal
    TASK_CYCLES = 20000  # the least work that is worth another thread

cdef struct Job:  # of any function here; each uses the fields that it needs
    Solver* solver
    const Py_ssize_t* ids  # of the rows
    const Py_ssize_t* places  # where each row's results go
    Py_ssize_t n_rows
    const double* weights
    void** columns
    Py_ssize_t n_columns
    void* out
    Py_ssize_t stride


cdef inline int run(
    Job* job, int (*task)(void*, Py_ssize_t, int) except -1 nogil, Py_ssize_t task_rows, double row_cycles
) except -1 nogil:
    cdef double worth = 1 + job.n_rows * row_cycles / TASK_CYCLES
    cdef int n_threads = job.solver.n_threads if worth > job.solver.n_threads else <int>worth
    return parallel_for(task, job, (job.n_rows + task_rows - 1) // task_rows, n_threads)


# ---- Without the cache: each block is summed as soon as it is filled.

cdef inline void subtract_block(
    const real* block, Py_ssize_t n_rows, Py_ssize_t width, const double* weights, double* out
) noexcept nogil:
    cdef vd sums[TILE_ROWS]
    cdef Py_ssize_t r, v, first = 0
    while first < n_rows:
        for r in range(TILE_ROWS):
            sums[r] = vd_splat(0)
        for v in range(width // D_LANES):
            for r in range(TILE_ROWS):
                sums[r] = vd_fma(
                    vd_load_real(block + (first + r) * width + v * D_LANES),
                    vd_load(weights + v * D_LANES),
                    sums[r],
                )
        for r in range(TILE_ROWS):
            if first + r < n_rows:
                out[first + r] -= vd_sum(sums[r])
        first += TILE_ROWS


cdef inline int subtract_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const Kernel* kernel = job.solver.kernel
    cdef Panel* panels = job.solver.panels
    cdef vd block[STRIP_ROWS * BATCH_VECTORS]
    cdef Py_ssize_t count, first = task * TASK_ROWS, stop = min(first + TASK_ROWS, job.n_rows)
    while first < stop:
        count = min(<Py_ssize_t>STRIP_ROWS, stop - first)
        fill(kernel, panels, job.ids + first, count, panels[worker].gathered, block)
        if kernel.single:
            subtract_block(<float*>block, count, panels.width, job.weights, <double*>job.out + first)
        else:
            subtract_block(<double*>block, count, panels.width, job.weights, <double*>job.out + first)
        first += count
    return 0


cdef inline int linear_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const Table* table = &job.solver.exact.rows
    cdef const double* row
    cdef Py_ssize_t i, k
    cdef double total
    for i in range(task * TASK_ROWS, min((task + 1) * TASK_ROWS, job.n_rows)):
        if table.starts == NULL:
            row = double_row(table, job.ids[i], job.solver.exact.centre, job.solver.panels[worker].gathered)
            total = dense_dot(row, job.weights, table.n_features)
        else:
            k = table.starts[job.ids[i]]
            row = <const double*>table.values + k
            total = sparse_dot(row, table.indices + k, table.starts[job.ids[i] + 1] - k, job.weights)
        (<double*>job.out)[i] -= total
    return 0


cdef inline int subtract_linear(
    Job* job, const Py_ssize_t* pivots, const double* weights, Py_ssize_t n_pivots
) except -1 nogil:
    """With the linear kernel the weighted pivots add up to a single row."""
    cdef Solver* solver = job.solver
    cdef const Table* table = &solver.exact.rows
    cdef char* mark = solver.stack
    cdef double* total = take_doubles(solver, table.n_features)
    cdef const double* row
    cdef Py_ssize_t p, k
    memset(total, 0, table.n_features * sizeof(double))
    for p in range(n_pivots):
        if table.starts == NULL:
            row = double_row(table, pivots[p], solver.exact.centre, solver.panels.gathered)
            dense_add(row, weights[p], total, table.n_features)
        else:
            for k in range(table.starts[pivots[p]], table.starts[pivots[p] + 1]):
                total[table.indices[k]] += weights[p] * (<const double*>table.values)[k]
    job.weights = total
    run(job, linear_task, TASK_ROWS, 8 * solver.exact.cost)
    solver.stack = mark
    return 0


cdef inline int subtract_columns(
    Solver* solver, const Py_ssize_t* rows, Py_ssize_t n_rows,
    const Py_ssize_t* pivots, const double* weights, Py_ssize_t n_pivots, double* out,
) except -1 nogil:
    """out -= K[rows, pivots] @ weights, for ids of rows and of pivots."""
    cdef double padded[BATCH]
    cdef Job job = Job(solver, rows, NULL, n_rows, &padded[0], NULL, 0, out, 0)
    cdef Py_ssize_t p, count, first = 0
    if solver.kernel.kind == LINEAR and solver.kernel.rows.n_features < n_rows * n_pivots:
        return subtract_linear(&job, pivots, weights, n_pivots)
    while first < n_pivots:
        count = min(<Py_ssize_t>BATCH, n_pivots - first)
        for p in range(BATCH):
            padded[p] = weights[first + p] if p < count else 0
        pack(solver.kernel, pivots + first, count, solver.panels)
        run(&job, subtract_task, TASK_ROWS, count * solver.kernel.cost)
        first += count
    solver.work.n_entries += n_rows * n_pivots
    return 0


# ---- With the cache.

cdef inline Cache* open_cache(Solver* solver, const Problem* problem) noexcept nogil:
    """The cache, emptied unless it already serves `problem`."""
    cdef Cache* cache = &solver.cache
    cdef Py_ssize_t i
    if cache.owner != problem:
        cache.owner, cache.n_used = problem, 0
        cache.column_bytes = round_up(problem.n * entry_bytes(solver.kernel), 64)
        cache.capacity = min(problem.n, cache.n_bytes // cache.column_bytes)
        for i in range(problem.n):
            cache.slot_of[i] = -1
    return cache


cdef inline void* column_of(const Cache* cache, Py_ssize_t variable) noexcept nogil:
    if cache.slot_of[variable] < 0:
        return NULL
    return cache.memory + cache.slot_of[variable] * cache.column_bytes


cdef inline void admit(Cache* cache, Py_ssize_t variable) noexcept nogil:
    cdef Py_ssize_t other, slot = cache.n_used
    if slot < cache.capacity:
        cache.n_used += 1
    else:
        slot = 0
        for other in range(cache.capacity):
            if cache.last_use[other] < cache.last_use[slot]:
                slot = other
        cache.slot_of[cache.variable_of[slot]] = -1
    cache.slot_of[variable], cache.variable_of[slot], cache.last_use[slot] = slot, variable, cache.clock


cdef inline void store_block(
    const real* block, Py_ssize_t first, Py_ssize_t count, const Job* job
) noexcept nogil:
    cdef Py_ssize_t p, r, width = job.solver.panels.width
    cdef real* column
    for p in range(job.n_columns):
        column = <real*>job.columns[p] + first
        for r in range(count):
            column[r] = block[r * width + p]


cdef inline int store_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const Kernel* kernel = job.solver.kernel
    cdef Panel* panels = job.solver.panels
    cdef vd block[STORED_ROWS * BATCH_VECTORS]
    cdef Py_ssize_t first = task * STORED_ROWS
    cdef Py_ssize_t count = min(<Py_ssize_t>STORED_ROWS, job.n_rows - first)
    fill(kernel, panels, job.ids + first, count, panels[worker].gathered, block)
    if kernel.single:
        store_block(<float*>block, first, count, job)
    else:
        store_block(<double*>block, first, count, job)
    return 0


cdef inline int fetch(
    Solver* solver, const Problem* problem, const Py_ssize_t* variables, Py_ssize_t n
) except -1 nogil:
    """Brings the columns of `variables`, no more than the cache holds, into it."""
    cdef Cache* cache = &solver.cache
    cdef Py_ssize_t pivots[BATCH]
    cdef void* columns[BATCH]
    cdef Job job = Job(solver, problem.ids, NULL, problem.n, NULL, &columns[0], 0, NULL, 0)
    cdef Py_ssize_t p
    cache.clock += 1
    for p in range(n):
        if cache.slot_of[variables[p]] >= 0:
            cache.last_use[cache.slot_of[variables[p]]] = cache.clock
    for p in range(n):
        if cache.slot_of[variables[p]] < 0:
            admit(cache, variables[p])
            pivots[job.n_columns] = problem.ids[variables[p]]
            columns[job.n_columns] = column_of(cache, variables[p])
            job.n_columns += 1
        if job.n_columns == BATCH or (job.n_columns and p == n - 1):
            pack(solver.kernel, pivots, job.n_columns, solver.panels)
            run(&job, store_task, STORED_ROWS, job.n_columns * solver.kernel.cost)
            solver.work.n_entries += job.n_columns * problem.n
            job.n_columns = 0
    return 0


cdef inline void subtract_stored(
    const real** columns, const double* weights, int n_columns, Py_ssize_t first, Py_ssize_t stop, double* out
) noexcept nogil:
    cdef vd total
    cdef int p
    while first < stop:
        total = vd_load(out + first)
        for p in range(n_columns):
            total = vd_fma(vd_load_real(columns[p] + first), vd_splat(-weights[p]), total)
        vd_store(out + first, total)
        first += D_LANES


cdef inline void subtract_all_stored(const real** columns, const Job* job, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t p = 0, stop = min(first + CACHED_TASK_ROWS, job.n_rows)
    while p + 4 <= job.n_columns:
        subtract_stored(columns + p, job.weights + p, 4, first, stop, <double*>job.out)
        p += 4
    while p < job.n_columns:
        subtract_stored(columns + p, job.weights + p, 1, first, stop, <double*>job.out)
        p += 1


cdef inline int stored_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    if job.solver.kernel.single:
        subtract_all_stored(<const float**>job.columns, job, task * CACHED_TASK_ROWS)
    else:
        subtract_all_stored(<const double**>job.columns, job, task * CACHED_TASK_ROWS)
    return 0


cdef inline int apply_moves(
    Solver* solver, Problem* problem, const Py_ssize_t* variables, const double* moves, Py_ssize_t n
) except -1 nogil:
    """Updates every residual after `variables` have changed by `moves`."""
    cdef char* mark = solver.stack
    cdef Py_ssize_t* pivots = take_indices(solver, n)
    cdef Job job = Job(solver, NULL, NULL, problem.n, moves, <void**>pivots, 0, problem.residual, 0)
    cdef Py_ssize_t p, first = 0
    problem.n_moves += n
    if not problem.cached:
        for p in range(n):
            pivots[p] = problem.ids[variables[p]]
        subtract_columns(solver, problem.ids, problem.n, pivots, moves, n, problem.residual)
    while problem.cached and first < n:
        job.weights, job.n_columns = moves + first, min(n - first, open_cache(solver, problem).capacity)
        fetch(solver, problem, variables + first, job.n_columns)
        for p in range(job.n_columns):
            job.columns[p] = column_of(&solver.cache, variables[first + p])
        run(&job, stored_task, CACHED_TASK_ROWS, job.n_columns / 2.0)
        first += job.n_columns
    solver.stack = mark
    return 0


# ---- The block among a working set.

cdef inline bint is_mirrored(const Kernel* kernel) noexcept nogil:
    return kernel.cost >= MIRROR_COST


cdef inline void place_block(
    const real* block, const Panel* panel, Py_ssize_t first_pivot, Py_ssize_t first, Py_ssize_t count,
    const Job* job,
) noexcept nogil:
    cdef real* gram = <real*>job.out
    cdef const Py_ssize_t* pivots = job.places + first_pivot
    cdef const Py_ssize_t* rows = job.places + first
    cdef Py_ssize_t p, r, stride = job.stride, width = panel.width, n_pivots = panel.count
    cdef bint adjacent = pivots[n_pivots - 1] - pivots[0] == n_pivots - 1
    cdef real* line
    for r in range(count):
        line = gram + rows[r] * stride
        if adjacent:
            memcpy(line + pivots[0], block + r * width, n_pivots * sizeof(real))
        else:
            for p in range(n_pivots):
                line[pivots[p]] = block[r * width + p]
    if is_mirrored(job.solver.kernel) and first + count > first_pivot + n_pivots:
        for p in range(n_pivots):
            line = gram + pivots[p] * stride
            for r in range(count):
                line[rows[r]] = block[r * width + p]


cdef inline int gram_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    """One batch of pivots against all rows, or if mirrored, against themselves and the later rows."""
    cdef Job* job = <Job*>context
    cdef const Kernel* kernel = job.solver.kernel
    cdef Panel* panel = &job.solver.panels[worker]
    cdef vd block[STRIP_ROWS * BATCH_VECTORS]
    cdef Py_ssize_t count, first_pivot = task * BATCH, first = first_pivot if is_mirrored(kernel) else 0
    pack(kernel, job.ids + first_pivot, min(<Py_ssize_t>BATCH, job.n_rows - first_pivot), panel)
    while first < job.n_rows:
        count = min(<Py_ssize_t>STRIP_ROWS, job.n_rows - first)
        fill(kernel, panel, job.ids + first, count, panel.gathered, block)
        if kernel.single:
            place_block(<float*>block, panel, first_pivot, first, count, job)
        else:
            place_block(<double*>block, panel, first_pivot, first, count, job)
        first += count
    return 0


cdef inline void copy_member(
    const real* column, Py_ssize_t a, const Job* job, const Py_ssize_t* missing, Py_ssize_t n_missing
) noexcept nogil:
    cdef real* gram = <real*>job.out
    cdef Py_ssize_t b, stride = job.stride
    for b in range(job.n_rows):
        gram[a * stride + b] = column[job.ids[b]]
    for b in range(n_missing):
        gram[missing[b] * stride + a] = gram[a * stride + missing[b]]


cdef inline int copy_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef const void* column
    cdef Py_ssize_t a
    for a in range(task * BATCH, min((task + 1) * BATCH, job.n_rows)):
        column = column_of(&job.solver.cache, job.ids[a])
        if column != NULL and job.solver.kernel.single:
            copy_member(<const float*>column, a, job, job.places, job.n_columns)
        elif column != NULL:
            copy_member(<const double*>column, a, job, job.places, job.n_columns)
    return 0


cdef inline int fill_gram(
    Solver* solver, const Problem* problem, const Py_ssize_t* members, Py_ssize_t n, void* gram,
    Py_ssize_t stride,
) except -1 nogil:
    """gram[a * stride + b] = K(members[a], members[b]). Only pairs with no cached column are computed."""
    cdef char* mark = solver.stack
    cdef Py_ssize_t* ids = take_indices(solver, n)
    cdef Py_ssize_t* missing = take_indices(solver, n)
    cdef Py_ssize_t a, n_missing = 0
    for a in range(n):
        if not problem.cached or column_of(open_cache(solver, problem), members[a]) == NULL:
            ids[n_missing], missing[n_missing] = problem.ids[members[a]], a
            n_missing += 1
    cdef Job job = Job(solver, ids, missing, n_missing, NULL, NULL, 0, gram, stride)
    run(&job, gram_task, BATCH, n_missing * solver.kernel.cost)
    a = (n_missing + min(n_missing, <Py_ssize_t>BATCH)) // 2 if is_mirrored(solver.kernel) else n_missing
    solver.work.n_entries += n_missing * a
    if n_missing < n:
        job = Job(solver, members, missing, n, NULL, NULL, n_missing, gram, stride)
        run(&job, copy_task, BATCH, 2 * (n - n_missing))
    solver.stack = mark
    return 0
