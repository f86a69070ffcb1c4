#ifndef MGI_BASE_NUMBERS_H
#define MGI_BASE_NUMBERS_H

#include <stdint.h>

/* A CPU's cache line. */
#define MGI_LINE_BYTES 64U

static inline uint64_t mgi_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static inline uint64_t mgi_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t mgi_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

#endif
