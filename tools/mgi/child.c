#include "child.h"

#include "base/thread.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define STREAMS 3
#define POLL_US 2000

static size_t count_of(const char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

static const char **environment_with(const char *const *settings)
{
    const size_t own = count_of(settings);
    const char **all = calloc(own + count_of((const char *const *)environ) + 1, sizeof(*all));
    size_t count = 0;
    for (; all && count < own; count++)
        all[count] = settings[count];
    for (char **variable = environ; all && *variable; variable++) {
        bool is_replaced = false;
        for (size_t i = 0; i < own; i++)
            is_replaced |= strncmp(*variable, settings[i], strcspn(settings[i], "=") + 1) == 0;
        if (!is_replaced)
            all[count++] = *variable;
    }
    return all;
}

static int start(const child_t *child, FILE *const *files, pid_t *process)
{
    const char **environment = environment_with(child->settings);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = environment ? 0 : ENOMEM;
    for (int i = 0; !error && i < STREAMS; i++)
        error = posix_spawn_file_actions_adddup2(&actions, fileno(files[i]), i);
    if (!error)
        error = posix_spawnp(process, child->arguments[0], &actions, NULL,
                             (char *const *)child->arguments, (char *const *)environment);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    return error;
}

static int await(child_t *child, pid_t process)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), child->limit_ms);
    pid_t ended;
    while ((ended = waitpid(process, &child->status, WNOHANG)) == 0) {
        /* It is not awaited: a process that is stuck in a driver may never end. */
        if (mgi_now() >= deadline) {
            child->is_late = true;
            child->status = -1;
            kill(process, SIGKILL);
            return 0;
        }
        usleep(POLL_US);
    }
    return ended < 0 ? errno : 0;
}

static char *read_all(FILE *file)
{
    char *text = NULL;
    size_t capacity = 0;
    rewind(file);
    if (getdelim(&text, &capacity, '\0', file) > 0)
        return text;
    free(text);
    return strdup("");
}

int child_run(child_t *child)
{
    FILE *const files[STREAMS] = {tmpfile(), tmpfile(), tmpfile()};
    const bool is_ready = files[0] && files[1] && files[2] &&
                          fputs(child->input ? child->input : "", files[0]) >= 0 &&
                          fseek(files[0], 0, SEEK_SET) == 0;
    pid_t process = 0;
    signal(SIGCHLD, SIG_DFL);
    int error = is_ready ? start(child, files, &process) : errno ? errno : EIO;
    if (!error)
        error = await(child, process);
    if (!error) {
        child->output = read_all(files[STDOUT_FILENO]);
        child->errors = read_all(files[STDERR_FILENO]);
        error = child->output && child->errors ? 0 : ENOMEM;
    }
    for (int i = 0; i < STREAMS; i++) {
        if (files[i])
            fclose(files[i]);
    }
    return error;
}

void child_free(child_t *child)
{
    free(child->output);
    free(child->errors);
    child->output = child->errors = NULL;
}
