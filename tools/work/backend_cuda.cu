#include "work/backend.h"

#include "work/cuda_support.cuh"

#include <mgi/device.cuh>

namespace
{

void *allocate(int device, size_t bytes)
{
    void *memory = nullptr;
    if (cuda_succeeded(cudaSetDevice(device), "select a GPU") &&
        cudaMalloc(&memory, (bytes / MGI_ALIGNMENT + 1) * MGI_ALIGNMENT) != cudaSuccess)
        print_note("there is no room for %zu bytes on GPU %d; use less data", bytes, device);
    return memory;
}

void release(void *memory)
{
    cudaFree(memory);
}

bool copy(void *to, const void *from, size_t bytes)
{
    return cuda_succeeded(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copy") &&
           cuda_succeeded(cudaStreamSynchronize(nullptr), "copy");
}

bool finish(int device)
{
    return cuda_succeeded(cudaSetDevice(device), "choose a GPU") &&
           cuda_succeeded(cudaStreamSynchronize(nullptr), "finish its work");
}

__global__ void make_rows(table_t table, row_spec_t spec)
{
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < table.rows;
         i += gridDim.x * blockDim.x)
        table_make_row(&table, &spec, i);
}

/* The reference: blockIdx.y is a destination, which picks its rows out of the whole table. */
__global__ void expect_rows(table_t table, uint32_t row_bytes, digest_t *expected)
{
    digest_t own = {0, 0};
    for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < table.rows;
         i += gridDim.x * blockDim.x) {
        const mgi_span_t row = table_row(&table, row_bytes, i);
        if (mgi_hash_pick(row_hash(row), gridDim.y) == blockIdx.y) {
            own.rows++;
            own.sum += row_sum(row);
        }
    }
    add_digest(&expected[blockIdx.y], own);
}

bool make_table(int device, const table_t *table, const row_spec_t *spec, int endpoints,
                digest_t *expected)
{
    const size_t bytes = size_t(endpoints) * sizeof(digest_t);
    auto *on_gpu = static_cast<digest_t *>(allocate(device, bytes));
    bool ok = on_gpu && copy(on_gpu, expected, bytes);
    if (ok) {
        make_rows<<<1024, 256>>>(*table, *spec);
        expect_rows<<<dim3(1024, unsigned(endpoints)), 256>>>(*table, spec->row_bytes, on_gpu);
        ok = cuda_succeeded(cudaGetLastError(), "make the rows") && copy(expected, on_gpu, bytes);
    }
    release(on_gpu);
    return ok;
}

/* Common row sizes have a type of their own. All others use spans. */
template <int Bytes>
struct alignas(Bytes < 16 ? 8 : 16) Words {
    uint64_t words[Bytes / 8];
};

template <class Row>
__device__ Row fetch(const table_t &table, uint32_t row_bytes, uint64_t i)
{
    if constexpr (std::is_same_v<Row, mgi::Span>)
        return table_row(&table, row_bytes, i);
    else
        return mgi::read_once(reinterpret_cast<const Row *>(table.data) + i);
}

template <class Row>
__device__ Row fetch(const mgi::Batch &batch, size_t i)
{
    if constexpr (std::is_same_v<Row, mgi::Span>)
        return mgi_batch_row(&batch, i);
    else
        return static_cast<const Row *>(batch.rows)[i];
}

using ::row_hash;
using ::row_sum;

template <int Bytes>
__device__ uint64_t row_hash(const Words<Bytes> &row)
{
    return mgi_hash(row.words[0]);
}

template <int Bytes>
__device__ uint64_t row_sum(const Words<Bytes> &row)
{
    uint64_t sum = 0;
#pragma unroll
    for (const uint64_t word : row.words)
        sum += word;
    return sum;
}

/* 1,024 threads of 64 registers fill an SM. */
template <class Row, bool is_by_key>
__global__ void __launch_bounds__(1024, 1) exchange_simply(mgi::Grid grid, exchange_job_t job)
{
    mgi::Port port(grid);
    const table_t &table = job.tables[port.endpoint() - job.first];
    digest_t received = {0, 0};
    port.exchange(
        table.rows, [&](uint64_t i) { return fetch<Row>(table, job.row_bytes, i); },
        [&](const Row &row) {
            return is_by_key ? port.owner(row_hash(row))
                             : fixed_destination(job.routing, port.endpoint());
        },
        [&](const Row &row) {
            received.rows++;
            received.sum += row_sum(row);
        });
    add_digest(table.received, received);
}

/* A row of 256 bytes takes 64 registers by itself. */
template <class Row>
__global__ void __launch_bounds__(sizeof(Row) > 128 ? 512 : 1024, 1)
    exchange_by_hand(mgi::Grid grid, exchange_job_t job)
{
    constexpr int per_thread =
        std::is_same_v<Row, mgi::Span> || sizeof(Row) > 32 ? 1 : 64 / sizeof(Row);
    mgi::Port port(grid);
    const table_t &table = job.tables[port.endpoint() - job.first];
    const uint32_t tile = blockDim.x * per_thread;
    digest_t received = {0, 0};

    Row rows[per_thread];
    int to[per_thread];
    uint64_t first = uint64_t{port.block()} * tile;
    const auto for_each_row = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < per_thread; i++) {
            const uint64_t index = first + i * blockDim.x + threadIdx.x;
            to[i] = MGI_NOWHERE;
            if (index < table.rows)
                visit(i, index);
        }
    };
    const auto load = [&](int i, uint64_t index) {
        rows[i] = fetch<Row>(table, job.row_bytes, index);
    };
    for_each_row(load);

    mgi_status_t sending = MGI_OK;
    mgi_status_t receiving = MGI_AGAIN;
    while (receiving == MGI_AGAIN) {
        if (first < table.rows) {
            if (sending == MGI_OK)
                for_each_row([&](int i, uint64_t) { to[i] = port.owner(row_hash(rows[i])); });
            sending = port.try_send(rows, to).status;
            /* Loading the next tile now lets it arrive while batches are consumed. */
            if (sending == MGI_OK) {
                first += uint64_t{port.blocks()} * tile;
                for_each_row(load);
            }
        } else {
            port.finish();
        }
        mgi::Batch batch;
        while ((receiving = port.receive(batch)) == MGI_OK) {
            for (uint32_t i = threadIdx.x; i < batch.count; i += blockDim.x) {
                received.rows++;
                received.sum += row_sum(fetch<Row>(batch, i));
            }
        }
    }
    add_digest(table.received, received);
}

mgi_status_t launch_kernel(mgi_transfer_t *transfer, const exchange_job_t *job,
                           void (*kernel)(mgi::Grid, exchange_job_t))
{
    auto launch = mgi::bind(kernel, *job);
    launch.sms = job->sms;
    launch.block_threads = job->block_threads;
    return mgi::launch(transfer, launch);
}

template <class Row>
mgi_status_t launch_rows(mgi_transfer_t *transfer, const exchange_job_t *job)
{
    return launch_kernel(transfer, job,
                         job->low_level ? exchange_by_hand<Row> : exchange_simply<Row, true>);
}

mgi_status_t launch_exchange(mgi_transfer_t *transfer, exchange_job_t *job)
{
    if (job->routing != ROUTE_BY_KEY)
        return launch_kernel(transfer, job,
                             job->row_bytes == 16 ? exchange_simply<Words<16>, false>
                                                  : exchange_simply<mgi::Span, false>);
    switch (job->row_bytes) {
    case 8:
        return launch_rows<Words<8>>(transfer, job);
    case 16:
        return launch_rows<Words<16>>(transfer, job);
    case 32:
        return launch_rows<Words<32>>(transfer, job);
    case 64:
        return launch_rows<Words<64>>(transfer, job);
    case 256:
        return launch_rows<Words<256>>(transfer, job);
    default:
        return launch_rows<mgi::Span>(transfer, job);
    }
}

__global__ void shuffle_lines(mgi::Grid grid, shuffle_job_t job)
{
    mgi::Port port(grid);
    const line_buffers_t &buffers = job.line_buffers[port.endpoint() - job.first];
    port.exchange(
        buffers.count, [&](uint64_t i) { return line_buffers_line(&buffers, i); },
        [&](mgi::Span line) { return port.owner(line_key_hash(line, job.key_field)); },
        [&](mgi::Span line) {
            line_buffers_store(&buffers, atomicAdd(buffers.inbox_used, uint32_t(line.bytes)), line);
        });
}

mgi_status_t launch_shuffle(mgi_transfer_t *transfer, shuffle_job_t *job)
{
    return mgi::launch(transfer, mgi::bind(shuffle_lines, *job));
}

} // namespace

const backend_t backend_cuda = {
    "cuda", allocate, release, copy, finish, make_table, launch_exchange, launch_shuffle,
};
