# Sequentially consistent operations on one machine word, from the compiler's builtins.

cdef extern from * nogil:
    enum:
        SEQUENTIAL "__ATOMIC_SEQ_CST"
    Py_ssize_t atomic_load "__atomic_load_n"(Py_ssize_t* word, int order)
    Py_ssize_t atomic_exchange "__atomic_exchange_n"(Py_ssize_t* word, Py_ssize_t value, int order)
    Py_ssize_t fetch_add "__sync_fetch_and_add"(Py_ssize_t* word, Py_ssize_t amount)
    bint compare_and_swap "__sync_bool_compare_and_swap"(Py_ssize_t* word, Py_ssize_t old, Py_ssize_t new)


cdef inline Py_ssize_t load(Py_ssize_t* word) noexcept nogil:
    return atomic_load(word, SEQUENTIAL)


cdef inline Py_ssize_t exchange(Py_ssize_t* word, Py_ssize_t value) noexcept nogil:
    return atomic_exchange(word, value, SEQUENTIAL)
