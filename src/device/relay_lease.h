/* The second parameter of the kernel on a GPU that only relays. */
#ifndef MGI_DEVICE_RELAY_LEASE_H
#define MGI_DEVICE_RELAY_LEASE_H

#include <stdint.h>

/*
 * A run is short. But while a kernel of this process spins, a cudaFree can keep the host from
 * queueing the next run. So a run returns only once the next is queued, or `held_transfer` has
 * stopped.
 */
typedef struct mgi_relay_lease {
    uint64_t run;
    const uint64_t *latest_run; /* The latest queued run, in host memory. */
    uint64_t held_transfer;     /* The latest transfer with a spinning kernel; or 0. */
} mgi_relay_lease_t;

#endif
