/* Opens and closes a rail's connection. watch.c decides when. */
#include "base/log.h"
#include "rail/proxy.h"

#include <stdio.h>
#include <stdlib.h>

mgi_rail_t *mgi_rail_find(mgi_proxy_t *proxy, const mgi_rail_path_t *path)
{
    mgi_rail_t **link = &proxy->rails;
    while (*link && memcmp(&(*link)->path, path, sizeof(*path)) != 0)
        link = &(*link)->next;
    if (!*link && (*link = malloc(sizeof(**link))))
        **link = (mgi_rail_t){NULL, proxy, *path, .rank = mgi_rail_far_end(path)->rank};
    return *link;
}

void mgi_rail_note_failure(mgi_rail_t *rail, mgi_status_t failure)
{
    mgi_proxy_t *proxy = rail->proxy;
    rail->failure = failure;
    rail->failures++;
    snprintf(rail->why, sizeof(rail->why), "%s", mgi_last_error());
    /* Both ends see the connection close, so the higher rank reconnects first. */
    rail->reconnect_at =
        mgi_max(rail->reconnect_at,
                mgi_after_ms(proxy->now, mgi_rail_is_higher(rail) ? 0 : MGI_FIRST_BACK_OFF_MS));
    proxy->changes++;
    mgi_proxy_check_by(proxy, proxy->now);
}

void mgi_rail_drop_incoming(mgi_rail_t *rail)
{
    mgi_incoming_t *incoming = &rail->io->incoming;
    if (incoming->flow)
        incoming->flow->service->ops->abort(incoming);
    mgi_rail_detach_incoming(rail, false);
}

static void disconnect(mgi_rail_t *rail)
{
    mgi_rail_io_t *io = rail->io;
    if (!io)
        return;
    io->conn->ops->close(io->conn);
    mgi_rail_drop_incoming(rail);
    mgi_rail_requeue(rail);
    free(io->buffers[0]);
    free(io->buffers[1]);
    free(io->spill);
    free(io);
    rail->io = NULL;
    rail->proxy->changes++;
    rail->is_up = rail->is_suspect = false;
    rail->asked_at = rail->suspected_at = 0;
}

void mgi_rail_free(mgi_rail_t *rail)
{
    mgi_rail_t **link = &rail->proxy->rails;
    while (*link != rail)
        link = &(*link)->next;
    *link = rail->next;
    mgi_connector_cancel(rail->proxy, &rail->connector);
    disconnect(rail);
    free(rail);
}

void mgi_rail_close(mgi_rail_t *rail)
{
    if (!rail->io)
        return;
    mgi_debug("a connection to rank %d closes: %s", rail->rank, mgi_last_error());
    const bool blames_ucx = !rail->has_been_up && rail->path.hops->transport == MGI_TRANSPORT_UCX;
    mgi_rail_note_failure(rail, blames_ucx ? MGI_ERR_NO_ROUTE : MGI_ERR_PEER);
    disconnect(rail);
}

/* Records which of the peer's addresses the socket is connected to. */
static void note_address(mgi_rail_t *rail, int socket)
{
    mgi_engine_t *engine = rail->proxy->engine;
    const int rank = rail->path.hops->to.rank;
    const mgi_rank_t *peer = &engine->peer_table->ranks[rank];
    mgi_address_t far = {.length = sizeof(far.local)};
    if (getpeername(socket, &far.any, &far.length) != 0)
        return;
    rail->is_remote = !mgi_address_is_private(&far) || rail->path.hop_count > 1;
    for (uint32_t i = 0; i < peer->nics.count && far.any.sa_family != AF_UNIX; i++) {
        const mgi_address_t *known = &peer->nics.items[i].address;
        mgi_address_set_port(&far, known->length ? mgi_address_port(known) : 0);
        if (known->length == far.length && memcmp(known, &far, far.length) == 0)
            engine->peers[rank].answered_at = rail->answered_at = known;
    }
}

void mgi_rail_adopt(mgi_rail_t *rail, mgi_session_t session, uint32_t generation)
{
    mgi_proxy_t *proxy = rail->proxy;
    if ((rail->io && generation <= rail->generation) || proxy->engine->peers[rail->rank].is_gone) {
        mgi_session_close(&session);
        return;
    }
    disconnect(rail);
    /* Keep an outgoing attempt with a greater generation: it will replace this one at both ends. */
    if (rail->connect_generation < generation)
        mgi_connector_cancel(proxy, &rail->connector);
    note_address(rail, session.socket);
    if (rail->path.hop_count == 1 && rail->path.hops->transport == MGI_TRANSPORT_TCP)
        rail->reached_at = proxy->now;
    rail->generation = generation;
    rail->refusals = 0;
    mgi_conn_t *conn;
    mgi_status_t status =
        mgi_hop_open(proxy, rail->path.hops, true, session, &conn, &rail->context);
    if (status == MGI_OK && !(rail->io = calloc(1, sizeof(*rail->io)))) {
        conn->ops->close(conn);
        status = mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a connection");
    }
    if (status != MGI_OK) {
        mgi_rail_note_failure(rail, status);
        return;
    }
    rail->io->conn = conn;
    rail->io->window = MGI_FIRST_WINDOW;
    rail->asked_at = proxy->now;
    mgi_proxy_check_by(proxy, mgi_after_ms(proxy->now, mgi_ping_ms(proxy->engine)));
}

/* Called for each complete header. */
void mgi_rail_mark_up(mgi_rail_t *rail)
{
    if (rail->is_up)
        return;
    if (rail->has_been_up)
        mgi_info("a connection to rank %d has been made again, after: %s", rail->rank,
                 *rail->why ? rail->why : "it reconnected");
    rail->is_up = rail->has_been_up = true;
    rail->has_been_refused = false;
    rail->failures = 0;
    rail->back_off_ms = 0;
    rail->proxy->changes++;
}

char *mgi_rail_buffer(mgi_rail_t *rail, bool is_outgoing)
{
    char **buffer = &rail->io->buffers[is_outgoing];
    return *buffer ? *buffer : (*buffer = malloc(MGI_MAX_SEGMENT_BYTES));
}

const mgi_rail_path_t *mgi_rail_path(const mgi_rail_t *rail)
{
    return &rail->path;
}

mgi_rail_state_t mgi_flow_rail(const mgi_flow_t *flow, uint32_t index)
{
    const mgi_rail_t *rail = flow->rails[index].rail;
    return (mgi_rail_state_t){rail->is_up,
                              mgi_rail_is_failing(rail),
                              rail->generation,
                              rail->failures,
                              rail->is_up ? rail->io->window.bytes : 0,
                              &rail->path,
                              rail->context,
                              rail->why};
}
