/* Declarations shared by the host files of mgi_move(). */
#ifndef MGI_OPS_EXCHANGE_MOVER_H
#define MGI_OPS_EXCHANGE_MOVER_H

#include "ops/exchange/fragment.h"
#include "ops/exchange/move.h"

#include <mgi/cpu.h>

/* A CPU endpoint's progress towards one destination. */
typedef struct mgi_move_cursor {
    uint32_t entries;
    uint64_t bytes; /* Sent of the next entry. */
} mgi_move_cursor_t;

/* One worker's state in a transfer. */
typedef struct mgi_mover {
    const mgi_move_table_t *table; /* In its device's memory. */
    mgi_move_cursor_t *cursors;    /* By destination. CPU endpoints only. */
} mgi_mover_t;

typedef struct mgi_movers {
    int first_endpoint;
    mgi_mover_t *items; /* By worker. */
} mgi_movers_t;

/* An mgi_cpu_kernel_t, whose context is an mgi_movers_t. */
void mgi_move_on_cpu(mgi_port_t *port, void *movers);

/* Adds what a transfer has carried to the context's `stats` and `paths`. */
mgi_status_t mgi_count_transfer(mgi_context_t *context, mgi_transfer_t *transfer);

#endif
