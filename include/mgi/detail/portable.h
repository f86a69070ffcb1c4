/* Macros that let one header serve the C compiler and nvcc. Nothing under detail/ is public API. */
#ifndef MGI_DETAIL_PORTABLE_H
#define MGI_DETAIL_PORTABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define MGI_INLINE __host__ __device__ __forceinline__
#else
#define MGI_INLINE static inline
#endif

/* Before a loop that seldom runs, but lies in a kernel's main loop, which must stay short. */
#ifdef __CUDA_ARCH__
#define MGI_NO_UNROLL _Pragma("unroll 1")
#else
#define MGI_NO_UNROLL
#endif

#endif
