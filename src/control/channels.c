/* A job's channels, and the tables that go with them. */
#include "control/records.h"
#include "transport/transport.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

mgi_status_t mgi_job_create_channel(mgi_registry_t *registry, mgi_client_t *client,
                                    const json_t *request)
{
    job_t *job = client->job;
    const json_t *sources = NULL, *destinations = NULL;
    uint32_t number = 0;
    bool wants_tables = false;
    MGI_TRY(mgi_json_index(request, "channel", MGI_REQUIRED, MGI_NONE, &number));
    MGI_TRY(mgi_json_array(request, "sources", MGI_OPTIONAL, &sources));
    MGI_TRY(mgi_json_array(request, "destinations", MGI_OPTIONAL, &destinations));
    MGI_TRY(mgi_json_flag(request, "wants_tables", &wants_tables));
    channel_t *channel = job->channels;
    while (channel && channel->number != number)
        channel = channel->next;
    if (!channel) {
        if (job->channel_count == MGI_MAX_JOB_CHANNELS)
            return mgi_fail(MGI_ERR_UNSUPPORTED, "a job has at most %d channels; destroy some",
                            MGI_MAX_JOB_CHANNELS);
        if (!(channel = calloc(1, sizeof(*channel) + job->size)))
            return mgi_fail(MGI_ERR_NO_MEMORY, "the controller has no memory for a channel");
        channel->number = number;
        channel->sources = json_incref((json_t *)sources);
        channel->destinations = json_incref((json_t *)destinations);
        channel->next = job->channels;
        job->channels = channel;
        job->channel_count++;
    }
    channel->holders += channel->interests[client->rank] == UNINTERESTED;
    channel->interests[client->rank] = wants_tables ? AWAITS_TABLES : HOLDS_CHANNEL;
    mgi_job_deliver(registry, job);
    return MGI_OK;
}

void mgi_job_drop_channel(job_t *job, uint32_t rank, uint32_t number)
{
    for (channel_t **link = &job->channels; *link;) {
        channel_t *channel = *link;
        if (number == MGI_NONE || number == channel->number) {
            channel->holders -= channel->interests[rank] != UNINTERESTED;
            channel->interests[rank] = UNINTERESTED;
        }
        if (channel->holders) {
            link = &channel->next;
            continue;
        }
        *link = channel->next;
        job->channel_count--;
        json_decref(channel->sources);
        json_decref(channel->destinations);
        free(channel);
    }
}

static uint32_t size_of(const report_t *report)
{
    return report->graph ? report->graph->vertices.count : 0;
}

/*
 * A rank may see only part of its host, so prefer a stand-alone agent's graph, and then the
 * largest.
 */
static mgi_status_t list_hosts(mgi_pool_t *pool, const mgi_registry_t *registry, const job_t *job,
                               mgi_plan_request_t *request)
{
    mgi_names_t names = {0};
    MGI_LIST(const report_t *) best = {0};
    for (const member_t *member = job->members; member < job->members + job->size; member++) {
        uint32_t host = mgi_names_find(&names, member->report->host);
        if (host == MGI_NONE) {
            host = best.count;
            MGI_TRY(mgi_names_add(pool, &names, member->report->host));
            MGI_TRY(mgi_list_push(pool, &best, member->report));
        } else if (best.items && size_of(member->report) > size_of(best.items[host])) {
            best.items[host] = member->report;
        }
        const json_t *endpoint;
        size_t i;
        json_array_foreach (json_object_get(member->peer_info, "endpoints"), i, endpoint)
            MGI_TRY(mgi_list_push(
                pool, &request->endpoints,
                (mgi_endpoint_view_t){
                    host, json_string_value(json_object_get(endpoint, "uuid")),
                    json_is_true(json_object_get(member->peer_info, "follows_file")),
                    json_integer_value(json_object_get(member->peer_info, "transports")) &
                        MGI_TRANSPORT_BIT(FABRIC)}));
    }
    for (const report_t *report = registry->hosts; report && best.items; report = report->next) {
        const uint32_t host = mgi_names_find(&names, report->host);
        if (host != MGI_NONE && report->agent && report->graph)
            best.items[host] = report;
    }
    for (uint32_t host = 0; host < best.count; host++)
        MGI_TRY(mgi_list_push(pool, &request->hosts,
                              (mgi_host_view_t){best.items[host]->host, best.items[host]->graph,
                                                best.items[host]->digest}));
    return MGI_OK;
}

static mgi_status_t find_plan(mgi_registry_t *registry, const job_t *job, channel_t *channel,
                              const mgi_planned_t **planned)
{
    if (channel->is_planned &&
        (*planned = mgi_planner_find(&registry->planner, &channel->plan_key)))
        return MGI_OK;
    mgi_pool_t pool = {0};
    mgi_plan_request_t request = {.sources = channel->sources,
                                  .destinations = channel->destinations};
    mgi_status_t status = list_hosts(&pool, registry, job, &request);
    if (status == MGI_OK)
        status = mgi_planner_plan(&registry->planner, &request, planned);
    mgi_pool_release(&pool);
    MGI_TRY(status);
    channel->is_planned = true;
    channel->plan_key = (*planned)->key;
    channel->rate = isfinite((*planned)->rate) ? (*planned)->rate : 0;
    return MGI_OK;
}

static mgi_status_t deliver(mgi_registry_t *registry, const job_t *job, channel_t *channel,
                            uint32_t rank, uint32_t first, uint32_t count)
{
    const mgi_planned_t *planned;
    MGI_TRY(find_plan(registry, job, channel, &planned));
    json_t *tables = mgi_planned_tables(planned, first, count);
    mgi_json_set(&tables, "channel", json_integer(channel->number));
    return mgi_registry_send_json(registry, job->members[rank].client, MGI_OP_DELIVER_TABLES,
                                  tables);
}

void mgi_job_deliver(mgi_registry_t *registry, job_t *job)
{
    for (channel_t *channel = job->channels; channel && job->joined == job->size;
         channel = channel->next) {
        if (!memchr(channel->interests, AWAITS_TABLES, job->size))
            continue;
        for (uint32_t rank = 0, first = 0, count; rank < job->size; rank++, first += count) {
            count = (uint32_t)json_array_size(
                json_object_get(job->members[rank].peer_info, "endpoints"));
            if (channel->interests[rank] != AWAITS_TABLES)
                continue;
            channel->interests[rank] = HOLDS_CHANNEL;
            /* Without tables the rank still connects, by the system's own routes. */
            if (deliver(registry, job, channel, rank, first, count) != MGI_OK)
                mgi_registry_send_json(registry, job->members[rank].client, MGI_OP_DELIVER_TABLES,
                                       json_pack("{s:I}", "channel", (json_int_t)channel->number));
        }
    }
}
