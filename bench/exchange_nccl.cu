/*
 * The exchange on NCCL: partition in one pass, share the counts, send and receive, and consume.
 *
 * Between ranks of one GPU a communicator has two channels for each peer, whatever its settings. So
 * there, several communicators each take a slice of every partition.
 */
#include "bulk.cuh"
#include "peer_rank.cuh"

#include <nccl.h>

namespace
{

bool nccl_succeeded(ncclResult_t result, const char *action)
{
    return result == ncclSuccess ||
           print_failure("NCCL could not %s: %s", action, ncclGetLastError(nullptr));
}

class Nccl
{
public:
    bool open(const world_t &world)
    {
        count_ = world.shares_a_gpu ? max_communicators : 1;
        for (size_t i = 0; i < count_; i++) {
            ncclUniqueId id{};
            if ((world.first == 0 && !nccl_succeeded(ncclGetUniqueId(&id), "make an id")) ||
                !share_from_rank_0(world, id) ||
                !nccl_succeeded(ncclCommInitRank(&communicators_[i], world.size, id, world.first),
                                "start") ||
                !cuda_succeeded(cudaStreamCreate(&streams_[i]), "make a stream"))
                return false;
        }
        return true;
    }

    bool run(const workload_t &workload)
    {
        const world_t &world = *workload.world;
        starts_ = partition_starts(workload);
        const size_t row_bytes = workload.job.row_bytes;
        const size_t own_rows = starts_[size_t(world.first) + 1] - starts_[size_t(world.first)];
        const auto allocate = [&](size_t bytes) {
            return backend_cuda.allocate(world.devices[0], bytes);
        };
        outgoing_ = static_cast<char *>(allocate(starts_.back() * row_bytes));
        incoming_ = static_cast<char *>(allocate(own_rows * size_t(world.size) * row_bytes));
        counts_ = static_cast<unsigned long long *>(allocate(sizeof(*counts_) * MAX_ENDPOINTS));
        bool ok = outgoing_ && incoming_ && counts_;
        for (used_ = 1; ok && used_ <= count_; used_ *= 2)
            ok = measure(workload, "sends and receives\tcommunicators: " + std::to_string(used_),
                         [&] { return exchange(workload); });
        backend_cuda.release(outgoing_);
        backend_cuda.release(incoming_);
        backend_cuda.release(counts_);
        return ok;
    }

    void close()
    {
        for (size_t i = 0; i < count_; i++) {
            ncclCommDestroy(communicators_[i]);
            cudaStreamDestroy(streams_[i]);
        }
    }

private:
    /* With 8 channels each, of one SM, four ranks then fill an H100. */
    static constexpr size_t max_communicators = 4;

    /* Where a communicator's slice of `bytes` starts. */
    size_t slice(size_t bytes, size_t i) const
    {
        return i == used_ ? bytes : bytes / used_ / 128 * 128 * i;
    }

    bool exchange(const workload_t &workload)
    {
        const size_t size = size_t(workload.world->size), rank = size_t(workload.world->first);
        const uint32_t row_bytes = workload.job.row_bytes;
        const table_t &table = workload.job.tables[0];
        std::vector<uint64_t> counts(size * size); /* By source, then destination. */
        if (!cuda_succeeded(cudaMemsetAsync(counts_, 0, size * sizeof(*counts_)), "clear counts") ||
            !partition_table(table, row_bytes, starts_, outgoing_, counts_) ||
            !backend_cuda.copy(&counts[rank * size], counts_, size * sizeof(*counts_)) ||
            !world_sum(workload.world, counts.data(), counts.size()))
            return false;
        for (size_t pair = 0; pair < counts.size(); pair++) {
            if (counts[pair] > starts_[pair % size + 1] - starts_[pair % size])
                return print_failure("a partition of the baseline overflowed");
        }

        /* The streams wait for the default one, and it for them. */
        uint64_t received = 0;
        ncclGroupStart();
        for (size_t turn = 1; turn < size; turn++) {
            const size_t peer = (rank + turn) % size;
            const size_t out = counts[rank * size + peer] * row_bytes,
                         in = counts[peer * size + rank] * row_bytes;
            for (size_t i = 0; i < used_; i++) {
                ncclSend(outgoing_ + starts_[peer] * row_bytes + slice(out, i),
                         slice(out, i + 1) - slice(out, i), ncclChar, int(peer), communicators_[i],
                         streams_[i]);
                ncclRecv(incoming_ + received * row_bytes + slice(in, i),
                         slice(in, i + 1) - slice(in, i), ncclChar, int(peer), communicators_[i],
                         streams_[i]);
            }
            received += counts[peer * size + rank];
        }
        if (!nccl_succeeded(ncclGroupEnd(), "send and receive"))
            return false;
        consume_partition(incoming_, received, row_bytes, table.received);
        consume_partition(outgoing_ + starts_[rank] * row_bytes, counts[rank * size + rank],
                          row_bytes, table.received);
        return wait();
    }

    bool wait()
    {
        const double deadline = seconds_now() + wait_limit_seconds;
        cudaError_t status;
        while ((status = cudaStreamQuery(nullptr)) == cudaErrorNotReady) {
            if (seconds_now() > deadline) {
                for (size_t i = 0; i < count_; i++)
                    ncclCommAbort(communicators_[i]);
                return print_failure("NCCL did not end within %d s", wait_limit_seconds);
            }
        }
        return cuda_succeeded(status, "exchange");
    }

    ncclComm_t communicators_[max_communicators] = {};
    cudaStream_t streams_[max_communicators] = {};
    size_t count_ = 0, used_ = 1;
    std::vector<uint64_t> starts_;
    char *outgoing_ = nullptr;
    char *incoming_ = nullptr;
    unsigned long long *counts_ = nullptr;
};

} // namespace

int main(int argc, char **argv)
{
    return run_peer<Nccl>(argc, argv);
}
