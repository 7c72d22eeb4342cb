"""Predictions from neighbours. Query q's neighbours are entries indptr[q] .. indptr[q + 1] of `indices`."""

import numpy as np

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t
from libc.string cimport memset

from fastml._native.pool cimport parallel_for
from runtime.scratch cimport Scratch, release, take

cdef enum:
    BLOCK = 2048

cdef struct Job:
    const Py_ssize_t* indices
    const Py_ssize_t* indptr
    const double* weights
    Py_ssize_t n_queries
    Py_ssize_t width  # classes or outputs
    const int32_t* labels
    const double* targets
    Py_ssize_t* winners
    double* out


cdef int tally_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Scratch scratch = Scratch(NULL)
    cdef double* votes = <double*>take(&scratch, job.width * sizeof(double))
    cdef Py_ssize_t query, at, label, winner
    cdef double total, most, weight
    memset(votes, 0, job.width * sizeof(double))
    for query in range(block * BLOCK, min((block + 1) * BLOCK, job.n_queries)):
        total, most, winner = 0, 0, -1
        for at in range(job.indptr[query], job.indptr[query + 1]):
            weight = job.weights[at] if job.weights else 1
            votes[job.labels[job.indices[at]]] += weight
            total += weight
        for at in range(job.indptr[query], job.indptr[query + 1]):
            label = job.labels[job.indices[at]]
            if votes[label] > most or (votes[label] == most and label < winner):
                most, winner = votes[label], label
            if job.out and votes[label]:
                job.out[query * job.width + label] = votes[label] / total
            votes[label] = 0
        job.winners[query] = winner
    release(&scratch)
    return 0


cdef int average_block(void* context, Py_ssize_t block, int worker) except -1 nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t query, at, j
    cdef double total, weight
    cdef double* out
    for query in range(block * BLOCK, min((block + 1) * BLOCK, job.n_queries)):
        total, out = 0, job.out + query * job.width
        for at in range(job.indptr[query], job.indptr[query + 1]):
            weight = job.weights[at] if job.weights else 1
            total += weight
            for j in range(job.width):
                out[j] += weight * job.targets[job.indices[at] * job.width + j]
        for j in range(job.width):
            out[j] = out[j] / total if total else NAN
    return 0


@cython.boundscheck(False)  # takes the address of an array that may be empty
cdef Job plan(const Py_ssize_t[::1] indices, const Py_ssize_t[::1] indptr, const double[::1] weights, Py_ssize_t width):
    cdef Job job = Job(&indices[0], &indptr[0], NULL, indptr.shape[0] - 1, width, NULL, NULL, NULL, NULL)
    if weights is not None:
        job.weights = &weights[0]
    return job


def tally(
    indices, indptr, weights, const int32_t[::1] labels, Py_ssize_t n_classes, double[:, ::1] shares, int n_threads
):
    """Each query's class with the most weight: the lowest of a tie, or -1 if none has any.

    `shares`, if given, holds zeros and receives every class's share of the weight.
    """
    cdef Job job = plan(indices, indptr, weights, n_classes)
    cdef Py_ssize_t[::1] winners = np.empty(job.n_queries, np.intp)
    job.labels, job.winners, job.out = &labels[0], &winners[0], NULL if shares is None else &shares[0, 0]
    with nogil:
        parallel_for(tally_block, &job, (job.n_queries + BLOCK - 1) // BLOCK, n_threads)
    return winners.base


def average(indices, indptr, weights, const double[:, ::1] targets, int n_threads):
    """Each query's weighted mean of the targets, or NaN without any weight."""
    cdef Job job = plan(indices, indptr, weights, targets.shape[1])
    cdef double[:, ::1] means = np.zeros((job.n_queries, job.width))
    job.targets, job.out = &targets[0, 0], &means[0, 0]
    with nogil:
        parallel_for(average_block, &job, (job.n_queries + BLOCK - 1) // BLOCK, n_threads)
    return means.base


def inverse_distances(const double[::1] distances, const Py_ssize_t[::1] indptr):
    """Weights in proportion to 1 / distance, the nearest having 1.

    Neighbours at distance 0 share all the weight. An undefined distance has none, unless all are undefined.
    """
    cdef double[::1] weights = np.empty(distances.shape[0])
    cdef Py_ssize_t query, at
    cdef double least
    with nogil:
        for query in range(indptr.shape[0] - 1):
            least = INFINITY
            for at in range(indptr[query], indptr[query + 1]):
                least = distances[at] if distances[at] < least else least
            for at in range(indptr[query], indptr[query + 1]):
                if distances[at] == least or least == INFINITY:
                    weights[at] = 1
                else:
                    weights[at] = least / distances[at] if distances[at] < INFINITY else 0
    return weights.base
