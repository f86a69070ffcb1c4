/* Learning how many distinct keys a table has, and which are common. */
#ifndef MGI_OPS_COMPUTE_KEY_STATS_H
#define MGI_OPS_COMPUTE_KEY_STATS_H

#include "ops/compute/chunks.h"
#include "ops/compute/keys.h"

#define MGI_COMMON_KEYS 64U

typedef struct mgi_frequency {
    uint64_t mark, rows;
} mgi_frequency_t;

typedef struct mgi_estimate {
    uint64_t distinct;
    bool is_sketched; /* Otherwise a long tail of rare keys may be missing. */
    double repeated;  /* The share of the rows whose keys came up again and again in a sample. */
    double commonest; /* The share of the commonest key. */
} mgi_estimate_t;

typedef struct mgi_key_stats {
    uint64_t rows; /* That pass the filter. */
    mgi_estimate_t estimate;
    bool needs_sketch;
    mgi_frequency_t common[MGI_COMMON_KEYS]; /* Commonest first; then zeros. */
} mgi_key_stats_t;

/* Reads a few thousand rows. */
mgi_status_t mgi_sample(mgi_op_worker_t *worker, const mgi_keys_t *keys, mgi_filter_t filter,
                        uint64_t rows, mgi_key_stats_t *key_stats);

/* The same for chunks, whose first columns are the keys. */
mgi_status_t mgi_sample_chunks(mgi_op_worker_t *worker, const mgi_chunks_t *chunks,
                               uint32_t key_count, mgi_key_stats_t *key_stats);

/* Gives the hashes of the rows of a sample that pass both filters, and 0 for the others. */
mgi_status_t mgi_sample_hashes(mgi_op_worker_t *worker, mgi_sample_args_t args, uint64_t *hashes);

/* Adds another table's common keys. */
void mgi_key_stats_add(mgi_key_stats_t *key_stats, const mgi_key_stats_t *other);

/* Reads every row, and raises MGI_SKETCH_PLACES `ranks`. */
mgi_status_t mgi_sketch(mgi_op_worker_t *worker, const mgi_keys_t *keys, mgi_filter_t filter,
                        uint64_t rows, uint64_t *ranks);
uint64_t mgi_sketch_distinct(const uint64_t *ranks);

/*
 * Collective, with a survey for each worker. Sets MGI_HOT_PLACES `marks`, for the keys that would
 * swamp their owner among the group's `rows`.
 */
mgi_status_t mgi_find_hot_keys(mgi_context_t *context, const mgi_key_stats_t *worker_stats,
                               uint64_t rows, uint32_t *marks, uint64_t *count);

/* Divides the rows that pass the filter. `marks` is in host memory. */
mgi_status_t mgi_split_hot(mgi_op_worker_t *worker, const mgi_keys_t *keys, uint64_t rows,
                           const uint32_t *marks, mgi_filter_t *filter, mgi_filter_t *hot);

/* Copies them to the worker's device. */
mgi_status_t mgi_hot_marks_copy(mgi_op_worker_t *worker, const uint32_t *marks,
                                const uint32_t **copy);

#endif
