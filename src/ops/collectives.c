/* Buffers travel over the channel. Numbers are few, and take the ranks' control connections. */
#include "ops/move.h"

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

static mgi_status_t with_crew(const char *name, mgi_channel_t *channel,
                              const mgi_op_options_t *options,
                              mgi_status_t (*run)(mgi_crew_t *crew, const call_t *call),
                              call_t call)
{
    if (!channel)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a channel", name);
    const uint64_t facts[] = {(uint64_t)call.root, !call.all, call.function, call.type, call.count};
    mgi_crew_t crew;
    mgi_status_t status = mgi_crew_open(&crew, name, channel, options);
    status = mgi_crew_agree(&crew, status);
    if (status == MGI_OK)
        status =
            mgi_crew_compare(&crew, mgi_digest(facts, sizeof(facts) / sizeof(*facts)), "arguments");
    if (status == MGI_OK)
        status = run(&crew, &call);
    mgi_crew_close(&crew);
    return status;
}

static mgi_status_t run_barrier(mgi_crew_t *crew, const call_t *call __attribute__((unused)))
{
    return mgi_crew_agree(crew, mgi_crew_await_streams(crew));
}

mgi_status_t mgi_op_barrier(mgi_channel_t *channel, const mgi_op_options_t *options)
{
    return with_crew("mgi_op_barrier", channel, options, run_barrier, (call_t){0});
}

/* ---- Buffers ------------------------------------------------------------------------------- */

static mgi_status_t check_buffer(const mgi_desk_t *desk, mgi_buffer_t buffer, uint64_t needed)
{
    if (buffer.bytes >= MGI_HUGE_BYTES || (buffer.bytes && !buffer.data))
        return mgi_fail(MGI_ERR_INVALID, "a buffer of endpoint %d is NULL, or has no real size",
                        desk->endpoint);
    if (buffer.bytes < needed)
        return mgi_fail(MGI_ERR_INVALID,
                        "the buffer of endpoint %d has %" PRIu64 " bytes, and needs %" PRIu64,
                        desk->endpoint, buffer.bytes, needed);
    return MGI_OK;
}

static mgi_status_t check_call(const mgi_crew_t *crew, const call_t *call, bool may_be_every)
{
    if ((call->root < 0 || call->root >= crew->size) && !(may_be_every && call->root == MGI_EVERY))
        return mgi_fail(MGI_ERR_INVALID, "the root is %d; the group has endpoints 0 to %d",
                        call->root, crew->size - 1);
    if (!call->own)
        return mgi_fail(MGI_ERR_INVALID, "%s needs a buffer for each endpoint", crew->call);
    MGI_EACH_DESK (desk, crew)
        MGI_TRY(check_buffer(desk, call->own[desk->index], 0));
    return MGI_OK;
}

static bool sends(const call_t *call, bool is_gather, int endpoint)
{
    return is_gather || endpoint == call->root;
}

/* A broadcast is an all-gather to which only the root brings anything. */
static mgi_status_t spread(mgi_crew_t *crew, const call_t *call, bool is_gather)
{
    uint64_t offsets[MGI_MAX_ENDPOINTS + 1] = {0};
    mgi_segment_t segments[MGI_MAX_ENDPOINTS];
    mgi_buffer_t buffers[MGI_MAX_ENDPOINTS] = {{0}};
    const int to = is_gather ? call->root : MGI_EVERY;
    MGI_TRY(mgi_crew_agree(crew, check_call(crew, call, is_gather)));
    MGI_EACH_DESK (desk, crew)
        offsets[desk->endpoint + 1] =
            sends(call, is_gather, desk->endpoint) ? call->own[desk->index].bytes : 0;
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_SUM, offsets + 1, (size_t)crew->size));
    for (int endpoint = 0; endpoint < crew->size; endpoint++)
        offsets[endpoint + 1] += offsets[endpoint];
    if (call->offsets)
        memcpy(call->offsets, offsets, ((size_t)crew->size + 1) * sizeof(*offsets));
    if (!call->all)
        return MGI_OK;

    mgi_status_t status = mgi_crew_await_streams(crew);
    MGI_EACH_DESK (desk, crew) {
        const uint64_t *own = &offsets[desk->endpoint];
        segments[desk->index] =
            (mgi_segment_t){call->own[desk->index].data, own[1] - own[0], own[0], desk->index, to};
        if (status != MGI_OK || (to != MGI_EVERY && to != desk->endpoint))
            continue;
        buffers[desk->index] = call->all[desk->index];
        status = check_buffer(desk, buffers[desk->index], offsets[crew->size]);
    }
    MGI_TRY(mgi_crew_agree(crew, status));
    return mgi_move(crew, segments, (size_t)crew->count, to == MGI_EVERY, buffers);
}

static mgi_status_t run_broadcast(mgi_crew_t *crew, const call_t *call)
{
    return spread(crew, call, false);
}

static mgi_status_t run_gather(mgi_crew_t *crew, const call_t *call)
{
    return spread(crew, call, true);
}

mgi_status_t mgi_op_broadcast(mgi_channel_t *channel, int root, const mgi_buffer_t *buffers,
                              const mgi_op_options_t *options)
{
    return with_crew("mgi_op_broadcast", channel, options, run_broadcast,
                     (call_t){.root = root, .own = buffers, .all = buffers});
}

// NOLINTBEGIN(readability-non-const-parameter): the call writes through it
mgi_status_t mgi_op_gather(mgi_channel_t *channel, int root, const mgi_buffer_t *own,
                           const mgi_buffer_t *all, uint64_t *offsets,
                           const mgi_op_options_t *options)
{
    return with_crew("mgi_op_gather", channel, options, run_gather,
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
static mgi_status_t reduce(const mgi_crew_t *crew, const call_t *call, const number_t *all,
                           size_t most, number_t *own)
{
    for (size_t i = 0; i < call->count; i++) {
        total_t total = {0, 0};
        mgi_rank_info_t info = MGI_RANK_INFO_INIT;
        for (int rank = 0; rank < mgi_group_rank_count(crew->group); rank++) {
            MGI_TRY(mgi_group_rank_info(crew->group, rank, &info));
            for (size_t at = 0; at < (size_t)info.endpoint_count; at++) {
                if (call->is_prefix && rank == mgi_group_rank(crew->group))
                    MGI_TRY(store(call, total, i, &own[at * call->count + i]));
                fold(call, &total, all[((size_t)rank * most + at) * call->count + i], !rank && !at);
            }
        }
        for (size_t at = 0; !call->is_prefix && at < (size_t)crew->count; at++)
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

static mgi_status_t run_reduce(mgi_crew_t *crew, const call_t *call)
{
    uint64_t most = (uint64_t)crew->count;
    number_t *own = NULL;
    MGI_TRY(mgi_crew_combine(crew, MGI_FUNCTION_MAX, &most, 1));
    mgi_status_t status = check_numbers(call);
    if (status == MGI_OK)
        status = mgi_pool_new(&crew->pool, own, most * call->count);
    MGI_TRY(mgi_crew_agree(crew, status));
    const size_t bytes = (size_t)crew->count * call->count * sizeof(*own);
    if (!bytes || !own)
        return MGI_OK;

    void *all = NULL;
    memcpy(own, call->values, bytes);
    MGI_TRY(mgi_crew_gather(crew, own, most * call->count * sizeof(*own), &all));
    status = reduce(crew, call, all, most, own);
    free(all);
    MGI_TRY(mgi_crew_agree(crew, status));
    memcpy(call->values, own, bytes);
    return MGI_OK;
}

mgi_status_t mgi_op_all_reduce(mgi_channel_t *channel, mgi_function_t function, mgi_number_t type,
                               void *values, size_t count, const mgi_op_options_t *options)
{
    return with_crew(
        "mgi_op_all_reduce", channel, options, run_reduce,
        (call_t){.function = function, .type = type, .values = values, .count = count});
}

mgi_status_t mgi_op_prefix_sum(mgi_channel_t *channel, mgi_number_t type, void *values,
                               size_t count, const mgi_op_options_t *options)
{
    return with_crew("mgi_op_prefix_sum", channel, options, run_reduce,
                     (call_t){.is_prefix = true, .type = type, .values = values, .count = count});
}
