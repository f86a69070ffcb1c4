/* Buffers are copied, or take the channel. Numbers are few, and take the control connections. */
#include "group/group.h"
#include "ops/direct_copies.h"
#include "ops/exchange/move.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct call {
    int root;
    const mgi_buffer_t *own, *all;
    uint64_t *offsets;
    bool is_prefix;
    mgi_function_t function;
    mgi_number_t type;
    void *values;
    size_t count;
} call_t;

static mgi_status_t with_context(const char *name, mgi_channel_t *channel,
                                 const mgi_op_options_t *options,
                                 mgi_status_t (*run)(mgi_context_t *context, const call_t *call),
                                 call_t call)
{
    if (!channel)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a channel", name);
    MGI_TRY(mgi_comm_check(mgi_group_comm(mgi_channel_group(channel))));
    const uint64_t facts[] = {(uint64_t)call.root, !call.all, call.function, call.type, call.count};
    mgi_context_t context;
    mgi_status_t status = mgi_context_open(&context, name, channel, options);
    if (status == MGI_OK)
        status =
            mgi_compare(&context, mgi_digest(facts, sizeof(facts) / sizeof(*facts)), "arguments");
    if (status == MGI_OK)
        status = run(&context, &call);
    status = mgi_agree(&context, status);
    mgi_cancel_leave(&context.cancel);
    mgi_context_close(&context);
    return status;
}

static mgi_status_t run_barrier(mgi_context_t *context, const call_t *call __attribute__((unused)))
{
    return mgi_context_sync(context);
}

mgi_status_t mgi_op_barrier(mgi_channel_t *channel, const mgi_op_options_t *options)
{
    return with_context("mgi_op_barrier", channel, options, run_barrier, (call_t){0});
}

/* ---- Buffers ------------------------------------------------------------------------------- */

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

static mgi_status_t check_call(const mgi_context_t *context, const call_t *call, bool may_be_every)
{
    if ((call->root < 0 || call->root >= context->size) &&
        !(may_be_every && call->root == MGI_EVERY))
        return mgi_fail(MGI_ERR_INVALID, "the root is %d; the group has endpoints 0 to %d",
                        call->root, context->size - 1);
    if (!call->own)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a buffer for each endpoint", context->call);
    MGI_EACH_WORKER (worker, context)
        MGI_TRY(check_buffer(worker, call->own[worker->index], 0));
    return MGI_OK;
}

static bool sends(const call_t *call, bool is_gather, int endpoint)
{
    return is_gather || endpoint == call->root;
}

static bool receives(const mgi_spread_t *spread, const mgi_op_worker_t *worker)
{
    return spread->to == MGI_EVERY || spread->to == worker->endpoint;
}

static mgi_status_t describe_move(mgi_op_worker_t *worker, const mgi_spread_t *spread,
                                  mgi_move_t *move)
{
    const int size = worker->context->size;
    const uint64_t *own = &spread->offsets[worker->endpoint];
    mgi_segment_t *segments = NULL;
    MGI_TRY(mgi_host_new(worker, segments, (size_t)size));
    *move = (mgi_move_t){.segments = segments};
    for (int to = 0; to < size; to++) {
        const bool is_in_place = to == worker->endpoint && spread->own == spread->all && !own[0];
        if (mgi_spread_awaits(spread, size, worker->endpoint, to) && !is_in_place)
            segments[move->segment_count++] =
                (mgi_segment_t){spread->own[worker->index].data, own[1] - own[0], own[0], 0, to};
    }
    if (receives(spread, worker)) {
        move->buffers = &spread->all[worker->index];
        move->buffer_count = 1;
    }
    return MGI_OK;
}

static mgi_status_t move_the_rest(mgi_context_t *context, const mgi_spread_t *spread)
{
    const int size = context->size;
    bool has_rest = false;
    for (int pair = 0; pair < size * size && !has_rest; pair++)
        has_rest = mgi_spread_awaits(spread, size, pair / size, pair % size);
    if (!has_rest)
        return MGI_OK;
    mgi_move_t *moves = NULL;
    MGI_TRY(mgi_pool_new(&context->pool, moves, (size_t)context->count));
    MGI_EACH_WORKER (worker, context)
        MGI_TRY(describe_move(worker, spread, &moves[worker->index]));
    return mgi_move(context, moves);
}

/* A broadcast is an all-gather to which only the root brings anything. */
static mgi_status_t spread(mgi_context_t *context, const call_t *call, bool is_gather)
{
    uint64_t offsets[MGI_MAX_ENDPOINTS + 1] = {0};
    MGI_TRY(check_call(context, call, is_gather));
    MGI_EACH_WORKER (worker, context)
        offsets[worker->endpoint + 1] =
            sends(call, is_gather, worker->endpoint) ? call->own[worker->index].bytes : 0;
    MGI_TRY(mgi_combine(context, MGI_FUNCTION_SUM, offsets + 1, (size_t)context->size));
    for (int endpoint = 0; endpoint < context->size; endpoint++)
        offsets[endpoint + 1] += offsets[endpoint];
    if (call->offsets)
        memcpy(call->offsets, offsets, ((size_t)context->size + 1) * sizeof(*offsets));
    if (!call->all)
        return MGI_OK;

    mgi_spread_t bytes = {is_gather ? call->root : MGI_EVERY, offsets, call->own, call->all, NULL};
    MGI_TRY(mgi_context_sync(context));
    MGI_EACH_WORKER (worker, context) {
        if (receives(&bytes, worker))
            MGI_TRY(check_buffer(worker, call->all[worker->index], offsets[context->size]));
    }
    if (offsets[context->size])
        MGI_TRY(mgi_copy_directly(context, &bytes));
    return move_the_rest(context, &bytes);
}

static mgi_status_t run_broadcast(mgi_context_t *context, const call_t *call)
{
    return spread(context, call, false);
}

static mgi_status_t run_gather(mgi_context_t *context, const call_t *call)
{
    return spread(context, call, true);
}

mgi_status_t mgi_op_broadcast(mgi_channel_t *channel, int root, const mgi_buffer_t *buffers,
                              const mgi_op_options_t *options)
{
    return with_context("mgi_op_broadcast", channel, options, run_broadcast,
                        (call_t){.root = root, .own = buffers, .all = buffers});
}

// NOLINTBEGIN(readability-non-const-parameter): the call writes through it
mgi_status_t mgi_op_gather(mgi_channel_t *channel, int root, const mgi_buffer_t *own,
                           const mgi_buffer_t *all, uint64_t *offsets,
                           const mgi_op_options_t *options)
{
    return with_context("mgi_op_gather", channel, options, run_gather,
                        (call_t){.root = root, .own = own, .all = all, .offsets = offsets});
}
// NOLINTEND(readability-non-const-parameter)

/* ---- Numbers ------------------------------------------------------------------------------- */

typedef union number {
    int64_t integer;
    uint64_t natural;
    double real;
} number_t;

/* Integers have room to overflow on the way to a sum that fits. */
typedef struct total {
    __int128_t integer;
    double real;
} total_t;

static void fold(const call_t *call, total_t *total, number_t next, bool is_first)
{
    const __int128_t integer =
        call->type == MGI_NUMBER_INT64 ? next.integer : (__int128_t)next.natural;
    if (is_first) {
        *total = (total_t){integer, next.real};
    } else if (call->function == MGI_FUNCTION_SUM) {
        *total = (total_t){total->integer + integer, total->real + next.real};
    } else if (call->function == MGI_FUNCTION_MIN) {
        *total = (total_t){integer < total->integer ? integer : total->integer,
                           fmin(total->real, next.real)};
    } else {
        *total = (total_t){integer > total->integer ? integer : total->integer,
                           fmax(total->real, next.real)};
    }
}

static mgi_status_t store(const call_t *call, total_t total, size_t index, number_t *into)
{
    into->natural = (uint64_t)total.integer;
    if (call->type == MGI_NUMBER_DOUBLE)
        into->real = total.real;
    else if (total.integer !=
             (call->type == MGI_NUMBER_INT64 ? into->integer : (__int128_t)into->natural))
        return mgi_fail(MGI_ERR_INVALID, "the sum of value %zu overflows; use MGI_NUMBER_DOUBLE",
                        index);
    return MGI_OK;
}

/* `all` has `most` endpoints' values for each rank. The results take the place of `own`. */
static mgi_status_t reduce(const mgi_context_t *context, const call_t *call, const number_t *all,
                           size_t most, number_t *own)
{
    for (size_t i = 0; i < call->count; i++) {
        total_t total = {0, 0};
        mgi_rank_info_t info = MGI_RANK_INFO_INIT;
        for (int rank = 0; rank < mgi_group_rank_count(context->group); rank++) {
            MGI_TRY(mgi_group_rank_info(context->group, rank, &info));
            for (size_t at = 0; at < (size_t)info.endpoint_count; at++) {
                if (call->is_prefix && rank == mgi_group_rank(context->group))
                    MGI_TRY(store(call, total, i, &own[at * call->count + i]));
                fold(call, &total, all[((size_t)rank * most + at) * call->count + i], !rank && !at);
            }
        }
        for (size_t at = 0; !call->is_prefix && at < (size_t)context->count; at++)
            MGI_TRY(store(call, total, i, &own[at * call->count + i]));
    }
    return MGI_OK;
}

static mgi_status_t check_numbers(const call_t *call)
{
    if ((unsigned)call->type > MGI_NUMBER_DOUBLE ||
        (call->function != MGI_FUNCTION_SUM && call->function != MGI_FUNCTION_MIN &&
         call->function != MGI_FUNCTION_MAX))
        return mgi_fail(
            MGI_ERR_INVALID,
            "give an mgi_number_t, and MGI_FUNCTION_SUM, MGI_FUNCTION_MIN or MGI_FUNCTION_MAX");
    if (call->count > MGI_MAX_REDUCE_VALUES || (call->count && !call->values))
        return mgi_fail(MGI_ERR_INVALID, "give 0 to %d values; mgi_op_group_by takes more",
                        MGI_MAX_REDUCE_VALUES);
    return MGI_OK;
}

static mgi_status_t run_reduce(mgi_context_t *context, const call_t *call)
{
    uint64_t most = (uint64_t)context->count;
    number_t *own = NULL;
    MGI_TRY(mgi_combine(context, MGI_FUNCTION_MAX, &most, 1));
    MGI_TRY(check_numbers(call));
    MGI_TRY(mgi_pool_new(&context->pool, own, most * call->count));
    const size_t bytes = (size_t)context->count * call->count * sizeof(*own);
    if (!bytes)
        return MGI_OK;

    void *all = NULL;
    memcpy(own, call->values, bytes);
    MGI_TRY(mgi_gather(context, own, most * call->count * sizeof(*own), &all));
    const mgi_status_t status = reduce(context, call, all, most, own);
    free(all);
    MGI_TRY(mgi_agree(context, status));
    memcpy(call->values, own, bytes);
    return MGI_OK;
}

mgi_status_t mgi_op_all_reduce(mgi_channel_t *channel, mgi_function_t function, mgi_number_t type,
                               void *values, size_t count, const mgi_op_options_t *options)
{
    return with_context(
        "mgi_op_all_reduce", channel, options, run_reduce,
        (call_t){.function = function, .type = type, .values = values, .count = count});
}

mgi_status_t mgi_op_prefix_sum(mgi_channel_t *channel, mgi_number_t type, void *values,
                               size_t count, const mgi_op_options_t *options)
{
    return with_context(
        "mgi_op_prefix_sum", channel, options, run_reduce,
        (call_t){.is_prefix = true, .type = type, .values = values, .count = count});
}
