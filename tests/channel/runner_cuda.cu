/* A scenario on GPU endpoints. */
#include "gpu_check.cuh"

struct gpu_side {
    char *noise;
    digest_t *received;
    volatile int *heard; /* Pinned. */
    cudaStream_t stream; /* For the harness's own copies. */
};

namespace
{

template <int Bytes>
struct Plain {
    char bytes[Bytes];
};

template <class Row>
class Runner
{
public:
    __device__ Runner(mgi::Port &port, const scenario_t &scenario, const gpu_side &side)
        : port_(port), scenario_(scenario), side_(side), self_(port.endpoint())
    {
        if (quirk_is(QUIRK_BUSY_FIRST))
            keep_busy(scenario.quirk_value * 1000000ULL);
    }

    __device__ ~Runner()
    {
        if (received_.rows) {
            atomicAdd(&side_.received[self_].rows, received_.rows);
            atomicAdd(&side_.received[self_].sum, received_.sum);
        }
    }

    __device__ void run_simply()
    {
        port_.exchange(
            scenario_rows(&scenario_, self_), [this](uint64_t i) { return produce(i); },
            [this](const Row &, uint64_t i) { return route(i); },
            [this](const Row &row, int source) { consume(span_of(row), source); });
    }

    __device__ void run_low_level()
    {
        for (int ms = 0; quirk_is(QUIRK_BUSY_POLLING) && ms < scenario_.quirk_value; ms++) {
            keep_busy(1000000);
            consume_arrived();
        }
        if (!send_all() || quirk_is(QUIRK_LEAVES_EARLY))
            return;
        if (!quirk_is(QUIRK_NEVER_FINISHES))
            port_.finish();
        if (quirk_is(QUIRK_SENDS_AFTER_FINISH)) {
            int to = self_;
            port_.try_send(produce(0), to);
        }
        while (consume_arrived() == MGI_AGAIN) {
        }
    }

private:
    static constexpr bool is_span = std::is_same_v<Row, mgi::Span>;
    static constexpr int per_thread = sizeof(Row) <= 16 ? 2 : 1;

    __device__ bool quirk_is(quirk_t quirk) const { return has_quirk(&scenario_, self_, quirk); }

    __device__ static mgi::Span span_of(const Row &row)
    {
        if constexpr (is_span)
            return row;
        else
            return {&row, sizeof(Row)};
    }

    __device__ Row produce(uint64_t i) const
    {
        if (is_quirky_row(&scenario_, self_, i, QUIRK_RAISES))
            port_.fail(RAISED_CODE);
        const mgi::Span span = scenario_row(&scenario_, side_.noise, self_, i);
        if constexpr (is_span)
            return span;
        else
            return *static_cast<const Row *>(span.data);
    }

    __device__ int route(uint64_t i) const
    {
        return scenario_route(&scenario_, self_, i,
                              port_.owner(mgi_hash(scenario_key(&scenario_, self_, i))));
    }

    __device__ void consume(mgi::Span row, int source)
    {
        if (received_.rows == 0 && scenario_.rows == ENDLESS)
            *side_.heard = 1;
        if (quirk_is(QUIRK_SLOW))
            keep_busy(50000);
        digest_add(&received_, row, source);
    }

    __device__ mgi_status_t consume_arrived()
    {
        mgi::Batch batch;
        mgi_status_t status = MGI_AGAIN;
        while (!quirk_is(QUIRK_DEAF) && (status = port_.receive(batch)) == MGI_OK) {
            for (size_t i = threadIdx.x; i < batch.count; i += blockDim.x)
                consume(mgi_batch_row(&batch, i), batch.source);
        }
        return status;
    }

    __device__ bool send_all()
    {
        const uint64_t total = scenario_rows(&scenario_, self_);
        const uint64_t tile = blockDim.x * per_thread;
        for (uint64_t first = port_.block() * tile; first < total; first += port_.blocks() * tile) {
            Row rows[per_thread];
            int to[per_thread];
            unsigned left = 0;
            for (int k = 0; k < per_thread; k++) {
                const uint64_t i = first + threadIdx.x * per_thread + k;
                rows[k] = produce(i < total ? i : first);
                to[k] = i < total ? route(i) : MGI_NOWHERE;
                left += to[k] != MGI_NOWHERE;
            }
            for (mgi::Sent sent = {MGI_AGAIN, 0}; sent.status != MGI_OK; left -= sent.taken) {
                sent = port_.try_send(rows, to);
                if (sent.status < 0 || (scenario_.flushes && port_.flush() < 0) ||
                    consume_arrived() < 0)
                    return false;
            }
            if (left != 0)
                port_.fail(-1);
        }
        return true;
    }

    mgi::Port &port_;
    const scenario_t &scenario_;
    const gpu_side &side_;
    const int self_;
    digest_t received_ = {0, 0};
};

template <class Row>
__global__ void __launch_bounds__(1024, 1)
    run_scenario(mgi::Grid grid, scenario_t scenario, gpu_side side)
{
    mgi::Port port(grid);
    Runner<Row> runner(port, scenario, side);
    if (scenario.low_level)
        runner.run_low_level();
    else
        runner.run_simply();
}

auto kernel_for(const scenario_t &scenario)
{
    switch (scenario.as_spans ? 0 : scenario.row_bytes) {
    case 4:
        return run_scenario<Plain<4>>;
    case 7:
        return run_scenario<Plain<7>>;
    case 16:
        return run_scenario<Plain<16>>;
    case 24:
        return run_scenario<Plain<24>>;
    case 64:
        return run_scenario<Plain<64>>;
    case 100:
        return run_scenario<Plain<100>>;
    case 4096:
        return run_scenario<Plain<4096>>;
    default:
        return run_scenario<mgi::Span>;
    }
}

void copy(const gpu_side &side, void *to, const void *from, size_t bytes)
{
    assert_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, side.stream));
    assert_cuda(cudaStreamSynchronize(side.stream));
}

} // namespace

void gpu_side_open(rig_t *rig)
{
    gpu_side &side = *(rig->gpus[own_rank] = new gpu_side{});
    assert_cuda(cudaStreamCreateWithFlags(&side.stream, cudaStreamNonBlocking));
    assert_cuda(cudaMalloc(&side.noise, NOISE_BYTES));
    assert_cuda(cudaMalloc(&side.received, sizeof(rig->received)));
    assert_cuda(cudaMallocHost(const_cast<int **>(&side.heard), sizeof(int)));
    copy(side, side.noise, noise, NOISE_BYTES);
}

void gpu_side_close(rig_t *rig)
{
    const gpu_side *side = rig->gpus[own_rank];
    assert_cuda(cudaFree(side->noise));
    assert_cuda(cudaFree(side->received));
    assert_cuda(cudaFreeHost(const_cast<int *>(side->heard)));
    assert_cuda(cudaStreamDestroy(side->stream));
    delete side;
}

void gpu_side_use_own_stream(rig_t *rig)
{
    rig->shape.stream = rig->gpus[own_rank]->stream;
}

void gpu_side_reset(rig_t *rig)
{
    *rig->gpus[own_rank]->heard = 0;
    copy(*rig->gpus[own_rank], rig->gpus[own_rank]->received, rig->received, sizeof(rig->received));
}

mgi_status_t gpu_side_launch(rig_t *rig, const mgi_launch_t *shapes, size_t count)
{
    const auto bound = mgi::bind(kernel_for(rig->scenario), rig->scenario, *rig->gpus[own_rank]);
    const mgi_launch_t kernel = bound.describe();
    mgi_launch_t launches[MAX_TEST_ENDPOINTS];
    for (size_t i = 0; i < count; i++) {
        launches[i] = shapes[i];
        /* The test's streams belong to its own process. */
        if (own_rank && shapes[i].stream)
            launches[i].stream = rig->gpus[own_rank]->stream;
        launches[i].kernel = kernel.kernel;
        launches[i].arguments = kernel.arguments;
        launches[i].argument_count = kernel.argument_count;
    }
    return mgi_transfer_launch_gpu(rig->transfers[own_rank], launches, count);
}

void gpu_side_read(rig_t *rig)
{
    digest_t received[MAX_TEST_ENDPOINTS];
    copy(*rig->gpus[own_rank], received, rig->gpus[own_rank]->received, sizeof(received));
    for (int endpoint = 0; endpoint < rig->size; endpoint++) {
        if (rig->devices[endpoint] != MGI_CPU && rig_rank_of(rig, endpoint) == own_rank)
            rig->received[endpoint] = received[endpoint];
    }
}

bool gpu_side_has_heard(const rig_t *rig)
{
    return *rig->gpus[own_rank]->heard;
}

size_t gpu_free_bytes(void)
{
    size_t free_bytes = 0;
    size_t all_bytes = 0;
    assert_cuda(cudaMemGetInfo(&free_bytes, &all_bytes));
    return free_bytes;
}

int gpu_sms(void)
{
    int count = 0;
    assert_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}
