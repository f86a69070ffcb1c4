/* Moving bytes of any size, for the collectives and for rows that no record can hold. */
#ifndef MGI_OPS_MOVE_H
#define MGI_OPS_MOVE_H

#include "ops/pass.h"

typedef struct mgi_segment {
    const char *data;
    uint64_t bytes;
    uint64_t offset; /* In the receiver's buffer. */
    int desk, to;
} mgi_segment_t;

/* Collective. With `to_every`, no segment's `to` is read. There is a buffer for each desk. */
mgi_status_t mgi_move(mgi_crew_t *crew, const mgi_segment_t *segments, size_t count, bool to_every,
                      const mgi_buffer_t *buffers);

/* mgi_pass_run(), for rows of any size. */
mgi_status_t mgi_pass_run_whole(mgi_crew_t *crew);

#endif
