/* Reads small files under /sys and /proc. A missing or unreadable file is treated as empty. */
#ifndef MGI_TOPO_SYSFS_H
#define MGI_TOPO_SYSFS_H

#include "base/status.h"

#include <glob.h>
#include <stdbool.h>

typedef struct mgi_line {
    char text[256];
} mgi_line_t;

/* Each function takes its path as a printf format. */
mgi_line_t mgi_sysfs_read(const char *format, ...) MGI_PRINTF(1, 2);
bool mgi_sysfs_exists(const char *format, ...) MGI_PRINTF(1, 2);

/* The last PCI address on the real path of a device's link. */
mgi_line_t mgi_sysfs_bus_id(const char *format, ...) MGI_PRINTF(1, 2);

/* Returns the paths that match a pattern, in natural order. Release them with globfree(). */
glob_t mgi_sysfs_find(const char *format, ...) MGI_PRINTF(1, 2);

#endif
