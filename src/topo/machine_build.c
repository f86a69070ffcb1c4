/* Converts a machine's tree to its graph. */
#include "topo/gpudirect.h"
#include "topo/hardware.h"
#include "topo/machine.h"

#include <math.h>

/* What Linux reports where the firmware gives no distances. */
#define LOCAL_DISTANCE 10.0
#define REMOTE_DISTANCE 20.0

typedef struct part_state {
    uint32_t branches; /* Children that lead to a GPU or a NIC. */
    uint32_t vertex;   /* MGI_NONE for a part that the graph omits. */
    uint32_t nvlinks;
    uint32_t fabric; /* The hidden NVSwitch behind a GPU's seemingly direct links. */
    mgi_edge_t to_fabric;
} part_state_t;

typedef struct builder {
    mgi_machine_t *machine;
    mgi_topology_t *graph;
    part_state_t *states; /* By part. */
    uint32_t numbers[MGI_VERTEX_KINDS];
    double assumed_pcie;
} builder_t;

static mgi_vertex_kind_t kind_of(const builder_t *self, uint32_t part)
{
    return mgi_machine_part(self->machine, part)->vertex.kind;
}

static double rounded(double rate)
{
    return rate < 0.1 ? rate : round(rate * 1000) / 1000;
}

/* A bridge with one branch is only part of a link, and one with none is irrelevant. */
static bool is_kept(const builder_t *self, uint32_t part)
{
    return kind_of(self, part) == MGI_VERTEX_PCIE_SWITCH
               ? self->states[part].branches > 1
               : !mgi_machine_part(self->machine, part)->is_left_out;
}

static void count_branches(builder_t *self)
{
    for (uint32_t part = self->machine->parts.count; part--;) {
        const uint32_t parent = mgi_machine_part(self->machine, part)->parent;
        self->states[part].vertex = self->states[part].fabric = MGI_NONE;
        if (parent != MGI_NONE && (is_kept(self, part) || self->states[part].branches))
            self->states[parent].branches++;
    }
}

static mgi_status_t add_vertex(builder_t *self, mgi_vertex_t vertex, uint32_t *index)
{
    static const char *const stems[] = {"gpu", "cpu", "switch", "nvswitch", "nic"};
    if (vertex.kind == MGI_VERTEX_NVSWITCH && vertex.id)
        return mgi_graph_add_vertex(self->graph, &vertex, index);
    mgi_pool_t *pool = &self->machine->pool;
    const uint32_t number = self->numbers[vertex.kind]++;
    const char *name = vertex.id;
    vertex.host = self->machine->host;
    vertex.id = name ? mgi_pool_format(pool, "%s/%s", vertex.host, name)
                     : mgi_pool_format(pool, "%s/%s%u", vertex.host, stems[vertex.kind], number);
    if (vertex.id && mgi_names_find(&self->graph->ids, vertex.id) != MGI_NONE)
        vertex.id = mgi_pool_format(pool, "%s#%u", vertex.id, number);
    return vertex.id ? mgi_graph_add_vertex(self->graph, &vertex, index) : MGI_ERR_NO_MEMORY;
}

static mgi_status_t add_vertices(builder_t *self)
{
    for (mgi_vertex_kind_t kind = 0; kind < MGI_VERTEX_NETWORK; kind++) {
        for (uint32_t part = 0; part < self->machine->parts.count; part++) {
            if (kind_of(self, part) == kind && is_kept(self, part))
                MGI_TRY(add_vertex(self, mgi_machine_part(self->machine, part)->vertex,
                                   &self->states[part].vertex));
        }
    }
    return MGI_OK;
}

/* ---- NVLink -------------------------------------------------------------------------------- */

static double bond_rate(const builder_t *self, const mgi_bond_t *bond)
{
    const double each = mgi_machine_part(self->machine, bond->from)->nvlink_gb_per_s;
    return bond->gb_per_s > 0 ? bond->gb_per_s
                              : bond->links * (each > 0 ? each : MGI_ASSUMED_NVLINK_RATE);
}

static bool joins_gpus(const builder_t *self, const mgi_bond_t *bond)
{
    return kind_of(self, bond->to) == MGI_VERTEX_GPU;
}

/* Sources that list links between pairs count a switch's links once for each peer. */
static mgi_status_t find_hidden_switches(builder_t *self)
{
    const mgi_bond_t *bonds = self->machine->bonds.items;
    const uint32_t count = self->machine->bonds.count;
    for (uint32_t i = 0; i < count; i++)
        self->states[bonds[i].from].nvlinks += joins_gpus(self, &bonds[i]) ? bonds[i].links : 0;
    for (uint32_t i = 0; i < count; i++) {
        part_state_t *from = &self->states[bonds[i].from], *to = &self->states[bonds[i].to];
        const uint32_t most = mgi_machine_part(self->machine, bonds[i].from)->max_nvlinks;
        if (!joins_gpus(self, &bonds[i]) || from->nvlinks <= (most ? most : MGI_MAX_NVLINKS) ||
            from->nvlinks == bonds[i].links)
            continue;
        if (from->fabric == MGI_NONE && (from->fabric = to->fabric) == MGI_NONE)
            MGI_TRY(add_vertex(self, (mgi_vertex_t){.kind = MGI_VERTEX_NVSWITCH}, &from->fabric));
        if (to->fabric == MGI_NONE)
            to->fabric = from->fabric;
    }
    return MGI_OK;
}

static mgi_status_t check_symmetry(const builder_t *self)
{
    const mgi_machine_t *machine = self->machine;
    uint32_t(*links)[MGI_MAX_HOST_GPUS];
    MGI_TRY(mgi_pool_new(&self->machine->pool, links, machine->kind_counts[MGI_VERTEX_GPU]));
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < machine->bonds.count; i++) {
            const mgi_bond_t *bond = &machine->bonds.items[i];
            /* GPUs are the first vertices. */
            const uint32_t from = self->states[bond->from].vertex;
            const uint32_t to = self->states[bond->to].vertex;
            if (!joins_gpus(self, bond))
                continue;
            links[from][to] = bond->links;
            if (pass && links[to][from] != bond->links)
                return mgi_fail(
                    MGI_ERR_INVALID,
                    "GPU %u lists %u NVLinks to GPU %u, which lists %u back (GPUs count "
                    "from 0, in the file's order); links must be symmetric",
                    from, bond->links, to, links[to][from]);
        }
    }
    return MGI_OK;
}

static mgi_status_t add_bond(builder_t *self, const mgi_bond_t *bond)
{
    part_state_t *from = &self->states[bond->from];
    const mgi_edge_t edge = {.from = from->vertex,
                             .to = self->states[bond->to].vertex,
                             .kind = MGI_EDGE_NVLINK,
                             .assumed =
                                 bond->gb_per_s == 0 &&
                                 mgi_machine_part(self->machine, bond->from)->nvlink_gb_per_s == 0,
                             .gb_per_s = bond_rate(self, bond),
                             .links = bond->links};
    if (!joins_gpus(self, bond))
        return mgi_graph_join(self->graph, edge);
    if (from->fabric == MGI_NONE || from->fabric != self->states[bond->to].fabric)
        return mgi_graph_add_edge(self->graph, edge);
    if (edge.links > from->to_fabric.links) {
        from->to_fabric = edge;
        from->to_fabric.to = from->fabric;
    }
    return MGI_OK;
}

static mgi_status_t assume_card(builder_t *self, uint32_t max_links)
{
    mgi_machine_t *machine = self->machine;
    const uint32_t widest = mgi_machine_widest_bond(machine);
    const mgi_card_t *card = machine->card;
    if (!card)
        card = mgi_card_assumed(widest > max_links ? widest : max_links);
    self->assumed_pcie = mgi_pcie_rate_of_generation(card->pcie_generation, 16);
    if (!widest)
        return MGI_OK;
    machine->advice[MGI_EDGE_NVLINK] =
        mgi_pool_format(&machine->pool,
                        "the source does not tell the GPUs' card, so %s is assumed, with %g GB/s "
                        "for each NVLink; name yours with --gpu or MGI_GPU_MODEL",
                        card->name, MGI_ASSUMED_NVLINK_RATE);
    return machine->advice[MGI_EDGE_NVLINK] ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t add_nvlinks(builder_t *self)
{
    MGI_TRY(check_symmetry(self));
    MGI_TRY(find_hidden_switches(self));
    for (uint32_t i = 0; i < self->machine->bonds.count; i++)
        MGI_TRY(add_bond(self, &self->machine->bonds.items[i]));

    uint32_t max_links = 0;
    for (uint32_t part = 0; part < self->machine->parts.count; part++) {
        const part_state_t *state = &self->states[part];
        const uint32_t switched = (uint32_t)state->to_fabric.links;
        const uint32_t links = switched ? switched : state->nvlinks;
        max_links = links > max_links ? links : max_links;
        if (switched)
            MGI_TRY(mgi_graph_join(self->graph, state->to_fabric));
    }
    MGI_TRY(assume_card(self, max_links));
    if (self->machine->lists_nvlinks || self->numbers[MGI_VERTEX_GPU] < 2)
        return MGI_OK;
    return mgi_graph_note(self->graph, "the source does not say whether the GPUs have NVLink, so "
                                       "the graph has none; `nvidia-smi topo -m` would say");
}

/* ---- PCIe, NUMA and networks --------------------------------------------------------------- */

static mgi_status_t add_uplink(builder_t *self, uint32_t part)
{
    mgi_edge_t edge = {.from = self->states[part].vertex, .kind = MGI_EDGE_PCIE};
    do {
        const mgi_part_t *below = mgi_machine_part(self->machine, part);
        const double rate = below->pcie_gb_per_s;
        if (rate > 0 && (edge.gb_per_s == 0 || rate < edge.gb_per_s))
            edge.gb_per_s = rate;
        edge.assumed |= below->is_pcie_assumed;
        part = below->parent;
    } while (self->states[part].vertex == MGI_NONE);
    edge.to = self->states[part].vertex;

    mgi_vertex_t *vertex = &self->graph->vertices.items[edge.from];
    edge.assumed |= edge.gb_per_s == 0;
    edge.gb_per_s =
        rounded(edge.gb_per_s == 0 ? fmax(self->assumed_pcie, vertex->gb_per_s) : edge.gb_per_s);
    if (vertex->kind == MGI_VERTEX_NIC && vertex->gb_per_s == 0) {
        vertex->assumed = true;
        vertex->gb_per_s =
            vertex->rdma ? mgi_assumed_rdma_rate(edge.gb_per_s) : MGI_ASSUMED_ETHERNET_RATE;
    }
    return mgi_graph_join(self->graph, edge);
}

static mgi_status_t add_xpi(builder_t *self, uint32_t from, uint32_t to)
{
    const mgi_machine_t *machine = self->machine;
    const bool is_known = machine->distances && machine->distances[from][to] > 0 &&
                          machine->distances[from][from] > 0;
    const double share = is_known ? machine->distances[from][from] / machine->distances[from][to]
                                  : LOCAL_DISTANCE / REMOTE_DISTANCE;
    const double base = (double)machine->settings->values[MGI_SETTING_XPI_GB_PER_S];
    return mgi_graph_add_edge(self->graph,
                              (mgi_edge_t){.from = self->states[machine->cpus[from]].vertex,
                                           .to = self->states[machine->cpus[to]].vertex,
                                           .kind = MGI_EDGE_XPI,
                                           .assumed = true,
                                           .gb_per_s = rounded(base * share)});
}

static mgi_status_t add_network(builder_t *self, uint32_t nic, const char *name)
{
    uint32_t network = mgi_names_find(&self->graph->ids, name);
    if (network == MGI_NONE)
        MGI_TRY(mgi_graph_add_vertex(
            self->graph, &(mgi_vertex_t){.id = name, .kind = MGI_VERTEX_NETWORK}, &network));
    const mgi_vertex_t *port = &self->graph->vertices.items[nic];
    return mgi_graph_join(self->graph, (mgi_edge_t){.from = nic,
                                                    .to = network,
                                                    .kind = MGI_EDGE_NETWORK,
                                                    .assumed = port->assumed != 0,
                                                    .gb_per_s = port->gb_per_s});
}

mgi_status_t mgi_machine_build(mgi_machine_t *machine)
{
    builder_t self = {.machine = machine, .graph = machine->graph};
    MGI_TRY(mgi_pool_new(&machine->pool, self.states, machine->parts.count));
    MGI_TRY(mgi_machine_apply_card(machine));
    MGI_TRY(mgi_machine_mark_idle_links(machine));
    count_branches(&self);
    MGI_TRY(add_vertices(&self));
    MGI_TRY(add_nvlinks(&self));

    bool *works;
    MGI_TRY(mgi_pool_new(&machine->pool, works, self.graph->vertices.count + machine->parts.count));
    for (uint32_t index = 0; index < machine->parts.count; index++) {
        const mgi_part_t *part = mgi_machine_part(machine, index);
        const uint32_t vertex = self.states[index].vertex;
        if (vertex == MGI_NONE || part->parent == MGI_NONE)
            continue;
        works[vertex] = part->gpudirect_works;
        MGI_TRY(add_uplink(&self, index));
        if (part->network && !part->vertex.down)
            MGI_TRY(add_network(&self, vertex, part->network));
    }
    const uint32_t cpus = machine->kind_counts[MGI_VERTEX_CPU];
    for (uint32_t pair = 0; pair < cpus * cpus; pair++) {
        if (pair / cpus != pair % cpus)
            MGI_TRY(add_xpi(&self, pair / cpus, pair % cpus));
    }
    return mgi_gpudirect_decide(self.graph,
                                machine->settings->values[MGI_SETTING_GDR_FORCE] ? NULL : works,
                                machine->why_no_gpudirect);
}
