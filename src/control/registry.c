/* Tracks agents, and dispatches their frames. */
#include "control/records.h"

#include "base/numbers.h"
#include "base/thread.h"
#include "net/loop.h"
#include "topo/graph_json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HOSTS 16384

static mgi_status_t read_report(report_t *report, const json_t *request)
{
    const char *host = "";
    const json_t *graph = json_object_get(request, "graph");
    MGI_TRY(mgi_json_text(request, "host", MGI_REQUIRED, &host));
    MGI_TRY(mgi_check_name("the host", host));
    snprintf(report->host, sizeof(report->host), "%s", host);
    if (!graph || json_is_null(graph))
        return MGI_OK;
    MGI_TRY(mgi_graph_create(&report->graph));
    MGI_TRY_AT(mgi_graph_from_json(report->graph, graph), "%s", "graph");
    return MGI_OK;
}

/*
 * A host's new agent replaces its previous one. When the list is full, the oldest hosts are
 * dropped.
 */
static void list_host(mgi_registry_t *registry, report_t *report)
{
    uint32_t count = 0;
    for (report_t **link = &registry->hosts; *link;) {
        report_t *at = *link;
        if (strcmp(at->host, report->host) == 0 || ++count >= MAX_HOSTS) {
            *link = at->next;
            mgi_report_release(at);
        } else {
            link = &at->next;
        }
    }
    report->holders++;
    report->next = registry->hosts;
    registry->hosts = report;
}

static mgi_status_t take_report(mgi_registry_t *registry, mgi_client_t *client, mgi_frame_t frame,
                                const json_t *request)
{
    bool stands_alone = false;
    uint32_t period_ms = 0;
    if (client->report)
        return mgi_fail(MGI_ERR_INVALID, "an agent reports its host once for each connection");
    report_t *report = calloc(1, sizeof(*report));
    if (!report)
        return mgi_fail(MGI_ERR_NO_MEMORY, "the controller has no memory for a host");
    report->holders = 1;
    report->agent = client;
    client->report = report;
    MGI_TRY(read_report(report, request));
    MGI_TRY(mgi_key_derive(NULL, frame.body, frame.bytes, &report->digest));
    MGI_TRY(mgi_json_flag(request, "stands_alone", &stands_alone));
    MGI_TRY(
        mgi_json_index(request, "period_ms", MGI_OPTIONAL, MGI_LONGEST_PERIOD_MS + 1, &period_ms));
    client->heartbeat_ms =
        mgi_max(client->heartbeat_ms, (uint64_t)MGI_BEATS_EACH_TIMEOUT * period_ms);
    if (stands_alone)
        list_host(registry, report);
    return MGI_OK;
}

static mgi_status_t handle_request(mgi_registry_t *registry, mgi_client_t *client,
                                   mgi_frame_t frame, const json_t *request)
{
    uint32_t number = 0;
    if (frame.opcode == MGI_OP_REPORT_GRAPH)
        return take_report(registry, client, frame, request);
    if (frame.opcode == MGI_OP_JOIN)
        return client->may_not_join ? mgi_frame_error(registry->refusal)
                                    : mgi_job_join(registry, client, request);
    if (frame.opcode != MGI_OP_CREATE_CHANNEL && frame.opcode != MGI_OP_DELETE_CHANNEL)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "the controller knows no opcode %u", frame.opcode);

    /* A request names no job, so it cannot reach another's channels. */
    if (!client->job || !*client->job->secret.text)
        return mgi_fail(MGI_ERR_DENIED, "only a rank of a job that has formed has channels");
    if (frame.opcode == MGI_OP_CREATE_CHANNEL)
        return mgi_job_create_channel(registry, client, request);
    MGI_TRY(mgi_json_index(request, "channel", MGI_REQUIRED, MGI_NONE, &number));
    mgi_job_drop_channel(client->job, client->rank, number);
    return MGI_OK;
}

mgi_status_t mgi_registry_handle(mgi_registry_t *registry, mgi_client_t *client, mgi_frame_t frame)
{
    client->heard_at = mgi_now();
    if (frame.opcode == MGI_OP_HEARTBEAT) {
        registry->send(client->context, (mgi_frame_t){MGI_OP_HEARTBEAT, NULL, 0});
        return MGI_OK;
    }
    if (frame.opcode == MGI_OP_STATUS)
        return mgi_registry_send_json(registry, client, MGI_OP_STATUS,
                                      mgi_registry_status(registry));
    json_t *request;
    MGI_TRY(mgi_frame_json(frame, &request));
    const mgi_status_t status = handle_request(registry, client, frame, request);
    json_decref(request);
    MGI_TRY(status);
    return mgi_registry_send_json(registry, client, MGI_OP_ACKNOWLEDGE,
                                  json_pack("{s:i}", "opcode", frame.opcode));
}

void mgi_registry_add(mgi_registry_t *registry, mgi_client_t *client)
{
    client->heard_at = mgi_now();
    client->heartbeat_ms = registry->heartbeat_ms;
    client->next = registry->clients;
    registry->clients = client;
}

void mgi_registry_remove(mgi_registry_t *registry, mgi_client_t *client)
{
    mgi_client_t **link = &registry->clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    if (client->job)
        mgi_job_leave(registry, client);
    if (client->report)
        client->report->agent = NULL;
    mgi_report_release(client->report);
}

void mgi_registry_free(mgi_registry_t *registry)
{
    for (report_t *at = registry->hosts, *next; at; at = next) {
        next = at->next;
        mgi_report_release(at);
    }
    mgi_planner_free(&registry->planner);
}
