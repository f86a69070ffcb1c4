/* Probes the links between GPUs of different processes: CUDA IPC, and NVLink between hosts. */
#ifndef MGI_CHANNEL_SETUP_IPC_PROBE_H
#define MGI_CHANNEL_SETUP_IPC_PROBE_H

#include "channel/comm.h"

/*
 * Collective; call it before transports are chosen. The first call in a group disables ipc and
 * fabric, on all ranks, for each pair that cannot map each other or whose writes do not arrive. It
 * also tests whether descriptor handles work.
 */
mgi_status_t mgi_probe_ipc(mgi_comm_t *comm);

#endif
