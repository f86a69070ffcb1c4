#include "channel/comm.h"

#include <string.h>

static bool is_all_gpus(const mgi_comm_t *comm, const mgi_rank_t *rank)
{
    for (int i = 0; i < rank->endpoint_count; i++) {
        if (comm->devices[rank->first_endpoint + i] == MGI_CPU)
            return false;
    }
    return true;
}

bool mgi_comm_is_sibling(const mgi_comm_t *comm, int rank)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const char *own = peer_table->ranks[peer_table->rank].process,
               *other = peer_table->ranks[rank].process;
    return rank != peer_table->rank && own && other && strcmp(own, other) == 0;
}

int mgi_comm_first_gpu(const mgi_comm_t *comm, int rank)
{
    const mgi_rank_t *known = &comm->peer_table.ranks[rank];
    for (int i = 0; i < known->endpoint_count; i++) {
        if (comm->devices[known->first_endpoint + i] != MGI_CPU)
            return comm->devices[known->first_endpoint + i];
    }
    return MGI_CPU;
}

bool mgi_comm_leads_gpu(const mgi_comm_t *comm, int endpoint)
{
    int first = comm->peer_table.ranks[comm->peer_table.rank_of[endpoint]].first_endpoint;
    while (comm->devices[first] != comm->devices[endpoint])
        first++;
    return first == endpoint && comm->devices[endpoint] != MGI_CPU;
}

bool mgi_comm_offers_fabric(const mgi_comm_t *comm, int a, int b)
{
    const mgi_rank_t *ranks = comm->peer_table.ranks;
    return (ranks[a].transports & ranks[b].transports & MGI_TRANSPORT_BIT(FABRIC)) &&
           mgi_ranks_share_only_a_domain(&comm->peer_table, a, b);
}

bool mgi_comm_offers_ipc(const mgi_comm_t *comm, int a, int b)
{
    const mgi_rank_t *one = &comm->peer_table.ranks[a], *other = &comm->peer_table.ranks[b];
    return (one->transports & other->transports & MGI_TRANSPORT_BIT(IPC)) && one->process &&
           other->process && strcmp(one->process, other->process) != 0 &&
           mgi_ranks_share_a_host(&comm->peer_table, a, b) &&
           mgi_comm_first_gpu(comm, a) != MGI_CPU && mgi_comm_first_gpu(comm, b) != MGI_CPU;
}

bool mgi_comm_has_ipc(const mgi_comm_t *comm, int a, int b)
{
    return mgi_comm_offers_ipc(comm, a, b) &&
           !(comm->refusals[a * comm->peer_table.rank_count + b] & MGI_TRANSPORT_BIT(IPC));
}

/* Two ranks either map each other's memory for all of their links, or for none. */
mgi_status_t mgi_comm_transport(const mgi_comm_t *comm, int source, int destination,
                                mgi_transport_t *chosen)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const int a = peer_table->rank_of[source], b = peer_table->rank_of[destination];
    if (!mgi_comm_offers_fabric(comm, a, b) ||
        (comm->refusals[a * peer_table->rank_count + b] & MGI_TRANSPORT_BIT(FABRIC)))
        return mgi_comm_message_transport(comm, source, destination, chosen);
    *chosen = MGI_TRANSPORT_FABRIC;
    return MGI_OK;
}

mgi_status_t mgi_comm_message_transport(const mgi_comm_t *comm, int source, int destination,
                                        mgi_transport_t *chosen)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const int a = peer_table->rank_of[source], b = peer_table->rank_of[destination];
    const mgi_rank_t *one = &peer_table->ranks[a], *other = &peer_table->ranks[b];
    uint32_t usable = one->transports & other->transports &
                      ~(uint32_t)comm->refusals[a * peer_table->rank_count + b];
    if (!mgi_ranks_share_a_host(peer_table, a, b))
        usable &= ~(MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM));
    if (comm->devices[source] == MGI_CPU || comm->devices[destination] == MGI_CPU ||
        !mgi_comm_offers_ipc(comm, a, b) ||
        (!(usable & MGI_TRANSPORT_BIT(SHM)) &&
         !(is_all_gpus(comm, one) && is_all_gpus(comm, other))))
        usable &= ~MGI_TRANSPORT_BIT(IPC);
    /* UCX's own TCP has neither encryption nor a checksum. */
    if ((usable & MGI_TRANSPORT_BIT(TCP)) && !mgi_ranks_share_rdma(one, other))
        usable &= ~MGI_TRANSPORT_BIT(UCX);

    for (*chosen = MGI_TRANSPORT_IPC; *chosen <= MGI_TRANSPORT_TCP; ++*chosen) {
        if (usable >> *chosen & 1)
            return MGI_OK;
    }
    mgi_text_t causes;
    mgi_text_clear(&causes);
    if (one->lacks)
        mgi_text_add(&causes, "; rank %d lacks %s", a, one->lacks);
    if (other->lacks)
        mgi_text_add(&causes, "; rank %d lacks %s", b, other->lacks);
    return mgi_fail(MGI_ERR_NO_ROUTE,
                    "rank %d (host %s) and rank %d (host %s) have none in common%s; add tcp to "
                    "MGI_TRANSPORTS, and see `mgi info` on both",
                    a, one->host, b, other->host, causes.data);
}
