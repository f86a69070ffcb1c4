/*
 * An *indirect path* is a pair's path through mapped memory other than its direct one: a chain of
 * rings, the *stops*. The source fills the first and the destination empties the last; each other
 * is emptied into the next by the relay of the endpoint at which it lies.
 */
#ifndef MGI_CHANNEL_PATHS_INDIRECT_PATHS_H
#define MGI_CHANNEL_PATHS_INDIRECT_PATHS_H

#include "channel/comm.h"
#include "plan/paths.h"

#include <mgi/detail/layout.h>

/* As a source tells the other ranks of it. */
typedef struct mgi_path_desc {
    uint16_t source, destination;
    uint8_t hop_count;
    uint8_t staged_hops;   /* A mask. */
    uint16_t planned_path; /* Its place among the pair's. */
    uint16_t ends[MGI_MAX_HOPS];
    float share;
} mgi_path_desc_t;

/* Whether two of a pair's have the same stops. */
bool mgi_path_descs_match(const mgi_path_desc_t *one, const mgi_path_desc_t *other);

typedef struct mgi_hop_buffer {
    int endpoint, writer;
    int hop;        /* That ends here; -1 if the stop only joins an endpoint to host memory. */
    bool is_staged; /* Its slots are in host memory. */
    char *heads, *slots;
} mgi_hop_buffer_t;

/* Addresses are this process's, and are set only where it uses them. */
typedef struct mgi_indirect_path {
    mgi_path_desc_t path_desc;
    uint32_t hop_buffer_count;
    mgi_hop_buffer_t hop_buffers[MGI_MAX_HOPS + 2];
    char *ends;
    mgi_ring_credit_t *credits;
} mgi_indirect_path_t;

struct mgi_channel_config;

mgi_status_t mgi_add_indirect_path(struct mgi_channel_config *config,
                                   const mgi_path_desc_t *path_desc);

/* How many of a GPU's SMs its relays use. */
uint32_t mgi_relay_sms(const mgi_comm_t *comm, int gpu);

/* This rank's first endpoint with memory on that device. */
int mgi_relay_workspace(const struct mgi_channel_config *config, int device);

/* Counts what this rank's endpoints on a device relay, and lists it unless `relays` is NULL. */
uint32_t mgi_list_relays(const struct mgi_channel_config *config, int device, mgi_relay_t *relays);

/* Visits each field of an indirect path that points into `owner`'s workspace, and that `rank`
 * needs. */
mgi_status_t mgi_visit_shared_addresses(const struct mgi_channel_config *config, int owner,
                                        int rank, mgi_status_t (*visit)(void *context, void *field),
                                        void *context);

#endif
