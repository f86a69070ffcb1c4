#ifndef MGI_TOPO_GPUDIRECT_H
#define MGI_TOPO_GPUDIRECT_H

#include "topo/graph.h"

/*
 * For each NIC that lists no GPUs yet, lists those that it reaches by GPUDirect, or the reason for
 * none. `works` says by vertex whether GPUDirect was found to work. NULL assumes that it works
 * everywhere, even through a CPU on a host that shows no NIC under a GPU's switch. `why_not` must
 * be a static string.
 */
mgi_status_t mgi_gpudirect_decide(mgi_topology_t *graph, const bool *works, const char *why_not);

#endif
