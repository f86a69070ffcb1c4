/* Creating and destroying an operator, and the public calls on its result. */
#include "ops/result.h"

#include "base/sized.h"
#include "channel/channel.h"
#include "group/group.h"
#include "ops/driver/driver.h"

#include <stdlib.h>

/* An invalid input is reported later, when its reader is opened. */
static uint64_t count_rows(const mgi_comm_t *comm, const mgi_input_t *const *inputs, int count)
{
    const int tables = comm->peer_table.ranks[comm->peer_table.rank].endpoint_count;
    uint64_t rows = 0;
    for (int i = 0; i < count; i++) {
        mgi_input_t input;
        if (mgi_sized_read(&input, sizeof(input), inputs[i], "mgi_input_t") != MGI_OK ||
            !input.tables)
            return UINT64_MAX;
        for (int j = 0; j < tables; j++)
            rows += mgi_min((uint64_t)input.tables[j].array.array.length, UINT32_MAX);
    }
    return rows;
}

mgi_status_t mgi_result_open(const mgi_operator_t *kind, mgi_channel_t *channel,
                             const mgi_input_t *const *inputs, int input_count,
                             const mgi_op_options_t *options, mgi_result_t **out,
                             mgi_result_t **result)
{
    if (!channel)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a channel", kind->call);
    MGI_TRY(mgi_comm_check(mgi_group_comm(mgi_channel_group(channel))));
    mgi_result_t *made = *result = calloc(1, kind->bytes);
    if (!made)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for an operator");
    mgi_context_t *context = &made->context;
    made->kind = kind;
    made->quota = MGI_MAX_ROWS;
    const mgi_workload_t workload = {count_rows(channel->config.comm, inputs, input_count),
                                     kind->output_goes_anywhere};
    MGI_TRY(mgi_context_open_operator(context, kind->call, channel, options, workload));
    if (!out)
        return mgi_fail(MGI_ERR_INVALID, "%s needs somewhere to put its result", kind->call);
    context->stats.strategy = MGI_STRATEGY_SHUFFLE;
    MGI_TRY(mgi_pool_new(&context->pool, made->pending, (size_t)context->count));
    return mgi_reader_open(&made->reader, context, *inputs,
                           input_count > 1 ? "probe side" : "input");
}

static uint64_t digest_of(const mgi_result_t *result, uint64_t digest)
{
    const mgi_op_options_t *options = &result->context.options;
    const char *suffix = options->suffix ? options->suffix : "";
    const uint64_t fields[] = {digest,
                               mgi_reader_digest(&result->reader),
                               options->strategy,
                               options->nulls_equal != 0,
                               options->merge_keys != 0,
                               mgi_hash_bytes(suffix, strlen(suffix))};
    return mgi_digest(fields, sizeof(fields) / sizeof(*fields));
}

/* An operator runs on the caller's thread, unless it has an id or reads streams. */
static mgi_status_t start(mgi_result_t *result, mgi_status_t status)
{
    mgi_context_t *context = &result->context;
    bool needs_driver = context->options.id;
    if (!needs_driver) {
        status = status == MGI_OK ? mgi_result_check_ranks(result) : status;
        MGI_TRY(status == MGI_OK ? MGI_OK : mgi_agree(context, status));
        MGI_EACH_READER (reader, result)
            needs_driver |= reader->has_streams;
    }
    if (status == MGI_OK && needs_driver)
        status = mgi_driver_start(result);
    if (status == MGI_OK || context->ranks == 1)
        return status;
    return mgi_collective_abandon(&context->collective,
                                  mgi_fail(status, "rank %d: %s", context->rank, mgi_last_error()));
}

mgi_status_t mgi_result_start(mgi_result_t *result, mgi_status_t status, uint64_t digest,
                              mgi_result_t **out)
{
    if (!result)
        return status;
    if (status == MGI_OK)
        result->digest = digest_of(result, digest);
    status = start(result, status);
    mgi_cancel_leave(&result->context.cancel);
    if (status == MGI_OK) {
        *out = result;
        return MGI_OK;
    }
    result->status = status;
    MGI_KEEPING_ERROR(mgi_result_destroy(result));
    return status;
}

mgi_status_t mgi_op_abandon(mgi_channel_t *channel, uint64_t id, const char *reason)
{
    if (!channel || !id || !reason)
        return mgi_fail(MGI_ERR_INVALID, "mgi_op_abandon needs a channel, an id and a reason");
    MGI_TRY(mgi_comm_check(channel->config.comm));
    mgi_op_options_t options = MGI_OP_OPTIONS_INIT;
    mgi_context_t context;
    options.id = id;
    const mgi_status_t status = mgi_context_open_operator(&context, __func__, channel, &options,
                                                          (mgi_workload_t){.rows = UINT64_MAX});
    if (status == MGI_OK)
        mgi_collective_abandon(&context.collective,
                               mgi_fail(MGI_ERR_CANCELLED, "rank %d: %s", context.rank, reason));
    mgi_cancel_leave(&context.cancel);
    mgi_context_close(&context);
    return status;
}

static mgi_status_t check(const mgi_result_t *result)
{
    return result ? mgi_check_not_inherited(result->context.fork_depth)
                  : mgi_fail(MGI_ERR_INVALID, "the result is NULL");
}

mgi_status_t mgi_result_next(mgi_result_t *result, mgi_table_t *tables)
{
    MGI_TRY(check(result));
    if (result->driver)
        return mgi_driver_next(result, tables);
    if (result->status != MGI_OK)
        return result->status < 0 ? mgi_fail(result->status, "%s", result->error.data) : MGI_END;
    mgi_batches_t *batches = NULL;
    mgi_cancel_enter(&result->context.cancel);
    result->status = mgi_result_produce(result, tables ? &batches : NULL);
    mgi_cancel_leave(&result->context.cancel);
    if (result->status < 0)
        mgi_error_save(&result->error);
    if (batches)
        mgi_result_move_out(result, batches, tables);
    return result->status;
}

mgi_status_t mgi_result_partitions(const mgi_result_t *result, size_t index,
                                   mgi_partitions_t *partitions)
{
    if (!result || !result->given || (!result->context.options.id && result->status != MGI_OK) ||
        index >= (size_t)result->context.count || !result->given->items[index].offsets)
        return mgi_fail(MGI_ERR_INVALID,
                        "mgi_result_partitions needs a shuffle that has just given "
                        "batches, and the index of one of them");
    const mgi_pending_t *pending = &result->pending[index];
    const mgi_partitions_t own = {sizeof(own), pending->first_partition, pending->partition_count,
                                  result->given->items[index].offsets};
    return mgi_sized_write(partitions, &own, sizeof(own), "mgi_partitions_t");
}

mgi_status_t mgi_result_cancel(mgi_result_t *result)
{
    MGI_TRY(check(result));
    mgi_context_cancel(&result->context);
    return MGI_OK;
}

mgi_status_t mgi_result_spill(mgi_result_t *result, uint64_t wait_ms)
{
    MGI_TRY(check(result));
    if (result->context.options.id)
        return mgi_driver_spill(result, wait_ms);
    mgi_collective_set_timeout(&result->context.collective, result->context.options.timeout_ms);
    const mgi_status_t status = result->status == MGI_OK ? mgi_result_spill_all(result) : MGI_OK;
    /* Rows may have been lost, so the operator must stop. */
    if (status != MGI_OK)
        mgi_result_cancel(result);
    return status;
}

mgi_status_t mgi_result_stats(const mgi_result_t *result, mgi_result_stats_t *stats)
{
    mgi_result_stats_t own;
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    if (result->context.options.id)
        MGI_TRY(mgi_driver_stats(result, &own, NULL));
    else
        mgi_context_stats(&result->context, &own);
    return mgi_sized_write(stats, &own, sizeof(*stats), "mgi_result_stats_t");
}

mgi_status_t mgi_result_path(const mgi_result_t *result, size_t index, mgi_path_stats_t *stats)
{
    mgi_result_stats_t unused;
    bool has_ended = true;
    if (!result)
        return mgi_fail(MGI_ERR_INVALID, "the result is NULL");
    if (result->context.options.id)
        MGI_TRY(mgi_driver_stats(result, &unused, &has_ended));
    if (!has_ended)
        return mgi_fail(MGI_ERR_BUSY, "the operator is running; ask for its paths after its end");
    if (index >= result->context.paths.count)
        return MGI_END;
    return mgi_sized_write(stats, &result->context.paths.items[index], sizeof(*stats),
                           "mgi_path_stats_t");
}

void mgi_result_destroy(mgi_result_t *result)
{
    if (!result || mgi_is_inherited(result->context.fork_depth))
        return;
    mgi_context_t *context = &result->context;
    mgi_driver_stop(result);
    if (result->status == MGI_OK)
        MGI_KEEPING_ERROR(mgi_collective_abandon(
            &context->collective,
            mgi_fail(MGI_ERR_CANCELLED, "rank %d destroyed the result of %s before its end",
                     context->rank, context->call)));
    /* Closing the workers waits for their kernels, which may read the inputs' batches. */
    mgi_context_stop(context);
    mgi_batches_release(result, result->made);
    mgi_batches_release(result, result->given);
    if (result->kind->close)
        result->kind->close(result);
    MGI_EACH_READER (reader, result)
        mgi_reader_close(reader);
    mgi_context_close(context);
    free(result);
}
