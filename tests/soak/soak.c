/*
 * Looks for growth in this process, which is rank 0: first within one long-lived group, and then
 * across many, of which some end with the death of rank 1. It also checks that idle groups sleep.
 *
 * Usage: soak SECONDS auto|cpu|cuda
 */
#include "../support/usage.h"
#include "rounds.h"

#include "../message/breaker.h"
#include "device/gpu.h"
#include "work/print.h"

#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define ROUNDS_EACH_LOOK 12
#define MAX_IDLE_SHARE 0.02
#define EXIT_SKIPPED 77

/* The least in each third of a phase. After the first, only a leak raises it. */
typedef struct watch {
    const char *name;
    double began, seconds;
    int third;
    int looks[3];
    usage_t least[3];
} watch_t;

enum order { PLAY, STOP, DIE };

static era_t era = {.break_a_rail = break_a_rail};
static char *device_name;
static mgi_device_kind_t device_kind;

/* Gives whether the phase is over. */
static bool look(watch_t *watch)
{
    const usage_t now = usage_now();
    const int third = watch->third;
    for (int i = 0; i < MEASURES; i++) {
        if (!watch->looks[third] || now.of[i] < watch->least[third].of[i])
            watch->least[third].of[i] = now.of[i];
    }
    watch->third += ++watch->looks[third] >= 3 &&
                    seconds_now() - watch->began > watch->seconds * (third + 1) / 3;
    return watch->third == 3;
}

static bool is_flat(const watch_t *watch)
{
    static const char *const names[MEASURES] = {"descriptors", "threads", "mappings", "heap KiB",
                                                "resident KiB"};

    /* A broken connection is down for a while, and buffers follow the sizes that are drawn. */
    static const int64_t slack[MEASURES] = {2, 0, 16, 512, 32768};
    bool flat = true;
    printf("%s, %d looks:\n", watch->name, watch->looks[0] + watch->looks[1] + watch->looks[2]);
    for (int i = 0; i < MEASURES; i++) {
        const bool grew = watch->least[2].of[i] > watch->least[1].of[i] + slack[i];
        printf("  %-13s %8" PRId64 " %8" PRId64 " %8" PRId64 "%s\n", names[i],
               watch->least[0].of[i], watch->least[1].of[i], watch->least[2].of[i],
               grew ? "  GREW" : "");
        flat &= !grew;
    }
    return flat;
}

static bool play_some(uint64_t *order)
{
    bool ok = true;
    for (int round = 0; ok && round < ROUNDS_EACH_LOOK; round++)
        ok = era_play(&era);
    return ok && world_sum(&era.world, order, 1);
}

static int be_partner(const char *id, uint64_t seed)
{
    uint64_t order = PLAY;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    bool ok = era_open(&era, id, 1, device_kind, seed);
    while (ok && order == PLAY)
        ok = play_some(&order);
    if (order == DIE)
        raise(SIGKILL);
    return !(era_close(&era) && ok);
}

static bool sleeps(const char *transports)
{
    usleep(200000);
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    const double used = cpu_seconds();
    sleep(1);
    const double share = cpu_seconds() - used;
    getrusage(RUSAGE_SELF, &after);
    printf("idle over %s: %.2f%% of a core, and %ld wake-ups in a second\n", transports,
           100 * share, after.ru_nvcsw - before.ru_nvcsw);
    return share < MAX_IDLE_SHARE || print_failure("an idle group uses the CPU");
}

static bool survive(void)
{
    mgi_transfer_t *transfer = NULL;
    mgi_status_t status = mgi_transfer_create(era.world.channel, 16, NULL, &transfer);
    if (status == MGI_OK)
        status = mgi_transfer_wait(transfer, MGI_FOREVER);
    return (status == MGI_ERR_PEER || print_failure("a death gave: %s", mgi_last_error())) &&
           succeeded(mgi_transfer_destroy(transfer));
}

/* With `watch` it lasts for that whole phase. */
static bool live(uint64_t seed, watch_t *watch, uint64_t ending)
{
    static const char *const transports[] = {"tcp", "ipc,shm", "ucx"};
    char id[MGI_GROUP_ID_BYTES], seed_text[24];
    char *const arguments[] = {"soak", seed_text, device_name, id, NULL};
    pid_t partner;
    snprintf(seed_text, sizeof(seed_text), "%" PRIu64, seed);
    setenv("MGI_TRANSPORTS", transports[seed % 3], 1);
    if (!succeeded(mgi_group_id_create(NULL, id)) ||
        posix_spawn(&partner, "/proc/self/exe", NULL, NULL, arguments, environ) != 0)
        return print_failure("cannot start rank 1");

    bool ok = era_open(&era, id, 0, device_kind, seed);
    for (uint64_t order = PLAY; ok && order == PLAY;) {
        order = watch && !look(watch) ? PLAY : ending;
        if (seed < 3 && order != PLAY)
            ok = sleeps(transports[seed]);

        /* The partner may die before its answer has arrived. */
        ok = ok && (play_some(&order) || order == DIE);
    }
    ok = ok && (ending != DIE || survive()) && era_close(&era);
    int status = -1;
    if (!ok)
        kill(partner, SIGKILL);
    waitpid(partner, &status, 0);
    return (ok && status == (ending == DIE ? SIGKILL : 0)) ||
           print_failure("group %" PRIu64 " failed; rank 1 had status %d", seed, status);
}

int main(int argc, char **argv)
{
    const mgi_gpu_ops_t *gpus;
    if (argc < 3)
        return !print_failure("usage: soak SECONDS auto|cpu|cuda");
    device_name = argv[2];
    device_kind = strcmp(device_name, "cpu") == 0 ? MGI_DEVICE_CPU : MGI_DEVICE_AUTO;
    if (strcmp(device_name, "cuda") == 0 && mgi_gpu_open(&gpus) != MGI_OK) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_TIMEOUT_MS", "60000", 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 3)
        return be_partner(argv[3], strtoull(argv[1], NULL, 10));

    /* Left to itself, glibc raises this and keeps freed megabytes, which look like a slow leak. */
    mallopt(M_MMAP_THRESHOLD, 128 << 10);

    const double half = strtod(argv[1], NULL) / 2;
    watch_t within = {.name = "within one group", .began = seconds_now(), .seconds = half};
    bool ok = live(0, &within, STOP);
    watch_t across = {.name = "across groups", .began = seconds_now(), .seconds = half};
    uint64_t groups = 1;
    for (; ok && !look(&across); groups++)
        ok = live(groups, NULL, groups % 2 ? STOP : DIE);
    printf("%" PRIu64 " groups, of which %" PRIu64 " lost a rank\n", groups, (groups - 1) / 2);
    for (const kind_of_round_t *kind = kinds_of_round; kind->name; kind++)
        printf("%" PRIu64 " %s\n", kind->played, kind->name);
    if (!ok)
        return 1;
    ok = is_flat(&within);
    return !(is_flat(&across) && ok);
}
