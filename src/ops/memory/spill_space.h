/* Storage for spilled bytes. A GPU uses pinned memory while it lasts; the rest goes to a file. */
#ifndef MGI_OPS_MEMORY_SPILL_SPACE_H
#define MGI_OPS_MEMORY_SPILL_SPACE_H

#include "device/pinned_pool.h"
#include "ops/context.h"

/* A zeroed struct holds no space. */
typedef struct mgi_extent {
    uint64_t bytes;
    mgi_pinned_run_t *runs;
    uint32_t run_count;
    uint64_t offset; /* In the worker's file, if it has no runs. */
} mgi_extent_t;

mgi_status_t mgi_extent_reserve(mgi_op_worker_t *worker, uint64_t bytes, mgi_extent_t *out);

/* These are stream-ordered. `memory` is on the worker's device. */
mgi_status_t mgi_extent_write(mgi_op_worker_t *worker, const mgi_extent_t *extent, uint64_t at,
                              const void *memory, uint64_t bytes);
mgi_status_t mgi_extent_read(mgi_op_worker_t *worker, const mgi_extent_t *extent, uint64_t at,
                             void *memory, uint64_t bytes);

/* No queued copy may still use the extent. */
void mgi_extent_release(mgi_op_worker_t *worker, mgi_extent_t *extent);

void mgi_spill_file_close(mgi_op_worker_t *worker);

#endif
