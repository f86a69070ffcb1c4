/*
 * The exchange on NVSHMEM's device API, for processes that share a GPU under MPS.
 *
 * Block b of each rank exchanges a tile at a time with block b of the others, through rings in the
 * symmetric heap that are small enough to stay in the L2 cache. As in MGI, a rank does not copy the
 * rows that it keeps. Unlike MGI it relies on every rank having as many rows, which lets it run in
 * lockstep with no credits.
 */
#include "peer_rank.cuh"

#include <cuda/atomic>
#include <nvshmem.h>
#include <nvshmemx.h>

namespace
{

/* A row is shared among neighbouring threads, a unit each, so loads and stores are coalesced. */
using Unit = ulonglong2;
using Signal = cuda::atomic_ref<uint64_t, cuda::thread_scope_system>;

constexpr unsigned block_threads = 256;
constexpr unsigned max_ranks = 8;
constexpr unsigned count_bits = 16; /* A signal is a stamp, and below it the batch's rows. */

enum Method { stores, puts, puts_with_signals };

struct Job {
    table_t table;
    Unit *slots;       /* By block, source and place in the ring. Each can hold a whole tile. */
    uint64_t *signals; /* One for each slot. */
    uint64_t stamp;    /* Of the first step. It is above all earlier ones. */
    unsigned steps;
    unsigned lag; /* A batch is consumed this many steps after its own. */
    unsigned row_units;
    unsigned rank, ranks;
};

/* A peer's batch of step s shows that it has consumed those up to s - 1 - lag. */
__host__ __device__ unsigned ring_slots(unsigned lag)
{
    return 2 + 2 * lag;
}

__device__ uint64_t now_ns()
{
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

template <Method method, unsigned per_thread>
class Block
{
public:
    static constexpr unsigned tile_units = block_threads * per_thread;

    struct Shared {
        Unit staged[method == stores ? 1 : tile_units];
        Unit *targets[max_ranks];
        unsigned sent[2][max_ranks]; /* Steps take turns, which saves a barrier. */
        unsigned arrived[max_ranks];
    };

    __device__ Block(const Job &job, Shared &shared) : job_(job), shared_(shared) {}

    __device__ void run()
    {
        if (threadIdx.x < job_.ranks) {
            shared_.sent[0][threadIdx.x] = 0;
            shared_.targets[threadIdx.x] =
                static_cast<Unit *>(nvshmem_ptr(job_.slots, int(threadIdx.x)));
        }
        load(0);
        __syncthreads();
        for (unsigned step = 0; step < job_.steps + job_.lag; step++) {
            if (step < job_.steps)
                send(step);
            else
                __syncthreads();
            if (step >= job_.lag && !receive(step - job_.lag))
                return;
        }
        add_digest(job_.table.received, received_);
    }

private:
    static constexpr unsigned nowhere = ~0U;

    __device__ unsigned slot(unsigned source, unsigned step) const
    {
        const unsigned slots = ring_slots(job_.lag);
        return (blockIdx.x * job_.ranks + source) * slots + (step & (slots - 1));
    }

    __device__ uint64_t unit_index(unsigned step, unsigned i) const
    {
        return uint64_t{step * gridDim.x + blockIdx.x} * tile_units + i * block_threads +
               threadIdx.x;
    }

    __device__ bool is_peer() const { return threadIdx.x < job_.ranks && threadIdx.x != job_.rank; }

    __device__ void load(unsigned step)
    {
        const uint64_t last = job_.table.rows * job_.row_units - 1;
#pragma unroll
        for (unsigned i = 0; i < per_thread; i++)
            units_[i] = __ldcs(reinterpret_cast<const Unit *>(job_.table.data) +
                               min(unit_index(step, i), last));
    }

    /* Gives each unit its rank and its place in that rank's batch; or consumes it, if it stays. */
    __device__ void route(unsigned step, unsigned *sent, unsigned (&places)[per_thread])
    {
        const unsigned in_row = threadIdx.x & (job_.row_units - 1);
#pragma unroll
        for (unsigned i = 0; i < per_thread; i++) {
            const bool exists = unit_index(step, i) < job_.table.rows * job_.row_units;
            unsigned place = nowhere;
            if (in_row == 0 && exists) {
                const unsigned owner = mgi_hash_pick(mgi_hash(units_[i].x), job_.ranks);
                if (owner == job_.rank)
                    received_.rows++;
                else
                    place = owner << count_bits | atomicAdd(&sent[owner], 1) * job_.row_units;
            }
            place = __shfl_sync(0xffffffffU, place, 0, int(job_.row_units));
            places[i] = place == nowhere ? nowhere : place + in_row;
            if (place == nowhere && exists)
                received_.sum += units_[i].x + units_[i].y;
        }
    }

    __device__ void send(unsigned step)
    {
        unsigned *sent = shared_.sent[step % 2];
        unsigned places[per_thread];
        route(step, sent, places);
        if (threadIdx.x < job_.ranks)
            shared_.sent[(step + 1) % 2][threadIdx.x] = 0;

        const size_t offset = size_t{slot(job_.rank, step)} * tile_units;
        if constexpr (method != stores) {
            __syncthreads();
            if (threadIdx.x < job_.ranks)
                shared_.targets[threadIdx.x] = shared_.staged + start_of(threadIdx.x, sent);
            __syncthreads();
        }
#pragma unroll
        for (unsigned i = 0; i < per_thread; i++) {
            if (places[i] != nowhere)
                shared_.targets[places[i] >> count_bits]
                               [(method == stores ? offset : 0) + places[i] % (1U << count_bits)] =
                    units_[i];
        }
        load(step + 1);
        __syncthreads();

        uint64_t *signal = job_.signals + slot(job_.rank, step);
        const uint64_t stamp = (job_.stamp + step) << count_bits;
        for (unsigned turn = 1; method != stores && turn < job_.ranks; turn++) {
            const unsigned to = (job_.rank + turn) % job_.ranks;
            const size_t bytes = size_t{sent[to]} * job_.row_units * sizeof(Unit);
            if constexpr (method == puts)
                nvshmemx_putmem_nbi_block(job_.slots + offset, shared_.targets[to], bytes, int(to));
            else
                nvshmemx_putmem_signal_nbi_block(job_.slots + offset, shared_.targets[to], bytes,
                                                 signal, stamp | sent[to], NVSHMEM_SIGNAL_SET,
                                                 int(to));
        }
        if constexpr (method == puts)
            __syncthreads();
        if (method == stores && is_peer()) {
            Signal(*static_cast<uint64_t *>(nvshmem_ptr(signal, int(threadIdx.x))))
                .store(stamp | sent[threadIdx.x], cuda::memory_order_release);
        } else if (method == puts && is_peer()) {
            nvshmem_fence();
            nvshmemx_signal_op(signal, stamp | sent[threadIdx.x], NVSHMEM_SIGNAL_SET,
                               int(threadIdx.x));
        }
        if (step < job_.lag)
            __syncthreads();
    }

    __device__ unsigned start_of(unsigned rank, const unsigned *sent) const
    {
        unsigned rows = 0;
        for (unsigned before = 0; before < rank; before++)
            rows += sent[before];
        return rows * job_.row_units;
    }

    /* False if a peer's batch does not come in time. */
    __device__ bool receive(unsigned step)
    {
        bool is_late = false;
        if (is_peer()) {
            /* NVSHMEM's own wait cannot time out. */
            const Signal signal(job_.signals[slot(threadIdx.x, step)]);
            const uint64_t stamp = (job_.stamp + step) << count_bits;
            uint64_t value;
            while ((value = signal.load(cuda::memory_order_acquire)) < stamp && !is_late)
                is_late = now_ns() > deadline_;
            const unsigned rows = unsigned(value - stamp);
            shared_.arrived[threadIdx.x] = rows * job_.row_units;
            received_.rows += rows;
        }
        if (__syncthreads_or(is_late))
            return false;
        for (unsigned source = 0; source < job_.ranks; source++) {
            const Unit *batch = job_.slots + size_t{slot(source, step)} * tile_units;
            const unsigned count = source == job_.rank ? 0 : shared_.arrived[source];
#pragma unroll 2
            for (unsigned i = threadIdx.x; i < count; i += block_threads) {
                const Unit unit = __ldcg(batch + i);
                received_.sum += unit.x + unit.y;
            }
        }
        return true;
    }

    const Job &job_;
    Shared &shared_;
    const uint64_t deadline_ = now_ns() + wait_limit_seconds * 1000000000ULL;
    Unit units_[per_thread];
    digest_t received_ = {0, 0};
};

template <Method method, unsigned per_thread>
__global__ void __launch_bounds__(block_threads, per_thread > 4 ? 3 : 4) exchange(Job job)
{
    __shared__ typename Block<method, per_thread>::Shared shared;
    Block<method, per_thread>(job, shared).run();
}

struct Kernel {
    const char *method;
    unsigned per_thread;
    void (*function)(Job);
};

const Kernel kernels[] = {
    {"direct stores", 4, exchange<stores, 4>},
    {"direct stores", 8, exchange<stores, 8>},
    {"block puts", 4, exchange<puts, 4>},
    {"block puts", 8, exchange<puts, 8>},
    {"block puts with signals", 8, exchange<puts_with_signals, 8>},
};

class Nvshmem
{
public:
    bool open(const world_t &world)
    {
        if (world.size > int(max_ranks))
            return print_failure("there are %d ranks; start at most %u", world.size, max_ranks);
        nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
        nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
        if (world.first != 0)
            memset(&id, 0, sizeof(id));
        else if (nvshmemx_get_uniqueid(&id) != 0)
            return print_failure("NVSHMEM could not make an id");
        if (!share_from_rank_0(world, id) ||
            nvshmemx_set_attr_uniqueid_args(world.first, world.size, &id, &attributes) != 0 ||
            nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes) != 0 ||
            !cuda_succeeded(
                cudaDeviceGetAttribute(&sms_, cudaDevAttrMultiProcessorCount, world.devices[0]),
                "count the SMs"))
            return print_failure("NVSHMEM could not start");
        /* With that variable, the count is this process's share already. */
        if (!getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"))
            sms_ /= world.size;

        const size_t slots = size_t(sms_) * max_per_sm * size_t(world.size) * ring_slots(1);
        job_.slots = static_cast<Unit *>(nvshmem_malloc(slots * block_threads * 8 * sizeof(Unit)));
        job_.signals = static_cast<uint64_t *>(nvshmem_calloc(slots, sizeof(uint64_t)));
        job_.rank = unsigned(world.first);
        job_.ranks = unsigned(world.size);
        for (int rank = 0; job_.slots && rank < world.size; rank++) {
            if (!nvshmem_ptr(job_.slots, rank))
                return print_failure("NVSHMEM has not mapped rank %d; run all on one GPU", rank);
        }
        return (job_.slots && job_.signals) ||
               print_failure("NVSHMEM's heap has no room for the rings");
    }

    bool run(const workload_t &workload)
    {
        job_.table = workload.job.tables[0];
        job_.row_units = workload.job.row_bytes / sizeof(Unit);
        bool ok = true;
        for (const Kernel &kernel : kernels) {
            int fitting = 0;
            ok = ok && cuda_succeeded(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
                                          &fitting, kernel.function, block_threads, 0),
                                      "size a grid");
            for (int per_sm = 3; per_sm <= std::min(fitting, max_per_sm); per_sm++) {
                for (job_.lag = 0; ok && job_.lag < 2; job_.lag++)
                    ok = try_setting(workload, kernel, per_sm);
            }
        }
        return ok;
    }

    void close()
    {
        nvshmem_free(job_.slots);
        nvshmem_free(job_.signals);
        nvshmem_finalize();
    }

private:
    static constexpr int max_per_sm = 4;

    bool try_setting(const workload_t &workload, const Kernel &kernel, int per_sm)
    {
        const unsigned blocks = unsigned(sms_ * per_sm);
        const uint64_t tile_units = uint64_t{block_threads} * kernel.per_thread;
        const uint64_t max_units = (workload.rows / job_.ranks + 1) * job_.row_units;
        job_.steps = unsigned(max_units / (blocks * tile_units) + 1);
        const std::string name = std::string(kernel.method) + "\t" + std::to_string(blocks) +
                                 " blocks, tiles of " +
                                 std::to_string(tile_units * sizeof(Unit) >> 10) + " KiB, " +
                                 std::to_string(ring_slots(job_.lag)) + " slots";
        return measure(workload, name, [&] {
            kernel.function<<<blocks, block_threads>>>(job_);
            job_.stamp += job_.steps;
            return cuda_succeeded(cudaGetLastError(), "launch the exchange") &&
                   cuda_succeeded(cudaStreamSynchronize(nullptr), "exchange");
        });
    }

    Job job_ = {{}, nullptr, nullptr, 1, 0, 0, 0, 0, 0};
    int sms_ = 0;
};

} // namespace

int main(int argc, char **argv)
{
    return run_peer<Nvshmem>(argc, argv);
}
