"""Between Python's collections of items and arrays of their numbers."""

from collections.abc import Mapping

import numpy as np

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongAndOverflow
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.set cimport PyFrozenSet_New, PySet_Add
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcmp

cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* op)

cdef enum:
    SIGNAL_MASK = 0xFFFF
    SMALL = 1 << 22


@cython.final
cdef class Numbering:
    """Numbers items as they are met. A small integer is then looked up in a table, and is not hashed again."""

    cdef dict numbers
    cdef int32_t[::1] of_small  # 1 + the number, or 0

    def __init__(self, Py_ssize_t n_entries):
        self.numbers, self.of_small = {}, np.zeros(min(4 * n_entries, <Py_ssize_t>SMALL), np.int32)

    cdef inline int32_t of(self, item) except -1:
        cdef int overflow
        cdef long value = PyLong_AsLongAndOverflow(item, &overflow) if type(item) is int else -1
        cdef bint small = 0 <= value < self.of_small.shape[0]
        if small and self.of_small[value]:
            return self.of_small[value] - 1
        cdef PyObject* known = PyDict_GetItemWithError(self.numbers, item)
        cdef int32_t number = <object>known if known else self.numbers.setdefault(item, len(self.numbers))
        if small:
            self.of_small[value] = number + 1
        return number


def encode(list baskets):
    """Returns each basket's start, the numbers of its items, and the item of each number."""
    cdef Py_ssize_t b, end = 0
    cdef int64_t[::1] starts = np.zeros(len(baskets) + 1, np.int64)
    for b, basket in enumerate(baskets):
        if type(basket) is not list and type(basket) is not tuple and type(basket) is not frozenset:
            if isinstance(basket, (str, bytes)) or not hasattr(basket, "__iter__"):
                raise TypeError(f"Basket {b} is {basket!r}. Each basket must be a list or a set of items.")
            if type(basket) is not set and isinstance(basket, Mapping):
                raise TypeError(f"Basket {b} is a mapping. Pass lists of items, or a one-hot frame of the records.")
            basket = baskets[b] = basket.tolist() if hasattr(basket, "tolist") else list(basket)
        starts[b + 1] = starts[b] + len(basket)
    cdef int32_t[::1] codes = np.empty(starts[len(baskets)], np.int32)
    cdef Numbering numbering = Numbering(codes.shape[0])
    for b, basket in enumerate(baskets):
        for item in basket:
            if end == starts[b + 1]:
                break
            codes[end] = numbering.of(item)
            end += 1
        if end != starts[b + 1]:
            raise RuntimeError(f"Basket {b} changed while it was read.")
        if not b & SIGNAL_MASK:
            PyErr_CheckSignals()
    return starts.base, codes.base, list(numbering.numbers)


def count_holders(const int64_t[::1] starts, const int32_t[::1] codes, Py_ssize_t n_items):
    """How many baskets hold each item, once or more."""
    cdef int32_t[::1] counts = np.zeros(n_items, np.int32), last_holder = np.full(n_items, -1, np.int32)
    cdef Py_ssize_t b, k
    with nogil:
        for b in range(starts.shape[0] - 1):
            for k in range(starts[b], starts[b + 1]):
                counts[codes[k]] += last_holder[codes[k]] != b
                last_holder[codes[k]] = b
    return counts.base


cdef inline tuple tuple_of(const int32_t* columns, Py_ssize_t length, list labels):
    cdef tuple items = PyTuple_New(length)
    cdef Py_ssize_t k
    for k in range(length):
        Py_INCREF(labels[columns[k]])
        PyTuple_SET_ITEM(items, k, labels[columns[k]])
    return items


def itemsets_of(list levels, list labels, bint as_tuples):
    """The itemsets of levels[0], levels[1], ...: rows of a count and columns, sorted by the columns.

    A frozenset is a copy of the set of all but its last item, which saves hashing the others again.
    """
    cdef object[::1] sets = np.empty(sum([len(level) for level in levels]), object)
    cdef bint atomic = all([type(label) in (str, int, float) for label in labels])
    cdef const int32_t[:, ::1] rows, shorter = np.zeros((1, 1), np.int32)
    cdef Py_ssize_t i, parent, first = 0, first_shorter = 0, length = 0
    for rows in levels:
        parent = 0
        for i in range(rows.shape[0]):
            if as_tuples:
                itemset = tuple_of(&rows[i, 1], length + 1, labels)
            else:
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
