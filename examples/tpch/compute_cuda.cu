#include "compute.h"

#include <cuda_runtime.h>

namespace
{

#define FILTER ROW_FUNCTION
#define COLUMN(name, format, columns, expression) ROW_FUNCTION(name, columns, expression)
#include "expressions.h"
#undef FILTER
#undef COLUMN

constexpr unsigned block_threads = 256, rows_per_thread = 4;

template <int64_t (*of)(const view_t *, uint64_t), bool is_filter>
__global__ void fill(const view_t view)
{
    const uint64_t first = uint64_t{blockIdx.x} * block_threads * rows_per_thread + threadIdx.x;
    int64_t values[rows_per_thread];
    for (unsigned i = 0; i < rows_per_thread; i++)
        values[i] = of(&view, min(first + i * block_threads, view.rows - 1));
    for (unsigned i = 0; i < rows_per_thread; i++) {
        const uint64_t row = first + i * block_threads;
        const uint32_t bits = is_filter ? __ballot_sync(~0U, values[i] != 0) : 0;
        if (row < view.rows && !is_filter)
            static_cast<int64_t *>(view.out)[row] = values[i];
        else if (row < view.rows && row % 32 == 0)
            static_cast<uint32_t *>(view.out)[row / 32] = bits;
    }
}

bool run(int device, expression_t expression, const view_t *view)
{
    static void (*const kernels[])(view_t) = {
#define FILTER(name, ...) fill<name##_of, true>,
#define COLUMN(name, ...) fill<name##_of, false>,
#include "expressions.h"
    };
    if (view->rows == 0 || cudaSetDevice(device) != cudaSuccess)
        return view->rows == 0;
    const auto blocks = unsigned((view->rows - 1) / (block_threads * rows_per_thread) + 1);
    kernels[expression]<<<blocks, block_threads>>>(*view);
    return cudaGetLastError() == cudaSuccess;
}

/* The pool must keep freed memory, or each query would map its memory again. */
void *allocate(int device, size_t bytes)
{
    cudaMemPool_t pool = nullptr;
    uint64_t keep = UINT64_MAX;
    void *memory = nullptr;
    const bool ok =
        cudaSetDevice(device) == cudaSuccess &&
        cudaDeviceGetDefaultMemPool(&pool, device) == cudaSuccess &&
        cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep) == cudaSuccess &&
        cudaMallocAsync(&memory, bytes, nullptr) == cudaSuccess;
    return ok ? memory : nullptr;
}

void release(int device, void *memory)
{
    if (cudaSetDevice(device) == cudaSuccess)
        cudaFreeAsync(memory, nullptr);
}

} // namespace

const computer_t cuda_computer = {allocate, release, run};
