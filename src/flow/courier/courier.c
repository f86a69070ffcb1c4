/* Making, pumping and ending a courier. */
#include "flow/courier/inside.h"
#include "transport/transport.h"

#include <stdlib.h>

#define LONGEST_GRACE_MS 1000
#define BUSY_NS (10 * MGI_NS_PER_MS)

mgi_status_t mgi_courier_create(const mgi_courier_design_t *design, mgi_courier_t **out)
{
    mgi_courier_t *courier = *out = calloc(1, sizeof(*courier));
    if (!courier)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a messenger");
    courier->design = *design;
    courier->copier.ops = design->gpu;
    courier->dock = (mgi_dock_t){design->directory,  design->peers,
                                 design->channel,    0,
                                 design->gpu_memory, .gpu_memory_count = design->gpu_memory_count};
    pthread_mutex_init(&courier->lock, NULL);
    return mgi_pool_new(&courier->pool, courier->by_rank, (size_t)design->directory->rank_count);
}

void mgi_courier_destroy(mgi_courier_t *courier)
{
    if (!courier)
        return;
    for (uint32_t i = 0; i < courier->partners.count; i++) {
        mgi_roads_drop(courier->partners.items[i]);
        EACH_ROAD (road, courier->partners.items[i])
            free(road->out_body);
    }
    mgi_dock_close(&courier->dock);
    mgi_copier_release(&courier->copier);
    pthread_mutex_destroy(&courier->lock);
    mgi_pool_release(&courier->pool);
    free(courier);
}

static mgi_status_t add_mirrors(partner_t *partner)
{
    const mgi_courier_design_t *design = &partner->courier->design;
    const mgi_rank_t *own = &design->directory->ranks[design->directory->rank];
    const mgi_rank_t *far = &design->directory->ranks[partner->rank];
    MGI_TRY(mgi_pool_new(&partner->courier->pool, partner->mirrors,
                         (size_t)(own->endpoint_count * far->endpoint_count)));
    for (int a = own->first_endpoint; a < own->first_endpoint + own->endpoint_count; a++) {
        for (int b = far->first_endpoint; b < far->first_endpoint + far->endpoint_count; b++)
            partner->mirrors[partner->mirror_count++] = (mirror_t){
                design->ring(design->context, a, b), .in = design->ring(design->context, b, a)};
    }
    return MGI_OK;
}

static mgi_status_t add_road(partner_t *partner, const mgi_crossing_t *crossing, bool is_pinned)
{
    mgi_courier_t *courier = partner->courier;
    const mgi_directory_t *directory = courier->design.directory;
    const mgi_contact_t *own = mgi_crossing_nic(directory, crossing, directory->rank);
    const mgi_contact_t *far = mgi_crossing_nic(directory, crossing, partner->rank);
    road_t *road = &partner->roads[partner->road_count];
    chunk_t *chunks;
    road->partner = partner;
    road->crossing = *crossing;
    road->joint = (mgi_joint_t){&road->crossing, partner->road_count++, .is_expendable = true,
                                .is_pinned = is_pinned};
    road->window = MGI_FIRST_WINDOW;
    TAILQ_INIT(&road->chunks);
    road->name = own && own->nic && far && far->nic
                     ? mgi_pool_format(&courier->pool, "%s to %s", own->nic, far->nic)
                     : "network";
    MGI_TRY(mgi_pool_new(&courier->pool, chunks, CHUNKS_EACH_ROAD));
    for (uint32_t i = 0; i < CHUNKS_EACH_ROAD; i++)
        TAILQ_INSERT_TAIL(&partner->spare_chunks, &chunks[i], entry);

    /* Pages that no body reaches are never touched. */
    if (!road->name || !(road->out_body = malloc(2 * MOST_BODY_BYTES)))
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a rail");
    road->in_body = road->out_body + MOST_BODY_BYTES;
    return MGI_OK;
}

/*
 * Over TCP, UCX only emulates puts and gets. That is slower than sending, is open to anyone who can
 * reach its port, and in 1.13 and 1.22 aborts the process when a connection is reset.
 */
static bool can_reach(const mgi_courier_design_t *design, const mgi_crossing_t *crossing)
{
    const mgi_contact_t *one = mgi_crossing_nic(design->directory, crossing, crossing->caller);
    const mgi_contact_t *other = mgi_crossing_nic(design->directory, crossing, crossing->callee);
    return crossing->transport == MGI_TRANSPORT_UCX &&
           (design->reach == MGI_REACH_BY_RDMA ? one && one->rdma && other && other->rdma
                                               : design->reach == MGI_REACH_ALWAYS);
}

mgi_status_t mgi_courier_add(mgi_courier_t *courier, int rank, const mgi_crossing_t *crossings,
                             uint32_t count, const mgi_ways_t *ways)
{
    double shares[MGI_MAX_DIRECT_RAILS];
    partner_t *partner;
    MGI_TRY(mgi_pool_new(&courier->pool, partner, 1));
    MGI_TRY(mgi_pool_new(&courier->pool, partner->roads, count));
    MGI_TRY(mgi_list_push(&courier->pool, &courier->partners, partner));
    courier->by_rank[rank] = partner;
    partner->courier = courier;
    partner->rank = rank;
    courier->dock.is_reaching |= partner->can_reach = can_reach(&courier->design, crossings);
    TAILQ_INIT(&partner->cutting);
    TAILQ_INIT(&partner->expected);
    TAILQ_INIT(&partner->spare_chunks);
    TAILQ_INIT(&partner->lost_chunks);
    mgi_crossings_weigh(courier->design.directory, crossings, count, ways, shares);
    for (uint32_t i = 0; i < count; i++) {
        MGI_TRY(add_road(partner, &crossings[i], count > 1));
        partner->roads[i].planned_share = shares[i];
    }
    return add_mirrors(partner);
}

void mgi_courier_admit(mgi_courier_t *courier, int socket, mgi_greeting_t greeting)
{
    mgi_dock_admit(&courier->dock, socket, greeting);
}

/* Rails that are late join when they can. */
static mgi_status_t reached(const partner_t *partner)
{
    const mgi_courier_t *courier = partner->courier;
    const uint64_t grace_ms = mgi_least(courier->design.silence_ms, LONGEST_GRACE_MS);
    bool is_settled = true;
    EACH_ROAD (road, partner)
        is_settled &= road->is_up || (mgi_joint_is_closed(&road->joint) &&
                                      !mgi_joint_has_hope(&courier->dock, &road->joint));
    if (partner->first_up_at)
        return is_settled || mgi_now() >= mgi_after_ms(partner->first_up_at, grace_ms) ? MGI_OK
                                                                                       : MGI_AGAIN;
    return is_settled ? mgi_fail(partner->roads[0].joint.failure, "%s", partner->roads[0].joint.why)
                      : MGI_AGAIN;
}

mgi_status_t mgi_courier_reached(mgi_courier_t *courier, int rank)
{
    pthread_mutex_lock(&courier->lock);
    const mgi_status_t status = reached(courier->by_rank[rank]);
    pthread_mutex_unlock(&courier->lock);
    return status;
}

void mgi_courier_post(mgi_courier_t *courier, int rank)
{
    courier->by_rank[rank]->has_post = true;
}

static bool admit(void *context, int caller, uint32_t rail_number, int socket)
{
    const partner_t *partner = ((mgi_courier_t *)context)->by_rank[caller];
    if (!partner || partner->is_dropped || rail_number >= partner->road_count ||
        partner->roads[0].crossing.caller != caller)
        return false;
    mgi_road_admit(&partner->roads[rail_number], socket);
    return true;
}

static bool pump_roads(const mgi_courier_t *courier, bool (*pump)(road_t *road))
{
    bool moved = false;
    for (uint32_t i = 0; i < courier->partners.count; i++) {
        EACH_ROAD (road, courier->partners.items[i])
            moved |= pump(road);
    }
    return moved;
}

bool mgi_courier_pump(mgi_courier_t *courier, bool insists)
{
    if (insists)
        pthread_mutex_lock(&courier->lock);
    else if (pthread_mutex_trylock(&courier->lock) != 0)
        return false;

    /* UCX takes the calling thread's context for its copies. */
    const mgi_courier_design_t *design = &courier->design;
    const bool has_entered =
        design->gpu_memory_count && design->gpu->enter(design->direct_gpu) == MGI_OK;
    const uint64_t before = courier->now;
    courier->now = mgi_now();
    courier->due_at = UINT64_MAX;
    courier->is_active = false;
    bool moved = mgi_dock_answer(&courier->dock, admit, courier);
    moved |= pump_roads(courier, mgi_outgoing_pump);
    moved |= mgi_dock_progress(&courier->dock);
    moved |= pump_roads(courier, mgi_road_pump);
    for (uint32_t i = 0; i < courier->partners.count; i++) {
        /* A thread that was held up has heard nothing, through no fault of the rails. */
        if (courier->now >= mgi_after_ms(before, courier->design.silence_ms / 2))
            courier->partners.items[i]->active_since = 0;
        mgi_roads_watch(courier->partners.items[i]);
    }
    if (has_entered)
        design->gpu->leave();
    courier->is_busy = moved || courier->is_active || courier->due_at <= courier->now + BUSY_NS;
    pthread_mutex_unlock(&courier->lock);
    return moved;
}

bool mgi_courier_is_busy(const mgi_courier_t *courier)
{
    return courier->is_busy;
}

uint64_t mgi_courier_arm(mgi_courier_t *courier, struct pollfd *watched, uint32_t *count)
{
    pthread_mutex_lock(&courier->lock);
    const uint64_t now = mgi_now();
    const bool may_sleep = courier->due_at > now && mgi_dock_arm(&courier->dock, watched);
    const uint64_t ns = may_sleep ? courier->due_at - now : 0;
    *count = may_sleep ? courier->dock.berth_count : 0;
    pthread_mutex_unlock(&courier->lock);
    return ns;
}

bool mgi_courier_has_delivered(mgi_courier_t *courier, int rank)
{
    pthread_mutex_lock(&courier->lock);
    const partner_t *partner = courier->by_rank[rank];
    const road_t *road = partner->letter_road;
    bool has_delivered = !road || road->acknowledged == road->sent;
    for (uint32_t i = 0; i < partner->mirror_count; i++)
        has_delivered &= partner->mirrors[i].sent == partner->mirrors[i].out->filled;
    has_delivered |= partner->is_dropped;
    pthread_mutex_unlock(&courier->lock);
    return has_delivered;
}

void mgi_courier_drop(mgi_courier_t *courier, int rank)
{
    pthread_mutex_lock(&courier->lock);
    if (courier->by_rank && courier->by_rank[rank])
        mgi_roads_drop(courier->by_rank[rank]);
    pthread_mutex_unlock(&courier->lock);
}

bool mgi_courier_describe(mgi_courier_t *courier, int rank, size_t index, mgi_path_stats_t *stats)
{
    const partner_t *partner = courier->by_rank[rank];
    if (index >= partner->road_count)
        return false;
    const road_t *road = &partner->roads[index];
    double bytes = 0, windows = 0;
    pthread_mutex_lock(&courier->lock);
    EACH_ROAD (each, partner) {
        bytes += (double)each->bytes;
        windows += each->is_up ? (double)each->window.bytes : 0;
    }
    stats->kind = MGI_PATH_RAIL;
    stats->name = road->name;
    stats->transport = mgi_transport_name(road->crossing.transport);
    stats->planned_share = road->planned_share;
    stats->weight = road->is_up ? (double)road->window.bytes / windows : 0;
    stats->share = road->bytes ? (double)road->bytes / bytes : 0;
    stats->bytes = road->bytes;
    stats->batches = road->batches;
    stats->batches_in_flight = road->chunk_count;
    stats->resent_bytes = road->resent_bytes;
    stats->is_down = !road->is_up;
    pthread_mutex_unlock(&courier->lock);
    return true;
}
