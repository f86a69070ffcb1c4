/*
 * A path table is followed strictly, so the path with too much weight fills up and the others
 * drain. By Little's law, batches in flight over weight is how long a path keeps a batch. Moving
 * weight until that is the same on all keeps each busy, and lets them end together.
 */
#include "channel/paths/schedule.h"

#include <math.h>
#include <string.h>

/*
 * A path's load adds up its excess, so weights that only added up loads would swing for ever. They
 * answer the latest loads at once, around a trend that learns slowly.
 */
#define PROPORTIONAL_GAIN 0.15
#define INTEGRAL_GAIN 0.02
#define MAX_RATIO 3.0

/* When the receiver is what holds all paths up, this keeps the weights near the plan's. */
#define PULL_TO_PLAN 0.002

/* A planned path keeps one place on the path table, so that it shows when it has got faster. */
#define MIN_WEIGHT (1.0 / MGI_PATH_TABLE_ENTRIES)

void mgi_reweigh(mgi_scheduler_t scheduler, mgi_path_stats_t *paths, mgi_path_memory_t *states,
                 size_t count)
{
    const bool is_adaptive = scheduler == MGI_SCHEDULER_ADAPTIVE;
    double load = 0, used = 0, trends = 0, weights[MGI_PATH_TABLE_PATHS] = {0};
    for (size_t i = 0; i < count; i++) {
        states[i].trend = states[i].trend > 0 ? states[i].trend : paths[i].weight;
        load += states[i].trend > 0 ? states[i].load : 0;
        used += states[i].trend > 0;
        trends += states[i].trend;
    }
    for (size_t i = 0; i < count; i++) {
        mgi_path_memory_t *path = &states[i];
        if (path->trend > 0 && load > 0) {
            const double trend = path->trend / trends,
                         fair = load * (is_adaptive ? trend : 1 / used);
            const double ratio = fmax(fair / fmax(path->load, fair / MAX_RATIO), 1 / MAX_RATIO);
            const double pull = is_adaptive ? pow(paths[i].planned_share / trend, PULL_TO_PLAN) : 1;
            path->trend = fmax(trend * pow(ratio, INTEGRAL_GAIN) * pull, MIN_WEIGHT);
            weights[i] = path->trend * pow(ratio, PROPORTIONAL_GAIN);
        }
        path->load = 0;
    }
    mgi_weights_take(paths, weights, count);
}

bool mgi_weights_take(mgi_path_stats_t *paths, const double *weights, size_t count)
{
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += weights[i] >= 0 ? weights[i] : NAN;
    if (!isfinite(total) || total == 0)
        return false;
    for (size_t i = 0; i < count; i++)
        paths[i].weight = weights[i] / total;
    return true;
}

void mgi_path_table_fill(const mgi_path_stats_t *paths, size_t count,
                         uint64_t path_table[MGI_PATH_TABLE_WORDS])
{
    double deficit[MGI_PATH_TABLE_PATHS] = {0};
    memset(path_table, 0, MGI_PATH_TABLE_WORDS * sizeof(uint64_t));
    for (uint32_t entry = 0; entry < MGI_PATH_TABLE_ENTRIES; entry++) {
        size_t next = 0;
        for (size_t i = 0; i < count; i++) {
            deficit[i] += paths[i].weight;
            next = paths[next].weight == 0 || deficit[i] > deficit[next] ? i : next;
        }
        deficit[next]--;
        path_table[entry / 16] |= (uint64_t)next << entry % 16 * 4;
    }
}
