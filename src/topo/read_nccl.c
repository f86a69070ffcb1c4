/* Reads NCCL's topology XML: a dump of what NCCL found, or a cloud's file of bare PCI devices. */
#include "topo/hardware.h"
#include "topo/readers.h"

#include <string.h>

#define MELLANOX 0x15b3

static bool has_child(const mgi_element_t *element, const char *name)
{
    for (const mgi_element_t *child = element->first_child; child; child = child->next) {
        if (mgi_xml_is(child, name))
            return true;
    }
    return false;
}

static mgi_status_t read_link_rate(const mgi_element_t *pci, double *rate)
{
    const char *speed = mgi_xml_get(pci, "link_speed"), *unit;
    int lanes = 0;
    double gigatransfers;
    MGI_TRY(mgi_xml_integer(pci, "link_width", 10, &lanes));
    if (!speed || strncmp(speed, "Unknown", strlen("Unknown")) == 0)
        return MGI_OK;
    if (!mgi_parse_real(speed, &gigatransfers, &unit) || !strstr(unit, "GT/s") || gigatransfers < 0)
        return mgi_fail(MGI_ERR_INVALID, "link_speed is '%s'; it must be a rate such as 16 GT/s",
                        speed);
    if (lanes < 0)
        return mgi_fail(MGI_ERR_INVALID, "link_width is %d; it must not be negative", lanes);
    /* A virtual function reports 255 lanes, for "unknown". */
    *rate = lanes == 255 ? 0 : mgi_pcie_rate(gigatransfers, (unsigned)lanes);
    return *rate != 0 ? mgi_check_rate(*rate) : MGI_OK;
}

static mgi_status_t read_pci(mgi_machine_t *machine, mgi_element_t *pci)
{
    int class_id = 0, vendor = 0, device = 0;
    double rate = 0;
    MGI_TRY(mgi_xml_integer(pci, "class", 16, &class_id));
    MGI_TRY(mgi_xml_integer(pci, "vendor", 16, &vendor));
    MGI_TRY(mgi_xml_integer(pci, "device", 16, &device));
    MGI_TRY(read_link_rate(pci, &rate));
    const mgi_pci_id_t id = {(uint32_t)class_id >> 8, (uint32_t)vendor, (uint32_t)device};
    const bool is_gpu = mgi_pci_is_gpu(id) || (!id.vendor && has_child(pci, "gpu"));
    const char *bus_id = mgi_xml_get(pci, "busid");
    if (is_gpu && mgi_machine_find_bus(machine, bus_id) != MGI_NONE)
        return mgi_fail(MGI_ERR_INVALID, "the GPU's busid %s is there twice", bus_id);
    MGI_TRY(mgi_machine_note_foreign(machine, id));
    const uint32_t card = mgi_pci_is_nic(id) ? mgi_machine_find_bus(machine, bus_id) : MGI_NONE;
    if (card != MGI_NONE) {
        pci->mark = card;
        return MGI_OK;
    }

    MGI_TRY(mgi_machine_add(machine, is_gpu ? MGI_VERTEX_GPU : MGI_VERTEX_PCIE_SWITCH,
                            pci->parent->mark, &pci->mark));
    mgi_part_t *part = mgi_machine_part(machine, pci->mark);
    part->vertex.bus_id = bus_id;
    part->pcie_gb_per_s = rate;
    if (is_gpu)
        part->nvlink_gb_per_s = mgi_nvlink_rate_of_device(id.device);
    if (is_gpu || !mgi_pci_is_nic(id) || has_child(pci, "nic"))
        return MGI_OK;
    uint32_t port;
    return mgi_machine_add_port(machine, pci->mark, NULL,
                                mgi_pci_is_rdma(id) || id.vendor == MELLANOX, &port);
}

static bool names_rdma_device(const char *name)
{
    static const char *const stems[] = {"mlx",   "cxi", "efa",   "rdmap", "hfi",  "bnxt_re",
                                        "irdma", "qib", "ionic", "roce",  "erdma"};
    for (size_t i = 0; name && i < sizeof(stems) / sizeof(stems[0]); i++) {
        if (strncmp(name, stems[i], strlen(stems[i])) == 0)
            return true;
    }
    return false;
}

/* "mlx5_0_dma" is a second PCIe path into the port "mlx5_0", from near a GPU. */
static size_t stem_bytes(const char *name, size_t bytes)
{
    return bytes > 4 && memcmp(name + bytes - 4, "_dma", 4) == 0 ? bytes - 4 : bytes;
}

static uint32_t find_port(const mgi_machine_t *machine, const char *name, size_t bytes)
{
    bytes = stem_bytes(name, bytes);
    for (uint32_t i = 0; i < machine->parts.count; i++) {
        const mgi_part_t *part = mgi_machine_part(machine, i);
        const char *id = part->vertex.id;
        if (id && !part->is_left_out && strncmp(id, name, bytes) == 0 &&
            stem_bytes(id, strlen(id)) == bytes)
            return i;
    }
    return MGI_NONE;
}

static bool is_merged(const mgi_element_t *net)
{
    const char *name = mgi_xml_get(net, "name");
    return name && strchr(name, '+');
}

/*
 * NCCL may list a port many times: under each CPU if it cannot locate it, once per plugin, and in a
 * merged device such as "mlx5_0+mlx5_1". The listing with the most exact location is kept.
 */
static bool is_listed(mgi_machine_t *machine, const mgi_element_t *net, const char *name)
{
    uint32_t known = MGI_NONE;
    for (const char *at = name; known == MGI_NONE && *at; at += *at == '+') {
        const size_t bytes = strcspn(at, "+");
        known = find_port(machine, at, bytes);
        at += bytes;
    }
    if (known == MGI_NONE || is_merged(net))
        return known != MGI_NONE;
    mgi_part_t *port = mgi_machine_part(machine, known);
    port->is_left_out =
        strlen(name) > strlen(port->vertex.id) ||
        (!port->vertex.bus_id && mgi_machine_part(machine, net->mark)->vertex.bus_id);
    return !port->is_left_out;
}

/* The ports of one device share its name, so all but the first append their number. */
static mgi_status_t name_port(mgi_machine_t *machine, const mgi_element_t *net, const char **name)
{
    const char *number = mgi_xml_get(net, "port");
    const mgi_element_t *first = net->parent->first_child;
    if (!(*name = mgi_xml_get(net, "name")))
        return MGI_OK;
    MGI_TRY(mgi_check_name("the name", *name));
    if (!number || !mgi_xml_has(first, "name", *name) || !mgi_xml_get(first, "port") ||
        mgi_xml_has(first, "port", number))
        return MGI_OK;
    *name = mgi_pool_format(&machine->pool, "%s:%s", *name, number);
    return *name ? MGI_OK : MGI_ERR_NO_MEMORY;
}

static mgi_status_t read_net(mgi_machine_t *machine, const mgi_element_t *net)
{
    const char *name;
    const bool gdr = mgi_xml_has(net, "gdr", "1");
    double megabits = 0;
    uint32_t port;
    MGI_TRY(name_port(machine, net, &name));
    if (name && is_listed(machine, net, name))
        return MGI_OK;
    if (!mgi_xml_has(net, "speed", "-1"))
        MGI_TRY(mgi_xml_real(net, "speed", &megabits));
    if (megabits != 0)
        MGI_TRY(mgi_check_rate(megabits / 8000));
    MGI_TRY(mgi_machine_add_port(machine, net->mark, name, gdr || names_rdma_device(name), &port));
    mgi_machine_part(machine, port)->vertex.gb_per_s = megabits / 8000;
    mgi_machine_part(machine, port)->gpudirect_works = gdr;
    return MGI_OK;
}

static mgi_status_t read_gpu(mgi_part_t *gpu, const mgi_element_t *element)
{
    int sm = 0;
    MGI_TRY(mgi_xml_integer(element, "sm", 10, &sm));
    if (sm > 0)
        gpu->nvlink_gb_per_s = mgi_nvlink_rate_of_sm((unsigned)sm);
    gpu->gpudirect_works = mgi_xml_has(element, "gdr", "1");
    return MGI_OK;
}

/* An element's `mark` is its part, or else its parent's part. */
static mgi_status_t read_element(mgi_machine_t *machine, mgi_element_t *element)
{
    element->mark = element->parent->mark;
    if (mgi_xml_is(element, "xgmi") || (mgi_xml_is(element, "gpu") && mgi_xml_get(element, "gcn")))
        return mgi_fail(MGI_ERR_UNSUPPORTED, "the file is RCCL's, with AMD's GPUs: " MGI_NO_AMD);
    if (mgi_xml_is(element, "cpu")) {
        const char *host = mgi_xml_get(element->parent->first_child, "host_hash");
        int node = -1;
        if (host && mgi_xml_get(element, "host_hash") && !mgi_xml_has(element, "host_hash", host))
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "the file describes several hosts; keep the <cpu> elements of one");
        MGI_TRY(mgi_xml_integer(element, "numaid", 10, &node));
        return mgi_machine_cpu(machine, node, &element->mark);
    }
    if (element->mark == MGI_NONE)
        return mgi_xml_is(element, "pci") || mgi_xml_is(element, "nic")
                   ? mgi_fail(MGI_ERR_INVALID, "<%s> must be inside a <cpu>", element->name)
                   : MGI_OK;

    mgi_part_t *above = mgi_machine_part(machine, element->mark);
    if (above->vertex.kind == MGI_VERTEX_GPU)
        return mgi_xml_is(element, "gpu") ? read_gpu(above, element) : MGI_OK;
    if (mgi_xml_is(element, "pci"))
        return read_pci(machine, element);
    return mgi_xml_is(element, "net") && !is_merged(element) ? read_net(machine, element) : MGI_OK;
}

static mgi_status_t read_bond(mgi_machine_t *machine, const mgi_element_t *link)
{
    int count = 0, target_class = 0;
    double megabytes = 0;
    MGI_TRY(mgi_xml_integer(link, "count", 10, &count));
    MGI_TRY(mgi_xml_integer(link, "tclass", 16, &target_class));
    MGI_TRY(mgi_xml_real(link, "bw", &megabytes));
    if (count < 1)
        return mgi_fail(MGI_ERR_INVALID, "count is %d; it must be at least 1", count);

    const char *target = mgi_xml_get(link, "target");
    mgi_bond_t bond = {link->mark, MGI_NONE, (uint32_t)count, count * megabytes / 1000};
    if (target_class == 0x068000)
        MGI_TRY(mgi_machine_nvswitch(machine, &bond.to));
    else if (target_class == 0x068001 || mgi_xml_is(link, "c2c"))
        bond.to = mgi_machine_cpu_above(machine, bond.from);
    else
        bond.to = mgi_machine_find_bus(machine, target);

    if (bond.to == bond.from)
        return mgi_graph_note(machine->graph, "NVLinks that lead back to their own GPU, as in some "
                                              "virtual machines, are left out");
    if (bond.to == MGI_NONE ||
        mgi_machine_part(machine, bond.to)->vertex.kind == MGI_VERTEX_PCIE_SWITCH)
        return mgi_graph_note(machine->graph,
                              "NVLinks to devices that the file does not list are left out");
    machine->lists_nvlinks = true;
    return mgi_machine_bond(machine, bond);
}

mgi_status_t mgi_read_nccl(mgi_machine_t *machine, mgi_element_t *root)
{
    bool has_gpus = false, has_links = false;
    const mgi_element_t *lister = NULL;
    mgi_element_t *at;
    for (at = root->first_child; at; at = mgi_xml_following(at))
        MGI_TRY_AT(read_element(machine, at), "line %zu", at->line);
    for (at = root->first_child; at; at = mgi_xml_following(at)) {
        if (at->mark == MGI_NONE)
            continue;
        if (mgi_machine_part(machine, at->mark)->vertex.kind != MGI_VERTEX_GPU) {
            if (mgi_xml_is(at, "net") && is_merged(at))
                MGI_TRY_AT(read_net(machine, at), "line %zu", at->line);
            continue;
        }
        has_gpus |= mgi_xml_is(at, "gpu");
        /* Each rank that uses a GPU has a <gpu> of its own, with the same links. */
        const bool is_repeat = lister && lister->mark == at->mark && lister != at->parent;
        if ((mgi_xml_is(at, "nvlink") || mgi_xml_is(at, "c2c")) && !is_repeat) {
            has_links = true;
            lister = at->parent;
            MGI_TRY_AT(read_bond(machine, at), "line %zu", at->line);
        }
    }
    /* NCCL lists a GPU's links whenever it lists the GPU. */
    machine->lists_nvlinks |= has_gpus && !has_links;
    if (machine->parts.count == 0)
        return mgi_fail(MGI_ERR_INVALID, "line %zu: <system> has no <cpu>", root->line);
    return MGI_OK;
}
