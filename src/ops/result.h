/* What all operators share: the output schema, the step loop, and making output batches. */
#ifndef MGI_OPS_RESULT_H
#define MGI_OPS_RESULT_H

#include "ops/input/reader.h"
#include "ops/memory/budget.h"
#include "ops/table/export.h"
#include "ops/table/metadata.h"

/* One worker's finished output rows. Their memory is what it has allocated since `mark`. */
typedef struct mgi_pending {
    mgi_column_t table;
    uint64_t mark;
    uint64_t done, first; /* Rows exported: in total, and before the latest batch. */
    uint64_t window;      /* The row count of the latest batch. */

    /* For a shuffle: the worker's partitions, and their bounds in the table. */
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
    size_t bytes; /* The size of the operator's struct, which starts with an mgi_result_t. */

    /* Collective. Does some work and sets the pending tables, or returns MGI_END. */
    mgi_status_t (*advance)(mgi_result_t *result);

    /* Optional. May set a worker's pending table again once that table is used up. */
    mgi_task_t refill;
    void (*close)(mgi_result_t *result);

    /* Optional. Makes the worker's state spillable. It runs between steps. */
    mgi_task_t make_spillable;
    bool output_goes_anywhere; /* As in mgi_workload_t. */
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
    MGI_LIST(const uint64_t *) nullable; /* By field: the reader's nullable flag; or NULL. */
    const char *metadata;

    mgi_pending_t *pending; /* By worker. */
    uint64_t quota, steps, batches;
    void *step_argument; /* For a step other than the operator's own. */
    bool is_tight;       /* Steps leave only 1/8 of the free budget for output. */
    bool skips_step;     /* A step sets this, on all ranks alike, to get the same rows again. */
    bool has_ended;
    mgi_batches_t
        *made; /* Being exported. Kept after a failure, as kernels may still write them. */

    struct mgi_driver *driver; /* NULL if the caller's thread does the work. */
    mgi_batches_t *given;      /* The latest batches, for their offsets. */
    mgi_status_t status;       /* Under the driver's lock, as is `given`. */
    mgi_text_t error;
};

#define MGI_EACH_READER(it, result)                                                                \
    for (mgi_reader_t * (it) = (result)->build_reader ? (result)->build_reader                     \
                                                      : &(result)->reader;                         \
         (it); (it) = (it) == &(result)->reader ? NULL : &(result)->reader)

/*
 * Creates the result, and opens the reader of the first input. It sets `*result` even on most
 * failures; always pass that on to mgi_result_start().
 */
mgi_status_t mgi_result_open(const mgi_operator_t *kind, mgi_channel_t *channel,
                             const mgi_input_t *const *inputs, int input_count,
                             const mgi_op_options_t *options, mgi_result_t **out,
                             mgi_result_t **result);

/*
 * Finishes the set-up, whose status is `status`. `digest` covers the arguments that all ranks must
 * share. Stores the result in `*out`, or destroys it on failure. Collective if the result was
 * opened and has no id.
 */
mgi_status_t mgi_result_start(mgi_result_t *result, mgi_status_t status, uint64_t digest,
                              mgi_result_t **out);

/* ---- fields.c ------------------------------------------------------------------------------- */

/* Adds an output column with the type of `schema` and the name of `origin`. */
mgi_status_t mgi_result_add(mgi_result_t *result, const struct ArrowSchema *schema,
                            mgi_lineage_t origin, bool is_nullable);

/* Adds a column that the operator computes. */
mgi_status_t mgi_result_add_computed(mgi_result_t *result, const char *name, const char *format);

/* Adds a copy of a reader's column. `input` is 0 or 1. */
mgi_status_t mgi_result_add_copy(mgi_result_t *result, const mgi_reader_t *reader, int input,
                                 uint32_t column, bool adds_nulls);

/* As mgi_result_add_copy(), under another name. */
mgi_status_t mgi_result_add_renamed(mgi_result_t *result, const mgi_reader_t *reader,
                                    uint32_t column, mgi_lineage_t origin, bool adds_nulls);

/* Merges the inputs' metadata into the output's. Call it after adding all columns. */
mgi_status_t mgi_result_merge_metadata(mgi_result_t *result, const mgi_reader_t *second);

/* ---- steps.c -------------------------------------------------------------------------------- */

/* Collective: checks that all ranks set the operator up alike. The caller agrees on the status. */
mgi_status_t mgi_result_check_ranks(mgi_result_t *result);

/* Spills everything that can be spilled. Not collective. */
mgi_status_t mgi_result_spill_all(mgi_result_t *result);

typedef mgi_status_t (*mgi_step_t)(mgi_result_t *result);

/*
 * Collective. Runs `step` on up to `quota` of `rows` rows. A step that runs out of memory is
 * retried with a smaller quota, so it must keep no state.
 */
mgi_status_t mgi_result_attempt(mgi_result_t *result, uint64_t rows, mgi_step_t step);

/*
 * Collective. Runs mgi_result_attempt() on the reader's next rows, and then advances the reader.
 * With no rows left it returns MGI_END, unless `runs_at_end` is set. A request to spill is reported
 * as MGI_ERR_NO_MEMORY.
 */
mgi_status_t mgi_result_step(mgi_result_t *result, mgi_reader_t *reader, mgi_step_t step,
                             bool runs_at_end);

/* Collective: fills the reader, as mgi_result_step() does. Both agree on any failure. */
mgi_status_t mgi_result_fill(mgi_reader_t *reader);

/* Whether the step that is running, or has just run, takes the reader's last rows. */
static inline bool mgi_is_last_step(const mgi_result_t *result, const mgi_reader_t *reader)
{
    return !reader->has_more && reader->max_left <= result->quota;
}

/* Collective: resumes after the ranks have agreed on MGI_ERR_NO_MEMORY. */
mgi_status_t mgi_result_recover(mgi_result_t *result);

/* ---- output.c ------------------------------------------------------------------------------- */

/* Collective. Runs the operator until some worker has pending rows, or returns MGI_END. */
mgi_status_t mgi_result_find_rows(mgi_result_t *result);

/* Exports each worker's next rows in `pending` as a batch. Sets `out` even on failure. */
mgi_status_t mgi_result_export(mgi_result_t *result, mgi_pending_t *pending, mgi_batches_t **out);

/* Collective: finds rows and exports them, within the time-out. Sets `out` only on success. */
mgi_status_t mgi_result_produce(mgi_result_t *result, mgi_batches_t **out);

/* Moves the batches to the caller's tables, and keeps their offsets. */
void mgi_result_move_out(mgi_result_t *result, mgi_batches_t *batches, mgi_table_t *tables);

/* Releases a whole list. */
void mgi_batches_release(const mgi_result_t *result, mgi_batches_t *batches);

#endif
