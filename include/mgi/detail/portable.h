/* What lets one header serve the C compiler and nvcc. Nothing under detail/ is public API. */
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

#endif
