/*
 * What anyone who reaches a port can send. The first byte picks the reader: either end of the
 * handshake, or of a session with checksums or TLS. Nothing of it may be let in, or received.
 */
#include "net/acceptor.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static const mgi_credentials_t credentials = {{"a key that the input lacks"}, true};

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "%s: %s\n", what, mgi_last_error());
    abort();
}

static void say_all(int socket, const uint8_t *data, size_t bytes)
{
    require(write(socket, data, bytes) == (ssize_t)bytes && shutdown(socket, SHUT_WR) == 0,
            "write");
}

static mgi_address_t address_named(const char *role)
{
    char name[64];
    mgi_address_t address;
    snprintf(name, sizeof(name), "@mgi-fuzz/%d/%s", (int)getpid(), role);
    require(mgi_address_parse(name, 0, false, &address) == MGI_OK, name);
    return address;
}

static mgi_status_t approve(void *context, mgi_hello_t hello)
{
    (void)context;
    (void)hello;
    require(false, "a client without the token has proved the key");
    return MGI_OK;
}

static void call_a_acceptor(const uint8_t *data, size_t bytes)
{
    static mgi_loop_t loop;
    static mgi_acceptor_t acceptor = {&loop, .approve = approve};
    mgi_address_t address = address_named("gate");
    int socket;
    acceptor.credentials = credentials;
    if (!loop.base)
        require(mgi_loop_init(&loop, (void (*)(void *))mgi_acceptor_tick, &acceptor) == MGI_OK &&
                    mgi_acceptor_listen(&acceptor, &address) == MGI_OK,
                "listen");
    require(mgi_socket_begin(&address, NULL, MGI_AT_ONCE, &socket, &(int){0}) == MGI_OK, "connect");
    say_all(socket, data, bytes);
    do
        event_base_loop(loop.base, EVLOOP_NONBLOCK);
    while (acceptor.oldest);
    mgi_close(&socket);
}

static void answer_a_call(const uint8_t *data, size_t bytes)
{
    static int listener = -1;
    mgi_address_t address = address_named("listener"), from;
    mgi_connect_attempt_t attempt;
    mgi_session_t session;
    int socket = -1;
    require((listener >= 0 || mgi_socket_listen(&address, &listener) == MGI_OK) &&
                mgi_connect_begin(&attempt, &address, NULL, &credentials, (mgi_hello_t){0}, 0) ==
                    MGI_OK &&
                mgi_socket_accept(listener, &socket, &from) == MGI_OK,
            "connect");
    say_all(socket, data, bytes);
    require(mgi_connect_poll(&attempt, &session) != MGI_OK,
            "an unauthenticated server was accepted");
    mgi_close(&socket);
}

static void read_records(mgi_protection_t protection, bool is_client, const uint8_t *data,
                         size_t bytes)
{
    static char room[4096];
    int sockets[2];
    size_t got;
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0, "a socket");
    mgi_session_t session = {sockets[0], NULL};
    require(mgi_session_protect(&session, protection, is_client, &credentials.key) == MGI_OK,
            "key");
    say_all(sockets[1], data, bytes);
    mgi_status_t status;
    do {
        status = mgi_session_receive(&session, &(struct iovec){room, sizeof(room)}, 1, &got);
        require(got == 0 || protection == MGI_CHECKSUM, "unauthenticated bytes were received");
    } while (status == MGI_OK);
    mgi_session_close(&session);
    close(sockets[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    if (bytes-- == 0)
        return 0;
    const int reader = *data++ % 5;
    if (reader < 2)
        (reader ? answer_a_call : call_a_acceptor)(data, bytes);
    else
        read_records(reader == 2 ? MGI_CHECKSUM : MGI_TLS, reader == 3, data, bytes);
    return 0;
}
