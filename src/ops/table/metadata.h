/* The schema metadata of an output whose columns are not simply its input's. */
#ifndef MGI_OPS_TABLE_METADATA_H
#define MGI_OPS_TABLE_METADATA_H

#include "base/pool.h"

/* Where an output column's values come from. */
typedef struct mgi_lineage {
    const char *name;
    int input;              /* Or -1 for a computed column. */
    const char *input_name; /* Of that input's column. */
} mgi_lineage_t;

/*
 * Merges the metadata of two inputs, either of which may be NULL. The first input wins a conflict.
 * The "pandas" entry, which has column types, is rebuilt for the output's columns.
 */
mgi_status_t mgi_metadata_merge(mgi_pool_t *pool, const char *const *inputs,
                                const mgi_lineage_t *origins, size_t count, const char **out);

#endif
