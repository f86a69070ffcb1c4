/* A hash table of a table's keys, in which other tables' rows are looked up. */
#ifndef MGI_OPS_COMPUTE_LOOKUP_H
#define MGI_OPS_COMPUTE_LOOKUP_H

#include "ops/compute/keys.h"

/* Its memory is part of the worker's allocations, and is freed by a sweep. */
typedef struct mgi_lookup {
    mgi_keys_t keys;
    uint64_t rows;
    uint32_t parts;
    mgi_hash_table_t *tables; /* By part. */
    uint32_t *owners;         /* As in mgi_insert_args_t. */
    bool has_duplicates;
} mgi_lookup_t;

typedef struct mgi_lookup_plan {
    const mgi_keys_t *keys; /* After mgi_keys_lay_out(). */
    uint32_t parts;
    const uint64_t *bounds; /* As in mgi_partitioned_t. */
    bool wants_owners;      /* If false, duplicates are not detected. */

    /*
     * If set, the build also probes, with these arguments of mgi_lookup_probe(). Each part is
     * probed while it is in the cache, and the next part reuses its slots. No tables remain
     * afterwards, and `owners` remains only if there are duplicates.
     */
    const uint64_t *probe_bounds;
    mgi_probe_args_t *probe;
} mgi_lookup_plan_t;

mgi_status_t mgi_lookup_build(mgi_op_worker_t *worker, const mgi_lookup_plan_t *plan,
                              mgi_lookup_t *out);

/*
 * The probe rows must be partitioned like the build rows. Set the keys, filter and `is_matched` in
 * `args`; `matches` is allocated if it is NULL.
 */
mgi_status_t mgi_lookup_probe(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                              const uint64_t *bounds, mgi_probe_args_t *args);

/* Returns the size of the hash tables for `rows` rows. */
uint64_t mgi_lookup_bytes(const mgi_keys_t *keys, uint64_t rows);

/* All rows, grouped by the row that owns their key. */
typedef struct mgi_duplicates {
    uint32_t *counts; /* By owner. */
    mgi_column_t lists;
    uint32_t *rows;
} mgi_duplicates_t;

mgi_status_t mgi_lookup_list_duplicates(mgi_op_worker_t *worker, const mgi_lookup_t *lookup,
                                        mgi_duplicates_t *out);

#endif
