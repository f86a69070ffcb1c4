/* The ways over the network between two ranks. Both work out the same list. */
#ifndef MGI_FLOW_RAILS_H
#define MGI_FLOW_RAILS_H

#include "flow/directory.h"
#include "plan/ways.h"

#define MGI_MAX_RAILS 24
#define MGI_MAX_DIRECT_RAILS 16

/* From one rank's NIC to another's, as indexes of their contacts. */
typedef struct mgi_crossing {
    uint16_t caller, callee;
    uint8_t caller_nic, callee_nic; /* MGI_ANY_NIC leaves it to the system's routes. */
    uint8_t transport;              /* An mgi_transport_t. */
    uint8_t is_spare;               /* Neither NIC is near an endpoint. */
} mgi_crossing_t;

#define MGI_ANY_NIC 0xff

/*
 * The higher of its two ends calls. A rail with several crossings is a *tunnel*: each rank between
 * them passes it on, over connections and buffers that serve no other.
 */
typedef struct mgi_rail {
    uint32_t number; /* Its place among the two ranks' own; tunnels count from MGI_MAX_RAILS. */
    uint32_t crossing_count;
    mgi_crossing_t crossings[MGI_MAX_HOPS];
} mgi_rail_t;

typedef MGI_LIST(mgi_rail_t) mgi_rails_t;

static inline int mgi_rail_caller(const mgi_rail_t *rail)
{
    return rail->crossings[0].caller;
}

static inline int mgi_rail_callee(const mgi_rail_t *rail)
{
    return rail->crossings[rail->crossing_count - 1].callee;
}

/*
 * Pairs the NICs of two ranks on each network that they share, the nearest and fastest first.
 * If they share none, RoCE NICs pair up in order. There is always one crossing, and never over
 * MGI_MAX_DIRECT_RAILS.
 */
uint32_t mgi_rails_pair(const mgi_directory_t *directory, int caller, int callee, bool needs_rdma,
                        mgi_crossing_t *crossings);

/* The NIC by which `rank`, one of the two, takes part; or NULL. */
const mgi_contact_t *mgi_crossing_nic(const mgi_directory_t *directory,
                                      const mgi_crossing_t *crossing, int rank);

/* Gives each crossing the share of the direct ways that leave by its NIC; or equal shares. */
void mgi_crossings_weigh(const mgi_directory_t *directory, const mgi_crossing_t *crossings,
                         uint32_t count, const mgi_ways_t *ways, double *shares);

/* The same crossing, called from the other side. */
mgi_crossing_t mgi_crossing_reversed(mgi_crossing_t crossing);

#endif
