/* Runs another program to its end, and keeps what it printed. */
#ifndef MGI_TOOLS_CHILD_H
#define MGI_TOOLS_CHILD_H

#include <stdbool.h>
#include <stdint.h>

typedef struct child {
    const char *const *arguments; /* Both end with NULL. */
    const char *const *settings;  /* NAME=VALUE, over this process's own; or NULL. */
    const char *input;            /* Or NULL. */
    uint64_t limit_ms;

    char *output, *errors;
    int status; /* As from waitpid(). */
    bool is_late;
} child_t;

/* Returns 0 if the program ran, whatever its status; else an errno. Free the child either way. */
int child_run(child_t *child);
void child_free(child_t *child);

#endif
