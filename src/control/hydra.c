/*
 * Asking the proxy over PMI_FD would disturb a program that also uses MPI, and a wrapper may have
 * closed that descriptor. Instead, the name comes from mpiexec's address on the proxy's command
 * line.
 */
#include "control/hydra.h"

#include "base/process.h"

#include <string.h>
#include <unistd.h>

#define MAX_ANCESTORS 64

static const char *argument_after(const char *words, size_t bytes, const char *option)
{
    for (const char *at = words, *next; at < words + bytes; at = next) {
        next = at + strlen(at) + 1;
        if (strcmp(at, option) == 0 && next < words + bytes)
            return next;
    }
    return NULL;
}

void mgi_hydra_name_job(bool spans_hosts, mgi_text_t *job)
{
    char words[4096];
    pid_t process = getppid();
    for (int i = 0; process > 0 && i < MAX_ANCESTORS; i++, process = mgi_process_parent(process)) {
        const size_t bytes = mgi_process_read(process, "cmdline", words, sizeof(words));
        if (!strstr(basename(words), "pmi_proxy"))
            continue;
        const char *address = argument_after(words, bytes, "--control-port");
        const char *group = argument_after(words, bytes, "--pgid");
        /* Where proxies start each other in a tree, each branch has an address of its own. */
        if (address && !(spans_hosts && argument_after(words, bytes, "--branch-count")))
            mgi_text_add(job, "hydra.%.150s.%.10s", address, group ? group : "0");
        else if (!spans_hosts) /* Intel's proxy has other options. A host has one for each job. */
            mgi_text_add(job, "hydra.%d", (int)process);
        return;
    }
}
