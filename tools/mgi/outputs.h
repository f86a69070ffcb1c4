/*
 * The files that a command writes into one folder. None appears until all are complete, and a
 * failure or a signal leaves the folder as it was. A call that fails has printed its error.
 */
#ifndef MGI_TOOLS_OUTPUTS_H
#define MGI_TOOLS_OUTPUTS_H

#include <stdbool.h>
#include <stddef.h>

/* Makes the folder and its parents. */
bool outputs_begin(const char *folder);

/* Files are numbered from 0, in the order of these calls. */
bool outputs_add(const char *name);
bool outputs_write(int file, const void *data, size_t bytes);
bool outputs_flush(void);
bool outputs_commit(void);

/* Call this after success too. */
void outputs_close(void);

/* After a failure, removes the folders that outputs_begin() made, if they are empty. */
void outputs_remove_folders(void);

#endif
