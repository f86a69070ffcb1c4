#include "bulk.cuh"

#include "work/cuda_support.cuh"

namespace
{

constexpr int block_threads = 256;
constexpr int units_per_thread = 8;
constexpr int tile_units = block_threads * units_per_thread;

struct Starts {
    uint64_t rows[MAX_ENDPOINTS + 1];
};

__device__ uint64_t first_word(uint64_t unit)
{
    return unit;
}

__device__ uint64_t first_word(ulonglong2 unit)
{
    return unit.x;
}

/* A row is shared among `row_units` neighbouring threads, so loads and stores are coalesced. */
template <class Unit>
__global__ void __launch_bounds__(block_threads)
    partition_rows(const Unit *input, uint64_t units, unsigned row_units, unsigned endpoints,
                   Starts starts, Unit *output, unsigned long long *counts)
{
    __shared__ unsigned in_tile[MAX_ENDPOINTS];
    __shared__ Unit *targets[MAX_ENDPOINTS];
    if (threadIdx.x < endpoints)
        in_tile[threadIdx.x] = 0;

    const uint64_t first = uint64_t{blockIdx.x} * tile_units + threadIdx.x;
    const unsigned in_row = threadIdx.x & (row_units - 1);
    Unit values[units_per_thread];
#pragma unroll
    for (int i = 0; i < units_per_thread; i++)
        values[i] = __ldcs(input + min(first + i * block_threads, units - 1));
    __syncthreads();

    unsigned places[units_per_thread];
#pragma unroll
    for (int i = 0; i < units_per_thread; i++) {
        places[i] = 0;
        if (in_row == 0 && first + i * block_threads < units) {
            const unsigned owner = mgi_hash_pick(mgi_hash(first_word(values[i])), endpoints);
            places[i] = owner << 16 | atomicAdd(&in_tile[owner], 1);
        }
        places[i] = __shfl_sync(0xffffffffU, places[i], 0, int(row_units));
    }
    __syncthreads();

    if (threadIdx.x < endpoints) {
        const unsigned count = in_tile[threadIdx.x];
        const uint64_t row = starts.rows[threadIdx.x] + atomicAdd(&counts[threadIdx.x], count);
        const bool fits = row + count <= starts.rows[threadIdx.x + 1];
        targets[threadIdx.x] = fits ? output + row * row_units : nullptr;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < units_per_thread; i++) {
        Unit *target = targets[places[i] >> 16];
        if (target && first + i * block_threads < units)
            target[(places[i] & 0xffffU) * row_units + in_row] = values[i];
    }
}

__global__ void consume_words(const uint64_t *words, uint64_t count, uint64_t rows, digest_t *total)
{
    const uint64_t thread = blockIdx.x * blockDim.x + threadIdx.x;
    digest_t own = {thread == 0 ? rows : 0, thread == 0 && count % 2 ? words[count - 1] : 0};
#pragma unroll 4
    for (uint64_t i = thread; i < count / 2; i += gridDim.x * blockDim.x) {
        const ulonglong2 pair = __ldcs(reinterpret_cast<const ulonglong2 *>(words) + i);
        own.sum += pair.x + pair.y;
    }
    add_digest(total, own);
}

} // namespace

std::vector<uint64_t> partition_starts(const workload_t &workload)
{
    const unsigned size = unsigned(workload.world->size);
    std::vector<uint64_t> starts{0};
    for (unsigned destination = 0; destination < size; destination++) {
        const uint64_t rows = workload.expected[destination].rows / size;
        starts.push_back(starts.back() + (rows + rows / 32 + 8192) / 32 * 32);
    }
    return starts;
}

bool partition_table(const table_t &table, uint32_t row_bytes, const std::vector<uint64_t> &starts,
                     char *output, unsigned long long *counts)
{
    Starts copied{};
    std::copy(starts.begin(), starts.end(), copied.rows);

    const auto launch = [&](auto unit) {
        using Unit = decltype(unit);
        const unsigned row_units = row_bytes / sizeof(Unit);
        const uint64_t units = table.rows * row_units;
        partition_rows<<<unsigned((units + tile_units - 1) / tile_units), block_threads>>>(
            reinterpret_cast<const Unit *>(table.data), units, row_units,
            unsigned(starts.size() - 1), copied, reinterpret_cast<Unit *>(output), counts);
    };
    if (row_bytes == 8)
        launch(uint64_t{});
    else
        launch(ulonglong2{});
    return cuda_succeeded(cudaGetLastError(), "partition");
}

void consume_partition(const char *rows, uint64_t count, uint32_t row_bytes, digest_t *total)
{
    consume_words<<<1024, block_threads>>>(reinterpret_cast<const uint64_t *>(rows),
                                           count * row_bytes / 8, count, total);
}

Bulk::Bulk(const workload_t &workload)
    : workload_(workload), size_(workload.world->size), starts_(partition_starts(workload))
{
    const size_t bytes = starts_.back() * unsigned(size_) * workload.job.row_bytes;
    outgoing_ = static_cast<char *>(backend_cuda.allocate(0, bytes));
    incoming_ = static_cast<char *>(backend_cuda.allocate(0, bytes));
    counts_ = static_cast<unsigned long long *>(
        backend_cuda.allocate(0, sizeof(*counts_) * MAX_ENDPOINTS * MAX_ENDPOINTS));
}

Bulk::~Bulk()
{
    backend_cuda.release(outgoing_);
    backend_cuda.release(incoming_);
    backend_cuda.release(counts_);
}

bool Bulk::run()
{
    const size_t size = size_t(size_);
    const uint32_t row_bytes = workload_.job.row_bytes;
    std::vector<unsigned long long> counts(size * size);
    const size_t count_bytes = counts.size() * sizeof(counts[0]);
    bool ok = outgoing_ && incoming_ && counts_ &&
              cuda_succeeded(cudaMemsetAsync(counts_, 0, count_bytes), "clear the counts");
    for (size_t source = 0; source < size && ok; source++)
        ok = partition_table(workload_.job.tables[source], row_bytes, starts_,
                             outgoing_ + starts_.back() * source * row_bytes,
                             counts_ + source * size);
    ok = ok && backend_cuda.copy(counts.data(), counts_, count_bytes);

    for (size_t pair = 0; pair < counts.size() && ok; pair++) {
        const size_t source = pair / size;
        const size_t destination = pair % size;
        if (counts[pair] > starts_[destination + 1] - starts_[destination])
            return print_failure("a partition of the baseline overflowed");
        const size_t offset = (starts_.back() * source + starts_[destination]) * row_bytes;
        const size_t bytes = counts[pair] * row_bytes;
        const char *rows = (source == destination ? outgoing_ : incoming_) + offset;
        if (source != destination)
            ok = cuda_succeeded(cudaMemcpyAsync(incoming_ + offset, outgoing_ + offset, bytes,
                                                cudaMemcpyDeviceToDevice),
                                "copy a partition");
        consume_partition(rows, counts[pair], row_bytes,
                          workload_.job.tables[destination].received);
    }
    return ok && cuda_succeeded(cudaStreamSynchronize(nullptr), "consume");
}
