/* Attaching services, and opening and closing their flows. */
#include "rail/proxy.h"

#include <stdlib.h>

/* The lower rank connects only if the higher has not done so within this time. */
#define CONNECT_LEAD_MS 500
#define LONGEST_GRACE_MS 1000
#define UCX_ATTEMPTS 2

void mgi_service_attach(mgi_service_t *service, mgi_proxy_t *proxy)
{
    service->proxy = proxy;
    service->next = proxy->services;
    proxy->services = service;
}

void mgi_service_detach(mgi_service_t *service)
{
    mgi_service_t **link = &service->proxy->services;
    for (int rank = 0; rank < service->proxy->engine->peer_table->rank_count; rank++) {
        if (service->flows[rank])
            mgi_flow_close(service->flows[rank]);
    }
    while (*link != service)
        link = &(*link)->next;
    *link = service->next;
}

mgi_status_t mgi_flow_replace_rail(mgi_flow_t *flow, uint32_t index, const mgi_rail_path_t *path)
{
    mgi_proxy_t *proxy = flow->service->proxy;
    mgi_flow_rail_t *entry = &flow->rails[index];
    mgi_rail_t *rail = mgi_rail_find(proxy, path);
    if (!rail)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a rail");
    rail->users++;
    if (entry->rail)
        entry->rail->users--;
    entry->rail = rail;
    entry->accepted_generation = 0;
    return MGI_OK;
}

mgi_status_t mgi_flow_open(mgi_flow_t *flow, mgi_service_t *service, int rank,
                           const mgi_rail_list_t *rails)
{
    *flow = (mgi_flow_t){
        service, rank, calloc(MGI_MAX_RAILS, sizeof(mgi_flow_rail_t)), .limit = MGI_MAX_SLOTS,
        .probe = {.allowed_rails = MGI_ALL_RAILS, .is_urgent = true, .flow = flow}};
    if (!flow->rails)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a rail");
    service->flows[rank] = flow;
    for (uint32_t i = 0; i < rails->count; i++) {
        const mgi_status_t status =
            mgi_flow_add_rail(flow, &rails->items[i].path, rails->items[i].is_spare);
        if (status != MGI_OK) {
            mgi_flow_close(flow);
            return status;
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_flow_add_rail(mgi_flow_t *flow, const mgi_rail_path_t *path, bool is_spare)
{
    MGI_TRY(mgi_flow_replace_rail(flow, flow->rail_count, path));
    flow->rails[flow->rail_count].is_spare = is_spare;
    flow->main_count += flow->main_count == flow->rail_count++ && !is_spare;
    return MGI_OK;
}

void mgi_flow_close(mgi_flow_t *flow)
{
    if (!flow->rails)
        return;
    for (uint32_t slot = 0; slot < flow->packet_count; slot++)
        mgi_packet_cancel(flow->packets[slot]);
    mgi_packet_cancel(&flow->probe);
    mgi_flow_cancel_incoming(flow, NULL, NULL);
    flow->service->flows[flow->rank] = NULL;
    MGI_EACH_FLOW_RAIL (entry, flow)
        entry->rail->users--;
    for (uint32_t slot = 0; slot < flow->packet_count; slot++)
        free(flow->packets[slot]);
    free(flow->packets);
    free(flow->slots);
    free(flow->rails);
    *flow = (mgi_flow_t){flow->service, .rank = flow->rank};
}

void mgi_flow_need(mgi_flow_t *flow, bool is_needed)
{
    mgi_proxy_t *proxy = flow->service->proxy;
    if (is_needed && !flow->is_needed)
        mgi_proxy_check_by(proxy, flow->rails->rail->is_up
                                      ? mgi_after_ms(proxy->now, mgi_ping_ms(proxy->engine))
                                      : proxy->now);
    flow->is_needed = is_needed;
}

void mgi_flow_connect(mgi_flow_t *flow)
{
    const mgi_proxy_t *proxy = flow->service->proxy;
    MGI_EACH_FLOW_RAIL (entry, flow) {
        mgi_rail_t *rail = entry->rail;
        if (!rail->generation && !rail->failures && rail->path.hop_count == 1 && !entry->is_spare &&
            proxy->engine->peer_table->rank < flow->rank)
            rail->reconnect_at =
                mgi_after_ms(proxy->now, mgi_min(CONNECT_LEAD_MS, proxy->engine->heartbeat_ms / 4));
    }
    mgi_flow_need(flow, true);
    mgi_proxy_check_by(flow->service->proxy, proxy->now);
}

mgi_status_t mgi_flow_check_connected(mgi_flow_t *flow)
{
    const mgi_proxy_t *proxy = flow->service->proxy;
    bool has_any = false, is_settled = true, all_have_failed = true;
    MGI_EACH_FLOW_RAIL (entry, flow) {
        const mgi_rail_t *rail = entry->rail;
        has_any |= rail->is_up;
        is_settled &= rail->is_up || rail->failures || (entry->is_spare && !entry->is_wanted) ||
                      mgi_rail_is_late(proxy->engine->peer_table, &rail->path);
        all_have_failed &= entry->is_spare ||
                           (rail->failure == MGI_ERR_NO_ROUTE && rail->failures >= UCX_ATTEMPTS);
    }
    if (!has_any)
        return all_have_failed ? mgi_fail(MGI_ERR_NO_ROUTE, "%s", flow->rails->rail->why)
                               : MGI_AGAIN;
    flow->first_up_at = flow->first_up_at ? flow->first_up_at : proxy->now;
    return is_settled || mgi_has_passed(proxy, flow->first_up_at,
                                        mgi_min(proxy->engine->silence_ms, LONGEST_GRACE_MS))
               ? MGI_OK
               : MGI_AGAIN;
}
