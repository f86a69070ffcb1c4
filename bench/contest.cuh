/* A workload on one GPU, in turns with its peers. One JSON line a pairing. */
#ifndef MGI_BENCH_CONTEST_CUH
#define MGI_BENCH_CONTEST_CUH

#include "work/cuda_support.cuh"
#include "work/workload.h"

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <vector>

constexpr int skipped = 77;

/* The baselines are written for one GPU, so this keeps only the first that is visible. */
inline bool choose_gpu(uint64_t needed_bytes)
{
    const char *listed = getenv("CUDA_VISIBLE_DEVICES");
    const std::string visible = listed ? listed : "0";
    setenv("CUDA_VISIBLE_DEVICES", visible.substr(0, visible.find(',')).c_str(), 1);

    size_t free_bytes = 0;
    size_t all_bytes = 0;
    if (cudaMemGetInfo(&free_bytes, &all_bytes) == cudaSuccess && free_bytes >= needed_bytes)
        return true;
    print_note("skipped the GPU cases: they need a GPU with %d GiB free", int(needed_bytes >> 30));
    return false;
}

/* Runs once and checks the result. Gives the seconds that the run alone took, or 0 on failure. */
using Contender = std::function<double()>;

struct Peer {
    const char *name;
    Contender run;
};

inline double timed(const std::function<bool()> &work)
{
    const double began = seconds_now();
    return work() ? seconds_now() - began : 0;
}

/* Prints GB/s; or microseconds, for a workload without rows. */
inline bool compare(const char *name, workload_t &workload, std::vector<Peer> peers, size_t rounds)
{
    const auto outcome = std::make_unique<outcome_t>();
    peers.push_back({"mgi", [&] {
                         const bool ok =
                             workload_run(&workload, outcome.get(), nullptr) && outcome->verified;
                         return ok ? outcome->seconds : 0;
                     }});
    std::vector<std::vector<double>> seconds(peers.size());
    for (size_t round = 0; round <= rounds; round++) {
        for (size_t i = 0; i < peers.size(); i++) {
            seconds[i].push_back(peers[i].run());
            if (seconds[i].back() == 0)
                return print_failure("%s failed in the case %s", peers[i].name, name);
        }
    }

    cudaDeviceProp gpu{};
    cudaGetDeviceProperties(&gpu, 0);
    const auto figure = [&](double time) {
        return workload.bytes ? double(workload.bytes) / time / 1e9 : time * 1e6;
    };
    const double own = median(seconds.back().data() + 1, rounds);
    for (size_t i = 0; i + 1 < peers.size(); i++) {
        const double theirs = median(seconds[i].data() + 1, rounds);
        printf(R"({"case": "gpu-%s", "unit": "%s", "mgi": %.1f, "peer": %.1f, "peer_name": "%s", )"
               R"("speedup": %.3f, "hardware": "%d endpoints sharing one %s"})"
               "\n",
               name, workload.bytes ? "GB/s" : "us", figure(own), figure(theirs), peers[i].name,
               theirs / own, workload.world->size, gpu.name);
    }
    fflush(stdout);
    return true;
}

static __global__ void count_differences(const char *a, const char *b, uint64_t bytes,
                                         digest_t *total)
{
    digest_t own = {0, 0};
    for (uint64_t at = uint64_t{blockIdx.x * blockDim.x + threadIdx.x} * 8; at < bytes;
         at += uint64_t{gridDim.x} * blockDim.x * 8)
        own.rows += word_at(a + at, bytes - at) != word_at(b + at, bytes - at);
    add_digest(total, own);
}

/* All three are in GPU memory. */
inline bool are_equal(const void *a, const void *b, uint64_t bytes, digest_t *scratch)
{
    digest_t differences{};
    if (!backend_cuda.copy(scratch, &differences, sizeof(differences)))
        return false;
    count_differences<<<2048, 256>>>(static_cast<const char *>(a), static_cast<const char *>(b),
                                     bytes, scratch);
    return backend_cuda.copy(&differences, scratch, sizeof(differences)) && differences.rows == 0;
}

#endif
