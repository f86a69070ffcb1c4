/* Each port is one NIC, whether it shows as an RDMA device, as an interface, or as both. */
#include "topo/discover.h"
#include "topo/sysfs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_LOWER_DEVICES 4

typedef struct port {
    mgi_line_t name, device, netdev, bus_id, network;
    bool rdma, is_up;
    double gb_per_s;
} port_t;

typedef struct finder {
    mgi_machine_t *machine;
    const char *sysfs;
    const struct ifaddrs *interfaces;
    const char *wanted;
    bool has_peer_memory;
    mgi_names_t netdevs; /* Interfaces that have been handled. */
    mgi_text_t seen;     /* Every name, for an error message. */
} finder_t;

#define SET_LINE(line, ...) snprintf((line).text, sizeof((line).text), __VA_ARGS__)

static bool matches_any(const char *patterns, const char *name)
{
    while (*name && *(patterns += strspn(patterns, ", "))) {
        const int length = (int)strcspn(patterns, ", ");
        mgi_line_t pattern;
        SET_LINE(pattern, "%.*s", length, patterns);
        if (fnmatch(pattern.text, name, 0) == 0)
            return true;
        patterns += length;
    }
    return false;
}

static bool is_container_bridge(const char *name)
{
    return matches_any(
        "docker*,br-????????????,virbr*,cni*,podman*,lxcbr*,lxdbr*,incusbr*,flannel*,"
        "cali*,cilium_*,weave*,kube-*,nodelocaldns",
        name);
}

/* An address's label is its interface's name, optionally followed by a colon and more. */
static bool is_of(const struct ifaddrs *entry, const char *netdev)
{
    const size_t length = strcspn(entry->ifa_name, ":");
    return length == strlen(netdev) && strncmp(entry->ifa_name, netdev, length) == 0;
}

static const unsigned char *address_bytes(const struct sockaddr *address, int family)
{
    return family == AF_INET ? (const void *)&((const struct sockaddr_in *)address)->sin_addr
                             : (const void *)&((const struct sockaddr_in6 *)address)->sin6_addr;
}

/* Names the subnet of the interface's first address of that family, as in 10.1.0.0/16. */
static bool name_subnet(const finder_t *self, const char *netdev, int family, mgi_line_t *name)
{
    for (const struct ifaddrs *entry = self->interfaces; entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || !entry->ifa_netmask || entry->ifa_addr->sa_family != family ||
            !is_of(entry, netdev))
            continue;
        const unsigned char *address = address_bytes(entry->ifa_addr, family);
        const unsigned char *mask = address_bytes(entry->ifa_netmask, family);
        if (family == AF_INET6 && address[0] == 0xfe && (address[1] & 0xc0) == 0x80)
            continue; /* Every interface has a link-local address. */
        unsigned char subnet[16];
        char text[INET6_ADDRSTRLEN];
        int bits = 0;
        for (int i = 0; i < (family == AF_INET ? 4 : 16); i++) {
            subnet[i] = address[i] & mask[i];
            bits += __builtin_popcount(mask[i]);
        }
        SET_LINE(*name, "%s/%d", inet_ntop(family, subnet, text, sizeof(text)), bits);
        return true;
    }
    return false;
}

static bool find_subnet(const finder_t *self, port_t *port)
{
    return name_subnet(self, port->netdev.text, AF_INET, &port->network) ||
           name_subnet(self, port->netdev.text, AF_INET6, &port->network);
}

static bool is_enabled(const finder_t *self, const char *netdev)
{
    const struct ifaddrs *entry = self->interfaces;
    while (entry && !is_of(entry, netdev))
        entry = entry->ifa_next;
    return entry && (entry->ifa_flags & IFF_UP);
}

static mgi_status_t add_late_nic(mgi_topology_t *graph, const port_t *port)
{
    const mgi_late_nic_t nic = {mgi_pool_format(&graph->pool, "%s", port->name.text),
                                mgi_pool_format(&graph->pool, "%s", port->netdev.text),
                                mgi_pool_format(&graph->pool, "%s", port->network.text),
                                port->rdma};
    if (!nic.name || !nic.netdev || !nic.network)
        return MGI_ERR_NO_MEMORY;
    if (mgi_check_name("a name", nic.name) != MGI_OK ||
        (*nic.netdev && mgi_check_name("a name", nic.netdev) != MGI_OK))
        return MGI_OK;
    return mgi_list_push(&graph->pool, &graph->late_nics, nic);
}

static mgi_status_t add_port(finder_t *self, const port_t *port, bool is_wanted_by_default)
{
    mgi_machine_t *machine = self->machine;
    const char *name = mgi_pool_format(&machine->pool, "%s", port->name.text);
    const char *netdev = mgi_pool_format(&machine->pool, "%s", port->netdev.text);
    const char *network = mgi_pool_format(&machine->pool, "%s", port->network.text);
    if (!name || !netdev || !network)
        return MGI_ERR_NO_MEMORY;
    MGI_TRY(mgi_names_add(&machine->pool, &self->netdevs, netdev));
    mgi_text_add(&self->seen, "%s%s", self->seen.length ? ", " : "", name);

    const bool is_usable = port->is_up && *network;
    const bool is_wanted = self->wanted ? matches_any(self->wanted, name) ||
                                              matches_any(self->wanted, port->device.text) ||
                                              matches_any(self->wanted, netdev)
                                        : is_wanted_by_default && is_usable;
    /* An IP address on an enabled interface shows that the port is meant to be used. */
    if (!port->is_up && *network &&
        (self->wanted ? is_wanted
                      : is_wanted_by_default && strchr(network, '/') && is_enabled(self, netdev)))
        MGI_TRY(add_late_nic(machine->graph, port));
    if (!is_usable && (is_wanted || (port->rdma && !self->wanted)))
        MGI_TRY(mgi_graph_note(machine->graph, "%s %s", name,
                               port->is_up ? "has no address" : "is down"));
    if (!is_wanted)
        return MGI_OK;
    if (mgi_check_name("a name", name) != MGI_OK)
        return mgi_graph_note(machine->graph, "%s is left out: its name is not text", name);

    uint32_t card = mgi_machine_find_bus(machine, port->bus_id.text), part;
    if (card == MGI_NONE || mgi_machine_part(machine, card)->vertex.kind != MGI_VERTEX_PCIE_SWITCH)
        card = machine->cpus[0];
    MGI_TRY(mgi_machine_add_port(machine, card, name, port->rdma, &part));
    mgi_part_t *nic = mgi_machine_part(machine, part);
    nic->vertex.netdev = mgi_check_name("a name", netdev) == MGI_OK ? netdev : NULL;
    nic->vertex.down = !is_usable;
    nic->vertex.gb_per_s = mgi_check_rate(port->gb_per_s) == MGI_OK ? port->gb_per_s : 0;
    nic->network = network;
    nic->gpudirect_works = self->has_peer_memory;
    return MGI_OK;
}

/*
 * RoCE names an interface for each GID, and the one with an IP address may be a VLAN on top of the
 * first. An IP-over-InfiniBand interface shares the device's PCI function.
 */
static void find_netdev(const finder_t *self, const char *folder, long number, port_t *port)
{
    port->netdev = mgi_sysfs_read("%s/gid_attrs/ndevs/0", folder);
    glob_t found = mgi_sysfs_find("%s/gid_attrs/ndevs/*", folder);
    port_t other = *port;
    for (size_t i = 0; i < found.gl_pathc && !find_subnet(self, &other); i++)
        other.netdev = mgi_sysfs_read("%s", found.gl_pathv[i]);
    globfree(&found);
    if (find_subnet(self, &other))
        port->netdev = other.netdev;

    found = mgi_sysfs_find("%s/../../device/net/*", folder);
    for (size_t i = 0; !*port->netdev.text && i < found.gl_pathc; i++) {
        if (strtol(mgi_sysfs_read("%s/dev_port", found.gl_pathv[i]).text, NULL, 10) + 1 == number)
            SET_LINE(port->netdev, "%s", basename(found.gl_pathv[i]));
    }
    globfree(&found);
}

/* Whether the port only manages a subnet, or (as its card's VPD says) the host's NVSwitches. */
static bool only_manages(const port_t *port, const char *folder)
{
    char path[PATH_MAX], data[4096];
    snprintf(path, sizeof(path), "%s/../../device/vpd", folder);
    FILE *file = fopen(path, "re");
    const size_t bytes = file ? fread(data, 1, sizeof(data), file) : 0;
    if (file)
        fclose(file);
    return strncmp(port->device.text, "smi", 3) == 0 ||
           (bytes && memmem(data, bytes, "SW_MNG", strlen("SW_MNG")));
}

/* A container sees every device in sysfs, but can open only some. Returns 0 or an errno. */
static int try_to_open(const finder_t *self, const char *device)
{
    int error = ENODEV;
    glob_t found = mgi_sysfs_find("%s/class/infiniband_verbs/uverbs*", self->sysfs);
    for (size_t i = 0; i < found.gl_pathc && error == ENODEV; i++) {
        char path[PATH_MAX];
        if (strcmp(mgi_sysfs_read("%s/ibdev", found.gl_pathv[i]).text, device) != 0)
            continue;
        snprintf(path, sizeof(path), "%s/../dev/infiniband/%s", self->sysfs,
                 basename(found.gl_pathv[i]));
        const int descriptor = open(path, O_RDWR | O_CLOEXEC);
        error = descriptor < 0 ? errno : close(descriptor);
    }
    globfree(&found);
    return error;
}

/* `folder` ends in DEVICE/ports/NUMBER. */
static mgi_status_t add_rdma_port(finder_t *self, const char *folder)
{
    const char *device = folder + strlen(self->sysfs) + strlen("/class/infiniband/"), *rest;
    const long number = strtol(basename(folder), NULL, 10);
    port_t port = {.rdma = true, .bus_id = mgi_sysfs_bus_id("%s/../../device", folder)};
    SET_LINE(port.device, "%.*s", (int)strcspn(device, "/"), device);
    if (number > 1)
        SET_LINE(port.name, "%.200s:%ld", port.device.text, number);
    else
        port.name = port.device;
    const int error = try_to_open(self, port.device.text);
    if (error)
        return mgi_graph_note(self->machine->graph,
                              "%s is left out, since this process cannot open it (%s); give it the "
                              "device's file in /dev/infiniband",
                              port.device.text, strerror(error));
    port.is_up = *mgi_sysfs_read("%s/state", folder).text == '4'; /* "4: ACTIVE" */
    const mgi_line_t rate = mgi_sysfs_read("%s/rate", folder);    /* "200 Gb/sec (4X HDR)" */
    if (mgi_parse_real(rate.text, &port.gb_per_s, &rest))
        port.gb_per_s /= 8;
    find_netdev(self, folder, number, &port);

    const mgi_line_t layer = mgi_sysfs_read("%s/link_layer", folder);
    if (strcmp(layer.text, "InfiniBand") == 0)
        SET_LINE(port.network, "ib-%.19s", mgi_sysfs_read("%s/gids/0", folder).text);
    else if (!find_subnet(self, &port) && strcmp(layer.text, "Ethernet") != 0)
        SET_LINE(port.network, "rdma"); /* EFA has no IP addresses, and one fabric. */
    return add_port(self, &port, !only_manages(&port, folder));
}

/* Returns the bus id. A bond, VLAN or bridge takes that of its first lower device. */
static mgi_line_t find_card(const finder_t *self, const char *netdev)
{
    mgi_line_t name, bus_id = {""};
    SET_LINE(name, "%s", netdev);
    for (int depth = 0; depth < MAX_LOWER_DEVICES && *name.text && !*bus_id.text; depth++) {
        bus_id = mgi_sysfs_bus_id("%s/class/net/%s/device", self->sysfs, name.text);
        glob_t lower = mgi_sysfs_find("%s/class/net/%s/lower_*", self->sysfs, name.text);
        SET_LINE(name, "%s", lower.gl_pathc ? basename(lower.gl_pathv[0]) + strlen("lower_") : "");
        globfree(&lower);
    }
    return bus_id;
}

static mgi_status_t add_interface(finder_t *self, const struct ifaddrs *entry)
{
    /* The kernel sets IFF_RUNNING up to a second after the link has come up. */
    port_t port = {.is_up = (entry->ifa_flags & IFF_UP) &&
                            ((entry->ifa_flags & IFF_RUNNING) ||
                             (entry->ifa_flags & (IFF_LOWER_UP | IFF_DORMANT)) == IFF_LOWER_UP)};
    SET_LINE(port.name, "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
    const char *name = port.name.text;
    if (mgi_names_find(&self->netdevs, name) != MGI_NONE)
        return MGI_OK;
    port.netdev = port.name;
    port.bus_id = find_card(self, name);
    port.rdma = mgi_sysfs_exists("%s/class/net/%s/device/cxi", self->sysfs, name); /* Slingshot */
    const mgi_line_t megabits = mgi_sysfs_read("%s/class/net/%s/speed", self->sysfs, name);
    port.gb_per_s = (double)strtol(megabits.text, NULL, 10) / 8000;
    find_subnet(self, &port);
    return add_port(self, &port, !(entry->ifa_flags & IFF_LOOPBACK) && !is_container_bridge(name));
}

mgi_status_t mgi_discover_nics(mgi_machine_t *machine, const char *sysfs,
                               const struct ifaddrs *interfaces, const char *wanted)
{
    static const char *const peer_memory_modules[] = {"nvidia_peermem", "nv_peer_mem",
                                                      "efa_nv_peermem"};
    finder_t self = {
        .machine = machine, .sysfs = sysfs, .interfaces = interfaces, .wanted = wanted};
    for (size_t i = 0; i < sizeof(peer_memory_modules) / sizeof(peer_memory_modules[0]); i++)
        self.has_peer_memory |= mgi_sysfs_exists("%s/module/%s", sysfs, peer_memory_modules[i]);
    machine->why_no_gpudirect = self.has_peer_memory
                                    ? "NVML does not list the GPU under its PCIe switch"
                                    : "the nvidia_peermem module is not loaded; load it, or set "
                                      "MGI_GDR_FORCE=on if GPUDirect RDMA works through DMA-BUF";

    mgi_status_t status = MGI_OK;
    glob_t ports = mgi_sysfs_find("%s/class/infiniband/*/ports/*", sysfs);
    for (size_t i = 0; status == MGI_OK && i < ports.gl_pathc; i++)
        status = add_rdma_port(&self, ports.gl_pathv[i]);
    globfree(&ports);
    MGI_TRY(status);
    for (const struct ifaddrs *entry = interfaces; entry; entry = entry->ifa_next)
        MGI_TRY(add_interface(&self, entry));

    if (wanted && machine->kind_counts[MGI_VERTEX_NIC] == 0)
        return mgi_fail(MGI_ERR_INVALID,
                        "MGI_NETWORK_IFACES is '%s', which names no NIC; this host has %s", wanted,
                        self.seen.data);
    return MGI_OK;
}
