/* Loading, hashing and comparing strings. */
#ifndef MGI_OPS_KERNELS_STRINGS_H
#define MGI_OPS_KERNELS_STRINGS_H

#include "ops/kernels/portable.h"

/*
 * mgi_mix_string() is a string's length plus this value for each 16 bytes. Unlike mgi_hash_bytes(),
 * a sum can be split among threads. It also needs a quarter of the multiplications.
 */
MGI_WORK uint64_t mgi_mix_pair(uint64_t low, uint64_t high, uint64_t offset)
{
    const uint64_t salt = offset * UINT64_C(0x9e3779b97f4a7c15);
    low ^= UINT64_C(0xbf58476d1ce4e5b9) + salt;
    high ^= UINT64_C(0x94d049bb133111eb) - salt;
    return low * high ^ mgi_multiply_high(low, high);
}

#ifdef __CUDACC__
#include "ops/gpu/strings.cuh"
#else

/* Loads up to 8 of `count` bytes, padded with zeros. It reads nothing beyond them. */
MGI_WORK uint64_t mgi_load_bytes(const char *data, uint64_t count)
{
    uint64_t word = 0;
    uint32_t low, high;
    if (count >= 8) {
        memcpy(&word, data, 8);
    } else if (count >= 4) {
        memcpy(&low, data, 4);
        memcpy(&high, data + count - 4, 4);
        word = low | (uint64_t)high << (count - 4) * 8;
    } else if (count) {
        const uint8_t *bytes = (const uint8_t *)data;
        word = bytes[0] | (uint64_t)bytes[count / 2] << count / 2 * 8 |
               (uint64_t)bytes[count - 1] << (count - 1) * 8;
    }
    return word;
}

MGI_WORK uint64_t mgi_hash_string(const char *data, uint64_t bytes)
{
    uint64_t hash = mgi_hash(bytes);
    for (uint64_t done = 0; done < bytes; done += 8)
        hash = mgi_hash_more(hash, mgi_load_bytes(data + done, bytes - done));
    return hash;
}

MGI_WORK uint64_t mgi_strings_differ(const char *one, const char *other, uint64_t bytes)
{
    return bytes > 8 ? memcmp(one, other, bytes) != 0
                     : mgi_load_bytes(one, bytes) ^ mgi_load_bytes(other, bytes);
}

MGI_WORK uint64_t mgi_mix_string(const char *data, uint64_t bytes)
{
    uint64_t sum = bytes;
    for (uint64_t done = 0; done < bytes; done += 16) {
        const uint64_t left = bytes - done;
        sum += mgi_mix_pair(mgi_load_bytes(data + done, left),
                            left > 8 ? mgi_load_bytes(data + done + 8, left - 8) : 0, done);
    }
    return sum;
}

#define mgi_mix_string_in_warp mgi_mix_string

#endif

#endif
