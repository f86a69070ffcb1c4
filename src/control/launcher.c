#include "control/launcher.h"

#include "base/file.h"
#include "base/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The variables that a launcher sets. */
typedef struct launcher {
    const char *sign; /* Its presence shows the launcher. */
    const char *rank, *size, *local_rank, *local_size;
    const char *job[3];
    const char *first_host;
} launcher_t;

/* Innermost first: torchrun may run under mpirun, and either under Slurm. */
static const launcher_t launchers[] = {
    {"LOCAL_WORLD_SIZE",
     "RANK",
     "WORLD_SIZE",
     "LOCAL_RANK",
     "LOCAL_WORLD_SIZE",
     {"TORCHELASTIC_RUN_ID", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"},
     "MASTER_ADDR"},
    {"OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", NULL},
     "SLURM_JOB_NODELIST"},
    {"MPI_LOCALNRANKS",
     "PMI_RANK",
     "PMI_SIZE",
     "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS",
     {"SLURM_JOB_ID", NULL, NULL},
     "SLURM_JOB_NODELIST"},
    {"SLURM_STEP_NUM_TASKS",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     NULL,
     {"SLURM_JOB_ID", "SLURM_STEP_ID", NULL},
     "SLURM_STEP_NODELIST"},
    {"SLURM_STEP_ID",
     "SLURM_PROCID",
     "SLURM_NTASKS",
     "SLURM_LOCALID",
     NULL,
     {"SLURM_JOB_ID", "SLURM_STEP_ID", NULL},
     "SLURM_STEP_NODELIST"},
};

static const char *variable(const char *name)
{
    const char *text = name ? getenv(name) : NULL;
    return text && *text ? text : NULL;
}

/* Leaves `*value` if the variable is unset. */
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

static mgi_status_t read_launcher(const launcher_t *launcher, mgi_placement_t *placement)
{
    uint64_t local_size, nodes = 1;
    MGI_TRY(read_number(launcher->rank, &placement->rank));
    MGI_TRY(read_number(launcher->size, &placement->size));
    placement->local_rank = placement->rank;
    local_size = placement->size;
    MGI_TRY(read_number(launcher->local_rank, &placement->local_rank));
    MGI_TRY(read_number(launcher->local_size, &local_size));
    MGI_TRY(read_number(launcher->local_size ? NULL : "SLURM_STEP_NUM_NODES", &nodes));
    placement->spans_hosts = local_size < placement->size || nodes > 1;
    if (variable(launcher->first_host))
        first_of(variable(launcher->first_host), placement->first_host,
                 sizeof(placement->first_host));

    mgi_text_t job;
    mgi_text_clear(&job);
    for (int i = 0; i < 3; i++) {
        if (variable(launcher->job[i]))
            mgi_text_add(&job, "%s%.60s", job.length ? "." : "", variable(launcher->job[i]));
    }
    /* With no name from the launcher, the ranks of one host at least have one parent. */
    if (!job.length && !placement->spans_hosts)
        mgi_text_add(&job, "%d", (int)getppid());
    if (job.length)
        snprintf(placement->job, sizeof(placement->job), "%.190s", job.data);
    return MGI_OK;
}

static const launcher_t *find_launcher(void)
{
    for (size_t i = 0; i < sizeof(launchers) / sizeof(launchers[0]); i++) {
        /* Slurm's interactive and batch steps have numbers near 2^32, and one task. */
        const char *step = launchers[i].local_size ? NULL : variable("SLURM_STEP_ID");
        if (variable(launchers[i].sign) && variable(launchers[i].rank) &&
            !(step && strlen(step) > 9))
            return &launchers[i];
    }
    return NULL;
}

mgi_status_t mgi_placement_read(mgi_placement_t *placement)
{
    *placement = (mgi_placement_t){.size = 1, .job = "job"};
    const launcher_t *launcher = find_launcher();
    if (!variable("MGI_RANK") != !variable("MGI_SIZE"))
        return mgi_fail(MGI_ERR_INVALID,
                        "one of MGI_RANK and MGI_SIZE is set; set both, or neither");
    if (variable("MGI_RANK")) {
        MGI_TRY(read_number("MGI_RANK", &placement->rank));
        MGI_TRY(read_number("MGI_SIZE", &placement->size));
        placement->local_rank = placement->rank;
    } else if (launcher) {
        MGI_TRY(read_launcher(launcher, placement));
    }
    if (placement->rank >= placement->size)
        return mgi_fail(MGI_ERR_INVALID,
                        "this is rank %" PRIu64 " of %" PRIu64
                        "; MGI_RANK counts from 0, and must be "
                        "below MGI_SIZE",
                        placement->rank, placement->size);
    const char *job = variable("MGI_JOB");
    if (job && snprintf(placement->job, sizeof(placement->job), "%s", job) >= MGI_JOB_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "MGI_JOB has over %d bytes; shorten it",
                        MGI_JOB_BYTES - 1);
    return MGI_OK;
}

static mgi_status_t read_token(mgi_pool_t *pool, char token[MGI_TOKEN_BYTES])
{
    const char *path = variable("MGI_TOKEN_FILE"), *text = variable("MGI_TOKEN");
    if (!text && path) {
        char *content;
        size_t bytes;
        MGI_TRY_AT(mgi_file_read(pool, path, &content, &bytes), "%s", "MGI_TOKEN_FILE");
        content += strncmp(content, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        content[strcspn(content, "\r\n")] = '\0';
        if (!*(text = content))
            return mgi_fail(MGI_ERR_INVALID, "MGI_TOKEN_FILE: the first line of %s is empty", path);
    }
    if (snprintf(token, MGI_TOKEN_BYTES, "%s", text ? text : "") >= MGI_TOKEN_BYTES)
        return mgi_fail(MGI_ERR_INVALID, "the token has over %d bytes; shorten it",
                        MGI_TOKEN_BYTES - 1);
    return MGI_OK;
}

mgi_status_t mgi_token_read(char token[MGI_TOKEN_BYTES])
{
    mgi_pool_t pool = {0};
    const mgi_status_t status = read_token(&pool, token);
    mgi_pool_release(&pool);
    return status;
}
