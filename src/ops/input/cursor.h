/* The inside of a reader. A batch goes from a queue, through `staged`, to a window. */
#ifndef MGI_OPS_INPUT_CURSOR_H
#define MGI_OPS_INPUT_CURSOR_H

#include "ops/input/reader.h"
#include "ops/table/copy.h"

/* Some rows of a batch, or a table that was put aside. */
typedef struct mgi_piece {
    struct mgi_piece *next;
    uint64_t first, rows, bytes;
    int endpoint;                  /* That gave it. */
    struct ArrowDeviceArray given; /* It has no `release` if it is borrowed. */
    struct ArrowDeviceArray uploaded;
    void *event; /* Of the caller's stream, when the batch was inserted; or NULL. */
    mgi_spillable_t *stored;
} mgi_piece_t;

/* Zero is an empty list. */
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
    uint64_t missing_bytes; /* Of a full window, beside what has left the queue. */
    uint64_t arrived_at, pulled_bytes;
    bool is_finished;
    mgi_status_t status; /* Of its stream. It counts when the batches before it are used up. */
    mgi_text_t error;

    /* The driver's. */
    mgi_pieces_t staged, window, passed;
    uint64_t position; /* In the window. */
    mgi_spill_list_t *replayed;
    mgi_spillable_t *next_replayed;

    /* Its thread uploads the host batches among `staged`, while the operator works on others. */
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

/* The usual size of a window. */
uint64_t mgi_window_bytes(const mgi_cursor_t *cursor);

/* Under the lock. */
bool mgi_queue_is_full(const mgi_cursor_t *cursor);

/* As mgi_reader_insert(), but it takes no heed of room. */
mgi_status_t mgi_queue_add(mgi_cursor_t *cursor, struct ArrowDeviceArray *batch, bool is_borrowed);

/* Finishes the queue; and unless `status` is MGI_OK, fails it with the last error. */
void mgi_queue_end(mgi_cursor_t *cursor, mgi_status_t status);

void mgi_queue_resize(mgi_cursor_t *cursor, uint64_t capacity);

/* Moves to `staged` what fits a window that has `held_bytes`. An empty one takes at least a row. */
mgi_status_t mgi_queue_take(mgi_cursor_t *cursor, uint64_t held_bytes);

/* upload.c. Once it has ended, the pieces of `staged` can be used on the worker's stream. */
mgi_status_t mgi_upload_begin(mgi_cursor_t *cursor);
mgi_status_t mgi_upload_end(mgi_cursor_t *cursor);
void mgi_upload_await(mgi_cursor_t *cursor);

/* streams.c */
mgi_status_t mgi_stream_read_schema(mgi_reader_t *reader, int worker);

#endif
