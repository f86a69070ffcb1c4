#include "command.h"

#include "work/print.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const command_t *const commands[] = {
#if MGI_HAVE_DATA_PLANE
    &command_info,
    &command_selftest,
    &command_shuffle,
    &command_bench,
    &command_tpch,
    &command_run,
#endif
    &command_config,
    &command_topo,
    &command_plan,
#if MGI_HAVE_SERVICES
    &command_controller,
    &command_agent,
    &command_status,
#endif
    NULL};

static void print_overview(FILE *to)
{
    fputs("Usage: mgi COMMAND [options]\n\nMGI moves rows between GPUs.\n\nCommands:\n", to);
    for (const command_t *const *command = commands; *command; command++)
        fprintf(to, "  %-11s %s\n", (*command)->name, (*command)->summary);
    fputs("\n`mgi COMMAND --help` describes each. `mgi --version` prints the version, and\n"
          "`mgi --manual` the man page.\n",
          to);
    fprintf(to, "\nExample:\n  %s\n",
            MGI_HAVE_DATA_PLANE ? "mgi bench exchange --endpoints 4" : "mgi topo");
}

static int run_command(const command_t *command, int argc, char **argv)
{
    arguments_t arguments;
    int status = EXIT_DONE;
    if (!parse_arguments(command, argc, argv, &arguments))
        status = EXIT_USAGE;
    else if (has_option(&arguments, OPTION_HELP))
        print_help(command);
    else
        status = command->run(&arguments);
    if (status == EXIT_USAGE)
        print_note("see `mgi %s --help`", command->name);
    return status;
}

static int run(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0) {
        print_overview(stdout);
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("mgi %s\n", mgi_version());
        return EXIT_DONE;
    }
    if (strcmp(argv[1], "--manual") == 0) {
        print_manual(commands);
        return EXIT_DONE;
    }
    for (const command_t *const *command = commands; *command; command++) {
        if (strcmp(argv[1], (*command)->name) == 0)
            return run_command(*command, argc - 1, argv + 1);
    }
    print_note("there is no command '%s'; see `mgi --help`", argv[1]);
    return EXIT_USAGE;
}

/* Avoids print_note(), which is for the main thread only. Overwrites any progress line. */
static void show_log(void *context, mgi_log_level_t level, const char *message)
{
    (void)context;
    fprintf(stderr, "%smgi: %s: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "",
            level == MGI_LOG_WARN   ? "warning"
            : level == MGI_LOG_INFO ? "info"
                                    : "debug",
            message);
}

int main(int argc, char **argv)
{
    mgi_log_set(MGI_LOG_DEFAULT, show_log, NULL);
    const int status = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        print_note("cannot write the results: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return status;
}
