/* What the operators have in common: their output columns, and making batches that fit. */
#ifndef MGI_OPS_RESULT_H
#define MGI_OPS_RESULT_H

#include "ops/feed.h"

typedef struct mgi_heading {
    struct ArrowSchema schema; /* Only its texts and flags are used. */
    mgi_output_t output;       /* With no buffers. */
    bool may_be_null;
} mgi_heading_t;

/* All but `aim` and `close` are collective. */
typedef struct mgi_operator {
    const char *call;
    size_t bytes; /* Of its own struct, which starts with an mgi_result_t. */

    /* Before each batch: gives the most source rows that any endpoint has left. */
    mgi_status_t (*fill)(mgi_result_t *result, uint64_t *most_left);

    /* Sets the task for up to `quota` of them, but for its outputs. */
    void (*aim)(mgi_result_t *result, mgi_desk_t *desk, uint64_t quota);

    /* Of the tasks: sets what each of the group's endpoints will probably put out. */
    mgi_status_t (*estimate)(mgi_result_t *result, mgi_share_t *shares);

    void (*advance)(mgi_result_t *result, uint64_t quota);
    void (*close)(mgi_result_t *result);
} mgi_operator_t;

struct mgi_result {
    const mgi_operator_t *kind;
    mgi_crew_t crew;
    mgi_feed_t feed;
    MGI_LIST(mgi_heading_t) headings;
    uint64_t quota;
    uint64_t batches;
    double fan_out; /* The most that an estimate has been too low by. */
    mgi_status_t status;
    mgi_text_t error;
};

/* Collective. It gives the result even on most failures: pass that to mgi_result_hand_over(). */
mgi_status_t mgi_result_open(const mgi_operator_t *kind, mgi_channel_t *channel,
                             const mgi_input_t *input, const char *role,
                             const mgi_op_options_t *options, mgi_result_t **out,
                             mgi_result_t **result);

/*
 * Collective, if the result was opened. `status` is that of this rank's own set-up, and `digest` of
 * the arguments that all must share. Gives the caller the result, or destroys it.
 */
mgi_status_t mgi_result_confirm(mgi_result_t *result, mgi_status_t status, uint64_t digest);
mgi_status_t mgi_result_hand_over(mgi_result_t *result, mgi_status_t status, mgi_result_t **out);

/* Adds an output column like one of the feed's. */
mgi_status_t mgi_result_add_copy(mgi_result_t *result, const mgi_feed_t *feed, uint32_t column,
                                 mgi_output_t output, bool adds_nulls);

/* Adds one that the operator computes. */
mgi_status_t mgi_result_add(mgi_result_t *result, const char *name, const char *format,
                            mgi_output_t output, bool may_be_null);

/* For an operator whose source is the feed. */
mgi_status_t mgi_result_fill_feed(mgi_result_t *result, uint64_t *most_left);
mgi_status_t mgi_result_survey(mgi_result_t *result, mgi_share_t *shares);
void mgi_result_advance_feed(mgi_result_t *result, uint64_t quota);

/* Collective. Runs the desks' tasks into a table for each. */
mgi_status_t mgi_batch_make(mgi_result_t *result, mgi_table_t *tables);

/* What a batch needs at the least, in the figure that is named when a table does not fit. */
#define MGI_BATCH_HEADROOM 65536U

#endif
