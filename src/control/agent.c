#include "control/agent.h"

#include "base/log.h"
#include "net/loop.h"
#include "topo/graph_json.h"

#include <poll.h>
#include <stdlib.h>

#define FIRST_RETRY_MS 5
#define LONGEST_RETRY_MS 250

typedef struct request {
    struct request *next;
    uint32_t channel;
    json_t *message;
    bool is_sent, is_deleted;
} request_t;

struct mgi_agent {
    mgi_agent_options_t options;
    json_t *report;
    pthread_t thread;
    int stop_doorbell, work_doorbell;

    /* Only the agent's thread uses these. */
    mgi_session_t session;
    uint64_t retry_ms;
    bool was_refused; /* The connection ended with an error frame. */

    pthread_mutex_t lock;
    request_t *requests;
};

static mgi_wait_limit_t wait_limit_of(const mgi_agent_t *agent, uint64_t ms)
{
    return (mgi_wait_limit_t){mgi_after_ms(mgi_now(), ms), agent->stop_doorbell};
}

static mgi_status_t send_json(mgi_agent_t *agent, mgi_opcode_t opcode, json_t *message)
{
    return mgi_frame_send_json(&agent->session, opcode, message,
                               wait_limit_of(agent, agent->options.heartbeat_ms));
}

static void callback(const mgi_agent_t *agent, mgi_agent_event_t event, mgi_status_t status,
                     json_t *message)
{
    agent->options.callback(agent->options.context, event, status, message);
}

/* Returns the next request for the controller; or NULL. */
static json_t *next_request(mgi_agent_t *agent, mgi_opcode_t *opcode)
{
    json_t *message = NULL;
    pthread_mutex_lock(&agent->lock);
    for (request_t **link = &agent->requests; *link && !message;) {
        request_t *at = *link;
        *opcode = at->is_deleted ? MGI_OP_DELETE_CHANNEL : MGI_OP_CREATE_CHANNEL;
        if (at->is_deleted) {
            message = at->is_sent ? json_pack("{s:I}", "channel", (json_int_t)at->channel) : NULL;
            *link = at->next;
            json_decref(at->message);
            free(at);
        } else {
            message = at->is_sent ? NULL : json_deep_copy(at->message);
            at->is_sent |= message != NULL;
            link = &at->next;
        }
    }
    pthread_mutex_unlock(&agent->lock);
    return message;
}

static mgi_status_t handle_frame(mgi_agent_t *agent, mgi_frame_t frame)
{
    json_t *message;
    mgi_status_t status = MGI_OK;
    if (frame.opcode == MGI_OP_HEARTBEAT)
        return MGI_OK;
    MGI_TRY(mgi_frame_json(frame, &message));
    const json_int_t acknowledged = json_integer_value(json_object_get(message, "opcode"));
    if (frame.opcode == MGI_OP_ACKNOWLEDGE && acknowledged == MGI_OP_REPORT_GRAPH) {
        callback(agent, MGI_AGENT_CONNECTED, MGI_OK, NULL);
        agent->retry_ms = agent->options.join ? agent->retry_ms : FIRST_RETRY_MS;
    } else if (frame.opcode == MGI_OP_ACKNOWLEDGE && acknowledged == MGI_OP_JOIN) {
        callback(agent, MGI_AGENT_JOINED, MGI_OK, NULL);
        agent->retry_ms = FIRST_RETRY_MS;
    } else if (frame.opcode == MGI_OP_RANK_LIST && agent->options.join) {
        if (json_object_set_new(agent->options.join, "secret",
                                json_copy(json_object_get(message, "secret"))) != 0)
            status = mgi_fail(MGI_ERR_NO_MEMORY,
                              "the rank list has no secret, or there is no host memory for it");
        else
            callback(agent, MGI_AGENT_RANK_LIST, MGI_OK, message);
    } else if (frame.opcode == MGI_OP_DELIVER_TABLES) {
        callback(agent, MGI_AGENT_TABLES, MGI_OK, message);
    }
    json_decref(message);
    return status;
}

static mgi_status_t receive(mgi_agent_t *agent)
{
    mgi_pool_t pool = {0};
    mgi_frame_t frame = {0};
    mgi_status_t status =
        mgi_frame_receive(&agent->session, &pool, MGI_MAX_FRAME_BYTES,
                          wait_limit_of(agent, agent->options.heartbeat_ms), &frame);
    agent->was_refused = frame.opcode == MGI_OP_ERROR;
    if (status == MGI_OK)
        status = handle_frame(agent, frame);
    mgi_pool_release(&pool);
    return status;
}

/* Returns only on failure or cancellation. */
static mgi_status_t serve(mgi_agent_t *agent)
{
    const uint64_t timeout_ms = agent->options.heartbeat_ms;
    uint64_t heard_at = mgi_now(),
             beat_at = mgi_after_ms(heard_at, mgi_heartbeat_period_ms(timeout_ms));
    for (;;) {
        mgi_opcode_t opcode;
        mgi_doorbell_clear(agent->work_doorbell);
        for (json_t *message; (message = next_request(agent, &opcode));)
            MGI_TRY(send_json(agent, opcode, message));
        if (mgi_now() >= beat_at) {
            MGI_TRY(mgi_frame_send(&agent->session, (mgi_frame_t){MGI_OP_HEARTBEAT, NULL, 0},
                                   wait_limit_of(agent, timeout_ms)));
            beat_at = mgi_after_ms(mgi_now(), mgi_heartbeat_period_ms(timeout_ms));
        }
        /* Stopping rings the work doorbell too. */
        const mgi_status_t status =
            mgi_session_has_input(&agent->session)
                ? MGI_OK
                : mgi_socket_wait(agent->session.socket, POLLIN,
                                  (mgi_wait_limit_t){beat_at, agent->work_doorbell});
        if (status == MGI_OK) {
            MGI_TRY(receive(agent));
            heard_at = mgi_now();
        } else if (mgi_socket_wait(-1, 0, (mgi_wait_limit_t){0, agent->stop_doorbell}) ==
                   MGI_ERR_CANCELLED) {
            return MGI_ERR_CANCELLED;
        } else if (status == MGI_ERR_TIMEOUT && mgi_now() >= mgi_after_ms(heard_at, timeout_ms)) {
            return mgi_fail(MGI_ERR_TIMEOUT, "it has fallen silent");
        }
    }
}

static mgi_status_t send_report_and_join(mgi_agent_t *agent)
{
    MGI_TRY(send_json(agent, MGI_OP_REPORT_GRAPH, json_incref(agent->report)));
    return agent->options.join ? send_json(agent, MGI_OP_JOIN, json_incref(agent->options.join))
                               : MGI_OK;
}

static void *run(void *argument)
{
    mgi_agent_t *agent = argument;
    const mgi_agent_options_t *options = &agent->options;
    do {
        mgi_status_t status =
            mgi_connect(&options->controller, &options->credentials, (mgi_hello_t){0},
                        wait_limit_of(agent, MGI_HANDSHAKE_MS), &agent->session);
        if (status == MGI_OK && (status = send_report_and_join(agent)) == MGI_OK)
            status = serve(agent);
        mgi_session_close(&agent->session);
        pthread_mutex_lock(&agent->lock);
        for (request_t *at = agent->requests; at; at = at->next)
            at->is_sent = false;
        pthread_mutex_unlock(&agent->lock);

        const bool is_transient = status == MGI_AGAIN || status == MGI_ERR_TIMEOUT ||
                                  (status == MGI_ERR_PEER && !agent->was_refused);
        agent->was_refused = false;
        if (is_transient)
            mgi_debug("no controller: %s; trying again", mgi_last_error());
        if (status != MGI_ERR_CANCELLED)
            callback(agent, is_transient ? MGI_AGENT_DISCONNECTED : MGI_AGENT_REFUSED, status,
                     NULL);
        agent->retry_ms = !is_transient || 2 * agent->retry_ms > LONGEST_RETRY_MS
                              ? LONGEST_RETRY_MS
                              : 2 * agent->retry_ms;
    } while (mgi_socket_wait(-1, 0, wait_limit_of(agent, agent->retry_ms)) != MGI_ERR_CANCELLED);
    return NULL;
}

static void free_agent(mgi_agent_t *agent)
{
    for (request_t *at = agent->requests, *next; at; at = next) {
        next = at->next;
        json_decref(at->message);
        free(at);
    }
    json_decref(agent->report);
    json_decref(agent->options.join);
    mgi_close(&agent->stop_doorbell);
    mgi_close(&agent->work_doorbell);
    pthread_mutex_destroy(&agent->lock);
    free(agent);
}

mgi_status_t mgi_agent_start(const mgi_agent_options_t *options, mgi_agent_t **out)
{
    mgi_agent_t *agent = calloc(1, sizeof(*agent));
    if (!agent) {
        json_decref(options->join);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for an agent");
    }
    *agent = (mgi_agent_t){.options = *options,
                           .stop_doorbell = -1,
                           .work_doorbell = -1,
                           .session = MGI_NO_SESSION,
                           .retry_ms = FIRST_RETRY_MS};
    pthread_mutex_init(&agent->lock, NULL);
    agent->report =
        json_pack("{s:s, s:b, s:i, s:o?}", "host", options->host, "stands_alone", !options->join,
                  "period_ms", (int)mgi_heartbeat_period_ms(options->heartbeat_ms), "graph",
                  options->graph ? mgi_graph_to_json(options->graph) : NULL);
    mgi_status_t status = mgi_doorbell_create(&agent->stop_doorbell);
    if (status == MGI_OK)
        status = mgi_doorbell_create(&agent->work_doorbell);
    if (status == MGI_OK)
        status = mgi_thread_start(&agent->thread, "mgi-agent", run, agent);
    if (status == MGI_OK)
        *out = agent;
    else
        free_agent(agent);
    return status;
}

void mgi_agent_stop(mgi_agent_t *agent)
{
    if (!agent)
        return;
    mgi_doorbell_ring(agent->stop_doorbell);
    mgi_doorbell_ring(agent->work_doorbell);
    pthread_join(agent->thread, NULL);
    free_agent(agent);
}

mgi_status_t mgi_agent_create_channel(mgi_agent_t *agent, uint32_t channel, json_t *message)
{
    request_t *request = message ? calloc(1, sizeof(*request)) : NULL;
    if (!request) {
        json_decref(message);
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a channel");
    }
    pthread_mutex_lock(&agent->lock);
    *request = (request_t){.next = agent->requests, .channel = channel, .message = message};
    agent->requests = request;
    pthread_mutex_unlock(&agent->lock);
    mgi_doorbell_ring(agent->work_doorbell);
    return MGI_OK;
}

void mgi_agent_delete_channel(mgi_agent_t *agent, uint32_t channel)
{
    pthread_mutex_lock(&agent->lock);
    for (request_t *at = agent->requests; at; at = at->next)
        at->is_deleted |= at->channel == channel;
    pthread_mutex_unlock(&agent->lock);
    mgi_doorbell_ring(agent->work_doorbell);
}

mgi_status_t mgi_ask_status(const mgi_address_t *controller, const mgi_credentials_t *credentials,
                            uint64_t timeout_ms, json_t **answer)
{
    const mgi_wait_limit_t wait_limit = {mgi_after_ms(mgi_now(), timeout_ms), -1};
    mgi_pool_t pool = {0};
    mgi_frame_t frame = {MGI_OP_STATUS, NULL, 0};
    mgi_session_t session;
    MGI_TRY(mgi_connect(controller, credentials, (mgi_hello_t){0}, wait_limit, &session));
    mgi_status_t status = mgi_frame_send(&session, frame, wait_limit);
    if (status == MGI_OK)
        status = mgi_frame_receive(&session, &pool, MGI_MAX_FRAME_BYTES, wait_limit, &frame);
    if (status == MGI_OK)
        status = mgi_frame_json(frame, answer);
    mgi_session_close(&session);
    mgi_pool_release(&pool);
    return status;
}
