/* The operations of ops/kernels/portable.h on a GPU. */
#ifndef MGI_OPS_GPU_INTRINSICS_CUH
#define MGI_OPS_GPU_INTRINSICS_CUH

constexpr uint32_t whole_warp = 0xffffffffU;

MGI_WORK uint32_t mgi_lane()
{
    return threadIdx.x % 32;
}

MGI_WORK char *mgi_shared_memory()
{
#ifdef MGI_EMULATED
    return emulated_shared_memory();
#else
    extern __shared__ uint4 dynamic_shared[];
    return reinterpret_cast<char *>(dynamic_shared);
#endif
}

/* A load of memory that the kernel does not write. */
#define mgi_load(type, pointer) __ldg(reinterpret_cast<const type *>(pointer))

/* A streaming load or store, which does not evict a hash table from the cache. */
#define mgi_load_once(type, pointer) __ldcs(reinterpret_cast<const type *>(pointer))
#define mgi_store_once __stcs

#define mgi_multiply_high __umul64hi
#define mgi_converge() __syncwarp()
#define mgi_fence() __threadfence()
#define mgi_count_ones(word) uint32_t(__popcll(word))
#define mgi_trailing_zeros(word) uint32_t(__ffsll(static_cast<long long>(word)) - 1)

MGI_WORK void mgi_prefetch([[maybe_unused]] const void *address)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/* ---- Vectors: a warp has consecutive rows, 32 at a time ------------------------------------- */

MGI_WORK uint32_t mgi_tile_after(uint64_t row, uint32_t tiles)
{
    const uint64_t next = row + uint64_t{tiles} * (blockDim.x * MGI_VECTOR);
    return next >> 32 ? UINT32_MAX : uint32_t(next);
}

MGI_WORK mgi_vector_t mgi_vector_at(uint32_t tile, uint64_t end)
{
    return {tile + (threadIdx.x - mgi_lane()) * MGI_VECTOR + mgi_lane(), uint32_t(end)};
}

MGI_WORK bool mgi_has_row(mgi_vector_t v, uint32_t r)
{
    return v.first + r * 32 < v.end;
}

/* Past the end it returns the last row, so that loads need no branch. */
MGI_WORK uint32_t mgi_row(mgi_vector_t v, uint32_t r)
{
    return min(v.first + r * 32, v.end - 1);
}

/* Prefetches a column's rows for the warp that will replace this one on a full GPU. */
MGI_WORK void mgi_prefetch_ahead(const char *data, uint32_t width, mgi_vector_t v)
{
    constexpr uint32_t distance = 1U << 19;
    if (mgi_lane() < width && v.first < v.end && v.end - v.first > distance + 32 * MGI_VECTOR)
        mgi_prefetch(data + uint64_t{v.first - mgi_lane() + distance} * width + mgi_lane() * 128);
}

/* Writes a bit for each row. The range starts at a multiple of 32. */
MGI_WORK void mgi_put_bits(uint8_t *bits, mgi_vector_t v, const bool *values)
{
    MGI_EACH_ROW (r, v) {
        const uint32_t word = __ballot_sync(whole_warp, values[r] && mgi_has_row(v, r));
        if (mgi_lane() == 0 && mgi_has_row(v, r))
            reinterpret_cast<uint32_t *>(bits)[v.first / 32 + r] = word;
    }
}

/* Zeroes each row's `stride` words, an even number. The whole warp calls it. */
MGI_WORK void mgi_clear_words(uint64_t *words, uint32_t stride, mgi_vector_t v)
{
    const uint64_t first = v.first - mgi_lane(),
                   end = min(v.first - mgi_lane() + 32 * MGI_VECTOR, v.end);
    __syncwarp();
    for (uint64_t i = first * stride / 2 + mgi_lane(); i < end * stride / 2; i += 32)
        reinterpret_cast<uint4 *>(words)[i] = make_uint4(0, 0, 0, 0);
}

/* ---- Words that threads share --------------------------------------------------------------- */

/* Naming the address space saves the compiler a test before each access. */
MGI_WORK unsigned long long *mgi_atomic_address(const uint64_t *word, bool shared)
{
    __builtin_assume(shared ? __isShared(word) : __isGlobal(word));
    return reinterpret_cast<unsigned long long *>(const_cast<uint64_t *>(word));
}

MGI_WORK void mgi_clear_bit(uint8_t *bits, uint64_t index)
{
    atomicAnd(reinterpret_cast<uint32_t *>(bits) + index / 32, ~(1U << index % 32));
}

MGI_WORK uint64_t mgi_load_word(const uint64_t *word, bool shared)
{
    return shared ? *static_cast<volatile unsigned long long *>(mgi_atomic_address(word, true))
                  : __ldcg(mgi_atomic_address(word, false));
}

MGI_WORK void mgi_store_word(uint64_t *word, uint64_t value, bool shared)
{
    if (shared)
        *static_cast<volatile unsigned long long *>(mgi_atomic_address(word, true)) = value;
    else
        __stcg(mgi_atomic_address(word, false), static_cast<unsigned long long>(value));
}

/* Loads two words of global memory in one access. The L1 cache may return stale values. */
MGI_WORK void mgi_load_pair(const uint64_t *words, uint64_t *pair, bool may_be_stale)
{
    const auto *both = reinterpret_cast<const ulonglong2 *>(words);
    const ulonglong2 found = may_be_stale ? __ldca(both) : __ldcg(both);
    pair[0] = found.x;
    pair[1] = found.y;
}

/* Returns the old value. */
MGI_WORK uint64_t mgi_compare_swap(uint64_t *word, uint64_t expected, uint64_t value, bool shared)
{
    return atomicCAS(mgi_atomic_address(word, shared), expected, value);
}

#if __CUDA_ARCH__ >= 900 || defined(MGI_EMULATED)
#define MGI_SWAPS_PAIRS 1

/* Stores `pair` in two words of global memory if both are 0. Returns the old values. */
MGI_WORK ulonglong2 mgi_compare_swap_pair(uint64_t *words, ulonglong2 pair)
{
    return atomicCAS(reinterpret_cast<ulonglong2 *>(mgi_atomic_address(words, false)),
                     ulonglong2{0, 0}, pair);
}
#endif

/*
 * Adds atomically and returns the carry, as if the word had `bias` more: 0 or 2^63. In shared
 * memory a 64-bit add is a CAS loop, which is slow for hot keys, so the halves are added
 * separately.
 */
MGI_WORK bool mgi_add_carry(uint64_t *word, uint64_t value, uint64_t bias, bool shared)
{
    if (!shared)
        return (atomicAdd(mgi_atomic_address(word, false), value) ^ bias) + value < value;
    auto *halves = reinterpret_cast<uint32_t *>(mgi_atomic_address(word, true));
    const uint32_t low = uint32_t(value);
    const uint64_t rest = (value >> 32) + (atomicAdd(halves, low) + low < low);
    const uint32_t high = uint32_t(rest);
    return high ? (atomicAdd(halves + 1, high) ^ uint32_t(bias >> 32)) + high < high : rest != 0;
}

MGI_WORK void mgi_add(uint64_t *word, uint64_t value, bool shared)
{
    mgi_add_carry(word, value, 0, shared);
}

/* For counts of rows, which fit in the low half. */
MGI_WORK void mgi_increment(uint64_t *word, bool shared)
{
    atomicAdd(reinterpret_cast<uint32_t *>(mgi_atomic_address(word, shared)), 1U);
}

MGI_WORK void mgi_add_real(uint64_t *word, double value, bool shared)
{
    atomicAdd(reinterpret_cast<double *>(mgi_atomic_address(word, shared)), value);
}

MGI_WORK void mgi_atomic_max(uint64_t *word, uint64_t value, bool shared)
{
    if (!shared || value > mgi_load_word(word, true))
        atomicMax(mgi_atomic_address(word, shared), value);
}

MGI_WORK void mgi_atomic_max32(uint32_t *word, uint32_t value)
{
    if (value > *static_cast<volatile uint32_t *>(word))
        atomicMax(word, value);
}

MGI_WORK void mgi_atomic_or32(uint32_t *word, uint32_t bits)
{
    atomicOr(word, bits);
}

MGI_WORK uint32_t mgi_fetch_increment(uint32_t *counter)
{
    return atomicAdd(counter, 1U);
}

/* ---- Warp and block collectives ------------------------------------------------------------- */

MGI_WORK uint64_t mgi_load_in_warp(const uint64_t *word)
{
    return __shfl_sync(whole_warp, mgi_load_word(word, false), 0);
}

MGI_WORK void mgi_reduce_add(uint64_t *sum, uint64_t own)
{
    for (int distance = 16; distance; distance /= 2)
        own += __shfl_xor_sync(whole_warp, own, distance);
    if (mgi_lane() == 0 && own)
        mgi_add(sum, own, false);
}

MGI_WORK void mgi_reduce_max(uint64_t *maximum, uint64_t own)
{
    for (int distance = 16; distance; distance /= 2) {
        const uint64_t other = __shfl_xor_sync(whole_warp, own, distance);
        own = other > own ? other : own;
    }
    if (mgi_lane() == 0 && own && own > mgi_load_word(maximum, false))
        mgi_atomic_max(maximum, own, false);
}

/* Returns the inclusive prefix sum over the warp. */
template <class Number>
MGI_WORK Number mgi_warp_scan(Number own)
{
    MGI_UNROLL
    for (uint32_t distance = 1; distance < 32; distance *= 2) {
        const Number below = __shfl_up_sync(whole_warp, own, distance);
        own += mgi_lane() >= distance ? below : 0;
    }
    return own;
}

/* Returns the exclusive prefix sum over the block. It has two barriers. */
template <uint32_t warps, class Number>
MGI_WORK Number mgi_block_scan(Number own, Number &total)
{
    __shared__ Number sums[warps];
    Number through = mgi_warp_scan(own);
    __syncthreads();
    if (mgi_lane() == 31)
        sums[threadIdx.x / 32] = through;
    __syncthreads();
    total = 0;
    MGI_UNROLL
    for (uint32_t warp = 0; warp < warps; warp++) {
        through += warp < threadIdx.x / 32 ? sums[warp] : 0;
        total += sums[warp];
    }
    return through - own;
}

/* Assigns the wanted rows consecutive numbers from `counter`, with one atomic for each block. */
MGI_WORK void mgi_reserve(uint64_t *counter, [[maybe_unused]] mgi_vector_t v, const bool *wanted,
                          uint32_t *places)
{
    __shared__ uint32_t first;
    uint32_t count = 0, total;
    MGI_EACH_ROW (r, v) {
        const uint32_t lanes = __ballot_sync(whole_warp, wanted[r]);
        places[r] = count + __popc(lanes & ((1U << mgi_lane()) - 1));
        count += __popc(lanes);
    }
    const uint32_t before =
        mgi_block_scan<MGI_BLOCK_THREADS / 32>(mgi_lane() == 31 ? count : 0, total);
    if (threadIdx.x == 0 && total)
        first =
            uint32_t(atomicAdd(mgi_atomic_address(counter, false), static_cast<uint64_t>(total)));
    __syncthreads();
    MGI_EACH_ROW (r, v)
        places[r] += total ? first + before : 0;
}

#endif
