#include "topo/discover.h"

#include "topo/readers.h"
#include "topo/sysfs.h"

#include <errno.h>
#include <hwloc.h>
#include <string.h>
#include <unistd.h>

static mgi_status_t name_host(mgi_machine_t *machine)
{
    machine->host = mgi_setting_text(&mgi_setting_table[MGI_SETTING_HOST]);
    if (machine->host)
        return mgi_check_name("MGI_HOST", machine->host);
    char name[128] = "";
    gethostname(name, sizeof(name) - 1);
    const mgi_line_t boot = mgi_sysfs_read("/proc/sys/kernel/random/boot_id");
    machine->host = mgi_pool_format(&machine->pool, "%s%s%.8s", *name ? name : "host",
                                    *boot.text ? "-" : "", boot.text);
    return machine->host ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static bool load_hwloc(hwloc_topology_t topology)
{
    /* These would start a GPU runtime or connect to a display, for nothing that NVML lacks. */
    static const char *const unwanted[] = {"cuda", "nvml", "opencl", "gl", "rsmi", "levelzero"};
    for (size_t i = 0; i < sizeof(unwanted) / sizeof(unwanted[0]); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    /* A job's share of the cores must not change the host's shape, nor move the caller's thread. */
    return hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                                  HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) == 0 &&
           hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) == 0 &&
           hwloc_topology_load(topology) == 0;
}

/* Going through XML gives a live host and a recorded one the same reader. */
static mgi_status_t discover_tree(mgi_machine_t *machine)
{
    hwloc_topology_t topology;
    char *xml;
    int bytes;
    if (hwloc_topology_init(&topology) != 0)
        return mgi_fail(MGI_ERR_NO_MEMORY, "hwloc does not start: %s", strerror(errno));
    mgi_element_t *root = NULL;
    mgi_status_t status;
    if (load_hwloc(topology) && hwloc_topology_export_xmlbuffer(topology, &xml, &bytes, 0) == 0) {
        size_t used;
        status = mgi_xml_parse(&machine->pool, xml, strlen(xml), 1, &used, &root);
        hwloc_free_xmlbuffer(topology, xml);
    } else {
        status = mgi_fail(MGI_ERR_SYSTEM, "%s", strerror(errno));
    }
    hwloc_topology_destroy(topology);
    if (status == MGI_OK)
        status = mgi_read_hwloc(machine, root, false);
    if (status != MGI_OK)
        return mgi_fail(status, "hwloc cannot describe this host (%s); set MGI_TOPO_FILE",
                        mgi_last_error());
    return MGI_OK;
}

static mgi_status_t discover_nics(mgi_machine_t *machine)
{
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) != 0)
        return mgi_graph_note(machine->graph, "the NICs are unknown: %s", strerror(errno));
    const mgi_status_t status =
        mgi_discover_nics(machine, "/sys", interfaces,
                          mgi_setting_text(&mgi_setting_table[MGI_SETTING_NETWORK_IFACES]));
    freeifaddrs(interfaces);
    return status;
}

mgi_status_t mgi_discover(mgi_machine_t *machine)
{
    MGI_TRY(name_host(machine));
    MGI_TRY(discover_tree(machine));
    MGI_TRY(mgi_discover_gpus(machine));
    MGI_TRY(discover_nics(machine));
    return mgi_machine_build(machine);
}
