/* Moving bytes of any size and alignment over the channel's rings. */
#ifndef MGI_OPS_EXCHANGE_MOVE_H
#define MGI_OPS_EXCHANGE_MOVE_H

#include "ops/context.h"

typedef struct mgi_segment {
    const char *data; /* In the sender's memory. */
    uint64_t bytes;   /* May be 0. */
    uint64_t offset;  /* In the receiver's buffer. */
    uint32_t buffer;  /* An index into the receiver's buffers. */
    int to;           /* An endpoint; it may be the sender. */
} mgi_segment_t;

/* One endpoint's sends and receive buffers. The two arrays are in host memory. */
typedef struct mgi_move {
    const mgi_segment_t *segments;
    size_t segment_count;
    const mgi_buffer_t *buffers;
    size_t buffer_count;
} mgi_move_t;

/*
 * Collective, with a move for each worker. It is ordered after the work on their streams, and is
 * complete on return. Bytes sent to other endpoints are added to the context's `stats` and `paths`.
 */
mgi_status_t mgi_move(mgi_context_t *context, const mgi_move_t *moves);

/*
 * Whether a worker can write the endpoint's memory directly, without leaving a faster path unused.
 */
bool mgi_writes_directly(const mgi_op_worker_t *worker, int endpoint);

/* Adds direct writes to the context's `stats` and `paths`. For the calling thread alone. */
mgi_status_t mgi_count_direct_bytes(mgi_context_t *context, int source, int destination,
                                    uint64_t bytes);

#endif
