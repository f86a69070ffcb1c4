/* NVIDIA's cards by name, for sources that do not identify their GPUs. */
#ifndef MGI_TOPO_CARDS_H
#define MGI_TOPO_CARDS_H

#include "base/status.h"

typedef struct mgi_card {
    const char *name;
    uint32_t sm;      /* The compute capability, which sets the rate of an NVLink. */
    uint32_t nvlinks; /* The most that any variant of the card has. */
    uint32_t pcie_generation;
} mgi_card_t;

/* Takes a name as people or `nvidia-smi` write it: "a6000", "NVIDIA A100-SXM4-80GB". */
mgi_status_t mgi_card_find(const char *name, const mgi_card_t **card);

/*
 * Returns the next card that a text names with its brand, as `nvidia-smi` does, or NULL. Advances
 * `*at` for the next call. A bare "A100" is ignored: it may be a host's name, or a comparison.
 */
const mgi_card_t *mgi_card_next_named(const char **at);

/* Returns the most common card with this many NVLinks in use. */
const mgi_card_t *mgi_card_assumed(uint32_t nvlinks);

#endif
