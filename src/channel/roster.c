#include "channel/roster.h"

#include <string.h>

static bool is_all_gpus(const mgi_roster_t *roster, const mgi_rank_t *rank)
{
    for (int i = 0; i < rank->endpoint_count; i++) {
        if (roster->devices[rank->first_endpoint + i] == MGI_CPU)
            return false;
    }
    return true;
}

bool mgi_roster_is_sibling(const mgi_roster_t *roster, int rank)
{
    const mgi_directory_t *directory = &roster->directory;
    const char *own = directory->ranks[directory->rank].process,
               *other = directory->ranks[rank].process;
    return rank != directory->rank && own && other && strcmp(own, other) == 0;
}

int mgi_roster_first_gpu(const mgi_roster_t *roster, int rank)
{
    const mgi_rank_t *known = &roster->directory.ranks[rank];
    for (int i = 0; i < known->endpoint_count; i++) {
        if (roster->devices[known->first_endpoint + i] != MGI_CPU)
            return roster->devices[known->first_endpoint + i];
    }
    return MGI_CPU;
}

bool mgi_roster_leads_gpu(const mgi_roster_t *roster, int endpoint)
{
    int first = roster->directory.ranks[roster->directory.rank_of[endpoint]].first_endpoint;
    while (roster->devices[first] != roster->devices[endpoint])
        first++;
    return first == endpoint && roster->devices[endpoint] != MGI_CPU;
}

bool mgi_roster_offers_fabric(const mgi_roster_t *roster, int a, int b)
{
    const mgi_rank_t *ranks = roster->directory.ranks;
    return (ranks[a].transports & ranks[b].transports & MGI_TRANSPORT_BIT(FABRIC)) &&
           mgi_ranks_share_only_a_domain(&roster->directory, a, b);
}

bool mgi_roster_offers_ipc(const mgi_roster_t *roster, int a, int b)
{
    const mgi_rank_t *one = &roster->directory.ranks[a], *other = &roster->directory.ranks[b];
    return (one->transports & other->transports & MGI_TRANSPORT_BIT(IPC)) && one->process &&
           other->process && strcmp(one->process, other->process) != 0 &&
           mgi_ranks_share_a_host(&roster->directory, a, b) &&
           mgi_roster_first_gpu(roster, a) != MGI_CPU && mgi_roster_first_gpu(roster, b) != MGI_CPU;
}

bool mgi_roster_has_ipc(const mgi_roster_t *roster, int a, int b)
{
    return mgi_roster_offers_ipc(roster, a, b) &&
           !(roster->refusals[a * roster->directory.rank_count + b] & MGI_TRANSPORT_BIT(IPC));
}

/* Two ranks either map each other's memory for all of their links, or for none. */
mgi_status_t mgi_roster_transport(const mgi_roster_t *roster, int source, int destination,
                                  mgi_transport_t *chosen)
{
    const mgi_directory_t *directory = &roster->directory;
    const int a = directory->rank_of[source], b = directory->rank_of[destination];
    if (!mgi_roster_offers_fabric(roster, a, b) ||
        (roster->refusals[a * directory->rank_count + b] & MGI_TRANSPORT_BIT(FABRIC)))
        return mgi_roster_message_transport(roster, source, destination, chosen);
    *chosen = MGI_TRANSPORT_FABRIC;
    return MGI_OK;
}

mgi_status_t mgi_roster_message_transport(const mgi_roster_t *roster, int source, int destination,
                                          mgi_transport_t *chosen)
{
    const mgi_directory_t *directory = &roster->directory;
    const int a = directory->rank_of[source], b = directory->rank_of[destination];
    const mgi_rank_t *one = &directory->ranks[a], *other = &directory->ranks[b];
    uint32_t usable = one->transports & other->transports &
                      ~(uint32_t)roster->refusals[a * directory->rank_count + b];
    if (!mgi_ranks_share_a_host(directory, a, b))
        usable &= ~(MGI_TRANSPORT_BIT(IPC) | MGI_TRANSPORT_BIT(SHM));
    if (roster->devices[source] == MGI_CPU || roster->devices[destination] == MGI_CPU ||
        !mgi_roster_offers_ipc(roster, a, b) ||
        (!(usable & MGI_TRANSPORT_BIT(SHM)) &&
         !(is_all_gpus(roster, one) && is_all_gpus(roster, other))))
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
