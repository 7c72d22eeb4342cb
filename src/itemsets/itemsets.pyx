"""Between Python's collections of items and arrays of their numbers."""

import numpy as np

from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.set cimport PyFrozenSet_New, PySet_Add
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* op)

cdef enum:
    SIGNAL_MASK = 0xFFFF


def encode(list baskets):
    """Numbers the items as they are met. Returns each basket's start, the numbers, and the items."""
    cdef dict numbers = {}
    cdef Py_ssize_t b, end = 0
    cdef int64_t[::1] starts = np.zeros(len(baskets) + 1, np.int64)
    cdef PyObject* known
    for b, basket in enumerate(baskets):
        if type(basket) is not list and type(basket) is not tuple and type(basket) is not frozenset:
            if isinstance(basket, (str, bytes)) or not hasattr(basket, "__iter__"):
                raise TypeError(f"Basket {b} is {basket!r}. Each basket must be a list or a set of items.")
            basket = baskets[b] = basket.tolist() if hasattr(basket, "tolist") else list(basket)
        starts[b + 1] = starts[b] + len(basket)
    cdef int32_t[::1] codes = np.empty(starts[len(baskets)], np.int32)
    for b, basket in enumerate(baskets):
        for item in basket:
            if end == starts[b + 1]:
                break
            known = PyDict_GetItemWithError(numbers, item)
            codes[end] = <object>known if known else numbers.setdefault(item, len(numbers))
            end += 1
        if end != starts[b + 1]:
            raise RuntimeError(f"Basket {b} changed while it was read.")
        if not b & SIGNAL_MASK:
            PyErr_CheckSignals()
    return starts.base, codes.base, list(numbers)


def frozensets(list levels, list labels):
    """The itemsets of levels[0], levels[1], ...: rows of a count and columns, sorted by the columns.

    Each is a copy of the set of all but its last item, which saves hashing the others again.
    """
    cdef object[::1] sets = np.empty(sum([len(level) for level in levels]), object)
    cdef bint atomic = all([type(label) in (str, int, float) for label in labels])
    cdef const int32_t[:, ::1] rows, shorter = np.zeros((1, 1), np.int32)
    cdef Py_ssize_t i, parent, first = 0, first_shorter = 0, length = 0
    for rows in levels:
        parent = 0
        for i in range(rows.shape[0]):
            while length and memcmp(&shorter[parent, 1], &rows[i, 1], length * sizeof(int32_t)):
                parent += 1
            itemset = PyFrozenSet_New(sets[first_shorter + parent] if length else ())
            PySet_Add(itemset, labels[rows[i, length + 1]])
            if atomic:  # it can be in no cycle, and the collector would visit millions of them in vain
                PyObject_GC_UnTrack(<void*>itemset)
            sets[first + i] = itemset
            if not i & SIGNAL_MASK:
                PyErr_CheckSignals()
        shorter, first_shorter, first, length = rows, first, first + rows.shape[0], length + 1
    return sets.base
