#include "base/cgroup.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool has_controller(const char *list, const char *controller)
{
    const size_t length = strlen(controller);
    for (const char *at = list; (at = strstr(at, controller)); at += length) {
        if ((at == list || at[-1] == ',') && strchr(",\n", at[length]))
            return true;
    }
    return false;
}

/* A line is "NUMBER:CONTROLLERS:PATH". Version 2 lists no controllers, and is the fallback. */
static bool find_cgroup(const char *controller, char path[PATH_MAX], bool *is_version_1)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    char line[PATH_MAX];
    *path = '\0';
    *is_version_1 = false;
    while (file && !*is_version_1 && fgets(line, sizeof(line), file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        *is_version_1 = rest && has_controller(controllers, controller);
        if (*is_version_1 || (rest && !*controllers))
            snprintf(path, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return *path;
}

/*
 * Finds the cgroup's folder, and returns the length of its mount point. A line is "ID PARENT DEVICE
 * ROOT POINT ... - TYPE SOURCE OPTIONS". In a container, ROOT is the container's cgroup.
 */
static size_t find_folder(const char *controller, const char *cgroup, bool is_version_1,
                          char folder[PATH_MAX])
{
    FILE *file = fopen("/proc/self/mountinfo", "re");
    char line[PATH_MAX], root[1024], point[1024], type[16], options[1024];
    size_t point_length = 0;
    while (file && fgets(line, sizeof(line), file)) {
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %1023s %1023s", root, point) != 2 ||
            sscanf(tail, " - %15s %*s %1023s", type, options) != 2 ||
            strcmp(type, is_version_1 ? "cgroup" : "cgroup2") != 0 ||
            (is_version_1 && !has_controller(options, controller)))
            continue;
        const size_t skipped = strcmp(root, "/") == 0 ? 0 : strlen(root);
        if (strncmp(cgroup, root, skipped) == 0 && strchr("/", cgroup[skipped]) &&
            snprintf(folder, PATH_MAX, "%s%s", point, cgroup + skipped) < PATH_MAX)
            point_length = strlen(point);
    }
    if (file)
        fclose(file);
    return point_length;
}

uint64_t mgi_cgroup_number(const char *folder, const char *name, int index)
{
    char path[PATH_MAX + 32], words[2][32] = {"", ""};
    snprintf(path, sizeof(path), "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const long long value =
        fscanf(file, "%31s %31s", words[0], words[1]) > index ? strtoll(words[index], NULL, 10) : 0;
    fclose(file);
    return value > 0 ? (uint64_t)value : 0;
}

size_t mgi_cgroup_find(const char *controller, char folder[PATH_MAX], bool *is_version_1)
{
    char cgroup[PATH_MAX];
    return find_cgroup(controller, cgroup, is_version_1)
               ? find_folder(controller, cgroup, *is_version_1, folder)
               : 0;
}

uint64_t mgi_host_memory_bytes(void)
{
    static _Atomic uint64_t known;
    char folder[PATH_MAX];
    bool is_version_1;
    if (known)
        return known;
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const size_t top = mgi_cgroup_find("memory", folder, &is_version_1);
    for (; top && strlen(folder) >= top; *strrchr(folder, '/') = '\0') {
        const uint64_t limit =
            mgi_cgroup_number(folder, is_version_1 ? "memory.limit_in_bytes" : "memory.max", 0);
        bytes = limit ? mgi_min(bytes, limit) : bytes;
    }
    known = bytes;
    return bytes;
}
