/* What `mgi topo` and `mgi plan` share. A call that fails has printed its error. */
#ifndef MGI_TOOLS_GRAPHS_H
#define MGI_TOOLS_GRAPHS_H

#include "command.h"

#include <mgi/plan.h>

#define TOPOLOGY_OPTIONS                                                                           \
    (OPTION_BIT(OPTION_HOSTS) | OPTION_BIT(OPTION_PLANES) | OPTION_BIT(OPTION_DOMAIN_HOSTS) |      \
     OPTION_BIT(OPTION_RATE) | OPTION_BIT(OPTION_GPU_MODEL))
#define PICTURE_OPTIONS (OPTION_BIT(OPTION_DOT) | OPTION_BIT(OPTION_SVG))

/* Reads the operand, with "-" for standard input; without one, discovers this host. */
bool open_topology(const arguments_t *arguments, mgi_topology_t **topology);

bool has_one_output(const arguments_t *arguments);

/* Acts on --svg and --dot, for the plan if there is one and else for the topology. */
bool show_picture(const arguments_t *arguments, const mgi_topology_t *topology,
                  const mgi_plan_t *plan);

void print_plan(const mgi_plan_t *plan, bool with_flows);
bool print_plan_json(const mgi_plan_t *plan, bool with_flows);

static inline const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

#endif
