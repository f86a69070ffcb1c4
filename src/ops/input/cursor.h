/* A reader's internals. A batch moves from `queue` to `staged`, and then to `window`. */
#ifndef MGI_OPS_INPUT_CURSOR_H
#define MGI_OPS_INPUT_CURSOR_H

#include "ops/input/reader.h"
#include "ops/table/copy.h"

/* A range of a batch's rows, or a spillable table. */
typedef struct mgi_piece {
    struct mgi_piece *next;
    uint64_t first, rows, bytes;
    int endpoint;                  /* The endpoint that supplied it. */
    struct ArrowDeviceArray given; /* `release` is NULL if it is borrowed. */
    struct ArrowDeviceArray uploaded;
    void *event; /* Recorded on the caller's stream at insertion; or NULL. */
    mgi_spillable_t *stored;
} mgi_piece_t;

/* A zeroed struct is an empty list. */
typedef struct mgi_pieces {
    mgi_piece_t *first, *last;
    uint64_t rows, bytes;
} mgi_pieces_t;

#define EACH_PIECE(piece, list)                                                                    \
    for (mgi_piece_t * (piece) = (list)->first; (piece); (piece) = (piece)->next)

typedef struct mgi_cursor {
    mgi_reader_t *reader;
    mgi_op_worker_t *worker;
    atomic_int endpoint;       /* Whose batch is being added, or has failed. */
    struct ArrowSchema schema; /* Of a stream. */
    pthread_t puller;
    bool has_puller;

    /* Under the reader's lock. */
    mgi_pieces_t queue;
    uint64_t capacity;      /* Of the queue, and of a window. 0 until the first fill. */
    uint64_t missing_bytes; /* What the queue must hold to fill the window. */
    uint64_t arrived_at, pulled_bytes;
    bool is_finished;
    mgi_status_t status; /* The stream's. An error is reported after the earlier batches. */
    mgi_text_t error;

    /* Only the thread that runs the operator uses these. */
    mgi_pieces_t staged, window, passed;
    uint64_t position; /* In the window. */
    mgi_spill_list_t *replayed;
    mgi_spillable_t *next_replayed;

    /* This thread uploads the host batches in `staged` while the operator works on others. */
    pthread_t uploader;
    bool is_uploading;
    mgi_copy_plan_t plan;
    mgi_status_t upload_status;
    mgi_text_t upload_error;
} mgi_cursor_t;

#define EACH_CURSOR(cursor, of)                                                                    \
    for (mgi_cursor_t * (cursor) = (of)->cursors;                                                  \
         (cursor) && (cursor) < (of)->cursors + (of)->context->count; (cursor)++)

static inline bool mgi_is_on_host(const struct ArrowDeviceArray *batch)
{
    return batch->device_type == ARROW_DEVICE_CPU || batch->device_type == ARROW_DEVICE_CUDA_HOST;
}

static inline bool mgi_needs_upload(const mgi_cursor_t *cursor, const mgi_piece_t *piece)
{
    return cursor->worker->device != MGI_CPU && !piece->stored && mgi_is_on_host(&piece->given);
}

/* queue.c */
void mgi_pieces_push(mgi_pieces_t *list, mgi_piece_t *piece);
mgi_piece_t *mgi_pieces_pop(mgi_pieces_t *list);
void mgi_pieces_append(mgi_pieces_t *list, mgi_pieces_t *more);
void mgi_piece_release(const mgi_cursor_t *cursor, mgi_piece_t *piece);

/* The default size of a window. */
uint64_t mgi_window_bytes(const mgi_cursor_t *cursor);

/* Call it under the reader's lock. */
bool mgi_queue_is_full(const mgi_cursor_t *cursor);

/* As mgi_reader_insert(), but also when the queue is full. */
mgi_status_t mgi_queue_add(mgi_cursor_t *cursor, struct ArrowDeviceArray *batch, bool is_borrowed);

/* Marks the queue as finished. If `status` is an error, saves it with the last error's text. */
void mgi_queue_end(mgi_cursor_t *cursor, mgi_status_t status);

void mgi_queue_resize(mgi_cursor_t *cursor, uint64_t capacity);

/*
 * Moves pieces to `staged` while they fit a window that already has `held_bytes`. An empty window
 * gets at least one row.
 */
mgi_status_t mgi_queue_take(mgi_cursor_t *cursor, uint64_t held_bytes);

/* upload.c. After mgi_upload_end(), the worker's stream can use the pieces in `staged`. */
mgi_status_t mgi_upload_begin(mgi_cursor_t *cursor);
mgi_status_t mgi_upload_end(mgi_cursor_t *cursor);
void mgi_upload_await(mgi_cursor_t *cursor);

/* streams.c */
mgi_status_t mgi_stream_read_schema(mgi_reader_t *reader, int worker);

#endif
