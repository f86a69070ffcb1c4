/* Preloaded, it binds a process to the cores FIRST-LAST of $STAND_IN_CORES, on a host of any size.
 */
#include <sched.h>
#include <stdlib.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int sched_getaffinity(pid_t process, size_t bytes, cpu_set_t *mask)
{
    (void)process;
    char *rest = getenv("STAND_IN_CORES");
    if (!rest)
        return -1;
    const size_t first = strtoul(rest, &rest, 10), last = strtoul(rest + 1, NULL, 10);
    CPU_ZERO_S(bytes, mask);
    for (size_t core = first; core <= last; core++)
        CPU_SET_S(core, bytes, mask);
    return 0;
}
