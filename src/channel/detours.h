/*
 * A *detour* is a pair's path through mapped memory other than its direct one: a chain of rings,
 * the *stops*. The source fills the first and the destination empties the last; each other is
 * emptied into the next by the relay of the endpoint at which it lies.
 */
#ifndef MGI_CHANNEL_DETOURS_H
#define MGI_CHANNEL_DETOURS_H

#include "plan/ways.h"

#include <mgi/detail/layout.h>

/* As a source tells the other ranks of it. */
typedef struct mgi_sketch {
    uint16_t source, destination;
    uint8_t leg_count;
    uint8_t staged_legs; /* A mask. */
    uint16_t way;        /* Its place among the pair's. */
    uint16_t ends[MGI_MAX_HOPS];
    float share;
} mgi_sketch_t;

/* Whether two of a pair's have the same stops. */
bool mgi_sketches_match(const mgi_sketch_t *one, const mgi_sketch_t *other);

typedef struct mgi_stop {
    int endpoint, writer;
    int leg;        /* That ends here; -1 if the stop only joins an endpoint to host memory. */
    bool is_staged; /* Its slots are in host memory. */
    char *heads, *slots;
} mgi_stop_t;

/* Addresses are this process's, and are set only where it uses them. */
typedef struct mgi_detour {
    mgi_sketch_t sketch;
    uint32_t stop_count;
    mgi_stop_t stops[MGI_MAX_HOPS + 2];
    char *ends;
    mgi_ring_credit_t *credits;
} mgi_detour_t;

struct mgi_blueprint;

mgi_status_t mgi_add_detour(struct mgi_blueprint *blueprint, const mgi_sketch_t *sketch);

/* This rank's first endpoint with memory on that device. */
int mgi_relay_home(const struct mgi_blueprint *blueprint, int device);

/* Counts what this rank's endpoints on a device relay, and lists it unless `relays` is NULL. */
uint32_t mgi_list_relays(const struct mgi_blueprint *blueprint, int device, mgi_relay_t *relays);

/* Visits each field of a detour that points into `owner`'s home, and that `rank` needs. */
mgi_status_t mgi_visit_lent_addresses(const struct mgi_blueprint *blueprint, int owner, int rank,
                                      mgi_status_t (*visit)(void *context, void *field),
                                      void *context);

#endif
