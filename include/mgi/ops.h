/**
 * Operators on Arrow tables, and the collectives around them. They need no kernel of the caller's.
 *
 * Every call that takes a channel, and mgi_result_next(), is collective: each rank makes it once,
 * for all of its endpoints, and one that fails on any rank fails on all. An array that is said to
 * be "for each endpoint" has an entry for each of this process's, in their order. The channel must
 * join every endpoint to every other, and serves one call at a time. Calls on different channels
 * may overlap, and start in any order on each rank.
 *
 * An operator with an `id` is apart from that order. It runs on threads of its own, beside any
 * others on its channel, and no call on it waits for another rank.
 *
 * On a GPU the work is queued on the caller's stream, and has ended when the call returns.
 */
#ifndef MGI_OPS_H
#define MGI_OPS_H

#include <mgi/arrow.h>
#include <mgi/mgi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Tables -------------------------------------------------------------------------------- */

/** A record batch: a struct array with a child for each column, of any Arrow type. */
typedef struct mgi_table {
    struct ArrowSchema schema;
    struct ArrowDeviceArray array;
} mgi_table_t;

#define MGI_MAX_COLUMNS 4096
#define MGI_MAX_DEPTH 64 /**< Of a column's type; one with no children has depth 1. */
#define MGI_MAX_KEYS 16
#define MGI_MAX_AGGREGATES 256
#define MGI_MAX_PARTITIONS 16777216

/**
 * Copies a table to a GPU's memory, or with MGI_CPU to the host's. Not collective. Free the copy
 * with mgi_table_release().
 */
MGI_API mgi_status_t mgi_table_copy(const mgi_table_t *table, int device, mgi_table_t *out);

/**
 * Joins tables end to end. They have one schema and lie on one device, where the result is made.
 * Not collective.
 *
 * @retval MGI_ERR_NO_MEMORY  Also if a column's offsets, indices or run ends would overflow.
 */
MGI_API mgi_status_t mgi_table_concat(const mgi_table_t *tables, size_t count, mgi_table_t *out);

/** Releases whichever of a table's halves is live. No queued GPU work may still read it. */
MGI_API void mgi_table_release(mgi_table_t *table);

/**
 * Takes a table that work on any of its GPU's streams may still read. A later operator, or
 * mgi_memory_trim(), releases it once that work has ended. It does not wait. Thread-safe.
 */
MGI_API void mgi_table_retire(mgi_table_t *table);

/**
 * Frees the GPU, pinned and host memory that operators keep for reuse. It first waits for the work
 * on any GPU that has retired tables. Thread-safe.
 *
 * @param timeout_ms  For that wait. After it, those tables stay retired.
 */
MGI_API mgi_status_t mgi_memory_trim(uint64_t timeout_ms);

/**
 * An operator's input. Tables, streams and the schema stay the caller's, and must last as long as
 * the result.
 * A batch is in its endpoint's own memory or in the host's. Lists of names end with NULL.
 */
typedef struct mgi_input {
    size_t struct_size;                     /**< Set by MGI_INPUT_INIT. */
    const mgi_table_t *tables;              /**< For each endpoint. */
    struct ArrowDeviceArrayStream *streams; /**< Or these. Their lengths may differ. */
    const char *const *keys;
    const char *const *columns; /**< To put out. Default: all; but see mgi_op_join(). */
    const char *filter;         /**< A boolean or bool8 column. Only rows where it is true count. */
    struct ArrowArrayStream *host_streams; /**< For each endpoint, in place of `streams`. */
    const struct ArrowSchema *schema;      /**< Or, with an id, that of batches to be inserted. */

    /**
     * Each stream is read by a thread of its own, as it always is with an id. Otherwise all are
     * read by the thread that is in mgi_result_next().
     */
    uint64_t has_threads;
} mgi_input_t;

#define MGI_INPUT_INIT                                                                             \
    {                                                                                              \
        sizeof(mgi_input_t), NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0                           \
    }

/* ---- Options and results ------------------------------------------------------------------- */

typedef enum mgi_strategy {
    MGI_STRATEGY_AUTO,         /**< Chosen from the sizes of the inputs. */
    MGI_STRATEGY_SHUFFLE,      /**< Rows go to the owners of their keys; hot keys are spared. */
    MGI_STRATEGY_BROADCAST,    /**< A join gives every endpoint the whole build side. */
    MGI_STRATEGY_PRE_AGGREGATE /**< A group-by aggregates each endpoint's rows before it sends. */
} mgi_strategy_t;

typedef struct mgi_op_options {
    size_t struct_size;            /**< Set by MGI_OP_OPTIONS_INIT. */
    void *stream;                  /**< A cudaStream_t. Default: each GPU's default stream. */
    void *const *endpoint_streams; /**< By endpoint number, as in mgi_launch_t. */
    uint64_t sms;                  /**< As in mgi_launch_t. */
    uint64_t timeout_ms;           /**< For each call. Default: $MGI_TIMEOUT_MS. */
    uint64_t strategy;             /**< An mgi_strategy_t; the same on all ranks. */

    /**
     * The most memory that one endpoint holds for hash tables and for the batch that is being made.
     * Batches shrink to fit, and the rest is spilled. Default: its share of $MGI_OPERATOR_BYTES.
     */
    uint64_t budget_bytes;

    /**
     * As in mgi_channel_options_t. It must last until every output has been released. Threads of
     * the operator may call it, one at a time.
     */
    void *(*allocate)(void *context, mgi_memory_kind_t kind, int device, size_t bytes);
    void (*release)(void *context, mgi_memory_kind_t kind, int device, void *memory, size_t bytes);
    void *allocator_context;

    /* For a join; the same on all ranks. */
    uint64_t nulls_equal; /**< A NULL key matches a NULL key. */
    uint64_t merge_keys;  /**< As SQL's USING: a build row with no match fills the probe's keys. */
    const char *suffix;   /**< If set, it is added to a build column's name while that is taken. */

    uint64_t
        never_spills; /**< What does not fit gives MGI_ERR_NO_MEMORY. One rank decides for all. */

    /**
     * If not 0, ranks match the operator by this number, which is below 2^63, and not by the order
     * of their calls. It is free again once the result is destroyed.
     */
    uint64_t id;

    /**
     * With an id: a thread of the operator calls this whenever mgi_result_descriptor() would become
     * readable, until the result is destroyed. It must not wait, or call MGI.
     */
    void (*notify)(void *context);
    void *notify_context;
} mgi_op_options_t;

#define MGI_OP_OPTIONS_INIT                                                                        \
    {                                                                                              \
        sizeof(mgi_op_options_t), NULL, NULL, 0, 0, 0, 0, NULL, NULL, NULL, 0, 0, NULL, 0, 0,      \
            NULL, NULL                                                                             \
    }

/**
 * An operator's output. Making it checks the schemas; mgi_result_next() does the work. One thread
 * at a time may use it, but for mgi_result_cancel() and the calls for operators with an id.
 */
typedef struct mgi_result mgi_result_t;

/**
 * Makes the next batch for each endpoint. They are the caller's, and outlive the result. Rows are
 * in no order. There is at least one batch, which may be empty; and if the inputs are tables, no
 * second unless memory is short, or a column's offsets, run ends or indices would overflow.
 *
 * @retval MGI_END            There are no more.
 * @retval MGI_ERR_NO_MEMORY  mgi_last_error() says how much is enough. Like any failure, it ends
 *                            the result; the inputs are untouched and the channel stays usable.
 */
MGI_API mgi_status_t mgi_result_next(mgi_result_t *result, mgi_table_t *tables);

/** Where the partitions lie in one batch of a shuffle. */
typedef struct mgi_partitions {
    size_t struct_size; /**< Set by MGI_PARTITIONS_INIT. */
    uint64_t first;     /**< The endpoint has partitions `first` to `first + count - 1`. */
    uint64_t count;
    const uint64_t *offsets; /**< In host memory: each one's first row, and then the row count. */
} mgi_partitions_t;

#define MGI_PARTITIONS_INIT                                                                        \
    {                                                                                              \
        sizeof(mgi_partitions_t), 0, 0, NULL                                                       \
    }

/**
 * Gives the bounds of the partitions in the latest batch of a shuffle. Not collective. They last
 * until the next mgi_result_next().
 *
 * @param index  The batch's place in the `tables` that mgi_result_next() filled.
 */
MGI_API mgi_status_t mgi_result_partitions(const mgi_result_t *result, size_t index,
                                           mgi_partitions_t *partitions);

/**
 * Copies the bounds of a range shuffle to host memory, so that another table can be divided alike.
 * Not collective. Free the copy with mgi_table_release().
 *
 * @retval MGI_AGAIN  They come from a sample, and the shuffle has not read all of its input yet.
 */
MGI_API mgi_status_t mgi_result_bounds(const mgi_result_t *result, mgi_table_t *bounds);

/**
 * Makes mgi_result_next() fail with MGI_ERR_CANCELLED, now or when next called. Any thread may call
 * it. A wait for the caller's own work on a stream ends only by timeout_ms.
 */
MGI_API mgi_status_t mgi_result_cancel(mgi_result_t *result);

typedef struct mgi_result_stats {
    size_t struct_size;     /**< Set by MGI_RESULT_STATS_INIT. */
    uint64_t strategy;      /**< The mgi_strategy_t that was used last. */
    uint64_t peak_bytes;    /**< Of budget_bytes, on the one of this process's that took most. */
    uint64_t sent_bytes;    /**< From this process's endpoints to any other. */
    uint64_t hot_keys;      /**< That a join spread over all endpoints. */
    uint64_t retries;       /**< How often a group-by's hash table had to grow. */
    uint64_t spilled_bytes; /**< By this process's endpoints, to pinned memory or to disk. */
    uint64_t disk_bytes;    /**< Those of them that went to disk. */
} mgi_result_stats_t;

#define MGI_RESULT_STATS_INIT                                                                      \
    {                                                                                              \
        sizeof(mgi_result_stats_t), 0, 0, 0, 0, 0, 0, 0                                            \
    }

/** Counts what the operator has done so far. Without an id, it must not overlap another call. */
MGI_API mgi_status_t mgi_result_stats(const mgi_result_t *result, mgi_result_stats_t *stats);

/**
 * Describes path number `index` from this process's endpoints to others, with its sums so far. It
 * must not overlap mgi_result_next().
 *
 * @retval MGI_END       There are no more.
 * @retval MGI_ERR_BUSY  The operator has an id, and has not ended.
 */
MGI_API mgi_status_t mgi_result_path(const mgi_result_t *result, size_t index,
                                     mgi_path_stats_t *stats);

/**
 * Asks the operator to spill all that it can. mgi_memory_trim() then gives the memory back to the
 * system. Not collective. Without an id, it must not overlap another call on the result.
 *
 * @param wait_ms  For an operator with an id, which spills between two of its steps.
 * @retval MGI_AGAIN  It has not done so yet, and still will.
 */
MGI_API mgi_status_t mgi_result_spill(mgi_result_t *result, uint64_t wait_ms);

/**
 * Frees a result, but not the batches that it gave. Before its end, that fails it on the other
 * ranks. It waits for a stream that a thread of its own is reading. Call it before destroying the
 * channel.
 */
MGI_API void mgi_result_destroy(mgi_result_t *result);

/* ---- Operators with an id. Any thread may make these calls, and none is collective. --------- */

/** Which input of an operator. Only a join has a second. */
typedef enum mgi_input_side { MGI_INPUT_MAIN, MGI_INPUT_BUILD } mgi_input_side_t;

/**
 * Gives a batch to an input that was made with a `schema`. On success it takes the table over, and
 * any thread may release it. The table's schema is checked, unless it is released already.
 *
 * @param index    The endpoint's place among this process's.
 * @param wait_ms  For room. With 0 the call never waits.
 * @retval MGI_AGAIN        There is no room yet. A join makes none for its probe side before every
 *                          rank has finished the build side.
 * @retval MGI_ERR_INVALID  The batch does not fit the input, or comes after its end. The operator
 *                          goes on. Any other error is the operator's own.
 */
MGI_API mgi_status_t mgi_result_insert(mgi_result_t *result, mgi_input_side_t side, size_t index,
                                       mgi_table_t *table, uint64_t wait_ms);

/** Says that this process inserts no more batches there. */
MGI_API mgi_status_t mgi_result_finish(mgi_result_t *result, mgi_input_side_t side);

/**
 * Takes a batch for each endpoint, as mgi_result_next() does, if they are ready within `wait_ms`.
 * Ranks may get differing numbers of batches. Those that wait to be taken hold up no rank: they are
 * spilled if need be.
 *
 * @retval MGI_AGAIN  None is ready yet.
 */
MGI_API mgi_status_t mgi_result_poll(mgi_result_t *result, mgi_table_t *tables, uint64_t wait_ms);

/**
 * Gives a descriptor for poll() or epoll, which stays the result's. It becomes readable when there
 * are batches, an end, or room after a refused insert. mgi_result_poll() clears it, so call that
 * and then insert again.
 */
MGI_API mgi_status_t mgi_result_descriptor(mgi_result_t *result, int *descriptor);

/**
 * Takes the place of an operator that this rank cannot start. On the other ranks it fails with
 * MGI_ERR_CANCELLED and the reason.
 */
MGI_API mgi_status_t mgi_op_abandon(mgi_channel_t *channel, uint64_t id, const char *reason);

/* ---- Operators ----------------------------------------------------------------------------- */

typedef enum mgi_route {
    MGI_ROUTE_HASH,    /**< By the hash of the keys; with no keys, evenly. */
    MGI_ROUTE_RANGE,   /**< By how many of `bounds` are at or below the keys. NULLs come first. */
    MGI_ROUTE_COLUMN,  /**< The one key, an integer, is the partition. */
    MGI_ROUTE_ENDPOINT /**< All rows go to `endpoint`, which may be MGI_EVERY. */
} mgi_route_t;

/** Of P partitions and N endpoints, partition p belongs to endpoint p * N / P. */
typedef struct mgi_routing {
    size_t struct_size;        /**< Set by MGI_ROUTING_INIT. */
    uint64_t by;               /**< An mgi_route_t. */
    uint64_t partitions;       /**< Default: one for each endpoint; or one more than `bounds`. */
    const mgi_table_t *bounds; /**< Ascending keys, in host memory; the same on all ranks. */
    int64_t endpoint;
    const char *partition_column; /**< If set, an int32 column of this name is added. */

    /**
     * Rows are held until every rank's input has ended. Partitions then come in order, and each in
     * one batch unless memory is short. The same on all ranks.
     */
    uint64_t whole_partitions;
} mgi_routing_t;

#define MGI_ROUTING_INIT                                                                           \
    {                                                                                              \
        sizeof(mgi_routing_t), 0, 0, NULL, 0, NULL, 0                                              \
    }

/**
 * Sends each row to the endpoint that has its partition. A batch is ordered by partition.
 * MGI_ROUTE_RANGE with no `bounds` takes them from a sample of the whole input.
 */
MGI_API mgi_status_t mgi_op_shuffle(mgi_channel_t *channel, const mgi_input_t *input,
                                    const mgi_routing_t *routing, const mgi_op_options_t *options,
                                    mgi_result_t **out);

typedef enum mgi_function {
    MGI_FUNCTION_SUM,
    MGI_FUNCTION_COUNT,
    MGI_FUNCTION_MIN,
    MGI_FUNCTION_MAX,
    MGI_FUNCTION_MEAN,
    MGI_FUNCTION_COUNT_DISTINCT,
    MGI_FUNCTION_VARIANCE, /**< Of a sample: divided by n - 1, and NULL for one value. */
    MGI_FUNCTION_STDDEV,
    MGI_FUNCTION_VARIANCE_POP, /**< Of a population: divided by n. */
    MGI_FUNCTION_STDDEV_POP,
    MGI_FUNCTION_SUM_INT64 /**< As SUM, but integers give an int64, or MGI_ERR_OVERFLOW. */
} mgi_function_t;

typedef struct mgi_aggregate {
    mgi_function_t function;
    const char *column; /**< For MGI_FUNCTION_COUNT, NULL counts rows. */
    const char *name;   /**< Of the output column. */
} mgi_aggregate_t;

/**
 * Gives one row for each distinct key, on some endpoint: the keys, then the aggregates, as SQL
 * defines them. With no keys there is one row in all. Sums of integers and decimals are exact.
 */
MGI_API mgi_status_t mgi_op_group_by(mgi_channel_t *channel, const mgi_input_t *input,
                                     const mgi_aggregate_t *aggregates, size_t aggregate_count,
                                     const mgi_op_options_t *options, mgi_result_t **out);

typedef enum mgi_join_kind {
    MGI_JOIN_INNER,
    MGI_JOIN_LEFT,  /**< Also each probe row that has no match, with NULLs for the build columns. */
    MGI_JOIN_SEMI,  /**< Each probe row that has a match, once. */
    MGI_JOIN_ANTI,  /**< Each probe row that has none. */
    MGI_JOIN_RIGHT, /**< Also each build row that has no match, with NULLs for the probe columns. */
    MGI_JOIN_FULL   /**< Also the rows of either side that have no match. */
} mgi_join_kind_t;

/**
 * Joins rows whose keys are equal, and gives the probe side's columns, then the build side's. NULL
 * keys match only with `nulls_equal`. The build side is hashed, so make it the smaller.
 * Unless its `columns` are listed, only a right or full join gives its keys.
 */
MGI_API mgi_status_t mgi_op_join(mgi_channel_t *channel, mgi_join_kind_t kind,
                                 const mgi_input_t *probe, const mgi_input_t *build,
                                 const mgi_op_options_t *options, mgi_result_t **out);

/* ---- Collectives --------------------------------------------------------------------------- */

/** Bytes in an endpoint's own memory. */
typedef struct mgi_buffer {
    void *data;
    uint64_t bytes;
} mgi_buffer_t;

/** Waits until every rank has called it, and the work queued on their streams has ended. */
MGI_API mgi_status_t mgi_op_barrier(mgi_channel_t *channel, const mgi_op_options_t *options);

/** Copies the buffer of endpoint `root` to the start of every other's. One for each endpoint. */
MGI_API mgi_status_t mgi_op_broadcast(mgi_channel_t *channel, int root, const mgi_buffer_t *buffers,
                                      const mgi_op_options_t *options);

/**
 * Joins all endpoints' buffers, of any sizes, in the order of their numbers.
 *
 * @param root     The endpoint that gets them; or MGI_EVERY, which makes it an all-gather.
 * @param own      For each endpoint.
 * @param all      For each endpoint; only the roots' are used. NULL asks for `offsets` alone.
 * @param offsets  If not NULL, gets where each of the group's endpoints starts, and then the total.
 *                 It is also written when a buffer in `all` is too small.
 */
MGI_API mgi_status_t mgi_op_gather(mgi_channel_t *channel, int root, const mgi_buffer_t *own,
                                   const mgi_buffer_t *all, uint64_t *offsets,
                                   const mgi_op_options_t *options);

typedef enum mgi_number { MGI_NUMBER_INT64, MGI_NUMBER_UINT64, MGI_NUMBER_DOUBLE } mgi_number_t;

#define MGI_MAX_REDUCE_VALUES 1024

/**
 * Replaces each endpoint's values with their sum, minimum or maximum over the group. They are taken
 * in the order of the endpoints, so all get the same bits. A sum of integers that overflows fails.
 *
 * @param values  In host memory: `count` for each endpoint, one endpoint after another.
 */
MGI_API mgi_status_t mgi_op_all_reduce(mgi_channel_t *channel, mgi_function_t function,
                                       mgi_number_t type, void *values, size_t count,
                                       const mgi_op_options_t *options);

/**
 * Replaces each endpoint's values with their sum over the endpoints that have lower numbers. The
 * arguments are those of mgi_op_all_reduce().
 */
MGI_API mgi_status_t mgi_op_prefix_sum(mgi_channel_t *channel, mgi_number_t type, void *values,
                                       size_t count, const mgi_op_options_t *options);

#ifdef __cplusplus
}
#endif

#endif
