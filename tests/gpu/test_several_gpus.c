/* The host's side of a machine with several GPUs, on a stand-in for the driver. */
#include "../stand_ins/stand_in_cuda.h"
#include "../support/plans.h"

#include "device/gpu.h"

#include <sys/wait.h>
#include <unistd.h>

static mgi_group_t *group;
static mgi_channel_t *channels[2];
static mgi_transfer_t *transfers[2];
static mgi_channel_options_t channel_options = MGI_CHANNEL_OPTIONS_INIT;

static void open_on(size_t count, const int *devices)
{
    const mgi_group_options_t options = {sizeof(options), count, MGI_DEVICE_AUTO,
                                         .devices = devices};
    stand_in.kernels_run = true;
    stand_in.launch_count = 0;
    assert_ok(mgi_group_create(&options, &group));
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        assert_ok(mgi_channel_create(group, i ? NULL : &channel_options, &channels[i]));
        assert_ok(mgi_transfer_create(channels[i], 16, NULL, &transfers[i]));
    }
}

static int close_all(void **state __attribute__((unused)))
{
    stand_in.kernels_run = stand_in.pools = false;
    stand_in.failing_gpu = -1;
    channel_options = (mgi_channel_options_t)MGI_CHANNEL_OPTIONS_INIT;
    for (size_t i = 0; i < COUNT_OF(channels); i++) {
        assert_ok(mgi_transfer_destroy(transfers[i]));
        assert_ok(mgi_channel_destroy(channels[i]));
    }
    assert_ok(mgi_group_destroy(group));
    assert_int_equal(stand_in.allocations, 0);
    assert_int_equal(stand_in.contexts_entered, 0);
    return 0;
}

/* An `endpoint` below 0 stands for all. */
static mgi_status_t launch(mgi_transfer_t *transfer, int endpoint, void *stream, uint64_t sms)
{
    const mgi_launch_t wanted = {.struct_size = sizeof(wanted),
                                 .kernel = &stand_in,
                                 .endpoints = endpoint < 0 ? NULL : &endpoint,
                                 .endpoint_count = endpoint >= 0,
                                 .stream = stream,
                                 .sms = sms};
    return mgi_transfer_launch_gpu(transfer, &wanted, 1);
}

static bool can_reach(int gpu, const void *address)
{
    const int owner = stand_in_owner(address);
    return owner == STAND_IN_PINNED || owner == gpu || (owner >= 0 && stand_in.maps[gpu][owner]);
}

TEST(rings_lie_with_the_receiver_where_peers_can_map_it_and_else_on_the_host)
{
    open_on(0, NULL);
    assert_int_equal(mgi_group_size(group), STAND_IN_GPUS);
    assert_ok(launch(transfers[0], -1, NULL, 0));
    assert_int_equal(stand_in.launch_count, STAND_IN_GPUS);

    for (int gpu = 0; gpu < STAND_IN_GPUS; gpu++) {
        const mgi_grid_t *grid = &stand_in.launches[gpu].grid;
        assert_int_equal(stand_in.launches[gpu].gpu, gpu);
        assert_int_equal(stand_in.launches[gpu].blocks, STAND_IN_SMS * STAND_IN_BLOCKS_PER_SM);
        assert_true(grid->shape.system_scope && can_reach(gpu, grid->shape.abort));
        assert_int_equal(stand_in_owner(grid->views[0]), gpu);

        const mgi_link_t *out = (const mgi_link_t *)(grid->views[0] + 1);
        const mgi_link_t *in = out + STAND_IN_GPUS;
        for (int peer = 0; peer < STAND_IN_GPUS; peer++) {
            const bool mapped = peer == gpu || peer + gpu == 1;
            const char *transport;
            assert_ok(mgi_channel_transport(channels[0], gpu, peer, &transport));
            assert_string_equal(transport, mapped ? "peer" : "host");
            assert_int_equal(stand_in_owner(out[peer].slots), mapped ? peer : STAND_IN_PINNED);
            assert_int_equal(stand_in_owner(out[peer].credits), mapped ? gpu : STAND_IN_PINNED);
            assert_true(can_reach(gpu, out[peer].heads) && can_reach(gpu, out[peer].pool));
            assert_true(can_reach(gpu, in[peer].slots) && can_reach(gpu, in[peer].credits));
        }
    }
}

TEST(without_the_host_transport_gpus_that_are_not_peers_have_no_route)
{
    setenv("MGI_TRANSPORTS", "peer", 1);
    open_on(2, (const int[]){0, 1});
    mgi_group_t *apart;
    mgi_channel_t *channel;
    assert_ok(mgi_group_create(NULL, &apart));
    unsetenv("MGI_TRANSPORTS");
    assert_error(mgi_channel_create(apart, NULL, &channel), MGI_ERR_NO_ROUTE,
                 "GPU 0 has no peer access to GPU 2");
    assert_ok(mgi_group_destroy(apart));
}

TEST(endpoints_that_share_a_gpu_are_one_grid)
{
    open_on(3, (const int[]){1, 0, 1});
    assert_error(launch(transfers[0], 0, NULL, 0), MGI_ERR_REFUSED, "in one call");
    assert_error(launch(transfers[0], -1, NULL, 6), MGI_ERR_REFUSED, "lower sms");
    assert_int_equal(stand_in.launch_count, 0);

    assert_ok(launch(transfers[0], -1, NULL, 5));
    assert_int_equal(stand_in.launch_count, 2);
    assert_int_equal(stand_in.launches[0].blocks, 2 * 5 * STAND_IN_BLOCKS_PER_SM);
    assert_int_equal(stand_in.launches[0].grid.views[1]->endpoint, 2);
}

TEST(a_stream_of_another_gpu_is_an_error)
{
    open_on(2, (const int[]){0, 1});
    assert_error(launch(transfers[0], -1, &(stand_in_stream_t){0}, 0), MGI_ERR_INVALID,
                 "endpoint_streams");
    assert_int_equal(stand_in.launch_count, 0);
}

TEST(transfers_that_are_queued_in_opposite_orders_on_two_gpus_are_refused)
{
    open_on(2, (const int[]){0, 1});
    assert_ok(launch(transfers[0], 0, NULL, 2));
    assert_ok(launch(transfers[1], 0, NULL, 2));
    assert_ok(launch(transfers[1], 1, NULL, 2));
    assert_error(launch(transfers[0], 1, NULL, 2), MGI_ERR_REFUSED, "same order on every GPU");
    assert_ok(launch(transfers[0], 1, &(stand_in_stream_t){1}, 2));
}

TEST(a_launch_that_fails_on_the_second_gpu_stops_the_first)
{
    open_on(2, (const int[]){0, 1});
    stand_in.failing_gpu = 1;
    assert_error(launch(transfers[0], -1, NULL, 0), MGI_ERR_DEVICE, "launch the kernel");
    const mgi_shape_t *shape = &stand_in.launches[0].grid.shape;
    assert_int_equal(*shape->abort, shape->transfer);
    stand_in.kernels_run = false;
    assert_status(mgi_transfer_wait(transfers[0], MGI_FOREVER), MGI_ERR_DEVICE);
}

TEST(memory_is_not_freed_while_a_kernel_may_spin)
{
    open_on(2, (const int[]){0, 1});
    assert_ok(launch(transfers[0], -1, NULL, 0));
    mgi_channel_t *passing;
    assert_ok(mgi_channel_create(group, NULL, &passing));
    const int allocations = stand_in.allocations;
    assert_ok(mgi_channel_destroy(passing));
    assert_int_equal(stand_in.allocations, allocations);
}

/* Adds a grid's relays, each of whose rings its GPU must reach. */
static uint32_t count_relays(int gpu, const mgi_relaying_t *relaying)
{
    for (uint32_t i = 0; i < relaying->count; i++) {
        const mgi_relay_t *relay = &relaying->relays[i];
        assert_true(can_reach(gpu, relay->from_heads) && can_reach(gpu, relay->from_slots));
        assert_true(can_reach(gpu, relay->to_heads) && can_reach(gpu, relay->to_slots));
    }
    return relaying->count;
}

TEST(relays_are_the_last_blocks_of_a_grid_and_reach_their_rings)
{
    mgi_plan_t *plan = plan_on(CIRCLE, 0, 0);
    channel_options.plan = plan;
    open_on(PLANNED_ENDPOINTS, (const int[]){0, 1, 2, 0});
    mgi_plan_destroy(plan);
    assert_ok(launch(transfers[0], -1, NULL, 0));
    assert_int_equal(stand_in.launch_count, STAND_IN_GPUS);

    uint32_t relays = 0;
    for (int i = 0; i < STAND_IN_GPUS; i++) {
        const mgi_grid_t *grid = &stand_in.launches[i].grid;
        relays += count_relays(stand_in.launches[i].gpu, &grid->relaying);
        assert_int_equal(grid->relaying.first_block, grid->block_ends[grid->part_count - 1]);
        assert_in_range(stand_in.launches[i].blocks, grid->relaying.first_block + 1,
                        STAND_IN_SMS * STAND_IN_BLOCKS_PER_SM);
    }
    /* Each source has a path with one relay, and one with two. */
    assert_int_equal(relays, 3 * PLANNED_ENDPOINTS);
}

TEST(a_nics_writes_are_flushed_where_the_gpu_needs_that)
{
    const mgi_gpu_ops_t *gpu;
    assert_ok(mgi_gpu_open(&gpu));
    assert_ok(gpu->flush_remote_writes(0));
    assert_int_equal(stand_in.flushes, 0);
    assert_ok(gpu->flush_remote_writes(1));
    assert_int_equal(stand_in.flushes, 1);
    assert_error(gpu->flush_remote_writes(2), MGI_ERR_NO_ROUTE, "nor can flush");
}

TEST(the_drivers_claim_of_order_is_not_trusted_beside_grace)
{
    const mgi_gpu_ops_t *gpu;
    assert_ok(mgi_gpu_open(&gpu));
    stand_in.has_c2c = true;
    const mgi_status_t status = gpu->flush_remote_writes(0);
    stand_in.has_c2c = false;
    assert_error(status, MGI_ERR_NO_ROUTE, "NVLink-C2C");
}

static void *allocate(void *context, mgi_memory_kind_t kind, int device __attribute__((unused)),
                      size_t bytes)
{
    void *memory = NULL;
    assert_ok(((const mgi_gpu_ops_t *)context)->allocate(kind, bytes, &memory));
    return memory;
}

static void release(void *context, mgi_memory_kind_t kind, int device __attribute__((unused)),
                    void *memory, size_t bytes __attribute__((unused)))
{
    ((const mgi_gpu_ops_t *)context)->release(kind, memory);
}

TEST(a_callers_memory_that_a_peer_cannot_reach_is_refused)
{
    const mgi_gpu_ops_t *gpu;
    mgi_channel_t *refused;
    assert_ok(mgi_gpu_open(&gpu));
    channel_options.allocate = allocate;
    channel_options.release = release;
    channel_options.allocator_context = (void *)gpu;
    open_on(2, (const int[]){0, 1});
    stand_in.pools = true;
    assert_error(mgi_channel_create(group, &channel_options, &refused), MGI_ERR_INVALID,
                 "cudaMemPoolSetAccess");
}

TEST(a_pools_memory_can_be_copied_to_another_gpu)
{
    const mgi_gpu_ops_t *gpu;
    void *memory[2];
    open_on(2, (const int[]){0, 1});
    assert_ok(mgi_gpu_open(&gpu));
    stand_in.pools = true;
    for (int i = 0; i < 2; i++) {
        assert_ok(gpu->enter(i));
        assert_ok(gpu->allocate(MGI_MEMORY_GPU, 256, &memory[i]));
        memset(memory[i], i, 256);
        if (i)
            assert_ok(gpu->copy(NULL, memory[0], memory[1], 256));
        gpu->leave();
    }
    assert_memory_equal(memory[0], memory[1], 256);
    for (int i = 0; i < 2; i++)
        gpu->release(MGI_MEMORY_GPU, memory[i]);
}

static void count_warnings(void *context, mgi_log_level_t level, const char *message)
{
    *(int *)context += level == MGI_LOG_WARN && strstr(message, "have no peer access") ? 1 : 100;
}

TEST(a_group_warns_once_of_gpus_that_are_not_peers)
{
    int warnings = 0;
    assert_ok(mgi_log_set(MGI_LOG_DEFAULT, count_warnings, &warnings));
    open_on(0, NULL);
    assert_ok(mgi_log_set(MGI_LOG_DEFAULT, NULL, NULL));
    assert_int_equal(warnings, 1);
}

TEST(a_forked_child_is_told_that_cuda_does_not_work_there)
{
    const mgi_group_options_t options = {sizeof(options), 1, MGI_DEVICE_CUDA, .rank_count = 1};
    int ending = -1;
    open_on(0, NULL);
    if (fork() == 0)
        _exit(mgi_group_create(&options, &group) != MGI_ERR_NO_DEVICE ||
              !strstr(mgi_last_error(), "fork"));
    wait(&ending);
    assert_int_equal(ending, 0);
}

#define GPU_TEST(name) cmocka_unit_test_teardown(name, close_all)

int main(void)
{
    const struct CMUnitTest several_gpus[] = {
        GPU_TEST(rings_lie_with_the_receiver_where_peers_can_map_it_and_else_on_the_host),
        GPU_TEST(without_the_host_transport_gpus_that_are_not_peers_have_no_route),
        GPU_TEST(endpoints_that_share_a_gpu_are_one_grid),
        GPU_TEST(a_stream_of_another_gpu_is_an_error),
        GPU_TEST(transfers_that_are_queued_in_opposite_orders_on_two_gpus_are_refused),
        GPU_TEST(a_launch_that_fails_on_the_second_gpu_stops_the_first),
        GPU_TEST(memory_is_not_freed_while_a_kernel_may_spin),
        GPU_TEST(relays_are_the_last_blocks_of_a_grid_and_reach_their_rings),
        GPU_TEST(a_callers_memory_that_a_peer_cannot_reach_is_refused),
        GPU_TEST(a_pools_memory_can_be_copied_to_another_gpu),
        GPU_TEST(a_group_warns_once_of_gpus_that_are_not_peers),
        GPU_TEST(a_forked_child_is_told_that_cuda_does_not_work_there),
        cmocka_unit_test(a_nics_writes_are_flushed_where_the_gpu_needs_that),
        cmocka_unit_test(the_drivers_claim_of_order_is_not_trusted_beside_grace),
    };
    return cmocka_run_group_tests(several_gpus, NULL, NULL);
}
