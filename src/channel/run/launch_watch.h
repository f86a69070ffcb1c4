/*
 * Noticing that a launch cannot be made. A cudaFree waits for a kernel that spins, and blocks the
 * process's other CUDA calls meanwhile. If that kernel waits for an endpoint of the same process
 * that is yet to be launched, only failing the transfer ends it.
 */
#ifndef MGI_CHANNEL_RUN_LAUNCH_WATCH_H
#define MGI_CHANNEL_RUN_LAUNCH_WATCH_H

#include "device/gpu.h"

#include <pthread.h>
#include <stdatomic.h>

/* A CUDA call may take this long for other reasons, such as a context that is being started. */
#define MGI_SHORTEST_CUDA_STALL_MS 1000

/* Of the GPU endpoints of a rank, the one that is furthest behind. */
typedef enum mgi_launch_stage {
    MGI_STAGE_ABSENT,
    MGI_STAGE_LAUNCHING,
    MGI_STAGE_LAUNCHED
} mgi_launch_stage_t;

/* Under the channel's lock. Zero is a new one. */
typedef struct mgi_launch_watch {
    uint32_t spinning_transfer; /* The latest with a kernel that is not resumable. */

    /* The endpoint that is waited for. */
    uint32_t transfer;
    int endpoint;
    mgi_launch_stage_t stage;
    uint64_t since;
    bool has_warned;

    /* A thread that makes a harmless CUDA call, to see whether it returns. */
    pthread_t probe_thread;
    const mgi_gpu_ops_t *ops;
    int gpu;
    uint64_t called_at; /* 0 if there is no thread. */
    atomic_bool has_returned;
} mgi_launch_watch_t;

/* For the watchdog. It may fail the transfer. */
void mgi_launch_watch(mgi_transfer_t *transfer, uint64_t now);

/* Once the watchdog has let go of the channel. */
void mgi_launch_watch_end(mgi_launch_watch_t *watch);

#endif
