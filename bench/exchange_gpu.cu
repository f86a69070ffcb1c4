/* MGI's exchange on one GPU, in turns with the bulk baseline and a copy. One JSON line a pairing.
 */
#include "bulk.cuh"

#include "work/cuda_support.cuh"

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>

namespace
{

constexpr uint64_t total_bytes = uint64_t{8} << 30;
constexpr int skipped = 77;

struct Case {
    const char *name;
    int endpoints;
    uint32_t row_bytes;
    bool low_level;
    double skew;
};

const Case cases[] = {
    {"16B", 4, 16, false, 0},
    {"64B", 4, 64, false, 0},
    {"16B-low-level", 4, 16, true, 0},
    {"64B-low-level", 4, 64, true, 0},
    {"8B", 4, 8, false, 0},
    {"256B", 4, 256, false, 0},
    {"variable", 4, 0, false, 0},
    {"16B-2-endpoints", 2, 16, false, 0},
    {"64B-2-endpoints", 2, 64, false, 0},
    {"16B-8-endpoints", 8, 16, false, 0},
    {"64B-8-endpoints", 8, 64, false, 0},
    {"16B-zipf-1.2", 4, 16, false, 1.2},
    {"64B-zipf-1.2", 4, 64, false, 1.2},
};

/* Runs once and checks the result. Gives the seconds that the run alone took, or 0 on failure. */
using Contender = std::function<double()>;

struct Peer {
    const char *name;
    Contender run;
};

double timed(const std::function<bool()> &work)
{
    const double began = seconds_now();
    return work() ? seconds_now() - began : 0;
}

/* Prints GB/s; or microseconds, for a workload without rows. */
bool compare(const char *name, workload_t &workload, std::vector<Peer> peers, size_t rounds)
{
    const auto outcome = std::make_unique<outcome_t>();
    peers.push_back({"mgi", [&] {
                         const bool ok =
                             workload_run(&workload, outcome.get()) && outcome->verified;
                         return ok ? outcome->seconds : 0;
                     }});
    std::vector<std::vector<double>> seconds(peers.size());
    for (size_t round = 0; round <= rounds; round++) {
        for (size_t i = 0; i < peers.size(); i++) {
            seconds[i].push_back(peers[i].run());
            if (seconds[i].back() == 0)
                return say_error("%s failed in the case %s", peers[i].name, name);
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
               theirs / own, workload.team->size, gpu.name);
    }
    fflush(stdout);
    return true;
}

__global__ void count_differences(const char *a, const char *b, uint64_t bytes, digest_t *total)
{
    digest_t own = {0, 0};
    for (uint64_t at = uint64_t{blockIdx.x * blockDim.x + threadIdx.x} * 8; at < bytes;
         at += uint64_t{gridDim.x} * blockDim.x * 8)
        own.rows += word_at(a + at, bytes - at) != word_at(b + at, bytes - at);
    add_digest(total, own);
}

/* Copies every table, each of which has an equal share of the bytes. */
double time_copy(const workload_t &workload, char *target)
{
    const table_t *tables = workload.job.tables;
    const int size = workload.team->size;
    const uint64_t share = workload.bytes / unsigned(size);
    cudaMemset(target, 0, workload.bytes);
    if (!workload_reset(&workload))
        return 0;
    const double seconds = timed([&] {
        for (int i = 0; i < size; i++)
            cudaMemcpyAsync(target + unsigned(i) * share, tables[i].data, share,
                            cudaMemcpyDeviceToDevice);
        return cuda_succeeded(cudaStreamSynchronize(nullptr), "copy");
    });
    for (int i = 0; i < size; i++)
        count_differences<<<2048, 256>>>(target + unsigned(i) * share, tables[i].data, share,
                                         tables[0].received);
    digest_t differences{};
    return backend_cuda.copy(&differences, tables[0].received, sizeof(differences)) &&
                   differences.rows == 0
               ? seconds
               : 0;
}

bool compare_rates(const Case &test, workload_t &workload)
{
    workload.job.low_level = test.low_level;
    const std::unique_ptr<char, void (*)(void *)> target(
        static_cast<char *>(backend_cuda.allocate(0, workload.bytes)), backend_cuda.release);
    const auto bulk = test.row_bytes ? std::make_unique<Bulk>(workload) : nullptr;

    std::vector<Peer> peers;
    if (bulk)
        peers.push_back({"bulk", [&] {
                             const double seconds =
                                 workload_reset(&workload) ? timed([&] { return bulk->run(); }) : 0;
                             return workload_matches(&workload) ? seconds : 0;
                         }});
    peers.push_back({"copy", [&] { return time_copy(workload, target.get()); }});
    return target && compare(test.name, workload, peers, 7);
}

__global__ void do_nothing() {}

bool compare_latency(const Case &test, workload_t &workload)
{
    const auto launch = [] {
        do_nothing<<<1, 32>>>();
        return cuda_succeeded(cudaStreamSynchronize(nullptr), "run an empty kernel");
    };
    return compare(test.name, workload, {{"empty kernel", [&] { return timed(launch); }}}, 1001);
}

bool run_case(const Case &test, uint64_t bytes)
{
    team_t team;
    workload_t workload{};
    const recipe_t recipe = {test.row_bytes, mgi_hash(2), test.skew};
    const bool ok = team_open(&team, test.endpoints, MGI_DEVICE_CUDA) &&
                    workload_make(&workload, &team, recipe, bytes) &&
                    (bytes ? compare_rates(test, workload) : compare_latency(test, workload));
    workload_free(&workload);
    team_close(&team);
    return ok;
}

} // namespace

int main(int argc, char **argv)
{
    /* The baselines are written for one GPU, so keep only the first that is visible. */
    const char *listed = getenv("CUDA_VISIBLE_DEVICES");
    const std::string visible = listed ? listed : "0";
    setenv("CUDA_VISIBLE_DEVICES", visible.substr(0, visible.find(',')).c_str(), 1);

    size_t free_bytes = 0;
    size_t all_bytes = 0;
    if (cudaMemGetInfo(&free_bytes, &all_bytes) != cudaSuccess || free_bytes < 5 * total_bytes) {
        say("skipped the GPU cases: they need a GPU with %d GiB free", int(5 * total_bytes >> 30));
        return skipped;
    }

    const auto wanted = [&](const char *name) { return argc < 2 || name == std::string(argv[1]); };
    bool ok = true;
    for (const Case &test : cases)
        ok = ok && (!wanted(test.name) || run_case(test, total_bytes));
    ok = ok && (!wanted("empty") || run_case({"empty", 4, 16, false, 0}, 0));
    return ok ? 0 : 1;
}
