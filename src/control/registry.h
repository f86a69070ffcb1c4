/*
 * The controller's state: agents, jobs and channels. It does no I/O, and one thread drives it.
 * Nothing is persisted, since agents resend everything when they reconnect.
 */
#ifndef MGI_CONTROL_REGISTRY_H
#define MGI_CONTROL_REGISTRY_H

#include "control/planner.h"
#include "net/handshake.h"

#define MGI_MAX_RANKS 4096
#define MGI_MAX_JOB_CHANNELS 4096

/* One agent. The caller sets `context`, and the rest to zero. */
typedef struct mgi_client {
    struct mgi_client *next;
    void *context;
    uint64_t heard_at;
    /* The controller's time-out, or longer if the agent's period needs it. */
    uint64_t heartbeat_ms;
    struct mgi_report *report;
    struct mgi_job *job;
    uint32_t rank;
    bool may_not_join; /* Another client was refused, and this one's job might wait for it. */
} mgi_client_t;

/* The caller sets the first four, and the rest to zero. */
typedef struct mgi_registry {
    void (*send)(void *client_context, mgi_frame_t frame);

    /* Whether a job of that name may form here; NULL allows all. */
    bool (*welcomes)(void *context, const char *job);
    void *context;
    uint64_t heartbeat_ms;

    mgi_client_t *clients;
    struct mgi_report *hosts; /* Of stand-alone agents; they stay listed once lost. */
    struct mgi_job *jobs;
    mgi_planner_t planner;
    mgi_error_body_t refusal_body;
    mgi_frame_t refusal; /* For the clients that may not join. */
} mgi_registry_t;

void mgi_registry_add(mgi_registry_t *registry, mgi_client_t *client);

/* On failure, the caller must send the error to the client, and remove it. */
mgi_status_t mgi_registry_handle(mgi_registry_t *registry, mgi_client_t *client, mgi_frame_t frame);

void mgi_registry_remove(mgi_registry_t *registry, mgi_client_t *client);

/*
 * Sends the last error to every job that still waits for ranks, and removes those jobs. A connected
 * client that has not joined yet gets the error when it tries.
 */
void mgi_registry_fail_forming(mgi_registry_t *registry, mgi_status_t status);

/* Call once every client has been removed. */
void mgi_registry_free(mgi_registry_t *registry);

#endif
