/* Shared by the programs' CUDA files. */
#ifndef MGI_TOOLS_CUDA_SUPPORT_CUH
#define MGI_TOOLS_CUDA_SUPPORT_CUH

#include "work/print.h"
#include "work/rows.h"

#include <cuda_runtime.h>

inline bool cuda_succeeded(cudaError_t error, const char *action)
{
    return error == cudaSuccess ||
           print_failure("CUDA could not %s: %s", action, cudaGetErrorString(error));
}

/* Adds a warp's digests to `total`. The whole warp calls it. */
__device__ inline void add_digest(digest_t *total, digest_t own)
{
    for (int distance = 16; distance; distance /= 2) {
        own.rows += __shfl_xor_sync(0xffffffffU, own.rows, distance);
        own.sum += __shfl_xor_sync(0xffffffffU, own.sum, distance);
    }
    if (threadIdx.x % 32 == 0 && (own.rows || own.sum)) {
        atomicAdd(&total->rows, own.rows);
        atomicAdd(&total->sum, own.sum);
    }
}

#endif
