#include "topo/sysfs.h"

#include "topo/hardware.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORMAT_PATH(path)                                                                          \
    char path[PATH_MAX];                                                                           \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    vsnprintf(path, sizeof(path), format, arguments);                                              \
    va_end(arguments)

mgi_line_t mgi_sysfs_read(const char *format, ...)
{
    FORMAT_PATH(path);
    mgi_line_t line = {""};
    FILE *file = fopen(path, "re");
    if (!file)
        return line;
    if (!fgets(line.text, sizeof(line.text), file))
        line.text[0] = '\0';
    fclose(file);
    line.text[strcspn(line.text, "\n")] = '\0';
    return line;
}

bool mgi_sysfs_exists(const char *format, ...)
{
    FORMAT_PATH(path);
    return access(path, F_OK) == 0;
}

mgi_line_t mgi_sysfs_bus_id(const char *format, ...)
{
    FORMAT_PATH(path);
    mgi_line_t line = {""};
    char real[PATH_MAX], *rest;
    if (!realpath(path, real))
        return line;
    for (const char *name = strtok_r(real, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (mgi_pci_address(name) != UINT64_MAX)
            snprintf(line.text, sizeof(line.text), "%s", name);
    }
    return line;
}

static int compare_paths(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

glob_t mgi_sysfs_find(const char *format, ...)
{
    FORMAT_PATH(path);
    glob_t found = {0};
    if (glob(path, GLOB_NOSORT, NULL, &found) == 0)
        qsort(found.gl_pathv, found.gl_pathc, sizeof(char *), compare_paths);
    return found;
}
