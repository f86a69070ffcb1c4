#include "ops/driver/driver.h"

#include "channel/channel.h"

/* An operator without an id uses this bit plus its call number. */
#define OWN_ID (UINT64_C(1) << 63)

static int is_cancelled(void *context)
{
    return ((const mgi_context_t *)context)->cancel.is_set;
}

static void restart_timeout(mgi_context_t *context)
{
    mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
}

/* ---- With an id ----------------------------------------------------------------------------- */

static mgi_status_t spill_if_asked(mgi_result_t *result)
{
    mgi_driver_t *driver = result->driver;
    if (!result->context.events.wants_spill)
        return MGI_OK;
    pthread_mutex_lock(&driver->lock);
    const uint64_t asked = driver->spills_asked;
    result->context.events.wants_spill = false;
    pthread_mutex_unlock(&driver->lock);
    MGI_TRY(mgi_result_spill_all(result));
    mgi_driver_publish(result, NULL, MGI_OK);
    pthread_mutex_lock(&driver->lock);
    driver->spills_done = asked;
    pthread_mutex_unlock(&driver->lock);
    mgi_signal_raise(&result->context.events.app_signal);
    return MGI_OK;
}

static mgi_status_t progress(mgi_context_t *context)
{
    mgi_result_t *result = (mgi_result_t *)((char *)context - offsetof(mgi_result_t, context));
    if (!context->options.id)
        return MGI_OK;
    MGI_TRY(mgi_driver_serve(result));
    mgi_driver_publish(result, NULL, MGI_OK);
    return spill_if_asked(result);
}

/*
 * Whether to take another step. Waiting only for the local application could deadlock if ranks take
 * their operators' output in different orders.
 */
static bool is_needed(mgi_result_t *result)
{
    return mgi_driver_has_room(result->driver) || mgi_reader_has_full_queue(&result->reader) ||
           mgi_collective_is_awaited(&result->context.collective) ||
           (result->context.events.wants_spill && result->reader.can_spill);
}

static bool is_served(mgi_result_t *result)
{
    return !result->driver->first_waiting;
}

static mgi_status_t await(mgi_result_t *result, bool (*is_done)(mgi_result_t *))
{
    mgi_context_t *context = &result->context;
    for (;;) {
        const uint64_t seen = context->events.driver_signal.count;
        restart_timeout(context);
        MGI_TRY(mgi_context_check(context));
        MGI_TRY(mgi_driver_serve(result));
        if (is_done(result))
            return MGI_OK;
        MGI_TRY(progress(context));
        MGI_TRY(mgi_budget_trim(context));
        if (!is_done(result))
            mgi_signal_wait(&context->events.driver_signal, seen, UINT64_MAX);
    }
}

static mgi_status_t work(mgi_result_t *result)
{
    MGI_TRY(mgi_result_check_ranks(result));
    for (;;) {
        MGI_TRY(await(result, is_needed));
        MGI_TRY(mgi_result_find_rows(result));
        MGI_TRY(mgi_driver_deliver(result));
    }
}

/* Frees the operator's memory and input as soon as it ends, without waiting for its destruction. */
static void run_async(mgi_result_t *result)
{
    mgi_context_t *context = &result->context;
    mgi_status_t status = work(result);
    status = mgi_worst_status(context, status == MGI_END ? MGI_OK : status);
    mgi_collective_end(&context->collective);
    if (status == MGI_OK)
        status = await(result, is_served);
    mgi_driver_drop_waiting(result);
    MGI_KEEPING_ERROR({
        mgi_context_stop(context);
        MGI_EACH_READER (reader, result)
            mgi_reader_stop(reader);
    });
    mgi_driver_publish(result, NULL, status == MGI_OK ? MGI_END : status);
}

/* ---- Without an id -------------------------------------------------------------------------- */

static void run_on_request(mgi_result_t *result)
{
    mgi_driver_t *driver = result->driver;
    mgi_event_count_t *driver_signal = &result->context.events.driver_signal;
    for (mgi_status_t status = MGI_OK; status == MGI_OK;) {
        const uint64_t seen = driver_signal->count;
        mgi_batches_t *batches = NULL;
        pthread_mutex_lock(&driver->lock);
        const bool is_asked = driver->is_asked, is_stopping = driver->is_stopping;
        const bool has_tables = driver->has_tables_to_fill;
        driver->is_asked = false;
        pthread_mutex_unlock(&driver->lock);
        if (is_stopping)
            return;
        if (!is_asked) {
            mgi_signal_wait(driver_signal, seen, UINT64_MAX);
            continue;
        }
        status = mgi_result_produce(result, has_tables ? &batches : NULL);
        mgi_driver_publish(result, batches, status);
    }
}

/* ---- The thread ----------------------------------------------------------------------------- */

static void *run(void *argument)
{
    mgi_result_t *result = argument;
    mgi_cancel_enter(&result->driver->cancel);
    if (result->context.options.id)
        run_async(result);
    else
        run_on_request(result);
    mgi_cancel_leave(&result->driver->cancel);
    return NULL;
}

mgi_status_t mgi_driver_begin_inputs(mgi_result_t *result)
{
    MGI_EACH_READER (reader, result) {
        mgi_reader_queue_tables(reader);
        if (reader->given.has_threads || result->context.options.id)
            MGI_TRY(mgi_reader_start_threads(reader));
    }
    return MGI_OK;
}

/*
 * An input stream may itself make calls on the channel while the driver runs, so the driver's
 * collectives are matched by id instead of by order.
 */
static mgi_status_t match_by_id(mgi_context_t *context)
{
    const uint64_t id = OWN_ID | context->collective.number;
    mgi_collective_end(&context->collective);
    return mgi_collective_begin_named(&context->collective, context->channel->config.comm->peers,
                                      &context->channel->calls, context->call, id,
                                      &context->events.driver_signal);
}

mgi_status_t mgi_driver_start(mgi_result_t *result)
{
    mgi_context_t *context = &result->context;
    mgi_driver_t *driver = NULL;
    if (!context->options.id)
        MGI_TRY(match_by_id(context));
    MGI_TRY(mgi_pool_new(&context->pool, driver, 1));
    MGI_TRY(mgi_pool_new(&context->pool, driver->served, (size_t)context->count));
    MGI_TRY(mgi_context_make_streams(context));
    pthread_mutex_init(&driver->lock, NULL);
    driver->cancel.hook = (mgi_cancel_hook_t){is_cancelled, context};
    driver->stats = context->stats;
    result->driver = driver;
    context->events.progress = progress;
    MGI_EACH_READER (reader, result)
        reader->has_driver = true;
    if (context->options.id)
        MGI_TRY(mgi_driver_begin_inputs(result));
    MGI_TRY(mgi_thread_start(&driver->thread, "mgi-operator", run, result));
    driver->is_running = true;
    return MGI_OK;
}

void mgi_driver_stop(mgi_result_t *result)
{
    mgi_driver_t *driver = result->driver;
    if (!driver)
        return;
    pthread_mutex_lock(&driver->lock);
    driver->is_stopping = true;
    pthread_mutex_unlock(&driver->lock);
    mgi_context_cancel(&result->context);
    if (driver->is_running)
        pthread_join(driver->thread, NULL);
    mgi_batches_release(result, driver->ready);
    pthread_mutex_destroy(&driver->lock);
}
