/* The bounds of a shuffle by range. */
#ifndef MGI_OPS_RANGE_BOUNDS_H
#define MGI_OPS_RANGE_BOUNDS_H

#include "ops/input/reader.h"

/* A zeroed struct has no bounds. */
typedef struct mgi_range_bounds {
    mgi_context_t *context;
    mgi_table_t *copies; /* By worker; only each device's first worker has one. */
    mgi_type_t *types;
    uint32_t count;
    uint64_t digest;
} mgi_range_bounds_t;

/* Checks the bounds against the reader's keys and copies them. Close `bounds` even on failure. */
mgi_status_t mgi_range_bounds_open(mgi_range_bounds_t *bounds, const mgi_reader_t *reader,
                                   const mgi_table_t *given);
void mgi_range_bounds_close(mgi_range_bounds_t *bounds);

mgi_status_t mgi_range_bounds_import(const mgi_range_bounds_t *bounds, mgi_op_worker_t *worker,
                                     mgi_keys_t *keys);

#endif
