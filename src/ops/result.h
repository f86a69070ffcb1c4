/* What the operators have in common: their output columns, and making batches that fit. */
#ifndef MGI_OPS_RESULT_H
#define MGI_OPS_RESULT_H

#include "ops/input/reader.h"
#include "ops/memory/budget.h"
#include "ops/table/export.h"
#include "ops/table/metadata.h"

/* The rows that one worker has ready. They live in what it has allocated since `mark`. */
typedef struct mgi_pending {
    mgi_column_t table;
    uint64_t mark;
    uint64_t done, first; /* Rows that have been given out: all, and before the latest batch. */
    uint64_t window;      /* The most rows that a batch has been seen to hold. */

    /* A shuffle's: its partitions, and their bounds in the table. */
    uint32_t first_partition, partition_count;
    uint64_t *bounds;

    /* Of the batch that is being made. */
    mgi_null_counts_t null_counts;
    uint64_t batch_mark;
} mgi_pending_t;

/* A batch for each of the process's endpoints. */
typedef struct mgi_batches {
    struct mgi_batches *next;
    struct {
        mgi_table_t table;
        uint64_t *offsets; /* As in mgi_partitions_t; or NULL. */
    } items[];
} mgi_batches_t;

typedef struct mgi_operator {
    const char *call;
    size_t bytes; /* Of its own struct, which starts with an mgi_result_t. */

    /* Collective. Does some work, and sets the pending tables; or gives MGI_END. */
    mgi_status_t (*advance)(mgi_result_t *result);

    /* A task, or NULL. It may set a worker's pending table again once that is used up. */
    mgi_task_t refill;
    void (*close)(mgi_result_t *result);

    /* A task, or NULL. Between steps, it puts aside what the worker keeps. */
    mgi_task_t put_aside;
    bool has_free_output; /* As in mgi_workload_t. */
} mgi_operator_t;

struct mgi_result {
    const mgi_operator_t *kind;
    mgi_context_t context;
    mgi_reader_t reader;
    mgi_reader_t *build_reader; /* A join's. */
    uint64_t digest;            /* Of the arguments that all ranks must share. */

    /* The output's columns. */
    MGI_LIST(mgi_import_t) columns;
    MGI_LIST(struct ArrowSchema *) fields;
    MGI_LIST(mgi_lineage_t) origins;
    MGI_LIST(const uint64_t *) nullable; /* By field: a reader's flag that it follows; or NULL. */
    const char *metadata;

    mgi_pending_t *pending; /* By worker. */
    uint64_t quota, steps, batches;
    void *step_argument; /* For a step that is not the operator's own. */
    bool is_tight;       /* Steps leave little of the budget to their output. */
    bool skips_step;     /* A step sets this, alike on all ranks, to have its rows again. */
    bool has_ended;
    mgi_batches_t *made; /* After a failure they stay here, since kernels may still write them. */

    struct mgi_driver *driver; /* NULL if the caller's thread does the work. */
    mgi_batches_t *given;      /* The latest, for their offsets. */
    mgi_status_t status;       /* Under the driver's lock, as is `given`. */
    mgi_text_t error;
};

#define MGI_EACH_READER(it, result)                                                                \
    for (mgi_reader_t * (it) = (result)->build_reader ? (result)->build_reader                     \
                                                      : &(result)->reader;                         \
         (it); (it) = (it) == &(result)->reader ? NULL : &(result)->reader)

/*
 * It opens the reader of the first input. It gives the result even on most failures: pass that to
 * mgi_result_hand_over().
 */
mgi_status_t mgi_result_open(const mgi_operator_t *kind, mgi_channel_t *channel,
                             const mgi_input_t *const *inputs, int input_count,
                             const mgi_op_options_t *options, mgi_result_t **out,
                             mgi_result_t **result);

/*
 * Collective, if the result was opened and has no id. `status` is that of the set-up, and `digest`
 * of the arguments that all must share. Gives the caller the result, or destroys it.
 */
mgi_status_t mgi_result_hand_over(mgi_result_t *result, mgi_status_t status, uint64_t digest,
                                  mgi_result_t **out);

/* Collective: checks that the ranks have set it up alike. Agree on the status. */
mgi_status_t mgi_result_meet(mgi_result_t *result);

/* Spills what it can. Not collective. */
mgi_status_t mgi_result_put_aside(mgi_result_t *result);

void mgi_result_count(const mgi_result_t *result, mgi_result_stats_t *stats);

/* Moves the batches to the caller's tables, and keeps their offsets. */
void mgi_result_give(mgi_result_t *result, mgi_batches_t *batches, mgi_table_t *tables);

/* ---- fields.c ------------------------------------------------------------------------------ */

/* Adds an output column like `schema`, but for its name. */
mgi_status_t mgi_result_add(mgi_result_t *result, const struct ArrowSchema *schema,
                            mgi_lineage_t origin, bool is_nullable);

/* Adds one that the operator computes. */
mgi_status_t mgi_result_add_computed(mgi_result_t *result, const char *name, const char *format);

/* Adds one of a reader's, which is input 0 or 1. */
mgi_status_t mgi_result_add_copy(mgi_result_t *result, const mgi_reader_t *reader, int input,
                                 uint32_t column, bool adds_nulls);

/* The same under another name. */
mgi_status_t mgi_result_add_renamed(mgi_result_t *result, const mgi_reader_t *reader,
                                    uint32_t column, mgi_lineage_t origin, bool adds_nulls);

/* Sets the output's metadata from that of the inputs, once it has all its columns. */
mgi_status_t mgi_result_merge_metadata(mgi_result_t *result, const mgi_reader_t *second);

/* ---- steps.c ------------------------------------------------------------------------------- */

typedef mgi_status_t (*mgi_step_t)(mgi_result_t *result);

/*
 * Collective. Runs a collective step on `quota` of `rows`. A step that finds too little memory is
 * run again on fewer, so it must keep nothing.
 */
mgi_status_t mgi_result_attempt(mgi_result_t *result, uint64_t rows, mgi_step_t step);

/*
 * Collective. The same on the reader's next rows, which it then passes. With `runs_at_end` it also
 * runs when there are none; otherwise that gives MGI_END. A reader that gives way is out of memory.
 */
mgi_status_t mgi_result_step(mgi_result_t *result, mgi_reader_t *reader, mgi_step_t step,
                             bool runs_at_end);

/* Collective: only the fill of such a step. The ranks agree on a failure of either. */
mgi_status_t mgi_result_fill(mgi_reader_t *reader);

/* Whether the step that is running, or has just run, takes the reader's last rows. */
static inline bool mgi_is_last_step(const mgi_result_t *result, const mgi_reader_t *reader)
{
    return !reader->has_more && reader->max_left <= result->quota;
}

/* Collective: goes on after the ranks have agreed on a lack of memory. */
mgi_status_t mgi_result_recover(mgi_result_t *result);

/* ---- output.c ------------------------------------------------------------------------------ */

/* Collective. Works until some worker of the group has rows pending; or gives MGI_END. */
mgi_status_t mgi_result_find_rows(mgi_result_t *result);

/* Makes batches of each worker's next rows in `pending`. It sets `out` even on failure. */
mgi_status_t mgi_result_export(mgi_result_t *result, mgi_pending_t *pending, mgi_batches_t **out);

/* Collective: those two, within the time-out. It gives batches only on success. */
mgi_status_t mgi_result_produce(mgi_result_t *result, mgi_batches_t **out);

/* Releases a list of them. */
void mgi_batches_release(const mgi_result_t *result, mgi_batches_t *batches);

#endif
