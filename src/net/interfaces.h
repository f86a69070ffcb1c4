/* This host's own addresses. Their ports are 0. */
#ifndef MGI_NET_INTERFACES_H
#define MGI_NET_INTERFACES_H

#include "net/address.h"

/*
 * Lists the addresses of one interface; or, if `name` is NULL, of all that are up except loopback.
 * IPv4 comes first, and link-local addresses last.
 */
size_t mgi_interface_addresses(const char *name, mgi_address_t *addresses, size_t room);

/* These return false if there is no match. The first skips link-local addresses. */
bool mgi_address_of_interface(const char *name, mgi_address_t *address);
bool mgi_address_towards(const mgi_address_t *target, mgi_address_t *own);
bool mgi_interface_of_address(const mgi_address_t *address, char name[IF_NAMESIZE]);

/* Whether the route from `from` to `to` leaves by the interface that has `from`. */
bool mgi_route_leaves_by(const mgi_address_t *from, const mgi_address_t *to);

/*
 * Fills in the missing zone of a link-local address: the interface that has the address, or else
 * the only one with a link-local address.
 */
mgi_status_t mgi_address_choose_zone(mgi_address_t *address);

#endif
