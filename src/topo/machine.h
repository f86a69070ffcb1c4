/*
 * One host as a tree of devices. Discovery and the readers of foreign formats fill it in with what
 * their source says; turning it into a graph then applies the same rules to all of them.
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
    /* `id` is a NIC's or a domain's name; others are numbered later. PCI bridges count as switches.
     */
    mgi_vertex_t vertex;
    uint32_t parent;        /* An earlier part, or a CPU; MGI_NONE for a CPU or an NVSwitch. */
    double pcie_gb_per_s;   /* Towards the parent; 0 if unknown. */
    double nvlink_gb_per_s; /* Of one of a GPU's links; 0 if unknown. */
    uint32_t max_nvlinks;   /* Of a GPU's card; 0 if unknown. */
    bool is_pcie_highest;   /* The rate is not that of the moment, so not that of an idle link. */
    bool is_pcie_assumed;
    bool gpudirect_works; /* Both the GPU and the NIC must say so. */
    bool is_left_out;
    const char *network; /* The subnet or plane of a NIC, if known. */
} mgi_part_t;

/* Bonded NVLinks, as the GPU `from` lists them. */
typedef struct mgi_bond {
    uint32_t from, to;
    uint32_t links;
    double gb_per_s; /* Of them all; 0 if unknown. */
} mgi_bond_t;

typedef struct mgi_machine {
    mgi_pool_t pool;
    mgi_topology_t *graph; /* Empty but for notes, until mgi_machine_build(). */
    const mgi_settings_t *settings;
    const char *host;
    MGI_LIST(mgi_part_t) parts;
    MGI_LIST(mgi_bond_t) bonds;
    uint32_t kind_counts[MGI_VERTEX_KINDS];
    uint32_t nvswitch;  /* The part of mgi_machine_nvswitch(), plus 1. */
    bool lists_nvlinks; /* So having no bonds means having no NVLink. */
    const char *why_no_gpudirect;
    const mgi_card_t *card; /* As the user or a paste names it; or NULL. */

    /* By kind of edge: a note that holds only while rates of that kind are assumed; or NULL. */
    const char *advice[MGI_EDGE_KINDS];

    /* Between CPUs, numbered in the order of their adding; 0 if unknown. */
    double (*distances)[MGI_MAX_NUMA_NODES];
    uint32_t cpus[MGI_MAX_NUMA_NODES];
} mgi_machine_t;

static inline mgi_part_t *mgi_machine_part(const mgi_machine_t *machine, uint32_t part)
{
    return &machine->parts.items[part];
}

/* Adds a part with nothing known but its place. */
mgi_status_t mgi_machine_add(mgi_machine_t *machine, mgi_vertex_kind_t kind, uint32_t parent,
                             uint32_t *part);

/* Gives the CPU with that NUMA node, and adds it if it is new. A negative node is always new. */
mgi_status_t mgi_machine_cpu(mgi_machine_t *machine, int numa_node, uint32_t *part);

/* Ignores nodes that are no CPUs of the machine. */
mgi_status_t mgi_machine_set_distance(mgi_machine_t *machine, int from_node, int to_node,
                                      double distance);

/* Hardware spreads traffic over a host's NVSwitches by itself, so they are one part. */
mgi_status_t mgi_machine_nvswitch(mgi_machine_t *machine, uint32_t *part);

/* The same for those of an NVLink domain that spans hosts. The name must outlive the machine. */
mgi_status_t mgi_machine_domain(mgi_machine_t *machine, const char *name, uint32_t *part);

/* Adds to the links that are already listed between the two. */
mgi_status_t mgi_machine_bond(mgi_machine_t *machine, mgi_bond_t bond);

uint32_t mgi_machine_cpu_above(const mgi_machine_t *machine, uint32_t part);

/* Gives the first part with that PCI address, however it is padded; or MGI_NONE. */
uint32_t mgi_machine_find_bus(const mgi_machine_t *machine, const char *bus_id);

/* Adds a NIC below `card`, which stands for the PCIe link that the card's ports share. */
mgi_status_t mgi_machine_add_port(mgi_machine_t *machine, uint32_t card, const char *name,
                                  bool rdma, uint32_t *part);

/* Notes that an accelerator of another maker is left out, if the device is one. */
mgi_status_t mgi_machine_note_foreign(mgi_machine_t *machine, mgi_pci_id_t id);

/* The most NVLinks in one bond whose rate depends on the card. */
uint32_t mgi_machine_widest_bond(const mgi_machine_t *machine);

/* Steps of mgi_machine_build(). */
mgi_status_t mgi_machine_apply_card(mgi_machine_t *machine);
mgi_status_t mgi_machine_mark_idle_links(mgi_machine_t *machine);

mgi_status_t mgi_machine_build(mgi_machine_t *machine);

#endif
