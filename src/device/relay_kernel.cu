/*
 * Relays on a GPU that runs none of the channel's endpoints. Each run is short, and the host starts
 * the next, so that nothing which waits for an idle GPU waits for the transfer.
 */
#include <mgi/detail/relay.cuh>

constexpr uint64_t lease_ns = 4000000;

extern "C" __global__ void mgi_relay_kernel(const __grid_constant__ mgi_grid_t grid)
{
    using namespace mgi::detail;
    const uint64_t began = mgi_worker_now();
    while (__all_sync(whole_warp, mgi_worker_now() - began < lease_ns)) {
        if (!relay_once(grid))
            __nanosleep(relay_nap_ns);
    }
}
