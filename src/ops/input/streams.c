/* Filling a reader's queues from the caller's tables and streams. */
#include "ops/input/cursor.h"

#include <errno.h>

static mgi_status_t stream_failure(const mgi_reader_t *reader, int worker, int code)
{
    struct ArrowDeviceArrayStream *stream = reader->given.streams;
    struct ArrowArrayStream *host = reader->given.host_streams;
    const char *text = NULL;
    if (stream && stream[worker].get_last_error)
        text = stream[worker].get_last_error(&stream[worker]);
    if (host && host[worker].get_last_error)
        text = host[worker].get_last_error(&host[worker]);
    return mgi_fail(code == ECANCELED ? MGI_ERR_CANCELLED : MGI_ERR_ENDPOINT,
                    "its stream failed with error %d: %s", code,
                    text ? text : "it gives no reason");
}

mgi_status_t mgi_stream_read_schema(mgi_reader_t *reader, int worker)
{
    const mgi_input_t *given = &reader->given;
    struct ArrowDeviceArrayStream *stream = given->streams ? &given->streams[worker] : NULL;
    struct ArrowArrayStream *host = stream ? NULL : &given->host_streams[worker];
    struct ArrowSchema found = {0};
    if (stream ? !stream->release || !stream->get_schema || !stream->get_next
               : !host->release || !host->get_schema || !host->get_next)
        return mgi_fail(MGI_ERR_INVALID, "its stream is empty or released; export it anew");
    const int code = stream ? stream->get_schema(stream, &found) : host->get_schema(host, &found);
    if (code)
        return stream_failure(reader, worker, code);
    reader->cursors[worker].schema = found;
    return MGI_OK;
}

void mgi_reader_queue_tables(mgi_reader_t *reader)
{
    if (!reader->given.tables || reader->has_queued_tables)
        return;
    reader->has_queued_tables = true;
    const mgi_context_t *context = reader->context;
    for (int i = 0; i < context->table_count; i++) {
        mgi_cursor_t *cursor = &reader->cursors[context->is_small ? 0 : i];
        struct ArrowDeviceArray batch = reader->given.tables[i].array;
        if (cursor->is_finished)
            continue;
        cursor->endpoint = context->workers[i].endpoint;
        const mgi_status_t status = mgi_queue_add(cursor, &batch, true);
        if (status != MGI_OK)
            mgi_queue_end(cursor, status);
    }
    EACH_CURSOR (cursor, reader)
        mgi_queue_end(cursor, MGI_OK);
}

static void pull(mgi_cursor_t *cursor)
{
    const mgi_input_t *given = &cursor->reader->given;
    const int worker = cursor->worker->index;
    struct ArrowDeviceArray batch = {.device_type = ARROW_DEVICE_CPU};
    const int code =
        given->streams
            ? given->streams[worker].get_next(&given->streams[worker], &batch)
            : given->host_streams[worker].get_next(&given->host_streams[worker], &batch.array);
    if (code || !batch.array.release) {
        mgi_queue_end(cursor, code ? stream_failure(cursor->reader, worker, code) : MGI_OK);
        return;
    }
    const mgi_status_t status = mgi_queue_add(cursor, &batch, false);
    if (status == MGI_OK)
        return;
    mgi_queue_end(cursor, status);
    batch.array.release(&batch.array);
}

/* Call it under the lock. After one stream has failed, no other is read. */
static mgi_status_t find_room(mgi_cursor_t *first, mgi_cursor_t *end, mgi_cursor_t **out)
{
    const mgi_reader_t *reader = first->reader;
    bool is_open = false;
    EACH_CURSOR (cursor, reader) {
        if (cursor->status != MGI_OK || reader->is_closed)
            return MGI_END;
    }
    *out = NULL;
    for (mgi_cursor_t *cursor = first; cursor < end; cursor++) {
        is_open |= !cursor->is_finished;
        if (!cursor->is_finished && !mgi_queue_is_full(cursor) &&
            (!*out || cursor->pulled_bytes < (*out)->pulled_bytes))
            *out = cursor;
    }
    return *out ? MGI_OK : is_open ? MGI_AGAIN : MGI_END;
}

static mgi_status_t pull_among(mgi_cursor_t *first, mgi_cursor_t *end)
{
    mgi_cursor_t *chosen = NULL;
    pthread_mutex_lock(&first->reader->lock);
    const mgi_status_t status = find_room(first, end, &chosen);
    pthread_mutex_unlock(&first->reader->lock);
    if (status == MGI_OK)
        pull(chosen);
    return status;
}

mgi_status_t mgi_reader_pull(mgi_reader_t *reader)
{
    const bool has_streams = reader->given.streams || reader->given.host_streams;
    mgi_cursor_t *first = reader->cursors, *end = first + reader->context->count;
    while (first < end && first->has_puller)
        first++;
    return has_streams && first < end ? pull_among(first, end) : MGI_END;
}

static void *pull_all(void *argument)
{
    mgi_cursor_t *cursor = argument;
    mgi_event_count_t *app_signal = &cursor->reader->context->events.app_signal;
    for (mgi_status_t status = MGI_OK; status != MGI_END;) {
        const uint64_t seen = app_signal->count;
        if ((status = pull_among(cursor, cursor + 1)) == MGI_AGAIN)
            mgi_signal_wait(app_signal, seen, UINT64_MAX);
    }
    return NULL;
}

mgi_status_t mgi_reader_start_threads(mgi_reader_t *reader)
{
    if (!reader->given.streams && !reader->given.host_streams)
        return MGI_OK;
    EACH_CURSOR (cursor, reader) {
        if (!cursor->has_puller)
            MGI_TRY(mgi_thread_start(&cursor->puller, "mgi-input", pull_all, cursor));
        cursor->has_puller = true;
    }
    return MGI_OK;
}
