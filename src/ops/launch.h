/* Running the kernels of ops/kernels/list.h on a worker's device, in the order of its stream. */
#ifndef MGI_OPS_LAUNCH_H
#define MGI_OPS_LAUNCH_H

#include "ops/context.h"
#include "ops/kernels/list.h"

typedef enum mgi_kernel_id {
#define MGI_KERNEL_ID(name, type) MGI_KERNEL_##name,
    MGI_KERNELS(MGI_KERNEL_ID) MGI_KERNEL_COUNT
#undef MGI_KERNEL_ID
} mgi_kernel_id_t;

/*
 * A GPU launch's size. By default, blocks have MGI_BLOCK_THREADS threads, and each thread gets
 * MGI_THREAD_ROWS items.
 */
typedef struct mgi_geometry {
    uint64_t blocks;
    uint32_t threads, shared_bytes;
    bool is_persistent; /* Blocks have a set-up cost, so launch only as many as are resident. */
} mgi_geometry_t;

mgi_status_t mgi_launch_kernel(mgi_op_worker_t *worker, mgi_kernel_id_t id, const void *args,
                               mgi_geometry_t geometry);

/* Defines mgi_run_NAME(worker, &args), with the default geometry and type-checked arguments. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a parameter
#define MGI_RUNNER(name, type)                                                                     \
    static inline mgi_status_t mgi_run_##name(mgi_op_worker_t *worker, const type *args)           \
    {                                                                                              \
        return mgi_launch_kernel(worker, MGI_KERNEL_##name, args, (mgi_geometry_t){0});            \
    }
// NOLINTEND(bugprone-macro-parentheses)
MGI_PORTABLE_KERNELS(MGI_RUNNER)
#undef MGI_RUNNER

#define MGI_PERSISTENT ((mgi_geometry_t){.is_persistent = true})

/* Picks the variant for the keys' normal form, among the four kernels that start at `hashed`. */
static inline mgi_kernel_id_t mgi_kernel_for(mgi_kernel_id_t hashed, const mgi_keys_t *keys)
{
    return (mgi_kernel_id_t)(hashed + mgi_min(keys->form, 3));
}

/* NULL for a CPU endpoint. */
const mgi_gpu_info_t *mgi_worker_gpu(const mgi_op_worker_t *worker);

#endif
