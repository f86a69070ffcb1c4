/*
 * Signals: 64-bit words with one writer, by which endpoints tell each other what is ready.
 *
 * On the host every load acquires and every store releases. On a GPU a fence costs a microsecond,
 * so loads and stores are relaxed and a block pays for one fence per step: it peeks, fences, and
 * only then acts on what it saw or signals what it wrote.
 */
#ifndef MGI_DETAIL_SIGNAL_H
#define MGI_DETAIL_SIGNAL_H

#include <mgi/detail/portable.h>

/* A signal carries its transfer's number, so nothing is cleared between transfers. */
MGI_INLINE uint64_t mgi_stamp(uint32_t transfer, uint32_t value)
{
    return (uint64_t)transfer << 32 | value;
}

MGI_INLINE bool mgi_stamp_is_of(uint64_t stamp, uint32_t transfer)
{
    return stamp >> 32 == transfer;
}

MGI_INLINE uint64_t mgi_signal_acquire(const uint64_t *signal)
{
#ifdef __CUDA_ARCH__
    uint64_t value;
    asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(signal) : "memory");
    return value;
#else
    return __atomic_load_n(signal, __ATOMIC_ACQUIRE);
#endif
}

MGI_INLINE uint64_t mgi_signal_peek(const uint64_t *signal)
{
#ifdef __CUDA_ARCH__
    uint64_t value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(signal) : "memory");
    return value;
#else
    return __atomic_load_n(signal, __ATOMIC_ACQUIRE);
#endif
}

// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it
MGI_INLINE void mgi_signal_set(uint64_t *signal, uint64_t value)
{
#ifdef __CUDA_ARCH__
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(signal), "l"(value) : "memory");
#else
    __atomic_store_n(signal, value, __ATOMIC_RELEASE);
#endif
}

/* `system`: the other side may be outside this GPU. */
MGI_INLINE void mgi_signal_fence(bool system)
{
#ifdef __CUDA_ARCH__
    if (system)
        asm volatile("fence.acq_rel.sys;" ::: "memory");
    else
        asm volatile("fence.acq_rel.gpu;" ::: "memory");
#else
    (void)system;
#endif
}

/* The one read-modify-write. Only the blocks of one endpoint share such a word, in their memory. */
// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it
MGI_INLINE bool mgi_signal_claim(uint64_t *word, uint64_t value)
{
#ifdef __CUDA_ARCH__
    return atomicExch((unsigned long long *)word, value) != value;
#else
    return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL) != value;
#endif
}

#endif
