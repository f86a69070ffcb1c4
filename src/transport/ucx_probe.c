/* Tests a context on GPU memory, with a loopback pair of connections. */
#include "base/numbers.h"
#include "base/thread.h"
#include "transport/ucx.h"

#include <errno.h>

#define PROBE_MS 5000
#define LONGEST_BYTES (1U << 18)

static mgi_status_t await_idle(mgi_poller_t *poller, mgi_conn_t *const *conns)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), PROBE_MS);
    for (bool is_busy = true; is_busy;) {
        mgi_poller_poll(poller);
        is_busy = false;
        for (int end = 0; end < 2; end++) {
            conns[end]->ops->progress(conns[end]);
            if (*conns[end]->fault)
                return mgi_fail(MGI_ERR_NO_ROUTE, "%s", conns[end]->fault);
            is_busy |= !conns[end]->is_open || conns[end]->is_sending || conns[end]->is_receiving;
        }
        if (is_busy && mgi_now() > deadline)
            return mgi_fail(MGI_ERR_NO_ROUTE, "it did not end within %d ms", PROBE_MS);
    }
    return MGI_OK;
}

/* Short segments and long ones take different protocols. */
static mgi_status_t send_segments(mgi_poller_t *poller, mgi_conn_t *const *conns,
                                  struct iovec memory)
{
    char *const halves[] = {memory.iov_base, (char *)memory.iov_base + memory.iov_len / 2};
    MGI_TRY(await_idle(poller, conns));
    for (size_t bytes = 1; bytes <= mgi_min(memory.iov_len / 2, LONGEST_BYTES); bytes *= 64) {
        struct iovec sent = {halves[0], bytes}, received = {halves[1], bytes};
        conns[1]->ops->receive(conns[1], &received, 1);
        conns[0]->ops->send(conns[0], &sent, 1);
        MGI_TRY(await_idle(poller, conns));
    }
    return MGI_OK;
}

static mgi_status_t open_pair(mgi_poller_t *poller, mgi_ucx_context_t *context, mgi_conn_t **conns)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, sockets) != 0)
        return mgi_descriptor_failure(errno);
    mgi_status_t statuses[2];
    for (int end = 0; end < 2; end++)
        statuses[end] = mgi_ucx_open(poller, context, false,
                                     (mgi_session_t){MGI_OPEN(sockets[end]), NULL}, &conns[end]);
    return statuses[0] == MGI_OK ? statuses[1] : statuses[0];
}

mgi_status_t mgi_ucx_probe_gpu(mgi_ucx_context_t *context, struct iovec memory)
{
    mgi_poller_t poller;
    mgi_conn_t *conns[2] = {NULL, NULL};
    MGI_TRY(mgi_poller_open(&poller));
    mgi_status_t status = open_pair(&poller, context, conns);
    if (conns[0] && conns[1])
        status = send_segments(&poller, conns, memory);
    for (int end = 0; end < 2; end++) {
        if (conns[end])
            MGI_KEEPING_ERROR(conns[end]->ops->close(conns[end]));
    }
    mgi_poller_close(&poller);
    MGI_TRY_AT(status, "a test with %zu bytes of GPU memory failed", memory.iov_len);
    return MGI_OK;
}
