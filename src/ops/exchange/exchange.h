/*
 * Partitioning tables into new ones, on one endpoint or across the group.
 *
 * Senders count first, so each knows where its rows belong in every receiver's columns. A sender on
 * the receiver's device writes them there directly. Any other sender stages them with their final
 * offsets, and they cross the channel as plain bytes.
 */
#ifndef MGI_OPS_EXCHANGE_EXCHANGE_H
#define MGI_OPS_EXCHANGE_EXCHANGE_H

#include "ops/compute/partition.h"

typedef struct mgi_source {
    mgi_column_t table;
    mgi_ids_t ids;
} mgi_source_t;

/* A table that is ordered by part. mgi_column_keep() on the table also keeps the bounds. */
typedef struct mgi_partitioned {
    mgi_column_t table;
    uint32_t parts;
    const uint64_t *bounds; /* In host memory: each part's first row, and then the row count. */
} mgi_partitioned_t;

/* One worker's input and output. There is at least one source, and all have the same types. */
typedef struct mgi_exchange_io {
    const mgi_source_t *sources;
    uint32_t source_count;
    mgi_partitioned_t received;
} mgi_exchange_io_t;

/*
 * With P parts and N endpoints, part p goes to endpoint p * N / P. Returns an endpoint's first
 * part.
 */
static inline uint32_t mgi_first_part(uint64_t parts, uint64_t endpoints, uint64_t endpoint)
{
    return (uint32_t)((endpoint * parts + endpoints - 1) / endpoints);
}

/*
 * Collective, with an entry of `ios` for each worker. A broadcast has one part, which every
 * endpoint receives.
 */
mgi_status_t mgi_exchange(mgi_context_t *context, mgi_exchange_io_t *ios);
mgi_status_t mgi_broadcast(mgi_context_t *context, mgi_exchange_io_t *ios);

/* As mgi_exchange(), within one worker. With one part, it concatenates the tables. */
mgi_status_t mgi_regroup(mgi_op_worker_t *worker, const mgi_source_t *sources, uint32_t count,
                         mgi_partitioned_t *out);

/* Concatenates whole tables. The result is owned, and `out` may be one of the sources. */
mgi_status_t mgi_concat(mgi_op_worker_t *worker, const mgi_source_t *sources, uint32_t count,
                        mgi_column_t *out);

#endif
