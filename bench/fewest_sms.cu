/*
 * A small grid would spread over all SMs, and have each one's cache and schedulers to itself. So a
 * sleeping kernel holds the SMs that the contenders may not use.
 */
#include "fewest_sms.cuh"

#include "contest.cuh"

#include <thread>

namespace
{

constexpr double nvlink_gb_per_s = 450;
constexpr size_t rounds = 5;

struct Flags {
    volatile int arrived, released;
};

__global__ void hold_sm(Flags *flags)
{
    flags[blockIdx.x].arrived = 1;
    for (int ms = 0; ms < 20000 && !flags->released; ms++)
        __nanosleep(1000000);
}

/* Each of its blocks takes all the shared memory of an SM. */
class Hold
{
public:
    Hold(const cudaDeviceProp &gpu, int spared) : held_(gpu.multiProcessorCount - spared)
    {
        const size_t bytes = gpu.sharedMemPerBlockOptin;
        if (cudaMallocHost(&flags_, size_t(held_) * sizeof(Flags)) != cudaSuccess)
            return;
        memset(static_cast<void *>(flags_), 0, size_t(held_) * sizeof(Flags));
        cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
        cudaFuncSetAttribute(hold_sm, cudaFuncAttributeMaxDynamicSharedMemorySize, int(bytes));
        hold_sm<<<unsigned(held_), 1, bytes, stream_>>>(flags_);
        for (int i = 0; i < held_; i++) {
            while (!flags_[i].arrived && holds())
                std::this_thread::yield();
        }
    }
    Hold(const Hold &) = delete;
    Hold &operator=(const Hold &) = delete;

    ~Hold()
    {
        if (flags_)
            flags_->released = 1;
        cudaStreamSynchronize(stream_);
        cudaStreamDestroy(stream_);
        cudaFreeHost(flags_);
    }

    bool holds() const { return stream_ && cudaStreamQuery(stream_) == cudaErrorNotReady; }

private:
    int held_;
    Flags *flags_ = nullptr;
    cudaStream_t stream_ = nullptr;
};

constexpr int copied_at_once = 8;

__global__ void __launch_bounds__(1024) copy_units(uint4 *to, const uint4 *from, uint64_t count)
{
    const uint64_t stride = uint64_t{gridDim.x} * blockDim.x;
    for (uint64_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count;
         at += stride * copied_at_once) {
        uint4 units[copied_at_once];
#pragma unroll
        for (int i = 0; i < copied_at_once; i++)
            units[i] = __ldcs(from + min(at + i * stride, count - 1));
#pragma unroll
        for (int i = 0; i < copied_at_once; i++) {
            if (at + i * stride < count)
                __stcs(to + at + i * stride, units[i]);
        }
    }
}

/* Gives GB/s on so many SMs, or 0 on failure. */
using Rate = std::function<double(int sms)>;

struct Found {
    int sms;
    double gb_per_s;
};

Found search(const cudaDeviceProp &gpu, int stride, const Rate &rate)
{
    /* Loading a kernel could wait for the one that holds the SMs. */
    if (rate(stride) == 0)
        return {};
    for (int sms = stride; sms < gpu.multiProcessorCount; sms += stride) {
        const Hold hold(gpu, sms);
        double rates[rounds];
        rates[0] = rate(sms);
        if (rates[0] != 0 && rates[0] < 0.9 * nvlink_gb_per_s)
            continue;
        for (double &each : rates) {
            each = rate(sms);
            if (each == 0 || !hold.holds())
                return {};
        }
        if (median(rates, rounds) >= nvlink_gb_per_s)
            return {sms, median(rates, rounds)};
    }
    return {gpu.multiProcessorCount, rate(gpu.multiProcessorCount / stride * stride)};
}

} // namespace

bool compare_sms(const char *name, workload_t &workload, char *target)
{
    cudaDeviceProp gpu{};
    cudaGetDeviceProperties(&gpu, 0);
    const int endpoints = workload.team->size;
    const auto outcome = std::make_unique<outcome_t>();
    const Found own = search(gpu, endpoints, [&](int sms) {
        workload.job.sms = uint32_t(sms / endpoints);
        const bool ok = workload_run(&workload, outcome.get(), nullptr) && outcome->verified;
        return ok ? double(workload.bytes - outcome->kept_bytes) / outcome->seconds / 1e9 : 0;
    });
    workload.job.sms = 0;

    const table_t &table = workload.job.tables[0];
    const uint64_t bytes = table.rows * workload.job.row_bytes;
    const Found copy = search(gpu, 1, [&](int sms) {
        cudaMemset(target, 0, bytes);
        cudaStreamSynchronize(nullptr);
        const double seconds = timed([&] {
            copy_units<<<unsigned(sms), 1024>>>(reinterpret_cast<uint4 *>(target),
                                                reinterpret_cast<const uint4 *>(table.data),
                                                bytes / sizeof(uint4));
            return cuda_succeeded(cudaStreamSynchronize(nullptr), "copy");
        });
        const bool ok = seconds != 0 && are_equal(target, table.data, bytes, table.received);
        return ok ? double(bytes) / seconds / 1e9 : 0;
    });
    if (own.gb_per_s == 0 || copy.gb_per_s == 0)
        return say_error("the search for the fewest SMs failed in the case %s", name);

    printf(R"({"case": "gpu-%s-fewest-sms", "unit": "SMs", "mgi": %d, "peer": %d, )"
           R"("peer_name": "copy kernel", "speedup": %.3f, "remote_gb_per_s": %.1f, )"
           R"("hardware": "%d endpoints sharing one %s"})"
           "\n",
           name, own.sms, copy.sms, double(copy.sms) / own.sms, own.gb_per_s, endpoints, gpu.name);
    return fflush(stdout) == 0;
}
