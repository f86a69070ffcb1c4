/* Hauls are cut into chunks as roads have room for them, and each is kept until it has landed. */
#include "flow/courier/inside.h"
#include "transport/transport.h"

/* Hauls take turns by this much, so that a short one does not wait for the end of a long one. */
#define TURN_BYTES (UINT64_C(4) << 20)
#define LEAST_CHUNK_BYTES 16384U

/* Less than this is not worth sharing among rails. */
#define SHARED_BYTES 65536U

uint32_t mgi_courier_key_count(const mgi_courier_t *courier, int rank)
{
    const partner_t *partner = courier->by_rank[rank];
    return partner->can_reach ? partner->road_count : 0;
}

bool mgi_haul_is_staged(const road_t *road, const mgi_haul_t *haul)
{
    const mgi_courier_design_t *design = &road->partner->courier->design;
    for (size_t i = 0;
         road->crossing.transport == MGI_TRANSPORT_UCX && i < design->gpu_memory_count; i++) {
        if ((uintptr_t)haul->buffer - (uintptr_t)design->gpu_memory[i].iov_base <
            design->gpu_memory[i].iov_len)
            return false;
    }
    return haul->gpu != MGI_CPU;
}

static void conceal(mgi_haul_t *haul)
{
    for (uint32_t i = 0; i < MGI_MAX_DIRECT_RAILS && haul->exposures[i]; i++) {
        mgi_pipe_ucx_reaching.conceal(haul->exposed_on[i], haul->exposures[i]);
        haul->exposures[i] = NULL;
    }
}

static mgi_status_t expose(partner_t *partner, mgi_haul_t *haul, mgi_memory_key_t *keys)
{
    for (uint32_t i = 0; i < partner->road_count; i++) {
        mgi_joint_t *joint = &partner->roads[i].joint;
        if (!joint->carrier)
            MGI_TRY(mgi_joint_moor(&partner->courier->dock, joint, -1));
        haul->exposed_on[i] = joint->carrier;
        MGI_TRY(joint->ops->expose(joint->carrier, haul->buffer, haul->bytes, &haul->exposures[i],
                                   &keys[i]));
    }
    return MGI_OK;
}

mgi_status_t mgi_courier_expose(mgi_courier_t *courier, mgi_haul_t *haul, mgi_memory_key_t *keys)
{
    pthread_mutex_lock(&courier->lock);
    const mgi_status_t status = expose(courier->by_rank[haul->rank], haul, keys);
    if (status != MGI_OK)
        conceal(haul);
    pthread_mutex_unlock(&courier->lock);
    return status;
}

void mgi_courier_expect(mgi_courier_t *courier, mgi_haul_t *haul)
{
    pthread_mutex_lock(&courier->lock);
    haul->state = MGI_HAUL_EXPECTED;
    TAILQ_INSERT_TAIL(&courier->by_rank[haul->rank]->expected, haul, entry);
    pthread_mutex_unlock(&courier->lock);
}

/* UCX registers memory as writable, and so cannot send from a constant or a read-only mapping. */
static void check_source(partner_t *partner, mgi_haul_t *haul)
{
    mgi_memory_key_t unused[MGI_MAX_DIRECT_RAILS];
    if (!partner->can_reach || haul->is_get || haul->gpu != MGI_CPU || haul->exposures[0] ||
        expose(partner, haul, unused) == MGI_OK)
        return;
    conceal(haul);
    haul->keys = NULL;
    haul->is_copied = true;
}

void mgi_courier_drive(mgi_courier_t *courier, mgi_haul_t *haul)
{
    pthread_mutex_lock(&courier->lock);
    check_source(courier->by_rank[haul->rank], haul);
    haul->state = MGI_HAUL_CUTTING;
    TAILQ_INSERT_TAIL(&courier->by_rank[haul->rank]->cutting, haul, entry);
    pthread_mutex_unlock(&courier->lock);
}

static bool may_touch(const road_t *road, const mgi_haul_t *haul, const mgi_abandoned_t *abandoned)
{
    const chunk_t *chunk;
    if (!road->is_listening)
        return false;
    TAILQ_FOREACH (chunk, &road->chunks, entry) {
        if (chunk->haul == haul &&
            (chunk->is_reach || (chunk == road->leaving && road->joint.pipe->is_sending)))
            return true;
    }
    return road->landing == haul ||
           (abandoned && abandoned->pipes[road->joint.rail_number] == road->pipe);
}

static void orphan(const chunks_t *chunks, const mgi_haul_t *haul)
{
    chunk_t *chunk;
    TAILQ_FOREACH (chunk, chunks, entry)
        chunk->haul = chunk->haul == haul ? NULL : chunk->haul;
}

void mgi_courier_release(mgi_courier_t *courier, mgi_haul_t *haul, const mgi_abandoned_t *abandoned)
{
    partner_t *partner = courier->by_rank[haul->rank];
    pthread_mutex_lock(&courier->lock);
    EACH_ROAD (road, partner) {
        if (may_touch(road, haul, abandoned)) {
            mgi_set_error("it still held part of a message that had ended");
            mgi_road_close(road);
            courier->is_busy = true;
        }
        orphan(&road->chunks, haul);
    }
    orphan(&partner->lost_chunks, haul);
    if (haul->state != MGI_HAUL_IDLE)
        TAILQ_REMOVE(haul->state == MGI_HAUL_CUTTING ? &partner->cutting : &partner->expected, haul,
                     entry);
    haul->state = MGI_HAUL_IDLE;
    conceal(haul);
    pthread_mutex_unlock(&courier->lock);
}

/* A rail that is far from every endpoint, and not in the plan, only stands in for the others. */
static bool is_used(const road_t *road)
{
    if (!road->is_up || !road->crossing.is_spare || road->planned_share > 0)
        return road->is_up;
    EACH_ROAD (other, road->partner) {
        if (other->is_up && !other->crossing.is_spare)
            return false;
    }
    return true;
}

/* A rail's share of a short haul is its share of all windows, and so of the rate. */
static uint64_t chunk_bytes(const road_t *road, const mgi_haul_t *haul)
{
    uint64_t windows = 0, bytes = MOST_BODY_BYTES;
    EACH_ROAD (each, road->partner)
        windows += is_used(each) ? each->window.bytes : 0;
    if (windows > road->window.bytes && haul->bytes > SHARED_BYTES) {
        const double share = (double)road->window.bytes / (double)windows;
        bytes = mgi_least(road->window.bytes / 4, (uint64_t)((double)haul->bytes * share / 2));
        bytes = mgi_least(mgi_round_up(mgi_most(bytes, 1), LEAST_CHUNK_BYTES), MOST_BODY_BYTES);
    }
    return mgi_least(bytes, haul->bytes - haul->cut_bytes);
}

static chunk_t *take_lost(partner_t *partner, bool is_reach)
{
    for (chunk_t *chunk = TAILQ_FIRST(&partner->lost_chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, entry);
        if (chunk->haul && chunk->is_reach != is_reach)
            continue;
        TAILQ_REMOVE(&partner->lost_chunks, chunk, entry);
        if (chunk->haul)
            return chunk;
        TAILQ_INSERT_HEAD(&partner->spare_chunks, chunk, entry);
    }
    return NULL;
}

static chunk_t *cut(const road_t *road, bool is_reach)
{
    partner_t *partner = road->partner;
    chunk_t *chunk = TAILQ_FIRST(&partner->spare_chunks);
    mgi_haul_t *haul;
    TAILQ_FOREACH (haul, &partner->cutting, entry) {
        if ((haul->keys != NULL) == is_reach && haul->failure == MGI_OK)
            break;
    }
    if (!haul || !chunk)
        return NULL;
    TAILQ_REMOVE(&partner->spare_chunks, chunk, entry);
    *chunk = (chunk_t){.haul = haul,
                       .offset = haul->cut_bytes,
                       .bytes = chunk_bytes(road, haul),
                       .is_reach = is_reach};
    haul->cut_bytes += chunk->bytes;
    if (haul->cut_bytes == haul->bytes) {
        TAILQ_REMOVE(&partner->cutting, haul, entry);
        haul->state = MGI_HAUL_IDLE;
    } else if (haul->cut_bytes / TURN_BYTES != chunk->offset / TURN_BYTES) {
        TAILQ_REMOVE(&partner->cutting, haul, entry);
        TAILQ_INSERT_TAIL(&partner->cutting, haul, entry);
    }
    return chunk;
}

chunk_t *mgi_chunk_take(road_t *road, bool is_reach)
{
    partner_t *partner = road->partner;
    if ((TAILQ_EMPTY(&partner->cutting) && TAILQ_EMPTY(&partner->lost_chunks)) ||
        road->chunk_count == CHUNKS_EACH_ROAD || !is_used(road) ||
        (partner->road_count > 1 && !mgi_window_has_room(&road->window)))
        return NULL;
    chunk_t *chunk = take_lost(partner, is_reach);
    if (!chunk && !(chunk = cut(road, is_reach)))
        return NULL;
    TAILQ_INSERT_TAIL(&road->chunks, chunk, entry);
    chunk->sent_at = partner->courier->now;
    chunk->had_little_room = mgi_window_add(&road->window, chunk->bytes);
    road->chunk_count++;
    road->bytes += chunk->bytes;
    road->batches++;
    return chunk;
}

static bool has_landed(const road_t *road, const chunk_t *chunk)
{
    if (chunk->is_reach)
        return !(road->joint.pipe->reaching >> chunk->number & 1);
    /* It may be acknowledged before its pipe lets go of it. */
    return (int32_t)(road->acknowledged - chunk->number) >= 0 &&
           !(chunk == road->leaving && road->joint.pipe->is_sending);
}

bool mgi_chunks_retire(road_t *road)
{
    const mgi_courier_t *courier = road->partner->courier;
    const uint32_t before = road->chunk_count;
    for (chunk_t *chunk = TAILQ_FIRST(&road->chunks), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, entry);
        if (!has_landed(road, chunk))
            continue;
        mgi_haul_t *haul = chunk->haul;
        TAILQ_REMOVE(&road->chunks, chunk, entry);
        TAILQ_INSERT_HEAD(&road->partner->spare_chunks, chunk, entry);
        road->chunk_count--;
        road->window.in_flight_bytes -= chunk->bytes;
        road->heard_at = courier->now;
        road->leaving = road->leaving == chunk ? NULL : road->leaving;
        mgi_window_fit(&road->window, chunk->bytes, chunk->had_little_room,
                       courier->now - chunk->sent_at);
        if (haul && atomic_fetch_add(&haul->done_bytes, chunk->bytes) + chunk->bytes == haul->bytes)
            courier->design.news(courier->design.context, haul->own_endpoint, haul->far_endpoint);
    }
    return road->chunk_count != before;
}

void mgi_chunks_recall(road_t *road)
{
    chunk_t *chunk;
    TAILQ_FOREACH (chunk, &road->chunks, entry) {
        if (!chunk->haul)
            continue;
        chunk->is_resent = chunk->haul->was_resent = true;
        road->bytes -= chunk->bytes;
        road->batches--;
        road->resent_bytes += chunk->bytes;
        if (chunk->is_reach)
            chunk->haul->abandoned.pipes[road->joint.rail_number] = road->far_pipe;
    }
    TAILQ_CONCAT(&road->partner->lost_chunks, &road->chunks, entry);
    road->chunk_count = 0;
    road->leaving = NULL;
    road->window = MGI_FIRST_WINDOW;
}
