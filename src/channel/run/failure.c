#include "channel/run/failure.h"

#include "base/thread.h"
#include "channel/run/notify.h"
#include "channel/run/relays.h"

#include <mgi/detail/worker_status.h>

#include <inttypes.h>

static bool can_fail(const mgi_transfer_t *transfer)
{
    return transfer->exists && !transfer->settled && transfer->result == MGI_OK;
}

static void abort_transfer(mgi_transfer_t *transfer, mgi_status_t status)
{
    transfer->result = status;
    transfer->failed_at = mgi_now();
    mgi_signal_set(transfer->shape.abort, transfer->shape.transfer);
    pthread_cond_broadcast(&transfer->channel->changed);
    mgi_notify_failure(transfer);
    mgi_relays_stop(transfer);
}

static mgi_status_t describe_fault(mgi_text_t *text, const mgi_member_t *member, mgi_fault_t fault,
                                   int64_t value)
{
    const uint32_t row_bytes = member->channel->transfer.shape.row_bytes;
    const bool is_source = member->workspace->view.is_source;
    mgi_text_add(text, "endpoint %d ", member->endpoint);
    if (!is_source && (fault == MGI_FAULT_DESTINATION || fault == MGI_FAULT_SENT_AFTER_FINISH)) {
        mgi_text_add(text, "sent rows, but is not a source of the channel");
        return MGI_ERR_INVALID;
    }
    switch (fault) {
    case MGI_FAULT_RAISED:
        mgi_text_add(text, "raised error %" PRId64, value);
        return MGI_ERR_ENDPOINT;
    case MGI_FAULT_LAYOUT:
        mgi_text_add(text,
                     "runs a kernel built for ring layout %" PRId64 ", and the library has "
                     "layout %d; rebuild the kernel against this library's headers",
                     value, MGI_LAYOUT_VERSION);
        return MGI_ERR_UNSUPPORTED;
    case MGI_FAULT_DESTINATION:
        mgi_text_add(text,
                     "routed a row to %" PRId64 ", which is not a destination of the channel; "
                     "route to a destination, MGI_EVERY or MGI_NOWHERE",
                     value);
        return MGI_ERR_INVALID;
    case MGI_FAULT_ROW_SIZE:
        mgi_text_add(text, "sent a row of %" PRIu64 " bytes in a transfer of ", (uint64_t)value);
        if (row_bytes)
            mgi_text_add(text, "%u-byte rows; make the two sizes agree", row_bytes);
        else
            mgi_text_add(text, "records, which are spans of up to %d bytes", MGI_MAX_RECORD_BYTES);
        return MGI_ERR_INVALID;
    case MGI_FAULT_SENT_AFTER_FINISH:
        mgi_text_add(text, "sent rows after it had finished; finish last");
        return MGI_ERR_INVALID;
    case MGI_FAULT_LEFT_EARLY:
        mgi_text_add(text, value ? "left before it had finished; call finish until it gives MGI_OK"
                                 : "left before the end of the stream; receive until MGI_END");
        return MGI_ERR_INVALID;
    case MGI_FAULT_CORRUPT:
    case MGI_FAULT_NONE:
        break;
    }
    mgi_text_add(text,
                 "got a damaged batch or row count from endpoint %" PRId64 "; look for a stray "
                 "write into the channel's memory",
                 value);
    return MGI_ERR_CORRUPT;
}

void mgi_transfer_collect_fault(mgi_transfer_t *transfer)
{
    if (!can_fail(transfer) || !mgi_worker_status_aborted(&transfer->shape))
        return;

    /* A worker may leave early because of another's fault, so any other cause takes priority. */
    const mgi_member_t *faulted = NULL;
    mgi_fault_t cause = MGI_FAULT_NONE;
    int64_t value = 0;
    MGI_EACH_MEMBER (member, transfer->channel) {
        const uint32_t worker_statuses = member->device == MGI_CPU ? 1 : transfer->shape.lanes;
        for (uint32_t i = 0; i < worker_statuses; i++) {
            const mgi_worker_status_t *worker_status = &member->workspace->view.worker_statuses[i];
            const uint64_t fault = mgi_signal_acquire(&worker_status->fault);
            if (mgi_stamp_is_of(fault, transfer->shape.transfer) &&
                (!faulted || (cause == MGI_FAULT_LEFT_EARLY && (uint32_t)fault != cause))) {
                faulted = member;
                cause = (mgi_fault_t)(uint32_t)fault;
                value = (int64_t)mgi_signal_acquire(&worker_status->fault_value);
            }
        }
    }
    if (faulted)
        abort_transfer(transfer, describe_fault(&transfer->error, faulted, cause, value));
}

void mgi_transfer_fail(mgi_transfer_t *transfer, mgi_status_t status, const char *format, ...)
{
    mgi_transfer_collect_fault(transfer);
    if (!can_fail(transfer))
        return;
    va_list arguments;
    va_start(arguments, format);
    mgi_text_add_list(&transfer->error, format, arguments);
    va_end(arguments);
    abort_transfer(transfer, status);
}

mgi_status_t mgi_transfer_result(const mgi_transfer_t *transfer)
{
    if (transfer->result == MGI_OK)
        return MGI_OK;
    return mgi_fail(transfer->result, "%s", transfer->error.data);
}

bool mgi_member_activity(const mgi_member_t *member, uint32_t worker, mgi_activity_t *activity,
                         int *peer)
{
    const uint64_t stamp =
        mgi_signal_acquire(&member->workspace->view.worker_statuses[worker].activity);
    *activity = (mgi_activity_t)(stamp & 0xff);
    *peer = (int)((uint32_t)stamp >> 8);
    return mgi_stamp_is_of(stamp, member->channel->transfer.shape.transfer);
}

bool mgi_member_has_left(const mgi_member_t *member)
{
    bool has_left = member->workers;
    for (uint32_t worker = 0; has_left && worker < member->workers; worker++) {
        mgi_activity_t activity;
        int peer;
        has_left =
            mgi_member_activity(member, worker, &activity, &peer) && activity == MGI_ACTIVITY_LEFT;
    }
    return has_left;
}
