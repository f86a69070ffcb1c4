#include "transport/poller.h"

#include "transport/ucx.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#define EVENTS_EACH_CALL 64

mgi_status_t mgi_poller_open(mgi_poller_t *poller)
{
    *poller = (mgi_poller_t){.epoll = MGI_OPEN(epoll_create1(EPOLL_CLOEXEC))};
    return poller->epoll < 0 ? mgi_descriptor_failure(errno) : MGI_OK;
}

void mgi_poller_close(mgi_poller_t *poller)
{
    mgi_close(&poller->epoll);
}

static mgi_status_t add(mgi_poller_t *poller, int socket, uint32_t events,
                        mgi_readiness_t *readiness)
{
    struct epoll_event event = {events | EPOLLRDHUP | EPOLLET, {.ptr = readiness}};
    if (epoll_ctl(poller->epoll, EPOLL_CTL_ADD, socket, &event) != 0)
        return mgi_fail(MGI_ERR_SYSTEM, "cannot watch a socket: %s", strerror(errno));
    poller->socket_count++;
    return MGI_OK;
}

mgi_status_t mgi_poller_watch(mgi_poller_t *poller, int socket, mgi_readiness_t *readiness)
{
    *readiness = (mgi_readiness_t){.can_read = true, .can_write = true};
    return add(poller, socket, EPOLLIN, readiness);
}

/*
 * EPOLLOUT is added only when needed: on a local socket it would wake the writer after every read.
 */
void mgi_poller_await_room(const mgi_poller_t *poller, int socket, mgi_readiness_t *readiness)
{
    struct epoll_event event = {EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = readiness}};
    readiness->can_write = false;
    if (!readiness->has_been_full)
        readiness->has_been_full = epoll_ctl(poller->epoll, EPOLL_CTL_MOD, socket, &event) == 0;
}

mgi_status_t mgi_poller_watch_for(mgi_poller_t *poller, int socket, bool is_writing,
                                  mgi_readiness_t *readiness)
{
    *readiness = (mgi_readiness_t){0};
    return add(poller, socket, is_writing ? EPOLLOUT : EPOLLIN, readiness);
}

/* close() is not enough: a child started by vfork() may still hold the socket. */
void mgi_poller_forget(mgi_poller_t *poller, int socket)
{
    poller->socket_count -= epoll_ctl(poller->epoll, EPOLL_CTL_DEL, socket, NULL) == 0;
}

bool mgi_poller_poll(mgi_poller_t *poller)
{
    struct epoll_event events[EVENTS_EACH_CALL];
    const int count =
        poller->socket_count ? epoll_wait(poller->epoll, events, EVENTS_EACH_CALL, 0) : 0;
    bool has_news = poller->ucx_workers && mgi_ucx_progress(poller);
    for (const struct epoll_event *event = events; event < events + count; event++) {
        mgi_readiness_t *readiness = event->data.ptr;
        if (!readiness)
            continue;
        readiness->can_read |= (event->events & ~(uint32_t)EPOLLOUT) != 0;
        readiness->can_write |= (event->events & ~(uint32_t)EPOLLIN) != 0;
        readiness->has_hung_up |= (event->events & ~(uint32_t)(EPOLLIN | EPOLLOUT)) != 0;
        has_news = true;
    }
    return has_news;
}

uint64_t mgi_poller_arm(mgi_poller_t *poller)
{
    return poller->ucx_workers ? mgi_ucx_arm(poller) : UINT64_MAX;
}
