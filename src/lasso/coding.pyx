"""Sparse codes of signals over a dictionary D, whose rows are atoms, and the steps that learn D."""

import numpy as np

from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from distance.tile cimport D_PANEL, PRODUCTS, round_up, tile
from fastml._native.pool cimport checkpoint, parallel_for
from lasso.descent cimport Descent, allocate, descend, excess, restart
from lasso.pursuit cimport SOLVED, UNFINISHED, Pursuit, follow_path, match
from lasso.quadratic cimport Quadratic, subtract_rows
from linear.rows cimport dense_add, dense_dot
from runtime.arrays cimport address, reserve
from runtime.scratch cimport Scratch, release, take
from simd.vector cimport D_LANES, TILE_ROWS, TILE_VECTORS, real, vd

cdef enum:
    BLOCK = 24  # signals per task: whole tiles
    THREADED_WORK = 200_000  # multiply-adds

cdef enum Method:
    OMP
    LARS
    LASSO_LARS
    LASSO_CD
    THRESHOLD

METHODS = ("omp", "lars", "lasso_lars", "lasso_cd", "threshold")

cdef struct Atoms:
    Py_ssize_t count, length, width  # width: the count, padded
    const double* values
    double* panels
    double* gram  # rows are `width` apart
    double* squares
    double* norms

cdef struct Job:
    const Atoms* atoms
    Py_ssize_t n
    const void* signals
    void* codes
    bint single_signals, single_codes, warm, positive
    Method method
    double alpha, tol
    Py_ssize_t limit
    double* tallies  # per block: work, and signals left unfinished


cdef void multiply(const Atoms* atoms, const double* signals, Py_ssize_t n, double* out) noexcept nogil:
    """out[i] = D signals[i]. It writes whole tiles of rows."""
    cdef const vd* rows[TILE_ROWS]
    cdef Py_ssize_t panel, i, r, first, length = atoms.length
    for panel in range((atoms.count - 1) // D_PANEL + 1):
        for i in range((n - 1) // TILE_ROWS + 1):
            first = i * TILE_ROWS
            for r in range(TILE_ROWS):
                rows[r] = <const vd*>(signals + min(first + r, n - 1) * length)
            tile(
                rows, <const vd*>(atoms.panels + panel * D_PANEL * length), length, TILE_VECTORS, PRODUCTS,
                <vd*>(out + first * atoms.width + panel * D_PANEL), atoms.width // D_LANES,
            )


cdef int gram_task(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Atoms* atoms = <Atoms*>context
    cdef Py_ssize_t first = block * BLOCK, n = min(<Py_ssize_t>BLOCK, atoms.count - first)
    multiply(atoms, atoms.values + first * atoms.length, n, atoms.gram + first * atoms.width)
    return 0


cdef int open_pursuit(Pursuit* p, const Job* job, Scratch* scratch) except -1 nogil:
    cdef const Atoms* atoms = job.atoms
    cdef Py_ssize_t width = atoms.width
    allocate(&p.descent, scratch, width, width)
    p.closed = <double*>take(scratch, (5 + (job.limit if job.method == OMP else 0)) * width * sizeof(double))
    p.scores, p.drift, p.signs = p.closed + width, p.closed + 2 * width, p.closed + 3 * width
    p.descent.w, p.basis = p.closed + 4 * width, p.closed + 5 * width
    p.width, p.rows = width, <const double**>take(scratch, width * sizeof(double*))
    p.descent.positive = job.positive
    p.descent.f = Quadratic(atoms.count, atoms.count, atoms.gram, width, NULL, atoms.squares, atoms.norms, NULL, 0)
    return 0


cdef int code_signal(Pursuit* p, const Job* job) except -1 nogil:
    """Fills in w. Returns whether the method came to its end.

    From w = 0 the path is much the shorter way to the lasso, so descent only finishes what it leaves.
    """
    cdef Descent* s = &p.descent
    cdef Py_ssize_t j
    cdef int ending
    if job.method == THRESHOLD:
        for j in range(s.f.size):
            s.w[j] = copysign(max(excess(s.f.origin[j], job.alpha, job.positive), 0), s.f.origin[j]) + 0.0
        return True
    if job.method != LASSO_CD or dense_dot(<const double*>s.w, s.w, s.f.size) == 0:
        s.factor.size = 0
        memcpy(s.state, s.f.origin, p.width * sizeof(double))
        if job.method == OMP:
            return match(p, job.limit) == 0
        ending = follow_path(p, job.alpha, job.limit, job.method != LARS)
        if job.method == LARS or ending == SOLVED:
            return True
        if job.method == LASSO_LARS and ending == UNFINISHED:
            return False
    restart(s)
    return descend(s, job.alpha, 0, job.tol, job.limit)


cdef int code_task(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef const Job* job = <Job*>context
    cdef Py_ssize_t count = job.atoms.count, length = job.atoms.length, width = job.atoms.width
    cdef Py_ssize_t i, j, first = block * BLOCK, n = min(<Py_ssize_t>BLOCK, job.n - first)
    cdef Scratch scratch = Scratch(NULL)
    cdef Pursuit p
    cdef double* signals = <double*>job.signals + first * length
    cdef double* products
    memset(&p, 0, sizeof(p))
    try:
        open_pursuit(&p, job, &scratch)
        if job.single_signals:
            signals = <double*>take(&scratch, n * length * sizeof(double))
            for j in range(n * length):
                signals[j] = (<const float*>job.signals)[first * length + j]
        products = <double*>take(&scratch, BLOCK * width * sizeof(double))
        memset(products, 0, n * width * sizeof(double))
        multiply(job.atoms, signals, n, products)
        for i in range(n):
            p.descent.f.origin = products + i * width
            p.descent.f.total = dense_dot(<const double*>signals + i * length, signals + i * length, length)
            if job.warm:
                memcpy(p.descent.w, <double*>job.codes + (first + i) * count, count * sizeof(double))
            else:
                memset(p.descent.w, 0, count * sizeof(double))
            job.tallies[2 * block + 1] += not code_signal(&p, job)
            if job.single_codes:
                for j in range(count):
                    (<float*>job.codes)[(first + i) * count + j] = <float>p.descent.w[j]
            else:
                memcpy(<double*>job.codes + (first + i) * count, p.descent.w, count * sizeof(double))
        job.tallies[2 * block] = p.descent.work
    finally:
        release(&scratch)
        release(&p.descent.factor.storage)
    return 0


cdef class Codebook:
    """A dictionary, packed for the tiles, with its Gram matrix if that is wanted."""

    cdef Atoms atoms
    cdef list memory

    def __init__(self, const double[:, ::1] dictionary, bint with_gram, int n_threads):
        cdef Atoms* atoms = &self.atoms
        cdef Py_ssize_t a, j, count = dictionary.shape[0], length = dictionary.shape[1]
        cdef Py_ssize_t width = round_up(count, 8 * D_LANES), height = round_up(count, TILE_ROWS) * with_gram
        self.memory = []
        atoms.count, atoms.length, atoms.width, atoms.values = count, length, width, &dictionary[0, 0]
        atoms.panels = <double*>reserve(self.memory, (length + height + 2) * width * sizeof(double), True)
        atoms.squares = atoms.panels + length * width
        atoms.norms, atoms.gram = atoms.squares + width, atoms.squares + 2 * width
        with nogil:
            for a in range(count):
                for j in range(length):
                    atoms.panels[(a // D_PANEL * length + j) * D_PANEL + a % D_PANEL] = dictionary[a, j]
            if with_gram:
                n_threads = n_threads if count * count * length > THREADED_WORK else 1
                parallel_for(gram_task, atoms, (count - 1) // BLOCK + 1, n_threads)
                for a in range(count):
                    atoms.squares[a] = atoms.gram[a * (width + 1)]
                    atoms.norms[a] = sqrt(atoms.squares[a])
        atoms.values = NULL

    def encode(
        self, signals, codes, str method, double alpha, Py_ssize_t limit, double tol, bint positive, bint warm,
        int n_threads,
    ):
        """Fills in `codes`, from which lasso_cd starts if `warm`: they must then be float64.

        `limit` bounds the atoms, steps or sweeps. Returns the work, and the number of unfinished signals.
        """
        cdef Py_ssize_t block, n = len(signals), n_blocks = (n - 1) // BLOCK + 1
        cdef double work = 0, n_unfinished = 0
        cdef list memory = []
        cdef Job job = Job(
            &self.atoms, n, address(signals), address(codes), signals.itemsize == 4, codes.itemsize == 4, warm,
            positive, METHODS.index(method), alpha, tol, limit, <double*>reserve(memory, 16 * n_blocks, True),
        )
        with nogil:
            parallel_for(code_task, &job, n_blocks, n_threads)
            for block in range(n_blocks):
                work, n_unfinished = work + job.tallies[2 * block], n_unfinished + job.tallies[2 * block + 1]
        return int(work), int(n_unfinished)

    def squared_length(self, const double[:, ::1] usage):
        """The sum of |D'w|^2 over the codes w, given the sum of w w'."""
        cdef double total = 0
        cdef Py_ssize_t a
        for a in range(self.atoms.count):
            total += dense_dot(&usage[a, 0], self.atoms.gram + a * self.atoms.width, self.atoms.count)
        return total


def summarise(const real[:, ::1] signals, const double[:, ::1] codes):
    """The sums of w w', w x', |x|^2 and |w|_1 over the signals x and their codes w."""
    cdef Py_ssize_t i, j, a, b, n_used, count = codes.shape[1], length = signals.shape[1]
    cdef double[:, ::1] usage = np.zeros((count, count)), pulls = np.zeros((count, length))
    cdef double[::1] x = np.empty(length)
    cdef Py_ssize_t[::1] used = np.empty(count, np.intp)
    cdef double w, energy = 0, size = 0
    with nogil:
        for i in range(codes.shape[0]):
            n_used = 0
            for j in range(count):
                used[n_used] = j
                n_used += codes[i, j] != 0
            for j in range(length):
                x[j] = signals[i, j]
            energy += dense_dot(&x[0], &x[0], length)
            for a in range(n_used):
                j = used[a]
                w = codes[i, j]
                size += fabs(w)
                dense_add(&x[0], w, &pulls[j, 0], length)
                for b in range(n_used):
                    usage[j, used[b]] += w * codes[i, used[b]]
            if i & 63 == 0:
                checkpoint()
    return usage.base, pulls.base, energy, size


def update_atoms(double[:, ::1] atoms, const double[:, ::1] usage, const double[:, ::1] pulls, bint positive):
    """Minimises the squared error over each atom in turn, within the unit ball (Mairal et al. 2010).

    An atom whose usage is 0 is only projected.
    """
    cdef Py_ssize_t a, j, count = atoms.shape[0], length = atoms.shape[1]
    cdef list memory = []
    cdef const double** rows = <const double**>reserve(memory, count * sizeof(double*), False)
    cdef double* step = <double*>reserve(memory, length * sizeof(double), False)
    cdef double scale
    with nogil:
        for a in range(count):
            rows[a] = &atoms[a, 0]
        for a in range(count):
            if usage[a, a] > 0:
                memcpy(step, &pulls[a, 0], length * sizeof(double))
                subtract_rows(rows, &usage[a, 0], count, step, length)
                dense_add(step, 1 / usage[a, a], &atoms[a, 0], length)
            for j in range(length if positive else 0):
                atoms[a, j] = max(atoms[a, j], 0)
            scale = 1 / max(sqrt(dense_dot(rows[a], rows[a], length)), 1)
            for j in range(length):
                atoms[a, j] *= scale
            checkpoint()
