/*
 * The thread that runs an operator whose input arrives over time. With an id, it runs from start to
 * end. Without one, it runs only during mgi_result_next(), so the caller can use the channel
 * between calls.
 */
#ifndef MGI_OPS_DRIVER_DRIVER_H
#define MGI_OPS_DRIVER_DRIVER_H

#include "ops/result.h"

/* Output that the application has no room for yet: a spillable batch for each worker. */
typedef struct mgi_waiting {
    struct mgi_waiting *next;
    struct {
        mgi_spill_list_t rows;
        uint64_t *bounds; /* Of a shuffle's partitions. */
    } items[];
} mgi_waiting_t;

typedef struct mgi_driver {
    pthread_t thread;
    bool is_running;
    mgi_cancel_t cancel;

    pthread_mutex_t lock;
    mgi_batches_t *ready;
    mgi_result_stats_t stats;
    uint64_t spills_asked, spills_done;
    bool is_asked, has_tables_to_fill; /* Set by mgi_result_next(), if there is no id. */
    bool is_stopping;

    /* Only the driver's thread uses these. */
    mgi_waiting_t *first_waiting, *last_waiting;
    mgi_pending_t *served; /* By worker. */
    bool has_delivered;

    bool has_begun; /* Only the caller's thread uses it: the inputs have been started. */
} mgi_driver_t;

/* The result must be set up. Without an id, mgi_result_check_ranks() must have succeeded. */
mgi_status_t mgi_driver_start(mgi_result_t *result);

/* Cancels the operator and joins the thread. Accepts a result that has no driver. */
void mgi_driver_stop(mgi_result_t *result);

/* Queues the input tables, and starts threads for the streams that need them. */
mgi_status_t mgi_driver_begin_inputs(mgi_result_t *result);

/* calls.c */
mgi_status_t mgi_driver_next(mgi_result_t *result, mgi_table_t *tables);
mgi_status_t mgi_driver_spill(mgi_result_t *result, uint64_t wait_ms);
mgi_status_t mgi_driver_stats(const mgi_result_t *result, mgi_result_stats_t *stats,
                              bool *has_ended);

/* ---- delivery.c, on the driver's thread ----------------------------------------------------- */

/* Publishes `batches` (may be NULL), the status and the current statistics to the application. */
void mgi_driver_publish(mgi_result_t *result, mgi_batches_t *batches, mgi_status_t status);

/* Whether the application has taken every ready batch. */
bool mgi_driver_has_room(mgi_driver_t *driver);

/* Exports the pending rows; or if the application has no room, makes them spillable. */
mgi_status_t mgi_driver_deliver(mgi_result_t *result);

/* Exports rows that were held back, if the application has room. */
mgi_status_t mgi_driver_serve(mgi_result_t *result);

void mgi_driver_drop_waiting(mgi_result_t *result);

#endif
