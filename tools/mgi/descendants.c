#include "descendants.h"

#include "base/pool.h"
#include "base/process.h"

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_GENERATIONS 1024

/* A /proc that was mounted in another PID namespace has other processes under the same numbers. */
static bool is_own_proc(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static bool is_descendant(pid_t process)
{
    for (int i = 0; process > 0 && i < MAX_GENERATIONS; i++) {
        if ((process = mgi_process_parent(process)) == getpid())
            return true;
    }
    return false;
}

int signal_descendants(int number)
{
    DIR *folder = is_own_proc() ? opendir("/proc") : NULL;
    if (!folder)
        return -1;
    /* List all before signalling, so that none is missed when its parent ends. */
    mgi_pool_t pool = {0};
    MGI_LIST(pid_t) found = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);
        if (is_descendant(process) && mgi_list_push(&pool, &found, process) != MGI_OK)
            break;
    }
    closedir(folder);
    int count = 0;
    for (uint32_t i = 0; i < found.count; i++) {
        count += kill(found.items[i], number) == 0;
        kill(found.items[i], SIGCONT);
    }
    mgi_pool_release(&pool);
    return count;
}
