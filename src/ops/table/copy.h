/* Copying record batches between devices. Of a slice, little more than its own rows is copied. */
#ifndef MGI_OPS_TABLE_COPY_H
#define MGI_OPS_TABLE_COPY_H

#include "ops/table/type.h"
#include "ops/worker.h"

#include <pthread.h>

typedef struct mgi_copy_plan {
    const struct ArrowSchema *schema;
    const mgi_type_t
        *types; /* By column. A column with no schema is skipped; its array is zeroed. */
    int device;
    mgi_allocator_t allocator;
    pthread_mutex_t *allocator_lock; /* Or NULL. */
    uint64_t deadline;               /* For the batch's sync_event. */
} mgi_copy_plan_t;

/* `batch` must have been checked. The copy uses its own stream, and is complete on return. */
mgi_status_t mgi_batch_copy(const mgi_copy_plan_t *plan, const struct ArrowDeviceArray *batch,
                            struct ArrowDeviceArray *out);

#endif
