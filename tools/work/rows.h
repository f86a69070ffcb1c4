/* The benchmarks' rows: how they are made, keyed and summed, on host and device alike. */
#ifndef MGI_TOOLS_ROWS_H
#define MGI_TOOLS_ROWS_H

#include <mgi/batch.h>
#include <mgi/hash.h>

#include <math.h>
#include <string.h>

/* Records have 8 to 248 bytes, packed with no padding. Each pair of them fills 256. */
#define MEAN_RECORD_BYTES 128U
#define ZIPF_KEYS 16777216.0

/* What an endpoint received, or should. */
typedef struct digest {
    unsigned long long rows;
    unsigned long long sum; /* Of every little-endian 64-bit word, each row's last padded. */
} digest_t;

/* One endpoint's rows, in its own memory. */
typedef struct table {
    char *data;
    uint64_t *offsets; /* Records only: where each starts, and where the last ends. */
    uint64_t rows;
    digest_t *received;
} table_t;

typedef struct recipe {
    uint32_t row_bytes; /* 0 for records. */
    uint64_t seed;
    double skew; /* The exponent of the keys' Zipf distribution; 0 for uniform keys. */
} recipe_t;

/* The first `bytes` at `at`, up to 8, at any alignment. */
MGI_INLINE uint64_t word_at(const char *at, size_t bytes)
{
    uint64_t word = 0;
#ifdef __CUDA_ARCH__
    const unsigned skip = (uintptr_t)at % 8;
    const uint64_t *aligned = (const uint64_t *)(at - skip);
    word = aligned[0] >> (8 * skip);
    if (skip && skip + bytes > 8)
        word |= aligned[1] << (64 - 8 * skip);
    return bytes < 8 ? word & ((UINT64_C(1) << (8 * bytes)) - 1) : word;
#else
    if (bytes >= 8)
        memcpy(&word, at, 8);
    else
        memcpy(&word, at, bytes);
    return word;
#endif
}

MGI_INLINE uint64_t row_hash(mgi_span_t row)
{
    return mgi_hash(word_at((const char *)row.data, row.bytes));
}

MGI_INLINE uint64_t row_sum(mgi_span_t row)
{
    const char *data = (const char *)row.data;
    uint64_t sum = 0;
    size_t at = 0;
#ifdef __CUDA_ARCH__
    if ((uintptr_t)data % 16 == 0) {
#pragma unroll 4
        for (; at + 16 <= row.bytes; at += 16) {
            const ulonglong2 pair = *(const ulonglong2 *)(data + at);
            sum += pair.x + pair.y;
        }
    }
#endif
    for (; at + 8 <= row.bytes; at += 8)
        sum += word_at(data + at, 8);
    return at < row.bytes ? sum + word_at(data + at, row.bytes - at) : sum;
}

MGI_INLINE mgi_span_t table_row(const table_t *table, uint32_t row_bytes, uint64_t i)
{
    mgi_span_t row = {table->data + i * row_bytes, row_bytes};
    if (row_bytes == 0) {
        row.data = table->data + table->offsets[i];
        row.bytes = table->offsets[i + 1] - table->offsets[i];
    }
    return row;
}

/* Inverts the continuous approximation of Zipf's law. */
MGI_INLINE uint64_t zipf_key(uint64_t random, double skew)
{
    const double uniform = (double)(random >> 11) * 0x1p-53;
    const double power = fabs(1 - skew) < 1e-6 ? 1e-6 : 1 - skew;
    const double low = pow(0.5, power);
    return (uint64_t)round(pow(low + uniform * (pow(ZIPF_KEYS + 0.5, power) - low), 1 / power));
}

MGI_INLINE uint64_t record_offset(uint64_t seed, uint64_t i)
{
    const uint64_t pair = i / 2 * 2 * MEAN_RECORD_BYTES;
    return i % 2 ? pair + 8 + mgi_hash_more(~seed, i) % (2 * MEAN_RECORD_BYTES - 15) : pair;
}

/* Makes row i, and with it the offset that ends it. */
MGI_INLINE void table_make_row(const table_t *table, const recipe_t *recipe, uint64_t i)
{
    uint64_t start = i * recipe->row_bytes;
    uint64_t end = start + recipe->row_bytes;
    if (recipe->row_bytes == 0) {
        start = record_offset(recipe->seed, i);
        end = table->offsets[i + 1] = record_offset(recipe->seed, i + 1);
        if (i == 0)
            table->offsets[0] = 0;
    }
    for (uint64_t at = start; at < end; at += 8) {
        uint64_t word = mgi_hash_more(recipe->seed, at);
        if (at == start && recipe->skew > 0)
            word = zipf_key(word, recipe->skew);
        if (at % 8 == 0 && at + 8 <= end) {
            *(uint64_t *)(table->data + at) = word;
            continue;
        }
        for (uint64_t byte = 0; byte < 8 && at + byte < end; byte++)
            table->data[at + byte] = (char)(word >> (8 * byte));
    }
}

#endif
