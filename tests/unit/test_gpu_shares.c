/* Ranks whose kernels run on one GPU at the same time divide it. */
#include "../check.h"

#include "rail/directory.h"

static mgi_directory_t directory;

static json_t *card(const char *process, const char *uuid, bool has_mps, int endpoints)
{
    json_t *list = json_array();
    while (endpoints--)
        json_array_append_new(list, json_pack("{s:i, s:i, s:s, s:b}", "gpu", 0, "sms", 120, "uuid",
                                              uuid, "mps", has_mps));
    return json_pack("{s:s, s:s, s:o}", "host", process, "process", process, "endpoints", list);
}

static void read_cards(json_t *cards)
{
    mgi_pool_release(&directory.pool);
    directory = (mgi_directory_t){0};
    assert_ok(mgi_directory_read(&directory, cards, 0));
    json_decref(cards);
}

static void assert_share(int endpoint, uint32_t process_sms, uint32_t rank_sms)
{
    assert_int_equal(directory.shares[endpoint].process_sms, process_sms);
    assert_int_equal(directory.shares[endpoint].rank_sms, rank_sms);
}

TEST(processes_that_take_turns_each_have_the_whole_gpu)
{
    read_cards(json_pack("[oo]", card("a", "one", false, 1), card("b", "one", false, 2)));
    assert_share(0, 120, 120);
    assert_share(2, 120, 120);
}

TEST(under_mps_a_gpu_is_divided_by_endpoints)
{
    read_cards(json_pack("[ooo]", card("a", "one", true, 1), card("b", "one", true, 3),
                         card("c", "other", true, 1)));
    assert_share(0, 30, 30);
    assert_share(3, 90, 90);
    assert_share(4, 120, 120);
}

TEST(ranks_of_one_process_divide_its_share)
{
    read_cards(json_pack("[ooo]", card("a", "one", true, 1), card("a", "one", true, 1),
                         card("b", "one", true, 1)));
    assert_share(0, 80, 40);
    read_cards(json_pack("[oo]", card("a", "one", false, 1), card("a", "one", false, 1)));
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
    mgi_pool_release(&directory.pool);
    return failed;
}
