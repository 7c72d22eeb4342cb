# A Gaussian against a row with missing values (NaN): the density of the rest, and the moments of the gaps.
#
# With precision P and z = x - mean, the missing part m of z has covariance 1 / P[m, m] and mean
# -(1 / P[m, m]) P[m, o] z[o]. The density of the observed part o is that of the row completed with this mean,
# divided by the peak of the missing part's own density.

from libc.math cimport M_PI, isnan, log, sqrt


cdef struct Bells:  # the components
    Py_ssize_t d
    const double* means
    const double* factors  # U with U U' = P: d x d and upper triangular, or without `precisions` its diagonal
    const double* precisions
    const double* log_scales  # the logarithms of U's diagonal
    const double* offsets


cdef struct GappedRow:
    const double* x
    Py_ssize_t n_missing
    Py_ssize_t* missing  # columns
    double* z  # completed
    double* root  # R, lower triangular with rows n_missing apart. R' R is the covariance of the missing part
    double* pull


cdef inline Py_ssize_t find_gaps(GappedRow* row, const double* x, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j, n = 0
    for j in range(d):
        row.missing[n] = j
        n += isnan(x[j]) != 0
    row.x, row.n_missing = x, n
    return n


cdef inline double invert_block(const double* precision, Py_ssize_t d, GappedRow* row) noexcept nogil:
    """Sets row.root to the inverse of the Cholesky factor of P[m, m]. Returns log det R."""
    cdef Py_ssize_t a, b, c, m = row.n_missing
    cdef double* root = row.root
    cdef double entry, total, log_determinant = 0
    for a in range(m):  # the diagonal holds reciprocals from the start
        for b in range(a + 1):
            total = entry = precision[row.missing[a] * d + row.missing[b]]
            for c in range(b):
                total -= root[a * m + c] * root[b * m + c]
            root[a * m + b] = total * root[b * m + b] if b < a else 1 / sqrt(max(total, 1e-16 * entry))
        log_determinant += log(root[a * m + a])
    for a in range(m):
        for b in range(a):
            total = 0
            for c in range(b, a):
                total += root[a * m + c] * root[c * m + b]
            root[a * m + b] = -total * root[a * m + a]
    return log_determinant


cdef inline double complete(const Bells* bells, Py_ssize_t k, GappedRow* row) noexcept nogil:
    """Sets row.z, and for full covariances row.root. Returns log det R."""
    cdef Py_ssize_t a, b, j, d = bells.d, m = row.n_missing
    cdef double total, log_determinant = 0
    for j in range(d):
        row.z[j] = row.x[j] - bells.means[k * d + j]
    for a in range(m):
        row.z[row.missing[a]] = 0
    if not bells.precisions:
        for a in range(m):
            log_determinant -= bells.log_scales[k * d + row.missing[a]]
        return log_determinant
    cdef const double* precision = bells.precisions + k * d * d
    log_determinant = invert_block(precision, d, row)
    for a in range(m):
        row.pull[a] = 0
        for j in range(d):
            row.pull[a] += precision[row.missing[a] * d + j] * row.z[j]
    for a in range(m):
        total = 0
        for b in range(a + 1):
            total += row.root[a * m + b] * row.pull[b]
        for b in range(a + 1):
            row.z[row.missing[b]] -= row.root[a * m + b] * total
    return log_determinant


cdef inline double observed_density(const Bells* bells, Py_ssize_t k, GappedRow* row) noexcept nogil:
    """Its logarithm, plus the component's offset."""
    cdef Py_ssize_t i, j, d = bells.d
    if row.n_missing == d:
        return bells.offsets[k]
    cdef double white, total = complete(bells, k, row) - 0.5 * (d - row.n_missing) * log(2 * M_PI)
    for j in range(d):
        white = 0 if bells.precisions else row.z[j] * bells.factors[k * d + j]
        for i in range(j + 1 if bells.precisions else 0):
            white += row.z[i] * bells.factors[(k * d + i) * d + j]
        total += bells.log_scales[k * d + j] - 0.5 * white * white
    return total + bells.offsets[k]


cdef inline void add_expected_moments(
    const Bells* bells, Py_ssize_t k, GappedRow* row, const double* origin, double weight, double* totals
) noexcept nogil:
    """To the weight, the d sums of x - origin, and their d or d x d products."""
    cdef Py_ssize_t a, b, c, d = bells.d, m = row.n_missing
    cdef double* products = totals + 1 + d
    cdef double total
    complete(bells, k, row)
    totals[0] += weight
    for a in range(d):
        row.z[a] += bells.means[k * d + a] - origin[a]
        totals[1 + a] += weight * row.z[a]
    if not bells.precisions:
        for a in range(d):
            products[a] += weight * row.z[a] * row.z[a]
        for a in range(m):
            products[row.missing[a]] += weight / bells.factors[k * d + row.missing[a]] ** 2
        return
    for a in range(d):
        for b in range(d):
            products[a * d + b] += weight * (row.z[a] * row.z[b])
    for a in range(m):
        for b in range(m):
            total = 0
            for c in range(max(a, b), m):
                total += row.root[c * m + a] * row.root[c * m + b]
            products[row.missing[a] * d + row.missing[b]] += weight * total
