#include "fewest_sms.cuh"

#include "contest.cuh"
#include "held_sms.cuh"

namespace
{

constexpr double nvlink_gb_per_s = 450;
constexpr size_t rounds = 5;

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
    const int endpoints = workload.world->size;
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
        return print_failure("the search for the fewest SMs failed in the case %s", name);

    printf(R"({"case": "gpu-%s-fewest-sms", "unit": "SMs", "mgi": %d, "peer": %d, )"
           R"("peer_name": "copy kernel", "speedup": %.3f, "remote_gb_per_s": %.1f, )"
           R"("hardware": "%d endpoints sharing one %s"})"
           "\n",
           name, own.sms, copy.sms, double(copy.sms) / own.sms, own.gb_per_s, endpoints, gpu.name);
    return fflush(stdout) == 0;
}
