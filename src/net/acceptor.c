#include "net/acceptor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_HANDSHAKE_MS 250

typedef struct mgi_pending_conn {
    struct mgi_pending_conn *newer;
    mgi_acceptor_t *acceptor;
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
} pending_conn_t;

static void free_pending(pending_conn_t *pending)
{
    pending_conn_t **link = &pending->acceptor->oldest;
    while (*link != pending)
        link = &(*link)->newer;
    *link = pending->newer;
    pending->acceptor->pending_conn_count--;
    if (pending->event)
        event_free(pending->event);
    mgi_session_close(&pending->session);
    free(pending);
}

static void refuse(pending_conn_t *pending, mgi_status_t status)
{
    const mgi_acceptor_t *acceptor = pending->acceptor;
    mgi_error_body_t body;
    const mgi_frame_t frame = mgi_frame_of_error(status, &body);
    if (acceptor->refused)
        acceptor->refused(acceptor->context, &pending->from);
    if (!pending->session.records)
        mgi_frame_send(&pending->session, frame, MGI_AT_ONCE);
    free_pending(pending);
}

static mgi_status_t read_proof(pending_conn_t *pending)
{
    const mgi_frame_header_t *header = &pending->frame.header;
    const ssize_t got = recv(pending->session.socket, (char *)&pending->frame + pending->received,
                             sizeof(pending->frame) - pending->received, 0);
    if (got <= 0)
        return mgi_socket_status(got);
    pending->received += (size_t)got;
    if (pending->received < sizeof(*header))
        return MGI_AGAIN;
    MGI_TRY(mgi_frame_check(*header, sizeof(mgi_proof_t)));
    if (header->opcode != MGI_OP_PROOF || header->bytes != sizeof(mgi_proof_t))
        return mgi_fail(MGI_ERR_INVALID, "the first frame must be a proof of the token");
    return pending->received < sizeof(pending->frame) ? MGI_AGAIN : MGI_OK;
}

static mgi_status_t finish_handshake(pending_conn_t *pending)
{
    const mgi_acceptor_t *acceptor = pending->acceptor;
    MGI_TRY(read_proof(pending));
    MGI_TRY(
        mgi_proof_check(&acceptor->credentials.key, &pending->challenge, &pending->frame.proof));
    MGI_TRY(acceptor->approve(acceptor->context, pending->frame.proof.hello));
    return mgi_welcome_send(&pending->session, &acceptor->credentials, &pending->challenge,
                            &pending->frame.proof);
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
    (void)socket;
    (void)what;
    pending_conn_t *pending = context;
    const mgi_acceptor_t *acceptor = pending->acceptor;
    const mgi_status_t status = finish_handshake(pending);
    if (status == MGI_OK) {
        const mgi_hello_t hello = pending->frame.proof.hello;
        const mgi_session_t session = pending->session;
        pending->session = MGI_NO_SESSION;
        free_pending(pending);
        acceptor->admit(acceptor->context, session, hello);
    } else if (status != MGI_AGAIN) {
        refuse(pending, status);
    }
}

static mgi_status_t challenge(pending_conn_t *pending)
{
    MGI_TRY(mgi_check_user(pending->session.socket, &pending->acceptor->credentials.key));
    pending->event = event_new(pending->acceptor->loop->base, pending->session.socket,
                               EV_READ | EV_PERSIST, on_readable, pending);
    if (!pending->event || event_add(pending->event, NULL) != 0)
        return mgi_fail(MGI_AGAIN, "the listener has no memory for a connection");
    MGI_TRY(mgi_random(&pending->challenge, sizeof(mgi_key_t)));
    return mgi_frame_send(
        &pending->session,
        (mgi_frame_t){MGI_OP_CHALLENGE, (char *)&pending->challenge, sizeof(mgi_key_t)},
        MGI_AT_ONCE);
}

static void evict_oldest(const mgi_acceptor_t *acceptor)
{
    refuse(acceptor->oldest, mgi_fail(MGI_AGAIN, "too many handshakes are unfinished; try again"));
}

/* A real rank finishes its handshake much sooner. */
static bool is_slow(const pending_conn_t *pending)
{
    return mgi_ms_until(pending->deadline) < MGI_HANDSHAKE_MS - SLOW_HANDSHAKE_MS;
}

/* Uses the spare descriptor to accept a client and send it the error, so that it does not hang. */
static void refuse_with_spare(mgi_acceptor_t *acceptor, int listener, int error)
{
    mgi_error_body_t body;
    mgi_address_t from;
    int socket;
    mgi_descriptor_failure(error);
    const mgi_frame_t frame = mgi_frame_of_error(MGI_ERR_SYSTEM, &body);
    if (acceptor->starved)
        acceptor->starved(acceptor->context);
    mgi_close(&acceptor->spare);
    if (mgi_socket_accept(listener, &socket, &from) == MGI_OK) {
        mgi_frame_send(&(mgi_session_t){socket, NULL}, frame, MGI_AT_ONCE);
        mgi_close(&socket);
    }
    mgi_doorbell_create(&acceptor->spare);
}

static void on_incoming(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    mgi_acceptor_t *acceptor = context;
    pending_conn_t *pending = calloc(1, sizeof(*pending)), **link = &acceptor->oldest;
    mgi_status_t status =
        pending ? mgi_socket_accept(listener, &pending->session.socket, &pending->from)
                : MGI_ERR_NO_MEMORY;
    if (status != MGI_OK) {
        const int error = errno;
        free(pending);
        if (status != MGI_AGAIN && acceptor->oldest && is_slow(acceptor->oldest))
            evict_oldest(acceptor);
        else if (status == MGI_ERR_SYSTEM && mgi_is_shortage(error) && !acceptor->oldest &&
                 acceptor->spare >= 0)
            refuse_with_spare(acceptor, listener, error);
        else if (status != MGI_AGAIN) /* The next tick tries again. */
            event_del(event_base_get_running_event(acceptor->loop->base));
        return;
    }
    if (acceptor->oldest && acceptor->pending_conn_count == MGI_MAX_PENDING_CONNS)
        evict_oldest(acceptor);
    while (*link)
        link = &(*link)->newer;
    *link = pending;
    acceptor->pending_conn_count++;
    pending->acceptor = acceptor;
    pending->deadline = mgi_after_ms(mgi_now(), MGI_HANDSHAKE_MS);
    if ((status = challenge(pending)) != MGI_OK)
        refuse(pending, status);
}

mgi_status_t mgi_acceptor_listen(mgi_acceptor_t *acceptor, mgi_address_t *address)
{
    int listener;
    if (acceptor->listener_count == MGI_MAX_LISTENERS)
        return mgi_fail(MGI_ERR_UNSUPPORTED, "there are too many NICs; set MGI_NETWORK_IFACES");
    MGI_TRY(mgi_socket_listen(address, &listener));
    struct event *event =
        event_new(acceptor->loop->base, listener, EV_READ | EV_PERSIST, on_incoming, acceptor);
    if (!event) {
        mgi_close(&listener);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a listener");
    }
    acceptor->listeners[acceptor->listener_count++] = event;
    event_add(event, NULL);
    return acceptor->listener_count == 1 ? mgi_doorbell_create(&acceptor->spare) : MGI_OK;
}

void mgi_acceptor_tick(mgi_acceptor_t *acceptor)
{
    if (acceptor->listener_count && acceptor->spare < 0)
        mgi_doorbell_create(&acceptor->spare);
    for (uint32_t i = 0; i < acceptor->listener_count; i++)
        event_add(acceptor->listeners[i], NULL);
    for (pending_conn_t *at = acceptor->oldest, *newer;
         at && at->deadline < acceptor->loop->ticked_at; at = newer) {
        newer = at->newer;
        refuse(at, mgi_fail(MGI_ERR_TIMEOUT, "the handshake took over %d ms", MGI_HANDSHAKE_MS));
    }
}

void mgi_acceptor_close(mgi_acceptor_t *acceptor)
{
    for (pending_conn_t *at = acceptor->oldest, *newer; at; at = newer) {
        newer = at->newer;
        free_pending(at);
    }
    if (acceptor->listener_count)
        mgi_close(&acceptor->spare);
    while (acceptor->listener_count) {
        struct event *event = acceptor->listeners[--acceptor->listener_count];
        int listener = event_get_fd(event);
        event_free(event);
        mgi_close(&listener);
    }
}
