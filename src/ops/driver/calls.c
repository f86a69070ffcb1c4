/* The application's side of an operator that has a driver. */
#include "ops/driver/driver.h"

#include "base/descriptor.h"
#include "ops/table/arrow.h"
#include "ops/table/schemas.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/eventfd.h>

static mgi_status_t check(const mgi_result_t *result, const char *call)
{
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    MGI_TRY(mgi_check_not_inherited(result->context.fork_depth));
    return result->context.options.id
               ? MGI_OK
               : mgi_fail(MGI_ERR_INVALID, "%s is for an operator with an id; set options.id",
                          call);
}

/* Under the lock. */
static mgi_status_t outcome(const mgi_result_t *result, mgi_status_t while_running)
{
    return result->status < 0         ? mgi_fail(result->status, "%s", result->error.data)
           : result->status == MGI_OK ? while_running
                                      : MGI_END;
}

static mgi_status_t locked_outcome(const mgi_result_t *result, mgi_status_t while_running)
{
    pthread_mutex_lock(&result->driver->lock);
    const mgi_status_t status = outcome(result, while_running);
    pthread_mutex_unlock(&result->driver->lock);
    return status;
}

/* Returns false, without waiting, if the deadline has passed. */
static bool await_driver(mgi_result_t *result, uint64_t seen, uint64_t deadline)
{
    if (mgi_now() >= deadline)
        return false;
    mgi_signal_wait(&result->context.events.app_signal, seen, deadline);
    return true;
}

/* ---- Taking batches ------------------------------------------------------------------------- */

static mgi_status_t take(mgi_result_t *result, mgi_table_t *tables)
{
    mgi_driver_t *driver = result->driver;
    const int descriptor = result->context.events.descriptor;
    if (descriptor >= 0)
        eventfd_read(descriptor, &(eventfd_t){0});
    pthread_mutex_lock(&driver->lock);
    mgi_batches_t *batches = result->status < 0 ? NULL : driver->ready;
    const mgi_status_t status = batches ? MGI_OK : outcome(result, MGI_AGAIN);
    if (batches) {
        driver->ready = batches->next;
        mgi_result_move_out(result, batches, tables);
    }
    const bool has_more = driver->ready || result->status != MGI_OK;
    pthread_mutex_unlock(&driver->lock);
    if (descriptor >= 0 && has_more)
        eventfd_write(descriptor, 1);
    if (batches && result->context.options.id)
        mgi_signal_raise(&result->context.events.driver_signal);
    return status;
}

mgi_status_t mgi_result_poll(mgi_result_t *result, mgi_table_t *tables, uint64_t wait_ms)
{
    MGI_TRY(check(result, __func__));
    if (!tables)
        return mgi_fail(MGI_ERR_INVALID, "mgi_result_poll needs tables to fill");
    const uint64_t deadline = mgi_after_ms(mgi_now(), wait_ms);
    for (;;) {
        const uint64_t seen = result->context.events.app_signal.count;
        const mgi_status_t status = take(result, tables);
        if (status != MGI_AGAIN || !await_driver(result, seen, deadline))
            return status;
    }
}

static mgi_status_t ask(mgi_result_t *result, const mgi_table_t *tables)
{
    mgi_driver_t *driver = result->driver;
    MGI_TRY(locked_outcome(result, MGI_OK));
    /* If a stream gets no thread of its own, the calling thread reads it. */
    if (!driver->has_begun)
        mgi_driver_begin_inputs(result);
    driver->has_begun = true;
    pthread_mutex_lock(&driver->lock);
    driver->is_asked = true;
    driver->has_tables_to_fill = tables;
    pthread_mutex_unlock(&driver->lock);
    mgi_signal_raise(&result->context.events.driver_signal);
    return MGI_OK;
}

/* A join's build side is read first, because both sides may have the same producer. */
static bool pull(mgi_result_t *result)
{
    mgi_status_t status = MGI_END;
    MGI_EACH_READER (reader, result)
        status = status == MGI_END ? mgi_reader_pull(reader) : status;
    return status == MGI_OK;
}

static mgi_status_t await_batches(mgi_result_t *result, mgi_table_t *tables)
{
    mgi_context_t *context = &result->context;
    const bool has_id = context->options.id;
    const uint64_t deadline = mgi_after_ms(mgi_now(), context->options.timeout_ms);
    for (;;) {
        const uint64_t seen = context->events.app_signal.count;
        const mgi_status_t status = take(result, tables);
        if (status != MGI_AGAIN)
            return status;
        if (has_id && mgi_now() >= deadline) {
            mgi_context_cancel(context);
            return mgi_fail(MGI_ERR_TIMEOUT,
                            "%s gave no batch within %" PRIu64
                            " ms; every rank must finish its input, or raise timeout_ms",
                            context->call, context->options.timeout_ms);
        }
        const bool is_cancelled = mgi_cancel_check() != MGI_OK || context->cancel.is_set;
        if (is_cancelled)
            mgi_context_cancel(context);
        if (has_id || is_cancelled || !pull(result))
            await_driver(result, seen, mgi_after_ms(mgi_now(), MGI_CANCEL_MS));
    }
}

mgi_status_t mgi_driver_next(mgi_result_t *result, mgi_table_t *tables)
{
    mgi_cancel_t cancel = {.hook = result->context.cancel.hook};
    if (!result->context.options.id)
        MGI_TRY(ask(result, tables));
    else if (!tables)
        return mgi_fail(MGI_ERR_INVALID, "mgi_result_next needs tables to fill");
    mgi_cancel_enter(&cancel);
    const mgi_status_t status = await_batches(result, tables);
    mgi_cancel_leave(&cancel);
    return status;
}

/* ---- Inserting batches ---------------------------------------------------------------------- */

static mgi_status_t find_reader(mgi_result_t *result, const char *call, mgi_input_side_t side,
                                mgi_reader_t **out)
{
    MGI_TRY(check(result, call));
    *out = side == MGI_INPUT_MAIN    ? &result->reader
           : side == MGI_INPUT_BUILD ? result->build_reader
                                     : NULL;
    if (!*out)
        return mgi_fail(MGI_ERR_INVALID, "%s has no such input; use MGI_INPUT_MAIN",
                        result->context.call);
    return (*out)->given.schema
               ? MGI_OK
               : mgi_fail(MGI_ERR_INVALID, "the %s has tables or streams; give it a schema instead",
                          (*out)->role);
}

/* A reader closes just before the operator's final status is set, so this waits for the status. */
mgi_status_t mgi_result_insert(mgi_result_t *result, mgi_input_side_t side, size_t index,
                               mgi_table_t *table, uint64_t wait_ms)
{
    mgi_reader_t *reader = NULL;
    MGI_TRY(find_reader(result, __func__, side, &reader));
    if (!table || index >= (size_t)result->context.count)
        return mgi_fail(MGI_ERR_INVALID, "mgi_result_insert needs a table, and an index below %d",
                        result->context.count);
    if (table->schema.release) {
        MGI_TRY_AT(mgi_schema_check(&table->schema), "%s", "the batch");
        MGI_TRY_AT(mgi_schemas_match(reader->schema, &table->schema), "a batch of the %s",
                   reader->role);
    }
    const uint64_t deadline = mgi_after_ms(mgi_now(), wait_ms);
    for (;;) {
        const uint64_t seen = result->context.events.app_signal.count;
        mgi_status_t status = mgi_reader_insert(reader, (int)index, &table->array);
        if (status == MGI_OK)
            mgi_table_release(table);
        if (status == MGI_END)
            status = locked_outcome(result, MGI_AGAIN);
        if (status != MGI_AGAIN || !await_driver(result, seen, deadline))
            return status;
    }
}

mgi_status_t mgi_result_finish(mgi_result_t *result, mgi_input_side_t side)
{
    mgi_reader_t *reader = NULL;
    MGI_TRY(find_reader(result, __func__, side, &reader));
    for (int i = 0; i < result->context.count; i++)
        mgi_reader_finish(reader, i);
    return MGI_OK;
}

/* ---- Other calls ---------------------------------------------------------------------------- */

mgi_status_t mgi_result_descriptor(mgi_result_t *result, int *descriptor)
{
    MGI_TRY(check(result, __func__));
    if (!descriptor)
        return mgi_fail(MGI_ERR_INVALID, "mgi_result_descriptor needs somewhere to put it");
    atomic_int *own = &result->context.events.descriptor;
    pthread_mutex_lock(&result->driver->lock);
    if (*own < 0) /* Start readable, to report earlier events. */
        *own = MGI_OPEN(eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK));
    const int error = errno;
    pthread_mutex_unlock(&result->driver->lock);
    return (*descriptor = *own) >= 0 ? MGI_OK : mgi_descriptor_failure(error);
}

mgi_status_t mgi_driver_spill(mgi_result_t *result, uint64_t wait_ms)
{
    mgi_driver_t *driver = result->driver;
    mgi_events_t *events = &result->context.events;
    const uint64_t deadline = mgi_after_ms(mgi_now(), wait_ms);
    pthread_mutex_lock(&driver->lock);
    const uint64_t number = ++driver->spills_asked;
    events->wants_spill = true;
    pthread_mutex_unlock(&driver->lock);
    mgi_signal_raise(&events->driver_signal);
    for (;;) {
        const uint64_t seen = events->app_signal.count;
        pthread_mutex_lock(&driver->lock);
        const mgi_status_t status =
            outcome(result, driver->spills_done >= number ? MGI_OK : MGI_AGAIN);
        pthread_mutex_unlock(&driver->lock);
        if (status != MGI_AGAIN || !await_driver(result, seen, deadline))
            return status == MGI_END ? MGI_OK : status;
    }
}

mgi_status_t mgi_driver_stats(const mgi_result_t *result, mgi_result_stats_t *stats,
                              bool *has_ended)
{
    MGI_TRY(mgi_check_not_inherited(result->context.fork_depth));
    pthread_mutex_lock(&result->driver->lock);
    *stats = result->driver->stats;
    if (has_ended)
        *has_ended = result->status != MGI_OK;
    pthread_mutex_unlock(&result->driver->lock);
    return MGI_OK;
}
