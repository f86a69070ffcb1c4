/* Infers a PCI tree from the distances between devices in `nvidia-smi topo -m`. */
#include "topo/readers.h"
#include "topo/smi_table.h"

#include <string.h>

/* Devices share a CPU, then a tree of switches, then one switch. */
enum { LEVELS = 3 };
static const mgi_smi_relation_t furthest[LEVELS] = {MGI_SMI_NODE, MGI_SMI_PXB, MGI_SMI_PIX};

static bool has_neighbour(const mgi_smi_table_t *table, const mgi_smi_row_t *row)
{
    for (uint32_t i = 0; i < table->count; i++) {
        if (row->cells[i].relation != MGI_SMI_SELF && row->cells[i].relation <= MGI_SMI_NODE)
            return true;
    }
    return false;
}

/* NVLink hides the PCI relation of two GPUs, so their affinities decide. */
static bool share_a_cpu(const mgi_smi_table_t *table, uint32_t a, uint32_t b)
{
    const mgi_smi_row_t *one = &table->items[a], *other = &table->items[b];
    if (one->numa_node >= 0 && other->numa_node >= 0)
        return one->numa_node == other->numa_node;
    if (one->cells[b].relation != MGI_SMI_NVLINK)
        return false;
    if (one->cores && other->cores)
        return strcmp(one->cores, other->cores) == 0;
    return !has_neighbour(table, one) && !has_neighbour(table, other);
}

static int node_of_group(const mgi_smi_table_t *table, const uint32_t *groups, uint32_t first)
{
    for (uint32_t row = first; row < table->count; row++) {
        if (groups[row] == first && table->items[row].numa_node >= 0)
            return table->items[row].numa_node;
    }
    return -1;
}

static void merge_groups(const mgi_smi_table_t *table, uint32_t *groups, uint32_t a, uint32_t b)
{
    const uint32_t low = a < b ? a : b, high = a + b - low;
    for (uint32_t i = 0; i < table->count; i++)
        groups[i] = groups[i] == high ? low : groups[i];
}

/*
 * Sets groups[row] to the first row of its group. A device that is near several NUMA nodes goes
 * with the nearest, and does not merge them.
 */
static void group_rows(const mgi_smi_table_t *table, int level, uint32_t *groups)
{
    int nodes[MGI_MAX_SMI_ROWS]; /* By group. */
    for (uint32_t row = 0; row < table->count; row++) {
        groups[row] = row;
        nodes[row] = table->items[row].numa_node;
    }
    for (unsigned reach = MGI_SMI_PIX; reach <= furthest[level]; reach++) {
        for (uint32_t pair = 0; pair < table->count * table->count; pair++) {
            const uint32_t row = pair / table->count, other = pair % table->count;
            const uint32_t a = groups[row], b = groups[other];
            if (a == b ||
                (table->items[row].cells[other].relation > reach &&
                 !(reach == MGI_SMI_NODE && share_a_cpu(table, row, other))) ||
                (reach > MGI_SMI_PXB && nodes[a] >= 0 && nodes[b] >= 0 && nodes[a] != nodes[b]))
                continue;
            merge_groups(table, groups, a, b);
            nodes[a] = nodes[b] = node_of_group(table, groups, groups[row]);
        }
    }
}

/* Adds a part for each group, below the previous level. A switch with one device is dropped
 * later. */
static mgi_status_t add_level(mgi_machine_t *machine, const mgi_smi_table_t *table, int level,
                              uint32_t *parts)
{
    uint32_t groups[MGI_MAX_SMI_ROWS];
    group_rows(table, level, groups);
    for (uint32_t row = 0; row < table->count; row++) {
        if (groups[row] != row)
            parts[row] = parts[groups[row]];
        else if (level == 0)
            MGI_TRY(mgi_machine_cpu(machine, node_of_group(table, groups, row), &parts[row]));
        else
            MGI_TRY(mgi_machine_add(machine, MGI_VERTEX_PCIE_SWITCH, parts[row], &parts[row]));
    }
    return MGI_OK;
}

mgi_status_t mgi_read_smi(mgi_machine_t *machine, char *text)
{
    mgi_smi_table_t table = {0};
    uint32_t parts[MGI_MAX_SMI_ROWS] = {0};
    MGI_TRY(mgi_smi_table_read(&machine->pool, text, &table));
    for (int level = 0; level < LEVELS; level++)
        MGI_TRY(add_level(machine, &table, level, parts));

    /* The table lists RDMA devices, and no other NICs. */
    for (uint32_t i = 0; i < table.count; i++) {
        const mgi_smi_row_t *row = &table.items[i];
        MGI_TRY_AT(mgi_check_name("the name", row->name), "line %zu", row->line);
        MGI_TRY_AT(row->is_gpu
                       ? mgi_machine_add(machine, MGI_VERTEX_GPU, parts[i], &parts[i])
                       : mgi_machine_add_port(machine, parts[i], row->name, true, &parts[i]),
                   "line %zu", row->line);
    }
    machine->lists_nvlinks = true;
    for (uint32_t i = 0; i < table.count * table.count; i++) {
        const uint32_t from = i / table.count, to = i % table.count;
        const uint32_t links = table.items[from].cells[to].links;
        if (links)
            MGI_TRY(mgi_machine_bond(machine, (mgi_bond_t){parts[from], parts[to], links, 0}));
    }
    return MGI_OK;
}
