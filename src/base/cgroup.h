/* This process's control groups, of version 1 or 2. */
#ifndef MGI_BASE_CGROUP_H
#define MGI_BASE_CGROUP_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Finds a controller's folder. Returns the length of its mount point, or 0 if there is none. */
size_t mgi_cgroup_find(const char *controller, char folder[PATH_MAX], bool *is_version_1);

/* Returns word `index` of a file as a number, or 0 if it is missing, "max" or -1. */
uint64_t mgi_cgroup_number(const char *folder, const char *name, int index);

/* The host's memory, or the lowest limit of this cgroup and its ancestors. Read only once. */
uint64_t mgi_host_memory_bytes(void);

#endif
