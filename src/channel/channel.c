#include "channel/channel.h"

#include "base/log.h"
#include "base/thread.h"
#include "channel/paths/copy_thread.h"
#include "channel/paths/path_thread.h"
#include "channel/paths/paths.h"
#include "channel/run/remotes.h"
#include "channel/run/watchdog.h"
#include "channel/setup/fallback.h"
#include "channel/setup/ipc_probe.h"
#include "channel/setup/members.h"
#include "channel/setup/path_requests.h"
#include "channel/setup/resolve.h"
#include "channel/setup/setup.h"

#include <stdlib.h>

static void free_channel(mgi_channel_t *channel)
{
    mgi_launch_watch_end(&channel->launch_watch);
    for (int i = 0; i < channel->member_count; i++)
        mgi_member_free(&channel->members[i]);
    mgi_copy_threads_destroy(channel);
    mgi_remotes_await_relay_clients(channel);
    mgi_path_thread_destroy(channel);
    mgi_remotes_close(channel);
    mgi_paths_destroy(channel);
    const mgi_control_ops_t *control_ops = &channel->config.comm->control_ops;
    if (channel->number && control_ops->forget)
        control_ops->forget(control_ops->context, channel->number);
    mgi_workspaces_free(channel->workspaces, channel->config.comm, true);
    free(channel->workspaces);
    free(channel->members);
    mgi_config_free(&channel->config);
    pthread_cond_destroy(&channel->work);
    pthread_cond_destroy(&channel->changed);
    pthread_mutex_destroy(&channel->lock);
    free(channel);
}

/* MGI_AGAIN if the plan's paths do not fit the budget. */
static mgi_status_t plan_locally(mgi_channel_config_t *config, mgi_routes_t *routes,
                                 mgi_retry_state_t *retry_state)
{
    const uint64_t lowest_budget = config->size.lowest_budget_bytes;
    mgi_path_requests_t requests = {0};
    MGI_TRY(mgi_routes_load_given(routes, config));
    MGI_TRY(mgi_routes_request(routes, config, 0));
    if (!retry_state->is_over_budget)
        MGI_TRY(mgi_request_paths(config, routes, &requests));
    const mgi_status_t status = mgi_add_requested_paths(config, &requests);
    config->size.lowest_budget_bytes = lowest_budget;
    retry_state->is_over_budget = status == MGI_AGAIN;
    return status;
}

static mgi_status_t build_locally(mgi_channel_t *channel, mgi_routes_t *routes,
                                  mgi_retry_state_t *retry_state)
{
    MGI_TRY(plan_locally(&channel->config, routes, retry_state));
    MGI_TRY(mgi_channel_add_members(channel, routes));
    return mgi_channel_complete(channel, routes);
}

mgi_status_t mgi_channel_size(const mgi_comm_t *comm, const mgi_channel_options_t *options,
                              mgi_channel_size_t *size)
{
    mgi_retry_state_t retry_state = {0};
    mgi_status_t status = MGI_AGAIN;
    while (status == MGI_AGAIN) {
        mgi_channel_config_t config;
        mgi_routes_t routes = {0};
        status = mgi_config_resolve(&config, comm, options, &retry_state);
        if (status == MGI_OK && !comm->peers)
            status = plan_locally(&config, &routes, &retry_state);
        *size = config.size;
        mgi_routes_release(&routes);
        mgi_config_free(&config);
    }
    return status;
}

mgi_status_t mgi_channel_open(mgi_comm_t *comm, mgi_watchdog_t *watchdog,
                              const mgi_channel_options_t *options, mgi_channel_t **out)
{
    mgi_retry_state_t retry_state = {0};
    mgi_status_t status = MGI_AGAIN;
    mgi_text_t failed_attempts;
    mgi_text_clear(&failed_attempts);
    MGI_TRY(mgi_probe_ipc(comm));
    while (status == MGI_AGAIN) {
        mgi_channel_t *channel = calloc(1, sizeof(*channel));
        if (!channel)
            return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
        pthread_mutex_init(&channel->lock, NULL);
        mgi_cond_init(&channel->changed);
        mgi_cond_init(&channel->work);
        channel->transfer.channel = channel;
        channel->watchdog = watchdog;
        mgi_routes_t routes = {0};
        status = mgi_config_resolve(&channel->config, comm, options, &retry_state);
        if (comm->peers) {
            status = mgi_channel_set_up(channel, comm, &routes, &retry_state, status);
        } else if (status == MGI_OK) {
            channel->number = ++comm->last_channel;
            status = build_locally(channel, &routes, &retry_state);
        }
        mgi_routes_release(&routes);
        if (status == MGI_OK) {
            mgi_watchdog_add(watchdog, channel);
            mgi_channel_log(comm, channel);
            *out = channel;
            return MGI_OK;
        }
        if (status == MGI_AGAIN)
            mgi_warn("a channel falls back to slower paths, since %s", mgi_last_error());
        mgi_error_add_attempt(&failed_attempts);
        MGI_KEEPING_ERROR(free_channel(channel));
    }
    return status;
}

mgi_status_t mgi_channel_destroy(mgi_channel_t *channel)
{
    if (!channel || mgi_comm_is_inherited(channel->config.comm))
        return MGI_OK;
    if (channel->operators)
        return mgi_fail(MGI_ERR_BUSY, "the channel has operators; destroy their results first");
    pthread_mutex_lock(&channel->lock);
    const bool in_use = channel->transfer.exists;
    channel->closing = !in_use;
    pthread_cond_broadcast(&channel->work);
    pthread_mutex_unlock(&channel->lock);
    if (in_use)
        return mgi_fail(MGI_ERR_BUSY, "the channel has a transfer; destroy that first");

    mgi_watchdog_remove(channel->watchdog, channel);
    free_channel(channel);
    return MGI_OK;
}

mgi_status_t mgi_channel_member(const mgi_channel_t *channel, int endpoint, mgi_member_t **member)
{
    MGI_EACH_MEMBER (candidate, channel) {
        if (candidate->endpoint == endpoint) {
            *member = candidate;
            return MGI_OK;
        }
    }
    if (mgi_config_has(&channel->config, endpoint))
        return mgi_fail(MGI_ERR_INVALID, "endpoint %d belongs to rank %d; make this call there",
                        endpoint, channel->config.comm->peer_table.rank_of[endpoint]);
    return mgi_fail(MGI_ERR_INVALID,
                    "endpoint %d is neither a source nor a destination of the channel", endpoint);
}

mgi_status_t mgi_channel_transport(const mgi_channel_t *channel, int source, int destination,
                                   const char **name)
{
    if (!channel || !name)
        return mgi_fail(MGI_ERR_INVALID, "mgi_channel_transport needs a channel and a result");
    const mgi_channel_config_t *config = &channel->config;
    if (!mgi_config_has(config, source) || !mgi_config_has(config, destination) ||
        !mgi_config_links(config, source, destination))
        return mgi_fail(MGI_ERR_INVALID, "the channel does not join source %d to destination %d",
                        source, destination);
    *name = mgi_transport_name(mgi_config_transport(config, source, destination));
    return MGI_OK;
}
