/* How far apart endpoints are. Each rank computes its own endpoints' distances in its host's graph.
 */
#include "halo/lattice.h"
#include "topo/locality.h"

#include <mgi/hash.h>

#include <math.h>
#include <string.h>

/* In GB/s. The last two are assumed where a rate is unknown. */
#define SAME_DEVICE_RATE 2048.0
#define HOST_RATE 32.0
#define NETWORK_RATE 1.0

typedef struct distances {
    mgi_pool_t *pool;
    const mgi_comm_t *comm;
    const mgi_peer_table_t *peer_table;
    const mgi_rank_t *own;
    mgi_topology_t *graph; /* Or NULL. */
    size_t most;           /* The most endpoints that one rank has. */
    int *host_sizes;       /* By rank. */
    uint64_t *vertex_ids;  /* By rank, then its endpoint: a hash of its vertex's id; or 0. */
    uint8_t *rows;         /* By rank, then its endpoint, then the other endpoint. */
    double *rates;         /* By vertex. */
} distances_t;

static uint64_t name_of(const mgi_topology_t *graph, uint32_t vertex)
{
    const char *id = mgi_graph_id(graph, vertex);
    return mgi_hash_bytes(id, strlen(id)) | 1;
}

/* With a topology file, a host's endpoints stand for its GPUs in order. */
static uint32_t vertex_of(const distances_t *self, int endpoint)
{
    const mgi_peer_table_t *peer_table = self->peer_table;
    const int device = self->comm->devices[endpoint];
    uint32_t turn = 0;
    for (int earlier = 0; earlier < endpoint; earlier++)
        turn += mgi_ranks_share_a_host(peer_table, peer_table->rank, peer_table->rank_of[earlier]);
    return !self->graph
               ? MGI_NONE
               : mgi_endpoint_vertex(self->graph,
                                     self->own->follows_file && peer_table->rank_count == 1
                                         ? NULL
                                         : self->own->host,
                                     device == MGI_CPU ? NULL : self->comm->gpu->infos[device].uuid,
                                     self->own->follows_file ? turn : MGI_NONE);
}

/* The widest path to each vertex that passes through no other GPU. */
static void find_widest_paths(const distances_t *self, uint32_t start)
{
    const mgi_topology_t *graph = self->graph;
    memset(self->rates, 0, graph->vertices.count * sizeof(double));
    self->rates[start] = SAME_DEVICE_RATE;
    for (bool grew = true; grew;) {
        grew = false;
        for (const mgi_edge_t *edge = graph->edges.items;
             edge < graph->edges.items + graph->edges.count; edge++) {
            const double rate = fmin(self->rates[edge->from], edge->gb_per_s);
            if (rate > self->rates[edge->to] &&
                (edge->from == start || graph->vertices.items[edge->from].kind != MGI_VERTEX_GPU)) {
                self->rates[edge->to] = rate;
                grew = true;
            }
        }
    }
}

/* A host's endpoints share its NICs. */
static double network_rate(const distances_t *self, int rank)
{
    const mgi_rank_t *of = &self->peer_table->ranks[rank];
    double sum = 0;
    for (uint32_t i = 0; i < of->nics.count; i++)
        sum += of->nics.items[i].gb_per_s;
    return fmin((sum > 0 ? sum : NETWORK_RATE) / self->host_sizes[rank], HOST_RATE / 2);
}

static double rate_to(const distances_t *self, uint32_t own_vertex, int far)
{
    const mgi_peer_table_t *peer_table = self->peer_table;
    const int rank = peer_table->rank_of[far];
    const bool has_vertex = own_vertex != MGI_NONE;
    if (has_vertex && mgi_comm_offers_fabric(self->comm, peer_table->rank, rank)) {
        const uint32_t domain = mgi_gpu_domain(self->graph, own_vertex);
        if (domain != MGI_NONE)
            return self->rates[domain];
    }
    if (!mgi_ranks_share_a_host(peer_table, peer_table->rank, rank))
        return fmin(network_rate(self, peer_table->rank), network_rate(self, rank));
    const uint64_t vertex_id =
        self->vertex_ids[(size_t)rank * self->most +
                         (size_t)(far - peer_table->ranks[rank].first_endpoint)];
    for (uint32_t vertex = 0; has_vertex && self->graph && vertex < self->graph->vertices.count;
         vertex++) {
        if (self->rates[vertex] > 0 && name_of(self->graph, vertex) == vertex_id)
            return self->rates[vertex];
    }
    return HOST_RATE;
}

static void measure(const distances_t *self, uint8_t *rows)
{
    for (int i = 0; i < self->own->endpoint_count; i++) {
        const uint32_t vertex_id = vertex_of(self, self->own->first_endpoint + i);
        if (self->graph && vertex_id != MGI_NONE)
            find_widest_paths(self, vertex_id);
        for (int far = 0; far < self->peer_table->size; far++) {
            const double doublings = log2(SAME_DEVICE_RATE / rate_to(self, vertex_id, far));
            *rows++ =
                (uint8_t)fmin(fmax(round(DISTANCE_STEPS_EACH_DOUBLING * doublings), 0), UINT8_MAX);
        }
    }
}

/* With no graph, the endpoints of a host count as equally far apart. */
static mgi_status_t prepare(distances_t *self, uint8_t **distances)
{
    const mgi_peer_table_t *peer_table = self->peer_table;
    const size_t ranks = (size_t)peer_table->rank_count, size = (size_t)peer_table->size;
    MGI_TRY(mgi_pool_new(self->pool, self->host_sizes, ranks));
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        const int count = peer_table->ranks[rank].endpoint_count;
        self->most = (size_t)count > self->most ? (size_t)count : self->most;
        for (int other = 0; other < peer_table->rank_count; other++)
            self->host_sizes[other] += mgi_ranks_share_a_host(peer_table, rank, other) ? count : 0;
    }
    if ((self->own->follows_file || self->comm->gpu) &&
        (self->host_sizes[peer_table->rank] > 1 || self->own->domain_name))
        mgi_topology_discover(NULL, &self->graph);
    MGI_TRY(mgi_pool_new(self->pool, self->rates, self->graph ? self->graph->vertices.count : 0));
    MGI_TRY(mgi_pool_new(self->pool, self->vertex_ids, (ranks + 1) * self->most));
    MGI_TRY(mgi_pool_new(self->pool, self->rows, (ranks + 1) * self->most * size));
    return mgi_pool_new(self->pool, *distances, size * size);
}

static mgi_status_t find(distances_t *self, const mgi_agreement_t *agreement, uint8_t **distances)
{
    const mgi_peer_table_t *peer_table = self->peer_table;
    const size_t ranks = (size_t)peer_table->rank_count, size = (size_t)peer_table->size;
    const mgi_status_t prepared = prepare(self, distances);
    MGI_TRY(mgi_agreement_vote(agreement, prepared));
    MGI_TRY(prepared);
    uint64_t *vertex_ids = self->vertex_ids + ranks * self->most;
    uint8_t *rows = self->rows + ranks * self->most * size;
    for (int i = 0; i < self->own->endpoint_count; i++) {
        const uint32_t vertex_id = vertex_of(self, self->own->first_endpoint + i);
        vertex_ids[i] = !self->graph || vertex_id == MGI_NONE ? 0 : name_of(self->graph, vertex_id);
    }
    MGI_TRY(mgi_agreement_gather(agreement, vertex_ids, self->most * sizeof(*vertex_ids),
                                 self->vertex_ids));
    measure(self, rows);
    MGI_TRY(mgi_agreement_gather(agreement, rows, self->most * size, self->rows));
    for (size_t rank = 0; rank < ranks; rank++)
        memcpy(*distances + (size_t)peer_table->ranks[rank].first_endpoint * size,
               self->rows + rank * self->most * size,
               (size_t)peer_table->ranks[rank].endpoint_count * size);
    return MGI_OK;
}

mgi_status_t mgi_distances_find(mgi_pool_t *pool, const mgi_agreement_t *agreement,
                                uint8_t **distances)
{
    const mgi_peer_table_t *peer_table = &agreement->comm->peer_table;
    distances_t self = {pool, agreement->comm, peer_table,
                        .own = &peer_table->ranks[peer_table->rank]};
    const mgi_status_t status = find(&self, agreement, distances);
    mgi_topology_destroy(self.graph);
    return status;
}
