/*
 * The termination protocol between a channel's ranks. Each rank notifies all others when a transfer
 * fails, and when its own endpoints have stopped. A transfer has its result only after every rank
 * has stopped. So success means that every rank received its rows, and no late write can reach the
 * next transfer.
 *
 * Functions that take a transfer need the channel's lock, and do nothing in a group of one process.
 */
#ifndef MGI_CHANNEL_RUN_REMOTES_H
#define MGI_CHANNEL_RUN_REMOTES_H

#include "channel/channel.h"
#include "channel/setup/nic_direct.h"

typedef struct mgi_remote {
    bool takes_part;
    bool relays_for_us;    /* It has no member, but relays some of this rank's indirect paths. */
    bool is_relay_client;  /* This rank has no member, but relays for it. */
    bool needs_our_relays; /* It has a transfer that needs them now. */
    bool notify_on_close;  /* Even if it takes no part. */
    bool maps_our_gpu;
    bool has_closed;
    /* Its last ended transfer. `row_bytes` is MGI_NONE if it never created that transfer. */
    uint32_t ended, row_bytes;
    uint64_t ended_at;
    uint32_t stage_transfer, stage; /* Its last reported launch stage. */
    uint32_t stalled;               /* The transfer in which it last reported a stall. */
    uint64_t stalled_at;
    char report[200]; /* What its endpoints were waiting for. */
} mgi_remote_t;

typedef struct mgi_remotes {
    mgi_listener_t listener;
    bool is_open;
    mgi_channel_net_t *net;
    mgi_nic_direct_t nic_direct;
    uint32_t reported;
    uint64_t stall_notified_at;
    uint32_t stage_transfer, stage; /* The launch stage that this rank last sent. */

    /* The newest failure that another rank reported. That transfer may not exist here yet. */
    uint32_t failed;
    mgi_status_t failure;
    mgi_text_t cause;

    mgi_remote_t ranks[]; /* By rank. This rank's own entry has `takes_part` false. */
} mgi_remotes_t;

static inline const mgi_peer_table_t *peer_table_of(const mgi_channel_t *channel)
{
    return &channel->config.comm->peer_table;
}

#define EACH_REMOTE(rank, channel)                                                                 \
    for (int(rank) = 0; (channel)->remotes && (rank) < peer_table_of(channel)->rank_count;         \
         (rank)++)                                                                                 \
        if ((channel)->remotes->ranks[rank].takes_part)

/* Starts listening for notifications. The members must exist. */
mgi_status_t mgi_remotes_open(mgi_channel_t *channel);

/* A relay-only rank waits here until the ranks that it relays for have closed the channel. */
void mgi_remotes_await_relay_clients(mgi_channel_t *channel);

/* Notifies those ranks that this one can no longer relay. Needs the channel's lock. */
void mgi_remotes_stop_relaying(mgi_channel_t *channel);

/* Destroys the streams, unmaps other ranks' memory, and notifies them. */
void mgi_remotes_close(mgi_channel_t *channel);

/* For mgi_channel_net_config_t, with the channel as its context. */
void mgi_remotes_fail_net(void *context, uint32_t number, mgi_status_t status);

void mgi_remotes_begin(mgi_transfer_t *transfer);

/* Notifies the other ranks, once, if this rank's endpoints have stopped. Returns whether it has. */
bool mgi_remotes_report_end(mgi_transfer_t *transfer);

/* Returns a live rank that has not reported its end; or -1. */
int mgi_remotes_awaited(mgi_transfer_t *transfer);

/* The launch stage that a rank of this process last reported. */
mgi_launch_stage_t mgi_remotes_stage(const mgi_transfer_t *transfer, int rank);

#endif
