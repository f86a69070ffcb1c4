/* A stream's thread: following the channel's transfers, and resting. */
#include "flow/stream.h"

#include "base/thread.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>

/* Endpoints cannot wake a stream, so it looks at their rings ever less often while all is quiet. */
#define YIELD_NS 20000U
#define SHORTEST_NAP_NS 20000U
#define LONGEST_NAP_NS 1000000U
#define NAP_DIVISOR 32U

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

static bool holds_slots(const stream_t *stream)
{
    EACH_PARTNER (partner, stream) {
        EACH_TRACK (track, partner) {
            for (uint32_t i = 0; i < track->queued; i++) {
                if (track->outgoing[(track->oldest + i) % OUTGOING_EACH_TRACK].manifest.serial)
                    return true;
            }
            if (track->incoming.claim_count)
                return true;
        }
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
        !holds_slots(stream)) {
        shape->transfer = stream->newest;
        shape->row_bytes = (uint32_t)newest;
        EACH_PARTNER (partner, stream) {
            mgi_sender_begin(stream, partner);
            partner->receiver = (receiver_t){.places = partner->receiver.places};
        }
        for (int i = 0; i < end_count(stream); i++)
            mgi_inlet_begin(stream, &stream->ends[i].inlet);
    }
    stream->is_live = shape->transfer == stream->newest && shape->transfer > stream->abandoned;
}

static bool admit(void *context, int caller, uint32_t number, int socket)
{
    stream_t *stream = context;
    EACH_PARTNER (partner, stream) {
        EACH_TRACK (track, partner) {
            if (track->rail->number == number && track->joint.crossing->caller == caller) {
                mgi_track_admit(stream, track, socket);
                return true;
            }
        }
    }
    return mgi_tunnels_admit(stream, number, socket);
}

/* Gives whether the transfer needs the stream to go on looking at rings. */
static bool tend_transfer(stream_t *stream)
{
    bool all_received = true, is_busy = false;
    EACH_PARTNER (partner, stream) {
        const receiver_t *receiver = &partner->receiver;
        all_received &= receiver->has_last && receiver->rows == receiver->rows_sent;
        is_busy |= !partner->sender.has_ended || partner->sender.in_use;
    }
    for (int i = 0; stream->is_live && i < end_count(stream); i++) {
        mgi_inlet_pump(stream, &stream->ends[i]);
        is_busy |= all_received && !mgi_inlet_end(stream, &stream->ends[i].inlet);
    }
    return stream->is_live && (is_busy || !all_received);
}

/* Gives whether any rail needs looking after, though no descriptor may say so. */
static bool tend_rails(stream_t *stream, bool is_busy)
{
    bool is_dialling = false;
    EACH_PARTNER (partner, stream) {
        EACH_TRACK (track, partner) {
            is_dialling |= track->joint.dialling.step != MGI_NOT_DIALLING;
            is_busy |=
                mgi_has_rails(partner) && track->is_listening && !track->incoming.awaits_manifest;
        }
    }
    stream->active_since = !is_busy ? 0 : stream->active_since ? stream->active_since : stream->now;
    if (!stream->is_set_up)
        mgi_tracks_set_up(stream);
    else if (is_busy) {
        EACH_PARTNER (partner, stream)
            mgi_tracks_watch(stream, partner);
    }
    return is_busy || is_dialling || !stream->is_set_up;
}

static void rest(const stream_t *stream, bool is_busy, uint64_t idle_ns)
{
    if (is_busy && idle_ns < YIELD_NS) {
        sched_yield();
        return;
    }
    struct pollfd watched[1 + MGI_MAX_CARRIERS] = {{stream->bell, POLLIN, 0}};
    if (!mgi_dock_arm(&stream->dock, watched + 1))
        return;
    const uint64_t nap = SHORTEST_NAP_NS + idle_ns / NAP_DIVISOR;
    const struct timespec limit = {0, (long)(nap < LONGEST_NAP_NS ? nap : LONGEST_NAP_NS)};
    if (ppoll(watched, stream->dock.berth_count + 1, is_busy ? &limit : NULL, NULL) > 0 &&
        watched[0].revents)
        mgi_bell_clear(stream->bell);
}

static bool pump(stream_t *stream, bool *is_busy)
{
    const uint32_t before = stream->shape.transfer;
    follow_transfers(stream);
    bool moved = mgi_dock_answer(&stream->dock, admit, stream) || stream->shape.transfer != before;
    moved |= mgi_dock_progress(&stream->dock);
    EACH_PARTNER (partner, stream) {
        EACH_TRACK (track, partner)
            moved |= mgi_track_pump(stream, track);
        moved |= mgi_sender_pump(stream, partner);
    }
    *is_busy = tend_rails(stream, tend_transfer(stream) || holds_slots(stream));
    return mgi_tunnels_pump(stream, is_busy) || moved;
}

static void close_pipes(stream_t *stream)
{
    EACH_PARTNER (partner, stream) {
        EACH_TRACK (track, partner)
            mgi_dialling_cancel(&track->joint.dialling);
    }
    mgi_tunnels_end(stream);
    mgi_dock_close(&stream->dock);
}

void *mgi_stream_run(void *argument)
{
    stream_t *stream = argument;
    const mgi_flow_design_t *design = &stream->flow->design;
    /* UCX takes the calling thread's context for its copies. */
    const bool has_entered =
        design->direct_gpu != MGI_CPU && design->gpu->enter(design->direct_gpu) == MGI_OK;
    uint64_t moved_at = stream->now = mgi_now();
    while (!stream->flow->is_stopping) {
        const uint64_t before = stream->now;
        bool is_busy;
        stream->now = mgi_now();
        /* A thread that was held up has heard nothing, through no fault of the rails. */
        if (stream->now >= mgi_after_ms(before, design->silence_ms / 2))
            stream->active_since = 0;
        if (pump(stream, &is_busy))
            moved_at = stream->now;
        else
            rest(stream, is_busy, stream->now - moved_at);
    }
    close_pipes(stream);
    if (has_entered)
        design->gpu->leave();
    return NULL;
}
