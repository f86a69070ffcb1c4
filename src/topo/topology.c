/* The public calls that make and write a topology. */
#include "base/file.h"
#include "base/sized.h"
#include "topo/cluster.h"
#include "topo/discover.h"
#include "topo/dot.h"
#include "topo/graph_json.h"
#include "topo/readers.h"
#include "topo/select.h"

#include <string.h>

/* With neither a path nor a text, the source is this host. */
typedef struct source {
    const char *path;
    const char *text;
    size_t bytes;
} source_t;

static mgi_status_t read_memory(mgi_machine_t *machine, const char *given, size_t bytes)
{
    const uint32_t most =
        mgi_topology_limit(given, bytes < MGI_FILE_HEAD_BYTES ? bytes : MGI_FILE_HEAD_BYTES);
    if (bytes > most)
        return mgi_fail(MGI_ERR_INVALID, "the text is larger than the limit of %u MiB", most >> 20);
    char *text;
    MGI_TRY(mgi_pool_new(&machine->pool, text, bytes + 1));
    memcpy(text, given, bytes);
    MGI_TRY(mgi_text_decode(&machine->pool, &text, &bytes));
    return mgi_read_any(machine, text, bytes);
}

static mgi_status_t read_source(mgi_machine_t *machine, source_t source)
{
    if (source.text)
        return read_memory(machine, source.text, source.bytes);
    if (!source.path)
        return mgi_discover(machine);
    char *text;
    MGI_TRY(mgi_file_read_limited(&machine->pool, source.path, mgi_topology_limit, &text,
                                  &source.bytes));
    MGI_TRY_AT(mgi_read_any(machine, text, source.bytes), "%s", source.path);
    return MGI_OK;
}

/* Even on failure, the caller must destroy `*graph`. */
static mgi_status_t apply_options(mgi_topology_t **graph, const mgi_topology_options_t *options)
{
    if (options->hosts || options->planes || options->domain_hosts) {
        mgi_topology_t *host = *graph;
        MGI_TRY(mgi_graph_create(graph));
        const mgi_status_t status =
            mgi_cluster_repeat(*graph, host, options->hosts ? options->hosts : 1, options->planes,
                               options->domain_hosts);
        mgi_topology_destroy(host);
        MGI_TRY(status);
    }
    for (size_t i = 0; i < options->rate_count; i++) {
        if (!options->rates || !options->rates[i])
            return mgi_fail(MGI_ERR_INVALID, "rate_count is %zu, and rate %zu is NULL",
                            options->rate_count, i);
        MGI_TRY(mgi_override_rate(*graph, options->rates[i]));
    }
    return MGI_OK;
}

/* Advice on assumed rates is omitted if the options have replaced them all. */
static mgi_status_t add_advice(const mgi_machine_t *machine)
{
    bool is_assumed[MGI_EDGE_KINDS] = {false};
    for (uint32_t i = 0; i < machine->graph->edges.count; i++)
        is_assumed[machine->graph->edges.items[i].kind] |=
            machine->graph->edges.items[i].assumed != 0;
    for (size_t kind = 0; kind < MGI_EDGE_KINDS; kind++) {
        if (is_assumed[kind] && machine->advice[kind])
            MGI_TRY(mgi_graph_note(machine->graph, "%s", machine->advice[kind]));
    }
    return MGI_OK;
}

static mgi_status_t find_card(const mgi_topology_options_t *options, const mgi_card_t **card)
{
    const char *setting = mgi_setting_text(&mgi_setting_table[MGI_SETTING_GPU_MODEL]);
    if (options->gpu_model && *options->gpu_model)
        MGI_TRY_AT(mgi_card_find(options->gpu_model, card), "%s", "gpu_model");
    else if (setting)
        MGI_TRY_AT(mgi_card_find(setting, card), "%s", "--gpu or MGI_GPU_MODEL");
    return MGI_OK;
}

static mgi_status_t make(source_t source, const mgi_topology_options_t *given, mgi_topology_t **out)
{
    mgi_topology_options_t options;
    mgi_settings_t settings;
    mgi_machine_t machine = {.settings = &settings, .host = "h0"};
    if (!out)
        return mgi_fail(MGI_ERR_INVALID, "the place for the topology is NULL");
    MGI_TRY(mgi_sized_read(&options, sizeof(options), given, "mgi_topology_options_t"));
    MGI_TRY(mgi_settings_read(&settings));
    MGI_TRY(find_card(&options, &machine.card));
    MGI_TRY(mgi_graph_create(&machine.graph));

    mgi_status_t status = read_source(&machine, source);
    if (status == MGI_OK)
        status = apply_options(&machine.graph, &options);
    if (status == MGI_OK)
        status = add_advice(&machine);
    mgi_pool_release(&machine.pool);
    if (status == MGI_OK)
        *out = machine.graph;
    else
        mgi_topology_destroy(machine.graph);
    return status;
}

mgi_status_t mgi_topology_discover(const mgi_topology_options_t *options, mgi_topology_t **out)
{
    const char *path = mgi_setting_text(&mgi_setting_table[MGI_SETTING_TOPO_FILE]);
    if (!path)
        return make((source_t){0}, options, out);
    MGI_TRY_AT(mgi_topology_load(path, options, out), "%s", "MGI_TOPO_FILE");
    return MGI_OK;
}

mgi_status_t mgi_topology_load(const char *path, const mgi_topology_options_t *options,
                               mgi_topology_t **out)
{
    if (!path)
        return mgi_fail(MGI_ERR_INVALID, "the topology's path is NULL");
    return make((source_t){.path = path}, options, out);
}

mgi_status_t mgi_topology_parse(const char *text, size_t bytes,
                                const mgi_topology_options_t *options, mgi_topology_t **out)
{
    if (!text)
        return mgi_fail(MGI_ERR_INVALID, "the topology's text is NULL");
    return make((source_t){.text = text, .bytes = bytes}, options, out);
}

mgi_status_t mgi_topology_format(const mgi_topology_t *topology, mgi_format_t format, char **text)
{
    if (!topology || !text)
        return mgi_fail(MGI_ERR_INVALID, "the topology or the place for its text is NULL");
    if (format == MGI_FORMAT_JSON)
        return mgi_json_format(mgi_graph_to_json(topology), text);
    if (format == MGI_FORMAT_DOT)
        return mgi_dot_format(topology, NULL, NULL, text);
    return mgi_fail(MGI_ERR_INVALID, "the format is %d; it must be an mgi_format_t", (int)format);
}
