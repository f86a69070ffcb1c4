/*
 * A stand-in for libcuda.so.1, for the host's side of machines with several GPUs. It imitates
 * the kernels of the probe and of halos. For others it records what it is asked. It refuses what
 * the real driver would.
 *
 * It has three GPUs of 10 SMs. 0 and 1 can map each other; 2 has no peer. 0 keeps a NIC's
 * writes in order, 1 can flush them, and 2 can do neither. Fabric handles join any two.
 */
#ifndef MGI_TESTS_STAND_IN_CUDA_H
#define MGI_TESTS_STAND_IN_CUDA_H

#include "../../src/device/relay_lease.h"

#include <mgi/detail/layout.h>

enum { STAND_IN_GPUS = 3, STAND_IN_SMS = 10, STAND_IN_BLOCKS_PER_SM = 4, STAND_IN_PINNED = -1 };

enum { STAND_IN_COPIES = 1, STAND_IN_STORES = 2 };

enum { STAND_IN_DESCRIPTORS = 1, STAND_IN_FABRIC = 2 };

typedef struct stand_in_stream {
    int gpu;
} stand_in_stream_t;

typedef struct stand_in {
    bool maps[STAND_IN_GPUS][STAND_IN_GPUS];      /* The first has enabled access to the second. */
    unsigned drops[STAND_IN_GPUS][STAND_IN_GPUS]; /* Which writes to the second vanish. */
    _Atomic int peer_writes[STAND_IN_STORES + 1]; /* By kind. */
    _Atomic int allocations;                      /* But for the probe's, which is kept. */
    _Atomic int mappings;                         /* By legacy CUDA IPC. */

    /* Memory from cuMemCreate. The masks are of kinds of handle. */
    unsigned handles; /* That the GPUs claim to have. Default: descriptors. */
    unsigned failing_creations, failing_exports, failing_imports;
    _Atomic int imports[STAND_IN_FABRIC + 1];    /* So far, by kind. */
    _Atomic int shareable_handles, reservations; /* That have not been released. */

    /* While it is set, calls that queue or ask anything wait, as they do beside a cudaFree. */
    _Atomic bool is_blocked;
    _Atomic int launches_until_blocked; /* If above 0. */
    _Atomic int blocked_calls;

    _Atomic int contexts_entered; /* And not left, on all threads. */
    _Atomic bool kernels_run;     /* Until it is cleared, no event is reached. */
    int failing_gpu;              /* Its launches fail; -1 for none. */
    bool pools;                   /* New GPU memory is as a pool's, which no peer reaches. */
    bool has_c2c;                 /* As beside a Grace CPU. */
    int flushes;
    _Atomic int launch_count;
    struct {
        int gpu;
        unsigned blocks;
        mgi_grid_t grid;
    } launches[16];

    /* Of the latest run on a GPU that only relays. */
    mgi_relay_lease_t lease;
    const uint64_t *relay_stop;
} stand_in_t;

extern stand_in_t stand_in;

/* The GPU whose memory holds `address`, or STAND_IN_PINNED; below that if it is not allocated. */
int stand_in_owner(const void *address);

/* Call it before fork(). The children's GPU memory can then be shared by CUDA IPC. */
void stand_in_share_memory(void);

/* Whether a store of that GPU's kernels to that address arrives. */
bool stand_in_delivers(int gpu, const void *address);

#endif
