/* Receivers pull the data, so no buffer is written after its rank has abandoned the call. */
#include "ops/direct_copies.h"

#include "base/thread.h"
#include "channel/run/transfer.h"
#include "ops/read_guard.h"

#include <stdlib.h>
#include <string.h>

/* A copy cannot be cancelled, so an endpoint queues no more than this at a time. */
#define STEP_BYTES (UINT64_C(256) << 20)

/* Mapping another process's buffer takes longer than the rings need for a smaller one. */
#define MIN_MAPPED_BYTES (UINT64_C(16) << 20)

#define SPIN_NS (2 * MGI_NS_PER_MS)
#define NAP_NS 50000U

/* What an endpoint publishes about its source buffer. */
typedef struct buffer_info {
    char *data;
    uint64_t guard;
    uint64_t has_handle;
    mgi_gpu_handle_t handle;
} buffer_info_t;

/* A worker's progress. Each starts with its own endpoint, so workers read different GPUs. */
typedef struct copy_cursor {
    int turn;
    uint64_t done;
} copy_cursor_t;

typedef struct direct_copy {
    mgi_context_t *context;
    const mgi_channel_config_t *config;
    mgi_gather_plan_t *plan;
    buffer_info_t *infos;                 /* By endpoint. */
    mgi_region_t **mappings;              /* By endpoint. */
    copy_cursor_t *cursors;               /* By worker. */
    mgi_read_guard_t guard, *held_guards; /* `held_guards` is by rank. */
    bool is_reading;
} direct_copy_t;

static size_t words_each(int size)
{
    return ((size_t)size + 63) / 64;
}

static bool is_copied(const mgi_gather_plan_t *plan, int size, int source, int destination)
{
    return plan->copied &&
           plan->copied[(size_t)destination * words_each(size) + (size_t)source / 64] >>
                   source % 64 &
               1;
}

static uint64_t bytes_of(const mgi_gather_plan_t *plan, int source)
{
    return plan->offsets[source + 1] - plan->offsets[source];
}

bool mgi_gather_is_pending(const mgi_gather_plan_t *plan, int size, int source, int destination)
{
    return (plan->to == MGI_EVERY || plan->to == destination) && bytes_of(plan, source) &&
           !is_copied(plan, size, source, destination);
}

/* ---- Choosing the pairs --------------------------------------------------------------------- */

static buffer_info_t describe_buffer(const direct_copy_t *copy, const mgi_op_worker_t *worker)
{
    buffer_info_t info = {copy->plan->own[worker->index].data, .guard = copy->guard.number};
    bool is_wanted = false;
    for (int to = 0; to < copy->context->size; to++)
        is_wanted |= mgi_gather_is_pending(copy->plan, copy->context->size, worker->endpoint, to) &&
                     mgi_config_transport(copy->config, worker->endpoint, to) == MGI_TRANSPORT_IPC;
    const mgi_region_t buffer = {info.data, .kind = MGI_MEMORY_GPU, .gpu = worker->device,
                                 .ops = copy->config->comm->gpu};
    if (is_wanted && bytes_of(copy->plan, worker->endpoint) >= MIN_MAPPED_BYTES)
        info.has_handle = mgi_region_share(&buffer, &info.handle) == MGI_OK;
    return info;
}

/* Collective: all-gathers `items`, which has `bytes` for each endpoint, in place. */
static mgi_status_t allgather_items(const direct_copy_t *copy, void *items, size_t bytes)
{
    mgi_context_t *context = copy->context;
    const mgi_rank_t *ranks = copy->config->comm->peer_table.ranks;
    size_t max_bytes = 0;
    char *own = NULL;
    void *all = NULL;
    for (int rank = 0; rank < context->ranks; rank++)
        max_bytes = mgi_max(max_bytes, (size_t)ranks[rank].endpoint_count * bytes);
    MGI_TRY(mgi_pool_new(&context->pool, own, max_bytes));
    memcpy(own, (char *)items + (size_t)context->workers->endpoint * bytes,
           (size_t)context->count * bytes);
    MGI_TRY(mgi_allgather(context, own, max_bytes, &all));
    for (int rank = 0; rank < context->ranks; rank++)
        memcpy((char *)items + (size_t)ranks[rank].first_endpoint * bytes,
               (char *)all + (size_t)rank * max_bytes, (size_t)ranks[rank].endpoint_count * bytes);
    free(all);
    return MGI_OK;
}

static bool is_mostly_direct(const mgi_channel_config_t *config, int source, int destination)
{
    double share = 1;
    MGI_EACH_INDIRECT_PATH (path, config) {
        if (path->path_desc.source == source && path->path_desc.destination == destination)
            share -= path->path_desc.share;
    }
    return share > 0.5 && (!config->slowdown || source == destination);
}

/* Maps the buffer if it belongs to another process. On any failure the pair uses the rings. */
static bool can_read(const direct_copy_t *copy, const mgi_op_worker_t *worker, int from)
{
    const mgi_comm_t *comm = copy->config->comm;
    const mgi_transport_t transport = mgi_config_transport(copy->config, from, worker->endpoint);
    buffer_info_t *info = &copy->infos[from];
    if (worker->device == MGI_CPU || comm->devices[from] == MGI_CPU ||
        !is_mostly_direct(copy->config, from, worker->endpoint))
        return false;
    if (transport == MGI_TRANSPORT_SHM)
        return mgi_comm_is_sibling(comm, comm->peer_table.rank_of[from]) &&
               mgi_transport_connect(MGI_TRANSPORT_PEER, comm->gpu,
                                     comm->settings.values[MGI_SETTING_TRANSPORTS],
                                     comm->devices[from], worker->device) == MGI_OK;
    if (transport != MGI_TRANSPORT_IPC)
        return transport == MGI_TRANSPORT_PEER || from == worker->endpoint;

    /* A rank that uses CUDA IPC has one GPU, so its workers share the mapping. */
    const mgi_region_t wanted = {.kind = MGI_MEMORY_GPU,
                                 .gpu = worker->device,
                                 .ops = comm->gpu,
                                 .origin = MGI_ORIGIN_FOREIGN,
                                 .handle = info->handle};
    if (info->has_handle && mgi_region_create(&wanted, &copy->mappings[from]) == MGI_OK)
        info->data = copy->mappings[from]->base;
    info->has_handle = false;
    return copy->mappings[from];
}

static mgi_status_t choose_pairs(const direct_copy_t *copy)
{
    mgi_context_t *context = copy->context;
    const size_t words = words_each(context->size);
    MGI_EACH_WORKER (worker, context)
        copy->infos[worker->endpoint] = describe_buffer(copy, worker);
    MGI_TRY(allgather_items(copy, copy->infos, sizeof(buffer_info_t)));
    MGI_TRY(mgi_pool_new(&context->pool, copy->plan->copied, (size_t)context->size * words));
    MGI_EACH_WORKER (worker, context) {
        uint64_t *row = copy->plan->copied + (size_t)worker->endpoint * words;
        for (int from = 0; from < context->size; from++) {
            if (mgi_gather_is_pending(copy->plan, context->size, from, worker->endpoint) &&
                can_read(copy, worker, from))
                row[from / 64] |= UINT64_C(1) << from % 64;
        }
    }
    return allgather_items(copy, copy->plan->copied, words * sizeof(uint64_t));
}

/* ---- Copying -------------------------------------------------------------------------------- */

static mgi_status_t acquire_guard(const direct_copy_t *copy, int from)
{
    const mgi_comm_t *comm = copy->config->comm;
    const int rank = comm->peer_table.rank_of[from];
    if (!mgi_comm_is_sibling(comm, rank) ||
        mgi_read_guard_acquire(&copy->held_guards[rank], copy->infos[from].guard))
        return MGI_OK;
    return mgi_fail(MGI_ERR_CANCELLED, "rank %d has abandoned %s", rank, copy->context->call);
}

static mgi_status_t queue_step(direct_copy_t *copy, mgi_op_worker_t *worker)
{
    const mgi_gather_plan_t *plan = copy->plan;
    const int size = copy->context->size;
    copy_cursor_t *cursor = &copy->cursors[worker->index];
    for (uint64_t room = STEP_BYTES; room && cursor->turn < size;) {
        const int from = (worker->endpoint + cursor->turn) % size;
        if (!is_copied(plan, size, from, worker->endpoint) ||
            cursor->done == bytes_of(plan, from)) {
            *cursor = (copy_cursor_t){cursor->turn + 1, 0};
            continue;
        }
        const uint64_t bytes = mgi_min(bytes_of(plan, from) - cursor->done, room);
        const char *data = copy->infos[from].data + cursor->done;
        char *into = (char *)plan->all[worker->index].data + plan->offsets[from] + cursor->done;
        cursor->done += bytes;
        if (into == data)
            continue;
        room -= bytes;
        MGI_TRY(acquire_guard(copy, from));
        copy->is_reading = true;
        MGI_TRY(mgi_copy(worker, into, data, bytes));
    }
    return MGI_OK;
}

static mgi_status_t query_streams(const mgi_context_t *context)
{
    mgi_status_t failure = MGI_OK;
    MGI_EACH_WORKER (worker, context) {
        if (worker->device == MGI_CPU || worker->leader != worker)
            continue;
        const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
        const mgi_status_t status = gpu ? gpu->query_queue(worker->stream) : MGI_ERR_DEVICE;
        if (gpu)
            gpu->leave();
        if (status == MGI_AGAIN)
            return status;
        failure = status < 0 ? status : failure;
    }
    return failure;
}

/* After a failure, waits for queued copies for up to MGI_STOP_MS, as a transfer does. */
static mgi_status_t await_step(direct_copy_t *copy, mgi_status_t status)
{
    const uint64_t stop_ms = copy->config->comm->settings.values[MGI_SETTING_STOP_MS];
    const uint64_t began = mgi_now();
    for (uint64_t last_ok_at = began; copy->is_reading;) {
        const mgi_status_t streams = query_streams(copy->context);
        const uint64_t now = mgi_now();
        copy->is_reading = streams == MGI_AGAIN;
        if (status == MGI_OK) {
            status = copy->is_reading ? mgi_context_check(copy->context) : streams;
            last_ok_at = now;
        } else if (now >= mgi_after_ms(last_ok_at, stop_ms)) {
            break;
        }
        if (copy->is_reading && now - began > SPIN_NS)
            mgi_sleep(NAP_NS);
    }
    for (int rank = 0; rank < copy->context->ranks; rank++)
        mgi_read_guard_release(&copy->held_guards[rank]);
    return status;
}

static mgi_status_t copy_all(direct_copy_t *copy)
{
    for (bool has_more = true; has_more;) {
        mgi_status_t status = mgi_context_check(copy->context);
        has_more = false;
        MGI_EACH_WORKER (worker, copy->context) {
            status = status == MGI_OK ? queue_step(copy, worker) : status;
            has_more |= copy->cursors[worker->index].turn < copy->context->size;
        }
        MGI_TRY(await_step(copy, status));
    }
    return MGI_OK;
}

mgi_status_t mgi_copy_directly(mgi_context_t *context, mgi_gather_plan_t *plan)
{
    direct_copy_t copy = {context, &context->channel->config, .plan = plan};
    if (!copy.config->has_gpu)
        return MGI_OK;
    MGI_TRY(mgi_channel_check_idle(context->channel));
    MGI_TRY(mgi_pool_new(&context->pool, copy.infos, (size_t)context->size));
    MGI_TRY(mgi_pool_new(&context->pool, copy.mappings, (size_t)context->size));
    MGI_TRY(mgi_pool_new(&context->pool, copy.cursors, (size_t)context->count));
    MGI_TRY(mgi_pool_new(&context->pool, copy.held_guards, (size_t)context->ranks));

    mgi_read_guard_open(&copy.guard);
    mgi_status_t status = choose_pairs(&copy);
    if (status == MGI_OK)
        status = copy_all(&copy);
    /* If a stream is stuck, it may still read the buffers, so they stay mapped. */
    for (int from = 0; from < context->size && !copy.is_reading; from++)
        MGI_KEEPING_ERROR(mgi_region_destroy(copy.mappings[from]));
    status = mgi_agree(context, status);
    mgi_read_guard_close(&copy.guard, copy.config->comm->settings.values[MGI_SETTING_STOP_MS]);
    return status;
}
