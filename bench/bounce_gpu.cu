/*
 * A pair whose only path is a bounce through host memory, against the copy engines moving as much
 * each way at once. Usage: bounce_gpu TOPOLOGY [CASE]
 */
#include "contest.cuh"

namespace
{

constexpr uint64_t total_bytes = uint64_t{2} << 30;

template <class T>
using Owned = std::unique_ptr<T, cudaError_t (*)(T *)>;

/* What comes up from the host is what went down in the round before. */
class PinnedCopies
{
public:
    explicit PinnedCopies(const workload_t &workload)
        : bytes_(workload.bytes), rows_(workload.job.tables[0].data)
    {
    }

    bool open()
    {
        void *down = nullptr, *up = nullptr, *target = nullptr;
        cudaStream_t one = nullptr, other = nullptr;
        const bool ok = cuda_succeeded(cudaMallocHost(&down, bytes_), "pin memory") &&
                        cuda_succeeded(cudaMallocHost(&up, bytes_), "pin memory") &&
                        cuda_succeeded(cudaMalloc(&target, bytes_), "allocate") &&
                        cuda_succeeded(cudaStreamCreate(&one), "make a stream") &&
                        cuda_succeeded(cudaStreamCreate(&other), "make a stream");
        down_.reset(down);
        up_.reset(up);
        target_.reset(target);
        down_stream_.reset(one);
        up_stream_.reset(other);
        return ok && backend_cuda.copy(up, rows_, bytes_);
    }

    double run(digest_t *scratch)
    {
        if (!cuda_succeeded(cudaMemset(target_.get(), 0, bytes_), "clear") || !drain())
            return 0;
        const double seconds = timed([&] {
            cudaMemcpyAsync(down_.get(), rows_, bytes_, cudaMemcpyDefault, down_stream_.get());
            cudaMemcpyAsync(target_.get(), up_.get(), bytes_, cudaMemcpyDefault, up_stream_.get());
            return drain();
        });
        down_.swap(up_);
        return are_equal(target_.get(), rows_, bytes_, scratch) ? seconds : 0;
    }

private:
    static bool drain() { return cuda_succeeded(cudaDeviceSynchronize(), "copy"); }

    uint64_t bytes_;
    const void *rows_;
    Owned<void> down_{nullptr, cudaFreeHost}, up_{nullptr, cudaFreeHost};
    Owned<void> target_{nullptr, cudaFree};
    Owned<CUstream_st> down_stream_{nullptr, cudaStreamDestroy};
    Owned<CUstream_st> up_stream_{nullptr, cudaStreamDestroy};
};

/* Each block's first rows go direct, and must be too few to matter. */
bool takes_the_bounce(workload_t &workload)
{
    outcome_t outcome;
    json_t *paths = json_array();
    const bool has_run = workload_run(&workload, &outcome, paths);
    const double share = json_number_value(json_object_get(json_array_get(paths, 1), "share"));
    json_decref(paths);
    return has_run &&
           (share > 0.985 || print_failure("the bounce carried only %.3f of all", share));
}

bool compare_rates(const char *name, workload_t &workload)
{
    PinnedCopies copies(workload);
    const auto copy = [&] { return copies.run(workload.job.tables[0].received); };
    return takes_the_bounce(workload) && copies.open() &&
           compare(name, workload, {{"pinned copies both ways", copy}}, 7);
}

bool run_case(const char *name, uint32_t row_bytes)
{
    world_t world;
    workload_t workload{};
    const bool ok =
        world_open(&world, 2, MGI_DEVICE_CUDA, SCENARIO_P2P) &&
        workload_make(&workload, &world, {row_bytes, mgi_hash(2), 0}, ROUTE_BY_KEY, total_bytes) &&
        compare_rates(name, workload);
    workload_free(&workload);
    return world_close(&world) && ok;
}

} // namespace

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_note("usage: bounce_gpu TOPOLOGY [CASE]");
        return 2;
    }
    if (!choose_gpu(3 * total_bytes))
        return skipped;
    setenv("MGI_TOPO_FILE", argv[1], 1);
    setenv("MGI_PATHS", "bounce", 1);
    bool ok = true;
    for (const uint32_t row_bytes : {16U, 64U}) {
        const std::string name = "bounce-" + std::to_string(row_bytes) + "B";
        ok = ok && ((argc > 2 && name != argv[2]) || run_case(name.c_str(), row_bytes));
    }
    return ok ? 0 : 1;
}
