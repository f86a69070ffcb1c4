#include "work/workload.h"

#include "work/paths.h"
#include "work/print.h"

#include <stdlib.h>

static bool expect(workload_t *workload, int source, const table_t *table, const row_spec_t *spec)
{
    const world_t *world = workload->world;
    const endpoint_range_t to = world->destinations;
    const int device = world->devices[source - world->first];
    digest_t whole = {0, 0};
    if (workload->job.routing == ROUTE_BY_KEY)
        return world->backend->make_table(device, table, spec, to.count,
                                          workload->expected + to.first);
    if (!world->backend->make_table(device, table, spec, 1, &whole))
        return false;
    for (int endpoint = to.first; endpoint < to.first + to.count; endpoint++) {
        if (workload->job.routing == ROUTE_TO_EVERY || endpoint == source + 1) {
            workload->expected[endpoint].rows += whole.rows;
            workload->expected[endpoint].sum += whole.sum;
        }
    }
    return true;
}

static bool make_table(workload_t *workload, int endpoint, row_spec_t spec, uint64_t rows)
{
    const world_t *world = workload->world;
    const backend_t *backend = world->backend;
    const int device = world->devices[endpoint - world->first];
    table_t *table = &workload->job.tables[endpoint - world->first];
    spec.seed = mgi_hash_more(spec.seed, (uint64_t)endpoint);
    const uint64_t bytes = spec.row_bytes ? rows * spec.row_bytes : record_offset(spec.seed, rows);

    table->rows = rows;
    workload->bytes += bytes;
    table->data = backend->allocate(device, bytes);
    if (!table->data)
        return false;
    table->offsets = backend->allocate(device, spec.row_bytes ? 0 : (rows + 1) * sizeof(uint64_t));
    table->received = backend->allocate(device, sizeof(digest_t));
    return table->offsets && table->received && expect(workload, endpoint, table, &spec);
}

bool workload_make(workload_t *workload, const world_t *world, row_spec_t spec, routing_t routing,
                   uint64_t bytes)
{
    const uint64_t row_bytes = spec.row_bytes ? spec.row_bytes : MEAN_RECORD_BYTES;
    const uint64_t size = (uint64_t)world->size, sources = (uint64_t)world->sources.count;
    const uint64_t copies = routing == ROUTE_TO_EVERY ? (uint64_t)world->destinations.count : 1;
    *workload = (workload_t){.world = world,
                             .job.first = world->first,
                             .job.row_bytes = spec.row_bytes,
                             .job.routing = routing,
                             .rows = bytes / row_bytes + (bytes % row_bytes != 0)};
    for (int i = 0; i < world->count; i++) {
        const int endpoint = world->first + i;
        progress_show("making rows", (uint64_t)i, (uint64_t)world->count);
        const uint64_t rows =
            workload->rows / sources +
            ((uint64_t)(endpoint - world->sources.first) < workload->rows % sources);
        if (!make_table(workload, endpoint, spec,
                        range_contains(world->sources, endpoint) ? rows : 0))
            return false;
    }
    uint64_t sums[2 * MGI_MAX_ENDPOINTS];
    memcpy(sums, workload->expected, sizeof(sums));
    const bool ok = world_sum(world, sums, 2 * size) && world_sum(world, &workload->bytes, 1);
    memcpy(workload->expected, sums, sizeof(sums));
    workload->rows *= copies;
    workload->bytes *= copies;
    return ok;
}

void workload_free(workload_t *workload)
{
    for (int endpoint = 0; workload->world && endpoint < workload->world->count; endpoint++) {
        const table_t *table = &workload->job.tables[endpoint];
        workload->world->backend->release(table->data);
        workload->world->backend->release(table->offsets);
        workload->world->backend->release(table->received);
    }
}

bool workload_reset(const workload_t *workload)
{
    const digest_t nothing = {0, 0};
    for (int endpoint = 0; endpoint < workload->world->count; endpoint++) {
        if (!workload->world->backend->copy(workload->job.tables[endpoint].received, &nothing,
                                            sizeof(nothing)))
            return false;
    }
    return true;
}

bool workload_matches(const workload_t *workload)
{
    for (int endpoint = 0; endpoint < workload->world->count; endpoint++) {
        const digest_t expected = workload->expected[workload->world->first + endpoint];
        digest_t received;
        if (!workload->world->backend->copy(&received, workload->job.tables[endpoint].received,
                                            sizeof(received)))
            return false;
        if (received.rows != expected.rows || received.sum != expected.sum)
            return print_failure(
                "endpoint %d got %llu rows that sum to %llx, not %llu that sum to %llx",
                workload->world->first + endpoint, received.rows, received.sum, expected.rows,
                expected.sum);
    }
    return true;
}

static bool read_counts(const workload_t *workload, mgi_transfer_t *transfer, outcome_t *outcome,
                        json_t *paths)
{
    mgi_stats_t stats = MGI_STATS_INIT;
    path_totals_t totals = {0};
    if (!paths_count(workload->world, transfer, paths, &totals) ||
        !succeeded(mgi_transfer_stats(transfer, MGI_EVERY, MGI_EVERY, &stats)))
        return false;
    uint64_t sums[] = {stats.rows,        stats.bytes,
                       stats.blocks,      !workload_matches(workload),
                       totals.kept_bytes, totals.resent_bytes};
    if (!world_sum(workload->world, sums, sizeof(sums) / sizeof(sums[0])))
        return false;
    outcome->blocks = sums[2];
    outcome->kept_bytes = sums[4];
    outcome->resent_bytes = sums[5];
    outcome->verified =
        sums[3] == 0 && ((sums[0] == workload->rows && sums[1] == workload->bytes) ||
                         print_failure("the transfer's statistics do not match the rows sent"));
    return true;
}

bool workload_run(workload_t *workload, outcome_t *outcome, json_t *paths)
{
    const world_t *world = workload->world;
    const size_t row_bytes = workload->job.row_bytes ? workload->job.row_bytes : MGI_RECORDS;
    if (!workload_reset(workload) || !world_sum(world, NULL, 0))
        return false;

    mgi_transfer_t *transfer = NULL;
    const double began = seconds_now();
    bool ok = succeeded(mgi_transfer_create(world->channel, row_bytes, NULL, &transfer)) &&
              (!world->has_members ||
               succeeded(world->backend->launch_exchange(transfer, &workload->job))) &&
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
