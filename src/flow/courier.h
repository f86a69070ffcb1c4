/*
 * Carries messages between ranks that share no memory: rings of letters, and large buffers over
 * every rail. What a dead rail had in flight goes again, and arrives once.
 *
 * It has no thread. Whoever waits for it pumps it, under a lock of its own.
 */
#ifndef MGI_FLOW_COURIER_H
#define MGI_FLOW_COURIER_H

#include "device/gpu.h"
#include "flow/dock.h"
#include "flow/letters.h"

#include <sys/queue.h>

typedef struct mgi_courier mgi_courier_t;

typedef struct mgi_courier_design {
    const mgi_directory_t *directory;
    const mgi_peers_t *peers;
    const mgi_gpu_ops_t *gpu;
    uint32_t channel;
    uint64_t silence_ms, heartbeat_ms, ring_bytes;
    enum { MGI_REACH_BY_RDMA, MGI_REACH_NEVER, MGI_REACH_ALWAYS } reach; /* As MGI_PUT_AND_GET. */

    /* Hauls in this memory of one GPU are not staged, over UCX. */
    int direct_gpu;
    const struct iovec *gpu_memory;
    size_t gpu_memory_count;

    /* This process's copy of the ring between one of its endpoints and a distant one. */
    mgi_letter_ring_t *(*ring)(void *context, int source, int destination);

    /* These two run under the lock, on whichever thread pumps. `lose` comes with the last error. */
    void (*news)(void *context, int own_endpoint, int far_endpoint);
    void (*lose)(void *context, int rank);
    void *context;
} mgi_courier_design_t;

/* Destroy it even on failure. */
mgi_status_t mgi_courier_create(const mgi_courier_design_t *design, mgi_courier_t **out);
void mgi_courier_destroy(mgi_courier_t *courier); /* Accepts NULL. */

/* Before the first pump. `ways` are the plan's, and may be none. */
mgi_status_t mgi_courier_add(mgi_courier_t *courier, int rank, const mgi_crossing_t *crossings,
                             uint32_t count, const mgi_ways_t *ways);

/* Takes the socket of another rank's call. Never waits. */
void mgi_courier_admit(mgi_courier_t *courier, int socket, mgi_greeting_t greeting);

/* Whether a lower rank has been reached; MGI_AGAIN while it is worth waiting. */
mgi_status_t mgi_courier_reached(mgi_courier_t *courier, int rank);

/* Says that a ring to or from that rank has something to tell. It takes no lock. */
void mgi_courier_post(mgi_courier_t *courier, int rank);

/* Gives whether anything moved. If another thread is pumping, it only waits with `insists`. */
bool mgi_courier_pump(mgi_courier_t *courier, bool insists);

/* Whether it must be pumped soon, though no descriptor may say so. It takes no lock. */
bool mgi_courier_is_busy(const mgi_courier_t *courier);

/* Gives how long one may sleep on the `count` descriptors, at most MGI_MAX_CARRIERS. */
uint64_t mgi_courier_arm(mgi_courier_t *courier, struct pollfd *watched, uint32_t *count);

/* Whether every letter to that rank has arrived, or never will. */
bool mgi_courier_has_delivered(mgi_courier_t *courier, int rank);

/* Ends every pipe to that rank, for good. No haul's buffer is touched after this. */
void mgi_courier_drop(mgi_courier_t *courier, int rank);

/* Fills in what it knows of one rail, or gives false if there are no more. */
bool mgi_courier_describe(mgi_courier_t *courier, int rank, size_t index, mgi_path_stats_t *stats);

/* ---- Hauls --------------------------------------------------------------------------------- */

/* By rail: the far end's number for a pipe on which a put or get was given up; or 0. */
typedef struct mgi_abandoned {
    uint32_t pipes[MGI_MAX_DIRECT_RAILS];
} mgi_abandoned_t;

/* One end of moving a large buffer. The courier has it until mgi_courier_release(). */
typedef struct mgi_haul {
    int rank, own_endpoint, far_endpoint;
    char *buffer;
    int gpu;
    uint64_t bytes;
    uint64_t name; /* The receiver's, unique for its endpoint. */

    /* For the end that drives it. With keys it is put or got, and otherwise sent. */
    bool is_get;
    uint64_t far_address;
    const mgi_memory_key_t *keys; /* By rail. */

    /*
     * The bytes that are known to be in place. The far end must be told when they all are, if there
     * were keys or something `was_resent`: it cannot count those.
     */
    _Atomic uint64_t done_bytes;
    _Atomic mgi_status_t failure; /* Of a copy to or from the GPU. */
    bool was_resent;
    mgi_abandoned_t abandoned;

    /* The courier's own. */
    TAILQ_ENTRY(mgi_haul) entry;
    enum { MGI_HAUL_IDLE, MGI_HAUL_CUTTING, MGI_HAUL_EXPECTED } state;
    uint64_t cut_bytes;
    bool is_copied; /* No NIC can read it in place. */
    void *exposures[MGI_MAX_DIRECT_RAILS];
    mgi_carrier_t *exposed_on[MGI_MAX_DIRECT_RAILS];
} mgi_haul_t;

/* How many keys a buffer needs for that rank; 0 if it cannot put and get. */
uint32_t mgi_courier_key_count(const mgi_courier_t *courier, int rank);

/* Lets the far end put or get, and writes the keys. On failure it must be sent. */
mgi_status_t mgi_courier_expose(mgi_courier_t *courier, mgi_haul_t *haul, mgi_memory_key_t *keys);

void mgi_courier_expect(mgi_courier_t *courier, mgi_haul_t *haul); /* Takes what is sent to it. */
void mgi_courier_drive(mgi_courier_t *courier, mgi_haul_t *haul);

/*
 * No rail touches the buffer after this: those that still could are closed. `abandoned` is the far
 * end's, or NULL.
 */
void mgi_courier_release(mgi_courier_t *courier, mgi_haul_t *haul,
                         const mgi_abandoned_t *abandoned);

#endif
