#include "group/membership.h"

#include "base/log.h"
#include "base/thread.h"
#include "control/agent.h"
#include "group/domain.h"
#include "group/peer_info.h"
#include "group/timeouts.h"
#include "net/interfaces.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POLL_MS 20
#define GRACE_MS 200
#define OWN_DESCRIPTORS 5 /* The agent's, and those that drive control connections. */

struct mgi_membership {
    mgi_comm_t *comm;
    mgi_root_t root;
    mgi_credentials_t credentials;
    mgi_agent_t *agent;

    /* Written by the agent's thread, under the lock. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_joined;
    mgi_status_t refusal;
    mgi_text_t last_error; /* Why there is no connection; empty while there is one. */
    json_t *rank_list, *tables;
    json_t *all_to_all_tables; /* The all-to-all tables, which most channels can reuse. */
};

static void keep(json_t **kept, const json_t *message)
{
    json_decref(*kept);
    *kept = json_deep_copy(message);
}

static void on_agent(void *context, mgi_agent_event_t event, mgi_status_t status, json_t *message)
{
    mgi_membership_t *self = context;
    pthread_mutex_lock(&self->lock);
    if (event == MGI_AGENT_RANK_LIST)
        keep(&self->rank_list, message);
    else if (event == MGI_AGENT_TABLES &&
             (!self->tables || json_integer_value(json_object_get(message, "channel")) >=
                                   json_integer_value(json_object_get(self->tables, "channel"))))
        keep(&self->tables, message);
    if ((event == MGI_AGENT_RANK_LIST && !self->rank_list) ||
        (event == MGI_AGENT_TABLES && !self->tables)) {
        event = MGI_AGENT_REFUSED;
        status = mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for the controller's answer");
    }
    if (event == MGI_AGENT_DISCONNECTED && self->has_joined && self->root.is_embedded &&
        !self->root.hosted) {
        event = MGI_AGENT_REFUSED;
        status = mgi_fail(MGI_ERR_PEER, "rank 0, or whichever made the id, was lost or gave up: %s",
                          mgi_last_error());
    }
    if (self->refusal == MGI_OK && event != MGI_AGENT_CONNECTED) {
        mgi_text_clear(&self->last_error);
        if (event >= MGI_AGENT_DISCONNECTED)
            mgi_text_add(&self->last_error, "%s", mgi_last_error());
        self->refusal = event == MGI_AGENT_REFUSED && !self->rank_list ? status : MGI_OK;
    }
    self->has_joined |= event == MGI_AGENT_JOINED;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

/* ---- Channels ------------------------------------------------------------------------------ */

/* A list that is left out stands for every endpoint. */
static void add_ends(json_t **request, const mgi_role_t *roles, int size, bool sources)
{
    json_t *list = json_array();
    for (int endpoint = 0; endpoint < size; endpoint++) {
        if (sources ? roles[endpoint].is_source : roles[endpoint].is_destination)
            mgi_json_append(&list, json_integer(endpoint));
    }
    if (json_array_size(list) < (size_t)size)
        mgi_json_set(request, sources ? "sources" : "destinations", list);
    else
        json_decref(list);
}

/*
 * Needs the lock. The controller has one address, whose link may be down. Its plan is only an
 * optimisation, so a time-out is not an error.
 */
static mgi_status_t await_tables(mgi_membership_t *self, uint32_t channel, bool is_all_to_all,
                                 mgi_routes_t *routes)
{
    const mgi_comm_t *comm = self->comm;
    const uint64_t deadline =
        mgi_after_ms(mgi_now(), comm->settings.values[MGI_SETTING_HEARTBEAT_MS]);
    while (json_integer_value(json_object_get(self->tables, "channel")) != channel) {
        MGI_TRY(mgi_peers_check(comm->peers, MGI_EVERY));
        MGI_TRY(mgi_cancel_check_under(&self->lock));
        if (mgi_now() >= deadline) {
            mgi_warn(
                "a channel has only direct paths, since the controller at %s gave no plan (%s)",
                mgi_address_format(&self->root.controller.address).text,
                self->last_error.length ? self->last_error.data : "it has not answered");
            return MGI_OK;
        }
        mgi_cond_wait_until(&self->changed, &self->lock, mgi_after_ms(mgi_now(), POLL_MS));
    }
    if (is_all_to_all)
        self->all_to_all_tables = json_incref(self->tables);
    return mgi_routes_read(routes, self->tables, comm->size);
}

static mgi_status_t add_channel(void *context, uint32_t channel, const mgi_role_t *roles,
                                mgi_routes_t *routes)
{
    mgi_membership_t *self = context;
    const int size = self->comm->size;
    json_t *request = json_pack("{s:I}", "channel", (json_int_t)channel);
    add_ends(&request, roles, size, true);
    add_ends(&request, roles, size, false);
    const bool is_all_to_all = json_object_size(request) == 1,
               is_known = is_all_to_all && self->all_to_all_tables;
    mgi_json_set(&request, "wants_tables", json_boolean(routes && !is_known));
    MGI_TRY(mgi_agent_create_channel(self->agent, channel, request));
    if (!routes)
        return MGI_OK;
    pthread_mutex_lock(&self->lock);
    const mgi_status_t status = is_known ? mgi_routes_read(routes, self->all_to_all_tables, size)
                                         : await_tables(self, channel, is_all_to_all, routes);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static void forget(void *context, uint32_t channel)
{
    mgi_agent_delete_channel(((mgi_membership_t *)context)->agent, channel);
}

/* ---- Joining ------------------------------------------------------------------------------- */

/*
 * A rank with too few descriptors reports the failure in its peer info, so that no rank waits for
 * it.
 */
static mgi_status_t note_shortage(const mgi_membership_t *self, uint64_t ranks, json_t **peer_info)
{
    if (mgi_descriptors_require(OWN_DESCRIPTORS + (self->root.hosted ? 2 : 1) * ranks) != MGI_OK)
        mgi_json_set(peer_info, "failure", json_string(mgi_last_error()));
    return *peer_info ? MGI_OK : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
}

/* A host whose hardware cannot be discovered still joins, and gets no plan. */
static mgi_status_t start_agent(mgi_membership_t *self, const mgi_placement_t *placement,
                                json_t **peer_info)
{
    mgi_topology_t *graph = NULL;
    const uint64_t shortages = mgi_shortage_count();
    mgi_status_t status = mgi_topology_discover(NULL, &graph);
    if (status == MGI_ERR_INVALID)
        return status;
    MGI_TRY(status == MGI_OK ? MGI_OK : mgi_shortage_check(shortages));
    if (status != MGI_OK)
        mgi_warn("%s; this rank has no plan, and only one NIC", mgi_last_error());
    mgi_timeouts_publish(peer_info, &self->comm->settings);
    status = mgi_peer_info_complete(peer_info, self->comm, &self->root, placement, graph);
    if (status == MGI_OK)
        status = note_shortage(self, placement->size, peer_info);
    if (status == MGI_OK) {
        json_error_t error;
        char launch[17];
        snprintf(launch, sizeof(launch), "%" PRIx64, placement->launch);
        const mgi_agent_options_t options = {
            self->root.controller.address,
            self->credentials,
            self->comm->settings.values[MGI_SETTING_HEARTBEAT_MS],
            json_string_value(json_object_get(*peer_info, "host")),
            graph,
            json_pack_ex(&error, 0, "{s:s, s:s, s:I, s:I, s:o}", "job", self->root.job, "launch",
                         launch, "rank", (json_int_t)placement->rank, "size",
                         (json_int_t)placement->size, "peer_info", json_deep_copy(*peer_info)),
            on_agent,
            self};
        status = options.join ? mgi_agent_start(&options, &self->agent)
                 : json_error_code(&error) == json_error_invalid_utf8
                     ? mgi_fail(MGI_ERR_INVALID, "the job's name is not UTF-8; set MGI_JOB")
                     : mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
    }
    mgi_topology_destroy(graph);
    return status;
}

/* Lists the first few ranks that have not joined. */
static void list_absent(const mgi_membership_t *self, mgi_text_t *text)
{
    json_t *status = NULL;
    const json_t *job, *rank;
    size_t i, j;
    mgi_text_clear(text);
    mgi_ask_status(&self->root.controller.address, &self->credentials, 1000, &status);
    json_array_foreach (json_object_get(status, "jobs"), i, job) {
        const char *name = json_string_value(json_object_get(job, "name"));
        const char *state = json_string_value(json_object_get(job, "state"));
        if (!name || !state || strcmp(name, self->root.job) != 0 || strcmp(state, "forming") != 0)
            continue;
        json_array_foreach (json_object_get(job, "ranks"), j, rank) {
            if (json_is_null(json_object_get(rank, "host")) && text->length < 200)
                mgi_text_add(text, "%srank %zu", text->length ? ", " : "", j);
        }
    }
    json_decref(status);
}

/* Sets `last_error` to the reason why the controller is not connected, if it is not. */
static mgi_status_t await_join_result(mgi_membership_t *self, uint64_t deadline,
                                      mgi_text_t *last_error)
{
    pthread_mutex_lock(&self->lock);
    while (!self->rank_list && self->refusal == MGI_OK && mgi_now() < deadline) {
        mgi_cancel_wait(&self->changed, &self->lock, deadline);
        if (mgi_cancel_check_under(&self->lock) != MGI_OK && self->refusal == MGI_OK) {
            self->refusal = MGI_ERR_CANCELLED;
            mgi_error_save(&self->last_error);
        }
    }
    const mgi_status_t status = self->refusal != MGI_OK ? self->refusal
                                : self->rank_list       ? MGI_OK
                                                        : MGI_AGAIN;
    *last_error = self->last_error;
    pthread_mutex_unlock(&self->lock);
    return status < 0 ? mgi_fail(status, "cannot join job %s: %s", self->root.job, last_error->data)
                      : status;
}

static mgi_status_t await_rank_list(mgi_membership_t *self, uint64_t timeout_ms, uint64_t deadline)
{
    mgi_text_t last_error, absent;
    mgi_status_t status = await_join_result(self, deadline, &last_error);
    if (status != MGI_AGAIN)
        return status;
    if (last_error.length)
        return mgi_fail(
            MGI_ERR_TIMEOUT,
            "job %s found no controller in %" PRIu64 " ms (%s); %s, or raise MGI_JOIN_MS",
            self->root.job, timeout_ms, last_error.data,
            self->root.is_embedded
                ? "check that rank 0 runs, and that ranks on other hosts have its MGI_ROOT"
                : "start `mgi controller` there");
    list_absent(self, &absent);
    /* If none is absent, the job has just formed, or another rank has given up first. */
    if (!absent.length && (status = await_join_result(self, mgi_after_ms(mgi_now(), GRACE_MS),
                                                      &last_error)) != MGI_AGAIN)
        return status;
    return mgi_fail(MGI_ERR_TIMEOUT,
                    "job %s waited %" PRIu64 " ms for %s; start every rank, or raise MGI_JOIN_MS",
                    self->root.job, timeout_ms, absent.length ? absent.data : "its other ranks");
}

/* Ranks' link-local addresses are on the link by which they reach the controller. */
static void add_zones(const mgi_peer_table_t *peer_table, const mgi_address_t *controller)
{
    for (int rank = 0; rank < peer_table->rank_count; rank++) {
        for (uint32_t i = 0; i < peer_table->ranks[rank].nics.count; i++) {
            mgi_address_t *address = &peer_table->ranks[rank].nics.items[i].address;
            if (mgi_address_is_link_local(address) && mgi_address_is_link_local(controller))
                address->v6.sin6_scope_id = controller->v6.sin6_scope_id;
            mgi_address_choose_zone(address); /* If this fails, so do connects to the address. */
        }
    }
}

static mgi_status_t read_rank_list(mgi_membership_t *self, int rank, mgi_key_t *job_key)
{
    const char *secret = "";
    mgi_peer_table_t *peer_table = &self->comm->peer_table;
    MGI_TRY(mgi_json_text(self->rank_list, "secret", MGI_REQUIRED, &secret));
    MGI_TRY(mgi_peer_table_read(peer_table, json_object_get(self->rank_list, "peer_infos"), rank));
    add_zones(peer_table, &self->root.controller.address);
    mgi_timeouts_agree(json_object_get(self->rank_list, "peer_infos"), &self->comm->settings);
    MGI_TRY(mgi_pool_new(&peer_table->pool, self->comm->refusals,
                         (size_t)peer_table->rank_count * (size_t)peer_table->rank_count));
    return mgi_key_derive(&self->credentials.key, secret, strlen(secret), job_key);
}

static mgi_status_t join(mgi_membership_t *self, const mgi_placement_t *placement,
                         const mgi_group_options_t *options, json_t **peer_info)
{
    mgi_comm_t *comm = self->comm;
    const uint64_t *settings = comm->settings.values;
    const uint64_t timeout_ms =
        options->timeout_ms ? options->timeout_ms : settings[MGI_SETTING_JOIN_MS];
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    mgi_credentials_t job = {.encrypts = self->credentials.encrypts =
                                 settings[MGI_SETTING_ENCRYPT]};
    MGI_TRY(mgi_root_find(&self->root, placement, options->id, &comm->settings, deadline));
    MGI_TRY(
        mgi_key_derive(NULL, self->root.token, strlen(self->root.token), &self->credentials.key));
    MGI_TRY(mgi_peers_create(&comm->peers));
    mgi_text_add(&self->last_error, "%s: no answer yet",
                 mgi_address_format(&self->root.controller.address).text);
    MGI_TRY(start_agent(self, placement, peer_info));
    MGI_TRY(await_rank_list(self, timeout_ms, deadline));
    pthread_mutex_lock(&self->lock);
    const mgi_status_t status = read_rank_list(self, (int)placement->rank, &job.key);
    pthread_mutex_unlock(&self->lock);
    MGI_TRY(status);
    comm->control_ops = (mgi_control_ops_t){add_channel, forget, self};
    MGI_TRY(mgi_peers_connect(comm->peers, &comm->peer_table, &job, comm->gpu,
                              settings[MGI_SETTING_HEARTBEAT_MS],
                              settings[MGI_SETTING_SILENCE_MS]));
    mgi_info("joined job %s at %s as rank %" PRIu64 " of %" PRIu64 " (from %s)", self->root.job,
             mgi_address_format(&self->root.controller.address).text, placement->rank,
             placement->size, placement->source);
    mgi_domain_warn(comm);
    return MGI_OK;
}

mgi_status_t mgi_membership_join(mgi_comm_t *comm, const mgi_placement_t *placement,
                                 const mgi_group_options_t *options, json_t *peer_info,
                                 mgi_membership_t **out)
{
    mgi_membership_t *self = *out = calloc(1, sizeof(*self));
    mgi_status_t status;
    if (self) {
        self->comm = comm;
        pthread_mutex_init(&self->lock, NULL);
        mgi_cond_init(&self->changed);
        status = join(self, placement, options, &peer_info);
    } else {
        status = mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a group");
    }
    json_decref(peer_info);
    return status;
}

const mgi_root_t *mgi_membership_root(const mgi_membership_t *self)
{
    return &self->root;
}

void mgi_membership_end(mgi_membership_t *self)
{
    if (!self)
        return;
    mgi_peers_destroy(self->comm->peers);
    mgi_agent_stop(self->agent);
    mgi_root_leave(&self->root);
    json_decref(self->rank_list);
    json_decref(self->tables);
    json_decref(self->all_to_all_tables);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
