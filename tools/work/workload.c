#include "work/workload.h"

#include "work/say.h"

#include <stdlib.h>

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
    return table->offsets && table->received &&
           backend->make_table(device, table, &recipe, team->size, workload->expected);
}

bool workload_make(workload_t *workload, const team_t *team, recipe_t recipe, uint64_t bytes)
{
    const uint64_t row_bytes = recipe.row_bytes ? recipe.row_bytes : MEAN_RECORD_BYTES;
    const uint64_t size = (uint64_t)team->size;
    *workload = (workload_t){.team = team,
                             .job.first = team->first,
                             .job.row_bytes = recipe.row_bytes,
                             .rows = bytes / row_bytes + (bytes % row_bytes != 0)};
    for (int i = 0; i < team->count; i++) {
        const uint64_t endpoint = (uint64_t)team->first + (uint64_t)i;
        progress_show("making rows", (uint64_t)i, (uint64_t)team->count);
        const uint64_t rows = workload->rows / size + (endpoint < workload->rows % size);
        if (!make_table(workload, (int)endpoint, recipe, rows))
            return false;
    }
    uint64_t sums[2 * MGI_MAX_ENDPOINTS];
    memcpy(sums, workload->expected, sizeof(sums));
    const bool ok = team_sum(team, sums, 2 * size) && team_sum(team, &workload->bytes, 1);
    memcpy(workload->expected, sums, sizeof(sums));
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

static bool read_counts(const workload_t *workload, mgi_transfer_t *transfer, outcome_t *outcome)
{
    mgi_stats_t stats = MGI_STATS_INIT;
    for (int source = 0; source < workload->team->count; source++) {
        for (int destination = 0; destination < workload->team->size; destination++) {
            if (!succeeded(mgi_transfer_stats(transfer, workload->team->first + source, destination,
                                              &stats)))
                return false;
            outcome->bytes[source][destination] = stats.bytes;
        }
    }
    if (!succeeded(mgi_transfer_stats(transfer, MGI_EVERY, MGI_EVERY, &stats)))
        return false;
    uint64_t sums[] = {stats.rows, stats.bytes, stats.blocks, !workload_matches(workload)};
    if (!team_sum(workload->team, sums, 4))
        return false;
    outcome->blocks = sums[2];
    outcome->verified =
        sums[3] == 0 && ((sums[0] == workload->rows && sums[1] == workload->bytes) ||
                         say_error("the transfer's statistics do not match the rows sent"));
    return true;
}

bool workload_run(workload_t *workload, outcome_t *outcome)
{
    const team_t *team = workload->team;
    const size_t row_bytes = workload->job.row_bytes ? workload->job.row_bytes : MGI_RECORDS;
    if (!workload_reset(workload) || !team_sum(team, NULL, 0))
        return false;

    mgi_transfer_t *transfer = NULL;
    const double began = seconds_now();
    bool ok = succeeded(mgi_transfer_create(team->channel, row_bytes, NULL, &transfer)) &&
              succeeded(team->backend->launch_exchange(transfer, &workload->job)) &&
              succeeded(mgi_transfer_wait(transfer, MGI_FOREVER));
    outcome->seconds = seconds_now() - began;
    ok = ok && read_counts(workload, transfer, outcome);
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
