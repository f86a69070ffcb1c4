/*
 * A thread's UCX workers. Connections on one RDMA NIC share a worker, since closing an endpoint
 * destroys its queue pair, which stops all writes to its buffers. Over TCP, UCX may write to a
 * cancelled receive when a dead link recovers. Only destroying the worker prevents that, so each
 * TCP connection has its own.
 *
 * A TCP worker is progressed only once it has its endpoint. Otherwise it would create one itself
 * for the peer's connect request, and UCX 1.13 aborts if that endpoint is closed while connecting.
 */
#include "transport/ucx_library.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define POLLING_NAP_NS 100000U

static mgi_status_t start(mgi_ucx_worker_t *worker)
{
    const ucp_worker_params_t wanted = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_worker_create(worker->context->handle, &wanted, &worker->handle),
                      "make a worker"));
    if (worker->context->config.is_polled)
        return MGI_OK;
    MGI_TRY(mgi_ucx_check(mgi_ucx.ucp_worker_get_efd(worker->handle, &worker->events),
                          "give a descriptor to sleep on"));
    if (epoll_ctl(worker->poller->epoll, EPOLL_CTL_ADD, worker->events,
                  &(struct epoll_event){.events = EPOLLIN}) == 0)
        return MGI_OK;
    return mgi_fail(MGI_ERR_SYSTEM, "cannot watch UCX: %s; check `ulimit -n`", strerror(errno));
}

mgi_status_t mgi_ucx_worker_find(mgi_poller_t *poller, mgi_ucx_context_t *context,
                                 mgi_ucx_worker_t **out)
{
    for (*out = poller->ucx_workers; *out; *out = (*out)->next) {
        if ((*out)->context == context && (*out)->accepts_conns)
            return MGI_OK;
    }
    mgi_ucx_worker_t *worker = malloc(sizeof(*worker));
    if (!worker)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a UCX worker");
    *worker = (mgi_ucx_worker_t){poller->ucx_workers,
                                 poller,
                                 context,
                                 .events = -1,
                                 .accepts_conns = context->config.is_rdma,
                                 .runs = context->config.is_rdma};
    poller->ucx_workers = worker;
    const mgi_status_t status = start(worker);
    if (status == MGI_OK)
        *out = worker;
    else
        mgi_ucx_worker_destroy(worker);
    return status;
}

void mgi_ucx_worker_destroy(mgi_ucx_worker_t *worker)
{
    mgi_ucx_worker_t **link = &worker->poller->ucx_workers;
    while (*link != worker)
        link = &(*link)->next;
    *link = worker->next;
    /* A forked child keeps the descriptor, and so its events, alive. */
    epoll_ctl(worker->poller->epoll, EPOLL_CTL_DEL, worker->events, NULL);
    if (worker->handle)
        mgi_ucx.ucp_worker_destroy(worker->handle);
    free(worker);
}

bool mgi_ucx_progress(const mgi_poller_t *poller)
{
    bool moved = false;
    for (const mgi_ucx_worker_t *at = poller->ucx_workers; at; at = at->next)
        moved |= at->runs && mgi_ucx.ucp_worker_progress(at->handle) != 0;
    return moved;
}

/* A worker that could not be armed may never signal its descriptor. */
uint64_t mgi_ucx_arm(const mgi_poller_t *poller)
{
    uint64_t ns = UINT64_MAX;
    for (const mgi_ucx_worker_t *at = poller->ucx_workers; at; at = at->next) {
        if (at->context->config.is_polled)
            ns = POLLING_NAP_NS;
        else if (at->runs && mgi_ucx.ucp_worker_arm(at->handle) != UCS_OK)
            return 0;
    }
    return ns;
}
