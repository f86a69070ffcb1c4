#include "channel/paths/copy_thread.h"

#include "base/thread.h"
#include "channel/paths/copy_link.h"
#include "channel/run/failure.h"
#include "channel/run/remotes.h"

#include <mgi/detail/worker_status.h>

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

/* Shorter rounds are slower across PCIe. */
#define ROUND_BYTES (4U << 20)

#define YIELD_NS 1000000U
#define NAP_NS 50000U

/* A longer gap between watchdog checks means that the whole process was suspended. */
#define LONGEST_CHECK_INTERVAL_NS (100 * MGI_NS_PER_MS)

typedef struct queue {
    void *handle;
    bool is_busy;
    mgi_copy_round_t round;
} queue_t;

typedef struct mgi_copy_thread {
    struct mgi_copy_thread *next;
    mgi_pool_t pool;
    mgi_channel_t *channel;
    const mgi_gpu_ops_t *ops;
    int gpu;
    pthread_t thread;
    bool has_thread;

    /* Private to the thread. */
    mgi_shape_t shape;
    MGI_LIST(mgi_copy_link_t) links;
    uint32_t next_link;
    queue_t queues[MGI_COPY_QUEUES + 1]; /* The last uploads heads. */
    mgi_copy_list_t copies;

    /* What the watchdog reads. */
    atomic_bool is_busy;
    _Atomic uint64_t rounds_ended, progressed_at;

    /* Under the channel's lock. */
    pthread_cond_t wake;
    bool is_running, is_stopping;
    uint64_t rounds_seen, seen_at, stuck_ns;
} mgi_copy_thread_t;

#define EACH_LINK(link, self)                                                                      \
    for (mgi_copy_link_t * (link) = (self)->links.items;                                           \
         (link) < (self)->links.items + (self)->links.count; (link)++)

/* ---- The thread ---------------------------------------------------------------------------- */

/* Fails the transfer, and returns false, if `status` is an error. */
static bool check(mgi_copy_thread_t *self, mgi_status_t status)
{
    if (status >= 0)
        return true;
    pthread_mutex_lock(&self->channel->lock);
    mgi_transfer_fail(&self->channel->transfer, status, "the copy engine of GPU %d: %s", self->gpu,
                      mgi_last_error());
    pthread_mutex_unlock(&self->channel->lock);
    return false;
}

static void submit(mgi_copy_thread_t *self, queue_t *queue)
{
    if (!self->copies.count)
        return;
    self->is_busy = queue->is_busy = true;
    const mgi_copy_link_t *link = queue->round.link;
    char *buffer = link && link->bounce_buffers
                       ? link->bounce_buffers + (queue - self->queues) * MGI_BOUNCE_BYTES
                       : NULL;
    check(self, buffer ? mgi_copy_list_bounce(self->ops, queue->handle, &self->copies, buffer,
                                              MGI_BOUNCE_BYTES)
                       : mgi_copy_list_queue(self->ops, queue->handle, &self->copies));
}

static void poll_queue(mgi_copy_thread_t *self, queue_t *queue)
{
    const mgi_status_t status = self->ops->query_queue(queue->handle);
    if (status == MGI_AGAIN)
        return;
    if (check(self, status) && !mgi_worker_status_aborted(&self->shape))
        mgi_copy_link_publish(&queue->round, &self->shape);
    queue->is_busy = false;
    self->rounds_ended++;
}

/* Returns whether any link had a batch. */
static bool start_round(mgi_copy_thread_t *self, queue_t *queue)
{
    for (uint32_t turn = 0; turn < self->links.count; turn++) {
        mgi_copy_link_t *link = &self->links.items[self->next_link];
        self->next_link = (self->next_link + 1) % self->links.count;
        mgi_copy_link_collect(link, &self->shape, ROUND_BYTES, &queue->round, &self->copies);
        if (queue->round.count) {
            submit(self, queue);
            return true;
        }
    }
    return false;
}

static void upload_heads(mgi_copy_thread_t *self, queue_t *queue)
{
    EACH_LINK (link, self) {
        mgi_copy_link_upload(link, &self->shape, &self->copies);
        if (self->copies.count == MGI_MAX_LISTED_COPIES)
            submit(self, queue);
    }
    submit(self, queue);
}

/* Returns whether any copy is under way. */
static bool progress(mgi_copy_thread_t *self)
{
    bool may_have_batches = true, is_busy = false;
    for (queue_t *queue = self->queues; queue <= self->queues + MGI_COPY_QUEUES; queue++) {
        if (queue->is_busy)
            poll_queue(self, queue);
        if (!queue->is_busy && !mgi_worker_status_aborted(&self->shape)) {
            if (queue == self->queues + MGI_COPY_QUEUES)
                upload_heads(self, queue);
            else if (may_have_batches)
                may_have_batches = start_round(self, queue);
        }
        is_busy |= queue->is_busy;
    }
    return is_busy;
}

static bool has_ended(const mgi_copy_thread_t *self)
{
    EACH_LINK (link, self) {
        if (!mgi_copy_link_has_ended(link, &self->shape))
            return mgi_worker_status_aborted(&self->shape);
    }
    return true;
}

/* Waits for its copies even after a failure, so that none lands in the next transfer. */
static void run_transfer(mgi_copy_thread_t *self)
{
    EACH_LINK (link, self)
        mgi_copy_link_begin(link);
    for (uint64_t busy_at = self->progressed_at;;) {
        const bool is_busy = progress(self);
        const uint64_t now = mgi_now();
        self->is_busy = is_busy;
        self->progressed_at = now;
        busy_at = is_busy ? now : busy_at;
        if (!is_busy && has_ended(self))
            return;
        if (now - busy_at < YIELD_NS)
            sched_yield();
        else
            mgi_sleep(NAP_NS);
    }
}

static void *run(void *argument)
{
    mgi_copy_thread_t *self = argument;
    mgi_channel_t *channel = self->channel;
    pthread_mutex_lock(&channel->lock);
    while (!self->is_stopping) {
        if (!self->is_running) {
            pthread_cond_wait(&self->wake, &channel->lock);
            continue;
        }
        self->shape = channel->transfer.shape;
        pthread_mutex_unlock(&channel->lock);
        if (check(self, self->ops->enter(self->gpu))) {
            run_transfer(self);
            self->ops->leave();
        }
        pthread_mutex_lock(&channel->lock);
        self->is_running = false;
        channel->running_copy_threads--;
        mgi_remotes_report_end(&channel->transfer);
        pthread_cond_broadcast(&channel->changed);
    }
    pthread_mutex_unlock(&channel->lock);
    return NULL;
}

/* ---- Transfers ----------------------------------------------------------------------------- */

void mgi_copy_threads_start(mgi_transfer_t *transfer, int gpu)
{
    for (mgi_copy_thread_t *self = transfer->channel->copy_threads; self; self = self->next) {
        if (self->gpu != gpu || self->is_running)
            continue;
        self->is_busy = self->is_running = true;
        transfer->channel->running_copy_threads++;
        self->progressed_at = self->seen_at = mgi_now();
        self->stuck_ns = 0;
        pthread_cond_signal(&self->wake);
    }
}

static void fail_stuck(const mgi_copy_thread_t *self, uint64_t stall_ms, uint64_t now)
{
    mgi_transfer_t *transfer = &self->channel->transfer;
    if (now >= mgi_after_ms(self->progressed_at, stall_ms / 2))
        mgi_transfer_fail(transfer, MGI_ERR_STALLED,
                          "the copy engine of GPU %d cannot be given batches: a CUDA call has been "
                          "blocked for %" PRIu64 " ms. A cudaFree, or loading a kernel, on another "
                          "thread waits for the transfer's kernel; do neither during the transfer, "
                          "or turn copy_engine and MGI_COPY_ENGINE off",
                          self->gpu, stall_ms);
    else
        mgi_transfer_fail(
            transfer, MGI_ERR_STALLED,
            "the copy engine of GPU %d has ended no copy for %" PRIu64 " ms, so they "
            "may be queued behind work that waits for the transfer's kernel; raise "
            "CUDA_DEVICE_MAX_CONNECTIONS, or turn copy_engine and MGI_COPY_ENGINE off",
            self->gpu, stall_ms);
}

bool mgi_copy_threads_watch(mgi_transfer_t *transfer, uint64_t now)
{
    const uint64_t stall_ms = mgi_max(transfer->stall_ms, MGI_SHORTEST_CUDA_STALL_MS);
    bool is_any_busy = false;
    for (mgi_copy_thread_t *self = transfer->channel->copy_threads; self; self = self->next) {
        const uint64_t rounds = self->rounds_ended;
        const bool is_busy = self->is_running && self->is_busy;
        const uint64_t interval_ns =
            mgi_min(now - mgi_min(self->seen_at, now), LONGEST_CHECK_INTERVAL_NS);
        self->stuck_ns = is_busy && rounds == self->rounds_seen ? self->stuck_ns + interval_ns : 0;
        self->rounds_seen = rounds;
        self->seen_at = now;
        if (self->stuck_ns >= mgi_after_ms(0, stall_ms))
            fail_stuck(self, stall_ms, now);
        is_any_busy |= is_busy;
    }
    return is_any_busy;
}

/* ---- Making and destroying ----------------------------------------------------------------- */

static mgi_status_t find_or_add_thread(mgi_channel_t *channel, int gpu, mgi_copy_thread_t **out)
{
    for (mgi_copy_thread_t *known = channel->copy_threads; known; known = known->next) {
        *out = known;
        if (known->gpu == gpu)
            return MGI_OK;
    }
    mgi_copy_thread_t *self = calloc(1, sizeof(*self));
    if (!self)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
    self->next = channel->copy_threads;
    self->channel = channel;
    self->ops = channel->config.comm->gpu;
    self->gpu = gpu;
    mgi_cond_init(&self->wake);
    pthread_mutex_lock(&channel->lock);
    *out = channel->copy_threads = self;
    pthread_mutex_unlock(&channel->lock);
    return MGI_OK;
}

static mgi_status_t add_link(const mgi_member_t *member, int destination)
{
    mgi_copy_thread_t *self;
    mgi_copy_link_t link;
    MGI_TRY(find_or_add_thread(member->channel, member->device, &self));
    MGI_TRY(mgi_copy_link_open(&link, &self->pool, &member->channel->config, member->workspace,
                               destination));
    return mgi_list_push(&self->pool, &self->links, link);
}

static mgi_status_t create_queues(mgi_copy_thread_t *self)
{
    for (queue_t *queue = self->queues; queue <= self->queues + MGI_COPY_QUEUES; queue++)
        MGI_TRY(self->ops->create_queue(&queue->handle));
    return MGI_OK;
}

mgi_status_t mgi_copy_threads_create(mgi_channel_t *channel)
{
    MGI_EACH_MEMBER (member, channel) {
        for (int to = 0; to < channel->config.comm->size; to++) {
            if (mgi_config_copies(&channel->config, member->endpoint, to))
                MGI_TRY(add_link(member, to));
        }
    }
    for (mgi_copy_thread_t *self = channel->copy_threads; self; self = self->next) {
        MGI_TRY(self->ops->enter(self->gpu));
        const mgi_status_t status = create_queues(self);
        self->ops->leave();
        MGI_TRY(status);
        MGI_TRY(mgi_thread_start(&self->thread, "mgi-copy", run, self));
        self->has_thread = true;
    }
    return MGI_OK;
}

void mgi_copy_threads_destroy(mgi_channel_t *channel)
{
    while (channel->copy_threads) {
        mgi_copy_thread_t *self = channel->copy_threads;
        pthread_mutex_lock(&channel->lock);
        channel->copy_threads = self->next;
        self->is_stopping = true;
        pthread_cond_signal(&self->wake);
        pthread_mutex_unlock(&channel->lock);
        if (self->has_thread)
            pthread_join(self->thread, NULL);
        if (self->ops->enter(self->gpu) == MGI_OK) {
            for (queue_t *queue = self->queues; queue <= self->queues + MGI_COPY_QUEUES; queue++) {
                if (queue->handle)
                    self->ops->destroy_queue(queue->handle);
            }
            self->ops->leave();
        }
        pthread_cond_destroy(&self->wake);
        mgi_pool_release(&self->pool);
        free(self);
    }
}
