#include "graphs.h"

#include "base/file.h"
#include "topo/graph.h"
#include "work/say.h"

#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Beyond this Graphviz takes minutes, and the picture cannot be read. */
#define MOST_DRAWN_EDGES 4000

static bool run_dot(FILE *input, FILE *output)
{
    char *const argv[] = {"dot", "-Tsvg", NULL};
    posix_spawn_file_actions_t actions;
    pid_t child = 0;
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
    if (!error)
        error = posix_spawnp(&child, argv[0], &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error)
        return say_error("cannot run dot (%s); install Graphviz, or use --dot", strerror(error));

    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return status == 0 || say_error("Graphviz's dot failed; --dot prints what it was given");
}

static bool keep_output(FILE *output, const char *path)
{
    char *svg = NULL;
    size_t capacity = 0;
    rewind(output);
    const bool ok = getdelim(&svg, &capacity, '\0', output) > 0
                        ? succeeded(mgi_file_write(path, svg))
                        : say_error("dot drew nothing");
    free(svg);
    return ok;
}

static bool write_svg(const char *dot, const char *path)
{
    FILE *input = tmpfile(), *output = tmpfile();
    bool ok = (input && output && fputs(dot, input) >= 0 && fseek(input, 0, SEEK_SET) == 0) ||
              say_error("cannot write a temporary file: %s", strerror(errno));
    ok = ok && run_dot(input, output) && keep_output(output, path);
    if (input)
        fclose(input);
    if (output)
        fclose(output);
    return ok;
}

bool show_picture(const arguments_t *arguments, const mgi_topology_t *topology,
                  const mgi_plan_t *plan)
{
    const char *path = arguments->texts[OPTION_SVG];
    char *dot;
    if (!(arguments->given & PICTURE_OPTIONS))
        return true;
    if (path && topology->edges.count > MOST_DRAWN_EDGES)
        return say_error("the graph has %u edges, and --svg draws at most %d; use fewer hosts, or "
                         "--dot",
                         topology->edges.count, MOST_DRAWN_EDGES);
    if (!succeeded(plan ? mgi_plan_format(plan, MGI_FORMAT_DOT, &dot)
                        : mgi_topology_format(topology, MGI_FORMAT_DOT, &dot)))
        return false;
    const bool ok = !path || write_svg(dot, path);
    if (ok && has_option(arguments, OPTION_DOT))
        fputs(dot, stdout);
    free(dot);
    return ok;
}
