/*
 * One host as a tree of devices. Discovery and the readers of foreign formats fill it in from their
 * source, and mgi_machine_build() applies the same rules to all of them to make a graph.
 */
#ifndef MGI_TOPO_MACHINE_H
#define MGI_TOPO_MACHINE_H

#include "base/settings.h"
#include "topo/cards.h"
#include "topo/graph.h"
#include "topo/hardware.h"

#define MGI_MAX_PARTS 8192
#define MGI_MAX_NUMA_NODES 128

typedef struct mgi_part {
    /* `id` is set only for a NIC or a domain; others are numbered later. Bridges count as
     * switches. */
    mgi_vertex_t vertex;
    uint32_t parent;        /* An earlier part, or a CPU; MGI_NONE for a CPU or an NVSwitch. */
    double pcie_gb_per_s;   /* Towards the parent; 0 if unknown. */
    double nvlink_gb_per_s; /* The rate of one of a GPU's links; 0 if unknown. */
    uint32_t max_nvlinks;   /* The limit of a GPU's card; 0 if unknown. */
    bool is_pcie_highest;   /* The rate is the link's maximum, so it is not an idle reading. */
    bool is_pcie_assumed;
    bool gpudirect_works; /* Must be set on both the GPU and the NIC. */
    bool is_left_out;
    const char *network; /* The subnet or plane of a NIC, if known. */
} mgi_part_t;

/* Bonded NVLinks, as the GPU `from` lists them. */
typedef struct mgi_bond {
    uint32_t from, to;
    uint32_t links;
    double gb_per_s; /* The total; 0 if unknown. */
} mgi_bond_t;

typedef struct mgi_machine {
    mgi_pool_t pool;
    mgi_topology_t *graph; /* Holds only notes until mgi_machine_build(). */
    const mgi_settings_t *settings;
    const char *host;
    MGI_LIST(mgi_part_t) parts;
    MGI_LIST(mgi_bond_t) bonds;
    uint32_t kind_counts[MGI_VERTEX_KINDS];
    uint32_t nvswitch;  /* The part that mgi_machine_nvswitch() added, plus 1. */
    bool lists_nvlinks; /* The source lists NVLinks, so no bonds means no NVLink. */
    const char *why_no_gpudirect;
    const mgi_card_t *card; /* Named by the user or in pasted text; or NULL. */

    /* By edge kind: a note to add only if some rate of that kind is still assumed; or NULL. */
    const char *advice[MGI_EDGE_KINDS];

    /* Between CPUs, indexed in the order they were added; 0 if unknown. */
    double (*distances)[MGI_MAX_NUMA_NODES];
    uint32_t cpus[MGI_MAX_NUMA_NODES];
} mgi_machine_t;

static inline mgi_part_t *mgi_machine_part(const mgi_machine_t *machine, uint32_t part)
{
    return &machine->parts.items[part];
}

/* Adds a part with only its kind and parent set. */
mgi_status_t mgi_machine_add(mgi_machine_t *machine, mgi_vertex_kind_t kind, uint32_t parent,
                             uint32_t *part);

/* Finds the CPU of a NUMA node, adding it if it is new. A negative node is always new. */
mgi_status_t mgi_machine_cpu(mgi_machine_t *machine, int numa_node, uint32_t *part);

/* Ignores NUMA nodes that have no CPU in the machine. */
mgi_status_t mgi_machine_set_distance(mgi_machine_t *machine, int from_node, int to_node,
                                      double distance);

/* Hardware spreads traffic over a host's NVSwitches by itself, so they are one part. */
mgi_status_t mgi_machine_nvswitch(mgi_machine_t *machine, uint32_t *part);

/* Finds or adds the part for a multi-host NVLink domain. `name` must outlive the machine. */
mgi_status_t mgi_machine_domain(mgi_machine_t *machine, const char *name, uint32_t *part);

/* Adds to any links that are already listed between the two parts. */
mgi_status_t mgi_machine_bond(mgi_machine_t *machine, mgi_bond_t bond);

uint32_t mgi_machine_cpu_above(const mgi_machine_t *machine, uint32_t part);

/* Returns the first part with this PCI address, ignoring zero padding; or MGI_NONE. */
uint32_t mgi_machine_find_bus(const mgi_machine_t *machine, const char *bus_id);

/* Adds a NIC below `card`, which represents the PCIe link that the card's ports share. */
mgi_status_t mgi_machine_add_port(mgi_machine_t *machine, uint32_t card, const char *name,
                                  bool rdma, uint32_t *part);

/* If the device is another vendor's accelerator, notes that it is left out. */
mgi_status_t mgi_machine_note_foreign(mgi_machine_t *machine, mgi_pci_id_t id);

/* Returns the most NVLinks in any bond whose rate depends on the card. */
uint32_t mgi_machine_widest_bond(const mgi_machine_t *machine);

/* Steps of mgi_machine_build(). */
mgi_status_t mgi_machine_apply_card(mgi_machine_t *machine);
mgi_status_t mgi_machine_mark_idle_links(mgi_machine_t *machine);

mgi_status_t mgi_machine_build(mgi_machine_t *machine);

#endif
