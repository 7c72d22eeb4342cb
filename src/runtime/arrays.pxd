# Raw pointers into memory that Python objects own.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

cdef enum:
    SMALL_BYTES = 1 << 15


cdef inline void* address(array) except? NULL:
    """Of a contiguous array that outlives the pointer, or NULL for None."""
    cdef Py_buffer view
    if array is None:
        return NULL
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* start = view.buf
    PyBuffer_Release(&view)
    return start


cdef inline void* reserve(list owner, Py_ssize_t n_bytes, bint zeroed) except NULL:
    """Bytes that start on a cache line, and live as long as `owner`."""
    if n_bytes < SMALL_BYTES:
        array = bytearray(n_bytes + 64)
    else:  # NumPy leaves pages untouched, and asks for huge ones
        import numpy
        array = (numpy.zeros if zeroed else numpy.empty)(n_bytes + 64, "u1")
    owner.append(array)
    return <void*>((<size_t>address(array) + 63) & ~<size_t>63)
