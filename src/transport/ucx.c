/*
 * Each segment is a tagged message, so a large one goes by RDMA with no copy. A pipe's tag is
 * random, and crosses only the authenticated socket.
 */
#include "base/thread.h"
#include "net/handshake.h"
#include "transport/pipe.h"
#include "transport/ucx_library.h"

#include <stdlib.h>

#define MOST_ADDRESS_BYTES 65536
#define CLOSING_MS 1000

typedef struct requests {
    void *items[MGI_MAX_SEGMENTS];
    size_t done, count;
} requests_t;

typedef struct ucx_pipe {
    mgi_pipe_t base;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    ucp_tag_t own_tag, their_tag;
    requests_t sends, receives;
} ucx_pipe_t;

struct mgi_carrier {
    ucp_context_h context;
    ucp_worker_h worker;
    int descriptor;
    mgi_pipe_t *pipes;
};

static mgi_status_t check(ucs_status_t result, const char *action)
{
    if (result == UCS_OK)
        return MGI_OK;
    return mgi_fail(MGI_ERR_NO_ROUTE, "UCX could not %s (%s)", action,
                    mgi_ucx.ucs_status_string(result));
}

static mgi_status_t start_context(mgi_carrier_t *carrier, const char *devices)
{
    const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
    ucp_config_t *config;
    MGI_TRY(check(mgi_ucx.ucp_config_read(NULL, NULL, &config), "read its settings"));
    /* Two hosts may be containers on one machine, and must then not meet in shared memory. */
    ucs_status_t result = mgi_ucx.ucp_config_modify(config, "TLS", "ib,tcp");
    if (result == UCS_OK)
        result = mgi_ucx.ucp_config_modify(config, "NET_DEVICES", devices);
    if (result == UCS_OK)
        result = mgi_ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config,
                                          &carrier->context);
    mgi_ucx.ucp_config_release(config);
    MGI_TRY_AT(check(result, "start"), "%s", devices);

    const ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    MGI_TRY(check(mgi_ucx.ucp_worker_create(carrier->context, &worker, &carrier->worker),
                  "make a worker"));
    return check(mgi_ucx.ucp_worker_get_efd(carrier->worker, &carrier->descriptor),
                 "give a descriptor to sleep on");
}

/* Gives whether any of them ended. They are retired in order. */
static bool retire(ucx_pipe_t *pipe, requests_t *requests, bool *is_busy)
{
    const size_t before = requests->done;
    for (; requests->done < requests->count; requests->done++) {
        void *request = requests->items[requests->done];
        const ucs_status_t result = UCS_PTR_IS_PTR(request)
                                        ? mgi_ucx.ucp_request_check_status(request)
                                        : UCS_PTR_STATUS(request);
        if (result == UCS_INPROGRESS)
            break;
        if (UCS_PTR_IS_PTR(request))
            mgi_ucx.ucp_request_free(request);
        if (check(result, "move a batch") != MGI_OK)
            mgi_pipe_break(&pipe->base);
    }
    *is_busy = requests->done < requests->count && !*pipe->base.fault;
    return requests->done > before;
}

static bool progress(mgi_carrier_t *carrier)
{
    bool moved = mgi_ucx.ucp_worker_progress(carrier->worker) != 0;
    for (mgi_pipe_t *base = carrier->pipes; base; base = base->next) {
        ucx_pipe_t *pipe = (ucx_pipe_t *)base;
        moved |= retire(pipe, &pipe->sends, &base->is_sending);
        moved |= retire(pipe, &pipe->receives, &base->is_receiving);
    }
    return moved;
}

static void close_pipe(mgi_carrier_t *carrier, ucx_pipe_t *pipe)
{
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
    const uint64_t deadline = mgi_after_ms(mgi_now(), CLOSING_MS);
    for (size_t i = pipe->receives.done; i < pipe->receives.count; i++) {
        if (UCS_PTR_IS_PTR(pipe->receives.items[i]))
            mgi_ucx.ucp_request_cancel(carrier->worker, pipe->receives.items[i]);
    }
    void *closing = pipe->endpoint ? mgi_ucx.ucp_ep_close_nbx(pipe->endpoint, &force) : NULL;
    do
        progress(carrier);
    while (UCS_PTR_IS_PTR(closing) && mgi_ucx.ucp_request_check_status(closing) == UCS_INPROGRESS &&
           mgi_now() < deadline);
    if (UCS_PTR_IS_PTR(closing))
        mgi_ucx.ucp_request_free(closing);
}

static void destroy(mgi_carrier_t *carrier)
{
    for (mgi_pipe_t *pipe = carrier->pipes; pipe; pipe = pipe->next)
        close_pipe(carrier, (ucx_pipe_t *)pipe);
    if (carrier->worker)
        mgi_ucx.ucp_worker_destroy(carrier->worker);
    if (carrier->context)
        mgi_ucx.ucp_cleanup(carrier->context);
    for (mgi_pipe_t *pipe = carrier->pipes, *next; pipe; pipe = next) {
        next = pipe->next;
        free(pipe);
    }
    free(carrier);
}

static mgi_status_t create(const char *devices, mgi_carrier_t **out)
{
    MGI_TRY(mgi_ucx_probe());
    mgi_carrier_t *carrier = calloc(1, sizeof(*carrier));
    if (!carrier)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a UCX worker");
    const mgi_status_t status = start_context(carrier, devices);
    if (status == MGI_OK)
        *out = carrier;
    else
        destroy(carrier);
    return status;
}

static void on_error(void *context, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    check(result, "keep its connection");
    mgi_pipe_break(context);
}

static mgi_status_t introduce(mgi_pool_t *pool, ucx_pipe_t *pipe, int socket,
                              mgi_patience_t patience)
{
    struct {
        uint64_t tag, address_bytes;
    } card;
    ucp_address_t *own;
    size_t own_bytes;
    char *theirs;
    MGI_TRY(mgi_random(&pipe->own_tag, sizeof(pipe->own_tag)));
    MGI_TRY(
        check(mgi_ucx.ucp_worker_get_address(pipe->worker, &own, &own_bytes), "give an address"));
    card.tag = pipe->own_tag;
    card.address_bytes = own_bytes;
    mgi_status_t status = mgi_socket_send(socket, &card, sizeof(card), -1, patience);
    if (status == MGI_OK)
        status = mgi_socket_send(socket, own, own_bytes, -1, patience);
    mgi_ucx.ucp_worker_release_address(pipe->worker, own);
    MGI_TRY(status);

    MGI_TRY(mgi_socket_receive(socket, &card, sizeof(card), NULL, patience));
    if (card.address_bytes > MOST_ADDRESS_BYTES)
        return mgi_fail(MGI_ERR_CORRUPT, "its UCX address has over %d bytes", MOST_ADDRESS_BYTES);
    MGI_TRY(mgi_pool_new(pool, theirs, card.address_bytes));
    MGI_TRY(mgi_socket_receive(socket, theirs, card.address_bytes, NULL, patience));
    pipe->their_tag = card.tag;
    const ucp_ep_params_t wanted = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                    .address = (ucp_address_t *)theirs,
                                    .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                    .err_handler = {on_error, pipe}};
    return check(mgi_ucx.ucp_ep_create(pipe->worker, &wanted, &pipe->endpoint), "reach it");
}

static mgi_status_t connect_pipe(mgi_carrier_t *carrier, int socket, mgi_patience_t patience,
                                 mgi_pipe_t **out)
{
    mgi_pool_t pool = {0};
    ucx_pipe_t *pipe = calloc(1, sizeof(*pipe));
    mgi_status_t status;
    if (pipe) {
        pipe->base.next = carrier->pipes;
        pipe->worker = carrier->worker;
        *out = carrier->pipes = &pipe->base;
        status = introduce(&pool, pipe, socket, patience);
    } else {
        status = mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a UCX endpoint");
    }
    mgi_pool_release(&pool);
    mgi_close(&socket);
    return status;
}

/* Saying that it is host memory spares UCX a question to CUDA, which could wait for a kernel. */
static const ucp_request_param_t host_memory = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                                .memory_type = UCS_MEMORY_TYPE_HOST};

static void send_list(mgi_pipe_t *base, struct iovec *segments, size_t count)
{
    ucx_pipe_t *pipe = (ucx_pipe_t *)base;
    if (*base->fault)
        return;
    /* The first ends only once it is received, which keeps small messages from piling up. */
    for (size_t i = 0; i < count; i++)
        pipe->sends.items[i] = (i ? mgi_ucx.ucp_tag_send_nbx : mgi_ucx.ucp_tag_send_sync_nbx)(
            pipe->endpoint, segments[i].iov_base, segments[i].iov_len, pipe->their_tag,
            &host_memory);
    pipe->sends.done = 0;
    pipe->sends.count = count;
    base->is_sending = true;
}

static void receive_list(mgi_pipe_t *base, struct iovec *segments, size_t count)
{
    ucx_pipe_t *pipe = (ucx_pipe_t *)base;
    if (*base->fault)
        return;
    for (size_t i = 0; i < count; i++)
        pipe->receives.items[i] =
            mgi_ucx.ucp_tag_recv_nbx(pipe->worker, segments[i].iov_base, segments[i].iov_len,
                                     pipe->own_tag, ~(ucp_tag_t)0, &host_memory);
    pipe->receives.done = 0;
    pipe->receives.count = count;
    base->is_receiving = true;
}

static int arm(mgi_carrier_t *carrier)
{
    return mgi_ucx.ucp_worker_arm(carrier->worker) == UCS_ERR_BUSY ? -1 : carrier->descriptor;
}

const mgi_pipe_ops_t mgi_pipe_ucx = {create,       destroy,  connect_pipe, send_list,
                                     receive_list, progress, arm};
