#include "graphs.h"

#include "base/atomic_file.h"
#include "child.h"
#include "topo/graph.h"
#include "work/print.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Beyond this Graphviz takes minutes, and the picture cannot be read. */
#define MAX_DRAWN_EDGES 4000
#define DRAWING_LIMIT_MS 600000

static bool write_svg(const char *dot, const char *path)
{
    child_t child = {.arguments = (const char *[]){"dot", "-Tsvg", NULL},
                     .input = dot,
                     .limit_ms = DRAWING_LIMIT_MS};
    const int error = child_run(&child);
    const bool ok = error ? print_failure("cannot run dot (%s); install Graphviz, or use --dot",
                                          strerror(error))
                    : child.status || !*child.output
                        ? print_failure("Graphviz's dot failed; --dot prints what it was given\n%s",
                                        child.errors)
                        : succeeded(mgi_file_write(path, child.output));
    child_free(&child);
    return ok;
}

bool show_picture(const arguments_t *arguments, const mgi_topology_t *topology,
                  const mgi_plan_t *plan)
{
    const char *path = arguments->texts[OPTION_SVG];
    char *dot;
    if (!(arguments->given & PICTURE_OPTIONS))
        return true;
    if (path && topology->edges.count > MAX_DRAWN_EDGES)
        return print_failure(
            "the graph has %u edges, and --svg draws at most %d; use fewer hosts, or "
            "--dot",
            topology->edges.count, MAX_DRAWN_EDGES);
    if (!succeeded(plan ? mgi_plan_format(plan, MGI_FORMAT_DOT, &dot)
                        : mgi_topology_format(topology, MGI_FORMAT_DOT, &dot)))
        return false;
    const bool ok = !path || write_svg(dot, path);
    if (ok && has_option(arguments, OPTION_DOT))
        fputs(dot, stdout);
    free(dot);
    return ok;
}
