/*
 * Partitioning tables into new ones, on one endpoint or across the group.
 *
 * Senders count first, so each knows where its rows lie in every receiver's columns. One that
 * shares its device with the receiver writes them there. For any other it stages them, and they go
 * over the channel as plain bytes, with offsets that are already right.
 */
#ifndef MGI_OPS_EXCHANGE_EXCHANGE_H
#define MGI_OPS_EXCHANGE_EXCHANGE_H

#include "ops/compute/partition.h"

typedef struct mgi_source {
    mgi_column_t table;
    mgi_ids_t ids;
} mgi_source_t;

/* A table that is ordered by part. Keeping the table keeps the bounds. */
typedef struct mgi_parted {
    mgi_column_t table;
    uint32_t parts;
    const uint64_t *bounds; /* In host memory: each part's first row, and then the row count. */
} mgi_parted_t;

/* One worker's share of an exchange. It has at least one source, and all have the same types. */
typedef struct mgi_exchange_io {
    const mgi_source_t *sources;
    uint32_t source_count;
    mgi_parted_t received;
} mgi_exchange_io_t;

/* Of P parts and N endpoints, part p goes to endpoint p * N / P. This is that endpoint's first. */
static inline uint32_t mgi_first_part(uint64_t parts, uint64_t endpoints, uint64_t endpoint)
{
    return (uint32_t)((endpoint * parts + endpoints - 1) / endpoints);
}

/* These two are collective, with a party for each worker. A broadcast gives all its one part. */
mgi_status_t mgi_exchange(mgi_context_t *context, mgi_exchange_io_t *ios);
mgi_status_t mgi_broadcast(mgi_context_t *context, mgi_exchange_io_t *ios);

/* The same, within one worker. With one part, it joins tables end to end. */
mgi_status_t mgi_regroup(mgi_op_worker_t *worker, const mgi_source_t *sources, uint32_t count,
                         mgi_parted_t *out);

/* Joins whole tables end to end. The result is owned; `out` may be one of them. */
mgi_status_t mgi_concat(mgi_op_worker_t *worker, const mgi_source_t *sources, uint32_t count,
                        mgi_column_t *out);

#endif
