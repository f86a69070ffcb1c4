/*
 * The public collectives. Buffers move by direct copies or over the channel. Reductions are small,
 * and use the control connections.
 */
#include "group/group.h"
#include "ops/direct_copies.h"
#include "ops/exchange/move.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct collective_args {
    int root;
    const mgi_buffer_t *own, *all;
    uint64_t *offsets;
    bool is_prefix;
    mgi_function_t function;
    mgi_number_t type;
    void *values;
    size_t count;
} collective_args_t;

static mgi_status_t
with_context(const char *name, mgi_channel_t *channel, const mgi_op_options_t *options,
             mgi_status_t (*run)(mgi_context_t *context, const collective_args_t *args),
             collective_args_t args)
{
    if (!channel)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a channel", name);
    MGI_TRY(mgi_comm_check(mgi_group_comm(mgi_channel_group(channel))));
    const uint64_t fields[] = {(uint64_t)args.root, !args.all, args.function, args.type,
                               args.count};
    mgi_context_t context;
    mgi_status_t status = mgi_context_open(&context, name, channel, options);
    if (status == MGI_OK)
        status = mgi_check_same(&context, mgi_digest(fields, sizeof(fields) / sizeof(*fields)),
                                "arguments");
    if (status == MGI_OK)
        status = run(&context, &args);
    status = mgi_agree(&context, status);
    mgi_cancel_leave(&context.cancel);
    mgi_context_close(&context);
    return status;
}

static mgi_status_t run_barrier(mgi_context_t *context,
                                const collective_args_t *args __attribute__((unused)))
{
    return mgi_context_sync(context);
}

mgi_status_t mgi_op_barrier(mgi_channel_t *channel, const mgi_op_options_t *options)
{
    return with_context("mgi_op_barrier", channel, options, run_barrier, (collective_args_t){0});
}

/* ---- Buffers -------------------------------------------------------------------------------- */

static mgi_status_t check_buffer(const mgi_op_worker_t *worker, mgi_buffer_t buffer,
                                 uint64_t needed)
{
    if (buffer.bytes >= MGI_HUGE_BYTES || (buffer.bytes && !buffer.data))
        return mgi_fail(MGI_ERR_INVALID, "a buffer of endpoint %d is NULL, or has no real size",
                        worker->endpoint);
    if (buffer.bytes < needed)
        return mgi_fail(MGI_ERR_INVALID,
                        "the buffer of endpoint %d has %" PRIu64 " bytes, and needs %" PRIu64,
                        worker->endpoint, buffer.bytes, needed);
    return MGI_OK;
}

static mgi_status_t check_call(const mgi_context_t *context, const collective_args_t *args,
                               bool may_be_every)
{
    if ((args->root < 0 || args->root >= context->size) &&
        !(may_be_every && args->root == MGI_EVERY))
        return mgi_fail(MGI_ERR_INVALID, "the root is %d; the group has endpoints 0 to %d",
                        args->root, context->size - 1);
    if (!args->own)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a buffer for each endpoint", context->call);
    MGI_EACH_WORKER (worker, context)
        MGI_TRY(check_buffer(worker, args->own[worker->index], 0));
    return MGI_OK;
}

static bool sends(const collective_args_t *args, bool is_gather, int endpoint)
{
    return is_gather || endpoint == args->root;
}

static bool receives(const mgi_gather_plan_t *plan, const mgi_op_worker_t *worker)
{
    return plan->to == MGI_EVERY || plan->to == worker->endpoint;
}

static mgi_status_t describe_move(mgi_op_worker_t *worker, const mgi_gather_plan_t *plan,
                                  mgi_move_t *move)
{
    const int size = worker->context->size;
    const uint64_t *own = &plan->offsets[worker->endpoint];
    mgi_segment_t *segments = NULL;
    MGI_TRY(mgi_host_new(worker, segments, (size_t)size));
    *move = (mgi_move_t){.segments = segments};
    for (int to = 0; to < size; to++) {
        const bool is_in_place = to == worker->endpoint && plan->own == plan->all && !own[0];
        if (mgi_gather_is_pending(plan, size, worker->endpoint, to) && !is_in_place)
            segments[move->segment_count++] =
                (mgi_segment_t){plan->own[worker->index].data, own[1] - own[0], own[0], 0, to};
    }
    if (receives(plan, worker)) {
        move->buffers = &plan->all[worker->index];
        move->buffer_count = 1;
    }
    return MGI_OK;
}

static mgi_status_t move_over_rings(mgi_context_t *context, const mgi_gather_plan_t *plan)
{
    const int size = context->size;
    bool has_rest = false;
    for (int pair = 0; pair < size * size && !has_rest; pair++)
        has_rest = mgi_gather_is_pending(plan, size, pair / size, pair % size);
    if (!has_rest)
        return MGI_OK;
    mgi_move_t *moves = NULL;
    MGI_TRY(mgi_pool_new(&context->pool, moves, (size_t)context->count));
    MGI_EACH_WORKER (worker, context)
        MGI_TRY(describe_move(worker, plan, &moves[worker->index]));
    return mgi_move(context, moves);
}

/* A broadcast is an all-gather in which only the root contributes. */
static mgi_status_t gather_buffers(mgi_context_t *context, const collective_args_t *args,
                                   bool is_gather)
{
    uint64_t offsets[MGI_MAX_ENDPOINTS + 1] = {0};
    MGI_TRY(check_call(context, args, is_gather));
    MGI_EACH_WORKER (worker, context)
        offsets[worker->endpoint + 1] =
            sends(args, is_gather, worker->endpoint) ? args->own[worker->index].bytes : 0;
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_SUM, offsets + 1, (size_t)context->size));
    for (int endpoint = 0; endpoint < context->size; endpoint++)
        offsets[endpoint + 1] += offsets[endpoint];
    if (args->offsets)
        memcpy(args->offsets, offsets, ((size_t)context->size + 1) * sizeof(*offsets));
    if (!args->all)
        return MGI_OK;

    mgi_gather_plan_t plan = {is_gather ? args->root : MGI_EVERY, offsets, args->own, args->all,
                              NULL};
    MGI_TRY(mgi_context_sync(context));
    MGI_EACH_WORKER (worker, context) {
        if (receives(&plan, worker))
            MGI_TRY(check_buffer(worker, args->all[worker->index], offsets[context->size]));
    }
    if (offsets[context->size])
        MGI_TRY(mgi_copy_directly(context, &plan));
    return move_over_rings(context, &plan);
}

static mgi_status_t run_broadcast(mgi_context_t *context, const collective_args_t *args)
{
    return gather_buffers(context, args, false);
}

static mgi_status_t run_gather(mgi_context_t *context, const collective_args_t *args)
{
    return gather_buffers(context, args, true);
}

mgi_status_t mgi_op_broadcast(mgi_channel_t *channel, int root, const mgi_buffer_t *buffers,
                              const mgi_op_options_t *options)
{
    return with_context("mgi_op_broadcast", channel, options, run_broadcast,
                        (collective_args_t){.root = root, .own = buffers, .all = buffers});
}

// NOLINTBEGIN(readability-non-const-parameter): the call writes through it
mgi_status_t mgi_op_gather(mgi_channel_t *channel, int root, const mgi_buffer_t *own,
                           const mgi_buffer_t *all, uint64_t *offsets,
                           const mgi_op_options_t *options)
{
    return with_context(
        "mgi_op_gather", channel, options, run_gather,
        (collective_args_t){.root = root, .own = own, .all = all, .offsets = offsets});
}
// NOLINTEND(readability-non-const-parameter)

/* ---- Numbers -------------------------------------------------------------------------------- */

typedef union number {
    int64_t integer;
    uint64_t natural;
    double real;
} number_t;

/* Integers have 128 bits, so a partial sum may exceed 64 bits if the final sum does not. */
typedef struct total {
    __int128_t integer;
    double real;
} total_t;

static void fold(const collective_args_t *args, total_t *total, number_t next, bool is_first)
{
    const __int128_t integer =
        args->type == MGI_NUMBER_INT64 ? next.integer : (__int128_t)next.natural;
    if (is_first) {
        *total = (total_t){integer, next.real};
    } else if (args->function == MGI_FUNCTION_SUM) {
        *total = (total_t){total->integer + integer, total->real + next.real};
    } else if (args->function == MGI_FUNCTION_MIN) {
        *total = (total_t){integer < total->integer ? integer : total->integer,
                           fmin(total->real, next.real)};
    } else {
        *total = (total_t){integer > total->integer ? integer : total->integer,
                           fmax(total->real, next.real)};
    }
}

static mgi_status_t store(const collective_args_t *args, total_t total, size_t index,
                          number_t *into)
{
    into->natural = (uint64_t)total.integer;
    if (args->type == MGI_NUMBER_DOUBLE)
        into->real = total.real;
    else if (total.integer !=
             (args->type == MGI_NUMBER_INT64 ? into->integer : (__int128_t)into->natural))
        return mgi_fail(MGI_ERR_INVALID, "the sum of value %zu overflows; use MGI_NUMBER_DOUBLE",
                        index);
    return MGI_OK;
}

/* `all` has values for `max_endpoints` endpoints of each rank. The results replace `own`. */
static mgi_status_t reduce(const mgi_context_t *context, const collective_args_t *args,
                           const number_t *all, size_t max_endpoints, number_t *own)
{
    for (size_t i = 0; i < args->count; i++) {
        total_t total = {0, 0};
        mgi_rank_info_t info = MGI_RANK_INFO_INIT;
        for (int rank = 0; rank < mgi_group_rank_count(context->group); rank++) {
            MGI_TRY(mgi_group_rank_info(context->group, rank, &info));
            for (size_t at = 0; at < (size_t)info.endpoint_count; at++) {
                if (args->is_prefix && rank == mgi_group_rank(context->group))
                    MGI_TRY(store(args, total, i, &own[at * args->count + i]));
                fold(args, &total, all[((size_t)rank * max_endpoints + at) * args->count + i],
                     !rank && !at);
            }
        }
        for (size_t at = 0; !args->is_prefix && at < (size_t)context->count; at++)
            MGI_TRY(store(args, total, i, &own[at * args->count + i]));
    }
    return MGI_OK;
}

static mgi_status_t check_numbers(const collective_args_t *args)
{
    if ((unsigned)args->type > MGI_NUMBER_DOUBLE ||
        (args->function != MGI_FUNCTION_SUM && args->function != MGI_FUNCTION_MIN &&
         args->function != MGI_FUNCTION_MAX))
        return mgi_fail(
            MGI_ERR_INVALID,
            "give an mgi_number_t, and MGI_FUNCTION_SUM, MGI_FUNCTION_MIN or MGI_FUNCTION_MAX");
    if (args->count > MGI_MAX_REDUCE_VALUES || (args->count && !args->values))
        return mgi_fail(MGI_ERR_INVALID, "give 0 to %d values; mgi_op_group_by takes more",
                        MGI_MAX_REDUCE_VALUES);
    return MGI_OK;
}

static mgi_status_t run_reduce(mgi_context_t *context, const collective_args_t *args)
{
    uint64_t max_endpoints = (uint64_t)context->count;
    number_t *own = NULL;
    MGI_TRY(mgi_allreduce(context, MGI_FUNCTION_MAX, &max_endpoints, 1));
    MGI_TRY(check_numbers(args));
    MGI_TRY(mgi_pool_new(&context->pool, own, max_endpoints * args->count));
    const size_t bytes = (size_t)context->count * args->count * sizeof(*own);
    if (!bytes)
        return MGI_OK;

    void *all = NULL;
    memcpy(own, args->values, bytes);
    MGI_TRY(mgi_allgather(context, own, max_endpoints * args->count * sizeof(*own), &all));
    const mgi_status_t status = reduce(context, args, all, max_endpoints, own);
    free(all);
    MGI_TRY(mgi_agree(context, status));
    memcpy(args->values, own, bytes);
    return MGI_OK;
}

mgi_status_t mgi_op_all_reduce(mgi_channel_t *channel, mgi_function_t function, mgi_number_t type,
                               void *values, size_t count, const mgi_op_options_t *options)
{
    return with_context(
        "mgi_op_all_reduce", channel, options, run_reduce,
        (collective_args_t){.function = function, .type = type, .values = values, .count = count});
}

mgi_status_t mgi_op_prefix_sum(mgi_channel_t *channel, mgi_number_t type, void *values,
                               size_t count, const mgi_op_options_t *options)
{
    return with_context(
        "mgi_op_prefix_sum", channel, options, run_reduce,
        (collective_args_t){.is_prefix = true, .type = type, .values = values, .count = count});
}
