/* Which NICs two ranks pair up, on hardware that no test machine has. */
#include "../support/check.h"

#include "base/thread.h"
#include "net/handshake.h"
#include "rail/path.h"
#include "topo/locality.h"

#include <poll.h>
#include <stdio.h>

#define NEAR(name, plane)                                                                          \
    {                                                                                              \
        name, plane, NULL, 50, .rdma = true, .is_near = true                                       \
    }
#define FAR(name, plane)                                                                           \
    {                                                                                              \
        name, plane, NULL, 50, .rdma = true                                                        \
    }

/* Lists the rails; those that are spare in brackets. */
static const char *pair_up(mgi_nic_info_t *callers, uint32_t caller_count, mgi_nic_info_t *callees,
                           uint32_t callee_count)
{
    static mgi_text_t text;
    mgi_rank_t ranks[2] = {{"a", .nics = {.items = callees, .count = callee_count}},
                           {"b", .nics = {.items = callers, .count = caller_count}}};
    const mgi_peer_table_t peer_table = {.rank_count = 2, .ranks = ranks};
    mgi_rail_list_t rails, back;
    mgi_rails_pair(&peer_table, 1, 0, MGI_TRANSPORT_UCX, MGI_MAX_DIRECT_RAILS, &rails);
    mgi_rails_pair(&peer_table, 0, 1, MGI_TRANSPORT_UCX, MGI_MAX_DIRECT_RAILS, &back);
    assert_int_equal(rails.count, back.count);
    mgi_text_clear(&text);
    for (uint32_t i = 0; i < rails.count; i++) {
        const mgi_rail_path_t reversed = mgi_rail_reversed(&back.items[i].path);
        const mgi_nic_info_t *own = mgi_rail_nic(&peer_table, reversed.hops->from);
        const mgi_nic_info_t *far = mgi_rail_nic(&peer_table, reversed.hops->to);
        assert_memory_equal(&reversed, &rails.items[i].path, sizeof(reversed));
        mgi_text_add(&text, rails.items[i].is_spare ? "(%s-%s) " : "%s-%s ", own ? own->nic : "any",
                     far ? far->nic : "any");
    }
    return text.data;
}

#define PAIR_UP(one, other) pair_up(one, COUNT_OF(one), other, COUNT_OF(other))

TEST(each_plane_is_a_rail_and_no_rail_leaves_its_plane)
{
    mgi_nic_info_t one[] = {NEAR("a", "0"), NEAR("b", "1"), NEAR("c", "2")};
    mgi_nic_info_t other[] = {NEAR("x", "1"), NEAR("y", "0"), NEAR("z", "3")};
    assert_string_equal(PAIR_UP(one, other), "a-y b-x ");
}

TEST(near_nics_pair_with_each_other_and_far_ones_are_spare)
{
    mgi_nic_info_t one[] = {FAR("a", "0"), NEAR("b", "0")};
    mgi_nic_info_t other[] = {NEAR("x", "0"), FAR("y", "0")};
    assert_string_equal(PAIR_UP(one, other), "b-x (a-y) ");
}

TEST(one_nic_serves_several_at_the_other_end)
{
    mgi_nic_info_t one[] = {NEAR("a", "0")};
    mgi_nic_info_t other[] = {NEAR("x", "0"), NEAR("y", "0")};
    assert_string_equal(PAIR_UP(one, other), "a-x a-y ");
}

TEST(with_no_network_in_common_the_system_routes)
{
    mgi_nic_info_t one[] = {NEAR("a", "0")}, other[] = {NEAR("x", "1")};
    assert_string_equal(PAIR_UP(one, other), "any-any ");
}

TEST(roce_nics_on_subnets_of_their_own_pair_up_in_order)
{
    mgi_nic_info_t one[] = {NEAR("a", "10.0.0.0/31"), NEAR("b", "10.0.1.0/31"), NEAR("c", "ib-1")};
    mgi_nic_info_t other[] = {NEAR("x", "10.0.0.2/31"), NEAR("y", "10.0.1.2/31"),
                              NEAR("z", "ib-2")};
    assert_string_equal(PAIR_UP(one, other), "a-x b-y ");
}

TEST(a_shared_front_end_subnet_leaves_routed_roce_in_use)
{
    mgi_nic_info_t one[] = {NEAR("a", "10.0.0.0/31"), NEAR("lan", "10.9.0.0/24")};
    mgi_nic_info_t other[] = {NEAR("x", "10.0.0.2/31"), NEAR("lan", "10.9.0.0/24")};
    assert_string_equal(PAIR_UP(one, other), "a-x lan-lan ");
}

TEST(a_late_nic_is_never_the_first_rail)
{
    mgi_nic_info_t one[] = {NEAR("a", "0"), NEAR("b", "1")};
    mgi_nic_info_t other[] = {NEAR("x", "0"), NEAR("y", "1")};
    other[0].is_late = true;
    assert_string_equal(PAIR_UP(one, other), "b-y a-x ");
}

TEST(rdma_needs_a_pair_of_nics_that_is_up_and_that_something_joins)
{
    mgi_nic_info_t one[] = {NEAR("a", "ib-1")}, other[] = {NEAR("x", "ib-2"), NEAR("y", "ib-1")};
    mgi_rank_t ranks[2] = {{"a", .nics = {.items = one, .count = 1}},
                           {"b", .nics = {.items = other, .count = 2}}};
    assert_true(mgi_ranks_share_rdma(&ranks[0], &ranks[1]));
    other[1].is_late = true;
    assert_false(mgi_ranks_share_rdma(&ranks[0], &ranks[1]));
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

TEST(a_shared_subnet_leaves_routed_roce_in_use)
{
    mgi_nic_info_t one[] = {FAR("f", "10.9.0.0/16"), NEAR("a", "10.0.0.0/31"),
                            NEAR("b", "10.0.1.0/31")};
    mgi_nic_info_t other[] = {NEAR("x", "10.0.0.2/31"), NEAR("y", "10.0.1.2/31"),
                              FAR("g", "10.9.0.0/16")};
    assert_string_equal(PAIR_UP(one, other), "a-x b-y (f-g) ");
}

TEST(a_rail_over_tcp_has_its_interfaces_names)
{
    mgi_nic_info_t nics[] = {{"mlx5_0", "net", "eth2", .rdma = true},
                             {"mlx5_1", "net", "eth3", .rdma = true}};
    mgi_rank_t ranks[2] = {{"a", .nics = {nics, .count = 1}},
                           {"b", .nics = {nics + 1, .count = 1}}};
    const mgi_peer_table_t peer_table = {.rank_count = 2, .ranks = ranks};
    mgi_rail_path_t path = {1, MGI_NIC_ADDRESS, {{{0, 0, 0}, {1, 0, 0}, MGI_TRANSPORT_UCX, 0}}};
    mgi_text_t name;
    mgi_rail_name(&peer_table, &path, &name);
    assert_string_equal(name.data, "mlx5_0 to mlx5_1");
    path.hops->transport = MGI_TRANSPORT_TCP;
    mgi_rail_name(&peer_table, &path, &name);
    assert_string_equal(name.data, "eth2 to eth3");
}

TEST(a_path_must_name_each_rank_once)
{
    enum { RANKS = 3, CHOICES = RANKS + 1 };
    const mgi_peer_table_t peer_table = {.rank_count = RANKS};
    for (uint32_t code = 0; code < CHOICES * CHOICES * CHOICES * CHOICES; code++) {
        const uint16_t a = code % CHOICES, b = code / CHOICES % CHOICES,
                       c = code / CHOICES / CHOICES % CHOICES,
                       d = (uint16_t)(code / CHOICES / CHOICES / CHOICES);
        const mgi_rail_path_t path = {2,
                                      MGI_ANY_ADDRESS,
                                      {{{a, 0, 0}, {b, 0, 0}, MGI_TRANSPORT_TCP, 0},
                                       {{c, 0, 0}, {d, 0, 0}, MGI_TRANSPORT_UCX, 0}}};
        assert_int_equal(mgi_rail_is_valid(&peer_table, &path), b == c && a != b && b != d &&
                                                                    a != d && a < RANKS &&
                                                                    b < RANKS && d < RANKS);
    }
}

TEST(a_call_that_is_polled_waits_for_the_rest_of_a_frame)
{
    const mgi_wait_limit_t wait_limit = {mgi_after_ms(mgi_now(), 30000), -1};
    const mgi_credentials_t key = {.encrypts = true};
    const struct {
        mgi_frame_header_t header;
        mgi_key_t challenge;
    } frame = {{sizeof(mgi_key_t), MGI_PROTOCOL_VERSION, MGI_OP_CHALLENGE}, {{0}}};
    mgi_address_t address, from;
    mgi_connect_attempt_t attempt;
    mgi_session_t session;
    int listener, called;
    assert_ok(mgi_address_parse("127.0.0.1", 0, false, &address));
    assert_ok(mgi_socket_listen(&address, &listener));
    assert_ok(
        mgi_connect_begin(&attempt, &address, NULL, &key, (mgi_hello_t){0}, wait_limit.deadline));
    assert_ok(mgi_socket_wait(listener, POLLIN, wait_limit));
    assert_ok(mgi_socket_accept(listener, &called, &from));
    for (size_t at = 0; at < sizeof(frame); at += 4) {
        assert_ok(mgi_socket_send(called, (const char *)&frame + at, 4, -1, wait_limit));
        assert_ok(mgi_socket_wait(attempt.session.socket, POLLIN, wait_limit));
        assert_ok(mgi_connect_poll(&attempt, &session));
    }
    while (attempt.step != MGI_AWAITS_WELCOME)
        assert_ok(mgi_connect_poll(&attempt, &session));
    mgi_connect_cancel(&attempt);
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
        cmocka_unit_test(a_shared_front_end_subnet_leaves_routed_roce_in_use),
        cmocka_unit_test(a_late_nic_is_never_the_first_rail),
        cmocka_unit_test(rdma_needs_a_pair_of_nics_that_is_up_and_that_something_joins),
        cmocka_unit_test(the_pci_tree_says_which_nic_is_near_a_gpu),
        cmocka_unit_test(a_path_must_name_each_rank_once),
        cmocka_unit_test(a_shared_subnet_leaves_routed_roce_in_use),
        cmocka_unit_test(a_rail_over_tcp_has_its_interfaces_names),
    };
    return cmocka_run_group_tests(rails, NULL, NULL);
}
