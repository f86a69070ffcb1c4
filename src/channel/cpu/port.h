/* A CPU thread as a worker. It holds every lane of its endpoint. */
#ifndef MGI_CHANNEL_CPU_PORT_H
#define MGI_CHANNEL_CPU_PORT_H

#include "channel/channel.h"
#include "channel/cpu/simd.h"

#include <mgi/detail/inbox.h>
#include <mgi/detail/worker_status.h>

struct mgi_port {
    mgi_worker_t worker;
    mgi_member_t *member;
    const mgi_simd_t *simd;
    uint32_t fork_depth;
    bool is_open;
    bool finishing;
    bool finished;

    /* How many destinations a partly sent broadcast row has reached. */
    uint32_t broadcast_position;

    uint32_t next_ring;
    uint32_t rings_open;
    mgi_receipt_t held; /* Returns `batch`'s slot, if `signal` is set. */
    mgi_batch_t batch;

    mgi_stopwatch_t watch;
    uint64_t moves_at_last_wait;
    uint64_t polling_since;
};

/* Starts the port of a member that has just become active. */
void mgi_port_start(mgi_member_t *member);

/* Fails the transfer if the port is not at its end, and publishes its counts. */
void mgi_port_stop(mgi_port_t *port);

/* Both fail the transfer, and return MGI_FAILED. */
mgi_status_t mgi_port_fault(mgi_port_t *port, mgi_fault_t fault, int64_t value);
mgi_status_t mgi_port_raise(mgi_port_t *port, mgi_status_t status, const char *problem);

/* MGI_FAILED if the transfer has failed, MGI_ERR_INVALID if `port` is not an open port. */
mgi_status_t mgi_port_check(const mgi_port_t *port);

/* Each call reports progress or waiting to the watchdog. mgi_port_wait() returns MGI_AGAIN. */
void mgi_port_moved(mgi_port_t *port);
mgi_status_t mgi_port_wait(mgi_port_t *port);

/* Reserves room for a row in the batch for `to`, which must have a link. NULL if it is full.
 */
char *mgi_port_reserve(mgi_port_t *port, uint32_t to, uint32_t bytes);

/* Ends the stream on every link whose receiver has joined. Returns whether that is all of them. */
bool mgi_port_end_links(mgi_port_t *port);

#endif
