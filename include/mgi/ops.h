/**
 * Operators and collectives on Arrow tables, which need no kernel from the caller.
 * docs/operators.md is the guide.
 *
 * mgi_result_next() and every call that takes a channel are collective: each rank makes the call
 * once, for all of its endpoints, and a call that fails on any rank fails on all. An array "for
 * each endpoint" has one entry per endpoint of this process, in order. The channel must connect
 * every endpoint to every other, and serves one call at a time. Calls on different channels may
 * overlap, and may start in any order on each rank.
 *
 * An operator with an `id` is exempt from this ordering. It runs on its own threads, concurrently
 * with other operators on its channel, and no call on it waits for another rank.
 *
 * On a GPU the work is queued on the caller's stream, and is complete when the call returns.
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
 * Copies a table to a GPU's memory, or with MGI_CPU to host memory. Not collective. Free the copy
 * with mgi_table_release().
 */
MGI_API mgi_status_t mgi_table_copy(const mgi_table_t *table, int device, mgi_table_t *out);

/**
 * Concatenates tables. They must have the same schema and be on the same device, where the result
 * is allocated. Not collective.
 *
 * @retval MGI_ERR_NO_MEMORY  Also if a column's offsets, indices or run ends would overflow.
 */
MGI_API mgi_status_t mgi_table_concat(const mgi_table_t *tables, size_t count, mgi_table_t *out);

/**
 * Releases a table's schema and array, unless they are released already. No queued GPU work may
 * still read the table.
 */
MGI_API void mgi_table_release(mgi_table_t *table);

/**
 * Releases a table later, once the work queued on all of its GPU's streams has finished. A later
 * operator or mgi_memory_trim() does the release. This call does not wait. Thread-safe.
 */
MGI_API void mgi_table_retire(mgi_table_t *table);

/**
 * Frees the GPU, pinned and host memory that operators cache for reuse. It first waits for the work
 * on any GPU that has retired tables. Thread-safe.
 *
 * @param timeout_ms  Limits that wait. If it expires, the tables stay retired.
 */
MGI_API mgi_status_t mgi_memory_trim(uint64_t timeout_ms);

/**
 * An operator's input. The caller keeps ownership of the tables, streams and schema, which must
 * outlive the result. A batch is in its endpoint's own memory or in host memory. Lists of names end
 * with NULL.
 */
typedef struct mgi_input {
    size_t struct_size;                     /**< Set by MGI_INPUT_INIT. */
    const mgi_table_t *tables;              /**< For each endpoint. */
    struct ArrowDeviceArrayStream *streams; /**< Or a stream for each, of any length. */
    const char *const *keys;
    const char *const *columns; /**< Columns to output. Default: all; but see mgi_op_join(). */
    const char *filter;         /**< A boolean or bool8 column that selects the rows to use. */
    struct ArrowArrayStream *host_streams; /**< For each endpoint, in place of `streams`. */
    const struct ArrowSchema *schema;      /**< Or, with an id, the schema of inserted batches. */

    /**
     * If set, each stream is read by its own thread, as is always the case with an id. Otherwise
     * the thread that calls mgi_result_next() reads all streams.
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
    MGI_STRATEGY_SHUFFLE,      /**< Rows go to the owners of their keys, except hot keys. */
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
     * The memory limit per endpoint, for hash tables and the batch that is being built. Batches
     * shrink to fit, and the rest is spilled. Default: a share of $MGI_OPERATOR_BYTES.
     */
    uint64_t budget_bytes;

    /**
     * The caller's allocator, as in mgi_channel_options_t. It must stay valid until every output
     * has been released. The operator's threads may call it, one at a time.
     */
    void *(*allocate)(void *context, mgi_memory_kind_t kind, int device, size_t bytes);
    void (*release)(void *context, mgi_memory_kind_t kind, int device, void *memory, size_t bytes);
    void *allocator_context;

    /* For a join; the same on all ranks. */
    uint64_t nulls_equal; /**< A NULL key matches a NULL key. */
    uint64_t merge_keys;  /**< As SQL's USING: unmatched build rows fill the probe's keys. */
    const char *suffix;   /**< If set, appended to a build column's name until it is unique. */

    /** Return MGI_ERR_NO_MEMORY instead of spilling. If one rank sets it, it holds for all. */
    uint64_t never_spills;

    /**
     * If nonzero, ranks match the operator by this number instead of by the order of their calls.
     * It must be below 2^63, and can be reused once the result is destroyed.
     */
    uint64_t id;

    /**
     * With an id: one of the operator's threads calls this whenever mgi_result_descriptor() would
     * become readable, until the result is destroyed. It must not block or call MGI.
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
 * An operator's output. Creating it checks the schemas, and mgi_result_next() does the work. One
 * thread at a time may use it, except for mgi_result_cancel() and the calls for operators with an
 * id.
 */
typedef struct mgi_result mgi_result_t;

/**
 * Computes the next batch for each endpoint. The caller owns the batches, which outlive the result.
 * Rows are unordered. There is at least one batch, which may be empty. Inputs that are tables
 * produce exactly one, unless memory is short or a column's offsets, run ends or indices would
 * overflow.
 *
 * @retval MGI_END            There are no more batches.
 * @retval MGI_ERR_NO_MEMORY  mgi_last_error() says how much is enough. Like any failure, this ends
 *                            the result; the inputs are untouched and the channel stays usable.
 */
MGI_API mgi_status_t mgi_result_next(mgi_result_t *result, mgi_table_t *tables);

/** Where the partitions lie in one batch of a shuffle. */
typedef struct mgi_partitions {
    size_t struct_size; /**< Set by MGI_PARTITIONS_INIT. */
    uint64_t first;     /**< The endpoint has partitions `first` to `first + count - 1`. */
    uint64_t count;
    const uint64_t *offsets; /**< In host memory: each partition's first row, then the end. */
} mgi_partitions_t;

#define MGI_PARTITIONS_INIT                                                                        \
    {                                                                                              \
        sizeof(mgi_partitions_t), 0, 0, NULL                                                       \
    }

/**
 * Returns the row offsets of the partitions in a shuffle's latest batch. They are valid until the
 * next mgi_result_next(). Not collective.
 *
 * @param index  The batch's index in the `tables` that mgi_result_next() filled.
 */
MGI_API mgi_status_t mgi_result_partitions(const mgi_result_t *result, size_t index,
                                           mgi_partitions_t *partitions);

/**
 * Copies the bounds of a range shuffle to host memory, so that another table can be partitioned in
 * the same way. Not collective. Free the copy with mgi_table_release().
 *
 * @retval MGI_AGAIN  The bounds are sampled, and the shuffle has not read all of its input yet.
 */
MGI_API mgi_status_t mgi_result_bounds(const mgi_result_t *result, mgi_table_t *bounds);

/**
 * Makes the current or next mgi_result_next() fail with MGI_ERR_CANCELLED. Any thread may call it.
 * It does not interrupt a wait for the caller's own work on a stream; only timeout_ms does.
 */
MGI_API mgi_status_t mgi_result_cancel(mgi_result_t *result);

typedef struct mgi_result_stats {
    size_t struct_size;     /**< Set by MGI_RESULT_STATS_INIT. */
    uint64_t strategy;      /**< The mgi_strategy_t that was used last. */
    uint64_t peak_bytes;    /**< The most of its budget that any local endpoint has used. */
    uint64_t sent_bytes;    /**< From this process's endpoints to any other. */
    uint64_t hot_keys;      /**< Keys whose rows a join spread over all endpoints. */
    uint64_t retries;       /**< How often a group-by's hash table had to grow. */
    uint64_t spilled_bytes; /**< By this process's endpoints, to pinned memory or to disk. */
    uint64_t disk_bytes;    /**< The part of spilled_bytes that went to disk. */
} mgi_result_stats_t;

#define MGI_RESULT_STATS_INIT                                                                      \
    {                                                                                              \
        sizeof(mgi_result_stats_t), 0, 0, 0, 0, 0, 0, 0                                            \
    }

/** Returns the operator's statistics so far. Without an id, it must not overlap another call. */
MGI_API mgi_status_t mgi_result_stats(const mgi_result_t *result, mgi_result_stats_t *stats);

/**
 * Describes path number `index` from this process's endpoints to others, with its totals so far. It
 * must not overlap mgi_result_next().
 *
 * @retval MGI_END       There are no more paths.
 * @retval MGI_ERR_BUSY  The operator has an id, and is still running.
 */
MGI_API mgi_status_t mgi_result_path(const mgi_result_t *result, size_t index,
                                     mgi_path_stats_t *stats);

/**
 * Asks the operator to spill all that it can. mgi_memory_trim() then returns the memory to the
 * system. Not collective. Without an id, it must not overlap another call on the result.
 *
 * @param wait_ms  How long to wait for an operator with an id, which spills between two steps.
 * @retval MGI_AGAIN  It has not spilled yet. The request stays in force.
 */
MGI_API mgi_status_t mgi_result_spill(mgi_result_t *result, uint64_t wait_ms);

/**
 * Frees a result, but not the batches that it returned. If the operator has not finished, it fails
 * on the other ranks. The call waits for any stream read in progress on the operator's threads.
 * Call it before destroying the channel.
 */
MGI_API void mgi_result_destroy(mgi_result_t *result);

/* ---- Operators with an id. Any thread may make these calls, and none is collective. --------- */

/** Which input of an operator. Only a join has a second. */
typedef enum mgi_input_side { MGI_INPUT_MAIN, MGI_INPUT_BUILD } mgi_input_side_t;

/**
 * Queues a batch for an input that was declared with a `schema`. On success the operator owns the
 * table, and may release it on any thread. The table's schema is checked, unless it is released
 * already.
 *
 * @param index    The endpoint's index among this process's endpoints.
 * @param wait_ms  How long to wait for room in the queue. With 0 the call never waits.
 * @retval MGI_AGAIN        The queue is full. A join does not drain its probe side until every rank
 *                          has finished the build side.
 * @retval MGI_ERR_INVALID  The batch does not match the input, or the input was finished. The
 *                          operator continues. Any other error means that the operator has failed.
 */
MGI_API mgi_status_t mgi_result_insert(mgi_result_t *result, mgi_input_side_t side, size_t index,
                                       mgi_table_t *table, uint64_t wait_ms);

/** Ends this process's input on `side`. */
MGI_API mgi_status_t mgi_result_finish(mgi_result_t *result, mgi_input_side_t side);

/**
 * Like mgi_result_next(), but waits at most `wait_ms` for the batches. Ranks may get different
 * numbers of batches. Batches that are not fetched block no rank, and are spilled if necessary.
 *
 * @retval MGI_AGAIN  No batch is ready yet.
 */
MGI_API mgi_status_t mgi_result_poll(mgi_result_t *result, mgi_table_t *tables, uint64_t wait_ms);

/**
 * Returns a file descriptor for poll() or epoll, which the result owns. It becomes readable when
 * batches are ready, when the operator ends, or when there is room after a refused insert.
 * mgi_result_poll() clears it, so poll first and then retry the insert.
 */
MGI_API mgi_status_t mgi_result_descriptor(mgi_result_t *result, int *descriptor);

/**
 * Tells the other ranks that this one cannot start the operator `id`. It fails on them with
 * MGI_ERR_CANCELLED and `reason`.
 */
MGI_API mgi_status_t mgi_op_abandon(mgi_channel_t *channel, uint64_t id, const char *reason);

/* ---- Operators ----------------------------------------------------------------------------- */

typedef enum mgi_route {
    MGI_ROUTE_HASH,    /**< By the hash of the keys; with no keys, evenly. */
    MGI_ROUTE_RANGE,   /**< By how many of `bounds` are at or below the keys. NULLs come first. */
    MGI_ROUTE_COLUMN,  /**< The one key, an integer, is the partition. */
    MGI_ROUTE_ENDPOINT /**< All rows go to `endpoint`, which may be MGI_EVERY. */
} mgi_route_t;

/** With P partitions and N endpoints, partition p belongs to endpoint p * N / P. */
typedef struct mgi_routing {
    size_t struct_size;        /**< Set by MGI_ROUTING_INIT. */
    uint64_t by;               /**< An mgi_route_t. */
    uint64_t partitions;       /**< Default: one for each endpoint; or one more than `bounds`. */
    const mgi_table_t *bounds; /**< Ascending keys, in host memory; the same on all ranks. */
    int64_t endpoint;
    const char *partition_column; /**< If set, an int32 column of this name is added. */

    /**
     * If set, rows are held until every rank's input has ended. Partitions are then returned in
     * order, each in one batch unless memory is short. Must be the same on all ranks.
     */
    uint64_t whole_partitions;
} mgi_routing_t;

#define MGI_ROUTING_INIT                                                                           \
    {                                                                                              \
        sizeof(mgi_routing_t), 0, 0, NULL, 0, NULL, 0                                              \
    }

/**
 * Sends each row to the endpoint that owns its partition. Each batch is ordered by partition.
 * MGI_ROUTE_RANGE without `bounds` samples them from the whole input.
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
 * Groups rows by their keys, and computes aggregates as SQL defines them. Each group becomes one
 * row on some endpoint: the keys, then the aggregates. With no keys there is one row in total. Sums
 * of integers and decimals are exact.
 */
MGI_API mgi_status_t mgi_op_group_by(mgi_channel_t *channel, const mgi_input_t *input,
                                     const mgi_aggregate_t *aggregates, size_t aggregate_count,
                                     const mgi_op_options_t *options, mgi_result_t **out);

typedef enum mgi_join_kind {
    MGI_JOIN_INNER,
    MGI_JOIN_LEFT,  /**< Also each probe row that has no match, with NULLs for the build columns. */
    MGI_JOIN_SEMI,  /**< Each probe row that has a match, once. */
    MGI_JOIN_ANTI,  /**< Each probe row that has no match. */
    MGI_JOIN_RIGHT, /**< Also each build row that has no match, with NULLs for the probe columns. */
    MGI_JOIN_FULL   /**< Also the rows of either side that have no match. */
} mgi_join_kind_t;

/**
 * Joins rows whose keys are equal, and outputs the probe side's columns, then the build side's.
 * NULL keys match only with `nulls_equal`. The build side is hashed, so it should be the smaller
 * one. Its keys are output only by a right or full join, or if its `columns` list them.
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

/** Waits until every rank has called it, and the work queued on their streams has finished. */
MGI_API mgi_status_t mgi_op_barrier(mgi_channel_t *channel, const mgi_op_options_t *options);

/**
 * Copies the buffer of endpoint `root` to the start of every other endpoint's buffer. `buffers` has
 * an entry for each endpoint.
 */
MGI_API mgi_status_t mgi_op_broadcast(mgi_channel_t *channel, int root, const mgi_buffer_t *buffers,
                                      const mgi_op_options_t *options);

/**
 * Concatenates all endpoints' buffers, of any sizes, in endpoint order.
 *
 * @param root     The endpoint that receives them; or MGI_EVERY, for an all-gather.
 * @param own      The send buffer for each endpoint.
 * @param all      The receive buffer for each endpoint; only a root's is used. With NULL, the call
 *                 only computes `offsets`.
 * @param offsets  If not NULL, receives the offset of each of the group's endpoints, and then the
 *                 total. It is written even if a buffer in `all` is too small.
 */
MGI_API mgi_status_t mgi_op_gather(mgi_channel_t *channel, int root, const mgi_buffer_t *own,
                                   const mgi_buffer_t *all, uint64_t *offsets,
                                   const mgi_op_options_t *options);

typedef enum mgi_number { MGI_NUMBER_INT64, MGI_NUMBER_UINT64, MGI_NUMBER_DOUBLE } mgi_number_t;

#define MGI_MAX_REDUCE_VALUES 1024

/**
 * Replaces each endpoint's values with their sum, minimum or maximum over the group. Values are
 * combined in endpoint order, so all endpoints get the same bits. An integer sum that overflows
 * fails.
 *
 * @param values  In host memory: `count` for each endpoint, one endpoint after another.
 */
MGI_API mgi_status_t mgi_op_all_reduce(mgi_channel_t *channel, mgi_function_t function,
                                       mgi_number_t type, void *values, size_t count,
                                       const mgi_op_options_t *options);

/**
 * Replaces each endpoint's values with their sum over all lower-numbered endpoints. The arguments
 * are as in mgi_op_all_reduce().
 */
MGI_API mgi_status_t mgi_op_prefix_sum(mgi_channel_t *channel, mgi_number_t type, void *values,
                                       size_t count, const mgi_op_options_t *options);

#ifdef __cplusplus
}
#endif

#endif
