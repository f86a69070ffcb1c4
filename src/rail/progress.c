/* One round of a proxy's work: incoming connections, services, rails, relays and timers. */
#include "rail/proxy.h"

#include <stdlib.h>

typedef struct mgi_accepted {
    struct mgi_accepted *next;
    mgi_session_t session;
    mgi_connect_request_t rail;
} accepted_t;

/* ---- Incoming connections ------------------------------------------------------------------- */

void mgi_proxy_admit(mgi_proxy_t *proxy, mgi_session_t session, const mgi_connect_request_t *rail)
{
    accepted_t *request = malloc(sizeof(*request));
    if (!request) {
        mgi_session_close(&session);
        return;
    }
    *request = (accepted_t){proxy->accepted, session, *rail};
    while (!atomic_compare_exchange_weak(&proxy->accepted, &request->next, request))
        continue;
    mgi_doorbell_ring(proxy->doorbell);
}

static void adopt_accepted(mgi_proxy_t *proxy, accepted_t *request)
{
    const mgi_rail_path_t path = mgi_rail_reversed(&request->rail.path);
    mgi_rail_t *rail;
    if (!proxy->is_stopping && request->rail.hop + 1 < path.hop_count)
        mgi_relay_admit(proxy, request->session, &request->rail);
    else if (!proxy->is_stopping && (rail = mgi_rail_find(proxy, &path)))
        mgi_rail_adopt(rail, request->session, request->rail.generation);
    else
        mgi_session_close(&request->session);
    free(request);
}

bool mgi_proxy_take_accepted(mgi_proxy_t *proxy)
{
    accepted_t *oldest = NULL;
    if (!atomic_load_explicit(&proxy->accepted, memory_order_relaxed))
        return false;
    for (accepted_t *request = atomic_exchange(&proxy->accepted, NULL), *next; request;
         request = next) {
        next = request->next;
        request->next = oldest;
        oldest = request;
    }
    for (accepted_t *next; oldest; oldest = next) {
        next = oldest->next;
        adopt_accepted(proxy, oldest);
    }
    return true;
}

/* ---- Progress ------------------------------------------------------------------------------- */

static bool progress_connect(mgi_rail_t *rail)
{
    mgi_session_t session;
    const mgi_status_t status = mgi_connector_poll(rail->proxy, &rail->connector, &session);
    if (status == MGI_OK)
        mgi_rail_adopt(rail, session, rail->connect_generation);
    else if (status != MGI_AGAIN)
        mgi_rail_note_failed_connect(rail, status);
    return status != MGI_AGAIN;
}

static bool progress_rail(mgi_rail_t *rail)
{
    bool moved = mgi_connector_is_busy(&rail->connector) && progress_connect(rail);
    mgi_rail_io_t *io = rail->io;
    if (!io)
        return moved;
    mgi_conn_t *conn = io->conn;
    moved |= conn->ops->progress(conn);
    if (conn->is_open && !io->has_started) {
        io->has_started = io->owes_ack = moved = true;
        mgi_rail_receive_header(rail);
    }
    if (io->has_started && !conn->is_receiving)
        moved |= mgi_rail_receive(rail);
    if (!rail->io)
        return true;
    /* A connection that is not being read, for lack of room, must not count as silent. */
    if (conn->arrivals != io->arrivals || io->blocked_since) {
        io->arrivals = conn->arrivals;
        rail->heard_at = rail->proxy->now;
        rail->asked_at = 0;
        rail->is_suspect = false;
    }
    if (io->retired != io->acked || io->rma_mask != conn->rmas)
        moved |= mgi_rail_retire(rail);
    if (!*conn->fault)
        return moved;
    mgi_set_error("%s", conn->fault);
    mgi_rail_close(rail);
    return true;
}

/* Services take turns at going first, so that none monopolises a busy rail. */
static bool progress_services(mgi_proxy_t *proxy)
{
    bool moved = false;
    for (const mgi_service_t *at = proxy->services; at && proxy->waiting; at = at->next) {
        for (int rank = 0; rank < proxy->engine->peer_table->rank_count; rank++)
            moved |=
                at->flows[rank] && at->flows[rank]->waiting && mgi_flow_resend(at->flows[rank]);
    }
    mgi_service_t *first = proxy->services, *last = NULL;
    for (mgi_service_t *service = first; service; service = service->next)
        moved |= (last = service)->ops->progress(service);
    if (moved && last != first) {
        proxy->services = first->next;
        last->next = first;
        first->next = NULL;
    }
    return moved;
}

bool mgi_proxy_progress(mgi_proxy_t *proxy)
{
    bool moved = mgi_proxy_take_accepted(proxy);
    moved |= progress_services(proxy);
    bool has_news = mgi_poller_poll(&proxy->poller);
    MGI_EACH_RAIL (rail, proxy)
        has_news |= progress_rail(rail);
    if (proxy->relays)
        has_news |= mgi_relays_progress(proxy);
    if (proxy->now >= atomic_load_explicit(&proxy->check_at, memory_order_relaxed)) {
        mgi_proxy_check(proxy);
        has_news = true;
    }
    atomic_store_explicit(&proxy->may_have_work, has_news || moved, memory_order_relaxed);
    if (!has_news && !moved)
        return false;
    /* Run the services first, so that acknowledgements can ride on their packets. */
    if (has_news)
        progress_services(proxy);
    MGI_EACH_RAIL (rail, proxy)
        mgi_rail_send_ack(rail);
    return true;
}

uint64_t mgi_proxy_arm(mgi_proxy_t *proxy)
{
    const uint64_t check_at = proxy->check_at;
    proxy->driver_wakes_at = check_at;
    if (check_at <= proxy->now || proxy->accepted || proxy->may_have_work)
        return 0;
    return mgi_min(check_at == UINT64_MAX ? check_at : check_at - proxy->now,
                   mgi_poller_arm(&proxy->poller));
}

bool mgi_proxy_needs_driver(const mgi_proxy_t *proxy)
{
    return proxy->may_have_work || proxy->check_at < proxy->driver_wakes_at;
}
