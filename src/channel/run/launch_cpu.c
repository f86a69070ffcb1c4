/* Joins CPU endpoints to a transfer, on the caller's thread or on one that the channel owns. */
#include "base/thread.h"
#include "channel/cpu/port.h"
#include "channel/run/failure.h"
#include "channel/run/remotes.h"
#include "channel/run/transfer.h"

/* activate() and deactivate() need the channel's lock. */
static void activate(mgi_member_t *member)
{
    member->phase = MGI_PHASE_ACTIVE;
    member->workers = 1;
}

static void deactivate(mgi_member_t *member)
{
    member->phase = MGI_PHASE_ENDED;
    mgi_remotes_report_end(&member->channel->transfer);
    pthread_cond_broadcast(&member->channel->changed);
}

static void *run_endpoint_thread(void *argument)
{
    mgi_member_t *member = argument;
    mgi_channel_t *channel = member->channel;
    pthread_mutex_lock(&channel->lock);
    while (!channel->closing) {
        if (!member->kernel) {
            pthread_cond_wait(&channel->work, &channel->lock);
            continue;
        }
        pthread_mutex_unlock(&channel->lock);
        mgi_port_start(member);
        member->kernel(member->port, member->kernel_context);
        mgi_port_stop(member->port);
        pthread_mutex_lock(&channel->lock);
        member->kernel = NULL;
        deactivate(member);
    }
    pthread_mutex_unlock(&channel->lock);
    return NULL;
}

static bool awaits_thread(const mgi_member_t *member)
{
    return member->device == MGI_CPU && member->phase == MGI_PHASE_ABSENT;
}

/* Under the lock. All threads exist before any is given work, so a failure starts none. */
static mgi_status_t launch(mgi_transfer_t *transfer, mgi_cpu_kernel_t kernel, void *context)
{
    mgi_transfer_collect_fault(transfer);
    mgi_status_t status = mgi_transfer_result(transfer);
    bool any = false;
    MGI_EACH_MEMBER (member, transfer->channel) {
        any |= awaits_thread(member);
        if (status == MGI_OK && awaits_thread(member) && !member->has_thread) {
            status = mgi_thread_start(&member->thread, "mgi-endpoint", run_endpoint_thread, member);
            member->has_thread = status == MGI_OK;
        }
    }
    if (status != MGI_OK)
        return status;
    if (!any)
        return mgi_fail(MGI_ERR_INVALID, "the channel has no CPU endpoint left to start; GPU "
                                         "endpoints start with mgi::launch");

    MGI_EACH_MEMBER (member, transfer->channel) {
        if (awaits_thread(member)) {
            member->kernel = kernel;
            member->kernel_context = context;
            activate(member);
        }
    }
    pthread_cond_broadcast(&transfer->channel->work);
    return MGI_OK;
}

mgi_status_t mgi_transfer_launch_cpu(mgi_transfer_t *transfer, mgi_cpu_kernel_t kernel,
                                     void *context)
{
    if (!kernel)
        return mgi_fail(MGI_ERR_INVALID, "mgi_transfer_launch_cpu needs a kernel");
    mgi_status_t status = mgi_transfer_lock(transfer);
    if (status != MGI_OK)
        return status;
    status = launch(transfer, kernel, context);
    mgi_transfer_unlock(transfer);
    return status;
}

void mgi_channel_await_threads(mgi_channel_t *channel)
{
    pthread_mutex_lock(&channel->lock);
    MGI_EACH_MEMBER (member, channel) {
        while (member->kernel)
            pthread_cond_wait(&channel->changed, &channel->lock);
    }
    pthread_mutex_unlock(&channel->lock);
}

mgi_status_t mgi_port_open(mgi_transfer_t *transfer, int endpoint, mgi_port_t **out)
{
    if (!out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_port_open needs somewhere to put the port");
    mgi_status_t status = mgi_transfer_lock(transfer);
    if (status != MGI_OK)
        return status;
    mgi_member_t *member = NULL;
    status = mgi_channel_member(transfer->channel, endpoint, &member);
    if (status == MGI_OK && member->device != MGI_CPU)
        status = mgi_fail(MGI_ERR_INVALID, "endpoint %d is on a GPU; start it with mgi::launch",
                          endpoint);
    if (status == MGI_OK)
        status = mgi_transfer_check_join(transfer, member);
    if (status == MGI_OK)
        activate(member);
    mgi_transfer_unlock(transfer);
    if (status != MGI_OK)
        return status;

    mgi_port_start(member);
    *out = member->port;
    return MGI_OK;
}

void mgi_port_close(mgi_port_t *port)
{
    /* A port that mgi_transfer_launch_cpu() opened is closed when its kernel returns. */
    if (!port || !port->is_open || port->member->kernel || mgi_is_inherited(port->fork_depth))
        return;
    mgi_channel_t *channel = port->member->channel;
    mgi_port_stop(port);
    pthread_mutex_lock(&channel->lock);
    deactivate(port->member);
    pthread_mutex_unlock(&channel->lock);
}
