/* The controller's state, for `mgi status`. It contains no secrets or addresses. */
#include "control/records.h"

#include "base/thread.h"
#include "net/loop.h"

static const char *health_of(const mgi_client_t *client)
{
    const uint64_t quiet_ms = client ? 3 * mgi_heartbeat_period_ms(client->heartbeat_ms) : 0;
    return !client                                                ? "lost"
           : mgi_now() > mgi_after_ms(client->heard_at, quiet_ms) ? "silent"
                                                                  : "ok";
}

static int count_of(const report_t *report, mgi_vertex_kind_t kind)
{
    int count = 0;
    for (uint32_t i = 0; report->graph && i < report->graph->vertices.count; i++)
        count += report->graph->vertices.items[i].kind == kind;
    return count;
}

static void add_host(json_t *by_name, const report_t *report, bool has_agent)
{
    if (!json_object_get(by_name, report->host))
        json_object_set_new(by_name, report->host,
                            json_pack("{s:s, s:b, s:i, s:i, s:s}", "name", report->host, "agent",
                                      has_agent, "gpus", count_of(report, MGI_VERTEX_GPU), "nics",
                                      count_of(report, MGI_VERTEX_NIC), "health",
                                      health_of(report->agent)));
}

static json_t *describe_hosts(const mgi_registry_t *registry)
{
    json_t *by_name = json_object(), *hosts = json_array(), *host;
    const char *name;
    for (const report_t *report = registry->hosts; report; report = report->next)
        add_host(by_name, report, true);
    for (const mgi_client_t *client = registry->clients; client; client = client->next) {
        if (client->report)
            add_host(by_name, client->report, false);
    }
    json_object_foreach (by_name, name, host)
        mgi_json_append(&hosts, json_incref(host));
    json_decref(by_name);
    return hosts;
}

static json_t *describe_job(const job_t *job)
{
    json_t *ranks = json_array(), *channels = json_array();
    json_int_t endpoints = 0;
    for (uint32_t rank = 0; rank < job->size; rank++) {
        const member_t *member = &job->members[rank];
        const json_int_t count =
            (json_int_t)json_array_size(json_object_get(member->peer_info, "endpoints"));
        endpoints += count;
        mgi_json_append(&ranks,
                        json_pack("{s:i, s:s?, s:I, s:s}", "rank", (int)rank, "host",
                                  member->report ? member->report->host : NULL, "endpoints", count,
                                  "health", member->report ? health_of(member->client) : "absent"));
    }
    for (const channel_t *channel = job->channels; channel; channel = channel->next) {
        const json_t *from = channel->sources, *to = channel->destinations;
        mgi_json_append(&channels,
                        json_pack("{s:I, s:I, s:I, s:o}", "channel", (json_int_t)channel->number,
                                  "sources", from ? (json_int_t)json_array_size(from) : endpoints,
                                  "destinations", to ? (json_int_t)json_array_size(to) : endpoints,
                                  "planned_gb_per_s",
                                  channel->rate > 0 ? json_real(channel->rate) : json_null()));
    }
    const char *state = !*job->secret.text            ? "forming"
                        : job->connected == job->size ? "running"
                                                      : "incomplete";
    return json_pack("{s:s, s:s, s:o, s:o}", "name", job->name, "state", state, "ranks", ranks,
                     "channels", channels);
}

json_t *mgi_registry_status(const mgi_registry_t *registry)
{
    json_t *jobs = json_array();
    for (const job_t *job = registry->jobs; job; job = job->next)
        mgi_json_append(&jobs, describe_job(job));
    return json_pack("{s:s, s:o, s:o, s:I, s:I}", "version", mgi_version(), "hosts",
                     describe_hosts(registry), "jobs", jobs, "plans_made",
                     (json_int_t)registry->planner.made, "plans_reused",
                     (json_int_t)registry->planner.reused);
}
