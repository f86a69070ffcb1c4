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

typedef struct spec {
    uint32_t row_bytes; /* 0 for records. */
    uint64_t seed;
    double skew; /* The exponent of the keys' Zipf distribution; 0 for uniform keys. */
} row_spec_t;

/* The first `bytes` at `at`, up to 8, at any alignment. */
MGI_INLINE uint64_t word_at(const char *at, size_t bytes)
{
    uint64_t word = 0;
#ifdef __CUDA_ARCH__
    const uint32_t skip = (uint32_t)(uintptr_t)at % 4;
    const uint32_t *aligned = (const uint32_t *)(at - skip);
    const uint32_t first = aligned[0], second = aligned[1], third = skip ? aligned[2] : 0;
    word = __funnelshift_r(first, second, 8 * skip) |
           (uint64_t)__funnelshift_r(second, third, 8 * skip) << 32;
    if (__builtin_expect((uint32_t)bytes < 8, 0))
        word &= (UINT64_C(1) << (8 * bytes)) - 1;
#else
    if (bytes >= 8)
        memcpy(&word, at, 8);
    else
        memcpy(&word, at, bytes);
#endif
    return word;
}

MGI_INLINE uint64_t row_hash(mgi_span_t row)
{
    return mgi_hash(word_at((const char *)row.data, row.bytes));
}

#ifdef __CUDACC__
/* The bytes of `word` from number `begin` up to `end`, which may both lie outside it. */
__device__ __forceinline__ uint64_t bytes_between(uint64_t word, int begin, int end)
{
    const uint64_t from = begin >= 8 ? 0 : ~UINT64_C(0) << 8 * max(begin, 0);
    return word & from & (end <= 0 ? 0 : ~UINT64_C(0) >> 8 * max(8 - end, 0));
}

/* Each of the row's words is the top of one aligned word and the bottom of the next. */
__device__ __forceinline__ uint64_t sum_of_aligned_words(const char *data, int bytes)
{
    const int begin = (int)((uintptr_t)data % 16), end = begin + bytes, shift = begin % 8 * 8;
    const ulonglong2 *pairs = (const ulonglong2 *)(data - begin);
    uint64_t tops = 0, all = 0;
    const auto add = [&](uint64_t first, uint64_t second) {
        tops += (first >> shift) + (second >> shift);
        all += first + second;
    };
    const auto add_part = [&](int i) {
        const ulonglong2 pair = pairs[i];
        add(bytes_between(pair.x, begin - 16 * i, end - 16 * i),
            bytes_between(pair.y, begin - 16 * i - 8, end - 16 * i - 8));
    };
    if (begin)
        add_part(0);
#pragma unroll 4
    for (int i = begin != 0; i < end / 16; i++)
        add(pairs[i].x, pairs[i].y);
    if (end % 16 && (end > 16 || !begin))
        add_part(end / 16);
    return tops + (all << 1 << (63 - shift));
}
#endif

/* A GPU may read up to 15 bytes on either side. */
MGI_INLINE uint64_t row_sum(mgi_span_t row)
{
    const char *data = (const char *)row.data;
    const uint32_t bytes = (uint32_t)row.bytes;
    uint64_t sum = 0;
    uint32_t at = 0;
#ifdef __CUDA_ARCH__
    if (bytes > 64 || ((uint32_t)(uintptr_t)data | bytes) % 4)
        return sum_of_aligned_words(data, (int)bytes);
#pragma unroll 1
    for (; at + 8 <= bytes; at += 8)
        sum += *(const uint32_t *)(data + at) | (uint64_t) * (const uint32_t *)(data + at + 4)
                                                    << 32;
    return at < bytes ? sum + *(const uint32_t *)(data + at) : sum;
#else
    for (; at + 8 <= bytes; at += 8)
        sum += word_at(data + at, 8);
    return at < bytes ? sum + word_at(data + at, bytes - at) : sum;
#endif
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
MGI_INLINE void table_make_row(const table_t *table, const row_spec_t *spec, uint64_t i)
{
    uint64_t start = i * spec->row_bytes;
    uint64_t end = start + spec->row_bytes;
    if (spec->row_bytes == 0) {
        start = record_offset(spec->seed, i);
        end = table->offsets[i + 1] = record_offset(spec->seed, i + 1);
        if (i == 0)
            table->offsets[0] = 0;
    }
    for (uint64_t at = start; at < end; at += 8) {
        uint64_t word = mgi_hash_more(spec->seed, at);
        if (at == start && spec->skew > 0)
            word = zipf_key(word, spec->skew);
        if (at % 8 == 0 && at + 8 <= end) {
            *(uint64_t *)(table->data + at) = word;
            continue;
        }
        for (uint64_t byte = 0; byte < 8 && at + byte < end; byte++)
            table->data[at + byte] = (char)(word >> (8 * byte));
    }
}

#endif
