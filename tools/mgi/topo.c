#include "graphs.h"

#include "plan/hosts.h"
#include "work/print.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool open_topology(const arguments_t *arguments, mgi_topology_t **topology)
{
    const char *path = arguments->operand;
    const mgi_topology_options_t options = {.struct_size = sizeof(options),
                                            .hosts = arguments->hosts,
                                            .planes = arguments->planes,
                                            .rates = arguments->rates.values,
                                            .rate_count = arguments->rates.count,
                                            .domain_hosts = arguments->domain_hosts};
    if (!path)
        return succeeded(mgi_topology_discover(&options, topology));
    return succeeded(
        mgi_topology_load(strcmp(path, "-") ? path : "/dev/stdin", &options, topology));
}

bool has_one_output(const arguments_t *arguments)
{
    return !has_option(arguments, OPTION_JSON) || !has_option(arguments, OPTION_DOT) ||
           print_failure("--json and --dot both print to standard output; choose one");
}

static void print_counts(const mgi_topology_t *graph)
{
    uint32_t counts[MGI_VERTEX_KINDS] = {0}, rdma = 0;
    bool has_nvlink = false, has_guess = false;
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        counts[graph->vertices.items[i].kind]++;
        rdma += graph->vertices.items[i].rdma != 0;
        has_guess |= graph->vertices.items[i].assumed != 0;
    }
    for (uint32_t i = 0; i < graph->edges.count; i++) {
        has_nvlink |= graph->edges.items[i].kind == MGI_EDGE_NVLINK;
        has_guess |= graph->edges.items[i].assumed != 0;
    }
    const uint32_t hosts = graph->hosts.texts.count, gpus = counts[MGI_VERTEX_GPU];
    const uint32_t cpus = counts[MGI_VERTEX_CPU], nics = counts[MGI_VERTEX_NIC];
    printf("%u host%s, %u GPU%s%s, %u NUMA node%s, %u NIC%s (%u with RDMA)\n", hosts, plural(hosts),
           gpus, plural(gpus),
           counts[MGI_VERTEX_NVSWITCH] ? " on NVSwitch"
           : has_nvlink                ? " with direct NVLinks"
                                       : "",
           cpus, plural(cpus), nics, plural(nics), rdma);
    printf("Rates are GB/s, one way.%s\n",
           has_guess ? " One with ~ is assumed: --rate replaces it." : "");
}

static void print_nic(const mgi_topology_t *graph, const mgi_vertex_t *nic)
{
    if (nic->netdev && strcmp(nic->netdev, mgi_vertex_short_id(nic)) != 0)
        printf("  %s", nic->netdev);
    printf("%s%s", nic->rdma ? "  RDMA" : "", nic->down ? "  down" : "");
    if (nic->gb_per_s > 0)
        printf("  port %s%.4g", nic->assumed ? "~" : "", nic->gb_per_s);
    printf("\n    %-10s", "gpudirect");
    for (size_t i = 0; i < nic->gpudirect_count; i++)
        printf("%s%s", i ? ", " : "",
               mgi_vertex_short_id(&graph->vertices.items[nic->gpudirect[i]]));
    if (nic->gpudirect_count == 0)
        printf("no: %s", nic->why_not_gpudirect ? nic->why_not_gpudirect : "the file lists no GPU");
}

static void print_vertex(const mgi_topology_t *graph, const mgi_vertex_t *vertex)
{
    const char *const facts[] = {vertex->model, vertex->bus_id, vertex->uuid};
    printf("  %s", mgi_vertex_short_id(vertex));
    for (size_t i = 0; i < sizeof(facts) / sizeof(facts[0]); i++)
        printf("%s%s", facts[i] ? "  " : "", facts[i] ? facts[i] : "");
    if (vertex->numa_node >= 0)
        printf("  NUMA node %d", vertex->numa_node);
    if (vertex->slice_count)
        printf("  %zu MIG slice%s", vertex->slice_count, plural(vertex->slice_count));
    if (vertex->kind == MGI_VERTEX_NIC)
        print_nic(graph, vertex);
    putchar('\n');
}

static void print_edges(const mgi_hosts_t *whole, uint32_t vertex)
{
    const mgi_topology_t *graph = whole->traffic->graph;
    const mgi_fabric_t *fabric = &mgi_shape_of(whole, 0)->fabric;
    for (mgi_edge_kind_t kind = 0; kind < MGI_EDGE_KINDS; kind++) {
        bool any = false;
        for (uint32_t i = fabric->first_out[vertex]; i < fabric->first_out[vertex + 1]; i++) {
            const mgi_edge_t *edge = &graph->edges.items[fabric->out[i]];
            const mgi_vertex_t *to = &graph->vertices.items[edge->to];
            if (edge->kind != kind)
                continue;
            printf(any ? ", " : "    %-10s", mgi_edge_kind_names[kind]);
            printf("%s %s%.4g",
                   to->host == graph->vertices.items[vertex].host ? mgi_vertex_short_id(to)
                                                                  : to->id,
                   edge->assumed ? "~" : "", edge->gb_per_s);
            if (edge->links > 1)
                printf(" (%" PRIu64 " links)", edge->links);
            any = true;
        }
        if (any)
            putchar('\n');
    }
}

/* Hosts of one shape are shown once. */
static mgi_status_t print_hosts(mgi_pool_t *pool, const mgi_topology_t *graph)
{
    mgi_traffic_t idle = {.graph = graph, .source = MGI_NONE, .destination = MGI_NONE};
    mgi_hosts_t whole, cut = {0};
    MGI_TRY(mgi_pool_new(pool, idle.has_failed, graph->edges.count));
    MGI_TRY(mgi_hosts_init(pool, &whole, &idle, false));
    if (mgi_hosts_can_cut(graph))
        MGI_TRY(mgi_hosts_init(pool, &cut, &idle, true));

    for (uint32_t vertex = 0, last_host = MGI_NONE; vertex < graph->vertices.count; vertex++) {
        const uint32_t host = graph->vertex_hosts.items[vertex];
        const mgi_host_shape_t *shape =
            cut.is_cut && host != MGI_NONE ? mgi_shape_of(&cut, host) : NULL;
        if (host == MGI_NONE || (shape && shape->hosts[0] != host))
            continue;
        if (host != last_host) {
            printf("\nHost %s", graph->hosts.texts.items[host]);
            printf(shape && shape->host_count > 1 ? ", and %u more like it\n" : "\n",
                   shape ? shape->host_count - 1 : 0);
        }
        last_host = host;
        print_vertex(graph, &graph->vertices.items[vertex]);
        print_edges(&whole, vertex);
    }
    return MGI_OK;
}

static bool print_text(const mgi_topology_t *topology)
{
    mgi_pool_t pool = {0};
    print_counts(topology);
    const bool ok = succeeded(print_hosts(&pool, topology));
    mgi_pool_release(&pool);
    for (size_t i = 0; mgi_topology_note(topology, i); i++)
        printf("%sNote: %s.\n", i ? "" : "\n", mgi_topology_note(topology, i));
    return ok;
}

static bool print_graph_json(const mgi_topology_t *topology)
{
    char *text;
    if (!succeeded(mgi_topology_format(topology, MGI_FORMAT_JSON, &text)))
        return false;
    fputs(text, stdout);
    free(text);
    return true;
}

static int run(const arguments_t *arguments)
{
    mgi_topology_t *topology;
    if (!has_one_output(arguments))
        return EXIT_USAGE;
    if (!open_topology(arguments, &topology))
        return EXIT_FAILED;
    bool ok = show_picture(arguments, topology, NULL);
    if (ok && !has_option(arguments, OPTION_DOT))
        ok = has_option(arguments, OPTION_JSON) ? print_graph_json(topology) : print_text(topology);
    mgi_topology_destroy(topology);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

const command_t command_topo = {
    .name = "topo",
    .operand = "[FILE]",
    .summary = "Show the GPUs, NICs and links of this host, or of a file.",
    .details =
        "FILE is MGI's JSON, hwloc XML, NCCL XML or `nvidia-smi topo -m`; - is standard input.\n"
        "EDGES is nvlink, pcie, xpi or network; a vertex (h0/mlx5_0); or two (h0/gpu0,h0/gpu1).\n",
    .example = "nvidia-smi topo -m | mgi topo - --hosts 2 --rate network=50 --svg cluster.svg",
    .options = TOPOLOGY_OPTIONS | PICTURE_OPTIONS,
    .run = run,
};
