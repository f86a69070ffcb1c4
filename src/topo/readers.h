/* The readers that fill in a machine. Their errors begin with the line number. */
#ifndef MGI_TOPO_READERS_H
#define MGI_TOPO_READERS_H

#include "topo/machine.h"
#include "topo/xml.h"

#define MGI_NO_AMD "MGI runs on NVIDIA's GPUs alone; to plan for AMD's, describe them in MGI's JSON"

/* Adds the CPUs and the PCI tree. Without `with_ports`, NICs' cards are left empty. */
mgi_status_t mgi_read_hwloc(mgi_machine_t *machine, mgi_element_t *root, bool with_ports);

mgi_status_t mgi_read_nccl(mgi_machine_t *machine, mgi_element_t *root);

/* Modifies `text`. Returns MGI_END if it has no table from `nvidia-smi topo -m`. */
mgi_status_t mgi_read_smi(mgi_machine_t *machine, char *text);

/* An mgi_file_limit_t: the size limit for a topology that starts with `head`. */
uint32_t mgi_topology_limit(const char *head, size_t bytes);

/*
 * Reads any format into the machine's graph, ignoring other pasted text around it. `text` is
 * NUL-terminated UTF-8.
 */
mgi_status_t mgi_read_any(mgi_machine_t *machine, const char *text, size_t bytes);

#endif
