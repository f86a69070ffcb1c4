#include "channel/cpu/simd.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Inlined into each instruction set's function, and there into each size that is worth it. */
#define TEMPLATE static inline __attribute__((always_inline))

/* Prefetching the caller's next rows keeps memory busy while these are copied. */
#define READ_AHEAD_BYTES 8192
#define WRITE_AHEAD_BYTES 2048
#define INTO_L2 2
#define LINE_BYTES 64

TEMPLATE void read_ahead(const char *row, size_t bytes)
{
    /* An integer, since the address may lie beyond the caller's array; a prefetch cannot fault. */
    const uintptr_t ahead = (uintptr_t)row + READ_AHEAD_BYTES;
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch((void *)(ahead + at), 0, INTO_L2); // NOLINT(performance-no-int-to-ptr)
}

TEMPLATE void pick_strided(const char *restrict keys, size_t stride, size_t count, uint32_t choices,
                           int *restrict to)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t key;
        memcpy(&key, keys + i * stride, sizeof(key));
        to[i] = (int)mgi_hash_pick(mgi_hash(key), choices);
    }
}

TEMPLATE void pick_any(const void *keys, size_t stride, size_t count, uint32_t choices, int *to)
{
    if (stride == 8)
        pick_strided(keys, 8, count, choices, to);
    else if (stride == 16)
        pick_strided(keys, 16, count, choices, to);
    else
        pick_strided(keys, stride, count, choices, to);
}

/* A slot's lines were last read by another core, so prefetch them for writing. */
TEMPLATE void write_ahead(const char *row, size_t bytes)
{
    const uintptr_t ahead = (uintptr_t)row + WRITE_AHEAD_BYTES;
    for (size_t at = 0; at < bytes; at += LINE_BYTES)
        __builtin_prefetch((void *)(ahead + at), 1); // NOLINT(performance-no-int-to-ptr)
}

#define FEW_ENDPOINTS 8U
#define LONGEST_RUN 128U
#define STEP_ROWS 8U

/*
 * With few endpoints, a row often goes where the last one went, and a count in memory would make it
 * wait for that store. So a run of rows is counted in one register, with a byte for each endpoint.
 */
TEMPLATE size_t scatter_run(mgi_outbox_t *restrict outboxes, uint32_t group_size,
                            const char *restrict rows, size_t row_bytes, const int *restrict to,
                            size_t count)
{
    char *starts[FEW_ENDPOINTS];
    count = count < LONGEST_RUN ? count : LONGEST_RUN;
    for (uint32_t e = 0; e < group_size; e++) {
        const size_t room = outboxes[e].capacity - outboxes[e].claimed;
        if (room == 0)
            return 0;
        count = room < count ? room : count;
        starts[e] = outboxes[e].data + outboxes[e].claimed * row_bytes;
    }

    uint32_t highest = 0;
    count -= count % STEP_ROWS;
    for (size_t i = 0; i < count; i++)
        highest = (uint32_t)to[i] > highest ? (uint32_t)to[i] : highest;
    if (highest >= group_size)
        return 0;

    uint64_t counts = 0;
    for (size_t i = 0; i < count; i += STEP_ROWS, rows += STEP_ROWS * row_bytes) {
        /* Where loads may not pass stores (SSBD, common in clouds), finding addresses first wins.
         */
        char *into[STEP_ROWS];
#pragma GCC unroll 8
        for (size_t j = 0; j < STEP_ROWS; j++) {
            const unsigned shift = 8 * (unsigned)to[i + j];
            into[j] = starts[to[i + j]] + (counts >> shift & 0xff) * row_bytes;
            counts += UINT64_C(1) << shift;
        }
        read_ahead(rows, STEP_ROWS * row_bytes);
#pragma GCC unroll 8
        for (size_t j = 0; j < STEP_ROWS; j++) {
            write_ahead(into[j], row_bytes);
            mgi_copy_row(into[j], rows + j * row_bytes, row_bytes);
        }
    }
    for (uint32_t e = 0; e < group_size; e++)
        outboxes[e].claimed += (uint32_t)(counts >> 8 * e & 0xff);
    return count;
}

/*
 * For any number of endpoints, with the counts in memory. Appends STEP_ROWS rows, or none. As
 * above, it finds all of their addresses before it stores a row.
 */
TEMPLATE size_t scatter_step(mgi_outbox_t *restrict outboxes, uint32_t group_size,
                             const char *restrict rows, size_t row_bytes, const int *restrict to)
{
    mgi_outbox_t *boxes[STEP_ROWS];
    char *into[STEP_ROWS];
#pragma GCC unroll 8
    for (size_t j = 0; j < STEP_ROWS; j++) {
        if ((uint32_t)to[j] >= group_size)
            return 0;
        boxes[j] = &outboxes[to[j]];
        if (boxes[j]->claimed + STEP_ROWS > boxes[j]->capacity)
            return 0;
    }
#pragma GCC unroll 8
    for (size_t j = 0; j < STEP_ROWS; j++)
        into[j] = boxes[j]->data + boxes[j]->claimed++ * row_bytes;
    read_ahead(rows, STEP_ROWS * row_bytes);
#pragma GCC unroll 8
    for (size_t j = 0; j < STEP_ROWS; j++) {
        write_ahead(into[j], row_bytes);
        mgi_copy_row(into[j], rows + j * row_bytes, row_bytes);
    }
    return STEP_ROWS;
}

TEMPLATE size_t scatter_sized(mgi_outbox_t *restrict outboxes, uint32_t group_size,
                              const char *restrict rows, size_t row_bytes, const int *restrict to,
                              size_t count)
{
    size_t i = 0;
    for (size_t more = group_size <= FEW_ENDPOINTS; more; i += more)
        more =
            scatter_run(outboxes, group_size, rows + i * row_bytes, row_bytes, to + i, count - i);
    while (i + STEP_ROWS <= count &&
           scatter_step(outboxes, group_size, rows + i * row_bytes, row_bytes, to + i))
        i += STEP_ROWS;
    for (; i < count && (uint32_t)to[i] < group_size; i++) {
        mgi_outbox_t *box = &outboxes[to[i]];
        const uint32_t position = box->claimed;
        if (position >= box->capacity)
            break;
        box->claimed = position + 1;
        read_ahead(rows + i * row_bytes, row_bytes);
        mgi_copy_row(box->data + position * row_bytes, rows + i * row_bytes, row_bytes);
    }
    return i;
}

TEMPLATE size_t scatter_any(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                            size_t row_bytes, const int *to, size_t count)
{
    switch (row_bytes) {
#define SIZED(bytes)                                                                               \
    case bytes:                                                                                    \
        return scatter_sized(outboxes, group_size, rows, bytes, to, count)
        SIZED(4);
        SIZED(8);
        SIZED(12);
        SIZED(16);
        SIZED(24);
        SIZED(32);
        SIZED(48);
        SIZED(64);
        SIZED(128);
        SIZED(256);
#undef SIZED
    default:
        return scatter_sized(outboxes, group_size, rows, row_bytes, to, count);
    }
}

static void pick_plain(const void *keys, size_t stride, size_t count, uint32_t choices, int *to)
{
    pick_any(keys, stride, count, choices, to);
}

static size_t scatter_plain(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                            size_t row_bytes, const int *to, size_t count)
{
    return scatter_any(outboxes, group_size, rows, row_bytes, to, count);
}

#ifdef __x86_64__

#define AVX2 __attribute__((target("avx2,bmi2,prfchw")))
#define AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,bmi2,popcnt,prfchw")))

AVX2 TEMPLATE __m256i repeat_key(const char *at)
{
    long long key;
    memcpy(&key, at, sizeof(key));
    return _mm256_set1_epi64x(key);
}

/* (x ^ x >> shift) * factor. AVX2 has no 64-bit product, and the compiler's takes twice as long. */
AVX2 TEMPLATE __m256i mix(__m256i x, int shift, uint64_t factor)
{
    x = _mm256_xor_si256(x, _mm256_srli_epi64(x, shift));
    const __m256i low = _mm256_mul_epu32(x, _mm256_set1_epi64x((long long)factor));
    const __m256i crossed =
        _mm256_mullo_epi32(x, _mm256_set1_epi64x((long long)(factor << 32 | factor >> 32)));
    return _mm256_add_epi32(_mm256_add_epi32(low, _mm256_slli_epi64(crossed, 32)),
                            _mm256_blend_epi32(crossed, _mm256_setzero_si256(), 0x55));
}

/* Keys 0, 2, 4 and 6. */
AVX2 TEMPLATE __m256i load_alternate(const char *keys, size_t stride)
{
    return _mm256_blend_epi32(
        _mm256_blend_epi32(repeat_key(keys), repeat_key(keys + 2 * stride), 0x0c),
        _mm256_blend_epi32(repeat_key(keys + 4 * stride), repeat_key(keys + 6 * stride), 0xc0),
        0xf0);
}

#define HASH_VECTORS 8U
#define EACH_VECTOR(v) _Pragma("GCC unroll 8") for (size_t(v) = 0; (v) < HASH_VECTORS; (v)++)

/* One hash is a long chain of dependent instructions, so several vectors take each step together.
 */
AVX2 static void pick_avx2(const void *keys, size_t stride, size_t count, uint32_t choices, int *to)
{
    const size_t step = 4 * HASH_VECTORS;
    const char *at = keys;
    for (; count >= step; count -= step, at += step * stride, to += step) {
        __m256i x[HASH_VECTORS];
        EACH_VECTOR (v)
            x[v] = _mm256_add_epi64(load_alternate(at + (v / 2 * 8 + v % 2) * stride, stride),
                                    _mm256_set1_epi64x((long long)0x9e3779b97f4a7c15ULL));
        EACH_VECTOR (v)
            x[v] = mix(x[v], 30, 0xbf58476d1ce4e5b9ULL);
        EACH_VECTOR (v)
            x[v] = mix(x[v], 27, 0x94d049bb133111ebULL);
        EACH_VECTOR (v)
            x[v] = _mm256_mul_epu32(
                _mm256_xor_si256(_mm256_srli_epi64(x[v], 32), _mm256_srli_epi64(x[v], 63)),
                _mm256_set1_epi64x(choices));
        for (size_t v = 0; v < HASH_VECTORS; v += 2)
            _mm256_storeu_si256((__m256i *)(to + 4 * v),
                                _mm256_blend_epi32(_mm256_srli_epi64(x[v], 32), x[v + 1], 0xaa));
    }
    pick_strided(at, stride, count, choices, to);
}

AVX2 static size_t scatter_avx2(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                                size_t row_bytes, const int *to, size_t count)
{
    return scatter_any(outboxes, group_size, rows, row_bytes, to, count);
}

AVX512 static void pick_avx512(const void *keys, size_t stride, size_t count, uint32_t choices,
                               int *to)
{
    pick_any(keys, stride, count, choices, to);
}

#define GROUP_ROWS 16U

/* Packs those of 16 rows that `wanted` names at `into`. It may write 16 rows' worth there. */
AVX512 TEMPLATE char *compress_group(char *into, const __m512i *rows, size_t row_bytes,
                                     unsigned wanted)
{
    const unsigned rows_per_vector = (unsigned)(LINE_BYTES / row_bytes);
    const unsigned words = row_bytes == 16 ? _pdep_u32(wanted, 0x55555555U) * 3 : wanted;
    for (size_t i = 0; i < GROUP_ROWS / rows_per_vector; i++) {
        const __m512i vector = rows[i];
        const unsigned mask = row_bytes == 4 ? words : words >> (8 * i) & 0xffU;
        _mm512_storeu_si512(into, row_bytes == 4
                                      ? _mm512_maskz_compress_epi32((__mmask16)mask, vector)
                                      : _mm512_maskz_compress_epi64((__mmask8)mask, vector));
        into += (size_t)__builtin_popcount(mask) * (row_bytes == 4 ? 4 : 8);
    }
    return into;
}

/* With few endpoints and narrow rows, one compress for each endpoint beats one store for each row.
 */
AVX512 TEMPLATE size_t compress(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                                size_t row_bytes, const int *to, size_t count)
{
    char *ends[4];
    for (uint32_t e = 0; e < group_size; e++) {
        const size_t room = outboxes[e].capacity - outboxes[e].claimed;
        count = room < count ? room : count;
    }
    if (count < GROUP_ROWS)
        return 0;
    for (uint32_t e = 0; e < group_size; e++)
        ends[e] = outboxes[e].data + outboxes[e].claimed * row_bytes;

    size_t done = 0;
    for (; done + GROUP_ROWS <= count; done += GROUP_ROWS) {
        const __m512i targets = _mm512_loadu_si512(to + done);
        if (_mm512_cmpge_epu32_mask(targets, _mm512_set1_epi32((int)group_size)))
            break;
        read_ahead(rows + done * row_bytes, GROUP_ROWS * row_bytes);
        __m512i vectors[4];
        for (size_t i = 0; i < GROUP_ROWS * row_bytes / LINE_BYTES; i++)
            vectors[i] = _mm512_loadu_si512(rows + done * row_bytes + i * LINE_BYTES);
        for (uint32_t e = 0; e < group_size; e++)
            ends[e] = compress_group(ends[e], vectors, row_bytes,
                                     _mm512_cmpeq_epi32_mask(targets, _mm512_set1_epi32((int)e)));
    }
    for (uint32_t e = 0; e < group_size; e++)
        outboxes[e].claimed = (uint32_t)((size_t)(ends[e] - outboxes[e].data) / row_bytes);
    return done;
}

AVX512 TEMPLATE size_t compress_sized(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                                      size_t row_bytes, const int *to, size_t count)
{
    switch (group_size) {
    case 2:
        return compress(outboxes, 2, rows, row_bytes, to, count);
    case 3:
        return compress(outboxes, 3, rows, row_bytes, to, count);
    case 4:
        return compress(outboxes, 4, rows, row_bytes, to, count);
    default:
        return 0;
    }
}

AVX512 static size_t scatter_avx512(mgi_outbox_t *outboxes, uint32_t group_size, const char *rows,
                                    size_t row_bytes, const int *to, size_t count)
{
    size_t done = 0;
    for (size_t more = 1; more; done += more) {
        const char *next = rows + done * row_bytes;
        more = row_bytes == 4
                   ? compress_sized(outboxes, group_size, next, 4, to + done, count - done)
               : row_bytes == 8
                   ? compress_sized(outboxes, group_size, next, 8, to + done, count - done)
               : row_bytes == 16
                   ? compress_sized(outboxes, group_size, next, 16, to + done, count - done)
                   : 0;
    }
    return done + scatter_any(outboxes, group_size, rows + done * row_bytes, row_bytes, to + done,
                              count - done);
}

#endif

const mgi_simd_t *mgi_simd_choose(uint64_t widest_allowed)
{
    static const mgi_simd_t plain = {"none", pick_plain, scatter_plain};
#ifdef __x86_64__
    static const mgi_simd_t avx2 = {"avx2", pick_avx2, scatter_avx2};
    static const mgi_simd_t avx512 = {"avx512", pick_avx512, scatter_avx512};
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
    if (widest_allowed >= 2 && has_avx2 && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
        return &avx512;
    if (widest_allowed >= 1 && has_avx2)
        return &avx2;
#else
    (void)widest_allowed;
#endif
    return &plain;
}
