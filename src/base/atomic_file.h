/*
 * Atomic file writes. A draft is a temporary file that has no name until it is complete, so a
 * killed process leaves nothing behind. On a file system without unnamed files, such as NFS, a
 * draft has a hidden name and a lock, and a later writer in that folder removes it once it is
 * unlocked.
 */
#ifndef MGI_BASE_ATOMIC_FILE_H
#define MGI_BASE_ATOMIC_FILE_H

#include "base/status.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct mgi_atomic_file {
    FILE *file;
    char path[PATH_MAX]; /* The target, with symbolic links resolved. */
    /* The temporary name while `is_named`, for a signal handler to unlink. */
    char hidden[PATH_MAX];
    bool is_named;
    bool is_in_place; /* Devices, pipes and open descriptors cannot be replaced. */
    bool replaces;
} mgi_atomic_file_t;

/*
 * A draft takes the mode of the file that it replaces, and where allowed its owner, group and ACL.
 * If the group cannot be kept, it gets no more access than others. Close the draft even on failure.
 */
mgi_status_t mgi_atomic_file_open(mgi_atomic_file_t *atomic_file, const char *path);

/* Reports any write that has failed. Flush all of a set of drafts before committing the first. */
mgi_status_t mgi_atomic_file_flush(mgi_atomic_file_t *atomic_file);

/* Moves a flushed draft to its target path. */
mgi_status_t mgi_atomic_file_commit(mgi_atomic_file_t *atomic_file);

/* Closes the draft, and removes it unless it was committed. */
void mgi_atomic_file_close(mgi_atomic_file_t *atomic_file);

/* Writes `text` to `path` through a draft. */
mgi_status_t mgi_file_write(const char *path, const char *text);

#endif
