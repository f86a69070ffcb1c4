/*
 * A strided copy moves equal runs of bytes, at regular strides. Every layout, parity and
 * component of a segment reduces to a few of them, so the code that copies knows nothing else.
 */
#ifndef MGI_HALO_STRIDED_COPY_H
#define MGI_HALO_STRIDED_COPY_H

#include <mgi/detail/portable.h>

/* Four dimensions, and components. */
#define MGI_STRIDED_COPY_LOOPS 5

/* All fields of all endpoints that share a GPU are named in one kernel argument. */
#define MGI_MAX_BASES 256

#define MGI_STRIDED_COPY_THREADS 256
#define MGI_STRIDED_COPY_WORDS_EACH_THREAD 8
#define MGI_TILE_WORDS (MGI_STRIDED_COPY_THREADS * MGI_STRIDED_COPY_WORDS_EACH_THREAD)

typedef struct mgi_strided_copy_end {
    uint64_t offset; /* From its base; in a buffer, an address. */
    uint64_t flip;   /* Is added to that in every other update. */
    int64_t strides[MGI_STRIDED_COPY_LOOPS];
    int32_t base; /* Which field; or -1. */
} mgi_strided_copy_end_t;

/* n / divisor is (the high half of n * multiplier, plus n) >> shift, for n below 2^31. */
typedef struct mgi_divisor {
    uint32_t divisor, multiplier, shift;
} mgi_divisor_t;

typedef struct mgi_strided_copy {
    mgi_strided_copy_end_t from, to;
    uint64_t run_bytes;
    uint32_t loops, counts[MGI_STRIDED_COPY_LOOPS]; /* The innermost first. */

    /* For a GPU, which takes a tile of words with each block. */
    uint32_t word_bytes, words, first_tile;
    mgi_divisor_t
        divisors[MGI_STRIDED_COPY_LOOPS]; /* By the words of a run, and then by each count. */
} mgi_strided_copy_t;

typedef struct mgi_strided_copy_job {
    const mgi_strided_copy_t *copies;
    const uint32_t *copy_of_tile;
    uint64_t is_odd;
    char *bases[MGI_MAX_BASES];
} mgi_strided_copy_job_t;

MGI_INLINE char *mgi_strided_copy_start(const mgi_strided_copy_end_t *end, char *const *bases,
                                        bool is_odd)
{
    return (char *)((end->base < 0 ? 0 : (uintptr_t)bases[end->base]) + end->offset +
                    (is_odd ? end->flip : 0));
}

#endif
