/*
 * Chooses how each neighbour is reached, and allocates its buffers. A receiver puts its inbox where
 * the sender is likely to reach it. The sender tries to map it, and otherwise sends a message,
 * which works for any inbox.
 */
#include "base/log.h"
#include "channel/rails.h"
#include "channel/setup/fallback.h"
#include "channel/setup/handles.h"
#include "halo/halo.h"

static mgi_status_t add_neighbour(mgi_halo_t *halo, member_t *member, int far)
{
    const mgi_comm_t *comm = halo->comm;
    const member_t *local = mgi_halo_member(halo, far);
    neighbour_t neighbour = {
        far, .way = local && local->device_group == member->device_group ? HALO_COPY : HALO_STAGED};
    volume_t out, in;
    EACH_NEIGHBOUR (known, member) {
        if (known->endpoint == far)
            return MGI_OK;
    }
    MGI_TRY(mgi_halo_add_copies(halo, member->endpoint, far, (side_t){0}, (side_t){0}, NULL, &out));
    MGI_TRY(mgi_halo_add_copies(halo, far, member->endpoint, (side_t){0}, (side_t){0}, NULL, &in));
    neighbour.far_way = neighbour.way;
    neighbour.out_bytes = out.bytes;
    neighbour.payload_bytes = out.payload_bytes;
    neighbour.in_bytes = in.bytes;
    MGI_TRY(local ? mgi_transport_choose(comm->gpu, comm->settings.values[MGI_SETTING_TRANSPORTS],
                                         member->device, local->device, &neighbour.transport)
                  : mgi_comm_transport(comm, member->endpoint, far, &neighbour.transport));
    return out.bytes || in.bytes ? mgi_list_push(&halo->pool, &member->neighbours, neighbour)
                                 : MGI_OK;
}

static void list_rails(const mgi_comm_t *comm, const neighbour_t *neighbour, mgi_rail_list_t *rails)
{
    mgi_rails_list(comm, comm->peer_table.rank_of[neighbour->endpoint], neighbour->transport,
                   comm->settings.values[MGI_SETTING_PATHS], rails);
}

static const char *find_why_not_direct(const mgi_halo_t *halo)
{
    const mgi_comm_t *comm = halo->comm;
    const char *why = NULL;
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            mgi_rail_list_t rails;
            if (why || !mgi_transport_is_staged(neighbour->transport))
                continue;
            list_rails(comm, neighbour, &rails);
            why = mgi_nic_direct_why_not(comm, &rails);
        }
    }
    return why;
}

static bool is_nic_direct(const mgi_halo_t *halo, const member_t *member,
                          const neighbour_t *neighbour)
{
    return member->device != MGI_CPU && mgi_transport_is_staged(neighbour->transport) &&
           !halo->why_not_direct;
}

/* Hands out buffers one after another. With no region it only counts. */
typedef struct bump {
    char *base;
    uint64_t bytes;
} bump_allocator_t;

static char *bump_alloc(bump_allocator_t *bump, uint64_t bytes)
{
    bump->bytes += bytes;
    return bump->base ? bump->base + bump->bytes - bytes : NULL;
}

static void lay_out_on_gpu(const mgi_halo_t *halo, const member_t *member, bump_allocator_t *bump)
{
    EACH_NEIGHBOUR (neighbour, member) {
        const bool is_direct = is_nic_direct(halo, member, neighbour);
        neighbour->has_inbox_on_gpu = neighbour->way != HALO_COPY && member->device != MGI_CPU &&
                                      (is_direct || mgi_transport_is_in_gpu(neighbour->transport));
        neighbour->inbox = neighbour->has_inbox_on_gpu
                               ? bump_alloc(bump, 2 * mgi_room_for(neighbour->in_bytes))
                               : NULL;
        neighbour->outbox = is_direct ? bump_alloc(bump, mgi_room_for(neighbour->out_bytes)) : NULL;
    }
}

static bool shares_inbox(const mgi_halo_t *halo, const member_t *member,
                         const neighbour_t *neighbour)
{
    return neighbour->way != HALO_COPY && member->device == MGI_CPU &&
           halo->comm->devices[neighbour->endpoint] == MGI_CPU &&
           !mgi_transport_is_staged(neighbour->transport);
}

static void lay_out_on_host(const mgi_halo_t *halo, const member_t *member, bump_allocator_t *bump)
{
    (void)halo;
    EACH_NEIGHBOUR (neighbour, member) {
        if (neighbour->way != HALO_COPY && !neighbour->has_inbox_on_gpu &&
            !neighbour->inbox_handle.can_be_mapped)
            neighbour->inbox = bump_alloc(bump, 2 * mgi_room_for(neighbour->in_bytes));
        if (neighbour->way == HALO_STAGED)
            neighbour->outbox = bump_alloc(bump, mgi_room_for(neighbour->out_bytes));
    }
}

static mgi_status_t allocate(const mgi_halo_t *halo, const member_t *member, mgi_memory_kind_t kind,
                             mgi_region_t **region)
{
    void (*lay_out)(const mgi_halo_t *, const member_t *, bump_allocator_t *) =
        kind == MGI_MEMORY_GPU ? lay_out_on_gpu : lay_out_on_host;
    bump_allocator_t bump = {0};
    lay_out(halo, member, &bump);
    if (bump.bytes == 0)
        return MGI_OK;
    const mgi_region_t wanted = {
        .bytes = bump.bytes, .kind = kind, .gpu = member->device, .ops = halo->comm->gpu};
    uint32_t transports = 0;
    EACH_NEIGHBOUR (neighbour, member)
        transports |= kind == MGI_MEMORY_GPU ? 1U << neighbour->transport : 0;
    if (mgi_handles_allocate(halo->comm, transports, &wanted, region) != MGI_OK)
        return mgi_fail(MGI_ERR_NO_MEMORY,
                        "endpoint %d has no room for %zu bytes of halo buffers; update "
                        "fewer fields at once",
                        member->endpoint, (size_t)bump.bytes);
    lay_out(halo, member, &(bump_allocator_t){(*region)->base, 0});
    return MGI_OK;
}

static mgi_status_t allocate_on_gpus(mgi_halo_t *halo)
{
    struct iovec *memory;
    MGI_TRY(mgi_pool_new(&halo->pool, memory, (size_t)halo->member_count));
    halo->needs.gpu_memory = memory;
    halo->needs.gpu_memory_count = 0;
    EACH_HALO_MEMBER (member, halo) {
        bool is_direct = false;
        mgi_region_destroy(member->gpu_memory);
        member->gpu_memory = NULL;
        MGI_TRY(allocate(halo, member, MGI_MEMORY_GPU, &member->gpu_memory));
        EACH_NEIGHBOUR (neighbour, member)
            is_direct |= is_nic_direct(halo, member, neighbour);
        if (is_direct && member->gpu_memory)
            memory[halo->needs.gpu_memory_count++] =
                (struct iovec){member->gpu_memory->base, member->gpu_memory->bytes};
    }
    return MGI_OK;
}

static mgi_status_t probe_nic_direct(mgi_halo_t *halo)
{
    if (halo->needs.gpu_memory_count == 0)
        return MGI_OK;
    MGI_TRY(mgi_nic_direct_register(&halo->nic_direct, &halo->pool, halo->comm, MGI_MODE_GPU,
                                    halo->needs.gpu_memory, halo->needs.gpu_memory_count));
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            mgi_rail_list_t rails;
            if (!is_nic_direct(halo, member, neighbour))
                continue;
            list_rails(halo->comm, neighbour, &rails);
            MGI_TRY(mgi_nic_direct_probe(&halo->nic_direct, &rails));
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_ways_prepare(mgi_halo_t *halo)
{
    const mgi_peer_table_t *peer_table = &halo->comm->peer_table;
    bool *ranks;
    MGI_TRY(mgi_pool_new(&halo->pool, ranks, (size_t)peer_table->rank_count));
    halo->needs.ranks = ranks;
    EACH_HALO_MEMBER (member, halo) {
        uint64_t shared_bytes = 0;
        for (int code = 0; code < CODES; code++) {
            const int far = mgi_endpoint_beside(halo->lattice, member->endpoint, code);
            if (far >= 0 && (halo->is_wanted[code] || halo->is_wanted[CODES - 1 - code]))
                MGI_TRY(add_neighbour(halo, member, far));
        }
        EACH_NEIGHBOUR (neighbour, member) {
            ranks[peer_table->rank_of[neighbour->endpoint]] = true;
            if (shares_inbox(halo, member, neighbour)) {
                neighbour->inbox_handle = (inbox_handle_t){true, .address = shared_bytes};
                /* Room for two halves, or for a swapped buffer: the way is not known yet. */
                shared_bytes += mgi_max(2 * mgi_room_for(neighbour->in_bytes),
                                        mgi_room_for(neighbour->out_bytes));
            }
        }
        halo->needs.shared_bytes = mgi_max(halo->needs.shared_bytes, shared_bytes);
    }
    halo->why_not_direct = find_why_not_direct(halo);
    MGI_TRY(allocate_on_gpus(halo));
    if (probe_nic_direct(halo) == MGI_OK)
        return MGI_OK;
    if (!(halo->why_not_direct = mgi_pool_format(&halo->pool, "%s", mgi_last_error())))
        return MGI_ERR_NO_MEMORY;
    mgi_nic_direct_release(&halo->nic_direct);
    return allocate_on_gpus(halo);
}

/* A member's one descriptor serves all its neighbours. */
static void write_inbox_handle(const mgi_halo_t *halo, const member_t *member,
                               neighbour_t *neighbour, int *descriptor)
{
    inbox_handle_t *inbox_handle = &neighbour->inbox_handle;
    if (inbox_handle->can_be_mapped) {
        neighbour->inbox = mgi_shared_of(halo->messenger, member->endpoint) + inbox_handle->address;
    } else if (neighbour->inbox && neighbour->transport == MGI_TRANSPORT_PEER) {
        *inbox_handle = (inbox_handle_t){true, .address = (uintptr_t)neighbour->inbox};
    } else if (neighbour->inbox && mgi_transport_is_in_gpu(neighbour->transport)) {
        int made = -1;
        inbox_handle->can_be_mapped =
            (neighbour->transport == MGI_TRANSPORT_IPC
                 ? mgi_region_export(member->gpu_memory, &inbox_handle->handle, &made)
                 : mgi_region_export_to_fabric(member->gpu_memory, &inbox_handle->handle)) ==
            MGI_OK;
        inbox_handle->handle.offset += (uint64_t)(neighbour->inbox - member->gpu_memory->base);
        if (!inbox_handle->can_be_mapped)
            mgi_warn("endpoint %d cannot share its halo buffers, since %s", member->endpoint,
                     mgi_last_error());
        if (*descriptor < 0)
            *descriptor = made;
        else
            mgi_close(&made);
    }
}

/* A message cannot carry a file descriptor. If one is lost here, mapping it fails later. */
static void exchange_descriptors(const mgi_halo_t *halo, int *descriptors)
{
    const mgi_comm_t *comm = halo->comm;
    for (int rank = 0; rank < comm->peer_table.rank_count; rank++) {
        bool is_needed = false;
        EACH_HALO_MEMBER (member, halo) {
            EACH_NEIGHBOUR (neighbour, member)
                is_needed |= comm->peer_table.rank_of[neighbour->endpoint] == rank &&
                             (neighbour->inbox_handle.handle.kind == MGI_HANDLE_DESCRIPTOR ||
                              neighbour->far_inbox_handle.handle.kind == MGI_HANDLE_DESCRIPTOR);
        }
        if (is_needed && mgi_messenger_peer_kind(halo->messenger, rank) == PEER_ON_HOST)
            mgi_descriptors_exchange(comm, rank, mgi_messenger_number(halo->messenger),
                                     descriptors);
    }
    if (comm->peers)
        mgi_peers_close_unaccepted(comm->peers);
}

static int rank_of(const mgi_halo_t *halo, const neighbour_t *neighbour)
{
    return halo->comm->peer_table.rank_of[neighbour->endpoint];
}

/* Returns the neighbour's inbox; or NULL, with the reason as the last error. */
static char *map_inbox(const mgi_halo_t *halo, const member_t *member, neighbour_t *neighbour,
                       int descriptor)
{
    const inbox_handle_t *inbox_handle = &neighbour->far_inbox_handle;
    const int rank = rank_of(halo, neighbour);
    const mgi_peer_kind_t kind = mgi_messenger_peer_kind(halo->messenger, rank);
    if (kind == PEER_REMOTE && neighbour->transport != MGI_TRANSPORT_FABRIC) {
        neighbour->transport = mgi_messenger_peer_transport(halo->messenger, rank);
        mgi_set_error("%s", halo->why_not_direct ? halo->why_not_direct
                                                 : "it shares no memory with the other");
        return NULL;
    }
    mgi_set_error("the other endpoint has no GPU memory that this one may map");
    if (!inbox_handle->can_be_mapped)
        return NULL;
    if (member->device == MGI_CPU)
        return mgi_shared_of(halo->messenger, neighbour->endpoint) + inbox_handle->address;
    if (kind == PEER_SELF)
        return (char *)(uintptr_t)inbox_handle->address;
    return mgi_handles_map(halo->comm, member->device, &inbox_handle->handle, descriptor,
                           &neighbour->mapping) == MGI_OK
               ? neighbour->mapping->base
               : NULL;
}

static void choose_way(mgi_halo_t *halo, const member_t *member, neighbour_t *neighbour,
                       int descriptor)
{
    const bool is_direct = is_nic_direct(halo, member, neighbour);
    char *inbox = map_inbox(halo, member, neighbour, descriptor);
    if (inbox)
        neighbour->outbox = inbox;
    neighbour->way = inbox ? HALO_STORES : is_direct ? HALO_NIC_DIRECT : HALO_STAGED;
    if (neighbour->way == HALO_STAGED && member->device != MGI_CPU)
        neighbour->why_staged = mgi_pool_format(&halo->pool, "%s", mgi_last_error());
    if (neighbour->why_staged && neighbour->transport == MGI_TRANSPORT_UCX)
        mgi_warn_of_staging(halo->lattice->comm, member->endpoint, neighbour->why_staged);
    else if (neighbour->why_staged && mgi_transport_is_in_gpu(neighbour->transport))
        mgi_warn("the halo from endpoint %d to %d goes through host memory, since %s",
                 member->endpoint, neighbour->endpoint, neighbour->why_staged);
    if (!inbox && neighbour->transport == MGI_TRANSPORT_FABRIC)
        neighbour->transport =
            mgi_messenger_peer_transport(halo->messenger, rank_of(halo, neighbour));
}

static mgi_status_t add_strided_copies(mgi_halo_t *halo, member_t *member,
                                       const neighbour_t *neighbour)
{
    const side_t own = {.member = member};
    const int far = neighbour->endpoint;
    device_group_t *device_group = member->device_group;
    if (neighbour->way == HALO_COPY)
        return mgi_halo_add_copies(
            halo, member->endpoint, far, own, (side_t){.member = mgi_halo_member(halo, far)},
            device_group->device == MGI_CPU ? &device_group->copy : &device_group->pack, NULL);
    side_t out = {NULL, neighbour->outbox,
                  neighbour->way == HALO_STORES ? mgi_room_for(neighbour->out_bytes) : 0};
    side_t in = {NULL, neighbour->inbox, mgi_room_for(neighbour->in_bytes)};
    /*
     * Two CPU endpoints that have mapped each other's inboxes swap them instead of using two
     * halves. Each packs into the buffer that it unpacked last, which is still in its cache.
     */
    if (member->device == MGI_CPU && neighbour->way == HALO_STORES &&
        neighbour->far_way == HALO_STORES) {
        out.flip = (uintptr_t)neighbour->inbox - (uintptr_t)neighbour->outbox;
        in.flip = -out.flip;
    }
    MGI_TRY(mgi_halo_add_copies(halo, member->endpoint, far, own, out, &device_group->pack, NULL));
    return mgi_halo_add_copies(halo, far, member->endpoint, in, own, &member->unpack, NULL);
}

static mgi_status_t choose_ways(mgi_halo_t *halo, int *descriptors)
{
    EACH_HALO_MEMBER (member, halo) {
        MGI_TRY(mgi_messenger_mailbox(halo->messenger, member->endpoint, &member->box));
        EACH_NEIGHBOUR (neighbour, member)
            write_inbox_handle(halo, member, neighbour, &descriptors[member->endpoint]);
    }
    MGI_TRY(mgi_halo_exchange_field(halo, INBOX_HANDLE_TAG, offsetof(neighbour_t, inbox_handle),
                                    offsetof(neighbour_t, far_inbox_handle),
                                    sizeof(inbox_handle_t)));
    exchange_descriptors(halo, descriptors);
    EACH_HALO_MEMBER (member, halo) {
        EACH_NEIGHBOUR (neighbour, member) {
            if (neighbour->way != HALO_COPY)
                choose_way(halo, member, neighbour, descriptors[neighbour->endpoint]);
        }
    }
    return MGI_OK;
}

mgi_status_t mgi_ways_connect(mgi_halo_t *halo)
{
    int *descriptors;
    MGI_TRY(mgi_descriptors_create(&halo->pool, halo->comm, &descriptors));
    const mgi_status_t status = choose_ways(halo, descriptors);
    mgi_descriptors_close(halo->comm, descriptors);
    MGI_TRY(status);
    MGI_TRY(mgi_halo_exchange_field(halo, WAY_TAG, offsetof(neighbour_t, way),
                                    offsetof(neighbour_t, far_way), sizeof(uint64_t)));
    EACH_HALO_MEMBER (member, halo) {
        MGI_TRY(allocate(halo, member,
                         member->device == MGI_CPU ? MGI_MEMORY_HOST : MGI_MEMORY_PINNED,
                         &member->host_memory));
        EACH_NEIGHBOUR (neighbour, member)
            MGI_TRY(add_strided_copies(halo, member, neighbour));
    }
    return MGI_OK;
}
