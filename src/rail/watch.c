/*
 * Failure detection for rails and flows.
 *
 * | A rail that                                    | Is                                       |
 * | has no connection, and is wanted               | connected, with exponential back-off     |
 * | is silent while another to its peer is heard   | closed                                   |
 * | is stalled by the network, or long silent      | reconnected, and kept until that works   |
 * | fails like all others of its flow              | joined by the flow's spares              |
 *
 * A flow whose rails have all been silent for the heartbeat time-out is lost. Only a peer that has
 * work or heartbeats is watched, so an idle pair sends nothing.
 */
#include "base/log.h"
#include "net/loop.h"
#include "rail/proxy.h"

#include <inttypes.h>

#define LONGEST_BACK_OFF_MS 250
#define LONGEST_BACK_OFF_IF_NEVER_UP_MS 1000

/* A peer that leaves closes all of its rails within this time. */
#define CLOSING_MS 100

/* How long a reconnect may take after an outage. */
#define RECONNECTING_MS 1200

/* ---- Connecting ----------------------------------------------------------------------------- */

static mgi_connect_request_t request_of(const mgi_rail_t *rail)
{
    return (mgi_connect_request_t){rail->connect_generation, (uint8_t)rail->proxy->index, 0,
                                   rail->path};
}

void mgi_rail_note_failed_connect(mgi_rail_t *rail, mgi_status_t failure)
{
    const mgi_connect_attempt_t *attempt = &rail->connector.attempt;
    const mgi_connect_request_t request = request_of(rail);
    rail->address_index++;
    rail->refusals = attempt->was_refused ? rail->refusals + 1 : 0;
    /*
     * The refusal may come from another host with that address, unless the peer has answered there.
     */
    if (attempt->was_refused && rail->path.hop_count == 1 && rail->has_been_up &&
        (attempt->to == rail->answered_at ||
         rail->refusals >= mgi_connect_address_count(rail->proxy, &request))) {
        rail->has_been_refused = true;
        mgi_set_error("its connection closed");
    }
    if (!rail->is_up || rail->is_suspect)
        mgi_rail_note_failure(rail, failure == MGI_ERR_NO_ROUTE ? MGI_ERR_PEER : failure);
}

static void connect_rail(mgi_rail_t *rail)
{
    mgi_proxy_t *proxy = rail->proxy;
    if (mgi_connector_is_busy(&rail->connector) || proxy->engine->peers[rail->rank].is_gone)
        return;
    if (proxy->now < rail->reconnect_at) {
        mgi_proxy_check_by(proxy, rail->reconnect_at);
        return;
    }
    rail->back_off_ms =
        mgi_min(mgi_max(2 * rail->back_off_ms, MGI_FIRST_BACK_OFF_MS),
                rail->has_been_up ? LONGEST_BACK_OFF_MS : LONGEST_BACK_OFF_IF_NEVER_UP_MS);
    rail->reconnect_at = mgi_after_ms(proxy->now, rail->back_off_ms);

    /* The lower rank's generations are even, so the higher rank wins if both connect at once. */
    rail->connect_generation = ((uint32_t)mgi_max(rail->generation, rail->connect_generation) | 1) +
                               1 + mgi_rail_is_higher(rail);
    const mgi_connect_request_t request = request_of(rail);
    const mgi_status_t status =
        mgi_connector_begin(proxy, &rail->connector, &request, &rail->address_index);
    if (status != MGI_OK)
        mgi_rail_note_failed_connect(rail, status);
}

/* ---- Rails --------------------------------------------------------------------------------- */

static uint64_t long_silence_ms(const mgi_engine_t *engine)
{
    return mgi_max(mgi_min(engine->heartbeat_ms / 3, MGI_HANDSHAKE_MS), engine->silence_ms);
}

/*
 * A slow rank falls silent on every rail. So a rail counts as dead only while another to that rank
 * is heard, and only if that lasts, since rails do not all resume at once.
 */
static bool is_dead(mgi_rail_t *rail, const mgi_peer_watch_t *peer)
{
    const mgi_proxy_t *proxy = rail->proxy;
    if (!rail->is_up || !rail->asked_at ||
        peer->heard_at < mgi_after_ms(rail->asked_at, proxy->engine->silence_ms))
        rail->suspected_at = 0;
    else if (!rail->suspected_at)
        rail->suspected_at = proxy->now;
    return mgi_has_passed(proxy, rail->suspected_at, mgi_ping_ms(proxy->engine));
}

/* TCP backs off exponentially, and a corrupt length can make TLS wait forever. */
static bool is_suspect(const mgi_rail_t *rail)
{
    const mgi_proxy_t *proxy = rail->proxy;
    const mgi_conn_t *conn = rail->io->conn;
    const uint64_t ms = mgi_min(proxy->engine->silence_ms / 2, long_silence_ms(proxy->engine));
    return rail->is_remote && mgi_has_passed(proxy, rail->asked_at, ms) &&
           (mgi_has_passed(proxy, rail->asked_at, long_silence_ms(proxy->engine)) ||
            (conn->ops->is_stuck && conn->ops->is_stuck(conn, ms)));
}

static void check_connection(mgi_rail_t *rail, const mgi_peer_watch_t *peer)
{
    const mgi_proxy_t *proxy = rail->proxy;
    const mgi_engine_t *engine = proxy->engine;
    mgi_rail_io_t *io = rail->io;
    if (is_dead(rail, peer)) {
        mgi_set_error("it was silent for %" PRIu64 " ms", engine->silence_ms);
        mgi_rail_close(rail);
        return;
    }
    if (!rail->is_up && mgi_has_passed(proxy, rail->asked_at, 2 * MGI_HANDSHAKE_MS)) {
        mgi_set_error("it did not answer in time");
        mgi_rail_close(rail);
        return;
    }
    /* UCX takes long to open a connection, and a second try would be no faster. */
    rail->is_suspect =
        (rail->is_up || rail->path.hops->transport == MGI_TRANSPORT_TCP) && is_suspect(rail);
    if (!rail->is_up)
        return;
    const uint64_t ping_ms =
        peer->is_busy ? mgi_ping_ms(engine) : mgi_heartbeat_period_ms(engine->heartbeat_ms);
    if (!rail->asked_at && mgi_has_passed(proxy, rail->heard_at, ping_ms)) {
        rail->asked_at = proxy->now;
        io->owes_ping = true;
    }
    /* The peer's ping may be queued behind the packet that is being read. */
    io->owes_ack |= io->step != MGI_AT_HEADER && mgi_has_passed(proxy, rail->last_sent_at, ping_ms);
}

/* All proxies for rows have the same rails, so only the first of them logs. */
static void log_change(mgi_rail_t *rail, const mgi_peer_watch_t *peer)
{
    const mgi_proxy_t *proxy = rail->proxy;
    const bool is_down = !rail->is_up && rail->failures && rail->is_wanted &&
                         peer->heard_at > mgi_after_ms(rail->down_at, CLOSING_MS);
    mgi_text_t name;
    if ((rail->is_logged_as_down ? !rail->is_up : !is_down) ||
        (proxy->index != 0 && proxy->index != MGI_MESSAGE_PROXY))
        return;
    mgi_rail_name(proxy->engine->peer_table, &rail->path, &name);
    if (is_down)
        mgi_warn("the rail %s to rank %d is down, and the others carry its share: %s", name.data,
                 rail->rank, rail->why);
    else
        mgi_info("the rail %s to rank %d is up", name.data, rail->rank);
    rail->is_logged_as_down = is_down;
}

static void watch_rail(mgi_rail_t *rail)
{
    mgi_proxy_t *proxy = rail->proxy;
    const mgi_peer_watch_t *peer = &proxy->peers[rail->rank];
    if (rail->io && proxy->engine->peers[rail->rank].is_gone) {
        mgi_set_error("it has left the group, or was lost");
        mgi_rail_close(rail);
    }
    if (rail->io && (peer->is_watched || !rail->is_up))
        check_connection(rail, peer);
    if (rail->is_up || !rail->down_at)
        rail->down_at = proxy->now;
    log_change(rail, peer);
    if (rail->is_wanted && (!rail->io || rail->is_suspect))
        connect_rail(rail);
    else if (rail->is_up && rail->connector.attempt.step != MGI_AWAITS_WELCOME)
        mgi_connector_cancel(proxy, &rail->connector);
}

/* ---- Flows --------------------------------------------------------------------------------- */

static bool has_been_refused(const mgi_flow_t *flow, const mgi_rail_t **culprit)
{
    bool all_refuse = true;
    MGI_EACH_FLOW_RAIL (entry, flow) {
        const mgi_rail_t *rail = entry->rail;
        const mgi_connect_request_t request = request_of(rail);
        if (rail->has_been_refused) {
            *culprit = rail;
            return true;
        }
        all_refuse &= rail->path.hop_count > 1 ||
                      rail->refusals >= mgi_connect_address_count(rail->proxy, &request);
    }
    return all_refuse;
}

/*
 * Flows with heartbeats time out first, since they know whether another rank's loss was the cause.
 */
static bool is_lost(const mgi_flow_t *flow, uint64_t alive_at)
{
    const mgi_proxy_t *proxy = flow->service->proxy;
    const uint64_t heartbeat_ms = proxy->engine->heartbeat_ms;
    const uint64_t grace_ms = mgi_heartbeat_period_ms(heartbeat_ms) +
                              mgi_min(heartbeat_ms / 4, RECONNECTING_MS) +
                              (flow->service->keeps_alive ? 0 : 4 * mgi_ping_ms(proxy->engine));
    const mgi_rail_t *first = flow->rails->rail;
    if (flow->service->keeps_alive && has_been_refused(flow, &first))
        mgi_set_error("%s", first->why);
    else if (!mgi_has_passed(proxy, mgi_after_ms(alive_at, grace_ms), heartbeat_ms))
        return false;
    else if (!flow->service->keeps_alive)
        mgi_set_error("its heartbeats arrive, but every rail that carries data to it is down (%s); "
                      "check the links between the two hosts",
                      *first->why ? first->why : "it is silent");
    else if (!flow->first_up_at)
        mgi_set_error("%s", *first->why ? first->why : "it did not answer in time");
    else
        mgi_set_error("it has been silent for %" PRIu64 " ms, so it is frozen or cut off (if it is "
                      "only slow, raise MGI_HEARTBEAT_MS)",
                      (proxy->now - alive_at) / MGI_NS_PER_MS);
    return true;
}

static void watch_flow(mgi_flow_t *flow)
{
    mgi_proxy_t *proxy = flow->service->proxy;
    const mgi_engine_t *engine = proxy->engine;
    const bool is_busy = flow->is_needed || flow->in_use;
    if (!is_busy && !flow->service->keeps_alive) {
        flow->active_since = flow->failing_since = 0;
        return;
    }
    flow->active_since = flow->active_since ? flow->active_since : proxy->now;
    uint64_t alive_at =
        mgi_max(flow->active_since,
                flow->only_listens && !flow->in_use ? proxy->peers[flow->rank].heard_at : 0);
    bool all_fail = true, is_overdue = false;
    MGI_EACH_FLOW_RAIL (entry, flow) {
        const mgi_rail_t *rail = entry->rail;
        const bool is_slow_to_open =
            !rail->is_up && mgi_has_passed(proxy, flow->active_since, long_silence_ms(engine));
        alive_at = mgi_max(alive_at, mgi_max(rail->heard_at, rail->reached_at));
        all_fail &= entry->is_spare || mgi_rail_is_failing(rail) || is_slow_to_open;
        is_overdue |= rail->is_up && mgi_has_passed(proxy, rail->asked_at, 4 * mgi_ping_ms(engine));
        if (rail->is_up && !flow->first_up_at)
            flow->first_up_at = proxy->now;
    }
    flow->failing_since = !all_fail ? 0 : flow->failing_since ? flow->failing_since : proxy->now;
    if (is_overdue || mgi_has_passed(proxy, alive_at, 8 * mgi_ping_ms(engine)))
        flow->delayed_at = proxy->now;

    /* Wait before connecting spares: a peer that has exited refuses a connect much sooner. */
    const bool needs_spares = mgi_has_passed(proxy, flow->failing_since, mgi_ping_ms(engine));
    MGI_EACH_FLOW_RAIL (entry, flow)
        entry->rail->is_wanted |= !entry->is_spare || entry->is_wanted || needs_spares;
    proxy->peers[flow->rank].is_watched = true;
    proxy->peers[flow->rank].is_busy |= is_busy || is_overdue || all_fail;
    if (!engine->peers[flow->rank].is_gone && is_lost(flow, alive_at)) {
        flow->active_since = 0;
        flow->service->ops->lose(flow);
    }
}

void mgi_proxy_check(mgi_proxy_t *proxy)
{
    const int rank_count = proxy->engine->peer_table->rank_count;
    bool is_watching = false;
    proxy->check_at = UINT64_MAX;
    memset(proxy->peers, 0, (size_t)rank_count * sizeof(*proxy->peers));
    MGI_EACH_RAIL (rail, proxy) {
        mgi_peer_watch_t *peer = &proxy->peers[rail->rank];
        rail->is_wanted = false;
        peer->heard_at = mgi_max(peer->heard_at, rail->is_up ? rail->heard_at : 0);
        /* A rail that dies in mid-packet would hold its receiver's buffer, so watch it. */
        if (rail->io && rail->io->step != MGI_AT_HEADER)
            peer->is_watched = peer->is_busy = true;
    }
    for (const mgi_service_t *service = proxy->services; service; service = service->next) {
        for (int rank = 0; rank < rank_count; rank++) {
            if (service->flows[rank])
                watch_flow(service->flows[rank]);
        }
    }
    for (mgi_rail_t *rail = proxy->rails, *next; rail; rail = next) {
        next = rail->next;
        watch_rail(rail);
        is_watching |= proxy->peers[rail->rank].is_watched || (rail->io && !rail->is_up);
        if (!rail->users && !rail->io)
            mgi_rail_free(rail);
    }
    /* Keep checking for a while, so that the next packet need not wake the driver. */
    proxy->busy_at = is_watching ? proxy->now : proxy->busy_at;
    if (proxy->busy_at && !mgi_has_passed(proxy, proxy->busy_at, 4 * mgi_ping_ms(proxy->engine)))
        mgi_proxy_check_by(proxy, mgi_after_ms(proxy->now, mgi_ping_ms(proxy->engine)));
}
