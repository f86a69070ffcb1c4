/* The inside of a courier. All of it is under the lock, unless it is atomic. */
#ifndef MGI_FLOW_COURIER_INSIDE_H
#define MGI_FLOW_COURIER_INSIDE_H

#include "device/copier.h"
#include "flow/courier.h"
#include "flow/pace.h"

#define MOST_BODY_BYTES 262144U
#define CHUNKS_EACH_ROAD MGI_MAX_REACHES

/* What crosses a pipe. A body follows, of spans or of one chunk, unless the spans fit in here. */
typedef struct waybill {
    uint32_t pipe;  /* The sender's number for it. */
    uint32_t taken; /* Waybills with a body that it has received on it. */
    uint32_t wants_answer;
    uint32_t span_bytes, chunk_bytes;
    uint16_t endpoint, is_resent; /* The rest is of a chunk. */
    uint64_t haul, offset;
    char spans[216];
} waybill_t;

/* Part of the ring from `source`, whose bytes follow; and how much of the ring back is consumed. */
typedef struct span {
    uint16_t source, destination;
    uint32_t bytes;
    uint64_t position, consumed;
} span_t;

/* The two rings between an endpoint of this rank and one of a partner's. */
typedef struct mirror {
    mgi_letter_ring_t *out, *in;
    uint64_t sent, reported;
} mirror_t;

typedef struct chunk {
    TAILQ_ENTRY(chunk) entry;
    mgi_haul_t *haul; /* NULL if it was released. */
    uint64_t offset, bytes, sent_at;
    uint32_t number; /* Its waybill's, or its reach's. */
    bool is_reach, is_resent, had_little_room;
} chunk_t;

typedef TAILQ_HEAD(chunks, chunk) chunks_t;
typedef TAILQ_HEAD(hauls, mgi_haul) hauls_t;
typedef struct partner partner_t;

/* One rail to a partner. */
typedef struct road {
    partner_t *partner;
    mgi_crossing_t crossing;
    mgi_joint_t joint;
    const char *name;
    double planned_share;
    bool is_listening; /* Its pipe has opened. */
    bool is_up;        /* The far end has been heard on it. */
    uint32_t pipe, far_pipe;
    uint64_t arrivals, heard_at, said_at, doubted_at, redial_at, back_off_ms;

    /* Waybills with a body, counted from when the pipe opened. */
    uint32_t sent, acknowledged, taken;
    uint64_t answer_by; /* Or 0. */
    bool must_ping;

    waybill_t out, in;
    struct iovec out_segments[2], in_segment;
    char *out_body, *in_body;
    bool awaits_body;
    const chunk_t *leaving; /* Its pipe may still read it. */
    mgi_haul_t *landing;    /* Its pipe may be writing it. */

    chunks_t chunks;
    uint32_t chunk_count;
    mgi_window_t window;
    uint64_t bytes, batches, resent_bytes;
} road_t;

struct partner {
    mgi_courier_t *courier;
    int rank;
    road_t *roads;
    uint32_t road_count;
    bool can_reach, is_dropped;
    uint64_t first_up_at, last_up_at, active_since, asked_at;

    mirror_t *mirrors; /* By own endpoint, then far. */
    uint32_t mirror_count, next_mirror;
    atomic_bool has_post;
    road_t *letter_road; /* One carries all letters, so that they stay in order. Or NULL. */

    hauls_t cutting, expected;
    chunks_t spare_chunks, lost_chunks;
};

struct mgi_courier {
    mgi_pool_t pool;
    mgi_courier_design_t design;
    pthread_mutex_t lock;
    mgi_dock_t dock;
    mgi_copier_t copier;
    partner_t **by_rank;
    MGI_LIST(partner_t *) partners;
    uint64_t now, due_at; /* It must be pumped by then. */
    bool is_active;       /* Some partner's rails are being watched. */
    atomic_bool is_busy;
};

#define EACH_ROAD(road, partner)                                                                   \
    for (road_t * (road) = (partner)->roads; (road) < (partner)->roads + (partner)->road_count;    \
         (road)++)

static inline void mgi_courier_wake_by(mgi_courier_t *courier, uint64_t instant)
{
    courier->due_at = mgi_least(courier->due_at, instant);
}

/* Each `pump` gives whether anything moved. */

/* roads.c */
void mgi_road_close(road_t *road); /* With the last error. */
void mgi_road_admit(road_t *road, int socket);
bool mgi_road_pump(road_t *road);
void mgi_roads_watch(partner_t *partner);
void mgi_roads_drop(partner_t *partner);

/* incoming.c */
void mgi_incoming_listen(road_t *road);
bool mgi_incoming_pump(road_t *road);

/* outgoing.c */
bool mgi_outgoing_pump(road_t *road);
void mgi_outgoing_rewind(partner_t *partner);

/* hauls.c */
bool mgi_haul_is_staged(const road_t *road, const mgi_haul_t *haul);
chunk_t *mgi_chunk_take(road_t *road, bool is_reach); /* Or NULL. */
bool mgi_chunks_retire(road_t *road);
void mgi_chunks_recall(road_t *road);

#endif
