/*
 * Macros that let one kernel serve both devices. A kernel loops over a range of items, singly or as
 * vectors. On a CPU, a vector is a range of rows that stays in the L1 cache. On a GPU, it is a few
 * rows for each thread, in registers, so that their loads overlap; a block's threads loop together.
 *
 * A CPU endpoint has one thread, and so needs no atomics. A `shared` parameter says that a word is
 * in a block's shared memory.
 */
#ifndef MGI_OPS_KERNELS_PORTABLE_H
#define MGI_OPS_KERNELS_PORTABLE_H

#include <mgi/hash.h>

#include <math.h>
#include <string.h>

/*
 * Row numbers have 32 bits. The limit leaves room for two sentinels, and for rounding up to a tile.
 */
#define MGI_MAX_ROWS 0xffff0000U
#define MGI_NO_ROW 0xffffffffU
#define MGI_SKIPPED_ROW 0xfffffffeU

#define MGI_BLOCK_THREADS 256U
#define MGI_MAX_BLOCK_THREADS 1024U
#define MGI_THREAD_ROWS 4U

typedef struct mgi_range {
    uint64_t first, end;
} mgi_range_t;

typedef struct mgi_vector {
    uint32_t first, end;
} mgi_vector_t;

// NOLINTBEGIN(bugprone-macro-parentheses): they declare variables
#ifdef __CUDACC__

#define MGI_WORK static __device__ __forceinline__
#define MGI_NOINLINE static __device__ __attribute__((noinline))
#define MGI_ON_GPU 1
#define MGI_VECTOR MGI_THREAD_ROWS
#define MGI_UNROLL _Pragma("unroll")

#define MGI_EACH_INDEX(i, range)                                                                   \
    for (uint64_t i = (range).first + uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;             \
         i < (range).end; i += uint64_t{gridDim.x} * blockDim.x)
#define MGI_EACH_VECTOR(v, range)                                                                  \
    for (uint32_t v##_tile = mgi_tile_after((range).first, blockIdx.x);                            \
         v##_tile < uint32_t((range).end); v##_tile = mgi_tile_after(v##_tile, gridDim.x))         \
        if (const mgi_vector_t v = mgi_vector_at(v##_tile, (range).end); true)
#define MGI_EACH_ROW(r, v) MGI_UNROLL for (uint32_t r = 0; r < MGI_VECTOR; r++)

#include "ops/gpu/intrinsics.cuh"

#else

#define MGI_WORK static inline __attribute__((always_inline))
#define MGI_NOINLINE static inline
#define MGI_ON_GPU 0
#define MGI_VECTOR 256U
#define MGI_UNROLL

#define MGI_EACH_INDEX(i, range) for (uint64_t i = (range).first; i < (range).end; i++)
#define MGI_EACH_VECTOR(v, range)                                                                  \
    for (mgi_vector_t v = mgi_vector_at((range).first, (range).end); v.first < v.end;              \
         v = mgi_vector_at(v.end, (range).end))
#define MGI_EACH_ROW(r, v) for (size_t r = 0, r##_count = (v).end - (v).first; r < r##_count; r++)

#include "ops/kernels/intrinsics_cpu.h"

#endif

#define MGI_EACH_WORD(w, words) MGI_UNROLL for (uint32_t w = 0; w < (words); w++)
// NOLINTEND(bugprone-macro-parentheses)

#endif
