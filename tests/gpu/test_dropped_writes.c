/*
 * A driver that reports peer access while writes vanish. A process remembers its probes, so each
 * case runs in children: one with GPUs 0 and 1, or one for each.
 */
#include "../stand_ins/stand_in_ranks.h"

#include <mgi/message.h>

enum { BOTH_KINDS = STAND_IN_COPIES | STAND_IN_STORES };

typedef struct fault {
    int writer;
    unsigned drops;
    bool program_has_peer_access;
} fault_t;

static fault_t fault;
static int rank_count;
static int warnings;

static void count_warnings(void *context __attribute__((unused)), mgi_log_level_t level,
                           const char *message)
{
    char from[32], to[32];
    snprintf(from, sizeof(from), "from GPU %d", fault.writer);
    snprintf(to, sizeof(to), "to GPU %d", !fault.writer);
    warnings += level == MGI_LOG_WARN && strstr(message, from) && strstr(message, to) &&
                strstr(message, "IOMMU") && strstr(message, "turn ACS off");
}

static void run_rank(int rank, void (*body)(void))
{
    static const int devices[] = {0, 1};
    first = rank;
    count = 2 / rank_count;
    stand_in.drops[fault.writer][!fault.writer] = fault.drops;
    stand_in.maps[0][1] = stand_in.maps[1][0] = fault.program_has_peer_access;
    const mgi_group_options_t options = {sizeof(options), (size_t)count, .devices = devices + first,
                                         (uint64_t)rank, (uint64_t)rank_count};
    assert_ok(mgi_log_set(MGI_LOG_WARN, count_warnings, NULL));
    assert_ok(mgi_group_create(&options, &group));
    assert_ok(mgi_gpu_open(&driver));
    body();
    assert_ok(mgi_group_destroy(group));
    assert_int_equal(warnings, fault.drops != 0);
    assert_int_equal(stand_in.mappings, 0);
    assert_int_equal(stand_in.contexts_entered, 0);
}

static void run(int ranks, void (*body)(void))
{
    rank_count = ranks;
    if (!run_ranks(ranks, run_rank, body))
        fail_msg("with %d ranks, where GPU %d drops %u", ranks, fault.writer, fault.drops);
}

static void run_with_each_fault(void (*body)(void))
{
    static const fault_t faults[] = {{0, 0, false},
                                     {0, BOTH_KINDS, false},
                                     {1, STAND_IN_STORES, false},
                                     {1, STAND_IN_COPIES, true},
                                     {0, STAND_IN_COPIES, true}};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        fault = faults[i];
        run(1, body);
        run(2, body);
    }
}

static const char *wanted_transport(void)
{
    return rank_count == 1 ? (fault.drops ? "host" : "peer") : (fault.drops ? "shm" : "ipc");
}

/* The stand-in runs no endpoint, so this follows every address that a kernel would write. */
static void check_channels(void)
{
    mgi_channel_t *channel = open_channel();
    mgi_transfer_t *transfer = launch_on(channel);
    EACH (endpoint) {
        const char *transport;
        const mgi_grid_t *grid = &stand_in.launches[endpoint - first].grid;
        const mgi_link_t *out = (const mgi_link_t *)(grid->views[0] + 1) + !endpoint;
        const mgi_link_t *in = out + grid->shape.outbound_count;
        assert_int_equal(in->peer, !endpoint);
        assert_true(
            stand_in_delivers(endpoint, out->slots) && stand_in_delivers(endpoint, out->heads) &&
            stand_in_delivers(endpoint, out->pool) && stand_in_delivers(endpoint, in->credits));
        assert_ok(mgi_channel_transport(channel, endpoint, !endpoint, &transport));
        assert_string_equal(transport, wanted_transport());
        assert_ok(mgi_channel_transport(channel, !endpoint, endpoint, &transport));
        assert_string_equal(transport, wanted_transport());
    }
    meet();
    assert_ok(mgi_transfer_destroy(transfer));

    const int stores = stand_in.peer_writes[STAND_IN_STORES];
    const int copies = stand_in.peer_writes[STAND_IN_COPIES];
    assert_true(fault.drops || (stores == count && copies == count));
    assert_ok(mgi_channel_destroy(open_channel()));
    assert_int_equal(stand_in.peer_writes[STAND_IN_STORES], stores);
    assert_int_equal(stand_in.peer_writes[STAND_IN_COPIES], copies);
    assert_ok(mgi_channel_destroy(channel));
    if (rank_count == 1)
        assert_int_equal(stand_in.maps[0][1] || stand_in.maps[1][0],
                         !fault.drops || fault.program_has_peer_access);
}

TEST(a_channel_writes_only_where_writes_arrive_and_probes_once)
{
    run_with_each_fault(check_channels);
}

static void check_messages(void)
{
    const size_t words = (5 << 20) / sizeof(uint64_t) + 3, bytes = words * sizeof(uint64_t);
    mgi_messenger_t *messenger;
    mgi_request_t *sends[2] = {0}, *receives[2] = {0};
    uint64_t *received[2] = {0};
    assert_ok(mgi_messenger_create(group, NULL, &messenger));
    EACH (endpoint) {
        mgi_mailbox_t *box;
        uint64_t *sent = allocate_on(endpoint, words);
        for (size_t i = 0; i < words; i++)
            sent[i] = mgi_hash(2 * i + (size_t)endpoint);
        received[endpoint] = allocate_on(endpoint, words);
        assert_ok(mgi_messenger_mailbox(messenger, endpoint, &box));
        assert_ok(mgi_message_start_receive(box, !endpoint, 1, received[endpoint], bytes,
                                            &receives[endpoint]));
        assert_ok(mgi_message_start_send(box, !endpoint, 1, sent, bytes, &sends[endpoint]));
    }
    EACH (endpoint) {
        size_t wrong = 0;
        assert_ok(mgi_request_wait(receives[endpoint], WAIT_MS, NULL));
        assert_ok(mgi_request_wait(sends[endpoint], WAIT_MS, NULL));
        for (size_t i = 0; i < words; i++)
            wrong += received[endpoint][i] != mgi_hash(2 * i + !endpoint);
        assert_int_equal(wrong, 0);
        assert_ok(mgi_request_destroy(receives[endpoint]));
        assert_ok(mgi_request_destroy(sends[endpoint]));
    }
    int copies[2] = {0};
    const int own = stand_in.peer_writes[STAND_IN_COPIES];
    assert_ok(mgi_group_all_gather(group, &own, sizeof(own), copies, 0));
    assert_true(fault.drops ? copies[0] + copies[1] <= 2 : copies[0] + copies[1] == 4);
    assert_ok(mgi_messenger_destroy(messenger));
}

TEST(messages_arrive_whole)
{
    run_with_each_fault(check_messages);
}

static void check_halos(void)
{
    check_halo(fault.drops ? "staged" : "stores", wanted_transport());
}

TEST(halos_hold_their_neighbours_sites)
{
    run_with_each_fault(check_halos);
}

static void check_beside_a_kernel(void)
{
    const mgi_group_options_t options = {sizeof(options), 1, .devices = &first, .rank_count = 1};
    mgi_group_t *alone;
    mgi_channel_t *busy;
    const char *transport;
    assert_ok(mgi_group_create(&options, &alone));
    assert_ok(mgi_channel_create(alone, NULL, &busy));
    stand_in.kernels_run = true;
    mgi_transfer_t *transfer = launch_on(busy);

    mgi_channel_t *channel = open_channel();
    assert_ok(mgi_channel_transport(channel, 0, 1, &transport));
    assert_string_equal(transport, wanted_transport());
    assert_int_equal(stand_in.peer_writes[STAND_IN_STORES], 0);

    stand_in.kernels_run = false;
    assert_ok(mgi_transfer_destroy(transfer));
    assert_ok(mgi_channel_destroy(channel));
    assert_ok(mgi_channel_destroy(busy));
    assert_ok(mgi_group_destroy(alone));
}

TEST(beside_a_kernel_that_spins_the_probe_only_copies)
{
    for (int i = 0; i < 4; i++) {
        fault = (fault_t){1, i / 2 ? BOTH_KINDS : 0, false};
        run(1 + i % 2, check_beside_a_kernel);
    }
}

int main(void)
{
    const struct CMUnitTest dropped_writes[] = {
        cmocka_unit_test(a_channel_writes_only_where_writes_arrive_and_probes_once),
        cmocka_unit_test(messages_arrive_whole),
        cmocka_unit_test(halos_hold_their_neighbours_sites),
        cmocka_unit_test(beside_a_kernel_that_spins_the_probe_only_copies),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    return cmocka_run_group_tests(dropped_writes, NULL, NULL);
}
