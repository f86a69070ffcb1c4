/* Which NICs two ranks pair up, on hardware that no test machine has. */
#include "../check.h"

#include "flow/peer.h"
#include "flow/rails.h"
#include "topo/seats.h"

#include <poll.h>
#include <stdio.h>

#define NEAR(name, plane)                                                                          \
    {                                                                                              \
        name, plane, 50, .rdma = true, .is_near = true                                             \
    }
#define FAR(name, plane)                                                                           \
    {                                                                                              \
        name, plane, 50, .rdma = true                                                              \
    }

/* Lists the crossings; those that are spare in brackets. */
static const char *pair_up(mgi_contact_t *callers, uint32_t caller_count, mgi_contact_t *callees,
                           uint32_t callee_count)
{
    static mgi_text_t text;
    mgi_rank_t ranks[2] = {{"a", .contacts = {.items = callees, .count = callee_count}},
                           {"b", .contacts = {.items = callers, .count = caller_count}}};
    const mgi_directory_t directory = {.rank_count = 2, .ranks = ranks};
    mgi_crossing_t crossings[MGI_MAX_DIRECT_RAILS];
    const uint32_t count = mgi_rails_pair(&directory, 1, 0, true, crossings);
    mgi_text_clear(&text);
    for (const mgi_crossing_t *each = crossings; each < crossings + count; each++) {
        const mgi_contact_t *own = mgi_crossing_nic(&directory, each, 1);
        const mgi_contact_t *far = mgi_crossing_nic(&directory, each, 0);
        mgi_text_add(&text, each->is_spare ? "(%s-%s) " : "%s-%s ", own ? own->nic : "any",
                     far ? far->nic : "any");
    }
    return text.data;
}

#define PAIR_UP(one, other) pair_up(one, COUNT_OF(one), other, COUNT_OF(other))

TEST(each_plane_is_a_rail_and_no_rail_leaves_its_plane)
{
    mgi_contact_t one[] = {NEAR("a", "0"), NEAR("b", "1"), NEAR("c", "2")};
    mgi_contact_t other[] = {NEAR("x", "1"), NEAR("y", "0"), NEAR("z", "3")};
    assert_string_equal(PAIR_UP(one, other), "a-y b-x ");
}

TEST(near_nics_pair_with_each_other_and_far_ones_are_spare)
{
    mgi_contact_t one[] = {FAR("a", "0"), NEAR("b", "0")};
    mgi_contact_t other[] = {NEAR("x", "0"), FAR("y", "0")};
    assert_string_equal(PAIR_UP(one, other), "b-x (a-y) ");
}

TEST(one_nic_serves_several_at_the_other_end)
{
    mgi_contact_t one[] = {NEAR("a", "0")};
    mgi_contact_t other[] = {NEAR("x", "0"), NEAR("y", "0")};
    assert_string_equal(PAIR_UP(one, other), "a-x a-y ");
}

TEST(with_no_network_in_common_the_system_routes)
{
    mgi_contact_t one[] = {NEAR("a", "0")}, other[] = {NEAR("x", "1")};
    assert_string_equal(PAIR_UP(one, other), "any-any ");
}

TEST(roce_nics_on_subnets_of_their_own_pair_up_in_order)
{
    mgi_contact_t one[] = {NEAR("a", "10.0.0.0/31"), NEAR("b", "10.0.1.0/31"), NEAR("c", "ib-1")};
    mgi_contact_t other[] = {NEAR("x", "10.0.0.2/31"), NEAR("y", "10.0.1.2/31"), NEAR("z", "ib-2")};
    assert_string_equal(PAIR_UP(one, other), "a-x b-y ");
}

TEST(the_pci_tree_says_which_nic_is_near_a_gpu)
{
    static const char *const gpus[] = {"h0/gpu0", "h0/gpu1", "h0/gpu2", "h0/gpu3"};
    mgi_topology_t *graph;
    mgi_pool_t pool = {0};
    size_t gpu, nics[2];
    assert_ok(mgi_topology_load(TEST_DATA "/quad.smi.txt", NULL, &graph));
    assert_ok(mgi_topology_find(graph, "h0/mlx5_0", &nics[0]));
    assert_ok(mgi_topology_find(graph, "h0/mlx5_1", &nics[1]));
    for (size_t i = 0; i < COUNT_OF(gpus); i++) {
        bool marks[64] = {false};
        assert_ok(mgi_topology_find(graph, gpus[i], &gpu));
        assert_ok(mgi_mark_near_nics(&pool, graph, (uint32_t)gpu, marks));
        assert_true(marks[nics[i / 2]] && !marks[nics[1 - i / 2]]);
    }
    mgi_pool_release(&pool);
    mgi_topology_destroy(graph);
}

TEST(a_forward_frame_must_make_its_first_hop_or_its_second)
{
    enum { RANKS = 4, OWN = 0, VIA = 1 };
    const mgi_directory_t directory = {.rank = OWN, .rank_count = RANKS};
    peer_t ranks[RANKS] = {0};
    mgi_peers_t peers = {.directory = &directory, .peers = ranks};
    ranks[VIA].owner = &peers;
    ranks[VIA].rank = VIA;
    for (uint32_t pair = 0; pair < (RANKS + 1) * (RANKS + 1); pair++) {
        const uint32_t from = pair / (RANKS + 1), to = pair % (RANKS + 1), body[6] = {from, to};
        mgi_frame_t frame = {MGI_OP_FORWARD, (const char *)body, sizeof(body)};
        const bool is_first = from == VIA && to > VIA && to < RANKS;
        const bool is_second = to == OWN && from > VIA && from < RANKS;
        assert_status(mgi_bypass_take(&ranks[VIA], frame),
                      is_first || is_second ? MGI_OK : MGI_ERR_CORRUPT);
        frame.bytes--;
        assert_error(mgi_bypass_take(&ranks[VIA], frame), MGI_ERR_CORRUPT, "cut short");
    }
}

TEST(a_call_that_is_polled_waits_for_the_rest_of_a_frame)
{
    const mgi_patience_t patience = {mgi_after_ms(mgi_now(), 30000), -1};
    const mgi_key_t key = {{0}};
    const struct {
        mgi_frame_header_t header;
        mgi_key_t challenge;
    } frame = {{sizeof(mgi_key_t), MGI_PROTOCOL_VERSION, MGI_OP_CHALLENGE}, {{0}}};
    mgi_address_t address, from;
    mgi_dialling_t dialling;
    int listener, called, socket;
    assert_ok(mgi_address_parse("127.0.0.1", 0, false, &address));
    assert_ok(mgi_socket_listen(&address, &listener));
    assert_ok(mgi_dialling_begin(&dialling, &address, NULL, &key, (mgi_greeting_t){0},
                                 patience.deadline));
    assert_ok(mgi_socket_wait(listener, POLLIN, patience));
    assert_ok(mgi_socket_accept(listener, &called, &from));
    for (size_t at = 0; at < sizeof(frame); at += 4) {
        assert_ok(mgi_socket_send(called, (const char *)&frame + at, 4, -1, patience));
        assert_ok(mgi_socket_wait(dialling.socket, POLLIN, patience));
        assert_ok(mgi_dialling_poll(&dialling, &socket));
    }
    while (dialling.step != MGI_AWAITS_WELCOME)
        assert_ok(mgi_dialling_poll(&dialling, &socket));
    mgi_dialling_cancel(&dialling);
    mgi_close(&called);
    mgi_close(&listener);
}

int main(void)
{
    const struct CMUnitTest rails[] = {
        cmocka_unit_test(a_call_that_is_polled_waits_for_the_rest_of_a_frame),
        cmocka_unit_test(each_plane_is_a_rail_and_no_rail_leaves_its_plane),
        cmocka_unit_test(near_nics_pair_with_each_other_and_far_ones_are_spare),
        cmocka_unit_test(one_nic_serves_several_at_the_other_end),
        cmocka_unit_test(with_no_network_in_common_the_system_routes),
        cmocka_unit_test(roce_nics_on_subnets_of_their_own_pair_up_in_order),
        cmocka_unit_test(the_pci_tree_says_which_nic_is_near_a_gpu),
        cmocka_unit_test(a_forward_frame_must_make_its_first_hop_or_its_second),
    };
    return cmocka_run_group_tests(rails, NULL, NULL);
}
