/* Merging and shortening dictionaries. */
#ifndef MGI_OPS_COMPUTE_DICTIONARY_H
#define MGI_OPS_COMPUTE_DICTIONARY_H

#include "ops/table/column.h"

/*
 * Keeps only the first of equal values, unless they are nested. Gives each old row's new position;
 * or NULL, if none has changed.
 */
mgi_status_t mgi_dictionary_unify(mgi_op_worker_t *worker, mgi_column_t *values,
                                  const uint32_t **positions);

/* Gives a dictionary column new indices: `first` is added, and the sum looked up in `positions`. */
mgi_status_t mgi_dictionary_remap(mgi_op_worker_t *worker, mgi_column_t *column, uint32_t first,
                                  const uint32_t *positions);

/* Replaces a dictionary column with one that has only the values that it uses. */
mgi_status_t mgi_dictionary_prune(mgi_op_worker_t *worker, mgi_column_t *column);

#endif
