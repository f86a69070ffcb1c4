/* Makes random columns and hashes rows; CuPy compiles it at run time. A value depends only on the
 * seed and the row's number, so that every process, and every way to cut a table, gets the same
 * rows. All arguments are 64 bits wide. */

typedef unsigned long long u64;
typedef long long i64;
typedef unsigned char u8;

#define KERNEL extern "C" __global__ void
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a variable
#define MGI_EACH_INDEX(i, count)                                                                   \
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < (count);                          \
         i += (u64)gridDim.x * blockDim.x)
// NOLINTEND(bugprone-macro-parentheses)

/* mgi_hash(). */
__device__ u64 mix(u64 key)
{
    u64 x = key + 0x9e3779b97f4a7c15ULL;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

__device__ u64 random_word(u64 seed, u64 row)
{
    return mix(mix(seed) + row);
}

__device__ double fraction(u64 word)
{
    return (double)(word >> 11) / 9007199254740992.0;
}

/* A bijection on [0, count): one on the next power of two, repeated until it lands inside. */
__device__ u64 permute(u64 x, u64 count, u64 seed)
{
    int bits = 2;
    while (1ULL << bits < count)
        bits++;
    do {
        for (int round = 0; round < 4; round++) {
            x = (x * 0xbf58476d1ce4e5b9ULL + random_word(seed, round)) & ((1ULL << bits) - 1);
            x ^= x >> bits / 2;
        }
    } while (x >= count);
    return x;
}

/* By the continuous approximation of Zipf's law. */
__device__ u64 zipf_rank(double uniform, u64 high, double skew)
{
    const double first = pow(0.5, 1 - skew), last = pow((double)high + 0.5, 1 - skew);
    const u64 rank = (u64)round(pow(first + uniform * (last - first), 1 / (1 - skew)));
    return rank < 1 ? 1 : rank > high ? high : rank;
}

KERNEL make_numbers(u64 rows, u64 first, u64 seed, u64 high, u64 distinct, double skew, u64 sparse,
                    u64 *out)
{
    MGI_EACH_INDEX (i, rows) {
        const u64 word = random_word(seed, first + i);
        const u64 value = distinct   ? permute(first + i, high, seed) + 1
                          : skew > 0 ? zipf_rank(fraction(word), high, skew)
                                     : word % high + 1;
        out[i] = sparse ? mix(value) : value;
    }
}

KERNEL make_reals(u64 rows, u64 first, u64 seed, double *out)
{
    MGI_EACH_INDEX (i, rows)
        out[i] = 100 * fraction(random_word(seed, first + i));
}

KERNEL make_validity(u64 bytes, u64 rows, u64 first, u64 seed, u8 *bitmap, u8 *null_counts)
{
    MGI_EACH_INDEX (i, bytes) {
        int bits = 0, nulls = 0;
        for (u64 row = 8 * i; row < 8 * i + 8 && row < rows; row++) {
            const int is_valid = random_word(~seed, first + row) % 20 != 0;
            bits |= is_valid << row % 8;
            nulls += !is_valid;
        }
        bitmap[i] = (u8)bits;
        null_counts[i] = (u8)nulls;
    }
}

KERNEL make_lengths(u64 rows, const u64 *numbers, u64 least, u64 most, u64 outliers, u64 *out)
{
    MGI_EACH_INDEX (i, rows) {
        const u64 word = mix(numbers[i]);
        const bool is_outlier = outliers && mix(word) % 1000 == 0;
        out[i] = is_outlier ? 10000 + word % 10001 : least + word % (most - least + 1);
    }
}

KERNEL make_text(u64 rows, const u64 *numbers, const int *offsets, u64 has_letters, u8 *out)
{
    MGI_EACH_INDEX (i, rows) {
        u64 rest = numbers[i];
        const u64 seed = mix(rest);
        for (int at = offsets[i + 1] - 1; at >= offsets[i]; at--, rest /= 10) {
            const bool is_letter = has_letters && !rest;
            out[at] = (u8)(is_letter ? 'a' + mix(seed + (at - offsets[i])) % 26 : '0' + rest % 10);
        }
    }
}

__device__ bool is_null(const u8 *bitmap, u64 row)
{
    return bitmap && !(bitmap[row / 8] >> row % 8 & 1);
}

/* A decimal128 that fits 64 bits equals that integer, as MGI's sums must equal a peer's. */
__device__ i64 integer_at(const void *data, u64 width, u64 row)
{
    if (width == 16) {
        const i64 *halves = (const i64 *)data + 2 * row;
        return halves[0] ^ (i64)((u64)(halves[1] ^ halves[0] >> 63) * 0x9e3779b97f4a7c15ULL);
    }
    return width == 8   ? ((const i64 *)data)[row]
           : width == 4 ? ((const int *)data)[row]
           : width == 2 ? ((const short *)data)[row]
                        : ((const signed char *)data)[row];
}

/* mgi_hash_bytes(). */
__device__ u64 hash_bytes(const u8 *data, u64 bytes)
{
    u64 hash = mix(bytes);
    for (u64 done = 0; done < bytes; done += 8) {
        u64 word = 0;
        for (u64 i = 0; i < 8 && done + i < bytes; i++)
            word |= (u64)data[done + i] << 8 * i;
        hash = mix(hash ^ word);
    }
    return hash;
}

/* For keys with no NULLs, this is the hash that a shuffle routes by. */
KERNEL hash_column(u64 rows, u64 first, const u8 *bitmap, const u8 *data, u64 width,
                   const void *offsets, u64 offset_width, u64 *hashes)
{
    MGI_EACH_INDEX (i, rows) {
        const u64 row = first + i;
        u64 word;
        if (is_null(bitmap, row)) {
            word = 0x6e756c6c6e756c6cULL;
        } else if (offsets) {
            const u64 begin = integer_at(offsets, offset_width, row) * width;
            const u64 end = integer_at(offsets, offset_width, row + 1) * width;
            word = hash_bytes(data + begin, end - begin);
        } else {
            word = width ? integer_at(data, width, row) : 0;
        }
        hashes[i] = mix(hashes[i] ^ word);
    }
}

KERNEL weigh_column(u64 rows, u64 first, const u8 *bitmap, const void *data, u64 width, u64 is_real,
                    const u64 *hashes, double *out)
{
    MGI_EACH_INDEX (i, rows) {
        const u64 row = first + i;
        const double value = is_null(bitmap, row) ? 0
                             : is_real            ? ((const double *)data)[row]
                                                  : (double)integer_at(data, width, row);
        out[i] = value * (0.5 + fraction(hashes[i]));
    }
}
