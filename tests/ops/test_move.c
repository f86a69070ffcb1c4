/*
 * mgi_move(), with ranks as threads.
 *
 * Usage: test_move [cpu|cuda|mixed]
 */
#include "../support/plans.h"
#include "../support/ranks.h"

#include "base/thread.h"
#include "channel/run/failure.h"
#include "ops/exchange/move.h"

#include <inttypes.h>

#define MAX_ENDPOINTS 4
#define BUFFERS 3
#define UNTOUCHED 0xa5
#define TIMEOUT_MS 60000

/* A segment as offsets, so that every rank can check what it gets. */
typedef struct piece {
    int source, to;
    uint32_t buffer;
    uint64_t from, offset, bytes;
} piece_t;

static const char *device_kind = "cpu";
static char id[MGI_GROUP_ID_BYTES];
static int rank_count, endpoints_each;
static mgi_channel_options_t channel_options;
static uint64_t sms, timeout_ms = TIMEOUT_MS;
static mgi_group_t *groups[MAX_ENDPOINTS];
static mgi_channel_t *channels[MAX_ENDPOINTS];
static mgi_context_t *contexts; /* By rank. */
static void *streams[MAX_ENDPOINTS];
static const mgi_gpu_ops_t *gpu;

static piece_t *pieces;
static size_t piece_count;
static uint64_t source_bytes[MAX_ENDPOINTS], buffer_bytes[MAX_ENDPOINTS][BUFFERS];
static uint64_t seed = 1;

/* ---- The rig ------------------------------------------------------------------------------- */

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    int devices[MAX_ENDPOINTS];
    for (int i = 0; i < endpoints_each; i++) {
        const bool is_odd = (rank * endpoints_each + i) % 2;
        devices[i] = !gpu || (strcmp(device_kind, "mixed") == 0 && is_odd) ? MGI_CPU : 0;
    }
    const mgi_group_options_t options = {sizeof(options),
                                         (size_t)endpoints_each,
                                         MGI_DEVICE_AUTO,
                                         devices,
                                         (uint64_t)rank,
                                         (uint64_t)rank_count,
                                         rank_count > 1 ? id : NULL,
                                         .timeout_ms = TIMEOUT_MS};
    MGI_TRY(mgi_group_create(&options, &groups[rank]));
    return mgi_channel_create(groups[rank], &channel_options, &channels[rank]);
}

static void form(int ranks, int each)
{
    rank_count = ranks;
    endpoints_each = each;
    channel_options.struct_size = sizeof(channel_options);
    if (ranks > 1) {
        setenv("MGI_TRANSPORTS", "tcp,peer,host", 1);
        assert_ok(mgi_group_id_create(NULL, id));
    }
    on_all_ranks(ranks, join, NULL, MGI_OK, NULL);
    unsetenv("MGI_TRANSPORTS");
    assert_non_null(contexts = calloc((size_t)ranks, sizeof(*contexts)));
    for (int rank = 0; rank < ranks; rank++) {
        const mgi_op_options_t options = {sizeof(options), streams[rank], .sms = sms,
                                          .timeout_ms = timeout_ms};
        assert_ok(mgi_context_open(&contexts[rank], "the test", channels[rank], &options));
    }
}

static mgi_status_t leave(int rank, void *context __attribute__((unused)))
{
    mgi_context_close(&contexts[rank]);
    MGI_TRY(mgi_channel_destroy(channels[rank]));
    return mgi_group_destroy(groups[rank]);
}

static int disband(void **state __attribute__((unused)))
{
    on_all_ranks(rank_count, leave, NULL, MGI_OK, NULL);
    memset(&channel_options, 0, sizeof(channel_options));
    free(contexts);
    free(pieces);
    pieces = NULL;
    sms = 0;
    timeout_ms = TIMEOUT_MS;
    return 0;
}

static void use_tiny_rings(void)
{
    channel_options.slot_bytes = 4096;
    channel_options.slot_count = 2;
    channel_options.lanes = 3;
}

/* ---- Segments ------------------------------------------------------------------------------ */

static uint64_t draw(uint64_t below)
{
    return mgi_hash(seed++) % below;
}

/* Half are congruent modulo 16 with their offsets. Some touch their neighbours, and some do not. */
static void draw_pieces(size_t count, uint64_t max_bytes)
{
    const uint64_t size = (uint64_t)rank_count * (uint64_t)endpoints_each;
    free(pieces);
    pieces = calloc(piece_count = count, sizeof(*pieces));
    assert_non_null(pieces);
    memset(source_bytes, 0, sizeof(source_bytes));
    memset(buffer_bytes, 0, sizeof(buffer_bytes));
    for (piece_t *it = pieces; it < pieces + count; it++) {
        *it = (piece_t){(int)draw(size), (int)draw(size), (uint32_t)draw(BUFFERS),
                        .bytes = draw(draw(4) ? max_bytes : 40)};
        it->offset = buffer_bytes[it->to][it->buffer] + (draw(2) ? draw(20) : 0);
        it->from = mgi_round_up(source_bytes[it->source], 16) + (draw(2) ? it->offset : seed) % 16;
        buffer_bytes[it->to][it->buffer] = it->offset + it->bytes;
        source_bytes[it->source] = it->from + it->bytes;
    }
}

static uint8_t byte_of(int source, uint64_t at)
{
    return (uint8_t)((at + (uint64_t)source * 1000003) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* The last buffer is not aligned. Each has a margin on both sides. */
static uint64_t margin_of(uint32_t buffer)
{
    return buffer == BUFFERS - 1 ? 35 : 32;
}

static mgi_status_t make_move(mgi_op_worker_t *worker, mgi_move_t *move)
{
    const int own = worker->endpoint;
    uint8_t *bytes = NULL;
    char *source = NULL;
    mgi_segment_t *segments = NULL;
    mgi_buffer_t *buffers = NULL;
    MGI_TRY(mgi_host_new(worker, bytes, source_bytes[own]));
    MGI_TRY(mgi_host_new(worker, segments, piece_count));
    MGI_TRY(mgi_host_new(worker, buffers, BUFFERS));
    for (uint64_t at = 0; at < source_bytes[own]; at++)
        bytes[at] = byte_of(own, at);
    MGI_TRY(mgi_scratch_copy(worker, bytes, source_bytes[own], (void *)&source));
    *move = (mgi_move_t){segments, 0, buffers, BUFFERS};
    for (const piece_t *it = pieces; it < pieces + piece_count; it++) {
        if (it->source == own)
            segments[move->segment_count++] =
                (mgi_segment_t){source + it->from, it->bytes, it->offset, it->buffer, it->to};
    }
    for (uint32_t i = 0; i < BUFFERS; i++) {
        char *room = NULL;
        MGI_TRY(mgi_scratch_filled(worker, buffer_bytes[own][i] + 2 * margin_of(i), UNTOUCHED,
                                   (void *)&room));
        buffers[i] = (mgi_buffer_t){room + margin_of(i), buffer_bytes[own][i]};
    }
    return mgi_sync(worker);
}

static mgi_status_t check_buffer(mgi_op_worker_t *worker, const mgi_move_t *move, uint32_t buffer)
{
    const uint64_t margin = margin_of(buffer), bytes = move->buffers[buffer].bytes + 2 * margin;
    uint8_t *got = NULL, *wanted = NULL;
    MGI_TRY(mgi_host_new(worker, got, bytes));
    MGI_TRY(mgi_host_new(worker, wanted, bytes));
    MGI_TRY(mgi_read(worker, got, (char *)move->buffers[buffer].data - margin, bytes));
    memset(wanted, UNTOUCHED, bytes);
    for (const piece_t *it = pieces; it < pieces + piece_count; it++) {
        for (uint64_t i = 0; it->to == worker->endpoint && it->buffer == buffer && i < it->bytes;
             i++)
            wanted[margin + it->offset + i] = byte_of(it->source, it->from + i);
    }
    for (uint64_t at = 0; at < bytes; at++) {
        if (got[at] != wanted[at])
            return mgi_fail(MGI_ERR_ENDPOINT, "buffer %u of endpoint %d is wrong at %" PRId64,
                            buffer, worker->endpoint, (int64_t)(at - margin));
    }
    return MGI_OK;
}

static mgi_status_t move_pieces(int rank, void *unused __attribute__((unused)))
{
    mgi_context_t *context = &contexts[rank];
    mgi_move_t *moves = NULL;
    MGI_TRY(mgi_host_new(context->workers, moves, MAX_ENDPOINTS));
    MGI_EACH_WORKER (worker, context)
        MGI_TRY(make_move(worker, &moves[worker->index]));
    MGI_TRY(mgi_move(context, moves));
    MGI_EACH_WORKER (worker, context) {
        for (uint32_t buffer = 0; buffer < BUFFERS; buffer++)
            MGI_TRY(check_buffer(worker, &moves[worker->index], buffer));
    }
    MGI_EACH_WORKER (worker, context)
        mgi_free_since(worker, 0);
    return MGI_OK;
}

static void move_small_and_large_pieces(void)
{
    draw_pieces(3000, 300);
    on_all_ranks(rank_count, move_pieces, NULL, MGI_OK, NULL);
    draw_pieces(1, 20000);
    on_all_ranks(rank_count, move_pieces, NULL, MGI_OK, NULL);
    draw_pieces(60, 600000);
    on_all_ranks(rank_count, move_pieces, NULL, MGI_OK, NULL);
}

/* ---- Delivery ------------------------------------------------------------------------------ */

TEST(segments_of_any_size_and_alignment_arrive_and_touch_nothing_else)
{
    form(1, 4);
    move_small_and_large_pieces();
}

TEST(tiny_rings_carry_them)
{
    use_tiny_rings();
    form(1, 3);
    move_small_and_large_pieces();
}

TEST(few_blocks_hold_many_lanes)
{
    channel_options.lanes = 19;
    sms = 1;
    form(1, 2);
    move_small_and_large_pieces();
}

/* Neither rank leaves SMs to the other, so their grids must take turns. */
TEST(ranks_that_each_want_the_whole_gpu_exchange_them_over_tcp)
{
    form(2, 2);
    move_small_and_large_pieces();
}

TEST(tiny_rings_carry_them_over_tcp)
{
    use_tiny_rings();
    form(3, 1);
    move_small_and_large_pieces();
}

TEST(relays_and_bounces_carry_them)
{
    mgi_plan_t *plan = plan_on(MESH, 0, 0);
    use_tiny_rings();
    channel_options.plan = plan;
    channel_options.scheduler = MGI_SCHEDULER_WEIGHTED;
    form(1, PLANNED_ENDPOINTS);
    mgi_plan_destroy(plan);
    move_small_and_large_pieces();

    uint64_t detoured_bytes = 0, bytes = 0;
    for (uint32_t i = 0; i < contexts[0].paths.count; i++) {
        const mgi_path_stats_t *path = &contexts[0].paths.items[i];
        if (path->kind != MGI_PATH_DIRECT)
            assert_false(
                mgi_writes_directly(&contexts[0].workers[path->source], path->destination));
        detoured_bytes += path->kind == MGI_PATH_DIRECT ? 0 : path->bytes;
        bytes += path->bytes;
    }
    assert_true(detoured_bytes > 0);
    assert_int_equal(bytes, contexts[0].stats.sent_bytes);
}

TEST(statistics_count_the_payload_to_others_with_direct_writes)
{
    uint64_t sent[3][3] = {{0}}, total = 0;
    form(1, 3);
    mgi_context_t *context = &contexts[0];
    assert_true(mgi_writes_directly(context->workers, 0));
    assert_true(mgi_writes_directly(context->workers, 2));
    assert_ok(mgi_count_direct_bytes(context, 1, 1, 5));
    assert_ok(mgi_count_direct_bytes(context, 2, 0, sent[2][0] = 7));
    draw_pieces(50, 30000);
    assert_ok(move_pieces(0, NULL));
    for (const piece_t *it = pieces; it < pieces + piece_count; it++)
        sent[it->source][it->to] += it->bytes;

    const mgi_path_stats_t *path = context->paths.items;
    assert_int_equal(context->paths.count, 6);
    for (int pair = 0; pair < 9; pair++) {
        if (pair / 3 == pair % 3)
            continue;
        assert_true(path->source == pair / 3 && path->destination == pair % 3);
        assert_int_equal(path->bytes, sent[pair / 3][pair % 3]);
        assert_true(path->share == (path->bytes != 0));
        total += path++->bytes;
    }
    assert_int_equal(context->stats.sent_bytes, total);
}

TEST(bytes_for_a_place_outside_the_buffers_are_refused)
{
    form(2, 1);
    draw_pieces(1, 1);
    source_bytes[0] = source_bytes[1] = buffer_bytes[0][0] = buffer_bytes[1][0] = 100;
    const piece_t wrong[] = {{0, 1, 0, 0, 1, 100},
                             {1, 0, 0, 0, 1, 100},
                             {0, 0, 0, 0, 1, 100},
                             {1, 0, BUFFERS, 0, 0, 1},
                             {1, 0, 0, 0, UINT64_MAX - 9, 20}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        pieces[0] = wrong[i];
        on_all_ranks(2, move_pieces, NULL, MGI_ERR_CORRUPT, "damaged");
        contexts[0].failure_is_agreed = contexts[1].failure_is_agreed = false;
    }
    pieces[0] = (piece_t){1, 0, 0, 0, 0, 100};
    on_all_ranks(2, move_pieces, NULL, MGI_OK, NULL);
}

/* ---- A late rank --------------------------------------------------------------------------- */

static bool has_started(const mgi_channel_t *channel)
{
    const uint64_t activity =
        mgi_signal_acquire(&channel->members->workspace->view.worker_statuses->activity);
    return activity != 0 && (activity & 0xff) != MGI_ACTIVITY_RUNNING;
}

/* Rank 1 needs its context's lock between making the transfer and launching. */
static mgi_status_t move_or_hold_up_rank_1(int rank, void *meanwhile)
{
    static atomic_bool is_held;
    if (rank < 2) {
        while (rank == 1 && !atomic_exchange(&is_held, false))
            mgi_sleep(MGI_NS_PER_MS);
        return move_pieces(rank, NULL);
    }
    pthread_mutex_lock(&contexts[1].lock);
    is_held = true;
    while (!has_started(channels[0]) && mgi_now() < contexts[0].collective.deadline)
        mgi_sleep(MGI_NS_PER_MS);
    const mgi_status_t status = (*(mgi_status_t(**)(void))meanwhile)();
    pthread_mutex_unlock(&contexts[1].lock);
    return status;
}

/* A free waits for every kernel on the GPU. */
static mgi_status_t free_gpu_memory(void)
{
    for (int round = 0; round < 10; round++) {
        void *memory = NULL;
        mgi_sleep(5 * MGI_NS_PER_MS);
        if (!gpu)
            continue;
        MGI_TRY(gpu->enter(0));
        const mgi_status_t status = gpu->allocate(MGI_MEMORY_GPU, 64 << 20, &memory);
        if (status == MGI_OK)
            gpu->release(MGI_MEMORY_GPU, memory);
        gpu->leave();
        MGI_TRY(status);
    }
    if (gpu && channels[0]->members->grid->resume.launch < 2)
        return mgi_fail(MGI_ERR_ENDPOINT, "the kernel has not been resumed");
    return mgi_context_check(&contexts[0]);
}

TEST(memory_can_be_freed_while_a_rank_waits_for_a_late_one)
{
    mgi_status_t (*meanwhile)(void) = free_gpu_memory;
    timeout_ms = 20000;
    form(2, 1);
    draw_pieces(40, 600000);
    on_all_ranks(3, move_or_hold_up_rank_1, (void *)&meanwhile, MGI_OK, NULL);
}

static mgi_status_t cancel_rank_0(void)
{
    mgi_sleep(20 * MGI_NS_PER_MS);
    pthread_mutex_lock(&contexts[0].lock);
    const mgi_status_t status = mgi_transfer_cancel(contexts[0].transfer);
    pthread_mutex_unlock(&contexts[0].lock);
    mgi_sleep(50 * MGI_NS_PER_MS);
    return status == MGI_OK ? MGI_ERR_CANCELLED : status;
}

TEST(a_move_that_waits_can_be_cancelled_and_the_next_one_works)
{
    mgi_status_t (*meanwhile)(void) = cancel_rank_0;
    form(2, 1);
    draw_pieces(40, 100000);
    on_all_ranks(3, move_or_hold_up_rank_1, (void *)&meanwhile, MGI_ERR_CANCELLED, NULL);
    contexts[0].failure_is_agreed = contexts[1].failure_is_agreed = false;
    on_all_ranks(2, move_pieces, NULL, MGI_OK, NULL);
}

static mgi_status_t make_streams(void)
{
    mgi_status_t status = gpu->enter(0);
    if (status != MGI_OK)
        return status;
    for (int rank = 0; rank < MAX_ENDPOINTS && status == MGI_OK; rank++)
        status = gpu->create_queue(&streams[rank]);
    gpu->leave();
    return status;
}

int main(int argc, char **argv)
{
    device_kind = argc > 1 ? argv[1] : "cpu";
    if (strcmp(device_kind, "cpu") != 0 && mgi_gpu_open(&gpu) != MGI_OK) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    if (gpu && make_streams() != MGI_OK) {
        printf("%s\n", mgi_last_error());
        return EXIT_FAILURE;
    }
#define MOVE_TEST(name) cmocka_unit_test_teardown(name, disband)
    const struct CMUnitTest tests[] = {
        MOVE_TEST(segments_of_any_size_and_alignment_arrive_and_touch_nothing_else),
        MOVE_TEST(tiny_rings_carry_them),
        MOVE_TEST(few_blocks_hold_many_lanes),
        MOVE_TEST(ranks_that_each_want_the_whole_gpu_exchange_them_over_tcp),
        MOVE_TEST(tiny_rings_carry_them_over_tcp),
        MOVE_TEST(relays_and_bounces_carry_them),
        MOVE_TEST(statistics_count_the_payload_to_others_with_direct_writes),
        MOVE_TEST(bytes_for_a_place_outside_the_buffers_are_refused),
        MOVE_TEST(memory_can_be_freed_while_a_rank_waits_for_a_late_one),
        MOVE_TEST(a_move_that_waits_can_be_cancelled_and_the_next_one_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
