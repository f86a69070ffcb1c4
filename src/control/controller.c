#include "control/controller.h"

#include "control/registry.h"
#include "control/token.h"
#include "net/acceptor.h"
#include "net/connection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct client_conn {
    mgi_controller_t *controller;
    mgi_client_t client;
    mgi_connection_t connection;
} client_conn_t;

struct mgi_controller {
    mgi_loop_t loop;
    mgi_acceptor_t acceptor;
    mgi_registry_t registry;
    uint32_t client_count;
    void (*log)(const char *text);
    uint64_t logged_at, unlogged;

    pthread_mutex_t lock;
    char expected[256]; /* Under the lock. */
};

/* Logs at most ten lines a second, since unauthenticated clients can trigger this. */
static void log_refusal(mgi_controller_t *controller, const char *who)
{
    mgi_text_t line;
    if (!controller->log)
        return;
    if (mgi_now() < mgi_after_ms(controller->logged_at, 100)) {
        controller->unlogged++;
        return;
    }
    mgi_text_clear(&line);
    mgi_text_add(&line, "refused %s: %s", who, mgi_last_error());
    if (controller->unlogged)
        mgi_text_add(&line, " (and %llu before it)", (unsigned long long)controller->unlogged);
    controller->logged_at = mgi_now();
    controller->unlogged = 0;
    controller->log(line.data);
}

static void on_refusal(void *context, const mgi_address_t *from)
{
    log_refusal(context, mgi_address_format(from).text);
}

static void on_starved(void *context)
{
    mgi_controller_t *controller = context;
    log_refusal(controller, "a client");
    mgi_registry_fail_forming(&controller->registry, MGI_ERR_SYSTEM);
}

static void drop(void *context)
{
    client_conn_t *client_conn = context;
    client_conn->controller->client_count--;
    mgi_registry_remove(&client_conn->controller->registry, &client_conn->client);
    mgi_connection_close(&client_conn->connection);
    free(client_conn);
}

static mgi_status_t on_frame(void *context, mgi_frame_t frame)
{
    client_conn_t *client_conn = context;
    const mgi_status_t status =
        mgi_registry_handle(&client_conn->controller->registry, &client_conn->client, frame);
    if (status != MGI_OK)
        log_refusal(client_conn->controller, "an agent");
    return status;
}

static void send_frame(void *context, mgi_frame_t frame)
{
    mgi_connection_send(&((client_conn_t *)context)->connection, frame);
}

static mgi_status_t approve(void *context, mgi_hello_t hello)
{
    (void)hello;
    if (((const mgi_controller_t *)context)->client_count < MGI_MAX_CLIENTS)
        return MGI_OK;
    return mgi_fail(MGI_ERR_BUSY, "the controller has %d agents, which is its limit",
                    MGI_MAX_CLIENTS);
}

static void admit(void *context, mgi_session_t session, mgi_hello_t hello)
{
    (void)hello;
    mgi_controller_t *controller = context;
    client_conn_t *client_conn = calloc(1, sizeof(*client_conn));
    if (!client_conn) {
        mgi_session_close(&session);
        return;
    }
    client_conn->controller = controller;
    client_conn->client.context = client_conn;
    client_conn->connection.on_frame = on_frame;
    client_conn->connection.on_end = drop;
    client_conn->connection.context = client_conn;
    controller->client_count++;
    mgi_registry_add(&controller->registry, &client_conn->client);
    if (mgi_connection_open(&client_conn->connection, &controller->loop, session) != MGI_OK)
        drop(client_conn);
}

static void tick(void *context)
{
    mgi_controller_t *controller = context;
    mgi_acceptor_tick(&controller->acceptor);
    for (mgi_client_t *client = controller->registry.clients, *next; client; client = next) {
        mgi_error_body_t body;
        next = client->next;
        if (!mgi_loop_has_timed_out(&controller->loop, client->heard_at, client->heartbeat_ms))
            continue;
        mgi_set_error("it sent no heartbeat in time");
        log_refusal(controller, "an agent");
        send_frame(client->context, mgi_frame_of_error(MGI_AGAIN, &body));
        drop(client->context);
    }
}

static bool welcomes(void *context, const char *job)
{
    mgi_controller_t *controller = context;
    pthread_mutex_lock(&controller->lock);
    const bool ok = !*controller->expected || strcmp(controller->expected, job) == 0;
    pthread_mutex_unlock(&controller->lock);
    return ok;
}

void mgi_controller_expect(mgi_controller_t *controller, const char *job)
{
    pthread_mutex_lock(&controller->lock);
    snprintf(controller->expected, sizeof(controller->expected), "%s", job);
    pthread_mutex_unlock(&controller->lock);
}

static mgi_status_t start(mgi_controller_t *controller, mgi_controller_options_t *options)
{
    MGI_TRY(mgi_loop_init(&controller->loop, tick, controller));
    if (!mgi_location_is_private(&options->location))
        MGI_TRY(
            mgi_token_require(options->token, mgi_address_format(&options->location.address).text));
    MGI_TRY(mgi_key_derive(NULL, options->token, strlen(options->token),
                           &controller->acceptor.credentials.key));
    controller->acceptor.credentials.encrypts = options->encrypts;
    MGI_TRY(mgi_location_listen(&options->location, &controller->acceptor));
    return mgi_loop_start(&controller->loop, "mgi-controller");
}

mgi_status_t mgi_controller_start(mgi_controller_options_t *options, mgi_controller_t **out)
{
    mgi_controller_t *controller = calloc(1, sizeof(*controller));
    if (!controller)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a controller");
    controller->acceptor = (mgi_acceptor_t){.loop = &controller->loop,
                                            .context = controller,
                                            .approve = approve,
                                            .admit = admit,
                                            .refused = on_refusal,
                                            .starved = on_starved};
    controller->registry = (mgi_registry_t){.send = send_frame,
                                            .welcomes = welcomes,
                                            .context = controller,
                                            .heartbeat_ms = options->heartbeat_ms};
    controller->log = options->log;
    pthread_mutex_init(&controller->lock, NULL);
    const mgi_status_t status = start(controller, options);
    if (status == MGI_OK)
        *out = controller;
    else
        mgi_controller_stop(controller);
    return status;
}

static void send_nothing(void *context, mgi_frame_t frame)
{
    (void)context;
    (void)frame;
}

void mgi_controller_stop(mgi_controller_t *controller)
{
    mgi_loop_stop(&controller->loop);
    mgi_acceptor_close(&controller->acceptor);
    /* Do not tell ranks that wait for their group that the others have left: all will reconnect. */
    controller->registry.send = send_nothing;
    for (mgi_client_t *client = controller->registry.clients, *next; client; client = next) {
        next = client->next;
        drop(client->context);
    }
    mgi_registry_free(&controller->registry);
    mgi_loop_free(&controller->loop);
    pthread_mutex_destroy(&controller->lock);
    free(controller);
}
