/* Describing key columns to kernels, and sending rows by them. */
#ifndef MGI_OPS_COMPUTE_KEYS_H
#define MGI_OPS_COMPUTE_KEYS_H

#include "ops/compute/partition.h"

/* The column is a leaf, or a dictionary of one. */
mgi_key_view_t mgi_key_of(const mgi_column_t *column);

/* Of a table's first `count` columns, or of those at `positions`. */
void mgi_keys_of(const mgi_column_t *table, const uint32_t *positions, uint32_t count,
                 mgi_keys_t *keys);

/* Of one column, whose floats are equal only if their bits are. */
void mgi_keys_of_bits(const mgi_column_t *column, mgi_keys_t *keys);

typedef enum mgi_null_keys {
    MGI_NULLS_SKIPPED,
    MGI_NULLS_GROUPED,
    MGI_NULLS_MATCHED /* Also those of other tables, so every key needs its NULL bit. */
} mgi_null_keys_t;

/* Chooses the normal form: the keys themselves if they fit in `max_words`, and else their hash. */
void mgi_keys_lay_out(mgi_keys_t *keys, mgi_null_keys_t nulls, uint32_t max_words);

/* Gives keys of the same classes and widths that form too. */
void mgi_keys_lay_out_like(mgi_keys_t *keys, const mgi_keys_t *like);

/* Runs the route for `parts` ids, filling in `ids` and `id_width`. Above MGI_MAX_ROUTED_PARTS they
 * have 32 bits. */
mgi_status_t mgi_route(mgi_op_worker_t *worker, mgi_route_args_t *args, uint32_t parts,
                       mgi_ids_t *out);

/* A route to `radix` parts of each of `owners`. With one owner, rows stay on the worker. */
void mgi_route_to_owners_of(const mgi_column_t *table, const uint32_t *positions, uint32_t count,
                            uint32_t owners, uint32_t radix, mgi_route_args_t *args);

/* Into how many parts a hash table is worth dividing, so that each stays in the cache. */
uint32_t mgi_radix_for(const mgi_op_worker_t *worker, uint64_t table_bytes, uint32_t owners);

/* Whether it misses the cache so often that dividing it is worth a pass over the rows of its own.
 */
bool mgi_outgrows_cache(const mgi_op_worker_t *worker, uint64_t table_bytes);

#endif
