#include "net/gate.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_HANDSHAKE_MS 250

typedef struct mgi_stranger {
    struct mgi_stranger *newer;
    mgi_gate_t *gate;
    struct event *event;
    mgi_session_t session;
    mgi_address_t from;
    uint64_t deadline;
    mgi_key_t challenge;
    size_t received;
    struct {
        mgi_frame_header_t header;
        mgi_proof_t proof;
    } frame;
} stranger_t;

static void dismiss(stranger_t *stranger)
{
    stranger_t **link = &stranger->gate->oldest;
    while (*link != stranger)
        link = &(*link)->newer;
    *link = stranger->newer;
    stranger->gate->stranger_count--;
    if (stranger->event)
        event_free(stranger->event);
    mgi_session_close(&stranger->session);
    free(stranger);
}

static void refuse(stranger_t *stranger, mgi_status_t status)
{
    const mgi_gate_t *gate = stranger->gate;
    mgi_error_body_t body;
    const mgi_frame_t frame = mgi_frame_of_error(status, &body);
    if (gate->refused)
        gate->refused(gate->context, &stranger->from);
    if (!stranger->session.records)
        mgi_frame_send(&stranger->session, frame, MGI_AT_ONCE);
    dismiss(stranger);
}

static mgi_status_t read_proof(stranger_t *stranger)
{
    const mgi_frame_header_t *header = &stranger->frame.header;
    const ssize_t got =
        recv(stranger->session.socket, (char *)&stranger->frame + stranger->received,
             sizeof(stranger->frame) - stranger->received, 0);
    if (got <= 0)
        return mgi_socket_verdict(got);
    stranger->received += (size_t)got;
    if (stranger->received < sizeof(*header))
        return MGI_AGAIN;
    MGI_TRY(mgi_frame_check(*header, sizeof(mgi_proof_t)));
    if (header->opcode != MGI_OP_PROOF || header->bytes != sizeof(mgi_proof_t))
        return mgi_fail(MGI_ERR_INVALID, "the first frame must be a proof of the token");
    return stranger->received < sizeof(stranger->frame) ? MGI_AGAIN : MGI_OK;
}

static mgi_status_t examine(stranger_t *stranger)
{
    const mgi_gate_t *gate = stranger->gate;
    MGI_TRY(read_proof(stranger));
    MGI_TRY(mgi_proof_check(&gate->credentials.key, &stranger->challenge, &stranger->frame.proof));
    MGI_TRY(gate->approve(gate->context, stranger->frame.proof.greeting));
    return mgi_welcome_send(&stranger->session, &gate->credentials, &stranger->challenge,
                            &stranger->frame.proof);
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
    (void)socket;
    (void)what;
    stranger_t *stranger = context;
    const mgi_gate_t *gate = stranger->gate;
    const mgi_status_t status = examine(stranger);
    if (status == MGI_OK) {
        const mgi_greeting_t greeting = stranger->frame.proof.greeting;
        const mgi_session_t session = stranger->session;
        stranger->session = MGI_NO_SESSION;
        dismiss(stranger);
        gate->admit(gate->context, session, greeting);
    } else if (status != MGI_AGAIN) {
        refuse(stranger, status);
    }
}

static mgi_status_t challenge(stranger_t *stranger)
{
    MGI_TRY(mgi_check_user(stranger->session.socket, &stranger->gate->credentials.key));
    stranger->event = event_new(stranger->gate->loop->base, stranger->session.socket,
                                EV_READ | EV_PERSIST, on_readable, stranger);
    if (!stranger->event || event_add(stranger->event, NULL) != 0)
        return mgi_fail(MGI_AGAIN, "the listener has no memory for a connection");
    MGI_TRY(mgi_random(&stranger->challenge, sizeof(mgi_key_t)));
    return mgi_frame_send(
        &stranger->session,
        (mgi_frame_t){MGI_OP_CHALLENGE, (char *)&stranger->challenge, sizeof(mgi_key_t)},
        MGI_AT_ONCE);
}

static void make_room(const mgi_gate_t *gate)
{
    refuse(gate->oldest, mgi_fail(MGI_AGAIN, "too many handshakes are unfinished; try again"));
}

/* A rank's own handshake is over long before. */
static bool is_slow(const stranger_t *stranger)
{
    return mgi_ms_until(stranger->deadline) < MGI_HANDSHAKE_MS - SLOW_HANDSHAKE_MS;
}

/* Spends the spare descriptor to tell a caller why it is not served, since it would else wait. */
static void turn_away(mgi_gate_t *gate, int listener, int error)
{
    mgi_error_body_t body;
    mgi_address_t from;
    int socket;
    mgi_descriptor_failure(error);
    const mgi_frame_t frame = mgi_frame_of_error(MGI_ERR_SYSTEM, &body);
    if (gate->starved)
        gate->starved(gate->context);
    mgi_close(&gate->spare);
    if (mgi_socket_accept(listener, &socket, &from) == MGI_OK) {
        mgi_frame_send(&(mgi_session_t){socket, NULL}, frame, MGI_AT_ONCE);
        mgi_close(&socket);
    }
    mgi_bell_create(&gate->spare);
}

static void on_caller(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    mgi_gate_t *gate = context;
    stranger_t *stranger = calloc(1, sizeof(*stranger)), **link = &gate->oldest;
    mgi_status_t status =
        stranger ? mgi_socket_accept(listener, &stranger->session.socket, &stranger->from)
                 : MGI_ERR_NO_MEMORY;
    if (status != MGI_OK) {
        const int error = errno;
        free(stranger);
        if (status != MGI_AGAIN && gate->oldest && is_slow(gate->oldest))
            make_room(gate);
        else if (status == MGI_ERR_SYSTEM && mgi_is_shortage(error) && !gate->oldest &&
                 gate->spare >= 0)
            turn_away(gate, listener, error);
        else if (status != MGI_AGAIN) /* The next tick tries again. */
            event_del(event_base_get_running_event(gate->loop->base));
        return;
    }
    if (gate->oldest && gate->stranger_count == MGI_MAX_STRANGERS)
        make_room(gate);
    while (*link)
        link = &(*link)->newer;
    *link = stranger;
    gate->stranger_count++;
    stranger->gate = gate;
    stranger->deadline = mgi_after_ms(mgi_now(), MGI_HANDSHAKE_MS);
    if ((status = challenge(stranger)) != MGI_OK)
        refuse(stranger, status);
}

mgi_status_t mgi_gate_listen(mgi_gate_t *gate, mgi_address_t *address)
{
    int listener;
    if (gate->listener_count == MGI_MAX_LISTENERS)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "there are too many NICs; set MGI_NETWORK_IFACES");
    MGI_TRY(mgi_socket_listen(address, &listener));
    struct event *event =
        event_new(gate->loop->base, listener, EV_READ | EV_PERSIST, on_caller, gate);
    if (!event) {
        mgi_close(&listener);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a listener");
    }
    gate->listeners[gate->listener_count++] = event;
    event_add(event, NULL);
    return gate->listener_count == 1 ? mgi_bell_create(&gate->spare) : MGI_OK;
}

void mgi_gate_tick(mgi_gate_t *gate)
{
    if (gate->listener_count && gate->spare < 0)
        mgi_bell_create(&gate->spare);
    for (uint32_t i = 0; i < gate->listener_count; i++)
        event_add(gate->listeners[i], NULL);
    for (stranger_t *at = gate->oldest, *newer; at && at->deadline < gate->loop->ticked_at;
         at = newer) {
        newer = at->newer;
        refuse(at, mgi_fail(MGI_ERR_TIMEOUT, "the handshake took over %d ms", MGI_HANDSHAKE_MS));
    }
}

void mgi_gate_close(mgi_gate_t *gate)
{
    for (stranger_t *at = gate->oldest, *newer; at; at = newer) {
        newer = at->newer;
        dismiss(at);
    }
    if (gate->listener_count)
        mgi_close(&gate->spare);
    while (gate->listener_count) {
        struct event *event = gate->listeners[--gate->listener_count];
        int listener = event_get_fd(event);
        event_free(event);
        mgi_close(&listener);
    }
}
