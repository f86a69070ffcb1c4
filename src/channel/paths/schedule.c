/*
 * Senders follow the path table strictly, so a path with too much weight fills up while the others
 * drain. By Little's law, a path's batches in flight divided by its weight is proportional to its
 * latency. Moving weight until the latencies are equal keeps every path busy, and makes them finish
 * together.
 */
#include "channel/paths/schedule.h"

#include <math.h>
#include <string.h>

/*
 * A path's load integrates its excess weight, so a purely integral controller would oscillate. This
 * is a PI controller: weights react to the latest loads, around a slowly moving trend.
 */
#define PROPORTIONAL_GAIN 0.15
#define INTEGRAL_GAIN 0.02
#define MAX_RATIO 3.0

/* Keeps the weights near the plan's when the receiver is the bottleneck of all paths. */
#define PULL_TO_PLAN 0.002

/* A planned path keeps at least one table entry, so that its recovery is noticed. */
#define MIN_WEIGHT (1.0 / MGI_PATH_TABLE_ENTRIES)

void mgi_reweigh(mgi_scheduler_t scheduler, mgi_path_stats_t *paths, mgi_path_state_t *states,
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
        mgi_path_state_t *path = &states[i];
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
    mgi_weights_set(paths, weights, count);
}

bool mgi_weights_set(mgi_path_stats_t *paths, const double *weights, size_t count)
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
