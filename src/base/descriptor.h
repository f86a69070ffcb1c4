/*
 * Tracks the descriptors that MGI keeps open. A forked child closes them, since an inherited socket
 * would hide the parent's death and keep its ports in use.
 */
#ifndef MGI_BASE_DESCRIPTOR_H
#define MGI_BASE_DESCRIPTOR_H

#include "base/status.h"

#include <stdbool.h>

/* Runs a non-blocking call that returns a descriptor (or -1 and errno), with fork() excluded. */
#define MGI_OPEN(call) (mgi_descriptor_begin(), mgi_descriptor_end(call))
void mgi_descriptor_begin(void);
int mgi_descriptor_end(int descriptor);

/* Closes `*descriptor` unless it is -1, and sets it to -1. Preserves errno. */
void mgi_close(int *descriptor);

/* ---- Running out of descriptors ------------------------------------------------------------- */

/* Whether an errno value means that descriptors have run out. */
bool mgi_is_shortage(int error);

/* Reports a failure to open a descriptor, naming the limit if that is the cause. */
mgi_status_t mgi_descriptor_failure(int error);

/* Fails unless `count` more can be opened. Call it before code that would not report the cause. */
mgi_status_t mgi_descriptors_require(uint64_t count);

/*
 * A shortage hits whichever thread opens a descriptor next, and other threads see only a failed
 * connection. So shortages are counted, and a step that spans several threads checks whether the
 * count has risen since it began.
 */
uint64_t mgi_shortage_count(void);
mgi_status_t mgi_shortage_check(uint64_t earlier_count);

/* Records the last error as a shortage, and returns MGI_ERR_SYSTEM. */
mgi_status_t mgi_shortage_record(void);

#endif
