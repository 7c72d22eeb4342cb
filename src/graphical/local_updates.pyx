"""Approximate inference by local updates on factors that hold energies: belief propagation and Gibbs sampling.

Both sweep over the variables in blocks that are at least twice as long as the span of any factor. Blocks
of one parity then share no factor's variables, so the even ones run at once, and then the odd ones.

Belief propagation keeps the logarithms of each factor's messages, and of each variable's belief: the sum of
its messages. To update a factor, multiply its table by each variable's cavity (belief less message), project
on each variable and take that cavity out again. It stops when no update moves a belief by over `tol`.
"""

from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport BlockFunction, checkpoint, parallel_for
from graphical.factors cimport (
    Factors, arity, exponentiate, fill, largest_table, load_logs, locate, most_states, n_entries, peak, scope_of,
    table_of, unpack, weight_of,
)
from runtime.arrays cimport address
from runtime.scratch cimport Scratch, release, take
from tree.seeds cimport random_fraction

cdef enum:
    MIN_BLOCK = 4096

cdef double TINY = 1e-280  # a sum below this may have lost terms to underflow
cdef double NEGLIGIBLE = -40  # a state this far below the likeliest does not hold up convergence

cdef struct Sweep:
    Factors model
    const int32_t* evidence  # a state, or -1
    int64_t* incident_start
    int32_t* incident  # the factors of each variable
    Py_ssize_t block_length, n_blocks, most_states, parity, number
    int n_threads
    # Belief propagation
    const int64_t* state_start
    int64_t* message_start
    double* messages
    double* beliefs
    double* changes  # per block
    double damping
    Py_ssize_t largest_table
    # Gibbs sampling
    int32_t* state
    uint64_t seed

cdef struct Workspace:
    double* potentials
    const double* source  # the table and the weight that `potentials` came from
    double weight
    double* product
    double* cavities  # logarithms
    double* scaled  # their exponentials
    double* sums


cdef int prepare(Sweep* sweep, model, evidence, int n_threads, Scratch* scratch) except -1:
    memset(sweep, 0, sizeof(Sweep))
    sweep.model, sweep.evidence, sweep.n_threads = unpack(model), <const int32_t*>address(evidence), n_threads
    cdef const Factors* factors = &sweep.model
    cdef Py_ssize_t f, k, span = 0, n = factors.n_variables
    cdef int64_t* starts = <int64_t*>memset(take(scratch, 8 * (n + 2)), 0, 8 * (n + 2))
    sweep.incident_start, sweep.incident = starts, <int32_t*>take(scratch, 4 * factors.scope_start[factors.n_factors])
    for k in range(factors.scope_start[factors.n_factors]):
        starts[factors.scope[k] + 2] += 1
    for k in range(n):
        starts[k + 2] += starts[k + 1]
    for f in range(factors.n_factors):
        for k in range(factors.scope_start[f], factors.scope_start[f + 1]):
            sweep.incident[starts[factors.scope[k] + 1]] = f
            starts[factors.scope[k] + 1] += 1
            span = max(span, abs(factors.scope[k] - scope_of(factors, f)[0]))
    sweep.block_length, sweep.most_states = max(2 * span, <Py_ssize_t>MIN_BLOCK), most_states(factors)
    sweep.n_blocks = (n + sweep.block_length - 1) // sweep.block_length
    return 0


cdef int run_sweep(Sweep* sweep, BlockFunction function) except -1 nogil:
    cdef Py_ssize_t parity
    for parity in range(2):
        sweep.parity = parity
        parallel_for(function, sweep, (sweep.n_blocks + 1 - parity) // 2, sweep.n_threads)
    sweep.number += 1
    return 0


cdef void apply_axes(const Factors* model, Py_ssize_t f, double* table, const double* vectors,
                     bint in_logs) noexcept nogil:
    """Multiplies a table over f's variables by one vector per axis."""
    cdef Py_ssize_t axis, j, s, size, before = 1, after = n_entries(model, f)
    cdef double* run
    for axis in range(arity(model, f)):
        size, run = model.sizes[scope_of(model, f)[axis]], table
        after //= size
        for _ in range(before):
            for s in range(size):
                for j in range(after):
                    run[j] = run[j] + vectors[s] if in_logs else run[j] * vectors[s]
                run += after
        before, vectors = before * size, vectors + size


cdef inline double log_add(double a, double b) noexcept nogil:
    return max(a, b) if min(a, b) == -INFINITY else max(a, b) + log(1 + exp(-fabs(a - b)))


cdef void project_axes(const Factors* model, Py_ssize_t f, const double* table, double* sums,
                       bint in_logs) noexcept nogil:
    """Sums a table over f's variables onto each axis."""
    cdef Py_ssize_t axis, j, s, size, before = 1, after = n_entries(model, f)
    cdef const double* run
    for axis in range(arity(model, f)):
        size, run = model.sizes[scope_of(model, f)[axis]], table
        after //= size
        fill(sums, size, -INFINITY if in_logs else 0)
        for _ in range(before):
            for s in range(size):
                for j in range(after):
                    sums[s] = log_add(sums[s], run[j]) if in_logs else sums[s] + run[j]
                run += after
        before, sums = before * size, sums + size


cdef void log_marginals(const Factors* model, Py_ssize_t f, Workspace* work, Py_ssize_t n_sums) noexcept nogil:
    """Sets `sums` to the logarithms of the projections of factor times cavities."""
    cdef Py_ssize_t s, n = n_entries(model, f)
    if work.source != table_of(model, f) or work.weight != weight_of(model, f):
        work.source, work.weight = table_of(model, f), weight_of(model, f)
        load_logs(model, f, work.potentials)
        exponentiate(work.potentials, n, work.potentials)
    memcpy(work.product, work.potentials, n * sizeof(double))
    apply_axes(model, f, work.product, work.scaled, False)
    project_axes(model, f, work.product, work.sums, False)
    for s in range(n_sums):
        if work.sums[s] < TINY and work.cavities[s] > -INFINITY:
            load_logs(model, f, work.product)
            apply_axes(model, f, work.product, work.cavities, True)
            project_axes(model, f, work.product, work.sums, True)
            return
        work.sums[s] = log(work.sums[s])


cdef double update_factor(Sweep* sweep, Py_ssize_t f, Workspace* work) noexcept nogil:
    """Returns the most that the undamped update moves a logarithm of a belief, relative to its peak."""
    cdef const int32_t* scope = scope_of(&sweep.model, f)
    cdef double* messages = sweep.messages + sweep.message_start[f]
    cdef double* belief
    cdef Py_ssize_t axis, s, size, at = 0
    cdef double shift, top, step, change = 0
    for axis in range(arity(&sweep.model, f)):
        belief, size = sweep.beliefs + sweep.state_start[scope[axis]], sweep.model.sizes[scope[axis]]
        for s in range(size):
            work.cavities[at + s] = belief[s] - messages[at + s]
        exponentiate(work.cavities + at, size, work.scaled + at)
        at += size
    log_marginals(&sweep.model, f, work, at)
    at = 0
    for axis in range(arity(&sweep.model, f)):
        belief, size = sweep.beliefs + sweep.state_start[scope[axis]], sweep.model.sizes[scope[axis]]
        shift, top = peak(work.sums + at, size), peak(belief, size)
        for s in range(size):
            if work.sums[at + s] > -INFINITY:
                step = (work.sums[at + s] - shift) - (belief[s] - top)
                if max(work.sums[at + s] - shift, belief[s] - top) > NEGLIGIBLE:
                    change = max(change, fabs(step))
                messages[at + s] += (1 - sweep.damping) * step
                belief[s] += (1 - sweep.damping) * step
            elif belief[s] > -INFINITY:  # a state without support is ruled out for good
                belief[s], change = -INFINITY, 1
        at += size
    return change


cdef int propagate_block(void* context, Py_ssize_t k, int worker) except -1 nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t block = 2 * k + sweep.parity, first = block * sweep.block_length, i, v, f, work_done = 0
    cdef Py_ssize_t n = min(sweep.block_length, sweep.model.n_variables - first), room = sweep.largest_table + 64
    cdef Scratch scratch = Scratch(NULL)
    cdef double change = 0
    cdef double* memory = <double*>take(&scratch, 5 * room * sizeof(double))
    cdef Workspace work = Workspace(memory, NULL, 0, memory + room, memory + 2 * room, memory + 3 * room,
                                    memory + 4 * room)
    try:
        for i in range(n):
            v = first + (n - 1 - i if sweep.number % 2 else i)  # there and back, so that news travels both ways
            for k in range(sweep.incident_start[v], sweep.incident_start[v + 1]):
                f = sweep.incident[k]
                if arity(&sweep.model, f) > 1 and scope_of(&sweep.model, f)[0] == v:
                    change = max(change, update_factor(sweep, f, &work))
                    work_done += room
                    if work_done > 1 << 18:
                        work_done = checkpoint()
        sweep.changes[block] = change
    finally:
        release(&scratch)
    return 0


cdef int start_beliefs(Sweep* sweep, Scratch* scratch) except -1 nogil:
    """From the evidence and the factors of one variable, which need no messages."""
    cdef const Factors* model = &sweep.model
    cdef Py_ssize_t f, v, s, k, n_messages = 0
    cdef double top
    sweep.largest_table, sweep.changes = largest_table(model), <double*>take(scratch, 8 * sweep.n_blocks)
    sweep.message_start = <int64_t*>take(scratch, 8 * model.n_factors)
    for v in range(model.n_variables):
        for s in range(model.sizes[v]):
            sweep.beliefs[sweep.state_start[v] + s] = 0 if sweep.evidence[v] in (-1, s) else -INFINITY
    for f in range(model.n_factors):
        sweep.message_start[f], v = n_messages, scope_of(model, f)[0]
        if arity(model, f) == 1:
            for s in range(model.sizes[v]):
                sweep.beliefs[sweep.state_start[v] + s] -= weight_of(model, f) * table_of(model, f)[s]
        else:
            for k in range(arity(model, f)):
                n_messages += model.sizes[scope_of(model, f)[k]]
    for v in range(model.n_variables):  # or an offset in the energies would swallow the messages' digits
        top = peak(sweep.beliefs + sweep.state_start[v], model.sizes[v])
        for k in range(sweep.state_start[v], sweep.state_start[v + 1]):
            sweep.beliefs[k] -= top if top > -INFINITY else 0
    sweep.messages = <double*>memset(take(scratch, 8 * n_messages), 0, 8 * n_messages)
    return 0


cdef bint normalise_beliefs(Sweep* sweep) noexcept nogil:
    """Turns them into probabilities, unless some variable has no state left."""
    cdef Py_ssize_t v, s
    cdef double* belief
    cdef double total
    for v in range(sweep.model.n_variables):
        belief, total = sweep.beliefs + sweep.state_start[v], 0
        exponentiate(belief, sweep.model.sizes[v], belief)
        for s in range(sweep.model.sizes[v]):
            total += belief[s]
        if total == 0:
            return False
        for s in range(sweep.model.sizes[v]):
            belief[s] /= total
    return True


def propagate(model, evidence, state_start, marginals, Py_ssize_t max_iter, double tol, double damping,
              int n_threads):
    """Writes the marginals. Returns the sweeps made, the last one's change, and whether any state is possible."""
    cdef Scratch scratch = Scratch(NULL)
    cdef Sweep sweep
    cdef double change = INFINITY
    try:
        prepare(&sweep, model, evidence, n_threads, &scratch)
        sweep.state_start, sweep.beliefs = <const int64_t*>address(state_start), <double*>address(marginals)
        sweep.damping = damping
        with nogil:
            start_beliefs(&sweep, &scratch)
            while sweep.number < max_iter and change > tol:
                run_sweep(&sweep, propagate_block)
                change = peak(sweep.changes, sweep.n_blocks)
        return sweep.number, change, normalise_beliefs(&sweep)
    finally:
        release(&scratch)


cdef int32_t draw_state(const Sweep* sweep, int32_t v, double* logs, double* conflicts) noexcept nogil:
    """From the conditional of v. While the chain is in an impossible state, among those that break fewest factors."""
    cdef const Factors* model = &sweep.model
    cdef Py_ssize_t k, f, s, stride = 0, size = model.sizes[v]
    cdef const double* energies
    cdef double weight, left = 0
    fill(logs, size, 0)
    fill(conflicts, size, 0)
    for k in range(sweep.incident_start[v], sweep.incident_start[v + 1]):
        f = sweep.incident[k]
        if sweep.number or arity(model, f) == 1:  # the first sweep makes the starting state
            energies, weight = table_of(model, f) + locate(model, f, sweep.state, v, &stride), weight_of(model, f)
            for s in range(size):
                if energies[s * stride] < INFINITY:
                    logs[s] -= weight * energies[s * stride]
                else:
                    conflicts[s] -= 1
    cdef double fewest = peak(conflicts, size)
    for s in range(size):
        logs[s] = logs[s] if conflicts[s] == fewest else -INFINITY
    exponentiate(logs, size, logs)
    for s in range(size):
        left += logs[s]
        logs[s] = left
    left *= random_fraction(sweep.seed, sweep.number * model.n_variables + v)
    k = 0
    for s in range(size - 1):
        k += logs[s] <= left
    return k


cdef int resample_block(void* context, Py_ssize_t k, int worker) except -1 nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t v, first = (2 * k + sweep.parity) * sweep.block_length
    cdef Scratch scratch = Scratch(NULL)
    cdef double* logs = <double*>take(&scratch, 2 * sweep.most_states * sizeof(double))
    for v in range(first, min(first + sweep.block_length, sweep.model.n_variables)):
        if sweep.evidence[v] < 0:
            sweep.state[v] = draw_state(sweep, v, logs, logs + sweep.most_states)
    release(&scratch)
    return 0


cdef bint is_possible(const Factors* model, const int32_t* state) noexcept nogil:
    cdef Py_ssize_t f, unused
    for f in range(model.n_factors):
        if table_of(model, f)[locate(model, f, state, -1, &unused)] == INFINITY:
            return False
    return True


def gibbs(model, evidence, uint64_t seed, Py_ssize_t burn_in, Py_ssize_t thin, samples, int n_threads):
    """Fills the rows of `samples` (int8 or int32), unless the chain is in an impossible state at the first."""
    cdef Scratch scratch = Scratch(NULL)
    cdef Sweep sweep
    cdef void* out = address(samples)
    cdef bint narrow = samples.itemsize == 1
    cdef Py_ssize_t row, v, n_rows = len(samples), n = len(evidence)
    try:
        prepare(&sweep, model, evidence, n_threads, &scratch)
        with nogil:
            sweep.seed, sweep.state = seed, <int32_t*>memcpy(take(&scratch, 4 * n), sweep.evidence, 4 * n)
            for row in range(n_rows):
                while sweep.number <= burn_in + (row + 1) * thin:
                    run_sweep(&sweep, resample_block)
                if row == 0 and not is_possible(&sweep.model, sweep.state):
                    with gil:
                        return False
                for v in range(n):
                    if narrow:
                        (<signed char*>out)[row * n + v] = sweep.state[v]
                    else:
                        (<int32_t*>out)[row * n + v] = sweep.state[v]
        return True
    finally:
        release(&scratch)
