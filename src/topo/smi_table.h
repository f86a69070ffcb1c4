/* Parses the table of `nvidia-smi topo -m`, from pasted text that may have lost its tabs. */
#ifndef MGI_TOPO_SMI_TABLE_H
#define MGI_TOPO_SMI_TABLE_H

#include "base/pool.h"

#define MGI_MAX_SMI_ROWS 512

/* How far apart two devices are in the PCI tree, nearest first. NVLINK hides the distance. */
typedef enum mgi_smi_relation {
    MGI_SMI_SELF,
    MGI_SMI_PIX,
    MGI_SMI_PXB,
    MGI_SMI_PHB,
    MGI_SMI_NODE,
    MGI_SMI_SYS,
    MGI_SMI_NVLINK
} mgi_smi_relation_t;

typedef struct mgi_smi_cell {
    uint8_t relation;
    uint8_t links;
} mgi_smi_cell_t;

typedef struct mgi_smi_row {
    const char *label;
    const char *name; /* A NIC's name from the legend; else the label. */
    bool is_gpu;
    size_t line;
    const char *rest;  /* What follows the label. */
    const char *cores; /* Its CPU affinity, or NULL. */
    int numa_node;     /* -1 if unknown. */
    mgi_smi_cell_t *cells;
} mgi_smi_row_t;

typedef MGI_LIST(mgi_smi_row_t) mgi_smi_table_t;

/* Modifies `text`. The table is square and symmetric. Returns MGI_END if there is none. */
mgi_status_t mgi_smi_table_read(mgi_pool_t *pool, char *text, mgi_smi_table_t *table);

#endif
