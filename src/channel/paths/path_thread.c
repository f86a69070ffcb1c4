#include "channel/paths/path_thread.h"

#include "base/thread.h"
#include "channel/paths/emulation.h"
#include "channel/paths/paths.h"
#include "device/relay_lease.h"

#include <mgi/detail/signal.h>

#include <sched.h>
#include <stdlib.h>

#define POLL_NS MGI_NS_PER_MS
#define YIELD_NS 20000U
#define RELAY_NAP_NS 20000U
#define RELAY_BLOCK_THREADS 512U
#define RELAY_BLOCKS_EACH_SM 2U

/* A GPU that only relays. The next run of its kernel is queued while the current one executes. */
typedef struct relay_gpu {
    int gpu;
    mgi_kernel_t kernel;
    mgi_grid_t argument;
    void *queue, *events[2];
    uint64_t runs;
    mgi_region_t *latest_run;
} relay_gpu_t;

typedef struct worker {
    struct mgi_path_thread *path_thread;
    bool does_relaying, polls;
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; /* Held while it relays. */
    pthread_cond_t changed;
} worker_t;

typedef struct mgi_path_thread {
    mgi_pool_t pool;
    mgi_channel_t *channel;
    mgi_path_poll_callback_t on_poll;
    mgi_host_relays_t relays;
    bool balances;

    MGI_LIST(relay_gpu_t) gpus;
    pthread_mutex_t launch_lock; /* Guards `gpus`. Never taken while another lock is held. */
    _Atomic uint32_t held_transfer;

    /* Polling calls CUDA, which a cudaFree can block. So with a GPU, the second worker relays. */
    worker_t workers[2];
    atomic_bool is_needed, is_stopping;
    uint32_t transfer; /* Written under both workers' locks. */
} mgi_path_thread_t;

#define EACH_WORKER(worker, self)                                                                  \
    for (worker_t * (worker) = (self)->workers; (worker) < (self)->workers + 2; (worker)++)

static mgi_status_t run_kernel(const mgi_path_thread_t *self, relay_gpu_t *relay_gpu,
                               bool must_queue)
{
    const mgi_comm_t *comm = self->channel->config.comm;
    const mgi_gpu_ops_t *gpu = comm->gpu;
    uint64_t *latest_run = (uint64_t *)relay_gpu->latest_run->base;
    mgi_relay_lease_t lease = {relay_gpu->runs + 1, latest_run, self->held_transfer};
    void *event = relay_gpu->events[relay_gpu->runs % 2],
         *arguments[] = {&relay_gpu->argument, &lease};
    if (!must_queue)
        MGI_TRY(gpu->query_event(event));
    MGI_TRY(gpu->launch(&relay_gpu->kernel,
                        mgi_relay_sms(comm, relay_gpu->gpu) * RELAY_BLOCKS_EACH_SM,
                        RELAY_BLOCK_THREADS, 0, relay_gpu->queue, arguments));
    mgi_signal_set(latest_run, ++relay_gpu->runs);
    return gpu->record_event(event, relay_gpu->queue);
}

static mgi_status_t run_kernels(mgi_path_thread_t *self, bool must_queue)
{
    const mgi_gpu_ops_t *gpu = self->channel->config.comm->gpu;
    mgi_status_t status = MGI_OK;
    pthread_mutex_lock(&self->launch_lock);
    for (uint32_t i = 0; i < self->gpus.count && status >= 0; i++) {
        if ((status = gpu->enter(self->gpus.items[i].gpu)) == MGI_OK) {
            status = run_kernel(self, &self->gpus.items[i], must_queue);
            gpu->leave();
        }
    }
    pthread_mutex_unlock(&self->launch_lock);
    return status;
}

mgi_status_t mgi_path_thread_hold(const mgi_transfer_t *transfer)
{
    mgi_path_thread_t *self = transfer->channel->path_thread;
    if (!self || !self->gpus.count)
        return MGI_OK;
    self->held_transfer = transfer->shape.transfer;
    return run_kernels(self, true);
}

bool mgi_path_thread_holds(const mgi_channel_t *channel, uint32_t transfer)
{
    return channel->path_thread && channel->path_thread->held_transfer == transfer;
}

static void poll_paths(mgi_path_thread_t *self, uint32_t transfer)
{
    mgi_channel_t *channel = self->channel;
    const mgi_status_t status = run_kernels(self, false);
    if (self->balances)
        mgi_paths_rebalance(channel, transfer);
    self->on_poll(channel, status);
}

static void *run(void *argument)
{
    worker_t *worker = argument;
    mgi_path_thread_t *self = worker->path_thread;
    const uint32_t relay_count = worker->does_relaying ? self->relays.count : 0;
    uint64_t moved_at = 0, poll_at = 0;
    pthread_mutex_lock(&worker->lock);
    while (!self->is_stopping) {
        if (!self->is_needed) {
            pthread_cond_wait(&worker->changed, &worker->lock);
            poll_at = 0;
            continue;
        }
        const uint32_t transfer = self->transfer;
        const uint64_t now = mgi_now();
        for (uint32_t i = 0; i < relay_count; i++) {
            if (mgi_host_relay_progress(&self->relays.items[i], &self->channel->config.shape,
                                        transfer, now))
                moved_at = now;
        }
        if (worker->polls && now >= poll_at) {
            poll_at = now + POLL_NS;
            pthread_mutex_unlock(&worker->lock);
            poll_paths(self, transfer);
            pthread_mutex_lock(&worker->lock);
        } else if (now - moved_at >= YIELD_NS) {
            mgi_cond_wait_until(&worker->changed, &worker->lock,
                                relay_count ? now + RELAY_NAP_NS : poll_at);
        } else if (moved_at != now) {
            sched_yield();
        }
    }
    pthread_mutex_unlock(&worker->lock);
    return NULL;
}

/* A relaying worker releases its lock only when it is idle or no longer needed. */
void mgi_path_thread_set(mgi_channel_t *channel, bool is_needed, uint32_t transfer)
{
    mgi_path_thread_t *self = channel->path_thread;
    if (!self || self->is_needed == is_needed)
        return;
    if (!is_needed) {
        self->is_needed = false;
        return;
    }
    EACH_WORKER (worker, self)
        pthread_mutex_lock(&worker->lock);
    self->is_needed = true;
    self->transfer = transfer;
    EACH_WORKER (worker, self) {
        pthread_cond_signal(&worker->changed);
        pthread_mutex_unlock(&worker->lock);
    }
}

static mgi_status_t init_relay_gpu(const mgi_gpu_ops_t *gpu, relay_gpu_t *relay_gpu)
{
    const mgi_region_t word = {
        .bytes = MGI_ALIGNMENT, .kind = MGI_MEMORY_PINNED, .gpu = relay_gpu->gpu, .ops = gpu};
    MGI_TRY(mgi_region_create(&word, &relay_gpu->latest_run));
    MGI_TRY(mgi_region_write(relay_gpu->latest_run, &relay_gpu->runs, sizeof(relay_gpu->runs)));
    MGI_TRY(gpu->load_relay_kernel(sizeof(mgi_grid_t), &relay_gpu->kernel));
    MGI_TRY(gpu->create_queue(&relay_gpu->queue));
    MGI_TRY(gpu->create_event(&relay_gpu->events[0]));
    return gpu->create_event(&relay_gpu->events[1]);
}

static mgi_status_t add_gpu(mgi_path_thread_t *self, int endpoint)
{
    const mgi_channel_t *channel = self->channel;
    const mgi_comm_t *comm = channel->config.comm;
    const relay_gpu_t relay_gpu = {
        comm->devices[endpoint], .argument = {.shape = channel->config.shape,
                                              .relaying = channel->workspaces[endpoint].relaying}};
    MGI_EACH_MEMBER (member, channel) {
        if (member->device == relay_gpu.gpu)
            return MGI_OK;
    }
    MGI_TRY(mgi_list_push(&self->pool, &self->gpus, relay_gpu));
    MGI_TRY(comm->gpu->enter(relay_gpu.gpu));
    const mgi_status_t status = init_relay_gpu(comm->gpu, &self->gpus.items[self->gpus.count - 1]);
    comm->gpu->leave();
    return status;
}

static mgi_status_t collect_relays(mgi_path_thread_t *self, const mgi_routes_t *routes)
{
    const mgi_channel_config_t *config = &self->channel->config;
    const uint32_t count = mgi_list_relays(config, MGI_CPU, NULL);
    mgi_relay_t *rings;
    MGI_TRY(mgi_pool_new(&self->pool, rings, count));
    mgi_list_relays(config, MGI_CPU, rings);
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY(mgi_list_push(&self->pool, &self->relays, (mgi_host_relay_t){.rings = rings[i]}));
    if (config->slowdown)
        MGI_TRY(mgi_add_pacers(&self->pool, self->channel, routes->plan, &self->relays));
    MGI_EACH_OWN_WORKSPACE (endpoint, config) {
        if (self->channel->workspaces[endpoint].relaying.count)
            MGI_TRY(add_gpu(self, endpoint));
    }
    return MGI_OK;
}

mgi_status_t mgi_path_thread_create(mgi_channel_t *channel, const mgi_routes_t *routes,
                                    mgi_path_poll_callback_t on_poll)
{
    const bool balances = mgi_paths_need_balancing(channel);
    if (!balances && !channel->config.indirect_paths.count && !channel->config.slowdown)
        return MGI_OK;
    mgi_path_thread_t *self = calloc(1, sizeof(*self));
    if (!self)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
    self->channel = channel;
    self->on_poll = on_poll;
    self->balances = balances;
    pthread_mutex_init(&self->launch_lock, NULL);
    EACH_WORKER (worker, self) {
        worker->path_thread = self;
        pthread_mutex_init(&worker->lock, NULL);
        mgi_cond_init(&worker->changed);
    }
    pthread_mutex_lock(&channel->lock);
    channel->path_thread = self;
    pthread_mutex_unlock(&channel->lock);
    MGI_TRY(collect_relays(self, routes));
    self->workers[0].polls = true;
    self->workers[channel->config.any_gpu != MGI_CPU].does_relaying = self->relays.count;
    EACH_WORKER (worker, self) {
        if (!worker->polls && !worker->does_relaying)
            continue;
        MGI_TRY(mgi_thread_start(&worker->thread, worker->polls ? "mgi-paths" : "mgi-relay", run,
                                 worker));
        worker->has_thread = true;
    }
    return MGI_OK;
}

static void release_gpu(const mgi_gpu_ops_t *gpu, const relay_gpu_t *relay_gpu)
{
    if (gpu->enter(relay_gpu->gpu) != MGI_OK)
        return;
    if (relay_gpu->queue)
        gpu->destroy_queue(relay_gpu->queue);
    for (int i = 0; i < 2 && relay_gpu->events[i]; i++)
        gpu->destroy_event(relay_gpu->events[i]);
    gpu->leave();
    mgi_region_destroy(relay_gpu->latest_run);
}

void mgi_path_thread_destroy(mgi_channel_t *channel)
{
    pthread_mutex_lock(&channel->lock);
    mgi_path_thread_t *self = channel->path_thread;
    channel->path_thread = NULL;
    pthread_mutex_unlock(&channel->lock);
    if (!self)
        return;
    self->is_stopping = true;
    EACH_WORKER (worker, self) {
        pthread_mutex_lock(&worker->lock);
        pthread_cond_signal(&worker->changed);
        pthread_mutex_unlock(&worker->lock);
        if (worker->has_thread)
            pthread_join(worker->thread, NULL);
        pthread_cond_destroy(&worker->changed);
        pthread_mutex_destroy(&worker->lock);
    }
    for (uint32_t i = 0; i < self->gpus.count; i++)
        release_gpu(channel->config.comm->gpu, &self->gpus.items[i]);
    pthread_mutex_destroy(&self->launch_lock);
    mgi_pool_release(&self->pool);
    free(self);
}
