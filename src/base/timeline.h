/*
 * A file of trace events, which Perfetto opens even if the process never closed it. Ranks appear as
 * processes, and channels as threads. Thread-safe; every call accepts a NULL timeline.
 */
#ifndef MGI_BASE_TIMELINE_H
#define MGI_BASE_TIMELINE_H

#include "base/json.h"

typedef struct mgi_timeline mgi_timeline_t;

/* Writes in place, not through a draft, so that a killed run keeps its timeline. */
mgi_status_t mgi_timeline_open(const char *path, int rank, mgi_timeline_t **out);

/* Frees the timeline, and fails if any event could not be written. */
mgi_status_t mgi_timeline_close(mgi_timeline_t *timeline);

void mgi_timeline_mark(mgi_timeline_t *timeline, uint32_t channel, const char *format, ...)
    MGI_PRINTF(3, 4);

/* These take ownership of `details` and `values`. A span ends at the time of the call. */
void mgi_timeline_span(mgi_timeline_t *timeline, uint32_t channel, const char *name, uint64_t began,
                       json_t *details);
void mgi_timeline_count(mgi_timeline_t *timeline, uint32_t channel, const char *name,
                        json_t *values);

#endif
