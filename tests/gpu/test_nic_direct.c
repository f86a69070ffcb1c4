/* Zero-copy RDMA to a GPU: its flush, and when a channel takes it. On stand-ins for CUDA and UCX.
 */
#include "../stand_ins/stand_in_cuda.h"
#include "../stand_ins/stand_in_ucx.h"
#include "../support/ranks.h"

#include <mgi/hash.h>
#include <mgi/message.h>

#include "base/thread.h"
#include "channel/setup/network.h"
#include "group/group.h"

#define RANKS 2
#define SEGMENT_BYTES 5000
#define FLUSHING_GPU 1
#define UNFLUSHABLE_GPU 2

static mgi_ucx_contexts_t contexts = {.lock = PTHREAD_MUTEX_INITIALIZER};
static mgi_ucx_context_t *zero_copy;
static mgi_gpu_region_t region;
static mgi_poller_t poller;
static mgi_conn_t *conns[2];
static char sent[SEGMENT_BYTES], in_host[SEGMENT_BYTES], in_gpu[SEGMENT_BYTES];

static char id[MGI_GROUP_ID_BYTES];
static int devices[RANKS];
static mgi_group_t *groups[RANKS];
static mgi_channel_t *channels[RANKS];
static mgi_channel_options_t channel_options;

static int reset(void **state __attribute__((unused)))
{
    channel_options = (mgi_channel_options_t){sizeof(channel_options), .lanes = 1};
    stand_in_ucx = (struct stand_in_ucx){.minor_version = 19};
    stand_in.has_c2c = false;
    stand_in.flushes = 0;
    unsetenv("MGI_NIC_DIRECT");
    return 0;
}

/* ---- Connections --------------------------------------------------------------------------- */

static void progress(void)
{
    mgi_poller_poll(&poller);
    for (int end = 0; end < 2; end++)
        conns[end]->ops->progress(conns[end]);
}

#define PROGRESS_UNTIL(condition)                                                                  \
    for (const uint64_t deadline = mgi_after_ms(mgi_now(), 30000); !(condition); progress())       \
    assert_true(mgi_now() < deadline)

static int open_conns(void **state)
{
    const mgi_ucx_config_t config = {"lo", MGI_MODE_ZERO_COPY, .has_gpu = true};
    int sockets[2];
    reset(state);
    memset(sent, 7, sizeof(sent));
    memset(in_gpu, 0, sizeof(in_gpu));
    region = (mgi_gpu_region_t){NULL, {in_gpu, sizeof(in_gpu)}, MGI_MODE_ZERO_COPY};
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    assert_ok(mgi_poller_open(&poller));
    assert_ok(mgi_ucx_register(&contexts, &region));
    assert_ok(mgi_ucx_context(&contexts, &config, &zero_copy));
    for (int end = 0; end < 2; end++)
        assert_ok(mgi_ucx_open(&poller, zero_copy, false, (mgi_session_t){sockets[end], NULL},
                               &conns[end]));
    PROGRESS_UNTIL(conns[0]->is_open && conns[1]->is_open);
    return 0;
}

static int close_conns(void **state __attribute__((unused)))
{
    for (int end = 0; end < 2; end++) {
        if (conns[end])
            conns[end]->ops->close(conns[end]);
    }
    mgi_poller_close(&poller);
    mgi_ucx_deregister(&contexts, &region);
    mgi_ucx_contexts_close(&contexts);
    return 0;
}

static void start_list(void *target)
{
    static struct iovec out, in;
    out = (struct iovec){sent, SEGMENT_BYTES};
    in = (struct iovec){target, SEGMENT_BYTES};
    conns[1]->ops->receive(conns[1], &in, 1);
    conns[0]->ops->send(conns[0], &out, 1);
}

TEST(a_list_in_gpu_memory_ends_only_after_the_nic_has_read_the_gpu)
{
    for (int list = 1; list <= 3; list++) {
        memset(sent, list, sizeof(sent));
        stand_in_ucx.last_read = NULL;
        stand_in_ucx.holds_reads = true;
        start_list(in_gpu);
        PROGRESS_UNTIL(stand_in_ucx.reads == list);
        assert_memory_equal(in_gpu, sent, SEGMENT_BYTES);
        PROGRESS_UNTIL(!conns[0]->is_sending &&
                       real_ucx.ucp_request_check_status(stand_in_ucx.last_read) == UCS_OK);
        assert_true(conns[1]->is_receiving);

        stand_in_ucx.holds_reads = false;
        PROGRESS_UNTIL(!conns[1]->is_receiving);
        assert_int_equal(stand_in_ucx.reads, list);
    }
    assert_string_equal(conns[1]->fault, "");
}

TEST(a_list_in_host_memory_needs_no_read)
{
    start_list(in_host);
    PROGRESS_UNTIL(!conns[1]->is_receiving);
    assert_memory_equal(in_host, sent, SEGMENT_BYTES);
    assert_int_equal(stand_in_ucx.reads, 0);
}

TEST(a_read_that_fails_breaks_the_connection)
{
    stand_in_ucx.cannot_read = true;
    start_list(in_gpu);
    PROGRESS_UNTIL(*conns[1]->fault);
    assert_true(conns[1]->is_receiving);
    assert_non_null(strstr(conns[1]->fault, "UCX could not"));
}

TEST(a_connection_that_closes_while_it_reads_leaves_the_context_usable)
{
    stand_in_ucx.holds_reads = true;
    start_list(in_gpu);
    PROGRESS_UNTIL(stand_in_ucx.reads == 1);
    stand_in_ucx.holds_reads = false;
    conns[1]->ops->close(conns[1]);
    conns[1] = NULL;
    assert_ok(mgi_ucx_probe_gpu(zero_copy, region.memory));
}

/* ---- Channels ------------------------------------------------------------------------------ */

static mgi_status_t open_rank(int rank, void *has_gpudirect)
{
    const mgi_group_options_t options = {sizeof(options), 1,     .devices = &devices[rank],
                                         (uint64_t)rank,  RANKS, id};
    MGI_TRY(mgi_group_create(&options, &groups[rank]));
    for (int endpoint = 0; endpoint < RANKS; endpoint++)
        mgi_group_comm(groups[rank])->peer_table.shares[endpoint].rank_sms = 132;
    const mgi_rank_t *own = &mgi_group_comm(groups[rank])->peer_table.ranks[rank];
    for (uint32_t i = 0; i < own->nics.count; i++)
        own->nics.items[i].has_gpudirect = ((const bool *)has_gpudirect)[rank];
    return mgi_channel_create(groups[rank], &channel_options, &channels[rank]);
}

static void open_channel(int first_device, int second_device, bool second_has_gpudirect)
{
    devices[0] = first_device;
    devices[1] = second_device;
    assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(RANKS, open_rank, (bool[]){true, second_has_gpudirect}, MGI_OK, NULL);
    const char *transport;
    assert_ok(mgi_channel_transport(channels[0], 0, 1, &transport));
    assert_string_equal(transport, "ucx");
}

static mgi_status_t close_rank(int rank, void *context __attribute__((unused)))
{
    MGI_TRY(mgi_channel_destroy(channels[rank]));
    return mgi_group_destroy(groups[rank]);
}

static int close_channel(void **state __attribute__((unused)))
{
    on_all_ranks(RANKS, close_rank, NULL, MGI_OK, NULL);
    assert_int_equal(stand_in.contexts_entered, 0);
    return 0;
}

static void assert_staged(int rank, const char *words)
{
    const mgi_channel_config_t *config = &channels[rank]->config;
    assert_int_equal(config->direct_gpu, MGI_CPU);
    if (!strstr(config->why_staged, words))
        fail_msg("rank %d is staged, since %s", rank, config->why_staged);
}

static void assert_zero_copy(void)
{
    for (int rank = 0; rank < RANKS; rank++) {
        assert_null(channels[rank]->config.why_staged);
        assert_int_equal(mgi_network_mode(&channels[rank]->config), MGI_MODE_ZERO_COPY);
    }
    assert_int_equal(stand_in_ucx.contexts_without_copies, stand_in_ucx.contexts);
    assert_true(stand_in_ucx.reads > 0);
    assert_int_equal(stand_in.flushes, 0);
}

TEST(it_is_automatic_and_needs_no_flush_of_the_drivers)
{
    open_channel(FLUSHING_GPU, UNFLUSHABLE_GPU, true);
    assert_zero_copy();
}

TEST(it_is_automatic_beside_grace)
{
    stand_in.has_c2c = true;
    open_channel(0, FLUSHING_GPU, true);
    assert_zero_copy();
}

TEST(an_old_ucx_stages)
{
    stand_in_ucx.minor_version = 18;
    open_channel(0, FLUSHING_GPU, true);
    assert_staged(0, "install version 1.19");
    assert_staged(1, "install version 1.19");
}

TEST(a_nic_that_cannot_reach_the_gpu_stages)
{
    stand_in_ucx.cannot_send_gpu_memory = true;
    open_channel(0, FLUSHING_GPU, true);
    assert_staged(0, "of GPU memory failed");
}

TEST(a_nic_that_cannot_flush_stages)
{
    stand_in_ucx.cannot_read = true;
    open_channel(0, FLUSHING_GPU, true);
    assert_staged(0, "of GPU memory failed");
}

TEST(a_rank_without_gpudirect_makes_all_stage)
{
    open_channel(0, FLUSHING_GPU, false);
    assert_staged(0, "rank 1 does not use zero-copy");
    assert_staged(1, "no GPUDirect");
}

TEST(a_rank_of_cpus_makes_all_stage)
{
    open_channel(0, MGI_CPU, true);
    assert_staged(0, "rank 1 does not use zero-copy");
}

TEST(if_it_is_asked_for_an_old_ucx_takes_the_drivers_flush)
{
    setenv("MGI_NIC_DIRECT", "on", 1);
    stand_in_ucx.minor_version = 18;
    open_channel(FLUSHING_GPU, UNFLUSHABLE_GPU, false);
    assert_int_equal(channels[0]->config.direct_gpu, FLUSHING_GPU);
    assert_int_equal(mgi_network_mode(&channels[0]->config), MGI_MODE_GPU);
    assert_true(stand_in.flushes > 0);
    assert_staged(1, "nor can flush");
}

TEST(a_tight_budget_costs_lanes_and_leaves_batches_long)
{
    channel_options = (mgi_channel_options_t){sizeof(channel_options), .budget_bytes = 16 << 20};
    open_channel(0, FLUSHING_GPU, true);
    assert_zero_copy();
    assert_int_equal(channels[0]->config.shape.slot_bytes, 32768);
    assert_in_range(channels[0]->config.shape.lanes, 32, 64);
}

#define MESSAGE_BYTES ((1 << 20) + 24)

static mgi_status_t pass_gpu_message(int rank, void *buffers)
{
    mgi_messenger_t *messenger;
    mgi_mailbox_t *box;
    MGI_TRY(mgi_messenger_create(groups[rank], NULL, &messenger));
    MGI_TRY(mgi_messenger_mailbox(messenger, rank, &box));
    stand_in_ucx.gpu_bytes_sent = 0; /* Not the probe's. */
    MGI_TRY(mgi_group_all_gather(groups[rank], NULL, 0, NULL, 0));
    char *buffer = ((mgi_region_t **)buffers)[rank]->base;
    MGI_TRY(rank ? mgi_message_receive(box, 0, 1, buffer, MESSAGE_BYTES, NULL)
                 : mgi_message_send(box, 1, 1, buffer, MESSAGE_BYTES));
    return mgi_messenger_destroy(messenger);
}

static uint64_t gpu_bytes_of_a_message(bool has_gpudirect)
{
    mgi_region_t *buffers[RANKS];
    open_channel(0, FLUSHING_GPU, has_gpudirect);
    for (int rank = 0; rank < RANKS; rank++) {
        const mgi_region_t wanted = {.bytes = MESSAGE_BYTES,
                                     .kind = MGI_MEMORY_GPU,
                                     .gpu = devices[rank],
                                     .ops = mgi_group_comm(groups[rank])->gpu};
        assert_ok(mgi_region_create(&wanted, &buffers[rank]));
    }
    for (uint64_t at = 0; at < MESSAGE_BYTES; at++)
        buffers[0]->base[at] = (char)mgi_hash(at);
    on_all_ranks(RANKS, pass_gpu_message, buffers, MGI_OK, NULL);
    assert_memory_equal(buffers[1]->base, buffers[0]->base, MESSAGE_BYTES);
    for (int rank = 0; rank < RANKS; rank++)
        mgi_region_destroy(buffers[rank]);
    return stand_in_ucx.gpu_bytes_sent;
}

TEST(a_long_message_goes_from_gpu_to_gpu_and_is_flushed)
{
    assert_int_equal(gpu_bytes_of_a_message(true), MESSAGE_BYTES);
    assert_true(stand_in.flushes > 0);
}

TEST(a_receiver_without_gpudirect_stages_that_message_alone)
{
    assert_int_equal(gpu_bytes_of_a_message(false), MESSAGE_BYTES);
    assert_int_equal(stand_in.flushes, 0);
}

#define CONN_TEST(test) cmocka_unit_test_setup_teardown(test, open_conns, close_conns)
#define CHANNEL_TEST(test) cmocka_unit_test_setup_teardown(test, reset, close_channel)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONN_TEST(a_list_in_gpu_memory_ends_only_after_the_nic_has_read_the_gpu),
        CONN_TEST(a_list_in_host_memory_needs_no_read),
        CONN_TEST(a_read_that_fails_breaks_the_connection),
        CONN_TEST(a_connection_that_closes_while_it_reads_leaves_the_context_usable),
        CHANNEL_TEST(it_is_automatic_and_needs_no_flush_of_the_drivers),
        CHANNEL_TEST(it_is_automatic_beside_grace),
        CHANNEL_TEST(an_old_ucx_stages),
        CHANNEL_TEST(a_nic_that_cannot_reach_the_gpu_stages),
        CHANNEL_TEST(a_nic_that_cannot_flush_stages),
        CHANNEL_TEST(a_rank_without_gpudirect_makes_all_stage),
        CHANNEL_TEST(a_tight_budget_costs_lanes_and_leaves_batches_long),
        CHANNEL_TEST(a_long_message_goes_from_gpu_to_gpu_and_is_flushed),
        CHANNEL_TEST(a_receiver_without_gpudirect_stages_that_message_alone),
        CHANNEL_TEST(a_rank_of_cpus_makes_all_stage),
        CHANNEL_TEST(if_it_is_asked_for_an_old_ucx_takes_the_drivers_flush),
    };
    if (mgi_ucx_probe() != MGI_OK) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    setenv("MGI_TRANSPORTS", "ucx", 1);
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    stand_in_for_ucx();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
