/* The schedulers, on paths that are queues with known rates. */
#include "../support/check.h"

#include "channel/paths/schedule.h"

#include <mgi/hash.h>

#include <math.h>

#define PATHS 4
#define SLOTS 24

static uint32_t path_at(const uint64_t *path_table, uint32_t place)
{
    return path_table[place % MGI_PATH_TABLE_ENTRIES / 16] >> place % 16 * 4 & 15;
}

TEST(any_run_of_a_path_table_is_near_the_weights)
{
    for (uint64_t seed = 0; seed < 200; seed++) {
        const size_t count = 1 + seed % MGI_PATH_TABLE_PATHS;
        mgi_path_stats_t paths[MGI_PATH_TABLE_PATHS];
        double weights[MGI_PATH_TABLE_PATHS], seen[MGI_PATH_TABLE_PATHS] = {0};
        uint64_t path_table[MGI_PATH_TABLE_WORDS];
        for (size_t i = 0; i < count; i++)
            weights[i] = (double)(mgi_hash_more(seed, i) % 5 + (i == seed % count));
        assert_true(mgi_weights_set(paths, weights, count));
        mgi_path_table_fill(paths, count, path_table);
        for (uint32_t place = 0; place < MGI_PATH_TABLE_ENTRIES; place++) {
            assert_true(path_at(path_table, place) < count &&
                        weights[path_at(path_table, place)] > 0);
            seen[path_at(path_table, place)]++;
            for (size_t i = 0; i < count; i++)
                assert_true(fabs(seen[i] - paths[i].weight * (place + 1)) < 2);
        }
    }
}

TEST(weights_that_make_no_sense_change_nothing)
{
    const double wrong[][2] = {{0, 0}, {-1, 3}, {NAN, 1}, {1, INFINITY}, {1e308, 1e308}};
    mgi_path_stats_t paths[2] = {{.weight = 0.25}, {.weight = 0.75}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_false(mgi_weights_set(paths, wrong[i], 2));
        assert_true(paths[0].weight == 0.25 && paths[1].weight == 0.75);
    }
}

/* Gives the share of the paths' capacity that the second half of a run uses. */
static double simulate(mgi_scheduler_t scheduler, const double *planned, const double *rates)
{
    mgi_path_stats_t paths[PATHS];
    mgi_path_state_t memories[PATHS] = {0};
    double queued[PATHS] = {0}, delivered = 0, capacity = 0;
    uint64_t path_table[MGI_PATH_TABLE_WORDS];
    mgi_weights_set(paths, planned, PATHS);
    for (size_t i = 0; i < PATHS; i++)
        paths[i].planned_share = paths[i].weight;
    for (uint32_t tick = 0, place = 0; tick < 1000; tick++) {
        mgi_path_table_fill(paths, PATHS, path_table);
        while (queued[path_at(path_table, place)] < SLOTS)
            queued[path_at(path_table, place++)]++;
        for (size_t i = 0; i < PATHS; i++) {
            memories[i].load = queued[i];
            delivered += tick < 500 ? 0 : fmin(queued[i], rates[i]);
            capacity += tick < 500 ? 0 : rates[i];
            queued[i] -= fmin(queued[i], rates[i]);
        }
        if (scheduler != MGI_SCHEDULER_WEIGHTED)
            mgi_reweigh(scheduler, paths, memories, PATHS);
    }
    return delivered / capacity;
}

TEST(wrong_rates_correct_themselves)
{
    const double equal[PATHS] = {2, 2, 2, 2}, unequal[PATHS] = {4, 2, 2, 0.5};
    const double reversed[PATHS] = {0.5, 2, 2, 4};
    assert_true(simulate(MGI_SCHEDULER_WEIGHTED, unequal, unequal) > 0.95);
    assert_true(simulate(MGI_SCHEDULER_WEIGHTED, equal, unequal) < 0.3);
    for (int i = 0; i < 2; i++) {
        const mgi_scheduler_t scheduler = i ? MGI_SCHEDULER_ADAPTIVE : MGI_SCHEDULER_LEAST_LOADED;
        assert_true(simulate(scheduler, equal, unequal) > 0.95);
        assert_true(simulate(scheduler, reversed, unequal) > 0.95);
        assert_true(simulate(scheduler, unequal, equal) > 0.95);
    }
}

int main(void)
{
    const struct CMUnitTest schedule[] = {
        cmocka_unit_test(any_run_of_a_path_table_is_near_the_weights),
        cmocka_unit_test(weights_that_make_no_sense_change_nothing),
        cmocka_unit_test(wrong_rates_correct_themselves),
    };
    return cmocka_run_group_tests(schedule, NULL, NULL);
}
