/* Preparing batches for a GPU: uploading host batches, and waiting for device batches' events. */
#include "ops/input/cursor.h"

static mgi_status_t upload_piece(const mgi_cursor_t *cursor, mgi_piece_t *piece)
{
    struct ArrowDeviceArray rows = piece->given;
    rows.array.offset += (int64_t)piece->first;
    rows.array.length = (int64_t)piece->rows;
    if (piece->event && !rows.sync_event)
        rows.sync_event = &piece->event;
    return mgi_batch_copy(&cursor->plan, &rows, &piece->uploaded);
}

static void *upload(void *argument)
{
    mgi_cursor_t *cursor = argument;
    EACH_PIECE (piece, &cursor->staged) {
        if (mgi_needs_upload(cursor, piece) &&
            (cursor->upload_status = upload_piece(cursor, piece)) != MGI_OK) {
            cursor->endpoint = piece->endpoint;
            mgi_error_save(&cursor->upload_error);
            break;
        }
    }
    return NULL;
}

mgi_status_t mgi_upload_begin(mgi_cursor_t *cursor)
{
    const mgi_reader_t *reader = cursor->reader;
    mgi_context_t *context = reader->context;
    bool has_any = false;
    EACH_PIECE (piece, &cursor->staged)
        has_any |= mgi_needs_upload(cursor, piece);
    if (!has_any)
        return MGI_OK;
    cursor->plan = (mgi_copy_plan_t){reader->schema,         reader->types,
                                     cursor->worker->device, mgi_context_allocator(context),
                                     &context->lock,         context->collective.deadline};
    MGI_TRY(mgi_thread_start(&cursor->uploader, "mgi-upload", upload, cursor));
    cursor->is_uploading = true;
    return MGI_OK;
}

void mgi_upload_await(mgi_cursor_t *cursor)
{
    if (cursor->is_uploading)
        pthread_join(cursor->uploader, NULL);
    cursor->is_uploading = false;
}

mgi_status_t mgi_upload_end(mgi_cursor_t *cursor)
{
    mgi_upload_await(cursor);
    if (cursor->upload_status != MGI_OK)
        return mgi_fail(cursor->upload_status, "%s", cursor->upload_error.data);
    EACH_PIECE (piece, &cursor->staged) {
        if (piece->uploaded.array.release)
            continue;
        if (piece->event)
            MGI_TRY(mgi_stream_wait_event(cursor->worker, piece->event));
        if (piece->given.sync_event)
            MGI_TRY(mgi_stream_wait_event(cursor->worker, *(void **)piece->given.sync_event));
    }
    return MGI_OK;
}
