/* The registry's internals. */
#ifndef MGI_CONTROL_RECORDS_H
#define MGI_CONTROL_RECORDS_H

#include "control/registry.h"
#include "topo/graph.h"

/* A host, as one agent sees it. */
typedef struct mgi_report {
    struct mgi_report *next;
    uint32_t holders;
    char host[MGI_MAX_NAME_BYTES + 1];
    mgi_topology_t *graph; /* NULL if discovery failed. */
    mgi_key_t digest;
    const mgi_client_t *agent; /* NULL once it is gone. */
} report_t;

typedef struct member {
    mgi_client_t *client; /* NULL once it is gone. */
    report_t *report;     /* NULL until it has joined. */
    json_t *peer_info;
} member_t;

typedef enum interest { UNINTERESTED, AWAITS_TABLES, HOLDS_CHANNEL } interest_t;

typedef struct channel {
    struct channel *next;
    uint32_t number, holders;
    json_t *sources, *destinations; /* NULL for every endpoint. */
    mgi_key_t plan_key;
    bool is_planned;
    double rate;         /* 0 if there is no plan. */
    uint8_t interests[]; /* By rank. */
} channel_t;

typedef struct mgi_job {
    struct mgi_job *next;
    char name[MGI_MAX_NAME_BYTES + 1];
    uint64_t launch;     /* A digest that distinguishes jobs of the same name. */
    mgi_secret_t secret; /* Empty while it forms. */
    uint32_t size, joined, connected;
    channel_t *channels;
    uint32_t channel_count;
    member_t members[];
} job_t;

/* records.c */
void mgi_report_release(report_t *report);

/* Takes `object`. */
mgi_status_t mgi_registry_send_json(const mgi_registry_t *registry, const mgi_client_t *client,
                                    mgi_opcode_t opcode, json_t *object);

/* jobs.c */
mgi_status_t mgi_job_join(mgi_registry_t *registry, mgi_client_t *client, const json_t *request);
void mgi_job_leave(mgi_registry_t *registry, mgi_client_t *client);

/* channels.c */
mgi_status_t mgi_job_create_channel(mgi_registry_t *registry, mgi_client_t *client,
                                    const json_t *request);
void mgi_job_drop_channel(job_t *job, uint32_t rank, uint32_t number); /* MGI_NONE: all. */

/* Delivers the requested tables, once every rank has joined. */
void mgi_job_deliver(mgi_registry_t *registry, job_t *job);

/* status.c */
json_t *mgi_registry_status(const mgi_registry_t *registry);

#endif
