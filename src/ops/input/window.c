/* When a step is due, and which rows it takes. */
#include "ops/input/cursor.h"
#include "ops/memory/budget.h"

#include <stdlib.h>

/* Rows wait for more while their producer is this quick; and for prompt output, at most so long. */
#define QUIET_MS 10
#define PROMPT_MS 50

/* A window takes this part of the budget at most, and one of tables that. */
#define WINDOW_PART 8
#define TABLE_PART 4
#define WIDENING 4

/* What the ranks combine in each fill. */
enum { MAX_LEFT, HAS_MORE, IS_DUE, IS_FULL, IS_WIDEST, GIVES_WAY, FACT_COUNT };

/* ---- Releasing ----------------------------------------------------------------------------- */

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
    mgi_signal_raise(&reader->context->events.news);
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

/* ---- When a step is due -------------------------------------------------------------------- */

/* Gives whether the budget holds the capacity down. */
static bool set_capacity(mgi_cursor_t *cursor)
{
    mgi_reader_t *reader = cursor->reader;
    const bool is_table = !reader->has_streams && !reader->is_replaying;
    uint64_t wanted = mgi_bytes_for(mgi_window_bytes(cursor), reader->width);
    if (is_table) { /* Its capacity only matters for an upload, and to take several at once. */
        const mgi_piece_t *table = cursor->queue.first;
        const bool matters = table && (table->next || mgi_needs_upload(cursor, table));
        wanted = matters ? cursor->queue.bytes + MGI_MAX_ENDPOINTS : 1;
    }
    const uint64_t part = is_table ? TABLE_PART : WINDOW_PART;
    const uint64_t most = mgi_budget_room(cursor->worker, wanted * part) / part + 1;
    /* Uploads count as inputs, so a small budget does not divide them further. */
    const bool is_bounded = !is_table || !reader->context->has_budget;
    mgi_queue_resize(cursor,
                     is_bounded ? mgi_min(wanted, most) : mgi_max(most, mgi_window_bytes(cursor)));
    return most <= wanted;
}

static uint64_t taken_bytes(const mgi_cursor_t *cursor)
{
    return cursor->window.bytes + cursor->staged.bytes;
}

/* Under the lock. Gives the time from which it needs a step. */
static uint64_t due_at(mgi_cursor_t *cursor, bool *is_full)
{
    const mgi_reader_t *reader = cursor->reader;
    const uint64_t bytes = taken_bytes(cursor) + cursor->queue.bytes;
    cursor->missing_bytes = cursor->capacity - mgi_min(taken_bytes(cursor), cursor->capacity);
    *is_full = bytes >= cursor->capacity;
    if (*is_full || cursor->status != MGI_OK)
        return 0;
    return !bytes ? UINT64_MAX
                  : mgi_min(mgi_after_ms(cursor->arrived_at, QUIET_MS),
                            reader->is_prompt ? mgi_after_ms(reader->stepped_at, PROMPT_MS)
                                              : UINT64_MAX);
}

static bool gives_way(const mgi_reader_t *reader)
{
    return reader->may_give_way && reader->context->events.wants_spill;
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
    return (is_finished && !reader->has_told_end) || gives_way(reader) ? 0 : earliest;
}

/* An operator with an id waits for its input without limit. Its application's waits have one. */
static mgi_status_t await_round(mgi_reader_t *reader)
{
    mgi_context_t *context = reader->context;
    for (;;) {
        const uint64_t seen = context->events.wakes.count, at = next_round_at(reader);
        if (context->options.id)
            mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
        MGI_TRY(mgi_context_check(context));
        if (!gives_way(reader))
            MGI_TRY(context->events.attend(context));
        if (at <= mgi_now() || mgi_collective_is_awaited(&context->collective))
            return MGI_OK;
        MGI_TRY(mgi_budget_settle(context));
        mgi_signal_wait(&context->events.wakes, seen, mgi_min(at, context->collective.deadline));
    }
}

/* ---- Topping up ---------------------------------------------------------------------------- */

static mgi_status_t top_up_replay(mgi_cursor_t *cursor, uint64_t *facts)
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
    facts[HAS_MORE] |= next != NULL;
    facts[IS_DUE] = true;
    return MGI_OK;
}

static mgi_status_t stage(mgi_cursor_t *cursor, uint64_t held_bytes)
{
    if (cursor->staged.first)
        return MGI_OK;
    MGI_TRY(mgi_queue_take(cursor, held_bytes));
    return mgi_upload_begin(cursor);
}

static mgi_status_t begin_top_up(mgi_cursor_t *cursor, uint64_t *facts)
{
    mgi_reader_t *reader = cursor->reader;
    const bool is_widest = set_capacity(cursor);
    bool is_full;
    pthread_mutex_lock(&reader->lock);
    facts[IS_DUE] |= !reader->has_streams || due_at(cursor, &is_full) <= mgi_now();
    facts[IS_FULL] |= reader->has_streams && is_full;
    facts[IS_WIDEST] |= reader->has_streams && is_full && is_widest;
    const bool has_failed =
        cursor->status == MGI_ERR_CANCELLED ||
        (cursor->status != MGI_OK &&
         (reader->given.tables || (!taken_bytes(cursor) && !cursor->queue.first)));
    pthread_mutex_unlock(&reader->lock);
    if (has_failed)
        return mgi_fail(cursor->status, "%s", cursor->error.data);
    return reader->is_midway && cursor->window.first ? MGI_OK : stage(cursor, cursor->window.bytes);
}

static mgi_status_t end_top_up(mgi_cursor_t *cursor, uint64_t *facts)
{
    mgi_reader_t *reader = cursor->reader;
    if (!reader->is_midway || !cursor->window.first) {
        MGI_TRY(mgi_upload_end(cursor));
        mgi_pieces_append(&cursor->window, &cursor->staged);
    }
    pthread_mutex_lock(&reader->lock);
    const mgi_piece_t *next = cursor->queue.first;
    const bool reads_ahead = next && mgi_needs_upload(cursor, next) &&
                             (cursor->is_finished || mgi_queue_is_full(cursor));
    facts[HAS_MORE] |=
        next || cursor->staged.first || !cursor->is_finished || cursor->status != MGI_OK;
    pthread_mutex_unlock(&reader->lock);
    return reads_ahead ? stage(cursor, 0) : MGI_OK;
}

static mgi_status_t top_up(mgi_reader_t *reader, uint64_t *facts)
{
    EACH_CURSOR (cursor, reader)
        MGI_TRY_AT(reader->is_replaying ? top_up_replay(cursor, facts)
                                        : begin_top_up(cursor, facts),
                   "the %s of endpoint %d", reader->role, cursor->endpoint);
    EACH_CURSOR (cursor, reader) {
        if (!reader->is_replaying)
            MGI_TRY_AT(end_top_up(cursor, facts), "the %s of endpoint %d", reader->role,
                       cursor->endpoint);
        facts[MAX_LEFT] = mgi_max(facts[MAX_LEFT], cursor->window.rows - cursor->position);
    }
    facts[IS_DUE] |= reader->is_midway;
    facts[GIVES_WAY] = gives_way(reader);
    reader->has_told_end = !facts[HAS_MORE];
    /* A kernel that was queued behind the caller's own work could not be stopped. */
    return mgi_context_sync(reader->context);
}

mgi_status_t mgi_reader_fill(mgi_reader_t *reader)
{
    mgi_context_t *context = reader->context;
    uint64_t facts[FACT_COUNT];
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
        memset(facts, 0, sizeof(facts));
        if (reader->has_streams && !reader->is_replaying && reader->has_more &&
            !reader->is_midway) {
            EACH_CURSOR (cursor, reader)
                set_capacity(cursor);
            MGI_TRY(await_round(reader));
        } else if (context->options.id) {
            mgi_collective_set_timeout(&context->collective, context->options.timeout_ms);
            if (!gives_way(reader))
                MGI_TRY(context->events.attend(context));
        }
        MGI_TRY(top_up(reader, facts));
        MGI_TRY(mgi_combine(context, MGI_FUNCTION_MAX, facts, FACT_COUNT));
        reader->has_more = facts[HAS_MORE];
        reader->is_midway = false;
    } while (reader->has_more && !facts[GIVES_WAY] && !(facts[IS_DUE] && facts[MAX_LEFT]));
    reader->max_left = facts[MAX_LEFT];
    reader->is_midway = reader->max_left > 0 && !facts[GIVES_WAY];
    reader->may_widen = reader->has_more && facts[IS_FULL] && !facts[IS_WIDEST];
    reader->gives_way = facts[GIVES_WAY];
    return MGI_OK;
}

/* ---- Moving -------------------------------------------------------------------------------- */

void mgi_reader_advance(mgi_reader_t *reader, uint64_t quota)
{
    EACH_CURSOR (cursor, reader)
        cursor->position += mgi_min(cursor->window.rows - cursor->position, quota);
    reader->is_midway = reader->max_left > quota;
    reader->stepped_at = reader->has_streams ? mgi_now() : 0;
}

void mgi_reader_widen(mgi_reader_t *reader)
{
    reader->width = mgi_bytes_for(reader->width, WIDENING);
    reader->is_midway = false;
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
    reader->is_midway = false;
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
    reader->is_midway = reader->has_streams;
    if (reader->has_streams)
        return;
    reader->has_more = true;
    reader->has_queued_tables = false;
    mgi_reader_queue_tables(reader);
}
