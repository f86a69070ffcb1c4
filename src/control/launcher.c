#include "control/launcher.h"

#include "base/settings.h"
#include "control/hydra.h"
#include "topo/discover.h"

#include <mgi/hash.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Slurm's interactive, batch and extern steps have numbers above this, and one task. */
#define LAST_SLURM_STEP 0xfffffff0U

typedef enum launcher_kind { OTHER, TORCH, HYDRA, SLURM } launcher_kind_t;

/* The variables that a launcher sets. */
typedef struct launcher {
    launcher_kind_t kind;
    const char *rank, *size, *local_rank, *local_size;
    const char *job[2];
    const char *first_host;
    /* If this variable is set, the launcher is the innermost, whatever its size. */
    const char *marker;
} launcher_t;

/*
 * Innermost first: torchrun may run under mpirun, and either under Slurm. Among launchers with no
 * `marker` the largest job wins, since a script may set their variables around a launcher or inside
 * one.
 *
 * TORCHELASTIC_RESTART_COUNT is not part of a job's name, since each host counts only its own
 * failures.
 */
static const launcher_t launchers[] = {
    {TORCH, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
     .job = {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}, "MASTER_ADDR", "LOCAL_WORLD_SIZE"},
    {OTHER, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"},
     "SLURM_JOB_NODELIST", "OMPI_COMM_WORLD_SIZE"},
    {HYDRA, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
     .job = {"I_MPI_HYDRA_UUID"}, "SLURM_JOB_NODELIST", "MPI_LOCALNRANKS"},
    {SLURM, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, "SLURM_STEP_NODELIST"},
    {SLURM, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}, "SLURM_STEP_NODELIST"},
    {TORCH, "RANK", "WORLD_SIZE", "LOCAL_RANK", .job = {"MASTER_PORT"}, "MASTER_ADDR"},
    {OTHER, "PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE", .job = {"PMI_JOBID"}},
    {OTHER, "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK",
     .local_size = "MV2_COMM_WORLD_LOCAL_SIZE"},
    {OTHER, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", .local_rank = "FLUX_TASK_LOCAL_ID"},
    {OTHER, "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK",
     .local_size = "HOROVOD_LOCAL_SIZE"},
};

/* These launchers export a rank, but tell the job's size only to their own libraries. */
static const char *const ranks_with_no_size[] = {"PMIX_RANK", "PMI_ID", "PALS_RANKID",
                                                 "ALPS_APP_PE"};

static const char *variable(const char *name)
{
    const char *text = name ? getenv(name) : NULL;
    return text && *text ? text : NULL;
}

/* Leaves `*value` unchanged if the variable is unset. */
static mgi_status_t read_number(const char *name, uint64_t *value)
{
    const char *text = variable(name);
    if (text && !mgi_parse_number(text, value))
        return mgi_fail(MGI_ERR_INVALID, "%s is '%s'; it must be a whole number", name, text);
    return MGI_OK;
}

/* Slurm writes "gpu[03-05,09]-ib,login1", of which the first is gpu03-ib. */
static void first_of(const char *list, char *host, size_t room)
{
    size_t length = 0;
    bool is_inside = false, skips = false;
    for (; *list && (is_inside || *list != ',') && length + 1 < room; list++) {
        if (*list == '[' || *list == ']') {
            is_inside = *list == '[';
            skips = false;
        } else if (is_inside && (*list == '-' || *list == ',')) {
            skips = true;
        } else if (!skips) {
            host[length++] = *list;
        }
    }
    host[length] = '\0';
}

/* Returns 0 if the variable is unset or not a number, since names such as RANK have other uses. */
static uint64_t number_in(const char *name)
{
    uint64_t value;
    return variable(name) && mgi_parse_number(variable(name), &value) ? value : 0;
}

static bool starts_with(const char *text, const char *start)
{
    return text && strncmp(text, start, strlen(start)) == 0;
}

static bool is_present(const launcher_t *launcher)
{
    if (!variable(launcher->rank) || !variable(launcher->size))
        return false;
    if (launcher->kind != SLURM)
        return launcher->marker ? variable(launcher->marker) != NULL
                                : number_in(launcher->size) > 1;
    /* SLURM_NTASKS is the whole allocation's, unless srun has set it and nothing better. */
    const bool is_step = strcmp(launcher->size, "SLURM_NTASKS") != 0 ||
                         (variable("SLURM_STEP_ID") && !variable("SLURM_STEP_NUM_TASKS"));
    return is_step && number_in("SLURM_STEP_ID") <= LAST_SLURM_STEP;
}

static const launcher_t *find_launcher(void)
{
    const launcher_t *found = NULL;
    for (const launcher_t *at = launchers; at < launchers + COUNT_OF(launchers); at++) {
        if (is_present(at) &&
            (!found || (!found->marker && number_in(at->size) > number_in(found->size))))
            found = at;
    }
    return found;
}

/* Returns a variable that indicates a job which `launcher` does not account for; or NULL. */
static const char *find_stray_variable(const launcher_t *launcher)
{
    if (launcher && launcher->marker)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(ranks_with_no_size); i++) {
        const char *name = ranks_with_no_size[i];
        const bool is_same_job =
            (launcher && number_in(launcher->size) > 1 &&
             number_in(launcher->rank) == number_in(name)) ||
            (starts_with(name, "PMIX") && starts_with(variable("PMIX_NAMESPACE"), "slurm.pmix."));
        if (variable(name) && !is_same_job)
            return name;
    }
    for (const launcher_t *at = launchers; !launcher && at < launchers + COUNT_OF(launchers);
         at++) {
        if (at->kind != SLURM && number_in(at->size) > 1)
            return at->size;
        if (number_in(at->rank) || number_in(at->local_rank))
            return number_in(at->rank) ? at->rank : at->local_rank;
    }
    return NULL;
}

static bool is_loopback(const char *host)
{
    return starts_with(host, "127.") || strcmp(host, "localhost") == 0 || strcmp(host, "::1") == 0;
}

static mgi_status_t read_hosts(const launcher_t *launcher, mgi_placement_t *placement)
{
    const char *hosts = variable(launcher->first_host);
    uint64_t local_size = placement->size, nodes = 1;
    MGI_TRY(read_number(launcher->local_size, &local_size));
    MGI_TRY(read_number(launcher->kind == SLURM ? "SLURM_STEP_NUM_NODES" : NULL, &nodes));
    if (hosts && launcher->kind == TORCH)
        snprintf(placement->first_host, sizeof(placement->first_host), "%s", hosts);
    else if (hosts)
        first_of(hosts, placement->first_host, sizeof(placement->first_host));
    /* Without torchrun, only MASTER_ADDR says where the other ranks may be. */
    placement->spans_hosts =
        local_size < placement->size || nodes > 1 ||
        (launcher->kind == TORCH && !launcher->marker && hosts && !is_loopback(hosts));
    return MGI_OK;
}

/* A shared controller may see the same job name from launchers on different hosts. */
static mgi_status_t mark_launch(const launcher_t *launcher, mgi_placement_t *placement)
{
    char host[MGI_MAX_NAME_BYTES + 1] = "";
    if (variable("MGI_CONTROLLER") && launcher->kind != SLURM && !placement->spans_hosts)
        MGI_TRY(mgi_host_name(host));
    const char *scope =
        variable("MGI_CONTROLLER") && placement->spans_hosts ? placement->first_host : host;
    placement->launch = mgi_hash_more(mgi_hash_bytes(placement->job, strlen(placement->job)),
                                      mgi_hash_bytes(scope, strlen(scope)));
    return MGI_OK;
}

static mgi_status_t read_launcher(const launcher_t *launcher, mgi_placement_t *placement)
{
    placement->source = launcher->size;
    MGI_TRY(read_number(launcher->rank, &placement->rank));
    MGI_TRY(read_number(launcher->size, &placement->size));
    placement->local_rank = placement->rank;
    MGI_TRY(read_number(launcher->local_rank, &placement->local_rank));
    MGI_TRY(read_hosts(launcher, placement));

    mgi_text_t job;
    mgi_text_clear(&job);
    for (size_t i = 0; i < COUNT_OF(launcher->job); i++) {
        if (variable(launcher->job[i]))
            mgi_text_add(&job, "%s%.90s", job.length ? "." : "", variable(launcher->job[i]));
    }
    if (!job.length && launcher->kind == HYDRA)
        mgi_hydra_name_job(placement->spans_hosts, &job);
    snprintf(placement->job, sizeof(placement->job), "%.190s", job.data);
    return job.length ? mark_launch(launcher, placement) : MGI_OK;
}

/* A subset of a job cannot use the launcher's job name, since another subset would have it too. */
static void override_rank(mgi_placement_t *placement, uint64_t rank, uint64_t size,
                          const char *source)
{
    if (placement->size == 1 || size < placement->size)
        *placement->job = '\0';
    if (size != placement->size || variable("MGI_JOB"))
        placement->launch = 0;
    placement->rank = rank;
    placement->size = size;
    placement->source = source;
}

static mgi_status_t read_own_variables(mgi_placement_t *placement)
{
    uint64_t rank = 0, size = 1;
    MGI_TRY(read_number("MGI_RANK", &rank));
    MGI_TRY(read_number("MGI_SIZE", &size));
    if (size != placement->size) /* A script may be making one job of several launches. */
        *placement->job = '\0';
    override_rank(placement, rank, size, "MGI_SIZE");
    placement->local_rank = rank;
    placement->spans_hosts = false;
    *placement->first_host = '\0';
    /*
     * MGI_RUN_ID starts with its run's size. It is ignored if that differs, so that a script can
     * make one job of several runs.
     */
    const char *run = variable("MGI_RUN_ID");
    if (run && strtoull(run, NULL, 10) == size)
        placement->launch = mgi_hash_bytes(run, strlen(run));
    return MGI_OK;
}

static mgi_status_t name_job(mgi_placement_t *placement, bool needs_name)
{
    const char *job = variable("MGI_JOB");
    if (job && snprintf(placement->job, sizeof(placement->job), "%s", job) >= MGI_JOB_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "MGI_JOB has over %d bytes; shorten it",
                        MGI_JOB_BYTES - 1);
    if (*placement->job)
        return MGI_OK;
    if (needs_name && !(variable("MGI_ROOT") && !variable("MGI_CONTROLLER")))
        return mgi_fail(MGI_ERR_INVALID,
                        "%s makes this rank %" PRIu64 " of %" PRIu64 ", but nothing names its job, "
                        "so it could join another; set MGI_JOB to a name that only this job's "
                        "ranks have, and across hosts set MGI_ROOT",
                        placement->source, placement->rank, placement->size);
    snprintf(placement->job, sizeof(placement->job), "job");
    return MGI_OK;
}

mgi_status_t mgi_placement_choose(const mgi_group_options_t *options, mgi_placement_t *placement)
{
    *placement = (mgi_placement_t){.size = 1, .source = "no launcher"};
    if (options->rank_count == 1)
        return MGI_OK;
    const launcher_t *launcher = find_launcher();
    const char *stray = find_stray_variable(launcher);
    if (!variable("MGI_RANK") != !variable("MGI_SIZE"))
        return mgi_fail(MGI_ERR_INVALID,
                        "one of MGI_RANK and MGI_SIZE is set; set both, or neither");
    if (stray && !variable("MGI_RANK") && !options->rank_count)
        return mgi_fail(MGI_ERR_INVALID,
                        "%s is %s, so this process is part of a job, but its rank or the job's "
                        "size is unknown; set MGI_RANK, MGI_SIZE and MGI_JOB, or MGI_RANK=0 and "
                        "MGI_SIZE=1 to run alone",
                        stray, variable(stray));
    /* With MGI_RANK the launcher only supplies a name, so its errors are ignored. */
    const mgi_status_t status = launcher ? read_launcher(launcher, placement) : MGI_OK;
    MGI_TRY(variable("MGI_RANK") ? read_own_variables(placement) : status);
    if (options->rank_count) {
        placement->local_rank = placement->size > 1 ? placement->local_rank : options->rank;
        override_rank(placement, options->rank, options->rank_count, "rank_count");
    }
    if (placement->rank >= placement->size)
        return mgi_fail(MGI_ERR_INVALID,
                        "this is rank %" PRIu64 " of %" PRIu64 "; ranks count from 0, and must be "
                        "below %s",
                        placement->rank, placement->size, placement->source);
    if (options->id)
        placement->launch = 0;
    return name_job(placement, placement->size > 1 && !options->id);
}

mgi_status_t mgi_placement_read(mgi_placement_t *placement)
{
    return mgi_placement_choose(&(mgi_group_options_t)MGI_GROUP_OPTIONS_INIT, placement);
}
