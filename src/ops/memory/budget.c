#include "ops/memory/budget.h"

#include "base/cgroup.h"
#include "channel/channel.h"

#include <inttypes.h>
#include <string.h>

/* Querying a GPU's free memory is slow, so a worker may use 1/16 of the total without a grant. */
#define UNGRANTED_DIVISOR 16

/* A new operator waits this long for busy ones to reach their next step and shrink their grants. */
#define WAIT_LIMIT_MS 200

#define MIN_ROOM_BYTES (UINT64_C(1) << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mgi_context) operators;

static void forget_operators(void)
{
    pthread_mutex_init(&lock, NULL);
    LIST_INIT(&operators);
}
MGI_AFTER_FORK(forget_operators);

mgi_status_t mgi_budget_register(mgi_context_t *context)
{
    const uint64_t id = context->options.id;
    const mgi_context_t *other;
    pthread_mutex_lock(&lock);
    LIST_FOREACH (other, &operators, link) {
        if (id && other->options.id == id && other->channel == context->channel)
            break;
    }
    if (!other) {
        LIST_INSERT_HEAD(&operators, context, link);
        context->is_registered = true;
        context->shares_memory = context->count > 0;
        context->channel->operators += id != 0;
    }
    pthread_mutex_unlock(&lock);
    return other ? mgi_fail(MGI_ERR_BUSY,
                            "an operator on the channel has the id %" PRIu64
                            "; destroy its result, or give another",
                            id)
                 : MGI_OK;
}

void mgi_budget_stop(mgi_context_t *context)
{
    if (!context->shares_memory)
        return;
    pthread_mutex_lock(&lock);
    context->shares_memory = false;
    pthread_mutex_unlock(&lock);
}

void mgi_budget_unregister(mgi_context_t *context)
{
    if (!context->is_registered)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(context, link);
    context->channel->operators -= context->options.id != 0;
    pthread_mutex_unlock(&lock);
}

/* ---- Available memory ----------------------------------------------------------------------- */

static const mgi_comm_t *comm_of(const mgi_context_t *context)
{
    return context->channel->config.comm;
}

uint64_t mgi_budget_of_host(const mgi_context_t *context)
{
    const mgi_peer_table_t *peer_table = &comm_of(context)->peer_table;
    uint64_t ranks = 1;
    for (int rank = 0; rank < peer_table->rank_count; rank++)
        ranks += rank != context->rank &&
                 strcmp(peer_table->ranks[rank].host, peer_table->ranks[context->rank].host) == 0;
    return mgi_host_memory_bytes() / 2 / ranks;
}

static uint64_t sharers_of_gpu(const mgi_op_worker_t *worker)
{
    const mgi_peer_table_t *peer_table = &comm_of(worker->context)->peer_table;
    const char *uuid = peer_table->shares[worker->endpoint].uuid;
    uint64_t count = 1;
    for (int endpoint = 0; uuid && endpoint < peer_table->size; endpoint++) {
        const char *other = peer_table->shares[endpoint].uuid;
        count += endpoint != worker->endpoint && other && strcmp(other, uuid) == 0;
    }
    return count;
}

static uint64_t setting_of(const mgi_op_worker_t *worker)
{
    return comm_of(worker->context)->settings.values[MGI_SETTING_OPERATOR_BYTES];
}

/* The total for one endpoint. Without MGI_OPERATOR_BYTES, a GPU's whole memory is shared out. */
static uint64_t total_of(const mgi_op_worker_t *worker)
{
    const mgi_context_t *context = worker->context;
    if (setting_of(worker))
        return setting_of(worker);
    return worker->device == MGI_CPU
               ? mgi_budget_of_host(context) / (uint64_t)context->count
               : comm_of(context)->gpu->infos[worker->device].memory_bytes / sharers_of_gpu(worker);
}

/* Queried each time, because other programs' use of the GPU changes. */
static uint64_t unused_on_gpu(const mgi_op_worker_t *worker)
{
    uint64_t bytes = MGI_HUGE_BYTES;
    const mgi_gpu_ops_t *gpu = mgi_gpu_enter(worker->device);
    if (gpu) {
        gpu->pool_room(worker->device, &bytes);
        gpu->leave();
    }
    return bytes / sharers_of_gpu(worker);
}

/* ---- Grants --------------------------------------------------------------------------------- */

typedef struct shares {
    uint64_t fair, untaken, count;
} shares_t;

/* Under the lock. */
static shares_t find_shares(const mgi_op_worker_t *worker, uint64_t total, bool wakes_others)
{
    shares_t shares = {0, total, 1};
    mgi_context_t *other;
    LIST_FOREACH (other, &operators, link) {
        if (other == worker->context || other->group != worker->context->group ||
            !other->shares_memory)
            continue;
        shares.count++;
        shares.untaken -= mgi_min(other->workers[worker->index].granted_bytes, shares.untaken);
        if (wakes_others)
            mgi_signal_raise(&other->events.driver_signal);
    }
    shares.fair = total / shares.count;
    return shares;
}

/*
 * Leaves a quarter of the free memory for the next operator, unless this one needs it to make
 * progress.
 */
static void grant(mgi_op_worker_t *worker)
{
    const uint64_t total = total_of(worker), held = worker->held_bytes;
    const uint64_t own = worker->context->options.budget_bytes;
    const bool queries_gpu = worker->device != MGI_CPU && !setting_of(worker);
    const uint64_t unused = queries_gpu ? unused_on_gpu(worker) : 0;
    const uint64_t deadline = worker->has_had_grant ? 0 : mgi_after_ms(mgi_now(), WAIT_LIMIT_MS);
    for (bool is_short = false;; mgi_sleep(MGI_NS_PER_MS)) {
        pthread_mutex_lock(&lock);
        const shares_t shares = find_shares(worker, total, is_short);
        const uint64_t wanted = own ? mgi_min(own, shares.fair) : shares.fair;
        const uint64_t needed = mgi_min(held + total / 16, shares.untaken);
        worker->granted_bytes =
            queries_gpu ? mgi_max((held + worker->resident_bytes + unused / shares.count) / 4 * 3,
                                  held + unused / 4)
                        : mgi_max(mgi_min(wanted, shares.untaken / 4 * 3), held ? needed : 0);
        worker->granted_bytes = own ? mgi_min(own, worker->granted_bytes) : worker->granted_bytes;
        is_short = !queries_gpu && worker->granted_bytes < wanted / 2;
        pthread_mutex_unlock(&lock);
        if (!is_short || mgi_now() >= deadline)
            break;
    }
    worker->is_granted = worker->has_had_grant = true;
}

uint64_t mgi_budget_limit(mgi_op_worker_t *worker, uint64_t wanted)
{
    const mgi_context_t *context = worker->context;
    const uint64_t own = context->options.budget_bytes ? context->options.budget_bytes : UINT64_MAX;
    if (worker->is_granted)
        return worker->granted_bytes;
    if (!context->shares_memory || worker != &context->workers[worker->index])
        return own;
    if (!setting_of(worker) &&
        (context->options.budget_bytes || context->options.allocate || wanted <= MIN_ROOM_BYTES ||
         (!worker->failed_at_bytes && wanted <= total_of(worker) / UNGRANTED_DIVISOR)))
        return own;
    grant(worker);
    return worker->granted_bytes;
}

uint64_t mgi_budget_room(mgi_op_worker_t *worker, uint64_t wanted)
{
    const uint64_t limit = mgi_budget_limit(worker, wanted);
    return worker->failed_at_bytes
               ? mgi_min(limit, mgi_max(worker->failed_at_bytes, MIN_ROOM_BYTES))
               : limit;
}

void mgi_budget_note_failure(mgi_op_worker_t *worker, uint64_t bytes)
{
    const uint64_t wanted = worker->held_bytes + worker->resident_bytes + bytes;
    worker->failed_at_bytes =
        mgi_min(wanted, worker->failed_at_bytes ? worker->failed_at_bytes : wanted);
    worker->is_granted = false;
}

void mgi_budget_renew(mgi_context_t *context)
{
    MGI_EACH_WORKER (worker, context)
        worker->is_granted = false;
}

mgi_status_t mgi_budget_trim(mgi_context_t *context)
{
    MGI_EACH_WORKER (worker, context) {
        if (!worker->granted_bytes)
            continue;
        const uint64_t total = total_of(worker);
        pthread_mutex_lock(&lock);
        const uint64_t fair = find_shares(worker, total, false).fair;
        pthread_mutex_unlock(&lock);
        MGI_TRY(mgi_spill_down_to(worker, fair - mgi_min(mgi_live_bytes(worker), fair)));
        pthread_mutex_lock(&lock);
        worker->granted_bytes = worker->held_bytes + worker->resident_bytes;
        pthread_mutex_unlock(&lock);
        worker->is_granted = false;
    }
    return MGI_OK;
}

mgi_status_t mgi_budget_exceeded(const mgi_op_worker_t *worker, uint64_t bytes, uint64_t budget)
{
    const mgi_context_t *context = worker->context;
    return mgi_fail(MGI_ERR_NO_MEMORY,
                    "%s needs %" PRIu64 " bytes on an endpoint for %s, and %s %" PRIu64
                    "; %s, or use more endpoints",
                    context->call, mgi_max(context->expected_bytes, 2 * bytes), context->purpose,
                    budget == context->options.budget_bytes ? "budget_bytes is" : "its share is",
                    budget,
                    budget == context->options.budget_bytes
                        ? "raise it"
                        : "free memory, raise MGI_OPERATOR_BYTES, run fewer operators");
}

void mgi_budget_keep_headroom(mgi_op_worker_t *worker, uint32_t divisor)
{
    const uint64_t held = mgi_live_bytes(worker);
    const uint64_t budget = divisor ? mgi_budget_limit(worker, 2 * held) : UINT64_MAX;
    worker->limit_bytes =
        budget < UINT64_MAX && held < budget ? budget - (budget - held) / divisor : 0;
}
