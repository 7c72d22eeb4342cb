"""Collapsed Gibbs sampling of a Dirichlet-process mixture of Gaussians (Neal 2000, algorithm 3), with Dahl's
(2003) sequentially allocated splits and merges.

The rows are given where the normal-inverse-Wishart prior has mean 0 and scale I. A cluster of n rows has
kappa_n = kappa + n, nu_n = nu + n, a mean m and a scale S = L D L'. A new row x adds g (x - m)(x - m)' to S, with
g = kappa_n / (kappa_n + 1). The cluster's log evidence is evidence[n] - nu_n / 2 log det S, and every
probability below is a ratio of two of those.
"""

import numpy as np

from fastml._runtime.memory import require_memory

from libc.math cimport INFINITY, M_PI, exp, lgamma, log, log1p
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, memset

from fastml._native.pool cimport checkpoint
from runtime.arrays cimport address, reserve
from tree.seeds cimport random_below, random_fraction

cdef double LEAST_RATIO = 1e-6  # if taking a row out shrinks det S by more, subtraction is too inexact

cdef enum:  # the records before those of the clusters
    EMPTY = -4
    FIRST = -3
    SECOND = -2
    MERGED = -1

cdef struct Cluster:  # followed by m, 1 / D, and the columns of L
    Py_ssize_t n
    double log_det


cdef class Sampler:
    cdef readonly Py_ssize_t k  # slots in use. Between sweeps, none is empty
    cdef Py_ssize_t n, d, capacity, record_bytes
    cdef double alpha, kappa, nu
    cdef uint64_t seed, n_drawn
    cdef const double* rows
    cdef char* records
    cdef double* evidence  # by size, with the partition prior's factor alpha (n - 1)!
    cdef double* chances
    cdef double* residual
    cdef int32_t* labels
    cdef int32_t* members
    cdef list owner
    cdef object storage

    def __init__(self, rows, double alpha, double kappa, double nu, uint64_t seed):
        cdef Py_ssize_t i, n = rows.shape[0], d = rows.shape[1]
        self.n, self.d, self.alpha, self.kappa, self.nu, self.seed = n, d, alpha, kappa, nu, seed
        self.owner, self.rows, self.record_bytes = [rows], <double*>address(rows), sizeof(Cluster) + 8 * d * (d + 2)
        self.evidence = <double*>reserve(self.owner, 8 * (n + 2), True)
        self.chances = <double*>reserve(self.owner, 8 * (n + 2), False)
        self.residual = <double*>reserve(self.owner, 8 * d, False)
        self.labels = <int32_t*>reserve(self.owner, 4 * n, True)
        self.members = <int32_t*>reserve(self.owner, 4 * (n + 1), False)
        for i in range(n + 1):
            self.evidence[i + 1] = self.evidence[i] + log(i if i else alpha) + (
                lgamma((nu + i + 1) / 2) - lgamma((nu + (i + 1 - d)) / 2) + 0.5 * d * log(self.gain(i) / M_PI)
            )
        self.grow()
        self.clear(self.at(EMPTY))

    cdef int grow(self) except -1:
        cdef Py_ssize_t capacity = 2 * self.capacity + 4, n_bytes = (capacity - EMPTY) * self.record_bytes
        require_memory(n_bytes, f"Room for {capacity} clusters", "Lower weight_concentration_prior.")
        storage = np.empty(n_bytes // 8)
        if self.capacity:
            storage[: len(self.storage)] = self.storage
        self.storage, self.capacity = storage, capacity
        self.records = <char*>address(storage) - <Py_ssize_t>EMPTY * self.record_bytes
        return 0

    cdef inline Cluster* at(self, Py_ssize_t slot) noexcept nogil:
        return <Cluster*>(self.records + slot * self.record_bytes)

    cdef inline double gain(self, Py_ssize_t n) noexcept nogil:
        return (self.kappa + n) / (self.kappa + n + 1)

    cdef inline double uniform(self) noexcept nogil:
        self.n_drawn += 1
        return random_fraction(self.seed, self.n_drawn)

    cdef inline Py_ssize_t below(self, Py_ssize_t n) noexcept nogil:
        self.n_drawn += 1
        return random_below(self.seed, self.n_drawn, n)

    cdef inline double score(self, const Cluster* cluster) noexcept nogil:
        return self.evidence[cluster.n] - (self.nu + cluster.n) / 2 * cluster.log_det

    cdef void clear(self, Cluster* cluster) noexcept nogil:
        cdef Py_ssize_t j
        memset(cluster, 0, self.record_bytes)
        for j in range(self.d):
            (<double*>(cluster + 1))[self.d + j] = 1

    cdef Py_ssize_t free_slot(self) except -1 nogil:
        cdef Py_ssize_t slot
        for slot in range(self.k):
            if self.at(slot).n == 0:
                return slot
        if self.k == self.capacity:
            with gil:
                self.grow()
        self.clear(self.at(self.k))
        self.k += 1
        return self.k - 1

    cdef inline double distance(self, const Cluster* cluster, Py_ssize_t i) noexcept nogil:
        """(x - m)' S^-1 (x - m)."""
        cdef Py_ssize_t j, r, d = self.d
        cdef const double* mean = <const double*>(cluster + 1)
        cdef double* w = self.residual
        cdef double p, total = 0
        for j in range(d):
            w[j] = self.rows[i * d + j] - mean[j]
        for j in range(d):
            p = w[j]
            total += p * p * mean[d + j]
            for r in range(j + 1, d):
                w[r] -= p * mean[(2 + j) * d + r]
        return total

    cdef void change(self, Cluster* cluster, Py_ssize_t i, int sign) noexcept nogil:
        """Adds row i, or takes it out: a rank-one change of L D L' (Gill, Golub, Murray and Saunders 1974, C1)."""
        cdef Py_ssize_t j, r, d = self.d
        cdef double* mean = <double*>(cluster + 1)
        cdef double* w = self.residual
        cdef double step = sign / (self.kappa + (cluster.n + sign)), first = step * (self.kappa + cluster.n)
        cdef double p, shrink, beta, amount = first
        for j in range(d):
            w[j] = self.rows[i * d + j] - mean[j]
            mean[j] += step * w[j]
        for j in range(d):
            p = w[j]
            shrink = 1 / (1 + amount * p * p * mean[d + j])
            mean[d + j] *= shrink
            beta, amount = amount * p * mean[d + j], amount * shrink
            for r in range(j + 1, d):
                w[r] -= p * mean[(2 + j) * d + r]
                mean[(2 + j) * d + r] += beta * w[r]
        cluster.n += sign
        cluster.log_det += log(first / amount)

    cdef inline double joining(self, const Cluster* cluster, Py_ssize_t i) noexcept nogil:
        """What row i would add to the cluster's score."""
        cdef Py_ssize_t n = cluster.n
        cdef double growth = log(1 + self.gain(n) * self.distance(cluster, i))
        return self.evidence[n + 1] - self.evidence[n] - (cluster.log_det + (self.nu + n + 1) * growth) / 2

    cdef double staying(self, Py_ssize_t i) noexcept nogil:
        """What row i adds to its own cluster's score. Where that cannot be found in place, it is unseated."""
        cdef Py_ssize_t other, slot = self.labels[i]
        cdef Cluster* cluster = self.at(slot)
        cdef Py_ssize_t n = cluster.n - 1
        cdef double ratio = 1 - self.distance(cluster, i) / self.gain(n)
        if n and ratio > LEAST_RATIO:
            return self.evidence[n + 1] - self.evidence[n] + ((self.nu + n) * log(ratio) - cluster.log_det) / 2
        self.labels[i] = -1
        self.clear(cluster)
        for other in range(self.n if n else 0):
            if self.labels[other] == slot:
                self.change(cluster, other, 1)
        return 0

    cdef int reseat(self, Py_ssize_t i) except -1 nogil:
        cdef double* chances = self.chances
        cdef double stay = self.staying(i), total = 0
        cdef double top = self.joining(self.at(EMPTY), i)
        cdef Py_ssize_t slot, own = self.labels[i]
        chances[self.k] = top
        for slot in range(self.k):
            if slot == own:
                chances[slot] = stay
            else:
                chances[slot] = self.joining(self.at(slot), i) if self.at(slot).n else -INFINITY
            top = max(top, chances[slot])
        for slot in range(self.k + 1):
            total += exp(chances[slot] - top) if chances[slot] > top - 40 else 0
            chances[slot] = total
        total, slot = total * self.uniform(), 0
        while slot < self.k and chances[slot] <= total:
            slot += 1
        if slot != own:
            slot = self.free_slot() if slot == self.k else slot
            if own >= 0:
                self.change(self.at(own), i, -1)
            self.change(self.at(slot), i, 1)
            self.labels[i] = slot
        return 0

    cdef double allocate(self, Py_ssize_t i, Py_ssize_t j, Py_ssize_t n_members) except? -1 nogil:
        """Grows FIRST from i and SECOND from j, and returns the log-probability of the choices.

        They are drawn if i and j share a cluster, and are the present ones if not. A member that joins SECOND
        has its bits inverted.
        """
        cdef Py_ssize_t m, row
        cdef double odds, log_chance = 0
        cdef bint second, splitting = self.labels[i] == self.labels[j]
        self.clear(self.at(FIRST))
        self.clear(self.at(SECOND))
        self.change(self.at(FIRST), i, 1)
        self.change(self.at(SECOND), j, 1)
        for m in range(n_members):
            row = m + self.below(n_members - m)
            self.members[m], self.members[row] = self.members[row], self.members[m]
            row = self.members[m]
            odds = self.joining(self.at(FIRST), row) - self.joining(self.at(SECOND), row)
            second = self.uniform() * (1 + exp(odds)) < 1 if splitting else self.labels[row] == self.labels[j]
            odds = odds if second else -odds
            log_chance -= odds if odds > 40 else log1p(exp(odds))
            self.change(self.at(SECOND if second else FIRST), row, 1)
            self.members[m] = ~row if second else row
            if m % 256 == 255:
                checkpoint()
        return log_chance

    cdef int split_or_merge(self) except -1 nogil:
        cdef Py_ssize_t row, n_members = 0, i = self.below(self.n), j = (i + 1 + self.below(self.n - 1)) % self.n
        cdef Py_ssize_t own = self.labels[i], other = self.labels[j]
        cdef double threshold = log(self.uniform()), log_ratio
        memcpy(self.at(MERGED), self.at(own), self.record_bytes)
        for row in range(self.n):
            if self.labels[row] == other != own:
                self.change(self.at(MERGED), row, 1)
            if (self.labels[row] == own or self.labels[row] == other) and row != i and row != j:
                self.members[n_members] = row
                n_members += 1
            if row % 256 == 255:
                checkpoint()
        if own == other:
            log_ratio = -self.allocate(i, j, n_members) - self.score(self.at(own))
            if threshold < log_ratio + self.score(self.at(FIRST)) + self.score(self.at(SECOND)):
                self.split(own, j, n_members)
            return 0
        log_ratio = self.score(self.at(MERGED)) - self.score(self.at(own)) - self.score(self.at(other))
        if threshold < log_ratio and threshold < log_ratio + self.allocate(i, j, n_members):  # which is at most 0
            memcpy(self.at(own), self.at(MERGED), self.record_bytes)
            self.clear(self.at(other))
            for row in range(self.n):
                self.labels[row] = own if self.labels[row] == other else self.labels[row]
        return 0

    cdef int split(self, Py_ssize_t own, Py_ssize_t j, Py_ssize_t n_members) except -1 nogil:
        cdef Py_ssize_t m, slot = self.free_slot()
        memcpy(self.at(own), self.at(FIRST), self.record_bytes)
        memcpy(self.at(slot), self.at(SECOND), self.record_bytes)
        self.labels[j] = slot
        for m in range(n_members):
            if self.members[m] < 0:
                self.labels[~self.members[m]] = slot
        return 0

    cdef int rebuild(self) except -1 nogil:
        """Numbers the clusters by first appearance, and sheds the rounding of past subtractions."""
        cdef Py_ssize_t i
        cdef int32_t* numbers = <int32_t*>memset(self.members, -1, 4 * self.k)
        self.k = 0
        for i in range(self.n):
            if numbers[self.labels[i]] < 0:
                numbers[self.labels[i]] = self.k
                self.clear(self.at(self.k))
                self.k += 1
            self.labels[i] = numbers[self.labels[i]]
            self.change(self.at(self.labels[i]), i, 1)
            if i % 256 == 255:
                checkpoint()
        return 0

    cdef double log_joint(self) noexcept nogil:
        cdef Py_ssize_t slot
        cdef double total = lgamma(self.alpha) - lgamma(self.alpha + self.n)
        for slot in range(self.k):
            total += self.score(self.at(slot))
        return total

    def start(self, const int32_t[::1] labels, Py_ssize_t k):
        """Seats the rows in clusters numbered below k <= n, and returns log p(rows, partition)."""
        while self.capacity < k:
            self.grow()
        memcpy(self.labels, &labels[0], 4 * self.n)
        self.k = k
        with nogil:
            self.rebuild()
        return self.log_joint()

    def sweep(self, Py_ssize_t n_proposals):
        """Returns log p(rows, partition)."""
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.n):
                self.reseat(i)
                if i % 16 == 15:
                    checkpoint()
            for _ in range(n_proposals if self.n > 1 else 0):
                self.split_or_merge()
                checkpoint()
            self.rebuild()
        return self.log_joint()

    def partition(self):
        labels = np.empty(self.n, np.int32)
        memcpy(address(labels), self.labels, 4 * self.n)
        return labels
