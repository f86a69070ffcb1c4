/* Each launcher's environment, and addresses. */
#include "../check.h"

#include "control/launcher.h"
#include "net/address.h"

/* `variables` is NAME=VALUE words. */
static mgi_placement_t place_under(const char *variables)
{
    static char words[512];
    char *rest;
    mgi_placement_t placement;
    assert_true(strlen(variables) < sizeof(words) && clearenv() == 0);
    memcpy(words, variables, strlen(variables) + 1);
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        assert_int_equal(putenv(word), 0);
    assert_ok(mgi_placement_read(&placement));
    return placement;
}

#define SLURM                                                                                      \
    "SLURM_JOB_ID=42 SLURM_STEP_ID=3 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 "       \
    "SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-05,09]-ib,login "

TEST(each_launcher_gives_a_place)
{
    static const struct {
        const char *variables;
        mgi_placement_t wanted;
    } cases[] = {
        {"", {0, 1, 0, "job", false, ""}},
        {"RANK=3 WORLD_SIZE=4", {0, 1, 0, "job", false, ""}},
        {"SLURM_JOB_ID=42 SLURM_PROCID=0 SLURM_NTASKS=8", {0, 1, 0, "job", false, ""}},
        {"SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=8", {0, 1, 0, "job", false, ""}},
        {SLURM, {5, 8, 1, "42.3", true, "gpu03-ib"}},
        {SLURM "MGI_RANK=1 MGI_SIZE=2 MGI_JOB=mine", {1, 2, 1, "mine", false, ""}},
        {SLURM "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8 MASTER_ADDR=head "
               "MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=2",
         {9, 16, 1, "none.29500.2", true, "head"}},
        {"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=2 "
         "OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE=771",
         {2, 4, 2, "771", false, ""}},
        {"PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2", {3, 4, 1, "job", true, ""}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const mgi_placement_t found = place_under(cases[i].variables), *wanted = &cases[i].wanted;
        assert_int_equal(found.rank, wanted->rank);
        assert_int_equal(found.size, wanted->size);
        assert_int_equal(found.local_rank, wanted->local_rank);
        assert_int_equal(found.spans_hosts, wanted->spans_hosts);
        assert_string_equal(found.job, wanted->job);
        assert_string_equal(found.first_host, wanted->first_host);
    }
}

TEST(addresses_are_read_and_written)
{
    static const char *const cases[][2] = {
        {"10.0.0.1", "10.0.0.1:7"}, {"10.0.0.1:80", "10.0.0.1:80"}, {"::1", "[::1]:7"},
        {"[::1]", "[::1]:7"},       {"[fd00::2]:9", "[fd00::2]:9"}, {"@a:b", "@a:b"}};
    static const char *const faults[] = {"",       ":80", "10.0.0.1:", "10.0.0.1:65536",
                                         "[::1]x", "@",   "name"};
    mgi_address_t address;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(mgi_address_parse(cases[i][0], 7, false, &address));
        assert_string_equal(mgi_address_format(&address).text, cases[i][1]);
        assert_int_equal(mgi_address_is_private(&address), i == 2 || i == 3 || i == 5);
    }
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        assert_status(mgi_address_parse(faults[i], 7, false, &address), MGI_ERR_INVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_launcher_gives_a_place),
                                       cmocka_unit_test(addresses_are_read_and_written)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
