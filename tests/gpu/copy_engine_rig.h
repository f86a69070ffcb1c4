/*
 * Channels over the copy engine, on the stand-in driver. Threads play the kernels, with the ports
 * of CPU endpoints. Copies are delayed and end in any order, and uploads go backwards.
 */
#ifndef MGI_TESTS_COPY_ENGINE_RIG_H
#define MGI_TESTS_COPY_ENGINE_RIG_H

#include "../channel/scenario.h"
#include "../stand_ins/stand_in_cuda.h"
#include "../support/ranks.h"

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

static inline mgi_status_t create_queue(void **out)
{
    queue_t *queue = calloc(1, sizeof(*queue));
    *out = queue;
    return driver.create_queue(&queue->real);
}

static inline mgi_status_t put_off(void *handle, void *to, const void *from, size_t bytes)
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
static inline void copy_now(char *to, const char *from, size_t bytes)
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

static inline mgi_status_t query_queue(void *handle)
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
static inline void slow_down(bool is_slow)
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

static inline mgi_status_t drain(mgi_port_t *port)
{
    const mgi_batch_t *batch;
    mgi_status_t status;
    while ((status = mgi_port_receive(port, &batch)) == MGI_OK) {
        for (size_t i = 0; i < batch->count; i++)
            digest_add(&received[mgi_port_endpoint(port)], mgi_batch_row(batch, i), batch->source);
    }
    return status;
}

static inline int destination_of(int source, uint64_t i)
{
    return (int)(scenario_key(&scenario, source, i) % (uint64_t)size);
}

static inline void exchange(mgi_port_t *port, void *context __attribute__((unused)))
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
static inline void *play_grid(void *argument)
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

static inline mgi_status_t join(int index, void *context __attribute__((unused)))
{
    const int rank = first_rank + index, each = size / rank_count;
    const mgi_group_options_t members = {
        sizeof(members), (size_t)each,         .devices = &devices[(ptrdiff_t)rank * each],
        (uint64_t)rank,  (uint64_t)rank_count, end_rank - first_rank > 1 ? id : NULL};
    return mgi_group_create(&members, &groups[rank]);
}

static inline mgi_status_t connect_rank(int index, void *context __attribute__((unused)))
{
    return mgi_channel_create(groups[first_rank + index], &options, &channels[first_rank + index]);
}

#define EACH(rank) for (int(rank) = first_rank; (rank) < end_rank; (rank)++)

static inline void form_ranks(int first, int end, int ranks, int endpoints, const int *on)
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

static inline mgi_status_t disconnect_rank(int index, void *context __attribute__((unused)))
{
    return mgi_channel_destroy(channels[first_rank + index]);
}

/* The first channel has probed the links, so the second makes queues for its copies alone. */
static inline void connect_slowly(void)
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

static inline void form(int ranks, int endpoints, const int *on)
{
    form_ranks(0, ranks, ranks, endpoints, on);
    connect_slowly();
}

static inline void begin(scenario_t wanted)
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

static inline void play(void)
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

static inline void await_kernels(void)
{
    while (player_count)
        pthread_join(players[--player_count], NULL);
    stand_in.kernels_run = false;
}

static inline void finish(mgi_status_t wanted, const char *words)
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

static inline void run(scenario_t wanted)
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

static inline void run_each_kind_of_row(void)
{
    run((scenario_t){.rows = 8000, .row_bytes = 16});
    run((scenario_t){.rows = 0, .row_bytes = 8});
    run((scenario_t){.rows = 600, .row_bytes = 1001});
    run((scenario_t){.rows = 3000, .max_bytes = 300});
    run((scenario_t){.rows = 2000, .max_bytes = 0});
    run((scenario_t){.rows = 120, .max_bytes = MGI_MAX_RECORD_BYTES, .large_every = 30});
}

static inline int reset(void **state __attribute__((unused)))
{
    options = (mgi_channel_options_t){
        sizeof(options),    .budget_bytes = 32 << 20, .lanes = 5,
        .slot_bytes = 4096, .paths = MGI_PATH_DIRECT, .copy_engine = MGI_COPY_ENGINE_ON};
    return 0;
}

static inline int disband(void **state __attribute__((unused)))
{
    on_all_ranks(end_rank - first_rank, disconnect_rank, NULL, MGI_OK, NULL);
    EACH (rank)
        assert_ok(mgi_group_destroy(groups[rank]));
    slow_down(false);
    assert_int_equal(stand_in.allocations, 0);
    assert_int_equal(stand_in.contexts_entered, 0);
    return 0;
}

static inline void skip_under_tsan(void)
{
#ifdef __SANITIZE_THREAD__
    print_message("skipped: TSan cannot follow signals through another mapping of memory\n");
    skip();
#endif
}

static inline void run_as_processes(void (*body)(int rank))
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

static inline void prepare_rig(void)
{
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    unsetenv("MGI_COPY_ENGINE");
    for (size_t i = 0; i < NOISE_BYTES; i++)
        noise[i] = (char)mgi_hash(i);
}

#define GPU_TEST(name) cmocka_unit_test_setup_teardown(name, reset, disband)

#endif
