/* Prefetches and non-temporal stores, for each instruction set. */
#ifndef MGI_HALO_STORES_H
#define MGI_HALO_STORES_H

#include "base/numbers.h"

#include <string.h>

#ifdef __x86_64__

#include <emmintrin.h>

/* The builtin emits this only with -march. Processors that lack it treat it as a no-op. */
static inline void prefetch_to_write(const char *address)
{
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
}

static inline void stream_line(char *to, const char *from)
{
    for (size_t i = 0; i < MGI_LINE_BYTES; i += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
}

/* A release does not order streamed stores. */
static inline void finish_streaming(void)
{
    _mm_sfence();
}

#else

/*
 * Arm's server cores notice a series of stores to whole lines by themselves, and then neither
 * fetch nor keep them. So plain copies do, which compile to pairs of NEON registers.
 */

static inline void prefetch_to_write(const char *address)
{
    __builtin_prefetch(address, 1);
}

static inline void stream_line(char *to, const char *from)
{
    memcpy(to, from, MGI_LINE_BYTES);
}

static inline void finish_streaming(void) {}

#endif

#endif
