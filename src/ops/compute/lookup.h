/* A hash table of a table's keys, in which other tables' rows are looked up. */
#ifndef MGI_OPS_COMPUTE_LOOKUP_H
#define MGI_OPS_COMPUTE_LOOKUP_H

#include "ops/compute/keys.h"

/* It lives in the worker's allocations from the time of its making on. */
typedef struct mgi_lookup {
    mgi_keys_t keys;
    uint64_t rows;
    uint32_t parts;
    mgi_hash_table_t *tables; /* By part. */
    uint32_t *owners;         /* As in mgi_insert_args_t. */
    bool has_duplicates;
} mgi_lookup_t;

typedef struct mgi_lookup_plan {
    const mgi_keys_t *keys; /* Laid out. */
    uint32_t parts;
    const uint64_t *bounds; /* As in mgi_parted_t. */
    bool wants_owners;      /* Otherwise duplicates go unnoticed. */

    /*
     * If set, these are the arguments of the only mgi_lookup_probe(). Each part is then probed
     * while it is in the cache, and gives its slots to the next. No tables are left, and owners
     * only with duplicates.
     */
    const uint64_t *probe_bounds;
    mgi_probe_args_t *probe;
} mgi_lookup_plan_t;

mgi_status_t mgi_lookup_build(mgi_op_worker_t *worker, const mgi_lookup_plan_t *plan,
                              mgi_lookup_t *out);

/* The rows are divided into the same parts. `args` needs its keys, filter and `is_matched`; it gets
 * `matches` if it has none. */
mgi_status_t mgi_lookup_probe(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                              const uint64_t *bounds, mgi_probe_args_t *args);

/* Of the tables for so many rows. */
uint64_t mgi_lookup_bytes(const mgi_keys_t *keys, uint64_t rows);

/* Every row, by the owner of its key. */
typedef struct mgi_duplicates {
    uint32_t *counts; /* By owner. */
    mgi_column_t lists;
    uint32_t *rows;
} mgi_duplicates_t;

mgi_status_t mgi_lookup_list_duplicates(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                                        mgi_duplicates_t *out);

#endif
