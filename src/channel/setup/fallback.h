/* Logs each pair's transport, and why it is not a faster one. */
#ifndef MGI_CHANNEL_SETUP_FALLBACK_H
#define MGI_CHANNEL_SETUP_FALLBACK_H

#include "channel/channel.h"

/* Warns if the hardware could use a faster transport. A group warns once for each kind. */
void mgi_warn_of_fallback(mgi_comm_t *comm, int source, int destination, mgi_transport_t transport);

/* The same for a GPU whose data reaches an RDMA NIC through host memory. */
void mgi_warn_of_staging(mgi_comm_t *comm, int source, const char *why);

/* Logs a new channel's sizes, and the paths of this process's sources. */
void mgi_channel_log(mgi_comm_t *comm, const mgi_channel_t *channel);

#endif
