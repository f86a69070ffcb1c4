/* portable.h's operations on a CPU. ops/gpu/intrinsics.cuh describes them. */
#ifndef MGI_OPS_KERNELS_INTRINSICS_CPU_H
#define MGI_OPS_KERNELS_INTRINSICS_CPU_H

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

MGI_WORK mgi_vector_t mgi_vector_at(uint64_t first, uint64_t end)
{
    return (mgi_vector_t){(uint32_t)first,
                          (uint32_t)(first + MGI_VECTOR < end ? first + MGI_VECTOR : end)};
}

MGI_WORK bool mgi_has_row(mgi_vector_t v, size_t r)
{
    return true;
}

MGI_WORK size_t mgi_row(mgi_vector_t v, size_t r)
{
    return v.first + r;
}

MGI_WORK void mgi_put_bits(uint8_t *bits, mgi_vector_t v, const bool *values)
{
    const uint32_t count = v.end - v.first;
    for (uint32_t at = 0; at < count; at += 8) {
        uint64_t bytes = 0;
        if (count - at >= 8)
            memcpy(&bytes, values + at, 8);
        else
            memcpy(&bytes, values + at, count - at);
        bits[(v.first + at) / 8] = (uint8_t)(bytes * UINT64_C(0x0102040810204080) >> 56);
    }
}

MGI_WORK void mgi_clear_words(uint64_t *words, uint32_t stride, mgi_vector_t v)
{
    memset(words + (size_t)v.first * stride, 0, (size_t)(v.end - v.first) * stride * 8);
}

MGI_WORK void mgi_clear_bit(uint8_t *bits, uint64_t index)
{
    bits[index / 8] &= (uint8_t) ~(1U << index % 8);
}

MGI_WORK uint64_t mgi_load_word(const uint64_t *word, bool shared)
{
    return *word;
}

MGI_WORK void mgi_store_word(uint64_t *word, uint64_t value, bool shared)
{
    *word = value;
}

MGI_WORK void mgi_load_pair(const uint64_t *words, uint64_t *pair, bool may_be_stale)
{
    pair[0] = words[0];
    pair[1] = words[1];
}

MGI_WORK uint64_t mgi_compare_swap(uint64_t *word, uint64_t expected, uint64_t value, bool shared)
{
    const uint64_t old = *word;
    if (old == expected)
        *word = value;
    return old;
}

MGI_WORK void mgi_add(uint64_t *word, uint64_t value, bool shared)
{
    *word += value;
}

MGI_WORK void mgi_increment(uint64_t *word, bool shared)
{
    ++*word;
}

MGI_WORK bool mgi_add_carry(uint64_t *word, uint64_t value, uint64_t bias, bool shared)
{
    return ((*word += value) ^ bias) < value;
}

MGI_WORK void mgi_add_real(uint64_t *word, double value, bool shared)
{
    double sum;
    memcpy(&sum, word, sizeof(sum));
    sum += value;
    memcpy(word, &sum, sizeof(sum));
}

MGI_WORK void mgi_atomic_max(uint64_t *word, uint64_t value, bool shared)
{
    *word = value > *word ? value : *word;
}

MGI_WORK void mgi_atomic_max32(uint32_t *word, uint32_t value)
{
    if (value > *word)
        *word = value;
}

MGI_WORK void mgi_atomic_or32(uint32_t *word, uint32_t bits)
{
    *word |= bits;
}

MGI_WORK uint32_t mgi_fetch_increment(uint32_t *counter)
{
    return (*counter)++;
}

MGI_WORK void mgi_reduce_add(uint64_t *sum, uint64_t own)
{
    *sum += own;
}

MGI_WORK void mgi_reduce_max(uint64_t *maximum, uint64_t own)
{
    mgi_atomic_max(maximum, own, false);
}

MGI_WORK void mgi_reserve(uint64_t *counter, mgi_vector_t v, const bool *wanted, uint32_t *places)
{
    uint32_t next = (uint32_t)*counter;
    for (uint32_t r = 0; r < v.end - v.first; r++) {
        places[r] = next;
        next += wanted[r];
    }
    *counter = next;
}

#pragma GCC diagnostic pop
// NOLINTEND(misc-unused-parameters)

#define mgi_multiply_high(one, other) ((uint64_t)((__uint128_t)(one) * (other) >> 64))
#define mgi_load_in_warp(word) (*(word))
#define mgi_prefetch_ahead(data, width, v) ((void)0)
#define mgi_converge() ((void)0)
#define mgi_fence() ((void)0)
#define mgi_load(type, pointer) (*(const type *)(pointer))
#define mgi_load_once mgi_load
#define mgi_store_once(pointer, value) (*(pointer) = (value))
#define mgi_prefetch __builtin_prefetch
#define mgi_count_ones(word) ((uint32_t)__builtin_popcountll(word))
#define mgi_trailing_zeros(word) ((uint32_t)__builtin_ctzll(word))

#endif
