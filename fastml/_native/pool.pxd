# The thread pool as kernels see it. The implementation is src/runtime/pool.pyx.

# One block of a job. `worker` is below the n_threads given to parallel_for, and indexes scratch space.
ctypedef int (*BlockFunction)(void* job, Py_ssize_t block, int worker) except -1 nogil

# Runs blocks 0 .. n_blocks - 1 on up to n_threads threads, the caller's among them, and raises the first
# exception of any. Call it without the GIL. While the pool is busy, the caller runs every block itself.
cdef int parallel_for(BlockFunction function, void* job, Py_ssize_t n_blocks, int n_threads) except -1 nogil

# Raises after Ctrl-C, or when another block of the region has failed. It costs a clock reading.
# parallel_for calls it between blocks; call it within any block or loop that can run for 100 ms.
cdef int checkpoint() except -1 nogil
