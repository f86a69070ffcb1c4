#include "harness.h"

#include "base/status.h"
#include "base/thread.h"

#if MGI_HAVE_CUDA
#define IF_GPU(rig, call) ((rig)->gpu ? (void)(call) : (void)0)
#else
#define IF_GPU(rig, call) ((void)0)
#endif

placement_t placement;
const char *over;
bool light;
char noise[NOISE_BYTES];

static rig_t rigs[3];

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
    return mgi_channel_create(rig->groups[rank], rig->channel_options, &rig->channels[rank]);
}

rig_t *rig_open(int size, const mgi_channel_options_t *given)
{
    rig_t *rig = rigs;
    while (rig->group)
        assert_true(++rig < rigs + COUNT_OF(rigs));

    mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
    options = given ? *given : options;
    if (light && !options.lanes && !options.budget_bytes)
        options.lanes = 4;
    *rig = (rig_t){
        .size = size,
        .ranks = !over      ? 1
                 : size < 3 ? size
                            : 3,
        .channel_options = &options,
        .sources = mask_of(options.sources, options.source_count, size),
        .destinations = mask_of(options.destinations, options.destination_count, size),
        .options = {.struct_size = sizeof(mgi_transfer_options_t), .timeout_ms = 60000},
        .shape = MGI_LAUNCH_INIT,
    };
    for (int endpoint = 0; endpoint < size; endpoint++) {
        const bool is_odd_one =
            over ? rig_rank_of(rig, endpoint) : placement == ON_BOTH && endpoint % 2;
        rig->devices[endpoint] = placement == ON_CPU || is_odd_one ? MGI_CPU : 0;
    }
    if (rig->ranks > 1)
        assert_ok(mgi_group_id_create(NULL, rig->id));
    on_all_ranks(rig->ranks, open_rank, rig, MGI_OK, NULL);
    rig->channel_options = NULL;

    const char *transport;
    if (rig->ranks > 1 && mgi_channel_transport(rig->channel, 0, size - 1, &transport) == MGI_OK)
        assert_string_equal(transport, over);
#if MGI_HAVE_CUDA
    if (has_members_on(rig, 0, false))
        gpu_side_open(rig);
#endif
    return rig;
}

/* A rank that only relays waits for those that it serves. */
static mgi_status_t close_channel(int rank, void *context)
{
    return mgi_channel_destroy(((rig_t *)context)->channels[rank]);
}

void rig_close(rig_t *rig)
{
    rig_end(rig);
    IF_GPU(rig, gpu_side_close(rig));
    on_all_ranks(rig->ranks, close_channel, rig, MGI_OK, NULL);
    for (int rank = rig->ranks; rank--;)
        assert_ok(mgi_group_destroy(rig->groups[rank]));
    memset(rig, 0, sizeof(*rig));
}

int rig_close_all(void **state)
{
    (void)state;
    /* All transfers first: freeing GPU memory waits for any kernel that still spins. */
    for (size_t i = 0; i < COUNT_OF(rigs); i++)
        rig_end(&rigs[i]);
    for (size_t i = 0; i < COUNT_OF(rigs); i++)
        rig_close(&rigs[i]);
    return 0;
}

void rig_begin(rig_t *rig, scenario_t scenario)
{
    static uint64_t next_seed;
    rig->scenario = scenario;
    rig->scenario.seed = scenario.seed ? scenario.seed : ++next_seed;
    rig->scenario.sources = rig->sources;
    rig->heard = 0;
    memset(rig->received, 0, sizeof(rig->received));
    IF_GPU(rig, gpu_side_reset(rig));
    for (int rank = 0; rank < rig->ranks; rank++)
        assert_ok(mgi_transfer_create(rig->channels[rank],
                                      scenario.row_bytes ? scenario.row_bytes : MGI_RECORDS,
                                      &rig->options, &rig->transfers[rank]));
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

void rig_launch(rig_t *rig)
{
    mgi_status_t status = MGI_OK;
    for (int rank = rig->ranks; rank-- && status == MGI_OK;) {
        if (has_members_on(rig, rank, true))
            status = mgi_transfer_launch_cpu(rig->transfers[rank], cpu_kernel, rig);
    }
    if (status == MGI_OK)
        IF_GPU(rig, status = gpu_side_launch(rig, &rig->shape, 1));
    skip_if_environment_refused(status);
    /* A CPU endpoint may have failed the transfer already, and the launch then gives that cause. */
    if (status != MGI_OK)
        assert_status(mgi_transfer_wait(rig->transfer, MGI_FOREVER), status);
}

bool rig_has_heard(const rig_t *rig)
{
    bool heard = __atomic_load_n(&rig->heard, __ATOMIC_RELAXED);
    IF_GPU(rig, heard |= gpu_side_has_heard(rig));
    return heard;
}

/* The reference for one source: adds to `expected`, and checks the statistics of each pair. */
static void check_source(const rig_t *rig, int source, digest_t *expected)
{
    const scenario_t *scenario = &rig->scenario;
    int destinations[MOST_TEST_ENDPOINTS] = {0};
    uint32_t count = 0;
    for (int endpoint = 0; endpoint < rig->size; endpoint++) {
        if (rig->destinations >> endpoint & 1)
            destinations[count++] = endpoint;
    }

    uint64_t rows[MOST_TEST_ENDPOINTS] = {0};
    uint64_t bytes[MOST_TEST_ENDPOINTS] = {0};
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
        mgi_stats_t stats = MGI_STATS_INIT;
        assert_ok(mgi_transfer_stats(rig->transfers[rig_rank_of(rig, source)], source,
                                     destinations[d], &stats));
        assert_int_equal(stats.rows, rows[d]);
        assert_int_equal(stats.bytes, bytes[d]);
    }
}

void rig_check(rig_t *rig)
{
    for (int rank = 0; rank < rig->ranks; rank++)
        assert_ok(mgi_transfer_wait(rig->transfers[rank], MGI_FOREVER));
    IF_GPU(rig, gpu_side_read(rig));
    digest_t expected[MOST_TEST_ENDPOINTS] = {{0, 0}};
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

void rig_end(rig_t *rig)
{
    for (int rank = 0; rank < rig->ranks; rank++) {
        assert_ok(mgi_transfer_destroy(rig->transfers[rank]));
        rig->transfers[rank] = NULL;
    }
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
        assert_error(mgi_transfer_wait(rig->transfers[rank], MGI_FOREVER), status, words);
    rig_end(rig);

    const mgi_transfer_options_t options = rig->options;
    rig->options.timeout_ms = 60000;
    rig->options.stall_ms = 0;
    rig_run(rig, (scenario_t){.rows = 300, .most_bytes = 70000, .large_every = 100});
    rig->options = options;
}
