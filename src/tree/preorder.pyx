"""Passes over a tree whose nodes are in preorder, so that node k's left child is k + 1. None recurses."""

import numpy as np

from libc.stdint cimport int32_t, uint8_t


def is_complete(const int32_t[::1] feature, Py_ssize_t n_features):
    """Whether the features, negative in leaves, are in range and spell exactly one binary tree."""
    cdef Py_ssize_t node, unfilled = 1
    cdef bint broken = False
    with nogil:
        for node in range(feature.shape[0]):
            broken |= (unfilled == 0) | (feature[node] >= n_features)
            unfilled += 2 * (feature[node] >= 0) - 1
    return unfilled == 0 and not broken


def link(const int32_t[::1] feature):
    """Each node's right child (-1 in a leaf), and its depth, for a complete tree."""
    cdef Py_ssize_t node, n = feature.shape[0], n_waiting = 0
    right_array, depth_array = np.full(n, -1, np.intp), np.zeros(n, np.intp)
    cdef Py_ssize_t[::1] right = right_array, depth = depth_array, waiting = np.empty(n, np.intp)
    for node in range(n - 1):
        if feature[node] >= 0:
            waiting[n_waiting] = node
            n_waiting += 1
            depth[node + 1] = depth[node] + 1
        else:
            n_waiting -= 1
            right[waiting[n_waiting]] = node + 1
            depth[node + 1] = depth[waiting[n_waiting]] + 1
    return right_array, depth_array


def sum_upward(const Py_ssize_t[::1] right, double[:, ::1] values):
    """Replaces each row of `values` by the sum over that node's subtree."""
    cdef Py_ssize_t node, c
    with nogil:
        for node in range(right.shape[0] - 1, -1, -1):
            if right[node] >= 0:
                for c in range(values.shape[1]):
                    values[node, c] += values[node + 1, c] + values[right[node], c]


def visit(const Py_ssize_t[::1] left, const Py_ssize_t[::1] right):
    """The preorder of the nodes that node 0 reaches, under any numbering. None if they are no tree."""
    cdef Py_ssize_t node, n = left.shape[0], n_seen = 0, n_waiting = 1
    order_array = np.empty(n, np.intp)
    cdef Py_ssize_t[::1] order = order_array, waiting = np.zeros(n + 2, np.intp)
    cdef uint8_t[::1] seen = np.zeros(n, np.uint8)
    while n_waiting:
        n_waiting -= 1
        node = waiting[n_waiting]
        if not 0 <= node < n or seen[node]:
            return None
        seen[node], order[n_seen] = True, node
        n_seen += 1
        if left[node] >= 0:
            waiting[n_waiting], waiting[n_waiting + 1] = right[node], left[node]
            n_waiting += 2
    return order_array[:n_seen]


def trace(const Py_ssize_t[::1] right, const Py_ssize_t[:] leaves, Py_ssize_t[::1] nodes):
    """Writes the nodes from the root to each leaf, one path after another."""
    cdef Py_ssize_t i, node, k = 0
    with nogil:
        for i in range(leaves.shape[0]):
            node = 0
            while right[node] >= 0:
                nodes[k] = node
                node, k = right[node] if leaves[i] >= right[node] else node + 1, k + 1
            nodes[k] = node
            k += 1


cdef struct Link:  # a node of a skew heap, highest alpha on top
    double alpha, gain, n_splits
    Py_ssize_t first, second


cdef Py_ssize_t meld(Link* links, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    cdef Py_ssize_t top = -1
    cdef Py_ssize_t* hole = &top
    while a >= 0 and b >= 0:
        if links[b].alpha > links[a].alpha:
            a, b = b, a
        hole[0], hole = a, &links[a].first
        links[a].second, a = links[a].first, links[a].second
    hole[0] = max(a, b)
    return top


def weakest_links(const Py_ssize_t[::1] right, const double[::1] gain):
    """For each split: the alpha at which it becomes a leaf, the cost that adds, and whether it ever does so
    before an ancestor. A split absorbs the collapses below it that would come later than its own."""
    cdef Py_ssize_t node, below, n = right.shape[0]
    cdef double[:, ::1] table = np.zeros((n, sizeof(Link) // 8))
    cdef Py_ssize_t[::1] heaps = np.full(n, -1, np.intp)
    alone_array = np.asarray(right) >= 0
    cdef uint8_t[::1] alone = alone_array.view(np.uint8)
    cdef Link* links = <Link*>&table[0, 0]
    cdef Link* own
    with nogil:
        for node in range(n - 1, -1, -1):
            if right[node] < 0:
                continue
            own, below = links + node, meld(links, heaps[node + 1], heaps[right[node]])
            own[0] = Link(gain[node], gain[node], 1, -1, -1)
            while below >= 0 and links[below].alpha >= own.alpha:
                own.gain += links[below].gain
                own.n_splits += links[below].n_splits
                own.alpha, alone[below] = own.gain / own.n_splits, False
                below = meld(links, links[below].first, links[below].second)
            own.first, heaps[node] = below, node
    return np.asarray(table[:, 0]), np.asarray(table[:, 1]), alone_array
