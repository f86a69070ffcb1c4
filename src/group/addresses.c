/* How other ranks reach this one. */
#include "group/peer_info.h"

#include "group/domain.h"
#include "net/interfaces.h"
#include "topo/locality.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct lister {
    mgi_peers_t *peers;
    json_t *nics;
    const mgi_topology_t *graph;
    mgi_pool_t pool;
    bool *is_near, *has_endpoint; /* By vertex. */
    /* The own address that routes to the controller; cleared once it is listed. */
    mgi_address_t facing;
    bool has_rdma;
    bool has_unlocated_gpu;
} lister_t;

/* Slingshot has no verbs, so UCX would only run its own TCP there, which nothing protects. */
static bool has_verbs(const mgi_vertex_t *nic)
{
    return nic->rdma && strncmp(mgi_vertex_short_id(nic), "hsn", 3) != 0;
}

static json_t *describe_nic(const lister_t *self, const mgi_vertex_t *nic)
{
    const uint32_t vertex = (uint32_t)(nic - self->graph->vertices.items);
    const mgi_edge_t *port = mgi_nic_port(self->graph, vertex);
    bool has_gpudirect = false;
    for (size_t i = 0; i < nic->gpudirect_count; i++)
        has_gpudirect |= self->has_endpoint[nic->gpudirect[i]];
    return json_pack("{s:s, s:b, s:b, s:s*, s:b, s:f, s:s*}", "nic", mgi_vertex_short_id(nic),
                     "rdma", has_verbs(nic), "gpudirect", has_gpudirect, "interface",
                     nic->rdma && nic->netdev && *nic->netdev ? nic->netdev : NULL, "near",
                     self->is_near[vertex], "gb_per_s", port ? port->gb_per_s : 0, "network",
                     port ? mgi_graph_id(self->graph, port->to) : NULL);
}

/*
 * A late NIC's position is unknown, so it counts as near only if all working NICs of its kind are.
 */
static json_t *describe_late_nic(const lister_t *self, const mgi_late_nic_t *nic)
{
    bool is_near = true;
    for (uint32_t i = 0; i < self->graph->vertices.count; i++) {
        const mgi_vertex_t *other = &self->graph->vertices.items[i];
        is_near &= other->kind != MGI_VERTEX_NIC || other->down ||
                   (other->rdma != 0) != nic->rdma || self->is_near[i];
    }
    return json_pack("{s:s, s:b, s:s*, s:b, s:s, s:b}", "nic", nic->name, "rdma", nic->rdma,
                     "interface", nic->rdma && *nic->netdev ? nic->netdev : NULL, "near", is_near,
                     "network", nic->network, "late", true);
}

/* Takes `nic_info`, which is NULL if allocating it failed. */
static mgi_status_t add_nic_info(lister_t *self, json_t *nic_info, mgi_address_t address)
{
    const bool is_facing = address.length && memcmp(&address, &self->facing, address.length) == 0;
    /* Drop an address that cannot be bound, unless it is the one that routes to the controller. */
    if (address.length && mgi_peers_listen(self->peers, &address) != MGI_OK) {
        if (is_facing) {
            json_decref(nic_info);
            return MGI_ERR_SYSTEM;
        }
        address.length = 0;
    }
    if (mgi_address_is_link_local(&address)) /* Each rank adds its own zone. */
        address.v6.sin6_scope_id = 0;
    if (address.length)
        mgi_json_set(&nic_info, "address", json_string(mgi_address_format(&address).text));
    const size_t index = is_facing ? 0 : json_array_size(self->nics);
    if (json_array_insert_new(self->nics, index, nic_info) != 0)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
    if (is_facing)
        self->facing = (mgi_address_t){0};
    return MGI_OK;
}

/* With a topology file, the launcher's local rank says which of its GPUs are this rank's. */
static mgi_status_t find_near_nics(lister_t *self, const json_t *peer_info, uint64_t local_rank)
{
    const json_t *endpoints = json_object_get(peer_info, "endpoints"), *endpoint;
    const bool follows_file = json_is_true(json_object_get(peer_info, "follows_file"));
    size_t i;
    MGI_TRY(mgi_pool_new(&self->pool, self->is_near, self->graph->vertices.count));
    MGI_TRY(mgi_pool_new(&self->pool, self->has_endpoint, self->graph->vertices.count));
    json_array_foreach (endpoints, i, endpoint) {
        const uint32_t vertex = mgi_endpoint_vertex(
            self->graph, json_string_value(json_object_get(peer_info, "host")),
            json_string_value(json_object_get(endpoint, "uuid")),
            follows_file ? (uint32_t)(local_rank * json_array_size(endpoints) + i) : MGI_NONE);
        self->has_unlocated_gpu |=
            json_object_get(endpoint, "gpu") &&
            (vertex == MGI_NONE || self->graph->vertices.items[vertex].kind != MGI_VERTEX_GPU);
        if (vertex == MGI_NONE)
            continue;
        self->has_endpoint[vertex] = true;
        MGI_TRY(mgi_mark_near_nics(&self->pool, self->graph, vertex, self->is_near));
    }
    return MGI_OK;
}

static mgi_status_t add_nics(lister_t *self, const mgi_root_t *root, const char *host)
{
    const mgi_topology_t *graph = self->graph;
    const bool is_chosen = mgi_setting_text(&mgi_setting_table[MGI_SETTING_NETWORK_IFACES]);
    const bool is_open = root->spans_hosts || (is_chosen && mgi_token_is_strong(root->token));
    if (!is_open || !mgi_address_towards(&root->controller.address, &self->facing))
        MGI_TRY(mgi_address_parse("127.0.0.1", 0, false, &self->facing));
    /* A host's own name may resolve to loopback, which no other host could connect to. */
    if (root->spans_hosts && mgi_address_is_private(&self->facing))
        self->facing = (mgi_address_t){0};

    bool has_address = false;
    for (uint32_t i = 0; is_open && graph && i < graph->vertices.count; i++) {
        const mgi_vertex_t *nic = &graph->vertices.items[i];
        mgi_address_t address;
        if (nic->kind != MGI_VERTEX_NIC || nic->down ||
            graph->vertex_hosts.items[i] != mgi_host_number(graph, host) ||
            json_array_size(self->nics) == MGI_MAX_RANK_NICS - 1)
            continue;
        has_address |= mgi_address_of_interface(
            nic->netdev ? nic->netdev : mgi_vertex_short_id(nic), &address);
        self->has_rdma |= has_verbs(nic);
        MGI_TRY(add_nic_info(self, describe_nic(self, nic), address));
    }
    for (uint32_t i = 0; is_open && graph && i < graph->late_nics.count &&
                         json_array_size(self->nics) < MGI_MAX_RANK_NICS - 1;
         i++) {
        const mgi_late_nic_t *nic = &graph->late_nics.items[i];
        mgi_address_t address;
        mgi_address_of_interface(nic->netdev, &address);
        MGI_TRY(add_nic_info(self, describe_late_nic(self, nic), address));
    }
    /* The graph may come from a file, or have left out a NIC with only a link-local address. */
    size_t count = 1;
    if (!has_address && !self->facing.length)
        MGI_TRY(mgi_nic_addresses(&self->facing, 1, &count));
    if (!count)
        MGI_TRY(mgi_address_parse("127.0.0.1", 0, false, &self->facing));
    return self->facing.length && !(is_chosen && has_address)
               ? add_nic_info(self, json_object(), self->facing)
               : MGI_OK;
}

/* CUDA maps another process's memory for one GPU only. */
static int only_gpu(const json_t *peer_info)
{
    const json_t *endpoint;
    size_t i;
    int found = MGI_CPU;
    json_array_foreach (json_object_get(peer_info, "endpoints"), i, endpoint) {
        const json_t *gpu = json_object_get(endpoint, "gpu");
        if (gpu && found != MGI_CPU && found != json_integer_value(gpu))
            return MGI_CPU;
        found = gpu ? (int)json_integer_value(gpu) : found;
    }
    return found;
}

static void add_transports(json_t **peer_info, const mgi_comm_t *comm, bool has_rdma)
{
    uint64_t allowed = comm->settings.values[MGI_SETTING_TRANSPORTS];
    const int gpu = only_gpu(*peer_info);
    int usable = 0;
    mgi_text_t lacks;
    mgi_text_clear(&lacks);
    if ((allowed & MGI_TRANSPORT_BIT(TCP)) && !has_rdma) /* Avoids even loading UCX. */
        allowed &= ~(uint64_t)MGI_TRANSPORT_BIT(UCX);
    for (mgi_transport_t at = MGI_TRANSPORT_IPC; at <= MGI_TRANSPORT_TCP; at++) {
        if (mgi_transport_connect(at, comm->gpu, allowed, gpu, gpu) == MGI_OK &&
            (at != MGI_TRANSPORT_UCX || !has_rdma || mgi_rdma_check_pinning() == MGI_OK))
            usable |= 1 << at;
        else if ((allowed >> at & 1) && !mgi_transport_is_in_gpu(at))
            mgi_text_add(&lacks, "%s%s: %s", lacks.length ? "; " : "", mgi_transport_name(at),
                         mgi_last_error());
    }
    if ((allowed & MGI_TRANSPORT_BIT(FABRIC)) && json_object_get(*peer_info, "domain")) {
        if (mgi_domain_check(comm, *peer_info) == MGI_OK)
            usable |= (int)MGI_TRANSPORT_BIT(FABRIC);
        else
            mgi_text_add(&lacks, "%sfabric: %s", lacks.length ? "; " : "", mgi_last_error());
    }
    mgi_json_set(peer_info, "transports", json_integer(usable));

    /* The system's error text may not be valid UTF-8, and a rank can join without it. */
    json_t *text = lacks.length ? json_string(lacks.data) : NULL;
    if (text)
        mgi_json_set(peer_info, "lacks", text);
}

/* Process ids repeat from one container to the next. */
static mgi_secret_t program_mark;

static void mark_program(void)
{
    mgi_secret_create(&program_mark);
}

mgi_status_t mgi_peer_info_complete(json_t **peer_info, const mgi_comm_t *comm,
                                    const mgi_root_t *root, const mgi_placement_t *placement,
                                    const mgi_topology_t *graph)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    mgi_secret_t secret;
    mgi_address_t local;
    char name[64];
    MGI_TRY(mgi_secret_create(&secret));
    snprintf(name, sizeof(name), "@mgi/%s", secret.text);
    MGI_TRY(mgi_address_parse(name, 0, false, &local));
    MGI_TRY(mgi_peers_listen(comm->peers, &local));
    pthread_once(&once, mark_program);
    mgi_json_set(peer_info, "local", json_string(name));
    mgi_json_set(peer_info, "process", json_sprintf("%d.%.8s", (int)getpid(), program_mark.text));
    if (!*peer_info)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");

    lister_t self = {.peers = comm->peers, .nics = json_array(), .graph = graph};
    mgi_status_t status = graph ? find_near_nics(&self, *peer_info, placement->local_rank) : MGI_OK;
    if (status == MGI_OK)
        status = add_nics(&self, root, json_string_value(json_object_get(*peer_info, "host")));
    if (status == MGI_OK && graph && comm->gpu && !self.has_unlocated_gpu)
        mgi_domain_publish(peer_info, graph, self.has_endpoint);
    mgi_pool_release(&self.pool);
    mgi_json_set(peer_info, "nics", self.nics);
    MGI_TRY(status);
    add_transports(peer_info, comm, self.has_rdma);
    return *peer_info ? MGI_OK : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
}
