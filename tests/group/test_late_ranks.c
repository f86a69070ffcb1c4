/* Collective calls that some ranks give up, by a time-out or by being cancelled. */
#include "../support/ranks.h"

#include <mgi/hash.h>
#include <mgi/ops.h>

#include <stdatomic.h>
#include <unistd.h>

#define RANKS 3
#define WORDS 20000
#define ROUNDS 40

static char id[MGI_GROUP_ID_BYTES];
static mgi_group_t *groups[RANKS];
static mgi_channel_t *channels[RANKS];
static atomic_int cancels[RANKS];

static int is_cancelled(void *context)
{
    return *(atomic_int *)context;
}

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {sizeof(options),
                                         1,
                                         MGI_DEVICE_CPU,
                                         .rank = (uint64_t)rank,
                                         .rank_count = RANKS,
                                         .id = id,
                                         .timeout_ms = MGI_FOREVER,
                                         .is_cancelled = is_cancelled,
                                         .cancel_context = &cancels[rank]};
    return mgi_group_create(&options, &groups[rank]);
}

static mgi_status_t make_channel(int rank, void *context __attribute__((unused)))
{
    return mgi_channel_create(groups[rank], NULL, &channels[rank]);
}

static void form(const char *transport)
{
    setenv("MGI_TRANSPORTS", transport, 1);
    assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(RANKS, join, NULL, MGI_OK, NULL);
}

static int disband(void **state __attribute__((unused)))
{
    for (int rank = 0; rank < RANKS; rank++) {
        assert_ok(mgi_channel_destroy(channels[rank]));
        assert_ok(mgi_group_destroy(groups[rank]));
        channels[rank] = NULL;
        groups[rank] = NULL;
        cancels[rank] = 0;
    }
    return 0;
}

/* A success must have this round's words, whatever became of earlier rounds. */
static mgi_status_t gather_words(int rank, uint64_t round, uint64_t timeout_ms)
{
    static uint64_t own[RANKS][WORDS], all[RANKS][RANKS * WORDS];
    const mgi_op_options_t options = {sizeof(options), .timeout_ms = timeout_ms};
    for (size_t i = 0; i < WORDS; i++)
        own[rank][i] = mgi_hash_more(round, (size_t)rank * WORDS + i);
    const mgi_status_t status =
        mgi_op_gather(channels[rank], MGI_EVERY, &(mgi_buffer_t){own[rank], sizeof(own[rank])},
                      &(mgi_buffer_t){all[rank], sizeof(all[rank])}, NULL, &options);
    for (size_t i = 0; status == MGI_OK && i < COUNT_OF(all[rank]); i++) {
        if (all[rank][i] != mgi_hash_more(round, i))
            return MGI_ERR_CORRUPT;
    }
    return status;
}

static mgi_status_t sum_rounds(int rank, uint64_t round, uint64_t timeout_ms)
{
    const mgi_op_options_t options = {sizeof(options), .timeout_ms = timeout_ms};
    uint64_t sum = round;
    const mgi_status_t status =
        mgi_op_all_reduce(channels[rank], MGI_FUNCTION_SUM, MGI_NUMBER_UINT64, &sum, 1, &options);
    return status == MGI_OK && sum != RANKS * round ? MGI_ERR_CORRUPT : status;
}

/* Each round has a call that may be given up, and then one that must work. */
static mgi_status_t come_and_go(int rank, void *context)
{
    for (uint64_t round = 0; round < 2UL * ROUNDS; round++) {
        const uint64_t dice = mgi_hash_more(round, (uint64_t)rank);
        const bool is_hasty = round % 2 == 0;
        const uint64_t timeout_ms = is_hasty && dice % 3 ? 1 + (dice >> 8) % 3 : 60000;
        if (is_hasty)
            usleep((useconds_t)((dice >> 16) % 4000));
        const mgi_status_t status =
            (round / 2 % 4 ? gather_words : sum_rounds)(rank, round, timeout_ms);
        *(atomic_int *)context += status != MGI_OK;
        if (status != MGI_OK && !(is_hasty && status == MGI_ERR_TIMEOUT))
            return status;
    }
    return MGI_OK;
}

static void check_calls_after_time_outs(const char *transport)
{
    atomic_int time_outs = 0;
    form(transport);
    on_all_ranks(RANKS, make_channel, NULL, MGI_OK, NULL);
    on_all_ranks(RANKS, come_and_go, &time_outs, MGI_OK, NULL);
    assert_true(time_outs > 0);
}

TEST(calls_after_a_time_out_are_right_over_shared_memory)
{
    check_calls_after_time_outs("shm");
}

TEST(calls_after_a_time_out_are_right_over_tcp)
{
    check_calls_after_time_outs("tcp");
}

static mgi_status_t gather_for_ever(int rank, void *context __attribute__((unused)))
{
    return gather_words(rank, 1, MGI_FOREVER);
}

/* Rank 2 comes only once the others have given up. */
static void check_cancelling(mgi_status_t (*call)(int rank, void *context))
{
    cancels[1] = 1;
    on_all_ranks(2, call, NULL, MGI_ERR_CANCELLED, "rank 1: the call was cancelled");
    cancels[1] = 0;
    assert_error(call(2, NULL), MGI_ERR_CANCELLED, "rank 1: the call was cancelled");
    on_all_ranks(RANKS, call, NULL, MGI_OK, NULL);
}

TEST(a_cancel_ends_every_ranks_wait_for_a_late_one)
{
    form("shm");
    check_cancelling(make_channel);
    check_cancelling(gather_for_ever);
}

TEST(a_cancel_ends_the_wait_for_a_group)
{
    cancels[0] = 1;
    assert_ok(mgi_group_id_create(NULL, id));
    assert_error(join(0, NULL), MGI_ERR_CANCELLED, "cancelled");
}

int main(void)
{
    const struct CMUnitTest late_ranks[] = {
        cmocka_unit_test_teardown(calls_after_a_time_out_are_right_over_shared_memory, disband),
        cmocka_unit_test_teardown(calls_after_a_time_out_are_right_over_tcp, disband),
        cmocka_unit_test_teardown(a_cancel_ends_every_ranks_wait_for_a_late_one, disband),
        cmocka_unit_test_teardown(a_cancel_ends_the_wait_for_a_group, disband),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    return cmocka_run_group_tests(late_ranks, NULL, NULL);
}
