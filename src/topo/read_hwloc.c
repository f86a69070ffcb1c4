/*
 * Reads hwloc's XML, formats 1 to 3. hwloc itself is not used, since it rejects formats newer than
 * its own, prints its errors, and does not say where they are.
 *
 * An object's `mark` is its part. An object with no part takes its parent's.
 */
#include "topo/hardware.h"
#include "topo/readers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_MATRIX_OBJECTS 1024

enum { PORT_ACTIVE = 4, MAX_PORTS = 8 };

typedef struct reader {
    mgi_machine_t *machine;
    mgi_element_t *root;
    int version;
    bool with_ports;
    mgi_indexes_t nodes;              /* Every NUMA node, in the file's order. */
    MGI_LIST(struct indexed) indexed; /* The objects that an NVLink matrix can name. */
} reader_t;

struct indexed {
    int gp_index;
    uint32_t part; /* MGI_NONE for an NVSwitch. */
};

static bool is_object(const mgi_element_t *element, const char *type)
{
    return mgi_xml_is(element, "object") && mgi_xml_has(element, "type", type);
}

static const char *info(const mgi_element_t *object, const char *name)
{
    for (const mgi_element_t *child = object->first_child; child; child = child->next) {
        if (mgi_xml_is(child, "info") && mgi_xml_has(child, "name", name))
            return mgi_xml_get(child, "value");
    }
    return NULL;
}

/* Bitmaps are 32-bit words in hexadecimal, highest first, between commas. An empty word is 0. */
static bool has_bit(const char *bitmap, uint32_t bit)
{
    const char *end = bitmap + strlen(bitmap);
    for (uint32_t word = 0;; word++) {
        const char *comma = memrchr(bitmap, ',', (size_t)(end - bitmap));
        if (word == bit / 32)
            return strtoull(comma ? comma + 1 : bitmap, NULL, 16) >> bit % 32 & 1;
        if (!comma)
            return false;
        end = comma;
    }
}

/* Skips memory with no cores of its own, such as a GPU's: rows cannot be staged there. */
static mgi_status_t read_node(reader_t *self, mgi_element_t *object)
{
    int node = 0;
    const char *cores = mgi_xml_get(object, "cpuset");
    MGI_TRY(mgi_xml_integer(object, "os_index", 10, &node));
    MGI_TRY(mgi_list_push(&self->machine->pool, &self->nodes, (uint32_t)node));
    const bool has_cores = !cores || cores[strspn(cores, "0x,")];
    const bool is_second = object->parent->mark != MGI_NONE && self->version > 1;
    if (!has_cores || is_second || mgi_xml_has(object, "subtype", "GPUMemory"))
        return MGI_OK;
    MGI_TRY(mgi_machine_cpu(self->machine, node, &object->mark));
    object->parent->mark = object->mark;
    return MGI_OK;
}

static uint32_t cpu_of(const mgi_machine_t *machine, const mgi_element_t *object)
{
    const char *nodes = mgi_xml_get(object, "nodeset");
    for (uint32_t i = 0; nodes && i < machine->kind_counts[MGI_VERTEX_CPU]; i++) {
        const int node = mgi_machine_part(machine, machine->cpus[i])->vertex.numa_node;
        if (node >= 0 && has_bit(nodes, (uint32_t)node))
            return machine->cpus[i];
    }
    return object->parent->mark;
}

/* In format 3, the type is a bit mask. */
static bool is_os_device(const reader_t *self, const mgi_element_t *object, bool rdma)
{
    const char *text = mgi_xml_get(object, "osdev_type");
    const long type = text && is_object(object, "OSDev") ? strtol(text, NULL, 10) : 0;
    if (self->version < 3)
        return type == (rdma ? 3 : 2);
    return rdma ? type & 32 : (type & 48) == 16;
}

static const char *netdev_of(const reader_t *self, const mgi_element_t *device, int port)
{
    for (const mgi_element_t *child = device->first_child; child; child = child->next) {
        const char *number = is_os_device(self, child, false) ? info(child, "Port") : "0";
        if ((number ? strtol(number, NULL, 10) : 1) == port)
            return mgi_xml_get(child, "name");
    }
    return NULL;
}

static mgi_status_t read_rdma_device(reader_t *self, const mgi_element_t *object, uint32_t card)
{
    const char *name = mgi_xml_get(object, "name");
    for (int port = 1; port <= MAX_PORTS; port++) {
        char key[32];
        snprintf(key, sizeof(key), "Port%dState", port);
        const char *state = info(object, key), *id = name;
        if (!state && port > 1)
            break;
        if (name && port > 1 && !(id = mgi_pool_format(&self->machine->pool, "%s:%d", name, port)))
            return MGI_ERR_NO_MEMORY;
        uint32_t part;
        MGI_TRY(mgi_machine_add_port(self->machine, card, id, true, &part));
        mgi_vertex_t *nic = &mgi_machine_part(self->machine, part)->vertex;
        nic->down = state && strtol(state, NULL, 10) != PORT_ACTIVE;
        nic->netdev = netdev_of(self, object->parent, port);
    }
    return MGI_OK;
}

/* A port shows as an RDMA device, as an interface, or as both. */
static mgi_status_t read_ports(reader_t *self, const mgi_element_t *device, mgi_pci_id_t id)
{
    mgi_machine_t *machine = self->machine;
    const uint32_t before = machine->parts.count;
    const mgi_element_t *child;
    uint32_t part;
    for (child = device->first_child; child; child = child->next) {
        if (is_os_device(self, child, true))
            MGI_TRY(read_rdma_device(self, child, device->mark));
    }
    if (machine->parts.count > before)
        return MGI_OK;
    for (child = device->first_child; child; child = child->next) {
        if (is_os_device(self, child, false))
            MGI_TRY(mgi_machine_add_port(machine, device->mark, mgi_xml_get(child, "name"),
                                         mgi_pci_is_rdma(id), &part));
    }
    if (machine->parts.count > before || !mgi_pci_is_nic(id))
        return MGI_OK;
    return mgi_machine_add_port(machine, device->mark, NULL, mgi_pci_is_rdma(id), &part);
}

static void read_gpu(mgi_part_t *gpu, const mgi_element_t *device, mgi_pci_id_t id)
{
    gpu->nvlink_gb_per_s = mgi_nvlink_rate_of_device(id.device);
    for (const mgi_element_t *child = device->first_child; child; child = child->next) {
        if (!gpu->vertex.model)
            gpu->vertex.model = info(child, "GPUModel");
        if (!gpu->vertex.uuid)
            gpu->vertex.uuid = info(child, "NVIDIAUUID");
    }
}

/* As in "0302 [10de:1db8] [10de:131d] a1". */
static mgi_status_t read_pci_id(const mgi_element_t *object, mgi_pci_id_t *id)
{
    const char *text = mgi_xml_get(object, "pci_type");
    char *end = NULL;
    if (!text)
        return MGI_OK;
    id->class_id = (uint32_t)strtoul(text, &end, 16);
    if (strncmp(end, " [", 2) == 0)
        id->vendor = (uint32_t)strtoul(end + 2, &end, 16);
    if (*end == ':')
        id->device = (uint32_t)strtoul(end + 1, &end, 16);
    if (*end != ']')
        return mgi_fail(MGI_ERR_INVALID, "pci_type is '%s'; it must begin as in 0302 [10de:2330]",
                        text);
    return MGI_OK;
}

static mgi_status_t number(reader_t *self, const mgi_element_t *object, uint32_t part)
{
    int gp_index = -1;
    MGI_TRY(mgi_xml_integer(object, "gp_index", 10, &gp_index));
    return mgi_list_push(&self->machine->pool, &self->indexed, (struct indexed){gp_index, part});
}

static mgi_status_t read_pci(reader_t *self, mgi_element_t *object)
{
    mgi_pci_id_t id = {0};
    double rate = 0;
    MGI_TRY(read_pci_id(object, &id));
    MGI_TRY(mgi_xml_real(object, "pci_link_speed", &rate));
    if (rate != 0)
        MGI_TRY(mgi_check_rate(rate));
    if (mgi_pci_is_nvswitch(id) || mgi_xml_has(object, "subtype", "NVSwitch"))
        return number(self, object, MGI_NONE);
    const bool is_gpu = mgi_pci_is_gpu(id) && id.vendor;
    MGI_TRY(mgi_machine_note_foreign(self->machine, id));
    if (!is_gpu && !mgi_pci_is_nic(id) && !object->first_child)
        return MGI_OK;
    const char *bus_id = mgi_xml_get(object, "pci_busid");
    const uint32_t known =
        is_gpu || mgi_pci_is_nic(id) ? mgi_machine_find_bus(self->machine, bus_id) : MGI_NONE;
    if (known != MGI_NONE) {
        object->mark = known;
        return is_gpu ? number(self, object, known) : MGI_OK;
    }

    MGI_TRY(mgi_machine_add(self->machine, is_gpu ? MGI_VERTEX_GPU : MGI_VERTEX_PCIE_SWITCH,
                            object->parent->mark, &object->mark));
    mgi_part_t *part = mgi_machine_part(self->machine, object->mark);
    part->pcie_gb_per_s = rate;
    part->vertex.bus_id = bus_id;
    if (is_gpu)
        read_gpu(part, object, id);
    else if (self->with_ports && is_object(object, "PCIDev"))
        MGI_TRY(read_ports(self, object, id));
    return is_gpu ? number(self, object, object->mark) : MGI_OK;
}

static mgi_status_t read_object(reader_t *self, mgi_element_t *object)
{
    const uint32_t above = object->parent->mark;
    const mgi_vertex_kind_t kind_above = mgi_machine_part(self->machine, above)->vertex.kind;
    object->mark = above;
    if (!mgi_xml_is(object, "object"))
        return MGI_OK;
    if (kind_above == MGI_VERTEX_GPU)
        return number(self, object, above);
    /* A host bridge has no address: it is part of the CPU. */
    if (is_object(object, "PCIDev") ||
        (is_object(object, "Bridge") && mgi_xml_get(object, "pci_busid")))
        return read_pci(self, object);
    if (kind_above == MGI_VERTEX_CPU)
        object->mark = cpu_of(self->machine, object);
    return is_object(object, "Package") ? number(self, object, object->mark) : MGI_OK;
}

/* ---- Matrices ------------------------------------------------------------------------------ */

typedef MGI_LIST(double) numbers_t;

/* Reads the numbers in all children called `name`. A number may have a prefix: "OSDev:802". */
static mgi_status_t read_numbers(reader_t *self, const mgi_element_t *matrix, const char *name,
                                 size_t expected, numbers_t *numbers)
{
    for (const mgi_element_t *child = matrix->first_child; child; child = child->next) {
        const char *at = child->text.items ? child->text.items : mgi_xml_get(child, "value");
        while (at && mgi_xml_is(child, name) && *(at += strspn(at, " \t\r\n"))) {
            const size_t type_length = strcspn(at, ": \t\r\n");
            double value;
            if (!mgi_parse_real(at[type_length] == ':' ? at + type_length + 1 : at, &value, &at) ||
                value < 0 || value > INT32_MAX)
                return mgi_fail(MGI_ERR_INVALID,
                                "the <%s> on line %zu must hold numbers from 0 to %d", name,
                                child->line, INT32_MAX);
            if (numbers->count == expected)
                return mgi_fail(
                    MGI_ERR_INVALID,
                    "the matrix has more numbers in <%s> than the %zu that nbobjs needs", name,
                    expected);
            MGI_TRY(mgi_list_push(&self->machine->pool, numbers, value));
        }
    }
    if (numbers->count != expected)
        return mgi_fail(MGI_ERR_INVALID, "the matrix has %u numbers in <%s>, and nbobjs needs %zu",
                        numbers->count, name, expected);
    return MGI_OK;
}

static mgi_status_t read_latencies(reader_t *self, const mgi_element_t *matrix, uint32_t count)
{
    numbers_t nodes = {0}, values = {0};
    const bool is_old = mgi_xml_is(matrix, "distances");
    if (is_old && count != self->nodes.count)
        return MGI_OK;
    MGI_TRY(read_numbers(self, matrix, "indexes", is_old ? 0 : count, &nodes));
    MGI_TRY(read_numbers(self, matrix, is_old ? "latency" : "u64values", count * count, &values));
    for (uint32_t i = 0; is_old && i < count; i++)
        MGI_TRY(mgi_list_push(&self->machine->pool, &nodes, self->nodes.items[i]));
    for (uint32_t i = 0; i < values.count; i++)
        MGI_TRY(mgi_machine_set_distance(self->machine, (int)nodes.items[i / count],
                                         (int)nodes.items[i % count], values.items[i]));
    return MGI_OK;
}

static mgi_status_t find_indexed(reader_t *self, int gp_index, uint32_t *part)
{
    for (uint32_t i = 0; i < self->indexed.count; i++) {
        *part = self->indexed.items[i].part;
        if (self->indexed.items[i].gp_index == gp_index)
            return *part == MGI_NONE ? mgi_machine_nvswitch(self->machine, part) : MGI_OK;
    }
    return mgi_fail(MGI_ERR_INVALID,
                    "the matrix names gp_index %d, which is no GPU, NVSwitch or package", gp_index);
}

static mgi_status_t read_nvlinks(reader_t *self, const mgi_element_t *matrix, uint32_t count)
{
    numbers_t indexes = {0}, values = {0};
    uint32_t parts[MAX_MATRIX_OBJECTS];
    MGI_TRY(read_numbers(self, matrix, "indexes", count, &indexes));
    MGI_TRY(read_numbers(self, matrix, "u64values", count * count, &values));
    for (uint32_t i = 0; i < indexes.count; i++)
        MGI_TRY(find_indexed(self, (int)indexes.items[i], &parts[i]));
    self->machine->lists_nvlinks = true;

    for (uint32_t i = 0; i < values.count; i++) {
        const uint32_t from = i / count, to = i % count;
        const mgi_part_t *gpu = mgi_machine_part(self->machine, parts[from]);
        const double rate = values.items[i] / 1000, back = values.items[to * count + from] / 1000;
        if (gpu->vertex.kind != MGI_VERTEX_GPU || parts[from] == parts[to])
            continue;
        if (rate != back)
            return mgi_fail(MGI_ERR_INVALID,
                            "NVLinkBandwidth has %g GB/s in row %u, column %u, and %g the other "
                            "way; it must be symmetric",
                            rate, from, to, back);
        const double each =
            gpu->nvlink_gb_per_s > 0 ? gpu->nvlink_gb_per_s : MGI_ASSUMED_NVLINK_RATE;
        const uint32_t links = (uint32_t)fmax(1, round(rate / each));
        if (rate != 0)
            MGI_TRY(
                mgi_machine_bond(self->machine, (mgi_bond_t){parts[from], parts[to], links, rate}));
    }
    return MGI_OK;
}

static mgi_status_t read_matrix(reader_t *self, const mgi_element_t *matrix)
{
    enum { MEANS_LATENCY = 4 };
    int count = 0, kind = MEANS_LATENCY;
    MGI_TRY(mgi_xml_integer(matrix, "nbobjs", 10, &count));
    MGI_TRY(mgi_xml_integer(matrix, "kind", 10, &kind));
    if (count < 1 || count > MAX_MATRIX_OBJECTS)
        return mgi_fail(MGI_ERR_INVALID, "nbobjs is %d; it must be 1 to %d", count,
                        MAX_MATRIX_OBJECTS);
    if (mgi_xml_has(matrix, "name", "NVLinkBandwidth") && !self->machine->lists_nvlinks)
        return read_nvlinks(self, matrix, (uint32_t)count);
    if ((kind & MEANS_LATENCY) &&
        (mgi_xml_is(matrix, "distances") || mgi_xml_has(matrix, "type", "NUMANode")))
        return read_latencies(self, matrix, (uint32_t)count);
    return MGI_OK;
}

mgi_status_t mgi_read_hwloc(mgi_machine_t *machine, mgi_element_t *root, bool with_ports)
{
    const char *version = mgi_xml_get(root, "version");
    const long major = version ? strtol(version, NULL, 10) : 1;
    if (major < 1 || major > 3)
        return mgi_fail(MGI_ERR_UNSUPPORTED,
                        "line %zu: hwloc's format %s is unknown; export format 2 with `lstopo "
                        "--export-xml-flags v2`",
                        root->line, version);
    if (!root->first_child)
        return mgi_fail(MGI_ERR_INVALID, "line %zu: <topology> is empty", root->line);

    reader_t self = {machine, root, (int)major, with_ports, {0}, {0}};
    mgi_element_t *at;
    for (at = root->first_child; at; at = mgi_xml_following(at)) {
        if (is_object(at, "NUMANode"))
            MGI_TRY_AT(read_node(&self, at), "line %zu", at->line);
    }
    if (machine->kind_counts[MGI_VERTEX_CPU] == 0)
        MGI_TRY(mgi_machine_cpu(machine, 0, &root->mark));
    root->mark = machine->cpus[0];
    for (at = root->first_child; at; at = mgi_xml_following(at))
        MGI_TRY_AT(read_object(&self, at), "line %zu", at->line);
    for (at = root->first_child; at; at = mgi_xml_following(at)) {
        if (strncmp(at->name, "distances", strlen("distances")) == 0)
            MGI_TRY_AT(read_matrix(&self, at), "line %zu", at->line);
    }
    return MGI_OK;
}
