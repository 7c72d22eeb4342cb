# Working memory for one block of a job: take pieces as needed, and release them all in a `finally`.

from libc.stdlib cimport free, malloc

cdef struct Scratch:
    void* newest  # each allocation begins with a pointer to the one before


cdef inline void* take(Scratch* scratch, Py_ssize_t n_bytes) except NULL nogil:
    """Uninitialised bytes that start on a cache line and may be overrun by one vector."""
    cdef void** piece = <void**>malloc(n_bytes + 128)
    if piece == NULL:
        with gil:
            raise MemoryError(f"Could not allocate {n_bytes} bytes of working memory.")
    piece[0], scratch.newest = scratch.newest, piece
    return <void*>((<size_t>piece + 64) & ~<size_t>63)


cdef inline void release(Scratch* scratch) noexcept nogil:
    cdef void* piece
    while scratch.newest:
        piece = scratch.newest
        scratch.newest = (<void**>piece)[0]
        free(piece)
