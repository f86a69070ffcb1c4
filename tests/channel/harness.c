#include "harness.h"

#include "base/status.h"
#include "base/thread.h"

#include <unistd.h>

#define MAX_RIGS 3

#if MGI_HAVE_CUDA
#define IF_GPU(rig, rank, call) ((rig)->gpus[rank] ? (void)(call) : (void)0)
#else
#define IF_GPU(rig, rank, call) ((void)(rig), (void)(rank))
#endif

placement_t placement;
const char *over;
bool light, copies;
char *noise;

static rig_t *rigs;

void harness_prepare(void)
{
    rigs = map_shared(MAX_RIGS * sizeof(*rigs));
    noise = map_shared(NOISE_BYTES);
    for (size_t i = 0; i < NOISE_BYTES; i++)
        noise[i] = (char)mgi_hash(i);
}

/* One after another. */
static void on_each_rank(rig_t *rig, rank_function_t *function)
{
    for (int rank = 0; rank < rig->ranks; rank++)
        assert_ok(on_rank(rank, function, rig, 0));
}

void sleep_ms(unsigned ms)
{
    mgi_sleep(ms * MGI_NS_PER_MS);
}

mgi_channel_options_t tiny_rings(void)
{
    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options.lanes = 3;
    options.slot_bytes = MGI_MAX_ROW_BYTES;
    options.slot_count = 2;
    return options;
}

static uint64_t mask_of(const int *list, size_t count, int size)
{
    uint64_t mask = list ? 0 : (UINT64_C(1) << size) - 1;
    for (size_t i = 0; list && i < count; i++)
        mask |= UINT64_C(1) << list[i];
    return mask;
}

static bool has_members_on(const rig_t *rig, int rank, bool cpu)
{
    for (int endpoint = 0; endpoint < rig->size; endpoint++) {
        if (((rig->sources | rig->destinations) >> endpoint & 1) &&
            rig_rank_of(rig, endpoint) == rank && (rig->devices[endpoint] == MGI_CPU) == cpu)
            return true;
    }
    return false;
}

static mgi_status_t open_rank(int rank, void *context)
{
    rig_t *rig = context;
    mgi_group_options_t options = {sizeof(options), .rank = (uint64_t)rank,
                                   .rank_count = (uint64_t)rig->ranks,
                                   .id = rig->ranks > 1 ? rig->id : NULL};
    for (int endpoint = rig->size; endpoint--;) {
        if (rig_rank_of(rig, endpoint) == rank) {
            options.devices = &rig->devices[endpoint];
            options.endpoint_count++;
        }
    }
    MGI_TRY(mgi_group_create(&options, &rig->groups[rank]));
    return rig_make_channel(rank, rig, &rig->channels[rank]);
}

#if MGI_HAVE_CUDA
static mgi_status_t open_gpu_side(int rank, void *context)
{
    if (has_members_on(context, rank, false))
        gpu_side_open(context);
    return MGI_OK;
}
#endif

/* A transport that fell back to another would pass every test. */
static mgi_status_t check_transports(int rank, void *context)
{
    const rig_t *rig = context;
    for (int pair = 0; pair < rig->size * rig->size; pair++) {
        const int from = pair / rig->size, to = pair % rig->size;
        if (rig_rank_of(rig, from) != rank || rig_rank_of(rig, to) == rank ||
            !(rig->sources >> from & 1) || !(rig->destinations >> to & 1))
            continue;
        const bool has_cpu = rig->devices[from] == MGI_CPU || rig->devices[to] == MGI_CPU;
        const char *wanted = has_cpu && strcmp(over, "ipc") == 0 ? "shm" : over, *transport;
        MGI_TRY(mgi_channel_transport(rig->channels[rank], from, to, &transport));
        if (strcmp(transport, wanted) != 0)
            return mgi_fail(MGI_ERR_NO_ROUTE, "endpoint %d reaches %d over %s, and not %s", from,
                            to, transport, wanted);
    }
    return MGI_OK;
}

rig_t *rig_open(int size, const mgi_channel_options_t *given)
{
    rig_t *rig = rigs;
    while (rig->group)
        assert_true(++rig < rigs + MAX_RIGS);

    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options = given ? *given : options;
    if (light && !options.lanes && !options.budget_bytes)
        options.lanes = 4;
    *rig = (rig_t){
        .size = size,
        .ranks = !over                ? 1
                 : size < SUITE_RANKS ? size
                                      : SUITE_RANKS,
        .sources = mask_of(options.sources, options.source_count, size),
        .destinations = mask_of(options.destinations, options.destination_count, size),
        .options = {.struct_size = sizeof(mgi_transfer_options_t), .timeout_ms = 60000},
        .shape = MGI_LAUNCH_INIT,
    };
    for (int endpoint = 0; endpoint < size; endpoint++) {
        const bool is_odd_one = over && !as_processes ? rig_rank_of(rig, endpoint)
                                                      : placement == ON_BOTH && endpoint % 2;
        rig->devices[endpoint] = placement == ON_CPU || is_odd_one ? MGI_CPU : 0;
    }
    if (rig->ranks > 1)
        assert_ok(mgi_group_id_create(NULL, rig->id));
    rig_set_options(rig, &options);
    rig_on_all_ranks(rig, open_rank, MGI_OK, NULL);
    on_each_rank(rig, check_transports);
#if MGI_HAVE_CUDA
    on_each_rank(rig, open_gpu_side);
#endif
    return rig;
}

/* A rank that only relays waits for those that it serves. */
static mgi_status_t close_channel(int rank, void *context)
{
    return mgi_channel_destroy(((rig_t *)context)->channels[rank]);
}

static mgi_status_t close_gpu_side(int rank, void *context)
{
    rig_t *rig = context;
    IF_GPU(rig, rank, gpu_side_close(rig));
    return MGI_OK;
}

static mgi_status_t close_group(int rank, void *context)
{
    return mgi_group_destroy(((rig_t *)context)->groups[rank]);
}

void rig_close(rig_t *rig)
{
    rig_end(rig);
    on_each_rank(rig, close_gpu_side);
    rig_on_all_ranks(rig, close_channel, MGI_OK, NULL);
    for (int rank = rig->ranks; rank--;)
        assert_ok(on_rank(rank, close_group, rig, 0));
    if (*rig->plan_file)
        unlink(rig->plan_file);
    memset(rig, 0, sizeof(*rig));
}

int rig_close_all(void **state)
{
    (void)state;
    /* All transfers first: freeing GPU memory waits for any kernel that still spins. */
    for (size_t i = 0; i < MAX_RIGS; i++)
        rig_end(&rigs[i]);
    for (size_t i = 0; i < MAX_RIGS; i++)
        rig_close(&rigs[i]);
    return 0;
}

static mgi_status_t begin_transfer(int rank, void *context)
{
    rig_t *rig = context;
    const uint32_t row_bytes = rig->scenario.row_bytes;
    IF_GPU(rig, rank, gpu_side_reset(rig));
    return mgi_transfer_create(rig->channels[rank], row_bytes ? row_bytes : MGI_RECORDS,
                               &rig->options, &rig->transfers[rank]);
}

void rig_begin(rig_t *rig, scenario_t scenario)
{
    static uint64_t next_seed;
    rig->scenario = scenario;
    rig->scenario.seed = scenario.seed ? scenario.seed : ++next_seed;
    rig->scenario.sources = rig->sources;
    rig->heard = 0;
    memset(rig->received, 0, sizeof(rig->received));
    on_each_rank(rig, begin_transfer);
}

void skip_if_environment_refused(mgi_status_t status)
{
    if (status == MGI_ERR_REFUSED && strncmp(mgi_last_error(), "with CUDA_", 10) == 0) {
        print_message("skipped: %s\n", mgi_last_error());
        skip();
    }
}

void skip_if_launches_block(void)
{
    if (placement != ON_CPU && getenv("CUDA_LAUNCH_BLOCKING")) {
        print_message("skipped: it needs a launch to return while its kernel runs\n");
        skip();
    }
}

void skip_unless_kernels_overlap(void)
{
    skip_if_launches_block();
    if (placement != ON_CPU && (light || getenv("CUDA_DEVICE_MAX_CONNECTIONS"))) {
        print_message("skipped: it needs two kernels to run at once\n");
        skip();
    }
}

static mgi_status_t launch_rank(int rank, void *context)
{
    rig_t *rig = context;
    mgi_status_t status = MGI_OK;
    if (has_members_on(rig, rank, true))
        status = mgi_transfer_launch_cpu(rig->transfers[rank], cpu_kernel, rig);
    if (status == MGI_OK)
        IF_GPU(rig, rank, status = gpu_side_launch(rig, &rig->shape, 1));
    return status;
}

void rig_launch(rig_t *rig)
{
    if (rig->shape.endpoint_sms)
        rig->shape.endpoint_sms = memmove(rig->endpoint_sms, rig->shape.endpoint_sms,
                                          (size_t)rig->size * sizeof(*rig->endpoint_sms));
    mgi_status_t status = MGI_OK;
    for (int rank = rig->ranks; rank-- && status == MGI_OK;)
        status = on_rank(rank, launch_rank, rig, 0);
    skip_if_environment_refused(status);
    /* An endpoint may have failed the transfer already, and the launch then gives that cause. */
    if (status != MGI_OK)
        assert_status(rig_wait(rig, 0), status);
}

bool rig_has_heard(const rig_t *rig)
{
    bool heard = __atomic_load_n(&rig->heard, __ATOMIC_RELAXED);
    IF_GPU(rig, 0, heard |= gpu_side_has_heard(rig));
    return heard;
}

/* The reference for one source: adds to `expected`, and checks the statistics of each pair. */
static void check_source(const rig_t *rig, int source, digest_t *expected)
{
    const scenario_t *scenario = &rig->scenario;
    int destinations[MAX_TEST_ENDPOINTS] = {0};
    uint32_t count = 0;
    for (int endpoint = 0; endpoint < rig->size; endpoint++) {
        if (rig->destinations >> endpoint & 1)
            destinations[count++] = endpoint;
    }

    uint64_t rows[MAX_TEST_ENDPOINTS] = {0};
    uint64_t bytes[MAX_TEST_ENDPOINTS] = {0};
    for (uint64_t i = 0; i < scenario_rows(scenario, source); i++) {
        const mgi_span_t row = scenario_row(scenario, noise, source, i);
        const int owner =
            destinations[mgi_hash_pick(mgi_hash(scenario_key(scenario, source, i)), count)];
        const int to = scenario_route(scenario, source, i, owner);
        digest_t one = {0, 0};
        digest_add(&one, row, source);
        for (uint32_t d = 0; d < count; d++) {
            if (to != destinations[d] && to != MGI_EVERY)
                continue;
            expected[destinations[d]].rows++;
            expected[destinations[d]].sum += one.sum;
            rows[d]++;
            bytes[d] += row.bytes;
        }
    }
    for (uint32_t d = 0; d < count; d++) {
        const mgi_stats_t stats = rig_stats(rig, source, destinations[d]);
        assert_int_equal(stats.rows, rows[d]);
        assert_int_equal(stats.bytes, bytes[d]);
    }
}

static mgi_status_t read_digests(int rank, void *context)
{
    rig_t *rig = context;
    IF_GPU(rig, rank, gpu_side_read(rig));
    return MGI_OK;
}

static mgi_status_t wait_for_transfer(int rank, void *context)
{
    return mgi_transfer_wait(((rig_t *)context)->transfers[rank], MGI_FOREVER);
}

mgi_status_t rig_wait(rig_t *rig, int rank)
{
    return on_rank(rank, wait_for_transfer, rig, 0);
}

void rig_check(rig_t *rig)
{
    /* Until a rank waits, only its watchdog notices that its kernel has ended, which is slow. */
    if (as_processes && placement != ON_CPU)
        rig_on_all_ranks(rig, wait_for_transfer, MGI_OK, NULL);
    for (int rank = 0; rank < rig->ranks; rank++)
        assert_ok(rig_wait(rig, rank));
    on_each_rank(rig, read_digests);
    digest_t expected[MAX_TEST_ENDPOINTS] = {{0, 0}};
    for (int source = 0; source < rig->size; source++) {
        if (rig->sources >> source & 1)
            check_source(rig, source, expected);
    }
    for (int endpoint = 0; endpoint < rig->size; endpoint++) {
        if (memcmp(&rig->received[endpoint], &expected[endpoint], sizeof(digest_t)) != 0)
            fail_msg("endpoint %d of %d got %llu rows of %u bytes, wanted %llu; or their digest "
                     "differs (seed %llu, low level %d, spans %d)",
                     endpoint, rig->size, rig->received[endpoint].rows, rig->scenario.row_bytes,
                     expected[endpoint].rows, (unsigned long long)rig->scenario.seed,
                     rig->scenario.low_level, rig->scenario.as_spans);
    }
}

static mgi_status_t end_transfer(int rank, void *context)
{
    rig_t *rig = context;
    MGI_TRY(mgi_transfer_destroy(rig->transfers[rank]));
    rig->transfers[rank] = NULL;
    return MGI_OK;
}

void rig_end(rig_t *rig)
{
    on_each_rank(rig, end_transfer);
}

void rig_run(rig_t *rig, scenario_t scenario)
{
    rig_begin(rig, scenario);
    rig_launch(rig);
    rig_check(rig);
    rig_end(rig);
}

void rig_run_both_levels(rig_t *rig, scenario_t scenario)
{
    scenario.low_level = false;
    rig_run(rig, scenario);
    scenario.low_level = true;
    rig_run(rig, scenario);
}

void rig_expect_failure(rig_t *rig, mgi_status_t status, const char *words)
{
    for (int rank = 0; rank < rig->ranks; rank++)
        assert_error(rig_wait(rig, rank), status, words);
    rig_end(rig);

    const mgi_transfer_options_t options = rig->options;
    rig->options.timeout_ms = 60000;
    rig->options.stall_ms = 0;
    rig_run(rig, (scenario_t){.rows = 300, .max_bytes = 70000, .large_every = 100});
    rig->options = options;
}
