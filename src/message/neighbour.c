/* Reaching another process of this host: its rings, its host memory and its GPU memory. */
#include "base/log.h"
#include "device/shared.h"
#include "message/messenger.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

typedef struct card {
    uint64_t token_address, token;
} card_t;

// NOLINTNEXTLINE(readability-non-const-parameter): it is written when reading
static bool copy_across(pid_t process, bool writes, void *own, uint64_t far, size_t bytes)
{
    const struct iovec here = {own, bytes}, there = {(void *)(uintptr_t)far, bytes};
    errno = EFAULT;
    return (writes ? process_vm_writev : process_vm_readv)(process, &here, 1, &there, 1, 0) ==
           (ssize_t)bytes;
}

static mgi_status_t send_card(const mgi_messenger_t *self, int socket, mgi_patience_t patience)
{
    const card_t card = {(uintptr_t)&self->token, self->token};
    MGI_TRY(mgi_socket_send(socket, &card, sizeof(card), self->descriptor, patience));
    MGI_TRY(mgi_socket_send(socket, "", 1, self->thread->doorbell, patience));
    return mgi_socket_send(socket, "", 1, self->thread->lifeline[0], patience);
}

static mgi_status_t receive_once(int socket, mgi_patience_t patience, int *kept)
{
    int descriptor;
    MGI_TRY(mgi_socket_receive(socket, &(char){0}, 1, &descriptor, patience));
    if (*kept < 0)
        *kept = descriptor;
    else
        mgi_close(&descriptor);
    return MGI_OK;
}

static mgi_status_t receive_card(const mgi_messenger_t *self, int rank, mgi_patience_t patience,
                                 card_t *card, int *memory)
{
    neighbour_link_t *neighbour = &self->thread->neighbours[rank];
    const int socket = self->contacts[rank].socket;
    MGI_TRY(mgi_socket_receive(socket, card, sizeof(*card), memory, patience));
    MGI_TRY(receive_once(socket, patience, &neighbour->doorbell));
    return receive_once(socket, patience, &neighbour->lifeline);
}

/*
 * The two take turns, and each serves one neighbour at a time: a user's descriptors in flight count
 * against `ulimit -n`, in all processes together.
 */
mgi_status_t mgi_neighbour_map(mgi_messenger_t *self, int rank)
{
    const mgi_directory_t *directory = &self->roster->directory;
    const mgi_patience_t patience = {
        mgi_after_ms(mgi_now(), self->roster->settings.values[MGI_SETTING_HEARTBEAT_MS]), -1};
    contact_t *contact = &self->contacts[rank];
    const size_t bytes = (size_t)directory->ranks[rank].endpoint_count * self->home_bytes;
    card_t card;
    uint64_t token = 0;
    int descriptor = -1;
    mgi_status_t status =
        directory->rank < rank ? send_card(self, contact->socket, patience) : MGI_OK;
    if (status == MGI_OK)
        status = receive_card(self, rank, patience, &card, &descriptor);
    if (status == MGI_OK && directory->rank > rank)
        status = send_card(self, contact->socket, patience);
    if (status == MGI_OK)
        status = mgi_shared_map(self->thread->neighbours[rank].lifeline < 0 ? -1 : descriptor,
                                bytes, &contact->memory);
    contact->process = mgi_socket_process(contact->socket);
    mgi_close(&contact->socket);
    mgi_close(&descriptor);
    MGI_TRY(status);
    madvise(contact->memory, bytes, MADV_NOHUGEPAGE);
    contact->can_attach =
        self->roster->settings.values[MGI_SETTING_ATTACH] && contact->process > 0 &&
        copy_across(contact->process, false, &token, card.token_address, sizeof(token)) &&
        token == card.token;
    return MGI_OK;
}

/* A child that it has started by vfork() or clone() may keep its lifeline open. */
bool mgi_neighbour_is_dead(const link_t *link)
{
    const contact_t *contact = link->contact;
    struct pollfd watched = {link->box->messenger->thread->neighbours[link->rank].lifeline, POLLIN,
                             0};
    return contact->kind == CONTACT_NEIGHBOUR &&
           (poll(&watched, 1, 0) > 0 ||
            (contact->process > 0 && kill(contact->process, 0) != 0 && errno == ESRCH));
}

/* Some kinds of memory cannot be attached, which says nothing of the next buffer. */
bool mgi_neighbour_attach(link_t *link, bool writes, void *own, uint64_t far, size_t bytes)
{
    const bool has_copied = copy_across(link->contact->process, writes, own, far, bytes);
    if (has_copied)
        link->box->stats.attach_bytes += bytes;
    else if (errno != EFAULT)
        link->contact->can_attach = false;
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
    for (mapping_t *at = box->mappings; at < box->mappings + MOST_MAPPINGS; at++) {
        if (at->region && !at->users && (rank == MGI_EVERY || at->rank == rank))
            unmap(at);
    }
}

/* An allocation at the address of an earlier one has another handle, and that one has been freed.
 */
static mapping_t *find_mapping(const mgi_request_t *request, const mgi_gpu_handle_t *handle)
{
    mgi_mailbox_t *box = request->box;
    const uint64_t far_base = request->far.address - handle->offset;
    mapping_t *oldest = NULL;
    for (mapping_t *at = box->mappings; at < box->mappings + MOST_MAPPINGS; at++) {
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

    /* One that has been freed may still lie where this one must go. */
    if (mgi_region_create(&wanted, &oldest->region) != MGI_OK) {
        mgi_mappings_release(box, request->link->rank);
        if (mgi_region_create(&wanted, &oldest->region) != MGI_OK) {
            if (!atomic_exchange(&request->link->contact->has_failed_to_map, true))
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
