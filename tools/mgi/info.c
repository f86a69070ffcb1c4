/* The report is built as JSON, and the text is printed from that. */
#include "command.h"

#include "base/cores.h"
#include "base/settings.h"
#include "base/thread.h"
#include "channel/cpu/simd.h"
#include "topo/graph.h"
#include "transport/transport.h"
#include "work/print.h"

#include <stdio.h>
#include <string.h>

/* Adds `usable` and `why_not` to an object. */
static json_t *add_usability(json_t *object, const char *why_not)
{
    json_object_set_new(object, "usable", json_boolean(!why_not));
    json_object_set_new(object, "why_not", json_text(why_not));
    return object;
}

static json_t *describe_gpus(const mgi_gpu_ops_t *ops, const mgi_topology_t *topology)
{
    json_t *list = json_array();
    for (int gpu = 0; ops && gpu < ops->count; gpu++) {
        const mgi_gpu_info_t *info = &ops->infos[gpu];
        json_t *object =
            json_pack("{s:i, s:o, s:i, s:I, s:o}", "ordinal", gpu, "name", json_text(info->name),
                      "sms", (int)info->sm_count, "memory_bytes", (json_int_t)info->memory_bytes,
                      "compute_capability", json_sprintf("%d.%d", info->major, info->minor));
        size_t vertex;
        const bool is_placed = mgi_topology_find(topology, info->uuid, &vertex) == MGI_OK;
        json_object_set_new(object, "uuid", json_text(info->uuid));
        json_object_set_new(object, "vertex",
                            json_text(is_placed ? mgi_graph_id(topology, vertex) : NULL));
        json_array_append_new(list, add_usability(object, info->unusable));
    }
    return list;
}

static json_t *describe_nics(const mgi_topology_t *topology)
{
    json_t *list = json_array();
    mgi_vertex_t nic = MGI_VERTEX_INIT;
    for (size_t i = 0; mgi_topology_vertex(topology, i, &nic) == MGI_OK; i++) {
        if (nic.kind != MGI_VERTEX_NIC)
            continue;
        json_t *object = json_pack("{s:s, s:b, s:f}", "name", mgi_vertex_short_id(&nic), "rdma",
                                   nic.rdma, "gb_per_s", nic.gb_per_s);
        json_array_append_new(
            list, add_usability(object, nic.down ? "it is down, or has no address" : NULL));
    }
    return list;
}

static bool has_rdma(const mgi_topology_t *topology)
{
    mgi_vertex_t nic = MGI_VERTEX_INIT;
    for (size_t i = 0; mgi_topology_vertex(topology, i, &nic) == MGI_OK; i++) {
        if (nic.rdma && !nic.down)
            return true;
    }
    return false;
}

static json_t *describe_transport(mgi_transport_t transport, const mgi_gpu_ops_t *ops,
                                  uint64_t allowed, bool pins)
{
    const int device = ops ? 0 : MGI_CPU;
    const bool usable =
        mgi_transport_connect(transport, ops, allowed, device, device) == MGI_OK &&
        (transport != MGI_TRANSPORT_UCX || !pins || mgi_rdma_check_pinning() == MGI_OK);
    json_t *object = add_usability(json_pack("{s:s}", "name", mgi_transport_name(transport)),
                                   usable ? NULL : mgi_last_error());

    json_t *gaps = json_array();
    for (int a = 0; usable && mgi_transport_is_in_gpu(transport) && ops && a < ops->count; a++) {
        for (int b = a + 1; b < ops->count; b++) {
            if (mgi_transport_connect(transport, ops, allowed, a, b) != MGI_OK)
                json_array_append_new(gaps, json_pack("{s:[i, i], s:o}", "gpus", a, b, "why_not",
                                                      json_text(mgi_last_error())));
        }
    }
    json_object_set_new(object, "gaps", gaps);
    return object;
}

static json_t *describe(const mgi_settings_t *settings, const mgi_topology_t *topology)
{
    const mgi_gpu_ops_t *ops;
    const bool has_gpu = mgi_gpu_open(&ops) == MGI_OK;
    json_t *cuda = json_pack(
        "{s:o}", "driver",
        has_gpu ? json_sprintf("%d.%d", ops->driver_version / 1000, ops->driver_version % 1000 / 10)
                : json_null());
    add_usability(cuda, has_gpu ? NULL : mgi_last_error());

    json_t *transports = json_array();
    for (mgi_transport_t transport = 0; transport < MGI_TRANSPORT_COUNT; transport++)
        json_array_append_new(
            transports, describe_transport(transport, ops, settings->values[MGI_SETTING_TRANSPORTS],
                                           has_rdma(topology)));
    return json_pack("{s:s, s:{s:i, s:s}, s:o, s:o, s:o, s:o}", "version", mgi_version(), "cpu",
                     "cores", mgi_core_count(), "simd",
                     mgi_simd_choose(settings->values[MGI_SETTING_SIMD])->name, "cuda", cuda,
                     "gpus", describe_gpus(ops, topology), "nics", describe_nics(topology),
                     "transports", transports);
}

static void print_verdict(const json_t *object)
{
    const char *why_not = text_at(object, "why_not");
    printf("%s%s\n", *why_not ? "unusable: " : "usable", why_not);
}

static void print_named(const char *heading, const json_t *list)
{
    size_t i, j;
    const json_t *item, *gap;
    printf("%s\n", heading);
    json_array_foreach (list, i, item) {
        printf("  %-8s ", text_at(item, "name"));
        print_verdict(item);
        json_array_foreach (json_object_get(item, "gaps"), j, gap)
            printf("           except that %s\n", text_at(gap, "why_not"));
    }
}

static void print_text(const json_t *report)
{
    const json_t *cpu = json_object_get(report, "cpu");
    const json_t *cuda = json_object_get(report, "cuda");
    printf("MGI %s\nDevices\n  cpu      %lld cores, vector instructions: %s\n  cuda     ",
           text_at(report, "version"), number_at(cpu, "cores"), text_at(cpu, "simd"));
    if (*text_at(cuda, "driver"))
        printf("driver for CUDA %s, ", text_at(cuda, "driver"));
    print_verdict(cuda);

    size_t i;
    const json_t *gpu;
    json_array_foreach (json_object_get(report, "gpus"), i, gpu) {
        printf("  gpu %-4zu %s, %lld SMs, %.1f GiB, compute capability %s, ", i,
               text_at(gpu, "name"), number_at(gpu, "sms"),
               (double)number_at(gpu, "memory_bytes") / (1 << 30),
               text_at(gpu, "compute_capability"));
        if (*text_at(gpu, "vertex"))
            printf("at %s, ", text_at(gpu, "vertex"));
        print_verdict(gpu);
    }
    print_named("Transports", json_object_get(report, "transports"));
    print_named("NICs", json_object_get(report, "nics"));
}

static int run(const arguments_t *arguments)
{
    mgi_settings_t settings;
    if (!succeeded(mgi_settings_read(&settings)))
        return EXIT_FAILED;
    /* Devices and transports are worth listing even if discovery fails. */
    mgi_topology_t *topology = NULL;
    if (mgi_topology_discover(NULL, &topology) != MGI_OK)
        print_note("the NICs are unknown: %s", mgi_last_error());
    json_t *report = describe(&settings, topology);
    mgi_topology_destroy(topology);
    if (!report || has_option(arguments, OPTION_JSON))
        return print_json(report) ? EXIT_DONE : EXIT_FAILED;
    print_text(report);
    json_decref(report);
    return EXIT_DONE;
}

const command_t command_info = {
    .name = "info",
    .summary = "List devices, transports and NICs, with why any is unusable.",
    .details = "",
    .example = "mgi info --json",
    .run = run,
};
