/* NIC-direct (GPUDirect RDMA): GPU memory that this rank's NICs access directly. */
#ifndef MGI_CHANNEL_SETUP_NIC_DIRECT_H
#define MGI_CHANNEL_SETUP_NIC_DIRECT_H

#include "channel/comm.h"

/* Zero-initialise it. */
typedef struct mgi_nic_direct {
    const mgi_comm_t *comm;
    mgi_gpu_region_t *regions;
    size_t count;
    const mgi_ucx_context_t *probed[MGI_MAX_RANK_NICS + 1];
    uint32_t probed_count;
} mgi_nic_direct_t;

/* Returns why GPU memory must be staged on `rails`; or NULL if NIC-direct is worth probing. */
const char *mgi_nic_direct_why_not(const mgi_comm_t *comm, const mgi_rail_list_t *rails);

/* Release it even on failure, once no rail uses the memory. */
mgi_status_t mgi_nic_direct_register(mgi_nic_direct_t *self, mgi_pool_t *pool,
                                     const mgi_comm_t *comm, mgi_memory_mode_t mode,
                                     const struct iovec *memory, size_t count);
void mgi_nic_direct_release(mgi_nic_direct_t *self);

/*
 * Tests the registered memory on each rail's NIC, and overwrites it. This also opens the UCX
 * contexts, which calls CUDA, and so must not be left until a rail connects in the middle of a
 * transfer.
 */
mgi_status_t mgi_nic_direct_probe(mgi_nic_direct_t *self, const mgi_rail_list_t *rails);

#endif
