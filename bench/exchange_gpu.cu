/* MGI's exchange on one GPU, against the bulk baseline and a copy. */
#include "bulk.cuh"
#include "contest.cuh"
#include "fewest_sms.cuh"
#include "row_types.cuh"

namespace
{

constexpr uint64_t total_bytes = uint64_t{8} << 30;

struct Case {
    const char *name;
    int endpoints;
    uint32_t row_bytes;
    double skew;
    bool low_level;
    bool counts_sms = false;
};

const Case cases[] = {
    {"16B", 4, 16, 0, false, true},
    {"64B", 4, 64, 0, false, true},
    {"16B-low-level", 4, 16, 0, true},
    {"64B-low-level", 4, 64, 0, true},
    {"8B", 4, 8, 0, false},
    {"256B", 4, 256, 0, false},
    {"variable", 4, 0, 0, false},
    {"16B-2-endpoints", 2, 16, 0, false},
    {"64B-2-endpoints", 2, 64, 0, false},
    {"16B-8-endpoints", 8, 16, 0, false},
    {"64B-8-endpoints", 8, 64, 0, false},
    {"16B-zipf-1.2", 4, 16, 1.2, false},
    {"64B-zipf-1.2", 4, 64, 1.2, false},
};

/* Copies every table, each of which has an equal share of the bytes. */
double time_copy(const workload_t &workload, char *target)
{
    const table_t *tables = workload.job.tables;
    const int size = workload.world->size;
    const uint64_t share = workload.bytes / unsigned(size);
    cudaMemset(target, 0, workload.bytes);
    if (!cuda_succeeded(cudaStreamSynchronize(nullptr), "clear"))
        return 0;
    const double seconds = timed([&] {
        for (int i = 0; i < size; i++)
            cudaMemcpyAsync(target + unsigned(i) * share, tables[i].data, share,
                            cudaMemcpyDeviceToDevice);
        return cuda_succeeded(cudaStreamSynchronize(nullptr), "copy");
    });
    for (int i = 0; i < size; i++) {
        if (!are_equal(target + unsigned(i) * share, tables[i].data, share, tables[0].received))
            return 0;
    }
    return seconds;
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
    return target && compare(test.name, workload, peers, 7) &&
           (!test.counts_sms || compare_sms(test.name, workload, target.get()));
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
    world_t world;
    workload_t workload{};
    const row_spec_t spec = {test.row_bytes, mgi_hash(2), test.skew};
    const bool ok = world_open(&world, test.endpoints, MGI_DEVICE_CUDA, SCENARIO_EXCHANGE) &&
                    workload_make(&workload, &world, spec, ROUTE_BY_KEY, bytes) &&
                    (bytes ? compare_rates(test, workload) : compare_latency(test, workload));
    workload_free(&workload);
    return world_close(&world) && ok;
}

/* Against a copy alone. */
bool run_row_type(const RowType &type)
{
    world_t world;
    workload_t workload{};
    backend_t backend = backend_cuda;
    backend.launch_exchange = type.launch;
    const std::unique_ptr<char, void (*)(void *)> target(
        static_cast<char *>(backend.allocate(0, total_bytes + MGI_MAX_ROW_BYTES)), backend.release);
    bool ok = world_open(&world, 4, MGI_DEVICE_CUDA, SCENARIO_EXCHANGE) && target;
    world.backend = &backend;
    /* The copy is slower where an endpoint's share is not aligned. */
    const uint64_t unit = 4 * MGI_ALIGNMENT * uint64_t{type.bytes ? type.bytes : MEAN_RECORD_BYTES};
    ok = ok &&
         workload_make(&workload, &world, {type.bytes, mgi_hash(2), 0}, ROUTE_BY_KEY,
                       total_bytes / unit * unit) &&
         compare(("size-" + type.name).c_str(), workload,
                 {{"copy", [&] { return time_copy(workload, target.get()); }}}, 5);
    workload_free(&workload);
    return world_close(&world) && ok;
}

} // namespace

int main(int argc, char **argv)
{
    if (!choose_gpu(5 * total_bytes))
        return skipped;

    const auto wanted = [&](const char *name) { return argc < 2 || name == std::string(argv[1]); };
    bool ok = true;
    for (const Case &test : cases)
        ok = ok && (!wanted(test.name) || run_case(test, total_bytes));
    ok = ok && (!wanted("empty") || run_case({"empty", 4, 16, 0, false}, 0));
    for (const RowType &type : row_types(argc > 1 ? argc - 2 : 0, argv + 2))
        ok = ok && (!wanted("sizes") || run_row_type(type));
    return ok ? 0 : 1;
}
