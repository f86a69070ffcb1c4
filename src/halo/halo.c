/* Making and ending a halo. */
#include "halo/halo.h"

#include "base/sized.h"
#include "channel/ipc_probe.h"
#include "group/group.h"

#include <mgi/hash.h>

#include <stdlib.h>

typedef struct facts {
    uint64_t lattice, fields, options; /* Digests. */
} facts_t;

static mgi_status_t add_members(mgi_halo_t *halo)
{
    const mgi_directory_t *directory = &halo->roster->directory;
    const mgi_rank_t *own = &directory->ranks[directory->rank];
    MGI_TRY(mgi_pool_new(&halo->pool, halo->members, (size_t)own->endpoint_count));
    MGI_TRY(mgi_pool_new(&halo->pool, halo->squads, (size_t)own->endpoint_count));
    for (; halo->member_count < own->endpoint_count; halo->member_count++) {
        member_t *member = &halo->members[halo->member_count];
        member->endpoint = own->first_endpoint + halo->member_count;
        member->device = halo->roster->devices[member->endpoint];
        EACH_SQUAD (squad, halo)
            member->squad =
                squad->device == member->device && squad->device != MGI_CPU ? squad : member->squad;
        if (!member->squad) {
            member->squad = &halo->squads[halo->squad_count++];
            member->squad->device = member->device;
            pthread_mutex_init(&member->squad->lock, NULL);
            mgi_cond_init(&member->squad->changed);
        }
        MGI_TRY(mgi_list_push(&halo->pool, &member->squad->members, member));
    }
    return MGI_OK;
}

static mgi_status_t read_request(mgi_halo_t *halo, const mgi_halo_field_t *fields,
                                 size_t field_count, const mgi_halo_options_t *options,
                                 facts_t *facts)
{
    const lattice_shape_t *shape = &halo->lattice->shape;
    facts->lattice =
        mgi_hash_bytes(halo->lattice->cell_of, (size_t)halo->roster->size * sizeof(int)) +
        shape->open_edges;
    EACH_DIMENSION (i)
        facts->lattice = mgi_hash_more(mgi_hash_more(facts->lattice, (uint64_t)shape->extents[i]),
                                       (uint64_t)(shape->depths[i] << 16 | shape->grid[i]));
    MGI_TRY(add_members(halo));
    MGI_TRY(mgi_halo_read_fields(halo, fields, field_count, &facts->fields));
    EACH_SQUAD (squad, halo) {
        if (squad->members.count * halo->field_count > MGI_MOST_BASES)
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "the %u endpoints of GPU %d have over %d fields in all; "
                            "update fewer at once",
                            squad->members.count, squad->device, MGI_MOST_BASES);
        for (uint32_t i = 0; i < squad->members.count; i++)
            squad->members.items[i]->first_base = i * halo->field_count;
    }
    return mgi_halo_read_options(halo, options, &facts->options);
}

static mgi_status_t compare(const mgi_ballot_t *ballot)
{
    const mgi_directory_t *directory = &ballot->roster->directory;
    const facts_t *own = mgi_ballot_facts(ballot, MGI_EVERY);
    for (int rank = 0; rank < directory->rank_count; rank++) {
        const facts_t *theirs = mgi_ballot_facts(ballot, rank);
        if (memcmp(own, theirs, sizeof(*own)) != 0)
            return mgi_fail(MGI_ERR_INVALID,
                            "ranks %d and %d disagree on the halo's %s; give all ranks the same",
                            directory->rank, rank,
                            own->lattice != theirs->lattice ? "lattice"
                            : own->fields != theirs->fields ? "fields"
                                                            : "segments");
    }
    return MGI_OK;
}

static mgi_status_t equip(const mgi_halo_t *halo, squad_t *squad)
{
    MGI_TRY(mgi_squad_open(halo, squad));
    for (uint32_t i = 0; i < squad->members.count; i++)
        MGI_TRY(mgi_strips_upload(halo, squad, &squad->members.items[i]->unpack));
    return mgi_strips_upload(halo, squad, &squad->pack);
}

static mgi_status_t connect_all(mgi_halo_t *halo)
{
    MGI_TRY(mgi_ways_connect(halo));
    EACH_SQUAD (squad, halo) {
        if (squad->device == MGI_CPU) {
            MGI_TRY(mgi_squad_arrange(&halo->pool, squad));
            continue;
        }
        MGI_TRY(halo->roster->gpu->enter(squad->device));
        const mgi_status_t status = equip(halo, squad);
        halo->roster->gpu->leave();
        MGI_TRY(status);
    }
    return MGI_OK;
}

static mgi_status_t form(mgi_halo_t *halo, mgi_roster_t *roster, const mgi_halo_field_t *fields,
                         size_t field_count, const mgi_halo_options_t *options)
{
    mgi_ballot_t ballot;
    MGI_TRY(mgi_probe_ipc(roster));
    MGI_TRY(mgi_ballot_open(&halo->pool, &ballot, roster, sizeof(facts_t)));
    mgi_status_t status =
        read_request(halo, fields, field_count, options, mgi_ballot_facts(&ballot, MGI_EVERY));
    if (status == MGI_OK)
        status = mgi_ways_prepare(halo);
    MGI_TRY(mgi_ballot_vote(&ballot, status));
    MGI_TRY(compare(&ballot));
    MGI_TRY(mgi_messenger_open(roster, NULL, &halo->needs, &halo->messenger));
    if ((status = connect_all(halo)) != MGI_OK)
        mgi_halo_fail(halo, status);
    return mgi_ballot_vote(&ballot, status);
}

/* ---- Ending -------------------------------------------------------------------------------- */

/* `ready` was last recorded after the member's unpacking. */
static mgi_status_t await_squad(const mgi_gpu_ops_t *gpu, const squad_t *squad, uint64_t deadline)
{
    for (uint32_t i = 0; i <= squad->members.count; i++) {
        void *event = i ? squad->members.items[i - 1]->ready : squad->packed;
        while (event && gpu->query_event(event) == MGI_AGAIN) {
            if (mgi_now() >= deadline)
                return mgi_fail(MGI_ERR_BUSY,
                                "GPU %d has not yet run the halo's last update; destroy it "
                                "once its streams have",
                                squad->device);
            mgi_sleep(MGI_NS_PER_MS / 16);
        }
    }
    return MGI_OK;
}

static mgi_status_t await_gpus(const mgi_halo_t *halo, uint64_t deadline)
{
    const mgi_gpu_ops_t *gpu = halo->roster->gpu;
    EACH_SQUAD (squad, halo) {
        if (squad->device == MGI_CPU || gpu->enter(squad->device) != MGI_OK)
            continue;
        const mgi_status_t status = await_squad(gpu, squad, deadline);
        gpu->leave();
        MGI_TRY(status);
    }
    return MGI_OK;
}

/* CUDA wants memory unmapped everywhere before it is freed. */
static void say_farewell(const mgi_halo_t *halo, uint64_t timeout_ms)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), timeout_ms);
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            mgi_region_destroy(neighbour->mapping);
            if (neighbour->mapping && halo->failure == MGI_OK)
                mgi_message_start_send(member->box, neighbour->endpoint, FAREWELL_TAG, NULL, 0,
                                       &neighbour->send);
            neighbour->mapping = NULL;
        }
    }
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            if ((neighbour->transport == MGI_TRANSPORT_IPC ||
                 neighbour->transport == MGI_TRANSPORT_FABRIC) &&
                neighbour->far_way == HALO_STORES && halo->failure == MGI_OK)
                mgi_message_probe(member->box, neighbour->endpoint, FAREWELL_TAG,
                                  mgi_ms_until(deadline), NULL);
        }
    }
}

static void close_squad(const mgi_gpu_ops_t *gpu, squad_t *squad)
{
    if (squad->device != MGI_CPU && gpu->enter(squad->device) == MGI_OK) {
        for (uint32_t i = 0; i <= squad->members.count; i++) {
            void *event = i ? squad->members.items[i - 1]->ready : squad->packed;
            if (event)
                gpu->destroy_event(event);
        }
        if (squad->queue)
            gpu->destroy_queue(squad->queue);
        gpu->leave();
    }
    mgi_region_destroy(squad->pack.tables);
    pthread_cond_destroy(&squad->changed);
    pthread_mutex_destroy(&squad->lock);
}

mgi_status_t mgi_halo_destroy(mgi_halo_t *halo)
{
    if (!halo || mgi_roster_is_inherited(halo->roster))
        return MGI_OK;
    const uint64_t stop_ms = halo->roster->settings.values[MGI_SETTING_STOP_MS];
    EACH_HALO_MEMBER (member, halo) {
        if (member->is_started)
            mgi_halo_fail(halo,
                          mgi_fail(MGI_ERR_CANCELLED, "the halo was destroyed in mid-update"));
    }
    MGI_TRY(await_gpus(halo, mgi_after_ms(mgi_now(), stop_ms)));
    MGI_TRY(mgi_halo_drop_requests(halo));
    say_farewell(halo, stop_ms);
    MGI_TRY(mgi_halo_drop_requests(halo));
    const mgi_status_t status = mgi_messenger_destroy(halo->messenger);
    mgi_nic_direct_release(&halo->nic_direct);
    EACH_SQUAD (squad, halo)
        close_squad(halo->roster->gpu, squad);
    EACH_HALO_MEMBER (member, halo) {
        mgi_region_destroy(member->unpack.tables);
        mgi_region_destroy(member->gpu_memory);
        mgi_region_destroy(member->host_memory);
    }
    halo->lattice->halos--;
    pthread_mutex_destroy(&halo->lock);
    mgi_pool_release(&halo->pool);
    free(halo);
    return status;
}

mgi_status_t mgi_halo_create(mgi_lattice_t *lattice, const mgi_halo_field_t *fields,
                             size_t field_count, const mgi_halo_options_t *options,
                             mgi_halo_t **out)
{
    if (!lattice || !out)
        return mgi_fail(MGI_ERR_INVALID, "mgi_halo_create needs a lattice and a result");
    MGI_TRY(mgi_roster_check(lattice->roster));
    mgi_halo_t *halo = calloc(1, sizeof(*halo));
    if (!halo)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a halo");
    halo->lattice = lattice;
    halo->roster = lattice->roster;
    lattice->halos++;
    pthread_mutex_init(&halo->lock, NULL);
    const mgi_status_t status = form(halo, mgi_group_begin_collective(lattice->group, __func__),
                                     fields, field_count, options);
    mgi_group_end_collective(lattice->group);
    if (status == MGI_OK) {
        *out = halo;
        return MGI_OK;
    }
    MGI_KEEPING_ERROR(mgi_halo_fail(halo, status); mgi_halo_destroy(halo));
    return status;
}

mgi_status_t mgi_halo_path(const mgi_halo_t *halo, int endpoint, int far, mgi_halo_path_t *path)
{
    static const char *const names[] = {"copy", "stores", "nic-direct", "staged"};
    const member_t *member = halo ? mgi_halo_member(halo, endpoint) : NULL;
    if (!member)
        return mgi_fail(MGI_ERR_INVALID,
                        "mgi_halo_path needs a halo, and one of this process's endpoints");
    EACH_NEIGHBOUR (neighbour, member) {
        const mgi_halo_path_t found = {sizeof(found), names[neighbour->way],
                                       mgi_transport_name(neighbour->transport),
                                       neighbour->why_staged, neighbour->payload_bytes};
        if (neighbour->endpoint == far)
            return mgi_sized_write(path, &found, sizeof(found), "mgi_halo_path_t");
    }
    return MGI_END;
}
