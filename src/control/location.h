/* Where a controller is, and the addresses at which it listens. */
#ifndef MGI_CONTROL_LOCATION_H
#define MGI_CONTROL_LOCATION_H

#include "net/acceptor.h"

typedef struct mgi_location {
    mgi_address_t address;

    /* Listen on this host's NICs too, since other hosts may know it by another address. */
    bool is_on_nics;
} mgi_location_t;

/*
 * Parses ADDRESS:PORT. A name that does not resolve is retried until the deadline. Fails if the
 * token is too weak for the address.
 */
mgi_status_t mgi_location_find(const char *text, uint16_t default_port, const char *token,
                               uint64_t deadline, mgi_location_t *location);

bool mgi_location_is_private(const mgi_location_t *location);

/* A port of 0 is replaced by the chosen port. */
mgi_status_t mgi_location_listen(mgi_location_t *location, mgi_acceptor_t *acceptor);

/* This host's addresses on the NICs that a job would use, the likeliest first. */
mgi_status_t mgi_nic_addresses(mgi_address_t *addresses, size_t room, size_t *count);

#endif
