/* Which bytes bypass the rings, and what an operator has sent on each path. */
#include "channel/paths/paths.h"

#include "ops/exchange/mover.h"

bool mgi_writes_directly(const mgi_op_worker_t *worker, int endpoint)
{
    const mgi_context_t *context = worker->context;
    const int index = endpoint - context->workers->endpoint;
    if (endpoint == worker->endpoint)
        return true;
    return index >= 0 && index < context->count &&
           context->workers[index].device == worker->device &&
           context->channel->config.slowdown == 0 &&
           mgi_paths_count(context->channel, worker->endpoint, endpoint) == 1;
}

/* Lists every path from this process's endpoints to any other, with zeroed counts. */
static mgi_status_t list_paths(mgi_context_t *context)
{
    if (context->paths.count)
        return MGI_OK;
    size_t total = 0;
    MGI_EACH_WORKER (worker, context) {
        for (int to = 0; to < context->size; to++)
            total += to == worker->endpoint
                         ? 0
                         : mgi_paths_count(context->channel, worker->endpoint, to);
    }
    MGI_TRY(mgi_list_reserve(&context->pool, &context->paths, total));
    MGI_EACH_WORKER (worker, context) {
        for (int to = 0; to < context->size; to++) {
            const size_t count = mgi_paths_count(context->channel, worker->endpoint, to);
            for (size_t i = 0; to != worker->endpoint && i < count; i++)
                context->paths.items[context->paths.count++] =
                    mgi_paths_describe(context->channel, worker->endpoint, to, i);
        }
    }
    return MGI_OK;
}

static mgi_path_stats_t *find_pair(const mgi_context_t *context, int source, int destination)
{
    uint32_t low = 0, high = context->paths.count;
    while (low < high) {
        const uint32_t middle = low + (high - low) / 2;
        const mgi_path_stats_t *path = &context->paths.items[middle];
        if (path->source < source || (path->source == source && path->destination < destination))
            low = middle + 1;
        else
            high = middle;
    }
    return &context->paths.items[low];
}

static void set_shares(mgi_path_stats_t *paths, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += paths[i].bytes;
    for (size_t i = 0; i < count; i++)
        paths[i].share = bytes ? (double)paths[i].bytes / (double)bytes : 0;
}

mgi_status_t mgi_count_direct_bytes(mgi_context_t *context, int source, int destination,
                                    uint64_t bytes)
{
    MGI_TRY(list_paths(context));
    if (source == destination)
        return MGI_OK;
    mgi_path_stats_t *paths = find_pair(context, source, destination);
    context->stats.sent_bytes += bytes;
    paths->bytes += bytes;
    set_shares(paths, mgi_paths_count(context->channel, source, destination));
    return MGI_OK;
}

static mgi_status_t count_pair(mgi_context_t *context, mgi_transfer_t *transfer, int source,
                               int destination)
{
    mgi_path_stats_t *sums = find_pair(context, source, destination);
    const size_t count = mgi_paths_count(context->channel, source, destination);
    for (size_t i = 0; i < count; i++) {
        mgi_path_stats_t path = MGI_PATH_STATS_INIT;
        MGI_TRY(mgi_transfer_path(transfer, source, destination, i, &path));
        context->stats.sent_bytes += path.bytes;
        path.bytes += sums[i].bytes;
        path.batches += sums[i].batches;
        path.stalled_ns += sums[i].stalled_ns;
        path.resent_bytes += sums[i].resent_bytes;
        sums[i] = path;
    }
    set_shares(sums, count);
    return MGI_OK;
}

mgi_status_t mgi_count_transfer(mgi_context_t *context, mgi_transfer_t *transfer)
{
    MGI_TRY(list_paths(context));
    MGI_EACH_WORKER (worker, context) {
        for (int to = 0; to < context->size; to++) {
            if (to != worker->endpoint)
                MGI_TRY(count_pair(context, transfer, worker->endpoint, to));
        }
    }
    return MGI_OK;
}
