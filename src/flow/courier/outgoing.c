/* What a road sends next: letters first, then a chunk, and else an answer or a ping. */
#include "flow/courier/inside.h"

/* Letters stay in their ring until they are consumed, so whatever may be lost is still there. */
void mgi_outgoing_rewind(partner_t *partner)
{
    partner->letter_road = NULL;
    for (mirror_t *mirror = partner->mirrors; mirror < partner->mirrors + partner->mirror_count;
         mirror++) {
        if (mirror->sent || mirror->reported) {
            mirror->sent = mirror->out->consumed;
            mirror->reported = 0;
            partner->has_post = true;
        }
    }
}

static bool carries_letters(const road_t *road)
{
    partner_t *partner = road->partner;
    if (!partner->letter_road) {
        EACH_ROAD (each, partner) {
            if (each->is_up && (!partner->letter_road ||
                                each->planned_share > partner->letter_road->planned_share * 1.01))
                partner->letter_road = each;
        }
    }
    return partner->letter_road == road;
}

/* Writes one span at `to`, if the mirror has anything to tell, and gives its length. */
static size_t add_span(const partner_t *partner, uint32_t index, char *to, size_t room)
{
    const mgi_courier_design_t *design = &partner->courier->design;
    const mgi_rank_t *own = &design->directory->ranks[design->directory->rank];
    const mgi_rank_t *far = &design->directory->ranks[partner->rank];
    mirror_t *mirror = &partner->mirrors[index];
    const uint64_t consumed = mirror->in->consumed;
    mirror->sent = mgi_most(mirror->sent, mirror->out->consumed);
    const uint64_t bytes =
        mgi_least(mgi_least(mirror->out->filled - mirror->sent,
                            design->ring_bytes - mirror->sent % design->ring_bytes),
                  (room - sizeof(span_t)) / MGI_LINE_BYTES * MGI_LINE_BYTES);
    if (bytes == 0 && consumed - mirror->reported < mgi_longest_letter(design->ring_bytes))
        return 0;
    const span_t span = {(uint16_t)(own->first_endpoint + (int)index / far->endpoint_count),
                         (uint16_t)(far->first_endpoint + (int)index % far->endpoint_count),
                         (uint32_t)bytes, mirror->sent, consumed};
    memcpy(to, &span, sizeof(span));
    memcpy(to + sizeof(span), mgi_ring_at(mirror->out, design->ring_bytes, mirror->sent), bytes);
    mirror->sent += bytes;
    mirror->reported = consumed;
    return sizeof(span) + bytes;
}

static bool load_letters(road_t *road)
{
    partner_t *partner = road->partner;
    size_t bytes = 0;
    if (!partner->has_post || !carries_letters(road))
        return false;
    partner->has_post = false;
    for (uint32_t quiet = 0; quiet < partner->mirror_count;) {
        if (MOST_BODY_BYTES - bytes < sizeof(span_t) + MGI_LINE_BYTES) {
            partner->has_post = true;
            break;
        }
        partner->next_mirror = (partner->next_mirror + 1) % partner->mirror_count;
        const size_t added = add_span(partner, partner->next_mirror, road->out_body + bytes,
                                      MOST_BODY_BYTES - bytes);
        quiet = added ? 0 : quiet + 1;
        bytes += added;
    }
    road->out.span_bytes = (uint32_t)bytes;
    road->bytes += bytes;
    if (bytes <= sizeof(road->out.spans))
        memcpy(road->out.spans, road->out_body, bytes);
    else
        road->out_segments[1] = (struct iovec){road->out_body, bytes};
    return bytes;
}

static bool load_chunk(road_t *road)
{
    chunk_t *chunk = mgi_chunk_take(road, false);
    if (!chunk)
        return false;
    mgi_haul_t *haul = chunk->haul;
    char *from = haul->buffer + chunk->offset;
    chunk->number = road->sent;
    if (mgi_haul_is_staged(road, haul)) {
        const mgi_status_t status = mgi_copier_copy(&road->partner->courier->copier, haul->gpu,
                                                    road->out_body, from, chunk->bytes);
        if (status != MGI_OK) {
            haul->failure = status;
            chunk->haul = NULL;
            return false;
        }
        from = road->out_body;
    } else if (haul->is_copied) {
        from = memcpy(road->out_body, from, chunk->bytes);
    }
    chunk->number++;
    road->leaving = chunk;
    road->out.chunk_bytes = (uint32_t)chunk->bytes;
    road->out.endpoint = (uint16_t)haul->far_endpoint;
    road->out.is_resent = chunk->is_resent;
    road->out.haul = haul->name;
    road->out.offset = chunk->offset;
    road->out_segments[1] = (struct iovec){from, chunk->bytes};
    return true;
}

static bool start_reach(road_t *road)
{
    chunk_t *chunk = mgi_chunk_take(road, true);
    if (!chunk)
        return false;
    const mgi_haul_t *haul = chunk->haul;
    const chunk_t *other;
    uint32_t used = 0;
    TAILQ_FOREACH (other, &road->chunks, entry)
        used |= other != chunk && other->is_reach ? 1U << other->number : 0;
    chunk->number = (uint32_t)__builtin_ctz(~used);
    road->joint.ops->reach(road->joint.pipe, chunk->number,
                           &(mgi_reach_t){!haul->is_get, haul->buffer + chunk->offset,
                                          haul->far_address + chunk->offset, chunk->bytes,
                                          &haul->keys[road->joint.rail_number]});
    return true;
}

bool mgi_outgoing_pump(road_t *road)
{
    const uint64_t now = road->partner->courier->now;
    if (!road->is_listening)
        return false;
    const bool has_reached = start_reach(road);
    if (road->joint.pipe->is_sending || *road->joint.pipe->fault)
        return has_reached;
    road->leaving = NULL;
    road->out.span_bytes = road->out.chunk_bytes = 0;
    road->out_segments[1].iov_len = 0;
    const bool has_body = load_letters(road) || load_chunk(road);
    if (!has_body && !road->must_ping && (!road->answer_by || now < road->answer_by))
        return has_reached;
    road->out.pipe = road->pipe;
    road->out.taken = road->taken;
    road->out.wants_answer = road->must_ping;
    road->said_at = road->must_ping ? now : road->said_at;
    road->sent += has_body;
    road->answer_by = 0;
    road->must_ping = false;
    road->out_segments[0] = (struct iovec){&road->out, sizeof(road->out)};
    road->joint.ops->send(road->joint.pipe, road->out_segments,
                          road->out_segments[1].iov_len ? 2 : 1);
    return true;
}
