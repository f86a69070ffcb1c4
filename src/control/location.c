#include "control/location.h"

#include "base/cancel.h"
#include "base/log.h"
#include "base/settings.h"
#include "control/token.h"
#include "net/interfaces.h"
#include "topo/graph.h"

#define FIRST_RETRY_MS 50
#define LONGEST_RETRY_MS 1000

/* Kubernetes, for one, gives a host its name only some time after it has started. */
static mgi_status_t await_address(const char *text, uint16_t default_port, uint64_t deadline,
                                  mgi_address_t *address, bool *is_host_name)
{
    for (uint64_t ms = FIRST_RETRY_MS;;
         ms = 2 * ms < LONGEST_RETRY_MS ? 2 * ms : LONGEST_RETRY_MS) {
        const mgi_status_t status = mgi_address_look_up(text, default_port, address, is_host_name);
        const uint64_t left_ms = mgi_ms_until(deadline);
        if (status != MGI_AGAIN)
            return status;
        if (!left_ms)
            return deadline
                       ? mgi_fail(MGI_ERR_TIMEOUT, "%s, or raise MGI_JOIN_MS", mgi_last_error())
                       : MGI_ERR_INVALID;
        mgi_debug("%s; trying again", mgi_last_error());
        for (uint64_t slept = 0; slept < ms && slept < left_ms; slept += MGI_CANCEL_MS) {
            mgi_sleep(MGI_CANCEL_MS * MGI_NS_PER_MS);
            MGI_TRY(mgi_cancel_check());
        }
    }
}

mgi_status_t mgi_location_find(const char *text, uint16_t default_port, const char *token,
                               uint64_t deadline, mgi_location_t *location)
{
    bool is_host_name = false;
    MGI_TRY(await_address(text, default_port, deadline, &location->address, &is_host_name));
    MGI_TRY(mgi_address_choose_zone(&location->address));
    /*
     * Debian maps a host's own name to 127.0.1.1. Without a token no other host could join, so in
     * that case loopback is what the user meant.
     */
    location->is_on_nics =
        is_host_name && mgi_address_is_private(&location->address) && mgi_token_is_strong(token);
    return mgi_location_is_private(location)
               ? MGI_OK
               : mgi_token_require(token, mgi_address_format(&location->address).text);
}

bool mgi_location_is_private(const mgi_location_t *location)
{
    return !location->is_on_nics && mgi_address_is_private(&location->address);
}

static bool has_chosen_nics(void)
{
    return mgi_setting_text(&mgi_setting_table[MGI_SETTING_NETWORK_IFACES]);
}

mgi_status_t mgi_nic_addresses(mgi_address_t *addresses, size_t room, size_t *count)
{
    mgi_topology_t *graph = NULL;
    const mgi_status_t status = mgi_topology_discover(NULL, &graph);
    *count = 0;
    for (uint32_t i = 0; graph && i < graph->vertices.count; i++) {
        const mgi_vertex_t *nic = &graph->vertices.items[i];
        if (nic->kind == MGI_VERTEX_NIC)
            *count += mgi_interface_addresses(nic->netdev ? nic->netdev : mgi_vertex_short_id(nic),
                                              addresses + *count, room - *count);
    }
    mgi_topology_destroy(graph);
    if (has_chosen_nics())
        return status;
    *count = *count ? *count : mgi_interface_addresses(NULL, addresses, room);
    return MGI_OK;
}

/* Skips an address that cannot be bound: it may be a duplicate, or not be ready yet. */
static mgi_status_t listen_on_nics(mgi_location_t *location, mgi_acceptor_t *acceptor)
{
    mgi_address_t addresses[MGI_MAX_LISTENERS - 1];
    size_t count;
    MGI_TRY(mgi_nic_addresses(addresses, MGI_MAX_LISTENERS - 1, &count));
    for (mgi_address_t *at = addresses; at < addresses + count; at++) {
        mgi_address_set_port(at, mgi_address_port(&location->address));
        if (mgi_acceptor_listen(acceptor, at) == MGI_OK)
            mgi_address_set_port(&location->address, mgi_address_port(at));
    }
    return MGI_OK;
}

mgi_status_t mgi_location_listen(mgi_location_t *location, mgi_acceptor_t *acceptor)
{
    if (!location->is_on_nics)
        return mgi_acceptor_listen(acceptor, &location->address);
    mgi_address_t first = location->address;
    if (!has_chosen_nics() && first.any.sa_family == AF_INET)
        first.v4.sin_addr.s_addr = htonl(INADDR_ANY);
    const mgi_status_t status = mgi_acceptor_listen(acceptor, &first);
    if (status == MGI_ERR_BUSY)
        return status;
    mgi_address_set_port(&location->address, mgi_address_port(&first));
    /*
     * Behind NAT the address is not this host's. Loopback may stand for an IPv4 or an IPv6 address.
     */
    if (has_chosen_nics() || status != MGI_OK || mgi_address_is_private(&location->address))
        MGI_TRY(listen_on_nics(location, acceptor));
    return acceptor->listener_count ? MGI_OK : mgi_acceptor_listen(acceptor, &first);
}
