#include "net/address.h"

#include "base/settings.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define NAME_OFFSET (offsetof(struct sockaddr_un, sun_path) + 1)

mgi_address_t mgi_address_of_internet(const struct sockaddr *given)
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
        return mgi_fail(may_resolve ? MGI_AGAIN : MGI_ERR_INVALID,
                        "cannot look up '%s' (%s); give its IP address", host, gai_strerror(error));
    const struct addrinfo *best = found;
    for (const struct addrinfo *at = found; at && best->ai_family != AF_INET; at = at->ai_next)
        best = at->ai_family == AF_INET ? at : best;
    *address = mgi_address_of_internet(best->ai_addr);
    freeaddrinfo(found);
    return MGI_OK;
}

static mgi_status_t read_zone(const char *zone, mgi_address_t *address)
{
    char name[IF_NAMESIZE];
    uint64_t index = if_nametoindex(zone);
    if (!index && !(mgi_parse_number(zone, &index) && if_indextoname((unsigned)index, name)))
        return mgi_fail(MGI_ERR_INVALID,
                        "this host has no interface '%s'; after %% name its own on that link",
                        zone);
    if (mgi_address_is_link_local(address))
        address->v6.sin6_scope_id = (uint32_t)index;
    return MGI_OK;
}

static bool names_loopback(const char *host)
{
    const char *last = strrchr(host, '.');
    return strncasecmp(host, "localhost", strlen("localhost")) == 0 ||
           strncmp(host, "ip6-lo", strlen("ip6-lo")) == 0 ||
           (last && strcasecmp(last, ".localhost") == 0);
}

/* If `is_host_name` is NULL, only numeric addresses are accepted. */
static mgi_status_t parse(const char *text, uint16_t default_port, mgi_address_t *address,
                          bool *is_host_name)
{
    if (*text == '@')
        return parse_local(text + 1, address);
    const char *colon = strrchr(text, ':'), *bracket = *text == '[' ? strchr(text, ']') : NULL;
    if (bracket ? colon < bracket : colon != strchr(text, ':'))
        colon = NULL; /* The colon is part of an IPv6 address. */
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
    char *zone = strchr(host, '%');
    if (zone)
        *zone++ = '\0';
    mgi_status_t status = resolve(host, false, address);
    if (status != MGI_OK && is_host_name && !strpbrk(host, ": /")) {
        *is_host_name = !names_loopback(host);
        status = resolve(host, true, address);
    }
    MGI_TRY(status);
    mgi_address_set_port(address, (uint16_t)port);
    return zone ? read_zone(zone, address) : MGI_OK;
}

mgi_status_t mgi_address_look_up(const char *text, uint16_t default_port, mgi_address_t *address,
                                 bool *is_host_name)
{
    *is_host_name = false;
    return parse(text, default_port, address, is_host_name);
}

mgi_status_t mgi_address_parse(const char *text, uint16_t default_port, bool may_resolve,
                               mgi_address_t *address)
{
    bool is_host_name;
    const mgi_status_t status =
        parse(text, default_port, address, may_resolve ? &is_host_name : NULL);
    return status == MGI_AGAIN ? MGI_ERR_INVALID : status;
}

mgi_address_text_t mgi_address_format(const mgi_address_t *address)
{
    mgi_address_text_t result = {"a local process"};
    char host[INET6_ADDRSTRLEN], zone[IF_NAMESIZE + 1] = "";
    if (mgi_address_is_link_local(address) && address->v6.sin6_scope_id &&
        if_indextoname(address->v6.sin6_scope_id, zone + 1))
        *zone = '%';
    if (address->any.sa_family == AF_INET)
        snprintf(result.text, sizeof(result.text), "%s:%u",
                 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
                 ntohs(address->v4.sin_port));
    else if (address->any.sa_family == AF_INET6)
        snprintf(result.text, sizeof(result.text), "[%s%s]:%u",
                 inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)), zone,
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

bool mgi_address_is_link_local(const mgi_address_t *address)
{
    return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

uint16_t mgi_address_port(const mgi_address_t *address)
{
    return address->any.sa_family == AF_INET    ? ntohs(address->v4.sin_port)
           : address->any.sa_family == AF_INET6 ? ntohs(address->v6.sin6_port)
                                                : 0;
}

void mgi_address_set_port(mgi_address_t *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else if (address->any.sa_family == AF_INET6)
        address->v6.sin6_port = htons(port);
}
