/* The per-row loops of CPU endpoints, built once for each instruction set and chosen at run time.
 */
#ifndef MGI_CHANNEL_CPU_SIMD_H
#define MGI_CHANNEL_CPU_SIMD_H

#include <mgi/detail/worker.h>

#include <string.h>

typedef struct mgi_simd {
    const char *name;

    /* Sets to[i] to mgi_hash_pick(mgi_hash(key i), choices). */
    void (*pick)(const void *keys, size_t stride, size_t count, uint32_t choices, int *to);

    /*
     * Appends rows to their outboxes, and returns how many. It stops at the first row that is not
     * bound for one endpoint, or whose outbox has no room.
     */
    size_t (*scatter)(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                      size_t row_bytes, const int *to, size_t count);
} mgi_simd_t;

/* GCC's own expansion of memcpy() moves only 16 bytes at a time. */
static inline __attribute__((always_inline)) void
mgi_copy_row(char *restrict into, const char *restrict row, size_t bytes)
{
    typedef char chunk_t __attribute__((vector_size(32), aligned(1), may_alias));
    size_t at = 0;
    for (; __builtin_constant_p(bytes) && at + sizeof(chunk_t) <= bytes; at += sizeof(chunk_t))
        *(chunk_t *)(into + at) = *(const chunk_t *)(row + at);
    memcpy(into + at, row + at, bytes - at);
}

/* The widest that the processor has, up to the value of MGI_SIMD. */
const mgi_simd_t *mgi_simd_choose(uint64_t widest_allowed);

#endif
