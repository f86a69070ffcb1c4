/* Runs tests on groups of several shapes, whose ranks are threads. */
#ifndef MGI_TESTS_WORLD_H
#define MGI_TESTS_WORLD_H

#include "../support/operators.h"

#include "../support/ranks.h"
#include "device/gpu.h"

#include <stdbool.h>

#define MAX_ENDPOINTS 4

typedef struct shape {
    const char *name;
    const char *ranks[2]; /* Each one's endpoints, where G is a GPU. */
    const char *transports;
    bool has_tiny_rings;
} shape_t;

static struct {
    const shape_t *shape;
    int ranks, size;
    int firsts[3]; /* Each rank's first endpoint, and then the size. */
    int devices[MAX_ENDPOINTS];
    char id[MGI_GROUP_ID_BYTES];
    mgi_group_t *groups[2];
    mgi_channel_t *channels[2];
} world;

static inline int endpoints_of(int rank)
{
    return world.firsts[rank + 1] - world.firsts[rank];
}

static inline void on_world(mgi_status_t (*function)(int rank, void *context), void *context,
                            mgi_status_t wanted, const char *words)
{
    on_all_ranks(world.ranks, function, context, wanted, words);
}

static inline mgi_status_t join_world(int rank, void *context __attribute__((unused)))
{
    const mgi_group_options_t options = {
        sizeof(options), (size_t)endpoints_of(rank), .devices = world.devices + world.firsts[rank],
        (uint64_t)rank,  (uint64_t)world.ranks,      world.id};
    const mgi_status_t status = mgi_group_create(&options, &world.groups[rank]);
    return status == MGI_OK ? mgi_channel_create(world.groups[rank], NULL, &world.channels[rank])
                            : status;
}

static inline mgi_status_t leave_world(int rank, void *context __attribute__((unused)))
{
    const mgi_status_t status = mgi_channel_destroy(world.channels[rank]);
    return status == MGI_OK ? mgi_group_destroy(world.groups[rank]) : status;
}

static inline void set_variable(const char *name, const char *value)
{
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
}

static inline int form_world(void **state __attribute__((unused)))
{
    const shape_t *shape = world.shape;
    for (world.ranks = world.size = 0; world.ranks < 2 && shape->ranks[world.ranks];) {
        for (const char *kind = shape->ranks[world.ranks]; *kind; kind++)
            world.devices[world.size++] = *kind == 'G' ? 0 : MGI_CPU;
        world.firsts[++world.ranks] = world.size;
    }
    set_variable("MGI_NETWORK_IFACES", "lo");
    set_variable("MGI_TRANSPORTS", shape->transports);
    set_variable("MGI_SLOT_BYTES", shape->has_tiny_rings ? "4096" : NULL);
    set_variable("MGI_SLOT_COUNT", shape->has_tiny_rings ? "2" : NULL);
    set_variable("MGI_LANES", shape->has_tiny_rings ? "3" : "8");
    assert_ok(mgi_group_id_create(NULL, world.id));
    on_world(join_world, NULL, MGI_OK, NULL);
    return 0;
}

static inline int disband_world(void **state __attribute__((unused)))
{
    on_world(leave_world, NULL, MGI_OK, NULL);
    return 0;
}

/* The program's argument is how the shapes' names start. Gives its exit status. */
static inline int run_on_worlds(const struct CMUnitTest *tests, size_t count, int argc, char **argv)
{
    static const shape_t shapes[] = {
        {"cpu-1", .ranks = {"C"}},
        {"cpu-4-tiny", {"CCCC"}, .has_tiny_rings = true},
        {"cpu-shm", .ranks = {"C", "CC"}},
        {"cpu-tcp", {"CC", "C"}, .transports = "tcp"},
        {"cuda-1", .ranks = {"G"}},
        {"cuda-4", .ranks = {"GGGG"}},
        {"cuda-3-tiny", {"GGG"}, .has_tiny_rings = true},
        {"cuda-mixed-tcp", {"GCG", "C"}, .transports = "tcp"},
    };
    const char *start = argc > 1 ? argv[1] : "cpu";
    const mgi_gpu_ops_t *gpu = NULL;
    if (strstr(start, "cuda") && mgi_gpu_open(&gpu) != MGI_OK) {
        printf("skipped: %s\n", mgi_last_error());
        return EXIT_SKIPPED;
    }
    int failures = 0, runs = 0;
    for (world.shape = shapes; world.shape < shapes + COUNT_OF(shapes); world.shape++) {
        if (strncmp(world.shape->name, start, strlen(start)) != 0)
            continue;
        printf("On %s:\n", world.shape->name);
        failures +=
            _cmocka_run_group_tests(world.shape->name, tests, count, form_world, disband_world);
        runs++;
    }
    return failures || !runs;
}

/* A table of one column of 64 bits, in that device's memory. */
static inline mgi_table_t table_on(int device, const char *format, const void *values, int64_t rows)
{
    lent_t lent;
    mgi_table_t copy;
    const mgi_table_t table = lend(&lent, rows, values, NULL, NULL);
    lent.schemas[0].format = format;
    assert_ok(mgi_table_copy(&table, device, &copy));
    return copy;
}

static inline const void *values_of(const mgi_table_t *table, int column)
{
    return table->array.array.children[column]->buffers[1];
}

#endif
