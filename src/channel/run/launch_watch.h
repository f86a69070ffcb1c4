/*
 * Detects a launch that is deadlocked. A cudaFree waits for a spinning kernel, and meanwhile blocks
 * the process's other CUDA calls. If that kernel waits for an endpoint of the same process that has
 * not launched yet, the only way out is to fail the transfer.
 */
#ifndef MGI_CHANNEL_RUN_LAUNCH_WATCH_H
#define MGI_CHANNEL_RUN_LAUNCH_WATCH_H

#include "device/gpu.h"

#include <pthread.h>
#include <stdatomic.h>

/* A CUDA call may take this long for other reasons, such as a context that is being started. */
#define MGI_SHORTEST_CUDA_STALL_MS 1000

/* The stage of the rank's GPU endpoint that is furthest behind. */
typedef enum mgi_launch_stage {
    MGI_STAGE_ABSENT,
    MGI_STAGE_LAUNCHING,
    MGI_STAGE_LAUNCHED
} mgi_launch_stage_t;

/* Guarded by the channel's lock. Zero-initialise it. */
typedef struct mgi_launch_watch {
    uint32_t spinning_transfer; /* The latest transfer with a non-resumable kernel. */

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

/* Called by the watchdog. May fail the transfer. */
void mgi_launch_watch(mgi_transfer_t *transfer, uint64_t now);

/* Joins the probe thread. The channel must have been removed from the watchdog. */
void mgi_launch_watch_end(mgi_launch_watch_t *watch);

#endif
