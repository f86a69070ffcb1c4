/* Ranks whose kernels run on one GPU at the same time divide it. */
#include "../support/check.h"

#include "rail/peer_table.h"

static mgi_peer_table_t peer_table;

static json_t *peer_info(const char *process, const char *uuid, bool has_mps, int endpoints)
{
    json_t *list = json_array();
    while (endpoints--)
        json_array_append_new(list, json_pack("{s:i, s:i, s:s, s:b}", "gpu", 0, "sms", 120, "uuid",
                                              uuid, "mps", has_mps));
    return json_pack("{s:s, s:s, s:o}", "host", process, "process", process, "endpoints", list);
}

static void read_peer_infos(json_t *peer_infos)
{
    mgi_pool_release(&peer_table.pool);
    peer_table = (mgi_peer_table_t){0};
    assert_ok(mgi_peer_table_read(&peer_table, peer_infos, 0));
    json_decref(peer_infos);
}

static void assert_share(int endpoint, uint32_t process_sms, uint32_t rank_sms)
{
    assert_int_equal(peer_table.shares[endpoint].process_sms, process_sms);
    assert_int_equal(peer_table.shares[endpoint].rank_sms, rank_sms);
}

TEST(processes_that_take_turns_each_have_the_whole_gpu)
{
    read_peer_infos(
        json_pack("[oo]", peer_info("a", "one", false, 1), peer_info("b", "one", false, 2)));
    assert_share(0, 120, 120);
    assert_share(2, 120, 120);
}

TEST(under_mps_a_gpu_is_divided_by_endpoints)
{
    read_peer_infos(json_pack("[ooo]", peer_info("a", "one", true, 1),
                              peer_info("b", "one", true, 3), peer_info("c", "other", true, 1)));
    assert_share(0, 30, 30);
    assert_share(3, 90, 90);
    assert_share(4, 120, 120);
}

TEST(ranks_of_one_process_divide_its_share)
{
    read_peer_infos(json_pack("[ooo]", peer_info("a", "one", true, 1),
                              peer_info("a", "one", true, 1), peer_info("b", "one", true, 1)));
    assert_share(0, 80, 40);
    read_peer_infos(
        json_pack("[oo]", peer_info("a", "one", false, 1), peer_info("a", "one", false, 1)));
    assert_share(1, 120, 60);
}

int main(void)
{
    const struct CMUnitTest gpu_shares[] = {
        cmocka_unit_test(processes_that_take_turns_each_have_the_whole_gpu),
        cmocka_unit_test(under_mps_a_gpu_is_divided_by_endpoints),
        cmocka_unit_test(ranks_of_one_process_divide_its_share),
    };
    const int failed = cmocka_run_group_tests(gpu_shares, NULL, NULL);
    mgi_pool_release(&peer_table.pool);
    return failed;
}
