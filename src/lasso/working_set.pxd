# The elastic net on a matrix with too many columns for a whole Gram matrix.
#
# Descent runs on copies of a few columns. One pass over the matrix then finds the others whose slope exceeds
# l1, and the worst of them join. When there are none, the small problem's duality gap is that of the whole.
# The set only grows, so that its Gram matrix and its factor serve a whole path. On wide dense data a
# small l1 is approached in stages, or the first rounds would fit noise with whichever columns came first.

from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from distance.tile cimport D_PANEL, PRODUCTS, TILE_SIZE, tile
from fastml._native.pool cimport checkpoint, parallel_for
from lasso.descent cimport Descent, allocate, descend, excess, objective, slope_error
from lasso.design cimport GROUP, THREADED_ENTRIES, Design, copy_columns, correlate, outline
from lasso.quadratic cimport Column, Quadratic, column_slope, compute_state
from linear.rows cimport dense_dot
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, TILE_ROWS, TILE_VECTORS, vd

cdef enum:
    FIRST_QUOTA = 64  # columns that may join at once, or twice the support if that is more
    ROUGH_SWEEPS = 6  # while columns are still queueing
    SMALL_GRAM = 1024  # up to this size, the Gram form is used however few the rows
    DEPTH = 256  # rows per tile
    UNCHECKED_VALUES = 1 << 20  # a smaller piece of memory is taken without the GIL

cdef extern from *:
    const double NEAR "0.93"  # a slope above this share of l1 is likely to exceed it soon
    const double EASING "0.25"  # of the steepest slope outside the set: the least penalty of a round

cdef struct WorkingSet:
    const Design* design
    Descent descent
    Quadratic by_columns  # the descent's problem is this, or its Gram form
    Py_ssize_t n_old  # the size before the columns that are joining
    Py_ssize_t* features  # of each member, and after them the candidates
    Column* columns
    double* squares
    double* norms
    double* correlations  # Z'y
    double* gram
    Py_ssize_t stride
    char* has_joined  # these three hold a value per column of the design
    double* slopes
    double* scores
    double* residual
    Py_ssize_t n_passes
    Scratch scratch, gram_storage


cdef inline int open_set(WorkingSet* ws, const Design* d, const double* target) except -1 nogil:
    """Sets up a zeroed, empty set. `target` is y, followed by a 0."""
    allocate(&ws.descent, &ws.scratch, d.p, max(d.p, d.n + 1))
    ws.design, ws.squares = d, <double*>take(&ws.scratch, (6 * d.p + d.n + 1) * sizeof(double))
    ws.norms, ws.correlations, ws.descent.w = ws.squares + d.p, ws.squares + 2 * d.p, ws.squares + 3 * d.p
    ws.slopes, ws.scores, ws.residual = ws.squares + 4 * d.p, ws.squares + 5 * d.p, ws.squares + 6 * d.p
    ws.features = <Py_ssize_t*>take(&ws.scratch, d.p * sizeof(Py_ssize_t))
    ws.columns = <Column*>take(&ws.scratch, d.p * sizeof(Column))
    ws.has_joined = <char*>memset(take(&ws.scratch, d.p), 0, d.p)
    ws.by_columns = Quadratic(
        0, d.n + 1, NULL, 0, ws.columns, ws.squares, ws.norms, target, dense_dot(target, target, d.n)
    )
    ws.descent.f = ws.by_columns
    compute_state(&ws.by_columns, ws.descent.w, ws.descent.state)
    return 0


cdef inline void close_set(WorkingSet* ws) noexcept nogil:
    release(&ws.scratch)
    release(&ws.gram_storage)
    release(&ws.descent.factor.storage)


cdef inline int copy_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef WorkingSet* ws = <WorkingSet*>context
    cdef Py_ssize_t a, first = ws.n_old + task * GROUP, stop = min(first + GROUP, ws.by_columns.size)
    cdef const Column* column
    copy_columns(ws.design, ws.features + first, ws.columns + first, stop - first)
    for a in range(first, stop):
        column = ws.columns + a
        ws.squares[a] = max(dense_dot(column.values, column.values, column.length) - column.mean * column.mean, 0)
        ws.norms[a], ws.correlations[a] = sqrt(ws.squares[a]), column_slope(column, ws.by_columns.origin, 0)
    return 0


cdef inline void add_products(
    WorkingSet* ws, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t row, Py_ssize_t depth
) noexcept nogil:
    """gram[:stop, first:stop] += the products over `depth` rows."""
    cdef vd panels[DEPTH * GROUP / D_LANES]
    cdef vd products[TILE_SIZE]
    cdef const vd* others[TILE_ROWS]
    cdef double* packed
    cdef Py_ssize_t a, b, i, r, panel, n_panels = (stop - first - 1) // D_PANEL + 1
    for b in range(n_panels * D_PANEL):
        packed = <double*>panels + b // D_PANEL * DEPTH * D_PANEL + b % D_PANEL
        for i in range(depth):
            packed[i * D_PANEL] = ws.columns[min(first + b, stop - 1)].values[row + i]
    for i in range((stop - 1) // TILE_ROWS + 1):
        a = i * TILE_ROWS
        for r in range(TILE_ROWS):
            others[r] = <const vd*>(ws.columns[min(a + r, stop - 1)].values + row)
        for panel in range(n_panels):
            tile(others, panels + panel * DEPTH * TILE_VECTORS, depth, TILE_VECTORS, PRODUCTS, products, TILE_VECTORS)
            for r in range(min(<Py_ssize_t>TILE_ROWS, stop - a)):
                packed = ws.gram + (a + r) * ws.stride + first + panel * D_PANEL
                for b in range(min(<Py_ssize_t>D_PANEL, stop - first - panel * D_PANEL)):
                    packed[b] += (<double*>products)[r * D_PANEL + b]


cdef inline int gram_task(void* context, Py_ssize_t task, int worker) except -1 nogil:
    """A group of new columns against themselves and all before them. The last, and largest, goes first."""
    cdef WorkingSet* ws = <WorkingSet*>context
    cdef Py_ssize_t a, b, size = ws.by_columns.size, n = ws.design.n
    cdef Py_ssize_t first = ws.n_old + ((size - ws.n_old - 1) // GROUP - task) * GROUP, stop = min(first + GROUP, size)
    for a in range(stop):
        for b in range(first, stop):
            ws.gram[a * ws.stride + b] = -ws.columns[a].mean * ws.columns[b].mean
    for a in range((n - 1) // DEPTH + 1):
        add_products(ws, first, stop, a * DEPTH, min(<Py_ssize_t>DEPTH, n - a * DEPTH))
        checkpoint()
    for a in range(first):
        for b in range(first, stop):
            ws.gram[b * ws.stride + a] = ws.gram[a * ws.stride + b]
    return 0


cdef inline int require_room(Py_ssize_t n_values) except -1 nogil:
    if n_values > UNCHECKED_VALUES:
        with gil:
            from fastml._runtime.memory import require_memory
            require_memory(n_values * sizeof(double), "Growing the working set", "Raise alpha, or lower n_jobs.")
    return 0


cdef inline int widen_gram(WorkingSet* ws, Py_ssize_t size) except -1 nogil:
    cdef Scratch storage = Scratch(NULL)
    cdef Py_ssize_t a, stride = min(size + size // 2, ws.design.p) // 16 * 16 + 24
    require_room(stride * stride)
    cdef double* gram = <double*>take(&storage, stride * stride * sizeof(double))
    for a in range(ws.n_old):
        memcpy(gram + a * stride, ws.gram + a * ws.stride, ws.n_old * sizeof(double))
    release(&ws.gram_storage)
    ws.gram, ws.stride, ws.gram_storage = gram, stride, storage
    return 0


cdef inline int join(WorkingSet* ws, Py_ssize_t count, const double* start) except -1 nogil:
    """Admits the first `count` candidates, with their coefficients in `start`, or at zero if that is NULL."""
    cdef const Design* d = ws.design
    cdef Descent* s = &ws.descent
    cdef Py_ssize_t a, n_values = 0, size = ws.by_columns.size + count, n_groups = (count + GROUP - 1) // GROUP
    ws.n_old, ws.by_columns.size = ws.by_columns.size, size
    for a in range(ws.n_old, size):
        ws.columns[a], ws.has_joined[ws.features[a]] = outline(d, ws.features[a]), True
        s.w[a] = start[ws.features[a]] if start else 0
        n_values += ws.columns[a].length
    require_room(n_values)
    cdef double* values = <double*>take(&ws.scratch, n_values * sizeof(double))
    for a in range(ws.n_old, size):
        ws.columns[a].values = values
        values += ws.columns[a].length
    parallel_for(copy_task, ws, n_groups, d.n_threads if 8 * n_values > THREADED_ENTRIES else 1)
    s.f = ws.by_columns
    if not d.starts and size <= max(<Py_ssize_t>SMALL_GRAM, min(2 * d.n, <Py_ssize_t>sqrt(d.n * d.p / 2.0))):
        if size > ws.stride:
            widen_gram(ws, size)
        parallel_for(gram_task, ws, n_groups, d.n_threads if size * n_values > 8 * THREADED_ENTRIES else 1)
        s.f.gram, s.f.stride, s.f.origin, s.f.state_size = ws.gram, ws.stride, ws.correlations, size
    compute_state(&s.f, s.w, s.state)
    return 0


cdef inline int resume(WorkingSet* ws, const double* start) except -1 nogil:
    """Takes an empty set to the coefficients `start`, or to zero if that is NULL."""
    cdef Py_ssize_t j, count = 0
    for j in range(ws.design.p if start else 0):
        if start[j] != 0:
            ws.features[count] = j
            count += 1
    if count:
        join(ws, count, start)
    return update_slopes(ws)


cdef inline int update_slopes(WorkingSet* ws) except -1 nogil:
    if ws.by_columns.size < ws.design.p:
        compute_state(&ws.by_columns, ws.descent.w, ws.residual)
        correlate(ws.design, ws.residual, ws.slopes)
        ws.n_passes += 1
    return 0


cdef inline double steepest_outsider(const WorkingSet* ws) noexcept nogil:
    cdef double slope, steepest = 0, error = slope_error(&ws.by_columns, ws.descent.w)
    cdef Py_ssize_t j
    for j in range(ws.design.p):
        slope = excess(ws.slopes[j], error * ws.design.norms[j], ws.descent.positive)
        if slope > steepest and not ws.has_joined[j] and ws.design.norms[j] > 0:
            steepest = slope
    return steepest


cdef inline Py_ssize_t list_candidates(WorkingSet* ws, double l1, Py_ssize_t* n_violators) noexcept nogil:
    """Lists the outsiders whose slope is near l1 or above. Those above it get positive scores."""
    cdef const Design* d = ws.design
    cdef Py_ssize_t* candidates = ws.features + ws.by_columns.size
    cdef Py_ssize_t j, count = 0
    cdef double error = slope_error(&ws.by_columns, ws.descent.w)
    n_violators[0] = 0
    for j in range(d.p):
        if excess(ws.slopes[j], NEAR * l1, ws.descent.positive) > 0 and not ws.has_joined[j] and d.norms[j] > 0:
            candidates[count] = j
            ws.scores[count] = excess(ws.slopes[j], l1, ws.descent.positive) / d.norms[j] - error
            n_violators[0] += ws.scores[count] > 0
            count += 1
    return count


cdef inline Py_ssize_t shortlist(WorkingSet* ws, Py_ssize_t count, Py_ssize_t quota) noexcept nogil:
    """Keeps about `quota` of the candidates, in order, by bisecting for a score that enough of them reach."""
    cdef Py_ssize_t* candidates = ws.features + ws.by_columns.size
    cdef Py_ssize_t a, _, n_above, n_kept = count
    cdef double middle, low = ws.scores[0], high = low
    for a in range(count):
        low, high = min(low, ws.scores[a]), max(high, ws.scores[a])
    for _ in range(40):
        if n_kept <= quota + quota // 8:
            break
        middle, n_above = (low + high) / 2, 0
        for a in range(count):
            n_above += ws.scores[a] >= middle
        if n_above >= quota:
            low, n_kept = middle, n_above
        else:
            high = middle
    n_kept = 0
    for a in range(count):
        if not ws.scores[a] < low:
            candidates[n_kept] = candidates[a]
            n_kept += 1
    return n_kept


cdef inline int descend_in_sets(
    WorkingSet* ws, double l1, double l2, double tol, Py_ssize_t max_sweeps
) except -1 nogil:
    """As `descend`, from n_sweeps = 0. The slopes are up to date before and after."""
    cdef Descent* s = &ws.descent
    cdef Py_ssize_t a, count, n_violators, n_sweeps, quota
    cdef bint solved = False, converged = False
    cdef bint eases_in = l1 > 0 and ws.design.p > ws.design.n and not ws.design.starts
    cdef double stage
    while True:
        stage = max(l1, EASING * steepest_outsider(ws)) if eases_in else l1
        count = list_candidates(ws, stage, &n_violators)
        if solved and not n_violators:
            return converged
        if s.n_sweeps >= max_sweeps:
            return bound_gap(ws, l1, tol)
        quota, n_sweeps = 0, max_sweeps - s.n_sweeps
        for a in range(s.f.size):
            quota += 2 * (s.w[a] != 0)
        quota = max(quota, <Py_ssize_t>FIRST_QUOTA)
        if count:
            count = shortlist(ws, count, quota)
            join(ws, count, NULL)
        solved = n_violators <= count and stage == l1
        if not solved:
            n_sweeps = min(n_sweeps, <Py_ssize_t>ROUGH_SWEEPS)
        converged = descend(s, stage, l2, tol, n_sweeps)
        update_slopes(ws)


cdef inline bint bound_gap(WorkingSet* ws, double l1, double tol) noexcept nogil:
    """Widens the set's gap to hold for all columns, when the sweeps have run out. Returns whether it meets tol.

    Shrinking the dual point by a factor makes it feasible, and the dual objective is concave and 0 at 0.
    """
    cdef Descent* s = &ws.descent
    cdef double steepest = steepest_outsider(ws)
    if steepest > l1:
        s.gap += (1 - l1 / steepest) * (objective(s, s.w, s.state) - s.gap)
    return s.gap <= tol * s.f.total
