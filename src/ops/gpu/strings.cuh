/* Reading strings on a GPU, as the aligned words that hold them. */
#ifndef MGI_OPS_GPU_STRINGS_CUH
#define MGI_OPS_GPU_STRINGS_CUH

/* A string that is longer than this is processed by the whole warp. */
constexpr uint64_t longest_alone = 256;

MGI_WORK uint64_t mgi_join_words(uint64_t low, uint64_t high, uint32_t skipped, uint64_t count)
{
    const uint64_t word = low >> skipped * 8 | high << 1 << (63 - skipped * 8);
    return count < 8 ? word & ((uint64_t{1} << count * 8) - 1) : word;
}

/* Loads up to 8 of `count` bytes, padded with zeros. */
MGI_WORK uint64_t mgi_load_bytes(const char *data, uint64_t count)
{
    const uint32_t skipped = uint32_t(uintptr_t(data) % 8);
    const uint64_t low = count ? mgi_load(uint64_t, data - skipped) : 0;
    const uint64_t high =
        skipped && skipped + count > 8 ? mgi_load(uint64_t, data - skipped + 8) : 0;
    return mgi_join_words(low, high, skipped, count);
}

/* Reads a string a word at a time, and loads each aligned word once. */
struct StringReader {
    const char *at;
    uint32_t skipped;
    uint64_t low;

    __device__ __forceinline__ StringReader(const char *data, uint64_t bytes)
        : at(data - uintptr_t(data) % 8), skipped(uint32_t(uintptr_t(data) % 8)),
          low(bytes ? mgi_load(uint64_t, at) : 0)
    {
    }

    __device__ __forceinline__ uint64_t next(int64_t left)
    {
        at += 8;
        const uint64_t high = skipped + left > 8 ? mgi_load(uint64_t, at) : 0;
        const uint64_t word = mgi_join_words(low, high, skipped, uint64_t(left));
        low = high;
        return word;
    }
};

/* Equals mgi_hash_bytes(). Its steps depend on each other, but its loads can run ahead. */
MGI_WORK uint64_t mgi_hash_string(const char *data, uint64_t bytes)
{
    StringReader reader(data, bytes);
    uint64_t hash = mgi_hash(bytes);
    auto left = int64_t(bytes);
#pragma unroll 1
    for (; left > 40; left -= 32) {
        uint64_t words[4];
        if (left > 320)
            mgi_prefetch(reader.at + 320);
        MGI_EACH_WORD (w, 4)
            words[w] = reader.next(16);
        MGI_EACH_WORD (w, 4)
            hash = mgi_hash_more(hash, words[w]);
    }
#pragma unroll 1
    for (; left > 0; left -= 8)
        hash = mgi_hash_more(hash, reader.next(left));
    __syncwarp();
    return hash;
}

MGI_WORK uint64_t mgi_mix_string(const char *data, uint64_t bytes)
{
    StringReader reader(data, bytes);
    uint64_t sum = bytes;
#pragma unroll 1
    for (uint64_t done = 0; done < bytes; done += 16) {
        const auto left = int64_t(bytes - done);
        const uint64_t low = reader.next(left);
        sum += mgi_mix_pair(low, left > 8 ? reader.next(left - 8) : 0, done);
    }
    return sum;
}

/* Returns 0 if the strings are equal. */
MGI_WORK uint64_t mgi_strings_differ(const char *one, const char *other, uint64_t bytes)
{
    StringReader first(one, bytes), second(other, bytes);
    uint64_t difference = 0;
#pragma unroll 1
    for (auto left = int64_t(bytes); left > 0; left -= 8)
        difference |= first.next(left) ^ second.next(left);
    return difference;
}

MGI_WORK const char *mgi_string_of_lane(const char *data, int lane)
{
    return reinterpret_cast<const char *>(__shfl_sync(whole_warp, uint64_t(data), lane));
}

/* The whole warp calls these two, each lane with its own strings. */
MGI_WORK uint64_t mgi_mix_string_in_warp(const char *data, uint64_t bytes)
{
    uint64_t own = mgi_mix_string(data, bytes > longest_alone ? 0 : bytes);
#pragma unroll 1
    for (uint32_t lanes = __ballot_sync(whole_warp, bytes > longest_alone); lanes;
         lanes &= lanes - 1) {
        const int lane = __ffs(int(lanes)) - 1;
        const char *start = mgi_string_of_lane(data, lane);
        const uint64_t length = __shfl_sync(whole_warp, bytes, lane);
        uint64_t sum = 0;
#pragma unroll 2
        for (uint64_t done = mgi_lane() * 16; done < length; done += 32 * 16) {
            const uint64_t left = length - done;
            sum += mgi_mix_pair(mgi_load_bytes(start + done, left),
                                mgi_load_bytes(start + done + 8, left > 8 ? left - 8 : 0), done);
        }
        for (int distance = 16; distance; distance /= 2)
            sum += __shfl_xor_sync(whole_warp, sum, distance);
        own = int(mgi_lane()) == lane ? sum + bytes : own;
    }
    return own;
}

MGI_WORK bool mgi_strings_differ_in_warp(const char *one, const char *other, uint64_t bytes)
{
    bool differ = mgi_strings_differ(one, other, bytes > longest_alone ? 0 : bytes) != 0;
#pragma unroll 1
    for (uint32_t lanes = __ballot_sync(whole_warp, bytes > longest_alone); lanes;
         lanes &= lanes - 1) {
        const int lane = __ffs(int(lanes)) - 1;
        const char *left = mgi_string_of_lane(one, lane), *right = mgi_string_of_lane(other, lane);
        const uint64_t length = __shfl_sync(whole_warp, bytes, lane);
        uint64_t difference = 0;
#pragma unroll 2
        for (uint64_t done = mgi_lane() * 8; done < length; done += 32 * 8)
            difference |= mgi_load_bytes(left + done, length - done) ^
                          mgi_load_bytes(right + done, length - done);
        const bool any = __any_sync(whole_warp, difference != 0);
        differ = int(mgi_lane()) == lane ? any : differ;
    }
    return differ;
}

#endif
