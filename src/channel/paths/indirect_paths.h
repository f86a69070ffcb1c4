/*
 * An *indirect path* is a pair's path through mapped memory other than its direct link: a chain of
 * rings, the *hop buffers*. The source fills the first and the destination consumes the last. Each
 * buffer but the last is copied to the next by a relay of the endpoint that holds it.
 */
#ifndef MGI_CHANNEL_PATHS_INDIRECT_PATHS_H
#define MGI_CHANNEL_PATHS_INDIRECT_PATHS_H

#include "channel/comm.h"
#include "plan/paths.h"

#include <mgi/detail/layout.h>

/* An indirect path, as its source sends it to the other ranks. */
typedef struct mgi_path_desc {
    uint16_t source, destination;
    uint8_t hop_count;
    uint8_t staged_hops;   /* A mask. */
    uint16_t planned_path; /* Index among the pair's planned paths. */
    uint16_t ends[MGI_MAX_HOPS];
    float share;
} mgi_path_desc_t;

/* Whether two paths of one pair have the same hops. */
bool mgi_path_descs_match(const mgi_path_desc_t *one, const mgi_path_desc_t *other);

typedef struct mgi_hop_buffer {
    int endpoint, writer;
    int hop;        /* The hop that ends here; -1 if it only joins an endpoint to host memory. */
    bool is_staged; /* Its slots are in host memory. */
    char *heads, *slots;
} mgi_hop_buffer_t;

/* The addresses are local to this process, and are set only if it uses them. */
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

/* Returns how many relays this rank runs on `device`, and lists them unless `relays` is NULL. */
uint32_t mgi_list_relays(const struct mgi_channel_config *config, int device, mgi_relay_t *relays);

/*
 * Visits each field of an indirect path that points into `owner`'s workspace, and that `rank`
 * needs.
 */
mgi_status_t mgi_visit_shared_addresses(const struct mgi_channel_config *config, int owner,
                                        int rank, mgi_status_t (*visit)(void *context, void *field),
                                        void *context);

#endif
