/* This host: CPUs and the PCI tree from hwloc, GPUs from NVML, NICs from sysfs. */
#ifndef MGI_TOPO_DISCOVER_H
#define MGI_TOPO_DISCOVER_H

#include "topo/machine.h"

#include <ifaddrs.h>

/* MGI_HOST, or else this host's name and boot id. */
mgi_status_t mgi_host_name(char host[MGI_MAX_NAME_BYTES + 1]);

/* Fills in the machine, and builds its graph. */
mgi_status_t mgi_discover(mgi_machine_t *machine);

/* The steps after hwloc. Without NVML, GPU discovery only leaves a note. */
mgi_status_t mgi_discover_gpus(mgi_machine_t *machine);

/* `sysfs` is the mount point of sysfs. `wanted` is MGI_NETWORK_IFACES, or NULL. */
mgi_status_t mgi_discover_nics(mgi_machine_t *machine, const char *sysfs,
                               const struct ifaddrs *interfaces, const char *wanted);

#endif
