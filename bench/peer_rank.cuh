/*
 * One process of a peer that does the work of `mgi bench exchange`. Start it with `mgi run`. MGI's
 * group only makes the rows, starts the ranks together and adds up their checks.
 */
#ifndef MGI_BENCH_PEER_RANK_CUH
#define MGI_BENCH_PEER_RANK_CUH

#include "work/cuda_support.cuh"
#include "work/workload.h"

extern "C" {
#include "base/settings.h"
}

#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

/* No rank waits longer than this for the others in one exchange. */
constexpr int wait_limit_seconds = 5;

/* Gives every rank the `value` of rank 0, which must be 0 in all others. */
template <class Value>
bool share_from_rank_0(const world_t &world, Value &value)
{
    uint64_t words[(sizeof(Value) + 7) / 8] = {};
    memcpy(words, &value, sizeof(value));
    const bool ok = world_sum(&world, words, std::size(words));
    memcpy(&value, words, sizeof(value));
    return ok;
}

/* Times and verifies `exchange`. Rank 0 prints the row's size, the GB/s and `name`. */
inline bool measure(const workload_t &workload, const std::string &name,
                    const std::function<bool()> &exchange)
{
    double seconds[6];
    for (double &time : seconds) {
        if (!workload_reset(&workload) || !world_sum(workload.world, nullptr, 0))
            return false;
        const double began = seconds_now();
        const bool has_run = exchange();
        time = seconds_now() - began;
        uint64_t failures = !has_run || !workload_matches(&workload);
        if (!world_sum(workload.world, &failures, 1) || failures)
            return print_failure("the exchange failed with %s", name.c_str());
    }
    /* The first round warms up. */
    const double rate = double(workload.bytes) / median(seconds + 1, std::size(seconds) - 1) / 1e9;
    if (workload.world->first == 0)
        printf("rate\t%u\t%.1f\t%s\n", workload.job.row_bytes, rate, name.c_str());
    return fflush(stdout) == 0;
}

/* `Peer` has open(world), run(workload) and close(), which every rank calls. */
template <class Peer>
int run_peer(int argc, char **argv)
{
    uint64_t bytes = 0;
    if (argc != 2 || !mgi_parse_size(argv[1], &bytes) || bytes == 0) {
        print_note("usage: mgi run -n RANKS -- %s BYTES", argv[0]);
        return 2;
    }
    world_t world;
    Peer peer;
    bool ok = world_open_group(&world, 1, 1, MGI_DEVICE_CUDA) &&
              cuda_succeeded(cudaSetDevice(world.devices[0]), "select a GPU") && peer.open(world);
    world.sources = world.destinations = {0, world.size};
    for (const uint32_t row_bytes : {16U, 64U}) {
        const auto workload = std::make_unique<workload_t>();
        ok = ok &&
             workload_make(workload.get(), &world, {row_bytes, mgi_hash(2), 0}, ROUTE_BY_KEY,
                           bytes) &&
             peer.run(*workload);
        workload_free(workload.get());
    }
    /* Closing is collective, and would wait for a rank that has failed. */
    if (ok)
        peer.close();
    return world_close(&world) && ok ? 0 : 1;
}

#endif
