/* Deduplicating and pruning dictionaries. */
#ifndef MGI_OPS_COMPUTE_DICTIONARY_H
#define MGI_OPS_COMPUTE_DICTIONARY_H

#include "ops/table/column.h"

/*
 * Removes duplicates from a dictionary's values, unless they are nested. Sets `positions` to each
 * old row's new position, or to NULL if nothing changed.
 */
mgi_status_t mgi_dictionary_unify(mgi_op_worker_t *worker, mgi_column_t *values,
                                  const uint32_t **positions);

/*
 * Replaces each index i of a dictionary column with positions[first + i], or with first + i if
 * `positions` is NULL.
 */
mgi_status_t mgi_dictionary_remap(mgi_op_worker_t *worker, mgi_column_t *column, uint32_t first,
                                  const uint32_t *positions);

/* Removes the unused values from a column's dictionary. */
mgi_status_t mgi_dictionary_prune(mgi_op_worker_t *worker, mgi_column_t *column);

#endif
