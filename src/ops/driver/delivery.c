/* Queueing output until the application takes it. */
#include "ops/driver/driver.h"

#include "ops/memory/spill_parts.h"

#include <stdlib.h>

void mgi_driver_publish(mgi_result_t *result, mgi_batches_t *batches, mgi_status_t status)
{
    mgi_driver_t *driver = result->driver;
    mgi_result_stats_t stats;
    mgi_context_stats(&result->context, &stats);
    pthread_mutex_lock(&driver->lock);
    mgi_batches_t **link = &driver->ready;
    while (*link)
        link = &(*link)->next;
    *link = batches;
    driver->stats = stats;
    result->status = status;
    if (status < 0)
        mgi_error_save(&result->error);
    pthread_mutex_unlock(&driver->lock);
    if (batches || status != MGI_OK)
        mgi_context_notify(&result->context);
}

bool mgi_driver_has_room(mgi_driver_t *driver)
{
    pthread_mutex_lock(&driver->lock);
    const bool has_room = !driver->ready;
    pthread_mutex_unlock(&driver->lock);
    return has_room;
}

static bool has_rows(const mgi_result_t *result, const mgi_pending_t *pending)
{
    bool has_any = false;
    for (int i = 0; i < result->context.count; i++)
        has_any |= pending[i].done < pending[i].table.rows;
    return has_any;
}

static mgi_status_t export_batches(mgi_result_t *result, mgi_pending_t *pending)
{
    MGI_TRY(mgi_result_export(result, pending, &result->made));
    mgi_driver_publish(result, result->made, MGI_OK);
    result->made = NULL;
    result->driver->has_delivered = true;
    return MGI_OK;
}

/* ---- Holding output back -------------------------------------------------------------------- */

static mgi_status_t make_spillable(mgi_op_worker_t *worker, void *argument)
{
    const mgi_result_t *result = argument;
    mgi_pending_t *pending = &result->pending[worker->index];
    __auto_type own = &result->driver->last_waiting->items[worker->index];
    const uint64_t first = pending->done;
    if (pending->bounds) {
        if (!(own->bounds = malloc((pending->partition_count + 1) * sizeof(*own->bounds))))
            return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for the bounds of partitions");
        for (uint32_t i = 0; i <= pending->partition_count; i++)
            own->bounds[i] =
                mgi_max(mgi_min(pending->bounds[i], pending->table.rows), first) - first;
    }
    if (first == pending->table.rows)
        return MGI_OK;
    /* Prefer a single piece: it needs no copy, and keeps each partition whole. */
    mgi_status_t status =
        first ? MGI_ERR_NO_MEMORY : mgi_spillable_put(worker, pending->table, &own->rows);
    if (status == MGI_ERR_NO_MEMORY)
        status =
            mgi_spill_rows(worker, &pending->table, first, pending->table.rows - first, &own->rows);
    pending->done = pending->table.rows;
    mgi_free_since(worker, pending->mark);
    return status;
}

mgi_status_t mgi_driver_deliver(mgi_result_t *result)
{
    mgi_driver_t *driver = result->driver;
    if (!has_rows(result, result->pending) && driver->has_delivered)
        return MGI_OK;
    if (!driver->first_waiting && mgi_driver_has_room(driver))
        return export_batches(result, result->pending);
    mgi_waiting_t *waiting =
        calloc(1, sizeof(*waiting) + (size_t)result->context.count * sizeof(*waiting->items));
    if (!waiting)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for batches");
    *(driver->first_waiting ? &driver->last_waiting->next : &driver->first_waiting) = waiting;
    driver->last_waiting = waiting;
    return mgi_parallel(&result->context, make_spillable, result);
}

/* ---- Delivering held output ----------------------------------------------------------------- */

static mgi_status_t take_back(mgi_op_worker_t *worker, void *argument)
{
    const mgi_result_t *result = argument;
    __auto_type own = &result->driver->first_waiting->items[worker->index];
    mgi_pending_t *served = &result->driver->served[worker->index];
    *served = (mgi_pending_t){.mark = mgi_mark(worker),
                              .partition_count = result->pending[worker->index].partition_count,
                              .bounds = own->bounds};
    return own->rows.first ? mgi_spill_take(worker, &own->rows, 0, &served->table) : MGI_OK;
}

static void pop_waiting(mgi_result_t *result)
{
    mgi_waiting_t *waiting = result->driver->first_waiting;
    result->driver->first_waiting = waiting->next;
    MGI_EACH_WORKER (worker, &result->context) {
        mgi_spill_list_release(worker, &waiting->items[worker->index].rows);
        free(waiting->items[worker->index].bounds);
    }
    free(waiting);
}

static mgi_status_t serve_first(mgi_result_t *result)
{
    mgi_driver_t *driver = result->driver;
    bool has_more = false;
    MGI_TRY(mgi_parallel(&result->context, take_back, result));
    while (has_rows(result, driver->served))
        MGI_TRY(export_batches(result, driver->served));
    MGI_EACH_WORKER (worker, &result->context) {
        const mgi_pending_t *served = &driver->served[worker->index];
        for (uint32_t i = 0; served->bounds && i <= served->partition_count; i++)
            served->bounds[i] -= mgi_min(served->bounds[i], served->table.rows);
        has_more |= driver->first_waiting->items[worker->index].rows.first != NULL;
        mgi_free_since(worker, served->mark);
    }
    if (!has_more)
        pop_waiting(result);
    return MGI_OK;
}

/* Ignores the budget, which may be full: these rows are about to belong to the application. */
mgi_status_t mgi_driver_serve(mgi_result_t *result)
{
    if (!result->driver->first_waiting || !mgi_driver_has_room(result->driver))
        return MGI_OK;
    MGI_EACH_WORKER (worker, &result->context)
        worker->ignores_budget = true;
    const mgi_status_t status = serve_first(result);
    MGI_EACH_WORKER (worker, &result->context)
        worker->ignores_budget = false;
    return status;
}

void mgi_driver_drop_waiting(mgi_result_t *result)
{
    while (result->driver->first_waiting)
        pop_waiting(result);
}
