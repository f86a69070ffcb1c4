/* An agent: a thread that keeps a connection to the controller, and remakes it when it breaks. */
#ifndef MGI_CONTROL_AGENT_H
#define MGI_CONTROL_AGENT_H

#include "net/handshake.h"

#include <mgi/topology.h>

typedef struct mgi_agent mgi_agent_t;

typedef enum mgi_agent_event {
    MGI_AGENT_CONNECTED,
    MGI_AGENT_JOINED,       /* The controller has taken this rank; others may be missing. */
    MGI_AGENT_RANK_LIST,    /* With its message. */
    MGI_AGENT_TABLES,       /* The same. */
    MGI_AGENT_DISCONNECTED, /* With the last error. It tries again. */
    MGI_AGENT_REFUSED       /* The same, but trying again is unlikely to help. */
} mgi_agent_event_t;

typedef struct mgi_agent_options {
    mgi_address_t controller;
    mgi_credentials_t credentials;
    uint64_t heartbeat_ms;
    const char *host;
    const mgi_topology_t *graph; /* Or NULL. */
    json_t *join;                /* It takes this. NULL for an agent that stands alone. */

    /* On the agent's thread. It borrows `message`. */
    void (*call_back)(void *context, mgi_agent_event_t event, mgi_status_t status, json_t *message);
    void *context;
} mgi_agent_options_t;

mgi_status_t mgi_agent_start(const mgi_agent_options_t *options, mgi_agent_t **out);

/* Accepts NULL. */
void mgi_agent_stop(mgi_agent_t *agent);

/* These never wait. The first takes `message`, and repeats it to a controller that restarts. */
mgi_status_t mgi_agent_create_channel(mgi_agent_t *agent, uint32_t channel, json_t *message);
void mgi_agent_delete_channel(mgi_agent_t *agent, uint32_t channel);

/* Asks a controller for its view, on a connection of its own. */
mgi_status_t mgi_ask_status(const mgi_address_t *controller, const mgi_credentials_t *credentials,
                            uint64_t timeout_ms, json_t **answer);

#endif
