#include "topo/discover.h"
#include "topo/hardware.h"
#include "topo/nvml.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#define MAX_SLICES 64
#define NODE_WORDS 16
#define WORD_BITS (CHAR_BIT * sizeof(unsigned long))

typedef struct gpu {
    mgi_nvml_device_t device;
    uint32_t part;
    const char *domain; /* NULL if the GPU is in no NVLink domain. */
} gpu_t;

typedef struct finder {
    mgi_machine_t *machine;
    mgi_nvml_t nvml;
    MGI_LIST(gpu_t) gpus;
} finder_t;

static uint32_t nearest_cpu(const finder_t *self, mgi_nvml_device_t device)
{
    const mgi_machine_t *machine = self->machine;
    unsigned long nodes[NODE_WORDS] = {0};
    const bool is_known =
        mgi_nvml_query(&self->nvml, GetMemoryAffinity, device, NODE_WORDS, nodes, 0);
    for (uint32_t i = 0; is_known && i < machine->kind_counts[MGI_VERTEX_CPU]; i++) {
        const size_t node = (size_t)mgi_machine_part(machine, machine->cpus[i])->vertex.numa_node;
        if (node < NODE_WORDS * WORD_BITS && nodes[node / WORD_BITS] >> node % WORD_BITS & 1)
            return machine->cpus[i];
    }
    return machine->cpus[0];
}

/* A sandbox may hide the PCI tree. The GPU is then attached directly to its CPU. */
static mgi_status_t place_gpu(finder_t *self, mgi_nvml_device_t device, uint32_t *part)
{
    mgi_machine_t *machine = self->machine;
    mgi_nvml_pci_t pci = {0};
    const bool has_address = mgi_nvml_query(&self->nvml, GetPciInfo_v3, device, &pci);
    *part = has_address ? mgi_machine_find_bus(machine, pci.bus_id) : MGI_NONE;
    if (*part != MGI_NONE && mgi_machine_part(machine, *part)->is_left_out)
        return MGI_OK;
    MGI_TRY(mgi_machine_add(machine, MGI_VERTEX_GPU, nearest_cpu(self, device), part));
    if (!has_address)
        return MGI_OK;
    const char *bus_id =
        mgi_pool_format(&machine->pool, "%04x:%02x:%02x.0", pci.domain, pci.bus, pci.device);
    mgi_machine_part(machine, *part)->vertex.bus_id = bus_id;
    return bus_id ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t query_text(finder_t *self, int (*query)(mgi_nvml_device_t, char *, unsigned),
                               mgi_nvml_device_t device, const char **text)
{
    char buffer[MGI_NVML_TEXT_BYTES + 1] = "";
    if (!query || query(device, buffer, MGI_NVML_TEXT_BYTES) != MGI_NVML_OK || !*buffer)
        return MGI_OK;
    *text = mgi_pool_format(&self->machine->pool, "%s", buffer);
    return *text ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t list_slices(finder_t *self, mgi_nvml_device_t device, mgi_vertex_t *gpu)
{
    unsigned most = 0;
    const char **slices;
    if (!mgi_nvml_query(&self->nvml, GetMaxMigDeviceCount, device, &most))
        return MGI_OK;
    MGI_TRY(mgi_pool_new(&self->machine->pool, slices, MAX_SLICES));
    gpu->slices = slices;
    for (unsigned i = 0; i < most && i < MAX_SLICES; i++) {
        mgi_nvml_device_t slice;
        if (mgi_nvml_query(&self->nvml, GetMigDeviceHandleByIndex, device, i, &slice))
            MGI_TRY(query_text(self, self->nvml.GetUUID, slice, &slices[gpu->slice_count]));
        gpu->slice_count += slices[gpu->slice_count] != NULL;
    }
    return MGI_OK;
}

/* An idle GPU slows its link, and sysfs shows that low rate at both ends. So ask NVML. */
static void set_pcie_rate(const finder_t *self, mgi_nvml_device_t device, mgi_part_t *gpu)
{
    unsigned generation = 0, lanes = 0;
    if (!mgi_nvml_query(&self->nvml, GetMaxPcieLinkGeneration, device, &generation) ||
        !mgi_nvml_query(&self->nvml, GetCurrPcieLinkWidth, device, &lanes) || !generation || !lanes)
        return;
    mgi_part_t *port = mgi_machine_part(self->machine, gpu->parent);
    const double rate = mgi_pcie_rate_of_generation(generation, lanes);
    if (port->vertex.kind == MGI_VERTEX_PCIE_SWITCH && port->pcie_gb_per_s < rate)
        port->pcie_gb_per_s = rate;
    gpu->pcie_gb_per_s = rate;
    gpu->is_pcie_highest = true;
}

/* GPUs reach each other if their cluster and clique match. A standalone host's cluster is 0. */
static mgi_status_t find_domain(finder_t *self, mgi_nvml_device_t device, const char **domain)
{
    static const unsigned char none[sizeof(((mgi_nvml_fabric_t *)0)->cluster)];
    mgi_nvml_fabric_v2_t answer = {.version = MGI_NVML_FABRIC_V2};
    const mgi_nvml_fabric_t *fabric = &answer.fabric;
    if (!mgi_nvml_query(&self->nvml, GetGpuFabricInfoV, device, &answer) &&
        !mgi_nvml_query(&self->nvml, GetGpuFabricInfo, device, &answer.fabric))
        return MGI_OK;
    if (fabric->state == MGI_NVML_FABRIC_STARTING || fabric->state == MGI_NVML_FABRIC_JOINING ||
        (fabric->state == MGI_NVML_FABRIC_JOINED && fabric->result != MGI_NVML_OK))
        return mgi_graph_note(self->machine->graph,
                              "a GPU has not joined its NVLink fabric, so it is in no domain; see "
                              "`nvidia-smi -q` and the fabric manager's log");
    if (fabric->state != MGI_NVML_FABRIC_JOINED || memcmp(fabric->cluster, none, sizeof(none)) == 0)
        return MGI_OK;
    char cluster[2 * sizeof(none) + 1];
    for (size_t i = 0; i < sizeof(none); i++)
        snprintf(cluster + 2 * i, 3, "%02x", fabric->cluster[i]);
    *domain = mgi_pool_format(&self->machine->pool, "nvlink:%s.%u", cluster, fabric->clique);
    return *domain ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t add_gpu(finder_t *self, mgi_nvml_device_t device)
{
    uint32_t part;
    int major = 0, minor = 0;
    const char *domain = NULL;
    MGI_TRY(place_gpu(self, device, &part));
    mgi_part_t *gpu = mgi_machine_part(self->machine, part);
    gpu->is_left_out = false;
    gpu->gpudirect_works = true;
    set_pcie_rate(self, device, gpu);
    if (mgi_nvml_query(&self->nvml, GetCudaComputeCapability, device, &major, &minor))
        gpu->nvlink_gb_per_s = mgi_nvlink_rate_of_sm((unsigned)(10 * major + minor));
    MGI_TRY(query_text(self, self->nvml.GetUUID, device, &gpu->vertex.uuid));
    MGI_TRY(query_text(self, self->nvml.GetName, device, &gpu->vertex.model));
    MGI_TRY(list_slices(self, device, &gpu->vertex));
    MGI_TRY(find_domain(self, device, &domain));
    return mgi_list_push(&self->machine->pool, &self->gpus, (gpu_t){device, part, domain});
}

/* Sets `*part` to MGI_NONE if the link leads to no device that this process can use. */
static mgi_status_t find_far_end(finder_t *self, gpu_t gpu, unsigned link, uint32_t *part)
{
    mgi_machine_t *machine = self->machine;
    unsigned type;
    mgi_nvml_pci_t pci = {0};
    if (!mgi_nvml_query(&self->nvml, GetNvLinkRemoteDeviceType, gpu.device, link, &type))
        type = MGI_NVML_TO_UNKNOWN;
    if (type == MGI_NVML_TO_SWITCH)
        return gpu.domain ? mgi_machine_domain(machine, gpu.domain, part)
                          : mgi_machine_nvswitch(machine, part);
    if (type == MGI_NVML_TO_IBM_CPU) {
        *part = nearest_cpu(self, gpu.device);
        return MGI_OK;
    }
    *part = mgi_nvml_query(&self->nvml, GetNvLinkRemotePciInfo_v2, gpu.device, link, &pci)
                ? mgi_machine_find_bus(machine, pci.bus_id)
                : MGI_NONE;
    const mgi_part_t *far = *part == MGI_NONE ? NULL : mgi_machine_part(machine, *part);
    if (far && far->vertex.kind == MGI_VERTEX_GPU && !far->is_left_out && *part != gpu.part)
        return MGI_OK;
    *part = MGI_NONE;
    return mgi_graph_note(machine->graph,
                          "NVLinks to devices that this process cannot see are left out");
}

static mgi_status_t add_nvlinks(finder_t *self, gpu_t gpu)
{
    for (unsigned link = 0; link < MGI_NVML_MOST_LINKS; link++) {
        unsigned is_active = 0;
        uint32_t far;
        if (!mgi_nvml_query(&self->nvml, GetNvLinkState, gpu.device, link, &is_active) ||
            is_active != 1)
            continue;
        MGI_TRY(find_far_end(self, gpu, link, &far));
        if (far != MGI_NONE)
            MGI_TRY(mgi_machine_bond(self->machine, (mgi_bond_t){gpu.part, far, 1, 0}));
    }
    return MGI_OK;
}

/* Returns 0 for a field that the GPU or its driver lacks. */
static unsigned query_field(const finder_t *self, mgi_nvml_device_t device, unsigned id,
                            unsigned link)
{
    mgi_nvml_field_t field = {.id = id, .link = link};
    const bool is_known = mgi_nvml_query(&self->nvml, GetFieldValues, device, 1, &field) &&
                          field.result == MGI_NVML_OK;
    return is_known ? field.value : 0;
}

/* NVLink-C2C joins a GPU to its Grace CPU, and carries all its traffic with host memory. */
static mgi_status_t add_c2c_links(finder_t *self, gpu_t gpu)
{
    const unsigned count = query_field(self, gpu.device, MGI_NVML_C2C_LINKS, 0);
    mgi_bond_t bond = {.from = gpu.part, .to = mgi_machine_cpu_above(self->machine, gpu.part)};
    double mb_per_s = 0;
    for (unsigned link = 0; link < count && link < MGI_NVML_MOST_LINKS; link++) {
        if (query_field(self, gpu.device, MGI_NVML_C2C_IS_ACTIVE, link) != 1)
            continue;
        bond.links++;
        mb_per_s += query_field(self, gpu.device, MGI_NVML_C2C_MB_PER_S, link);
    }
    bond.gb_per_s = mb_per_s / 1000;
    return bond.gb_per_s > 0 ? mgi_machine_bond(self->machine, bond) : MGI_OK;
}

static uint32_t links_between(const mgi_machine_t *machine, uint32_t from, uint32_t to)
{
    for (uint32_t i = 0; i < machine->bonds.count; i++) {
        if (machine->bonds.items[i].from == from && machine->bonds.items[i].to == to)
            return machine->bonds.items[i].links;
    }
    return 0;
}

/* A failing link may be up at only one end. */
static void keep_links_up_at_both_ends(mgi_machine_t *machine)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < machine->bonds.count; i++) {
        mgi_bond_t *bond = &machine->bonds.items[i];
        const uint32_t back = links_between(machine, bond->to, bond->from);
        if (mgi_machine_part(machine, bond->to)->vertex.kind == MGI_VERTEX_GPU &&
            back < bond->links)
            bond->links = back;
    }
    for (uint32_t i = 0; i < machine->bonds.count; i++) {
        if (machine->bonds.items[i].links)
            machine->bonds.items[kept++] = machine->bonds.items[i];
    }
    machine->bonds.count = kept;
}

static mgi_status_t add_gpus(finder_t *self)
{
    mgi_machine_t *machine = self->machine;
    unsigned count = 0;
    int result = self->nvml.DeviceGetCount_v2(&count);
    if (result != MGI_NVML_OK)
        return mgi_graph_note(machine->graph, "NVML cannot count the GPUs (%s)",
                              self->nvml.ErrorString(result));

    /* A container's PCI tree also shows the GPUs that it was not given. */
    for (uint32_t i = 0; i < machine->parts.count; i++)
        machine->parts.items[i].is_left_out = machine->parts.items[i].vertex.kind == MGI_VERTEX_GPU;
    for (unsigned i = 0; i < count; i++) {
        mgi_nvml_device_t device;
        result = self->nvml.DeviceGetHandleByIndex_v2(i, &device);
        MGI_TRY(result == MGI_NVML_OK
                    ? add_gpu(self, device)
                    : mgi_graph_note(machine->graph, "NVML's GPU %u is left out (%s)", i,
                                     self->nvml.ErrorString(result)));
    }
    machine->bonds.count = 0;
    machine->lists_nvlinks = true;
    for (uint32_t i = 0; i < self->gpus.count; i++) {
        MGI_TRY(add_nvlinks(self, self->gpus.items[i]));
        MGI_TRY(add_c2c_links(self, self->gpus.items[i]));
    }
    keep_links_up_at_both_ends(machine);
    return MGI_OK;
}

mgi_status_t mgi_discover_gpus(mgi_machine_t *machine)
{
    finder_t self = {.machine = machine};
    if (mgi_nvml_open(&self.nvml) != MGI_OK)
        return mgi_graph_note(machine->graph, "%s, so GPUs are known from the PCI tree alone",
                              mgi_last_error());
    const mgi_status_t status = add_gpus(&self);
    self.nvml.Shutdown();
    return status;
}
