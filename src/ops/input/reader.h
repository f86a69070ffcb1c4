/*
 * An operator's input: which columns it uses, and where each worker is in its batches.
 *
 * Batches wait in a queue for each worker. A step takes what has gathered there, its *window*, and
 * a worker that has nothing takes part with no rows. So no rank waits for another's producer.
 */
#ifndef MGI_OPS_INPUT_READER_H
#define MGI_OPS_INPUT_READER_H

#include "ops/compute/chunks.h"
#include "ops/memory/spillable.h"
#include "ops/table/import.h"

typedef struct mgi_reader {
    mgi_context_t *context;
    const char *role;
    mgi_input_t given; /* Its lists of names are read only while it is opened. */
    const struct ArrowSchema *schema;
    mgi_type_t *types;           /* By column; read once it is used. */
    uint64_t *nullable;          /* By column: whether any endpoint's schema or table says so. */
    mgi_indexes_t keys, outputs; /* Columns. */
    bool has_streams;            /* On any rank. */

    /* The columns of the tables that it gives. */
    MGI_LIST(mgi_import_t) uses;
    mgi_indexes_t used_columns;
    uint32_t filter; /* A column; or MGI_NONE. */

    struct mgi_cursor *cursors; /* By worker. */
    pthread_mutex_t lock;       /* Over their queues. */
    bool has_driver;            /* Set before its first batch: other threads fill the queues. */
    bool is_closed;             /* Under the lock: it takes no more batches. */

    /* The operator sets these. */
    bool keeps_batches; /* Until mgi_reader_drop_batches(), so that it can be rewound. */
    bool is_prompt;     /* Its rows give output at once, so they do not wait long for more. */
    bool may_give_way;  /* It can free memory if it is told to, by `gives_way`. */
    uint64_t width;     /* Windows are so many times their usual size, if memory allows. */

    /* mgi_reader_fill() sets these, alike on all ranks. */
    uint64_t max_left; /* In any window of the group. */
    bool has_more;     /* Rows may come that are in no window yet. */
    bool may_widen;    /* A window is full, and a wider one would fit. */
    bool gives_way;    /* The application wants memory back. */

    bool is_midway;    /* The windows have rows that a step is due for. */
    bool has_told_end; /* The other ranks know that this one has no more. */
    bool has_queued_tables, is_replaying, consumes;
    uint64_t stepped_at;
} mgi_reader_t;

/* Close it even on failure. Without a list of outputs, all columns are among them. */
mgi_status_t mgi_reader_open(mgi_reader_t *reader, mgi_context_t *context, const mgi_input_t *given,
                             const char *role);

/* Collective: compares the ranks' schemas, and completes `nullable` and `has_streams`. */
mgi_status_t mgi_reader_meet(mgi_reader_t *reader);

mgi_status_t mgi_reader_find(const mgi_reader_t *reader, const char *name, uint32_t *column);

mgi_status_t mgi_reader_read_type(mgi_reader_t *reader, uint32_t column);

/* Reads the column's type, and gives its position in the reader's tables. */
mgi_status_t mgi_reader_use(mgi_reader_t *reader, uint32_t column, bool wants_only_nulls,
                            uint32_t *position);

/* The same for each key, whose type must be simple. */
mgi_status_t mgi_reader_use_keys(mgi_reader_t *reader, uint32_t *positions);

/* What all ranks must have in common. */
uint64_t mgi_reader_digest(const mgi_reader_t *reader);

/* ---- queue.c. Any thread may call these. ---------------------------------------------------- */

/* Moves the batch to a worker's queue; or gives MGI_AGAIN if that is full, or MGI_END if closed. */
mgi_status_t mgi_reader_insert(mgi_reader_t *reader, int worker, struct ArrowDeviceArray *batch);
void mgi_reader_finish(mgi_reader_t *reader, int worker);

/* Whether a queue is full. */
bool mgi_reader_holds_back(mgi_reader_t *reader);

/* ---- streams.c ----------------------------------------------------------------------------- */

/* Queues the tables, if it has tables and has not done so. */
void mgi_reader_queue_tables(mgi_reader_t *reader);

/* Reads a batch of a stream whose queue has room. MGI_AGAIN: none has. MGI_END: all have ended. */
mgi_status_t mgi_reader_pull(mgi_reader_t *reader);

/* Starts a thread for each stream, which reads it to its end or until the reader is closed. */
mgi_status_t mgi_reader_start_threads(mgi_reader_t *reader);

/* ---- window.c ------------------------------------------------------------------------------ */

/*
 * Collective. It releases the rows that have been passed, of which no table may remain. Then it
 * waits until a step is due on some rank, or the input has ended, and tops the windows up.
 */
mgi_status_t mgi_reader_fill(mgi_reader_t *reader);

/* Up to `quota` rows, from the worker's position on. */
mgi_status_t mgi_reader_import(const mgi_reader_t *reader, mgi_op_worker_t *worker, uint64_t quota,
                               mgi_column_t *table, mgi_filter_t *filter);

/* The same. A CPU leaves batches apart if they have `min_rows` on average. */
mgi_status_t mgi_reader_import_chunks(const mgi_reader_t *reader, mgi_op_worker_t *worker,
                                      uint64_t quota, uint64_t min_rows, mgi_chunks_t *chunks);
void mgi_reader_advance(mgi_reader_t *reader, uint64_t quota);

/* The next fill adds to the windows, and waits for that. */
void mgi_reader_widen(mgi_reader_t *reader);

/* Later windows may take so many bytes, if memory allows. */
void mgi_reader_widen_to(mgi_reader_t *reader, uint64_t bytes);

/*
 * From now on it gives the tables in `lists`, by worker, which have its columns and no filter. If
 * it `consumes` them, it takes them out of the lists and releases them.
 */
void mgi_reader_replay(mgi_reader_t *reader, mgi_spill_list_t *lists, bool consumes);

/* Empties the windows, so that what it has replayed may be released. */
void mgi_reader_clear(mgi_reader_t *reader);

/* Goes back to the first row: of tables, of a replay that does not consume, or of kept batches. */
void mgi_reader_rewind(mgi_reader_t *reader);

/* Releases the batches that have been passed. No queued work may still read them. */
void mgi_reader_drop_batches(mgi_reader_t *reader);

/* Once the workers are closed: it releases every batch, and takes no more. */
void mgi_reader_stop(mgi_reader_t *reader);

/* That, and it waits for its threads. */
void mgi_reader_close(mgi_reader_t *reader);

#endif
