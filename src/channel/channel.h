/*
 * A channel, its members (this rank's endpoints) and its one transfer.
 *
 * Lock order: the watchdog or the peers' listeners, then the channel, then the path thread. No CUDA
 * call is made under any of these locks.
 */
#ifndef MGI_CHANNEL_CHANNEL_H
#define MGI_CHANNEL_CHANNEL_H

#include "base/status.h"
#include "channel/run/launch_watch.h"
#include "channel/setup/arena.h"
#include "device/admission.h"

#include <mgi/cpu.h>

#include <pthread.h>

typedef struct mgi_watchdog mgi_watchdog_t;

typedef enum mgi_phase {
    MGI_PHASE_ABSENT,  /* Has not joined the transfer. */
    MGI_PHASE_JOINING, /* Owned by a launch call in progress. */
    MGI_PHASE_ACTIVE,  /* Its port is open, or its grid is queued. */
    MGI_PHASE_ENDED
} mgi_phase_t;

/* The endpoints that run as one kernel launch. The first of them owns the struct. */
typedef struct mgi_gpu_grid {
    mgi_reservation_t reservation;
    mgi_launch_t launch;
    mgi_kernel_t kernel;
    mgi_worker_map_t map;
    uint32_t shared_bytes;
    /* The size of each write buffer, and their offset in the worker's memory. */
    uint32_t buffer_bytes, buffers_offset;
    const mgi_relaying_t *relaying; /* Set if the last blocks run the GPU's relays. */
    uint32_t relay_blocks;
    uint32_t part_count;
    struct mgi_member *parts[MGI_MAX_ENDPOINTS_PER_GPU];
    void *event;
    mgi_grid_t argument;

    /* For resumable grids. Only the thread that waits for the transfer uses these. */
    mgi_resume_t resume;
    uint64_t moves;     /* Summed over all blocks, when the kernel last returned. */
    uint64_t moved_at;  /* When `moves` last changed. */
    uint64_t resume_at; /* 0 while the kernel is queued. */
} mgi_gpu_grid_t;

typedef struct mgi_member {
    mgi_channel_t *channel;
    int endpoint;
    int device;
    const mgi_workspace_t *workspace;

    /* Under the channel's lock, unless the member is joining. */
    mgi_phase_t phase;
    _Atomic uint32_t workers; /* The scheduler reads it with no lock. */
    uint64_t *waited_before;  /* By worker: its waited_ns at the last progress. */

    mgi_gpu_grid_t *grid; /* GPU endpoints. Has parts only while the member is first in a launch. */

    mgi_port_t *port; /* CPU endpoints. */
    pthread_t thread;
    bool has_thread;
    mgi_cpu_kernel_t kernel; /* Set until the thread has finished running it. */
    void *kernel_context;
} mgi_member_t;

/* The user's time-out behind a deadline, for the error message. */
typedef struct mgi_time_limit {
    const char *of; /* Static text. */
    uint64_t ms;
} mgi_time_limit_t;

struct mgi_transfer {
    mgi_channel_t *channel;
    mgi_shape_t shape;
    uint64_t started_at;
    uint64_t deadline;
    mgi_time_limit_t limit;
    uint64_t stall_ms;
    uint64_t range; /* The NVTX range. */

    /* Under the channel's lock. */
    bool exists;
    bool settled; /* No endpoint runs, or ever will: `result` is final. */
    bool needs_relays;
    mgi_status_t result;
    uint64_t failed_at;
    uint64_t moves_seen;
    mgi_text_t error;
};

struct mgi_channel {
    mgi_channel_config_t config;
    uint32_t number;             /* 0 until the group assigns one. */
    mgi_workspace_t *workspaces; /* By endpoint. */
    struct mgi_paths *paths;
    struct mgi_path_thread *path_thread; /* NULL if it would have nothing to do. */
    struct mgi_copy_thread *copy_threads;
    mgi_member_t *members;
    int member_count;
    mgi_watchdog_t *watchdog;
    mgi_channel_t *next_watched;
    struct mgi_remotes *remotes; /* NULL if the group is one process. */
    mgi_call_counter_t calls;    /* Counts collective calls. Registered while `remotes` exists. */
    uint64_t own_abort;          /* The abort flag of a rank with no member. */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* The transfer failed, or a member's phase changed. */
    pthread_cond_t work;    /* A member has a kernel, or the channel is closing. */
    bool closing;
    bool is_held_by_operator; /* An operator holds the channel, from before its transfer until after
                                 it. */
    atomic_int operators;     /* Operators with an id, which may start a transfer at any time. */
    /* Copy threads that may still write to another endpoint's memory in this transfer. */
    uint32_t running_copy_threads;
    mgi_transfer_t transfer;
    mgi_launch_watch_t launch_watch;
};

/* Collective. */
mgi_status_t mgi_channel_open(mgi_comm_t *comm, mgi_watchdog_t *watchdog,
                              const mgi_channel_options_t *options, mgi_channel_t **out);

mgi_status_t mgi_channel_size(const mgi_comm_t *comm, const mgi_channel_options_t *options,
                              mgi_channel_size_t *size);

/* Waits until no endpoint thread runs a kernel. Use it only if the kernels are sure to return. */
void mgi_channel_await_threads(mgi_channel_t *channel);

/* Fails, with the last error set, if `endpoint` is not in the channel. */
mgi_status_t mgi_channel_member(const mgi_channel_t *channel, int endpoint, mgi_member_t **member);

#define MGI_EACH_MEMBER(member, channel)                                                           \
    for (mgi_member_t * (member) = (channel)->members;                                             \
         (member) < (channel)->members + (channel)->member_count; (member)++)

#endif
