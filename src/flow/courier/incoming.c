/* Taking what a road brings. There is always room for it, so a pipe never waits for its reader. */
#include "flow/courier/inside.h"

/* An acknowledgement of letters waits this long for a waybill that goes anyway. */
#define ANSWER_MS 1

static void receive(road_t *road, void *to, size_t bytes)
{
    road->in_segment = (struct iovec){to, bytes};
    road->joint.ops->receive(road->joint.pipe, &road->in_segment, 1);
}

void mgi_incoming_listen(road_t *road)
{
    road->awaits_body = false;
    receive(road, &road->in, sizeof(road->in));
}

/* A pipe's spans start at or before what has arrived, so there are repeats and never gaps. */
static bool take_span(const partner_t *partner, const span_t *span, const char *bytes)
{
    const mgi_courier_design_t *design = &partner->courier->design;
    const mgi_rank_t *own = &design->directory->ranks[design->directory->rank];
    const mgi_rank_t *far = &design->directory->ranks[partner->rank];
    const int to = span->destination - own->first_endpoint,
              from = span->source - far->first_endpoint;
    if (to < 0 || to >= own->endpoint_count || from < 0 || from >= far->endpoint_count)
        return false;
    const mirror_t *mirror = &partner->mirrors[to * far->endpoint_count + from];
    const uint64_t filled = mirror->in->filled, end = span->position + span->bytes;
    if (span->position > filled || end > mirror->in->consumed + design->ring_bytes ||
        end % MGI_LINE_BYTES || span->consumed > mirror->out->filled ||
        span->position % design->ring_bytes + span->bytes > design->ring_bytes)
        return false;
    if (span->consumed > mirror->out->consumed)
        mirror->out->consumed = span->consumed;
    if (end > filled) {
        memcpy(mgi_ring_at(mirror->in, design->ring_bytes, filled),
               bytes + (filled - span->position), end - filled);
        mirror->in->filled = end;
    }
    design->news(design->context, span->destination, span->source);
    return true;
}

static bool take_spans(road_t *road, const char *spans)
{
    for (size_t left = road->in.span_bytes; left;) {
        span_t span;
        if (left < sizeof(span))
            return false;
        memcpy(&span, spans, sizeof(span));
        if (span.bytes > left - sizeof(span) ||
            !take_span(road->partner, &span, spans + sizeof(span)))
            return false;
        spans += sizeof(span) + span.bytes;
        left -= sizeof(span) + span.bytes;
    }
    if (!road->answer_by)
        road->answer_by = mgi_after_ms(road->partner->courier->now, ANSWER_MS);
    road->taken++;
    return true;
}

/* A chunk that nobody expects is a repeat, and is dropped. */
static bool begin_chunk(road_t *road)
{
    const waybill_t *in = &road->in;
    mgi_haul_t *haul;
    TAILQ_FOREACH (haul, &road->partner->expected, entry) {
        if (haul->name == in->haul && haul->own_endpoint == in->endpoint)
            break;
    }
    if (haul && (in->offset > haul->bytes || in->chunk_bytes > haul->bytes - in->offset))
        return false;
    road->landing = haul;
    road->awaits_body = true;
    receive(road,
            haul && !mgi_haul_is_staged(road, haul) ? haul->buffer + in->offset : road->in_body,
            in->chunk_bytes);
    return true;
}

static void end_chunk(road_t *road)
{
    mgi_courier_t *courier = road->partner->courier;
    mgi_haul_t *haul = road->landing;
    road->landing = NULL;
    road->answer_by = courier->now;
    road->taken++;
    if (!haul)
        return;
    const mgi_status_t status =
        mgi_haul_is_staged(road, haul)
            ? mgi_copier_copy(&courier->copier, haul->gpu, haul->buffer + road->in.offset,
                              road->in_body, road->in.chunk_bytes)
        : haul->gpu != MGI_CPU ? courier->design.gpu->flush_remote_writes(haul->gpu)
                               : MGI_OK;
    if (status != MGI_OK)
        haul->failure = status;
    haul->done_bytes += road->in.is_resent ? 0 : road->in.chunk_bytes;
    courier->design.news(courier->design.context, haul->own_endpoint, haul->far_endpoint);
}

static bool take_waybill(road_t *road)
{
    partner_t *partner = road->partner;
    const waybill_t *in = &road->in;
    const uint64_t now = partner->courier->now;
    if (in->taken - road->acknowledged > road->sent - road->acknowledged ||
        in->span_bytes > MOST_BODY_BYTES || in->chunk_bytes > MOST_BODY_BYTES)
        return false;
    road->acknowledged = in->taken;
    road->far_pipe = in->pipe;
    road->is_up = true;
    road->back_off_ms = 0;
    road->redial_at = mgi_least(road->redial_at, now);
    partner->first_up_at = partner->first_up_at ? partner->first_up_at : now;
    if (in->wants_answer)
        road->answer_by = partner->asked_at = now;
    if (in->chunk_bytes)
        return begin_chunk(road);
    if ((road->awaits_body = in->span_bytes > sizeof(in->spans)))
        receive(road, road->in_body, in->span_bytes);
    return road->awaits_body || in->span_bytes == 0 || take_spans(road, in->spans);
}

bool mgi_incoming_pump(road_t *road)
{
    if (road->joint.pipe->is_receiving)
        return false;
    const bool had_body = road->awaits_body;
    bool is_sound = true;
    if (!had_body)
        is_sound = take_waybill(road);
    else if (road->in.chunk_bytes)
        end_chunk(road);
    else
        is_sound = take_spans(road, road->in_body);
    if (!is_sound) {
        mgi_set_error("it sent a damaged waybill");
        mgi_pipe_break(road->joint.pipe);
    } else if (had_body || !road->awaits_body) {
        mgi_incoming_listen(road);
    }
    return true;
}
