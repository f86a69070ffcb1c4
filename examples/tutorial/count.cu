// The program of docs/tutorial.md.
#include "job.h"

#include <mgi/device.cuh>

__global__ void count(mgi::Grid grid, tally_t *tally)
{
    mgi::Port port(grid);
    tally_t own = {0, 0};
    port.exchange(
        EACH, [&](uint64_t i) { return port.endpoint() * EACH + i; },
        [&](uint64_t number) { return port.owner(mgi_hash(number)); },
        [&](uint64_t number) {
            own.rows++;
            own.sum += number;
        });
    atomicAdd(&tally->rows, own.rows);
    atomicAdd(&tally->sum, own.sum);
}

static mgi_status_t start(mgi_transfer_t *transfer, tally_t *tally)
{
    return mgi::launch(transfer, mgi::bind(count, tally));
}

int main()
{
    tally_t *tally = nullptr;
    if (const cudaError_t error = cudaMallocManaged(&tally, sizeof(*tally))) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        return 1;
    }
    *tally = {0, 0};
    const int status = run_job(MGI_DEVICE_CUDA, start, tally);
    cudaFree(tally);
    return status;
}
