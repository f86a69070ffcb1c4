/*
 * A long segment is sent as its own tagged message, and so goes by zero-copy RDMA. Short segments
 * are packed into messages under a second tag, since a NIC's message rate is limited too. Tags are
 * random, and are exchanged only over the authenticated session.
 *
 * A NIC may complete a receive while its writes are still on their way to the GPU, and a flag in
 * host memory could then overtake them. PCIe orders a read behind earlier writes of the same
 * device. So, like NCCL, a zero-copy connection ends such a list with a loopback RDMA read from the
 * GPU.
 */
#include "base/numbers.h"
#include "base/thread.h"
#include "net/handshake.h"
#include "transport/ucx_library.h"

#include <stdlib.h>
#include <string.h>

#define MAX_ADDRESS_BYTES 8192
#define CLOSING_MS 50
#define PACK_BYTES 262144U
#define PACKED_TAG_BIT 1U

/*
 * A read of up to 64 bytes would return inline in the completion, which UCX's zero-copy cannot do.
 */
#define FLUSH_BYTES 128

typedef struct requests {
    void *items[MGI_MAX_SEGMENTS];
    size_t done, count;
} requests_t;

typedef struct address_info {
    uint64_t tag;
    char address[MAX_ADDRESS_BYTES];
} address_info_t;

typedef struct ucx_conn {
    mgi_conn_t base;
    mgi_ucx_worker_t *worker; /* NULL if the worker has been destroyed. */
    struct ucx_conn *next;    /* In the worker's list. */
    ucp_ep_h endpoint;
    ucp_tag_t own_tag, far_tag;
    requests_t sends, receives;
    mgi_ucx_rma_t rmas[MGI_MAX_RMAS];

    size_t min_long_bytes; /* 0 if nothing is packed. */
    char *packed_out, *packed_in;
    size_t out_room, in_start, in_end;
    void *packed_receive;
    struct iovec *unpacking, *unpacking_end; /* The rest of the list that is being received. */
    size_t unpacked_bytes;                   /* Of its first segment. */

    /* Used only in zero-copy mode with a GPU. */
    ucp_ep_h loopback;
    const mgi_ucx_mapping_t *unflushed;
    mgi_ucx_rma_t flush;
    char flushed[FLUSH_BYTES];

    /* Used only until the connection is open. */
    mgi_conn_t *socket;
    address_info_t *addresses; /* This end's, then the peer's. */
    struct iovec address_segments[2];
} ucx_conn_t;

static bool check(ucx_conn_t *self, mgi_status_t status)
{
    if (status < 0)
        mgi_conn_break(&self->base);
    return status == MGI_OK;
}

/* ---- Lists --------------------------------------------------------------------------------- */

/* Retires completed requests in order. Returns whether there were any. */
static bool retire(ucx_conn_t *self, requests_t *requests)
{
    const size_t before = requests->done;
    for (; requests->done < requests->count; requests->done++) {
        void *request = requests->items[requests->done];
        const ucs_status_t result = mgi_ucx_request_status(request);
        if (result == UCS_INPROGRESS || !check(self, mgi_ucx_check(result, "move data")))
            break;
        mgi_ucx_request_free(request);
    }
    return requests->done > before;
}

static void post_send(ucx_conn_t *self, struct iovec segment, ucp_tag_t tag)
{
    ucp_request_param_t memory;
    mgi_ucx_locate(self->worker->context, segment, &memory);
    self->sends.items[self->sends.count++] =
        mgi_ucx.ucp_tag_send_nbx(self->endpoint, segment.iov_base, segment.iov_len, tag, &memory);
}

static bool pack(ucx_conn_t *self, const struct iovec *segments, size_t count)
{
    size_t bytes = 0;
    for (const struct iovec *at = segments; at < segments + count; at++)
        bytes += at->iov_len < self->min_long_bytes ? at->iov_len : 0;
    if (bytes > self->out_room) {
        free(self->packed_out);
        if (!(self->packed_out = malloc(self->out_room = mgi_round_up(bytes, PACK_BYTES))))
            return check(self, mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory to send"));
    }
    char *to = self->packed_out;
    for (const struct iovec *at = segments; at < segments + count; at++) {
        if (at->iov_len < self->min_long_bytes)
            to = mempcpy(to, at->iov_base, at->iov_len);
    }
    for (size_t at = 0; at < bytes; at += PACK_BYTES)
        post_send(self, (struct iovec){self->packed_out + at, mgi_min(bytes - at, PACK_BYTES)},
                  self->far_tag | PACKED_TAG_BIT);
    return true;
}

static void send_list(mgi_conn_t *base, struct iovec *segments, size_t count)
{
    ucx_conn_t *self = (ucx_conn_t *)base;
    base->is_sending = true;
    if (*base->fault)
        return;
    self->sends.done = self->sends.count = 0;
    if (!pack(self, segments, count))
        return;
    for (size_t i = 0; i < count; i++) {
        if (segments[i].iov_len >= self->min_long_bytes)
            post_send(self, segments[i], self->far_tag);
    }
    retire(self, &self->sends);
    base->is_sending = self->sends.done < self->sends.count;
}

/* Returns whether received packed bytes are available. */
static bool refill(ucx_conn_t *self)
{
    const ucp_request_param_t host = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                                                      UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                      .memory_type = UCS_MEMORY_TYPE_HOST};
    ucp_tag_recv_info_t info = {0};
    if (self->in_start < self->in_end)
        return true;
    if (!self->packed_receive)
        self->packed_receive =
            mgi_ucx.ucp_tag_recv_nbx(self->worker->handle, self->packed_in, PACK_BYTES,
                                     self->own_tag | PACKED_TAG_BIT, ~(ucp_tag_t)0, &host);
    const ucs_status_t result = UCS_PTR_IS_PTR(self->packed_receive)
                                    ? mgi_ucx.ucp_tag_recv_request_test(self->packed_receive, &info)
                                    : UCS_ERR_NO_MEMORY;
    if (result == UCS_INPROGRESS || !check(self, mgi_ucx_check(result, "move data")))
        return false;
    mgi_ucx_request_free(self->packed_receive);
    self->packed_receive = NULL;
    self->in_start = 0;
    self->in_end = info.length;
    return true;
}

static bool unpack(ucx_conn_t *self)
{
    bool moved = false;
    for (; self->unpacking < self->unpacking_end; self->unpacking++, self->unpacked_bytes = 0) {
        const struct iovec segment = *self->unpacking;
        while (segment.iov_len < self->min_long_bytes && self->unpacked_bytes < segment.iov_len) {
            if (!refill(self))
                return moved;
            const size_t bytes =
                mgi_min(segment.iov_len - self->unpacked_bytes, self->in_end - self->in_start);
            memcpy((char *)segment.iov_base + self->unpacked_bytes,
                   self->packed_in + self->in_start, bytes);
            self->in_start += bytes;
            self->unpacked_bytes += bytes;
            moved = true;
        }
    }
    return moved;
}

/* Returns whether the list's writes to the GPU are visible. */
static bool flush(ucx_conn_t *self)
{
    const mgi_ucx_mapping_t *mapping = self->unflushed;
    if (!mapping)
        return true;
    const mgi_rma_t read = {false, self->flushed, (uintptr_t)mapping->region->memory.iov_base,
                            FLUSH_BYTES, &mapping->key};
    if ((!self->flush.key &&
         !check(self, mgi_ucx_rma_begin(&self->flush, self->loopback, &read))) ||
        !check(self, mgi_ucx_rma_poll(&self->flush)))
        return false;
    mgi_ucx_rma_release(&self->flush);
    self->unflushed = NULL;
    return true;
}

static bool pull(ucx_conn_t *self)
{
    if (!self->base.is_receiving)
        return false;
    const bool has_unpacked = unpack(self);
    const bool has_arrivals = retire(self, &self->receives) || has_unpacked;
    self->base.arrivals += has_arrivals;
    self->base.is_receiving = self->unpacking < self->unpacking_end ||
                              self->receives.done < self->receives.count || !flush(self);
    return has_arrivals || !self->base.is_receiving;
}

static void receive_list(mgi_conn_t *base, struct iovec *segments, size_t count)
{
    ucx_conn_t *self = (ucx_conn_t *)base;
    base->is_receiving = true;
    if (*base->fault)
        return;
    self->receives.done = self->receives.count = 0;
    self->unpacking = segments;
    self->unpacking_end = segments + count;
    for (const struct iovec *at = segments; at < segments + count; at++) {
        ucp_request_param_t memory;
        if (at->iov_len < self->min_long_bytes)
            continue;
        const mgi_ucx_mapping_t *mapping = mgi_ucx_locate(self->worker->context, *at, &memory);
        self->unflushed = mapping && self->loopback ? mapping : self->unflushed;
        self->receives.items[self->receives.count++] = mgi_ucx.ucp_tag_recv_nbx(
            self->worker->handle, at->iov_base, at->iov_len, self->own_tag, ~(ucp_tag_t)0, &memory);
    }
    pull(self);
}

static void start_rma(mgi_conn_t *base, uint32_t number, const mgi_rma_t *rma)
{
    ucx_conn_t *self = (ucx_conn_t *)base;
    base->rmas |= 1U << number;
    if (!*base->fault)
        check(self, mgi_ucx_rma_begin(&self->rmas[number], self->endpoint, rma));
}

static bool retire_rmas(ucx_conn_t *self)
{
    const uint32_t before = self->base.rmas;
    for (uint32_t left = before; left && !*self->base.fault; left &= left - 1) {
        mgi_ucx_rma_t *rma = &self->rmas[__builtin_ctz(left)];
        if (check(self, mgi_ucx_rma_poll(rma))) {
            mgi_ucx_rma_release(rma);
            self->base.rmas ^= left & -left;
        }
    }
    return self->base.rmas != before;
}

/* ---- Opening and closing ------------------------------------------------------------------- */

static void on_error(void *context, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)endpoint;
    check(context, mgi_ucx_check(result, "keep its connection"));
}

/* The error mode also keeps a loopback endpoint off cuda_copy, which does not support that mode. */
static mgi_status_t open_endpoint(ucx_conn_t *self, const void *address, ucp_ep_h *endpoint)
{
    const ucp_ep_params_t wanted = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                    .address = address,
                                    .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                    .err_handler = {on_error, self}};
    return mgi_ucx_check(mgi_ucx.ucp_ep_create(self->worker->handle, &wanted, endpoint),
                         "reach it");
}

static void end_address_exchange(ucx_conn_t *self)
{
    if (self->socket)
        self->socket->ops->close(self->socket);
    free(self->addresses);
    self->socket = NULL;
    self->addresses = NULL;
}

static bool exchange_addresses(ucx_conn_t *self)
{
    mgi_conn_t *socket = self->socket;
    const bool was_open = socket->is_open, moved = socket->ops->progress(socket);
    if (socket->is_open && !was_open) {
        socket->ops->send(socket, &self->address_segments[0], 1);
        socket->ops->receive(socket, &self->address_segments[1], 1);
    }
    if (*socket->fault) {
        memcpy(self->base.fault, socket->fault, sizeof(socket->fault));
    } else if (socket->is_open && !socket->is_sending && !socket->is_receiving) {
        self->far_tag = self->addresses[1].tag;
        self->worker->runs = true;
        self->base.is_open =
            check(self, open_endpoint(self, self->addresses[1].address, &self->endpoint));
        end_address_exchange(self);
    }
    return moved;
}

static bool progress(mgi_conn_t *base)
{
    ucx_conn_t *self = (ucx_conn_t *)base;
    if (*base->fault)
        return false;
    if (!base->is_open)
        return exchange_addresses(self);
    bool moved = pull(self);
    moved |= retire_rmas(self);
    moved |= retire(self, &self->sends);
    base->is_sending = self->sends.done < self->sends.count;
    return moved;
}

static bool is_pending(const requests_t *requests)
{
    for (size_t i = requests->done; i < requests->count; i++) {
        if (mgi_ucx_request_status(requests->items[i]) == UCS_INPROGRESS)
            return true;
    }
    return false;
}

static bool may_touch_buffers(const ucx_conn_t *self)
{
    bool may = is_pending(&self->sends) || is_pending(&self->receives) ||
               mgi_ucx_request_status(self->packed_receive) == UCS_INPROGRESS ||
               mgi_ucx_rma_is_pending(&self->flush);
    for (int i = 0; i < MGI_MAX_RMAS; i++)
        may |= mgi_ucx_rma_is_pending(&self->rmas[i]);
    return may;
}

/*
 * Cancels the connection's requests and closes its endpoints. Returns whether all have completed.
 */
static bool stop(ucx_conn_t *self)
{
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
    const uint64_t deadline = mgi_after_ms(mgi_now(), CLOSING_MS);
    ucp_worker_h worker = self->worker->handle;
    requests_t *receives = &self->receives, closing = {0};
    for (size_t i = receives->done; i <= receives->count; i++) {
        void *request = i < receives->count ? receives->items[i] : self->packed_receive;
        if (UCS_PTR_IS_PTR(request))
            mgi_ucx.ucp_request_cancel(worker, request);
    }
    if (self->endpoint)
        closing.items[closing.count++] = mgi_ucx.ucp_ep_close_nbx(self->endpoint, &force);
    if (self->loopback)
        closing.items[closing.count++] = mgi_ucx.ucp_ep_close_nbx(self->loopback, &force);
    while (self->worker->context->config.is_rdma && mgi_now() < deadline &&
           (mgi_ucx.ucp_worker_progress(worker) || is_pending(&closing)))
        continue;
    const bool has_stopped = !is_pending(&closing) && !may_touch_buffers(self);
    for (requests_t **list = (requests_t *[]){&closing, &self->sends, receives, NULL}; *list;
         list++) {
        while ((*list)->done < (*list)->count)
            mgi_ucx_request_free((*list)->items[(*list)->done++]);
    }
    mgi_ucx_request_free(self->packed_receive);
    /*
     * UCX wants keys destroyed first, but a put in flight uses its key until the endpoint closes.
     */
    for (int i = 0; i < MGI_MAX_RMAS; i++)
        mgi_ucx_rma_release(&self->rmas[i]);
    mgi_ucx_rma_release(&self->flush);
    self->worker = NULL;
    return has_stopped;
}

/*
 * Late messages for a closed connection stay in its worker. So that worker takes no new
 * connections, and is destroyed with its last one. If a request outlives its endpoint, the worker
 * is destroyed at once.
 */
static void leave_worker(ucx_conn_t *self)
{
    mgi_ucx_worker_t *worker = self->worker;
    ucx_conn_t **link = &worker->conns;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    worker->accepts_conns = false;
    if (stop(self) && worker->conns)
        return;
    for (ucx_conn_t *other = worker->conns; other; other = other->next) {
        MGI_KEEPING_ERROR(
            check(other, mgi_fail(MGI_ERR_PEER, "another connection's failure ended its worker")));
        stop(other);
    }
    mgi_ucx_worker_destroy(worker);
}

static void close_conn(mgi_conn_t *base)
{
    ucx_conn_t *self = (ucx_conn_t *)base;
    end_address_exchange(self);
    if (self->worker)
        leave_worker(self);
    free(self->packed_out);
    free(self->packed_in);
    free(self);
}

static mgi_status_t prepare(ucx_conn_t *self, mgi_poller_t *poller, mgi_ucx_context_t *context)
{
    ucp_address_t *address;
    size_t bytes;
    if (!(self->addresses = calloc(2, sizeof(address_info_t))) ||
        (self->min_long_bytes && !(self->packed_in = malloc(PACK_BYTES))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a UCX endpoint");
    MGI_TRY(mgi_random(&self->own_tag, sizeof(self->own_tag)));
    self->addresses->tag = self->own_tag &= ~(ucp_tag_t)PACKED_TAG_BIT;
    for (int end = 0; end < 2; end++)
        self->address_segments[end] = (struct iovec){&self->addresses[end], sizeof(address_info_t)};

    mgi_ucx_worker_t *worker;
    MGI_TRY(mgi_ucx_worker_find(poller, context, &worker));
    self->worker = worker;
    self->next = worker->conns;
    worker->conns = self;
    MGI_TRY(mgi_ucx_check(mgi_ucx.ucp_worker_get_address(worker->handle, &address, &bytes),
                          "give an address"));
    memcpy(self->addresses->address, address, mgi_min(bytes, MAX_ADDRESS_BYTES));
    const mgi_status_t status =
        bytes > MAX_ADDRESS_BYTES
            ? mgi_fail(MGI_ERR_NO_ROUTE, "UCX's address has over %d bytes", MAX_ADDRESS_BYTES)
        : context->config.mode == MGI_MODE_ZERO_COPY && context->config.has_gpu
            ? open_endpoint(self, address, &self->loopback)
            : MGI_OK;
    mgi_ucx.ucp_worker_release_address(worker->handle, address);
    return status;
}

mgi_status_t mgi_ucx_open(mgi_poller_t *poller, mgi_ucx_context_t *context, bool packs,
                          mgi_session_t session, mgi_conn_t **out)
{
    static const mgi_conn_ops_t ops = {close_conn, send_list, receive_list, progress,
                                       .rma = start_rma};
    ucx_conn_t *self = calloc(1, sizeof(*self));
    if (!self) {
        mgi_session_close(&session);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a UCX endpoint");
    }
    self->base.ops = &ops;
    self->min_long_bytes = packs ? MGI_UCX_LONG_SEGMENT_BYTES : 0;
    mgi_status_t status = mgi_tcp_open(poller, session, &self->socket);
    if (status == MGI_OK)
        status = prepare(self, poller, context);
    if (status == MGI_OK)
        *out = &self->base;
    else
        close_conn(&self->base);
    return status;
}
