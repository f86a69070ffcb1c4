/* Estimating a table's number of distinct keys, and finding its most frequent keys. */
#ifndef MGI_OPS_COMPUTE_KEY_STATS_H
#define MGI_OPS_COMPUTE_KEY_STATS_H

#include "ops/compute/chunks.h"
#include "ops/compute/keys.h"

#define MGI_COMMON_KEYS 64U

typedef struct mgi_frequency {
    uint64_t fingerprint, rows;
} mgi_frequency_t;

typedef struct mgi_estimate {
    uint64_t distinct;
    bool is_sketched;    /* Otherwise a long tail of rare keys may be missing. */
    double repeated;     /* The fraction of sampled rows whose key occurred at least 3 times. */
    double top_fraction; /* The fraction of sampled rows that have the most frequent key. */
} mgi_estimate_t;

typedef struct mgi_key_stats {
    uint64_t rows; /* That pass the filter (an estimate). */
    mgi_estimate_t estimate;
    bool needs_sketch;
    mgi_frequency_t common[MGI_COMMON_KEYS]; /* Most frequent first; then zeros. */
} mgi_key_stats_t;

/* Estimates the statistics from a few thousand rows. */
mgi_status_t mgi_sample(mgi_op_worker_t *worker, const mgi_keys_t *keys, mgi_filter_t filter,
                        uint64_t rows, mgi_key_stats_t *key_stats);

/* As mgi_sample(), for chunks whose first columns are the keys. */
mgi_status_t mgi_sample_chunks(mgi_op_worker_t *worker, const mgi_chunks_t *chunks,
                               uint32_t key_count, mgi_key_stats_t *key_stats);

/* Writes the hash of each sampled row that passes the filter and the Bloom filter, or else 0. */
mgi_status_t mgi_sample_hashes(mgi_op_worker_t *worker, mgi_sample_args_t args, uint64_t *hashes);

/* Merges in another table's frequent keys. */
void mgi_key_stats_add(mgi_key_stats_t *key_stats, const mgi_key_stats_t *other);

/* Adds every row to a HyperLogLog sketch of MGI_SKETCH_REGISTERS `registers`. */
mgi_status_t mgi_sketch(mgi_op_worker_t *worker, const mgi_keys_t *keys, mgi_filter_t filter,
                        uint64_t rows, uint64_t *registers);
uint64_t mgi_sketch_distinct(const uint64_t *registers);

/*
 * Collective, with statistics for each worker. Finds the keys that would overload their owner,
 * given the group's `rows`, and fills the MGI_HOT_SLOTS entries of `fingerprints`.
 */
mgi_status_t mgi_find_hot_keys(mgi_context_t *context, const mgi_key_stats_t *worker_stats,
                               uint64_t rows, uint32_t *fingerprints, uint64_t *count);

/* Splits `filter` into the rows with hot keys, and the rest. `fingerprints` is in host memory. */
mgi_status_t mgi_split_hot(mgi_op_worker_t *worker, const mgi_keys_t *keys, uint64_t rows,
                           const uint32_t *fingerprints, mgi_filter_t *filter, mgi_filter_t *hot);

/* Copies the fingerprints to the worker's device. */
mgi_status_t mgi_hot_keys_upload(mgi_op_worker_t *worker, const uint32_t *fingerprints,
                                 const uint32_t **copy);

#endif
