/* GPU memory that other ranks map: which handles it has, and how descriptors reach those ranks. */
#ifndef MGI_CHANNEL_SETUP_HANDLES_H
#define MGI_CHANNEL_SETUP_HANDLES_H

#include "channel/comm.h"
#include "device/memory.h"

/* Returns the kinds of handle that GPU memory needs to be mapped over a mask of transports. */
unsigned mgi_handles_needed(const mgi_comm_t *comm, int gpu, uint32_t transports);

/*
 * As mgi_region_create(), for GPU memory that is mapped over `transports`. If the driver cannot
 * provide shareable handles, the result is plain memory, which only legacy CUDA IPC can share.
 */
mgi_status_t mgi_handles_allocate(const mgi_comm_t *comm, uint32_t transports,
                                  const mgi_region_t *wanted, mgi_region_t **out);

/* Maps another rank's memory for one GPU. `descriptor` is -1 unless the handle is of that kind. */
mgi_status_t mgi_handles_map(const mgi_comm_t *comm, int gpu, const mgi_gpu_handle_t *handle,
                             int descriptor, mgi_region_t **out);

/* One descriptor, or -1, for each endpoint of the group. */
mgi_status_t mgi_descriptors_create(mgi_pool_t *pool, const mgi_comm_t *comm, int **descriptors);
void mgi_descriptors_close(const mgi_comm_t *comm, int *descriptors);

/*
 * Sends the descriptors of this rank's endpoints to `rank`, which is on this host, and receives
 * that rank's. Both call it with the same `number`. Visit ranks in ascending order, and then call
 * mgi_peers_close_unaccepted().
 */
mgi_status_t mgi_descriptors_exchange(const mgi_comm_t *comm, int rank, uint32_t number,
                                      int *descriptors);

#endif
