/* The output of `mgi shuffle`. Parts are written under hidden names, and renamed once all are
 * whole. */
#ifndef MGI_TOOLS_PARTS_H
#define MGI_TOOLS_PARTS_H

#include <stdbool.h>
#include <stddef.h>

/* Makes the folder and its parents. If this or a later call fails, call parts_discard(). */
bool parts_open(const char *folder, int first, int count, int total);

/* `part` counts from the first. */
bool parts_write_line(int part, const char *text, size_t bytes);
bool parts_close(void);
bool parts_commit(void);

/* These two remove all that parts_open() made. A signal that ends the program does the same. */
void parts_discard(void);
void parts_remove_folders(void);

#endif
