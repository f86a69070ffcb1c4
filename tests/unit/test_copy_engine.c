/*
 * The copy engine as a transport, on the stand-in driver. Threads play the kernels, with the ports
 * of CPU endpoints. Copies are put off and end in any order, and uploads go backwards.
 */
#include "../ranks.h"
#include "../suite/scenario.h"
#include "stand_in_cuda.h"

#include "base/thread.h"
#include "channel/cpu/port.h"

#include <mgi/ops.h>

#include <sys/wait.h>
#include <unistd.h>

enum { MAX_ENDPOINTS = 4, STALL_MS = 1000, WAIT_LIMIT_MS = 30000 };

#define AWAIT(condition)                                                                           \
    for (const uint64_t end = mgi_after_ms(mgi_now(), WAIT_LIMIT_MS); !(condition);                \
         mgi_sleep(MGI_NS_PER_MS))                                                                 \
    assert_true(mgi_now() < end)

/* ---- A slow copy engine -------------------------------------------------------------------- */

typedef struct queue {
    void *real;
    uint64_t queries;
    uint32_t count;
    struct {
        char *to;
        const char *from;
        size_t bytes;
    } copies[1024];
} queue_t;

static mgi_gpu_ops_t driver;
static atomic_bool is_stuck, fails;
static _Atomic uint64_t queued_copies, copied_bytes;

static mgi_status_t create_queue(void **out)
{
    queue_t *queue = calloc(1, sizeof(*queue));
    *out = queue;
    return driver.create_queue(&queue->real);
}

static mgi_status_t put_off(void *handle, void *to, const void *from, size_t bytes)
{
    queue_t *queue = handle;
    if (fails)
        return mgi_fail(MGI_ERR_DEVICE, "it is broken");
    /* The driver would need a free SM for that. */
    assert_false(stand_in_owner(to) >= 0 && stand_in_owner(to) == stand_in_owner(from));
    assert_true(stand_in_owner((char *)to + bytes - 1) >= STAND_IN_PINNED);
    assert_true(stand_in_owner((const char *)from + bytes - 1) >= STAND_IN_PINNED);
    queue->copies[queue->count].to = to;
    queue->copies[queue->count].from = from;
    queue->copies[queue->count++].bytes = bytes;
    queued_copies++;
    return MGI_OK;
}

/* From the host come headers. They may be read meanwhile, so words that stay are left alone. */
static void copy_now(char *to, const char *from, size_t bytes)
{
    if (stand_in_owner(from) != STAND_IN_PINNED) {
        memcpy(to, from, bytes);
        return;
    }
    for (size_t at = bytes / sizeof(uint64_t); at--;) {
        if (((uint64_t *)to)[at] != ((const uint64_t *)from)[at])
            mgi_signal_set((uint64_t *)to + at, ((const uint64_t *)from)[at]);
    }
}

static mgi_status_t query_queue(void *handle)
{
    queue_t *queue = handle;
    MGI_TRY(driver.query_queue(queue->real));
    if (queue->count && (is_stuck || mgi_hash((uintptr_t)queue + queue->queries++) % 3))
        return MGI_AGAIN;
    for (uint32_t i = 0; i < queue->count; i++, queued_copies--) {
        copy_now(queue->copies[i].to, queue->copies[i].from, queue->copies[i].bytes);
        copied_bytes += queue->copies[i].bytes;
    }
    queue->count = 0;
    return MGI_OK;
}

/* Gives the channel's own queues to the functions above. */
static void slow_down(bool is_slow)
{
    const mgi_gpu_ops_t *ops;
    assert_ok(mgi_gpu_open(&ops));
    driver = driver.count ? driver : *ops;
    mgi_gpu_ops_t *replaced = (mgi_gpu_ops_t *)ops;
    *replaced = driver;
    if (!is_slow)
        return;
    replaced->create_queue = create_queue;
    replaced->destroy_queue = free;
    replaced->copy_as_mapped = put_off;
    replaced->query_queue = query_queue;
}

/* ---- Endpoints ----------------------------------------------------------------------------- */

static char noise[NOISE_BYTES], id[MGI_GROUP_ID_BYTES];
static int size, rank_count, first_rank, end_rank; /* The last two are of this process. */
static int devices[MAX_ENDPOINTS];
static mgi_channel_options_t options;
static mgi_group_t *groups[2];
static mgi_channel_t *channels[2];
static mgi_transfer_t *transfers[2];
static scenario_t scenario;
static digest_t received[MAX_ENDPOINTS];
static pthread_t players[MAX_ENDPOINTS];
static int player_count;

static mgi_status_t drain(mgi_port_t *port)
{
    const mgi_batch_t *batch;
    mgi_status_t status;
    while ((status = mgi_port_receive(port, &batch)) == MGI_OK) {
        for (size_t i = 0; i < batch->count; i++)
            digest_add(&received[mgi_port_endpoint(port)], mgi_batch_row(batch, i), batch->source);
    }
    return status;
}

static int destination_of(int source, uint64_t i)
{
    return (int)(scenario_key(&scenario, source, i) % (uint64_t)size);
}

static void exchange(mgi_port_t *port, void *context __attribute__((unused)))
{
    const int source = mgi_port_endpoint(port);
    for (size_t i = 0, taken; i < scenario.rows; i += taken) {
        const mgi_span_t row = scenario_row(&scenario, noise, source, i);
        const int to = destination_of(source, i);
        if (mgi_port_try_send(port, scenario.row_bytes ? row.data : &row, &to, 1, &taken) < 0 ||
            (!taken && drain(port) < 0))
            return;
    }
    mgi_port_finish(port);
    while (drain(port) == MGI_AGAIN) {
    }
}

/* One thread holds all lanes, so the grid's other blocks have left. */
static void *play_grid(void *argument)
{
    mgi_member_t *member = argument;
    mgi_port_start(member);
    for (uint32_t block = 1; block < member->workers; block++)
        mgi_signal_set(&member->workspace->view.worker_statuses[block].activity,
                       mgi_stamp(member->port->worker.shape.transfer, MGI_ACTIVITY_LEFT));
    exchange(member->port, NULL);
    mgi_port_stop(member->port);
    return NULL;
}

static mgi_status_t join(int index, void *context __attribute__((unused)))
{
    const int rank = first_rank + index, each = size / rank_count;
    const mgi_group_options_t members = {
        sizeof(members), (size_t)each,         .devices = &devices[(ptrdiff_t)rank * each],
        (uint64_t)rank,  (uint64_t)rank_count, end_rank - first_rank > 1 ? id : NULL};
    return mgi_group_create(&members, &groups[rank]);
}

static mgi_status_t connect_rank(int index, void *context __attribute__((unused)))
{
    return mgi_channel_create(groups[first_rank + index], &options, &channels[first_rank + index]);
}

#define EACH(rank) for (int(rank) = first_rank; (rank) < end_rank; (rank)++)

static void form_ranks(int first, int end, int ranks, int endpoints, const int *on)
{
    first_rank = first;
    end_rank = end;
    rank_count = ranks;
    size = endpoints;
    memcpy(devices, on, (size_t)endpoints * sizeof(*on));
    if (end - first > 1)
        assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(end - first, join, NULL, MGI_OK, NULL);
    on_all_ranks(end - first, connect_rank, NULL, MGI_OK, NULL);
}

static mgi_status_t disconnect_rank(int index, void *context __attribute__((unused)))
{
    return mgi_channel_destroy(channels[first_rank + index]);
}

/* The first channel has probed the links, so the second makes queues for its copies alone. */
static void connect_slowly(void)
{
    on_all_ranks(end_rank - first_rank, disconnect_rank, NULL, MGI_OK, NULL);
    slow_down(true);
    on_all_ranks(end_rank - first_rank, connect_rank, NULL, MGI_OK, NULL);
    EACH (rank) {
        const mgi_shape_t *shape = &channels[rank]->config.shape;
        MGI_EACH_MEMBER (member, channels[rank]) {
            if (member->device == MGI_CPU)
                continue;
            /* The channel frees its members' ports. */
            member->port = malloc(sizeof(mgi_port_t) + mgi_worker_map(shape, shape->lanes).bytes);
            channels[rank]->workspaces[member->endpoint].worker_memory = (char *)(member->port + 1);
        }
    }
}

static void form(int ranks, int endpoints, const int *on)
{
    form_ranks(0, ranks, ranks, endpoints, on);
    connect_slowly();
}

static void begin(scenario_t wanted)
{
    const mgi_transfer_options_t limits = {sizeof(limits), WAIT_LIMIT_MS, STALL_MS};
    const mgi_launch_t launch = {.struct_size = sizeof(launch), .kernel = &stand_in, .sms = 1};
    static uint64_t seed;
    scenario = wanted;
    scenario.seed = ++seed;
    memset(received, 0, sizeof(received));
    stand_in.launch_count = 0;
    stand_in.kernels_run = true;
    EACH (rank)
        assert_ok(mgi_transfer_create(channels[rank],
                                      scenario.row_bytes ? scenario.row_bytes : MGI_RECORDS,
                                      &limits, &transfers[rank]));
    EACH (rank) {
        if (channels[rank]->config.any_gpu != MGI_CPU)
            assert_ok(mgi_transfer_launch_gpu(transfers[rank], &launch, 1));
    }
}

static void play(void)
{
    EACH (rank) {
        bool has_cpu = false;
        MGI_EACH_MEMBER (member, channels[rank]) {
            has_cpu |= member->device == MGI_CPU;
            if (member->device != MGI_CPU)
                assert_int_equal(pthread_create(&players[player_count++], NULL, play_grid, member),
                                 0);
        }
        if (has_cpu)
            mgi_transfer_launch_cpu(transfers[rank], exchange, NULL);
    }
}

static void await_kernels(void)
{
    while (player_count)
        pthread_join(players[--player_count], NULL);
    stand_in.kernels_run = false;
}

static void finish(mgi_status_t wanted, const char *words)
{
    await_kernels();
    EACH (rank) {
        const mgi_status_t status = mgi_transfer_wait(transfers[rank], MGI_FOREVER);
        if (words)
            assert_error(status, wanted, words);
        else
            assert_ok(status);
    }
    assert_int_equal(queued_copies, 0);
    EACH (rank)
        assert_ok(mgi_transfer_destroy(transfers[rank]));
}

static void run(scenario_t wanted)
{
    digest_t expected[MAX_ENDPOINTS] = {{0, 0}};
    uint64_t leaving_bytes = 0;
    copied_bytes = 0;
    begin(wanted);
    play();
    finish(MGI_OK, NULL);
    for (int source = 0; source < size; source++) {
        const int rank = source / (size / rank_count);
        for (uint64_t i = 0; i < scenario.rows; i++) {
            const mgi_span_t row = scenario_row(&scenario, noise, source, i);
            const int to = destination_of(source, i);
            digest_add(&expected[to], row, source);
            if (to != source && devices[source] != MGI_CPU && rank >= first_rank && rank < end_rank)
                leaving_bytes += row.bytes;
        }
    }
    assert_true(copied_bytes >= leaving_bytes);
    EACH (rank) {
        MGI_EACH_MEMBER (member, channels[rank])
            assert_memory_equal(&received[member->endpoint], &expected[member->endpoint],
                                sizeof(digest_t));
    }
}

static void run_each_kind_of_row(void)
{
    run((scenario_t){.rows = 8000, .row_bytes = 16});
    run((scenario_t){.rows = 0, .row_bytes = 8});
    run((scenario_t){.rows = 600, .row_bytes = 1001});
    run((scenario_t){.rows = 3000, .max_bytes = 300});
    run((scenario_t){.rows = 2000, .max_bytes = 0});
    run((scenario_t){.rows = 120, .max_bytes = MGI_MAX_RECORD_BYTES, .large_every = 30});
}

static int reset(void **state __attribute__((unused)))
{
    options = (mgi_channel_options_t){
        sizeof(options),    .budget_bytes = 32 << 20, .lanes = 5,
        .slot_bytes = 4096, .paths = MGI_PATH_DIRECT, .copy_engine = MGI_COPY_ENGINE_ON};
    return 0;
}

static int disband(void **state __attribute__((unused)))
{
    on_all_ranks(end_rank - first_rank, disconnect_rank, NULL, MGI_OK, NULL);
    EACH (rank)
        assert_ok(mgi_group_destroy(groups[rank]));
    slow_down(false);
    assert_int_equal(stand_in.allocations, 0);
    assert_int_equal(stand_in.contexts_entered, 0);
    return 0;
}

/* ---- Transfers ----------------------------------------------------------------------------- */

static void skip_under_tsan(void)
{
#ifdef __SANITIZE_THREAD__
    print_message("skipped: TSan cannot follow signals through another mapping of memory\n");
    skip();
#endif
}

TEST(rows_reach_a_peer_a_gpu_without_peer_access_and_a_cpu)
{
    form(1, 4, (const int[]){0, 1, 2, MGI_CPU});
    run_each_kind_of_row();
}

TEST(rows_reach_another_endpoint_of_the_same_gpu)
{
    form(1, 2, (const int[]){0, 0});
    run_each_kind_of_row();
}

TEST(rows_reach_another_rank_over_shared_memory)
{
    form(2, 2, (const int[]){0, MGI_CPU});
    skip_under_tsan();
    run_each_kind_of_row();
}

TEST(the_default_rings_carry_rows)
{
    options.lanes = options.slot_bytes = 0;
    form(1, 2, (const int[]){0, 1});
    run((scenario_t){.rows = 1500, .row_bytes = 4000});
}

static void run_as_processes(void (*body)(int rank))
{
    static int jobs;
    char job[64];
    snprintf(job, sizeof(job), "copy-engine-%d-%d", (int)getpid(), jobs++);
    stand_in_share_memory();
    fflush(NULL);
    for (int rank = 0; rank < 2; rank++) {
        if (fork() != 0)
            continue;
        const char *transport;
        setenv("MGI_JOB", job, 1);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(2 * WAIT_LIMIT_MS / 1000);
        form_ranks(rank, rank + 1, 2, 2, (const int[]){0, 1});
        assert_ok(mgi_channel_transport(channels[rank], 0, 1, &transport));
        assert_string_equal(transport, "ipc");
        body(rank);
        disband(NULL);
        assert_int_equal(stand_in.mappings, 0);
        _exit(0);
    }
    for (int ending; wait(&ending) > 0;)
        assert_int_equal(ending, 0);
}

static void exchange_over_ipc(int rank __attribute__((unused)))
{
    connect_slowly();
    run_each_kind_of_row();
}

TEST(rows_reach_another_process_over_cuda_ipc)
{
    skip_under_tsan();
    run_as_processes(exchange_over_ipc);
}

static const char *name_of_path(uint64_t copy_engine, int source)
{
    static char name[32];
    mgi_path_stats_t path = MGI_PATH_STATS_INIT;
    options.copy_engine = copy_engine;
    form(1, 2, (const int[]){0, MGI_CPU});
    begin((scenario_t){.rows = 10, .row_bytes = 8});
    play();
    await_kernels();
    assert_ok(mgi_transfer_wait(transfers[0], MGI_FOREVER));
    assert_ok(mgi_transfer_path(transfers[0], source, !source, 0, &path));
    snprintf(name, sizeof(name), "%s", path.name);
    finish(MGI_OK, NULL);
    disband(NULL);
    return name;
}

TEST(the_option_comes_before_the_setting_and_stores_are_the_default)
{
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_DEFAULT, 0), "direct");
    setenv("MGI_COPY_ENGINE", "on", 1);
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_DEFAULT, 0), "copy engine");
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_DEFAULT, 1), "direct");
    assert_string_equal(name_of_path(MGI_COPY_ENGINE_OFF, 0), "direct");
    unsetenv("MGI_COPY_ENGINE");

    options.copy_engine = MGI_COPY_ENGINE_ON + 1;
    on_all_ranks(1, join, NULL, MGI_OK, NULL);
    on_all_ranks(1, connect_rank, NULL, MGI_ERR_INVALID, "copy_engine is 3");
    assert_ok(mgi_group_destroy(groups[0]));
}

/* The source has sent all its rows and left, so only the thread that copies knows the cause. */
TEST(a_blocked_cuda_call_stalls_every_rank_and_is_named)
{
    form(2, 2, (const int[]){0, MGI_CPU});
    begin((scenario_t){.rows = 100, .row_bytes = 16});
    stand_in.is_blocked = true;
    play();
    AWAIT(mgi_worker_status_aborted(&transfers[0]->shape));
    stand_in.is_blocked = false;
    finish(MGI_ERR_STALLED, "a CUDA call has been blocked for 1000 ms. A cudaFree");
    skip_under_tsan();
    run((scenario_t){.rows = 5000, .row_bytes = 16});
}

TEST(copies_that_do_not_end_stall_the_transfer_and_hold_its_result_back)
{
    form(1, 2, (const int[]){0, 1});
    is_stuck = true;
    begin((scenario_t){.rows = ENDLESS, .max_bytes = 9000});
    play();
    await_kernels();
    assert_status(mgi_transfer_wait(transfers[0], 50), MGI_AGAIN);
    is_stuck = false;
    finish(MGI_ERR_STALLED, "has ended no copy for 1000 ms");
    run((scenario_t){.rows = 500, .max_bytes = 9000});
}

TEST(a_copy_that_fails_fails_the_transfer)
{
    form(1, 2, (const int[]){0, MGI_CPU});
    fails = true;
    begin((scenario_t){.rows = ENDLESS, .row_bytes = 16});
    play();
    finish(MGI_ERR_DEVICE, "the copy engine of GPU 0: it is broken");
    fails = false;
    run((scenario_t){.rows = 5000, .row_bytes = 16});
}

TEST(the_channel_carries_on_after_cancelling_at_any_moment)
{
    form(1, 3, (const int[]){0, 1, MGI_CPU});
    for (uint64_t round = 0; round < 10; round++) {
        begin((scenario_t){.rows = ENDLESS, .max_bytes = 70000, .large_every = 50});
        play();
        mgi_sleep(round * 500000);
        assert_ok(mgi_transfer_cancel(transfers[0]));
        finish(MGI_ERR_CANCELLED, "cancelled");
        run((scenario_t){.rows = 300, .max_bytes = 70000, .large_every = 50});
    }
}

/* ---- Broadcast and gather ------------------------------------------------------------------ */

static mgi_buffer_t own[MAX_ENDPOINTS], all[MAX_ENDPOINTS];
static int root;

static void fill_buffer(mgi_buffer_t *buffer, int endpoint, uint64_t first_word, uint64_t words)
{
    const mgi_gpu_ops_t *gpu;
    assert_ok(mgi_gpu_open(&gpu));
    assert_ok(gpu->enter(devices[endpoint]));
    assert_ok(gpu->allocate(MGI_MEMORY_GPU, words * sizeof(uint64_t), &buffer->data));
    gpu->leave();
    buffer->bytes = words * sizeof(uint64_t);
    for (uint64_t i = 0; i < words; i++)
        ((uint64_t *)buffer->data)[i] = mgi_hash(first_word + i);
}

static void check_buffer(mgi_buffer_t buffer, uint64_t first_word)
{
    const mgi_gpu_ops_t *gpu;
    uint64_t wrong = 0;
    for (uint64_t i = 0; i < buffer.bytes / sizeof(uint64_t); i++)
        wrong += ((uint64_t *)buffer.data)[i] != mgi_hash(first_word + i);
    assert_int_equal(wrong, 0);
    assert_ok(mgi_gpu_open(&gpu));
    gpu->release(MGI_MEMORY_GPU, buffer.data);
}

static mgi_status_t gather(int index, void *limits)
{
    const int rank = first_rank + index, first = rank * size / rank_count;
    return mgi_op_gather(channels[rank], root, own + first, all + first, NULL, limits);
}

static mgi_status_t broadcast(int index, void *limits)
{
    const int rank = first_rank + index;
    return mgi_op_broadcast(channels[rank], root, all + rank * size / rank_count, limits);
}

/* A gather and then a broadcast from its root; or with MGI_EVERY, an all-gather. */
static void spread(int to, uint64_t words)
{
    const int first = first_rank * size / rank_count, end = end_rank * size / rank_count;
    root = to;
    stand_in.launch_count = 0;
    for (int i = first; i < end; i++) {
        fill_buffer(&own[i], i, (uint64_t)i * words, words);
        fill_buffer(&all[i], i, UINT32_MAX, (uint64_t)size * words);
    }
    on_all_ranks(end_rank - first_rank, gather, NULL, MGI_OK, NULL);
    if (root != MGI_EVERY)
        on_all_ranks(end_rank - first_rank, broadcast, NULL, MGI_OK, NULL);
    for (int i = first; i < end; i++) {
        check_buffer(own[i], (uint64_t)i * words);
        check_buffer(all[i], 0);
    }
    assert_int_equal(stand_in.launch_count, 0);
}

TEST(collectives_launch_no_kernel_among_the_gpus_of_a_rank)
{
    form_ranks(0, 1, 1, 3, (const int[]){0, 1, 0});
    spread(1, 1001);
    spread(MGI_EVERY, 7);
}

TEST(collectives_launch_no_kernel_among_ranks_that_are_threads)
{
    form_ranks(0, 2, 2, 4, (const int[]){0, 0, 1, 0});
    spread(2, 1001);
    spread(MGI_EVERY, 7);
}

static void spread_over_ipc(int rank __attribute__((unused)))
{
    const int mappings = stand_in.mappings;
    spread(1, 2 << 20);
    assert_int_equal(stand_in.mappings, mappings);
}

TEST(collectives_map_the_large_buffers_of_other_processes)
{
    run_as_processes(spread_over_ipc);
}

static atomic_bool has_returned;
static _Thread_local bool is_late;

static mgi_status_t copy_late(void *queue, void *to, const void *from, size_t bytes)
{
    mgi_sleep(is_late ? 300 * MGI_NS_PER_MS : 0);
    assert_false(has_returned);
    return driver.copy(queue, to, from, bytes);
}

static mgi_status_t broadcast_to_a_late_rank(int rank, void *context __attribute__((unused)))
{
    mgi_op_options_t limits = {sizeof(limits), .timeout_ms = rank ? WAIT_LIMIT_MS : 100};
    is_late = rank;
    const mgi_status_t status = broadcast(rank, &limits);
    has_returned = true;
    return rank || status == MGI_ERR_TIMEOUT ? MGI_OK : MGI_ERR_CORRUPT;
}

TEST(a_root_that_times_out_waits_for_the_thread_that_reads_its_buffer)
{
    const mgi_gpu_ops_t *ops;
    form_ranks(0, 2, 2, 2, (const int[]){0, 1});
    slow_down(false);
    assert_ok(mgi_gpu_open(&ops));
    ((mgi_gpu_ops_t *)ops)->copy = copy_late;
    root = 0;
    for (int i = 0; i < size; i++)
        fill_buffer(&all[i], i, 0, 100);
    on_all_ranks(2, broadcast_to_a_late_rank, NULL, MGI_OK, NULL);
    for (int i = 0; i < size; i++)
        check_buffer(all[i], 0);
    slow_down(false);
    spread(0, 100);
}

#define GPU_TEST(name) cmocka_unit_test_setup_teardown(name, reset, disband)

int main(void)
{
    /* A child cannot use a driver that its parent has started, so those tests come first. */
    const struct CMUnitTest copy_engine[] = {
        cmocka_unit_test_setup(rows_reach_another_process_over_cuda_ipc, reset),
        cmocka_unit_test_setup(collectives_map_the_large_buffers_of_other_processes, reset),
        GPU_TEST(rows_reach_a_peer_a_gpu_without_peer_access_and_a_cpu),
        GPU_TEST(rows_reach_another_endpoint_of_the_same_gpu),
        GPU_TEST(rows_reach_another_rank_over_shared_memory),
        GPU_TEST(the_default_rings_carry_rows),
        cmocka_unit_test_setup(the_option_comes_before_the_setting_and_stores_are_the_default,
                               reset),
        GPU_TEST(a_blocked_cuda_call_stalls_every_rank_and_is_named),
        GPU_TEST(copies_that_do_not_end_stall_the_transfer_and_hold_its_result_back),
        GPU_TEST(a_copy_that_fails_fails_the_transfer),
        GPU_TEST(the_channel_carries_on_after_cancelling_at_any_moment),
        GPU_TEST(collectives_launch_no_kernel_among_the_gpus_of_a_rank),
        GPU_TEST(collectives_launch_no_kernel_among_ranks_that_are_threads),
        GPU_TEST(a_root_that_times_out_waits_for_the_thread_that_reads_its_buffer),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    unsetenv("MGI_COPY_ENGINE");
    for (size_t i = 0; i < NOISE_BYTES; i++)
        noise[i] = (char)mgi_hash(i);
    return cmocka_run_group_tests(copy_engine, NULL, NULL);
}
