/* `mgi bench halo`: times updates alone, and overlapped with computation. */
#include "bench.h"

#include "base/thread.h"
#include "work/field.h"
#include "work/print.h"
#include "work/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define UPDATES_PER_ROUND 10

/* The work takes this many times an update's time, so that it could hide a whole update. */
#define WORK_FACTOR 1.25

enum { ALONE, WORK, BOTH, PHASES };

typedef struct bench bench_t;

/* The thread of one CPU endpoint, or of all GPU endpoints. */
typedef struct driver {
    bench_t *bench;
    int index;
    pthread_t thread;
    bool verified;
    uint64_t work_done;
} driver_t;

struct bench {
    const arguments_t *arguments;
    world_t world;
    site_field_t field;
    driver_t drivers[MAX_ENDPOINTS];
    int driver_count;
    pthread_barrier_t barrier;
    uint64_t work_steps;
    double *timings, seconds[PHASES];
};

/* Exits at once, since the other threads would wait for the failed one. */
static void exit_unless(bool ok)
{
    if (!ok)
        _Exit(EXIT_FAILED);
}

/* Does a fixed amount of work, which takes longer if the thread is preempted. */
static void work(driver_t *self, uint64_t steps)
{
    for (uint64_t i = 0; i < steps; i++)
        self->work_done = mgi_hash(self->work_done + i);
}

static void wait_for_all(const driver_t *self)
{
    pthread_barrier_wait(&self->bench->barrier);
    exit_unless(self->index || world_sum(&self->bench->world, NULL, 0));
    pthread_barrier_wait(&self->bench->barrier);
}

static double time_round(driver_t *self, int phase)
{
    const bench_t *bench = self->bench;
    const site_field_t *field = &bench->field;
    const bool is_cpu = bench->world.backend == &backend_cpu;
    const int endpoint = is_cpu ? bench->world.first + self->index : MGI_EVERY;
    wait_for_all(self);
    const double began = seconds_now();
    for (int update = 0; update < UPDATES_PER_ROUND; update++) {
        exit_unless(phase == WORK || succeeded(mgi_halo_start(field->halo, endpoint,
                                                              field->data + self->index, NULL)));
        work(self, phase == ALONE ? 0 : bench->work_steps);
        exit_unless(phase == WORK ||
                    succeeded(mgi_halo_finish(field->halo, endpoint, MGI_FOREVER)));
    }
    for (int i = 0; !is_cpu && i < bench->world.count; i++)
        exit_unless((i && bench->world.devices[i] == bench->world.devices[i - 1]) ||
                    bench->world.backend->finish(bench->world.devices[i]));

    /* Updates run at the pace of the slowest endpoint, so time the work the same way. */
    if (phase == WORK)
        wait_for_all(self);
    return (seconds_now() - began) / UPDATES_PER_ROUND;
}

/* Interleaves the phases from `first` to `last`. */
static void time_phases(driver_t *self, int first, int last)
{
    bench_t *bench = self->bench;
    const uint64_t repeat = bench->arguments->repeat;
    const int end = bench->driver_count == 1 ? bench->world.count : self->index + 1;
    for (int i = self->index; i < end; i++)
        exit_unless(field_fill(&bench->field, i, (uint64_t)last + 1));
    for (uint64_t round = 0; round <= repeat; round++) {
        for (int phase = first; phase <= last; phase++) {
            const double seconds = time_round(self, phase);
            if (self->index == 0)
                bench->timings[(uint64_t)phase * repeat + (round ? round - 1 : 0)] = seconds;
        }
    }
    for (int i = self->index; i < end; i++)
        exit_unless(field_check(&bench->field, i, (uint64_t)last + 1, &self->verified));
    for (int phase = first; self->index == 0 && phase <= last; phase++)
        bench->seconds[phase] = median(bench->timings + (uint64_t)phase * repeat, repeat);
}

/* Rank 0 calibrates the amount of work for all endpoints. */
static void calibrate_work(driver_t *self)
{
    enum { STEPS = 2000000 };
    bench_t *bench = self->bench;
    const double began = seconds_now();
    work(self, STEPS);
    bench->work_steps =
        bench->world.first
            ? 0
            : (uint64_t)(STEPS * WORK_FACTOR * bench->seconds[ALONE] / (seconds_now() - began));
    exit_unless(world_sum(&bench->world, &bench->work_steps, 1));
}

static void *drive(void *argument)
{
    driver_t *self = argument;
    time_phases(self, ALONE, ALONE);
    if (!has_option(self->bench->arguments, OPTION_OVERLAP))
        return NULL;
    if (self->index == 0)
        calibrate_work(self);
    time_phases(self, WORK, BOTH);
    return NULL;
}

static bool measure(bench_t *bench)
{
    const int count = bench->driver_count =
        bench->world.backend == &backend_cpu ? bench->world.count : 1;
    uint64_t wrong = 0;
    exit_unless((bench->timings = calloc(PHASES * bench->arguments->repeat, sizeof(double))));
    pthread_barrier_init(&bench->barrier, NULL, (unsigned)count);
    for (int i = 0; i < count; i++) {
        driver_t *driver = &bench->drivers[i];
        *driver = (driver_t){bench, i, .verified = true};
        exit_unless(succeeded(mgi_thread_start(&driver->thread, "mgi-endpoint", drive, driver)));
    }
    for (int i = 0; i < count; i++) {
        pthread_join(bench->drivers[i].thread, NULL);
        wrong += !bench->drivers[i].verified;
    }
    pthread_barrier_destroy(&bench->barrier);
    free(bench->timings);
    exit_unless(world_sum(&bench->world, &wrong, 1));
    return wrong == 0;
}

static json_t *list_paths(const bench_t *bench)
{
    const world_t *world = &bench->world;
    json_t *paths = json_array();
    mgi_halo_path_t path = MGI_HALO_PATH_INIT;
    for (int source = world->first; source < world->first + world->count; source++) {
        for (int far = 0; far < world->size; far++) {
            if (mgi_halo_path(bench->field.halo, source, far, &path) == MGI_OK)
                json_array_append_new(
                    paths, json_pack("{s:i, s:i, s:s, s:s, s:I, s:s?}", "src", source, "dst", far,
                                     "name", path.way, "transport", path.transport, "bytes",
                                     (json_int_t)path.bytes, "why_staged", path.why_staged));
        }
    }
    exit_unless(world_concat_json(world, &paths));
    return paths;
}

static json_t *describe(const bench_t *bench, bool verified)
{
    const world_t *world = &bench->world;
    const int *grid = bench->field.grid;
    const double *seconds = bench->seconds;
    json_t *paths = list_paths(bench), *path;
    double bytes = 0, remote = 0;
    size_t i;
    json_array_foreach (paths, i, path) {
        bytes += (double)number_at(path, "bytes");
        remote +=
            number_at(path, "src") == number_at(path, "dst") ? 0 : (double)number_at(path, "bytes");
    }
    json_t *result =
        json_pack("{s:s, s:s, s:i, s:i, s:b, s:b, s:[iiii], s:I, s:I, s:I, s:f, s:f, s:f, s:o}",
                  "scenario", "halo", "device", world->backend->name, "endpoints", world->size,
                  "processes", mgi_group_rank_count(world->group), "shared_gpu",
                  world->shares_a_gpu, "verified", verified, "grid", grid[0], grid[1], grid[2],
                  grid[3], "extent", (json_int_t)bench->field.geometries->extents[0], "site_bytes",
                  (json_int_t)bench->field.site_bytes, "bytes", (json_int_t)bytes, "seconds",
                  seconds[ALONE], "gb_per_s", bytes / seconds[ALONE] / 1e9, "remote_gb_per_s",
                  remote / seconds[ALONE] / 1e9, "paths", paths);
    if (has_option(bench->arguments, OPTION_OVERLAP)) {
        json_object_set_new(result, "work_seconds", json_real(seconds[WORK]));
        json_object_set_new(result, "overlapped_seconds", json_real(seconds[BOTH]));
        json_object_set_new(result, "hidden_share",
                            json_real(1 - (seconds[BOTH] - seconds[WORK]) / seconds[ALONE]));
    }
    return result;
}

static void print_text(const bench_t *bench, const json_t *result)
{
    const int *grid = bench->field.grid;
    const json_t *hidden = json_object_get(result, "hidden_share");
    printf("halo: %d %s endpoints%s as %d x %d x %d x %d, each with %lld^4 sites of %" PRIu64
           " B\n",
           bench->world.size, bench->world.backend->name,
           bench->world.shares_a_gpu ? " (sharing a GPU)" : "", grid[0], grid[1], grid[2], grid[3],
           number_at(result, "extent"), bench->field.site_bytes);
    printf("  %.1f us an update; %.3f GB/s, of which %.3f GB/s between endpoints\n",
           bench->seconds[ALONE] * 1e6, json_real_value(json_object_get(result, "gb_per_s")),
           json_real_value(json_object_get(result, "remote_gb_per_s")));
    if (hidden)
        printf("  %.1f us of work hides %.0f%% of it\n", bench->seconds[WORK] * 1e6,
               100 * json_real_value(hidden));
    bench_print_end(NULL, json_is_true(json_object_get(result, "verified")));
}

int bench_halo(const arguments_t *arguments)
{
    static bench_t bench;
    world_t *world = &bench.world;
    bench.arguments = arguments;
    bool ok = world_open_group(world, (int)arguments->endpoints, 4, arguments->device) &&
              field_open(&bench.field, world,
                         has_option(arguments, OPTION_EXTENT) ? arguments->extent
                         : world->backend == &backend_cpu     ? 16
                                                              : 32,
                         has_option(arguments, OPTION_ROW_BYTES) ? arguments->row_bytes : 72);
    if (ok) {
        json_t *result = describe(&bench, ok = measure(&bench));
        if (world->first == 0 && has_option(arguments, OPTION_JSON))
            ok &= print_json(json_incref(result));
        else if (world->first == 0)
            print_text(&bench, result);
        json_decref(result);
    }
    field_close(&bench.field);
    return world_close(world) && ok ? EXIT_DONE : EXIT_FAILED;
}
