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

/* Replaces a dictionary column with its decoded values. Other columns are unchanged. */
mgi_status_t mgi_decode(mgi_op_worker_t *worker, mgi_column_t *column);

/*
 * Lists the source row of each of `args.count` elements of gathered lists, from `args.first` on. If
 * `parents` is set, it also lists the list that holds each element.
 */
mgi_status_t mgi_list_elements(mgi_op_worker_t *worker, mgi_elements_args_t args, uint64_t lists,
                               const uint32_t **parents, const uint32_t **elements);

/* Replaces a column with one that has only a bitmap: Arrow's logical validity. */
mgi_status_t mgi_reduce_to_validity(mgi_op_worker_t *worker, mgi_column_t *column);

#endif
