#include "work/workload.h"

#include "work/paths.h"
#include "work/say.h"

#include <stdlib.h>

static bool expect(workload_t *workload, int source, const table_t *table, const recipe_t *recipe)
{
    const team_t *team = workload->team;
    const run_t to = team->destinations;
    const int device = team->devices[source - team->first];
    digest_t whole = {0, 0};
    if (workload->job.routing == ROUTE_BY_KEY)
        return team->backend->make_table(device, table, recipe, to.count,
                                         workload->expected + to.first);
    if (!team->backend->make_table(device, table, recipe, 1, &whole))
        return false;
    for (int endpoint = to.first; endpoint < to.first + to.count; endpoint++) {
        if (workload->job.routing == ROUTE_TO_EVERY || endpoint == source + 1) {
            workload->expected[endpoint].rows += whole.rows;
            workload->expected[endpoint].sum += whole.sum;
        }
    }
    return true;
}

static bool make_table(workload_t *workload, int endpoint, recipe_t recipe, uint64_t rows)
{
    const team_t *team = workload->team;
    const backend_t *backend = team->backend;
    const int device = team->devices[endpoint - team->first];
    table_t *table = &workload->job.tables[endpoint - team->first];
    recipe.seed = mgi_hash_more(recipe.seed, (uint64_t)endpoint);
    const uint64_t bytes =
        recipe.row_bytes ? rows * recipe.row_bytes : record_offset(recipe.seed, rows);

    table->rows = rows;
    workload->bytes += bytes;
    table->data = backend->allocate(device, bytes);
    if (!table->data)
        return false;
    table->offsets =
        backend->allocate(device, recipe.row_bytes ? 0 : (rows + 1) * sizeof(uint64_t));
    table->received = backend->allocate(device, sizeof(digest_t));
    return table->offsets && table->received && expect(workload, endpoint, table, &recipe);
}

bool workload_make(workload_t *workload, const team_t *team, recipe_t recipe, routing_t routing,
                   uint64_t bytes)
{
    const uint64_t row_bytes = recipe.row_bytes ? recipe.row_bytes : MEAN_RECORD_BYTES;
    const uint64_t size = (uint64_t)team->size, sources = (uint64_t)team->sources.count;
    const uint64_t copies = routing == ROUTE_TO_EVERY ? (uint64_t)team->destinations.count : 1;
    *workload = (workload_t){.team = team,
                             .job.first = team->first,
                             .job.row_bytes = recipe.row_bytes,
                             .job.routing = routing,
                             .rows = bytes / row_bytes + (bytes % row_bytes != 0)};
    for (int i = 0; i < team->count; i++) {
        const int endpoint = team->first + i;
        progress_show("making rows", (uint64_t)i, (uint64_t)team->count);
        const uint64_t rows =
            workload->rows / sources +
            ((uint64_t)(endpoint - team->sources.first) < workload->rows % sources);
        if (!make_table(workload, endpoint, recipe, run_has(team->sources, endpoint) ? rows : 0))
            return false;
    }
    uint64_t sums[2 * MGI_MAX_ENDPOINTS];
    memcpy(sums, workload->expected, sizeof(sums));
    const bool ok = team_sum(team, sums, 2 * size) && team_sum(team, &workload->bytes, 1);
    memcpy(workload->expected, sums, sizeof(sums));
    workload->rows *= copies;
    workload->bytes *= copies;
    return ok;
}

void workload_free(workload_t *workload)
{
    for (int endpoint = 0; workload->team && endpoint < workload->team->count; endpoint++) {
        const table_t *table = &workload->job.tables[endpoint];
        workload->team->backend->release(table->data);
        workload->team->backend->release(table->offsets);
        workload->team->backend->release(table->received);
    }
}

bool workload_reset(const workload_t *workload)
{
    const digest_t nothing = {0, 0};
    for (int endpoint = 0; endpoint < workload->team->count; endpoint++) {
        if (!workload->team->backend->copy(workload->job.tables[endpoint].received, &nothing,
                                           sizeof(nothing)))
            return false;
    }
    return true;
}

bool workload_matches(const workload_t *workload)
{
    for (int endpoint = 0; endpoint < workload->team->count; endpoint++) {
        const digest_t expected = workload->expected[workload->team->first + endpoint];
        digest_t received;
        if (!workload->team->backend->copy(&received, workload->job.tables[endpoint].received,
                                           sizeof(received)))
            return false;
        if (received.rows != expected.rows || received.sum != expected.sum)
            return say_error(
                "endpoint %d got %llu rows that sum to %llx, not %llu that sum to %llx",
                workload->team->first + endpoint, received.rows, received.sum, expected.rows,
                expected.sum);
    }
    return true;
}

static bool read_counts(const workload_t *workload, mgi_transfer_t *transfer, outcome_t *outcome,
                        json_t *paths)
{
    mgi_stats_t stats = MGI_STATS_INIT;
    path_totals_t totals = {0};
    if (!paths_count(workload->team, transfer, paths, &totals) ||
        !succeeded(mgi_transfer_stats(transfer, MGI_EVERY, MGI_EVERY, &stats)))
        return false;
    uint64_t sums[] = {stats.rows,        stats.bytes,
                       stats.blocks,      !workload_matches(workload),
                       totals.kept_bytes, totals.resent_bytes};
    if (!team_sum(workload->team, sums, sizeof(sums) / sizeof(sums[0])))
        return false;
    outcome->blocks = sums[2];
    outcome->kept_bytes = sums[4];
    outcome->resent_bytes = sums[5];
    outcome->verified =
        sums[3] == 0 && ((sums[0] == workload->rows && sums[1] == workload->bytes) ||
                         say_error("the transfer's statistics do not match the rows sent"));
    return true;
}

bool workload_run(workload_t *workload, outcome_t *outcome, json_t *paths)
{
    const team_t *team = workload->team;
    const size_t row_bytes = workload->job.row_bytes ? workload->job.row_bytes : MGI_RECORDS;
    if (!workload_reset(workload) || !team_sum(team, NULL, 0))
        return false;

    mgi_transfer_t *transfer = NULL;
    const double began = seconds_now();
    bool ok = succeeded(mgi_transfer_create(team->channel, row_bytes, NULL, &transfer)) &&
              (!team->has_members ||
               succeeded(team->backend->launch_exchange(transfer, &workload->job))) &&
              succeeded(mgi_transfer_wait(transfer, MGI_FOREVER));
    outcome->seconds = seconds_now() - began;
    ok = ok && read_counts(workload, transfer, outcome, paths);
    return succeeded(mgi_transfer_destroy(transfer)) && ok;
}

static int compare_doubles(const void *a, const void *b)
{
    const double left = *(const double *)a;
    const double right = *(const double *)b;
    return (left > right) - (left < right);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
