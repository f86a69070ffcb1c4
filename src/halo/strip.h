/*
 * A strip is a copy of equal runs of bytes, at regular strides. Every layout, parity and component
 * of a segment comes down to a few, so the code that copies knows nothing else.
 */
#ifndef MGI_HALO_STRIP_H
#define MGI_HALO_STRIP_H

#include <mgi/detail/portable.h>

/* Four dimensions, and components. */
#define MGI_STRIP_LOOPS 5

/* All fields of all endpoints that share a GPU are named in one kernel argument. */
#define MGI_MOST_BASES 256

#define MGI_STRIP_THREADS 256
#define MGI_STRIP_WORDS_EACH_THREAD 8
#define MGI_TILE_WORDS (MGI_STRIP_THREADS * MGI_STRIP_WORDS_EACH_THREAD)

typedef struct mgi_strip_end {
    uint64_t offset; /* From its base; in a buffer, an address. */
    uint64_t flip;   /* Is added to that in every other update. */
    int64_t strides[MGI_STRIP_LOOPS];
    int32_t base; /* Which field; or -1. */
} mgi_strip_end_t;

/* n / divisor is (the high half of n * multiplier, plus n) >> shift, for n below 2^31. */
typedef struct mgi_divisor {
    uint32_t divisor, multiplier, shift;
} mgi_divisor_t;

typedef struct mgi_strip {
    mgi_strip_end_t from, to;
    uint64_t run_bytes;
    uint32_t loops, counts[MGI_STRIP_LOOPS]; /* The innermost first. */

    /* For a GPU, which takes a tile of words with each block. */
    uint32_t word_bytes, words, first_tile;
    mgi_divisor_t divisors[MGI_STRIP_LOOPS]; /* By the words of a run, and then by each count. */
} mgi_strip_t;

typedef struct mgi_strip_job {
    const mgi_strip_t *strips;
    const uint32_t *strip_of_tile;
    uint64_t is_odd;
    char *bases[MGI_MOST_BASES];
} mgi_strip_job_t;

MGI_INLINE char *mgi_strip_start(const mgi_strip_end_t *end, char *const *bases, bool is_odd)
{
    return (char *)((end->base < 0 ? 0 : (uintptr_t)bases[end->base]) + end->offset +
                    (is_odd ? end->flip : 0));
}

#endif
