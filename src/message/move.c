/* Moves the payload of a matched message. The end that moves it sends the other a FIN. */
#include "message/messenger.h"

#include <stdlib.h>

/* Limits on one step, which holds the mailbox's lock. */
#define STEP_BYTES (UINT64_C(1) << 20)
#define DATA_BYTES (UINT64_C(64) << 10)

static uint64_t total_bytes(const mgi_request_t *request)
{
    return request->envelope.bytes;
}

static mgi_message_net_t *net_of(const mgi_request_t *request)
{
    return request->box->messenger->net;
}

/* ---- Buffer descriptors --------------------------------------------------------------------- */

static void begin_rendezvous(mgi_request_t *request)
{
    const link_t *link = request->link;
    request->rendezvous = (mgi_rendezvous_t){
        link->rank,        request->box->endpoint,  link->far, request->buffer, request->gpu,
        request->capacity, .name = request->item.id};
}

void mgi_move_begin(mgi_request_t *request)
{
    if (request->has_move)
        return;
    memset(&request->way, 0, offsetof(mgi_request_t, rendezvous) - offsetof(mgi_request_t, way));
    request->has_move = true;
    request->own = (buffer_desc_t){request->item.id, (uintptr_t)request->buffer, request->capacity,
                                   .gpu = (int16_t)request->gpu};
    if ((request->is_remote = !request->link->far_control_block))
        begin_rendezvous(request);
}

static mgi_status_t share(const mgi_request_t *request, mgi_gpu_handle_t *handle)
{
    const mgi_gpu_ops_t *ops = request->box->copier.ops;
    MGI_TRY(ops->enter(request->gpu));
    const mgi_status_t status = ops->share(request->buffer, handle);
    ops->leave();
    return status;
}

/* A buffer that cannot be shared or registered is still sent, so a failure here is not an error. */
void mgi_move_describe(mgi_request_t *request)
{
    const link_t *link = request->link;
    mgi_move_begin(request);
    const size_t bytes =
        request->gpu != MGI_CPU ? mgi_request_may_use_ipc(request) * sizeof(mgi_gpu_handle_t)
        : request->is_remote && request->capacity
            ? mgi_rendezvous_key_count(net_of(request), link->rank) * sizeof(mgi_memory_key_t)
            : 0;
    if (bytes && !request->own_extra &&
        (request->own_extra = mgi_block_cache_alloc(&request->box->block_cache, bytes)) &&
        memset(request->own_extra, 0, bytes) &&
        (request->is_remote
             ? mgi_rendezvous_register(net_of(request), &request->rendezvous, request->own_extra)
             : share(request, request->own_extra) == MGI_OK))
        request->own.extra_bytes = (uint16_t)bytes;
}

void mgi_move_prepare_rtr(mgi_request_t *receive)
{
    mgi_move_describe(receive);
    if (receive->is_remote)
        mgi_rendezvous_expect(net_of(receive), &receive->rendezvous);
}

bool mgi_buffer_desc_is_valid(const link_t *link, const buffer_desc_t *desc)
{
    const mgi_messenger_t *messenger = link->box->messenger;
    if (!link->far_control_block)
        return !desc->copy &&
               (!desc->extra_bytes ||
                desc->extra_bytes == mgi_rendezvous_key_count(messenger->net, link->rank) *
                                         sizeof(mgi_memory_key_t));
    return !desc->copy ||
           (desc->copy <= messenger->copy_count && desc->bytes <= messenger->options.hybrid_bytes);
}

static void set_far_desc(mgi_request_t *request, const buffer_desc_t *desc, const void *extra)
{
    mgi_move_begin(request);
    request->far = *desc;
    if (desc->extra_bytes && extra &&
        (request->far_extra = mgi_block_cache_alloc(&request->box->block_cache, desc->extra_bytes)))
        memcpy(request->far_extra, extra, desc->extra_bytes);
    else
        request->far.extra_bytes = 0;
}

/* ---- The access guard ----------------------------------------------------------------------- */

/* An end that disconnects its peer sets `is_closed`, and then waits until `touching` is zero. */
static bool enter_guard(const link_t *link)
{
    ring_header_t *ring_header = (ring_header_t *)link->out.ring;
    ring_header->touching++;
    if (!ring_header->is_closed && link->state < LINK_ENDING)
        return true;
    ring_header->touching--;
    return false;
}

static void leave_guard(const link_t *link)
{
    ((ring_header_t *)link->out.ring)->touching--;
}

/* ---- Ending -------------------------------------------------------------------------------- */

static void send_fin(mgi_request_t *request, mgi_status_t status)
{
    const fin_t fin = {request->far.id, status};
    mgi_link_send(request->link, request->is_send ? ENTRY_PUT_FIN : ENTRY_GET_FIN, &fin,
                  sizeof(fin), &request->rendezvous.abandoned,
                  request->is_remote ? sizeof(mgi_abandoned_t) : 0);
}

/* The peer may free its buffer on the FIN, so the network must release the transfer first. */
static void complete(mgi_request_t *request, mgi_status_t status, bool needs_fin)
{
    if (status != MGI_OK && !request->error)
        request->error = strdup(mgi_last_error());
    if (request->is_remote && status != MGI_OK)
        mgi_rendezvous_release(net_of(request), &request->rendezvous, NULL);
    if (needs_fin || status != MGI_OK)
        send_fin(request, status);
    mgi_request_end(request, status);
}

static mgi_status_t own_result(const mgi_request_t *request)
{
    if (request->is_remote && request->rendezvous.failure != MGI_OK)
        return mgi_fail(request->rendezvous.failure,
                        "CUDA could not copy the buffer; check that it is "
                        "valid, and as long as was said");
    return request->status;
}

void mgi_move_take_fin(link_t *link, const fin_t *fin, bool is_for_send,
                       const mgi_abandoned_t *abandoned)
{
    mgi_request_t *request = mgi_request_find(link, fin->id, is_for_send);
    if (!request || request->state == REQUEST_QUEUED)
        return;
    if (is_for_send && request->state == REQUEST_MOVING) {
        request->is_taken = fin->status == MGI_OK;
        return;
    }
    if (request->is_remote)
        mgi_rendezvous_release(net_of(request), &request->rendezvous, abandoned);
    if (!is_for_send && request->is_remote)
        send_fin(request, MGI_OK);
    mgi_request_end(request,
                    fin->status == MGI_OK
                        ? own_result(request)
                        : mgi_fail(MGI_ERR_DEVICE, "endpoint %d could not copy its buffer (%s)",
                                   link->far, mgi_status_text((mgi_status_t)fin->status)));
}

/* ---- Starting ------------------------------------------------------------------------------ */

static void start(mgi_request_t *request, way_t way)
{
    request->way = way;
    mgi_request_set_state(request, REQUEST_MOVING, &request->box->moving);
}

static void start_rendezvous(mgi_request_t *request)
{
    mgi_rendezvous_t *rendezvous = &request->rendezvous;
    rendezvous->bytes = total_bytes(request);
    rendezvous->name = request->far.id;
    rendezvous->is_get = !request->is_send;
    rendezvous->far_address = request->far.address;
    rendezvous->keys =
        request->gpu == MGI_CPU && request->far.extra_bytes ? request->far_extra : NULL;
    start(request, WAY_NET_INITIATOR);
    mgi_rendezvous_drive(net_of(request), rendezvous);
    request->box->has_posted = true;
}

/* Returns whether the copy has started, or has failed for good. */
static bool copy_between_gpus(mgi_request_t *request)
{
    link_t *link = request->link;
    if (request->gpu == MGI_CPU || request->far.gpu == MGI_CPU || !enter_guard(link))
        return false;
    char *far = link->peer->kind == PEER_SELF ? (char *)(uintptr_t)request->far.address
                                              : mgi_mapping_take(request);
    if (!far) {
        leave_guard(link);
        return false;
    }
    const mgi_status_t status = mgi_copier_start(
        &request->box->copier, request->gpu, request->is_send ? far : request->buffer,
        request->is_send ? request->buffer : far, total_bytes(request), &request->gpu_copy);
    if (status == MGI_OK) {
        start(request, WAY_GPU);
    } else {
        leave_guard(link);
        complete(request, status, true);
    }
    return true;
}

static bool may_attach(const mgi_request_t *request)
{
    return request->gpu == MGI_CPU && request->far.gpu == MGI_CPU && !request->cannot_attach &&
           request->link->peer->can_attach;
}

void mgi_move_push(mgi_request_t *send, const buffer_desc_t *desc, const void *extra)
{
    set_far_desc(send, desc, extra);
    if (total_bytes(send) == 0)
        complete(send, MGI_OK, true);
    else if (send->is_remote)
        start_rendezvous(send);
    else if (!copy_between_gpus(send))
        start(send, send->link->peer->kind == PEER_SELF ? WAY_DIRECT : WAY_PUSH);
}

void mgi_move_await(mgi_request_t *receive, const buffer_desc_t *desc)
{
    receive->far = *desc;
    receive->done_bytes = 0;
    if (receive->is_remote)
        start(receive, WAY_NET_TARGET);
    else
        mgi_request_set_state(receive, REQUEST_WAITING, &receive->link->waiting);
}

static void send_cts(mgi_request_t *receive)
{
    mgi_move_prepare_rtr(receive);
    mgi_move_await(receive, &receive->far);
    const cts_t cts = {receive->own, receive->far.id};
    mgi_link_send(receive->link, ENTRY_CTS, &cts, sizeof(cts), receive->own_extra,
                  receive->own.extra_bytes);
}

/* Attach only if the sender is not in a call. If it is, copying through the ring is faster. */
void mgi_move_pull(mgi_request_t *receive, const buffer_desc_t *desc, const void *extra)
{
    const link_t *link = receive->link;
    set_far_desc(receive, desc, extra);
    if (desc->copy)
        start(receive, WAY_COPY);
    else if (total_bytes(receive) == 0)
        complete(receive, MGI_OK, true);
    else if (link->state == LINK_ENDED)
        mgi_request_end(receive, mgi_link_error(link));
    else if (receive->is_remote && receive->gpu == MGI_CPU && receive->far.extra_bytes)
        start_rendezvous(receive);
    else if (!receive->is_remote && copy_between_gpus(receive))
        return;
    else if (link->peer->kind == PEER_SELF)
        start(receive, WAY_DIRECT);
    else if (!receive->is_remote && may_attach(receive) && !link->far_control_block->present)
        start(receive, WAY_ATTACH);
    else
        send_cts(receive);
}

/* ---- Steps --------------------------------------------------------------------------------- */

static bool advance(mgi_request_t *request, uint64_t bytes, mgi_status_t status, bool needs_fin)
{
    request->done_bytes += bytes;
    if (status != MGI_OK || request->done_bytes == total_bytes(request))
        complete(request, status, needs_fin);
    return true;
}

static bool read_copy(mgi_request_t *receive)
{
    const link_t *link = receive->link;
    copy_t *copy = mgi_copy_of(receive->box->messenger, link->far, receive->far.copy);
    const uint64_t ready =
        mgi_min(atomic_load_explicit(&copy->ready, memory_order_acquire), total_bytes(receive));
    const uint64_t at = receive->done_bytes;
    if (ready == at && ready < total_bytes(receive)) {
        if (link->state == LINK_ENDED)
            mgi_request_end(receive, mgi_link_error(link));
        return link->state == LINK_ENDED;
    }
    mgi_status_t status = mgi_copier_copy(&receive->box->copier, receive->gpu, receive->buffer + at,
                                          copy->bytes + at, ready > at ? ready - at : 0);

    /*
     * A sender that has disconnected this end reuses its copies, so check for that after reading.
     */
    mgi_load_fence();
    if (((ring_header_t *)link->out.ring)->is_closed || ready < at)
        status = mgi_fail(MGI_ERR_PEER, "rank %d has given this one up", link->rank);
    return advance(receive, ready - at, status, true);
}

static bool copy_directly(mgi_request_t *request)
{
    const uint64_t at = request->done_bytes, bytes = mgi_min(total_bytes(request) - at, STEP_BYTES);
    char *own = request->buffer + at, *far = (char *)(uintptr_t)request->far.address + at;
    if (!enter_guard(request->link))
        return false;
    const mgi_status_t status = mgi_copier_copy(
        &request->box->copier, request->gpu == MGI_CPU ? request->far.gpu : request->gpu,
        request->is_send ? far : own, request->is_send ? own : far, bytes);
    leave_guard(request->link);
    return advance(request, bytes, status, true);
}

static bool poll_gpu(mgi_request_t *request)
{
    const mgi_status_t status = mgi_copier_poll(&request->box->copier, &request->gpu_copy);
    if (status == MGI_AGAIN)
        return false;
    leave_guard(request->link);
    request->box->stats.ipc_bytes += request->mapping ? total_bytes(request) : 0;
    complete(request, status, true);
    return true;
}

static bool attach(mgi_request_t *request)
{
    const uint64_t at = request->done_bytes, bytes = mgi_min(total_bytes(request) - at, STEP_BYTES);
    if (!enter_guard(request->link))
        return false;
    request->cannot_attach = !mgi_neighbour_attach(
        request->link, request->is_send, request->buffer + at, request->far.address + at, bytes);
    leave_guard(request->link);
    request->has_attached = true;
    if (!request->cannot_attach)
        return advance(request, bytes, MGI_OK, true);
    if (!request->is_send)
        send_cts(request);
    return true;
}

static bool push(mgi_request_t *send)
{
    link_t *link = send->link;
    if (may_attach(send) && !link->far_control_block->present)
        return attach(send);
    const data_t data = {send->far.id, send->done_bytes};
    const uint64_t bytes =
        mgi_min(total_bytes(send) - data.offset,
                mgi_min(send->gpu == MGI_CPU && send->far.gpu == MGI_CPU ? DATA_BYTES : STEP_BYTES,
                        mgi_longest_entry(link->out.bytes) - MGI_LINE_BYTES));
    const uint64_t at = mgi_payload_offset(sizeof(data), bytes);
    mgi_ring_entry_t *entry = link->state < LINK_ENDING ? mgi_link_begin(link, at + bytes) : NULL;
    if (!entry) {
        mgi_link_wake(link);
        return false;
    }
    const mgi_status_t status = mgi_copier_copy(&send->box->copier, send->gpu, (char *)entry + at,
                                                send->buffer + data.offset, bytes);
    if (status == MGI_OK) {
        *(data_t *)(entry + 1) = data;
        mgi_link_seal(link, entry, ENTRY_DATA, at + bytes, false);
    }
    return advance(send, bytes, status, send->has_attached);
}

/*
 * The sender may still write by attach, so a failed receive stays open until all data has arrived.
 */
bool mgi_move_take_data(link_t *link, const data_t *data, const char *payload, uint64_t bytes)
{
    mgi_request_t *receive = mgi_request_find(link, data->receive, false);
    if (!receive || receive->state != REQUEST_WAITING || data->offset > total_bytes(receive) ||
        bytes > total_bytes(receive) - data->offset)
        return false;
    if (receive->status == MGI_OK &&
        (receive->status = mgi_copier_copy(&link->box->copier, receive->gpu,
                                           receive->buffer + data->offset, payload, bytes)) !=
            MGI_OK)
        receive->error = strdup(mgi_last_error());
    if ((receive->done_bytes += bytes) == total_bytes(receive))
        mgi_request_end(receive, receive->status);
    return true;
}

static bool poll_rendezvous(mgi_request_t *request)
{
    mgi_rendezvous_t *rendezvous = &request->rendezvous;
    mgi_mailbox_stats_t *stats = &request->box->stats;
    if (rendezvous->is_stranded) {
        mgi_rendezvous_release(net_of(request), rendezvous, NULL);
        const mgi_abandoned_t abandoned = rendezvous->abandoned;
        begin_rendezvous(request);
        rendezvous->abandoned = abandoned;
        send_cts(request);
        return true;
    }
    if (rendezvous->done_bytes != total_bytes(request) &&
        (request->way == WAY_NET_TARGET || !rendezvous->failure))
        return false;
    if (rendezvous->rma_rails)
        *(rendezvous->is_get ? &stats->get_bytes : &stats->put_bytes) += rendezvous->bytes;
    complete(request, own_result(request), !request->is_send || rendezvous->keys);
    return true;
}

bool mgi_move_progress(mgi_request_t *request)
{
    switch (request->way) {
    case WAY_COPY:
        return read_copy(request);
    case WAY_DIRECT:
        return copy_directly(request);
    case WAY_GPU:
        return poll_gpu(request);
    case WAY_ATTACH:
        return attach(request);
    case WAY_PUSH:
        return push(request);
    default:
        return poll_rendezvous(request);
    }
}
