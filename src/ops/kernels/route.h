/* Choosing each row's part, and the key statistics that guide the choice. */
#ifndef MGI_OPS_KERNELS_ROUTE_H
#define MGI_OPS_KERNELS_ROUTE_H

#include "ops/kernels/keys.h"

#define MGI_HOT_SLOTS 1024U
#define MGI_SKETCH_REGISTERS 4096U

typedef enum mgi_rule {
    MGI_RULE_HASH, /* The first four match mgi_route_t. */
    MGI_RULE_RANGE,
    MGI_RULE_COLUMN,
    MGI_RULE_CONSTANT,
    MGI_RULE_EVENLY,
    MGI_RULE_OWNER /* One of the `radix` parts of the endpoint that owns the key. */
} mgi_rule_t;

/* What MGI_RULE_OWNER does with a class of rows, such as those with NULL or hot keys. */
typedef enum mgi_exception { MGI_AS_USUAL, MGI_STAYS, MGI_IS_DROPPED } mgi_exception_t;

/* A blocked Bloom filter of keys: `words` for each owner, with a key's bits all in one word. */
typedef struct mgi_bloom {
    uint32_t *data; /* If NULL, every key passes. */
    uint32_t owners, words;
} mgi_bloom_t;

MGI_WORK uint32_t mgi_bloom_bits(uint64_t hash)
{
    const uint32_t mixed = (uint32_t)(hash * UINT64_C(0x9e3779b97f4a7c15) >> 44);
    return 1U << (mixed & 31) | 1U << (mixed >> 5 & 31) | 1U << (mixed >> 10 & 31) |
           1U << (mixed >> 15);
}

MGI_WORK uint32_t *mgi_bloom_word(const mgi_bloom_t *bloom, uint64_t hash)
{
    return bloom->data + (uint64_t)mgi_hash_pick(hash, bloom->owners) * bloom->words +
           mgi_hash_pick(hash << 32, bloom->words);
}

MGI_WORK bool mgi_bloom_has(const mgi_bloom_t *bloom, uint64_t hash)
{
    return !bloom->data ||
           !(~mgi_load(uint32_t, mgi_bloom_word(bloom, hash)) & mgi_bloom_bits(hash));
}

typedef struct mgi_bloom_add_args {
    uint64_t count;
    mgi_bloom_t bloom;
    mgi_keys_t keys;
} mgi_bloom_add_args_t;

MGI_WORK void mgi_bloom_add_work(const mgi_bloom_add_args_t *args, mgi_range_t range)
{
    MGI_EACH_VECTOR (v, range) {
        uint64_t hashes[MGI_VECTOR];
        mgi_rows_hash(&args->keys, false, v, hashes);
        MGI_EACH_ROW (r, v) {
            if (mgi_has_row(v, r))
                mgi_atomic_or32(mgi_bloom_word(&args->bloom, hashes[r]), mgi_bloom_bits(hashes[r]));
        }
    }
}

typedef struct mgi_route_args {
    uint64_t count;
    mgi_filter_t filter;
    char *ids; /* All ones for a row that is dropped. */
    uint32_t id_width, rule;
    uint32_t partitions; /* Or owners. */
    uint32_t own;        /* The constant part, the round-robin start, or where rows stay. */
    uint32_t radix;
    uint32_t salt; /* If not 0, it is mixed into the hash for an independent partitioning. */
    uint8_t if_usual, if_null, if_hot, if_absent;
    mgi_bloom_t bloom; /* Says which keys are absent. */
    const uint32_t *hot_fingerprints;
    uint64_t *fault; /* Set if a partition is out of range. */
    mgi_keys_t keys, bounds;
} mgi_route_args_t;

/* Identifies a hot key. A collision is harmless: the other key is treated as hot too. */
MGI_WORK uint32_t mgi_fingerprint(uint64_t hash)
{
    return (uint32_t)(hash >> 16) | 0x80000000U;
}

MGI_WORK bool mgi_is_hot(const uint32_t *fingerprints, uint64_t hash)
{
    const uint32_t fingerprint = mgi_fingerprint(hash);
    return fingerprints &&
           mgi_load(uint32_t, fingerprints + fingerprint % MGI_HOT_SLOTS) == fingerprint;
}

MGI_WORK void mgi_route_to_owners(bool has_extras, const mgi_route_args_t *args, mgi_vector_t v,
                                  uint64_t *hashes, bool *wanted, uint32_t *ids)
{
    const uint32_t owners = args->partitions, radix = args->radix, own = args->own;
    const uint32_t if_usual = args->if_usual, if_null = args->if_null, if_hot = args->if_hot;
    const uint32_t *fingerprints = args->hot_fingerprints;
    bool is_valid[MGI_VECTOR];
    uint8_t usual[MGI_VECTOR];
    MGI_EACH_ROW (r, v) {
        is_valid[r] = true;
        usual[r] = (uint8_t)if_usual;
    }
    if (if_null)
        mgi_rows_without_nulls(&args->keys, v, is_valid);
    if (has_extras && args->bloom.data) {
        MGI_EACH_ROW (r, v)
            usual[r] = mgi_bloom_has(&args->bloom, hashes[r]) ? usual[r] : args->if_absent;
    }
    if (has_extras && args->salt) {
        MGI_EACH_ROW (r, v)
            hashes[r] = mgi_hash_more(hashes[r], args->salt);
    }
    MGI_EACH_ROW (r, v) {
        const uint32_t exception = !is_valid[r]                          ? if_null
                                   : mgi_is_hot(fingerprints, hashes[r]) ? if_hot
                                                                         : usual[r];
        const uint32_t owner = exception ? own : mgi_hash_pick(hashes[r], owners);
        ids[r] = owner * radix + mgi_hash_pick(hashes[r] << 32, radix);
        wanted[r] &= exception != MGI_IS_DROPPED;
    }
}

MGI_WORK uint32_t mgi_route_row(const mgi_route_args_t *args, uint64_t row)
{
    uint32_t low = 0;
    uint64_t at;
    if (args->rule == MGI_RULE_CONSTANT)
        return args->own;
    if (args->rule == MGI_RULE_EVENLY)
        return ((uint32_t)row + args->own) % args->partitions;
    if (args->rule == MGI_RULE_COLUMN) {
        const mgi_key_view_t *key = &args->keys.items[0];
        at = mgi_key_find(key, row, &at) ? mgi_word_at(&key->values, at, 0) : UINT64_MAX;
        if (at < args->partitions)
            return (uint32_t)at;
        mgi_store_word(args->fault, 1, false);
        return 0;
    }
    MGI_NO_UNROLL
    for (uint32_t high = args->partitions - 1; low < high;) {
        const uint32_t middle = (low + high) / 2;
        if (mgi_rows_order(&args->bounds, middle, &args->keys, row) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

MGI_WORK void mgi_put_ids(char *to, uint32_t width, mgi_vector_t v, const bool *wanted,
                          const uint32_t *ids)
{
    MGI_EACH_ROW (r, v) {
        if (mgi_has_row(v, r))
            mgi_integer_put(to, width, mgi_row(v, r), wanted[r] ? ids[r] : UINT32_MAX);
    }
}

MGI_WORK void mgi_route_by_keys(uint32_t rule, bool has_extras, const mgi_route_args_t *args,
                                mgi_range_t range)
{
    MGI_EACH_VECTOR (v, range) {
        bool wanted[MGI_VECTOR];
        uint64_t hashes[MGI_VECTOR];
        uint32_t ids[MGI_VECTOR];
        mgi_filter_rows(&args->filter, v, wanted);
        mgi_rows_hash(&args->keys, rule == MGI_RULE_HASH, v, hashes);
        if (rule == MGI_RULE_OWNER) {
            mgi_route_to_owners(has_extras, args, v, hashes, wanted, ids);
        } else {
            MGI_EACH_ROW (r, v)
                ids[r] = mgi_hash_pick(hashes[r], args->partitions);
        }
        if (args->id_width == 1)
            mgi_put_ids(args->ids, 1, v, wanted, ids);
        else
            mgi_put_ids(args->ids, args->id_width, v, wanted, ids);
    }
}

MGI_WORK void mgi_route_by_hash_work(const mgi_route_args_t *args, mgi_range_t range)
{
    mgi_route_by_keys(MGI_RULE_HASH, false, args, range);
}

MGI_WORK void mgi_route_by_owner_work(const mgi_route_args_t *args, mgi_range_t range)
{
    mgi_route_by_keys(MGI_RULE_OWNER, false, args, range);
}

/* With a Bloom filter or a salt, which would cost the other kernels registers. */
MGI_WORK void mgi_route_with_extras_work(const mgi_route_args_t *args, mgi_range_t range)
{
    mgi_route_by_keys(MGI_RULE_OWNER, true, args, range);
}

MGI_WORK void mgi_route_work(const mgi_route_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (row, range)
        mgi_integer_put(args->ids, args->id_width, row,
                        mgi_passes(&args->filter, row) ? mgi_route_row(args, row) : UINT32_MAX);
}

/* Splits the rows that pass the filter into those with hot keys and the rest. */
typedef struct mgi_split_hot_args {
    uint64_t count;
    mgi_filter_t filter;
    const uint32_t *hot_fingerprints;
    uint8_t *hot, *cold;
    mgi_keys_t keys;
} mgi_split_hot_args_t;

MGI_WORK void mgi_split_hot_work(const mgi_split_hot_args_t *args, mgi_range_t range)
{
    MGI_EACH_VECTOR (v, range) {
        bool cold[MGI_VECTOR], hot[MGI_VECTOR];
        uint64_t hashes[MGI_VECTOR];
        mgi_filter_rows(&args->filter, v, cold);
        mgi_rows_hash(&args->keys, false, v, hashes);
        MGI_EACH_ROW (r, v) {
            hot[r] = cold[r] && mgi_is_hot(args->hot_fingerprints, hashes[r]);
            cold[r] &= !hot[r];
        }
        mgi_put_bits(args->hot, v, hot);
        mgi_put_bits(args->cold, v, cold);
    }
}

/* Hashes one row from each of `count` equal ranges. A row that is filtered out gets 0. */
typedef struct mgi_sample_args {
    uint64_t count, rows;
    mgi_filter_t filter;
    uint64_t *hashes;
    mgi_keys_t keys;
    mgi_bloom_t bloom;
} mgi_sample_args_t;

MGI_WORK void mgi_sample_work(const mgi_sample_args_t *args, mgi_range_t range)
{
    MGI_EACH_INDEX (i, range) {
        const uint64_t first = i * args->rows / args->count;
        const uint64_t length = (i + 1) * args->rows / args->count - first;
        const uint64_t row = first + mgi_hash_pick(mgi_hash(i), (uint32_t)length);
        bool is_wanted = mgi_passes(&args->filter, row);
        uint64_t at;
        for (uint32_t key = 0; args->keys.skips_nulls && key < args->keys.count; key++)
            is_wanted &= mgi_key_find(&args->keys.items[key], row, &at);
        const uint64_t hash = is_wanted ? mgi_row_hash(&args->keys, row) : 0;
        args->hashes[i] = is_wanted && mgi_bloom_has(&args->bloom, hash) ? hash | 1 : 0;
    }
}

/* HyperLogLog's registers. They use the hash's low bits, since the high ones pick the endpoint. */
typedef struct mgi_sketch_args {
    uint64_t count;
    mgi_filter_t filter;
    uint32_t *registers;
    mgi_keys_t keys;
} mgi_sketch_args_t;

MGI_WORK void mgi_sketch_work(const mgi_sketch_args_t *args, mgi_range_t range)
{
#ifdef __CUDACC__
    __shared__ uint32_t registers[MGI_SKETCH_REGISTERS];
    for (uint32_t i = threadIdx.x; i < MGI_SKETCH_REGISTERS; i += blockDim.x)
        registers[i] = 0;
    __syncthreads();
#else
    uint32_t *registers = args->registers;
#endif
    MGI_EACH_VECTOR (v, range) {
        bool wanted[MGI_VECTOR];
        uint64_t hashes[MGI_VECTOR];
        mgi_filter_rows(&args->filter, v, wanted);
        mgi_rows_hash(&args->keys, false, v, hashes);
        MGI_EACH_ROW (r, v) {
            const uint32_t rest = (uint32_t)(hashes[r] / MGI_SKETCH_REGISTERS) | 0x80000000U;
            if (wanted[r])
                mgi_atomic_max32(&registers[hashes[r] % MGI_SKETCH_REGISTERS],
                                 mgi_trailing_zeros(rest) + 1);
        }
    }
#ifdef __CUDACC__
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < MGI_SKETCH_REGISTERS; i += blockDim.x)
        mgi_atomic_max32(&args->registers[i], registers[i]);
#endif
}

#endif
