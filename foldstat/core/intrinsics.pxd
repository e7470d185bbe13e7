# Built-ins of GCC and Clang. Each compiles to one or two instructions on x86-64 and AArch64.

from libc.stdint cimport int64_t, uint64_t

cdef extern from * nogil:
    ctypedef unsigned long long uint128_t "__uint128_t"

    int count_leading_zeros "__builtin_clzll" (unsigned long long word)
    int count_trailing_zeros "__builtin_ctzll" (unsigned long long word)
    int count_set_bits "__builtin_popcountll" (unsigned long long word)
    void prefetch "__builtin_prefetch" (const void* address)
    bint add_overflows "__builtin_add_overflow" (int64_t left, int64_t right, int64_t* total)
    uint64_t swap_bytes "__builtin_bswap64" (uint64_t word)
