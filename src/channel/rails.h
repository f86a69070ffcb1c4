/* The rails that a channel or messenger has to a rank: pairs of NICs, and the plan's relays. */
#ifndef MGI_CHANNEL_RAILS_H
#define MGI_CHANNEL_RAILS_H

#include "channel/comm.h"

/* `paths` is a mask of mgi_path_kind_t. */
void mgi_rails_list(const mgi_comm_t *comm, int rank, mgi_transport_t transport, uint64_t paths,
                    mgi_rail_list_t *rails);

/* Adds the planned paths that go through other ranks and suit the first rail's transport. */
void mgi_rails_add_relayed(const mgi_comm_t *comm, int source, int destination,
                           const mgi_planned_paths_t *planned_paths, mgi_rail_list_t *rails);

/* Computes each rail's share of the traffic from the planned paths. */
void mgi_rails_share(const mgi_comm_t *comm, int source, int destination,
                     const mgi_planned_paths_t *planned_paths, const mgi_rail_list_t *rails,
                     double *shares);

#endif
