/* A stream's thread: following the channel's transfers, and resting. */
#include "flow/stream.h"

#include "base/thread.h"

#include <poll.h>
#include <sched.h>

/* Endpoints cannot wake a stream, so it looks at their rings ever less often while all is quiet. */
#define YIELD_NS 20000U
#define SHORTEST_NAP_NS 20000U
#define LONGEST_NAP_NS 1000000U
#define NAP_DIVISOR 32U

size_t mgi_batch_segments(const mgi_shape_t *shape, uint32_t row_bytes,
                          const mgi_batch_label_t *label, const char *data, struct iovec *segments)
{
    const size_t room = label->cell == MGI_NO_CELL ? shape->slot_bytes : MGI_CELL_BYTES;
    const size_t index_bytes = row_bytes ? 0 : label->rows * sizeof(mgi_record_entry_t);
    size_t count = 0;
    if (label->bytes)
        segments[count++] = (struct iovec){(char *)data, label->bytes};
    if (index_bytes)
        segments[count++] = (struct iovec){(char *)data + room - index_bytes, index_bytes};
    return count;
}

void mgi_stream_fail(stream_t *stream, mgi_status_t status)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    design->fail(design->context, stream->shape.transfer, status);
    stream->abandoned =
        stream->shape.transfer > stream->abandoned ? stream->shape.transfer : stream->abandoned;
    stream->is_live = false;
}

static int end_count(const stream_t *stream)
{
    const mgi_directory_t *directory = stream->flow->design.directory;
    return directory->ranks[directory->rank].endpoint_count;
}

static bool holds_batches(const stream_t *stream)
{
    EACH_PARTNER (partner, stream) {
        if (partner->sender.queued || partner->receiver.claim_count)
            return true;
    }
    return false;
}

/* The rings pass to a new transfer only once no pipe reads or writes them for the old one. */
static void follow_transfers(stream_t *stream)
{
    const uint64_t newest = stream->flow->newest;
    const uint32_t abandoned = stream->flow->abandoned;
    mgi_shape_t *shape = &stream->shape;
    stream->newest = (uint32_t)(newest >> 32);
    stream->abandoned = abandoned > stream->abandoned ? abandoned : stream->abandoned;
    if (stream->newest != shape->transfer && stream->newest > stream->abandoned &&
        !holds_batches(stream)) {
        shape->transfer = stream->newest;
        shape->row_bytes = (uint32_t)newest;
        EACH_PARTNER (partner, stream) {
            mgi_sender_begin(stream, &partner->sender);
            partner->receiver.rows = 0;
            partner->receiver.has_ended = false;
        }
        for (int i = 0; i < end_count(stream); i++)
            mgi_inlet_begin(stream, &stream->ends[i].inlet);
    }
    stream->is_live = shape->transfer == stream->newest && shape->transfer > stream->abandoned;
}

/* Gives whether the transfer needs the stream to go on looking at rings. */
static bool tend_transfer(stream_t *stream)
{
    bool all_received = true, is_busy = false;
    EACH_PARTNER (partner, stream) {
        all_received &= partner->receiver.has_ended;
        is_busy |= !partner->sender.has_ended;
        if (*partner->pipe->fault && stream->is_live) {
            mgi_set_error("%s", partner->pipe->fault);
            mgi_blame_rank(stream->flow->design.directory, partner->rank, "was lost");
            mgi_stream_fail(stream, MGI_ERR_PEER);
        }
    }
    for (int i = 0; stream->is_live && all_received && i < end_count(stream); i++)
        is_busy |= !mgi_inlet_end(stream, &stream->ends[i].inlet);
    return stream->is_live && (is_busy || !all_received);
}

static void rest(const stream_t *stream, bool is_busy, uint64_t idle_ns)
{
    if (is_busy && idle_ns < YIELD_NS) {
        sched_yield();
        return;
    }
    struct pollfd watched[CARRIER_KINDS + 1] = {{stream->bell, POLLIN, 0}};
    nfds_t count = 1;
    for (int kind = 0; kind < CARRIER_KINDS; kind++) {
        if (!stream->carriers[kind].ops)
            continue;
        watched[count] = (struct pollfd){
            stream->carriers[kind].ops->arm(stream->carriers[kind].carrier), POLLIN, 0};
        if (watched[count++].fd < 0)
            return;
    }
    const uint64_t nap = SHORTEST_NAP_NS + idle_ns / NAP_DIVISOR;
    const struct timespec limit = {0, (long)(nap < LONGEST_NAP_NS ? nap : LONGEST_NAP_NS)};
    if (ppoll(watched, count, is_busy ? &limit : NULL, NULL) > 0 && watched[0].revents)
        mgi_bell_clear(stream->bell);
}

void *mgi_stream_run(void *argument)
{
    stream_t *stream = argument;
    uint64_t moved_at = mgi_now();
    EACH_PARTNER (partner, stream)
        mgi_receiver_listen(partner);
    while (!stream->flow->is_stopping) {
        const uint32_t before = stream->shape.transfer;
        follow_transfers(stream);
        bool moved = stream->shape.transfer != before;
        for (int kind = 0; kind < CARRIER_KINDS; kind++) {
            if (stream->carriers[kind].ops)
                moved |= stream->carriers[kind].ops->progress(stream->carriers[kind].carrier);
        }
        EACH_PARTNER (partner, stream) {
            moved |= mgi_receiver_pump(stream, partner);
            moved |= mgi_sender_pump(stream, partner);
        }
        const bool is_busy = tend_transfer(stream) || holds_batches(stream);
        const uint64_t now = mgi_now();
        if (moved)
            moved_at = now;
        else
            rest(stream, is_busy, now - moved_at);
    }
    return NULL;
}
