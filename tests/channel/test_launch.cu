/* What only GPU endpoints have: launch shapes, streams, and the device API's corners. */
#include "gpu_check.cuh"

#include <initializer_list>

namespace
{

scenario_t plain(uint64_t rows)
{
    scenario_t scenario{};
    scenario.rows = light && rows != ENDLESS ? rows / 20 : rows;
    scenario.row_bytes = 16;
    return scenario;
}

uint64_t blocks_of(rig_t *rig, int endpoint)
{
    mgi_stats_t stats = MGI_STATS_INIT;
    assert_ok(mgi_transfer_stats(rig->transfer, endpoint, MGI_EVERY, &stats));
    return stats.blocks;
}

__device__ unsigned long long totals[2];

void reset_totals()
{
    const unsigned long long zeros[2] = {0, 0};
    assert_cuda(cudaMemcpyToSymbol(totals, zeros, sizeof(zeros)));
    assert_cuda(cudaStreamSynchronize(nullptr));
}

void assert_totals(uint64_t rows, uint64_t sum)
{
    unsigned long long found[2];
    assert_cuda(cudaMemcpyFromSymbol(found, totals, sizeof(found)));
    assert_int_equal(found[0], rows);
    assert_int_equal(found[1], sum);
}

/* Endpoint 0 sends the numbers below `*count` to endpoint 1. */
__global__ void __launch_bounds__(1024, 1) count_up(mgi::Grid grid, const uint64_t *count)
{
    mgi::Port port(grid);
    unsigned long long rows = 0;
    unsigned long long sum = 0;
    port.exchange(
        port.endpoint() == 0 ? *count : 0, [](uint64_t i) { return uint32_t(i); },
        [](uint32_t) { return 1; },
        [&](uint32_t number) {
            rows++;
            sum += number;
        });
    atomicAdd(&totals[0], rows);
    atomicAdd(&totals[1], sum);
}

__device__ uint64_t row_count;

__global__ void set_row_count_late(uint64_t count, uint64_t delay_ns)
{
    keep_busy(delay_ns);
    row_count = count;
}

auto bind_count_up()
{
    void *count = nullptr;
    assert_cuda(cudaGetSymbolAddress(&count, row_count));
    return mgi::bind(count_up, static_cast<const uint64_t *>(count));
}

void begin(rig_t *rig, uint32_t row_bytes)
{
    scenario_t scenario{};
    scenario.row_bytes = row_bytes;
    reset_totals();
    rig_begin(rig, scenario);
}

uint64_t sum_below(uint64_t count)
{
    return count % 2 ? count * (count / 2) : count / 2 * (count - 1);
}

TEST(more_than_2_to_the_32_rows_pass_through_one_ring)
{
    if (light) {
        print_message("skipped: too long for a light run\n");
        skip();
    }
    const uint64_t lap = uint64_t{1} << 32;
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.lanes = 1;
    rig_t *rig = rig_open(2, &options);
    begin(rig, 4);
    set_row_count_late<<<1, 1>>>(lap + 1001, 0);
    auto launch = bind_count_up();
    launch.block_threads = 1024;
    assert_ok(mgi::launch(rig->transfer, launch));
    assert_ok(mgi_transfer_wait(rig->transfer, MGI_FOREVER));
    assert_totals(lap + 1001, sum_below(lap) + sum_below(1001));
    mgi_stats_t stats = MGI_STATS_INIT;
    assert_ok(mgi_transfer_stats(rig->transfer, 0, 1, &stats));
    assert_int_equal(stats.rows, lap + 1001);
}

TEST(a_transfer_waits_its_turn_on_the_callers_stream_and_that_is_no_stall)
{
    rig_t *rig = rig_open(2, nullptr);
    gpu_side_use_own_stream(rig);
    rig->options.stall_ms = 50;
    begin(rig, 4);
    auto launch = bind_count_up();
    launch.stream = rig->shape.stream;
    set_row_count_late<<<1, 1, 0, cudaStream_t(launch.stream)>>>(5000, 200000000);
    assert_ok(mgi::launch(rig->transfer, launch));
    assert_ok(mgi_transfer_wait(rig->transfer, MGI_FOREVER));
    assert_totals(5000, sum_below(5000));
}

TEST(any_block_size_works)
{
    rig_t *rig = rig_open(4, nullptr);
    for (const uint64_t threads : {32, 64, 96, 512, 1024}) {
        rig->shape.block_threads = threads;
        rig_run_both_levels(rig, plain(100000));
    }
}

TEST(endpoints_may_differ_in_grid_size)
{
    const uint32_t sms[] = {1, 7, 2};
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.lanes = 50;
    rig_t *rig = rig_open(3, &options);
    rig->shape.block_threads = 1024;
    rig->shape.endpoint_sms = sms;
    rig_run_both_levels(rig, plain(300000));

    rig_begin(rig, plain(1000));
    rig_launch(rig);
    rig_check(rig);
    assert_int_equal(blocks_of(rig, 1), 7 * blocks_of(rig, 0));
    assert_int_equal(blocks_of(rig, 2), 2 * blocks_of(rig, 0));
}

TEST(a_launch_that_cannot_be_resident_is_refused_and_the_transfer_goes_on)
{
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.lanes = uint64_t(gpu_sms());
    rig_t *rig = rig_open(4, &options);
    rig_begin(rig, plain(20000));

    mgi_launch_t shape = rig->shape;
    shape.block_threads = 1024;
    shape.sms = uint64_t(gpu_sms()) / 2;
    assert_error(gpu_side_launch(rig, &shape, 1), MGI_ERR_REFUSED, "lower sms");
    shape.sms = uint64_t(gpu_sms()) + 1;
    assert_error(gpu_side_launch(rig, &shape, 1), MGI_ERR_REFUSED, "asks for");
    shape.sms = 1;
    shape.shared_bytes = 1 << 20;
    assert_error(gpu_side_launch(rig, &shape, 1), MGI_ERR_REFUSED, "shared memory");
    shape.block_threads = 48;
    assert_error(gpu_side_launch(rig, &shape, 1), MGI_ERR_INVALID, "multiple of 32");

    rig->shape.sms = 1;
    rig_launch(rig);
    rig_check(rig);
    assert_error(gpu_side_launch(rig, &rig->shape, 1), MGI_ERR_INVALID,
                 "joined this transfer already");
}

struct Halves {
    const int endpoints[2] = {0, 1};
    mgi_launch_t shapes[2] = {MGI_LAUNCH_INIT, MGI_LAUNCH_INIT};

    Halves()
    {
        for (int i = 0; i < 2; i++) {
            shapes[i].endpoints = &endpoints[i];
            shapes[i].endpoint_count = 1;
        }
    }
};

TEST(an_endpoint_is_never_queued_behind_one_that_waits_for_it)
{
    rig_t *rig = rig_open(2, nullptr);
    rig_begin(rig, plain(20000));
    Halves halves;
    assert_error(gpu_side_launch(rig, halves.shapes, 1), MGI_ERR_REFUSED, "in one call");
    assert_status(gpu_side_launch(rig, halves.shapes, 2), MGI_ERR_REFUSED);

    /* An ordinary stream takes turns with the default one. */
    cudaStream_t blocking;
    assert_cuda(cudaStreamCreate(&blocking));
    halves.shapes[1].stream = blocking;
    const mgi_status_t status = gpu_side_launch(rig, halves.shapes, 2);
    assert_cuda(cudaStreamDestroy(blocking));
    skip_if_environment_refused(status);
    assert_error(status, MGI_ERR_REFUSED, "would queue behind");

    rig_launch(rig);
    rig_check(rig);
}

TEST(two_different_grids_share_a_gpu_on_their_own_streams)
{
    rig_t *rig = rig_open(2, nullptr);
    gpu_side_use_own_stream(rig);
    Halves halves;
    halves.shapes[0].stream = rig->shape.stream;
    halves.shapes[0].block_threads = 128;
    halves.shapes[1].block_threads = 1024;
    halves.shapes[1].shared_bytes = 90000;
    if (light)
        skip_unless_kernels_overlap();
    rig_begin(rig, plain(500000));
    const mgi_status_t status = gpu_side_launch(rig, halves.shapes, 2);
    skip_if_environment_refused(status);
    assert_ok(status);
    rig_check(rig);
}

TEST(admission_control_counts_every_channels_grids)
{
    skip_unless_kernels_overlap();
    rig_t *greedy = rig_open(2, nullptr);
    rig_t *late = rig_open(2, nullptr);
    gpu_side_use_own_stream(greedy);
    gpu_side_use_own_stream(late);
    greedy->shape.block_threads = 1024;
    rig_begin(late, plain(20000));
    rig_begin(greedy, plain(ENDLESS));
    rig_launch(greedy);
    assert_error(gpu_side_launch(late, &late->shape, 1), MGI_ERR_REFUSED,
                 "the one that is running");

    /* Behind the other on its stream, it needs no room beside it. */
    late->shape.stream = greedy->shape.stream;
    assert_ok(gpu_side_launch(late, &late->shape, 1));
    assert_ok(mgi_transfer_cancel(greedy->transfer));
    rig_check(late);
}

TEST(a_stream_that_is_being_captured_is_refused)
{
    rig_t *rig = rig_open(2, nullptr);
    gpu_side_use_own_stream(rig);
    rig_begin(rig, plain(100));
    const auto stream = cudaStream_t(rig->shape.stream);
    cudaGraph_t graph;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    const mgi_status_t status = gpu_side_launch(rig, &rig->shape, 1);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_error(status, MGI_ERR_UNSUPPORTED, "captured");
}

enum Mistake { no_port, a_warp_has_no_port, some_threads_return, stale_layout };

__global__ void misbehave(mgi::Grid grid, Mistake mistake)
{
    if (mistake == no_port && blockIdx.x == 1)
        return;
    if (mistake == a_warp_has_no_port && blockIdx.x == 1 && threadIdx.x / 32 == 6)
        return;
    grid.layout_version += mistake == stale_layout;
    mgi::Port port(grid);
    if (mistake == some_threads_return && blockIdx.x == 1 && threadIdx.x < 64)
        return;
    port.exchange(
        0, [](uint64_t) { return 0; }, [](int) { return 0; }, [](int) {});
}

TEST(a_kernel_that_breaks_the_rules_fails_the_transfer)
{
    rig_t *rig = rig_open(2, nullptr);
    for (const Mistake mistake : {some_threads_return, a_warp_has_no_port}) {
        begin(rig, 4);
        assert_ok(mgi::launch(rig->transfer, mgi::bind(misbehave, mistake)));
        rig_expect_failure(rig, MGI_ERR_INVALID, "endpoint 0 left before");
    }

    begin(rig, 4);
    assert_ok(mgi::launch(rig->transfer, mgi::bind(misbehave, stale_layout)));
    rig_expect_failure(rig, MGI_ERR_UNSUPPORTED, "rebuild the kernel");

    begin(rig, 8);
    assert_ok(mgi::launch(rig->transfer, bind_count_up()));
    rig_expect_failure(rig, MGI_ERR_INVALID, "a row of 4 bytes in a transfer of 8-byte rows");

    /* A block that has left unseen looks like one that has yet to start. */
    rig->options.timeout_ms = 500;
    begin(rig, 4);
    assert_ok(mgi::launch(rig->transfer, mgi::bind(misbehave, no_port)));
    rig_expect_failure(rig, MGI_ERR_TIMEOUT, "endpoint 0 is launched, but has not opened its port");
}

/* Every thread sends one record from its local memory and one from the kernel's shared memory. */
__global__ void send_private_memory(mgi::Grid grid)
{
    extern __shared__ unsigned char staged[];
    mgi::Port port(grid);
    const unsigned length = threadIdx.x % 40;
    unsigned char local[40];
    for (unsigned i = 0; i < length; i++)
        local[i] = staged[threadIdx.x * 41 + i] = static_cast<unsigned char>(i);

    const mgi::Span records[] = {{local, length}, {staged + threadIdx.x * 41, length}};
    int to[] = {1 - port.endpoint(), 1 - port.endpoint()};
    mgi::Batch batch;
    for (mgi_status_t status = MGI_AGAIN; status == MGI_AGAIN;) {
        if (port.try_send(records, to).status == MGI_OK)
            port.finish();
        while ((status = port.receive(batch)) == MGI_OK) {
            for (size_t i = threadIdx.x; i < batch.count; i += blockDim.x) {
                const mgi::Span record = mgi_batch_row(&batch, i);
                atomicAdd(&totals[0], 1);
                for (size_t at = 0; at < record.bytes; at++)
                    atomicAdd(&totals[1],
                              static_cast<const unsigned char *>(record.data)[at] == at);
            }
        }
    }
}

TEST(records_may_lie_in_local_and_shared_memory)
{
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.lanes = 1;
    rig_t *rig = rig_open(2, &options);
    assert_ok(mgi::load(rig->group, send_private_memory));
    begin(rig, 0);
    auto launch = mgi::bind(send_private_memory);
    launch.block_threads = 160;
    launch.shared_bytes = launch.block_threads * 41;
    assert_ok(mgi::launch(rig->transfer, launch));
    assert_ok(mgi_transfer_wait(rig->transfer, MGI_FOREVER));
    assert_totals(4 * launch.block_threads, 16 * sum_below(40));
}

/* Endpoint 0 asks, and sends no more until it has the answer. Endpoint 1 sends the row back. */
__global__ void ping_pong(mgi::Grid grid, uint32_t rounds)
{
    mgi::Port port(grid);
    const bool asks = port.endpoint() == 0;
    uint32_t number = 0;
    for (uint32_t turn = 0; turn < 2 * rounds; turn++) {
        mgi::Batch batch;
        mgi_status_t status = MGI_AGAIN;
        int to = threadIdx.x == 0 ? 1 - port.endpoint() : MGI_NOWHERE;
        if ((turn % 2 == 0) == asks) {
            while (status == MGI_AGAIN)
                status = port.try_send(number + 1, to).status;
            port.flush();
        } else {
            while (status == MGI_AGAIN)
                status = port.receive(batch);
            number = status == MGI_OK ? *static_cast<const uint32_t *>(batch.rows) : 0;
        }
        if (status != MGI_OK)
            return;
    }
    mgi::Batch none;
    port.finish();
    while (port.receive(none) == MGI_AGAIN) {
    }
    totals[port.endpoint()] = number;
}

TEST(flush_sends_a_batch_that_is_not_full)
{
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.lanes = 1;
    rig_t *rig = rig_open(2, &options);
    begin(rig, 4);
    assert_ok(mgi::launch(rig->transfer, mgi::bind(ping_pong, 50U)));
    assert_ok(mgi_transfer_wait(rig->transfer, MGI_FOREVER));
    assert_totals(100, 99);
}

void *allocate_with_cuda(void *context, mgi_memory_kind_t kind, int, size_t bytes)
{
    void *memory = nullptr;
    *static_cast<size_t *>(context) += bytes;
    if (kind == MGI_MEMORY_GPU)
        assert_cuda(cudaMalloc(&memory, bytes));
    else
        assert_cuda(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
    return memory;
}

void release_with_cuda(void *context, mgi_memory_kind_t kind, int, void *memory, size_t bytes)
{
    *static_cast<size_t *>(context) -= bytes;
    assert_cuda(kind == MGI_MEMORY_GPU ? cudaFree(memory) : cudaFreeHost(memory));
}

TEST(the_callers_allocator_provides_gpu_and_pinned_memory)
{
    static size_t held;
    mgi_channel_options_t options = tiny_rings();
    options.allocate = allocate_with_cuda;
    options.release = release_with_cuda;
    options.allocator_context = &held;
    rig_t *rig = rig_open(3, &options);
    rig_run(rig, plain(20000));

    mgi_channel_size_t size = MGI_CHANNEL_SIZE_INIT;
    assert_ok(mgi_channel_measure(rig->group, &options, &size));
    assert_int_equal(held, size.total_bytes);
    rig_close(rig);
    assert_int_equal(held, 0);
}

TEST(gpus_without_peer_access_use_rings_in_host_memory)
{
    setenv("MGI_TRANSPORTS", "host", 1);
    const mgi_channel_options_t tiny = tiny_rings();
    rig_t *rig = rig_open(3, &tiny);
    unsetenv("MGI_TRANSPORTS");
    const char *transport = nullptr;
    assert_ok(mgi_channel_transport(rig->channel, 0, 1, &transport));
    assert_string_equal(transport, "host");

    scenario_t records = plain(4000);
    records.row_bytes = 0;
    records.max_bytes = 50000;
    records.large_every = 100;
    rig_run_both_levels(rig, plain(100000));
    rig_run_both_levels(rig, records);
}

} // namespace

int run_launch_tests(void)
{
    const CMUnitTest launch[] = {
        RIG_TEST(more_than_2_to_the_32_rows_pass_through_one_ring),
        RIG_TEST(a_transfer_waits_its_turn_on_the_callers_stream_and_that_is_no_stall),
        RIG_TEST(any_block_size_works),
        RIG_TEST(endpoints_may_differ_in_grid_size),
        RIG_TEST(a_launch_that_cannot_be_resident_is_refused_and_the_transfer_goes_on),
        RIG_TEST(an_endpoint_is_never_queued_behind_one_that_waits_for_it),
        RIG_TEST(two_different_grids_share_a_gpu_on_their_own_streams),
        RIG_TEST(admission_control_counts_every_channels_grids),
        RIG_TEST(a_stream_that_is_being_captured_is_refused),
        RIG_TEST(a_kernel_that_breaks_the_rules_fails_the_transfer),
        RIG_TEST(records_may_lie_in_local_and_shared_memory),
        RIG_TEST(flush_sends_a_batch_that_is_not_full),
        RIG_TEST(the_callers_allocator_provides_gpu_and_pinned_memory),
        RIG_TEST(gpus_without_peer_access_use_rings_in_host_memory),
    };
    return cmocka_run_group_tests(launch, nullptr, nullptr);
}
