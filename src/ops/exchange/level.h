/*
 * One level of an exchange: the nodes of a column tree whose rows are routed together. A list's
 * elements, and a dictionary, each get a level of their own.
 */
#ifndef MGI_OPS_EXCHANGE_LEVEL_H
#define MGI_OPS_EXCHANGE_LEVEL_H

#include "ops/exchange/exchange.h"
#include "ops/exchange/move.h"

typedef struct mgi_node {
    uint32_t repeat; /* Node rows for each row of the level; above 1 in fixed-size lists. */
    uint32_t series; /* The series of counts for its runs; or 0. Series 0 counts rows. */
    bool has_validity;
    uint64_t longest;
} mgi_node_t;

typedef enum mgi_content { MGI_VALUES, MGI_FLAGS, MGI_ENDS, MGI_BYTES } mgi_content_t;

/* A bitmap of a node: its validity, or its values. */
typedef struct mgi_bitmap {
    uint32_t node;
    bool is_values;
} mgi_bitmap_t;

/* One array that every receiver gets. A node's end offsets are followed by its bytes, if any. */
typedef struct mgi_array {
    mgi_content_t content;
    uint32_t node, series, width;
    uint32_t first_bitmap, bitmap_count; /* For MGI_FLAGS. */
} mgi_array_t;

typedef struct mgi_sender {
    mgi_ids_t ids;
    uint64_t rows;
    mgi_column_t *nodes;
    mgi_starts_t *starts;       /* By series. */
    uint64_t *counts_on_device; /* These three are by series, then part. */
    uint64_t *counts;
    uint64_t *places; /* Offsets in the receivers' arrays. */
} mgi_sender_t;

typedef struct mgi_level_state {
    mgi_op_worker_t *worker;
    mgi_exchange_io_t *io;
    mgi_sender_t *senders;
    mgi_column_t **nodes;  /* Of the table that the worker receives. */
    mgi_buffer_t *buffers; /* By array. */
    mgi_segment_t *segments;
    size_t segment_count;
    uint64_t *direct_bytes; /* By worker. */
} mgi_level_state_t;

typedef struct mgi_level {
    mgi_context_t *context;
    bool is_local, is_broadcast;
    uint32_t parts, state_count;
    uint32_t endpoints; /* How many share the parts; 1 if each receiver gets all parts. */
    mgi_level_state_t *states;
    uint32_t node_count, series_count, bitmap_count, array_count;
    mgi_node_t *nodes;
    mgi_bitmap_t *bitmaps;
    mgi_array_t *arrays;
    uint64_t *totals; /* By series, then part, over the group. */
} mgi_level_t;

#define MGI_EACH_LEVEL_STATE(state, level)                                                         \
    for (mgi_level_state_t * (state) = (level)->states;                                            \
         (state) < (level)->states + (level)->state_count; (state)++)

static inline mgi_level_state_t *mgi_level_state_of(const mgi_level_t *level,
                                                    const mgi_op_worker_t *worker)
{
    return &level->states[level->is_local ? 0 : worker->index];
}

/* Tasks for mgi_parallel(), whose argument is the level. */
mgi_status_t mgi_level_count(mgi_op_worker_t *worker, void *argument);
mgi_status_t mgi_level_send(mgi_op_worker_t *worker, void *argument);
mgi_status_t mgi_level_finish(mgi_op_worker_t *worker, void *argument);

/* Reads each sender's counts. Call it after every worker has started mgi_level_count(). */
mgi_status_t mgi_level_read_counts(const mgi_level_t *level);

/*
 * Sets every sender's `places`, and allocates what each worker receives. Collective, unless the
 * level is local.
 */
mgi_status_t mgi_level_lay_out(mgi_level_t *level);

#endif
