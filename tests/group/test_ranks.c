/* Groups of several ranks. */
#include "../support/ranks.h"

#include "bootstrap/peer.h"
#include "channel/comm.h"
#include "group/group.h"

#include <mgi/cpu.h>

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 3

static char id[MGI_GROUP_ID_BYTES];
static int rank_count;
static size_t endpoints_each;
static mgi_group_t *groups[RANKS];
static mgi_channel_t *channels[RANKS];
static mgi_channel_options_t channel_options[RANKS];

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {sizeof(options),
                                         endpoints_each ? endpoints_each : (size_t)rank + 1,
                                         MGI_DEVICE_CPU,
                                         NULL,
                                         (uint64_t)rank,
                                         (uint64_t)rank_count,
                                         id,
                                         .timeout_ms = 60000};
    return mgi_group_create(&options, &groups[rank]);
}

static mgi_status_t make_channel(int rank, void *context __attribute__((unused)))
{
    channel_options[rank].struct_size = sizeof(mgi_channel_options_t);
    return mgi_channel_create(groups[rank], &channel_options[rank], &channels[rank]);
}

static void form(int count)
{
    rank_count = count;
    assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(count, join, NULL, MGI_OK, NULL);
}

static int disband(void **state __attribute__((unused)))
{
    for (int rank = 0; rank < RANKS; rank++) {
        assert_ok(mgi_channel_destroy(channels[rank]));
        assert_ok(mgi_group_destroy(groups[rank]));
    }
    memset(groups, 0, sizeof(groups));
    memset(channels, 0, sizeof(channels));
    memset(channel_options, 0, sizeof(channel_options));
    endpoints_each = 0;
    return 0;
}

static void send_nothing(mgi_port_t *port, void *context __attribute__((unused)))
{
    const mgi_batch_t *batch;
    mgi_port_finish(port);
    while (mgi_port_receive(port, &batch) == MGI_AGAIN)
        continue;
}

/* `context` has each rank's row size; or it is NULL. */
static mgi_status_t run_transfer(int rank, void *context)
{
    mgi_transfer_t *transfer;
    mgi_status_t status = mgi_transfer_create(
        channels[rank], context ? ((size_t *)context)[rank] : 8, NULL, &transfer);
    if (status != MGI_OK)
        return status;
    mgi_transfer_launch_cpu(transfer, send_nothing, NULL);
    status = mgi_transfer_wait(transfer, MGI_FOREVER);
    return mgi_transfer_destroy(transfer) == MGI_OK ? status : MGI_ERR_BUSY;
}

static mgi_status_t gather_pages(int rank, void *context __attribute__((unused)))
{
    static char all[RANKS][RANKS][MGI_MAX_GATHER_BYTES];
    memset(all[rank][rank], 'a' + rank, MGI_MAX_GATHER_BYTES);
    const mgi_status_t status =
        mgi_group_all_gather(groups[rank], all[rank][rank], MGI_MAX_GATHER_BYTES, all[rank], 0);
    for (size_t i = 0; status == MGI_OK && i < sizeof(all[rank]); i++) {
        if (all[rank][i / MGI_MAX_GATHER_BYTES][i % MGI_MAX_GATHER_BYTES] !=
            'a' + (int)(i / MGI_MAX_GATHER_BYTES))
            return MGI_ERR_CORRUPT;
    }
    return status;
}

TEST(ranks_own_runs_of_endpoints_and_gather_in_order)
{
    mgi_rank_info_t info = MGI_RANK_INFO_INIT;
    form(RANKS);
    assert_int_equal(mgi_group_size(groups[0]), 6);
    assert_int_equal(mgi_group_rank(groups[1]), 1);
    assert_ok(mgi_group_rank_info(groups[0], 2, &info));
    assert_true(info.first_endpoint == 3 && info.endpoint_count == 3 && !info.is_lost);
    assert_error(mgi_group_rank_info(groups[0], 3, &info), MGI_ERR_INVALID, "no rank 3");
    on_all_ranks(RANKS, gather_pages, NULL, MGI_OK, NULL);
    assert_error(mgi_group_all_gather(groups[0], NULL, 0, NULL, 20), MGI_ERR_TIMEOUT,
                 "rank 1 (host");
}

static mgi_status_t make_different_calls(int rank, void *context)
{
    return rank ? make_channel(rank, context) : mgi_group_all_gather(groups[0], NULL, 0, NULL, 0);
}

TEST(ranks_that_disagree_are_all_told_and_can_go_on)
{
    static const int first = 0;
    size_t row_bytes[] = {8, 16};
    form(2);
    on_all_ranks(2, make_different_calls, NULL, MGI_ERR_INVALID, "in the same order");
    channel_options[1] = (mgi_channel_options_t){.sources = &first, .source_count = 1};
    on_all_ranks(2, make_channel, NULL, MGI_ERR_INVALID, "other sources or destinations");
    channel_options[1] = (mgi_channel_options_t){.budget_bytes = 1};
    on_all_ranks(2, make_channel, NULL, MGI_ERR_INVALID, "needs at least");
    channel_options[1] = (mgi_channel_options_t){.budget_bytes = 4 << 20};
    on_all_ranks(2, make_channel, NULL, MGI_OK, NULL);
    on_all_ranks(2, run_transfer, row_bytes, MGI_ERR_INVALID, "another row size");
    on_all_ranks(2, run_transfer, NULL, MGI_OK, NULL);
}

TEST(a_rank_that_is_behind_finds_that_its_transfers_have_failed)
{
    mgi_transfer_t *transfer;
    mgi_port_t *port;
    form(2);
    on_all_ranks(2, make_channel, NULL, MGI_OK, NULL);
    for (int i = 0; i < 3; i++) {
        assert_ok(mgi_transfer_create(channels[0], 8, NULL, &transfer));
        assert_error(mgi_port_open(transfer, 1, &port), MGI_ERR_INVALID, "belongs to rank 1");
        assert_ok(mgi_transfer_launch_cpu(transfer, send_nothing, NULL));
        assert_ok(mgi_transfer_destroy(transfer));
    }
    for (int i = 0; i < 3; i++)
        assert_error(run_transfer(1, NULL), MGI_ERR_CANCELLED, "rank 0 (host");
    on_all_ranks(2, run_transfer, NULL, MGI_OK, NULL);

    assert_ok(mgi_channel_destroy(channels[1]));
    channels[1] = NULL;
    assert_error(run_transfer(0, NULL), MGI_ERR_PEER, "rank 1 (host");
}

static void *allocate(void *context, mgi_memory_kind_t kind __attribute__((unused)),
                      int device __attribute__((unused)), size_t bytes)
{
    size_t *largest = context;
    *largest = bytes > *largest ? bytes : *largest;
    return aligned_alloc(MGI_ALIGNMENT, bytes);
}

static void release(void *context __attribute__((unused)),
                    mgi_memory_kind_t kind __attribute__((unused)),
                    int device __attribute__((unused)), void *memory,
                    size_t bytes __attribute__((unused)))
{
    free(memory);
}

TEST(buffers_keep_to_the_budget_with_many_distant_endpoints)
{
    static const int own[] = {0};
    size_t largest[2] = {0, 0};
    endpoints_each = MGI_MAX_ENDPOINTS / 2;
    channel_options[0] = (mgi_channel_options_t){.sources = own,
                                                 .source_count = 1,
                                                 .budget_bytes = 12 << 20,
                                                 .allocate = allocate,
                                                 .release = release};
    channel_options[1] = channel_options[0];
    for (int rank = 0; rank < 2; rank++)
        channel_options[rank].allocator_context = &largest[rank];
    setenv("MGI_TRANSPORTS", "tcp", 1);
    form(2);
    unsetenv("MGI_TRANSPORTS");
    on_all_ranks(2, make_channel, NULL, MGI_OK, NULL);
    assert_in_range(largest[0], 4 << 20, 12 << 20);
    assert_in_range(largest[1], 1, 12 << 20);
}

TEST(a_damaged_or_wrong_id_is_refused)
{
    mgi_group_t *group;
    mgi_group_options_t options = {sizeof(options),    1, MGI_DEVICE_CPU, NULL, 1, 2, "mgi1,e,",
                                   .timeout_ms = 60000};
    assert_error(mgi_group_create(&options, &group), MGI_ERR_INVALID, "the id is damaged");
    assert_ok(mgi_group_id_create(NULL, id));
    id[strlen(id) - 1] = '?';
    options.id = id;
    assert_error(mgi_group_create(&options, &group), MGI_ERR_DENIED, "the token is wrong");
    assert_error(mgi_group_id_create("0.0.0.0", id), MGI_ERR_INVALID, "own addresses");
}

static pid_t child;
static int to_child;

static void prepare_for_the_child(void)
{
    static const int ends[] = {0, 1, 2};
    setenv("MGI_TRANSPORTS", "tcp", 1);
    rank_count = RANKS;
    endpoints_each = 1;
    for (int rank = 0; rank < RANKS; rank++)
        channel_options[rank] =
            (mgi_channel_options_t){0, ends + 2, 1, ends, .destination_count = 2};
}

static mgi_status_t join_and_only_wait(int rank, void *context)
{
    mgi_transfer_t *transfer = NULL;
    mgi_status_t status = join(rank, context);
    if (status == MGI_OK && (status = make_channel(rank, context)) == MGI_OK &&
        (status = mgi_transfer_create(channels[rank], 8, NULL, &transfer)) == MGI_OK)
        status = mgi_transfer_wait(transfer, 60000);
    return mgi_transfer_destroy(transfer) == MGI_OK ? status : MGI_ERR_BUSY;
}

/*
 * The last rank is a process. It was forked before any thread began, and waits for an id. It dies
 * once it has ended its own part of a transfer, when its rows could still be on their way.
 */
static void be_the_child(int from_parent)
{
    mgi_transfer_t *transfer;
    prepare_for_the_child();
    if (read(from_parent, id, sizeof(id)) == sizeof(id) && join(2, NULL) == MGI_OK &&
        make_channel(2, NULL) == MGI_OK &&
        mgi_transfer_create(channels[2], 8, NULL, &transfer) == MGI_OK &&
        mgi_transfer_launch_cpu(transfer, send_nothing, NULL) == MGI_OK &&
        mgi_transfer_wait(transfer, 300) == MGI_AGAIN)
        raise(SIGKILL);
    _exit(1);
}

static mgi_status_t join_and_run(int rank, void *context)
{
    mgi_status_t status = join(rank, context);
    if (status == MGI_OK)
        status = make_channel(rank, context);
    return status == MGI_OK ? run_transfer(rank, context) : status;
}

TEST(survivors_form_a_smaller_group_from_a_fresh_id)
{
    mgi_rank_info_t info = MGI_RANK_INFO_INIT;
    prepare_for_the_child();
    assert_ok(mgi_group_id_create(NULL, id));
    assert_int_equal(write(to_child, id, sizeof(id)), sizeof(id));
    on_all_ranks(2, join_and_only_wait, NULL, MGI_ERR_PEER, "rank 2 (host");
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_error(mgi_group_all_gather(groups[0], NULL, 0, NULL, 0), MGI_ERR_PEER, "was lost");
    assert_ok(mgi_group_rank_info(groups[0], 2, &info));
    assert_true(info.is_lost);

    disband(NULL);
    rank_count = 2;
    assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(2, join_and_run, NULL, MGI_OK, NULL);
}

static mgi_peers_t *peers_of(int rank)
{
    return mgi_group_comm(groups[rank])->peers;
}

/* One rank gives the other up, which then finds itself refused as after an exit. */
static void hang_up(int rank, int other)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), 60000);
    mgi_service_t *control = &peers_of(rank)->service;
    mgi_proxy_lock(control->proxy);
    mgi_set_error("its connection closed");
    control->ops->lose(control->flows[other]);
    mgi_proxy_unlock(control->proxy);
    while (!mgi_peers_is_gone(peers_of(rank), other) || !mgi_peers_is_gone(peers_of(other), rank)) {
        assert_true(mgi_now() < deadline);
        usleep(1000);
    }
}

TEST(the_loss_of_a_rank_names_the_loss_that_it_had_seen)
{
    form(3);
    hang_up(0, 2);
    hang_up(0, 1);
    assert_error(mgi_peers_check(peers_of(1), 0), MGI_ERR_PEER, "closed; then rank 0 (host");
    assert_ptr_equal(strstr(mgi_last_error(), "rank 2 (host"), mgi_last_error());
}

static void await_first_lost(int rank, int lost)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), 60000);
    while (mgi_peers_first_lost(peers_of(rank)) != lost) {
        assert_true(mgi_now() < deadline);
        usleep(1000);
    }
}

/* Only rank 1 is told, as if the sender had died before it told the others. */
TEST(a_rank_passes_on_a_loss_that_it_has_only_heard_of)
{
    static const uint32_t lost = 2;
    static const char why[] = "rank 2 was lost";
    form(3);
    mgi_control_send(&peers_of(0)->peers[1],
                     (mgi_frame_t){MGI_OP_FIRST_LOSS, (const char *)&lost, sizeof(lost)}, why,
                     strlen(why));
    await_first_lost(1, 2);
    await_first_lost(0, 2);
    hang_up(1, 0);
    assert_error(mgi_peers_check(peers_of(0), 1), MGI_ERR_PEER,
                 "rank 2 was lost; then rank 1 (host");
}

#define RANK_TEST(test) cmocka_unit_test_teardown(test, disband)

int main(void)
{
    int ends[2];
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    if (pipe(ends) != 0 || (child = fork()) < 0)
        return 1;
    close(ends[child == 0]);
    if (child == 0)
        be_the_child(ends[0]);
    to_child = ends[1];
    const struct CMUnitTest tests[] = {
        RANK_TEST(ranks_own_runs_of_endpoints_and_gather_in_order),
        RANK_TEST(ranks_that_disagree_are_all_told_and_can_go_on),
        RANK_TEST(a_rank_that_is_behind_finds_that_its_transfers_have_failed),
        RANK_TEST(buffers_keep_to_the_budget_with_many_distant_endpoints),
        RANK_TEST(a_damaged_or_wrong_id_is_refused),
        RANK_TEST(survivors_form_a_smaller_group_from_a_fresh_id),
        RANK_TEST(the_loss_of_a_rank_names_the_loss_that_it_had_seen),
        RANK_TEST(a_rank_passes_on_a_loss_that_it_has_only_heard_of),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
