/* An agent: a thread that stays connected to the controller, and reconnects after a failure. */
#ifndef MGI_CONTROL_AGENT_H
#define MGI_CONTROL_AGENT_H

#include "net/handshake.h"

#include <mgi/topology.h>

typedef struct mgi_agent mgi_agent_t;

typedef enum mgi_agent_event {
    MGI_AGENT_CONNECTED,
    MGI_AGENT_JOINED,       /* The controller has accepted this rank; others may be missing. */
    MGI_AGENT_RANK_LIST,    /* Comes with `message`. */
    MGI_AGENT_TABLES,       /* Comes with `message`. */
    MGI_AGENT_DISCONNECTED, /* Sets the last error. The agent retries. */
    MGI_AGENT_REFUSED       /* Likewise, but retrying is unlikely to help. */
} mgi_agent_event_t;

typedef struct mgi_agent_options {
    mgi_address_t controller;
    mgi_credentials_t credentials;
    uint64_t heartbeat_ms;
    const char *host;
    const mgi_topology_t *graph; /* Or NULL. */
    json_t *join;                /* The agent takes this. NULL for a stand-alone agent. */

    /* Runs on the agent's thread. `message` is borrowed. */
    void (*callback)(void *context, mgi_agent_event_t event, mgi_status_t status, json_t *message);
    void *context;
} mgi_agent_options_t;

mgi_status_t mgi_agent_start(const mgi_agent_options_t *options, mgi_agent_t **out);

/* Accepts NULL. */
void mgi_agent_stop(mgi_agent_t *agent);

/* These never block. The first takes `message`, and resends it after a reconnect. */
mgi_status_t mgi_agent_create_channel(mgi_agent_t *agent, uint32_t channel, json_t *message);
void mgi_agent_delete_channel(mgi_agent_t *agent, uint32_t channel);

/* Requests a controller's status, on a separate connection. */
mgi_status_t mgi_ask_status(const mgi_address_t *controller, const mgi_credentials_t *credentials,
                            uint64_t timeout_ms, json_t **answer);

#endif
