#ifndef MGI_TESTS_GPU_CHECK_CUH
#define MGI_TESTS_GPU_CHECK_CUH

#include "harness.h"

/* cmocka's macro has the name of a method of mgi::Port. */
#undef fail

#include <mgi/device.cuh>

#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

__device__ inline void keep_busy(uint64_t ns)
{
    const uint64_t began = mgi_worker_now();
    while (mgi_worker_now() - began < ns)
        __nanosleep(1000);
}

#endif
