/* Each launcher's environment, and addresses. */
#include "../support/check.h"

#include "control/launcher.h"
#include "net/address.h"

/* `variables` is NAME=VALUE words. */
static void set_variables(const char *variables)
{
    static char words[512];
    char *rest;
    assert_true(strlen(variables) < sizeof(words) && clearenv() == 0);
    memcpy(words, variables, strlen(variables) + 1);
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        assert_int_equal(putenv(word), 0);
}

static mgi_placement_t place_under(const char *variables)
{
    mgi_placement_t placement;
    set_variables(variables);
    assert_ok(mgi_placement_read(&placement));
    return placement;
}

#define SLURM                                                                                      \
    "SLURM_JOB_ID=42 SLURM_STEP_ID=3 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 "       \
    "SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-05,09]-ib,login "

typedef struct place {
    uint64_t rank, size, local_rank;
    const char *job;
    bool spans_hosts;
    const char *first_host;
} place_t;

TEST(each_launcher_gives_a_place)
{
    static const struct {
        const char *variables;
        place_t wanted;
    } cases[] = {
        {"", {0, 1, 0, "job", false, ""}},
        {"RANK=captain WORLD_SIZE=1", {0, 1, 0, "job", false, ""}},
        {"RANK=3 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=7", {3, 4, 3, "7", true, "head"}},
        {"RANK=3 WORLD_SIZE=4 MASTER_ADDR=::1 MASTER_PORT=7", {3, 4, 3, "7", false, "::1"}},
        {"PMI_RANK=3 PMI_SIZE=4 PMI_JOBID=9.1", {3, 4, 3, "9.1", false, ""}},
        {"PMIX_RANK=3 MGI_RANK=0 MGI_SIZE=1", {0, 1, 0, "job", false, ""}},
        {"MGI_RANK=1 MGI_SIZE=2 MGI_ROOT=a", {1, 2, 1, "job", false, ""}},
        {"SLURM_STEP_ID=4294967290 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.1.-6",
         {0, 1, 0, "job", false, ""}},
        {SLURM "PMI_RANK=5 PMI_SIZE=8 PMIX_RANK=5 RANK=5 WORLD_SIZE=8",
         {5, 8, 1, "42.3", true, "gpu03-ib"}},
        {SLURM "RANK=9 WORLD_SIZE=16 MASTER_ADDR=head MASTER_PORT=7",
         {9, 16, 9, "7", true, "head"}},
        {SLURM "RANK=0 WORLD_SIZE=1 LOCAL_WORLD_SIZE=1", {0, 1, 0, "job", false, ""}},
        {SLURM "MGI_RANK=2 MGI_SIZE=8", {2, 8, 2, "42.3", false, ""}},
        {"SLURM_JOB_ID=42 SLURM_PROCID=0 SLURM_NTASKS=8", {0, 1, 0, "job", false, ""}},
        {"SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=8", {0, 1, 0, "job", false, ""}},
        {SLURM, {5, 8, 1, "42.3", true, "gpu03-ib"}},
        {SLURM "MGI_RANK=1 MGI_SIZE=2 MGI_JOB=mine", {1, 2, 1, "mine", false, ""}},
        {SLURM "RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8 MASTER_ADDR=head "
               "MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=2",
         {9, 16, 1, "none.29500", true, "head"}},
        {"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=2 "
         "OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE=771 PMIX_RANK=2 RANK=0 WORLD_SIZE=8",
         {2, 4, 2, "771", false, ""}},
        {"PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 I_MPI_HYDRA_UUID=9d-26",
         {3, 4, 1, "9d-26", true, ""}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const mgi_placement_t found = place_under(cases[i].variables);
        const place_t *wanted = &cases[i].wanted;
        assert_int_equal(found.rank, wanted->rank);
        assert_int_equal(found.size, wanted->size);
        assert_int_equal(found.local_rank, wanted->local_rank);
        assert_int_equal(found.spans_hosts, wanted->spans_hosts);
        assert_string_equal(found.job, wanted->job);
        assert_string_equal(found.first_host, wanted->first_host);
    }
}

TEST(options_need_a_name_for_the_job_and_no_launcher)
{
    static const struct {
        const char *variables;
        uint64_t rank_count;
        const char *id;
        mgi_status_t status;
    } cases[] = {
        {"PMIX_RANK=3 RANK=1 WORLD_SIZE=2", 1, NULL, MGI_OK},
        {"PMIX_RANK=3", 2, "an id", MGI_OK},
        {"MGI_RANK=1 MGI_SIZE=2", 0, "an id", MGI_OK},
        {"MGI_JOB=mine", 2, NULL, MGI_OK},
        {SLURM, 16, NULL, MGI_OK},
        {SLURM, 4, NULL, MGI_ERR_INVALID},
        {"", 2, NULL, MGI_ERR_INVALID},
        {"PMIX_RANK=3", 0, "an id", MGI_ERR_INVALID},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        mgi_placement_t placement;
        const mgi_group_options_t options = {sizeof(options), .rank_count = cases[i].rank_count,
                                             .id = cases[i].id};
        set_variables(cases[i].variables);
        assert_status(mgi_placement_choose(&options, &placement), cases[i].status);
    }
}

TEST(addresses_are_read_and_written)
{
    static const char *const cases[][2] = {{"10.0.0.1", "10.0.0.1:7"},
                                           {"10.0.0.1:80", "10.0.0.1:80"},
                                           {"::1", "[::1]:7"},
                                           {"[::1]", "[::1]:7"},
                                           {"[fd00::2]:9", "[fd00::2]:9"},
                                           {"@a:b", "@a:b"},
                                           {"[fe80::2%lo]:9", "[fe80::2%lo]:9"}};
    static const char *const faults[] = {"",       ":80", "10.0.0.1:", "10.0.0.1:65536",
                                         "[::1]x", "@",   "name",      "fe80::2%no-such"};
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
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_launcher_gives_a_place),
        cmocka_unit_test(options_need_a_name_for_the_job_and_no_launcher),
        cmocka_unit_test(addresses_are_read_and_written)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
