#include "net/address.h"

#include "base/settings.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NAME_OFFSET (offsetof(struct sockaddr_un, sun_path) + 1)

static mgi_address_t of_internet(const struct sockaddr *given)
{
    mgi_address_t address = {.length = given->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                                   : sizeof(struct sockaddr_in6)};
    memcpy(&address, given, address.length);
    return address;
}

static mgi_status_t parse_local(const char *name, mgi_address_t *address)
{
    const size_t length = strlen(name);
    if (length == 0 || length >= sizeof(address->local.sun_path))
        return mgi_fail(MGI_ERR_INVALID, "a local socket's name has 1 to %zu bytes",
                        sizeof(address->local.sun_path) - 1);
    *address =
        (mgi_address_t){.local.sun_family = AF_UNIX, .length = (socklen_t)(NAME_OFFSET + length)};
    memcpy(address->local.sun_path + 1, name, length);
    return MGI_OK;
}

/* Prefers IPv4, so that hosts with and without IPv6 agree. */
static mgi_status_t resolve(const char *host, bool may_resolve, mgi_address_t *address)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                                   .ai_flags = may_resolve ? 0 : AI_NUMERICHOST};
    struct addrinfo *found;
    const int error = getaddrinfo(host, NULL, &hints, &found);
    if (error || !found)
        return mgi_fail(MGI_ERR_INVALID, "cannot look up '%s' (%s); give its IP address", host,
                        gai_strerror(error));
    const struct addrinfo *best = found;
    for (const struct addrinfo *at = found; at && best->ai_family != AF_INET; at = at->ai_next)
        best = at->ai_family == AF_INET ? at : best;
    *address = of_internet(best->ai_addr);
    freeaddrinfo(found);
    return MGI_OK;
}

mgi_status_t mgi_address_parse(const char *text, uint16_t default_port, bool may_resolve,
                               mgi_address_t *address)
{
    if (*text == '@')
        return parse_local(text + 1, address);
    const char *colon = strrchr(text, ':'), *bracket = *text == '[' ? strchr(text, ']') : NULL;
    if (bracket ? colon < bracket : colon != strchr(text, ':'))
        colon = NULL; /* It is part of an IPv6 address. */
    const char *start = text + !!bracket, *end = bracket ? bracket
                                                 : colon ? colon
                                                         : strchr(text, 0);
    uint64_t port = default_port;
    char host[256];
    if (end == start || (size_t)(end - start) >= sizeof(host) ||
        (bracket && bracket[1] && colon != bracket + 1) ||
        (colon && (!mgi_parse_number(colon + 1, &port) || port > UINT16_MAX)))
        return mgi_fail(MGI_ERR_INVALID, "'%s' must be ADDRESS:PORT, as in 10.0.0.1:20000", text);
    snprintf(host, sizeof(host), "%.*s", (int)(end - start), start);
    MGI_TRY(resolve(host, may_resolve, address));
    mgi_address_set_port(address, (uint16_t)port);
    return MGI_OK;
}

mgi_address_text_t mgi_address_format(const mgi_address_t *address)
{
    mgi_address_text_t result = {"a local process"};
    char host[INET6_ADDRSTRLEN];
    if (address->any.sa_family == AF_INET)
        snprintf(result.text, sizeof(result.text), "%s:%u",
                 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
                 ntohs(address->v4.sin_port));
    else if (address->any.sa_family == AF_INET6)
        snprintf(result.text, sizeof(result.text), "[%s]:%u",
                 inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
                 ntohs(address->v6.sin6_port));
    else if (address->length > NAME_OFFSET)
        snprintf(result.text, sizeof(result.text), "@%.*s", (int)(address->length - NAME_OFFSET),
                 address->local.sun_path + 1);
    return result;
}

bool mgi_address_is_private(const mgi_address_t *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return address->any.sa_family != AF_INET6 || IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool mgi_address_is_wildcard(const mgi_address_t *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

void mgi_address_set_port(mgi_address_t *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else if (address->any.sa_family == AF_INET6)
        address->v6.sin6_port = htons(port);
}

static bool is_usable(const struct ifaddrs *entry)
{
    const struct sockaddr *any = entry->ifa_addr;
    if (!any || (any->sa_family != AF_INET && any->sa_family != AF_INET6))
        return false;
    const mgi_address_t address = of_internet(any);
    return any->sa_family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
}

bool mgi_address_of_interface(const char *name, mgi_address_t *address)
{
    struct ifaddrs *all;
    *address = (mgi_address_t){0};
    if (getifaddrs(&all) != 0)
        return false;
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        if (is_usable(entry) && strcmp(entry->ifa_name, name) == 0 &&
            address->any.sa_family != AF_INET)
            *address = of_internet(entry->ifa_addr);
    }
    freeifaddrs(all);
    return address->length;
}

bool mgi_interface_of_address(const mgi_address_t *address, char name[IF_NAMESIZE])
{
    struct ifaddrs *all;
    mgi_address_t wanted = *address;
    mgi_address_set_port(&wanted, 0);
    *name = '\0';
    if (getifaddrs(&all) != 0)
        return false;
    for (const struct ifaddrs *entry = all; entry && !*name; entry = entry->ifa_next) {
        if (is_usable(entry) && entry->ifa_addr->sa_family == wanted.any.sa_family &&
            memcmp(entry->ifa_addr, &wanted, wanted.length) == 0)
            snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                     entry->ifa_name);
    }
    freeifaddrs(all);
    return *name;
}

/* Connecting a datagram socket asks the routing table, and sends nothing. */
bool mgi_address_facing(const mgi_address_t *target, mgi_address_t *own)
{
    const int probe = socket(target->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    *own = (mgi_address_t){.length = sizeof(own->local)};
    const bool ok = connect(probe, &target->any, target->length) == 0 &&
                    getsockname(probe, &own->any, &own->length) == 0;
    close(probe);
    mgi_address_set_port(own, 0);
    return ok;
}
