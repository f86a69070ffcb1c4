/* Where a controller is, and the addresses at which it listens. */
#ifndef MGI_CONTROL_LOCATION_H
#define MGI_CONTROL_LOCATION_H

#include "net/acceptor.h"

typedef struct mgi_location {
    mgi_address_t address;

    /* Other hosts may know it by another address, so it listens on this host's NICs as well. */
    bool is_on_nics;
} mgi_location_t;

/*
 * Reads ADDRESS:PORT, and tries a name that does not resolve again until the deadline. It fails
 * if the address needs a better token.
 */
mgi_status_t mgi_location_find(const char *text, uint16_t default_port, const char *token,
                               uint64_t deadline, mgi_location_t *location);

bool mgi_location_is_private(const mgi_location_t *location);

/* A port of 0 becomes the one that was chosen. */
mgi_status_t mgi_location_listen(mgi_location_t *location, mgi_acceptor_t *acceptor);

/* This host's addresses on the NICs that a job would use, the likeliest first. */
mgi_status_t mgi_nic_addresses(mgi_address_t *addresses, size_t room, size_t *count);

#endif
