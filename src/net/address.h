/* Socket addresses: HOST:PORT, [IPV6%ZONE]:PORT, or @NAME for a local socket with no file. */
#ifndef MGI_NET_ADDRESS_H
#define MGI_NET_ADDRESS_H

#include "base/status.h"

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/un.h>

#define MGI_DEFAULT_PORT 20000

typedef struct mgi_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t length; /* 0 if there is no address. */
} mgi_address_t;

typedef struct mgi_address_text {
    char text[112];
} mgi_address_text_t;

/* Resolves a host name only if `may_resolve` is set. */
mgi_status_t mgi_address_parse(const char *text, uint16_t default_port, bool may_resolve,
                               mgi_address_t *address);

/*
 * Parses a user's address. Returns MGI_AGAIN for a name that does not resolve yet. `is_host_name`
 * is false for a numeric address, and for the names of loopback.
 */
mgi_status_t mgi_address_look_up(const char *text, uint16_t default_port, mgi_address_t *address,
                                 bool *is_host_name);

mgi_address_t mgi_address_of_internet(const struct sockaddr *given);
mgi_address_text_t mgi_address_format(const mgi_address_t *address);

/* Whether the address is loopback or a local socket, which no other host can reach. */
bool mgi_address_is_private(const mgi_address_t *address);

bool mgi_address_is_wildcard(const mgi_address_t *address);

/* A link-local IPv6 address needs a zone: the interface to use, which differs between hosts. */
bool mgi_address_is_link_local(const mgi_address_t *address);

uint16_t mgi_address_port(const mgi_address_t *address);
void mgi_address_set_port(mgi_address_t *address, uint16_t port);

#endif
