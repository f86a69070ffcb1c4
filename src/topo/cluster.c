#include "topo/cluster.h"

#include "topo/hardware.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct copier {
    mgi_pool_t pool;
    mgi_topology_t *cluster;
    const mgi_topology_t *host;
    uint32_t *copies;     /* By the host's vertex: its latest copy. */
    mgi_indexes_t nics;   /* The NICs that join new networks. */
    mgi_indexes_t planes; /* The new networks. */
    mgi_indexes_t gpus;
    uint64_t domain_hosts;
    uint32_t nvswitch; /* The host's vertex that new domains replace; or MGI_NONE. */
} copier_t;

/* Whether all copies of the host share this vertex. */
static bool is_shared(const copier_t *self, size_t vertex)
{
    return self->host->vertex_hosts.items[vertex] == MGI_NONE && vertex != self->nvswitch;
}

static mgi_status_t add_domain(copier_t *self, uint64_t number)
{
    char id[32];
    snprintf(id, sizeof(id), "nvlink:%" PRIu64, number);
    return mgi_graph_add_vertex(self->cluster,
                                &(mgi_vertex_t){.id = id, .kind = MGI_VERTEX_NVSWITCH},
                                &self->copies[self->nvswitch]);
}

static mgi_status_t find_nvswitch(copier_t *self)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < self->host->vertices.count; i++) {
        if (self->host->vertices.items[i].kind == MGI_VERTEX_NVSWITCH) {
            self->nvswitch = i;
            count++;
        }
    }
    if (count == 1)
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID,
                    "an NVLink domain needs a host with one NVSwitch, and this has %u; leave "
                    "domain_hosts unset",
                    count);
}

static mgi_status_t copy_vertex(copier_t *self, uint32_t index, uint64_t number)
{
    char host[32], id[2 * MGI_MAX_NAME_BYTES];
    mgi_vertex_t vertex = self->host->vertices.items[index];
    snprintf(host, sizeof(host), "h%" PRIu64, number);
    snprintf(id, sizeof(id), "%s/%s", host, mgi_vertex_short_id(&vertex));
    vertex.host = host;
    vertex.id = id;
    if (number > 0) {
        vertex.uuid = NULL;
        vertex.slice_count = 0;
    }
    return mgi_graph_add_vertex(self->cluster, &vertex, &self->copies[index]);
}

static mgi_status_t join_plane(copier_t *self, uint32_t index, uint32_t plane)
{
    const mgi_vertex_t *nic = &self->host->vertices.items[index];
    const double guess =
        nic->rdma ? mgi_assumed_rdma_rate(mgi_assumed_pcie_rate(0)) : MGI_ASSUMED_ETHERNET_RATE;
    return mgi_graph_join(self->cluster,
                          (mgi_edge_t){.from = self->copies[index],
                                       .to = plane,
                                       .kind = MGI_EDGE_NETWORK,
                                       .assumed = nic->assumed || nic->gb_per_s == 0,
                                       .gb_per_s = nic->gb_per_s > 0 ? nic->gb_per_s : guess});
}

static mgi_status_t copy_host(copier_t *self, uint64_t number)
{
    const mgi_topology_t *host = self->host;
    if (self->domain_hosts && number % self->domain_hosts == 0)
        MGI_TRY(add_domain(self, number / self->domain_hosts));
    for (uint32_t i = 0; i < host->vertices.count; i++) {
        if (i != self->nvswitch && !is_shared(self, i))
            MGI_TRY(copy_vertex(self, i, number));
    }
    for (uint32_t i = 0; i < host->vertices.count; i++) {
        const mgi_vertex_t *nic = &host->vertices.items[i];
        self->gpus.count = 0;
        for (size_t j = 0; j < nic->gpudirect_count; j++)
            MGI_TRY(mgi_list_push(&self->pool, &self->gpus, self->copies[nic->gpudirect[j]]));
        MGI_TRY(mgi_graph_set_gpudirect(self->cluster, self->copies[i], self->gpus.items,
                                        self->gpus.count));
    }
    for (uint32_t i = 0; i < host->edges.count; i++) {
        mgi_edge_t edge = host->edges.items[i];
        if (number > 0 && is_shared(self, edge.from) && is_shared(self, edge.to))
            continue;
        edge.from = self->copies[edge.from];
        edge.to = self->copies[edge.to];
        MGI_TRY(mgi_graph_add_edge(self->cluster, edge));
    }
    for (uint32_t i = 0; self->planes.count && i < self->nics.count; i++)
        MGI_TRY(join_plane(self, self->nics.items[i], self->planes.items[i % self->planes.count]));
    return MGI_OK;
}

/* If there are RDMA NICs, plain Ethernet is assumed to be a separate management network. */
static mgi_status_t choose_nics(copier_t *self)
{
    for (int rdma = 1; rdma >= 0 && self->nics.count == 0; rdma--) {
        for (uint32_t i = 0; i < self->host->vertices.count; i++) {
            const mgi_vertex_t *nic = &self->host->vertices.items[i];
            if (nic->kind == MGI_VERTEX_NIC && !nic->down && nic->rdma == rdma)
                MGI_TRY(mgi_list_push(&self->pool, &self->nics, i));
        }
    }
    return MGI_OK;
}

static mgi_status_t add_planes(copier_t *self, uint64_t planes)
{
    MGI_TRY(choose_nics(self));
    if (self->nics.count == 0)
        return mgi_graph_note(self->cluster,
                              "the host has no NIC that is up, so no network joins its "
                              "copies; add one to its JSON");
    if (planes > self->nics.count)
        return mgi_fail(MGI_ERR_INVALID, "planes is %" PRIu64 ", and the host has only %u NICs",
                        planes, self->nics.count);
    for (uint64_t i = 0; i < planes; i++) {
        char id[32];
        uint32_t plane;
        snprintf(id, sizeof(id), "net%" PRIu64, i);
        MGI_TRY(mgi_graph_add_vertex(
            self->cluster, &(mgi_vertex_t){.id = id, .kind = MGI_VERTEX_NETWORK}, &plane));
        MGI_TRY(mgi_list_push(&self->pool, &self->planes, plane));
    }
    return MGI_OK;
}

static mgi_status_t repeat(copier_t *self, uint64_t hosts, uint64_t planes)
{
    const mgi_topology_t *host = self->host;
    MGI_TRY(mgi_pool_new(&self->pool, self->copies, host->vertices.count));
    for (uint32_t i = 0; i < host->notes.texts.count; i++)
        MGI_TRY(mgi_graph_note(self->cluster, "%s", host->notes.texts.items[i]));
    if (self->domain_hosts)
        MGI_TRY(find_nvswitch(self));
    bool has_networks = false;
    for (uint32_t i = 0; i < host->vertices.count; i++) {
        has_networks |= host->vertices.items[i].kind == MGI_VERTEX_NETWORK;
        if (is_shared(self, i))
            MGI_TRY(
                mgi_graph_add_vertex(self->cluster, &host->vertices.items[i], &self->copies[i]));
    }
    if (has_networks && planes)
        return mgi_fail(MGI_ERR_INVALID, "the topology has its own networks; leave planes unset");
    if (!has_networks && (hosts > 1 || planes))
        MGI_TRY(add_planes(self, planes ? planes : 1));
    for (uint64_t number = 0; number < hosts; number++)
        MGI_TRY(copy_host(self, number));
    return MGI_OK;
}

mgi_status_t mgi_cluster_repeat(mgi_topology_t *cluster, const mgi_topology_t *host, uint64_t hosts,
                                uint64_t planes, uint64_t domain_hosts)
{
    if (host->hosts.texts.count != 1)
        return mgi_fail(
            MGI_ERR_INVALID,
            "the topology has %u hosts, and only one can be repeated; leave hosts unset",
            host->hosts.texts.count);
    if (hosts > MGI_MAX_VERTICES / host->vertices.count ||
        hosts * host->edges.count > MGI_MAX_EDGES)
        return mgi_fail(MGI_ERR_INVALID,
                        "%" PRIu64
                        " hosts are too many: a graph has at most %u vertices and %u edges",
                        hosts, MGI_MAX_VERTICES, MGI_MAX_EDGES);
    copier_t self = {
        .cluster = cluster, .host = host, .domain_hosts = domain_hosts, .nvswitch = MGI_NONE};
    const mgi_status_t status = repeat(&self, hosts, planes);
    mgi_pool_release(&self.pool);
    return status;
}
