/* This process's control groups, of version 1 or 2. */
#ifndef MGI_BASE_CGROUP_H
#define MGI_BASE_CGROUP_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Gives a controller's folder, and the length of its mount point; or 0 if there is none. */
size_t mgi_cgroup_find(const char *controller, char folder[PATH_MAX], bool *is_version_1);

/* Gives word `index` of a file as a number; or 0, as for "max" and -1. */
uint64_t mgi_cgroup_number(const char *folder, const char *name, int index);

/* The host's memory, or the least that this cgroup and its ancestors allow. It is read once. */
uint64_t mgi_host_memory_bytes(void);

#endif
