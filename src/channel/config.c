#include "channel/config.h"

#include <string.h>

mgi_status_t mgi_config_choose_transport(const mgi_channel_config_t *config, int source,
                                         int destination, mgi_transport_t *transport)
{
    const mgi_comm_t *comm = config->comm;
    const int from = comm->devices[source], to = comm->devices[destination];
    if (comm->peer_table.rank_of[source] != comm->peer_table.rank_of[destination])
        return mgi_comm_transport(comm, source, destination, transport);
    if (mgi_comm_owns(comm, source))
        return mgi_transport_choose(comm->gpu, comm->settings.values[MGI_SETTING_TRANSPORTS], from,
                                    to, transport);
    /* For a pair inside another process only the name matters; use that process's first choice. */
    *transport = from == MGI_CPU || to == MGI_CPU ? MGI_TRANSPORT_HOST : MGI_TRANSPORT_PEER;
    return MGI_OK;
}

bool mgi_config_stays_in_gpu(const mgi_channel_config_t *config, int source, int destination)
{
    const mgi_comm_t *comm = config->comm;
    const mgi_transport_t transport = mgi_config_transport(config, source, destination);
    const char *from = comm->peer_table.shares[source].uuid,
               *to = comm->peer_table.shares[destination].uuid;
    if (transport == MGI_TRANSPORT_IPC)
        return from && to && strcmp(from, to) == 0;
    return transport == MGI_TRANSPORT_PEER && comm->devices[source] == comm->devices[destination];
}

bool mgi_config_copies(const mgi_channel_config_t *config, int source, int destination)
{
    return config->options.copy_engine == MGI_COPY_ENGINE_ON && source != destination &&
           mgi_config_links(config, source, destination) &&
           config->comm->devices[source] != MGI_CPU &&
           !mgi_transport_is_staged(mgi_config_transport(config, source, destination));
}

mgi_status_t mgi_config_add_link(mgi_channel_config_t *config, int source, int destination)
{
    const mgi_comm_t *comm = config->comm;
    const int from = comm->devices[source], to = comm->devices[destination];
    mgi_transport_t transport;
    if (mgi_config_choose_transport(config, source, destination, &transport) != MGI_OK)
        return mgi_fail(MGI_ERR_NO_ROUTE, "no transport joins endpoint %d to %d (%s)", source,
                        destination, mgi_last_error());
    config->transports[mgi_config_pair(config, source, destination)] = (uint8_t)transport;
    config->has_gpu |= from != MGI_CPU || to != MGI_CPU;
    const bool is_copied = mgi_config_copies(config, source, destination);
    config->has_copies |= is_copied;
    if (!mgi_comm_owns(comm, source) && !mgi_comm_owns(comm, destination))
        return MGI_OK;
    const bool leaves = !mgi_config_stays_in_gpu(config, source, destination) || config->slowdown;
    config->shape.system_scope |= leaves || is_copied;
    config->has_remote_stores |= leaves && !is_copied && from != MGI_CPU;
    config->has_host_signals |= !mgi_transport_is_in_gpu(transport) || config->slowdown;
    config->has_staged_links |= mgi_transport_is_staged(transport);
    return MGI_OK;
}

uint32_t mgi_config_transports_to(const mgi_channel_config_t *config, int rank)
{
    uint32_t mask = 0;
    MGI_EACH_OWN_WORKSPACE (own, config) {
        MGI_EACH_WORKSPACE (peer, config, rank)
            mask |= 1U << mgi_config_transport(config, own, peer) |
                    1U << mgi_config_transport(config, peer, own);
    }
    return mask & ~(1U << MGI_TRANSPORT_COUNT);
}

void mgi_config_free(mgi_channel_config_t *config)
{
    mgi_pool_release(&config->pool);
}
