/* When a step is due, and which rows it takes. */
#include "ops/input/cursor.h"
#include "ops/memory/budget.h"

#include <stdlib.h>

/*
 * A step starts when the producer has been idle for IDLE_MS; or, for low latency, LOW_LATENCY_MS
 * after the previous step.
 */
#define IDLE_MS 10
#define LOW_LATENCY_MS 50

/* A window takes at most 1/8 of the budget, or 1/4 if the input is tables. */
#define WINDOW_DIVISOR 8
#define TABLE_DIVISOR 4
#define WIDENING 4

/* The values that the ranks all-reduce in each fill. */
enum { MAX_LEFT, HAS_MORE, IS_DUE, IS_FULL, IS_WIDEST, MUST_SPILL, SUMMARY_COUNT };

/* ---- Releasing ------------------------------------------------------------------------------ */

static void release_all(mgi_cursor_t *cursor, mgi_pieces_t *list)
{
    while (list->first) {
        mgi_piece_t *piece = mgi_pieces_pop(list);
        if (piece->stored && cursor->reader->consumes)
            mgi_spillable_release(cursor->worker, piece->stored);
        else if (piece->stored)
            mgi_spillable_unpin(cursor->worker, piece->stored);
        mgi_piece_release(cursor, piece);
    }
}

static void pass_pieces(mgi_cursor_t *cursor)
{
    while (cursor->window.first && cursor->position >= cursor->window.first->rows) {
        cursor->position -= cursor->window.first->rows;
        mgi_pieces_push(&cursor->passed, mgi_pieces_pop(&cursor->window));
    }
}

void mgi_reader_drop_batches(mgi_reader_t *reader)
{
    EACH_CURSOR (cursor, reader) {
        pass_pieces(cursor);
        release_all(cursor, &cursor->passed);
    }
}

static void release_taken(mgi_cursor_t *cursor)
{
    mgi_upload_await(cursor);
    release_all(cursor, &cursor->passed);
    release_all(cursor, &cursor->window);
    release_all(cursor, &cursor->staged);
    cursor->position = 0;
}

static void release_queued(mgi_cursor_t *cursor)
{
    mgi_pieces_t queued = {0};
    pthread_mutex_lock(&cursor->reader->lock);
    mgi_pieces_append(&queued, &cursor->queue);
    pthread_mutex_unlock(&cursor->reader->lock);
    release_all(cursor, &queued);
}

void mgi_reader_stop(mgi_reader_t *reader)
{
    if (!reader->cursors)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->is_closed = true;
    pthread_mutex_unlock(&reader->lock);
    mgi_signal_raise(&reader->context->events.app_signal);
    EACH_CURSOR (cursor, reader) {
        mgi_pieces_append(&cursor->passed, &cursor->window);
        EACH_PIECE (piece, &cursor->passed)
            piece->stored = NULL;
        release_taken(cursor);
        release_queued(cursor);
    }
}

void mgi_reader_close(mgi_reader_t *reader)
{
    mgi_reader_stop(reader);
    EACH_CURSOR (cursor, reader) {
        if (cursor->has_puller)
            pthread_join(cursor->puller, NULL);
        if (cursor->schema.release)
            cursor->schema.release(&cursor->schema);
    }
}

/* ---- When a step is due --------------------------------------------------------------------- */

/* Returns whether the budget limits the capacity. */
static bool set_capacity(mgi_cursor_t *cursor)
{
    mgi_reader_t *reader = cursor->reader;
    const bool is_table = !reader->has_streams && !reader->is_replaying;
    uint64_t wanted = mgi_bytes_for(mgi_window_bytes(cursor), reader->width);
    if (is_table) { /* The capacity matters only for an upload, or for several tables. */
        const mgi_piece_t *table = cursor->queue.first;
        const bool matters = table && (table->next || mgi_needs_upload(cursor, table));
        wanted = matters ? cursor->queue.bytes + MGI_MAX_ENDPOINTS : 1;
    }
    const uint64_t divisor = is_table ? TABLE_DIVISOR : WINDOW_DIVISOR;
    const uint64_t max_bytes = mgi_budget_room(cursor->worker, wanted * divisor) / divisor + 1;
    /* Uploads count as input, so a small budget does not split them further. */
    const bool is_bounded = !is_table || !reader->context->has_budget;
    mgi_queue_resize(cursor, is_bounded ? mgi_min(wanted, max_bytes)
                                        : mgi_max(max_bytes, mgi_window_bytes(cursor)));
    return max_bytes <= wanted;
}

static uint64_t taken_bytes(const mgi_cursor_t *cursor)
{
    return cursor->window.bytes + cursor->staged.bytes;
}

/* Returns the time at which the cursor needs a step. Call it under the lock. */
static uint64_t due_at(mgi_cursor_t *cursor, bool *is_full)
{
    const mgi_reader_t *reader = cursor->reader;
    const uint64_t bytes = taken_bytes(cursor) + cursor->queue.bytes;
    cursor->missing_bytes = cursor->capacity - mgi_min(taken_bytes(cursor), cursor->capacity);
    *is_full = bytes >= cursor->capacity;
    if (*is_full || cursor->status != MGI_OK)
        return 0;
    return !bytes
               ? UINT64_MAX
               : mgi_min(mgi_after_ms(cursor->arrived_at, IDLE_MS),
                         reader->is_low_latency ? mgi_after_ms(reader->stepped_at, LOW_LATENCY_MS)
                                                : UINT64_MAX);
}

static bool must_spill(const mgi_reader_t *reader)
{
    return reader->can_spill && reader->context->events.wants_spill;
}

static uint64_t next_round_at(mgi_reader_t *reader)
{
    uint64_t earliest = UINT64_MAX;
    bool is_full, is_finished = true;
    pthread_mutex_lock(&reader->lock);
    EACH_CURSOR (cursor, reader) {
        earliest = mgi_min(earliest, due_at(cursor, &is_full));
        is_finished &= cursor->is_finished;
    }
    pthread_mutex_unlock(&reader->lock);
    return (is_finished && !reader->has_sent_end) || must_spill(reader) ? 0 : earliest;
}

/* An operator with an id waits for input without a time-out; the application's waits have one. */
static mgi_status_t await_round(mgi_reader_t *reader)
{
    mgi_context_t *context = reader->context;
    for (;;) {
        const uint64_t seen = context->events.driver_signal.count, at = next_round_at(reader);
        if (context->options.id)
            mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
        MGI_TRY(mgi_context_check(context));
        if (!must_spill(reader))
            MGI_TRY(context->events.progress(context));
        if (at <= mgi_now() || mgi_collective_is_awaited(&context->collective))
            return MGI_OK;
        MGI_TRY(mgi_budget_trim(context));
        mgi_signal_wait(&context->events.driver_signal, seen,
                        mgi_min(at, context->collective.deadline));
    }
}

/* ---- Refilling the windows ------------------------------------------------------------------ */

static mgi_status_t refill_replay(mgi_cursor_t *cursor, uint64_t *summary)
{
    const bool consumes = cursor->reader->consumes;
    mgi_spillable_t *next;
    set_capacity(cursor);
    while ((next = consumes ? cursor->replayed->first : cursor->next_replayed) &&
           (!cursor->window.first || cursor->window.bytes + next->bytes <= cursor->capacity)) {
        mgi_piece_t *piece = calloc(1, sizeof(*piece));
        if (!piece)
            return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to read spilled rows");
        cursor->next_replayed = next->next;
        *piece = (mgi_piece_t){.rows = next->rows,
                               .bytes = next->bytes,
                               .stored = consumes ? mgi_spill_list_pop(cursor->replayed) : next};
        mgi_pieces_push(&cursor->window, piece);
    }
    summary[HAS_MORE] |= next != NULL;
    summary[IS_DUE] = true;
    return MGI_OK;
}

static mgi_status_t stage(mgi_cursor_t *cursor, uint64_t held_bytes)
{
    if (cursor->staged.first)
        return MGI_OK;
    MGI_TRY(mgi_queue_take(cursor, held_bytes));
    return mgi_upload_begin(cursor);
}

static mgi_status_t begin_refill(mgi_cursor_t *cursor, uint64_t *summary)
{
    mgi_reader_t *reader = cursor->reader;
    const bool is_widest = set_capacity(cursor);
    bool is_full;
    pthread_mutex_lock(&reader->lock);
    summary[IS_DUE] |= !reader->has_streams || due_at(cursor, &is_full) <= mgi_now();
    summary[IS_FULL] |= reader->has_streams && is_full;
    summary[IS_WIDEST] |= reader->has_streams && is_full && is_widest;
    const bool has_failed =
        cursor->status == MGI_ERR_CANCELLED ||
        (cursor->status != MGI_OK &&
         (reader->given.tables || (!taken_bytes(cursor) && !cursor->queue.first)));
    pthread_mutex_unlock(&reader->lock);
    if (has_failed)
        return mgi_fail(cursor->status, "%s", cursor->error.data);
    return reader->has_unread_rows && cursor->window.first ? MGI_OK
                                                           : stage(cursor, cursor->window.bytes);
}

static mgi_status_t end_refill(mgi_cursor_t *cursor, uint64_t *summary)
{
    mgi_reader_t *reader = cursor->reader;
    if (!reader->has_unread_rows || !cursor->window.first) {
        MGI_TRY(mgi_upload_end(cursor));
        mgi_pieces_append(&cursor->window, &cursor->staged);
    }
    pthread_mutex_lock(&reader->lock);
    const mgi_piece_t *next = cursor->queue.first;
    const bool reads_ahead = next && mgi_needs_upload(cursor, next) &&
                             (cursor->is_finished || mgi_queue_is_full(cursor));
    summary[HAS_MORE] |=
        next || cursor->staged.first || !cursor->is_finished || cursor->status != MGI_OK;
    pthread_mutex_unlock(&reader->lock);
    return reads_ahead ? stage(cursor, 0) : MGI_OK;
}

static mgi_status_t refill(mgi_reader_t *reader, uint64_t *summary)
{
    EACH_CURSOR (cursor, reader)
        MGI_TRY_AT(reader->is_replaying ? refill_replay(cursor, summary)
                                        : begin_refill(cursor, summary),
                   "the %s of endpoint %d", reader->role, cursor->endpoint);
    EACH_CURSOR (cursor, reader) {
        if (!reader->is_replaying)
            MGI_TRY_AT(end_refill(cursor, summary), "the %s of endpoint %d", reader->role,
                       cursor->endpoint);
        summary[MAX_LEFT] = mgi_max(summary[MAX_LEFT], cursor->window.rows - cursor->position);
    }
    summary[IS_DUE] |= reader->has_unread_rows;
    summary[MUST_SPILL] = must_spill(reader);
    reader->has_sent_end = !summary[HAS_MORE];
    /* Wait for the caller's work: a kernel queued behind it could not be cancelled. */
    return mgi_context_sync(reader->context);
}

mgi_status_t mgi_reader_fill(mgi_reader_t *reader)
{
    mgi_context_t *context = reader->context;
    uint64_t summary[SUMMARY_COUNT];
    MGI_TRY(mgi_context_sync(context));
    mgi_budget_renew(context);
    if (!reader->keeps_batches)
        mgi_reader_drop_batches(reader);
    EACH_CURSOR (cursor, reader)
        pass_pieces(cursor);
    if (!reader->has_driver)
        mgi_reader_queue_tables(reader);
    if (reader->has_streams && !reader->stepped_at)
        reader->stepped_at = mgi_now();
    do {
        memset(summary, 0, sizeof(summary));
        if (reader->has_streams && !reader->is_replaying && reader->has_more &&
            !reader->has_unread_rows) {
            EACH_CURSOR (cursor, reader)
                set_capacity(cursor);
            MGI_TRY(await_round(reader));
        } else if (context->options.id) {
            mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
            if (!must_spill(reader))
                MGI_TRY(context->events.progress(context));
        }
        MGI_TRY(refill(reader, summary));
        MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, summary, SUMMARY_COUNT));
        reader->has_more = summary[HAS_MORE];
        reader->has_unread_rows = false;
    } while (reader->has_more && !summary[MUST_SPILL] && !(summary[IS_DUE] && summary[MAX_LEFT]));
    reader->max_left = summary[MAX_LEFT];
    reader->has_unread_rows = reader->max_left > 0 && !summary[MUST_SPILL];
    reader->may_widen = reader->has_more && summary[IS_FULL] && !summary[IS_WIDEST];
    reader->must_spill = summary[MUST_SPILL];
    return MGI_OK;
}

/* ---- Moving the position -------------------------------------------------------------------- */

void mgi_reader_advance(mgi_reader_t *reader, uint64_t quota)
{
    EACH_CURSOR (cursor, reader)
        cursor->position += mgi_min(cursor->window.rows - cursor->position, quota);
    reader->has_unread_rows = reader->max_left > quota;
    reader->stepped_at = reader->has_streams ? mgi_now() : 0;
}

void mgi_reader_widen(mgi_reader_t *reader)
{
    reader->width = mgi_bytes_for(reader->width, WIDENING);
    reader->has_unread_rows = false;
}

void mgi_reader_widen_to(mgi_reader_t *reader, uint64_t bytes)
{
    EACH_CURSOR (cursor, reader)
        reader->width = mgi_max(reader->width, bytes / mgi_window_bytes(cursor) + 1);
}

void mgi_reader_clear(mgi_reader_t *reader)
{
    EACH_CURSOR (cursor, reader)
        release_taken(cursor);
}

void mgi_reader_replay(mgi_reader_t *reader, mgi_spill_list_t *lists, bool consumes)
{
    mgi_reader_clear(reader);
    EACH_CURSOR (cursor, reader) {
        cursor->replayed = &lists[cursor->worker->index];
        cursor->next_replayed = cursor->replayed->first;
    }
    reader->is_replaying = reader->has_more = true;
    reader->consumes = consumes;
    reader->has_unread_rows = false;
}

void mgi_reader_rewind(mgi_reader_t *reader)
{
    if (reader->is_replaying) {
        mgi_reader_replay(reader, reader->cursors->replayed, false);
        return;
    }
    EACH_CURSOR (cursor, reader) {
        if (reader->has_streams) {
            mgi_pieces_append(&cursor->passed, &cursor->window);
            mgi_pieces_append(&cursor->window, &cursor->passed);
            cursor->position = 0;
        } else {
            release_taken(cursor);
            release_queued(cursor);
            cursor->is_finished = false;
        }
    }
    reader->has_unread_rows = reader->has_streams;
    if (reader->has_streams)
        return;
    reader->has_more = true;
    reader->has_queued_tables = false;
    mgi_reader_queue_tables(reader);
}
