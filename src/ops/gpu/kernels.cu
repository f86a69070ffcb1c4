/* The entry points of ops/kernels/list.h on a GPU. */
#include "ops/kernels/list.h"

#include "ops/gpu/runs.cuh"

// NOLINTBEGIN(bugprone-macro-parentheses): they declare functions
#define ENTRY(name, type, threads, blocks)                                                         \
    extern "C" __global__ void __launch_bounds__(threads, blocks)                                  \
        mgi_##name(const __grid_constant__ type args)

#define BODY(name)                                                                                 \
    {                                                                                              \
        mgi_##name##_work(&args, {0, args.count});                                                 \
    }
#define PORTABLE(name, type) ENTRY(name, type, MGI_BLOCK_THREADS, 4) BODY(name)
#define LARGE_BLOCKS(name, type) ENTRY(name, type, MGI_MAX_BLOCK_THREADS, 1) BODY(name)
// NOLINTEND(bugprone-macro-parentheses)

MGI_PORTABLE_KERNELS(PORTABLE)
MGI_JOIN_KERNELS(PORTABLE)
MGI_GROUP_KERNELS(LARGE_BLOCKS)

ENTRY(count, mgi_count_args_t, MGI_TILE_THREADS, 4)
{
    mgi::ops::count(args);
}

ENTRY(scan, mgi_count_args_t, MGI_TILE_THREADS, 4)
{
    mgi::ops::scan(args, blockIdx.x, gridDim.x);
}

ENTRY(scatter, mgi_scatter_args_t, MGI_TILE_THREADS, 4)
{
    mgi::ops::scatter(args);
}

ENTRY(scatter_runs, mgi_scatter_runs_args_t, MGI_TILE_THREADS, 4)
{
    mgi::ops::scatter_runs<uint32_t>(args);
}

ENTRY(scatter_long_runs, mgi_scatter_runs_args_t, MGI_TILE_THREADS, 3)
{
    mgi::ops::scatter_runs<uint64_t>(args);
}
