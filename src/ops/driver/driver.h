/*
 * The thread that runs an operator whose input arrives over time. With an id it runs from the start
 * to the end. Without one it runs only during mgi_result_next(), so that the channel is the
 * caller's in between.
 */
#ifndef MGI_OPS_DRIVER_DRIVER_H
#define MGI_OPS_DRIVER_DRIVER_H

#include "ops/result.h"

/* A batch for each worker that the application has not made room for. */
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
    bool is_asked, has_tables_to_fill; /* By mgi_result_next(), if it has no id. */
    bool is_stopping;

    /* The thread's own. */
    mgi_waiting_t *first_waiting, *last_waiting;
    mgi_pending_t *served; /* By worker. */
    bool has_delivered;

    bool has_begun; /* The caller's: it has queued the tables. */
} mgi_driver_t;

/* The result has been set up; and if it has no id, the ranks have met. */
mgi_status_t mgi_driver_start(mgi_result_t *result);

/* Cancels the operator, and waits for the thread. Accepts a result that has none. */
void mgi_driver_stop(mgi_result_t *result);

/* Queues the tables, and starts the streams' threads if they are to have any. */
mgi_status_t mgi_driver_begin_inputs(mgi_result_t *result);

/* calls.c */
mgi_status_t mgi_driver_next(mgi_result_t *result, mgi_table_t *tables);
mgi_status_t mgi_driver_spill(mgi_result_t *result, uint64_t wait_ms);
mgi_status_t mgi_driver_count(const mgi_result_t *result, mgi_result_stats_t *stats,
                              bool *has_ended);

/* ---- delivery.c, on the driver's thread ---------------------------------------------------- */

/* Gives the application batches, if `batches` is set; its last status; and the counts so far. */
void mgi_driver_publish(mgi_result_t *result, mgi_batches_t *batches, mgi_status_t status);

/* Whether the application has taken all that is ready. */
bool mgi_driver_has_room(mgi_driver_t *driver);

/* Makes batches of the pending rows; or if there is no room, puts them aside. */
mgi_status_t mgi_driver_deliver(mgi_result_t *result);

/* Makes batches of rows that were put aside, if there is room. */
mgi_status_t mgi_driver_serve(mgi_result_t *result);

void mgi_driver_drop_waiting(mgi_result_t *result);

#endif
