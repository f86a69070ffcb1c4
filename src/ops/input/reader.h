/*
 * An operator's input: the columns that it uses, and each worker's position in its batches.
 *
 * Each worker has a queue of batches. A step takes those that have arrived, which form its
 * *window*. A worker with none takes part with no rows, so no rank waits for another's producer.
 */
#ifndef MGI_OPS_INPUT_READER_H
#define MGI_OPS_INPUT_READER_H

#include "ops/compute/chunks.h"
#include "ops/memory/spillable.h"
#include "ops/table/import.h"

typedef struct mgi_reader {
    mgi_context_t *context;
    const char *role;
    mgi_input_t given; /* Its lists of names are valid only during set-up. */
    const struct ArrowSchema *schema;
    mgi_type_t *types;           /* By column; parsed on first use. */
    uint64_t *nullable;          /* By column: whether it is nullable on any endpoint. */
    mgi_indexes_t keys, outputs; /* Columns. */
    bool has_streams;            /* On any rank. */

    /* The columns of the tables that the reader produces. */
    MGI_LIST(mgi_import_t) uses;
    mgi_indexes_t used_columns;
    uint32_t filter; /* A column; or MGI_NONE. */

    struct mgi_cursor *cursors; /* By worker. */
    pthread_mutex_t lock;       /* Guards the cursors' queues. */
    bool has_driver;            /* Other threads fill the queues. Set before the first batch. */
    bool is_closed;             /* No more batches are accepted. Guarded by the lock. */

    /* The operator sets these. */
    bool keeps_batches;  /* Keep batches until mgi_reader_drop_batches(), to allow a rewind. */
    bool is_low_latency; /* Input rows produce output at once, so limit their wait. */
    bool can_spill;      /* The operator can free memory when `must_spill` is set. */
    uint64_t width;      /* Multiplies the default window size, if memory allows. */

    /* mgi_reader_fill() sets these, alike on all ranks. */
    uint64_t max_left; /* The most rows left in any window of the group. */
    bool has_more;     /* More rows may follow the current windows. */
    bool may_widen;    /* A window is full, and a wider one would fit. */
    bool must_spill;   /* The application has asked the operator to spill. */

    bool has_unread_rows; /* The windows still have rows for another step. */
    bool has_sent_end;    /* The other ranks know that this rank's input has ended. */
    bool has_queued_tables, is_replaying, consumes;
    uint64_t stepped_at;
} mgi_reader_t;

/* Close the reader even on failure. If `given` lists no columns, all are outputs. */
mgi_status_t mgi_reader_open(mgi_reader_t *reader, mgi_context_t *context, const mgi_input_t *given,
                             const char *role);

/* Collective: compares the ranks' schemas, and completes `nullable` and `has_streams`. */
mgi_status_t mgi_reader_check_ranks(mgi_reader_t *reader);

mgi_status_t mgi_reader_find(const mgi_reader_t *reader, const char *name, uint32_t *column);

mgi_status_t mgi_reader_read_type(mgi_reader_t *reader, uint32_t column);

/* Adds the column to the reader's tables, and sets its `position` there. */
mgi_status_t mgi_reader_use(mgi_reader_t *reader, uint32_t column, bool wants_only_nulls,
                            uint32_t *position);

/* Calls mgi_reader_use() for each key. Keys must have simple types. */
mgi_status_t mgi_reader_use_keys(mgi_reader_t *reader, uint32_t *positions);

/* A digest of the column choices that all ranks must share. */
uint64_t mgi_reader_digest(const mgi_reader_t *reader);

/* ---- queue.c. Any thread may call these. ---------------------------------------------------- */

/* Moves the batch to a worker's queue. Returns MGI_AGAIN if it is full, or MGI_END if closed. */
mgi_status_t mgi_reader_insert(mgi_reader_t *reader, int worker, struct ArrowDeviceArray *batch);
void mgi_reader_finish(mgi_reader_t *reader, int worker);

/* Whether any unfinished queue is full. */
bool mgi_reader_has_full_queue(mgi_reader_t *reader);

/* ---- streams.c ------------------------------------------------------------------------------ */

/* Queues the input tables, if there are any and they are not queued yet. */
void mgi_reader_queue_tables(mgi_reader_t *reader);

/*
 * Reads one batch from a stream whose queue has room. Returns MGI_AGAIN if no queue has room, or
 * MGI_END if all streams have ended.
 */
mgi_status_t mgi_reader_pull(mgi_reader_t *reader);

/* Starts a thread for each stream, which reads it to its end or until the reader is closed. */
mgi_status_t mgi_reader_start_threads(mgi_reader_t *reader);

/* ---- window.c ------------------------------------------------------------------------------- */

/*
 * Collective. Releases the rows already read, to which no table may still point. Then waits until a
 * step is due on some rank or the input has ended, and refills the windows.
 */
mgi_status_t mgi_reader_fill(mgi_reader_t *reader);

/* Imports up to `quota` rows, from the worker's position on. */
mgi_status_t mgi_reader_import(const mgi_reader_t *reader, mgi_op_worker_t *worker, uint64_t quota,
                               mgi_column_t *table, mgi_filter_t *filter);

/* As mgi_reader_import(), but a CPU keeps batches as separate chunks if they average `min_rows`. */
mgi_status_t mgi_reader_import_chunks(const mgi_reader_t *reader, mgi_op_worker_t *worker,
                                      uint64_t quota, uint64_t min_rows, mgi_chunks_t *chunks);
void mgi_reader_advance(mgi_reader_t *reader, uint64_t quota);

/* Enlarges the windows. The next fill waits for more rows to add to them. */
void mgi_reader_widen(mgi_reader_t *reader);

/* Lets later windows take `bytes`, if memory allows. */
void mgi_reader_widen_to(mgi_reader_t *reader, uint64_t bytes);

/*
 * Switches the input to the tables in `lists`, by worker. They have the reader's columns and no
 * filter. With `consumes`, the reader removes them from the lists and releases them.
 */
void mgi_reader_replay(mgi_reader_t *reader, mgi_spill_list_t *lists, bool consumes);

/* Empties the windows, so that replayed tables can be released. */
void mgi_reader_clear(mgi_reader_t *reader);

/* Returns to the first row. The input must be tables, a non-consuming replay, or kept batches. */
void mgi_reader_rewind(mgi_reader_t *reader);

/* Releases the batches already read. No queued work may still use them. */
void mgi_reader_drop_batches(mgi_reader_t *reader);

/* Releases every batch, and accepts no more. The workers must be closed first. */
void mgi_reader_stop(mgi_reader_t *reader);

/* Calls mgi_reader_stop(), and joins the reader's threads. */
void mgi_reader_close(mgi_reader_t *reader);

#endif
