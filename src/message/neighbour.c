/* Access to another process of this host: its rings, its host memory and its GPU memory. */
#include "base/log.h"
#include "device/shared.h"
#include "message/messenger.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

typedef struct memory_info {
    uint64_t token_address, token;
} memory_info_t;

// NOLINTNEXTLINE(readability-non-const-parameter): it is written when reading
static bool copy_across(pid_t process, bool writes, void *own, uint64_t far, size_t bytes)
{
    const struct iovec here = {own, bytes}, there = {(void *)(uintptr_t)far, bytes};
    errno = EFAULT;
    return (writes ? process_vm_writev : process_vm_readv)(process, &here, 1, &there, 1, 0) ==
           (ssize_t)bytes;
}

static mgi_status_t send_memory_info(const mgi_messenger_t *self, int socket,
                                     mgi_wait_limit_t wait_limit)
{
    const memory_info_t info = {(uintptr_t)&self->token, self->token};
    MGI_TRY(mgi_socket_send(socket, &info, sizeof(info), self->descriptor, wait_limit));
    MGI_TRY(mgi_socket_send(socket, "", 1, self->thread->doorbell, wait_limit));
    return mgi_socket_send(socket, "", 1, self->thread->lifeline[0], wait_limit);
}

static mgi_status_t receive_once(int socket, mgi_wait_limit_t wait_limit, int *kept)
{
    int descriptor;
    MGI_TRY(mgi_socket_receive(socket, &(char){0}, 1, &descriptor, wait_limit));
    if (*kept < 0)
        *kept = descriptor;
    else
        mgi_close(&descriptor);
    return MGI_OK;
}

static mgi_status_t receive_memory_info(const mgi_messenger_t *self, int rank,
                                        mgi_wait_limit_t wait_limit, memory_info_t *info,
                                        int *memory)
{
    neighbour_link_t *neighbour = &self->thread->neighbours[rank];
    const int socket = self->peers[rank].socket;
    MGI_TRY(mgi_socket_receive(socket, info, sizeof(*info), memory, wait_limit));
    MGI_TRY(receive_once(socket, wait_limit, &neighbour->doorbell));
    return receive_once(socket, wait_limit, &neighbour->lifeline);
}

/*
 * The two ranks take turns, and each serves one neighbour at a time, because descriptors in flight
 * count against `ulimit -n` across all of a user's processes.
 */
mgi_status_t mgi_neighbour_map(mgi_messenger_t *self, int rank)
{
    const mgi_peer_table_t *peer_table = &self->comm->peer_table;
    const mgi_wait_limit_t wait_limit = {
        mgi_after_ms(mgi_now(), self->comm->settings.values[MGI_SETTING_HEARTBEAT_MS]), -1};
    peer_t *peer = &self->peers[rank];
    const size_t bytes = (size_t)peer_table->ranks[rank].endpoint_count * self->workspace_bytes;
    memory_info_t info;
    uint64_t token = 0;
    int descriptor = -1;
    mgi_status_t status =
        peer_table->rank < rank ? send_memory_info(self, peer->socket, wait_limit) : MGI_OK;
    if (status == MGI_OK)
        status = receive_memory_info(self, rank, wait_limit, &info, &descriptor);
    if (status == MGI_OK && peer_table->rank > rank)
        status = send_memory_info(self, peer->socket, wait_limit);
    if (status == MGI_OK)
        status = mgi_shared_map(self->thread->neighbours[rank].lifeline < 0 ? -1 : descriptor,
                                bytes, &peer->memory);
    peer->process = mgi_socket_process(peer->socket);
    mgi_close(&peer->socket);
    mgi_close(&descriptor);
    MGI_TRY(status);
    madvise(peer->memory, bytes, MADV_NOHUGEPAGE);
    peer->can_attach =
        self->comm->settings.values[MGI_SETTING_ATTACH] && peer->process > 0 &&
        copy_across(peer->process, false, &token, info.token_address, sizeof(token)) &&
        token == info.token;
    return MGI_OK;
}

/* The lifeline is not enough: a child started by vfork() or clone() may keep it open. */
bool mgi_neighbour_is_dead(const link_t *link)
{
    const peer_t *peer = link->peer;
    struct pollfd watched = {link->box->messenger->thread->neighbours[link->rank].lifeline, POLLIN,
                             0};
    return peer->kind == PEER_ON_HOST &&
           (poll(&watched, 1, 0) > 0 ||
            (peer->process > 0 && kill(peer->process, 0) != 0 && errno == ESRCH));
}

/* EFAULT concerns only this buffer, since some kinds of memory cannot be attached. */
bool mgi_neighbour_attach(link_t *link, bool writes, void *own, uint64_t far, size_t bytes)
{
    const bool has_copied = copy_across(link->peer->process, writes, own, far, bytes);
    if (has_copied)
        link->box->stats.attach_bytes += bytes;
    else if (errno != EFAULT)
        link->peer->can_attach = false;
    return has_copied;
}

/* ---- CUDA IPC ------------------------------------------------------------------------------ */

static void unmap(mapping_t *mapping)
{
    mgi_region_destroy(mapping->region);
    *mapping = (mapping_t){0};
}

void mgi_mappings_release(mgi_mailbox_t *box, int rank)
{
    for (mapping_t *at = box->mappings; at < box->mappings + MAX_MAPPINGS; at++) {
        if (at->region && !at->users && (rank == MGI_EVERY || at->rank == rank))
            unmap(at);
    }
}

/* A new handle at a known address means that the earlier allocation has been freed. */
static mapping_t *find_mapping(const mgi_request_t *request, const mgi_gpu_handle_t *handle)
{
    mgi_mailbox_t *box = request->box;
    const uint64_t far_base = request->far.address - handle->offset;
    mapping_t *oldest = NULL;
    for (mapping_t *at = box->mappings; at < box->mappings + MAX_MAPPINGS; at++) {
        if (at->region && at->rank == request->link->rank && at->far_base == far_base &&
            at->region->gpu == request->gpu) {
            if (memcmp(at->region->handle.bytes, handle->bytes, sizeof(handle->bytes)) == 0)
                return at;
            if (!at->users)
                unmap(at);
        }
        if (!at->users && (!oldest || at->used_at < oldest->used_at))
            oldest = at;
    }
    if (!oldest)
        return NULL;
    mgi_region_t wanted = {.kind = MGI_MEMORY_GPU,
                           .gpu = request->gpu,
                           .ops = box->copier.ops,
                           .origin = MGI_ORIGIN_FOREIGN};
    memcpy(wanted.handle.bytes, handle->bytes, sizeof(handle->bytes));
    unmap(oldest);

    /* A stale mapping of a freed allocation may be in the way, so release unused ones and retry. */
    if (mgi_region_create(&wanted, &oldest->region) != MGI_OK) {
        mgi_mappings_release(box, request->link->rank);
        if (mgi_region_create(&wanted, &oldest->region) != MGI_OK) {
            if (!atomic_exchange(&request->link->peer->has_failed_to_map, true))
                mgi_warn(
                    "a message between this GPU and rank %d's goes through host memory, since %s",
                    request->link->rank, mgi_last_error());
            return NULL;
        }
    }
    oldest->rank = request->link->rank;
    oldest->far_base = far_base;
    return oldest;
}

/* Mapping takes far longer than most copies, so the latest mappings are kept. */
char *mgi_mapping_take(mgi_request_t *request)
{
    const mgi_gpu_handle_t *handle = request->far_extra;
    if (request->far.extra_bytes != sizeof(*handle) || !mgi_request_may_use_ipc(request) ||
        !(request->mapping = find_mapping(request, handle)))
        return NULL;
    request->mapping->users++;
    request->mapping->used_at = ++request->box->serial;
    return request->mapping->region->base + handle->offset;
}
