/* Connects to the next rank of a path, and turns the session into a transport connection. */
#include "rail/proxy.h"

/* A new attempt is quicker than TCP's own retry, which takes a second. */
#define MIN_CONNECT_MS 400
#define CHECK_MS 50

/* For an RDMA rail the socket only exchanges addresses, and so may use any NIC. */
static bool has_one_address(const mgi_peer_table_t *peer_table,
                            const mgi_connect_request_t *request)
{
    const mgi_rail_hop_t *hop = &request->path.hops[request->hop];
    const mgi_nic_info_t *nic = mgi_rail_nic(peer_table, hop->to);
    return request->path.addressing == MGI_LOCAL_SOCKET ||
           (request->path.addressing == MGI_NIC_ADDRESS && nic &&
            !(nic->rdma && hop->transport == MGI_TRANSPORT_UCX));
}

uint32_t mgi_connect_address_count(const mgi_proxy_t *proxy, const mgi_connect_request_t *request)
{
    const mgi_peer_table_t *peer_table = proxy->engine->peer_table;
    return has_one_address(peer_table, request)
               ? 1
               : 2 + peer_table->ranks[request->path.hops[request->hop].to.rank].nics.count;
}

/* The hop's own NIC, then where the rank last answered, and then each of its NICs. */
static const mgi_address_t *address_at(const mgi_engine_t *engine,
                                       const mgi_connect_request_t *request, uint32_t address_index)
{
    const mgi_rail_end_t end = request->path.hops[request->hop].to;
    const mgi_rank_t *rank = &engine->peer_table->ranks[end.rank];
    const mgi_nic_info_t *nic = mgi_rail_nic(engine->peer_table, end);
    if (request->path.addressing == MGI_LOCAL_SOCKET)
        return &rank->local;
    if (address_index == 0)
        return nic ? &nic->address : NULL;
    return address_index == 1 ? engine->peers[end.rank].answered_at
                              : &rank->nics.items[address_index - 2].address;
}

mgi_status_t mgi_connector_begin(mgi_proxy_t *proxy, mgi_connector_t *connector,
                                 const mgi_connect_request_t *request, uint32_t *address_index)
{
    const mgi_engine_t *engine = proxy->engine;
    const mgi_rail_hop_t *hop = &request->path.hops[request->hop];
    const mgi_nic_info_t *own = mgi_rail_nic(engine->peer_table, hop->from);
    const uint32_t address_count = mgi_connect_address_count(proxy, request);
    mgi_hello_t hello = {hop->from.rank, hop->to.rank, 0, ""};
    const mgi_address_t *to = NULL;
    connector->attempt.was_refused = false;
    for (uint32_t tried = 0; !to && tried < address_count; tried++) {
        to = address_at(engine, request, *address_index % address_count);
        to = to && mgi_rank_may_answer_at(engine->peer_table, hop->to.rank, to) ? to : NULL;
        *address_index += !to;
    }
    if (!to)
        return mgi_fail(MGI_ERR_PEER, "it listens on loopback only");
    memcpy(hello.rail, request, sizeof(*request));
    MGI_TRY(mgi_connect_begin(
        &connector->attempt, to,
        *address_index % address_count == 0 && own && own->address.length ? &own->address : NULL,
        engine->credentials, hello,
        mgi_after_ms(mgi_now(), mgi_min(engine->heartbeat_ms / 2, MGI_HANDSHAKE_MS))));
    connector->connect_by = mgi_after_ms(proxy->now, mgi_max(engine->silence_ms, MIN_CONNECT_MS));
    connector->check_at = mgi_after_ms(proxy->now, CHECK_MS);
    mgi_proxy_check_by(proxy, connector->check_at);
    const mgi_status_t status = mgi_poller_watch_for(
        &proxy->poller, connector->attempt.session.socket, true, &connector->readiness);
    if (status != MGI_OK)
        mgi_connect_cancel(&connector->attempt);
    return status;
}

void mgi_connector_cancel(mgi_proxy_t *proxy, mgi_connector_t *connector)
{
    if (mgi_connector_is_busy(connector))
        mgi_poller_forget(&proxy->poller, connector->attempt.session.socket);
    mgi_connect_cancel(&connector->attempt);
}

/* Returns MGI_AGAIN while the attempt is in progress. */
mgi_status_t mgi_connector_poll(mgi_proxy_t *proxy, mgi_connector_t *connector,
                                mgi_session_t *session)
{
    mgi_connect_attempt_t *attempt = &connector->attempt;
    mgi_readiness_t *readiness = &connector->readiness;
    if (readiness->can_read || readiness->can_write || proxy->now >= connector->check_at) {
        connector->check_at = mgi_after_ms(proxy->now, CHECK_MS);
        mgi_poller_forget(&proxy->poller, attempt->session.socket); /* A failure closes it. */
        mgi_status_t status = mgi_connect_poll(attempt, session);
        if (status != MGI_OK || session->socket >= 0)
            return status == MGI_AGAIN ? MGI_ERR_PEER : status;
        status = attempt->step == MGI_AWAITS_CONNECTION && proxy->now >= connector->connect_by
                     ? mgi_fail(MGI_ERR_PEER, "%s: it did not answer in time",
                                mgi_address_format(attempt->to).text)
                     : mgi_poller_watch_for(&proxy->poller, attempt->session.socket,
                                            attempt->step == MGI_AWAITS_CONNECTION, readiness);
        if (status != MGI_OK) {
            mgi_connect_cancel(attempt);
            return status;
        }
    }
    mgi_proxy_check_by(proxy, connector->check_at);
    return MGI_AGAIN;
}

mgi_status_t mgi_hop_open(mgi_proxy_t *proxy, const mgi_rail_hop_t *hop, bool is_from,
                          mgi_session_t session, mgi_conn_t **out, mgi_ucx_context_t **context)
{
    mgi_ucx_config_t config;
    if (hop->transport == MGI_TRANSPORT_TCP)
        return mgi_tcp_open(&proxy->poller, session, out);
    mgi_rail_ucx_config(proxy->engine->peer_table, hop, is_from, session.socket, &config);
    if (config.has_gpu)
        mgi_proxy_enter_gpu(proxy);
    const mgi_status_t status = mgi_ucx_context(&proxy->engine->ucx, &config, context);
    if (status == MGI_OK)
        return mgi_ucx_open(&proxy->poller, *context,
                            hop->from.mode == MGI_MODE_HOST && hop->to.mode == MGI_MODE_HOST,
                            session, out);
    mgi_session_close(&session);
    return status;
}
