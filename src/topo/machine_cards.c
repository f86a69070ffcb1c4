/* Infers rates from the GPUs' card, where the source does not identify the GPUs. */
#include "topo/hardware.h"
#include "topo/machine.h"

#include <math.h>

static bool is_unidentified(const mgi_part_t *part)
{
    return part->vertex.kind == MGI_VERTEX_GPU && part->nvlink_gb_per_s == 0;
}

uint32_t mgi_machine_widest_bond(const mgi_machine_t *machine)
{
    uint32_t widest = 0;
    for (uint32_t i = 0; i < machine->bonds.count; i++) {
        const mgi_bond_t *bond = &machine->bonds.items[i];
        if (bond->gb_per_s == 0 && bond->links > widest &&
            is_unidentified(mgi_machine_part(machine, bond->from)))
            widest = bond->links;
    }
    return widest;
}

mgi_status_t mgi_machine_apply_card(mgi_machine_t *machine)
{
    const mgi_card_t *card = machine->card;
    if (!card)
        return MGI_OK;
    const uint32_t widest = mgi_machine_widest_bond(machine);
    if (widest > card->nvlinks)
        return mgi_fail(MGI_ERR_INVALID,
                        "a GPU has %u NVLinks, and the card %s has %u; name the right card", widest,
                        card->name, card->nvlinks);

    const double rate = mgi_nvlink_rate_of_sm(card->sm);
    for (uint32_t i = 0; i < machine->parts.count; i++) {
        mgi_part_t *part = mgi_machine_part(machine, i);
        if (is_unidentified(part)) {
            part->nvlink_gb_per_s = rate;
            part->vertex.model = part->vertex.model ? part->vertex.model : card->name;
            part->max_nvlinks = card->nvlinks;
        } else if (part->vertex.kind == MGI_VERTEX_GPU && card->nvlinks &&
                   part->nvlink_gb_per_s != rate) {
            machine->card = NULL;
        }
    }
    return machine->card ? MGI_OK
                         : mgi_graph_note(machine->graph,
                                          "the source identifies GPUs that are no %s, and they "
                                          "keep their own rates",
                                          card->name);
}

/* Only PCIe 1 and 2, which idle links drop to, have rates in multiples of 0.25 GB/s, up to 8. */
static bool is_idle_rate(double rate)
{
    return rate > 0 && rate <= 8 && rate * 4 == floor(rate * 4);
}

static mgi_status_t correct_idle_link(mgi_machine_t *machine, mgi_part_t *part)
{
    const double rate = part->pcie_gb_per_s;
    if (!is_idle_rate(rate) || part->is_pcie_assumed)
        return MGI_OK;
    part->is_pcie_assumed = true;
    if (machine->card) {
        const double lanes = fmin(16, rate / mgi_pcie_rate_of_generation(1, 1));
        part->pcie_gb_per_s =
            mgi_pcie_rate_of_generation(machine->card->pcie_generation, (unsigned)lanes);
        return MGI_OK;
    }
    machine->advice[MGI_EDGE_PCIE] = mgi_pool_format(
        &machine->pool,
        "a GPU's PCIe link of %g GB/s was probably recorded at idle, when it slows down; name the "
        "card with --gpu, or give the rate with --rate pcie=GB/s",
        rate);
    return machine->advice[MGI_EDGE_PCIE] ? MGI_OK : MGI_ERR_NO_MEMORY;
}

mgi_status_t mgi_machine_mark_idle_links(mgi_machine_t *machine)
{
    for (uint32_t i = 0; i < machine->parts.count; i++) {
        mgi_part_t *gpu = mgi_machine_part(machine, i);
        if (gpu->vertex.kind != MGI_VERTEX_GPU || gpu->is_left_out || gpu->is_pcie_highest ||
            !is_idle_rate(gpu->pcie_gb_per_s))
            continue;
        /* The port above shows the same link from its other end. */
        mgi_part_t *port = mgi_machine_part(machine, gpu->parent);
        if (port->pcie_gb_per_s == gpu->pcie_gb_per_s)
            MGI_TRY(correct_idle_link(machine, port));
        MGI_TRY(correct_idle_link(machine, gpu));
    }
    return MGI_OK;
}
