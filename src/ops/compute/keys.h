/* Describing key columns to kernels, and routing rows by key. */
#ifndef MGI_OPS_COMPUTE_KEYS_H
#define MGI_OPS_COMPUTE_KEYS_H

#include "ops/compute/partition.h"

/* The column is a leaf, or a dictionary whose values are a leaf. */
mgi_key_view_t mgi_key_of(const mgi_column_t *column);

/* Describes the columns at `positions`; or if that is NULL, the first `count` columns. */
void mgi_keys_of(const mgi_column_t *table, const uint32_t *positions, uint32_t count,
                 mgi_keys_t *keys);

/* Describes one column, whose floats are compared by their bits. */
void mgi_keys_of_bits(const mgi_column_t *column, mgi_keys_t *keys);

typedef enum mgi_null_keys {
    MGI_NULLS_SKIPPED,
    MGI_NULLS_GROUPED,
    MGI_NULLS_MATCHED /* NULLs also match other tables' NULLs, so every key needs a NULL bit. */
} mgi_null_keys_t;

/* Chooses the normal form: the keys themselves if they fit in `max_words`, and else their hash. */
void mgi_keys_lay_out(mgi_keys_t *keys, mgi_null_keys_t nulls, uint32_t max_words);

/* Copies the layout of `like` to keys of the same classes and widths. */
void mgi_keys_lay_out_like(mgi_keys_t *keys, const mgi_keys_t *like);

/*
 * Computes each row's part, among `parts`, filling in `ids` and `id_width`. Above
 * MGI_MAX_ROUTED_PARTS, ids have 32 bits.
 */
mgi_status_t mgi_route(mgi_op_worker_t *worker, mgi_route_args_t *args, uint32_t parts,
                       mgi_ids_t *out);

/*
 * Sets up routing to `radix` parts for each of `owners`. With one owner, rows stay on the worker.
 */
void mgi_route_to_owners_of(const mgi_column_t *table, const uint32_t *positions, uint32_t count,
                            uint32_t owners, uint32_t radix, mgi_route_args_t *args);

/* Returns how many partitions a hash table needs for each to stay in the cache. */
uint32_t mgi_radix_for(const mgi_op_worker_t *worker, uint64_t table_bytes, uint32_t owners);

/*
 * Whether a hash table would miss the cache often enough to justify a separate partitioning pass.
 */
bool mgi_outgrows_cache(const mgi_op_worker_t *worker, uint64_t table_bytes);

#endif
