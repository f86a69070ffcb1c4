/*
 * The other ranks of a channel. Each tells all when a transfer fails, and when its own endpoints
 * have stopped. A transfer has its result only once all have: so success means that every rank got
 * its rows, and no late write of one transfer can meet the next.
 *
 * Functions that take a transfer need the channel's lock, and do nothing in a group of one process.
 */
#ifndef MGI_CHANNEL_RUN_REMOTES_H
#define MGI_CHANNEL_RUN_REMOTES_H

#include "channel/channel.h"
#include "channel/setup/nic_direct.h"

typedef struct mgi_remote {
    bool takes_part;
    bool relays_for_us; /* It takes no part, but some of this rank's indirect paths pass through it.
                         */
    bool is_relay_client;  /* The same the other way round. */
    bool needs_our_relays; /* Now. */
    bool notify_on_close;  /* Even if it takes no part. */
    bool maps_our_gpu;
    bool has_closed;
    uint32_t ended, row_bytes; /* The last transfer that it ended; MGI_NONE if it never made it. */
    uint64_t ended_at;
    uint32_t stage_transfer,
        stage;           /* The transfer of which it last told its launch stage, and that. */
    uint32_t stalled;    /* The transfer in which it last said that it only waits, */
    uint64_t stalled_at; /* when, */
    char report[200];    /* and for whom. */
} mgi_remote_t;

typedef struct mgi_remotes {
    mgi_listener_t listener;
    bool is_open;
    mgi_channel_net_t *net;
    mgi_nic_direct_t nic_direct;
    uint32_t reported;
    uint64_t stall_notified_at;
    uint32_t stage_transfer, stage; /* What this rank last told. */

    /* The newest failure that another rank told of. This one may not have made that transfer yet.
     */
    uint32_t failed;
    mgi_status_t failure;
    mgi_text_t cause;

    mgi_remote_t ranks[]; /* This rank takes no part. */
} mgi_remotes_t;

static inline const mgi_peer_table_t *peer_table_of(const mgi_channel_t *channel)
{
    return &channel->config.comm->peer_table;
}

#define EACH_REMOTE(rank, channel)                                                                 \
    for (int(rank) = 0; (channel)->remotes && (rank) < peer_table_of(channel)->rank_count;         \
         (rank)++)                                                                                 \
        if ((channel)->remotes->ranks[rank].takes_part)

/* Starts listening. It needs the members. */
mgi_status_t mgi_remotes_open(mgi_channel_t *channel);

/* A rank that only relays waits here until those that it serves have closed. */
void mgi_remotes_await_relay_clients(mgi_channel_t *channel);

/* Under the lock: it tells them that it can relay no more. */
void mgi_remotes_stop_relaying(mgi_channel_t *channel);

/* Ends the streams, unmaps the others' memory, and tells them. */
void mgi_remotes_close(mgi_channel_t *channel);

/* For mgi_channel_net_config_t, with the channel as its context. */
void mgi_remotes_fail_net(void *context, uint32_t number, mgi_status_t status);

void mgi_remotes_begin(mgi_transfer_t *transfer);

/* Tells the others, once, if this rank's endpoints have stopped. Gives whether that is done. */
bool mgi_remotes_report_end(mgi_transfer_t *transfer);

/* A living rank that has not reported; or -1. */
int mgi_remotes_awaited(mgi_transfer_t *transfer);

/* The launch stage that a rank of this process last reported. */
mgi_launch_stage_t mgi_remotes_stage(const mgi_transfer_t *transfer, int rank);

#endif
