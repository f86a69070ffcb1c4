/* Calling on a crossing, and turning the socket into a pipe. */
#include "base/thread.h"
#include "flow/stream.h"
#include "transport/transport.h"

#include <stdio.h>
#include <string.h>

void mgi_crossing_device(const mgi_directory_t *directory, const mgi_crossing_t *crossing,
                         int socket, char device[MGI_DEVICE_NAME_BYTES])
{
    const mgi_contact_t *nic = mgi_crossing_nic(directory, crossing, directory->rank);
    const mgi_rank_t *own = &directory->ranks[directory->rank];
    mgi_address_t near = {.length = sizeof(near.local)};
    if (nic && nic->rdma) {
        snprintf(device, MGI_DEVICE_NAME_BYTES, "%s%s", nic->nic,
                 strchr(nic->nic, ':') ? "" : ":1");
        return;
    }
    if (getsockname(socket, &near.any, &near.length) != 0 && own->contacts.count)
        near = (nic ? nic : own->contacts.items)->address;
    if (!mgi_interface_of_address(&near, device))
        snprintf(device, MGI_DEVICE_NAME_BYTES, "lo");
}

void mgi_joint_close(joint_t *joint, mgi_status_t failure)
{
    joint->failure = failure;
    snprintf(joint->why, sizeof(joint->why), "%s", mgi_last_error());
    mgi_dialling_cancel(&joint->dialling);
    if (joint->pipe)
        joint->ops->close(joint->carrier, joint->pipe);
    joint->pipe = NULL;
}

static mgi_status_t find_carrier(stream_t *stream, joint_t *joint, int socket)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    const bool is_ucx = joint->crossing->transport == MGI_TRANSPORT_UCX;
    carrier_t wanted = {is_ucx ? &mgi_pipe_ucx : &mgi_pipe_tcp, NULL, ""}, *at = stream->carriers;
    if (is_ucx)
        mgi_crossing_device(design->directory, joint->crossing, socket, wanted.device);
    while (at < stream->carriers + stream->carrier_count && strcmp(at->device, wanted.device) != 0)
        at++;
    if (at == stream->carriers + sizeof(stream->carriers) / sizeof(carrier_t))
        return mgi_fail(MGI_ERR_NO_ROUTE, "it would take too many NICs; set MGI_NETWORK_IFACES");
    if (at == stream->carriers + stream->carrier_count) {
        MGI_TRY(wanted.ops->create(wanted.device, design->gpu_memory,
                                   is_ucx ? design->gpu_memory_count : 0, &wanted.handle));
        stream->carriers[stream->carrier_count++] = wanted;
    }
    joint->ops = at->ops;
    joint->carrier = at->handle;
    return MGI_OK;
}

void mgi_joint_open(stream_t *stream, joint_t *joint, int socket)
{
    mgi_status_t status = find_carrier(stream, joint, socket);
    if (status == MGI_OK)
        status = joint->ops->connect(joint->carrier, socket, joint->is_expendable, &joint->pipe);
    else
        mgi_close(&socket);
    if (status != MGI_OK)
        mgi_joint_close(joint, status);
}

/*
 * A rail among several keeps to its NICs, unless RDMA carries it and the socket only introduces the
 * two ends. A lone rail takes whichever address answers.
 */
static const mgi_address_t *choose_address(const stream_t *stream, const joint_t *joint,
                                           const mgi_address_t **from)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    const mgi_directory_t *directory = design->directory;
    const int callee = joint->crossing->callee;
    const mgi_rank_t *rank = &directory->ranks[callee];
    const mgi_contact_t *nic = mgi_crossing_nic(directory, joint->crossing, callee);
    const mgi_contact_t *own = mgi_crossing_nic(directory, joint->crossing, directory->rank);
    const bool is_pinned = joint->is_expendable && nic &&
                           !(nic->rdma && joint->crossing->transport == MGI_TRANSPORT_UCX);
    for (uint32_t tried = 0; tried < rank->contacts.count + 2; tried++) {
        const uint32_t turn =
            is_pinned ? 0 : (joint->attempts + tried) % (rank->contacts.count + 2);
        const mgi_address_t *to = turn == 0   ? (nic ? &nic->address : NULL)
                                  : turn == 1 ? mgi_peers_address(design->peers, callee)
                                              : &rank->contacts.items[turn - 2].address;
        *from = turn == 0 && own && own->address.length ? &own->address : NULL;
        if (to && mgi_rank_may_answer_at(directory, callee, to))
            return to;
    }
    return NULL;
}

void mgi_joint_dial(stream_t *stream, joint_t *joint, uint64_t timeout_ms)
{
    const mgi_flow_design_t *design = &stream->flow->design;
    const mgi_address_t *from, *to = choose_address(stream, joint, &from);
    const mgi_greeting_t greeting = {
        joint->crossing->caller, joint->crossing->callee, design->channel,
        MGI_RAIL_CALL | (joint->rail_number * MGI_MAX_STREAMS + stream->index)};
    joint->attempts++;
    if (!to)
        mgi_set_error("it listens on loopback only");
    if (!to || mgi_dialling_begin(&joint->dialling, to, from, mgi_peers_key(design->peers),
                                  greeting, mgi_after_ms(mgi_now(), timeout_ms)) != MGI_OK)
        mgi_joint_close(joint, MGI_ERR_PEER);
}

bool mgi_joint_pump(stream_t *stream, joint_t *joint)
{
    int socket;
    if (joint->dialling.step == MGI_NOT_DIALLING)
        return false;
    if (mgi_dialling_poll(&joint->dialling, &socket) != MGI_OK)
        mgi_joint_close(joint, MGI_ERR_PEER);
    else if (socket >= 0)
        mgi_joint_open(stream, joint, socket);
    return joint->dialling.step == MGI_NOT_DIALLING;
}
