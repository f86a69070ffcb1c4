/*
 * Preloaded in the guests. Soft-RoCE reports again and again that a queue pair has reached its last
 * work request. A NIC does so once, and UCX relies on that.
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <string.h>

/* UCX loads the library privately, so RTLD_NEXT would not find it. */
static void find(const char *name, void *function)
{
    const void *address = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
    memcpy(function, &address, sizeof(address));
}

/* UCX leaves a queue pair's context free. */
static bool is_repeat(const struct ibv_async_event *event)
{
    static char has_reported;
    if (event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED)
        return false;
    const bool was_marked = event->element.qp->qp_context == &has_reported;
    event->element.qp->qp_context = &has_reported;
    return was_marked;
}

__attribute__((visibility("default"))) int ibv_get_async_event(struct ibv_context *context,
                                                               struct ibv_async_event *event)
{
    int (*take)(struct ibv_context *, struct ibv_async_event *);
    void (*acknowledge)(struct ibv_async_event *);
    int result;
    find("ibv_get_async_event", &take);
    find("ibv_ack_async_event", &acknowledge);
    while ((result = take(context, event)) == 0 && is_repeat(event))
        acknowledge(event);
    return result;
}
