#include "net/interfaces.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_ADDRESSES 256

static bool read_entry(const struct ifaddrs *entry, mgi_address_t *address)
{
    const struct sockaddr *any = entry->ifa_addr;
    if (!any || (any->sa_family != AF_INET && any->sa_family != AF_INET6))
        return false;
    *address = mgi_address_of_internet(any);
    return true;
}

static int preference(const mgi_address_t *address)
{
    return (address->any.sa_family == AF_INET6) + mgi_address_is_link_local(address);
}

size_t mgi_interface_addresses(const char *name, mgi_address_t *addresses, size_t room)
{
    struct ifaddrs *all;
    size_t count = 0;
    if (getifaddrs(&all) != 0)
        return 0;
    for (int turn = 0; turn < 3; turn++) {
        for (const struct ifaddrs *entry = all; entry && count < room; entry = entry->ifa_next) {
            mgi_address_t address;
            const bool is_wanted =
                name ? strcmp(entry->ifa_name, name) == 0
                     : (entry->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
            if (is_wanted && read_entry(entry, &address) && preference(&address) == turn)
                addresses[count++] = address;
        }
    }
    freeifaddrs(all);
    return count;
}

bool mgi_address_of_interface(const char *name, mgi_address_t *address)
{
    if (!mgi_interface_addresses(name, address, 1) || mgi_address_is_link_local(address))
        *address = (mgi_address_t){0};
    return address->length;
}

bool mgi_interface_of_address(const mgi_address_t *address, char name[IF_NAMESIZE])
{
    struct ifaddrs *all;
    mgi_address_t wanted = *address, own;
    mgi_address_set_port(&wanted, 0);
    *name = '\0';
    if (getifaddrs(&all) != 0)
        return false;
    for (const struct ifaddrs *entry = all; entry && !*name; entry = entry->ifa_next) {
        if (read_entry(entry, &own) && own.length == wanted.length &&
            memcmp(&own, &wanted, wanted.length) == 0)
            snprintf(name, IF_NAMESIZE, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                     entry->ifa_name);
    }
    freeifaddrs(all);
    return *name;
}

mgi_status_t mgi_address_choose_zone(mgi_address_t *address)
{
    if (!mgi_address_is_link_local(address) || address->v6.sin6_scope_id)
        return MGI_OK;
    mgi_address_t own[MAX_ADDRESSES];
    const size_t count = mgi_interface_addresses(NULL, own, MAX_ADDRESSES);
    uint32_t zone = 0;
    bool is_ambiguous = false;
    for (const mgi_address_t *at = own; at < own + count; at++) {
        if (!mgi_address_is_link_local(at))
            continue;
        is_ambiguous |= zone && zone != at->v6.sin6_scope_id;
        zone = at->v6.sin6_scope_id;
        if (IN6_ARE_ADDR_EQUAL(&at->v6.sin6_addr, &address->v6.sin6_addr)) {
            is_ambiguous = false;
            break;
        }
    }
    if (!zone || is_ambiguous)
        return mgi_fail(MGI_ERR_INVALID,
                        "%s is link-local, and %s of this host's interfaces could reach it; name "
                        "one, as in [fe80::1%%eth0]:20000",
                        mgi_address_format(address).text, zone ? "several" : "none");
    address->v6.sin6_scope_id = zone;
    return MGI_OK;
}

/* Connecting a datagram socket asks the routing table, and sends nothing. */
bool mgi_address_towards(const mgi_address_t *target, mgi_address_t *own)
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

typedef struct route_message {
    struct nlmsghdr header;
    struct rtmsg route;
    char attributes[1024];
} route_message_t;

static void add_address(route_message_t *message, unsigned short type, const mgi_address_t *address)
{
    const bool is_v4 = address->any.sa_family == AF_INET;
    const size_t bytes = is_v4 ? sizeof(address->v4.sin_addr) : sizeof(address->v6.sin6_addr);
    const struct rtattr attribute = {(unsigned short)RTA_LENGTH(bytes), type};
    char *end = (char *)message + message->header.nlmsg_len;
    memcpy(mempcpy(end, &attribute, sizeof(attribute)),
           is_v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, bytes);
    message->header.nlmsg_len += attribute.rta_len;
    message->route.rtm_dst_len = message->route.rtm_src_len = (unsigned char)(8 * bytes);
}

/* Like `ip route get TO from FROM`. */
bool mgi_route_leaves_by(const mgi_address_t *from, const mgi_address_t *to)
{
    char name[IF_NAMESIZE];
    route_message_t message = {
        {NLMSG_LENGTH(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST, 0, 0},
        .route.rtm_family = (unsigned char)to->any.sa_family};
    if (from->any.sa_family != to->any.sa_family || !mgi_interface_of_address(from, name))
        return false;
    add_address(&message, RTA_DST, to);
    add_address(&message, RTA_SRC, from);
    const int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    const bool has_route = kernel >= 0 && send(kernel, &message, message.header.nlmsg_len, 0) > 0 &&
                           recv(kernel, &message, sizeof(message), MSG_DONTWAIT) > 0 &&
                           message.header.nlmsg_type == RTM_NEWROUTE &&
                           message.header.nlmsg_len <= sizeof(message);
    if (kernel >= 0)
        close(kernel);
    long left = has_route ? (long)RTM_PAYLOAD(&message.header) : 0;
    for (struct rtattr *at = RTM_RTA(&message.route); RTA_OK(at, left); at = RTA_NEXT(at, left)) {
        if (at->rta_type == RTA_OIF)
            return *(const unsigned *)RTA_DATA(at) == if_nametoindex(name);
    }
    return false;
}
