#include "topo/discover.h"

#include "base/descriptor.h"
#include "base/fork.h"
#include "topo/readers.h"
#include "topo/sysfs.h"

#include <errno.h>
#include <hwloc.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

mgi_status_t mgi_host_name(char host[MGI_MAX_NAME_BYTES + 1])
{
    const char *given = mgi_setting_text(&mgi_setting_table[MGI_SETTING_HOST]);
    if (given) {
        snprintf(host, MGI_MAX_NAME_BYTES + 1, "%s", given);
        return mgi_check_name("MGI_HOST", given);
    }
    char name[128] = "";
    gethostname(name, sizeof(name) - 1);
    const mgi_line_t boot = mgi_sysfs_read("/proc/sys/kernel/random/boot_id");
    snprintf(host, MGI_MAX_NAME_BYTES + 1, "%s%s%.8s", *name ? name : "host", *boot.text ? "-" : "",
             boot.text);
    return MGI_OK;
}

static bool load_hwloc(hwloc_topology_t topology)
{
    /*
     * These would start a GPU runtime or connect to a display, and add nothing to NVML. "pci" leaks
     * memory, and adds only names to the PCI tree that hwloc reads from sysfs.
     */
    static const char *const unwanted[] = {"cuda", "nvml",      "opencl", "gl",
                                           "rsmi", "levelzero", "pci"};
    for (size_t i = 0; i < sizeof(unwanted) / sizeof(unwanted[0]); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    /* The job's CPU set must not change the host's shape, and the caller must not be rebound. */
    return hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                                  HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) == 0 &&
           hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) == 0 &&
           hwloc_topology_load(topology) == 0;
}

/* hwloc unloads its plugins with its last topology, and libxml2 leaks each time. So keep one. */
static void keep_plugins(void)
{
    static hwloc_topology_t kept;
    hwloc_topology_init(&kept);
}

/* Going through XML gives a live host and a recorded one the same reader. */
static mgi_status_t discover_tree(mgi_machine_t *machine)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    hwloc_topology_t topology;
    char *xml;
    int bytes;
    pthread_once(&once, keep_plugins);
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

#define DISCOVERY_DESCRIPTORS 8

/* The libraries under hwloc initialise themselves without locking. */
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

static void reset_mutex(void)
{
    pthread_mutex_init(&one_at_a_time, NULL);
}

MGI_AFTER_FORK(reset_mutex);

mgi_status_t mgi_discover(mgi_machine_t *machine)
{
    char *host;
    MGI_TRY(mgi_pool_new(&machine->pool, host, MGI_MAX_NAME_BYTES + 1));
    MGI_TRY(mgi_host_name(host));
    machine->host = host;
    /* Without descriptors, an unreadable sysfs file would look like a missing device. */
    MGI_TRY(mgi_descriptors_require(DISCOVERY_DESCRIPTORS));
    pthread_mutex_lock(&one_at_a_time);
    const mgi_status_t status = discover_tree(machine);
    pthread_mutex_unlock(&one_at_a_time);
    MGI_TRY(status);
    MGI_TRY(mgi_discover_gpus(machine));
    MGI_TRY(discover_nics(machine));
    return mgi_machine_build(machine);
}
