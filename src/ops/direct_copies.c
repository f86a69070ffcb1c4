/* Receivers read, so no rank's buffer is written once it has given the call up. */
#include "ops/direct_copies.h"

#include "base/thread.h"
#include "channel/run/transfer.h"
#include "ops/loans.h"

#include <stdlib.h>
#include <string.h>

/* A copy cannot be cancelled, so an endpoint queues no more than this at a time. */
#define STEP_BYTES (UINT64_C(256) << 20)

/* Mapping another process's buffer takes longer than the rings need for a smaller one. */
#define FEWEST_MAPPED_BYTES (UINT64_C(16) << 20)

#define SPIN_NS (2 * MGI_NS_PER_MS)
#define NAP_NS 50000U

/* What an endpoint tells the others of its buffer. */
typedef struct offer {
    char *data;
    uint64_t loan;
    uint64_t has_handle;
    mgi_gpu_handle_t handle;
} offer_t;

/* How far a worker has got. Each starts with its own endpoint, so that they read different GPUs. */
typedef struct cursor {
    int turn;
    uint64_t done;
} cursor_t;

typedef struct call {
    mgi_context_t *context;
    const mgi_channel_config_t *config;
    mgi_spread_t *spread;
    offer_t *offers;            /* By endpoint... */
    mgi_region_t **mappings;    /* ...as these are. */
    cursor_t *cursors;          /* By worker. */
    mgi_loan_t loan, *borrowed; /* The latter by rank. */
    bool is_reading;
} call_t;

static size_t words_each(int size)
{
    return ((size_t)size + 63) / 64;
}

static bool is_copied(const mgi_spread_t *spread, int size, int source, int destination)
{
    return spread->copied &&
           spread->copied[(size_t)destination * words_each(size) + (size_t)source / 64] >>
                   source % 64 &
               1;
}

static uint64_t bytes_of(const mgi_spread_t *spread, int source)
{
    return spread->offsets[source + 1] - spread->offsets[source];
}

bool mgi_spread_awaits(const mgi_spread_t *spread, int size, int source, int destination)
{
    return (spread->to == MGI_EVERY || spread->to == destination) && bytes_of(spread, source) &&
           !is_copied(spread, size, source, destination);
}

/* ---- Choosing the pairs -------------------------------------------------------------------- */

static offer_t make_offer(const call_t *call, const mgi_op_worker_t *worker)
{
    offer_t offer = {call->spread->own[worker->index].data, .loan = call->loan.number};
    bool is_wanted = false;
    for (int to = 0; to < call->context->size; to++)
        is_wanted |= mgi_spread_awaits(call->spread, call->context->size, worker->endpoint, to) &&
                     mgi_config_transport(call->config, worker->endpoint, to) == MGI_TRANSPORT_IPC;
    const mgi_region_t buffer = {offer.data, .kind = MGI_MEMORY_GPU, .gpu = worker->device,
                                 .ops = call->config->comm->gpu};
    if (is_wanted && bytes_of(call->spread, worker->endpoint) >= FEWEST_MAPPED_BYTES)
        offer.has_handle = mgi_region_share(&buffer, &offer.handle) == MGI_OK;
    return offer;
}

/* Collective. `items` has `bytes` for each endpoint, of which this rank has set its own. */
static mgi_status_t share_items(const call_t *call, void *items, size_t bytes)
{
    mgi_context_t *context = call->context;
    const mgi_rank_t *ranks = call->config->comm->peer_table.ranks;
    size_t most = 0;
    char *own = NULL;
    void *all = NULL;
    for (int rank = 0; rank < context->ranks; rank++)
        most = mgi_max(most, (size_t)ranks[rank].endpoint_count * bytes);
    MGI_TRY(mgi_pool_new(&context->pool, own, most));
    memcpy(own, (char *)items + (size_t)context->workers->endpoint * bytes,
           (size_t)context->count * bytes);
    MGI_TRY(mgi_gather(context, own, most, &all));
    for (int rank = 0; rank < context->ranks; rank++)
        memcpy((char *)items + (size_t)ranks[rank].first_endpoint * bytes,
               (char *)all + (size_t)rank * most, (size_t)ranks[rank].endpoint_count * bytes);
    free(all);
    return MGI_OK;
}

static bool is_mostly_direct(const mgi_channel_config_t *config, int source, int destination)
{
    double share = 1;
    MGI_EACH_INDIRECT_PATH (indirect_path, config) {
        if (indirect_path->path_desc.source == source &&
            indirect_path->path_desc.destination == destination)
            share -= indirect_path->path_desc.share;
    }
    return share > 0.5 && (!config->slowdown || source == destination);
}

/* It maps the buffer, if it is another process's. Whatever fails is left to the rings. */
static bool can_read(const call_t *call, const mgi_op_worker_t *worker, int from)
{
    const mgi_comm_t *comm = call->config->comm;
    const mgi_transport_t transport = mgi_config_transport(call->config, from, worker->endpoint);
    offer_t *offer = &call->offers[from];
    if (worker->device == MGI_CPU || comm->devices[from] == MGI_CPU ||
        !is_mostly_direct(call->config, from, worker->endpoint))
        return false;
    if (transport == MGI_TRANSPORT_SHM)
        return mgi_comm_is_sibling(comm, comm->peer_table.rank_of[from]) &&
               mgi_transport_connect(MGI_TRANSPORT_PEER, comm->gpu,
                                     comm->settings.values[MGI_SETTING_TRANSPORTS],
                                     comm->devices[from], worker->device) == MGI_OK;
    if (transport != MGI_TRANSPORT_IPC)
        return transport == MGI_TRANSPORT_PEER || from == worker->endpoint;

    /* A rank that has CUDA IPC has one GPU, so its workers share the mapping. */
    const mgi_region_t wanted = {.kind = MGI_MEMORY_GPU,
                                 .gpu = worker->device,
                                 .ops = comm->gpu,
                                 .origin = MGI_ORIGIN_FOREIGN,
                                 .handle = offer->handle};
    if (offer->has_handle && mgi_region_create(&wanted, &call->mappings[from]) == MGI_OK)
        offer->data = call->mappings[from]->base;
    offer->has_handle = false;
    return call->mappings[from];
}

static mgi_status_t choose_pairs(const call_t *call)
{
    mgi_context_t *context = call->context;
    const size_t words = words_each(context->size);
    MGI_EACH_WORKER (worker, context)
        call->offers[worker->endpoint] = make_offer(call, worker);
    MGI_TRY(share_items(call, call->offers, sizeof(offer_t)));
    MGI_TRY(mgi_pool_new(&context->pool, call->spread->copied, (size_t)context->size * words));
    MGI_EACH_WORKER (worker, context) {
        uint64_t *row = call->spread->copied + (size_t)worker->endpoint * words;
        for (int from = 0; from < context->size; from++) {
            if (mgi_spread_awaits(call->spread, context->size, from, worker->endpoint) &&
                can_read(call, worker, from))
                row[from / 64] |= UINT64_C(1) << from % 64;
        }
    }
    return share_items(call, call->spread->copied, words * sizeof(uint64_t));
}

/* ---- Copying ------------------------------------------------------------------------------- */

static mgi_status_t borrow(const call_t *call, int from)
{
    const mgi_comm_t *comm = call->config->comm;
    const int rank = comm->peer_table.rank_of[from];
    if (!mgi_comm_is_sibling(comm, rank) ||
        mgi_loan_borrow(&call->borrowed[rank], call->offers[from].loan))
        return MGI_OK;
    return mgi_fail(MGI_ERR_CANCELLED, "rank %d has given %s up", rank, call->context->call);
}

static mgi_status_t queue_step(call_t *call, mgi_op_worker_t *worker)
{
    const mgi_spread_t *spread = call->spread;
    const int size = call->context->size;
    cursor_t *cursor = &call->cursors[worker->index];
    for (uint64_t room = STEP_BYTES; room && cursor->turn < size;) {
        const int from = (worker->endpoint + cursor->turn) % size;
        if (!is_copied(spread, size, from, worker->endpoint) ||
            cursor->done == bytes_of(spread, from)) {
            *cursor = (cursor_t){cursor->turn + 1, 0};
            continue;
        }
        const uint64_t bytes = mgi_min(bytes_of(spread, from) - cursor->done, room);
        const char *data = call->offers[from].data + cursor->done;
        char *into = (char *)spread->all[worker->index].data + spread->offsets[from] + cursor->done;
        cursor->done += bytes;
        if (into == data)
            continue;
        room -= bytes;
        MGI_TRY(borrow(call, from));
        call->is_reading = true;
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

/* After a failure it waits for what is queued, as long as a transfer would for its kernels. */
static mgi_status_t await_step(call_t *call, mgi_status_t status)
{
    const uint64_t stop_ms = call->config->comm->settings.values[MGI_SETTING_STOP_MS];
    const uint64_t began = mgi_now();
    for (uint64_t well_at = began; call->is_reading;) {
        const mgi_status_t streams = query_streams(call->context);
        const uint64_t now = mgi_now();
        call->is_reading = streams == MGI_AGAIN;
        if (status == MGI_OK) {
            status = call->is_reading ? mgi_context_check(call->context) : streams;
            well_at = now;
        } else if (now >= mgi_after_ms(well_at, stop_ms)) {
            break;
        }
        if (call->is_reading && now - began > SPIN_NS)
            mgi_sleep(NAP_NS);
    }
    for (int rank = 0; rank < call->context->ranks; rank++)
        mgi_loan_give_back(&call->borrowed[rank]);
    return status;
}

static mgi_status_t copy_all(call_t *call)
{
    for (bool has_more = true; has_more;) {
        mgi_status_t status = mgi_context_check(call->context);
        has_more = false;
        MGI_EACH_WORKER (worker, call->context) {
            status = status == MGI_OK ? queue_step(call, worker) : status;
            has_more |= call->cursors[worker->index].turn < call->context->size;
        }
        MGI_TRY(await_step(call, status));
    }
    return MGI_OK;
}

mgi_status_t mgi_copy_directly(mgi_context_t *context, mgi_spread_t *spread)
{
    call_t call = {context, &context->channel->config, .spread = spread};
    if (!call.config->has_gpu)
        return MGI_OK;
    MGI_TRY(mgi_channel_check_idle(context->channel));
    MGI_TRY(mgi_pool_new(&context->pool, call.offers, (size_t)context->size));
    MGI_TRY(mgi_pool_new(&context->pool, call.mappings, (size_t)context->size));
    MGI_TRY(mgi_pool_new(&context->pool, call.cursors, (size_t)context->count));
    MGI_TRY(mgi_pool_new(&context->pool, call.borrowed, (size_t)context->ranks));

    mgi_loan_open(&call.loan);
    mgi_status_t status = choose_pairs(&call);
    if (status == MGI_OK)
        status = copy_all(&call);
    /* What a stuck stream may yet read stays mapped. */
    for (int from = 0; from < context->size && !call.is_reading; from++)
        MGI_KEEPING_ERROR(mgi_region_destroy(call.mappings[from]));
    status = mgi_agree(context, status);
    mgi_loan_close(&call.loan, call.config->comm->settings.values[MGI_SETTING_STOP_MS]);
    return status;
}
