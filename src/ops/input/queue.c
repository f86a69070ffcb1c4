/* The batches that wait for an operator. */
#include "ops/input/cursor.h"
#include "ops/table/arrow.h"

#include <inttypes.h>
#include <stdlib.h>

/* Large enough to make a step's fixed costs small. */
#define CPU_WINDOW_BYTES (UINT64_C(32) << 20)
#define GPU_WINDOW_BYTES (UINT64_C(512) << 20)

/* The overhead that is charged to every batch. */
#define PIECE_BYTES 1024U

/* Estimates for a string whose length is in GPU memory, and for a value of an unused column. */
#define GUESSED_STRING_BYTES 32U
#define GUESSED_COLUMN_BYTES 8U

/* ---- Pieces --------------------------------------------------------------------------------- */

void mgi_pieces_append(mgi_pieces_t *list, mgi_pieces_t *more)
{
    if (!more->first)
        return;
    *(list->last ? &list->last->next : &list->first) = more->first;
    *list =
        (mgi_pieces_t){list->first, more->last, list->rows + more->rows, list->bytes + more->bytes};
    *more = (mgi_pieces_t){0};
}

void mgi_pieces_push(mgi_pieces_t *list, mgi_piece_t *piece)
{
    piece->next = NULL;
    mgi_pieces_append(list, &(mgi_pieces_t){piece, piece, piece->rows, piece->bytes});
}

mgi_piece_t *mgi_pieces_pop(mgi_pieces_t *list)
{
    mgi_piece_t *first = list->first;
    *list = (mgi_pieces_t){first->next, first->next ? list->last : NULL, list->rows - first->rows,
                           list->bytes - first->bytes};
    return first;
}

void mgi_piece_release(const mgi_cursor_t *cursor, mgi_piece_t *piece)
{
    const mgi_gpu_ops_t *gpu = piece->event ? mgi_gpu_enter(cursor->worker->device) : NULL;
    if (gpu) {
        gpu->destroy_event(piece->event);
        gpu->leave();
    }
    if (piece->uploaded.array.release) {
        pthread_mutex_lock(&cursor->reader->context->lock);
        piece->uploaded.array.release(&piece->uploaded.array);
        pthread_mutex_unlock(&cursor->reader->context->lock);
    }
    if (piece->given.array.release)
        piece->given.array.release(&piece->given.array);
    free(piece);
}

/* ---- Sizes ---------------------------------------------------------------------------------- */

/* Estimates the size of `rows` rows. A malformed array counts as 0, and is rejected on import. */
// NOLINTNEXTLINE(misc-no-recursion): types are trees, of a bounded depth
static uint64_t estimate_bytes(const mgi_type_t *type, const struct ArrowArray *array,
                               uint64_t rows, bool is_on_host)
{
    if (!rows || mgi_array_check(type, array, 1) != MGI_OK)
        return 0;
    const uint64_t length = (uint64_t)array->length, first = (uint64_t)array->offset;
    const bool has_offsets =
        type->encoding == MGI_ENCODING_STRING || type->encoding == MGI_ENCODING_LIST;
    uint64_t bytes =
        mgi_bytes_for(rows, type->encoding == MGI_ENCODING_FIXED_LIST ? 0 : type->width) + rows / 8;
    uint64_t ends[2] = {0, length * GUESSED_STRING_BYTES};
    for (uint64_t i = 0; has_offsets && is_on_host && i < 2; i++) {
        ends[i] = 0;
        memcpy(&ends[i], (const char *)array->buffers[1] + (first + i * length) * type->width,
               type->width);
    }
    const double fraction = (double)rows / (double)length;
    const uint64_t runs = (uint64_t)(fraction * (double)mgi_min(ends[1] - ends[0], MGI_HUGE_BYTES));
    if (type->encoding == MGI_ENCODING_STRING || type->encoding == MGI_ENCODING_VIEW)
        bytes += runs;
    for (uint32_t i = 0; type->encoding != MGI_ENCODING_DICTIONARY && i < type->child_count; i++) {
        const struct ArrowArray *child = mgi_array_child(array, i);
        const uint64_t all = (uint64_t)(fraction * (double)child->length);
        bytes += estimate_bytes(&type->children[i], child,
                                has_offsets && is_on_host ? runs : mgi_max(all, rows), is_on_host);
    }
    return mgi_min(bytes, MGI_HUGE_BYTES);
}

static uint64_t batch_bytes(const mgi_reader_t *reader, const struct ArrowDeviceArray *batch)
{
    const uint64_t rows = (uint64_t)batch->array.length;
    const bool is_readable = mgi_is_on_host(batch) && !batch->sync_event;
    uint64_t bytes = PIECE_BYTES;
    for (int64_t i = 0; i < batch->array.n_children; i++)
        bytes +=
            reader->types[i].schema
                ? estimate_bytes(&reader->types[i], batch->array.children[i], rows, is_readable)
                : rows * GUESSED_COLUMN_BYTES;
    return bytes;
}

uint64_t mgi_window_bytes(const mgi_cursor_t *cursor)
{
    return cursor->worker->device == MGI_CPU ? CPU_WINDOW_BYTES : GPU_WINDOW_BYTES;
}

/* Until the first fill sets the capacity, a queue holds one batch. */
bool mgi_queue_is_full(const mgi_cursor_t *cursor)
{
    return cursor->queue.first && cursor->queue.bytes >= cursor->capacity;
}

bool mgi_reader_has_full_queue(mgi_reader_t *reader)
{
    bool is_full = false;
    pthread_mutex_lock(&reader->lock);
    EACH_CURSOR (cursor, reader)
        is_full |= !cursor->is_finished && mgi_queue_is_full(cursor);
    pthread_mutex_unlock(&reader->lock);
    return is_full;
}

/* ---- Adding --------------------------------------------------------------------------------- */

static mgi_status_t check_device(const mgi_op_worker_t *worker,
                                 const struct ArrowDeviceArray *batch)
{
    const ArrowDeviceType type = batch->device_type;
    const bool is_on_gpu = type == ARROW_DEVICE_CUDA || type == ARROW_DEVICE_CUDA_MANAGED;
    if (worker->device == MGI_CPU && mgi_is_on_host(batch) && batch->sync_event)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "a CPU endpoint cannot wait for the array's "
                                             "sync_event; wait for it, and set it to NULL");
    if (mgi_is_on_host(batch) ||
        (is_on_gpu && worker->device != MGI_CPU && batch->device_id == worker->device))
        return MGI_OK;
    return mgi_fail(MGI_ERR_INVALID,
                    "its array is on device %" PRId64 " of Arrow's type %d, and the endpoint is %s "
                    "%d; move it with mgi_table_copy",
                    batch->device_id, (int)type,
                    worker->device == MGI_CPU ? "CPU thread" : "on GPU",
                    worker->device == MGI_CPU ? worker->index : worker->device);
}

/* Work that is queued on the caller's stream may still be producing the batch. */
static mgi_status_t record_event(const mgi_op_worker_t *worker, mgi_piece_t *piece)
{
    if (worker->stream == worker->caller_stream || piece->given.device_type == ARROW_DEVICE_CPU)
        return MGI_OK;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    mgi_status_t status = gpu->create_event(&piece->event);
    if (status == MGI_OK)
        status = gpu->record_event(piece->event, worker->caller_stream);
    gpu->leave();
    return status;
}

static mgi_status_t check_open(const mgi_cursor_t *cursor)
{
    if (cursor->is_finished)
        return mgi_fail(MGI_ERR_INVALID, "it has been finished; insert every batch before that");
    return cursor->reader->is_closed ? MGI_END : MGI_OK;
}

/* Wakes the driver for the queue's first batch, and when there is enough to fill a window. */
static mgi_status_t enqueue(mgi_cursor_t *cursor, mgi_piece_t *piece)
{
    mgi_reader_t *reader = cursor->reader;
    pthread_mutex_lock(&reader->lock);
    const mgi_status_t status = check_open(cursor);
    bool should_signal = !cursor->queue.first;
    if (status == MGI_OK) {
        mgi_pieces_push(&cursor->queue, piece);
        cursor->arrived_at = reader->has_driver ? mgi_now() : 0;
        cursor->pulled_bytes += piece->bytes;
        should_signal |= cursor->queue.bytes >= cursor->missing_bytes;
    }
    pthread_mutex_unlock(&reader->lock);
    if (should_signal && reader->has_driver)
        mgi_signal_raise(&reader->context->events.driver_signal);
    return status;
}

mgi_status_t mgi_queue_add(mgi_cursor_t *cursor, struct ArrowDeviceArray *batch, bool is_borrowed)
{
    MGI_TRY(mgi_batch_check(cursor->reader->schema, &batch->array));
    if (!batch->array.length) {
        if (!is_borrowed)
            batch->array.release(&batch->array);
        return MGI_OK;
    }
    MGI_TRY(check_device(cursor->worker, batch));
    mgi_piece_t *piece = malloc(sizeof(*piece));
    if (!piece)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to queue a batch");
    *piece = (mgi_piece_t){.rows = (uint64_t)batch->array.length,
                           .bytes = batch_bytes(cursor->reader, batch),
                           .endpoint = cursor->endpoint,
                           .given = *batch};
    piece->given.array.release = is_borrowed ? NULL : batch->array.release;
    mgi_status_t status = record_event(cursor->worker, piece);
    if (status == MGI_OK)
        status = enqueue(cursor, piece);
    if (status != MGI_OK) {
        piece->given.array.release = NULL;
        mgi_piece_release(cursor, piece);
    } else if (!is_borrowed) {
        batch->array.release = NULL;
    }
    return status;
}

mgi_status_t mgi_reader_insert(mgi_reader_t *reader, int worker, struct ArrowDeviceArray *batch)
{
    mgi_cursor_t *cursor = &reader->cursors[worker];
    pthread_mutex_lock(&reader->lock);
    mgi_status_t status = check_open(cursor);
    if (status == MGI_OK && mgi_queue_is_full(cursor))
        status = MGI_AGAIN;
    pthread_mutex_unlock(&reader->lock);
    status = status == MGI_OK ? mgi_queue_add(cursor, batch, false) : status;
    return status < 0 ? mgi_fail(status, "the %s of endpoint %d: %s", reader->role,
                                 cursor->worker->endpoint, mgi_last_error())
                      : status;
}

void mgi_queue_end(mgi_cursor_t *cursor, mgi_status_t status)
{
    mgi_reader_t *reader = cursor->reader;
    pthread_mutex_lock(&reader->lock);
    if (status < 0 && !cursor->is_finished) {
        cursor->status = status;
        mgi_error_save(&cursor->error);
    }
    cursor->is_finished = true;
    pthread_mutex_unlock(&reader->lock);
    if (reader->has_driver)
        mgi_signal_raise(&reader->context->events.driver_signal);
}

void mgi_reader_finish(mgi_reader_t *reader, int worker)
{
    mgi_queue_end(&reader->cursors[worker], MGI_OK);
}

/* ---- Taking --------------------------------------------------------------------------------- */

/*
 * Unlocks the reader, and notifies a producer that has room again. That producer was blocked and
 * not idle, so its idle timer restarts.
 */
static void unlock_and_notify(mgi_cursor_t *cursor, bool was_full)
{
    mgi_reader_t *reader = cursor->reader;
    const bool should_signal = reader->has_driver && was_full && !mgi_queue_is_full(cursor);
    if (should_signal)
        cursor->arrived_at = mgi_now();
    pthread_mutex_unlock(&reader->lock);
    if (should_signal)
        mgi_context_notify(reader->context);
}

void mgi_queue_resize(mgi_cursor_t *cursor, uint64_t capacity)
{
    pthread_mutex_lock(&cursor->reader->lock);
    const bool was_full = mgi_queue_is_full(cursor);
    cursor->capacity = capacity;
    unlock_and_notify(cursor, was_full);
}

/*
 * Splits the first piece after `rows` rows. The second half is released last, so it owns the batch.
 */
static mgi_status_t cut_first(mgi_pieces_t *list, uint64_t rows)
{
    mgi_piece_t *rest = list->first, *front = malloc(sizeof(*front));
    if (!front)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory to divide a batch");
    *front = *rest;
    front->given.array.release = NULL;
    front->next = rest;
    front->rows = rows;
    front->bytes = (uint64_t)((double)rest->bytes * (double)rows / (double)rest->rows);
    rest->event = NULL;
    rest->first += rows;
    rest->rows -= rows;
    rest->bytes -= front->bytes;
    list->first = front;
    return MGI_OK;
}

/* A large host batch is uploaded one window at a time, since it may not fit on the GPU. */
mgi_status_t mgi_queue_take(mgi_cursor_t *cursor, uint64_t held_bytes)
{
    mgi_reader_t *reader = cursor->reader;
    mgi_pieces_t *queue = &cursor->queue;
    mgi_status_t status = MGI_OK;
    pthread_mutex_lock(&reader->lock);
    const bool was_full = mgi_queue_is_full(cursor);
    const mgi_piece_t *first = queue->first;
    if (first && !held_bytes && mgi_needs_upload(cursor, first) && first->rows > 1 &&
        first->bytes / 2 > cursor->capacity)
        status = cut_first(queue, mgi_max(first->rows / (first->bytes / cursor->capacity + 1), 1));
    while (status == MGI_OK && queue->first &&
           (!held_bytes || held_bytes + queue->first->bytes <= cursor->capacity)) {
        held_bytes += queue->first->bytes + 1;
        mgi_pieces_push(&cursor->staged, mgi_pieces_pop(queue));
    }
    unlock_and_notify(cursor, was_full);
    return status;
}
