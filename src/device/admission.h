/*
 * Admission control for the grids that MGI queues in this process. A grid spins until its peers
 * run, so it is admitted only if it can be co-resident with every grid that may run at the same
 * time. Resumable grids return when they wait, so they need not fit together. Their reservations
 * last from the first launch to the end of the last.
 */
#ifndef MGI_DEVICE_ADMISSION_H
#define MGI_DEVICE_ADMISSION_H

#include "device/gpu.h"

/* Blocks with equal footprints pack an SM exactly. */
typedef struct mgi_footprint {
    uint32_t threads;
    uint32_t registers;
    uint32_t shared_bytes;
    uint32_t per_sm;
} mgi_footprint_t;

/* The caller owns the memory of a reservation, and keeps it until it is retired. */
typedef struct mgi_reservation {
    struct mgi_reservation *next;
    const void *transfer;
    int gpu;
    uint32_t gpu_sms;
    uint32_t blocks;
    mgi_footprint_t footprint;
    mgi_stream_t stream;
    void *event; /* Reached when the grid has ended. */
    bool is_resumable;
    bool waited_for;
} mgi_reservation_t;

/*
 * Admits a list of reservations of one transfer, all or none.
 *
 * MGI_AGAIN: they do not fit, and smaller grids might; the last error explains it.
 * MGI_ERR_REFUSED: one would queue behind a grid that waits for it.
 */
mgi_status_t mgi_admission_admit(const mgi_gpu_ops_t *ops, mgi_reservation_t *const *reservations,
                                 size_t count);

/* Lets admission control retire the reservation by itself once `event` is reached. */
void mgi_admission_set_event(mgi_reservation_t *reservation, void *event);

/* Does nothing if the reservation is not active. */
void mgi_admission_retire(mgi_reservation_t *reservation);

/* Runs `work` if no grid is queued, and keeps new ones out meanwhile. */
void mgi_admission_when_idle(void (*work)(void *context), void *context);

#endif
