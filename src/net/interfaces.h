/* This host's own addresses. Their ports are 0. */
#ifndef MGI_NET_INTERFACES_H
#define MGI_NET_INTERFACES_H

#include "net/address.h"

/*
 * Lists those of one interface, or with NULL of all that are up except loopback. IPv4 comes first,
 * and link-local addresses last.
 */
size_t mgi_interface_addresses(const char *name, mgi_address_t *addresses, size_t room);

/* These give false if there is none. The first takes no link-local address. */
bool mgi_address_of_interface(const char *name, mgi_address_t *address);
bool mgi_address_facing(const mgi_address_t *target, mgi_address_t *own);
bool mgi_interface_of_address(const mgi_address_t *address, char name[IF_NAMESIZE]);

/* Whether the system sends from one of its addresses to another by the interface that has the
 * first.
 */
bool mgi_route_leaves_by(const mgi_address_t *from, const mgi_address_t *to);

/* Gives a link-local address with no zone the interface that has it, or else the only one. */
mgi_status_t mgi_address_choose_zone(mgi_address_t *address);

#endif
