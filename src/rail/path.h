/* Network paths between two ranks: pairs of NICs, and chains of them through other ranks. */
#ifndef MGI_RAIL_PATH_H
#define MGI_RAIL_PATH_H

#include "plan/paths.h"
#include "rail/peer_table.h"
#include "transport/transport.h"
#include "transport/ucx.h"

#define MGI_MAX_RAILS 24
#define MGI_MAX_DIRECT_RAILS 16

/* Leaves the choice of NIC to the system's routing table. */
#define MGI_ANY_NIC 0xff

typedef struct mgi_rail_end {
    uint16_t rank;
    uint8_t nic;  /* An index into the rank's `nics`. */
    uint8_t mode; /* An mgi_memory_mode_t. */
} mgi_rail_end_t;

typedef struct mgi_rail_hop {
    mgi_rail_end_t from, to;
    uint8_t transport;
    uint8_t has_rma;
} mgi_rail_hop_t;

typedef enum mgi_addressing {
    MGI_ANY_ADDRESS, /* The hop's own NIC first, and then any address of the peer that answers. */
    MGI_NIC_ADDRESS,
    MGI_LOCAL_SOCKET
} mgi_addressing_t;

/* From this rank to a peer. Within a proxy, paths with equal bytes share one rail. */
typedef struct mgi_rail_path {
    uint8_t hop_count, addressing;
    mgi_rail_hop_t hops[MGI_MAX_HOPS];
} mgi_rail_path_t;

/* The main rails come first: direct, and not spare. */
typedef struct mgi_rail_list {
    uint32_t count;
    struct mgi_listed_rail {
        mgi_rail_path_t path;
        bool is_spare;     /* Used only if it is given weight, or the others fail. */
        bool is_unplanned; /* Its NICs share no network, or one is late. */
    } items[MGI_MAX_RAILS];
} mgi_rail_list_t;

static inline const mgi_rail_end_t *mgi_rail_far_end(const mgi_rail_path_t *path)
{
    return &path->hops[path->hop_count - 1].to;
}

/* Returns NULL if the end names no NIC. */
const mgi_nic_info_t *mgi_rail_nic(const mgi_peer_table_t *peer_table, mgi_rail_end_t end);

/* Whether a NIC of its first hop had no link when its rank joined. */
bool mgi_rail_is_late(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path);

mgi_rail_path_t mgi_rail_reversed(const mgi_rail_path_t *path);

/* Validates a path from another rank. It must name existing ranks, each at most once. */
bool mgi_rail_is_valid(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path);

/* As in "ib0 to ib1 via rank 2". */
void mgi_rail_name(const mgi_peer_table_t *peer_table, const mgi_rail_path_t *path,
                   mgi_text_t *name);

/*
 * Fills in the UCX config for one end of a hop. If the end has no RDMA NIC, the device is the
 * interface of `socket`, which may be -1.
 */
void mgi_rail_ucx_config(const mgi_peer_table_t *peer_table, const mgi_rail_hop_t *hop,
                         bool is_from, int socket, mgi_ucx_config_t *config);

/*
 * Pairs two ranks' NICs on each network that they share, and then the remaining ones through
 * routers; the nearest and fastest first. Lists from 1 to `most` rails. Over UCX, both ranks get
 * the same list.
 */
void mgi_rails_pair(const mgi_peer_table_t *peer_table, int from, int to, mgi_transport_t transport,
                    uint32_t most, mgi_rail_list_t *rails);

/* Sets the memory mode at each end of every rail. */
void mgi_rails_set_modes(mgi_rail_list_t *rails, mgi_memory_mode_t own, mgi_memory_mode_t far);

/* Adds the path as a spare, unless it is listed already or the list is full. */
void mgi_rails_add(mgi_rail_list_t *rails, const mgi_rail_path_t *path);

/*
 * Sets each rail's share from the `wanted` paths that leave by its NIC, or take its relays. If none
 * matches, or a main rail is unplanned, the main rails share in proportion to their NICs' rates.
 */
void mgi_rails_weigh(const mgi_peer_table_t *peer_table, const mgi_rail_list_t *rails,
                     const mgi_rail_path_t *wanted, const double *wanted_shares, uint32_t count,
                     double *shares);

#endif
