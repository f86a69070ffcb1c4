#include "group/domain.h"

#include "base/log.h"
#include "topo/locality.h"

#include <string.h>

void mgi_domain_publish(json_t **peer_info, const mgi_topology_t *graph, const bool *has_endpoint)
{
    uint32_t domain = MGI_NONE;
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        if (!has_endpoint[i] || graph->vertices.items[i].kind != MGI_VERTEX_GPU)
            continue;
        const uint32_t own = mgi_gpu_domain(graph, i);
        if (own == MGI_NONE || (domain != MGI_NONE && own != domain))
            return;
        domain = own;
    }
    if (domain != MGI_NONE)
        mgi_json_set(peer_info, "domain", json_string(mgi_graph_id(graph, domain)));
}

mgi_status_t mgi_domain_check(const mgi_comm_t *comm, const json_t *peer_info)
{
    bool is_checked[MGI_MAX_GPUS] = {false};
    const json_t *endpoint;
    size_t i;
    json_array_foreach (json_object_get(peer_info, "endpoints"), i, endpoint) {
        if (!json_object_get(endpoint, "gpu"))
            return mgi_fail(MGI_ERR_NO_ROUTE, "a CPU endpoint cannot reach another host's GPU; "
                                              "give it a process of its own");
        const int gpu = (int)json_integer_value(json_object_get(endpoint, "gpu"));
        if (!is_checked[gpu])
            MGI_TRY(mgi_transport_connect(MGI_TRANSPORT_FABRIC, comm->gpu,
                                          MGI_TRANSPORT_BIT(FABRIC), gpu, gpu));
        is_checked[gpu] = true;
    }
    return MGI_OK;
}

void mgi_domain_warn(const mgi_comm_t *comm)
{
    const mgi_peer_table_t *peer_table = &comm->peer_table;
    const int own = peer_table->rank;
    const bool is_lacking = !(peer_table->ranks[own].transports & MGI_TRANSPORT_BIT(FABRIC));
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        const int lacking = is_lacking ? own : rank;
        const char *lacks = peer_table->ranks[lacking].lacks;
        if (mgi_ranks_share_only_a_domain(peer_table, own, rank) && lacks &&
            (lacks = strstr(lacks, "fabric: "))) {
            mgi_warn("ranks %d and %d use the network and not NVLink, since rank %d lacks %s", own,
                     rank, lacking, lacks);
            return;
        }
    }
}
