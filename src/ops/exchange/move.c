/* The host side of mgi_move(): building each endpoint's table, and running the transfer. */
#include "base/thread.h"
#include "channel/run/failure.h"
#include "channel/run/transfer.h"
#include "ops/exchange/mover.h"

#include <string.h>

/* A warp's fragment number may pass the last fragment, and must not wrap around. */
#define MAX_FRAGMENTS INT32_MAX

MGI_IMAGE(image, mgi_move_image);

/* ---- Tables --------------------------------------------------------------------------------- */

static uint64_t count_fragments(uint64_t offset, uint64_t bytes)
{
    return (offset % MGI_RECORD_ALIGNMENT + bytes + MGI_FRAGMENT_BYTES - 1) / MGI_FRAGMENT_BYTES;
}

static mgi_status_t count_entries(const mgi_op_worker_t *worker, const mgi_move_t *move,
                                  uint32_t *count)
{
    uint64_t fragments = 0;
    *count = 0;
    for (size_t i = 0; i < move->segment_count; i++) {
        const mgi_segment_t *segment = &move->segments[i];
        if (segment->bytes == 0)
            continue;
        if (segment->to < 0 || segment->to >= worker->context->size)
            return mgi_fail(MGI_ERR_INVALID, "endpoint %d has bytes for %d, which is no endpoint",
                            worker->endpoint, segment->to);
        fragments += count_fragments(segment->offset, mgi_min(segment->bytes, MGI_HUGE_BYTES));
        if (fragments > MAX_FRAGMENTS)
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "endpoint %d has too much to send at once; use smaller batches",
                            worker->endpoint);
        (*count)++;
    }
    return MGI_OK;
}

/* A counting sort by destination. `routes` start as zeros. */
static void sort_entries(const mgi_move_t *move, int size, mgi_move_entry_t *entries,
                         mgi_move_route_t *routes)
{
    for (size_t i = 0; i < move->segment_count; i++) {
        if (move->segments[i].bytes)
            routes[move->segments[i].to].first_entry++;
    }
    for (int to = 0; to < size; to++)
        routes[to + 1].first_entry += routes[to].first_entry;
    for (size_t i = move->segment_count; i--;) {
        const mgi_segment_t *it = &move->segments[i];
        if (it->bytes)
            entries[--routes[it->to].first_entry] =
                (mgi_move_entry_t){it->data, it->bytes, it->offset, it->buffer, 0};
    }

    uint32_t fragments = 0;
    for (int to = 0; to < size; to++) {
        for (uint32_t i = routes[to].first_entry; i < routes[to + 1].first_entry; i++) {
            entries[i].first_fragment = fragments;
            fragments += (uint32_t)count_fragments(entries[i].offset, entries[i].bytes);
        }
        routes[to + 1].first_fragment = fragments;
    }
}

static mgi_status_t make_mover(mgi_op_worker_t *worker, const mgi_move_t *move, mgi_mover_t *mover)
{
    const int size = worker->context->size;
    mgi_move_table_t counts = {(uint32_t)move->buffer_count, 0};
    MGI_TRY(count_entries(worker, move, &counts.entry_count));
    const size_t bytes = sizeof(counts) + counts.buffer_count * sizeof(mgi_buffer_t) +
                         counts.entry_count * sizeof(mgi_move_entry_t) +
                         ((size_t)size + 1) * sizeof(mgi_move_route_t);
    mgi_move_table_t *table = NULL;
    MGI_TRY(mgi_host_allocate(worker, bytes, &table, NULL));
    *table = counts;
    if (counts.buffer_count)
        memcpy(table + 1, move->buffers, counts.buffer_count * sizeof(mgi_buffer_t));
    sort_entries(move, size, (mgi_move_entry_t *)mgi_move_entries(table),
                 (mgi_move_route_t *)mgi_move_routes(table));

    if (worker->device != MGI_CPU)
        return mgi_scratch_copy(worker, table, bytes, (void *)&mover->table);
    mover->table = table;
    return mgi_host_new(worker, mover->cursors, (uint64_t)size);
}

/* ---- Launches ------------------------------------------------------------------------------- */

/* Storage for the arguments of one GPU's launch. */
typedef struct grid {
    int endpoints[MGI_MAX_ENDPOINTS_PER_GPU];
    mgi_move_tables_t tables;
    void *argument;
} grid_t;

typedef struct move_op {
    mgi_context_t *context;
    mgi_movers_t movers;
    bool has_cpu;
    mgi_launch_t *launches; /* One for each GPU. */
    size_t launch_count;
} move_op_t;

/* Loading a kernel can wait for the whole GPU, so it happens before any rank's kernel starts. */
static mgi_status_t load_kernel(int device, void **handle)
{
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(device);
    if (!gpu)
        return MGI_ERR_DEVICE;
    mgi_kernel_t kernel;
    mgi_status_t status = gpu->find_kernel(&image, "mgi_move_kernel", handle);
    if (status == MGI_OK)
        status = gpu->load_kernel(*handle, sizeof(mgi_grid_t), &kernel);
    gpu->leave();
    return status;
}

static mgi_status_t add_launch(move_op_t *op, mgi_op_worker_t *leader)
{
    const mgi_context_t *context = op->context;
    grid_t *grid = NULL;
    MGI_TRY(mgi_host_new(leader, grid, 1));
    grid->argument = &grid->tables;
    mgi_launch_t *launch = &op->launches[op->launch_count++];
    *launch = (mgi_launch_t){sizeof(*launch),
                             .arguments = &grid->argument,
                             .argument_count = 1,
                             .endpoints = grid->endpoints,
                             .stream = leader->stream,
                             .block_threads = MGI_MOVE_THREADS,
                             .shared_bytes = (uint64_t)context->size * MGI_SAVED_BYTES_EACH_PEER,
                             .sms = context->options.sms};
    MGI_EACH_WORKER (worker, context) {
        if (worker->device != leader->device)
            continue;
        grid->tables.parts[launch->endpoint_count] = op->movers.items[worker->index].table;
        grid->endpoints[launch->endpoint_count++] = worker->endpoint;
    }
    return load_kernel(leader->device, &launch->kernel);
}

static mgi_status_t prepare(move_op_t *op, const mgi_move_t *moves)
{
    mgi_context_t *context = op->context;
    MGI_TRY(mgi_context_check(context));
    MGI_TRY(mgi_host_new(context->workers, op->movers.items, (uint64_t)context->count));
    MGI_TRY(mgi_host_new(context->workers, op->launches, (uint64_t)context->count));
    MGI_EACH_WORKER (worker, context)
        MGI_TRY(make_mover(worker, &moves[worker->index], &op->movers.items[worker->index]));
    MGI_EACH_WORKER (worker, context) {
        op->has_cpu |= worker->device == MGI_CPU;
        if (worker->device != MGI_CPU && worker->leader == worker)
            MGI_TRY(add_launch(op, worker));
    }
    return MGI_OK;
}

/* ---- The transfer --------------------------------------------------------------------------- */

static void set_transfer(mgi_context_t *context, mgi_transfer_t *transfer)
{
    pthread_mutex_lock(&context->lock);
    context->transfer = transfer;
    if (transfer && context->cancel.is_set)
        mgi_transfer_cancel(transfer);
    pthread_mutex_unlock(&context->lock);
}

static mgi_status_t run(move_op_t *op, mgi_transfer_t *transfer)
{
    if (op->has_cpu)
        MGI_TRY(mgi_transfer_launch_cpu(transfer, mgi_move_on_cpu, &op->movers));
    if (op->launch_count)
        MGI_TRY(mgi_transfer_launch_resumable(transfer, op->launches, op->launch_count));
    MGI_TRY(mgi_transfer_wait(transfer, MGI_FOREVER));
    return mgi_count_transfer(op->context, transfer);
}

static mgi_status_t begin_transfer(const mgi_context_t *context, mgi_transfer_t **transfer)
{
    const mgi_time_limit_t limit = {context->call, context->options.timeout_ms};
    return mgi_transfer_begin(context->channel, MGI_RECORDS, limit, context->collective.deadline, 0,
                              transfer);
}

/* Fails the channel's next transfer with the last error, on every rank that begins it. */
static mgi_status_t skip_transfer(const mgi_context_t *context, mgi_status_t cause)
{
    mgi_transfer_t *transfer = NULL;
    MGI_TRY(begin_transfer(context, &transfer));
    MGI_TRY(mgi_transfer_lock(transfer));
    mgi_transfer_fail(transfer, cause, "%s", mgi_last_error());
    mgi_transfer_unlock(transfer);
    return mgi_transfer_destroy(transfer);
}

/*
 * A rank that stops waiting here cannot know whether the others proceed, so it fails the transfer
 * for them. Ranks that gave up earlier catch up with the channel's transfer number on the next
 * call.
 */
static mgi_status_t agree_to_start(mgi_context_t *context)
{
    const uint32_t *own = &context->channel->transfer.shape.transfer;
    const bool was_open = !context->collective.has_ended;
    uint32_t highest = *own;
    mgi_status_t status = mgi_agree_on_max(context, MGI_OK, &highest);
    if (status != MGI_OK && was_open && context->collective.has_ended)
        MGI_KEEPING_ERROR(skip_transfer(context, status));
    while (status == MGI_OK && *own < highest)
        status =
            skip_transfer(context, mgi_fail(MGI_ERR_CANCELLED, "a rank abandoned the operator"));
    return status;
}

static mgi_status_t transfer_bytes(move_op_t *op)
{
    mgi_context_t *context = op->context;
    mgi_transfer_t *transfer = NULL;
    MGI_TRY(begin_transfer(context, &transfer));
    set_transfer(context, transfer);
    const mgi_status_t status = run(op, transfer);
    set_transfer(context, NULL);

    MGI_KEEPING_ERROR(mgi_transfer_destroy(transfer));
    /* CPU endpoints use the caller's memory until they stop, which they do at their next batch. */
    mgi_channel_await_threads(context->channel);
    return status;
}

static mgi_status_t acquire_channel(mgi_context_t *context)
{
    mgi_channel_t *channel = context->channel;
    mgi_status_t status = MGI_OK;
    pthread_mutex_lock(&channel->lock);
    while (channel->is_held_by_operator && status == MGI_OK) {
        mgi_cancel_wait(&channel->changed, &channel->lock, context->collective.deadline);
        pthread_mutex_unlock(&channel->lock);
        status = mgi_context_check(context);
        pthread_mutex_lock(&channel->lock);
    }
    channel->is_held_by_operator |= status == MGI_OK;
    pthread_mutex_unlock(&channel->lock);
    return status;
}

static void release_channel(mgi_channel_t *channel)
{
    pthread_mutex_lock(&channel->lock);
    channel->is_held_by_operator = false;
    pthread_cond_broadcast(&channel->changed);
    pthread_mutex_unlock(&channel->lock);
}

/*
 * Operators use their channel one at a time, in the order in which rank 0 acquires it. Other ranks
 * acquire it only after rank 0 has, so no two ranks can hold it for different operators.
 */
mgi_status_t mgi_move(mgi_context_t *context, const mgi_move_t *moves)
{
    move_op_t op = {context, .movers.first_endpoint = context->workers->endpoint};
    MGI_TRY(prepare(&op, moves));
    if (context->rank != 0)
        MGI_TRY(mgi_agree(context, MGI_OK));
    MGI_TRY(acquire_channel(context));
    mgi_status_t status = context->rank == 0 ? mgi_agree(context, MGI_OK) : MGI_OK;
    if (status == MGI_OK)
        status = agree_to_start(context);
    if (status == MGI_OK)
        status = mgi_agree(context, transfer_bytes(&op));
    release_channel(context->channel);
    return status;
}
