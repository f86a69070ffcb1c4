/* Gathering the rows of columns of any type. */
#ifndef MGI_OPS_COMPUTE_TAKE_H
#define MGI_OPS_COMPUTE_TAKE_H

#include "ops/compute/partition.h"

/* The new columns are owned. They may share the old ones' dictionaries. */
mgi_status_t mgi_take(mgi_op_worker_t *worker, const mgi_column_t *columns, uint32_t count,
                      mgi_selection_t selection, mgi_column_t *out);

/* `out` may be `table`. */
mgi_status_t mgi_take_table(mgi_op_worker_t *worker, const mgi_column_t *table,
                            mgi_selection_t selection, mgi_column_t *out);

/* Replaces a column with a copy, unless it is owned. */
mgi_status_t mgi_own(mgi_op_worker_t *worker, mgi_column_t *column);

/* Replaces a column with its values, if it has a dictionary. */
mgi_status_t mgi_decode(mgi_op_worker_t *worker, mgi_column_t *column);

/*
 * Lists the rows that `count` elements of gathered lists came from, from element `first` on.
 * `args` describes the lists. With `parents`, each element's list is given too.
 */
mgi_status_t mgi_list_elements(mgi_op_worker_t *worker, mgi_elements_args_t args, uint64_t lists,
                               const uint32_t **parents, const uint32_t **elements);

/* Replaces a column with one that has only a bitmap, of what Arrow calls its logical validity. */
mgi_status_t mgi_reduce_to_validity(mgi_op_worker_t *worker, mgi_column_t *column);

#endif
