"""The process-wide thread pool.

Workers are Python threads parked outside the GIL. One caller at a time owns them for a region: it invites
each worker once. Of n threads, each first claims every n-th block, which it may still have in cache from the
last region, and then helps with the others' shares. A worker moves through

    SPINNING <-> ASLEEP        SPINNING or ASLEEP -> INVITED -> WORKING -> SPINNING

The owner withdraws an invitation that was not taken up, so it never waits for a worker to wake.
"""

import os
import threading

from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.math cimport fabs
from libc.time cimport time_t

from runtime.atomic cimport compare_and_swap, exchange, fetch_add, load


cdef extern from "vector.h" nogil:
    void cpu_relax()

cdef extern from "pythread.h" nogil:
    unsigned long thread_id "PyThread_get_thread_ident"()
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interruptible)

cdef extern from "<time.h>" nogil:
    struct timespec:
        time_t tv_sec
        long tv_nsec
    int TIME_UTC
    int timespec_get(timespec* time, int base)

cdef enum:
    MAX_WORKERS = 511
    NAP_MICROSECONDS = 50

cdef enum:
    SPINNING, ASLEEP, INVITED, WORKING

cdef double SPIN_SECONDS = 300e-6  # bridges the Python between two regions of one fit
cdef double SIGNAL_SECONDS = 0.05

cdef struct Worker:
    Py_ssize_t state
    PyThread_type_lock alarm
    unsigned long thread
    char own_cache_line[104]

cdef struct Share:
    Py_ssize_t next_block
    char own_cache_line[120]

cdef struct Region:
    BlockFunction function
    void* job
    Py_ssize_t n_blocks
    Py_ssize_t n_shares
    Py_ssize_t failed
    unsigned long owner

cdef Worker workers[MAX_WORKERS]
cdef Share shares[MAX_WORKERS + 1]
cdef int n_workers
cdef Region region
cdef Py_ssize_t busy
cdef object first_error
cdef PyThread_type_lock never_released
cdef unsigned long main_thread
cdef double last_signal_check = 0
cdef double shared_seconds = 0


class Cancelled(BaseException):
    """Unwinds a block whose region has failed elsewhere. It never leaves the pool."""


cdef inline double now() noexcept nogil:
    cdef timespec time
    timespec_get(&time, TIME_UTC)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef bint in_region(unsigned long thread) noexcept nogil:
    cdef int w
    for w in range(n_workers):
        if workers[w].thread == thread:
            return True
    return thread == region.owner


cdef int checkpoint() except -1 nogil:
    global last_signal_check
    cdef unsigned long thread = thread_id()
    if load(&region.failed) and in_region(thread):
        with gil:
            raise Cancelled
    if thread == main_thread and fabs(now() - last_signal_check) > SIGNAL_SECONDS:
        last_signal_check = now()
        with gil:
            PyErr_CheckSignals()
    return 0


cdef int claim_blocks(int worker) except -1 nogil:
    cdef Py_ssize_t block, n = region.n_shares, turn
    cdef Share* share
    for turn in range(n):
        share = &shares[(worker + turn) % n]
        while load(&share.next_block) < region.n_blocks:
            block = fetch_add(&share.next_block, n)
            if block < region.n_blocks:
                region.function(region.job, block, worker)
                checkpoint()
    return 0


cdef void record(error) noexcept:
    global first_error
    if first_error is None:
        first_error = error
    exchange(&region.failed, True)


cdef void await_invitation(Worker* worker) noexcept nogil:
    cdef double since = now()
    while not compare_and_swap(&worker.state, INVITED, WORKING):
        while load(&worker.state) != INVITED:
            cpu_relax()
            if fabs(now() - since) > SPIN_SECONDS and compare_and_swap(&worker.state, SPINNING, ASLEEP):
                PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
                since = now()


def serve(int index):
    """The life of one worker thread."""
    cdef Worker* worker = &workers[index]
    worker.thread = thread_id()
    while True:
        try:
            with nogil:
                while True:
                    await_invitation(worker)
                    claim_blocks(index + 1)
                    exchange(&worker.state, SPINNING)
        except BaseException as error:
            record(error)
        exchange(&worker.state, SPINNING)


cdef PyThread_type_lock held_lock() except NULL:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    if lock == NULL:
        raise MemoryError
    PyThread_acquire_lock(lock, WAIT_LOCK)
    return lock


cdef int hire(int wanted) except -1:
    global n_workers
    cdef int index
    for index in range(n_workers, wanted):
        workers[index].state = SPINNING
        workers[index].alarm = held_lock()
        workers[index].thread = 0
        n_workers += 1  # first, so that an interrupted start cannot put two threads in one slot
        try:
            threading.Thread(target=serve, args=(index,), name=f"fastml-{index + 1}", daemon=True).start()
        except RuntimeError:  # out of threads: the slot stays empty, and its invitations are withdrawn
            pass
    return 0


cdef int dismiss(int n_invited) except -1 nogil:
    """Returns once no worker is inside the region."""
    cdef double since = now()
    cdef int w
    for w in range(n_invited):
        compare_and_swap(&workers[w].state, INVITED, SPINNING)
        while load(&workers[w].state) == WORKING:
            cpu_relax()
            if fabs(now() - since) > SPIN_SECONDS:
                PyThread_acquire_lock_timed(never_released, NAP_MICROSECONDS, False)
                if not load(&region.failed):
                    checkpoint()
    return 0


cdef int run_region(int n_invited) except -1 nogil:
    global shared_seconds
    cdef double start = now()
    cdef int w
    if n_workers < n_invited:
        with gil:
            hire(n_invited)
    for w in range(n_invited):
        if exchange(&workers[w].state, INVITED) == ASLEEP:
            PyThread_release_lock(workers[w].alarm)
    claim_blocks(0)
    dismiss(n_invited)
    shared_seconds += now() - start
    return 0


ctypedef int (*UncheckedRegion)(int n_invited) noexcept nogil


cdef int raise_pending() except -1:
    return -1


cdef int fail_region(int n_invited, bint owner_raised) except -1:
    """Stops the workers, frees the pool and raises the region's first exception."""
    global first_error
    try:
        if owner_raised:
            raise_pending()
    except BaseException as owner_error:
        record(owner_error)
    with nogil:
        dismiss(n_invited)
    error, first_error = first_error, None
    region.failed, region.owner = False, 0
    exchange(&busy, False)
    raise error


cdef int parallel_for(BlockFunction function, void* job, Py_ssize_t n_blocks, int n_threads) except -1 nogil:
    cdef int n_invited = min(n_threads - 1, n_blocks - 1, <int>MAX_WORKERS)
    cdef Py_ssize_t block
    cdef bint owner_raised
    if n_invited <= 0 or not compare_and_swap(&busy, False, True):
        for block in range(n_blocks):
            function(job, block, 0)
            checkpoint()
        return 0
    region.function, region.job, region.n_blocks = function, job, n_blocks
    region.n_shares, region.owner = n_invited + 1, thread_id()
    for block in range(region.n_shares):
        shares[block].next_block = block
    # `try` would need the GIL, so the cast leaves an exception pending for fail_region to collect.
    owner_raised = (<UncheckedRegion><void*>run_region)(n_invited) < 0
    if owner_raised or load(&region.failed):
        with gil:
            fail_region(n_invited, owner_raised)
    region.owner = 0
    exchange(&busy, False)
    return 0


cdef int call_python(void* task, Py_ssize_t block, int worker) except -1 nogil:
    with gil:
        (<object>task)(block)
    return 0


def run(task, Py_ssize_t n_blocks, int n_threads):
    """Calls task(block) for each block. Tasks overlap only while they release the GIL."""
    cdef void* job = <void*>task
    with nogil:
        parallel_for(call_python, job, n_blocks, n_threads)


def seconds_in_regions():
    """The time so far for which callers have shared their work. The rest of a call's time is serial."""
    return shared_seconds


def reset():
    """Starts with no workers: at import, and in a forked child, which has inherited none of the threads."""
    global n_workers, busy, first_error, main_thread, never_released
    n_workers, busy, first_error = 0, False, None
    region.failed, region.owner = False, 0
    main_thread = threading.main_thread().ident
    never_released = held_lock()


reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=reset)
