#include "channel/steward.h"

#include "base/thread.h"
#include "channel/emulation.h"
#include "channel/paths.h"
#include "channel/relays.h"
#include "channel/remotes.h"

#include <sched.h>
#include <stdlib.h>

#define LOOK_NS MGI_NS_PER_MS
#define YIELD_NS 20000U
#define RELAY_NAP_NS 20000U
#define RELAY_BLOCK_THREADS 512U
#define RELAY_BLOCKS_EACH_SM 2U

/* A GPU that only relays. While one run of its kernel goes on, the next is queued. */
typedef struct lone_gpu {
    int gpu;
    mgi_kernel_t kernel;
    mgi_grid_t argument;
    void *queue, *events[2];
    uint32_t turn;
} lone_gpu_t;

typedef struct mgi_steward {
    mgi_pool_t pool;
    mgi_channel_t *channel;
    mgi_host_relays_t relays;
    MGI_LIST(lone_gpu_t) gpus;
    bool steers;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* Held while it relays. */
    pthread_cond_t changed;
    atomic_bool is_needed, is_stopping;
    uint32_t transfer;
} mgi_steward_t;

static mgi_status_t run_kernel(const mgi_roster_t *roster, lone_gpu_t *lone)
{
    const mgi_gpu_ops_t *gpu = roster->gpu;
    void *event = lone->events[lone->turn % 2], *arguments[] = {&lone->argument};
    MGI_TRY(gpu->query_event(event));
    MGI_TRY(gpu->launch(&lone->kernel, mgi_relay_sms(roster, lone->gpu) * RELAY_BLOCKS_EACH_SM,
                        RELAY_BLOCK_THREADS, 0, lone->queue, arguments));
    lone->turn++;
    return gpu->record_event(event, lone->queue);
}

static void look(mgi_steward_t *self, uint32_t transfer)
{
    mgi_channel_t *channel = self->channel;
    const mgi_roster_t *roster = channel->blueprint.roster;
    mgi_status_t status = MGI_OK;
    for (uint32_t i = 0; i < self->gpus.count && status >= 0; i++) {
        if ((status = roster->gpu->enter(self->gpus.items[i].gpu)) == MGI_OK) {
            status = run_kernel(roster, &self->gpus.items[i]);
            roster->gpu->leave();
        }
    }
    if (self->steers)
        mgi_paths_steer(channel, transfer);
    pthread_mutex_lock(&channel->lock);
    if (status < 0)
        mgi_relays_fail(channel, status);
    if (channel->transfer.needs_relays)
        mgi_remotes_report(&channel->transfer);
    mgi_relays_release(&channel->transfer);
    pthread_mutex_unlock(&channel->lock);
}

static void *run(void *argument)
{
    mgi_steward_t *self = argument;
    uint64_t moved_at = 0, look_at = 0;
    pthread_mutex_lock(&self->lock);
    while (!self->is_stopping) {
        if (!self->is_needed) {
            pthread_cond_wait(&self->changed, &self->lock);
            look_at = 0;
            continue;
        }
        const uint32_t transfer = self->transfer;
        const uint64_t now = mgi_now();
        for (uint32_t i = 0; i < self->relays.count; i++) {
            if (mgi_host_relay_pump(&self->relays.items[i], &self->channel->blueprint.shape,
                                    transfer, now))
                moved_at = now;
        }
        if (now >= look_at) {
            look_at = now + LOOK_NS;
            pthread_mutex_unlock(&self->lock);
            look(self, transfer);
            pthread_mutex_lock(&self->lock);
        } else if (now - moved_at >= YIELD_NS) {
            mgi_cond_wait_until(&self->changed, &self->lock,
                                self->relays.count ? now + RELAY_NAP_NS : look_at);
        } else if (moved_at != now) {
            sched_yield();
        }
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* A thread that relays lets go of the lock only once it is not needed, or has nothing to do. */
void mgi_steward_set(mgi_channel_t *channel, bool is_needed, uint32_t transfer)
{
    mgi_steward_t *self = channel->steward;
    if (!self || self->is_needed == is_needed)
        return;
    if (!is_needed) {
        self->is_needed = false;
        return;
    }
    pthread_mutex_lock(&self->lock);
    self->is_needed = true;
    self->transfer = transfer;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static mgi_status_t equip(const mgi_gpu_ops_t *gpu, lone_gpu_t *lone)
{
    MGI_TRY(gpu->load_relay_kernel(sizeof(mgi_grid_t), &lone->kernel));
    MGI_TRY(gpu->create_queue(&lone->queue));
    MGI_TRY(gpu->create_event(&lone->events[0]));
    return gpu->create_event(&lone->events[1]);
}

static mgi_status_t add_gpu(mgi_steward_t *self, int endpoint)
{
    const mgi_channel_t *channel = self->channel;
    const mgi_roster_t *roster = channel->blueprint.roster;
    const lone_gpu_t lone = {roster->devices[endpoint],
                             .argument = {.shape = channel->blueprint.shape,
                                          .relaying = channel->homes[endpoint].relaying}};
    MGI_EACH_MEMBER (member, channel) {
        if (member->device == lone.gpu)
            return MGI_OK;
    }
    MGI_TRY(mgi_list_push(&self->pool, &self->gpus, lone));
    MGI_TRY(roster->gpu->enter(lone.gpu));
    const mgi_status_t status = equip(roster->gpu, &self->gpus.items[self->gpus.count - 1]);
    roster->gpu->leave();
    return status;
}

static mgi_status_t find_work(mgi_steward_t *self, const mgi_routes_t *routes)
{
    const mgi_blueprint_t *blueprint = &self->channel->blueprint;
    const uint32_t count = mgi_list_relays(blueprint, MGI_CPU, NULL);
    mgi_relay_t *rings;
    MGI_TRY(mgi_pool_new(&self->pool, rings, count));
    mgi_list_relays(blueprint, MGI_CPU, rings);
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY(mgi_list_push(&self->pool, &self->relays, (mgi_host_relay_t){.rings = rings[i]}));
    if (blueprint->slowdown)
        MGI_TRY(mgi_add_pacers(&self->pool, self->channel, routes->plan, &self->relays));
    MGI_EACH_OWN_HOME (endpoint, blueprint) {
        if (self->channel->homes[endpoint].relaying.count)
            MGI_TRY(add_gpu(self, endpoint));
    }
    return MGI_OK;
}

mgi_status_t mgi_steward_create(mgi_channel_t *channel, const mgi_routes_t *routes)
{
    const bool steers = mgi_paths_need_steering(channel);
    if (!steers && !channel->blueprint.detours.count && !channel->blueprint.slowdown)
        return MGI_OK;
    mgi_steward_t *self = calloc(1, sizeof(*self));
    if (!self)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a channel");
    self->channel = channel;
    self->steers = steers;
    pthread_mutex_init(&self->lock, NULL);
    mgi_cond_init(&self->changed);
    pthread_mutex_lock(&channel->lock);
    channel->steward = self;
    pthread_mutex_unlock(&channel->lock);
    MGI_TRY(find_work(self, routes));
    MGI_TRY(mgi_thread_start(&self->thread, "mgi-steward", run, self));
    self->has_thread = true;
    return MGI_OK;
}

static void release_gpu(const mgi_gpu_ops_t *gpu, const lone_gpu_t *lone)
{
    if (gpu->enter(lone->gpu) != MGI_OK)
        return;
    if (lone->queue)
        gpu->destroy_queue(lone->queue);
    for (int i = 0; i < 2 && lone->events[i]; i++)
        gpu->destroy_event(lone->events[i]);
    gpu->leave();
}

void mgi_steward_destroy(mgi_channel_t *channel)
{
    pthread_mutex_lock(&channel->lock);
    mgi_steward_t *self = channel->steward;
    channel->steward = NULL;
    pthread_mutex_unlock(&channel->lock);
    if (!self)
        return;
    self->is_stopping = true;
    pthread_mutex_lock(&self->lock);
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    for (uint32_t i = 0; i < self->gpus.count; i++)
        release_gpu(channel->blueprint.roster->gpu, &self->gpus.items[i]);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    mgi_pool_release(&self->pool);
    free(self);
}
