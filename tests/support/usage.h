/* What this process holds of the system's. */
#ifndef MGI_TESTS_USAGE_H
#define MGI_TESTS_USAGE_H

#include <dirent.h>
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { DESCRIPTORS, THREADS, MAPPINGS, HEAP_KIB, RESIDENT_KIB, MEASURES };

typedef struct usage {
    int64_t of[MEASURES];
} usage_t;

static inline int64_t count_entries(const char *path)
{
    int64_t count = 0;
    DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    if (!folder || closedir(folder) != 0)
        abort();
    return count;
}

static inline usage_t usage_now(void)
{
    usage_t usage = {{count_entries("/proc/self/fd"), count_entries("/proc/self/task")}};
    const struct mallinfo2 heap = mallinfo2();
    char line[128], *second = NULL;
    FILE *maps = fopen("/proc/self/maps", "r"), *sizes = fopen("/proc/self/statm", "r");
    if (!maps || !sizes || !fgets(line, sizeof(line), sizes) || strtoll(line, &second, 10) <= 0)
        abort();
    for (int letter; (letter = getc(maps)) != EOF;)
        usage.of[MAPPINGS] += letter == '\n';
    usage.of[HEAP_KIB] = (int64_t)((heap.uordblks + heap.hblkhd) >> 10);
    usage.of[RESIDENT_KIB] = strtoll(second, NULL, 10) * (getpagesize() >> 10);
    fclose(maps);
    fclose(sizes);
    return usage;
}

static inline double cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

#endif
