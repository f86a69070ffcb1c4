/* What the operators have in common: their output columns, and making batches that fit. */
#ifndef MGI_OPS_RESULT_H
#define MGI_OPS_RESULT_H

#include "ops/input.h"
#include "ops/table/export.h"
#include "ops/table/metadata.h"

/* The rows that one worker has ready. They live in what it has allocated since `mark`. */
typedef struct mgi_pending {
    mgi_column_t table;
    uint64_t mark;
    uint64_t done, first; /* Rows that have been given out: all, and before the latest batch. */
    uint64_t window;      /* The most rows that a batch has been seen to hold. */

    /* Of the batch that is being made. */
    mgi_null_counts_t null_counts;
    uint64_t batch_mark;
} mgi_pending_t;

typedef struct mgi_operator {
    const char *call;
    size_t bytes; /* Of its own struct, which starts with an mgi_result_t. */

    /* Collective. Does some work, and sets the pending tables; or gives MGI_END. */
    mgi_status_t (*advance)(mgi_result_t *result);

    /* A task, or NULL. It may set a worker's pending table again once that is used up. */
    mgi_task_t refill;
    void (*close)(mgi_result_t *result);
} mgi_operator_t;

struct mgi_result {
    const mgi_operator_t *kind;
    mgi_context_t context;
    mgi_reader_t reader;

    /* The output's columns. */
    MGI_LIST(mgi_import_t) columns;
    MGI_LIST(struct ArrowSchema *) fields;
    MGI_LIST(mgi_lineage_t) origins;
    const char *metadata;

    mgi_pending_t *pending; /* By worker. */
    mgi_table_t *tables;
    uint64_t quota, steps, batches;
    bool has_ended;
    mgi_status_t status;
    mgi_text_t error;
};

/* Collective. It gives the result even on most failures: pass that to mgi_result_hand_over(). */
mgi_status_t mgi_result_open(const mgi_operator_t *kind, mgi_channel_t *channel,
                             const mgi_input_t *input, const char *role,
                             const mgi_op_options_t *options, mgi_result_t **out,
                             mgi_result_t **result);

/*
 * Collective, if the result was opened. `status` is that of the set-up, and `digest` of the
 * arguments that all must share. Gives the caller the result, or destroys it.
 */
mgi_status_t mgi_result_hand_over(mgi_result_t *result, mgi_status_t status, uint64_t digest,
                                  mgi_result_t **out);

/* Adds an output column like `schema`, but for its name. */
mgi_status_t mgi_result_add(mgi_result_t *result, const struct ArrowSchema *schema,
                            mgi_lineage_t origin, bool is_nullable);

/* Adds one that the operator computes. */
mgi_status_t mgi_result_add_computed(mgi_result_t *result, const char *name, const char *format);

/* Adds one of a reader's, which is input 0 or 1. */
mgi_status_t mgi_result_add_copy(mgi_result_t *result, const mgi_reader_t *reader, int input,
                                 uint32_t column, bool adds_nulls);

/* Sets the output's metadata from that of the inputs, once it has all its columns. */
mgi_status_t mgi_result_merge_metadata(mgi_result_t *result, const mgi_reader_t *second);

/*
 * Collective. Runs a collective step on the reader's next `quota` rows, and moves past them. A step
 * that finds too little memory is run again on fewer, so it must keep nothing. With `runs_at_end`
 * it also runs when there are no rows; otherwise that gives MGI_END.
 */
mgi_status_t mgi_result_step(mgi_result_t *result, mgi_reader_t *reader,
                             mgi_status_t (*step)(mgi_result_t *result), bool runs_at_end);

/* While it is on, a worker uses only half of what its budget has left. */
void mgi_spare_budget(mgi_op_worker_t *worker, bool is_on);

#endif
