/* Channels, messengers and halos on the same connections. */
#include "../support/ranks.h"

#include "base/thread.h"
#include "group/group.h"
#include "message/messenger.h"
#include "message/net/peer.h"

#include <mgi/cpu.h>
#include <mgi/halo.h>
#include <mgi/hash.h>

#define WAIT_LIMIT_MS 60000
#define ROWS (4 << 20)
#define LONG_BYTES (64 << 20)

static int rank_count;
static char id[MGI_GROUP_ID_BYTES];
static mgi_group_t *groups[MAX_TEST_RANKS];
static mgi_channel_t *channels[MAX_TEST_RANKS][2];
static mgi_messenger_t *messengers[MAX_TEST_RANKS][2];

static mgi_status_t join(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {
        sizeof(options), 1, MGI_DEVICE_CPU, .rank = (uint64_t)rank, (uint64_t)rank_count, id};
    return mgi_group_create(&options, &groups[rank]);
}

static mgi_status_t make_two_of_each(int rank, void *context __attribute__((unused)))
{
    for (int i = 0; i < 2; i++) {
        MGI_TRY(mgi_channel_create(groups[rank], NULL, &channels[rank][i]));
        MGI_TRY(mgi_messenger_create(groups[rank], NULL, &messengers[rank][i]));
    }
    return MGI_OK;
}

static mgi_status_t leave(int rank, void *context __attribute__((unused)))
{
    for (int i = 0; i < 2; i++) {
        MGI_TRY(mgi_messenger_destroy(messengers[rank][i]));
        MGI_TRY(mgi_channel_destroy(channels[rank][i]));
        messengers[rank][i] = NULL;
        channels[rank][i] = NULL;
    }
    return mgi_group_destroy(groups[rank]);
}

static void form(const char *transport, int count)
{
    setenv("MGI_TRANSPORTS", transport, 1);
    assert_ok(mgi_group_id_create(NULL, id));
    on_all_ranks(rank_count = count, join, NULL, MGI_OK, NULL);
}

static int disband(void **state __attribute__((unused)))
{
    if (rank_count)
        on_all_ranks(rank_count, leave, NULL, MGI_OK, NULL);
    return 0;
}

/* ---- Rows ---------------------------------------------------------------------------------- */

/* Endpoint 0 sends numbers to endpoint 1. */
typedef struct counting {
    mgi_transfer_t *transfers[2];
    uint64_t rows[4096];
    _Atomic uint64_t sent, sum_sent, sum_received;
    atomic_bool is_held;
} counting_t;

static mgi_status_t produce(void *context, const void **rows, size_t *count)
{
    counting_t *self = context;
    for (size_t i = 0; i < COUNT_OF(self->rows); i++)
        self->sum_sent += self->rows[i] = mgi_hash(self->sent + i);
    *rows = self->rows;
    self->sent += *count = COUNT_OF(self->rows);
    return self->sent < ROWS ? MGI_OK : MGI_END;
}

static void route(void *context __attribute__((unused)), const void *rows __attribute__((unused)),
                  size_t count, int *to)
{
    while (count)
        to[--count] = 1;
}

static void consume(void *context, const mgi_batch_t *batch)
{
    counting_t *self = context;
    uint64_t sum = 0;
    while (self->is_held)
        mgi_sleep(MGI_NS_PER_MS);
    for (size_t i = 0; i < batch->count; i++)
        sum += ((const uint64_t *)batch->rows)[i];
    self->sum_received += sum;
}

static void count(mgi_port_t *port, void *context)
{
    mgi_port_exchange(port,
                      &(mgi_exchange_t){sizeof(mgi_exchange_t), context,
                                        mgi_port_endpoint(port) ? NULL : produce, route, consume});
}

static void start_counting(counting_t *self, int channel)
{
    for (int rank = 0; rank < 2; rank++) {
        assert_ok(mgi_transfer_create(channels[rank][channel], sizeof(uint64_t), NULL,
                                      &self->transfers[rank]));
        assert_ok(mgi_transfer_launch_cpu(self->transfers[rank], count, self));
    }
}

static void end_counting(counting_t *self)
{
    for (int rank = 0; rank < 2; rank++)
        assert_ok(mgi_transfer_wait(self->transfers[rank], WAIT_LIMIT_MS));
    for (int rank = 0; rank < 2; rank++)
        assert_ok(mgi_transfer_destroy(self->transfers[rank]));
    assert_int_equal(self->sum_received, self->sum_sent);
}

static void a_channel_that_is_full_holds_up_no_other(void **transport)
{
    static counting_t held, other;
    held = (counting_t){.is_held = true};
    other = (counting_t){.is_held = false};
    rank_count = 0;
    if (strcmp(*transport, "ucx") == 0 && mgi_ucx_probe() != MGI_OK)
        skip();
    form(*transport, 2);
    on_all_ranks(2, make_two_of_each, NULL, MGI_OK, NULL);
    start_counting(&held, 0);
    for (uint64_t before = 0; !before || before != held.sent; mgi_sleep(50 * MGI_NS_PER_MS))
        before = held.sent;
    start_counting(&other, 1);
    end_counting(&other);
    assert_true(held.sent < ROWS);
    held.is_held = false;
    end_counting(&held);
}

/* ---- Messages ------------------------------------------------------------------------------ */

static mgi_mailbox_t *box_of(int rank, int messenger)
{
    mgi_mailbox_t *box;
    assert_ok(mgi_messenger_mailbox(messengers[rank][messenger], rank, &box));
    return box;
}

static mgi_rail_state_t rail_of(const mgi_messenger_t *messenger, uint64_t *sent_bytes)
{
    const net_peer_t *peer = messenger->net->peers[1];
    mgi_proxy_lock(messenger->net->service.proxy);
    const mgi_rail_state_t rail = mgi_flow_rail(&peer->flow, 0);
    *sent_bytes = peer->schedule.counters->bytes;
    mgi_proxy_unlock(messenger->net->service.proxy);
    return rail;
}

static void pass_a_word(int messenger)
{
    uint64_t word = 0;
    assert_ok(mgi_message_send(box_of(0, messenger), 1, 7, &(uint64_t){42}, sizeof(word)));
    assert_ok(mgi_message_receive(box_of(1, messenger), 0, 7, &word, sizeof(word), NULL));
    assert_int_equal(word, 42);
}

TEST(messengers_connect_on_first_use_and_then_share_the_rail)
{
    uint64_t bytes;
    form("tcp", 2);
    on_all_ranks(2, make_two_of_each, NULL, MGI_OK, NULL);
    assert_false(rail_of(messengers[0][0], &bytes).is_up);
    pass_a_word(0);
    assert_true(rail_of(messengers[0][1], &bytes).is_up);
}

/* A message that has met its receive cannot be cancelled, so its messenger gives the rank up. */
TEST(a_long_message_that_is_given_up_leaves_the_rail_open)
{
    char *out = calloc(1, LONG_BYTES), *in = malloc(LONG_BYTES);
    mgi_request_t *send, *receive;
    uint64_t bytes;
    form("tcp", 2);
    on_all_ranks(2, make_two_of_each, NULL, MGI_OK, NULL);
    pass_a_word(1);
    const uint32_t generation = rail_of(messengers[0][1], &bytes).generation;
    assert_ok(mgi_message_start_receive(box_of(1, 0), 0, 0, in, LONG_BYTES, &receive));
    assert_ok(mgi_message_start_send(box_of(0, 0), 1, 0, out, LONG_BYTES, &send));
    while (rail_of(messengers[0][0], &bytes).is_up && bytes < (1 << 20))
        mgi_sleep(1000);
    mgi_set_error("the test gave it up");
    mgi_messenger_disconnect(messengers[0][0], 1);
    assert_ok(mgi_request_destroy(send));
    assert_ok(mgi_request_destroy(receive));
    free(out);
    free(in);
    pass_a_word(1);
    assert_int_equal(rail_of(messengers[0][1], &bytes).generation, generation);
}

/* ---- Halos --------------------------------------------------------------------------------- */

static mgi_status_t update_a_ring(int rank, void *context __attribute__((unused)))
{
    const mgi_lattice_options_t ring = {sizeof(ring), {8}, {1}, .keeps_order = 1};
    const mgi_halo_field_t field = {sizeof(field), .site_bytes = sizeof(uint64_t)};
    uint64_t sites[4] = {0};
    mgi_lattice_t *lattice;
    mgi_halo_t *halo;
    MGI_TRY(mgi_lattice_create(groups[rank], &ring, &lattice));
    MGI_TRY(mgi_halo_create(lattice, &field, 1, NULL, &halo));
    MGI_TRY(mgi_halo_start(halo, MGI_EVERY, (void *[]){sites}, NULL));
    MGI_TRY(mgi_halo_finish(halo, MGI_EVERY, WAIT_LIMIT_MS));
    MGI_TRY(mgi_halo_destroy(halo));
    return mgi_lattice_destroy(lattice);
}

/* They stay with the group, for its next halo. */
TEST(a_halo_takes_descriptors_for_its_neighbours_alone)
{
    form("shm", 4);
    on_all_ranks(4, update_a_ring, NULL, MGI_OK, NULL);
    const neighbour_link_t *links = mgi_group_comm(groups[0])->message_thread->neighbours;
    assert_true(links[1].doorbell >= 0 && links[3].doorbell >= 0);
    assert_true(links[2].doorbell < 0 && links[2].lifeline < 0);
}

#define OVER(transport, test)                                                                      \
    {                                                                                              \
#test "_over_" transport, test, NULL, disband, transport                                   \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        OVER("tcp", a_channel_that_is_full_holds_up_no_other),
        OVER("ucx", a_channel_that_is_full_holds_up_no_other),
        cmocka_unit_test_teardown(messengers_connect_on_first_use_and_then_share_the_rail, disband),
        cmocka_unit_test_teardown(a_long_message_that_is_given_up_leaves_the_rail_open, disband),
        cmocka_unit_test_teardown(a_halo_takes_descriptors_for_its_neighbours_alone, disband),
    };
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_STREAMS", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
