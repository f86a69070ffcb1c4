/* Ranks that are child processes on the stand-in driver. Endpoint n is on GPU n. */
#ifndef MGI_TESTS_STAND_IN_RANKS_H
#define MGI_TESTS_STAND_IN_RANKS_H

#include "../support/check.h"
#include "stand_in_cuda.h"

#include "device/gpu.h"

#include <mgi/halo.h>
#include <mgi/hash.h>

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAIT_MS = 60000, SIDE = 8 };

static int first, count; /* This process's endpoints. */
static mgi_group_t *group;
static const mgi_gpu_ops_t *driver;

#define EACH(endpoint) for (int(endpoint) = first; (endpoint) < first + count; (endpoint)++)

/* Gives whether all have passed. */
static inline bool run_ranks(int ranks, void (*run_rank)(int rank, void (*body)(void)),
                             void (*body)(void))
{
    stand_in_share_memory();
    /* An id would start a thread here, and ASan's allocator does not survive a fork beside one. */
    static int jobs;
    char job[64];
    snprintf(job, sizeof(job), "stand-in-%d-%d", (int)getpid(), jobs++);
    setenv("MGI_JOB", job, 1);
    fflush(NULL);
    for (int rank = 0; rank < ranks; rank++) {
        if (fork() != 0)
            continue;
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(WAIT_MS / 1000);
        run_rank(rank, body);
        _exit(0);
    }
    int failures = 0;
    for (int ending; wait(&ending) > 0;)
        failures += ending != 0;
    return failures == 0;
}

static inline uint64_t *allocate_on(int device, size_t words)
{
    static void *memory;
    assert_ok(driver->enter(device));
    assert_ok(driver->allocate(MGI_MEMORY_GPU, words * sizeof(uint64_t), &memory));
    driver->leave();
    return memset(memory, 0, words * sizeof(uint64_t));
}

static inline mgi_channel_t *open_channel(void)
{
    const mgi_channel_options_t options = {sizeof(options), .budget_bytes = 32 << 20};
    mgi_channel_t *channel;
    assert_ok(mgi_channel_create(group, &options, &channel));
    return channel;
}

static inline mgi_transfer_t *launch_on(mgi_channel_t *channel)
{
    const mgi_launch_t launch = {.struct_size = sizeof(launch), .kernel = &stand_in};
    mgi_transfer_t *transfer;
    assert_ok(mgi_transfer_create(channel, 16, NULL, &transfer));
    assert_ok(mgi_transfer_launch_gpu(transfer, &launch, 1));
    return transfer;
}

static inline void meet(void)
{
    assert_ok(mgi_group_all_gather(group, NULL, 0, NULL, 0));
}

static inline uint64_t value_at(const mgi_geometry_t *geometry, mgi_site_t site)
{
    return mgi_hash((uint64_t)((geometry->origin[0] + site.at[0] + SIDE) % SIDE * SIDE +
                               geometry->origin[1] + site.at[1] + 1));
}

/* For a group of two endpoints. */
static inline void check_halo(const char *way, const char *transport)
{
    const mgi_lattice_options_t shape = {sizeof(shape), {SIDE, SIDE}, {1, 0}, .grid = {2, 1}};
    const mgi_halo_field_t field = {sizeof(field), .site_bytes = sizeof(uint64_t)};
    mgi_geometry_t geometries[2] = {MGI_GEOMETRY_INIT, MGI_GEOMETRY_INIT};
    void *fields[2] = {0};
    mgi_lattice_t *lattice;
    mgi_halo_t *halo;
    assert_ok(mgi_lattice_create(group, &shape, &lattice));
    assert_ok(mgi_halo_create(lattice, &field, 1, NULL, &halo));
    EACH (endpoint) {
        mgi_geometry_t *geometry = &geometries[endpoint == 1];
        assert_ok(mgi_lattice_geometry(lattice, endpoint, 0, geometry));
        uint64_t *sites = fields[endpoint] = allocate_on(endpoint, (size_t)geometry->stored_sites);
        for (int64_t n = 0; n < geometry->own_sites; n++) {
            const mgi_site_t site = mgi_site_own(geometry, n);
            sites[mgi_site_index(geometry, site)] = value_at(geometry, site);
        }
    }
    assert_ok(mgi_halo_start(halo, MGI_EVERY, fields + first, NULL));
    assert_ok(mgi_halo_finish(halo, MGI_EVERY, WAIT_MS));
    EACH (endpoint) {
        const mgi_geometry_t *geometry = &geometries[endpoint == 1];
        mgi_halo_path_t path = MGI_HALO_PATH_INIT;
        for (int64_t n = 0; n < 2 * geometry->own_sites; n++) {
            const mgi_site_t site = mgi_site_step(mgi_site_own(geometry, n / 2), 0, n % 2 ? 1 : -1);
            assert_int_equal(((uint64_t *)fields[endpoint])[mgi_site_index(geometry, site)],
                             value_at(geometry, site));
        }
        assert_ok(mgi_halo_path(halo, endpoint, !endpoint, &path));
        assert_string_equal(path.way, way);
        assert_string_equal(path.transport, transport);
    }
    assert_ok(mgi_halo_destroy(halo));
    assert_ok(mgi_lattice_destroy(lattice));
}

#endif
