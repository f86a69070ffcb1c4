/*
 * What the threads of one endpoint share. A CPU endpoint has one thread, so it needs no atomics.
 * `in_block` says that a word is in the block's copy of the job, and so in shared memory.
 */
#ifndef MGI_OPS_WORK_SHARED_H
#define MGI_OPS_WORK_SHARED_H

#include "ops/work/job.h"

#include <string.h>

#ifdef __CUDACC__

MGI_WORK unsigned long long *mgi_atom(uint64_t *word)
{
    return reinterpret_cast<unsigned long long *>(word);
}

/* Tells the compiler the address space, which saves it a test before each atomic. */
MGI_WORK uint64_t *mgi_word_in(uint64_t *word, bool in_block)
{
    __builtin_assume(in_block ? __isShared(word) : __isGlobal(word));
    return word;
}

MGI_WORK uint64_t mgi_word_peek(const uint64_t *word, bool in_block)
{
    return in_block ? *static_cast<const volatile uint64_t *>(word) : __ldcg(word);
}

MGI_WORK void mgi_words_fence(bool in_block)
{
    if (in_block)
        asm volatile("fence.acq_rel.cta;" ::: "memory");
    else
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

MGI_WORK uint64_t mgi_word_acquire(const uint64_t *word, bool in_block)
{
    uint64_t value;
    if (in_block)
        asm volatile("ld.acquire.cta.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    else
        asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

MGI_WORK void mgi_word_release(uint64_t *word, uint64_t value, bool in_block)
{
    mgi_words_fence(in_block);
    *static_cast<volatile uint64_t *>(word) = value;
}

/* These three give the old value. */
MGI_WORK uint64_t mgi_word_claim(uint64_t *word, uint64_t value, bool in_block)
{
    return atomicCAS(mgi_atom(mgi_word_in(word, in_block)), 0, value);
}

MGI_WORK uint64_t mgi_word_swap(uint64_t *word, uint64_t value)
{
    return atomicExch(mgi_atom(mgi_word_in(word, false)), value);
}

MGI_WORK uint64_t mgi_word_take(uint64_t *word, uint64_t count)
{
    return atomicAdd(mgi_atom(mgi_word_in(word, false)), count);
}

/*
 * Gives the carry, as if the word had `bias` more: 0 or 2^63. Shared memory has no 64-bit addition
 * but a loop, which hot keys would choke.
 */
MGI_WORK bool mgi_word_add_biased(uint64_t *word, uint64_t value, uint64_t bias, bool in_block)
{
    if (!in_block)
        return (mgi_word_take(word, value) ^ bias) + value < value;
    auto *halves = reinterpret_cast<uint32_t *>(mgi_word_in(word, true));
    const uint32_t low = uint32_t(value);
    const uint64_t rest = (value >> 32) + (atomicAdd(halves, low) + low < low);
    const uint32_t high = uint32_t(rest);
    return high ? (atomicAdd(halves + 1, high) ^ uint32_t(bias >> 32)) + high < high : rest != 0;
}

MGI_WORK void mgi_word_add_double(uint64_t *word, double value, bool in_block)
{
    atomicAdd(reinterpret_cast<double *>(mgi_word_in(word, in_block)), value);
}

MGI_WORK void mgi_word_raise(uint64_t *word, uint64_t value, bool in_block)
{
    if (value > mgi_word_peek(word, in_block))
        atomicMax(mgi_atom(mgi_word_in(word, in_block)), value);
}

MGI_WORK void mgi_bit_flip(uint32_t *bits, uint64_t index)
{
    atomicXor(&bits[index / 32], 1U << index % 32);
}

/* Ends of strings are read and written a byte at a time, since nothing may lie beyond them. */
template <class Unit>
MGI_WORK void mgi_copy_strided(char *to, const char *from, uint64_t units, uint32_t first,
                               uint32_t stride)
{
    constexpr uint32_t depth = 4;
#pragma unroll 1
    for (uint64_t at = first; at < units; at += depth * stride) {
        Unit moving[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (at + i * stride < units)
                moving[i] = reinterpret_cast<const Unit *>(from)[at + i * stride];
        }
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (at + i * stride < units)
                reinterpret_cast<Unit *>(to)[at + i * stride] = moving[i];
        }
    }
}

MGI_APART void mgi_copy_part(char *to, const char *from, uint64_t bytes, uint32_t first,
                             uint32_t stride)
{
    const uint64_t words = (uintptr_t(to) | uintptr_t(from)) % 8 ? 0 : bytes / 8;
    mgi_copy_strided<uint64_t>(to, from, words, first, stride);
    mgi_copy_strided<char>(to + words * 8, from + words * 8, bytes - words * 8, first, stride);
}

MGI_WORK void mgi_copy_alone(char *to, const char *from, uint64_t bytes)
{
    mgi_copy_part(to, from, bytes, 0, 1);
}

/* The whole warp calls it, and shares the long strings. */
MGI_WORK void mgi_copy_together(char *to, const char *from, uint64_t bytes)
{
    constexpr uint32_t warp = 0xffffffffU, longest_alone = 96;
    if (bytes - 1 < longest_alone)
        mgi_copy_alone(to, from, bytes);
#pragma unroll 1
    for (uint32_t left = __ballot_sync(warp, bytes > longest_alone); left; left &= left - 1) {
        const int owner = __ffs(int(left)) - 1;
        mgi_copy_part(reinterpret_cast<char *>(__shfl_sync(warp, uint64_t(to), owner)),
                      reinterpret_cast<const char *>(__shfl_sync(warp, uint64_t(from), owner)),
                      __shfl_sync(warp, bytes, owner), threadIdx.x % 32, 32);
    }
    __syncwarp();
}

MGI_WORK uint64_t mgi_multiply_high(uint64_t one, uint64_t other)
{
    return __umul64hi(one, other);
}

MGI_WORK uint32_t mgi_leading_zeros(uint64_t word)
{
    return uint32_t(__clzll(int64_t(word)));
}

MGI_WORK void mgi_prefetch(const void *address)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#else

// NOLINTBEGIN(misc-unused-parameters)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

MGI_WORK uint64_t mgi_word_peek(const uint64_t *word, bool in_block)
{
    return *word;
}

MGI_WORK void mgi_words_fence(bool in_block) {}

MGI_WORK uint64_t mgi_word_acquire(const uint64_t *word, bool in_block)
{
    return *word;
}

MGI_WORK void mgi_word_release(uint64_t *word, uint64_t value, bool in_block)
{
    *word = value;
}

MGI_WORK uint64_t mgi_word_swap(uint64_t *word, uint64_t value)
{
    const uint64_t old = *word;
    *word = value;
    return old;
}

MGI_WORK uint64_t mgi_word_claim(uint64_t *word, uint64_t value, bool in_block)
{
    return *word ? *word : mgi_word_swap(word, value);
}

MGI_WORK uint64_t mgi_word_take(uint64_t *word, uint64_t count)
{
    return mgi_word_swap(word, *word + count);
}

MGI_WORK bool mgi_word_add_biased(uint64_t *word, uint64_t value, uint64_t bias, bool in_block)
{
    return ((*word += value) ^ bias) < value;
}

MGI_WORK void mgi_word_add_double(uint64_t *word, double value, bool in_block)
{
    double sum;
    memcpy(&sum, word, sizeof(sum));
    sum += value;
    memcpy(word, &sum, sizeof(sum));
}

MGI_WORK void mgi_word_raise(uint64_t *word, uint64_t value, bool in_block)
{
    if (value > *word)
        *word = value;
}

#pragma GCC diagnostic pop
// NOLINTEND(misc-unused-parameters)

MGI_WORK void mgi_bit_flip(uint32_t *bits, uint64_t index)
{
    bits[index / 32] ^= 1U << index % 32;
}

MGI_WORK void mgi_copy_alone(char *to, const char *from, uint64_t bytes)
{
    if (bytes && from)
        memcpy(to, from, bytes);
}

#define mgi_copy_together mgi_copy_alone

MGI_WORK uint64_t mgi_multiply_high(uint64_t one, uint64_t other)
{
    return (uint64_t)((__uint128_t)one * other >> 64);
}

MGI_WORK uint32_t mgi_leading_zeros(uint64_t word)
{
    return word ? (uint32_t)__builtin_clzll(word) : 64;
}

#define mgi_prefetch __builtin_prefetch

#endif

MGI_WORK bool mgi_word_add(uint64_t *word, uint64_t value, bool in_block)
{
    return mgi_word_add_biased(word, value, 0, in_block);
}

MGI_WORK void mgi_job_report(const mgi_job_t *job, mgi_trouble_t trouble, uint32_t column)
{
    mgi_word_raise(&job->counters->trouble, (uint64_t)trouble << 32 | column, false);
}

#endif
