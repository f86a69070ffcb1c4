/*
 * The bulk baseline on two 64-bit columns: partition in one pass, then copy. An endpoint's own rows
 * go straight to its output, and it is given its memory and every partition's size for free.
 */
#include <mgi/hash.h>

#include <cuda_runtime.h>

struct Columns {
    uint64_t *keys, *values;
};

namespace
{

constexpr int endpoints = 4;
constexpr int block_threads = 256;
constexpr int rows_per_thread = 8;
constexpr int tile_rows = block_threads * rows_per_thread;

struct Targets {
    Columns of[endpoints];
};

__global__ void __launch_bounds__(block_threads)
    partition(Columns input, uint64_t rows, Targets targets, unsigned long long *counts)
{
    __shared__ unsigned in_tile[endpoints];
    __shared__ Columns starts[endpoints];
    if (threadIdx.x < endpoints)
        in_tile[threadIdx.x] = 0;
    const uint64_t first = uint64_t{blockIdx.x} * tile_rows + threadIdx.x;
    uint64_t keys[rows_per_thread], values[rows_per_thread];
    unsigned places[rows_per_thread];
#pragma unroll
    for (int i = 0; i < rows_per_thread; i++) {
        keys[i] = __ldcs(input.keys + min(first + i * block_threads, rows - 1));
        values[i] = __ldcs(input.values + min(first + i * block_threads, rows - 1));
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < rows_per_thread; i++) {
        const unsigned owner = mgi_hash_pick(mgi_hash(keys[i]), endpoints);
        places[i] =
            first + i * block_threads < rows ? owner << 16 | atomicAdd(&in_tile[owner], 1) : 0;
    }
    __syncthreads();
#pragma unroll
    for (unsigned to = 0; to < endpoints; to++) {
        if (threadIdx.x == to) {
            const uint64_t start = atomicAdd(&counts[to], in_tile[to]);
            starts[to] = {targets.of[to].keys + start, targets.of[to].values + start};
        }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < rows_per_thread; i++) {
        if (first + i * block_threads < rows) {
            starts[places[i] >> 16].keys[places[i] & 0xffffU] = keys[i];
            starts[places[i] >> 16].values[places[i] & 0xffffU] = values[i];
        }
    }
}

} // namespace

/*
 * `sizes` are by destination and then source, which is also the order of the output. `counts` has
 * as many zeros, on the GPU. Gives CUDA's error.
 */
extern "C" int bulk_columns(const Columns *input, uint64_t rows_each, const uint64_t *sizes,
                            const Columns *staging, const Columns *output,
                            unsigned long long *counts)
{
    uint64_t starts[endpoints * endpoints + 1] = {0};
    for (int pair = 0; pair < endpoints * endpoints; pair++)
        starts[pair + 1] = starts[pair] + sizes[pair];
    for (int from = 0; from < endpoints; from++) {
        Targets targets{};
        for (int to = 0; to < endpoints; to++) {
            const Columns *into = to == from ? output : staging;
            const uint64_t start = starts[to * endpoints + from];
            targets.of[to] = {into->keys + start, into->values + start};
        }
        const Columns own = {input->keys + from * rows_each, input->values + from * rows_each};
        partition<<<unsigned((rows_each - 1) / tile_rows + 1), block_threads>>>(
            own, rows_each, targets, counts + from * endpoints);
    }
    for (int pair = 0; pair < endpoints * endpoints; pair++) {
        const uint64_t start = starts[pair], bytes = sizes[pair] * sizeof(uint64_t);
        if (pair / endpoints == pair % endpoints)
            continue;
        cudaMemcpyAsync(output->keys + start, staging->keys + start, bytes,
                        cudaMemcpyDeviceToDevice);
        cudaMemcpyAsync(output->values + start, staging->values + start, bytes,
                        cudaMemcpyDeviceToDevice);
    }
    const cudaError_t error = cudaStreamSynchronize(nullptr);
    return error == cudaSuccess ? cudaGetLastError() : error;
}
