/* Grouping across the whole group of endpoints, a batch at a time. Each key has one owner. */
#ifndef MGI_OPS_GROUP_BY_AGGREGATION_H
#define MGI_OPS_GROUP_BY_AGGREGATION_H

#include "ops/compute/aggregate.h"

#define MGI_MOST_PIECES 16U

/* One worker's part. */
typedef struct mgi_grouper {
    /* The caller sets these two for each batch. */
    mgi_column_t table;
    mgi_filter_t filter;

    mgi_column_t fresh; /* The batch's states of the keys that it owns. */

    /* The states of earlier batches, which it keeps. A key may be in several. */
    mgi_source_t pieces[MGI_MOST_PIECES];
    uint32_t piece_count;
} mgi_grouper_t;

typedef struct mgi_aggregation {
    mgi_context_t *context;
    mgi_grouping_t grouping;
    mgi_grouper_t *groupers; /* By worker. */
} mgi_aggregation_t;

mgi_status_t mgi_aggregation_open(mgi_aggregation_t *aggregation, mgi_context_t *context,
                                  mgi_grouping_t grouping);

/* Collective. It makes each `fresh`, and changes nothing else, so it may be run again. */
mgi_status_t mgi_aggregation_add(mgi_aggregation_t *aggregation);

/* Adds `fresh` to the pieces. */
void mgi_aggregation_keep(const mgi_aggregation_t *aggregation, const mgi_op_worker_t *worker);

/* Merges the pieces if that is due; with `is_final`, into the first. It sweeps back to the start.
 */
mgi_status_t mgi_aggregation_merge(const mgi_aggregation_t *aggregation, mgi_op_worker_t *worker,
                                   bool is_final);

/* Gives the merged states, which are no longer kept. */
mgi_column_t mgi_aggregation_take(const mgi_aggregation_t *aggregation,
                                  const mgi_op_worker_t *worker);

#endif
