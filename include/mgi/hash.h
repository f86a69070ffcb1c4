/**
 * MGI's hash, for host and device. Its values are the same on every machine and in every release,
 * so data that was partitioned once stays partitioned. It is no defence against chosen keys.
 */
#ifndef MGI_HASH_H
#define MGI_HASH_H

#include <mgi/detail/portable.h>

/**
 * Hashes a 64-bit key with one step of SplitMix64. It is a bijection, in which each bit of `key`
 * affects every bit of the result.
 */
MGI_INLINE uint64_t mgi_hash(uint64_t key)
{
    uint64_t x = key + 0x9e3779b97f4a7c15ULL;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

/** Adds one more column of a key to `hash`. Order matters. */
MGI_INLINE uint64_t mgi_hash_more(uint64_t hash, uint64_t key)
{
    return mgi_hash(hash ^ key);
}

/** Hashes a byte string: its length, then each little-endian word, the last padded with zeros. */
MGI_INLINE uint64_t mgi_hash_bytes(const void *data, size_t bytes)
{
    const unsigned char *at = (const unsigned char *)data;
    uint64_t hash = mgi_hash(bytes);
    for (size_t done = 0; done < bytes; done += 8) {
        uint64_t word = 0;
        for (size_t i = 0; i < 8 && done + i < bytes; i++)
            word |= (uint64_t)at[done + i] << (8 * i);
        hash = mgi_hash_more(hash, word);
    }
    return hash;
}

/** Maps a hash evenly to [0, count). It uses the high 32 bits, leaving the low to hash tables. */
MGI_INLINE uint32_t mgi_hash_pick(uint64_t hash, uint32_t count)
{
    return (uint32_t)(((hash >> 32) * count) >> 32);
}

#endif
