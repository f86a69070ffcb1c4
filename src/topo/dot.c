#include "topo/dot.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Vertices are drawn in rows, with NVSwitches above the GPUs and networks below the NICs. */
static const struct {
    const char *style;
    int row;
} styles[MGI_VERTEX_KINDS] = {
    [MGI_VERTEX_NVSWITCH] = {"shape=hexagon fillcolor=\"#e3f0cf\"", 0},
    [MGI_VERTEX_GPU] = {"shape=box fillcolor=\"#bfe08f\"", 1},
    [MGI_VERTEX_PCIE_SWITCH] = {"shape=box fillcolor=\"#eeeeee\"", 2},
    [MGI_VERTEX_CPU] = {"shape=box fillcolor=\"#c6dbef\"", 3},
    [MGI_VERTEX_NIC] = {"shape=box fillcolor=\"#e2d4ee\"", 4},
    [MGI_VERTEX_NETWORK] = {"shape=ellipse fillcolor=\"#f3ecf9\"", 5},
};

static const struct {
    double min_share;
    const char *colour, *name;
    int width;
} bands[] = {{0.995, "#c81e1e", "full", 3},
             {0.5, "#e08a00", "half or more", 2},
             {1e-9, "#2b7bba", "under half", 2},
             {0, "#b8b8b8", "idle", 1}};

#define BAND_COUNT (sizeof(bands) / sizeof(bands[0]))

/* Graphviz reads escapes and entities in a label. */
static void write_label(FILE *to, const char *text)
{
    fputs("label=\"", to);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            fputc('\\', to);
        fputc(*text, to);
        if (*text == '&')
            fputs("amp;", to);
    }
    fputc('"', to);
}

static void write_vertices(FILE *to, const mgi_topology_t *graph)
{
    const bool has_hosts = graph->hosts.texts.count > 1;
    for (uint32_t host = 0; has_hosts && host < graph->hosts.texts.count; host++) {
        fprintf(to, "  subgraph cluster_%u { color=\"#999999\" labeljust=l ", host);
        write_label(to, graph->hosts.texts.items[host]);
        fputs(" }\n", to);
    }
    for (uint32_t i = 0; i < graph->vertices.count; i++) {
        const mgi_vertex_t *vertex = &graph->vertices.items[i];
        const bool is_inside = has_hosts && vertex->host;
        fputs("  ", to);
        if (is_inside)
            fprintf(to, "subgraph cluster_%u { ", graph->vertex_hosts.items[i]);
        fprintf(to, "v%u [%s%s ", i, styles[vertex->kind].style,
                vertex->down ? " style=dashed" : "");
        write_label(to, mgi_vertex_short_id(vertex));
        fputs(is_inside ? "] }\n" : "]\n", to);
    }
}

static void write_load(FILE *to, const mgi_edge_t *edge, double load)
{
    const int decimals = edge->gb_per_s < 1 ? 3 : edge->gb_per_s < 20 ? 1 : 0;
    size_t band = 0;
    if (load < 0) {
        fputs("label=\" failed\" style=dotted color=black", to);
        return;
    }
    while (load / edge->gb_per_s < bands[band].min_share)
        band++;
    fprintf(to, "color=\"%s\" fontcolor=\"%s\" penwidth=%d", bands[band].colour, bands[band].colour,
            bands[band].width);
    if (band + 1 < BAND_COUNT)
        fprintf(to, " label=\" %.*f/%.*f\"", decimals, load, decimals, edge->gb_per_s);
}

/* The two directions of a link are drawn as one line, with the higher load. */
static void write_edge(FILE *to, const mgi_topology_t *graph, const double *loads, uint32_t index)
{
    const mgi_edge_t *edge = &graph->edges.items[index];
    uint32_t back = mgi_graph_find_edge(graph, edge->to, edge->from, edge->kind);
    if (back != MGI_NONE && (graph->edges.items[back].gb_per_s != edge->gb_per_s ||
                             (loads && (loads[back] < 0) != (loads[index] < 0))))
        back = MGI_NONE;
    if (back < index)
        return;

    const mgi_vertex_kind_t from = graph->vertices.items[edge->from].kind;
    const mgi_vertex_kind_t to_kind = graph->vertices.items[edge->to].kind;
    const bool points_up = styles[from].row > styles[to_kind].row;
    fprintf(to, "  v%zu -> v%zu [dir=%s ", points_up ? edge->to : edge->from,
            points_up ? edge->from : edge->to,
            back != MGI_NONE ? "none"
            : points_up      ? "back"
                             : "forward");
    if (edge->kind == MGI_EDGE_XPI)
        fputs("constraint=false ", to);
    if (loads)
        write_load(to, edge, back == MGI_NONE ? loads[index] : fmax(loads[index], loads[back]));
    else
        fprintf(to, "label=\" %s%.3g\"%s", edge->assumed ? "~" : "", edge->gb_per_s,
                edge->kind == MGI_EDGE_NVLINK ? " color=\"#4d8c00\" penwidth=2" : "");
    fputs("]\n", to);
}

static void write_caption(FILE *to, const double *loads, const char *title)
{
    fprintf(to, "  label=<%s%s", title ? title : "", title ? "<br/>" : "");
    fputs(loads ? "Load/rate in GB/s, in the fuller direction:" : "GB/s each way; ~ is assumed",
          to);
    for (size_t i = 0; loads && i < BAND_COUNT; i++)
        fprintf(to, "  <font color=\"%s\"> %s</font>", bands[i].colour, bands[i].name);
    fputs(">\n", to);
}

mgi_status_t mgi_dot_format(const mgi_topology_t *graph, const double *loads, const char *title,
                            char **text)
{
    char *buffer = NULL;
    size_t bytes;
    FILE *to = open_memstream(&buffer, &bytes);
    if (!to)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for the DOT text");
    fputs("digraph mgi {\n"
          "  graph [fontname=Helvetica fontsize=12 ranksep=0.5 nodesep=0.3]\n"
          "  node [fontname=Helvetica fontsize=11 style=filled height=0.3 color=\"#666666\"]\n"
          "  edge [fontname=Helvetica fontsize=9 color=\"#666666\"]\n",
          to);
    write_vertices(to, graph);
    for (uint32_t i = 0; i < graph->edges.count; i++)
        write_edge(to, graph, loads, i);
    write_caption(to, loads, title);
    fputs("}\n", to);
    const bool failed = ferror(to);
    if (fclose(to) != 0 || failed || !buffer) {
        free(buffer);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for the DOT text");
    }
    *text = buffer;
    return MGI_OK;
}
