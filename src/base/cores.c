#include "base/cores.h"

#include "base/cgroup.h"
#include "base/numbers.h"

#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The quotas of all ancestors apply too. */
static void read_quota(mgi_cores_t *cores)
{
    char folder[PATH_MAX];
    bool is_version_1;
    const size_t top = mgi_cgroup_find("cpu", folder, &is_version_1);
    for (; top && strlen(folder) >= top; *strrchr(folder, '/') = '\0') {
        const uint64_t time =
            mgi_cgroup_number(folder, is_version_1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
        const uint64_t period = is_version_1 ? mgi_cgroup_number(folder, "cpu.cfs_period_us", 0)
                                             : mgi_cgroup_number(folder, "cpu.max", 1);
        const uint64_t quota = time && period ? (time - 1) / period + 1 : 0;
        struct stat info;
        if (quota && (!cores->quota || quota <= cores->quota) && stat(folder, &info) == 0) {
            cores->quota = quota;
            cores->cgroup = info.st_ino;
        }
    }
}

/* ---- Shares -------------------------------------------------------------------------------- */

mgi_cores_t mgi_cores_read(void)
{
    mgi_cores_t cores = {0};
    /* This fails on a host with more cores than cpu_set_t has bits. */
    if (sched_getaffinity(0, sizeof(cores.mask), &cores.mask) != 0)
        memset(&cores.mask, 0xff, sizeof(cores.mask));
    read_quota(&cores);
    return cores;
}

int mgi_core_count(void)
{
    const mgi_cores_t own = mgi_cores_read(), *all[] = {&own};
    return (int)mgi_cores_share(&own, all, 1);
}

/* A core is shared by the processes that may run on it, and a quota by those in its cgroup. */
uint32_t mgi_cores_share(const mgi_cores_t *own, const mgi_cores_t *const *all, uint32_t count)
{
    double cores = 1e-6; /* Offsets rounding, so that three thirds make one. */
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        uint32_t users = 0;
        for (uint32_t i = 0; i < count && CPU_ISSET(core, &own->mask); i++)
            users += CPU_ISSET(core, &all[i]->mask) != 0;
        cores += users ? 1.0 / users : 0;
    }
    uint32_t members = 0;
    for (uint32_t i = 0; i < count; i++)
        members += all[i]->quota && all[i]->cgroup == own->cgroup;
    const uint64_t share =
        members ? mgi_min((uint64_t)cores, own->quota / members) : (uint64_t)cores;
    return (uint32_t)mgi_max(share, 1);
}
