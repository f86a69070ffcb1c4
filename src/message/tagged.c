/* The calls of <mgi/message.h> that take a mailbox or a request. */
#include "base/sized.h"
#include "message/messenger.h"

#include <inttypes.h>

static mgi_status_t check(const mgi_mailbox_t *box, const char *call, bool is_send, int endpoint,
                          uint64_t tag, const void *buffer, uint64_t bytes)
{
    if (!box || (bytes && !buffer))
        return mgi_fail(MGI_ERR_INVALID, "%s needs a mailbox, and a buffer unless it is empty",
                        call);
    MGI_TRY(mgi_comm_check(box->messenger->comm));
    if (endpoint >= box->messenger->comm->size || endpoint < (is_send ? 0 : MGI_ANY_SOURCE))
        return mgi_fail(MGI_ERR_INVALID, "%s: there is no endpoint %d; the group has 0 to %d", call,
                        endpoint, box->messenger->comm->size - 1);
    if (is_send && tag == MGI_ANY_TAG)
        return mgi_fail(MGI_ERR_INVALID, "%s: MGI_ANY_TAG is for receives; give another tag", call);
    if (bytes > INT64_MAX || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return mgi_fail(MGI_ERR_INVALID, "%s: no buffer has %" PRIu64 " bytes; give its size", call,
                        bytes);
    return MGI_OK;
}

/* Unless `needs_request` is set, returns MGI_END for a send that completes at once. */
static inline mgi_status_t start_send(mgi_mailbox_t *box, const mgi_message_t *message,
                                      bool needs_request, mgi_request_t **out)
{
    link_t *link = box->links[message->far];
    mgi_status_t status;
    if (!link)
        MGI_TRY(mgi_link_open(box, message->far, &link));
    if (!needs_request && link->state == LINK_OPEN && link->peer->status == MGI_OK &&
        TAILQ_EMPTY(&link->unsent) &&
        mgi_send_eagerly(link, message->tag, message->buffer, message->bytes, message->gpu,
                         &status))
        return status == MGI_OK ? MGI_END : status;

    /* RTRs and credit may have arrived. */
    if (link->state < LINK_ENDING)
        mgi_link_drain(link);
    mgi_request_t *send = *out =
        mgi_request_create(box, link, true, message->buffer, message->bytes, message->gpu);
    if (!send)
        return MGI_ERR_NO_MEMORY;
    send->envelope.tag = message->tag;
    if (message->after.event) {
        send->way = WAY_EVENT;
        send->gpu_copy = message->after;
        mgi_request_set_state(send, REQUEST_MOVING, &box->moving);
    } else {
        mgi_send_start(send);
    }
    return MGI_OK;
}

static inline mgi_status_t start_receive(mgi_mailbox_t *box, const mgi_message_t *message,
                                         mgi_request_t **out)
{
    link_t *link = message->far == MGI_ANY_SOURCE ? NULL : box->links[message->far];
    if (!link && message->far != MGI_ANY_SOURCE)
        MGI_TRY(mgi_link_open(box, message->far, &link));
    if (!(*out =
              mgi_request_create(box, link, false, message->buffer, message->bytes, message->gpu)))
        return MGI_ERR_NO_MEMORY;
    (*out)->envelope = (mgi_envelope_t){message->far, message->tag, 0};
    const bool wants_rtr = link && mgi_receive_wants_rtr(*out);
    /* If the message has already arrived, no RTR is needed. */
    if (wants_rtr && link->state < LINK_ENDING)
        mgi_link_drain(link);
    mgi_receive_start(*out, wants_rtr);
    return MGI_OK;
}

static inline mgi_message_t describe(const mgi_mailbox_t *box, bool is_send, int far, uint64_t tag,
                                     const void *buffer, uint64_t bytes)
{
    return (mgi_message_t){is_send, far, tag, buffer, bytes, .gpu = mgi_locate(box, buffer, bytes)};
}

static bool has_ended(void *request)
{
    return ((mgi_request_t *)request)->state == REQUEST_ENDED;
}

static mgi_status_t result_of(const mgi_request_t *request, mgi_envelope_t *envelope)
{
    const mgi_status_t status = request->status;
    if (envelope && (status == MGI_OK || status == MGI_ERR_TOO_SMALL))
        *envelope = request->envelope;
    return status == MGI_OK
               ? MGI_OK
               : mgi_fail(status, "%s", request->error ? request->error : mgi_status_text(status));
}

static void cancel(mgi_request_t *request)
{
    if (!request->is_cancelled)
        (request->is_send ? mgi_send_cancel : mgi_receive_cancel)(request);
    request->is_cancelled = true;
}

static bool has_ended_or_is_stuck(void *context)
{
    const mgi_request_t *request = context;
    return request->state == REQUEST_ENDED || request->link->state == LINK_ENDING;
}

/* If a live rank does not answer the cancel, only disconnecting it frees the buffer. */
static mgi_status_t cancel_and_wait(mgi_request_t *request)
{
    mgi_mailbox_t *box = request->box;
    const uint64_t *settings = box->messenger->comm->settings.values;
    cancel(request);
    if (mgi_mailbox_await(box, has_ended_or_is_stuck, request, settings[MGI_SETTING_TIMEOUT_MS]) ==
        MGI_AGAIN) {
        mgi_set_error("a message between endpoints %d and %d neither ended nor was cancelled in "
                      "%" PRIu64 " ms; if it is only slow, raise MGI_TIMEOUT_MS",
                      box->endpoint, request->link->far, settings[MGI_SETTING_TIMEOUT_MS]);
        mgi_messenger_disconnect(box->messenger, request->link->rank);
    }
    if (mgi_mailbox_await(box, has_ended, request, settings[MGI_SETTING_STOP_MS]) == MGI_OK)
        return MGI_OK;
    return mgi_fail(MGI_ERR_BUSY,
                    "a copy to or from endpoint %d is stuck, and may still touch the buffer; keep "
                    "the buffer until rank %d has ended",
                    request->link->far, request->link->rank);
}

static mgi_status_t time_out(mgi_request_t *request, mgi_envelope_t *envelope)
{
    const int far = request->link ? request->link->far : MGI_ANY_SOURCE;
    if (cancel_and_wait(request) != MGI_OK) {
        mgi_request_set_owner(request, mgi_request_free, NULL);
        return MGI_ERR_BUSY;
    }
    mgi_status_t status = result_of(request, envelope);
    if (status == MGI_ERR_CANCELLED) {
        mgi_text_t text;
        mgi_text_clear(&text);
        mgi_text_add(&text, request->is_send ? "no receive took the message to "
                                             : "no message came from ");
        mgi_text_add(&text, far == MGI_ANY_SOURCE ? "any endpoint" : "endpoint %d", far);
        mgi_text_add(&text,
                     request->envelope.tag == MGI_ANY_TAG ? " with any tag" : " with tag %" PRIu64,
                     request->envelope.tag);
        status = mgi_fail(MGI_ERR_TIMEOUT,
                          "%s in %" PRIu64 " ms; check the other end, or raise MGI_TIMEOUT_MS",
                          text.data, request->box->messenger->options.timeout_ms);
    }
    mgi_request_free(request);
    return status;
}

static mgi_status_t finish(mgi_request_t *request, mgi_envelope_t *envelope)
{
    mgi_mailbox_t *box = request->box;
    if (mgi_mailbox_await(box, has_ended, request, box->messenger->options.timeout_ms) != MGI_OK)
        return time_out(request, envelope);
    const mgi_status_t status = result_of(request, envelope);
    mgi_request_free(request);
    return status;
}

mgi_status_t mgi_message_send(mgi_mailbox_t *box, int destination, uint64_t tag, const void *buffer,
                              uint64_t bytes)
{
    mgi_request_t *request = NULL;
    MGI_TRY(check(box, __func__, true, destination, tag, buffer, bytes));
    const mgi_message_t message = describe(box, true, destination, tag, buffer, bytes);
    mgi_mailbox_enter(box);
    const mgi_status_t status = start_send(box, &message, false, &request);
    return mgi_mailbox_leave_with(box, status == MGI_END  ? MGI_OK
                                       : status == MGI_OK ? finish(request, NULL)
                                                          : status);
}

mgi_status_t mgi_message_receive(mgi_mailbox_t *box, int source, uint64_t tag, void *buffer,
                                 uint64_t capacity, mgi_envelope_t *envelope)
{
    mgi_request_t *request;
    MGI_TRY(check(box, __func__, false, source, tag, buffer, capacity));
    const mgi_message_t message = describe(box, false, source, tag, buffer, capacity);
    mgi_mailbox_enter(box);
    const mgi_status_t status = start_receive(box, &message, &request);
    return mgi_mailbox_leave_with(box, status == MGI_OK ? finish(request, envelope) : status);
}

mgi_status_t mgi_message_start(mgi_mailbox_t *box, const mgi_message_t *message,
                               mgi_request_t **out)
{
    mgi_request_t *request = NULL;
    if (!out)
        return mgi_fail(MGI_ERR_INVALID, "starting a message needs somewhere to put the request");
    mgi_mailbox_enter(box);
    const mgi_status_t status = message->is_send ? start_send(box, message, true, &request)
                                                 : start_receive(box, message, &request);
    if (status == MGI_OK) {
        /* A short copy takes less time than waking the thread for it. */
        if (request->state == REQUEST_MOVING && request->way == WAY_COPY)
            mgi_move_progress(request);
        *out = request;
    }
    return mgi_mailbox_leave_with(box, status);
}

mgi_status_t mgi_message_start_send(mgi_mailbox_t *box, int destination, uint64_t tag,
                                    const void *buffer, uint64_t bytes, mgi_request_t **out)
{
    MGI_TRY(check(box, __func__, true, destination, tag, buffer, bytes));
    const mgi_message_t message = describe(box, true, destination, tag, buffer, bytes);
    return mgi_message_start(box, &message, out);
}

mgi_status_t mgi_message_start_receive(mgi_mailbox_t *box, int source, uint64_t tag, void *buffer,
                                       uint64_t capacity, mgi_request_t **out)
{
    MGI_TRY(check(box, __func__, false, source, tag, buffer, capacity));
    const mgi_message_t message = describe(box, false, source, tag, buffer, capacity);
    return mgi_message_start(box, &message, out);
}

typedef struct probe {
    mgi_mailbox_t *box;
    link_t *link;
    uint64_t tag;
    mgi_envelope_t envelope;
    mgi_status_t status;
} probe_t;

static bool probe_has_result(void *context)
{
    probe_t *probe = context;
    if (probe->status != MGI_AGAIN)
        return true;
    const unexpected_t *unexpected = mgi_unexpected_find(probe->box, probe->link, probe->tag);
    if (unexpected) {
        probe->envelope =
            (mgi_envelope_t){unexpected->link->far, unexpected->tag, unexpected->desc.bytes};
        probe->status = MGI_OK;
    } else if (probe->link ? probe->link->state != LINK_OPEN
                           : mgi_wildcard_check(probe->box) != MGI_OK) {
        probe->status = probe->link ? mgi_link_error(probe->link) : MGI_ERR_PEER;
    }
    return probe->status != MGI_AGAIN;
}

mgi_status_t mgi_message_probe(mgi_mailbox_t *box, int source, uint64_t tag, uint64_t timeout_ms,
                               mgi_envelope_t *envelope)
{
    probe_t probe = {box, NULL, tag, .status = MGI_AGAIN};
    MGI_TRY(check(box, __func__, false, source, tag, NULL, 0));
    mgi_mailbox_enter(box);
    if (source != MGI_ANY_SOURCE && mgi_link_open(box, source, &probe.link) != MGI_OK)
        probe.status = MGI_ERR_NO_MEMORY;
    mgi_mailbox_await(box, probe_has_result, &probe, timeout_ms);
    if (probe.status == MGI_OK && envelope)
        *envelope = probe.envelope;
    return mgi_mailbox_leave_with(box, probe.status);
}

mgi_status_t mgi_request_wait(mgi_request_t *request, uint64_t timeout_ms, mgi_envelope_t *envelope)
{
    if (!request)
        return mgi_fail(MGI_ERR_INVALID, "mgi_request_wait needs a request");
    MGI_TRY(mgi_comm_check(request->box->messenger->comm));
    mgi_mailbox_t *box = request->box;
    mgi_mailbox_enter(box);
    const mgi_status_t status = mgi_mailbox_await(box, has_ended, request, timeout_ms);
    return mgi_mailbox_leave_with(box, status == MGI_OK ? result_of(request, envelope) : status);
}

mgi_status_t mgi_request_cancel(mgi_request_t *request)
{
    if (!request)
        return mgi_fail(MGI_ERR_INVALID, "mgi_request_cancel needs a request");
    MGI_TRY(mgi_comm_check(request->box->messenger->comm));
    mgi_mailbox_enter(request->box);
    cancel(request);
    return mgi_mailbox_leave_with(request->box, MGI_OK);
}

mgi_status_t mgi_request_destroy(mgi_request_t *request)
{
    if (!request || mgi_comm_is_inherited(request->box->messenger->comm))
        return MGI_OK;
    mgi_mailbox_t *box = request->box;
    mgi_mailbox_enter(box);
    const mgi_status_t status = has_ended(request) ? MGI_OK : cancel_and_wait(request);
    if (status == MGI_OK)
        mgi_request_free(request);
    return mgi_mailbox_leave_with(box, status);
}

mgi_status_t mgi_mailbox_stats(mgi_mailbox_t *box, mgi_mailbox_stats_t *stats)
{
    if (!box)
        return mgi_fail(MGI_ERR_INVALID, "mgi_mailbox_stats needs a mailbox");
    MGI_TRY(mgi_comm_check(box->messenger->comm));
    mgi_mailbox_enter(box);
    const mgi_mailbox_stats_t found = box->stats;
    mgi_mailbox_leave(box);
    return mgi_sized_write(stats, &found, sizeof(found), "mgi_mailbox_stats_t");
}

mgi_status_t mgi_mailbox_path(mgi_mailbox_t *box, int destination, size_t index,
                              mgi_path_stats_t *stats)
{
    MGI_TRY(check(box, __func__, true, destination, 0, NULL, 0));
    const mgi_messenger_t *messenger = box->messenger;
    const int rank = messenger->comm->peer_table.rank_of[destination];
    const peer_t *peer = &messenger->peers[rank];
    mgi_path_stats_t found = {sizeof(found),
                              box->endpoint,
                              destination,
                              MGI_PATH_DIRECT,
                              "direct",
                              mgi_transport_name(peer->transport),
                              1,
                              1,
                              .share = 1};
    if (peer->kind != PEER_REMOTE) {
        mgi_mailbox_enter(box);
        const link_t *link = box->links[destination];
        found.bytes = link ? link->sent_bytes : 0;
        found.batches = link ? link->sent : 0;
        mgi_mailbox_leave(box);
    }
    if (peer->kind == PEER_REMOTE ? !mgi_message_net_describe(messenger->net, rank, index, &found)
                                  : index > 0)
        return MGI_END;
    return mgi_sized_write(stats, &found, sizeof(found), "mgi_path_stats_t");
}
