/* The inside of a flow. Only a stream's own thread touches it, once it has started. */
#ifndef MGI_FLOW_STREAM_H
#define MGI_FLOW_STREAM_H

#include "flow/flow.h"

#include <mgi/detail/inbox.h>

#include <pthread.h>
#include <stdatomic.h>

#define PARCEL_BATCHES 64
#define PARCELS_EACH_PIPE 2
#define CARRIER_KINDS 2

/* A parcel is this, then each batch: its rows, and for records their index. */
typedef struct manifest {
    uint32_t transfer, row_bytes;
    uint32_t count;
    uint32_t is_last;
    uint64_t rows; /* In the last: of the whole transfer, on this pipe. */
    uint64_t unused;
    mgi_batch_label_t labels[PARCEL_BATCHES];
} manifest_t;

_Static_assert(1 + 2 * PARCEL_BATCHES <= MGI_MAX_SEGMENTS, "a parcel must fit one list");

typedef struct outlet {
    mgi_worker_t worker;
    mgi_view_t view;
    mgi_link_t link;
    uint32_t next_ring, rings_open;
} outlet_t;

typedef struct inlet {
    mgi_link_t link;
    mgi_cursor_t *cursors; /* By lane. */
    uint32_t next_lane, lanes_ended;
    const struct partner *asker; /* Who waits for a cell, and on which lane. */
    uint32_t asking_lane;
} inlet_t;

/* One of this rank's endpoints, as a stream sees it. */
typedef struct end {
    int endpoint, device;
    inlet_t inlet;
    void *queue; /* For copies from its GPU. */
    bool is_copying;
} end_t;

/* The outlets from one source to one partner. */
typedef struct feed {
    end_t *source;
    MGI_LIST(outlet_t) outlets;
    uint32_t next_outlet;
} feed_t;

typedef enum parcel_state { PARCEL_COPYING, PARCEL_READY, PARCEL_SENDING } parcel_state_t;

typedef struct parcel {
    manifest_t manifest;
    parcel_state_t state;
    end_t *source;
    char *buffer; /* NULL if it is sent straight from the rings. */
    struct iovec segments[1 + 2 * PARCEL_BATCHES];
    size_t segment_count;
    outlet_t *outlets[PARCEL_BATCHES];
    mgi_receipt_t receipts[PARCEL_BATCHES];
} parcel_t;

typedef struct sender {
    MGI_LIST(feed_t) feeds;
    uint32_t next_feed;
    uint64_t rings_open, rows;
    bool has_ended;
    parcel_t parcels[PARCELS_EACH_PIPE];
    uint32_t oldest, queued;
} sender_t;

typedef struct receiver {
    manifest_t manifest;
    bool awaits_manifest;
    uint32_t next_batch;
    uint64_t rows;
    bool has_ended;
    struct iovec segments[2 * PARCEL_BATCHES];
    struct claim {
        uint64_t *signal;
        uint64_t stamp;
    } claims[PARCEL_BATCHES]; /* The slots that are being filled. */
    uint32_t claim_count;
} receiver_t;

typedef struct partner {
    struct partner *next;
    int rank;
    const mgi_pipe_ops_t *ops;
    mgi_pipe_t *pipe;
    sender_t sender;
    receiver_t receiver;
} partner_t;

typedef struct stream {
    mgi_flow_t *flow;
    uint32_t first_lane;
    mgi_shape_t shape; /* With its own lanes, and the transfer that its rings are set for. */
    bool is_live;      /* That transfer is the newest, and has not failed. */
    uint32_t newest, abandoned;

    end_t *ends; /* By this rank's endpoint. */
    partner_t *partners;
    struct {
        const mgi_pipe_ops_t *ops;
        mgi_carrier_t *carrier;
    } carriers[CARRIER_KINDS];
    char *drain;
    char *free_buffers[MGI_STAGING_BUFFERS];
    uint32_t free_count;

    pthread_t thread;
    bool has_thread;
    int bell;
} stream_t;

struct mgi_flow {
    mgi_pool_t pool;
    mgi_flow_design_t design;
    _Atomic uint64_t newest; /* A stamp of the transfer and its row size. */
    _Atomic uint32_t abandoned;
    atomic_bool is_stopping;
    stream_t *streams[MGI_MAX_STREAMS];
};

#define EACH_PARTNER(partner, stream)                                                              \
    for (partner_t * (partner) = (stream)->partners; (partner); (partner) = (partner)->next)

/* Appends the parts of a batch at `data` that hold something. */
size_t mgi_batch_segments(const mgi_shape_t *shape, uint32_t row_bytes,
                          const mgi_batch_label_t *label, const char *data, struct iovec *segments);

/* Fails the stream's transfer, with the last error. */
void mgi_stream_fail(stream_t *stream, mgi_status_t status);

void *mgi_stream_run(void *argument);

/* Each `pump` gives whether anything moved. `begin` needs both halves to hold nothing. */
void mgi_sender_begin(const stream_t *stream, sender_t *sender);
bool mgi_sender_pump(stream_t *stream, partner_t *partner);
void mgi_receiver_listen(partner_t *partner);
bool mgi_receiver_pump(stream_t *stream, partner_t *partner);
void mgi_inlet_begin(const stream_t *stream, inlet_t *inlet);

/* Gives whether it has ended on every lane. */
bool mgi_inlet_end(const stream_t *stream, inlet_t *inlet);

#endif
