# Probabilities from decision values: Platt's sigmoid per pair of classes, and the coupling of the pairs.

from libc.math cimport log

from simd.elementary cimport vd_logistic
from simd.vector cimport (
    D_LANES, vd, vd_fma, vd_load, vd_max, vd_min, vd_splat, vd_sum,
)

cdef enum:
    NEWTON_STEPS = 100

cdef struct Sample:  # padded to whole vectors with weight 0
    Py_ssize_t n
    double* decisions
    double* labels  # the smoothed probability of the first class
    double* weights

cdef struct Derivatives:  # of the log loss of logistic(a f + b)
    double a, b, aa, ab, bb


cdef inline Derivatives differentiate(const Sample* sample, double a, double b) noexcept nogil:
    cdef vd f, p, w, slope, bend
    cdef vd da = vd_splat(0), db = da, daa = da, dab = da, dbb = da
    cdef Py_ssize_t i = 0
    while i < sample.n:
        f, w = vd_load(sample.decisions + i), vd_load(sample.weights + i)
        p = vd_logistic(vd_fma(vd_splat(a), f, vd_splat(b)))
        slope, bend = w * (p - vd_load(sample.labels + i)), w * p * (vd_splat(1) - p)
        da, db = da + slope * f, db + slope
        daa, dab, dbb = daa + bend * f * f, dab + bend * f, dbb + bend
        i += D_LANES
    return Derivatives(vd_sum(da), vd_sum(db), vd_sum(daa), vd_sum(dab), vd_sum(dbb))


cdef inline void fit_sigmoid(Sample* sample, Py_ssize_t n_first, double* out) noexcept nogil:
    """out = (A, B), where 1 / (1 + exp(A f + B)) is the probability of the first n_first rows' class.

    Newton's method. A step is halved until the slope at its end shows that it has not gone far too far.
    """
    cdef double first = 0, second = 0, a = 0, b, da, db, determinant, decrement, length
    cdef Derivatives at, ahead
    cdef Py_ssize_t i
    for i in range(sample.n):
        first += sample.weights[i] if i < n_first else 0
        second += 0 if i < n_first else sample.weights[i]
    if not (first and second):  # a class of no weight never wins
        out[0], out[1] = 0, -40 if first else 40
        return
    for i in range(sample.n):
        sample.labels[i] = (first + 1) / (first + 2) if i < n_first else 1 / (second + 2)
    b = log((first + 1) / (second + 1))
    at = differentiate(sample, a, b)
    for _ in range(NEWTON_STEPS):
        at.aa, at.bb = at.aa * (1 + 1e-9) + 1e-100, at.bb * (1 + 1e-9)
        determinant = at.aa * at.bb - at.ab * at.ab
        da, db = (at.ab * at.b - at.bb * at.a) / determinant, (at.ab * at.a - at.aa * at.b) / determinant
        decrement, length = -(da * at.a + db * at.b), 1
        if not decrement > 1e-12 * at.bb:
            break
        ahead = differentiate(sample, a + da, b + db)
        while da * ahead.a + db * ahead.b > decrement / 4 and length > 1e-9:
            length /= 2
            ahead = differentiate(sample, a + length * da, b + length * db)
        a, b, at = a + length * da, b + length * db, ahead
    out[0], out[1] = -a, -b


cdef inline void couple(vd* first_wins, Py_ssize_t k, vd* system, vd* p) noexcept nogil:
    """Class probabilities p from pairwise ones r, for one row per lane. `system` has room for k * k.

    p minimises sum (r_ji p_i - r_ij p_j)^2 = p'Qp with sum(p) = 1 (the second method of Wu, Lin and Weng),
    so it is proportional to the solution of (Q + 11')p = 1, whose matrix is positive definite.
    """
    cdef Py_ssize_t i, j, m, pair = 0
    cdef vd r, s, factor, one = vd_splat(1), total = vd_splat(0)
    for i in range(k):
        system[i * k + i] = p[i] = one
    for i in range(k):
        for j in range(i + 1, k):
            r = vd_min(vd_max(first_wins[pair], vd_splat(1e-7)), vd_splat(1 - 1e-7))
            s, pair = one - r, pair + 1
            system[i * k + i] += s * s
            system[j * k + j] += r * r
            system[i * k + j] = one - r * s
    for i in range(k):
        for j in range(i + 1, k):
            factor = -system[i * k + j] / system[i * k + i]
            p[j] = vd_fma(factor, p[i], p[j])
            for m in range(j, k):
                system[j * k + m] = vd_fma(factor, system[i * k + m], system[j * k + m])
    for i in range(k - 1, -1, -1):
        for j in range(i + 1, k):
            p[i] -= system[i * k + j] * p[j]
        p[i] = p[i] / system[i * k + i]
    for i in range(k):
        p[i] = vd_max(p[i], vd_splat(1e-300))
        total += p[i]
    for i in range(k):
        p[i] = p[i] / total
